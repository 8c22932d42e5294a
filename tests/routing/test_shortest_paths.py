import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import flowmodel as fm
from flowmodel.engines.flow.simulate import simulate_routes
from flowmodel.fabric.failures import apply_failures
from flowmodel.routing.policy import Demand
from flowmodel.routing.shortest import remembered, single
from flowmodel.scenario.pipeline import problem_of, run_of, workload_of
from flowmodel.seeds import mix
from tests import oracles

MIXED = fm.Clos(
    tiers=[{"down": 2, "up": 3, "speed": "200Gbps"}, {"down": 2, "up": 2, "parallel": 2}, {"down": 3}]
)
DAMAGE = [fm.Failure(random_cables=0.03), fm.Failure(random_cables=0.03, capacity=0.5)]


def some_fabric(seed):
    if seed % 2:
        return fm.Fabric.from_networkx(oracles.random_graph(np.random.default_rng(seed)))
    return apply_failures(MIXED.build(), DAMAGE if seed else [], seed)


def all_pairs(fabric, **more):
    src, dst = np.nonzero(~np.eye(fabric.n_endpoints, dtype=bool))
    return Demand(src, dst, mix(np.arange(src.size)), np.ones(src.size), np.arange(src.size), **more)


@pytest.mark.parametrize("seed", range(8))
def test_spray_on_the_lumped_graph_equals_spray_on_the_whole(seed):
    fabric = some_fabric(seed)
    members = np.array([5, 0, 1, 7, 2])
    demand = all_pairs(fabric, groups=(members,), group_size=np.ones(1))
    paths = fm.Spray().route(fabric, demand)
    shares = paths.per_link().toarray()
    for row in range(0, demand.src.size, 5):
        assert_allclose(shares[row], oracles.spray(fabric, demand.src[row], demand.dst[row]), atol=1e-14)
    inside = np.isin(demand.src, members) & np.isin(demand.dst, members)
    assert_allclose(shares[-1], shares[:-1][inside].sum(axis=0), atol=1e-12)
    assert paths.delay[-1] == pytest.approx(paths.delay[:-1][inside].max())


@pytest.mark.parametrize("seed", range(8))
def test_a_hashed_path_is_one_of_the_shortest(seed):
    fabric = some_fabric(seed)
    demand = all_pairs(fabric)
    hashed, sprayed = (policy.route(fabric, demand) for policy in (fm.Ecmp(), fm.Spray()))
    chosen, possible = hashed.per_link().toarray(), sprayed.per_link().toarray()
    assert (possible[chosen > 0] > 0).all()
    net = chosen @ (np.eye(fabric.n_nodes)[fabric.head] - np.eye(fabric.n_nodes)[fabric.tail])
    assert_allclose(net, np.eye(fabric.n_nodes)[demand.dst] - np.eye(fabric.n_nodes)[demand.src])
    assert_allclose(hashed.delay, chosen @ fabric.delay)


@pytest.mark.parametrize("seed", range(8))
def test_lumping_changes_no_time_even_beside_pinned_flows(seed):
    rng, failures = np.random.default_rng(seed), DAMAGE[: seed % 3]
    fabric = apply_failures(MIXED.build(), failures, 1)
    item = oracles.random_flows(rng, hosts=12, count=40)
    for flow in item["flows"][: seed % 4]:
        flow["path"] = nx.shortest_path(fabric.to_networkx(), f"h{flow['src']}", f"h{flow['dst']}")
    case = fm.Scenario(fabric=MIXED, failures=failures, routing="spray", workload=[item])
    whole = simulate_routes(workload_of(case), problem_of(case).route(lump=False), case.allocation, 0)
    assert problem_of(case).routes.capacity.size < fabric.n_links
    assert_allclose(run_of(case).timeline.finish, whole.finish, rtol=1e-10)
    assert_allclose(run_of(case).timeline.link_bytes, whole.link_bytes, rtol=1e-10)


