import gzip
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import flowmodel as fm
from flowmodel.units import GBPS

SCENARIOS = Path(__file__).parents[2] / "scenarios"

# Two switches with a doubled trunk, a loop, an aggregation node, a router and an adapter with two ports.
DEFAULT = """\
ibwarn: [77] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0,1,9)
# Topology file

Non-Chassis Nodes

switchguid=0xb0(b0)
Switch\t9 "S-00000000000000b0"\t\t# "MF0;edge10:MQM9700/U1" enhanced port 0 lid 2 lmc 0
[1]\t"H-0000000000000030"[1](31) \t\t# "MT4129 ConnectX7   Mellanox Technologies" lid 7 4xNDR
[2]\t"H-0000000000000040"[1](41) \t\t# "MT4129 ConnectX7   Mellanox Technologies" lid 8 4xFDR
[3]\t"H-0000000000000010"[2](12) \t\t# "alpha HCA-1" lid 5 4xEDR
[5][ext 15]\t"S-00000000000000a0"[5]\t\t# "Maker 4036 # edge9" lid 1 4xHDR s=1 w=2 v=4
[6]\t"S-00000000000000a0"[6]\t\t# "Maker 4036 # edge9" lid 1 1xHDR
[9]\t"H-00000000000000b8"[1](b8) \t\t# "Mellanox Technologies Aggregation Node" lid 9 4xNDR

Switch 8 "S-00000000000000a0" # "Maker 4036 # edge9" base port 0 lid 1 lmc 0
[2] "H-0000000000000010"[1](11) # "alpha HCA-1" lid 4 4xEDR
[1] "H-0000000000000020"[1](21) # "beta mlx5_3" lid 6 12xQDR
[3] "S-00000000000000a0"[4] # "Maker 4036 # edge9" lid 1 4xEDR
[4] "S-00000000000000a0"[3] # "Maker 4036 # edge9" lid 1 4xEDR
[5] "S-00000000000000b0"[5][ext 15] # "MF0;edge10:MQM9700/U1" lid 2 4xHDR
[6] "S-00000000000000b0"[6] # "MF0;edge10:MQM9700/U1" lid 2 4xHDR
[7] "R-0000000000000050"[1](51) # "gateway" lid 10 4xEDR

Ca 2 "H-0000000000000010" # "alpha HCA-1"
[1](11) "S-00000000000000a0"[2] # lid 4 lmc 0 "Maker 4036 # edge9" lid 1 4xEDR
[2](12) "S-00000000000000b0"[3] # lid 5 lmc 0 "MF0;edge10:MQM9700/U1" lid 2 4xEDR
Ca 1 "H-0000000000000020" # "beta mlx5_3"
[1](21) "S-00000000000000a0"[1] # lid 6 lmc 0 "Maker 4036 # edge9" lid 1 12xQDR
Ca 1 "H-0000000000000030" # "MT4129 ConnectX7   Mellanox Technologies"
[1](31) "S-00000000000000b0"[1] # lid 7 lmc 0 "MF0;edge10:MQM9700/U1" lid 2 4xNDR
Ca 1 "H-0000000000000040" # "MT4129 ConnectX7   Mellanox Technologies"
[1](41) "S-00000000000000b0"[2] # lid 8 lmc 0 "MF0;edge10:MQM9700/U1" lid 2 4xFDR
"""
A, B = ("SW", 0xA0, "Maker 4036 # edge9"), ("SW", 0xB0, "MF0;edge10:MQM9700/U1")
FACTORY = "MT4129 ConnectX7   Mellanox Technologies"
CABLES = [
    (A, 1, ("CA", 0x21, "beta mlx5_3"), 1, "12x QDR"),
    (A, 2, ("CA", 0x11, "alpha HCA-1"), 1, "4x EDR"),
    (B, 3, ("CA", 0x12, "alpha HCA-1"), 2, "4x EDR"),
    (B, 2, ("CA", 0x41, FACTORY), 1, "4x FDR"),
    (B, 1, ("CA", 0x31, FACTORY), 1, "4x NDR"),
    (A, 5, B, 5, "4x HDR"),
    (A, 6, B, 6, "1x HDR"),
]


