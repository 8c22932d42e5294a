"""Write a table as CSV or as Parquet."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flowmodel.errors import check_choice

if TYPE_CHECKING:
    import pandas as pd

FORMATS = ("csv", "parquet")
ROWS_AT_ONCE = 2**17
"""The rows whose text is in memory together."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet would run a cell that begins with one of these."""
PLAIN_DECIMALS = 1e-4, 1e10
"""Between these, Arrow and Python both write a number without an exponent."""

_NOT_TEXT = ("boolean", "integer", "floating", "mixed-integer-float")
"""What pandas infers for a column of objects that Parquet can hold as booleans or numbers."""


def output_paths(folder: str | Path, names: Iterable[str], format: str = "csv") -> list[Path]:
    """Where the files of an output go when its tables, which are named as CSV, are written in this format.

    >>> [path.name for path in output_paths("out", ["summary.json", "flows.csv"], "parquet")]
    ['summary.json', 'flows.parquet']
    """
    check_choice(format, FORMATS, "format")
    paths = (Path(folder, name) for name in names)
    return [path.with_suffix(f".{format}") if path.suffix == ".csv" else path for path in paths]


def write_parquet(table: pd.DataFrame, path: Path) -> None:
    """A column that is not all numbers, or all true and false, is stored as text."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pandas.api.types import infer_dtype

    def typed(column: pd.Series) -> Any:
        if column.dtype.kind != "O" or infer_dtype(column) in _NOT_TEXT:
            with suppress(OverflowError):  # which an integer of more than 64 bits raises
                return pa.array(column)
        return _text(column)

    with path.open("wb") as file:
        pq.write_table(pa.table([typed(column) for _, column in table.items()], list(map(str, table))), file)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """The text that pandas would write, with an apostrophe before any that a spreadsheet would run as a formula.

    Arrow makes it a column at a time, which is several times as fast.
    """
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    headings = _cells(pd.Series(table.columns, dtype=object)).to_pylist()
    with path.open("wb") as file:
        file.write(f"{','.join(headings)}\n".encode())
        for first in range(0, len(table), ROWS_AT_ONCE):
            cells = [_cells(column) for _, column in table.iloc[first : first + ROWS_AT_ONCE].items()]
            lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
            lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # a blank line would be no row
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            file.write(b"\n")


def _cells(column: pd.Series) -> Any:
    """A column as it stands in a CSV file, with nulls where it is empty."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if column.dtype.kind in "iu":
        return pa.array(column).cast(pa.string())
    if column.dtype == float:
        return _decimals(column.to_numpy())
    coded = _text(column, is_escaped=True).dictionary_encode()
    words = coded.dictionary
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(words, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(words, '[,"\r\n]'), quoted, words).take(coded.indices)


def _text(column: pd.Series, is_escaped: bool = False) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc
    from pandas.api.types import infer_dtype

    if infer_dtype(column) == "string":
        words = pa.chunked_array([pa.array(column, pa.string())]).combine_chunks()
        is_text = True
    else:
        words = pa.array(list(map(str, column)), pa.string(), mask=column.isna().to_numpy())
        is_text = pa.array([isinstance(cell, str) for cell in column], pa.bool_())
    if not is_escaped:
        return words
    is_formula = pc.and_(pc.is_in(pc.utf8_slice_codeunits(words, 0, 1), pa.array(FORMULA_STARTS)), is_text)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", words, ""), words)


def _decimals(values: np.ndarray) -> Any:
    """Each number as ``repr`` writes it."""
    import pyarrow as pa
    import pyarrow.compute as pc

    size = np.abs(values)
    is_whole = (values == np.rint(values)) & (size < 2**53) & ~np.signbit(values)
    is_plain = (size >= PLAIN_DECIMALS[0]) & (size < PLAIN_DECIMALS[1]) & (values != np.rint(values))
    is_other = ~(is_whole | is_plain | np.isnan(values))
    text = pa.array(values, mask=~is_plain).cast(pa.string())
    whole = pc.binary_join_element_wise(
        pa.array(values[is_whole].astype(np.int64)).cast(pa.string()), ".0", ""
    )
    others = pa.array(list(map(repr, values[is_other].tolist())), pa.string())
    return pc.replace_with_mask(pc.replace_with_mask(text, is_whole, whole), is_other, others)
