"""Calibration from measured training steps, and the promise that a calibration never fits its own logs worse."""

import json
import re

import numpy as np
import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.formats.logs.log import Measured
from flowmodel.studies.calibration.benchmarks import calibrate
from flowmodel.studies.calibration.steps import read_all_steps
from flowmodel.studies.sizes import size_sweep

CLUSTER = "engine: flow\nfabric: {kind: rail, servers: 4}\nserver: dgx-h100\ntransport: infiniband\nrouting: spray\n"
MODEL = "{layers: 4, hidden: 4096, heads: 32}"
JOB = f"workload: [{{name: a, kind: training, model: {MODEL}, sequence: 4096, global_batch: 256}}]\n"
SMALL = {"workload.a.ranks": 8, "workload.a.global_batch": 64}


@pytest.fixture
def large(write):
    return write("large.yaml", CLUSTER + JOB)


def step(path, **values):
    return fm.run(fm.load(path).with_values(values)).summary["operations"]["a"]


def test_one_small_run_anchors_a_large_one_and_narrows_its_range(cli, write, large, tmp_path):
    small, before = step(large, **SMALL), step(large)
    steps = write("steps.csv", f"gpus,global_batch,step_time_s\n8,64,{1.3 * small['step_time_s']}\n")
    done = cli("calibrate", steps, "--scenario", large, "--out", tmp_path / "fit.json")
    assert done.code == 0 and "(preset: 23.1%)" in done.out, done.err
    fitted = {"software.path": "fit.json"}
    assert step(large, **SMALL, **fitted)["step_time_s"] == approx(1.3 * small["step_time_s"], rel=0.002)
    after = step(large, **fitted)
    assert after["step_time_s"] == approx(1.3 * before["step_time_s"], rel=0.02)
    assert np.ptp(np.log(after["step_time_range_s"])) < 0.5 * np.ptp(np.log(before["step_time_range_s"]))

    other = {"workload.a.model.layers": 8}
    plain, moved = (fm.run(fm.load(large).with_values(other | each)) for each in ({}, fitted))
    assert moved.makespan_s == approx(1.3 * plain.makespan_s, rel=0.02)
    assert np.ptp(np.log(moved.makespan_range_s)) == approx(np.ptp(np.log(plain.makespan_range_s)), rel=0.05)
    assert any("so the range is no narrower" in note for note in moved.assumptions)


def test_steps_tell_a_precision_from_its_gpu(cli, write, large):
    bf16, fp8 = (step(large, **SMALL, **{"workload.a.precision": name}) for name in ("bf16", "fp8"))
    rows = f"bf16,{bf16['tokens_per_s'] / 8 / 1.1}\nfp8,{fp8['tokens_per_s'] / 8 / 1.4}\n"
    steps = write("steps.csv", "precision,tokens_per_s_per_gpu\n" + rows)
    fit = cli(
        "calibrate", steps, "--scenario", large, "--ranks", 8, "--set", "workload.a.global_batch=64", "--json"
    ).json
    assert [each["fitted_s"] / each["measured_s"] for each in fit["steps"]] == approx([1, 1], abs=0.005)
    assert fit["parameters"]["h100 compute"]["value"] == approx(1.1, rel=0.02)


def test_steps_keep_the_calibration_that_they_build_on(cli, write, large, tmp_path):
    old = {"format": 1, "software": {"nccl": {"step": "9us", "efficiency": 0.7}}}
    path = write("fit.json", json.dumps(old))
    steps = write("steps.csv", f"step_time_s\n{1.2 * step(large)['step_time_s']}\n")
    done = cli(
        "calibrate",
        steps,
        "--scenario",
        large,
        "--set",
        f"software.path={path}",
        "--out",
        tmp_path / "new.json",
    )
    assert done.code == 0, done.err
    new = json.loads((tmp_path / "new.json").read_text())
    assert new["software"] == old["software"] and "assumed_delay_s" not in new


@pytest.mark.parametrize(
    "text",
    [
        "gpus,global_batch,step_time_s\n8,64,9\n8,64,1.5\n8,64,1.4\n",
        "My runs\n\nGPUs;GBS;Step time (ms)\n8;64;1500\n",
        "".join(
            f" iteration {n}/9 | elapsed time per iteration (ms): {ms} | global batch size:    64 |\n"
            for n, ms in enumerate([9000.0, 1400.0, 1500.0, 1600.0])
        ),
        "".join(
            f"0: global_batch_size: {batch} | train_step_timing in s: {s}\n"
            for batch, s in [(32, 9), (32, 0.7), (64, 1.5), (64, 1.5)]
        ),
    ],
    ids=["table", "spreadsheet", "megatron", "nemo"],
)
def test_forms_of_steps(write, text):
    (steps,), warnings = read_all_steps([write("steps.txt", text)], ranks=8)
    assert (steps.keys, steps.value, warnings) == ({"gpus": "8", "global_batch": "64"}, 1.5, [])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("step_time_s\n1500\n", [], r"steps.csv, line 2.* times the prediction, .* Check its unit"),
        ("step_time_s\n0.001\n", [], "faster than the GPUs' peak allows"),
        ("gpus,step_time\n8,1.5\n", [], "has no unit"),
        ("gpus,step_time_s\n64,1\n", [], "steps.csv, line 2.*64"),
        ("nodes,step_time_s\n1,1\n", [], "unknown column 'nodes'"),
        ("step_time_s\n1\n", ["--set", "workload.a.efficiency=0.5"], "gives its own 'efficiency'"),
        ("step_time_s\n1\n", ["--set", "workload=[]"], "has 0 training items"),
        ("a | train_step_timing in s: 9\n", [], "no step after the first"),
    ],
)
def test_bad_steps(cli, write, large, text, options, message):
    done = cli("calibrate", write("steps.csv", text), "--scenario", large, *options)
    assert done.code == 2 and re.search(message, done.err), done.err


def test_bad_parameters_in_a_calibration(write, large):
    entry = {"value": 0, "spread": 0.1, "fitted_to": "x"}
    write(
        "fit.json", json.dumps({"format": 1, "software": {"nccl": {}}, "parameters": {"h100 compute": entry}})
    )
    with pytest.raises(fm.ScenarioError, match="in fit.json, parameters.h100 compute.value"):
        step(large, **{"software.path": "fit.json"})


def test_logs_that_disagree_harm_no_table_and_narrow_the_range(write):
    """The all-to-all is as the presets have it, while sends, which share its efficiency, take three times as long."""
    scenario, sizes = fm.load(write("pod.yaml", CLUSTER)), 2.0 ** np.arange(26, 32)
    tables = [
        Measured(
            test,
            test,
            sizes,
            factor
            * np.array([row["time_us"] for row in size_sweep(scenario, test, sizes.tolist())["rows"]])
            / 1e6,
            32,
            8,
            "H100",
        )
        for test, factor in (("all-to-all", 1.01), ("send-recv", 3), ("all-gather", 1.2))
    ]
    fit = calibrate(tables, scenario)
    after, before = (
        np.array([each[key] for each in fit["tables"]]) for key in ("median_error", "preset_median_error")
    )
    assert (after <= before + 1e-9).all() and after[2] < 0.03
    write("fit.json", json.dumps(fit))
    gather = scenario.with_values({"workload": [{"kind": "all-gather", "size": "1GiB"}]})
    wide, narrow = (
        np.ptp(np.log(fm.run(each).makespan_range_s))
        for each in (gather, gather.with_values({"software.path": "fit.json"}))
    )
    assert narrow < 0.7 * wide