def ports_layout(cables):
    lines = ['DR path slid 0; dlid 0; 0,1 -> new Switch {00000000000000a0} portnum 0 lid 0-0 ""']
    for a, p, b, q, rate in cables:
        for x, i, y, j in ((a, p, b, q), (b, q, a, p)):
            lines.append(
                f"{x[0]} 1 {i:2} {x[1]:#018x} {rate} - {y[0]} 2 {j:2} {y[1]:#018x} ( '{x[2]}' - '{y[2]}' )"
            )
    unconnected = [
        f"SW     1  {port} {A[1]:#018x} 4x {speed}      '{A[2]}'" for port, speed in ((7, "SDR"), (8, "???"))
    ]
    return "\n".join(lines + unconnected)


@pytest.fixture
def read(write):
    return lambda text, **keys: fm.FabricFile(
        path=write("dump.txt", text), format="ibnetdiscover", **keys
    ).build()


def cables(fabric):
    names = fabric.nodes.ids
    rates = (fabric.capacity[::2] / GBPS).round(1).tolist()
    return list(zip(names[fabric.tail[::2]], names[fabric.head[::2]], rates, strict=True))


@pytest.mark.parametrize(
    "text", [DEFAULT, ports_layout(CABLES), DEFAULT + DEFAULT, gzip.compress(DEFAULT.encode())]
)
def test_both_layouts_give_the_same_fabric_numbered_leaf_by_leaf(read, text):
    # In order of description, "MF0;..." is leaf0, and its ports 1, 2 and 3 lead to h0, h1 and h2.
    assert cables(read(text)) == [
        *[("h0", "leaf0", 400), ("h1", "leaf0", 54.5), ("h2", "leaf0", 100), ("h2", "leaf1", 100)],
        *[("h3", "leaf1", 96), ("leaf0", "leaf1", 200), ("leaf0", "leaf1", 50)],
    ]


def test_what_is_left_out_or_doubtful_is_reported(read):
    fabric = read(DEFAULT)
    assert set(fabric.assumptions[1:]) == {
        "Left out of the dump: 1 link to a switch's own SHARP aggregation node.",
        "Left out of the dump: 1 link from a node back to itself.",
        "Left out of the dump: 1 link to a router.",
    }
    assert fabric.warnings == (
        "dump.txt has 1 cable whose two ends give different rates; the lower is used (first on line 12). "
        "Check those ports.",
        "dump.txt has 1 error message (first on line 1), so a part of the fabric may be missing. Take the dump again.",
    )
    assert (
        "4 cables listed from one end only"
        in read(DEFAULT.split("Ca 2")[0].replace("[3]\t", "#")).warnings[1]
    )


def test_guids_and_unique_descriptions_are_aliases(read):
    nodes = read(DEFAULT).nodes
    for alias in ("alpha HCA-1", "alpha", "0x10", "0x0000000000000012", "H-0000000000000010", str(0x10)):
        assert nodes.id(nodes.find(alias)) == "h2"
    assert nodes.id(nodes.find("edge10")) == "leaf0"
    assert nodes.descriptions[0] == nodes.descriptions[1] == "MT4129 ConnectX7 Mellanox Technologies"
    assert nodes.get(nodes.descriptions[0]) == nodes.get("MT4129") == -1


def test_a_description_never_takes_the_place_of_a_standard_name(read):
    fabric = read(DEFAULT.replace("edge10", "leaf1"))
    assert fabric.nodes.descriptions[fabric.nodes.find("leaf1")].startswith("Maker")
    assert "The node that the file calls 'leaf1' is leaf0 here" in fabric.warnings[0]


def test_speed_and_delay_fill_in_what_the_dump_does_not_say(read):
    fabric = read(DEFAULT.replace("4xNDR", "4x???"), speed="7Gbps", delay="3ns")
    assert cables(fabric)[:2] == [("h0", "leaf0", 7), ("h1", "leaf0", 54.5)]
    assert (fabric.delay == 3e-9).all()
    assert "1 cable with no known speed; 7 Gb/s is used" in fabric.warnings[1]


def one_leaf(write, rates, **keys):
    hosts = [(A, n + 1, ("CA", 0x11 + 16 * n, f"node{n} mlx5_0"), 1, rate) for n, rate in enumerate(rates)]
    text = ports_layout([*hosts, (A, 30, B, 1, "4x XDR")])
    fabric = {"kind": "file", "path": write("dump.txt", text), "format": "ibnetdiscover", **keys}
    server = {"gpus": 1, "nic": {"speed": "400Gbps"}}
    return fm.Scenario(fabric=fabric, server=server, workload=[fm.Shift(size="1GB")])


