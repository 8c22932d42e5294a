"""Distances to receivers, searched on the lumped graph, and the loop that turns them into rows.

Endpoints that are cabled alike to the same switches form a *home*. One breadth-first search serves every
stream to a home, and only a few homes' distances are held at a time.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from flowmodel.arrays import FloatArray, IntArray, KeyArray, group, offsets
from flowmodel.compiler import compiled
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import Grid
from flowmodel.limits import require_memory
from flowmodel.routing.policy import Demand, unreachable
from flowmodel.routing.shortest.lumping import Lumped
from flowmodel.seeds import mix

FAR = 1 << 30
CELLS_AT_ONCE = 1 << 21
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
    starts, order = group(fabric.tail[links], n_nodes)
    links = links[order]
    head = fabric.head[links]
    return Ports(starts, links, head, lumped.colour[head], fabric.capacity[links], fabric.delay[links])


def endpoint_ports(fabric: Fabric, lumped: Lumped) -> tuple[Ports, IntArray]:
    """The endpoints' own links, and each endpoint's home."""
    links = np.flatnonzero((fabric.tail < fabric.n_endpoints) & fabric.alive)
    ports = ports_of(fabric, lumped, links, fabric.n_endpoints)
    signature = np.zeros(fabric.n_endpoints, np.uint64)
    np.add.at(signature, fabric.tail[ports.link], mix(ports.colour, ports.capacity.view(np.uint64)))
    return ports, np.unique(signature, return_inverse=True)[1]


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
                _search(self.lumped, self.access, trees)
            else:
                routers = self.access.colour[some]
                _add_up(self.grid.hops_along_axes(routers), np.array(self.grid.dims), distance)
            yield first, trees

    def hops(self, trees: Trees, src: IntArray, dst: IntArray, tree: IntArray) -> IntArray:
        """The hops that remain after each sender's best link, or the error for a pair with no path."""
        hops = _nearest(self.access, trees.distance, src, dst, tree)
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
        _, first, tree = np.unique(self.home[demand.dst], return_index=True, return_inverse=True)
        starts, order = group(tree, first.size)
        n, room = order.size, ENTRIES_PER_CALL + longest
        length, delay, space = np.zeros(n, np.int64), np.zeros(n), (np.empty(room, np.int64), np.empty(room))
        columns, shares, total = [np.empty(0, np.int32)], [np.empty(0)], 0
        for base, trees in self.trees(demand.dst[first], ordered):
            part = slice(starts[base], starts[base + trees.receiver.size])
            some = order[part]
            src, dst, key, row = demand.src[some], demand.dst[some], demand.key[some], tree[some] - base
            hops = self.hops(trees, src, dst, row)
            batch = Batch(src, dst, key, row, hops, length[part], delay[part], *space, ENTRIES_PER_CALL)
            fill, done = filler(trees), 0
            while done < src.size:
                begun, done = done, fill(batch, done)
                used = int(batch.length[begun:done].sum())
                columns.append(batch.columns[:used].astype(np.int32))
                shares.append(batch.shares[:used].copy())
                total += used
                if total > ENTRIES_PER_CALL:
                    require_entries(total * n / (part.start + done))
        matrix = csr_array((np.concatenate(shares), np.concatenate(columns), offsets(length)), (n, width))
        back = np.empty(n, int)
        back[order] = np.arange(n)
        return matrix[back], delay[back]


def require_entries(count: float) -> None:
    """Refuse a route matrix of this many entries if it would not fit in memory."""
    require_memory(count * BYTES_PER_ENTRY, f"routes with about {count:,.0f} entries", "Use ecmp")


@compiled
def _search(graph: Lumped, access: Ports, trees: Trees) -> None:
    starts, head = graph.starts, graph.head
    for tree, dst in enumerate(trees.receiver):
        distance, queue = trees.distance[tree], trees.order[tree]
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
            colour = queue[at]
            at += 1
            for edge in range(starts[colour], starts[colour + 1]):
                if distance[head[edge]] == FAR:
                    distance[head[edge]], queue[count] = distance[colour] + 1, head[edge]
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


@compiled
def _nearest(access: Ports, distance: Distances, src: IntArray, dst: IntArray, tree: IntArray) -> IntArray:
    hops = np.full(src.size, FAR)
    for stream in range(src.size):
        for port in range(access.starts[src[stream]], access.starts[src[stream] + 1]):
            left = 0 if access.head[port] == dst[stream] else distance[tree[stream], access.colour[port]]
            hops[stream] = min(hops[stream], left)
    return hops
