"""The default engine: when it needs queues, how it finds what they cost, and what it says."""

from threading import get_ident

import numpy as np
import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.engines.auto import cores
from flowmodel.engines.auto.neighbours import DEPTH, LEFT_OUT, Neighbours, Reach
from flowmodel.engines.auto.piece import cut
from flowmodel.engines.auto.risk import Baseline, Overlaps
from flowmodel.engines.flow.simulate import simulate
from flowmodel.engines.ode.stepping import Stepper
from flowmodel.errors import DeadlockError
from flowmodel.scenario.examples import FOLDER
from flowmodel.scenario.pipeline import problem_of
from flowmodel.workload.timing import times_of

SMALL = fm.LeafSpine(leaves=4, spines=2, hosts_per_leaf=4)
LARGE = fm.LeafSpine(leaves=160, spines=16, hosts_per_leaf=16)
PERMUTATION = {"kind": "permutation", "size": "10MB"}


def scenario(*workload, **keys):
    return fm.Scenario(**{"fabric": SMALL, "transport": "roce", "workload": workload or [PERMUTATION]} | keys)


def method(result):
    return result.summary["queues"]["method"]


def mean(result):
    return result.summary["completion_s"]["mean"]


def baseline(given):
    problem = problem_of(given)
    return Baseline(problem, simulate(problem))


@pytest.mark.parametrize(
    ("keys", "found"),
    [
        ({"transport": "ideal"}, "not needed"),
        ({"fabric": fm.FatTree(k=4), "routing": "spray"}, "not needed"),
        (
            {"fabric": fm.Rail(servers=4), "server": "dgx-h100", "workload": fm.AllReduce(size="4GB")},
            "not needed",
        ),
        ({"transport": "tcp"}, "not modelled"),
        ({"allocation": "proportional"}, "not modelled"),
        ({"routing": "optimal"}, "not modelled"),
    ],
)
def test_it_is_the_flow_engine_where_that_is_right_or_was_asked_for(keys, found):
    result = fm.run(scenario(**keys))
    assert (result.summary["engine"], method(result)) == ("auto", found)
    assert result.flows.equals(fm.run(scenario(**keys), engine="flow").flows)
    assert found in str(result)


@pytest.mark.parametrize(
    "given",
    [
        scenario(),
        scenario(fm.Incast(size="2MB"), PERMUTATION, transport="infiniband", switches={"buffer": "4MB"}),
        scenario(fm.AllReduce(size="16MB", algorithm="tree")),
        scenario({"kind": "flows", "flows": [{"src": "h0", "dst": "h5", "size": "1MB"}]}, transport="dctcp"),
        scenario(fabric=fm.TopOfRack(servers=8, radix=16), server={"kind": "dgx-h100", "pcie": {"gen": 4}}),
    ],
    ids=["collisions", "pauses", "tree", "slow start", "PCIe"],
)
def test_a_small_run_is_integrated_whole_and_agrees_with_packets(given):
    result, flow, packet = (fm.run(given, engine=engine) for engine in ("auto", "flow", "packet"))
    assert method(result) == "integrated whole"
    assert result.makespan_s == approx(packet.makespan_s, rel=0.12)
    assert mean(result) == approx(mean(packet), rel=0.06)
    assert result.summary["queues"]["added_s"] == approx(result.makespan_s - flow.makespan_s)


def test_the_summary_says_what_queues_cost_where_and_how_that_was_found():
    result = fm.run(scenario())
    queues, causes = result.summary["queues"], result.summary["critical_path_s"]
    assert causes["queues"] > 0.2 * result.makespan_s and sum(causes.values()) == approx(result.makespan_s)
    assert f"most of it to traffic over {queues['where']} (integrated whole" in str(result)
    assert "DCQCN and queues add " in str(result) and not result.warnings and len(result.queues)


@pytest.mark.parametrize(
    "given",
    [
        scenario(fm.Incast(size="8kB")),
        scenario(
            fm.Incast(size="20MB"), transport={"kind": "roce", "congestion": "dcqcn-published"}, budget="0.3s"
        ),
    ],
    ids=["few packets", "published"],
)
def test_what_fluid_models_poorly_goes_to_the_packet_engine(given):
    result = fm.run(given)
    assert result.summary["queues"]["engine"] == "packet"
    assert result.makespan_s == fm.run(given, engine="packet").makespan_s


@pytest.mark.parametrize(
    ("workload", "budget"),
    [([PERMUTATION], "0.035s"), ([fm.Incast(size="2MB", senders=128), PERMUTATION], "0.08s")],
    ids=["permutation", "incast"],
)
def test_a_sample_agrees_with_the_whole(workload, budget):
    given = scenario(*workload, fabric=LARGE, budget=budget)
    result, whole = fm.run(given), fm.run(given, engine="ode")
    assert method(result) == "sampled" and "sampled-queues" in [note.code for note in result.notes]
    assert mean(result) == approx(mean(whole), rel=0.05)
    assert result.makespan_s == approx(whole.makespan_s, rel=0.12)
    assert result.links["utilization"].max() <= 1 and result.links["peak_queue_bytes"].isna().any()
    assert result.flows.equals(fm.run(given).flows)


@pytest.mark.parametrize(
    "item", [{"kind": "permutation", "size": "1GB"}, {"kind": "all-reduce", "size": "2GB"}]
)
def test_a_long_run_is_shortened_and_goes_on_at_its_measured_pace(item):
    given = scenario(item, budget="0.6s")
    result = fm.run(given)
    assert method(result) == "sampled" and any("shortened" in note for note in result.assumptions)
    assert result.makespan_s == approx(fm.run(given, engine="ode").makespan_s, rel=0.06)


