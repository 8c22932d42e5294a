"""Read a table: CSV as people and spreadsheets save it, or Parquet."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from flowmodel.errors import ScenarioError, TooLargeError
from flowmodel.formats.common.text import read_bytes, text_of
from flowmodel.formats.csv import parquet
from flowmodel.formats.csv.cells import SPACES, Cells, holds
from flowmodel.formats.csv.columns import SPREADSHEET_ERRORS, CsvTable
from flowmodel.formats.csv.headings import Column, Heading, chosen, fitting, refuse_if_it_matters
from flowmodel.notes import Note

SEPARATORS = (",", ";", "\t", "|")
LINES_ABOVE_HEADER = 50
MOST_COLUMNS = 1000
_COMMENT = re.compile(rf'(?m)^[ \t]*"?(?!{"|".join(map(re.escape, SPREADSHEET_ERRORS))})#.*')


@dataclass(frozen=True, repr=False)
class Frame:
    """A DataFrame as the CSV file that it would make, so that the two are read alike."""

    text: str
    name: str = "the DataFrame"
    """What messages call it."""

    @classmethod
    def of(cls, given: Any, with_index: bool = False) -> Self:
        if isinstance(given, cls):
            return given
        if not hasattr(given, "to_csv"):
            raise ScenarioError(f"{given!r:.60} is not a DataFrame. In a scenario file, give 'path' instead.")
        index = with_index or any(given.index.names)
        return cls(given.to_csv(index=index, lineterminator="\n", float_format="%.17g"))


class _Header(NamedTuple):
    line: int
    """Also the number of lines above the rows."""
    separator: str
    cells: list[str]


def read_table(
    source: Path | Frame, columns: Sequence[Column], *, is_grid: bool = False, may_lack_header: bool = False
) -> CsvTable:
    """The table whose header has the required ``columns``. A grid's reader sees to the other headings itself.

    With ``may_lack_header``, rows of numbers will do, in the order of ``columns``, and spaces may separate them.
    """
    if isinstance(source, Frame):
        table, place = _csv_table(source.name, source.text, columns, is_grid, may_lack_header)
    elif (data := read_bytes(source)).startswith(parquet.MAGIC):
        table, place = _parquet_table(str(source), data, columns, is_grid), str(source)
    else:
        table, place = _csv_table(str(source), text_of(data, source), columns, is_grid, may_lack_header)
    if not len(table):
        raise ScenarioError("there are no rows under the header. Add at least one.", place=table.path)
    named = [
        one.text or f"column {one.position + 1}"
        for one in table.others
        if (not is_grid if one.text else holds(table.written(one)).any())
    ]
    if named:
        table.warnings.append(
            Note("unread-columns", f"{place}: these columns are not read: {', '.join(named)}.")
        )
    return table


def log_or_table(path: Path) -> str:
    """The text of a file that has yet to be told apart as one or the other. A Parquet table comes as CSV."""
    data = read_bytes(path)
    return parquet.as_csv(data, str(path)) if data.startswith(parquet.MAGIC) else text_of(data, path)


def _matched(
    headings: list[str], columns: Sequence[Column], is_grid: bool, place: str
) -> tuple[dict[str, tuple[Column, Heading]], list[Heading]]:
    """The columns that are there, each with its heading, and the other headings."""
    try:
        found, others = chosen(headings, columns)
        for heading in () if is_grid else others:
            refuse_if_it_matters(heading.text, [column for column in columns if column.name not in found])
    except ScenarioError as error:
        raise ScenarioError(error.message, place=place) from None
    return {column.name: (column, found[column.name]) for column in columns if column.name in found}, others


def _parquet_table(path: str, data: bytes, columns: Sequence[Column], is_grid: bool) -> CsvTable:
    headings, cells = parquet.read_parquet(data, path)
    _check_width(len(headings), path)
    found = fitting(headings, columns)
    if missing := [column.name for column in columns if column.required and column.name not in found]:
        message = (
            f"the columns {', '.join(headings)[:200]} lack {', '.join(missing)}. Add them, or rename some."
        )
        raise ScenarioError(message, place=path)
    return CsvTable(path, *_matched(headings, columns, is_grid, path), cells, lambda row: row + 1, "row")


def _csv_table(
    path: str, text: str, columns: Sequence[Column], is_grid: bool, may_lack_header: bool
) -> tuple[CsvTable, str]:
    """The table, and where its header is."""
    lines = text[:200_000].split("\n", LINES_ABOVE_HEADER)[:LINES_ABOVE_HEADER]
    header = _find_header(path, lines, columns, may_lack_header)
    place = f"{path}, line {header.line}"
    read, others = _matched(header.cells, columns, is_grid, place)
    cells = Cells(path, _body(text, header), header.separator, len(header.cells), header.line + 1)
    table = CsvTable(path, read, others, cells.columns, cells.line, "line", header.separator == ";")
    for name in read if cells.has_line_breaks else ():
        if broken := [row for row, cell in enumerate(table.text(name, False)) if "\n" in cell]:
            raise table.error(
                broken[0], name, "the cell runs over several lines. Check that its quotes are closed."
            )
    return table, place


def _body(text: str, header: _Header) -> str:
    """The lines under the header. Comments and repeats of the header are blanked, so lines keep their numbers."""
    *above, body = text.split("\n", header.line)
    body = body if len(above) == header.line else ""
    if "#" in body and (rest := _COMMENT.sub("", body)).strip(f"{header.separator}\n "):
        body = rest  # Where every row begins with it, the mark is part of an id.
    if above and len(above[-1]) > len("a,b") and above[-1] in body:
        body = f"{body}\n".replace(f"\n{above[-1]}\n", "\n\n")
    return body


def _find_header(path: str, lines: list[str], columns: Sequence[Column], may_lack_header: bool) -> _Header:
    """The first line that names the required columns. One that is a comment counts only if no other does."""
    required = [column.name for column in columns if column.required]
    best: tuple[list[str], int] = (required, next((n for n, line in enumerate(lines, 1) if line.strip()), 1))
    for number, line in sorted(enumerate(lines, 1), key=lambda entry: entry[1].lstrip().startswith("#")):
        for separator in (*SEPARATORS, SPACES) if may_lack_header else SEPARATORS:
            cells = _header_cells(line, separator, f"{path}, line {number}")
            found = fitting(cells, columns)
            missing = [name for name in required if name not in found]
            if not missing:
                return _Header(number, separator, cells)
            best = min(best, (missing, number), key=lambda candidate: len(candidate[0]))
    if may_lack_header and (header := _no_header(path, lines, required)):
        return header
    missing, number = best
    raise ScenarioError(
        f"the header {lines[number - 1][:80]!r} lacks {', '.join(missing)}. It must name the columns "
        f"{','.join(required)}, separated by commas, semicolons, tabs or bars.",
        place=f"{path}, line {number}",
    )


def _header_cells(line: str, separator: str, place: str) -> list[str]:
    line = re.sub(r"^ *#+ *", "", line)
    if separator == SPACES:
        line = " ".join(re.sub(r"(?<=\S)\s+(?=[(\[])", "", line).split())
    if separator not in line:
        return []
    _check_width(line.count(separator) + 1, place)
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _check_width(width: int, place: str) -> None:
    if width > MOST_COLUMNS:
        message = (
            f"the header has {width:,} columns, and the limit is {MOST_COLUMNS:,}. Remove those not needed."
        )
        raise TooLargeError(message, place=place)


def _no_header(path: str, lines: list[str], names: list[str]) -> _Header | None:
    for above, line in enumerate(lines):
        if re.match(r'\s*"?[0-9.]', line):
            spaced = SPACES if re.search(r"[^\s,]\s+[^\s,a-zA-Z%]", line) else ","
            return _Header(above, next((mark for mark in ";\t|" if mark in line), spaced), names)
        if re.search(r"(?i)(?<![a-z0-9])([kmg]i?b|[a-z]+bytes|bits|packets|pkts)(?![a-z])", line):
            message = (
                f"{line[:60]!r} seems to give a unit. Head the columns 'size' and 'cdf', as in 'size_kB cdf'."
            )
            raise ScenarioError(message, place=f"{path}, line {above + 1}")
    return None
