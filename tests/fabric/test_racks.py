"""Trays make racks, and racks may be incomplete."""

from pathlib import Path

import numpy as np
import pytest

import flowmodel as fm
from flowmodel.scenario import pipeline

DATA = Path(__file__).parents[1] / "data"
NVL72 = "gb200-nvl72"
SMALL = {"gpus": 6, "host": {"gpus": 2}, "scale_up": {"speed": "200GB/s", "efficiency": 1, "delay": "0"}}
"""Three trays of two GPUs."""


def fabric_of(**keys):
    return pipeline.fabric_of(fm.Scenario(**keys))


def sizes(**keys):
    return fabric_of(**{"server": NVL72, **keys}).servers.sizes.tolist()


def dump(leaves):
    """What ``ibnetdiscover -p`` prints for leaves with these adapters, under one spine with as many cables."""
    lines, guid, up = [], 0x1000, 0

    def cable(a, b):
        lines.extend(f"{x[0]} 4x NDR - {y[0]} ( '{x[1]}' - '{y[1]}' )\n" for x, y in ((a, b), (b, a)))

    for leaf, adapters in enumerate(leaves, 2):
        for port, name in enumerate(adapters, 1):
            guid, up = guid + 16, up + 1
            cable((f"CA 9 1 0x{guid:016x}", name), (f"SW {leaf} {port} 0x{leaf:016x}", f"leaf-{leaf}"))
            cable((f"SW {leaf} {port + 200} 0x{leaf:016x}", f"leaf-{leaf}"), (f"SW 1 {up} 0x{1:016x}", "top"))
    return "".join(lines)


def rails(trays, devices=("HCA-1", "HCA-2", "HCA-5", "HCA-6")):
    return [[f"{tray} {device}" for tray in trays] for device in devices]


@pytest.fixture
def ib(write):
    return lambda leaves: {"kind": "file", "format": "ibnetdiscover", "path": write("ib.txt", dump(leaves))}


@pytest.fixture
def slurm(write):
    def topology(text, **keys):
        path = write("topology.conf", text)
        return {"kind": "file", "format": "slurm", "path": path, "oversubscription": 1, **keys}

    return topology


@pytest.fixture
def hall(ib):
    """A full rack, one with gaps and other device names, one whose third leaf is down, and some strangers."""
    full = rails([f"a1-pod-01-c{n:02}" for n in range(1, 19)])
    gaps = rails([f"a2-pod-02-c{n:02}" for n in (1, 2, 5, 18)], ("mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5"))
    lame = rails([f"b1-pod-03-c{n:02}" for n in range(1, 7)], ("HCA-1", "HCA-2", "HCA-6"))
    for number, leaf in enumerate(gaps):
        leaf += [
            "MT4129 ConnectX7   Mellanox Technologies",
            f"localhost HCA-{number}",
            f"store-01 mlx5_{number}",
        ]
    full[0] += ["B1-UFM-02 mlx5_0", "B1-UFM-02 mlx5_1"]
    return ib(full + gaps + lame)


def test_slurm_blocks_of_trays_are_racks():
    scenario = fm.load(DATA / "slurm-nvl72-tray-becomes-rack" / "scenario.yaml")
    fabric = pipeline.fabric_of(scenario)
    assert (fabric.n_ranks, fabric.servers.names, fabric.network.n_endpoints) == (
        144,
        ["rack1", "rack2"],
        144,
    )
    built = scenario.with_values(
        {"fabric": {"kind": "leaf-spine", "leaves": 2, "spines": 72, "hosts_per_leaf": 72}}
    )
    assert fm.run(scenario).makespan_s == pytest.approx(fm.run(built).makespan_s, rel=0.01)


@pytest.mark.parametrize(
    ("text", "trays"),
    [
        ("BlockName=a Nodes=t[01-17]\nBlockName=b Nodes=t[18-20]\nBlockName=c", [17, 3]),
        ("BlockName=a Nodes=t[01-04,06-36]", [17, 18]),
        ("SwitchName=a Nodes=t[101-140]", [18, 18, 4]),
        ("SwitchName=a Nodes=t[02-17]\nSwitchName=b Nodes=t[18-35]\nSwitchName=c Switches=a,b", [16, 18]),
        ("SwitchName=a Nodes=t[00-31]\nSwitchName=b Nodes=t[32-35]\nSwitchName=c Switches=a,b", [18, 18]),
        ("SwitchName=a Nodes=r1-t[01-16]-ib0,r2-t[01-03]-ib0,login1", [16, 3]),
        ("SwitchName=a Nodes=r1a-[01-16],r1b-[01-02]", [16, 2]),
    ],
)
def test_racks_are_found_by_blocks_names_leaves_or_numbers(slurm, text, trays):
    assert sizes(fabric=slurm(text)) == [4 * count for count in trays]


