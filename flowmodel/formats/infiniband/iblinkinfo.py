"""The lines that ``iblinkinfo`` prints, in its default layout and with ``--line``, as nodes and ports."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from flowmodel.formats.infiniband.dump import ADAPTER, ROUTER, SWITCH, Dump, End
from flowmodel.notes import Note
from flowmodel.wording import count

_SIGNALLING_GBPS = {
    **{"SDR": 2.5, "DDR": 5.0, "QDR": 10.0, "FDR": 14.0625},
    **{"EDR": 25.78125, "HDR": 53.125, "NDR": 106.25, "XDR": 212.5},
}
"""The program prints the rate at which one lane signals."""
_GUID, _PORT = "0x([0-9a-f]{1,16})", r"(\d{1,5}) (\d{1,3})\[[ \d]*\]"
_NODE = re.compile(rf"(Switch|CA|Router)(?::? {_GUID}|:) ?(.*):", re.I)
_LINK = re.compile(rf'(?:{_GUID} )?(?:" ?(.*?)" )?{_PORT} ==\((.*)\)==> ?(.*)', re.I)
_PEER = re.compile(rf'(?:{_GUID} )?{_PORT} "(.*)" \((.*)\)', re.I)
_NO_PEER = re.compile(r'\[ ?\] "" \( ?\)|"Port not available"', re.I)
_RATE = re.compile(r"(\d{1,2})X (?:([0-9]+(?:\.[0-9]+)?) Gbps( \(FDR10\))?)?", re.I)
_KINDS = {"switch": SWITCH, "ca": ADAPTER, "router": ROUTER}


class _Port(NamedTuple):
    address: int
    """Its GUID with ``--line``, and else its LID, because the default layout gives no GUID for the far end."""
    number: int
    description: str


class _Line(NamedTuple):
    port: _Port
    peer: _Port | None
    rate: str
    line: int


class LinkInfo(Dump):
    """A line names its far end only by an address, so the ends are matched once all lines are read."""

    command = "iblinkinfo"

    def _begin(self) -> None:
        self._lines: list[_Line] = []
        self._heading: tuple[str, int, str] | None = None
        self._ends: dict[_Port, End] = {}
        self._doubts = defaultdict[str, list[int]](list)

    def _read(self, line: str) -> None:
        if match := _LINK.fullmatch(line):
            self._read_link(*match.groups())
        elif match := _NODE.fullmatch(line):
            self._heading = _KINDS[match[1].lower()], int(match[2] or "0", 16), match[3]
        elif "==(" in line or ")==>" in line:
            raise self.cut_short(line)
        else:
            self._note_error(line)

    def _read_link(self, *fields: str) -> None:
        guid, description, lid, number, state, rest = fields
        in_line_layout, far = description is not None, _PEER.fullmatch(rest)
        if not (far or _NO_PEER.fullmatch(rest)) or (far and in_line_layout and not (guid and far[1])):
            raise self.cut_short(rest)
        if in_line_layout:
            port = _Port(int(guid or "0", 16), int(number), description.strip())
        elif self._heading:
            kind, own, description = self._heading
            port = _Port(int(lid), int(number), description)
            end = self._end_at(kind, int(guid, 16) if guid else own, port.number, description)
            if far and self._ends.setdefault(port, end) != end:
                raise self.fault(
                    f"two nodes called {description!r} have the LID {lid}, so their cables cannot be told apart. "
                    "Give the output of 'iblinkinfo --line', which has GUIDs.",
                    self._line,
                )
        else:
            message = "a port is listed before any 'Switch' or 'CA' line. Give the output from its start."
            raise self.fault(message, self._line)
        peer = None
        if "active" not in state.lower():
            if far:
                self._doubts["with a port that is up but not active; such a cable is left out"].append(
                    self._line
                )
        elif not far:
            self._doubts["whose far end did not answer; such a cable is left out"].append(self._line)
        else:
            peer = _Port(int(far[1], 16) if in_line_layout else int(far[2]), int(far[3]), far[4].strip())
            if "could be" in far[5].lower():
                self._doubts["with a cable that is narrower or slower than both its ends allow"].append(
                    self._line
                )
        self._lines.append(_Line(port, peer, _rate(state), self._line))

    def _finish(self) -> None:
        """All ports of a switch have one address, and each port of an adapter has its own."""
        numbers = defaultdict(set)
        for port in (port for each in self._lines for port in (each.port, each.peer) if port):
            numbers[port.address, port.description].add(port.number)
        listed = {(port.address, port.description): node for port, (node, _) in self._ends.items()}

        def end(port: _Port) -> End:
            if node := listed.get(key := (port.address, port.description)):
                return self._ends.get(port, (node, port.number))
            return self._end_at(SWITCH if len(numbers[key]) > 1 else ADAPTER, *port)

        for port, peer, rate, line in self._lines:
            if peer:
                self._line = line
                self._see(end(port), end(peer), rate)

    def warnings(self) -> Iterator[Note]:
        yield from super().warnings()
        for doubt, lines in self._doubts.items():
            yield Note(
                "doubtful-cables",
                f"{self.path.name} has {count(len(lines), 'line')} {doubt} (first on line {lines[0]})."
                " Check those ports.",
            )


def _rate(state: str) -> str:
    """A width and a speed as ``ibnetdiscover`` writes them, such as ``4xNDR``."""
    if not (match := _RATE.search(state)):
        return ""
    gbps = float(match[2] or 0)
    speed = next((name for name, own in _SIGNALLING_GBPS.items() if abs(gbps - own) < 0.01 * own), "?")
    return f"{match[1]}x{'FDR10' if match[3] else speed}"
