"""Figures and small tables as text."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from flowmodel.notes import Noted
from flowmodel.units import format_size, format_time
from flowmodel.wording import count

Row = dict[str, Any]
"""A row of a table as JSON data, by the names of its columns."""
_UNITS: dict[str, Callable[[float], str]] = {
    "_s": format_time,
    "_bytes": format_size,
    "_gbs": "{:.4g} GB/s".format,
    "_gbps": "{:.4g} Gb/s".format,
}
_SHARES = ("mfu", "efficiency", "fraction", "share", "goodput")


class TextTable(NamedTuple):
    """Cells that the command line prints and a report shows."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: int = 1
    """The columns of text, which come before those of figures."""


def aligned(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> list[str]:
    """Lines in which the first ``left`` columns are set to the left and the others to the right."""
    cells = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(f"{cell:{'<' if at < left else '>'}{widths[at]}}" for at, cell in enumerate(row)).rstrip()
        for row in cells
    ]


def shortened(lines: Sequence[str], most: int, advice: str = "; --json has them all.") -> list[str]:
    """The first lines, and how many more there are."""
    more = len(lines) - most
    return [*lines[:most], *[f"... and {more:,} more{advice}"] * (more > 0)]


def paragraphs(name: str, *parts: Sequence[str]) -> str:
    """A title and groups of lines, with blank lines between those that are not empty."""
    return "\n\n".join(filter(None, [name, *map("\n".join, parts)]))


def titled(name: str, *lines: str) -> str:
    return "\n".join([name, *lines] if name else lines)


def labelled(texts: Iterable[str], label: str) -> list[str]:
    return [f"{label}: {text}" for text in texts]


def assumed_lines(summary: Noted) -> list[str]:
    """The assumptions that could change the answer, and where the others are."""
    shown = [row["text"] for row in summary["notes"] if row["kind"] == "assumption" and row["matters"]]
    rest = len(summary["assumptions"]) - len(shown)
    others = f"--json lists {count(rest, 'more assumption')}, of less weight here."
    return labelled(shown, "Assumed") + [others] * bool(rest and shown)


def dollars(usd: float | None) -> str:
    return "unknown" if usd is None or math.isnan(usd) else f"{'-' * (usd < 0)}${abs(usd):,.0f}"


def kilowatts(watts: float | None) -> str:
    return "unknown" if watts is None or math.isnan(watts) else f"{watts / 1e3:,.1f} kW"


def json_rows(table: Any) -> list[Row]:
    """A DataFrame's rows as JSON data, with null for what is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def in_unit(key: str, value: float) -> str:
    """A figure in the unit that its key ends in.

    >>> in_unit("step_s", 0.25), in_unit("tokens_per_s", 2e4), in_unit("llama.mfu", 0.41)
    ('250 ms', '20,000', '41.0%')
    """
    if unit := unit_ending(key):
        return _UNITS[unit](value)
    return (
        f"{value:.1%}" if key.endswith(_SHARES) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    )


def unit_ending(key: str) -> str:
    return "" if key.endswith("_per_s") else next((unit for unit in _UNITS if f"_{key}".endswith(unit)), "")
