"""A direct network as a grid, or as a ring of its routers or groups."""

import math

import numpy as np

from flowmodel.arrays import AnyArray, IntArray, components
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import Grid
from flowmodel.fabric.topologies.sites import LONG_HAUL
from flowmodel.report.picture.sketch import MOST_ENDPOINTS, Sketch, in_runs, per_mark, renumbered

MOST_ON_RING = 80
MOST_ON_SIDE = 16
MOST_IN_DEPTH = 128
"""The most routers of a three-dimensional grid that are drawn one by one."""
MOST_NAMED = 40
BETWEEN_GROUPS = ("global", LONG_HAUL)
DEPTH = 0.8 + 0.62j
"""Where the third dimension leads, in cells."""


def ring(network: Fabric) -> Sketch:
    """Cables between groups are chords. Those within a group arch inwards, or colour the group's mark."""
    n, group = network.n_endpoints, _groups(network)
    order = np.argsort(np.argsort(group, kind="stable"))
    each, grouped = group.size <= MOST_ON_RING, 0 < group.max() < group.size - 1
    own = order if each else in_runs(group if grouped else order, MOST_ON_RING if grouped else MOST_NAMED)
    count = int(own.max()) + 1
    group_of = np.zeros(count, int)
    group_of[own] = group if each and grouped else 0
    slots = count + (group.max() + 1) * (each and grouped)
    angle = np.pi / 2 - 2 * np.pi * (np.arange(count) + group_of) / slots
    host, hub, offset = _endpoints(network, own, n <= MOST_ENDPOINTS)
    step = min(2 * np.pi / slots, 0.6)
    at = np.concatenate([np.exp(1j * angle), 1.16 * np.exp(1j * (angle[hub] + offset * step))])
    small = min(0.55 * step * count / hub.size, 0.045)
    width = np.repeat([min(0.7 * step, 0.11), small], [count, hub.size])

    def bend(a: IntArray, b: IntArray) -> AnyArray:
        pull = np.where(np.maximum(a, b) < count, 0.88 - 0.25 * np.abs(at[a] - at[b]), 1)
        return (at[a] + at[b]) / 2 * pull

    labels: list[tuple[complex, str]] = []
    if each and not grouped and count <= MOST_NAMED:
        names = network.nodes.names
        labels = [(1.25 * at[mark], names[n + switch]) for switch, mark in enumerate(own)]
    elif grouped and (each or count == group.max() + 1):
        middle = np.bincount(group, angle[own]) / np.bincount(group)
        shown = range(0, middle.size, -(-middle.size // (MOST_NAMED // 2)))
        labels = [(1.25 * np.exp(1j * middle[number]), f"group {number}") for number in shown]
    whole = f"{group.size:,} switches" + f" in {group.max() + 1:,} groups" * bool(grouped)
    merged = (
        "" if each else f" A circle is {per_mark(own, 'switches')}, coloured by the busiest link among them."
    )
    note = f"{whole}, with their {n:,} endpoints outside.{merged}"
    return Sketch(np.concatenate([count + host, own]), at, width, bend, note, labels)


def grid(network: Fabric, layout: Grid, busy: dict[str, float]) -> Sketch:
    """Seen along all but two dimensions, those with the busiest links. A small cube is drawn whole."""
    dims, n = layout.dims, network.n_endpoints
    place = layout.coordinates(np.arange(layout.n_routers))
    whole = len(dims) == 3 and layout.n_routers <= MOST_IN_DEPTH and max(dims) <= MOST_ON_SIDE
    ranked = sorted(range(len(dims)), key=lambda axis: -round(busy.get(f"dim{axis}", -1), 6))
    shown = sorted(ranked[: 2 + whole])
    cells = [in_runs(place[:, axis], MOST_ON_SIDE) for axis in shown]
    sides = [int(cell.max()) + 1 for cell in cells]
    own, count = np.ravel_multi_index(cells, sides), math.prod(sides)
    depth = sides[2] if whole else 1
    cell = np.column_stack(np.unravel_index(np.arange(count), sides))
    points = cell @ np.array([1, 1j, DEPTH / depth][: len(sides)])
    host, hub, _ = _endpoints(network, own, False)
    size = 0.3 / depth**0.7
    at = np.concatenate([points, points[hub] + size * (0.85 - 0.85j)])

    def bend(a: IntArray, b: IntArray) -> AnyArray:
        steps = np.abs(cell[a % count] - cell[b % count]).sum(axis=1) * (np.maximum(a, b) < count)
        way = at[b] - at[a]
        return (at[a] + at[b]) / 2 + 1j * np.sign(way) * (steps > 1) * size * (1.2 + 1.6 * steps / max(sides))

    ways = ", ".join(
        f"dim{axis} {way}" for axis, way in zip(shown, ("across", "up", "in depth"), strict=False)
    )
    merged = f" A circle is {per_mark(own, 'routers')}, coloured by the busiest link among them."
    note = f"{' × '.join(map(str, dims))} routers: {ways}. Squares are their {n:,} endpoints."
    width = np.repeat([size, size / 2], [count, hub.size])
    return Sketch(np.concatenate([count + host, own]), at, width, bend, note + merged * (count < own.size))


def _groups(network: Fabric) -> IntArray:
    """Each switch's group: what hangs together without the global cables."""
    far = np.isin(network.tiers, BETWEEN_GROUPS)[network.tier]
    near, n = network.between_switches & ~far, network.n_endpoints
    return components(network.n_switches, network.tail[near] - n, network.head[near] - n)


def _endpoints(network: Fabric, own: IntArray, singly: bool) -> tuple[IntArray, IntArray, AnyArray]:
    """Each endpoint's mark; and for each of those, its switches' mark and its place there, from -0.5 to 0.5."""
    n = network.n_endpoints
    up = (network.tail < n) & (network.head >= n)
    hub = np.zeros(n, int)
    hub[network.tail[up]] = own[network.head[up] - n]
    mark = np.argsort(np.argsort(hub, kind="stable")) if singly else renumbered(hub)
    hubs = np.zeros(mark.max() + 1, int)
    hubs[mark] = hub
    place = np.arange(hubs.size) - np.searchsorted(hubs, hubs)
    return mark, hubs, 0.4 - 0.8 * (place + 0.5) / np.bincount(hubs)[hubs]
