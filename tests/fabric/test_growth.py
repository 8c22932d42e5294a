from collections import Counter

import numpy as np
import pandas as pd
import pytest

import flowmodel as fm
from flowmodel.scenario.pipeline import intact_of
from flowmodel.studies.grow import first_miss, grow

POD = {"kind": "leaf-spine", "leaves": 4, "spines": 2, "hosts_per_leaf": 4, "parallel": 2}
"""Full, if its switches have 8 ports."""


def plan(*steps, fabric=POD, ports=None, target=None, **keys):
    return grow(fm.Scenario(fabric=fabric, growth={"add": steps, "ports": ports, "target": target}, **keys))


def cables(network):
    names = network.nodes.names
    return Counter(map(frozenset, zip(names[network.tail[::2]], names[network.head[::2]], strict=True)))


def test_free_ports_take_servers_with_nothing_moved():
    grown = plan({"servers": 3}, ports={"leaf": 10, "leaf0": 9})
    summary = grown.summary
    assert summary["before"]["free_ports"] == {"leaf": 7, "spine": 0}
    assert (summary["servers_on_free_ports"], summary["cables_to_move"]) == (4, 0)
    assert grown.cables["b"].tolist() == ["leaf0", "leaf1", "leaf2"]
    assert summary["added_cost_usd"] == 3 * (1600 + 110)
    assert summary["after"]["oversubscription"] == 1.25
    assert plan({"servers": 2, "to": "leaf3"}, ports=10).cables["b"].tolist() == ["leaf3"] * 2


def test_doubling_a_full_pod_moves_half_of_its_uplinks():
    grown = plan({"servers": 16}, routing="spray", workload=[fm.Shift(offset=4, size="1GB")])
    doubled = fm.LeafSpine(leaves=8, spines=4, hosts_per_leaf=4).build()
    assert cables(intact_of(grown.scenario)) == cables(doubled)
    assert grown.summary["cables_to_move"] == 8
    assert grown.parts.groupby("kind")["quantity"].sum()[["switch", "nic", "cable"]].tolist() == [6, 16, 32]
    assert fm.run(grown.scenario).makespan_s == pytest.approx(0.02)


def test_spines_take_free_ports_where_there_are_some():
    traffic = {"routing": "spray", "workload": [fm.Shift(offset=4, size="1GB")]}
    summary = plan({"switches": 1, "like": "spine"}, fabric=POD | {"parallel": 1}, ports=8, **traffic).summary
    assert summary["cables_to_move"] == 0
    assert [summary[state]["makespan_s"] for state in ("before", "after")] == pytest.approx([0.04, 0.08 / 3])


def test_switches_and_cables_by_hand():
    steps = [{"switches": 1, "tier": "leaf"}, {"cable": ["leaf4", "spine0"], "count": 2, "speed": "100Gbps"}]
    flow = {"kind": "flows", "flows": [{"src": "h16", "dst": "h0", "size": "1GB"}]}
    scenario = fm.Scenario(
        fabric=POD,
        routing="spray",
        workload=[flow],
        growth={"ports": 10, "add": [*steps, {"servers": 1, "to": "leaf4"}]},
    )
    assert fm.run(scenario).makespan_s == pytest.approx(0.04)
    assert "No cable joins leaf4" in plan(steps[0]).summary["warnings"][0]


@pytest.mark.parametrize(
    ("fabric", "server", "ports", "servers"),
    [
        ({"kind": "rail", "servers": 10, "radix": 32, "planes": 2}, "dgx-h100", None, 30),
        ({"kind": "rail", "servers": 32, "radix": 16}, "dgx-h100", None, 40),
        ({"kind": "rail-only", "servers": 16, "radix": 8}, "dgx-a100", None, 9),
        ({"kind": "top-of-rack", "servers": 8, "radix": 32}, "dgx-h100", None, 7),
        ({"kind": "fat-tree", "k": 4}, None, {"spine": 6}, 4),
        ({"kind": "torus", "dims": [4, 4]}, None, None, 3),
        ({"kind": "slim-fly", "q": 5}, None, None, 9),
        ({"kind": "multi-plane", "planes": 2, "radix": 8, "endpoints": 8}, None, None, 20),
    ],
)
def test_following_the_list_of_cables_gives_the_grown_fabric(fabric, server, ports, servers):
    grown = plan({"servers": servers}, fabric=fabric, server=server, ports=ports)
    before, after = intact_of(fm.Scenario(fabric=fabric, server=server)), intact_of(grown.scenario)
    laid = cables(before.network)
    for row in grown.cables.itertuples():
        laid[frozenset((row.was_a, row.was_b))] -= row.action == "move"
        laid[frozenset((row.a, row.b))] += 1
    assert +laid == cables(after.network)
    assert min(laid.values()) >= 0 <= grown.ports["free"].min()
    assert grown.summary["after"]["servers"] == grown.summary["before"]["servers"] + servers
    assert np.ptp(after.line_rate) == 0
    counts = grown.parts.groupby("kind")["quantity"].sum()
    assert counts["cable"] == after.network.n_cables - before.network.n_cables
    assert counts["switch"] == after.network.n_switches - before.network.n_switches
    if after.servers and "rail" in fabric["kind"]:
        links = np.flatnonzero(after.network.tail < after.network.n_endpoints)
        assert (
            pd.Series(after.network.tail[links] % 8).groupby(after.network.head[links]).nunique().max() == 1
        )
    everyone = grown.scenario.with_values(
        {"routing": "spray", "workload": [{"kind": "all-to-all", "size": "1MB"}]}
    )
    assert fm.run(everyone).makespan_s > 0


