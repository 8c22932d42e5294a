import networkx as nx
import numpy as np
import pytest

import flowmodel as fm
from flowmodel.fabric.failures import apply_failures
from flowmodel.fabric.wiring import Wiring
from tests import oracles

PARALLEL = fm.LeafSpine(leaves=2, spines=2, hosts_per_leaf=2, parallel=2, uplink_speed="100Gbps")


def failed(topology, *failures, seed=1):
    return apply_failures(topology.build(), [fm.Failure(**failure) for failure in failures], seed)


def cables(fabric):
    return sorted((*sorted((a, b)), *data.values()) for a, b, data in fabric.to_networkx().edges(data=True))


@pytest.mark.parametrize("k", [2, 4, 10])
def test_fat_tree_counts_and_ports(k):
    fabric = fm.FatTree(k=k).build()
    assert (fabric.n_endpoints, fabric.n_switches, fabric.n_cables) == (k**3 / 4, 5 * k**2 / 4, 3 * k**3 / 4)
    assert set(np.bincount(fabric.tail)[fabric.n_endpoints :]) == {k}


def test_a_four_tier_clos_has_the_oversubscription_it_was_given():
    tiers = [
        {"down": 8, "speed": "100Gbps", "delay": "5ns"},
        {"down": 4, "oversubscription": 2},
        {"down": 2, "parallel": 2, "oversubscription": 4},
        {"down": 3},
    ]
    fabric = fm.Clos(tiers=tiers, delay="1us").build()
    bandwidth = np.bincount(fabric.tier, fabric.capacity)
    assert fabric.tiers == ("host-leaf", "leaf-spine", "spine-core", "core-super")
    assert (bandwidth[:-1] / bandwidth[1:]).tolist() == [1, 2, 4]
    assert fabric.n_endpoints == 192
    assert set(fabric.delay[fabric.tier == 0]) == {5e-9} and set(fabric.delay[fabric.tier > 0]) == {1e-6}
    assert nx.is_connected(fabric.to_networkx())


def test_an_oversubscription_that_needs_part_of_a_switch_is_refused():
    with pytest.raises(fm.ScenarioError, match="'up: 2' for 4 or 'up: 3' for 2.667"):
        fm.Clos(tiers=[{"down": 8, "oversubscription": 3}, {"down": 2}])


@pytest.mark.parametrize("seed", range(3))
def test_networkx_round_trip(seed):
    random = fm.Fabric.from_networkx(oracles.random_graph(np.random.default_rng(seed)))
    for fabric in (random, failed(PARALLEL, {"random_cables": 0.25}, seed=seed)):
        back = fm.Fabric.from_networkx(fabric.to_networkx())
        assert cables(back) == cables(fabric)
        assert list(back.nodes.names[: back.n_endpoints]) == list(fabric.nodes.names[: fabric.n_endpoints])


@pytest.mark.parametrize(
    ("graph", "text"),
    [
        (nx.DiGraph([("h0", "s")]), "directed"),
        (nx.Graph(), "no edges"),
        (nx.Graph([("h0", "s", {"gbps": float("nan")})]), "gbps=nan"),
        (nx.Graph([("a", "b")]), "no endpoints"),
    ],
)
def test_graphs_that_are_no_fabric(graph, text):
    with pytest.raises(fm.ScenarioError, match=text):
        fm.Fabric.from_networkx(graph)


def test_a_cable_failure_takes_one_of_the_parallel_cables():
    def uplinks(*failures):
        fabric = failed(PARALLEL, *({"cable": ["spine0", "leaf0"], **failure} for failure in failures))
        links = (fabric.tail == fabric.nodes.find("leaf0")) & (fabric.head == fabric.nodes.find("spine0"))
        return (fabric.capacity[links] * 8e-9).tolist()

    assert uplinks({}) == [0, 100]
    assert uplinks({"capacity": 0.5}, {}) == [50, 0]
    assert uplinks({"index": 1, "capacity": 0.25}) == [100, 25]
    assert uplinks({"loss": 0.01}) == [100, 100]
    with pytest.raises(fm.ScenarioError, match="failures.2.cable: earlier failures have taken all the 2"):
        uplinks({}, {}, {})


def test_random_failures_follow_the_seed_and_spare_the_endpoints():
    first, again, other = (failed(fm.FatTree(k=8), {"random_cables": 0.1}, seed=seed) for seed in (1, 1, 2))
    assert first.n_cables == 384 - 26
    assert first.alive[~first.between_switches].all()
    assert (first.alive == again.alive).all() and (first.alive != other.alive).any()
    spines = fm.LeafSpine(leaves=3, spines=10, hosts_per_leaf=1)
    assert failed(spines, {"random_switches": 0.2}).n_cables == 33 - 6
    assert "rounds to none" in failed(spines, {"random_cables": 0.001}).warnings[0]


def test_a_slowed_switch_slows_all_of_its_cables(run):
    fabric, items = fm.LeafSpine(leaves=2, spines=1, hosts_per_leaf=1), [fm.Shift(size="1GB")]
    assert (
        run(fabric=fabric, workload=items, failures=[{"switch": "spine0", "capacity": 0.25}]).makespan_s
        == 0.08
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_link_between_two_nodes_is_found_as_by_a_search_of_all(seed):
    rng = np.random.default_rng(seed)
    (tail, head), (a, b) = rng.integers(20, size=(2, 4 * seed)), rng.integers(20, size=(2, 500))
    usable, keys = rng.random(tail.size) < 0.8, rng.integers(2**63, size=a.size, dtype=np.uint64)
    found = Wiring(tail, head, 2, 20).links_between(usable, a, b, lambda: keys)
    for one, other, key, link in zip(a, b, keys.tolist(), found, strict=True):
        parallel = np.flatnonzero(usable & (tail == one) & (head == other))
        assert link == (parallel[key % parallel.size] if parallel.size else -1)
