"""An InfiniBand fabric from the output of ``ibnetdiscover`` or ``iblinkinfo``. Each adapter is an endpoint."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowmodel.fabric.graph import BACKPLANE, Fabric, Unknown
from flowmodel.formats.common.imported import numbered_fabric, with_aliases
from flowmodel.formats.common.text import read_text
from flowmodel.formats.infiniband.dump import ADAPTER, ROUTER, SWITCH, Dump, End, Node, PortReport
from flowmodel.notes import Note
from flowmodel.units import GBPS, format_rate, format_time
from flowmodel.wording import count, natural

LANE_GBPS = {
    **{"SDR": 2.0, "DDR": 4.0, "QDR": 8.0, "FDR10": 10.0, "FDR": 14.0625 * 64 / 66},
    **{"EDR": 25.0, "HDR": 50.0, "NDR": 100.0, "XDR": 200.0},
}
"""The data rate of one lane, after line coding: 8b/10b up to QDR, and 64b/66b for FDR."""
_MANAGED_SWITCH = re.compile(r"MF\d+;([^:]+):")
_CHASSIS_IN_DESCRIPTION = re.compile(r"GUID=0x[0-9a-fA-F]+|^MF\d+;[^:]+:[^/]+(?=/[LS]\d)")


class Link(NamedTuple):
    a: End
    b: End
    rates: tuple[float, ...]
    """What each end that lists the link says that it carries; 0 for an unknown speed."""
    lanes: int
    """0 if the line gives no width."""
    line: int


def read_infiniband(path: Path, reader: type[Dump], speed: float | None, delay: float) -> Fabric:
    """Endpoints are numbered leaf by leaf and port by port, and switches in order of their descriptions.

    A cable of unknown speed takes ``speed`` or, without that, the speed of the cables beside it.
    """
    dump = reader(path, read_text(path))
    links = list(_links(dump))
    cables = [link for link in links if not _reason_to_leave_out(link)]
    adapters, switches = _in_order(cables)
    if not adapters:
        raise dump.fault(
            f"no adapter's link is listed. Give the whole output of '{dump.command}'.",
            None,
        )
    nodes = adapters + switches
    number = {node: index for index, node in enumerate(nodes)}
    cables = [_lower_end_first(link, number) for link in cables]
    cables.sort(key=lambda link: (number[link.a[0]], number[link.b[0]], link.a[1]))
    rates = [_rate(link) or speed for link in cables] if speed else _rates(cables)
    rows = [
        (number[link.a[0]], number[link.b[0]], rate or GBPS, delay)
        for link, rate in zip(cables, rates, strict=True)
    ]
    fabric = numbered_fabric(len(adapters), len(nodes), rows)
    aliases = ((alias, number[node]) for node in nodes for alias in _aliases(node))
    fabric = with_aliases(fabric, aliases, [node.description for node in nodes], _names(nodes))
    fabric = fabric.with_ports([str(link.a[1]) for link in cables], [str(link.b[1]) for link in cables])
    if lines := [link.line for link, rate in zip(cables, rates, strict=True) if not rate]:
        message = (
            f"{path.name} has {count(len(lines), 'cable')} with no known speed (first on line {min(lines)}), and the "
            "cables beside it do not tell. Give the rate of such cables, as in 'speed: 400Gbps'."
        )
        fabric = replace(fabric, unknown=Unknown("speed", message))
    elif not speed or all(map(_rate, cables)):
        fabric = replace(fabric, stated=frozenset({"speed"}))
    fabric = fabric.with_notes(_assumptions(links, delay), _warnings(dump, cables, speed))
    return _with_backplane(fabric, cables)


def _links(dump: Dump) -> Iterator[Link]:
    """Every link once, though both of its ends list it."""
    claimed: dict[End, int] = {}
    for end, seen in dump.ports.items():
        back = dump.ports.get(seen.peer)
        if back and back.peer != end:
            raise dump.two_peers(seen.peer, back.line, seen.line)
        if claimed.setdefault(seen.peer, seen.line) != seen.line:
            raise dump.two_peers(seen.peer, claimed[seen.peer], seen.line)
        if not back or seen.line <= back.line:
            rates = tuple(_data_rate(view) for view in (seen, back) if view)
            yield Link(end, seen.peer, rates, seen.lanes, seen.line)


def _data_rate(seen: PortReport) -> float:
    return seen.lanes * LANE_GBPS.get(seen.speed, 0) * GBPS


def _rate(link: Link) -> float:
    return min(filter(None, link.rates), default=0)


def _rates(cables: list[Link]) -> list[float]:
    """Each cable's rate. An unknown one is that of the other cables at its two ends if they agree, and else 0.

    An adapter's cable is compared with adapters' cables, and one between switches with its like, where there are any.
    """
    if all(map(_rate, cables)):
        return list(map(_rate, cables))
    beside: defaultdict[tuple[Node, bool], set[tuple[float, int]]] = defaultdict(set)
    for link in filter(_rate, cables):
        for node, _ in (link.a, link.b):
            beside[node, link.a[0].kind == ADAPTER].add((_rate(link), link.lanes))

    def inferred(link: Link) -> float:
        (a, _), (b, _), is_access = link.a, link.b, link.a[0].kind == ADAPTER
        found = (
            beside[a, is_access] | beside[b, is_access] or beside[a, not is_access] | beside[b, not is_access]
        )
        if len(found) != 1:
            return 0
        rate, lanes = found.pop()
        return rate * link.lanes / lanes if link.lanes and lanes else rate

    return [_rate(link) or inferred(link) for link in cables]


def _reason_to_leave_out(link: Link) -> str:
    ends = link.a[0], link.b[0]
    if any(node.kind == ADAPTER and "aggregation node" in node.description.lower() for node in ends):
        return "to a switch's own SHARP aggregation node"
    if any(node.kind == ROUTER for node in ends):
        return "to a router"
    return "from a node back to itself" if ends[0] is ends[1] else ""


def _in_order(cables: list[Link]) -> tuple[list[Node], list[Node]]:
    """The adapters and the switches, in an order that does not depend on where the dump was taken."""
    present = dict.fromkeys(node for link in cables for node, _ in (link.a, link.b))
    nodes = sorted(present, key=lambda node: (node.kind != SWITCH, natural(node.description), node.guid))
    rank = {node: index for index, node in enumerate(nodes)}
    leaf_port = {node: (len(nodes), 0) for node in nodes if node.kind == ADAPTER}
    for link in cables:
        for (node, _), (peer, port) in ((link.a, link.b), (link.b, link.a)):
            if node in leaf_port and peer.kind == SWITCH:
                leaf_port[node] = min(leaf_port[node], (rank[peer], port))
    return sorted(leaf_port, key=leaf_port.__getitem__), [node for node in nodes if node.kind == SWITCH]


def _lower_end_first(link: Link, number: dict[Node, int]) -> Link:
    return link if number[link.a[0]] < number[link.b[0]] else link._replace(a=link.b, b=link.a)


def _names(nodes: list[Node]) -> list[str]:
    """A managed switch's host name, or else a node's description, or else its GUID: the first that is unique."""
    short = [match[1] if (match := _MANAGED_SWITCH.match(node.description)) else "" for node in nodes]
    uses = Counter([*short, *(node.description for node in nodes)])
    return [
        next((name for name in (own, node.description) if name and uses[name] == 1), f"0x{node.guid:016x}")
        for own, node in zip(short, nodes, strict=True)
    ]


def _aliases(node: Node) -> Iterator[str]:
    yield from (node.description, f"{node.kind}-{node.guid:016x}")
    for guid in {node.guid, *node.port_guids}:
        yield from (f"0x{guid:016x}", f"0x{guid:x}", f"{guid:016x}")
        yield str(guid)  # YAML reads 0x... as a number unless it is quoted.
    if node.kind == ADAPTER:
        yield node.description.partition(" ")[0]
    elif match := _MANAGED_SWITCH.match(node.description):
        yield match[1]


def _chassis(node: Node) -> str:
    match = _CHASSIS_IN_DESCRIPTION.search(node.description)
    return "" if node.kind != SWITCH else match[0] if match else node.chassis


def _with_backplane(fabric: Fabric, cables: list[Link]) -> Fabric:
    inside = np.array([_chassis(link.a[0]) == _chassis(link.b[0]) != "" for link in cables])
    if not inside.any():
        return fabric
    names = np.where(inside, BACKPLANE, np.array(fabric.tiers)[fabric.tier[::2]])
    note = Note(
        "backplane",
        f"The tier {BACKPLANE!r} holds {count(int(inside.sum()), 'link')} between switch chips of one "
        "chassis. Each chip counts as a switch, and each such link as a cable.",
        about="method",
    )
    return fabric.with_tiers(names.tolist()).with_notes([note])


def _assumptions(links: list[Link], delay: float) -> Iterator[Note]:
    yield Note(
        "dump-rates",
        "Each adapter in the dump is an endpoint, and each cable carries the data rate of its width and "
        f"speed. A dump has no delays or forwarding tables: every cable takes {format_time(delay)}, and "
        "the scenario's routing stands in for the subnet manager's.",
        about="routing",
    )
    reasons = [reason for reason in map(_reason_to_leave_out, links) if reason]
    for reason in dict.fromkeys(reasons):
        yield Note(
            "links-left-out",
            f"Left out of the dump: {count(reasons.count(reason), 'link')} {reason}.",
            about="method",
        )


def _warnings(dump: Dump, cables: list[Link], speed: float | None) -> Iterator[Note]:
    stand_in = format_rate(speed) if speed else "that of the cables beside it, where they agree,"
    doubts = {
        "whose two ends give different rates; the lower is used": [
            link.line for link in cables if len(set(link.rates) - {0}) > 1
        ],
        f"with no known speed; {stand_in} is used": [link.line for link in cables if not _rate(link)],
        "listed from one end only; if the dump was cut short, more are missing": [
            link.line for link in cables if len(link.rates) == 1
        ],
    }
    for doubt, lines in doubts.items():
        if lines:
            yield Note(
                "doubtful-cables",
                f"{dump.path.name} has {count(len(lines), 'cable')} {doubt} (first on line {min(lines)})."
                " Check those ports.",
            )
    yield from dump.warnings()
