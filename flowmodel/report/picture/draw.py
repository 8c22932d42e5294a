"""Draw a fabric, coloured by load."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PatchCollection, PathCollection
from matplotlib.colors import Normalize
from matplotlib.patches import Circle, Rectangle
from matplotlib.path import Path
from matplotlib.ticker import PercentFormatter

from flowmodel.arrays import AnyArray, FloatArray
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import Grid
from flowmodel.report.picture.direct import grid, ring
from flowmodel.report.picture.layered import LETTERS_IN_ROW, layered
from flowmodel.report.picture.sketch import Sketch
from flowmodel.report.style import INK, LOAD, MUTED, axes, literal
from flowmodel.results.result import Result
from flowmodel.wording import count

BOX_HEIGHT = 0.045
"""Of the picture's."""
MOST_CROSSES = 64


def fabric(result: Result, ax: Axes | None = None) -> Axes:
    """The fabric, with each cable coloured by its use over the run, in its busier direction.

    In a large fabric, a mark stands for a group of nodes and a line for the busiest cable between two groups.
    """
    run, ax = result._run, axes(ax, 9, 5)
    sketch, scale = sketch_of(result), ScalarMappable(Normalize(0, 1), LOAD)
    load, failed = _between_marks(run.fabric.network, run.utilization, sketch)
    inside = np.maximum(load.diagonal(), _scale_up_load(run.fabric, run.utilization, sketch))
    notes = [sketch.note, _draw_cables(ax, sketch, load, failed, scale)]
    _draw_marks(ax, sketch, inside, run.fabric.network.n_endpoints, scale)
    _draw_labels(ax, sketch, inside, scale)
    _frame(ax, sketch, " ".join(filter(None, notes)))
    bar = ax.figure.colorbar(
        scale, ax=ax, label="Use over the run", format=PercentFormatter(1), shrink=0.8, aspect=28, pad=0.02
    )
    bar.outline.set_visible(False)
    return ax


def sketch_of(result: Result) -> Sketch:
    """Rows of tiers, unless most switches are peers that are cabled to one another."""
    run, network = result._run, result._run.fabric.network
    layout = network.layout
    if isinstance(layout, Grid) and len(layout.dims) > 1 and layout.n_routers == network.n_switches:
        busy = {name: run.utilization[run.fabric.in_tier(name)].max() for name in result.summary["tiers"]}
        return grid(network, layout, busy)
    tier, inner = network.nodes.tier, network.between_switches
    peers = np.count_nonzero(inner & (tier[network.tail] == tier[network.head]))
    is_direct = network.n_switches > 2 and (2 * peers > inner.sum() or "global" in network.tiers)
    return ring(network) if is_direct else layered(result._run.fabric)


def _between_marks(network: Fabric, utilization: FloatArray, sketch: Sketch) -> tuple[FloatArray, AnyArray]:
    """For each two marks, the lower first: the use of the busiest link or -1, and whether a cable has failed."""
    n, a, b = sketch.at.size, sketch.mark[network.tail[::2]], sketch.mark[network.head[::2]]
    pair, alive = np.minimum(a, b) * n + np.maximum(a, b), network.alive[::2]
    use = np.maximum(utilization[: network.n_links : 2], utilization[1 : network.n_links : 2])
    load = np.full(n * n, -1.0)
    np.maximum.at(load, pair[alive], use[alive])
    return load.reshape(n, n), np.bincount(pair[~alive], minlength=n * n).reshape(n, n)


def _scale_up_load(fabric: Fabric, utilization: FloatArray, sketch: Sketch) -> FloatArray:
    """For each mark, the use of the busiest link inside its servers, or -1."""
    load = np.full(sketch.at.size, -1.0)
    if (servers := fabric.servers) and fabric.n_links > servers.first_link:
        busiest = np.maximum.reduceat(
            np.append(utilization[servers.first_link :], 0), 2 * servers.first_cable[:-1]
        )
        np.maximum.at(load, sketch.mark[servers.nic.ravel()], busiest.repeat(servers.nics))
    return load


def _xy(points: AnyArray) -> FloatArray:
    return np.stack([points.real, points.imag], axis=-1)


