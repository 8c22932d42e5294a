"""The map of a tuning."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from flowmodel.report.style import axes
from flowmodel.studies.tuning.text import cell_text
from flowmodel.studies.tuning.tune import Tuning
from flowmodel.units import format_size


def tuning_map(tuning: Tuning, ax: Axes | None = None) -> Axes:
    """The safe Kmin and Kmax in green, darker for a shorter queue, with the pick outlined. Returns the axes."""
    ax = axes(ax, 7, 4.5)
    cells = tuning.summary["map"]
    lows, ratios = (sorted({cell[key] for cell in cells}) for key in ("kmin_bytes", "kmax_over_kmin"))
    length = np.log1p([cell["queue_bytes"] for cell in cells])
    shade = 0.55 - 0.4 * (length - length.min()) / max(np.ptp(length), 1.0)
    for cell, depth in zip(cells, shade, strict=True):
        x, y = ratios.index(cell["kmax_over_kmin"]), lows.index(cell["kmin_bytes"])
        colour = "0.9" if cell["faults"] else colormaps["Greens"](depth)
        ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="white"))
        if cell["pick"]:
            ax.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, fill=False, linewidth=2, zorder=3))
        worse = f"\nworse: {', '.join(cell['faults'])}" if cell["faults"] else ""
        ax.text(x, y, cell_text(cell) + worse, ha="center", va="center", fontsize="small")
    ax.set_xticks(range(len(ratios)), [f"{ratio:g}×" for ratio in ratios])
    ax.set_yticks(range(len(lows)), [format_size(low) for low in lows])
    ax.set(
        xlim=(-0.5, len(ratios) - 0.5), ylim=(-0.5, len(lows) - 0.5), xlabel="Kmax over Kmin", ylabel="Kmin"
    )
    ax.set_title("The safe region: 99th-percentile queue and throughput", fontsize="medium")
    return ax
