"""A sweep's tidy table, and its spread over seeds."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from flowmodel.errors import check_choice
from flowmodel.notes import Kind, Note, Noted, Notes, noted, notes_in
from flowmodel.studies.sweeps.grid import Grid
from flowmodel.studies.sweeps.point import Record
from flowmodel.studies.sweeps.values import SUFFIXES, columns_of

FIGURES = ("makespan_s", "cost_usd", "power_w")
"""The columns that are always there, after the swept keys."""
WORDS = ("range_cause",)
"""The columns of text that a point may leave empty."""
MOST_NOTES = 20
_UNITS = [suffix for suffix, _ in SUFFIXES.values()]


def tabulate(grid: Grid, records: Iterable[Record]) -> pd.DataFrame:
    """A row per point, from the records in the grid's order."""
    picks = np.unravel_index(np.arange(grid.size), grid.shape)
    swept = {
        name: pd.Series(column).take(pick).reset_index(drop=True)
        for axis, pick in zip(grid.axes, picks, strict=True)
        for key, values in axis.columns.items()
        for name, column in columns_of(key, values).items()
    }
    figures = {name: np.full(grid.size, np.nan) for name in FIGURES}
    words: dict[str, list[str | None]] = {"error": [], "warnings": [], "point": []}
    counts: dict[Kind, Counter[Note]] = {"assumption": Counter(), "warning": Counter()}
    mattered = set[Note]()
    for row, record in enumerate(records):
        for name, value in record.get("figures", {}).items():
            if name not in figures:
                figures[name] = np.full(
                    grid.size, None if isinstance(value, str) or name in WORDS else np.nan
                )
            figures[name][row] = value
        for note in (Note(**each) for each in record.get("notes", ())):
            if note in counts[note.kind] or len(counts[note.kind]) < MOST_NOTES:
                counts[note.kind][note] += 1
                mattered.update([note] * note.matters)
        words["error"].append(record.get("error"))
        words["warnings"].append(" ".join(record.get("warnings", ())) or None)
        words["point"].append(record.get("point"))
    table = pd.DataFrame(
        swept | figures | {name: pd.Series(column, dtype=object) for name, column in words.items()}
    )

    def counted(note: Note, count: int) -> Note:
        some = f" ({count:,} of {grid.size:,} points)" * (count < grid.size)
        return note.but(text=note + some, matters=note in mattered)

    table.attrs |= noted(Notes(*([counted(*each) for each in own.items()] for own in counts.values())))
    return table


def sweep_notes(table: pd.DataFrame) -> Noted:
    """A warning if points failed, and then the points' own notes."""
    errors = table["error"].dropna()
    failed = [f"{errors.size:,} of {len(table):,} points failed. The first: {first}" for first in errors[:1]]
    return noted(Notes(warnings=[Note("points-failed", text) for text in failed]), notes_in(table.attrs))


def swept_keys(table: pd.DataFrame) -> list[str]:
    """The swept keys of a sweep's table, without their numeric twins."""
    leading = list(table.columns[: list(table.columns).index("makespan_s")])
    return [name for name in leading if not any(name == key + unit for key in leading for unit in _UNITS)]


def numeric_twin(table: pd.DataFrame, key: str) -> str:
    """The column that holds a swept quantity as numbers, or else the key itself."""
    return next((key + unit for unit in _UNITS if key + unit in table), key)


def over_seeds(table: pd.DataFrame) -> Any:
    """The table's rows, grouped so that those of a group differ only in their seed."""
    keys = [key for key in swept_keys(table) if key != "seed"]
    names = list(dict.fromkeys(name for key in keys for name in (key, numeric_twin(table, key))))
    return table.groupby(names or np.zeros(len(table), int), sort=False, dropna=False)


def spread(table: pd.DataFrame, metric: str = "makespan_s") -> pd.DataFrame:
    """A row per combination of the swept keys other than ``seed``, with the metric's spread over the seeds.

    ``seeds`` counts the points that have the metric, and ``failed`` those with an error.
    """
    check_choice(metric, list(table.select_dtypes("number")), "metric")
    statistics = {f"{name}_{metric}": (metric, name) for name in ("mean", "std", "min", "max")}
    costs = {name: (name, "mean") for name in FIGURES[1:] if name != metric}
    summary = over_seeds(table).agg(seeds=(metric, "count"), failed=("error", "count"), **statistics, **costs)
    return summary.reset_index(drop=summary.index.names == [None])
