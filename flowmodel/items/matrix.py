"""The workload item ``matrix``: who sends how much to whom, in bytes or as a rate."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import PlainValidator, WithJsonSchema, model_validator

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.formats.csv.columns import CsvTable, Names
from flowmodel.formats.csv.flow_rows import DST, SIZE, SRC, pass_on_notes
from flowmodel.formats.csv.headings import BLANK, FAR_NODE, NEAR_NODE, Column, fitting
from flowmodel.formats.csv.places import Fault, Places
from flowmodel.formats.csv.table import Frame, read_table
from flowmodel.spec import InputFile, Positive
from flowmodel.units import PositiveTime, Quantity, Rate, Size
from flowmodel.workload.item import Item
from flowmodel.workload.plan import Plan
from flowmodel.workload.spread import pairs_between

UNITS: dict[str, tuple[type[Quantity], str]] = {"bytes": (Size, "B"), "gbps": (Rate, "Gbps")}
_EITHER = "traffic|demand|load|value|amount"
_AMOUNTS = (
    Column("amount", (_EITHER,)),
    Column("bytes", (f"{SIZE}|{_EITHER}",), quantity=Size),
    Column(
        "gbps", (f"(?:data|bit|mean|avg)?(?:rate|bandwidth|bw|throughput|speed)||{_EITHER}",), quantity=Rate
    ),
)
_SRC, _DST = (
    replace(end, patterns=(*end.patterns, f"(?:{end.patterns[1]})(?:rack|leaf|tor)")) for end in (SRC, DST)
)
_LIST = (_SRC, _DST, *_AMOUNTS)
_CORNER = replace(
    SRC, patterns=(*_SRC.patterns, f"{BLANK}|host|node|rank|switch|rack|(?:{NEAR_NODE})(?:{FAR_NODE})")
)


class Entries(NamedTuple):
    sets: list[IntArray]
    src: IntArray
    """Indices into ``sets``. Likewise ``dst``."""
    dst: IntArray
    amount: FloatArray
    """Bytes, or bytes per second."""
    unit: str


def _frame(given: Any) -> Frame:
    """A frame with no column of senders has them as its index."""
    headings = [str(name) for name in getattr(given, "columns", ())]
    return Frame.of(given, with_index="src" not in fitting(headings, _LIST))


class Matrix(Item):
    """A traffic matrix between hosts, servers, groups, racks or switches. Bytes become flows. Demands in Gb/s are a
    constant load under the other items."""

    kind: Literal["matrix"] = "matrix"
    path: InputFile | None = None
    """A CSV file with the columns ``src``, ``dst`` and either ``bytes`` or ``gbps``; or a grid, see ``unit``."""
    table: Annotated[Any, PlainValidator(_frame), WithJsonSchema({"not": {}})] = None
    """Or, from Python, a DataFrame laid out like the file. A grid may have its senders as the index."""
    unit: Literal["bytes", "gbps"] | None = None
    """What a grid's cells hold. A grid has a column ``src`` of senders, and then a column for each receiver."""
    scale: Positive = 1.0
    """Every entry is multiplied by this."""
    duration: PositiveTime | None = None
    """Turn demands in Gb/s into flows of the bytes that they offer in this time."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ScenarioError("give either 'path' (a CSV file) or, from Python, 'table' (a DataFrame).")
        return self

    def emit(self, plan: Plan) -> None:
        sets, src, dst, amount, unit = self._entries(plan)
        sent = amount > 0
        entry, src, dst = pairs_between(plan.fabric, sets, src[sent], dst[sent])
        pairs = np.bincount(entry, minlength=sent.sum())
        if own := np.count_nonzero(pairs == 0):
            plan.assume(
                f"{own:,} entries of a matrix from a host to itself use no link, and were left out.",
                code="self-messages",
                about="method",
            )
        if not entry.size:
            raise ScenarioError("the matrix has no traffic between two hosts. Give an entry above 0.")
        if pairs.max() > 1:
            plan.assume(
                "A matrix's traffic between switches, racks or servers is spread evenly over their endpoints.",
                code="even-endpoints",
                about="bandwidth",
            )
        amount = amount[sent][entry] / pairs[entry] * self.scale
        if unit == "bytes" and self.duration:
            raise ScenarioError(
                "this matrix is in bytes, and only demands in Gb/s last for a time. Remove it.", "duration"
            )
        if unit == "bytes":
            plan.flows(src, dst, amount)
        elif self.duration:
            plan.flows(src, dst, amount * self.duration)
        else:
            plan.background(src, dst, amount)

    def _entries(self, plan: Plan) -> Entries:
        source: Path | Frame = self.path or self.table
        table = read_table(source, (_CORNER, replace(_DST, required=False)), is_grid=True)
        if "dst" not in table.columns:
            return _grid(table, self.unit, plan)
        table = read_table(source, _LIST)
        given = [column.name for column in _AMOUNTS if column.name in table.columns]
        if len(given) != 1:
            raise ScenarioError("a list needs src, dst and one of bytes and gbps.", place=table.path)
        heading = table.columns[name := given[0]][1]
        if self.unit and (heading.unit or name not in ("amount", self.unit)):
            raise ScenarioError(
                f"only a grid needs it, and this list has a column {heading.text}. Remove it.", "unit"
            )
        unit = name if name in UNITS else self.unit or _unit_of_cells(table, [name])
        table.columns[name] = Column(name, (), quantity=UNITS[unit][0]), heading
        amount = _amounts(table, name, None, self.unit)
        pass_on_notes(table, plan)
        ends = {end: table.names(end) for end in ("src", "dst")}
        places = Places(plan, *ends.values())
        src, dst = (places.numbers(names, _in_column(table, end)) for end, names in ends.items())
        return Entries(places.sets, src, dst, amount, unit)


def _in_column(table: CsvTable, column: str) -> Fault:
    return lambda row, message: table.error(row, column, message)


def _amounts(table: CsvTable, column: str, default: float | None, unit: str | None) -> FloatArray:
    return table.numbers(column, default, unit=UNITS[unit][1] if unit else None)


def _unit_of_cells(table: CsvTable, columns: list[str]) -> str:
    """Whether the cells are sizes or rates, by the first that tells."""
    for cell in (cell for column in columns for cell in table.names(column, required=False).distinct):
        word = cell.lstrip("0123456789.,+- ")
        for unit, (quantity, _) in UNITS.items():
            if len(word) > 1 and quantity.unit_named(word):
                return unit
    raise ScenarioError(
        "the entries have no unit. A list needs src, dst and one of bytes and gbps. For a grid with a column "
        "for each receiver, add 'unit: bytes' or 'unit: gbps' to the item.",
        place=table.path,
    )


def _grid(table: CsvTable, given_unit: str | None, plan: Plan) -> Entries:
    headings = {str(one.position): one for one in table.others if one.text}
    table.columns |= {key: (Column(key, ()), one) for key, one in headings.items()}
    unit = given_unit or _unit_of_cells(table, list(headings))
    table.columns |= {key: (Column(key, (), quantity=UNITS[unit][0]), one) for key, one in headings.items()}
    rows, nodes = table.names("src"), plan.fabric.nodes
    senders = {name.lower(): name for name in rows.distinct}
    names = [one.text for one in headings.values()]
    names = [name if nodes.get(name) >= 0 else senders.get(name.lower(), name.lower()) for name in names]
    in_header, places = partial(ScenarioError, place=table.path), Places(plan, rows, Names.of(names))
    src = places.numbers(rows, _in_column(table, "src"))
    dst = places.numbers(Names.of(names), lambda _, message: in_header(f"in the header, {message}"))
    if table.warnings or not names or np.unique(dst).size < dst.size:
        raise in_header(
            "in the header, a receiver is missing or named twice. Give each column a host of its own."
        )
    cells = np.array([_amounts(table, key, 0.0, given_unit) for key in headings])
    pass_on_notes(table, plan)
    # So that the order of the columns does not change the hashes.
    order = np.argsort([places.sets[each][0] for each in dst])
    return Entries(
        places.sets, src.repeat(dst.size), np.tile(dst[order], src.size), cells[order].T.ravel(), unit
    )
