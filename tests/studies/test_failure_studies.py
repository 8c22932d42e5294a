"""``flowmodel failures``."""

import json
from pathlib import Path

import pandas as pd
import pytest

import flowmodel as fm
from flowmodel.scenario.pipeline import (
    fabric_of,
    problem_of,
    run_of,
)
from flowmodel.studies.failures.makespan import in_one_period
from flowmodel.studies.failures.study import failures

SLOW_UPLINK = Path(__file__).parents[2] / "scenarios" / "slow-uplink.yaml"
SMALL = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 2}
SWAP = {"kind": "shift", "offset": 2, "size": "1GB"}
PERMUTATION = {"kind": "permutation", "size": "1GB"}


def small(**keys):
    return fm.Scenario(**{"fabric": SMALL, "routing": "spray", "workload": SWAP} | keys)


def test_a_disconnected_sample_is_counted():
    # Of the 6 ways to lose 2 of the 4 uplinks, only the 2 that leave one spine whole keep a path.
    study = failures(small(), samples=150, cables=0.5)
    assert study["disconnected"] == pytest.approx(100, abs=18)
    assert study["distribution"] == pytest.approx(dict.fromkeys(study["distribution"], 0.04))
    assert study.samples.makespan_s.isna().sum() == study["disconnected"]
    assert f"{study['disconnected']} disconnected" in str(study)
    assert failures(small(), samples=3, switches=1)["disconnected"] == 3


def test_samples_follow_the_seed_and_the_worst_can_be_run_again():
    scenario = fm.Scenario(
        fabric={"kind": "fat-tree", "k": 6}, failures={"random_cables": 0.05}, workload=PERMUTATION
    )
    study, again, other = (
        failures(scenario.with_values({"seed": seed}), samples=12, singles=0) for seed in (1, 1, 2)
    )
    assert study == again
    assert study["samples"] != other["samples"]
    assert study["baseline"] == pytest.approx(fm.run(scenario.with_values({"failures": []})).makespan_s)
    worst = fm.run(scenario.with_values({"failures": study["worst_sample"]}))
    assert study["distribution"]["best"] < study["distribution"]["worst"] == pytest.approx(worst.makespan_s)


def test_a_failure_that_strikes_during_the_run():
    # Half is sent in 10 ms over two spines, and the rest takes 20 ms over one.
    study = failures(small(failures={"random_cables": 0.25, "at": "10ms"}), samples=4, singles=0)
    assert study.samples.makespan_s.tolist() == pytest.approx([0.03] * 4)
    assert study.samples.failed_cables.tolist() == [1] * 4


def test_the_worst_single_part_is_the_one_that_brute_force_finds():
    slow = [{"random_cables": 0.3, "capacity": 0.5}]
    fabric = fabric_of(fm.Scenario(fabric={"kind": "fat-tree", "k": 4}, failures=slow)).to_networkx()
    scenario = fm.Scenario(fabric=fabric, routing="weighted", workload=PERMUTATION)
    inner = [(a, b) for a, b in fabric.edges() if not (a.startswith("h") or b.startswith("h"))]
    times = [
        fm.run(fm.Scenario(**dict(scenario) | {"failures": {"cable": ends}})).makespan_s for ends in inner
    ]
    study = failures(scenario, samples=0)
    assert min(times) < max(times) == pytest.approx(study["worst_single"]["cable"]["makespan_s"])
    assert [worst["lifelines"] for worst in study["worst_single"].values()] == [16, 8]
    assert not study["warnings"]
    assert "Only the 3 busiest of 32 cables" in failures(scenario, samples=0, singles=3)["warnings"][0]


def test_a_part_without_which_nothing_gets_through_is_named():
    study = failures(small(fabric=SMALL | {"spines": 1}), samples=0)
    assert study["worst_single"]["switch"]["fatal"] == [
        {"failure": {"switch": "spine0"}, "outcome": "disconnected"}
    ]
    assert "2 cannot be lost at all, such as leaf0 - spine0" in str(study)


@pytest.mark.parametrize(
    ("routing", "kept", "verdict"), [("spray", 1 / 2, "drain"), ("weighted", 63 / 64, "keep")]
)
def test_whether_to_drain_depends_on_the_routing(cli, routing, kept, verdict):
    options = (
        "--set",
        f"routing={routing}",
        "--samples",
        0,
        "--singles",
        0,
        "--metric",
        "throughput",
        "--json",
    )
    (slow,) = cli("failures", SLOW_UPLINK, *options).json["slow_cables"]
    assert (slow["kept"], slow["drained"]) == pytest.approx((kept, 31 / 32))
    assert (slow["failure"], slow["verdict"]) == ({"cable": ["leaf0", "spine1"]}, verdict)


def test_background_that_no_longer_fits_is_counted(write):
    demands = {"kind": "matrix", "path": write("d.csv", "src,dst,gbps\nh0,h2,250\nh1,h3,250\n")}
    study = failures(small(workload=[demands, SWAP]), samples=5)
    assert (study["overloaded"], study["distribution"]) == (5, {})
    assert failures(small(workload=demands), samples=5)["distribution"]["worst"] == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(8))
def test_the_short_way_to_the_makespan_equals_the_engine(seed):
    case = fm.Scenario(
        seed=seed,
        fabric={"kind": "fat-tree", "k": 4, "delay": "1ms"},
        routing=("spray", {"kind": "ecmp", "qps": 2})[seed % 2],
        failures={"random_cables": 0.3, "capacity": 0.3},
        workload=PERMUTATION,
    )
    assert in_one_period(case, problem_of(case)) == pytest.approx(run_of(case).makespan, rel=1e-12)
    uneven = small(workload=[SWAP, PERMUTATION | {"size": "2GB"}])
    assert in_one_period(uneven, problem_of(uneven)) is None


def test_the_command_writes_its_samples(cli, tmp_path):
    done = cli("failures", SLOW_UPLINK, "--samples", 5, "--cables", 0.05, "--singles", 1, "--out", tmp_path)
    assert "Samples       5, with 3 cables hit in each; 0 disconnected" in done.out
    stored = json.loads((tmp_path / "failures.json").read_text())
    assert pd.read_csv(tmp_path / "samples.csv").makespan_s.max() == pytest.approx(
        stored["distribution"]["worst"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--samples", -1), "samples: -1 will not do. Give a whole number from 0"),
        (("--cables", 5), "cables: 5.0 will not do. Give a fraction"),
        (("--cables", 0.0001), "rounds to nothing"),
        (("--metric", "thruput"), "Did you mean 'throughput'?"),
    ],
)
def test_bad_options(cli, options, message):
    done = cli("failures", SLOW_UPLINK, *options)
    assert done.code == 2
    assert message in " ".join(done.err.split())
