"""Topology files of the HPCC ns-3 RDMA simulator, and the link records that SimAI shares with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.formats.common.imported import Cable, numbered_fabric, with_aliases
from flowmodel.formats.common.words import WordCursor, number, whole, with_unit
from flowmodel.notes import Note
from flowmodel.wording import count

_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
RATE_UNITS = {"": 1 / 8} | {
    prefix + unit: factor * size
    for prefix, factor in _PREFIXES.items()
    for unit, size in {"bps": 1 / 8, "b/s": 1 / 8, "Bps": 1, "B/s": 1}.items()
}
TIME_UNITS = {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12, "fs": 1e-15}


@dataclass
class Links:
    """The body of a topology file, with the file's own node ids."""

    switches: list[int]
    cables: list[Cable] = field(default_factory=list)
    loss: list[float] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)

    def hosts(self) -> list[int]:
        return sorted({end for cable in self.cables for end in cable[:2]} - set(self.switches))

    def only(self, kept: Sequence[bool]) -> "Links":
        return replace(self, cables=list(compress(self.cables, kept)), loss=list(compress(self.loss, kept)))

    def fabric(self, hosts: Sequence[int], switches: Sequence[int]) -> Fabric:
        """The fabric with its nodes in this order."""
        index = {node: place for place, node in enumerate([*hosts, *switches])}
        rows = [(index[a], index[b], rate, delay) for a, b, rate, delay in self.cables]
        fabric = numbered_fabric(len(hosts), len(index), rows)
        fabric = with_aliases(fabric, ((str(node), place) for node, place in index.items()))
        loss = np.repeat(self.loss, 2) if any(self.loss) else None
        return replace(fabric, loss=loss, warnings=tuple(self.warnings), stated=frozenset({"speed", "delay"}))


def read_ns3_topology(path: Path) -> Fabric:
    """Hosts become ``h0``, ``h1``, ... in the order of their ids. Every id is an alias of its node."""
    with WordCursor(path) as words:
        sizes = [words.take_whole(f"the number of {noun}") for noun in ("nodes", "switches", "links")]
        links = read_links(words, *sizes)
    return links.fabric(links.hosts(), sorted(links.switches))


def read_links(words: WordCursor, n_nodes: int, n_switches: int, n_links: int) -> Links:
    """The switch ids and then the links. As in the simulator, the counts say where the file ends."""
    switches = [
        _node(words, f"switch {index + 1:,} of {n_switches:,}", n_nodes) for index in range(n_switches)
    ]
    if len(set(switches)) < n_switches:
        raise ScenarioError(f"a switch id is listed twice. List {n_switches:,} different ids.")
    links = Links(switches)
    for index in range(n_links):
        what = f"link {index + 1:,} of {n_links:,}"
        links.cables.append(_cable(words, what, n_nodes))
        links.loss.append(number(words.take(what), f"the loss of {what}"))
        if links.loss[-1] >= 1:
            raise ScenarioError(f"the loss of {what} is {links.loss[-1]:g}. Write a probability below 1.")
    if not (hosts := links.hosts()):
        raise ScenarioError(
            "no link ends at a host, which is a node not listed as a switch. Add the hosts' links."
        )
    if idle := n_nodes - n_switches - len(hosts):
        links.warnings.append(
            Note(
                "hosts-left-out",
                f"Left out of {words.path.name}: {count(idle, 'host')} with no link."
                " Add links for any that should take part.",
            )
        )
    links.warnings += words.surplus(count(n_links, "link"))
    return links


def _node(words: WordCursor, what: str, n_nodes: int) -> int:
    node = whole(words.take(what), f"the node id of {what}")
    if node >= n_nodes:
        raise ScenarioError(
            f"{what} names node {node}, but {n_nodes:,} nodes are declared. Ids count from 0."
        )
    return node


def _cable(words: WordCursor, what: str, n_nodes: int) -> Cable:
    a, b = _node(words, what, n_nodes), _node(words, what, n_nodes)
    if a == b:
        raise ScenarioError(f"{what} joins node {a} to itself. Give two different nodes.")
    rate = with_unit(words.take(what), f"the rate of {what}", RATE_UNITS, "100Gbps")
    if rate < RATE_UNITS["bps"]:
        raise ScenarioError(f"the rate of {what} is below 1bps. Write a rate such as 100Gbps.")
    return a, b, rate, with_unit(words.take(what), f"the delay of {what}", TIME_UNITS, "1000ns")
