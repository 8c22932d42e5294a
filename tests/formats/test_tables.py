"""Tables as people save them: by the meaning of their headings, with units, in any usual encoding."""

import pickle
import random
from pathlib import Path

import pandas as pd
import pytest

import flowmodel as fm
from flowmodel.formats.csv.headings import Column
from flowmodel.formats.csv.server_map import read_server_map
from flowmodel.formats.csv.size_file import read_sizes
from flowmodel.formats.csv.table import Frame, read_table
from flowmodel.scenario.pipeline import fabric_of
from flowmodel.units import GBPS

STAR = {"kind": "leaf-spine", "leaves": 1, "spines": 1, "hosts_per_leaf": 4}
LLDP = "Device,Local Port,Neighbor,Neighbor Port\n"


@pytest.fixture
def cables(write):
    def read(text):
        fabric = fm.FabricFile(path=write("links.csv", text)).build()
        assert not fabric.warnings
        names = fabric.nodes.names
        columns = (
            names[fabric.tail],
            names[fabric.head],
            fabric.capacity / GBPS,
            (fabric.delay * 1e9).round(6),
        )
        return list(zip(*columns, strict=True))[::2]

    return read


@pytest.fixture
def flows(write, run):
    def read(text, kind="flows", **keys):
        result = run(fabric=STAR, workload={"kind": kind, "path": write("flows.csv", text), **keys})
        return result.flows[["src", "dst", "bytes", "start_s"]].round(12).to_numpy().tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "a,b,Speed (Gbps),Delay (µs)\nh0,h1,100,1.5",
        "src,dst,gbps,latency_ns\nh0,h1,100,1500",
        "From,To,speed,delay\nh0,h1,100G,1.5us",
        "source,target,bandwidth,latency\nh0,h1,100gbps,1500 ns",
        "Node A;Node B;Link speed [Mb/s];Latency [ms]\nh0;h1;100000;0,0015",
        "DEVICE_A,DEVICE_Z,BW_GBPS,DELAY_US\nh0,h1,100,1.5",
        "a,b,capacity (GB/s),delayUsec\nh0,h1,12.5,1.5",
        'a,b,speed in Mbps,delay_s\nh0,h1,"100,000.0",1.5e-6',
        "a,b,gbps,delay_ns\nh0,h1,100000 Mbit/s,1.5us",
        "Host,Switch,Speed,Delay (ns),Status\nh0,h1,100GbE,1500,Up",
        '# hall 2, "as built\n# a,b\na,b,gbps,delay_ns\n#h0,h1,1,1\n  # spare,,,,,,"\nh0,h1,100,1500\n"# end, all",,',
        "# a,b,gbps,delay_ns\nh0,h1,100,1500",
        ",a,b,gbps,delay_ns\n7,h0,h1,100,1500",
        "#,a,b,gbps,delay_ns\n1,h0,h1,100,1500,,\n#,a,b,gbps,delay_ns\n",
        "a,b,gbps,delay (µs)\r\nh0\xa0, h1 ,100,1.5".encode("cp1252"),
        "a\tb\tgbps\tdelay (µs)\r\nh0\th1\t100\t1.5".encode("utf-16"),
    ],
)
def test_a_link_list_is_read_by_meaning(cables, text):
    assert cables(text) == [("h0", "h1", 100, 1500)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,speed\nh0,h1,100", "line 2, speed: the rate '100' has no unit"),
        ("a,b,speed\nh0,h1,100G\nh0,h1,100", "line 3, speed: the rate '100' has no unit"),
        ("a,b,latency\nh0,h1,0.5", "the time '0.5' has no unit"),
        ("a,b,speed\nh0,h1,100GB", "'100GB' is not a rate"),
        ("a,b,speed,unit\nh0,h1,100,Mbps", "the column 'unit' would change what the rows mean"),
        ("a,b,gbps,speed\nh0,h1,100,200G", "'gbps' and 'speed' give the same thing"),
        ("a,b,max_speed\nh0,h1,100G", "line 1: unknown column 'max_speed'. It may be meant as the 'speed'"),
        ("a,b,uplink_mbps\nh0,h1,100", "unknown column 'uplink_mbps'. It may"),
        ("a,b,rtt_us\nh0,h1,1", "unknown column 'rtt_us'. It may"),
        ("a,b,status\nh0,h1,up\nh0,h1,down", "line 3, status: the cable is 'down'"),
        ("a,b,count\nh0,h1,1.5", "cables come whole"),
        ("a,b,count\nh0,h1,1e15", "would need about"),
        ("a,b\nh0,s\nh1,S", "line 3, b: 'S' and 's' differ only in case"),
        ("a,b\nh0,s\n#N/A,s", "line 3, a: the cell is #N/A"),
        ('a,b\nh0,"s\nh1,"s', "line 2, b: the cell runs over several lines"),
        ('a,b,note\nh0,s,"two\nlines"\n\n# x\nh1,h1,', "line 6, b: the cable joins"),
        ('a,b,note\nh0,s,"two\nlines"\nh1,s,x,y', "line 4: the row has more cells"),
        (
            "a,b\nh0,s\nh1,s\ns,h1",
            "line 3, a: 'h1' to 's' is listed the other way round on line 4, which is ambig",
        ),
        ("src,dst,gbps\nh0,h1,100\nh1,h0,100", "ambiguous"),
        (LLDP + "h0,eth0,h1,\nh1,eth0,h0,", "ambiguous"),
        (LLDP + "h0,eth0,s,swp1\ns,swp1,h0,0c:42:a1:00:00:01", "ambiguous"),
        (
            LLDP + "h0,eth0,s,swp1\ns,swp1,h1,eth0",
            "line 3, Local Port: port 'swp1' of 's' has another cable on line 2",
        ),
        (
            "a,a_port,b,b_port,gbps\nh0,1,h1,1,100\nh1,1,h0,1,200",
            "line 3, gbps: line 2 gives this cable another",
        ),
    ],
)
def test_a_link_list_that_leaves_doubt_is_refused(cables, text, message):
    with pytest.raises(fm.ScenarioError, match=message):
        cables(text)


