"""Credits, virtual lanes, and the controls of InfiniBand and Slingshot."""

import networkx as nx
import numpy as np
import pytest

import flowmodel as fm
from flowmodel.scenario.pipeline import problem_of
from tests.packet_cases import flows
from validation.checks import transports

ENGINES = ("ode", "packet")
VICTIM = next(case for name, case in transports.WORKED.items() if "hot port" in name)
DIRECT = [
    {"kind": "torus", "dims": [5, 4]},
    {"kind": "dragonfly", "hosts_per_router": 2, "routers_per_group": 3, "global_links_per_router": 1},
]


@pytest.mark.parametrize("engine", ["auto", *ENGINES])
@pytest.mark.parametrize("name", transports.WORKED)
def test_cases_worked_by_hand(name, engine):
    error, drops = transports.worked(transports.WORKED[name], engine)
    is_coarse = engine == "ode" and "hot port" in name  # a step's bytes are near to a lane's whole buffer
    assert abs(error) < (0.17 if is_coarse else 0.09) and drops == 0


def test_a_cable_that_credits_do_not_cover_names_the_buffer_that_would():
    scenario = fm.Scenario(**transports.WORKED["Credits, over cables of 10 µs"].keys)
    (warning,) = fm.run(scenario).warnings
    assert "buffer: 1008244B" in warning
    enough = fm.run(
        scenario.with_values({"switches.pfc": {"kind": "credits", "buffer": "1008244B"}}), engine="packet"
    )
    assert enough.makespan_s == pytest.approx(20e6 * 4122 / 4096 / 50e9 + 80e-6, rel=0.01)


def test_the_links_between_sites_are_covered_unless_a_buffer_is_given():
    site = {"kind": "leaf-spine", "leaves": 1, "spines": 1, "hosts_per_leaf": 1}
    keys = {
        "fabric": {"kind": "sites", "site": site, "links": 1, "distance": "10km"},
        "transport": "infiniband",
    }
    scenario = fm.Scenario(**keys, workload=[flows((0, 1, "1GB"))])
    assert fm.run(scenario).makespan_s == pytest.approx(0.02, rel=0.02)
    assert (
        fm.run(scenario.with_values({"switches.pfc": {"kind": "credits", "buffer": "128KiB"}})).makespan_s
        > 0.7
    )


def test_no_queue_is_longer_than_the_credits_of_its_feeders():
    star = fm.LeafSpine(leaves=1, spines=1, hosts_per_leaf=9)
    result = fm.run(
        fm.Scenario(fabric=star, transport="infiniband", workload=[fm.Incast(size="2MB")]), engine="packet"
    )
    assert 0.9 * 8 * 2**17 < result.summary["queues"]["peak_queue_bytes"] <= 8 * 2**17
    assert "A lack of credit paused 8 links" in str(result)


@pytest.mark.parametrize("fabric", DIRECT)
@pytest.mark.parametrize("routing", ["spray", "adaptive"])
def test_no_lane_has_a_cycle(fabric, routing):
    work = [fm.Permutation(size="1MB")] * 4
    problem = problem_of(fm.Scenario(fabric=fabric, transport="infiniband", routing=routing, workload=work))
    hops, lanes = problem.streams.data, problem.lanes
    turns = [(a, b) for a in range(lanes.size) for b in range(hops.next_start[a], hops.next_stop[a])]
    assert not nx.is_directed_acyclic_graph(nx.DiGraph((hops.link[a], hops.link[b]) for a, b in turns))
    waits = nx.DiGraph(((hops.link[a], lanes[a]), (hops.link[b], lanes[b])) for a, b in turns)
    assert nx.is_directed_acyclic_graph(waits)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_ring_that_deadlocks_under_pfc_does_not_under_credits(engine):
    ring = {"fabric": {"kind": "torus", "dims": [5]}, "workload": [fm.Shift(offset=2, size="4MB")]}
    with pytest.raises(fm.ScenarioError, match="deadlock"):
        pauses = {"pfc": {"kind": "static", "xoff": "128kB", "xon": "120kB"}}
        fm.run(fm.Scenario(**ring, transport="infiniband", switches=pauses), engine=engine)
    result = fm.run(fm.Scenario(**ring, transport="infiniband"), engine=engine)
    assert 2 < result.makespan_s / (4e6 / 50e9) < 3


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("transport", ["slingshot", {"kind": "infiniband", "congestion": "infiniband"}])
def test_a_control_frees_the_victim(transport, engine):
    error, drops = transports.worked(VICTIM._replace(keys=VICTIM.keys | {"transport": transport}), engine)
    assert (1 + error) * 4 < 1.6 and drops == 0


@pytest.mark.parametrize("engine", ENGINES)
def test_a_lane_of_its_own_frees_it_too(engine):
    hot, watched = VICTIM.keys["workload"]
    keys = VICTIM.keys | {"classes": {"apart": {}}, "workload": [hot, watched | {"class": "apart"}]}
    assert (
        1 + transports.worked(VICTIM._replace(keys=keys), engine)[0]
    ) * 4 < 1.4  # the hot flow keeps its quarter


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"transport": "roce", "switches": {"pfc": "credits"}}, "These fit roce: dynamic"),
        ({"transport": {"kind": "roce", "congestion": "infiniband"}}, "These fit it: .*dcqcn"),
        ({"transport": {"kind": "infiniband", "congestion": "slingshot"}}, "These fit it: .*infiniband"),
        (
            {"transport": "infiniband", "switches": {"pfc": {"kind": "credits", "buffer": "1kB"}}},
            "at least 4122B",
        ),
        ({"transport": "roce", "routing": {"kind": "adaptive", "by": "sender"}}, "'by: switch', flowlet"),
    ],
)
def test_a_mechanism_that_does_not_fit_is_refused_with_those_that_do(keys, words):
    with pytest.raises(fm.ScenarioError, match=words):
        fm.run(fm.Scenario(fabric=fm.FatTree(k=4), workload=[flows((0, 1, "1MB"))], **keys))


def test_a_sample_finds_the_victims_of_an_incast():
    scenario = fm.Scenario(
        fabric=fm.LeafSpine(leaves=32, spines=16, hosts_per_leaf=16),
        transport="infiniband",
        workload=[fm.Incast(size="4MB", senders=64), fm.Permutation(size="10MB")],
    )
    sampled, whole, fair = (
        fm.run(scenario.with_values(keys))
        for keys in ({"budget": "0.02s"}, {"engine": "ode"}, {"engine": "flow"})
    )
    means = np.array([run.summary["completion_s"]["mean"] for run in (sampled, whole, fair)])
    assert sampled.summary["queues"]["method"] == "sampled" and "blocks other flows" in sampled.warnings[0]
    assert means[0] == pytest.approx(means[1], rel=0.15) and means[2] < 0.75 * means[1]
