"""The cables of NetBox, as its list exports them or as its bulk import takes them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.formats.common.text import place
from flowmodel.formats.csv.columns import CsvTable, plain_ids
from flowmodel.formats.csv.headings import Column
from flowmodel.formats.csv.table import read_table
from flowmodel.formats.inventory.cables import Choices, fabric_of_listings
from flowmodel.formats.inventory.devices import End, Listing
from flowmodel.notes import Note
from flowmodel.units import Rate
from flowmodel.wording import count, natural

_COLUMNS = (
    *(
        column
        for side in "ab"
        for column in (
            Column(f"Device {side.upper()}", (f"device{side}|side{side}device", f"side{side}"), True),
            Column(
                f"Termination {side.upper()}", (f"termination{side}|{side}terminations|side{side}name",), True
            ),
            Column(f"side_{side}_type", (f"side{side}type",)),
        )
    ),
    Column("Status", ("status",)),
    Column("Type", ("type",)),
    Column("speed", ("(?:cf)?(?:link|cable)?speed|",), False, Rate, "speed|band|bps"),
)
_STATES = ("connected", "planned", "decommissioning")
_NO_DATA = re.compile(r"power|usb|console|circuit|\bpsu? ?-?\d|\boutlet|\bserial|\bcon\d*$", re.I)
_NOTHING = ("", "none", "\N{EM DASH}")
_PANEL_SIDE = re.compile("front|rear", re.I)
_PANEL_NAME = re.compile(r"panel|patch|(?<![a-z])(?:pp|odf)(?![a-z])", re.I)


def read_netbox(path: Path, choices: Choices) -> Fabric:
    table = read_table(path, _COLUMNS)
    states = [state.lower() or "connected" for state in table.text("Status", False)]
    for row, state in enumerate(states):
        if state not in _STATES:
            raise table.error(row, "Status", f"{state!r} is no status of a cable. Use {', '.join(_STATES)}.")
    wanted = "connected" if "connected" in states else "planned"
    listings, left_out = list[Listing](), Counter[str]()
    ports, devices = (
        [plain_ids(table.text(f"{name} {side}", False)) for side in "AB"]
        for name in ("Termination", "Device")
    )
    kinds = [table.text(column, False) for column in ("side_a_type", "side_b_type", "Type")]
    speeds = table.numbers("speed", 0.0, positive=True).tolist()
    for row, line in enumerate(map(table.line, range(len(table)))):
        if states[row] != wanted:
            left_out[f"with the status {states[row]}"] += 1
        elif any(_NO_DATA.search(cells[row]) for cells in (*kinds, *ports)):
            left_out["for power, consoles or circuits"] += 1
        elif any(cells[row].lower() in _NOTHING for cells in (*ports, *devices)):
            left_out["with no device at one end"] += 1
        else:
            a, b = (_ends(table, row, devices[at][row], ports[at][row], kinds[at][row]) for at in (0, 1))
            listings += (Listing(*ends, line, speeds[row]) for ends in _lanes(table, row, a, b))
    through, dead_ends = _through_panels(path, listings)
    left_out["that end in a patch panel"] = dead_ends
    notes = [
        Note("links-left-out", f"Left out of {path.name}: {count(number, 'cable')} {reason}.")
        for reason, number in left_out.items()
        if number
    ]
    if wanted == "planned":
        notes.append(
            Note("planned-cables", f"No cable of {path.name} is connected yet, so the planned ones count.")
        )
    return fabric_of_listings(path, through, choices, both_ends=False).with_notes(notes)


def _ends(table: CsvTable, row: int, devices: str, ports: str, kind: str) -> list[End]:
    """NetBox joins several terminations with commas, and their devices too, each in an order of its own."""
    names, own = (sorted(map(str.strip, text.split(",")), key=natural) for text in (devices, ports))
    if side := _PANEL_SIDE.search(kind):
        own = [port if _PANEL_SIDE.search(port) else f"{side[0]} {port}" for port in own]
    if len(names) > 1 and (len(set(own)) > 1 or len(own) != len(names)):
        raise table.error(
            row,
            "Device A",
            f"nothing tells which of {ports!r} is on which of {devices!r}. Give each lane a row.",
        )
    return [End(name, port) for name, port in zip(names * len(own), own, strict=False)]


def _lanes(table: CsvTable, row: int, a: list[End], b: list[End]) -> Iterator[tuple[End, End]]:
    """A breakout cable is a cable for each lane, and the port that it splits gets a lane's number."""
    if len(a) != len(b) and min(len(a), len(b)) > 1:
        raise table.error(
            row, "Termination A", f"the cable joins {len(a)} ports to {len(b)}. Give each lane a row."
        )
    n = max(len(a), len(b))
    a, b = (
        ends if len(ends) == n else [End(ends[0].device, f"{ends[0].port}:{lane + 1}") for lane in range(n)]
        for ends in (a, b)
    )
    return zip(a, b, strict=True)


def _through_panels(path: Path, listings: list[Listing]) -> tuple[list[Listing], int]:
    """The cables from device to device, and how many more lead from a device to nothing.

    The list does not say which front port belongs to which rear port. They are paired by their numbers, unless the
    panel has just one rear port, which is then a trunk for all.
    """
    far, panels = dict[End, End](), defaultdict[str, dict[tuple[str, str], End]](dict)
    for a, b, line, _ in listings:
        for near, other in ((a, b), (b, a)):
            if side := _PANEL_SIDE.search(near.port):
                number = "/".join(str(int(part)) for part in re.findall(r"[0-9]{1,9}", near.port))
                panels[near.device][side[0].lower(), number], far[near] = near, other
            elif _PANEL_NAME.search(near.device):
                raise ScenarioError(
                    f"{near.device!r} seems to be a patch panel, but nothing tells whether {near.port!r} is a front or "
                    "a rear port. Add the columns side_a_type and side_b_type, or name its ports as in 'Front 1'.",
                    place=place(path, line),
                )
    spot = {end: at for ports in panels.values() for at, end in ports.items()}
    rears = {
        name: [end for (side, _), end in ports.items() if side == "rear"] for name, ports in panels.items()
    }

    def followed(end: End) -> End | None:
        positions = []
        for _ in range(len(far) + 1):
            if end not in spot:
                return end
            (side, number), ports, trunks = spot[end], panels[end.device], rears[end.device]
            if side == "front":
                out = trunks[0] if len(trunks) == 1 else ports.get(("rear", number))
                positions.append(number)
                if trunks and not out:
                    raise ScenarioError(
                        f"nothing tells which rear port of {end.device!r} its {end.port!r} leads to. Replace the "
                        "cables through this panel with one row from device to device.",
                        place=place(path),
                    )
            else:
                position = positions.pop() if positions else number
                out = ports.get(("front", position if len(trunks) == 1 else number))
            if out is None:
                break
            end = far[out]
        return None

    outer = [each if each.a not in spot else each._replace(a=each.b, b=each.a) for each in listings]
    found = [(each, followed(each.b)) for each in outer if each.a not in spot]
    return [each._replace(b=end) for each, end in found if end], sum(end is None for _, end in found)
