import gzip
from collections import Counter

import numpy as np
import pytest

import flowmodel as fm
from flowmodel.fabric.hostlist import expand
from flowmodel.formats.common import text as text_module
from flowmodel.units import GBPS

HTSIM = """\
# Two pods, with doubled cables to the cores
Nodes 8
tiers 3
Podsize 4
Tier 0
Downlink_speed_Gbps 200 trailing words
Radix_Down 2
Radix_Up 2
Downlink_Latency_ns 100
Switch_Latency_ns 40
Tier 1
Downlink_speed_Gbps 200
Radix_Down 2
Radix_Up 4
Downlink_Latency_ns 300
Switch_Latency_ns 60
Tier 2
Radix_Down 4
Bundle 2
"""
NS3 = "5 2 4\r\n0 4\r\n0 1 100Gbps 0.001ms 0\r\n2 0 25Gb/s 500ns 0.000000\r\n4 0 1GB/s 2e-6 0\r\n3 4\n40Gbps 1us 0\n"
SIMAI = (
    "8 2 2 2 9 H20\n4 5 6 7 \n"
    + "".join(
        [
            f"{gpu} {4 + gpu // 2} 2400Gbps 0.000025ms 0\n{gpu} {6 + gpu % 2} 200Gbps 0.001ms 0\n"
            for gpu in range(4)
        ]
    )
    + "6 7 400Gbps 0.001ms 0\n"
)
SLURM = """\
# top=core
SwitchName=top Switches=sw.1.[1-2] LinkSpeed=900
switchname=sw.1.1 Nodes=gpu[08-10],login  # four
SwitchName=sw.1.2 \\
  Nodes=r[1-2]n[1,3]"""


@pytest.fixture
def read(write):
    return lambda text, format, **keys: fm.FabricFile(
        path=write("fabric", text), format=format, **keys
    ).build()


def neighbours(fabric, name):
    return Counter(fabric.nodes.ids[fabric.head[fabric.tail == fabric.nodes.find(name)]])


def test_htsim_cores_take_the_spines_of_a_pod_in_turn(read):
    fabric = read(HTSIM, "htsim", speed="100Gbps")
    assert (fabric.n_endpoints, fabric.n_switches, fabric.n_cables, fabric.warnings) == (8, 12, 32, ())
    assert neighbours(fabric, "spine3") == {"leaf2": 1, "leaf3": 1, "core1": 2, "core3": 2}
    assert Counter(fabric.capacity[::2] / GBPS) == {200: 16, 100: 16}


def test_htsim_switch_latency_counts_once_per_switch(write, run):
    fabric = {
        "kind": "file",
        "path": write("t.topo", HTSIM),
        "format": "htsim",
        "speed": "200Gbps",
        "delay": "1us",
    }
    result = run(fabric=fabric, workload={"kind": "flows", "flows": [{"src": 0, "dst": 7, "size": "25kB"}]})
    # 1 us to send, and then both ways up: cables of 100, 300 and 1,000 ns, and switches of 40 and 60 ns.
    assert result.makespan_s == pytest.approx(1e-6 + 2 * 1500e-9)
    assert "Oversubscribed 1, but its radixes and speeds give 0.5" in result.warnings[0]


def test_ns3_hosts_follow_their_ids_and_the_counts_end_the_file(read):
    fabric = read(NS3 + "0 9 100Gbps 1us 0\nFirst line: total node #", "ns3")
    assert [fabric.nodes.id(fabric.nodes.find(str(node))) for node in range(5)] == [
        "leaf0",
        "h0",
        "h1",
        "h2",
        "leaf1",
    ]
    assert (fabric.capacity[::2] / GBPS).tolist() == [100, 25, 8, 40]
    assert fabric.delay[::2] == pytest.approx([1e-6, 5e-7, 2e-6, 1e-6])
    assert fabric.warnings == (
        "fabric declares 4 links and lists more. As in the simulator, the rest are not read. "
        "Raise the count at its top to have them read.",
    )
    assert fabric.loss is None
    assert read(NS3.replace("0.000000", "0.01"), "ns3").loss.tolist() == [0, 0, 0.01, 0.01, 0, 0, 0, 0]


def test_slurm_names_are_kept_and_ranges_keep_their_padding(read):
    fabric = read(SLURM, "slurm", speed="100Gbps")
    assert fabric.nodes.descriptions[:8] == [
        "gpu08",
        "gpu09",
        "gpu10",
        "login",
        "r1n1",
        "r1n3",
        "r2n1",
        "r2n3",
    ]
    assert neighbours(fabric, "leaf1") == dict.fromkeys(["h4", "h5", "h6", "h7", "top"], 1)
    assert neighbours(fabric, "gpu10") == {"sw.1.1": 1}
    assert (fabric.capacity == 100 * GBPS).all()
    assert fabric.unknown.key == "oversubscription"


