"""The turns that routes take, which under PFC are the dependencies between buffers.

What came over link ``a`` and waits for link ``b`` holds ``a``'s buffer until ``b`` is resumed: the turn from
``a`` to ``b``. A row of links takes, at each switch, every turn from one of its links in to one of its links
out. A link's turns are kept as a bit per port of its far end, since a large fat tree has ten million.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import AnyArray, BoolArray, IntArray, KeyArray, group, occurrence, offsets
from flowmodel.compiler import compiled
from flowmodel.fabric.graph import Fabric
from flowmodel.limits import require_memory
from flowmodel.routing.policy import Paths
from flowmodel.routing.shortest.lumping import lump
from flowmodel.routing.shortest.search import endpoint_ports

ENTRIES_PER_BATCH = 1 << 21
BYTES_PER_TURN = 60
MOST_PRIORITIES = 8
"""Ethernet has no more."""


class Rows(NamedTuple):
    """Row ``i`` crosses ``links[starts[i]:starts[i + 1]]``. It is number ``first + i`` of its source."""

    first: int
    starts: IntArray
    links: IntArray


def rows_of_paths(paths: Paths, rows: IntArray) -> Iterator[Rows]:
    """Some rows of ``paths`` over physical links, a batch at a time."""
    part = paths.matrix[rows]
    starts, members = group(paths.link_columns, part.shape[1])
    before = offsets(np.diff(starts)[part.indices])[part.indptr]
    cuts = np.unique(
        np.append(np.searchsorted(before, np.arange(0, before[-1], ENTRIES_PER_BATCH)), rows.size)
    )
    for first, stop in pairwise(cuts):
        entries = part.indices[part.indptr[first] : part.indptr[stop]].astype(np.int64)
        links = _members_of(entries, starts, members, before[stop] - before[first])
        yield Rows(int(first), before[first : stop + 1] - before[first], links)


def speakers(fabric: Fabric, members: IntArray) -> IntArray:
    """One of ``members`` for each set of switches that some of them are cabled to."""
    _, home = endpoint_ports(fabric, lump(fabric))
    return members[np.unique(home[members], return_index=True)[1]]


def rows_to_each(fabric: Fabric, hosts: IntArray) -> Iterator[Rows]:
    """For each of ``hosts``, all the shortest paths that lead to it from the others, as one row."""
    links = np.flatnonzero(fabric.alive)
    links = links[np.isin(fabric.head[links], hosts) | (fabric.head[links] >= fabric.n_endpoints)]
    starts, order = group(fabric.tail[links], fabric.n_nodes)
    links = links[order]
    heads, step = fabric.head[links].astype(np.int32), max(1, ENTRIES_PER_BATCH // max(links.size, 1))
    for first in range(0, hosts.size, step):
        targets = hosts[first : first + step]
        yield Rows(first, *_shortest_rows(starts, links, heads, fabric.n_endpoints, hosts, targets))


class Turns:
    """The turns between links that join two switches."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.inner = np.flatnonzero(fabric.between_switches & fabric.alive)
        self.port = np.full(fabric.n_links, -1)
        """Each link's number among those that lead from its switch to another; -1 for any other link."""
        self.port[self.inner] = occurrence(fabric.tail[self.inner])
        words = int(self.port.max(initial=0)) // 64 + 1
        self.bits = np.zeros((fabric.n_links, words), np.uint64)

    def add(self, rows: Rows) -> None:
        ends = self.fabric.tail, self.fabric.head, self.fabric.n_nodes
        _add_turns(rows.starts, rows.links, *ends, self.port, self.bits)

    def graph(self) -> csr_array:
        """The turns, as a matrix from link to link, without those that no cycle can hold."""
        tail, head = self.fabric.tail, self.fabric.head
        links, bits = self._trimmed()
        n_turns = int(np.bitwise_count(bits).sum())
        require_memory(n_turns * BYTES_PER_TURN, f"a graph of {n_turns:,} buffer dependencies")
        starts, order = group(tail[self.inner], self.fabric.n_nodes)
        which, port = np.nonzero(np.unpackbits(bits.astype("<u8").view(np.uint8), axis=1, bitorder="little"))
        following = self.inner[order][starts[head[links]][which] + port]
        return csr_array((np.ones(n_turns, bool), (links[which], following)), (tail.size, tail.size))

    def _trimmed(self) -> tuple[IntArray, KeyArray]:
        """Drop, again and again, the links that have no turn out of them or none into them."""
        tail, head = self.fabric.tail, self.fabric.head
        links = self.inner
        while True:
            word, bit = self.port[links] // 64, np.uint64(1) << (self.port[links] % 64).astype(np.uint64)
            left, entered = np.zeros((2, self.fabric.n_nodes, self.bits.shape[1]), np.uint64)
            np.bitwise_or.at(left, (tail[links], word), bit)
            bits = self.bits[links] & left[head[links]]
            np.bitwise_or.at(entered, head[links], bits)
            keep = bits.any(axis=1) & (entered[tail[links], word] & bit > 0)
            if keep.all():
                return links, bits
            links = links[keep]


