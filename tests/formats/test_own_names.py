"""A file's own switch names, host names and ports, in text and in tables."""

import re
from pathlib import Path

import pandas as pd
import pytest

import flowmodel as fm
from flowmodel.scenario.pipeline import fabric_of, workload_of

DUMP = Path(__file__).parents[2] / "scenarios" / "infiniband-dump.txt"
SERVER = {"gpus": 2, "scale_up": {"speed": "300GB/s"}}


def scenario(path=DUMP, **keys):
    fabric = {"kind": "file", "format": "ibnetdiscover", "path": str(path)}
    keys.setdefault("workload", [{"kind": "shift", "offset": 4, "size": "1GB"}])
    return fm.Scenario(fabric=fabric, routing="spray", engine="flow", **keys)


@pytest.mark.parametrize("keys", [{}, {"server": SERVER}], ids=["adapters", "servers"])
def test_tables_keep_their_ids_and_gain_names_and_ports(keys):
    result = fm.run(scenario(**keys))
    first = result.links.iloc[0]
    assert (first.a, first.b) == ("h0", "leaf0")
    assert (first.a_name, first.a_port, first.b_name, first.b_port) == (
        "gpu01 mlx5_0",
        "1",
        "rack1-leaf",
        "1",
    )
    flow = result.flows.iloc[1]
    assert (flow.src, flow.src_name) == ("h1", "gpu01 gpu1" if keys else "gpu01 mlx5_1")
    assert "row1-spine-a port 3 -> rack2-leaf port 21" in str(result)


def test_a_built_fabric_has_no_such_columns():
    fabric = {"kind": "leaf-spine", "leaves": 2, "spines": 1, "hosts_per_leaf": 2}
    result = fm.run(fm.Scenario(fabric=fabric, server=SERVER, workload=[{"kind": "shift", "size": "1MB"}]))
    assert not {"a_name", "a_port", "src_name"} & {*result.links.columns, *result.flows.columns}


@pytest.mark.parametrize("keys", [{}, {"server": SERVER}], ids=["adapters", "servers"])
def test_every_name_that_is_printed_finds_what_it_names(keys):
    fabric = fabric_of(scenario(**keys))
    for node in range(fabric.n_nodes):
        assert fabric.nodes.find(fabric.nodes.name(node)) == fabric.nodes.find(fabric.nodes.id(node)) == node
    for cable in range(fabric.n_cables):
        ends = fabric.port_name(2 * cable), fabric.port_name(2 * cable + 1)
        assert fabric.cables_between(*ends).tolist() == [cable]
    for link in range(fabric.network.n_links):
        assert fabric.link_at(fabric.tail_name(link), fabric.port[link]) == link
    assert fabric.host_name(3) == ("gpu02" if keys else "gpu02 mlx5_1")
    assert fabric.link_name(fabric.link_at("gpu01", "mlx5_1")) == "gpu01 mlx5_1 port 1 -> rack1-leaf port 2"


def test_a_failure_may_name_a_port():
    fabric = fabric_of(scenario(failures=[{"cable": ["rack1-leaf port 22", "row1-spine-a"]}]))
    assert not fabric.alive[fabric.link_at("rack1-leaf", "22")]
    assert fabric.alive[fabric.link_at("rack1-leaf", "21")]
    with pytest.raises(
        fm.ScenarioError, match=r"rack1-leaf has no cable in port '9'\. Its cabled ports are 1, 2,"
    ):
        fabric_of(scenario(failures=[{"cable": ["rack1-leaf port 9", "row1-spine-a"]}]))


def test_a_name_that_is_another_nodes_id_is_shown_with_its_own_id(tmp_path):
    text = DUMP.read_text().replace("rack1-leaf", "leaf1").replace("rack2-leaf", "leaf2")
    (tmp_path / "dump.txt").write_text(text.replace("rack3-leaf", "leaf3"))
    fabric = fabric_of(scenario(tmp_path / "dump.txt"))
    leaves = [fabric.nodes.find(f"leaf{number}") for number in range(3)]
    assert fabric.nodes.names[leaves].tolist() == ["leaf1 (leaf0)", "leaf2 (leaf1)", "leaf3"]
    assert fabric.tail[fabric.link_at("leaf1", "1")] == fabric.nodes.get_own("leaf1") == leaves[0]


def senders(scenario):
    return sorted(set(workload_of(scenario).src.tolist()))


def matrix(*pairs):
    return fm.Matrix(table=pd.DataFrame([(*pair, 1e6) for pair in pairs], columns=["src", "dst", "bytes"]))


def test_a_matrix_reads_a_name_with_two_meanings_as_it_does_its_others(tmp_path):
    (dump := tmp_path / "dump.txt").write_text(re.sub(r"rack(\d)-leaf", r"leaf\1", DUMP.read_text()))

    def sending(*pairs):
        return senders(scenario(dump, workload=matrix(*pairs)))

    first, second = sending(("leaf0", "h11")), sending(("leaf2 (leaf1)", "h11"))
    assert first != second
    assert sending(("leaf1", "leaf3")) == first and sending(("leaf1", "leaf0")) == second
    for pairs in ([("leaf1", "leaf2")], [("leaf0", "leaf1"), ("leaf0", "leaf3")]):
        with pytest.raises(
            fm.ScenarioError, match=r"Write 'leaf2 \(leaf1\)' for the first, or 'leaf1 \(leaf0\)'"
        ):
            sending(*pairs)


def test_a_slurm_node_is_all_its_gpus_in_a_matrix_and_in_a_list_of_hosts(write):
    fabric = fm.FabricFile(format="slurm", path=write("topology.conf", "SwitchName=s Nodes=n[01-04]"))

    def sending(item):
        return senders(fm.Scenario(fabric=fabric, server="dgx-h100", workload=item))

    assert sending(matrix(("n02", "n04"))) == list(range(8, 16))
    assert sending(fm.Incast(size="1MB", senders="n[01,03]", target="n04")) == [*range(8), *range(16, 24)]
