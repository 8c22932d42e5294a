"""Servers in the capacity graph, the rail fabrics, and forwarding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import flowmodel as fm
from flowmodel.routing import streams
from flowmodel.scenario import pipeline

BARE = {"gpus": 4, "scale_up": {"speed": "200GB/s", "efficiency": 1, "delay": "0"}}


def fabric_of(**keys):
    return pipeline.fabric_of(fm.Scenario(**keys))


def flow(src, dst, size="1GB"):
    return {"kind": "flows", "flows": [{"src": src, "dst": dst, "size": size}]}


def carried(result):
    return {tier: figures["bytes"] for tier, figures in result.summary["tiers"].items()}


@pytest.mark.parametrize(
    ("servers", "switches"),
    [
        (64, [16, 8]),
        (128, [32, 16]),
        (256, [64, 32]),
        (512, [128, 128, 64]),
        (1024, [256, 256, 128]),
        (2048, [512, 512, 256]),
    ],
)
def test_superpod_counts(servers, switches):
    network = fabric_of(fabric={"kind": "rail", "servers": servers, "radix": 64}, server="dgx-b200").network
    assert np.bincount(network.nodes.tier).tolist() == [8 * servers, *switches]
    assert (np.bincount(network.tier) // 2).tolist() == [8 * servers] * len(switches)


def test_describe_counts_the_scale_out_network_only():
    figures = fm.describe(fm.Scenario(fabric=fm.Rail(servers=64), server="dgx-h100"))
    assert (figures["endpoints"], figures["switches"], figures["cables"]) == (512, 24, 1024)


@pytest.mark.parametrize("kind", [fm.Rail, fm.RailOnly, fm.TopOfRack])
@pytest.mark.parametrize("seed", range(12))
def test_no_switch_has_more_cables_than_ports(kind, seed):
    rng = np.random.default_rng(seed)
    radix, ratios = int(rng.choice([16, 20, 32])), rng.choice([1, 2, 3, 7], 2).tolist()
    servers = int(rng.integers(1, 120))
    fabric = kind(servers=servers, radix=radix, oversubscription=ratios, nics=4).build()
    degree = np.bincount(fabric.tail)
    assert (degree[: 4 * servers] == 1).all()
    assert degree.max() <= radix


def test_planes_pods_and_oversubscription_per_tier():
    def cables(**keys):
        return (np.bincount(fm.Rail(servers=128, **keys).build().tier) // 2).tolist()

    assert cables() == [1024, 1024]
    assert cables(planes=2) == [2048, 2048]
    assert cables(oversubscription=4) == [1024, 256]
    assert cables(pod=64, oversubscription=[2, 2]) == [1024, 512, 256]
    assert cables(pod=32, oversubscription=[2, 4]) == [1024, 576, 144]  # 3 spines to a pod, not 4
    assert fm.Rail(servers=128, hosts_per_leaf=16).build().n_switches == 64 + 16
    assert (
        fm.Rail(servers=128, rails=2).build().nodes.name(fm.Rail(servers=128, rails=2).build().head[4])
        == "leaf0"
    )


def test_planes_share_the_nics_rate(run):
    result = run(fabric=fm.Rail(servers=4, planes=4), server="dgx-h100", workload=flow("h0", "h8"))
    assert result.makespan_s == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("server", "gpus", "gbps", "tflops"),
    [
        ("dgx-a100", 8, 200, 312),
        ("dgx-h100", 8, 400, 989),
        ("dgx-b200", 8, 400, 2250),
        ("gb200-nvl72", 72, 400, 2500),
    ],
)
@pytest.mark.parametrize("topology", [{"kind": "fat-tree", "k": 12}, {"kind": "torus", "dims": [12, 12]}])
def test_presets_go_on_any_fabric(topology, server, gpus, gbps, tflops):
    fabric = fabric_of(fabric=topology, server=server)
    assert (fabric.servers.gpus, fabric.servers.spec.gpu.tflops) == (gpus, tflops)
    assert fabric.servers.n_gpus == fabric.n_endpoints
    assert_allclose(fabric.line_rate, gbps * 1e9 / 8)


@pytest.mark.parametrize(("topology", "seconds"), [("switch", 0.005), ("mesh", 0.015)])
def test_a_flow_inside_a_server(run, topology, seconds):
    server = {**BARE, "scale_up": {**BARE["scale_up"], "topology": topology}}
    result = run(fabric=fm.Rail(servers=2), server=server, workload=flow("h6", "h5"))
    assert result.makespan_s == pytest.approx(seconds)
    used = result.links.query("bytes > 0")
    assert (used.a.iloc[-1], used.b.iloc[0]) == ("h6", "h5")
    assert "the fabric above carried nothing" in str(result.summary)


def test_scale_up_efficiency_and_delay(run):
    server = {"gpus": 2, "scale_up": {"speed": "200GB/s", "efficiency": 0.5, "delay": "1ms"}}
    assert run(
        fabric=fm.Rail(servers=1), server=server, workload=flow("h0", "h1")
    ).makespan_s == pytest.approx(0.011)


@pytest.mark.parametrize(
    ("kind", "forwarding", "spine", "scale_up"),
    [("rail", "auto", 2e9, 0), ("rail", "always", 0, 2e9), ("rail-only", "auto", 0, 2e9)],
)
def test_changing_rail(run, kind, forwarding, spine, scale_up):
    server = {**BARE, "forwarding": forwarding}
    result = run(fabric={"kind": kind, "servers": 4}, server=server, workload=flow("h0", "h5"))
    assert (carried(result).get("leaf-spine", 0), carried(result)["scale-up"]) == (spine, scale_up)
    assert result.makespan_s == pytest.approx(0.02)


def test_a_gpu_whose_nic_has_failed_uses_a_neighbours(run):
    keys = {
        "fabric": fm.Rail(servers=4),
        "failures": [{"cable": ["h0", "leaf0"]}],
        "workload": flow("h0", "h4"),
    }
    result = run(server={**BARE, "failover": True}, **keys)
    assert result.makespan_s == pytest.approx(0.02)
    assert carried(result)["scale-up"] == 4e9
    keys |= {"fabric": fm.RailOnly(servers=4), "failures": [], "workload": flow("h0", "h5")}
    with pytest.raises(fm.ScenarioError, match="no path leads from h0 to h5. Allow 'server.forwarding'"):
        run(server={**BARE, "forwarding": "never"}, **keys)


@pytest.mark.parametrize(("nics", "seconds"), [(1, 0.08), (2, 0.04), (4, 0.02), (8, 0.01)])
def test_gpus_share_nics_or_stripe_over_them(run, nics, seconds):
    shift = {"kind": "shift", "offset": 4, "size": "1GB"}
    result = run(fabric=fm.Rail(servers=2), server={**BARE, "nics": nics}, workload=shift)
    assert result.makespan_s == pytest.approx(seconds)


@pytest.mark.parametrize(("server", "servers", "leaving"), [("dgx-h100", 8, 8 / 9), ("gb200-nvl72", 1, 0)])
def test_share_of_an_all_to_all_that_leaves_the_server(run, server, servers, leaving):
    item = {"kind": "all-to-all", "size": "64MB", "ranks": 64}
    result = run(fabric=fm.Rail(servers=servers), server=server, workload=item)
    assert carried(result)["host-leaf"] / 2 == pytest.approx(leaving * 64 * 63e6)


@pytest.mark.parametrize("kind", ["rail", "rail-only", "top-of-rack"])
@pytest.mark.parametrize(
    "server", [{}, {"nics": 2}, {"nics": 8}, {"forwarding": "always"}, {"nics": 2, "forwarding": "always"}]
)
def test_an_unlisted_all_to_all_loads_links_as_its_pairs_do(run, monkeypatch, kind, server):
    item = {"kind": "all-to-all", "size": "24MB", "algorithm": "ring"}
    keys = {"fabric": {"kind": kind, "servers": 6, "radix": 8}, "server": BARE | server, "routing": "spray"}
    if kind == "rail" and server.get("nics") == 8:
        keys["fabric"]["radix"] = 16
    whole, pairs = run(**keys, workload=item), []
    monkeypatch.setattr(
        streams, "stays_whole", lambda fabric, groups: pairs.extend(groups) or [False] * len(groups)
    )
    assert_allclose(whole.links.bytes, run(**keys, workload=item).links.bytes, atol=1)
    assert len(pairs) == 1


def dump(adapters):
    """What ``ibnetdiscover -p`` prints for adapters on one switch."""
    return "".join(
        f"CA {n + 2} 1 0x{n + 1:016x} 4x NDR - SW 1 {n + 1} 0x{0xFF:016x} ( '{name}' - 'switch' )\n"
        f"SW 1 {n + 1} 0x{0xFF:016x} 4x NDR - CA {n + 2} 1 0x{n + 1:016x} ( 'switch' - '{name}' )\n"
        for n, name in enumerate(adapters)
    )


def test_imported_adapters_are_grouped_by_host_name(run, write):
    names = [
        "gpu02 mlx5_1",
        "gpu01 mlx5_0",
        "store mlx5_0",
        "gpu02 mlx5_0",
        "gpu01 mlx5_1",
        "localhost a",
        "localhost b",
    ]
    topology = {"kind": "file", "format": "ibnetdiscover", "path": write("ib.txt", dump(names))}
    keys = {"fabric": topology, "server": {**BARE, "gpus": 2}}
    servers = fabric_of(**keys).servers
    assert (servers.names, servers.nic.tolist()) == (["gpu01", "gpu02"], [[1, 4], [3, 0]])
    result = run(**keys, workload={"kind": "shift", "size": "1GB", "hosts": ["gpu02", "store"]})
    assert list(result.flows.src) == ["h2", "h3", "h4"]
    assert "leave 3 adapters over" in result.summary["warnings"][0]
    assert "store, localhost (2)" in result.summary["warnings"][0]
    with pytest.raises(fm.ScenarioError, match="'localhost' is no server: .* its 2 adapters"):
        run(**keys, workload={"kind": "shift", "size": "1GB", "hosts": ["gpu02", "localhost"]})
    fewer = fabric_of(fabric=topology, server="dgx-h100")
    assert (fewer.n_ranks, "a server is taken to have 2" in fewer.warnings[0]) == (16, True)
    for hosts in (None, "gpu[01-02]"):
        assert len(run(**keys, workload={"kind": "shift", "size": "1GB", "hosts": hosts}).flows) == 4


def test_a_mapping_file_groups_adapters(write):
    keys = {"fabric": fm.LeafSpine(leaves=2, spines=1, hosts_per_leaf=2)}
    mapping = write("map.csv", "Server;Adapter\nb;h0\na;h1\nB;h2\na;h3\n")
    servers = fabric_of(**keys, server={**BARE, "gpus": 2, "mapping": mapping}).servers
    assert (servers.names, servers.nic.tolist()) == (["b", "a"], [[0, 2], [1, 3]])
    with pytest.raises(fm.ScenarioError, match="line 3.*'h0' is listed twice"):
        fabric_of(**keys, server={"mapping": write("bad.csv", "adapter,server\nh0,a\nh0,b\n")})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"fabric": {"kind": "rail", "servers": 9000, "radix": 64}},
            "join at most 8,192 such servers, not 9,000",
        ),
        ({"fabric": {"kind": "rail", "servers": 9, "radix": 4}}, "three tiers of 4-port switches"),
        ({"fabric": {"kind": "rail", "servers": 256, "pod": 40}}, "Use a multiple of 32 up to 128"),
        (
            {"fabric": {"kind": "rail", "servers": 64, "radix": 64, "hosts_per_leaf": 48}},
            "48 NICs and 48 uplinks do not fit on 64",
        ),
        ({"fabric": {"kind": "rail", "servers": 2, "nics": 4}}, "this is 4, but the server has 8 NICs"),
        ({"fabric": {"kind": "fat-tree", "k": 2}}, "8 NICs, but the fabric has only 2 endpoints"),
        ({"server": "dgx-h10"}, "Did you mean 'dgx-h100'"),
        ({"server": {"gpus": 4}}, "nothing joins the 4 GPUs"),
        ({"server": {"kind": "dgx-h100", "nics": 3}}, "8 GPUs cannot share 3 NICs"),
        ({"server": {"kind": "dgx-h100", "pcie": {"mps": "300B"}}}, "PCIe has no size 300B"),
        ({"failures": [{"switch": "scaleup0"}]}, "over the failed link h0 -> scaleup0"),
    ],
)
def test_bad_input(run, keys, message):
    with pytest.raises(fm.ScenarioError, match=message):
        run(**{"fabric": fm.Rail(servers=2), "server": "dgx-h100", "workload": flow("h0", "h1"), **keys})
