"""What every rule for getting from one switch to another provides, and how endpoints are joined to it."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import BoolArray, FloatArray, IntArray, KeyArray, components, group, offsets, spans
from flowmodel.errors import TooLargeError
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.routing.policy import Demand, Paths, access_paths, stacked, unreachable
from flowmodel.routing.shortest.search import require_entries

PAIRS_AT_ONCE = 1 << 16
MOST_PAIRS = 50_000_000
"""The most pairs of switches that an all-to-all may list, where no formula gives its load."""


def distinct_pairs(a: IntArray, b: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """The pairs without repeats, and where each of the given ones is among them."""
    width = b.max(initial=0) + 1
    pairs, which = np.unique(a * width + b, return_inverse=True)
    return pairs // width, pairs % width, which


def is_single_homed(fabric: Fabric) -> bool:
    """Whether every endpoint has one cable, to a switch."""
    own = fabric.tail < fabric.n_endpoints
    cables = np.bincount(fabric.tail[own], minlength=fabric.n_endpoints)
    return bool((cables == 1).all() and (fabric.head[own] >= fabric.n_endpoints).all())


class Legs(ABC):
    """A rule for a fabric whose endpoints each have one cable. Switches are given by their node numbers."""

    choices = 1
    """How many consecutive keys are worth trying, to find the different paths between two switches."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.notes: dict[Note, None] = {}
        own = np.flatnonzero(fabric.tail < fabric.n_endpoints)
        self.uplink = own[np.argsort(fabric.tail[own])]
        self.switch = fabric.head[self.uplink]
        """Each endpoint's switch."""
        self.links = np.flatnonzero(fabric.between_switches & fabric.alive)
        self.intact = self.links.size == np.count_nonzero(fabric.between_switches)

    @abstractmethod
    def rows(self, a: IntArray, b: IntArray, key: KeyArray | None = None) -> Paths:
        """From each ``a`` to its ``b``, which a path joins: over all the rule's paths, or the key's one."""

    def load(self, sent: FloatArray, received: FloatArray) -> Paths:
        """One row: the sum over all pairs of nodes of ``sent[a] * received[b]`` times their row."""
        a, b = np.flatnonzero(sent), np.flatnonzero(received)
        if a.size * b.size > MOST_PAIRS:
            raise TooLargeError(
                f"an all-to-all between {a.size * b.size:,} pairs of switches is past this policy's limit of "
                f"{MOST_PAIRS:,}. Use spray, or fewer ranks.",
                "routing",
            )
        a, b = a.repeat(b.size), np.tile(b, a.size)
        return self.summed(a, b, sent[a] * received[b])

    def summed(self, a: IntArray, b: IntArray, amount: FloatArray) -> Paths:
        load, delay = np.zeros(self.fabric.n_links), 0.0
        for first in range(0, a.size, PAIRS_AT_ONCE):
            part = slice(first, first + PAIRS_AT_ONCE)
            rows = self.rows(a[part], b[part])
            load += amount[part] @ rows.matrix
            delay = max(delay, rows.delay.max())
        return Paths.of_load(load, delay)

    def waypoints(self, a: IntArray, b: IntArray, key: KeyArray, attempt: IntArray) -> IntArray:
        """A switch to pass on a detour: for even attempts a neighbour of ``a``, for odd ones any switch."""
        starts, order = group(self.fabric.tail[self.links], self.fabric.n_nodes)
        turn = (key >> np.uint64(2)).astype(np.int64) + attempt // 2
        degree = np.maximum(starts[a + 1] - starts[a], 1)
        neighbour = np.append(self.fabric.head[self.links[order]], 0)[starts[a] + turn % degree]
        return np.where(attempt % 2, self.homes[scattered(key, attempt // 2, self.homes.size)], neighbour)

    @cached_property
    def homes(self) -> IntArray:
        """The switches that have endpoints."""
        return np.unique(self.switch)

    @cached_property
    def island(self) -> IntArray:
        """A number per node, which switches share if a path joins them."""
        return self._joined_by(self.links)

    @cached_property
    def region(self) -> IntArray:
        """A number per node, which a switch shares with those that its detours may go by way of."""
        return self.island

    def _joined_by(self, links: IntArray) -> IntArray:
        return components(self.fabric.n_nodes, self.fabric.tail[links], self.fabric.head[links])

    def require_paths(self, demand: Demand) -> None:
        """Raise the error for the first pair of the demand that no path joins."""
        src = np.concatenate([demand.src, *(members[1:] for members in demand.groups)])
        dst = np.concatenate([demand.dst, *(members[:-1] for members in demand.groups)])
        place = np.where(self.fabric.alive[self.uplink], self.island[self.switch], -1)
        if (cut := (place[src] != place[dst]) | (place[src] < 0)).any():
            raise unreachable(self.fabric, src[cut.argmax()], dst[cut.argmax()])

    def members_at(self, members: IntArray) -> FloatArray:
        """How many of these endpoints each node has."""
        return np.bincount(self.switch[members], minlength=self.fabric.n_nodes).astype(float)

    def direct(self, demand: Demand) -> Paths:
        """The links between switches, in a row per stream and then one per group."""
        a, b, which = distinct_pairs(self.switch[demand.src], self.switch[demand.dst])
        groups = (self.load(count, count) for count in map(self.members_at, demand.groups))
        rows = self.rows(a, b)
        require_entries(np.diff(rows.matrix.indptr)[which].sum())
        return stacked([rows.take(which), *groups])

    def route(self, demand: Demand) -> Paths:
        self.require_paths(demand)
        return self.paths(demand, self.direct(demand))

    def paths(self, demand: Demand, between_switches: Paths) -> Paths:
        return replace(
            access_paths(self.fabric, demand, self.uplink).then(between_switches),
            assumptions=tuple(self.notes),
        )

    @cached_property
    def _neighbours(self) -> tuple[IntArray, IntArray, IntArray]:
        pair = self.fabric.tail[self.links] * self.fabric.n_nodes + self.fabric.head[self.links]
        pairs, which = np.unique(pair, return_inverse=True)
        starts, order = group(which, pairs.size)
        return np.append(pairs, self.fabric.n_nodes**2), np.append(starts, starts[-1]), self.links[order]

    def hops(
        self, counts: IntArray, tail: IntArray, head: IntArray, share: FloatArray
    ) -> tuple[Paths, BoolArray]:
        """Rows of ``counts`` hops each, spread evenly over parallel cables; and which lack a working cable.

        A row's delay is the mean over its shares.
        """
        pairs, starts, links = self._neighbours
        wanted = tail * self.fabric.n_nodes + head
        at = np.searchsorted(pairs, wanted)
        cables = np.where(pairs[at] == wanted, starts[at + 1] - starts[at], 0)
        matrix = csr_array(
            (
                share.repeat(cables) / cables.repeat(cables),
                links[spans(starts[at], cables)],
                offsets(cables)[offsets(counts)],
            ),
            (counts.size, self.fabric.n_links),
        )
        broken = np.diff(offsets(cables == 0)[offsets(counts)]) > 0
        return Paths(matrix, matrix @ self.fabric.delay), broken


def scattered(key: KeyArray, attempt: IntArray, count: IntArray | int) -> IntArray:
    """Numbers below ``count``. Those of one key are far apart, as multiples of the golden ratio are."""
    fraction = ((key >> np.uint64(11)) / 2.0**53 + attempt * (np.sqrt(5) - 1) / 2) % 1
    return (fraction * count).astype(np.int64)