def test_how_many_fit_before_a_target_is_missed():
    keys = {"ports": {"leaf": 12}, "routing": "spray", "workload": [fm.Shift(offset=-5, size="1GB")]}
    times = [fm.run(plan({"servers": n}, **keys).scenario).makespan_s for n in range(12)]
    fitting = np.argmax(np.array(times) > 0.031) - 1
    assert times[0] == pytest.approx(0.02)
    for target in ({"makespan": "31ms"}, {"slowdown": 1.55}):
        assert plan(target=target, **keys).summary["target"]["more_servers"] == fitting > 0
    # Each of the 4 leaves has 4 uplinks, and so takes 2 more.
    assert plan(target={"oversubscription": 1.5}, **keys).summary["target"]["more_servers"] == 8


def test_a_full_pod_gets_a_new_one_beside_it():
    pods = {"kind": "clos", "tiers": [{"down": 2}, {"down": 2}, {"down": 3}]}
    grown = plan({"servers": 4}, fabric=pods, ports=4)
    assert cables(intact_of(grown.scenario)) == cables(fm.FatTree(k=4).build())


def test_a_target_may_be_missed_already_or_outlast_the_ports():
    assert plan(target={"oversubscription": 0.5}).summary["target"]["met"] is False
    found = plan(target={"oversubscription": 1}).summary["target"]
    assert (found["more_servers"], found["then"]) == (16, "the fabric has no room")


@pytest.mark.parametrize("first", [0, 1, 16, 17, 18, 99, 500, 501])
def test_the_search_finds_the_first_miss(first):
    assert first_miss(lambda count: count >= first, 500) == first


def test_an_imported_fabric_has_the_ports_that_its_dump_says(write, cli, tmp_path):
    records = ['Switch 8 "S-0000000000000001" # "edge" base port 0 lid 1 lmc 0']
    records += [f'[{n}] "H-000000000000001{n}"[1](1{n}) # "node{n} mlx5_0" lid 1{n} 4xHDR' for n in (1, 2)]
    for n in (1, 2):
        records.append(f'\nCa 1 "H-000000000000001{n}" # "node{n} mlx5_0"')
        records.append(f'[1](1{n}) "S-0000000000000001"[{n}] # lid 1{n} lmc 0 "edge" lid 1 4xHDR')
    write("dump", "\n".join(records))
    file = write(
        "s.yaml", "fabric: {kind: file, format: ibnetdiscover, path: dump}\ngrowth: {add: {servers: 2}}"
    )
    done = cli("grow", file, "--out", tmp_path / "out")
    assert "The free ports take 4 more" in done.out
    assert pd.read_csv(tmp_path / "out" / "parts.csv")["part"].tolist() == ["nic-200g", "copper-200g"]


@pytest.mark.parametrize(
    ("growth", "message"),
    [
        (
            {"add": {"servers": 17}},
            "growth.add.0: 16 of the 17 servers fit, and then another switch like leaf7 needs 4",
        ),
        ({"add": {"servers": 1, "to": "leaf0"}}, "free ports for 0 servers, not 1"),
        ({"add": {"servers": 1, "to": "laef0"}}, "Did you mean 'leaf0'?"),
        ({"add": {"cable": ["leaf0", "spine0"]}}, "leaf0 has 0 of 8 ports free, not 1"),
        ({"add": {"switches": 3, "like": "spine0"}}, "cannot be spread over 5"),
        ({"add": {"switches": 1}}, "give 'like'"),
        ({"add": {"servers": 1, "count": 2}}, "this key goes with 'cable'"),
        ({"ports": 4}, "growth.ports: leaf0 has 8 cables already, more than 4 ports"),
        ({"target": {"slowdown": 2}}, "needs a workload"),
    ],
)
def test_bad_growth_is_refused(growth, message):
    with pytest.raises(fm.ScenarioError) as refusal:
        grow(fm.Scenario(fabric=POD, growth=growth))
    assert message in str(refusal.value)


def test_servers_are_spread_over_leaves_that_have_spare_ports():
    """Each of 8 leaves has 2 uplinks and 2 hosts, so at 2:1 each takes 2 more."""
    growth = {"ports": {"leaf": 16}, "target": {"oversubscription": 2}}
    found = fm.grow(fm.Scenario(fabric=fm.FatTree(k=4), growth=growth))
    assert "16 more servers will meet the target" in repr(found)