def test_racks_that_nothing_shows_are_refused(slurm):
    with pytest.raises(fm.ScenarioError, match="which of these 35 trays share a rack.*'mapping'"):
        sizes(fabric=slurm("SwitchName=a Nodes=t[101-104,106-136]"))


def test_a_dump_has_the_racks_that_its_names_show(hall, run):
    fabric = fabric_of(fabric=hall, server=NVL72)
    servers = fabric.servers
    assert dict(zip(servers.names, servers.sizes, strict=True)) == {
        "a1-pod-01": 72,
        "a2-pod-02": 16,
        "b1-pod-03": 24,
    }
    assert np.flatnonzero(servers.lacks_nic(np.arange(fabric.n_endpoints))).tolist() == list(
        range(90, 112, 4)
    )
    assert servers.spare_by_host == {"B1-UFM-02": 2, "MT4129": 4, "localhost": 4, "store-01": 4}
    assert "lacks 6 NICs of 6 trays" in fabric.warnings[0]
    assert "leave 14 adapters over" in fabric.warnings[1]
    shift = {"kind": "shift", "offset": 4, "size": "1GB", "hosts": ["a2-pod-02-c05", "b1-pod-03-c02"]}
    result = run(fabric=hall, server=NVL72, routing="spray", workload=shift)
    assert list(result.flows.src) == [f"h{gpu}" for gpu in (80, 81, 82, 83, 92, 93, 94, 95)]
    assert result.makespan_s == pytest.approx(0.04, rel=0.01)  # two GPUs share a NIC


def busiest_nic(result):
    return result.links.query("tier == 'host-leaf'").bytes.max()


@pytest.mark.parametrize(("ranks", "n", "nics"), [(None, 112, 12), (["a1-pod-01", "b1-pod-03"], 96, 18)])
def test_a_ring_has_the_rails_that_all_its_racks_have(hall, run, ranks, n, nics):
    ring = {"kind": "all-reduce", "size": "1GB", "algorithm": "ring", "ranks": ranks}
    # Left to itself, NCCL uses no more than the 16 NICs that fill NVLink.
    for given, used in (ring, min(nics, 16)), (ring | {"channels": nics}, nics):
        found = busiest_nic(run(fabric=hall, server=NVL72, workload=given))
        assert found == pytest.approx(2e9 * (n - 1) / n / used)


@pytest.mark.parametrize("engine", ["flow", "ode", "packet"])
def test_every_engine_runs_unequal_racks(ib, run, engine):
    leaves = [["r1-t1 a", "r1-t2 a", "r1-t3 a", "r2-t1 a"], ["r1-t1 b", "r1-t2 b", "r1-t3 b", "r2-t1 b"]]
    ring = {"kind": "all-gather", "size": "8MB", "algorithm": "ring"}
    keys = {"server": SMALL, "software": "none", "routing": "spray", "workload": ring}
    result = run(fabric=ib(leaves), engine=engine, **keys)
    assert result.makespan_s == pytest.approx(7e6 / 2 / 50e9, rel=0.1)  # through the two NICs of r2


def test_hosts_with_other_nics_are_not_trays(ib):
    with pytest.raises(fm.ScenarioError, match="has 4 NICs, but most hosts have 8"):
        sizes(fabric=ib(rails(["dgx1", "dgx2"], [f"mlx5_{n}" for n in range(8)])))
    half = fabric_of(fabric=ib(rails(["t1", "t2", "t3"], ["mlx5_0", "mlx5_1"])), server=NVL72)
    assert (half.n_ranks, half.servers.n_nics) == (12, 6)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["adapter,server", *(f"h{n},rack{n // 8}" for n in range(12))], [8, 4]),
        (["adapter,server", *(f"h{n},tray{n // 4}" for n in range(12))], [12]),
        (["adapter,server,rack", *(f"h{n},tray{n // 3},{'AB'[n > 2]}" for n in range(12))], [4, 12]),
    ],
)
def test_a_map_names_racks_or_trays_or_both(write, rows, expected):
    server = {"kind": NVL72, "mapping": write("map.csv", "\n".join(rows))}
    assert sizes(fabric=fm.LeafSpine(leaves=3, spines=1, hosts_per_leaf=4), server=server) == expected


def test_a_map_puts_slurm_nodes_in_racks(slurm, write):
    server = {"kind": NVL72, "mapping": write("map.csv", "adapter,server\nn1,A\nn3,A\nn2,B\n")}
    assert sizes(fabric=slurm("SwitchName=s Nodes=n[1-3]"), server=server) == [8, 4]


def test_endpoints_in_order_fill_whole_trays():
    fabric = fabric_of(fabric=fm.LeafSpine(leaves=2, spines=1, hosts_per_leaf=51), server=NVL72)
    assert (fabric.servers.sizes.tolist(), fabric.servers.spare.size) == ([72, 28], 2)


