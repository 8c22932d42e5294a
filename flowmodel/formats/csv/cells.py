"""Split the rows of a CSV file into columns of text. Arrow does the splitting."""

import re
from functools import cached_property
from typing import Any

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError
from flowmodel.limits import require_memory

SPACES = " "
"""The separator of a file whose cells have any run of spaces or tabs between them."""
BYTES_PER_CELL = 40
_QUOTED = '"(?:[^"]++|"")*+"'


class Cells:
    """The rows that hold anything, as an Arrow array for each of ``width`` columns. Short rows are filled up."""

    def __init__(self, path: str, text: str, separator: str, width: int, first_line: int) -> None:
        self._first_line, self._has_quotes = first_line, '"' in text
        if separator == SPACES:
            text, separator = re.sub(r"[^\S\n]+", "\t", re.sub(r"(?m)^[^\S\n]+", "", text)), "\t"
        if self._has_quotes and ' "' in text:  # Arrow sees a quote only at the very start of a cell.
            text = re.sub(rf"(?<![^\n{separator}]) *+({_QUOTED})", r"\1", text)
        # The blank row at the end is lost only if a quote is left open.
        data = text.encode() + (b"\n" if text.endswith("\n") else b"\n\n")
        n_lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        require_memory(n_lines * width * BYTES_PER_CELL, f"a table of {n_lines:,} lines")
        self._all, fault = _even_rows(data, separator, width)
        if fault:
            raise ScenarioError(fault[1], place=f"{path}, line {self._line_of_record[fault[0]]}")
        self.has_line_breaks = len(self._all[0]) < n_lines
        self._records = _filled(self._all)
        is_unbroken = not self._records.size or self._records[-1] == self._records.size - 1
        self.columns = [
            cells[: self._records.size] if is_unbroken else cells.take(self._records) for cells in self._all
        ]

    def line(self, row: int) -> int:
        """The line on which a row begins."""
        return int(self._line_of_record[self._records[row]])

    @cached_property
    def _line_of_record(self) -> IntArray:
        import pyarrow.compute as pc

        lines = np.ones(len(self._all[0]), np.int64)
        for cells in self._all if self._has_quotes else ():
            lines += pc.count_substring(cells, "\n").to_numpy()
        return self._first_line + lines.cumsum() - lines


def _least_byte(cells: Any) -> int:
    """That of an array's text, which is negative unless all is ASCII."""
    return int(np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127))


def trimmed(cells: Any) -> Any:
    """The cells without the spaces round them."""
    import pyarrow.compute as pc

    if (least := _least_byte(cells)) > ord(" "):
        return cells
    return (pc.ascii_trim_whitespace if least == ord(" ") else pc.utf8_trim_whitespace)(cells)


def split_at_spaces(cells: Any) -> Any:
    import pyarrow.compute as pc

    return (pc.ascii_split_whitespace if _least_byte(cells) >= ord(" ") else pc.utf8_split_whitespace)(cells)


def holds(cells: Any) -> Any:
    """Whether each cell has more than spaces in it."""
    import pyarrow.compute as pc

    return pc.binary_length(trimmed(cells)).to_numpy() > 0


def _filled(columns: list[Any]) -> IntArray:
    """The rows that hold anything."""
    is_filled = holds(columns[0])
    for cells in columns[1:]:
        blank = np.flatnonzero(~is_filled[:-1])  # the last row is known to be blank
        if blank.size:
            is_filled[blank] = holds(cells.take(blank))
    return np.flatnonzero(is_filled)


def _even_rows(data: bytes, separator: str, width: int) -> tuple[list[Any], tuple[int, str] | None]:
    """The columns, and the first row that cannot be read with what is wrong with it."""
    import pyarrow as pa

    columns, uneven = _split(data, separator, width)
    last, faults, mended = len(columns[0]) + len(uneven) - 1, [], []
    if (uneven and uneven[-1].number - 1 == last) or any(cells[-1].as_py() for cells in columns):
        faults.append((last, "the row cannot be read. Check that its quotes are closed."))
    for row in uneven:
        kept, *rest = row.text.rsplit(separator, max(row.actual_columns - width, 0))
        if row.number - 1 == last:
            kept = ""
        elif any(cell.strip() not in ("", '""') for cell in rest):
            message = f"the row has more cells than the header's {width}. Remove a separator, or quote it."
            kept = ""
            faults.append((row.number - 1, message))
        mended.append(kept and kept + separator * (width - row.actual_columns))
    if uneven:
        is_uneven = np.zeros(last + 1, bool)
        is_uneven[[row.number - 1 for row in uneven]] = True
        order = np.argsort(np.argsort(is_uneven, kind="stable"))
        more, _ = _split("\n".join([*mended, ""]).encode(), separator, width)
        columns = [pa.concat_arrays(parts).take(order) for parts in zip(columns, more, strict=True)]
    return columns, min(faults, default=None)


def _split(data: bytes, separator: str, width: int) -> tuple[list[Any], list[Any]]:
    """The columns of the rows that have ``width`` cells, and the other rows."""
    import pyarrow as pa
    from pyarrow import csv

    names, uneven = list(map(str, range(width))), []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    )
    return [
        cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns
    ], uneven
