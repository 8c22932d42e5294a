"""What NCCL and InfiniBand do when nobody sets anything."""

import json
from pathlib import Path

import numpy as np
import pytest

import flowmodel as fm
from flowmodel.routing import servers as server_routing
from flowmodel.scenario.pipeline import fabric_of, policy_of, problem_of, result_of, workload_of
from flowmodel.studies.calibration.benchmarks import predict, read_logs

DATA = Path(__file__).parents[1] / "data"
CALIBRATIONS = DATA / "released" / "calibrations"
THIN_RAILS = {"kind": "rail", "servers": 32, "oversubscription": 4}
SMALL_RAILS = {"kind": "rail", "servers": 2}
ENGINES = ("flow", "ode", "packet")


def cluster(fabric, item, **keys):
    return fm.Scenario(**{"fabric": fabric, "server": "dgx-h100", "workload": [item], **keys})


def busbw(scenario):
    return fm.run(scenario).operations["busbw_gbs"].iloc[0]


def link_bytes(scenario):
    routes = problem_of(scenario).routes
    return (routes.size @ routes.matrix)[routes.column] / routes.links_per_column[routes.column]


def between_switches(scenario):
    """The bytes that leave their leaf."""
    network = fabric_of(scenario).network
    return link_bytes(scenario)[: network.n_links][network.between_switches].sum()


@pytest.mark.parametrize("transport", ["ideal", "roce", "infiniband"])
def test_an_all_to_all_keeps_off_thin_spines(transport):
    scenario = cluster(THIN_RAILS, {"kind": "all-to-all", "size": "1GB"}, transport=transport)
    assert fm.run(scenario).makespan_s == pytest.approx(22.5e-3, rel=0.05)


def test_pxn_can_be_turned_off():
    scenario = cluster(THIN_RAILS, {"kind": "all-to-all", "size": "1GB"}, software={"pxn": False})
    assert fm.run(scenario).makespan_s > 70e-3


@pytest.mark.parametrize("transport", ["ideal", "roce", "infiniband"])
@pytest.mark.parametrize(("kind", "least", "most"), [("all-to-all", 82, 91), ("send-recv", 44, 48)])
def test_two_servers_reach_the_published_bandwidth(transport, kind, least, most):
    assert least <= busbw(cluster(SMALL_RAILS, {"kind": kind, "size": "8GB"}, transport=transport)) <= most


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["all-to-all", "send-recv"])
def test_every_engine_sends_on_the_receivers_rail(engine, kind):
    scenario = cluster(SMALL_RAILS, {"kind": kind, "size": "64kB"}, transport="roce", engine=engine)
    assert between_switches(scenario) == 0 < fm.run(scenario).makespan_s
    if engine != "flow":
        case = scenario
        network, acks = fabric_of(case).network, problem_of(case).streams.acks.link
        assert not network.between_switches[acks[acks < network.n_links]].any()


@pytest.mark.parametrize(
    "values",
    [
        {"software": "mpi"},
        {"software": "none"},
        {"software.pxn": False},
        {"server": {"kind": "dgx-h100", "forwarding": "never"}},
        {"server": {"kind": "dgx-h100", "nic": {"gpudirect": False}}},
        {"transport": "tcp"},
        {"workload": [{"kind": "shift", "size": "1MB"}]},
        {"workload": [{"kind": "moe", "tokens": 16}]},
        {"workload": [{"kind": "all-to-all", "size": "1MB", "ranks": ["h0", "h1", "h10", "h11"]}]},
    ],
    ids=str,
)
def test_pxn_needs_nccl_gpudirect_and_the_relay_in_the_communicator(values):
    assert (
        between_switches(cluster(SMALL_RAILS, {"kind": "all-to-all", "size": "1MB"}).with_values(values)) > 0
    )