@pytest.mark.parametrize(("ratios", "uplinks"), [(1, (4, 8)), (2, (2, 4)), (3, (2, 4)), ([1, 4], (4, 2))])
def test_slurm_oversubscription_sets_the_uplinks(read, ratios, uplinks):
    fabric = read(SLURM + "\nSwitchName=root Switches=top", "slurm", oversubscription=ratios)
    assert neighbours(fabric, "top") == {"sw.1.1": uplinks[0], "sw.1.2": uplinks[0], "root": uplinks[1]}
    assert not fabric.warnings


def test_slurm_blocks_forests_and_nodes_under_two_leaves(read):
    blocks = "BlockName=a Nodes=n[1-4]\nBlockName=b Nodes=n[5-8]\nBlockSizes=4,8\n"
    assert read(blocks, "slurm").unknown.key == "oversubscription"
    assert neighbours(read(blocks, "slurm", oversubscription=2), "all blocks") == {"a": 2, "b": 2}
    forest = read("SwitchName=leaf1 Nodes=n[1-2]\nSwitchName=leaf2 Nodes=n[2-3]", "slurm")
    assert neighbours(forest, "n2") == {"leaf1": 1, "leaf2": 1}
    assert neighbours(forest, "leaf1") == {"h0": 1, "h1": 1}
    assert "2 switches with no parent (leaf1, leaf2)" in forest.warnings[0]


@pytest.mark.parametrize(
    "text", ["n[0-99999999999]", "a[1-999]b[1-999]c[1-999]", ",".join(["n[1-600000]"] * 2)]
)
def test_a_range_is_counted_before_it_is_expanded(text):
    with pytest.raises(fm.ScenarioError, match="names, and the limit for a file is 1,000,000"):
        expand(text)


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        (
            "htsim",
            HTSIM.replace("Gbps 200\n", "Gbps 12.5\n"),
            "line 12: Downlink_speed_Gbps is '12.5'. Write a whole",
        ),
        (
            "htsim",
            HTSIM.replace("Bundle", "Bundel"),
            "line 19: unknown keyword 'Bundel'. Did you mean 'Bundle'",
        ),
        ("htsim", HTSIM.replace("Down 4", "Down 8"), "tier 2 has Radix_Down 8, but .* Use 'Radix_Down 4'"),
        ("htsim", HTSIM.replace("Nodes 8", "Nodes 9"), "Nodes is 9 and Podsize is 4"),
        ("htsim", HTSIM.replace("Radix_Up 4\n", ""), "tier 1 has no Radix_Up"),
        (
            "htsim",
            HTSIM.replace("tiers 3", "tiers 2"),
            r"Tiers is 2 and the file describes the tiers \[0, 1, 2\]",
        ),
        ("htsim", HTSIM + "Bundle 1", "line 20: Bundle is 1 here and 2 above"),
        (
            "htsim",
            HTSIM.replace("Nodes 8", f"Nodes {4 * 10**12}").replace("Down 4", f"Down {2 * 10**12}"),
            "memory",
        ),
        ("ns3", NS3.replace("5 2 4", "5 2 5"), "the file ends before link 5 of 5"),
        ("ns3", NS3.replace("25Gb/s", "1Tbps"), "line 4: the rate of link 2 of 4 is '1Tbps'"),
        (
            "ns3",
            NS3.replace("2 0 25", "7 0 25"),
            "line 4: link 2 of 4 names node 7, but 5 nodes are declared",
        ),
        ("ns3", NS3.replace("2 0 25", "0 0 25"), "joins node 0 to itself"),
        ("slurm", SLURM.replace("[1-2] L", "[1-3] L"), "line 2: the switch 'sw.1.3' is not defined"),
        ("slurm", SLURM + " Switches=top", "is under .*, in a circle"),
        ("slurm", SLURM.replace("08-10", "10-08"), r"line 3: \[10-08\] is not a rising range"),
        ("slurm", SLURM.replace("08-10]", "08-10"), "do not pair up"),
        ("slurm", "RingName=r Nodes=n[1-4]", "Rings and Include are not read"),
        ("slurm", "SwitchName=a Nodes=x\nSwitchName=a Nodes=y", "line 2: 'a' is defined on line 1 too"),
        ("csv", HTSIM, "this is an htsim topology, but it was read as 'csv'. Set 'format: htsim'"),
        ("csv", 'Switch\t8 "S-01"\t# "x"\n', "Set 'format: ibnetdiscover'"),
        ("ns3", SIMAI, "Set 'format: simai'"),
        ("simai", NS3, "Set 'format: ns3'"),
        ("htsim", SLURM, "Set 'format: slurm'"),
        ("slurm", "a,b\nh0,h1\n", "Set 'format: csv'"),
        (
            "htsim",
            "Nodes 2\nConnections 1\n0->1 start 0 size 1\n",
            "Give it to a workload item {kind: flows}",
        ),
        ("csv", " \n", "the file is empty"),
        ("csv", "a,b\nh0,h1".encode("utf-16-le"), "the file is not text in UTF-8"),
        ("csv", gzip.compress(b"a,b\nh0,h1\n")[:-9], "the gzipped file is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 6 else "",
)
def test_bad_files_are_refused_with_their_cause(read, format, text, message):
    with pytest.raises(fm.ScenarioError, match=message):
        read(text, format)


