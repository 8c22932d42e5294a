import pytest

import flowmodel as fm
from flowmodel.formats.csv.size_file import read_sizes
from flowmodel.formats.traces.chakra import read_chakra

# At 8 Gb/s, a lone flow of 1 MB takes 1 ms.
FABRIC = {"kind": "leaf-spine", "leaves": 2, "spines": 1, "hosts_per_leaf": 16, "speed": "8Gbps"}
MB = 1_000_000


@pytest.fixture
def play(write, run):
    def call(text, format, fabric=FABRIC, **keys):
        return run(
            fabric=fabric, workload={"kind": "flows", "path": write("trace", text), "format": format, **keys}
        )

    return call


def times(result, column="start_s"):
    return dict(zip(result.flows["id"].astype(str), (result.flows[column] * 1e3).round(9), strict=True))


def matrix(*lines):
    """An htsim file of flows between pairs that share no link, given as (MB, words), and other lines."""
    flows = [line for line in lines if isinstance(line, tuple)]
    body = [
        f"{2 * n}->{2 * n + 1} id {n + 1} size {size * MB} {words}" for n, (size, words) in enumerate(flows)
    ]
    others = [line for line in lines if isinstance(line, str)]
    return "\n".join(["# made up", "Nodes 32", f"Connections {len(flows)}", *body, *others])


def test_htsim_oneshot_and_barrier(play):
    text = matrix(
        *[(1, "start 0 send_done_trigger 7"), (3, "start 0 send_done_trigger 7")],
        *[(1, "trigger 7 send_done_trigger 2"), (1, "start 9 trigger 2"), (2, "trigger 2")],
        *["trigger count 2 barrier id 7", "trigger id 2 oneshot"],
    )
    result = play(text, "htsim")
    assert (times(result), result.warnings) == ({"1": 0, "2": 0, "3": 3, "4": 4, "5": 4}, [])


def test_htsim_multishot_is_exact_for_a_chain_and_refused_for_a_window(play):
    waiting = [(1, "trigger 1 send_done_trigger 1")] * 2
    chain = play(matrix(*waiting, (2, "start 0 send_done_trigger 1"), "trigger id 1 multishot"), "htsim")
    assert (times(chain), chain.warnings) == ({"1": 2, "2": 3, "3": 0}, [])
    with pytest.raises(fm.ScenarioError, match="side by side signal the multishot trigger 1"):
        play(matrix(*[(2, "start 0 send_done_trigger 1")] * 2, *waiting, "trigger id 1 multishot"), "htsim")
    places = [(2, "start 0 send_done_trigger 1"), (2, "start 0 send_done_trigger 2"), (1, "trigger 1")]
    window = play(
        matrix(*places, (1, "trigger 2"), "trigger id 1 multishot", "trigger id 2 multishot"), "htsim"
    )
    assert times(window) == {"1": 0, "2": 0, "3": 2, "4": 2}


def test_flows_of_several_priorities_are_refused(play):
    assert not play(matrix((1, "start 0 prio 3"), (1, "start 0 prio 3")), "htsim").warnings
    with pytest.raises(fm.ScenarioError, match="line 5: this flow's prio differs"):
        play(matrix((1, "start 0 prio 3"), (1, "start 0")), "htsim")
    with pytest.raises(fm.ScenarioError, match="line 3: flow 2 of 2 has another priority"):
        play("2\n0 1 3 100 1000 2\n2 1 4 100 1000 2\n", "ns3")


@pytest.mark.parametrize(("unit", "start_ms"), [("us", 4000), ("ns", 4), ("ps", 0.004)])
def test_htsim_start_unit(play, unit, start_ms):
    result = play(matrix((1, "start 4e6")), "htsim", start_unit=unit)
    assert times(result) == {"1": start_ms}
    assert not result.warnings


def test_htsim_start_times_need_their_unit_unless_all_are_zero(play):
    assert times(play(matrix((1, "start 0")), "htsim")) == {"1": 0}
    with pytest.raises(fm.ScenarioError, match="line 5: the file does not give the unit .* Set 'start_unit'"):
        play(matrix((1, "start 0"), (1, "start 5")), "htsim")


