import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from validation.common import ROOT

RANDOM = """
fabric: {kind: fat-tree, k: 4, delay: 1us}
failures: [{random_cables: 0.05}]
workload: [{kind: poisson, flows: 200}, {kind: permutation, size: 1MB}]
"""
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}


def test_quickstart_runs_from_its_printed_text(cli, write):
    assert "quickstart" in cli("example").out
    done = cli("run", write("q.yaml", cli("example", "quickstart").out))
    assert done.code == 0
    for text in ("Makespan    83 ms", "p99 80 ms", "leaf-spine", "Limited by the leaf-spine links"):
        assert text in done.out
    assert "Did you mean 'quickstart'?" in cli("example", "quikstart").err
    assert "run: flowmodel example design --out nowhere" in cli("design", "nowhere/design.yaml").err


def test_out_writes_the_tables_and_the_same_seed_gives_the_same_bytes(cli, write, tmp_path):
    def files(folder, *flags):
        assert cli("run", write("s.yaml", RANDOM), "--out", tmp_path / folder, *flags).code == 0
        return {path.name: path.read_bytes() for path in (tmp_path / folder).glob("[!.]*")}

    first = files("a")
    assert first == files("b")
    assert first["flows.csv"] != files("c", "--set", "seed=2")["flows.csv"]
    assert sorted(first) == ["flows.csv", "links.csv", "operations.csv", "summary.json"]
    assert first["flows.csv"].startswith(b"id,src,dst,bytes,start_s,finish_s")
    assert first["links.csv"].startswith(b"a,b,capacity_gbps,bytes,utilization")
    assert first["operations.csv"].startswith(b"name,kind,start_s,finish_s")
    last = pd.read_csv(tmp_path / "a" / "flows.csv")["finish_s"].max()
    assert json.loads(first["summary.json"])["makespan_s"] == pytest.approx(last)


def test_out_never_replaces_an_input(cli, write, tmp_path):
    flows = write("flows.csv", "id,src,dst,bytes\n1,h0,h1,5\n")
    scenario = write("s.yaml", "fabric: {kind: fat-tree, k: 4}\nworkload: [{kind: flows, path: flows.csv}]")
    done = cli("run", scenario, "--out", tmp_path)
    assert done.code == 2 and "a file that the scenario reads" in done.err
    assert sorted(tmp_path.iterdir()) == [flows, scenario]
    assert "in the way" in cli("run", scenario, "--out", flows).err


def test_names_stay_text_in_a_spreadsheet(cli, write, tmp_path):
    cli("run", write("s.yaml", RANDOM), "--set", "workload.0.name='=1+1'", "--out", tmp_path / "out")
    assert pd.read_csv(tmp_path / "out" / "operations.csv")["name"].tolist() == ["'=1+1", "permutation"]


def test_describe_needs_no_workload(cli, write):
    figures = cli("describe", write("s.yaml", "fabric: {kind: fat-tree, k: 4}"), "--json").json
    assert (figures["endpoints"], figures["switches"], figures["cables"]) == (16, 20, 48)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "flowmodel", "--help"]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numba", "pandas", "cvxpy", "numpy", "matplotlib"}


def test_a_long_run_shows_progress_and_stops_at_ctrl_c(write, tmp_path, interruptible):
    long = (
        "fabric: {kind: fat-tree, k: 10}\ntolerance: 0\nworkload: {kind: all-to-all, size: 1GB, spread: 0.9}"
    )
    command = [sys.executable, "-m", "flowmodel", "run", write("s.yaml", long), "--out", tmp_path / "out"]
    with interruptible(command, env=ENVIRONMENT) as process:
        assert any(line.startswith("Running: ") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode in (130, -signal.SIGINT)
    assert not (tmp_path / "out").exists()
