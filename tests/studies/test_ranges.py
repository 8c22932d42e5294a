"""The range of a time, its cause, and the difference between two times."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.parameters import Parameter
from flowmodel.results.ranges.luck import Links, fullest
from flowmodel.results.ranges.time_range import compare, mean_range, range_of
from flowmodel.studies.sweeps.ranking import rank
from flowmodel.studies.sweeps.summary import sweep_summary, sweep_text
from flowmodel.workload.graph import Findings
from validation.checks.ranges import over_hashes

PACE = Parameter("pace", 1.0, 0.25, "compute", "nothing")
EFFICIENCY = Parameter("efficiency", 0.9, 0.1, "software", "nothing")
LEAVES = {"kind": "leaf-spine", "leaves": 4, "spines": 4, "hosts_per_leaf": 4}
SWAP = {"kind": "permutation", "size": "1GB"}


@pytest.fixture
def job(own_kinds):
    """Seconds of uncertain compute, beside or before gigabytes at 1 GB/s."""

    class Uncertain(fm.Item):
        kind: Literal["uncertain"] = "uncertain"
        seconds: float
        gigabytes: float = 0.0
        beside: bool = False
        exact_link: bool = True

        def emit(self, plan):
            compute, flow = plan.delays(self.seconds), plan.flows(0, 1, self.gigabytes * 1e9)
            plan.depends(PACE, compute)
            if not self.exact_link:
                plan.depends(EFFICIENCY, flow, -1, of="sending")
            if not self.beside:
                plan.order(compute, flow)
            figures = {"whole_s": self.seconds + self.gigabytes, "token_s": 0.01}
            plan.report = lambda _: Findings(figures, depends={"whole_s": {}, "token_s": {PACE: 0.5}})

    return lambda **keys: fm.Scenario(
        fabric=LEAVES | {"speed": "8Gbps"},
        routing="spray",
        engine="flow",
        workload=[Uncertain(name="a", **keys)],
    )


@pytest.mark.parametrize("routing", ["spray", "d-mod-k", "adaptive"])
def test_an_exact_scenario_has_no_width(run, routing):
    summary = run(fabric=LEAVES, routing=routing, workload=[SWAP]).summary
    assert summary["makespan_range_s"] == [summary["makespan_s"]] * 2 and summary["range_cause"] is None
    assert "Range       exact" in str(summary)


@pytest.mark.parametrize(
    ("fabric", "item"),
    [
        (LEAVES | {"spines": 1}, SWAP),
        (LEAVES | {"leaves": 2, "hosts_per_leaf": 1, "uplink_speed": "100Gbps"}, SWAP),
        ({"kind": "torus", "dims": [5, 5]}, {"kind": "shift", "size": "1GB", "offset": 5}),
    ],
    ids=["one spine", "a lone flow each way", "one shortest path"],
)
def test_hashes_that_decide_nothing_give_no_width(run, fabric, item):
    result = run(fabric=fabric, routing="ecmp", workload=[item])
    assert result.makespan_range_s == approx((result.makespan_s,) * 2)


def test_only_the_uncertain_share_of_a_time_moves(job):
    result = fm.run(job(seconds=1, gigabytes=1))
    assert result.makespan_range_s == approx((1.8, 2.25))
    figures = result.summary["operations"]["a"]
    assert figures["whole_range_s"] == result.summary["jobs"]["a"]["time_range_s"] == approx([1.8, 2.25])
    assert figures["token_range_s"] == approx([0.009, 0.01125])
    assert "Range       1.8 s to 2.25 s, mostly from compute" in str(result)


@pytest.mark.parametrize(("gigabytes", "ends"), [(2, (2, 2)), (1.1, (1.1, 1.25)), (0.9, (0.9, 1.25))])
def test_overlap_hides_what_it_can_and_another_path_takes_over(job, gigabytes, ends):
    assert fm.run(job(seconds=1, gigabytes=gigabytes, beside=True)).makespan_range_s == approx(ends)


def test_independent_effects_add_as_squares_and_the_largest_is_named(job):
    found = range_of(fm.run(job(seconds=1, gigabytes=9, exact_link=False)))
    assert found.range_s[1] == approx(10 * np.exp(np.hypot(np.log(1.025), np.log(1.09))))
    assert found.cause == "software"


def test_what_two_designs_share_cancels(job):
    one, other = (fm.run(job(seconds=10, gigabytes=size)) for size in (1, 1.1))
    assert one.makespan_range_s[1] > other.makespan_s
    found = compare(one, other)
    assert (found.difference_s, *found.range_s) == approx((0.1, 0.1, 0.1))
    assert (found.winner, found.cause, compare(other, one).winner, compare(one, one).winner) == (
        0,
        None,
        1,
        None,
    )


def test_no_winner_is_named_where_the_difference_may_change_sign(job):
    # One is all compute, 0.8 to 1.25 s. The other is all network, and exact.
    found = compare(fm.run(job(seconds=1)), fm.run(job(seconds=0, gigabytes=1.1)))
    assert (found.range_s, found.cause, found.winner) == (approx((-0.15, 0.3)), "compute", None)
    with pytest.raises(
        fm.ScenarioError, match="'b.time_s' has no range. These have one: makespan_s, a.time_s"
    ):
        range_of(fm.run(job(seconds=1)), "b.time_s")


@pytest.mark.parametrize(("seconds", "holds"), [(1.1, False), (2, True)])
def test_a_sweep_names_a_winner_only_where_it_holds(job, seconds, holds):
    options = {"compute": {"workload.a.seconds": 1}, "network": {"workload.a.gigabytes": seconds}}
    table = fm.sweep(job(seconds=0), {"alternatives": options}, workers=0)
    assert table.loc[0, ["makespan_low_s", "makespan_high_s", "range_cause"]].tolist() == [
        approx(0.8),
        approx(1.25),
        "compute",
    ]
    assert compare(table.iloc[0], table.iloc[1]).difference_s == approx(seconds - 1)
    assert sweep_summary(table)["winner_holds"] is holds
    wanted = "It beats alternative = network by 1 s (750 ms to 1.2 s" if holds else "No point wins"
    assert wanted in sweep_text(table) and "800 ms to 1.25 s (compute)" in sweep_text(table)
    assert rank(table.drop(columns="ranges")).tied == [0]


def test_the_fullest_link_agrees_with_throwing_streams():
    rng = np.random.default_rng(0)
    for streams, width, groups in [(8, 8, 16), (64, 8, 4), (2000, 16, 8)]:
        thrown = rng.multinomial(streams, np.full(width, 1 / width), (2000, groups)).max(axis=(1, 2))
        mean, ones = np.full(width * groups, streams / width), np.ones(width * groups)
        found = fullest(Links(mean, mean * (1 - 1 / width), ones, 0 * ones, ones))
        assert found == approx(np.quantile(thrown, [0.1, 0.9]), rel=0.03, abs=1)


def test_hash_luck_holds_the_times_of_other_hashes():
    times, ends = over_hashes(
        fm.Scenario(fabric=LEAVES, routing={"kind": "ecmp", "qps": 8}, engine="flow", workload=[SWAP]), 30
    )
    assert np.median(ends, axis=0) == approx(np.quantile(times, [0.1, 0.9]), rel=0.1)


def test_luck_is_shared_only_by_runs_that_hash_alike(run):
    keys = {"routing": "ecmp", "workload": [{"kind": "shift", "size": "1GB", "offset": 4}]}
    first, faster = (run(fabric=LEAVES | {"speed": speed}, **keys) for speed in ("400Gbps", "410Gbps"))
    assert first.summary["range_cause"] == "hash luck" and compare(first, faster).winner == 1
    seeds = [range_of(run(fabric=LEAVES, seed=seed, **keys)) for seed in range(2, 8)]
    assert not any(compare(first, other).winner is not None for other in seeds)
    width = np.mean([np.ptp(each.range_s) for each in seeds])
    assert np.ptp(mean_range(seeds).range_s) < 0.7 * width
    assert mean_range([seeds[0], replace(seeds[0])]).range_s == approx(seeds[0].range_s)


def test_the_noise_of_queues_is_called_sampling(run):
    item = {"kind": "incast", "size": "1MB"}
    result = run(fabric=LEAVES, routing="spray", transport="roce", workload=[item])
    noise = result.summary["queues"]["noise"]
    assert noise and result.summary["range_cause"] == "sampling"
    assert result.makespan_range_s[1] == approx(result.makespan_s * (1 + noise))


def test_a_parameter_may_reach_further_above(job, monkeypatch):
    monkeypatch.setitem(globals(), "PACE", replace(PACE, spread_above=1.0))
    monkeypatch.setitem(globals(), "EFFICIENCY", replace(EFFICIENCY, spread_above=0.0))
    assert fm.run(job(seconds=1, gigabytes=1)).makespan_range_s == approx((1.8, 3))
    assert fm.run(job(seconds=0, gigabytes=1, exact_link=False)).makespan_range_s == approx((1, 1.1))