def test_htsim_reports_what_it_does_not_apply(play):
    with pytest.raises(fm.ScenarioError, match="a failure line is not applied here"):
        play(matrix((1, "start 0"), "failure switch_type AGG switch_id 0 link_id 0"), "htsim")
    lines = ["trigger id 1 oneshot"]
    result = play(matrix((1, "start 0 addon recv_done_trigger 1"), (1, "trigger 1"), *lines), "htsim")
    assert times(result) == {"1": 0, "2": 1}
    assert [warning.split()[3] for warning in result.warnings] == ["flow"]


def test_ranks_place_a_trace_and_its_times_follow_the_item(play):
    result = play(matrix((1, "start 1000")), "htsim", ranks=["h9", "h20"], start="2ms", start_unit="us")
    assert result.flows[["src", "dst"]].values.tolist() == [["h9", "h20"]]
    assert times(result) == {"1": 3}


def test_paths_pin_flows_to_cables(play, write):
    fabric = FABRIC | {"spines": 2, "parallel": 2}
    text = f"Nodes 32\n0->16 start 0 size {MB}\n1->17 start 0 size {MB}\n2->3 start 0 size 1"
    for cable, makespan in (("", 2e-3), (":1", 1e-3)):
        paths = write("paths", f"h0 leaf0 spine1 leaf1 h16\nh1 leaf0 spine1{cable} leaf1{cable} h17\n-\n")
        assert play(text, "htsim", fabric, paths=paths).makespan_s == pytest.approx(makespan)
    for lines, message in (
        ("-\n-\n", "2 paths for 3 flows"),
        ("h0 leaf0 leaf1 h16\n", "line 1: no cable leads from leaf0 to leaf1"),
        ("-\nh1 leaf0 h2\n", "line 2: the path must begin at h1, end at h17"),
    ):
        with pytest.raises(fm.ScenarioError, match=message):
            play(text, "htsim", fabric, paths=write("paths", lines))


def test_ns3_flows_use_the_ids_of_an_ns3_topology_and_else_ranks(play, write):
    flows = f"2 \n1 3 3 100 {MB} 2\n2 3 3 100 {MB} 2.0005\n1 2 3 100 5 2\nFirst line is flow #"
    topology = write("topology.txt", "4 1 3\n0\n" + "".join(f"0 {host} 8Gbps 0 0\n" for host in (1, 2, 3)))
    result = play(flows, "ns3", {"kind": "file", "path": topology, "format": "ns3"})
    assert (result.flows["src"].tolist(), times(result, "finish_s")) == (["h0", "h1"], {"0": 1.5, "1": 2})
    assert "declares 2 flows and lists more" in result.warnings[0]
    assert play(flows, "ns3").flows["src"].tolist() == ["h1", "h2"]
    with pytest.raises(fm.ScenarioError, match="line 2: node 0 is not a host"):
        play("1\n0 1 3 100 1000 2", "ns3", {"kind": "file", "path": topology, "format": "ns3"})


@pytest.mark.parametrize("text", ["0 0\n1000 50\n3000 100\n", "bytes,cdf\r\n0,0\r\n1000, 0.5\r\n\r\n3e3,1"])
def test_a_size_distribution_file_sets_the_sizes_of_poisson_flows(write, run, text):
    assert read_sizes(write("sizes.txt", text)).mean == 1250
    result = run(fabric=FABRIC, workload={"kind": "poisson", "flows": 2000, "path": write("sizes.txt", text)})
    assert result.flows["bytes"].mean() == pytest.approx(1250, rel=0.05)
    with pytest.raises(fm.ScenarioError, match="line 1: the row has more cells than the header's 2"):
        read_sizes(write("sizes.txt", "6 1 0"))


GOAL = f"""\
num_ranks 3 // a comment
/* and
   another */
rank 0 {{
l1: calc 2000000
l2: send {MB}b to 1 tag 5 cpu 0 nic 0
l2 requires l1
l3: send {MB}b to 2 tag 0
l3 requires l2
}}
rank 1 {{
l2 requires l1
l1: recv {MB}b from 0 tag 5
l2: calc 5000000
l3: send {MB}b to 0
l3 irequires l2
}}
rank 2 {{ l1: recv {MB}b from -1 tag -1 }}
"""


