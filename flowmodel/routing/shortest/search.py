"""Distances to receivers, searched on the lumped graph, and the loop that turns them into rows.

Endpoints that are cabled alike to the same switches form a *home*. One breadth-first search serves every
stream to a home, and only a few homes' distances are held at a time.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from flowmodel.arrays import FloatArray, IntArray, KeyArray, group, offsets, runs, spans
from flowmodel.compiler import compiled
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import Grid
from flowmodel.limits import require_memory
from flowmodel.routing.policy import Demand, unreachable
from flowmodel.routing.shortest.lumping import Lumped
from flowmodel.seeds import mix

FAR = 1 << 30
CELLS_AT_ONCE = 1 << 20
"""The size of a table with a row per home."""
ENTRIES_PER_CALL = 1 << 21
"""A kernel returns after this many entries, so that Ctrl-C and the memory check get their turn."""
BYTES_PER_ENTRY = 90
"""Peak memory per entry of the route matrix, with the flow engine's copies."""
Distances = NDArray[np.int32]


class Ports(NamedTuple):
    """Working links by their tail: node ``n`` has those from ``starts[n]`` up to ``starts[n + 1]``."""

    starts: IntArray
    link: IntArray
    head: IntArray
    colour: IntArray
    """The head's colour; -1 for an endpoint."""
    capacity: FloatArray
    delay: FloatArray


class Trees(NamedTuple):
    """A row for each of some receivers."""

    receiver: IntArray
    distance: Distances
    """Each colour's hops to the receiver. A last column of ``FAR`` stands for colour -1."""
    order: Distances
    """The first ``reached`` of a row are the colours that have a path, nearest first."""
    reached: IntArray


class Batch(NamedTuple):
    """Some streams, in the order of their receivers' homes, and room for their rows."""

    src: IntArray
    dst: IntArray
    key: KeyArray
    tree: IntArray
    """Each stream's row in the ``Trees``."""
    hops: IntArray
    """The links on its shortest paths, less one."""
    length: IntArray
    delay: FloatArray
    columns: IntArray
    shares: FloatArray
    budget: int
    """The entries after which a kernel begins no further stream."""


Filler = Callable[[Batch, int], int]
"""Writes the rows of a batch's streams from the given one on, and returns where it stopped."""


def ports_of(fabric: Fabric, lumped: Lumped, links: IntArray, n_nodes: int) -> Ports:
    """``links`` are in the order of their tails."""
    starts, head = offsets(np.bincount(fabric.tail[links], minlength=n_nodes)), fabric.head[links]
    return Ports(starts, links, head, lumped.colour[head], fabric.capacity[links], fabric.delay[links])


def endpoint_ports(fabric: Fabric, lumped: Lumped) -> tuple[Ports, IntArray]:
    """The endpoints' own links, and each endpoint's home."""
    links = np.flatnonzero((fabric.tail < fabric.n_endpoints) & fabric.alive)
    links = links[np.argsort(fabric.tail[links], kind="stable")]
    ports = ports_of(fabric, lumped, links, fabric.n_endpoints)
    at, lengths = runs(ports.colour, ports.capacity)
    signature = np.zeros(fabric.n_endpoints, np.uint64)
    np.add.at(
        signature,
        fabric.tail[links],
        mix(ports.colour[at], ports.capacity[at].view(np.uint64)).repeat(lengths),
    )
    at, lengths = runs(signature)
    return ports, np.unique(signature[at], return_inverse=True)[1].repeat(lengths)