@pytest.mark.parametrize(
    "keys",
    [
        {"failures": [{"switch": "spine0", "at": "0.3ms"}]},
        {"failures": [{"cable": ["leaf0", "spine0"], "loss": 1e-3}]},
        {"routing": {"kind": "ecmp", "qps": 2}},
        {"routing": "spray", "fabric": fm.LeafSpine(leaves=64, spines=4, hosts_per_leaf=16)},
        {"transport": "dctcp"},
        {"classes": {"fast": {"priority": 1}}, "workload": [PERMUTATION, PERMUTATION | {"class": "fast"}]},
    ],
    ids=["timed failure", "loss", "queue pairs", "spray", "dctcp", "classes"],
)
def test_a_sample_keeps_every_mechanism(keys):
    given = scenario(**{"fabric": LARGE, "budget": "0.035s"} | keys)
    result = fm.run(given)
    assert method(result) == "sampled"
    assert mean(result) == approx(mean(fm.run(given, engine="ode")), rel=0.12)


def test_pieces_give_the_same_answer_on_any_number_of_cores(monkeypatch):
    long, failure = {"kind": "permutation", "size": "1GB"}, {"switch": "spine0", "at": "5ms"}
    given, results, threads = scenario(PERMUTATION, long, failures=failure, budget="0.1s"), [], set()
    run = Stepper.run
    monkeypatch.setattr(Stepper, "run", lambda *a, **keys: threads.add(get_ident()) or run(*a, **keys))
    for width in (1, 4):
        threads.clear()
        monkeypatch.setattr(cores, "cpu_count", lambda width=width: width)
        results.append(fm.run(given))
        assert get_ident() not in threads and 1 <= len(threads) <= width
    one, four = results
    assert method(one) == "sampled" and one.summary == four.summary
    assert one.flows.equals(four.flows) and one.links.equals(four.links)


def test_the_pieces_of_a_scripts_own_control_run_one_at_a_time(monkeypatch):
    given, events = scenario(PERMUTATION, {"kind": "permutation", "size": "1GB"}, budget="0.1s"), []
    run, load = Stepper.run, Stepper.load
    monkeypatch.setattr(cores, "is_from_script", lambda _: True)
    monkeypatch.setattr(Stepper, "load", lambda self: (events.append("built"), load(self)))
    monkeypatch.setattr(Stepper, "run", lambda *a, **keys: (run(*a, **keys), events.append("ran")))
    assert method(fm.run(given)) == "sampled"
    assert len(events) > 2 and events == ["built", "ran"] * (len(events) // 2)


def test_a_service_is_always_sampled():
    keys = {"transport": "roce", "routing": "ecmp", "budget": "0.1s", "engine": "auto"}
    given = fm.load(FOLDER / "disaggregated.yaml", keys | {"workload.0.requests": 200})
    result, flow = fm.run(given), fm.run(given, engine="flow")
    assert method(result) == "sampled"
    assert result.makespan_s == approx(flow.makespan_s, rel=0.05)


def test_a_deadlock_stops_the_run_unless_virtual_lanes_break_it():
    given = fm.load(FOLDER / "pfc-deadlock.yaml", {"engine": "auto"})
    with pytest.raises(DeadlockError):
        fm.run(given)
    assert (
        method(fm.run(given.with_values({"transport": "infiniband", "switches": {}}))) == "integrated whole"
    )


@pytest.mark.parametrize("seed", range(5))
def test_overlaps_equal_a_sum_over_pairs(seed):
    rng = np.random.default_rng(seed)
    column, start, value = rng.integers(4, size=30), rng.random(30), rng.random(30)
    end = start + rng.random(30)
    shared = np.clip(np.minimum.outer(end, end) - np.maximum.outer(start, start), 0, None)
    expected = (shared * (column[:, None] == column)) @ value / (end - start)
    assert Overlaps(column, start, end).total(value) == approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_neighbours_that_matrix_products_do(seed):
    neighbours = Neighbours(baseline(scenario(fabric=fm.FatTree(k=12), seed=seed)))
    meets = (neighbours.matrix @ neighbours.matrix.T).toarray() > 0
    targets, expected = np.array([3, 200]), np.full(len(meets), LEFT_OUT)
    for depth in range(DEPTH, -1, -1):
        expected[np.linalg.matrix_power(meets, depth)[targets].any(axis=0)] = depth
    choice = neighbours.gather(targets, 0 * targets, np.inf, 4e-6, Reach(1.0, True))
    assert choice.depth.tolist() == expected.tolist()
    assert neighbours.gather(targets, 0 * targets, 0.99 * choice.work, 4e-6, Reach(1.0, True)).n_targets == 1
    piece = cut(neighbours, choice, 1.0)
    inner = piece.problem.streams.data.link[
        (piece.depth < DEPTH).repeat(np.diff(piece.problem.streams.data.starts))
    ]
    assert piece.problem.share[inner] == approx(1)


def test_tasks_of_given_lengths_start_when_all_that_they_wait_for_has_ended():
    items = [
        {"kind": "compute", "name": f"t{n}", "duration": "1s", "after": [f"t{m}" for m in range(n % 3, n, 2)]}
        for n in range(9)
    ]
    workload = problem_of(scenario(*items)).workload
    seconds = np.random.default_rng(1).random(workload.n_tasks)
    start, finish = times_of(workload, seconds)
    expected = np.zeros(workload.n_tasks)
    np.maximum.at(expected, workload.after, finish[workload.before])
    assert start == approx(expected) and finish == approx(start + seconds)
