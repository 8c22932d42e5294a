"""Read a Parquet file's headings and columns, for the readers of CSV tables."""

from typing import Any

import numpy as np

from flowmodel.errors import ScenarioError, TooLargeError
from flowmodel.formats.common.text import LARGEST_FILE
from flowmodel.formats.csv.cells import BYTES_PER_CELL
from flowmodel.limits import require_memory
from flowmodel.units import format_size

MAGIC = b"PAR1\x15"
"""The format's mark, and the first byte of the page or footer that follows it."""
_INDEX = "__index_level_0__"
"""pandas stores an index that has no name under this one, after the other columns."""


def read_parquet(data: bytes, path: str) -> tuple[list[str], list[Any]]:
    """The headings, and an Arrow array for each."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        about = file.metadata
        if sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups)) > LARGEST_FILE:
            message = (
                f"the table holds more than the limit of {format_size(LARGEST_FILE)}. Give a smaller one."
            )
            raise TooLargeError(message, place=path)
        require_memory(
            about.num_rows * about.num_columns * BYTES_PER_CELL, f"a table of {about.num_rows:,} rows"
        )
        table = file.read(use_threads=False)
        table.validate(full=True)
        table = _with_counted_index(table)
        order = sorted(range(table.num_columns), key=lambda at: table.column_names[at] != _INDEX)
        headings = [table.column_names[at].replace(_INDEX, "").strip() for at in order]
        columns = [table.column(at).combine_chunks() for at in order]
    except ScenarioError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        message = (
            f"the Parquet file is damaged ({str(error).strip()[:100]}). Check that it was written in full."
        )
        raise ScenarioError(message, place=path) from None
    return headings, [one.dictionary_decode() if pa.types.is_dictionary(one.type) else one for one in columns]


def _with_counted_index(table: Any) -> Any:
    """pandas stores an index that counts evenly as its bounds alone. It is a column unless it just counts the rows."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and (index["name"] or (index["start"], index["step"]) != (0, 1)):
            numbers = index["start"] + index["step"] * np.arange(table.num_rows)
            table = table.append_column(str(index["name"] or _INDEX), [numbers])
    return table


def as_csv(data: bytes, path: str) -> str:
    """The CSV file with the same cells."""
    import pandas as pd
    import pyarrow as pa

    headings, columns = read_parquet(data, path)
    try:
        cells = pd.DataFrame({at: as_text(column).to_pandas() for at, column in enumerate(columns)})
    except pa.ArrowException:
        raise ScenarioError("a column holds neither text nor numbers. Remove it.", place=path) from None
    return cells.to_csv(header=headings, index=False, lineterminator="\n")


def as_text(cells: Any) -> Any:
    """A column of any type, as a CSV file would hold it. A list becomes words, and a duration gets its unit."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), " ")
    elif pa.types.is_duration(cells.type):
        cells = pc.binary_join_element_wise(cells.cast(pa.int64()).cast(pa.string()), cells.type.unit, "")
    elif pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    cells = cells.cast(pa.string())
    return cells.fill_null("") if cells.null_count else cells
