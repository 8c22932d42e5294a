"""The lines that ``ibnetdiscover`` prints, in its default layout and with ``-p``, as nodes and ports."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from flowmodel.errors import ScenarioError
from flowmodel.formats.common.text import place
from flowmodel.notes import Note
from flowmodel.wording import count

SWITCH, ADAPTER, ROUTER = "S", "H", "R"
LONGEST_LINE = 1000
"""Characters. A description has at most 64, so no line that the program prints comes near."""

_NODE = r'"([SHR])-([0-9a-f]{1,16})"'
_PORT = r"\[(\d{1,3})\](?:\[ext \d+\])? ?(?:\(([0-9a-f]{1,16})\))?"
_RECORD = re.compile(rf'(?:Switch|Ca|Rt) \d+ {_NODE}(?: ?# ?"(.*)".*)?', re.I)
_RECORD_PORT = re.compile(rf'{_PORT} ?{_NODE}{_PORT}(?: ?#[^"]*(?:"(.*)")?([^"]*))?', re.I)
_RATE = re.compile(r"\b(\d{1,2})x ?([A-Z]+(?:10)?\b|\?)", re.I)
_CHASSIS = re.compile(r"sysimgguid=(0x[0-9a-f]+)", re.I)
_END = r"(SW|CA|RT) \d+ (\d{1,3}) 0x([0-9a-f]{1,16})"
_PORTS_LINE = re.compile(rf"{_END} (\S+ \S+) (?:- {_END} \( '(.*)' - '(.*)' \)|'(.*)')", re.I)
_LOOKS_LIKE_DATA = re.compile(r'\[\d|(?:Switch|Ca|Rt) \d+ "|(?:SW|CA|RT) \d+ \d', re.I)
_FAILED_QUERY = re.compile(r"ibwarn|iberror|bad status|timed out", re.I)
_PORTS_KINDS = {"SW": SWITCH, "CA": ADAPTER, "RT": ROUTER}


@dataclass(eq=False)
class Node:
    kind: str
    guid: int
    description: str = ""
    chassis: str = ""
    """The system image GUID, which the chips of one chassis share."""
    port_guids: set[int] = field(default_factory=set)


End = tuple[Node, int]
"""A node and one of its port numbers."""


class PortReport(NamedTuple):
    """A link as one of its ends reports it."""

    peer: End
    lanes: int
    speed: str
    """Such as ``NDR``; empty if the line gives none."""
    line: int


class Dump:
    """The nodes and the connected ports that a file lists."""

    command = "ibnetdiscover"

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.nodes: dict[tuple[object, ...], Node] = {}
        self.ports: dict[End, PortReport] = {}
        self.failed_queries: list[int] = []
        """The lines on which the program reports that a node did not answer."""
        self._begin()
        for self._line, line in enumerate(text.split("\n"), 1):
            self._read(" ".join(line[:LONGEST_LINE].split()))
        self._finish()

    def _begin(self) -> None:
        self._record: Node | None = None
        self._chassis = ""

    def _finish(self) -> None:
        """Called after the last line."""

    def warnings(self) -> Iterator[Note]:
        if self.failed_queries:
            yield Note(
                "dump-errors",
                f"{self.path.name} has {count(len(self.failed_queries), 'error message')} (first on line "
                f"{self.failed_queries[0]}), so a part of the fabric may be missing."
                " Take the dump again.",
            )

    def cut_short(self, line: str) -> ScenarioError:
        return self.fault(
            f"{line[:120]!r} is not a whole line of {self.command} output. "
            "Save the output again, with no line cut or wrapped.",
            self._line,
        )

    def fault(self, message: str, line: int | None) -> ScenarioError:
        return ScenarioError(message, place=place(self.path, line))

    def _read(self, line: str) -> None:
        if match := _RECORD_PORT.fullmatch(line):
            self._read_record_port(*match.groups())
        elif match := _PORTS_LINE.fullmatch(line):
            self._read_ports_line(match)
        elif match := _RECORD.fullmatch(line):
            self._record = self._node(match[1], match[2])
            self._record.description, self._record.chassis = match[3] or "", self._chassis
            self._chassis = ""
        elif match := _CHASSIS.match(line):
            self._chassis = match[1].lower() if int(match[1], 16) else ""
        elif _LOOKS_LIKE_DATA.match(line):
            raise self.cut_short(line)
        else:
            self._note_error(line)

    def _note_error(self, line: str) -> None:
        if _FAILED_QUERY.search(line):
            self.failed_queries.append(self._line)

    def _node(self, kind: str, guid: str) -> Node:
        key = kind.upper(), int(guid, 16)
        if key not in self.nodes:
            self.nodes[key] = Node(*key)
        return self.nodes[key]

    def _read_record_port(self, *fields: str) -> None:
        port, port_guid, kind, guid, peer_port, peer_port_guid, description, rest = fields
        if self._record is None:
            message = "a port is listed before any 'Switch' or 'Ca' line. Give the output from its start."
            raise self.fault(message, self._line)
        peer = self._node(kind, guid)
        peer.description = peer.description or description or ""
        for node, given in ((self._record, port_guid), (peer, peer_port_guid)):
            if given:
                node.port_guids.add(int(given, 16))
        self._see((self._record, int(port)), (peer, int(peer_port)), rest or "")

    def _read_ports_line(self, match: re.Match[str]) -> None:
        if match[5]:  # A port with no peer still shows a speed.
            self._see(self._end(*match.group(1, 2, 3, 8)), self._end(*match.group(5, 6, 7, 9)), match[4])

    def _end(self, label: str, port: str, guid: str, description: str) -> End:
        return self._end_at(_PORTS_KINDS[label.upper()], int(guid, 16), int(port), description)

    def _end_at(self, kind: str, guid: int, port: int, description: str) -> End:
        """For a layout that gives an adapter's port GUIDs, which count up from port to port, and not its own."""
        key = (kind, guid) if kind == SWITCH else (kind, guid - port, description)
        node = self.nodes.setdefault(key, Node(kind, guid, description))
        node.port_guids.add(guid)
        return node, port

    def _see(self, end: End, peer: End, rate: str) -> None:
        match = _RATE.search(rate)
        lanes, speed = (int(match[1]), match[2].upper()) if match else (0, "")
        first = self.ports.setdefault(end, PortReport(peer, lanes, speed, self._line))
        if first.peer != peer:
            raise self.two_peers(end, first.line, self._line)

    def two_peers(self, end: End, first_line: int, line: int) -> ScenarioError:
        return self.fault(
            f"port {end[1]} of 0x{end[0].guid:016x} leads to one place here and to another on line "
            f"{first_line}. Give one run of {self.command}, on a fabric with no repeated GUIDs.",
            line,
        )
