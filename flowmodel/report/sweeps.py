"""Plots of sweeps and of searches for a design."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, FuncFormatter, NullLocator

from flowmodel.errors import ScenarioError, check_choice
from flowmodel.report.choices import cost_against_time, design_choices, height, sweep_choices
from flowmodel.report.style import WIDE_RANGE, axes, literal, money
from flowmodel.studies.sweeps.ranking import rank
from flowmodel.studies.sweeps.table import numeric_twin, swept_keys

if TYPE_CHECKING:
    from flowmodel.studies.design.result import Designs

MOST_TICKS = 12
MOST_LINES = 12
MOST_CELLS_LABELLED = 150
LONGEST_LABEL = 90
_UNITS = {"_s": "s", "_w": "W", "_usd": "$", "_bytes": "B", "_m": "m"}


def _literal(text: Any) -> str:
    return literal(text, LONGEST_LABEL)


def _unit(column: str) -> tuple[str, Any]:
    """A column's name without its unit, and a formatter that shows the unit."""
    for suffix, unit in _UNITS.items():
        if column.endswith(suffix):
            formatter = EngFormatter(unit, usetex=False)
            return column.removesuffix(suffix), (
                money if unit == "$" else lambda value, _=None, show=formatter: show(float(f"{value:.3g}"))
            )
    return column, lambda value, _=None: f"{value:.4g}"


def _keys(table: pd.DataFrame, metric: str, *chosen: str | None) -> list[str]:
    """The chosen keys, with the first unused ones in place of None, and then the keys that are left."""
    check_choice(metric, list(table.select_dtypes("number")), "metric")
    if table[metric].isna().all():
        raise ScenarioError(f"no point has a {metric}. See the 'error' and 'warnings' columns.")
    keys = swept_keys(table)
    for key in filter(None, chosen):
        check_choice(key, keys)
    spare = [key for key in keys if key not in (*chosen, "seed") and table[key].nunique(dropna=False) > 1]
    fallback = [key for key in keys if key not in (*chosen, *spare)]
    if chosen.count(None) > len(spare) + len(fallback):
        raise ScenarioError(f"this plot needs {len(chosen)} swept keys, but there is only {', '.join(keys)}.")
    used = [key or (spare or fallback).pop(0) for key in chosen]
    return used + [key for key in spare if not _follows(table, key, used)]


def _follows(table: pd.DataFrame, key: str, others: list[str]) -> bool:
    """Whether a key is zipped with the others."""
    return len(table[[key, *others]].drop_duplicates()) == len(table[others].drop_duplicates())


def sweep(
    table: pd.DataFrame, x: str | None = None, metric: str = "makespan_s", ax: Axes | None = None
) -> Axes:
    """A metric against a swept key, the first by default, with a line for each combination of the other keys.

    The line is the mean over seeds, and the band or the bars run from the least to the most.
    """
    (x, *others), ax = _keys(table, metric, x), axes(ax, 7, 4.5)
    along = table[numeric_twin(table, x)]
    numeric = along.dtype.kind in "iuf"
    place = along if numeric else pd.Series(pd.factorize(along, use_na_sentinel=False)[0], table.index)
    lines = list(table.groupby(others, sort=False, dropna=False)) if others else [((), table)]
    for number, (values, rows) in enumerate(lines):
        low, mean, high = (rows[metric].groupby(place).agg(how) for how in ("min", "mean", "max"))
        name = _literal(", ".join(map(str, values)))
        if numeric:
            (line,) = ax.plot(mean.index, mean, marker="o", markersize=4, label=name)
            ax.fill_between(mean.index, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        else:
            shift = 0.5 * (number - (len(lines) - 1) / 2) / len(lines)
            ax.errorbar(
                mean.index + shift, mean, np.abs([mean - low, high - mean]), fmt="o", capsize=3, label=name
            )
    _label_x(ax, table[x], place, numeric)
    title, formatter = _unit(metric)
    if table[metric].min() > 0 and table[metric].max() > WIDE_RANGE * table[metric].min():
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=min(0, table[metric].min()))
    ax.set(xlabel=_literal(x), ylabel=_literal(title), title=_literal(table.attrs.get("name", "")))
    ax.yaxis.set_major_formatter(formatter)
    ax.grid(alpha=0.3)
    if others and len(lines) <= MOST_LINES:
        ax.legend(title=_literal(", ".join(others)), fontsize="small")
    return ax


def _label_x(ax: Axes, written: pd.Series, place: pd.Series, numeric: bool) -> None:
    ticks = written.groupby(place).first()
    if numeric and ticks.index[0] > 0 and ticks.index[-1] > WIDE_RANGE * ticks.index[0] and len(ticks) > 2:
        steps = np.diff(ticks.index)
        ax.set_xscale("log" if steps[-1] > 2 * steps[0] else "linear")
        ax.xaxis.set_minor_locator(NullLocator())
    ticks = ticks[:: -(-len(ticks) // MOST_TICKS)] if numeric else ticks
    crowded = sum(len(str(tick)) for tick in ticks) > 60
    ax.set_xticks(
        ticks.index, map(_literal, ticks), rotation=30 * crowded, ha="right" if crowded else "center"
    )


def heat_map(
    table: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    metric: str = "makespan_s",
    ax: Axes | None = None,
) -> Axes:
    """A metric's mean over seeds against two swept keys, the first two by default. Failed points are blank."""
    x, y, *others = _keys(table, metric, x, y)
    if others:
        raise ScenarioError(
            f"a heat map has two axes, but {others[0]} varies too. Select the rows with one value of it."
        )
    grid = table.groupby([y, x], sort=False, dropna=False)[metric].mean().unstack()
    grid, ax = grid.reindex(index=table[y].unique(), columns=table[x].unique()), axes(ax, 7, 4.5)
    image = ax.imshow(grid, origin="lower", aspect="auto", cmap="viridis")
    title, formatter = _unit(metric)
    ax.figure.colorbar(image, ax=ax, label=_literal(title), format=FuncFormatter(formatter))
    for axis, labels in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        step = -(-len(labels) // MOST_TICKS)
        axis.set_ticks(range(0, len(labels), step), map(_literal, labels[::step]))
    for (row, column), value in np.ndenumerate(grid.to_numpy()) if grid.size <= MOST_CELLS_LABELLED else ():
        if not np.isnan(value):
            colour = "black" if np.asarray(image.norm(value)) > 0.6 else "white"
            ax.text(column, row, formatter(value), ha="center", va="center", color=colour, fontsize="small")
    ax.set(xlabel=_literal(x), ylabel=_literal(y), title=_literal(table.attrs.get("name", "")))
    return ax


def pareto(found: Designs | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Time against the network's cost, for a search or a sweep, with each time's range.

    The cheapest that is good enough is a star, and those that are faster than every cheaper one are joined and named.
    """
    choices = sweep_choices(rank(found)) if isinstance(found, pd.DataFrame) else design_choices(found)
    return cost_against_time(choices, axes(ax, 10, height(choices)))
