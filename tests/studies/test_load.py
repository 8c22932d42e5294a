"""Measured load: matrices between switches and racks, port counters, and what demands alone are asked."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.scenario.examples import FOLDER
from flowmodel.scenario.pipeline import fabric_of
from flowmodel.workload import spread

FABRIC = {"kind": "leaf-spine", "leaves": 3, "spines": 2, "hosts_per_leaf": 4}
DUMP = {"kind": "file", "format": "ibnetdiscover", "path": str(FOLDER / "infiniband-dump.txt")}
HEADER = "time,switch,port,tx_bytes\n"


def demands(*rows, **keys):
    matrix = fm.Matrix(table=pd.DataFrame(rows, columns=["src", "dst", "gbps"]))
    return fm.Scenario(**{"fabric": FABRIC, "routing": "spray", "workload": [matrix]} | keys)


def test_a_matrix_between_switches_says_where_it_saturates():
    result = fm.run(demands(("leaf0", "leaf1", 600), ("leaf2", "leaf2", 100)))
    found = result.summary["demands"]
    assert (found["fits"], found["growth"]) == (True, approx(800 / 600))
    assert found["fullest"][0] == {"link": "leaf0 -> spine0", "tier": "leaf-spine", "use": approx(0.75)}
    assert "can grow to 1.33 times" in result.answer() and "Makespan" not in result.answer()


def test_demands_that_do_not_fit_are_an_answer():
    found = fm.run(demands(("leaf0", "leaf1", 1000))).summary["demands"]
    assert (found["fits"], found["overloaded_links"], found["growth"]) == (False, 4, approx(0.8))


def test_a_matrix_between_racks_and_groups():
    keys = {"cost": {"racks": {"endpoints": 4}}, "groups": {"storage": ["h8", "h9"]}}
    racks = fm.run(demands(("rack0", "rack1", 600), **keys)).summary["demands"]
    assert racks["growth"] == approx(800 / 600)
    assert fm.run(demands(("storage", "h0", 100), **keys)).summary["demands"]["fullest"][0]["use"] == 0.25


def test_a_switch_without_endpoints_is_named_with_its_line():
    with pytest.raises(fm.ScenarioError, match="line 3, dst: no endpoint is cabled to spine0"):
        fm.run(demands(("leaf0", "leaf1", 1), ("leaf0", "spine0", 1)))


@pytest.mark.parametrize("most", [1, 10**6])
def test_every_member_of_a_set_has_an_equal_share(monkeypatch, most):
    monkeypatch.setattr(spread, "MOST_PAIRS", most)
    sets, fabric = [np.arange(4), np.arange(4, 10), np.array([11])], fabric_of(fm.Scenario(fabric=FABRIC))
    src, dst = np.array([0, 1, 1, 2]), np.array([1, 1, 2, 0])
    entry, a, b = spread.pairs_between(fabric, sets, src, dst)
    assert (a != b).all()
    for at in range(4):
        for ends, members in ((a, sets[src[at]]), (b, sets[dst[at]])):
            found, counts = np.unique(ends[entry == at], return_counts=True)
            assert found.tolist() == members.tolist() and np.ptp(counts) == 0


def test_explain_gives_the_worst_single_failure():
    found = fm.explain(demands(("leaf0", "leaf1", 600)))
    assert found["worst_single"]["cable"]["growth"] == approx(400 / 600)
    assert "room for 0.667 times the demands without leaf0 - spine0" in found.answer()


def grown(*rows, factor, ports=10):
    return fm.grow(demands(*rows, growth={"demand": factor, "ports": ports}))


def test_the_cables_for_a_growth_are_the_fewest_that_do():
    rows = ("leaf0", "leaf1", 350), ("leaf0", "leaf2", 350)
    plan = grown(*rows, factor=1.5)
    found = plan.summary["demand"]
    assert found["met"] and plan.summary["added_cost_usd"] > 0

    def room(steps):
        again = demands(*rows, growth={"add": steps, "ports": 10})
        return fm.run(again).summary["demands"]["growth"]

    assert room(found["add"]) == approx(found["growth_after"]) and found["growth_after"] >= 1.5
    cables = [{"cable": [f"leaf{leaf}", f"spine{spine}"]} for leaf in range(3) for spine in range(2)]
    fewer = combinations_with_replacement(cables, len(plan.cables) - 1)
    assert all(room(list(steps)) < 1.5 for steps in fewer)


def test_full_spines_get_another():
    found = grown(("leaf0", "leaf1", 700), factor=1.5, ports={"leaf": 8, "spine": 3}).summary["demand"]
    assert found["add"] == [{"switches": 1, "like": "spine0"}]
    assert found["growth_after"] == approx(1200 / 700)


@pytest.mark.parametrize(
    ("row", "ports", "why"),
    [
        (("h0", "h4", 300), 10, "an endpoint's own link"),
        (("leaf0", "leaf1", 700), None, "no port is free on leaf0"),
    ],
)
def test_a_growth_that_no_cable_allows_says_why(row, ports, why):
    plan = grown(row, factor=2, ports=ports)
    assert not plan.summary["demand"]["met"] and why in plan.answer() and plan.cables.empty


def counters(rates, fabric):
    """Both counters of every switch port, at polls that are 10 s apart. ``rates`` has a row for each interval."""
    total = np.vstack([np.zeros(fabric.n_links), np.cumsum(rates, axis=0) * 10]).round() + 5e12
    rows = [
        (10 * poll, fabric.tail_name(link), fabric.port[link], total[poll, link], total[poll, link ^ 1])
        for poll in range(len(total))
        for link in np.flatnonzero(fabric.tail >= fabric.n_endpoints)
    ]
    return pd.DataFrame(rows, columns=["time", "switch", "port", "tx_bytes", "rx_bytes"])


def link_rates(matrix):
    scenario = fm.Scenario(fabric=DUMP, routing="spray", workload=[fm.Matrix(table=matrix, duration="1s")])
    return fm.run(scenario).links["bytes"].to_numpy()


@pytest.mark.parametrize("seed", range(3))
def test_an_estimate_gives_the_counted_loads_again(seed):
    rng, scenario = np.random.default_rng(seed), fm.Scenario(fabric=DUMP, routing="spray")
    pairs = np.argwhere(~np.eye(12, dtype=bool))
    true = link_rates(pd.DataFrame({"src": pairs[:, 0], "dst": pairs[:, 1], "gbps": rng.exponential(2, 132)}))
    table = counters([true / 2, true, true / 4], fabric_of(scenario))
    found = fm.traffic(scenario, table)
    assert (found.summary["start_s"], found.summary["end_s"]) == (10, 20)
    assert found.summary["explained"] > 0.995 and found.warnings == []
    assert link_rates(found.matrix) == approx(true, rel=0.02)
    mean = fm.traffic(scenario, table, period="mean").summary["total_gbps"]
    assert mean == approx(found.summary["total_gbps"] * 1.75 / 3, rel=1e-3)


def test_counters_that_no_matrix_explains_get_a_warning(write):
    text = HEADER + "".join(
        f"{t},rack1-leaf,{port},{t * 10**10 * (port == 21)}\n" for t in (0, 9) for port in range(21, 25)
    )
    found = fm.traffic(fm.Scenario(fabric=DUMP), write("c.csv", text))
    assert [note.code for note in found.notes if note.kind == "warning"].count("poor-fit") == 1


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ((5e12, 5.1e12, 1e9), "line 4: tx_bytes falls, so it wrapped or was reset"),
        ((5e12, 5.1e12, 9e12), "line 4: tx_bytes rises faster than the link can send"),
    ],
)
def test_a_reset_is_named_with_its_line_and_left_out(write, counts, words):
    text = HEADER + "".join(
        f"2026-03-01 10:00:{10 * n:02},rack1-leaf,1,{count:.0f}\n" for n, count in enumerate(counts)
    )
    found = fm.traffic(fm.Scenario(fabric=DUMP), write("c.csv", text), period="mean")
    assert found.links["measured_gbps"].tolist() == approx([80])
    assert any(words in warning for warning in found.warnings)


def test_infiniband_counts_words(cli, write, tmp_path):
    scenario = write("s.yaml", fm.Scenario(fabric=DUMP).to_yaml())
    text = "Timestamp;Node;Port;PortRcvData\n0;rack1-leaf;1;5000000000\n10;rack1-leaf;1;30000000000\n"
    assert (
        "gpu01 mlx5_0 port 1 -> rack1-leaf port 1"
        in cli("traffic", scenario, write("c.csv", text), "--out", tmp_path / "o").out
    )
    assert pd.read_csv(tmp_path / "o/links.csv")["measured_gbps"].tolist() == approx([80])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,rack1-leaf,1,5\n0,rack1-leaf,9,5", "line 3, port: rack1-leaf has no cable in port '9'"),
        ("0,rack1-leaf,1,5\n0,rack9-leaf,1,5", "line 3, .*no node 'rack9-leaf'"),
        ("0,rack1-leaf,1,5\n0,rack1-leaf,1,6", "line 3, time: line 2 has this port at the same time"),
        ("0,rack1-leaf,1,5", "no port has a rate.*line 2: the port was polled only once"),
        ("0,rack1-leaf,1,4000000000\n60,rack1-leaf,1,7", "line 3: tx_bytes may have only 32 bits"),
        ("01/02/2026 10:00,rack1-leaf,1,5\n02/02/2026 10:00,rack1-leaf,1,9", "line 3, .*could be swapped"),
        ("1772373900000,rack1-leaf,1,5", "line 2, time: '1772373900000' is not in seconds"),
        ("0,rack1-leaf,1,5\n9,rack1-leaf,1,5", "show no traffic"),
    ],
)
def test_bad_counters(write, rows, message):
    with pytest.raises(fm.ScenarioError, match=message):
        fm.traffic(fm.Scenario(fabric=DUMP), write("c.csv", HEADER + rows))


SLOW_HOSTS = {
    "fabric": {"kind": "rail", "servers": 2},
    "server": {"kind": "dgx-h100", "pcie": {"gen": 4}},
    "transport": "infiniband",
}


@pytest.mark.parametrize(("gbps", "fits"), [(150, True), (300, False)])
def test_every_study_holds_demands_to_the_hosts_pcie(gbps, fits):
    scenario = demands((0, 8, gbps), **SLOW_HOSTS)
    result, growth = fm.run(scenario), fm.throughput(scenario, singles=0)["growth"]
    found = result.summary["demands"]
    assert 200 < growth * gbps < 252  # 16 lanes of 16 Gb/s, less the overheads
    assert (found["fits"], found["growth"], found["overloaded_links"]) == (fits, approx(growth), 0)
    assert fits or "they overload the host's PCIe links" in result.answer()
    plan = fm.grow(scenario.with_values({"growth.demand": 1.1})).summary["demand"]
    assert (plan["met"], plan["growth_after"], plan["limit"]) == (
        fits,
        approx(growth),
        "the host's PCIe links",
    )


@pytest.mark.parametrize("engine", ["flow", "ode", "packet"])
def test_a_transfer_gets_what_demands_leave_of_pcie(engine):
    background = demands((0, 8, 150), **SLOW_HOSTS)
    left = 150e9 / 8 * (fm.run(background).summary["demands"]["growth"] - 1)
    flow = fm.Flows(flows=[{"src": 0, "dst": 8, "size": "20MB"}])
    both = background.with_values({"workload": [*background.workload, flow], "engine": engine})
    assert fm.run(both).makespan_s == approx(20e6 / left, rel=0.05)
    with pytest.raises(fm.ScenarioError, match=r"asks for 1\d\d% of the host's PCIe links"):
        fm.run(both.with_values({"workload.0.scale": 2}))


def test_explain_refuses_a_factor_for_demands_alone():
    with pytest.raises(fm.ScenarioError, match=r"factor: demands alone .* growth\.demand"):
        fm.explain(demands(("leaf0", "leaf1", 600)), factor=4)
