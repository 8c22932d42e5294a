"""What ``flowmodel sweep`` prints."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from flowmodel.errors import check_choice
from flowmodel.notes import Noted
from flowmodel.results.text import Row, aligned, dollars, in_unit, json_rows, kilowatts, paragraphs
from flowmodel.studies.sweeps.ranking import NAMES, Ranking, range_cell, rank, time_cells, verdict
from flowmodel.studies.sweeps.table import over_seeds, sweep_notes, swept_keys
from flowmodel.wording import count

MOST_ROWS = 20


class SweepSummary(Noted):
    name: str
    ran: int
    reused: int
    points: int
    failed: int
    metric: str
    winner_holds: bool
    """Whether one point is the fastest over the whole range of its difference from each other one."""
    best: list[Row]
    results: list[Row]


def sweep_summary(table: pd.DataFrame) -> SweepSummary:
    """The table and its counts as JSON data."""
    ranking = rank(table)
    return SweepSummary(
        name=table.attrs["name"],
        ran=table.attrs["ran"],
        reused=table.attrs["reused"],
        points=len(table),
        failed=int(table["error"].count()),
        metric=ranking.metrics[0],
        winner_holds=len(ranking.tied) == 1,
        best=json_rows(ranking.rows.loc[ranking.tied]),
        results=json_rows(table),
        **sweep_notes(table),
    )


def sweep_text(table: pd.DataFrame, shown: Sequence[str] = ()) -> str:
    """The verdict, a line for each combination (all in order if they are few, else the fastest) and the counts.

    ``shown`` names more columns, each of which is given as its mean over the seeds.
    """
    keys, seeded = [key for key in swept_keys(table) if key != "seed"], "seed" in table
    ranking, about = rank(table), table.attrs
    rows, (first, *others) = ranking.rows, (NAMES[metric] for metric in ranking.metrics)
    if "queues_noise" in table:
        shown = list(dict.fromkeys(["queues_added_s", *shown]))
    for name in shown:
        check_choice(name, list(table.select_dtypes("number")), "--show")
    means = [over_seeds(table)[name].mean().to_numpy() for name in shown]
    counts = f"{about['ran']:,} ran, {about['reused']:,} reused, {table['error'].count():,} failed"
    lines = []
    if len(rows) > MOST_ROWS:
        lines.append(f"The {MOST_ROWS} fastest of {len(rows):,}:")
        rows = rows.loc[ranking.order[:MOST_ROWS]]
    ranged = "range_cause" in rows and bool(rows["range_cause"].notna().any())
    header = [
        *keys,
        *([f"mean {first}", "least", "most", *others, "seeds"] if seeded else [first, *others]),
        *["range"] * ranged,
        "cost",
        "power",
        *shown,
    ]
    cells = (
        [
            *_cells(ranking, row, keys, seeded, ranged),
            *(
                "" if pd.isna(mean[at]) else in_unit(name, mean[at])
                for name, mean in zip(shown, means, strict=True)
            ),
        ]
        for at, row in zip(rows.index, json_rows(rows), strict=True)
    )
    return paragraphs(
        "\n".join(filter(None, [about["name"], verdict(ranking, keys)])),
        lines + aligned(header, cells, len(keys)),
        [f"{count(len(table), 'point')}: {counts}."],
    )


def _cells(ranking: Ranking, row: Row, keys: list[str], seeded: bool, ranged: bool) -> list[Any]:
    prices = [dollars(row["cost_usd"]), kilowatts(row["power_w"])] if row["seeds"] else ["", ""]
    times = [
        *time_cells(ranking, row, seeded),
        *[row["seeds"]] * seeded,
        *([range_cell(row)] if ranged else []),
    ]
    return [*(row[key] for key in keys), *times, *prices]
