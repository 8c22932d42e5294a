"""How load spreads over links, time over flows, and cost over parts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter

from flowmodel.arrays import FloatArray
from flowmodel.report.style import (
    FAINT,
    INK,
    SERIES,
    WIDE_RANGE,
    axes,
    legend,
    literal,
    money,
    say,
    time_unit,
)
from flowmodel.report.timeline import cause_colours, timeline_lanes
from flowmodel.results.result import Result

if TYPE_CHECKING:
    from flowmodel.studies.cost import Costs
    from flowmodel.studies.crosscheck.compare import Crosscheck

POINTS = 300
"""Of a curve, beside those of its tail."""
MOST_PARTS = 12


def utilization(result: Result, ax: Axes | None = None) -> Axes:
    """Each tier's links from the busiest to the idlest. A flat line is an even spread."""
    run, ax = result._run, axes(ax)
    tiers, lines = list(result.summary["tiers"]), []
    for place, name in enumerate(tiers):
        use = run.utilization[run.fabric.alive & run.fabric.in_tier(name)]
        values, share = _curve(-use)
        style: dict[str, Any] = {"color": cause_colours(run)[name], "linewidth": max(1, 2.6 - 0.5 * place)}
        lines += ax.step([0, *share], -np.append(values[0], values), where="pre", clip_on=False, **style)
    ax.set(xlabel="Share of the tier's links, busiest first", ylabel="Use over the run", xlim=(0, 1))
    ax.set_ylim(0, 1.05 * run.utilization.max() or 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(color=FAINT, linewidth=0.6)
    legend(ax, lines, tiers)
    return ax


def completion(result: Result, ax: Axes | None = None) -> Axes:
    """The share of transfers that took at most each time; by item, unless there are many."""
    run, ax = result._run, axes(ax)
    if not run.transfers.size:
        return say(ax, "Nothing was sent")
    took, moves = run.finish - run.start, np.diff(run.row_starts) > 0
    lanes = {name: took[tasks[moves[tasks]]] for name, tasks in timeline_lanes(run) if moves[tasks].any()}
    return _shares_done(ax, lanes if 0 < len(lanes) <= len(SERIES) else {"all items": took[run.transfers]})


def engines(found: Crosscheck, ax: Axes | None = None) -> Axes:
    """From a cross-check, the flows' completion times in each engine."""
    names = [name for name in ("packet", "ode", "flow", "auto") if f"{name}_s" in found.flows]
    return _shares_done(axes(ax), {name: found.flows[f"{name}_s"].to_numpy() for name in names})


def parts(costs: Costs, ax: Axes | None = None) -> Axes:
    """What each type of part of the network costs, dearest first. Estimated prices are paler."""
    priced = [line for line in costs.summary["parts"] if line["usd"] and line["kind"] != "gpu"]
    priced.sort(key=lambda line: -line["usd"])
    bars = [(literal(line["part"], 60), line["usd"], line["estimate"]) for line in priced]
    if len(bars) > MOST_PARTS:
        rest = bars[MOST_PARTS - 1 :]
        bars[MOST_PARTS - 1 :] = [
            (f"{len(rest)} others", sum(bar[1] for bar in rest), any(bar[2] for bar in rest))
        ]
    ax = axes(ax, 8, 1 + 0.3 * len(bars))
    if not bars:
        return say(ax, "No part has a price")
    names, usd, estimated = zip(*bars, strict=True)
    drawn = ax.barh(
        range(len(bars)), usd, 0.65, color=[(SERIES[0], 0.5 if guess else 1) for guess in estimated]
    )
    ax.bar_label(drawn, [money(value) for value in usd], padding=4, fontsize="small", color=INK)
    ax.set_yticks(range(len(bars)), names, fontsize="small")
    ax.set(xlim=(0, 1.15 * max(usd)), ylim=(len(bars) - 0.4, -0.6), xticks=[])
    ax.spines["bottom"].set_visible(False)
    ax.tick_params(length=0)
    return ax


def _curve(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Some of the values in rising order, the ends in most detail, and the share of all up to each."""
    n = values.size
    ends = np.geomspace(1, n, POINTS // 10)
    ranks = np.unique(np.concatenate([np.linspace(1, n, POINTS), ends, n + 1 - ends]).round().astype(int))
    return np.sort(values)[ranks - 1], ranks / n


def _shares_done(ax: Axes, times: Mapping[str, FloatArray]) -> Axes:
    least, most = min(part.min() for part in times.values()), max(part.max() for part in times.values())
    wide = least > 0 and most > WIDE_RANGE * least
    unit, scale = time_unit(most)
    lines = []
    for colour, part in zip(SERIES, times.values(), strict=False):
        values, share = _curve(part if wide else part * scale)
        lines += ax.step([values[0], *values], [0, *share], where="post", color=colour, linewidth=1.6)
    if wide:
        ax.set(xscale="log", xlabel="Completion time")
        ax.xaxis.set(major_formatter=EngFormatter("s"), minor_formatter=NullFormatter())
    else:
        ax.set(xlabel=f"Completion time ({unit})", xlim=(0, 1.05 * most * scale or 1))
    ax.set(ylabel="Transfers done", ylim=(0, 1.03))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(color=FAINT, linewidth=0.6)
    legend(ax, lines, list(times))
    return ax