class Search:
    """Shortest paths between the endpoints of a lumped fabric. None passes through another endpoint."""

    def __init__(self, fabric: Fabric, lumped: Lumped) -> None:
        self.fabric, self.lumped, self.n_colours = fabric, lumped, lumped.starts.size - 1
        self.access, self.home = endpoint_ports(fabric, lumped)
        self.grid = self._intact_grid()

    def _intact_grid(self) -> Grid | None:
        """The layout, if its formula gives the distances, with colour ``c`` as router ``c``."""
        fabric, grid = self.fabric, self.fabric.layout
        if not isinstance(grid, Grid) or (np.diff(self.access.starts) != 1).any():
            return None
        in_order = np.array_equal(self.lumped.colour[fabric.n_endpoints :], np.arange(grid.n_routers))
        return grid if in_order and fabric.alive[fabric.between_switches].all() else None

    @cached_property
    def _turn(self) -> IntArray:
        """For each endpoint, its home's place in the order of the endpoints, in which siblings come together."""
        last = np.zeros(self.home.max() + 1, int)
        np.maximum.at(last, self.home, np.arange(self.home.size))
        return np.argsort(np.argsort(last)).astype(np.min_scalar_type(last.size))[self.home]

    def trees(self, receivers: IntArray, ordered: bool = False) -> Iterator[tuple[int, Trees]]:
        """The trees of ``receivers``, a few at a time, each with the place of its first.

        Only if ``ordered`` is ``order`` sure to be filled in, and a value per edge and tree sure to fit.
        """
        step = max(1, CELLS_AT_ONCE // (1 + self.n_colours + ordered * self.lumped.head.size))
        rows = min(step, receivers.size)
        distance, order = (
            np.full((rows, self.n_colours + 1), FAR, np.int32),
            np.empty((rows, self.n_colours), np.int32),
        )
        for first in range(0, receivers.size, step):
            some = receivers[first : first + step]
            trees = Trees(some, distance, order, np.zeros(some.size, np.int64))
            if self.grid is None or ordered:
                _search(self.lumped, self.access, trees, ordered)
            else:
                routers = self.access.colour[some]
                _add_up(self.grid.hops_along_axes(routers), np.array(self.grid.dims), distance)
            yield first, trees

    def hops(self, trees: Trees, src: IntArray, dst: IntArray, tree: IntArray) -> IntArray:
        """The hops that remain after each sender's best link, or the error for a pair with no path."""
        hops = np.full(src.size, FAR)
        _nearest(self.access, trees.distance, src, dst, tree, hops)
        if (cut := hops == FAR).any():
            raise unreachable(self.fabric, src[cut.argmax()], dst[cut.argmax()])
        return hops

    def rows(
        self,
        demand: Demand,
        filler: Callable[[Trees], Filler],
        longest: int,
        width: int,
        ordered: bool = False,
    ) -> tuple[csr_array, FloatArray]:
        """A row of at most ``longest`` entries for every stream, and its delay."""
        starts, order = group(self._turn[demand.dst], 0)
        starts, n, room = np.unique(starts), order.size, ENTRIES_PER_CALL + longest
        length, delay, space = np.empty(n, np.int64), np.empty(n), (np.empty(room, np.int64), np.empty(room))
        pieces, total = [], 0
        for base, trees in self.trees(demand.dst[order[starts[:-1]]], ordered):
            bounds = starts[base : base + trees.receiver.size + 1]
            some, row = order[bounds[0] : bounds[-1]], np.arange(bounds.size - 1).repeat(np.diff(bounds))
            src, dst, key = demand.src[some], demand.dst[some], demand.key[some]
            hops, blank = (
                self.hops(trees, src, dst, row),
                (np.zeros(some.size, np.int64), np.zeros(some.size)),
            )
            batch = Batch(src, dst, key, row, hops, *blank, *space, ENTRIES_PER_CALL)
            fill, done = filler(trees), 0
            while done < src.size:
                begun, done = done, fill(batch, done)
                used = int(batch.length[begun:done].sum())
                columns, shares = batch.columns[:used].astype(np.int32), batch.shares[:used].copy()
                pieces.append((some[begun:done], batch.length[begun:done], columns, shares))
                total += used
                if total > ENTRIES_PER_CALL:
                    require_entries(total * n / (bounds[0] + done))
            length[some], delay[some] = batch.length, batch.delay
        return _assembled(pieces, offsets(length), width), delay


def _assembled(
    pieces: list[tuple[IntArray, IntArray, IntArray, FloatArray]], starts: IntArray, width: int
) -> csr_array:
    """The matrix whose rows begin at ``starts``. Each piece has some rows, their lengths, and their entries."""
    indices, data = np.empty(starts[-1], np.int64), np.empty(starts[-1])
    for rows, lengths, columns, shares in pieces:
        places = spans(starts[rows], lengths)
        indices[places], data[places] = columns, shares
    return csr_array((data, indices, starts), (starts.size - 1, width))


def require_entries(count: float) -> None:
    """Refuse a route matrix of this many entries if it would not fit in memory."""
    require_memory(count * BYTES_PER_ENTRY, f"routes with about {count:,.0f} entries", "Use ecmp")


@compiled(
    steps=lambda graph, _, trees, __: trees.receiver.size * (graph.head.size + graph.starts.size), _nrt=False
)
def _search(graph: Lumped, access: Ports, trees: Trees, ordered: bool) -> None:
    """Dead ends of one parent, such as the leaves of a pod, are *siblings*. All else is equally far from them."""
    starts, head, leaf, parent = graph.starts, graph.head, -1, -1
    for tree in range(trees.receiver.size):
        dst, distance, queue = trees.receiver[tree], trees.distance[tree], trees.order[tree]
        last_leaf, last_parent, port = leaf, parent, access.starts[dst]
        leaf = access.colour[port] if access.starts[dst + 1] == port + 1 else -1
        parent = head[starts[leaf]] if leaf >= 0 and starts[leaf + 1] == starts[leaf] + 1 else -1
        if parent == last_parent >= 0 and not ordered:
            sibling = trees.distance[tree - 1]
            for colour in range(distance.size):
                distance[colour] = sibling[colour]
            distance[last_leaf], distance[leaf] = 3, 1
            continue
        for colour in range(distance.size):
            distance[colour] = FAR
        count = 0
        for port in range(access.starts[dst], access.starts[dst + 1]):
            colour = access.colour[port]
            if colour >= 0 and distance[colour] == FAR:
                distance[colour], queue[count] = 1, colour
                count += 1
        at = 0
        while at < count < queue.size:
            colour, further = queue[at], distance[queue[at]] + 1
            at += 1
            for other in head[starts[colour] : starts[colour + 1]]:
                if distance[np.uint64(other)] == FAR:  # unsigned indices spare numba's test for negative ones
                    distance[np.uint64(other)], queue[np.uint64(count)] = further, other
                    count += 1
        trees.reached[tree] = count


@compiled
def _add_up(along: IntArray, dims: IntArray, distances: Distances) -> None:
    """Distances in a grid: the hops along each axis, which ``along`` lists end to end, and one to the host."""
    for tree in range(along.shape[0]):
        distance, filled, first = distances[tree], 1, 0
        distance[0] = 1
        for side in dims:
            for place in range(side - 1, -1, -1):
                source, target = distance[:filled], distance[place * filled : (place + 1) * filled]
                hops = np.int32(along[tree, first + place])
                for router in range(filled):
                    target[router] = source[router] + hops
            filled, first = filled * side, first + side


@compiled(steps=lambda _, __, src, *rest: src.size, _nrt=False)
def _nearest(
    access: Ports, distance: Distances, src: IntArray, dst: IntArray, tree: IntArray, hops: IntArray
) -> None:
    for stream in range(src.size):
        for port in range(access.starts[src[stream]], access.starts[src[stream] + 1]):
            left = 0 if access.head[port] == dst[stream] else distance[tree[stream], access.colour[port]]
            hops[stream] = min(hops[stream], left)
