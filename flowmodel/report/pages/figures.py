"""Tables of what items report of themselves, whatever their kind."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from numbers import Real
from typing import Any

from flowmodel.report.page import Block, Grid, Text, table
from flowmodel.results.result import Result
from flowmodel.results.summary.figures import operation_times
from flowmodel.results.text import in_unit, unit_ending
from flowmodel.units import format_time

MOST_COLUMNS = 6
"""Of figures. A kind that has more shows only its first items, each as a grid."""
MOST_GRIDS = 3
MOST_ITEMS = 20
_SPELLING = {
    word.lower(): word for word in ("GPU", "GPUs", "MFU", "TP", "CP", "EP", "PP", "DP", "TTFT", "TPOT", "KV")
}


def figure_tables(result: Result) -> Iterator[Block]:
    """When each item ran, and for each kind that has figures of its own, those."""
    operations, own = result._run.workload.operations, result.summary["operations"]
    times = zip(operations, *operation_times(result._run), strict=True)
    rows = ((op.name, op.kind, *map(format_time, (start, end, end - start))) for op, start, end in times)
    yield table(("Item", "Kind", "Start", "Finish", "Took"), rows, left=2, most=MOST_ITEMS)
    kinds = defaultdict[str, dict[str, Mapping[str, Any]]](dict)
    for op in operations:
        if own.get(op.name):
            kinds[op.kind][op.name] = own[op.name]
    for kind, items in kinds.items():
        if len(dict(_cells(next(iter(items.values()))))) <= MOST_COLUMNS:
            yield _across(kind, items)
            continue
        for name, figures in islice(items.items(), MOST_GRIDS):
            yield from _grid(name, figures)
        if len(items) > MOST_GRIDS:
            yield Text(f"--json has the figures of the other {len(items) - MOST_GRIDS:,} {kind} items.")


def _grid(name: str, figures: Mapping[str, Any]) -> Iterator[Block]:
    """The plain figures side by side, and then a table for each that holds rows of its own."""
    nested = {
        key: rows
        for key, rows in figures.items()
        if rows and isinstance(rows, Mapping) and all(isinstance(row, Mapping) for row in rows.values())
    }
    yield Grid(name, list(_cells({key: value for key, value in figures.items() if key not in nested})))
    yield from (
        _across(key, {_SPELLING.get(row) or row: cells for row, cells in rows.items()})
        for key, rows in nested.items()
    )


def _across(title: str, items: Mapping[str, Mapping[str, Any]]) -> Block:
    rows = {name: dict(_cells(figures)) for name, figures in items.items()}
    labels = list(dict.fromkeys(label for cells in rows.values() for label in cells))
    return table(
        (title, *labels),
        ((name, *(cells.get(label, "") for label in labels)) for name, cells in rows.items()),
        most=MOST_ITEMS,
    )


def _cells(figures: Mapping[str, Any], prefix: str = "", unit: str = "") -> Iterator[tuple[str, str]]:
    """Each figure's label and text. A key's ending is its unit, and that of any figures under it."""
    for key, value in figures.items():
        words = (key.removesuffix(unit_ending(key)) or key).split("_")
        label = prefix + " ".join(_SPELLING.get(word, word) for word in words)
        if isinstance(value, Mapping):
            yield from _cells(value, f"{label}: ", unit_ending(key) or unit)
        elif isinstance(value, bool | str):
            yield label, str(value)
        elif isinstance(value, Real):
            yield label, in_unit(key if unit_ending(key) else key + unit, float(value))
