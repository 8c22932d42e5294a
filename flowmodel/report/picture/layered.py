"""A Clos fabric as rows of tiers, with the nodes of a pod together and, if they are many, merged."""

import numpy as np

from flowmodel.arrays import AnyArray, IntArray, components
from flowmodel.fabric.graph import Fabric
from flowmodel.report.picture.sketch import MOST_ENDPOINTS, Sketch, in_runs, per_mark, renumbered

MOST_IN_ROW = 48
"""The most switches, or whole pods, that a row shows one by one."""
RUNS = 16
"""The marks of a row that has more."""
MOST_NAMED = 16
USUAL_WIDTH = 0.085
"""Of a mark, in a row of width 1."""
LETTERS_IN_ROW = 135
MOST_SERVERS = 32
"""The most that are drawn one by one. Each has a cable to every rail."""


def layered(fabric: Fabric) -> Sketch:
    """The bottom row is the servers, if there are any, so that a rail shows as one leaf of every server."""
    network, unit = fabric.network, _units(fabric)
    row = np.zeros(unit.max() + 1, int)
    row[unit] = renumbered(network.nodes.tier)
    pods = _pods(unit[network.tail[::2]], unit[network.head[::2]], row)
    mark, width, rows = np.zeros(row.size, int), [], []
    at, labels = list[complex](), list[tuple[complex, str]]()
    lowest = MOST_SERVERS if fabric.servers else MOST_ENDPOINTS
    first_node = np.unique(unit, return_index=True)[1]
    for height in range(row.max() + 1):
        members = np.flatnonzero(row == height)
        members = members[np.lexsort([pod[members] for pod in pods])]
        own = _marks([pod[members] for pod in pods[height:]], MOST_IN_ROW if height else lowest)
        mark[members], count = own + len(at), int(own.max()) + 1
        points = (np.arange(count) + 0.5) / count + 1j * height
        at += points.tolist()
        names = [_name(fabric, node, unit[node]) for node in first_node[members[:MOST_NAMED]]]
        letters = max(map(len, names)) + 2 if members.size <= MOST_NAMED else 0
        width += [min(0.86 / count, max(USUAL_WIDTH, letters / LETTERS_IN_ROW))] * count
        tier = network.nodes.tiers[network.nodes.tier[first_node[members[0]]]]
        title = f"{members.size:,} × {'server' if fabric.servers and not height else tier}"
        if fabric.servers and not height and (spare := fabric.servers.spare.size):
            title = f"{members.size - spare:,} × server\n{spare:,} × adapter"
        rows.append((float(height), title + f"\n{per_mark(own, 'to a box')}" * (count < members.size)))
        labels += zip(points.tolist(), names, strict=True) if letters else ()
    points = np.array(at)
    note = "A server's colour is that of its busiest scale-up link." if fabric.servers else ""
    return Sketch(
        mark[unit], points, np.array(width), lambda a, b: _bend(points[a], points[b]), note, labels, rows
    )


def _units(fabric: Fabric) -> IntArray:
    """The network's nodes, with the NICs of one server as one."""
    network, servers = fabric.network, fabric.servers
    unit = np.arange(network.n_nodes)
    if servers:
        unit[: network.n_endpoints] = servers.server_of(servers.owner)
    return renumbered(unit)


def _pods(a: IntArray, b: IntArray, row: IntArray) -> list[IntArray]:
    """For each row from the bottom up, the parts into which the fabric falls without the rows above it."""
    pods, upper = [np.arange(row.size)], np.maximum(row[a], row[b])
    upper[row[a] == row[b]] = -1
    for height in range(1, row.max() + 1):
        below, cables = pods[-1], upper == height
        pods.append(components(row.size, below[a[cables]], below[b[cables]])[below])
    return pods


def _marks(pods: list[IntArray], most: int) -> IntArray:
    """A mark for each of a row's nodes, in order: its own, or one for a run of the smallest pods that fit."""
    finer = np.arange(pods[0].size)
    if finer.size <= most:
        return finer
    for pod in pods:
        rank = np.cumsum(np.diff(pod, prepend=pod[0]) != 0)
        if (count := int(rank[-1]) + 1) <= MOST_IN_ROW:
            within = finer - finer[np.searchsorted(rank, rank)]
            return renumbered(rank * RUNS + in_runs(within, max(1, RUNS // count)))
        finer = rank
    return in_runs(finer, RUNS)


def _name(fabric: Fabric, node: int, unit: int) -> str:
    servers = fabric.servers
    if servers and unit < servers.count:
        return servers.name(unit)
    return fabric.network.nodes.name(node)


def _bend(a: AnyArray, b: AnyArray) -> AnyArray:
    """Straight between rows, and an arch within one."""
    return (a + b) / 2 + 1j * (a.imag == b.imag) * (0.35 + 0.5 * np.abs(a - b))