def test_a_sprayed_flow_in_a_healthy_fat_tree_has_six_entries():
    routes = problem_of(
        fm.Scenario(fabric=fm.FatTree(k=16), routing="spray", workload=[fm.Shift(offset=512, size="1MB")])
    ).routes
    assert set(np.diff(routes.matrix.indptr)) == {6}


def test_a_failure_moves_only_the_hashed_flows_that_it_hits():
    whole = fm.LeafSpine(leaves=4, spines=8, hosts_per_leaf=4).build()
    broken = apply_failures(whole, [fm.Failure(switch="spine3")], 1)
    before, after = (fm.Ecmp().route(fabric, all_pairs(whole)).matrix.toarray() for fabric in (whole, broken))
    hit = before[:, ~broken.alive].any(axis=1)
    assert hit.any()
    assert ((before != after).any(axis=1) == hit).all()


@pytest.mark.parametrize("seed", range(6))
def test_remembered_paths_equal_fresh_ones_to_the_last_bit(seed, monkeypatch):
    monkeypatch.setattr(remembered, "FEWEST_STREAMS", 1)
    intact = fm.Torus(dims=[4, 4], delay="1us").build() if seed % 2 else fm.FatTree(k=6, delay="1us").build()
    rng, everyone, routed = np.random.default_rng(seed), all_pairs(intact), []
    fabric, some = intact, np.arange(everyone.src.size)

    def route(fabric, demand):
        routed.append(demand.src.size)
        return single._hashed(fabric, demand)

    for step in range(9):  # failures pile up as streams end, and every third step starts again from the whole
        fabric, some = (fabric, some[rng.random(some.size) < 0.9]) if step % 3 else (intact, everyone.task)
        fabric = apply_failures(fabric, [fm.Failure(random_cables=0.02)], 9 * seed + step)
        demand = Demand(*(getattr(everyone, name)[some] for name in ("src", "dst", "key", "size", "task")))
        got, fresh = remembered.remembered(route, fabric, demand), single._hashed(fabric, demand)
        for name in ("indptr", "indices", "data"):
            assert np.array_equal(getattr(got.matrix, name), getattr(fresh.matrix, name))
        assert np.array_equal(got.delay, fresh.delay)
        got.matrix.indices[:] = 0  # which must not reach the next step
    assert routed.count(everyone.src.size) == 2 and sorted(routed)[-3] < everyone.src.size / 4


@pytest.mark.parametrize("routing", ["ecmp", "spray"])
def test_a_what_if_has_the_result_of_a_fresh_run(routing):
    base = fm.Scenario(fabric=fm.FatTree(k=16), routing=routing, workload=[fm.Permutation(size="1MB")])
    fm.run(base)
    changes = [
        {"cable": ["leaf0", "spine1"]},
        {"cable": ["spine9", "core8"], "capacity": 0.5},
        {"switch": "core3"},
    ]
    scenarios = [base.with_values({"failures": each}) for each in changes]
    for scenario, later in zip(scenarios, [fm.run(each) for each in scenarios], strict=True):
        fm.clear_cache()
        fresh = fm.run(scenario)
        assert (
            later.summary == fresh.summary
            and later.flows.equals(fresh.flows)
            and later.links.equals(fresh.links)
        )


def test_a_large_even_all_to_all_is_one_row_with_the_exact_makespan(run):
    # Each leaf's 64 hosts send 448 MB each to the other leaves, over 16 uplinks.
    fabric = fm.LeafSpine(leaves=8, spines=16, hosts_per_leaf=64)
    result = run(fabric=fabric, routing="spray", workload=[fm.AllToAll(size="512MB")])
    assert len(result.flows) == 1
    assert result.flows["bytes"].sum() == pytest.approx(512 * 511e6)
    assert result.makespan_s == pytest.approx(64 * 448e6 / (16 * 50e9))