@pytest.mark.parametrize(
    ("text", "n_cables"),
    [
        (LLDP + "h0,eth0,h1,Ethernet1/1\nh1,Eth1/1,h0,eth0", 1),
        (LLDP + "h0,1,h1,1\nh1,2,h0,2", 2),
        ("device,port,neighbor,port\nh0,1,h1,3\nh0,2,h1,4\nh1,3.0,h0,1\nh1,4,h0,2\nh1,4,h0,2", 2),
        (LLDP + "h0,eno1,h1,1\nh0,ens1,h1,2", 2),
        ("a,b\nh0,h1\nh0,h1", 2),
        ("a,b,Qty\nh0,h1,3\nh0,h1,", 4),
    ],
)
def test_ports_tell_a_cable_listed_twice_from_parallel_cables(cables, text, n_cables):
    assert len(cables(text)) == n_cables


def test_either_listing_of_a_cable_may_give_its_speed(cables):
    assert cables("a,a_port,b,b_port,gbps\nh0,1,h1,1,\nh1,1,h0,1,25") == [("h0", "h1", 25, 0)]


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,bytes,start_us\nh0,h1,2000000,5",
        "Source,Destination,Size (MB),Start time (ms)\nh0,h1,2,0.005",
        "sender,receiver,size,start_time\n0.0,1.0,2MB,5us",
        'src_rank,dst_rank,size,arrival_ns\n0,1,"2,000,000",5000',
        "id,src,dst,bytes,start_s,finish_s,operation\n#1,h0,h1,2000000.0,5e-06,1,x",
    ],
)
def test_a_flow_list_is_read_by_meaning(flows, text):
    assert flows(text) == [["h0", "h1", 2e6, 5e-6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("src,dst,bytes,start_time\nh0,h1,1,0\nh0,h1,1,5", "line 3, start_time: the time '5' has no unit"),
        ("src,dst,size\nh0,h1,2MB\nh0,h1,2", "line 3, size: the size '2' has no unit"),
        ("src,dst,size\nh0,h1,2\nh0,h1,2.5", "line 3, size: a fraction is no number of bytes"),
        ("src,dst,size\nh0,h1,2Mb", "'2Mb' is not a size"),
        ("src,dst,bytes,launch_us\nh0,h1,1,5", "unknown column 'launch_us'. It may be meant as the 'start'"),
        ("src,dst,bytes,count\nh0,h1,1,5", "the column 'count' would change"),
    ],
)
def test_a_flow_list_that_leaves_doubt_is_refused(flows, text, message):
    with pytest.raises(fm.ScenarioError, match=message):
        flows(text)


