"""LLDP neighbours: one CSV table, or what each device prints, one device after another."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.ports import port_key
from flowmodel.formats.common.words import Cursor
from flowmodel.formats.csv.columns import plain_ids
from flowmodel.formats.csv.headings import ANY_PORT, FAR_NODE, FAR_PORT, NEAR_NODE, NEAR_PORT, Column
from flowmodel.formats.csv.table import log_or_table, read_table
from flowmodel.formats.inventory.cables import Choices, fabric_of_listings
from flowmodel.formats.inventory.devices import End, Listing
from flowmodel.notes import Note
from flowmodel.units import Rate
from flowmodel.wording import count

LONGEST_LINE = 1000
_COLUMNS = (
    Column("device", (NEAR_NODE, "(?:device|switch|host|node)(?:name)?"), True),
    Column("port", (NEAR_PORT, ANY_PORT), True, takes_first=True),
    Column("neighbor", (FAR_NODE, "sys(?:tem)?name|deviceid"), True, takes_first=True),
    Column("neighbor_port", (FAR_PORT, ANY_PORT), True, takes_first=True),
    Column("speed", ("(?:link|port)?(?:speed|bandwidth)|",), False, Rate, "speed|band|bps"),
)
_HEADING = re.compile(
    r"(?P<far_port>(?:neighbou?r|remote) ?port(?: ?id)?\b|port (?:id|info))"
    r"|(?P<far>(?:neighbou?r )?device id|remote ?(?:device|host)|system name)"
    r"|(?P<port>local ?(?:port|intf|interface)|(?:port|interface)\b)"
    r"|(?P<speed>speed)|(?P<other>parent interface|chassis id|\S+)",
    re.I,
)
_NAME = r"([\w.-]+)"
_DEVICE = re.compile(
    rf"(?:\S+@)?{_NAME}(?:\([\w-]+\))?(?::\S*)? ?[#>$] ?(?:sudo )?(?:sh|n[ev]|lldp).*lldp.*"  # a prompt
    rf"|(?:\S+@)?{_NAME}(?::\S*)? ?[#>$] ?(?:sudo )?lldp.*"
    rf"|(?:={{2,}}>?|-{{2,}}|#+|\*{{2,}}) ?{_NAME}(?<![-=])(?: ?<?[-=#*]+)?"  # a title
    rf"|{_NAME} \| (?:changed|success)\b.*",  # Ansible's
    re.I,
)
_PREFIXED = re.compile(rf"{_NAME}:(?: |$)(.*)")
_NO_ROW = re.compile(
    r"[-=+ ]*|\{.*\}|(?:total entries|last table|number of|capability codes|lldp neighbors).*|\([a-z]\) .*|\S*[#>$]",
    re.I,
)
_FIELD = re.compile(
    r"(interface|sysname|portid|portdescr): (?:(?:ifname|mac|local|ifalias) )?([^,]*).*", re.I
)
_SPEED = re.compile(r"([0-9.]{1,9})([MGT])", re.I)


def read_lldp(path: Path, choices: Choices) -> Fabric:
    lines = [line[:LONGEST_LINE].replace("\xa0", " ").rstrip() for line in log_or_table(path).split("\n")]
    if any(re.search(r"\bvia: +LLDP", line, re.I) for line in lines):
        listings = list(_Printout(path, lines).records())
    elif any(map(_header, lines)):
        listings = list(_Printout(path, lines).rows())
    else:
        listings = _from_csv(path)
    nameless = [each.line for each in listings if not each.b.device]
    warning = Note(
        "nameless-neighbours",
        f"{path.name} has {count(len(nameless), 'line')} with no neighbour's name (first on line "
        f"{min(nameless, default=0)}). Such a cable is left out, unless its far end lists it."
        " Add the name to have it count.",
    )
    fabric = fabric_of_listings(path, [each for each in listings if each.b.device], choices, both_ends=True)
    return fabric.with_notes(warnings=[warning] * bool(nameless))


def _from_csv(path: Path) -> list[Listing]:
    table = read_table(path, _COLUMNS)
    near = map(End, plain_ids(table.text("device")), plain_ids(table.text("port")))
    far = map(End, *(plain_ids(table.text(column, False)) for column in ("neighbor", "neighbor_port")))
    speeds = table.numbers("speed", 0.0, positive=True).tolist()
    return list(map(Listing, near, far, map(table.line, range(len(table))), speeds))


def _header(line: str) -> list[tuple[str, int]]:
    """What each column of a printed table holds and where it starts; nothing if the line is no such header."""
    if re.search(r"[,;|]", line) or not re.search("port", line, re.I):
        return []
    columns = [(match.lastgroup or "", match.start()) for match in _HEADING.finditer(line.expandtabs())]
    kinds = [kind for kind, _ in columns if kind != "other"]
    is_whole = {"port", "far", "far_port"} <= set(kinds) and len(set(kinds)) == len(kinds)
    return columns if is_whole and kinds[0] == columns[0][0] and kinds[0] != "far_port" else []


class _Printout:
    """The output of several devices. A prompt, a title or the prefix of a parallel shell names each."""

    def __init__(self, path: Path, lines: list[str]) -> None:
        self._cursor, self._lines = Cursor(path), lines
        prefixed = [_PREFIXED.fullmatch(line) for line in lines if line]
        self._has_prefixes = 10 * sum(map(bool, prefixed)) > 9 * len(prefixed)

    def _by_device(self) -> Iterator[tuple[str, str, int]]:
        """Each line that holds anything, with its device and its number."""
        device = ""
        for number, line in enumerate(self._lines, 1):
            self._cursor.line, text = number, " ".join(line.split())
            if self._has_prefixes and (match := _PREFIXED.fullmatch(line)):
                device, line, text = match[1], match[2], " ".join(match[2].split())
            elif match := _DEVICE.fullmatch(text):
                device = next(filter(None, match.groups()))
                continue
            if not _NO_ROW.fullmatch(text):
                yield device, line.expandtabs(), number

    def rows(self) -> Iterator[Listing]:
        headers: dict[str, list[tuple[str, int]]] = {}
        alone, title = "", ""
        with self._cursor:
            for named, line, number in self._by_device():
                if header := _header(line):
                    title, alone = alone.rstrip(":") or title, ""
                    headers[_known(named or title)] = header
                elif len(line.split()) == 1:  # a title, or a long name whose row goes on in the next line
                    alone = line.strip()
                elif (device := named or title) in headers:
                    cells = _cells(line, headers[device], alone)
                    speed = _SPEED.fullmatch(cells.get("speed", ""))
                    near, far = (
                        End(device, cells["port"]),
                        End(cells.get("far", ""), cells.get("far_port", "")),
                    )
                    alone = ""
                    yield Listing(near, far, number, float(Rate(f"{speed[0].upper()}bps")) if speed else 0.0)

    def records(self) -> Iterator[Listing]:
        """What ``lldpctl`` prints: a paragraph for each neighbour."""
        records: list[tuple[str, int, dict[str, str]]] = []
        latest: dict[str, dict[str, str]] = {}
        title = ""
        with self._cursor:
            for named, line, number in self._by_device():
                if match := _FIELD.fullmatch(" ".join(line.split())):
                    device = _known(named or title)
                    if match[1].lower() == "interface":
                        latest[device] = {}
                        records.append((device, number, latest[device]))
                    latest.get(device, {})[match[1].lower()] = match[2]
                elif re.fullmatch(_NAME, line):
                    title = line
        for device, number, fields in records:
            port, description = fields.get("portid", ""), fields.get("portdescr", "")
            port = description if not port_key(port) and len(description.split()) == 1 else port
            yield Listing(End(device, fields["interface"]), End(fields.get("sysname", ""), port), number)


def _known(device: str) -> str:
    if not device:
        raise ScenarioError(
            "nothing says which device printed this. Keep its prompt, such as 'leaf01# show lldp neighbors', "
            "or put its name on a line above."
        )
    return device


def _cells(line: str, header: list[tuple[str, int]], carried: str) -> dict[str, str]:
    """A row's words are in the order of the columns if there is one for each, and else where they stand."""
    kinds, starts = zip(*header, strict=True)
    words = line.split()
    if kinds[0] == "far":  # Cisco's columns shift with long names, but the hold time always follows the port.
        words = [carried, *words] if carried and line.startswith(" ") else words
        hold = next((at for at in range(2, len(words) - 1) if words[at].isdecimal()), 0)
        cells = (
            {"far": " ".join(words[: hold - 1]), "port": words[hold - 1], "far_port": words[-1]}
            if hold
            else {}
        )
    elif len(words) == len(header) and (all(line[at : at + 1].strip() for at in starts) or "  " not in line):
        cells = dict(zip(kinds, words, strict=True))
    else:
        columns: list[list[str]] = [[] for _ in header]
        for word in re.finditer(r"\S+", line):
            columns[max(bisect_right(starts, word.start() + 1) - 1, 0)].append(word[0])
        cells = dict(zip(kinds, map(" ".join, columns), strict=True))
        if len(words) == len(header) and (" " in cells["port"] or " " in cells["far"]):
            cells = dict(zip(kinds, words, strict=True))
    if not re.fullmatch(r"\S*\d\S*", cells.get("port", "")) or not cells["far_port"]:
        raise ScenarioError(
            f"{' '.join(line.split())[:100]!r} is not a whole row of the table above it. Save the output again, "
            "with no line cut or wrapped."
        )
    return cells
