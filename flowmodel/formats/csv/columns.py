"""The columns of a table as names and as numbers in base units."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.formats.csv.cells import split_at_spaces, trimmed
from flowmodel.formats.csv.headings import Column, Heading
from flowmodel.formats.csv.parquet import as_text
from flowmodel.notes import Note
from flowmodel.units import Quantity, Size

SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!")
_LONG_QUOTE = re.compile(r"('[^']{200})[^']{100,}'")
_CELL = re.compile(r"([-+]?[0-9.,](?:[0-9.,'\u2019\s]*[0-9.])?(?:[eE][-+]?[0-9]+)?)\s*([^\d\s]*)")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\u2019\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def plain_ids(names: list[str]) -> list[str]:
    """Whole numbers without the ``.0`` that pandas gives them, unless other names have real fractions.

    >>> plain_ids(["1.0", "2", "x"]), plain_ids(["1.0", "1.1"])
    (['1', '2', 'x'], ['1.0', '1.1'])
    """
    text = "\n".join(["", *names, ""])
    if ".0" not in text or re.search(r"\n\d+\.\d*[1-9]\d*\n", text):
        return names
    return [re.sub(r"^(\d+)\.0+$", r"\1", name) for name in names]


def without_guards(names: list[str]) -> list[str]:
    """Names without the apostrophe that keeps a spreadsheet from running them as formulas.

    >>> without_guards(["'=leaf", "'t Hooft"])
    ['=leaf', "'t Hooft"]
    """
    if "'" not in "".join(names):
        return names
    return [name[1:] if name[:2] in ("'=", "'+", "'-", "'@") else name for name in names]


@dataclass(frozen=True, eq=False)
class Names:
    """A list of names in which most are repeated: entry ``i`` is ``distinct[codes[i]]``."""

    codes: IntArray
    distinct: list[str]

    @classmethod
    def of(cls, names: Sequence[str]) -> "Names":
        index: dict[str, int] = {}
        return cls(np.array([index.setdefault(name, len(index)) for name in names], np.int64), list(index))

    @classmethod
    def of_cells(cls, cells: Any) -> "Names":
        """The same of an Arrow array, for which only each distinct name becomes a Python string."""
        coded = cells.dictionary_encode()
        return cls(coded.indices.to_numpy().astype(np.int64), _strings(coded.dictionary))

    def __len__(self) -> int:
        return self.codes.size

    def __getitem__(self, at: int) -> str:
        return self.distinct[self.codes[at]]

    def merged(self) -> "Names":
        """The same, where ``distinct`` has come to hold repeats."""
        once = Names.of(self.distinct)
        return Names(once.codes[self.codes], once.distinct)

    def first(self, code: int) -> int:
        return int(np.argmax(self.codes == code))


@dataclass(eq=False)
class CsvTable:
    """The rows under a header. Columns go by the names of their ``Column``."""

    path: str
    columns: dict[str, tuple[Column, Heading]]
    others: list[Heading]
    """The headings that no column took."""
    cells: list[Any]
    """An Arrow array for each heading: of text from CSV, and of any type from Parquet."""
    line: Callable[[int], int]
    """The line of the file that a row came from, or its number from 1."""
    counts_in: str
    """Which of the two that is: "line" or "row"."""
    points_may_group: bool = False
    """Whether the separator is that of spreadsheets which write a thousand as 1.000."""
    warnings: list[Note] = field(default_factory=list)
    assumptions: list[Note] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.cells[0])

    def where(self, row: int) -> str:
        return f"{self.counts_in} {self.line(row)}"

    def error(self, row: int, column: str, message: str) -> ScenarioError:
        heading = self.columns[column][1].text if column in self.columns else column
        return ScenarioError(
            _LONG_QUOTE.sub(r"\1...'", message), heading, place=f"{self.path}, {self.where(row)}"
        )

    def written(self, heading: Heading) -> Any:
        """The cells under a heading as an Arrow array of text, without the spaces round them."""
        import pyarrow as pa

        cells = self.cells[heading.position]
        try:
            return trimmed(as_text(cells))
        except pa.ArrowException:
            message = f"the column holds {str(cells.type)[:60]}. Give text or numbers."
            raise ScenarioError(message, heading.text, place=self.path) from None

    def _written(self, column: str) -> Any:
        return self.written(self.columns[column][1])

    def text(self, column: str, required: bool = True) -> list[str]:
        """A column's cells. One that is absent is empty."""
        if column not in self.columns:
            return [""] * len(self)
        cells = _strings(self._written(column))
        if required and not all(cells):
            raise self.error(cells.index(""), column, "the cell is empty. Fill it in, or remove the row.")
        return cells

    def ids(self, column: str) -> AnyArray:
        """Integers if the cells are plainly that, else strings. Without the column, the rows' places."""
        if column not in self.columns:
            return np.arange(len(self))
        cells = self._written(column)
        whole = _cast(cells, "int64")
        if whole is not None and whole.cast(cells.type).equals(cells):  # no sign or leading zero is lost
            return whole.to_numpy().copy()
        return np.array(plain_ids(self.text(column)), object)

    def words(self, column: str) -> tuple[IntArray, Names]:
        """A column's cells split at spaces: the row of each word, and the words."""
        import pyarrow.compute as pc

        if column not in self.columns:
            return np.empty(0, np.int64), Names.of([])
        cells = self._written(column)
        rows = np.flatnonzero(pc.binary_length(cells).to_numpy())
        lists = split_at_spaces(cells if rows.size == len(cells) else cells.take(rows))
        return rows.repeat(lists.value_lengths().to_numpy()), Names.of_cells(lists.flatten())

    def names(self, *columns: str, required: bool = True) -> Names:
        """The cells of some columns, row by row. The distinct ones are in the order in which they first appear."""
        import pyarrow as pa

        cells, *others = map(self._written, columns)
        if others:
            row_by_row = np.arange(len(self) * len(columns)).reshape(len(columns), -1).T.ravel()
            cells = pa.concat_arrays([cells, *others]).take(row_by_row)
        names = Names.of_cells(cells)
        for fault in {"", *SPREADSHEET_ERRORS}.intersection(names.distinct):
            if fault or required:
                row, at = divmod(names.first(names.distinct.index(fault)), len(columns))
                raise self.error(
                    row, columns[at], f"the cell is {fault or 'empty'}. Fill it in, or remove the row."
                )
        return names

    def numbers(
        self, column: str, default: float | None = None, *, positive: bool = False, unit: str | None = None
    ) -> FloatArray:
        """A column of finite numbers, 0 or more, in base units. Empty cells take ``default`` if there is one.

        A cell's own unit comes before the heading's, and that before ``unit``.
        """
        if column not in self.columns:
            return np.full(len(self), default, float)
        spec, heading = self.columns[column]
        quantity, unit = spec.quantity, heading.unit or unit
        plain = self._plain_numbers(heading)
        is_assumed = quantity is Size and not unit and (plain is not None or not self._has_units(column))
        if is_assumed:
            unit = "B"
            self.assumptions.append(
                Note("no-unit", f"The column {heading.text!r} has no unit, and is read as bytes.")
            )
        if plain is not None and (unit or not quantity) and not self._may_be_grouped(heading, plain, unit):
            values, is_empty = _in_base_units(plain, quantity, unit), np.zeros(len(self), bool)
        else:
            names = self.names(column, required=default is None)
            values, is_typed = np.zeros(len(names.distinct)), self._is_typed(heading)
            for code, cell in enumerate(names.distinct):
                try:
                    values[code] = (
                        _value(cell, quantity, unit, self.points_may_group, is_typed) if cell else 0
                    )
                except ScenarioError as error:
                    raise self.error(names.first(code), column, error.message) from None
            values, is_empty = values[names.codes], (np.array(names.distinct, object) == "")[names.codes]
        bad = ~(((values > 0 if positive else values >= 0) & (values < 1e30)) | is_empty)
        if bad.any():
            row, bound = int(bad.argmax()), "above 0" if positive else "of 0 or more"
            raise self.error(
                row, column, f"{self.text(column, False)[row]!r} is not a finite number {bound}."
            )
        if is_assumed and (values % 1).any():
            message = f"a fraction is no number of bytes. Give the unit, as in '{heading.text} (MB)'."
            raise self.error(int(np.argmax(values % 1 > 0)), column, message)
        return np.where(is_empty, default or 0.0, values)

    def _is_typed(self, heading: Heading) -> bool:
        """Whether a column holds numbers, and not their text."""
        from pyarrow import types

        kind = self.cells[heading.position].type
        return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))

    def _plain_numbers(self, heading: Heading) -> FloatArray | None:
        """A column's numbers, if every cell is a number and no more."""
        cells = self.cells[heading.position] if self._is_typed(heading) else self.written(heading)
        numbers = _cast(cells, "float64")
        if numbers is None or numbers.null_count or np.isnan(values := numbers.to_numpy()).any():
            return None
        return values

    def _may_be_grouped(self, heading: Heading, values: FloatArray, unit: str | None) -> bool:
        """Whether some number has a point that could mark its thousands."""
        import pyarrow.compute as pc

        if self._is_typed(heading) or not (self.points_may_group or unit == "B"):
            return False
        small = np.flatnonzero((values >= 1) & (values < 1000))
        return bool(small.size and pc.any(pc.match_substring(self.written(heading).take(small), ".")).as_py())

    def _has_units(self, column: str) -> bool:
        return any(cell[-1:].isalpha() for cell in self.names(column, required=False).distinct)