def test_goal_orders_sends_receives_and_calculations(play):
    result = play(GOAL, "goal")
    assert times(result) == {"0:l2": 2, "0:l3": 3, "1:l3": 3}
    assert result.makespan_s == pytest.approx(8e-3)
    assert ["1 send that nothing receives" in warning for warning in result.warnings] == [True]


def goal(*ranks):
    blocks = (f"rank {n} {{\n{lines.replace(';', chr(10))}\n}}" for n, lines in enumerate(ranks))
    return "\n".join([f"num_ranks {len(ranks)}", *blocks])


def test_a_goal_wildcard_takes_the_first_send_to_start_that_no_exact_receive_needs(play):
    late, early = f"a: calc 9000000; b: send {MB}b to 2; b requires a", f"send {MB}b to 2"
    waiting = "a: recv 1b from -1; b: calc 5000000; b requires a; c: recv 1b from {}; c requires b"
    assert play(goal(late, early, waiting.format(-1)), "goal").makespan_s == pytest.approx(10e-3)
    assert play(goal(late, early, waiting.format(1)), "goal").makespan_s == pytest.approx(15e-3)


def test_goal_messages_pair_in_the_order_that_they_are_posted(play):
    sender = f"b: send {MB}b to 1; a: send {MB}b to 1; r: recv 1b from 1; b requires r"
    receiver = f"a: recv 1b from 0; s: send {MB}b to 0; s requires a; b: recv 1b from 0"
    assert times(play(goal(sender, receiver), "goal")) == {"0:a": 0, "1:s": 1, "0:b": 2}
    with pytest.raises(fm.ScenarioError, match="waits, .* for itself"):
        play(goal(sender + "; a requires r", receiver), "goal")


def test_each_goal_nic_is_an_endpoint(play):
    text = goal(f"send {MB}b to 1 nic 0; send {MB}b to 1 nic 1", "recv 1b from 0; recv 1b from 0")
    result = play(text, "goal")
    assert result.flows[["src", "dst"]].values.tolist() == [["h0", "h2"], ["h1", "h3"]]
    assert result.makespan_s == pytest.approx(1e-3)
    with pytest.raises(fm.ScenarioError, match="but there are 2. Give it 4"):
        play(text, "goal", ranks=2)


@pytest.mark.parametrize(("cpu", "makespan"), [(0, 5e-6), (1, 3e-6)])
def test_goal_calculations_take_turns_on_one_cpu(play, cpu, makespan):
    text = f"num_ranks 1\nrank 0 {{\ncalc 2000\ncalc 3000 cpu {cpu}\n}}"
    assert play(text, "goal").makespan_s == pytest.approx(makespan)


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        (
            "htsim",
            matrix((1, "start 0")).replace(str(MB), "2e6"),
            "line 4: size is '2e6'. Write a whole number",
        ),
        ("htsim", matrix((0, "start 0")), "size is '0'"),
        ("htsim", matrix((1, "")), "a flow needs 'size', and 'start' or 'trigger'"),
        ("htsim", matrix((1, "strat 0")), "Did you mean 'start'"),
        ("htsim", matrix((1, "start 0 msg 1")), "shared connection"),
        (
            "htsim",
            matrix((1, "start 0"), "1->2 start 0 size 1"),
            "says 'Connections 1', but the file lists 2",
        ),
        ("htsim", matrix((1, "trigger 4")), "line 4: trigger 4 is not declared"),
        (
            "htsim",
            matrix((1, "trigger 4"), "trigger id 4 oneshot"),
            "takes 1 signal and gets 0, so a flow would never",
        ),
        (
            "htsim",
            matrix(*[(1, "start 0 send_done_trigger 4")] * 2, (1, "trigger 4"), "trigger id 4 oneshot"),
            "abort",
        ),
        (
            "htsim",
            matrix((1, "trigger 4 send_done_trigger 4"), "trigger id 4 oneshot"),
            "waits, .* for itself",
        ),
        ("htsim", "Nodes 4\n0->4 start 0 size 1", "line 2: host 4 is named, but Nodes is 4"),
        ("htsim", "Nodes 64\n0->40 start 0 size 1", "line 2: rank 40 is named, but there are 32 hosts"),
        ("ns3", "3\n0 1 3 100 1000 2\n", "the file ends before the source of flow 2 of 3"),
        ("ns3", "1\n2 1 3 10000 2.0 9.5\n", "bobzhuyb/ns3-rdma"),
        ("goal", GOAL.replace("0 tag 5\n", "0 tag 6\n"), "line 13: no send matches the receive '1:l1'"),
        ("goal", GOAL.replace("l3 requires l2", "l3 requires l9"), "line 9: rank 0 has no operation 'l9'"),
        ("goal", GOAL.replace("l3 requires l2", "l1 requires l2"), "waits, .* for itself"),
        ("goal", GOAL.replace("to 2", "to 3"), "line 8: there is no rank 3"),
        ("goal", GOAL[:-3], "the file ends inside rank 2"),
        ("goal", GOAL.replace("ranks 3", "ranks 4"), "num_ranks is 4, and the file has 3 ranks"),
        ("csv", GOAL, "this is a GOAL schedule, but it was read as 'csv'. Set 'format: goal'"),
        ("goal", "1\n0 1 3 100 1000 2\n", "Set 'format: ns3'"),
        ("chakra", GOAL[20:], "the name gives no rank"),
    ],
    ids=lambda value: value if len(value) < 7 else "",
)
def test_bad_traces_are_refused_with_their_cause(play, format, text, message):
    with pytest.raises(fm.ScenarioError, match=message):
        play(text, format)