@pytest.mark.parametrize("topology", ["switch", "mesh"])
def test_the_links_inside_unequal_racks(slurm, topology):
    server = {**SMALL, "scale_up": {**SMALL["scale_up"], "topology": topology}}
    blocks = slurm("BlockName=a Nodes=a[1-2]\nBlockName=b Nodes=b[1-3]\nBlockName=c Nodes=c1")
    fabric = fabric_of(fabric=blocks, server=server)
    home = fabric.servers.server_of(np.arange(12))
    a, b = np.nonzero((home[:, None] == home) & ~np.eye(12, dtype=bool))
    links = fabric.servers.links_between(a, b)
    assert home.tolist() == [0] * 4 + [1] * 6 + [2] * 2
    assert (fabric.tail[links[:, 0]].tolist(), fabric.head[links[:, -1]].tolist()) == (a.tolist(), b.tolist())


def test_each_tray_has_its_own_cores(run):
    """Four NICs of a tray share 4 x 42 Gb/s, whatever the other trays do."""
    keys = {"fabric": {"kind": "rail", "servers": 2}, "server": {"kind": NVL72, "host": {"cores": 4}}}
    times = [
        run(
            **keys,
            transport="tcp",
            routing="spray",
            workload={"kind": "shift", "offset": n, "size": "1GB", "hosts": [*range(n), *range(72, 72 + n)]},
        ).makespan_s
        for n in (4, 72)
    ]
    assert times == pytest.approx([8 * 8 / 168] * 2, rel=0.02)


def test_empty_blocks_are_not_switches():
    figures = fm.describe(fm.load(DATA / "slurm-empty-blocks-become-cores" / "scenario.yaml"))
    assert (figures["switches"], figures["endpoints"]) == (3, 36)


@pytest.mark.parametrize(
    "text",
    [
        "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=c Switches=a,b",
        "BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[3-4]",
    ],
)
def test_a_slurm_file_without_cable_counts_is_only_described(slurm, text):
    scenario = fm.Scenario(
        fabric=slurm(text, oversubscription=None), workload={"kind": "shift", "size": "1GB"}
    )
    for study in (fm.run, fm.steady_state, fm.throughput, fm.cost, fm.failures):
        with pytest.raises(
            fm.ScenarioError, match="fabric.oversubscription: topology.conf does not say how many"
        ):
            study(scenario)
    figures = fm.describe(scenario)
    assert [figures[key] for key in ("endpoints", "cables", "bisection_gbps", "cost_usd")] == [
        4,
        None,
        None,
        None,
    ]


def test_a_slurm_node_shares_its_nics_among_its_leaves(slurm):
    text = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[1-2]\nSwitchName=c Switches=a,b"
    network = fabric_of(fabric=slurm(text), server="dgx-h100").network
    assert network.line_rate.tolist() == [50e9] * 16
    assert np.bincount(network.tier).tolist() == [32, 32]


def test_the_real_dump_has_eight_racks(shared, run):
    path = shared / "formats" / "ibnetdiscover" / "ndr-dgx.out"
    keys = {"fabric": {"kind": "file", "format": "ibnetdiscover", "path": path}, "server": NVL72}
    servers = fabric_of(**keys).servers
    assert (servers.sizes.tolist(), servers.n_nics) == ([40, 44, 72, 68, 72, 60, 64, 56], 466)
    result = run(**keys, transport="infiniband", workload={"kind": "all-reduce", "size": "8GiB"})
    assert busiest_nic(result) == pytest.approx(2 * 2**33 / 30, rel=0.01)  # the first rack has 30 NICs
    # NVLS tree keeps 0.92 of the rate at which the switch reduces, and takes a tenth longer to fill its pipeline.
    assert 1 < result.makespan_s / (2**33 / (720e9 * 0.59 * 0.92)) < 1.15


@pytest.mark.parametrize(("gen", "lanes", "gbps"), [(5, 16, 416), (6, 8, 444), (6, 16, 800)])
def test_pcie_6_keeps_up_with_a_racks_800g_nics(run, gen, lanes, gbps):
    """Eight lanes at 64 GT/s leave 236/256 for packets, and a write of 256 bytes has a header of 16."""
    result = run(
        fabric={"kind": "rail", "servers": 2, "speed": "800Gbps"},
        server={"kind": NVL72, "pcie": {"gen": gen, "lanes": lanes}},
        routing="spray",
        workload={"kind": "flows", "flows": [{"src": "h0", "dst": "h72", "size": "1GB"}]},
    )
    assert 8 / result.makespan_s == pytest.approx(gbps, rel=0.003)
    assert any("PCIe links can hold" in warning for warning in result.warnings) == (gbps < 800)