def _strings(cells: Any) -> list[str]:
    return cells.to_numpy(zero_copy_only=False).tolist()


def _cast(cells: Any, kind: str) -> Any:
    """An Arrow array as another type, or None if some cell is not of it."""
    import pyarrow as pa

    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _in_base_units(values: Any, quantity: type[Quantity] | None, unit: str | None) -> Any:
    above, below = Fraction(quantity.units[unit]).as_integer_ratio() if quantity and unit else (1, 1)
    with np.errstate(over="ignore"):
        return values * above / below


def _value(
    cell: str, quantity: type[Quantity] | None, unit: str | None, points_may_group: bool, is_typed: bool
) -> float:
    match = _CELL.fullmatch(cell) if len(cell) <= 100 else None
    number, own = match.groups() if match else ("", "")
    if own and quantity:
        if not (unit := quantity.unit_named(own)):
            raise ScenarioError(f"{cell!r} is not a {quantity.noun}. Units include {quantity.common_units}.")
    elif own not in ("", "%"):
        number = ""
    if _AMBIGUOUS.fullmatch(number):
        if "," in number or points_may_group or (unit == "B" and not is_typed):
            raise ScenarioError(f"{cell!r} could be thousands or a decimal. Write it without grouping.")
    elif grouped := _GROUPED.fullmatch(number):
        number = number.replace(grouped[1], "")
    try:
        value = float(number.replace(",", "."))
    except ValueError:
        raise ScenarioError(f"{cell!r} is not a finite number. Write one in digits.") from None
    if quantity and value and not unit:
        raise ScenarioError(
            f"the {quantity.noun} {cell!r} has no unit. Give one in the heading or in each cell; "
            f"units include {quantity.common_units}."
        )
    return _in_base_units(value, quantity, unit)