def test_experts_in_training_go_by_nccls_all_to_all():
    job = {"kind": "training", "model": "mixtral-8x7b", "ep": 8, "pp": 2, "global_batch": 16}
    scenario = cluster({"kind": "rail", "servers": 4}, job, server={"kind": "dgx-b200", "gpus": 4})
    assert between_switches(scenario) == 0 < between_switches(scenario.with_values({"software.pxn": False}))


def test_in_a_rack_the_relay_is_in_the_senders_tray():
    item = {"kind": "send-recv", "size": "1MB", "ranks": ["h1", "h2", "h78"], "wrap": False}
    scenario = cluster(SMALL_RAILS, {**item, "ranks": ["h2", "h1", "h78"]}, server="gb200-nvl72")
    links = fm.run(scenario).links
    used = links[(links["bytes"] > 0) & (links["tier"] != "scale-up")]
    assert len(used) == 2
    assert {"h2", "h78"} < {*used.iloc[:, 0], *used.iloc[:, 1], *used.iloc[:, 2]}


@pytest.mark.parametrize("fabric", ["rail", "rail-only", "top-of-rack"])
@pytest.mark.parametrize(
    "server",
    [{}, {"nics": 4}, {"nics": 16}, {"kind": "gb200-nvl72", "gpus": 8}, {"forwarding": "always"}],
    ids=str,
)
def test_a_whole_group_loads_the_links_as_its_pairs_do(fabric, server, monkeypatch):
    item = {"kind": "all-to-all", "size": "1GB", "algorithm": "ring"}
    keys = {"server": {"kind": "dgx-h100", **server}, "routing": "spray"}
    scenario = cluster({"kind": fabric, "servers": 6, "radix": 32}, item, **keys)
    whole = link_bytes(scenario)
    monkeypatch.setattr(server_routing, "FEWEST_SERVERS_UNLISTED", 100)
    assert whole == pytest.approx(link_bytes(scenario), abs=1)


def test_a_ring_has_two_channels_on_each_nic():
    ring = {"kind": "all-reduce", "size": "4GiB", "algorithm": "ring"}
    fabric = {"kind": "top-of-rack", "servers": 32, "radix": 32}
    scenario = cluster(fabric, ring, routing="ecmp", transport="roce", engine="flow")

    def times(values):
        return [fm.run(scenario.with_values({**values, "seed": seed})).makespan_s for seed in range(1, 9)]

    default = times({})
    assert default == times({"workload.0.channels": 16})
    assert np.mean(times({"software.channels_per_nic": 1})) > 1.25 * np.mean(default)

    # Under seed 1, five channels of a sixteenth each meet on one uplink, which takes 54.6 ms to drain. With the
    # waits that the ring has on an idle fabric, that would be 61 ms. But so crowded a link hides nearly all of them.
    channel = 2 * 2**32 * 255 / 256 / 16 * (4096 + 82) / 4096 / 50e9
    waits = fm.run(scenario.with_values({"routing": "spray"})).makespan_s - 2 * channel
    assert 5 * channel + waits == pytest.approx(61e-3, rel=0.02)
    assert 5 * channel < default[0] < 5 * channel + 0.1 * waits


@pytest.mark.parametrize("routing", ["auto", "ecmp", "d-mod-k"])
def test_nccl_uses_both_ports_of_a_nic(routing):
    scenario = fm.load(DATA / "simai-dual-tor-half-rate" / "scenario.yaml").with_values({"routing": routing})
    assert busbw(scenario) == pytest.approx(0.96 * 100, rel=0.03)


@pytest.mark.parametrize("engine", ENGINES)
def test_nccl_spreads_evenly_over_the_ports_that_work(engine):
    item = {"kind": "send-recv", "size": "120kB", "ranks": ["h0", "h8"], "wrap": False}
    keys = {"routing": "ecmp", "engine": engine}
    scenario = cluster({**SMALL_RAILS, "planes": 4}, item, **keys)
    fabric = fabric_of(scenario)
    own = np.flatnonzero(fabric.tail[: fabric.network.n_links] == 0)
    cut = {"cable": ["h0", fabric.nodes.name(fabric.head[own[1]])]}
    assert link_bytes(scenario)[own] == pytest.approx([30e3] * 4)
    assert link_bytes(scenario.with_values({"failures": [cut]}))[own] == pytest.approx([40e3, 0, 40e3, 40e3])