@pytest.mark.parametrize(
    "rows",
    [
        "id,{}\n1,{},\n2,{},1.0",
        "id,{}\n1.0,{},\n2.0,{},1",
        "id,{}\n1.0,{},\n1.1,{},1.0",
        ",{}\n1,{},\n0,{},1.0",
    ],
)
def test_an_id_may_be_written_as_a_float(flows, rows):
    first, second = flows(rows.format("src,dst,bytes,after", "h0,h1,1e6", "h2,h3,1e6"))
    assert (first[3], second[3]) == (0, 2e-5)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (",h0,h1\nh0,,2e6\nh1,0,", {"unit": "bytes"}),
        ("# measured\n,0.0,1.0\n0,0,2000000.0\n".encode("utf-16"), {"unit": "bytes"}),
        ("From \\ To;H0;H1\nh0;0;2 MB", {}),
        ("Unnamed: 0,h1\nh0,16", {"unit": "gbps", "duration": "1ms"}),
        ("Source,Destination,Traffic (MB)\nh0,h1,2", {}),
        ("src,dst,demand\nh0,h1,16Gbps", {"duration": "1ms"}),
        ("src,dst,demand\nh0,h1,16", {"unit": "gbps", "duration": "1ms"}),
        (",src,dst,rate_mbps\n0,h0,h1,16000", {"duration": "1ms"}),
    ],
)
def test_a_matrix_is_read_by_meaning(flows, text, keys):
    assert flows(text, "matrix", **keys) == [["h0", "h1", 2e6, 0]]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("src,dst,bandwidth\nh0,h1,16", {}, "the rate '16' has no unit"),
        ("src,dst,demand\nh0,h1,16", {}, "the entries have no unit"),
        (",h1,h1\nh0,1,2", {"unit": "bytes"}, "named twice"),
        (",h1,\nh0,1,2", {"unit": "bytes"}, "a receiver is missing"),
    ],
)
def test_a_matrix_that_leaves_doubt_is_refused(flows, text, keys, message):
    with pytest.raises(fm.ScenarioError, match=message):
        flows(text, "matrix", **keys)


@pytest.mark.parametrize(
    "text",
    [
        "Web search\n1000   0\n 2000 50\n\n4000 100 \n",
        "# size_kB cdf\n1 0\n2 0.5\n4 1",
        "Size (KB)  CDF (%)\n1 0\n2 50\n4 100",
        "percent,bytes\n0%,1000\n50%,2000\n100%,4000",
        "1kB;0\n2 kB;0,5\n4kB;1".encode("utf-16"),
    ],
)
def test_a_size_file_is_read_by_meaning(write, text):
    assert read_sizes(write("sizes.txt", text)).mean == 2250


def test_the_order_of_a_grids_columns_changes_nothing(flows):
    expected = [["h0", "h1", 1, 0], ["h0", "h2", 2, 0]]
    assert flows(",h2,h1\nh0,2,1", "matrix", unit="bytes") == expected


def test_a_size_file_in_an_unread_unit_is_refused(write):
    with pytest.raises(fm.ScenarioError, match="line 1: .* seems to give a unit"):
        read_sizes(write("sizes.txt", "packets cdf\n1 0\n2 1"))


@pytest.mark.parametrize("seed", range(3))
def test_words_are_split_as_python_splits_them(seed):
    rng = random.Random(seed)
    cells = ["".join(rng.choices(["a", "01", " ", "\t", "NA"], k=rng.randrange(6))) for _ in range(200)]
    text = "n,words\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))
    table = read_table(Frame(text), [Column("n", ("n",), True), Column("words", ("words",))])
    rows, words = table.words("words")
    assert [(row, words[at]) for at, row in enumerate(rows)] == [
        (row, word) for row, cell in enumerate(cells) for word in cell.split()
    ]


def test_ids_keep_their_leading_zeros(write, run):
    for ids in (["007", "7"], [0, 7], ["+1", "1"]):
        path = write("flows.csv", "id,src,dst,bytes\n" + "".join(f"{name},h0,h1,1\n" for name in ids))
        assert run(fabric=STAR, workload={"kind": "flows", "path": path}).flows["id"].tolist() == ids


def test_a_server_map_is_read_by_meaning(write):
    path = write("map.csv", "Hostname;GPU;NIC\n1.0;1;h0\n# spare\n2;0;h1\n1;0;h2\n2;1;h3".encode("utf-16"))
    assert read_server_map(path, fm.LeafSpine(**STAR).build()) == ({"1": [2, 0], "2": [1, 3]}, None)


def test_ns3_flows_may_have_five_columns():
    result = fm.run(fm.load(Path(__file__).parents[1] / "data/ns3-five-column-flows/scenario.yaml"))
    assert result.flows["bytes"].tolist() == [12.5e6, 25e6]
    assert result.flows["start_s"].tolist() == pytest.approx([1e-7, 2e-7])


def test_a_data_frame_of_cables_is_a_fabric():
    frame = pd.DataFrame({"From": ["h0", "h1"], "To": "tor", "Speed (Gbps)": [None, 200]})
    scenario = fm.Scenario(fabric=frame, workload=fm.Shift(offset=1, size="1GB"))
    frame["To"] = "later changes do not reach the scenario"
    assert pickle.loads(pickle.dumps(scenario)) == scenario
    slower = scenario.with_values({"fabric.speed": "100Gbps"})
    assert (fabric_of(slower).line_rate / GBPS).tolist() == [100, 200]
    table = fm.sweep(scenario, {"fabric.speed": ["100Gbps", "400Gbps"]}, workers=1)
    assert table["makespan_s"].tolist() == pytest.approx([0.08, 0.04])
    with pytest.raises(fm.ScenarioError, match="the DataFrame, line 2, speed: the rate '400' has no unit"):
        fm.LinkTable(table=pd.DataFrame({"a": ["h0"], "b": "h1", "speed": 400})).build()