def test_the_size_limit_counts_what_is_decompressed(read, monkeypatch):
    monkeypatch.setattr(text_module, "LARGEST_FILE", 1000)
    with pytest.raises(fm.ScenarioError, match="more than the limit of 1 kB"):
        read(gzip.compress(b"a,b\n" + b"h0,h1\n" * 1000), "csv")


@pytest.mark.parametrize(
    ("format", "keys", "message"),
    [
        (
            "slurm",
            {"endpoints": ["login"]},
            "endpoints: this key is for 'format: csv or lldp or netbox', not slurm",
        ),
        ("ns3", {"oversubscription": 2}, "oversubscription: this key is for 'format: slurm', not ns3"),
        ("slurm", {"oversubscription": [1, 0]}, "Give a number above 0, or a list of them"),
        ("slurm", {"oversubscription": [1, 2]}, "2 ratios will not fit a file with 1 level"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(read, format, keys, message):
    with pytest.raises(fm.ScenarioError, match=message):
        read(SLURM, format, **keys)


@pytest.mark.parametrize(
    ("format", "name", "per_tier", "n_cables"),
    [
        ("htsim", "htsim/fat_tree_128_4os.topo", [128, 32, 32, 4], 288),
        ("htsim", "htsim/leaf_spine_tiny.topo", [32, 4, 2], 40),
        ("htsim", "htsim/test.topo", [8, 4, 4, 4], 32),
        ("ns3", "ns3-rdma/topology.txt", [65, 1], 65),
        ("ns3", "ns3-rdma/fat.txt", [320, 20, 20, 16], 480),
        ("slurm", "slurm-topology/tree-tara.conf", [10, 4, 1], 14),
        ("slurm", "slurm-topology/tree-3level.conf", [96, 12, 6, 1], 114),
        ("slurm", "slurm-topology/tree-10k.conf", [10_000, 500, 26, 2, 1], 10_528),
        ("slurm", "slurm-topology/tree-forest.conf", [40, 5, 2], 44),
        ("slurm", "slurm-topology/block-12racks.conf", [96, 12], 96),
    ],
)
def test_real_files(shared, format, name, per_tier, n_cables):
    fabric = fm.FabricFile(path=shared / "formats" / name, format=format).build()
    assert (np.bincount(fabric.nodes.tier).tolist(), fabric.n_cables) == (per_tier, n_cables)


def test_simai_nvswitches_become_servers(read):
    fabric = read(SIMAI, "simai")
    servers, network = fabric.servers, fabric.network
    assert (servers.count, servers.gpus, servers.scale_up_rate, servers.spec.gpu.name) == (
        2,
        2,
        2400 * GBPS,
        "H20",
    )
    assert servers.spec.scale_up.delay == pytest.approx(50e-9)
    assert (network.n_switches, network.n_cables) == (2, 5)
    assert neighbours(fabric, "3") == {"leaf1": 1, "scaleup1": 1}
    assert read("3 2 1 0 2 H100\n2\n0 2 1Gbps 0 0\n1 2 1Gbps 0 0", "simai").n_cables == 2
    with pytest.raises(fm.ScenarioError, match="the 4 GPUs do not form servers of at most 2"):
        read(SIMAI.replace("1 4 2400", "1 5 2400"), "simai")
    links = [f"{gpu} {to} 1Gbps 0 0" for gpu in range(3) for to in (3 + (gpu > 0), 5)]
    assert read("\n".join(["6 2 2 1 6 H100", "3 4 5", *links]), "simai").servers.sizes.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "counts"),
    [("16g", (16, 2, 16, 80, 900)), ("64gpu", (8, 1, 72, 520, 2400)), ("128gpu", (16, 2, 72, 528, 2400))],
)
def test_real_simai_files(shared, name, counts):
    path = shared / f"formats/simai/Rail_Opti_SingleToR_{name}_8gps_200Gbps_H20"
    fabric = fm.FabricFile(path=path, format="simai").build()
    servers, network = fabric.servers, fabric.network
    assert (
        fabric.n_endpoints,
        servers.count,
        network.n_switches,
        network.n_cables,
        servers.scale_up_rate / GBPS,
    ) == counts
