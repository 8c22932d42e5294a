"""A user's own racks: a row for each, or for each device that must stand in one."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.fabric.parts.floor import Floor
from flowmodel.formats.csv.columns import CsvTable, Names, plain_ids, without_guards
from flowmodel.formats.csv.headings import Column
from flowmodel.formats.csv.table import read_table
from flowmodel.notes import Note
from flowmodel.units import Length

_COLUMNS = (
    Column("rack", ("rack", "(?:rack|cabinet)(?:name|id)?", "name"), True),
    Column("x_m", ("(?:pos|position)?x(?:pos|position)?",), True, Length),
    Column("y_m", ("(?:pos|position)?y(?:pos|position)?",), True, Length),
    Column("device", ("device(?:name)?",), signs="^(?:server|host|switch|node)(?:name)?$"),
    *(Column(name, (name,)) for name in ("kind", "tier", "servers", "switches", "units", "watts")),
)
"""The last are in the lists that ``flowmodel cost`` writes, and say nothing that the scenario does not."""


class RackList:
    """The file's racks, as a floor on which nothing stands yet."""

    def __init__(self, path: Path) -> None:
        self._table = table = read_table(path, _COLUMNS)
        names = table.names("rack")
        racks = Names(names.codes, without_guards(plain_ids(names.distinct))).merged()
        first = np.unique(racks.codes, return_index=True)[1]
        x, y = (_position(table, column, racks, first) for column in ("x_m", "y_m"))
        _, earliest, spot = np.unique(np.column_stack([x, y]), axis=0, return_index=True, return_inverse=True)
        for rack in np.flatnonzero(earliest[spot] != np.arange(x.size))[:1]:
            other = racks.distinct[earliest[spot[rack]]]
            message = f"{racks.distinct[rack]!r} stands where {other!r} does. Give each rack its own place."
            raise table.error(first[rack], "x_m", message)
        self._devices = without_guards(plain_ids(table.text("device", required=False)))
        self._racks = racks
        kept_for = {
            name: rack for name, rack in zip(self._devices, racks.codes.tolist(), strict=True) if name
        }
        self.floor = Floor(np.empty(0, int), x, y, own_names=racks.distinct, kept_for=kept_for)
        self.warnings: list[Note] = table.warnings

    def check_devices(self, find: Callable[[str], int], unknown: Callable[[str], str]) -> None:
        """Refuse a name for which ``find`` has no device, and a device that is in two racks."""
        rows: dict[int, int] = {}
        for row, name in enumerate(self._devices):
            if not name:
                continue
            if (device := find(name)) < 0:
                raise self._table.error(row, "device", unknown(name))
            if self._racks[earlier := rows.setdefault(device, row)] != self._racks[row]:
                message = (
                    f"{name!r} is in {self._racks[row]!r}, but {self._table.where(earlier)} puts it in "
                    f"{self._racks[earlier]!r}. Give it one rack."
                )
                raise self._table.error(row, "device", message)


def _position(table: CsvTable, column: str, racks: Names, first: IntArray) -> FloatArray:
    metres = table.numbers(column)
    for row in np.flatnonzero(metres != metres[first[racks.codes]])[:1]:
        message = (
            f"{table.where(first[racks.codes[row]])} gives {racks[row]!r} another place. Make them agree."
        )
        raise table.error(row, column, message)
    return metres[first]