def test_a_key_of_another_format_is_refused(play):
    with pytest.raises(fm.ScenarioError, match="start_unit: this key is for 'format: htsim', not goal"):
        play(GOAL, "goal", start_unit="us")


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def sized(data):
    return varint(len(data)) + data


def field(number, value):
    return (
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + sized(value)
    )


def node(id, type, after=(), us=0, name="", caller=None, inputs=None, **attributes):
    """A Chakra node. As protobuf does, it leaves out an id of 0 and packs the dependencies."""
    message = (
        (field(1, id) if id else b"") + field(3, type) + field(5, b"".join(map(varint, after))) + field(7, us)
    )
    message += field(2, name.encode()) + (b"" if caller is None else field(4, varint(caller)))
    message += b"" if inputs is None else field(8, field(1, str(inputs).encode()))
    for key, value in attributes.items():
        number = 29 if isinstance(value, bytes) else 9 if key == "comm_size" else 7
        typed = field(28, field(1, bytes(value))) if isinstance(value, list) else field(number, value)
        message += field(10, field(1, key.encode()) + typed)
    return sized(message)


@pytest.mark.parametrize(
    ("format", "name", "n_flows", "n_bytes", "makespan"),
    [
        # The longest chain has 5 messages of 1 byte; each crosses 2 cables, or 4 between the leaves.
        ("goal", "goal/binary_tree_32.goal", 31, 31, 12e-6),
        ("htsim", "htsim/perm_16n_16c_2MB.cm", 16, 32e6, 2.002e-3),
        ("htsim", "htsim/alltoall_serial_16n.cm", 240, 480e6, None),
        ("ns3", "ns3-rdma/flow.txt", 2, 400e6, 0.400002),
        # 14 steps of 131,072 bytes and 2 us each, and 7 reductions of 7 us.
        ("chakra", "chakra/custom_allreduce.0.et", 112, 8 * 1_835_008, 14 * 133.072e-6 + 49e-6),
    ],
)
def test_real_traces(shared, run, format, name, n_flows, n_bytes, makespan):
    item = {"kind": "flows", "path": shared / "formats" / name, "format": format}
    result = run(fabric=FABRIC | {"delay": "1us"}, workload=item)
    assert (len(result.flows), result.flows["bytes"].sum()) == (n_flows, n_bytes)
    assert makespan is None or result.makespan_s == pytest.approx(makespan, rel=2e-3)


def test_real_distribution_and_collective(shared):
    assert read_sizes(shared / "formats/ns3-rdma/WebSearch_distribution.txt").mean == pytest.approx(1_711_250)
    (step,) = read_chakra(shared / "formats/chakra/all_reduce.2.et").steps
    assert (step.collective[:2], step.size) == (("all-reduce", (0, 1, 2, 3)), 1_048_576)
