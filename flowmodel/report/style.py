"""What the plots share: axes, colours, units, and names that stay text."""

import re
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from flowmodel.fabric.graph import Fabric

INK, MUTED, FAINT = "#1f2933", "#616e7c", "#d5dbe1"
SERIES = ("#2f6db5", "#e08a1e", "#2f9470", "#b8433f", "#7b5cb0", "#3aa7bd", "#8c6d46", "#c765a5")
_LOADS = {0: "#d9e0e7", 0.12: "#8db4dd", 0.33: "#4fb0a5", 0.56: "#ecc94b", 0.78: "#e8833a", 1: "#a81f2d"}
LOAD = LinearSegmentedColormap.from_list("load", list(_LOADS.items()))
LONGEST_NAME = 44
WIDE_RANGE = 30
"""An axis whose values span more than this factor is logarithmic."""
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def axes(ax: Axes | None, width: float = 8, height: float = 3.5) -> Axes:
    """``ax``, or the axes of a new pyplot figure of this many inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(name: Any, longest: int = LONGEST_NAME) -> str:
    """A name that matplotlib shows as it is: not as mathematics, nor hidden from a legend by an underscore.

    A long one loses its middle.
    """
    text = _UNPRINTABLE.sub(" ", str(name))
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text.replace("$", r"\$")


def link_label(fabric: Fabric, link: int) -> str:
    """A link's name in a plot, which tells it from any parallel one."""
    index = fabric.cable_index(link // 2)
    return f"{fabric.port_name(link)} → {fabric.port_name(link ^ 1)}" + f" #{index}" * bool(index)


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit in which to show times up to this one, and how many of it make a second."""
    return ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)


def time_axis(ax: Axes, makespan: float) -> float:
    """Make x the time of a run, and give its units per second."""
    unit, scale = time_unit(makespan)
    ax.set(xlabel=f"Time ({unit})", xlim=(0, makespan * scale or 1))
    return scale


def money(usd: float, _: Any = None) -> str:
    scale, letter = next(
        (pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(usd) >= pair[0]), (1, "")
    )
    return literal(f"${usd / scale:.4g}{letter}")


def percent(share: float) -> str:
    """A share in whole percent, which is 0 or 100 only if it is just that.

    >>> [percent(share) for share in (0, 0.001, 0.5, 0.999, 1)]
    ['0%', '<1%', '50%', '>99%', '100%']
    """
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], longest: int = LONGEST_NAME) -> None:
    """A legend to the right of the axes."""
    labels = [literal(name, longest) for name in names]
    ax.legend(handles, labels, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def say(ax: Axes, text: str) -> Axes:
    """Write why there is nothing to draw."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=MUTED)
    ax.set_yticks([])
    return ax