def _draw_cables(ax: Axes, sketch: Sketch, load: FloatArray, failed: AnyArray, scale: ScalarMappable) -> str:
    """The busiest are drawn last and widest. Returns what to say of failures."""
    a, b = np.nonzero(np.triu((load >= 0) | (failed > 0), 1))
    order = np.argsort(load[a, b], kind="stable")
    a, b = a[order], b[order]
    use, control = load[a, b], sketch.bend(a, b)
    edge = 0.5j * BOX_HEIGHT * len(sketch.rows) * np.sign((sketch.at[b] - sketch.at[a]).imag)
    curves = _xy(np.column_stack([sketch.at[a] + edge, control, sketch.at[b] - edge]))
    paths: Any = np.empty(a.size, object)
    paths[:] = [Path(curve, [Path.MOVETO, Path.CURVE3, Path.CURVE3]) for curve in curves]
    layer = (sketch.at[a] + sketch.at[b]).imag.astype(int) if sketch.rows else np.zeros(a.size, int)
    works, width = use >= 0, np.clip(14 / np.sqrt(np.bincount(layer)[layer]), 0.35, 2.2)
    widths = width[works] * (0.6 + 0.6 * np.minimum(scale.norm(use[works]), 1))
    ax.add_collection(
        PathCollection(paths[~works], facecolors="none", edgecolors=MUTED, linestyles=":", linewidths=0.8)
    )
    colours = scale.to_rgba(use[works])
    ax.add_collection(
        PathCollection(paths[works], facecolors="none", edgecolors=colours, linewidths=widths, gid="cables")
    )
    if not failed.any():
        return ""
    # Off the middle, where the cables of a Clos fabric cross one another.
    spots = (0.49 * sketch.at[a] + 0.42 * control + 0.09 * sketch.at[b])[failed[a, b] > 0]
    spots = np.concatenate([spots, sketch.at[failed.diagonal() > 0]])
    if spots.size > MOST_CROSSES:
        return f"{failed.sum():,} cables have failed."
    ax.scatter(spots.real, spots.imag, marker="x", color=INK, s=30, linewidths=1.4, zorder=5, gid="failed")
    return f"× marks {count(failed.sum(), 'failed cable')}."


def _draw_marks(
    ax: Axes, sketch: Sketch, inside: FloatArray, n_endpoints: int, scale: ScalarMappable
) -> None:
    is_endpoint = np.bincount(sketch.mark[:n_endpoints], minlength=sketch.at.size) > 0
    shapes: list[Any] = []
    for point, width, square in zip(sketch.at, sketch.width, is_endpoint, strict=True):
        height = BOX_HEIGHT * len(sketch.rows) or width
        box = Rectangle((point.real - width / 2, point.imag - height / 2), width, height)
        shapes.append(box if square or sketch.rows else Circle((point.real, point.imag), width / 2))
    fill = np.where(inside[:, None] < 0, 1.0, scale.to_rgba(inside))
    ax.add_collection(
        PatchCollection(shapes, facecolors=fill, edgecolors=MUTED, linewidths=0.6, zorder=3, gid="nodes")
    )


def _draw_labels(ax: Axes, sketch: Sketch, inside: FloatArray, scale: ScalarMappable) -> None:
    for point, name in sketch.labels:
        x, y = point.real, point.imag
        if sketch.rows:
            mark = np.abs(sketch.at - point).argmin()
            text = literal(name, max(7, int(LETTERS_IN_ROW * sketch.width[mark])))
            colour = "white" if inside[mark] > 0.7 else INK
            ax.text(x, y, text, fontsize=6.5, ha="center", va="center", color=colour, zorder=4)
        else:
            side = "left" if x > 0.2 else "right" if x < -0.2 else "center"
            ax.text(x, y, literal(name, 20), fontsize=7, ha=side, va="center", color=MUTED)


def _frame(ax: Axes, sketch: Sketch, note: str) -> None:
    ax.spines[:].set_visible(False)
    ax.set_xticks([])
    ax.set_yticks([height for height, _ in sketch.rows], [name for _, name in sketch.rows], fontsize="small")
    ax.tick_params(length=0)
    ax.set_xlabel(textwrap.fill(note, 110), fontsize="small", color=MUTED)
    ax.update_datalim([(point.real * 1.05, point.imag * 1.02) for point, _ in sketch.labels])
    ax.margins(0.03)
    ax.autoscale_view()
    if sketch.rows:
        ax.set_xlim(-0.01, 1.01)
    else:
        ax.set_aspect("equal", adjustable="datalim")