@pytest.mark.parametrize(("unknown", "gbps"), [("4x ???", 200), ("1x ???", 50)])
def test_an_unknown_speed_is_that_of_the_like_cables_beside_it(write, unknown, gbps):
    result = fm.run(one_leaf(write, ["4x HDR", "4x HDR", unknown]))
    assert result.makespan_s == pytest.approx(8 / gbps, rel=1e-3)
    assert "1 cable with no known speed; that of the cables beside it" in " ".join(result.summary["warnings"])


def test_an_unknown_speed_among_unlike_cables_is_refused_until_it_is_given(write):
    rates = ["4x HDR", "4x NDR", "4x ???"]
    with pytest.raises(fm.ScenarioError, match=r"fabric.speed: dump.txt has 1 cable with no known speed"):
        fm.run(one_leaf(write, rates))
    assert fm.describe(one_leaf(write, rates))["cost_usd"] is None
    assert fm.run(one_leaf(write, rates, speed="100Gbps")).makespan_s == pytest.approx(0.08, rel=1e-3)


def test_a_rate_that_merely_equals_the_default_is_not_called_one(write):
    def said(scenario):
        return " ".join(fm.describe(scenario)["assumptions"])

    dump = one_leaf(write, ["4x NDR"] * 2)
    assert "default speed" not in said(dump)
    assert "'fabric.speed' has no effect" in said(one_leaf(write, ["4x NDR"] * 2, speed="400Gbps"))
    for last, is_default in (("400", False), ("", True)):
        links = {"kind": "file", "path": write("links.csv", f"a,b,gbps\nh0,s,400\nh1,s,{last}\n")}
        assert ("default speed" in said(fm.Scenario(fabric=links, server=dump.server))) == is_default


def test_links_between_the_chips_of_a_chassis_are_its_backplane(read):
    chips = {A: ("SW", 0xA0, "Big GUID=0x77 L101"), B: ("SW", 0xB0, "Big GUID=0x77 S201A")}
    fabric = read(ports_layout([(chips[a], p, chips.get(b, b), q, rate) for a, p, b, q, rate in CABLES]))
    assert Counter(fabric.tiers[tier] for tier in fabric.tier[::2]) == {"host-leaf": 5, "backplane": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DEFAULT[:-70], r"line 32: .* is not a whole line of ibnetdiscover output"),
        (
            DEFAULT.replace('[1](21) "S-00000000000000a0"[1]', '[1](21) "S-00000000000000a0"[2]'),
            "leads to one place",
        ),
        (DEFAULT[DEFAULT.index("[1]") :], "line 1: a port is listed before any 'Switch' or 'Ca' line"),
        ("ibwarn: can't open UMAD port\n", "no adapter's link is listed"),
    ],
)
def test_a_damaged_dump_is_refused(read, text, message):
    with pytest.raises(fm.ScenarioError, match=message):
        read(text)


def test_the_shipped_dump_is_limited_by_its_narrow_cable(cli):
    # A quarter of the 4 GB that leave rack2 is sprayed over its 100 Gb/s uplink, which takes 80 ms.
    summary = cli("run", SCENARIOS / "infiniband-dump.yaml", "--json").json
    assert summary["makespan_s"] == pytest.approx(0.08, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "adapters", "switches", "adapter_gbps", "switch_gbps"),
    [
        ("ndr-dgx.out", 542, 40, {400: 542}, {400: 532}),
        ("avakas-qdr.ports.txt", 281, 25, {32: 280, 16: 1}, {32: 288}),
        ("plafrim-mixed.ports.txt", 125, 9, {32: 92, 16: 28, 8: 5}, {32: 71, 16: 4, 8: 1}),
        ("manpage-sdr.topo", 4, 2, {8: 4, 2: 1}, {8: 1, 2: 1}),
        ("mixed-loopback.topo", 6, 2, {100: 1, 54.5: 2, 32: 2, 8: 1}, {54.5: 1}),
    ],
)
def test_real_dumps(shared, name, adapters, switches, adapter_gbps, switch_gbps):
    fabric = fm.FabricFile(path=shared / "formats/ibnetdiscover" / name, format="ibnetdiscover").build()
    gbps, inner = np.round(fabric.capacity[::2] / GBPS, 1), fabric.between_switches[::2]
    assert (fabric.n_endpoints, fabric.n_switches) == (adapters, switches)
    assert (Counter(gbps[~inner]), Counter(gbps[inner])) == (adapter_gbps, switch_gbps)