def takers(rows: Rows, following: IntArray) -> tuple[IntArray, IntArray]:
    """``(row, link)`` wherever a row crosses both ``link`` and ``following[link]``, which is -1 for most."""
    watched = following >= 0
    places = np.flatnonzero(watched[rows.links])
    row, link = np.searchsorted(rows.starts, places, side="right") - 1, rows.links[places]
    both = np.isin(row * following.size + following[link], row * following.size + link)
    return row[both], link[both]


def count_valleys(fabric: Fabric, rows: Rows, rises: BoolArray, knot: IntArray) -> IntArray:
    """For each row, the most valleys on one of its paths, up to ``MOST_PRIORITIES``.

    A valley is a turn from a link that falls to one that rises, both with the same ``knot`` of 0 or more.
    """
    return _count_valleys(rows.starts, rows.links, fabric.tail, fabric.head, fabric.n_nodes, rises, knot)


@compiled
def _members_of(columns: IntArray, starts: IntArray, members: IntArray, total: int) -> IntArray:
    links, used = np.empty(total, np.int64), 0
    for column in columns:
        for place in range(starts[column], starts[column + 1]):
            links[used] = members[place]
            used += 1
    return links


@compiled
def _shortest_rows(
    starts: IntArray, link: IntArray, head: AnyArray, n_endpoints: int, hosts: IntArray, targets: IntArray
) -> tuple[IntArray, IntArray]:
    """Search outwards from a target, then follow the links that lead closer from the farthest node in."""
    n = starts.size - 1
    distance, queue, reached = np.empty(n, np.int32), np.empty(n, np.int64), np.empty(n, np.bool_)
    bounds, links, used = (
        np.zeros(targets.size + 1, np.int64),
        np.empty(targets.size * link.size, np.int64),
        0,
    )
    for row in range(targets.size):
        for node in range(n):
            distance[node], reached[node] = -1, False
        for host in hosts:
            reached[host] = True
        distance[targets[row]], queue[0], count, at = 0, targets[row], 1, 0
        while at < count:
            node = queue[at]
            at += 1
            if node >= n_endpoints or at == 1:
                for port in range(starts[node], starts[node + 1]):
                    if distance[head[port]] < 0:
                        distance[head[port]], queue[count] = distance[node] + 1, head[port]
                        count += 1
        for at in range(count - 1, 0, -1):
            node = queue[at]
            if reached[node]:
                closer = distance[node] - 1
                for port in range(starts[node], starts[node + 1]):
                    if distance[head[port]] == closer and (head[port] >= n_endpoints or closer == 0):
                        reached[head[port]], links[used] = True, link[port]
                        used += 1
        bounds[row + 1] = used
    return bounds, links[:used]


@compiled
def _add_turns(
    starts: IntArray,
    links: IntArray,
    tail: IntArray,
    head: IntArray,
    n_nodes: int,
    port: IntArray,
    bits: KeyArray,
) -> None:
    words = bits.shape[1]
    leaves, last_row = np.zeros((n_nodes, words), np.uint64), np.full(n_nodes, -1)
    for row in range(starts.size - 1):
        for place in range(starts[row], starts[row + 1]):
            node, number = tail[links[place]], port[links[place]]
            if number >= 0:
                if last_row[node] != row:
                    last_row[node] = row
                    for word in range(words):
                        leaves[node, word] = 0
                leaves[node, number >> 6] |= np.uint64(1) << np.uint64(number & 63)
        for place in range(starts[row], starts[row + 1]):
            link = links[place]
            if last_row[head[link]] == row:
                for word in range(words):
                    bits[link, word] |= leaves[head[link], word]


@compiled
def _count_valleys(
    starts: IntArray,
    links: IntArray,
    tail: IntArray,
    head: IntArray,
    n_nodes: int,
    rises: BoolArray,
    knot: IntArray,
) -> IntArray:
    """Relax each row's links until nothing changes. Where two knots fall into a node, either may rise."""
    most, by_any, by_fall = (
        np.zeros(starts.size - 1, np.int64),
        np.zeros(n_nodes, np.int64),
        np.zeros(n_nodes, np.int64),
    )
    fell, none, several = np.zeros(n_nodes, np.int64), -1, -2
    for row in range(starts.size - 1):
        for place in range(starts[row], starts[row + 1]):
            for node in (tail[links[place]], head[links[place]]):
                by_any[node], by_fall[node], fell[node] = 0, -1, none
        changed = True
        while changed and most[row] < MOST_PRIORITIES:
            changed = False
            for place in range(starts[row], starts[row + 1]):
                link = links[place]
                a, b, count = tail[link], head[link], by_any[tail[link]]
                if knot[link] >= 0 and rises[link] and (fell[a] == knot[link] or fell[a] == several):
                    count = max(count, by_fall[a] + 1)
                if count > by_any[b]:
                    by_any[b], most[row], changed = count, max(most[row], count), True
                if knot[link] >= 0 and not rises[link]:
                    which = knot[link] if fell[b] == none or fell[b] == knot[link] else several
                    if count > by_fall[b] or which != fell[b]:
                        by_fall[b], fell[b], changed = max(count, by_fall[b]), which, True
    return most
