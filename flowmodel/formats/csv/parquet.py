"""Read a Parquet file's headings and columns, for the readers of CSV tables."""

from typing import Any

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
        order = sorted(range(table.num_columns), key=lambda at: table.column_names[at] != _INDEX)
        headings = [table.column_names[at].replace(_INDEX, "").strip() for at in order]
        columns = [table.column(at).combine_chunks() for at in order]
    except (pa.ArrowException, OSError, UnicodeError) as error:
        message = (
            f"the Parquet file is damaged ({str(error).strip()[:100]}). Check that it was written in full."
        )
        raise ScenarioError(message, place=path) from None
    return headings, [one.dictionary_decode() if pa.types.is_dictionary(one.type) else one for one in columns]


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