def test_the_all_reduces_of_inference_use_every_port():
    pool = {"tp": 16}
    chat = {
        "kind": "inference",
        "model": "llama3-70b",
        "rate": 1,
        "requests": 10,
        "prefill": pool,
        "decode": pool,
    }
    case = cluster({"kind": "rail", "servers": 4, "planes": 2}, chat, routing="ecmp")
    streams = workload_of(case).streams
    within_a_pool = streams.src // 16 == streams.dst // 16
    assert within_a_pool.any()
    assert (streams.via[within_a_pool] >= 0).all()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("failures", [[], [{"switch": "spine0"}]])
def test_infiniband_has_no_hash_collisions(engine, failures):
    fabric = {"kind": "leaf-spine", "leaves": 2, "spines": 4 + len(failures), "hosts_per_leaf": 4}
    shift = {"kind": "shift", "offset": 4, "size": "2MB"}
    scenario = fm.Scenario(
        fabric=fabric, transport="infiniband", engine=engine, workload=[shift], failures=failures
    )
    result = fm.run(scenario)
    assert result.summary["routing"] == "adaptive"
    assert result.makespan_s < 1.3 * 2e6 / 50e9


@pytest.mark.parametrize("transport", ["infiniband", "infiniband-hdr"])
@pytest.mark.parametrize(
    "fabric",
    [
        {"kind": "fat-tree", "k": 4},
        {"kind": "torus", "dims": [3, 3]},
        {"kind": "file", "format": "simai", "path": DATA / "simai-dual-tor-half-rate" / "topology.txt"},
    ],
    ids=lambda fabric: fabric["kind"],
)
def test_infiniband_never_hashes(transport, fabric):
    case = fm.Scenario(fabric=fabric, transport=transport, workload=[fm.Shift(size="1MB")])
    assert not policy_of(case).hashes
    assert result_of(case).makespan_s > 0


def test_an_infiniband_dump_does_not_hash_under_any_transport():
    dump = {
        "kind": "file",
        "format": "ibnetdiscover",
        "path": DATA.parents[1] / "scenarios" / "infiniband-dump.txt",
    }
    assert not policy_of(fm.Scenario(fabric=dump)).hashes


@pytest.mark.parametrize("software", ["mpi", {"launch": "1ms"}, {"pxn": False}], ids=str)
def test_software_is_refused_where_nothing_would_use_it(software):
    scenario = cluster(SMALL_RAILS, {"kind": "shift", "size": "1MB"}, software=software)
    with pytest.raises(fm.ScenarioError, match=r"software: .* only plain flows\. Use send-recv"):
        fm.run(scenario)
    send = {"kind": "send-recv", "size": "1MB"}
    assert fm.run(scenario.with_values({"workload": [*scenario.workload, send]})).makespan_s > 0


@pytest.mark.parametrize(
    ("name", "hardware"), [("all-reduce", "rail"), ("all-to-all", "rail"), ("both", "top-of-rack")]
)
def test_a_calibration_of_version_0_1_0_still_predicts_its_runs(name, hardware):
    """That version fitted these files to the logs beside them, which are made up, and stored flow's predictions."""
    path = CALIBRATIONS / f"{name}.json"
    scenario = fm.load(CALIBRATIONS / f"{hardware}.yaml", {"engine": "flow", "software.path": str(path)})
    for stored in json.loads(path.read_text())["tables"]:
        (table,), _ = read_logs([CALIBRATIONS / stored["source"]])
        times = [row["time_us"] for row in predict(scenario, table)["rows"]]
        assert times == pytest.approx([row["fitted_us"] for row in stored["rows"]], rel=0.02)
