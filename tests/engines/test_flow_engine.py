from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import flowmodel as fm
from flowmodel.allocation.objective import MaxMin
from flowmodel.engines.flow import simulate as engine
from flowmodel.routing.routes import Routes
from flowmodel.scenario.pipeline import (
    fabric_of,
    problem_of,
    run_of,
    workload_of,
)
from tests import oracles
from validation.checks import flow as simgrid

TWO_LEAVES = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 2}
UNEVEN = {
    "fabric": {"kind": "fat-tree", "k": 6},
    "workload": [{"kind": "all-to-all", "size": "54MB", "spread": 0.9}],
}


def random_scenario(seed, count=30):
    rng = np.random.default_rng(seed)
    routing = ["spray", "ecmp", {"kind": "ecmp", "qps": 3}][seed % 3]
    transport = {"header": "50B", "ack": {}, "window": "100kB"} if seed % 2 else "ideal"
    workload = [oracles.random_flows(rng, count=count)]
    return fm.Scenario(
        fabric=oracles.random_graph(rng), routing=routing, transport=transport, workload=workload
    )


@pytest.mark.parametrize("case", simgrid.CASES, ids=lambda case: case.name)
def test_matches_simgrid(case):
    assert simgrid.worst_error(case)[1] < 1e-9


@pytest.mark.parametrize("seed", range(30))
def test_steady_rates_are_weighted_max_min(seed):
    rng = np.random.default_rng(seed)
    dense = rng.uniform(0.01, 2, (40, 15)) * (rng.random((40, 15)) < 0.15)
    dense[np.arange(40), rng.integers(15, size=40)] = 1
    capacity, weight, zeros = rng.uniform(1, 10, 15), rng.choice([0.5, 1, 7], 40), np.zeros(40)
    routes = Routes(csr_array(dense), capacity, np.arange(15), (), np.arange(40), zeros, weight, zeros, zeros)
    rate, limiter = engine.steady_rates(None, routes, MaxMin())
    assert_allclose(rate, oracles.max_min(dense, capacity, weight), rtol=1e-10)
    assert (rate @ dense <= capacity * (1 + 1e-11)).all()
    # Every row has a bottleneck: a full column on which nobody has a higher level.
    assert_allclose((rate @ dense)[limiter], capacity[limiter], rtol=1e-10)
    highest = np.where(dense > 0, (rate / weight)[:, None], 0).max(axis=0)
    assert_allclose(rate / weight, highest[limiter], rtol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_times_match_the_oracle_and_bytes_are_conserved(seed):
    scenario = random_scenario(seed, count=20)
    start, finish = oracles.finish_times(workload_of(scenario), problem_of(scenario).routes)
    assert_allclose(run_of(scenario).timeline.start, start, rtol=1e-9)
    assert_allclose(run_of(scenario).timeline.finish, finish, rtol=1e-9)
    fabric, workload, carried = (
        fabric_of(scenario),
        workload_of(scenario),
        run_of(scenario).timeline.link_bytes,
    )
    net = np.bincount(fabric.tail, carried, fabric.n_nodes) - np.bincount(
        fabric.head, carried, fabric.n_nodes
    )
    sent = np.bincount(workload.src, workload.size, fabric.n_nodes)
    overhead = 1 + 50 / 4096 * (seed % 2)
    assert_allclose(net[fabric.n_endpoints :], 0, atol=1e-3)
    assert_allclose(
        np.bincount(fabric.tail, carried)[:8], sent[:8] * overhead, rtol=5e-3 * (seed % 2) + 1e-12
    )
    assert run_of(scenario).utilization.max() <= 1 + 1e-9


@pytest.mark.parametrize("seed", range(20))
def test_local_repair_and_fresh_solves_agree(seed):
    scenario = random_scenario(seed, count=150)
    runs = [
        engine.Simulation(workload_of(scenario), problem_of(scenario).routes, MaxMin(), 0) for _ in range(2)
    ]
    runs[0].clock["patience"] = 1e9
    runs[1].clock["skips"] = 2**40
    for simulation in runs:
        simulation.run()
    assert runs[0].clock["solves"] == 0 < runs[1].clock["solves"]
    assert_allclose(runs[0].timeline().finish, runs[1].timeline().finish, rtol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_a_tolerance_moves_times_by_about_as_much(seed):
    routing = ["ecmp", "spray"][seed % 2]
    items = [{"kind": "all-to-all", "size": "54MB", "spread": 0.9, "start": f"{at}us"} for at in (0, 300)]
    problem = problem_of(
        fm.Scenario(fabric=UNEVEN["fabric"], routing=routing, workload=items[: 1 + seed // 2], seed=seed)
    )
    exact, rough = (engine.Simulation(problem.workload, problem.routes, MaxMin(), t) for t in (0, 0.005))
    assert exact.run() and rough.run()
    assert rough.clock["work"] < exact.clock["work"] / 2
    exact, rough = exact.timeline(), rough.timeline()
    error = np.abs(rough.finish / exact.finish - 1)
    assert 0 < np.quantile(error, 0.95) < 0.005 and abs(rough.finish.max() / exact.finish.max() - 1) < 0.0075
    assert_allclose(rough.link_bytes, exact.link_bytes)
    assert rough.link_peak.max() <= exact.link_peak.max() * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_rows_that_follow_their_columns_fare_as_those_kept_up_one_by_one(seed):
    """Repairs keep every row's record up. The rows have weights, ceilings, columns of their own and long paths."""
    rng, n_rows = np.random.default_rng(seed), 600
    shared = rng.random((n_rows, 30)) < rng.choice([0.06, 0.4], (n_rows, 1), p=[0.9, 0.1])
    shares = np.where(rng.random((n_rows, 1)) < 0.7, 1, rng.uniform(0.2, 1, shared.shape))
    own = np.diag((rng.random(n_rows) < 0.2) | ~shared.any(axis=1))
    capacity = np.concatenate([rng.uniform(50, 100, 30), rng.uniform(0.3, 6, n_rows)]) * 1e9
    flows = [{"src": 0, "dst": 1, "size": "1B", "start": f"{row // 500 * 300}us"} for row in range(n_rows)]
    workload = workload_of(fm.Scenario(fabric=TWO_LEAVES, workload=[fm.Flows(flows=flows)]))
    size, weight, zeros = rng.uniform(1e5, 2e6, n_rows), rng.choice([0.5, 1, 3], n_rows), np.zeros(n_rows)
    matrix, task = csr_array(np.hstack([shared * shares, own])), np.flatnonzero(workload.is_flow)
    routes = Routes(matrix, capacity, np.arange(capacity.size), (), task, size, weight, zeros, zeros)
    repaired, solved, mixed = runs = [engine.Simulation(workload, routes, MaxMin(), 0.02) for _ in range(3)]
    repaired.clock["patience"], solved.clock["skips"] = 1e9, 2**40
    for simulation in runs:
        simulation.run()
    assert solved.state.briefs["goal"].any() and not repaired.clock["solves"]
    expected = repaired.timeline()
    for found in (solved.timeline(), mixed.timeline()):
        assert_allclose(found.finish, expected.finish, rtol=1e-8)
        assert_allclose(found.link_peak, expected.link_peak, rtol=1e-8)
        assert (found.limiter == expected.limiter).mean() > 0.99


def test_a_run_says_what_tolerance_it_had(run):
    rough = run(**UNEVEN, tolerance=0.01)
    assert rough.summary["tolerance"] == 0.01
    assert any("by about 1.00%" in text for text in rough.assumptions)


def test_auto_gives_up_at_once_where_exactness_is_out_of_reach(monkeypatch):
    problem = problem_of(fm.Scenario(**UNEVEN))
    for name, value in {"EXACT_WORK": 10**6, "EXACT_WORK_PER_ENTRY": 0, "WORK_PER_CALL": 10**5}.items():
        monkeypatch.setattr(engine, name, value)
    simulation, exact_for = engine.Simulation(problem.workload, problem.routes, MaxMin(), None), []
    simulation.run(lambda _: simulation.clock["tolerance"] or exact_for.append(simulation.clock["work"]))
    assert simulation.clock["tolerance"] == 0.001 and max(exact_for) < 3 * 10**5


def test_auto_is_exact_until_that_gets_dear(run, monkeypatch):
    assert run(**UNEVEN).summary["tolerance"] == 0
    for name, value in {"EXACT_WORK": 10**5, "EXACT_WORK_PER_ENTRY": 0, "WORK_PER_CALL": 10**4}.items():
        monkeypatch.setattr(engine, name, value)
    seen = []
    assert fm.run(fm.Scenario(**UNEVEN), seen.append, engine="flow").summary["tolerance"] == 0.001
    assert len(seen) > 10 and seen == sorted(seen) and 0.9 < seen[-1] <= 1


def test_rows_of_no_bytes_take_only_their_latency():
    scenario = random_scenario(0)
    routes = replace(problem_of(scenario).routes, size=np.zeros(problem_of(scenario).routes.n_rows))
    timeline = engine.simulate_routes(workload_of(scenario), routes, MaxMin(), 0)
    assert_allclose(timeline.finish - timeline.start, routes.latency, atol=1e-18)


def test_steady_state_names_each_bottleneck():
    flows = [{"src": a, "dst": b, "size": "1B"} for a, b in [(0, 3), (1, 3), (3, 2)]]
    state = fm.steady_state(fm.Scenario(fabric=TWO_LEAVES, routing="spray", workload=[fm.Flows(flows=flows)]))
    assert state.flows["rate_gbps"].tolist() == [200, 200, 400]
    assert state.flows["bottleneck"][0] == "leaf1 -> h3"
    assert state.links.set_index(["a", "b"]).loc[("leaf0", "spine0"), "load_gbps"] == 200


def test_a_failure_during_the_run_slows_only_what_is_left(run):
    # Both flows cross at line rate for 5 ms. Then one uplink is gone, and the other 15 ms take twice as long.
    items = [
        {"name": "a", "kind": "shift", "offset": 2, "size": "1GB"},
        {"kind": "compute", "duration": "1ms", "after": "a"},
    ]
    failures = [{"cable": ["leaf0", "spine0"], "at": "5ms"}]
    result = run(fabric=TWO_LEAVES, routing="spray", workload=items, failures=failures)
    assert result.makespan_s == pytest.approx(0.036)
    assert result.flows["start_s"].max() == 0
    carried = result.links.set_index(["a", "b"])["bytes"]
    assert (carried["leaf0", "spine0"], carried["leaf0", "spine1"]) == pytest.approx((0.25e9, 1.75e9))


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_timed_failure_that_takes_nothing_away_changes_nothing(seed):
    plain = random_scenario(seed)
    failures = [{"switch": "s0", "capacity": 1, "at": at} for at in ("60us", "150us")]
    timed = plain.with_values({"failures": failures})
    assert_allclose(run_of(timed).timeline.start, run_of(plain).timeline.start, rtol=1e-9)
    assert_allclose(run_of(timed).timeline.finish, run_of(plain).timeline.finish, rtol=1e-9)
    assert_allclose(run_of(timed).timeline.link_bytes, run_of(plain).timeline.link_bytes, rtol=1e-9)


def test_a_timed_failure_cuts_off_only_flows_that_are_still_running(run):
    items = [fm.Flows(flows=[{"src": 0, "dst": 1, "size": "1MB"}, {"src": 2, "dst": 3, "size": "1GB"}])]
    assert run(
        fabric=TWO_LEAVES, workload=items, failures=[{"switch": "leaf0", "at": "1ms"}]
    ).makespan_s == pytest.approx(0.02)
    with pytest.raises(fm.ScenarioError, match="after the failure at 1 ms, no path leads from h2 to h3"):
        run(fabric=TWO_LEAVES, workload=items, failures=[{"switch": "leaf1", "at": "1ms"}])


@pytest.mark.parametrize("routing", ["ecmp", {"kind": "ecmp", "qps": 2}, "spray", "weighted", "d-mod-k"])
def test_flows_that_begin_after_the_next_failure_wait_for_it_to_be_routed(routing, monkeypatch):
    flows = oracles.random_flows(np.random.default_rng(1), hosts=16, count=60)
    quiet = fm.run(fm.Scenario(fabric=fm.FatTree(k=4), workload=[flows]))
    cables = [["leaf0", "spine0"], ["spine2", "core0"], ["spine5", "core3"], ["leaf7", "spine7"]]
    times = np.quantile(quiet.flows["start_s"].unique(), [0.1, 0.3, 0.6, 0.9], method="higher")
    failures = [
        {"cable": cable, "at": f"{time:.17g}s", "capacity": number % 2 / 2}
        for number, (cable, time) in enumerate(zip(cables, times, strict=True))
    ]
    case = fm.Scenario(fabric=fm.FatTree(k=4), routing=routing, failures=failures, workload=[flows])
    problem, routed = problem_of(case), []
    whole = type(problem).route
    monkeypatch.setattr(
        type(problem), "route", lambda own, some: routed.append(some.sum()) or whole(own, some)
    )
    waiting = engine.simulate(problem, 0)
    monkeypatch.setattr(type(problem.policy), "is_oblivious", False)
    at_once = engine.simulate(problem, 0)
    assert routed[0] < routed[4] and routed[3] == routed[7]
    for name in ("start", "finish", "link_bytes", "link_peak"):
        assert_allclose(getattr(waiting, name), getattr(at_once, name), rtol=1e-11)
