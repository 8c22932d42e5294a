"""What follows from the ends of a fabric's cables alone, whatever their speeds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowmodel.arrays import BoolArray, IntArray, KeyArray, group, occurrence
from flowmodel.compiler import compiled, elements
from flowmodel.seeds import mix


@dataclass(frozen=True, eq=False)
class Wiring:
    """A fabric shares this with its failed and slowed copies, so that each figure is worked out once for all."""

    tail: IntArray
    head: IntArray
    n_endpoints: int
    n_nodes: int

    @cached_property
    def between_switches(self) -> BoolArray:
        return (self.tail >= self.n_endpoints) & (self.head >= self.n_endpoints)

    @cached_property
    def parallel_index(self) -> IntArray:
        a, b = self.tail[::2], self.head[::2]
        return occurrence(np.minimum(a, b) * self.n_nodes + np.maximum(a, b)).repeat(2)

    @cached_property
    def salt(self) -> KeyArray:
        """What a switch hashes with a stream's key to rank each of its links."""
        return mix(self.head, self.parallel_index)

    @cached_property
    def by_tail(self) -> tuple[IntArray, IntArray]:
        """``(starts, links)``: node ``n`` is left by ``links[starts[n]:starts[n + 1]]``, in rising order."""
        return group(self.tail, self.n_nodes)

    @cached_property
    def first_leaf(self) -> IntArray:
        """The first switch that each endpoint is cabled to; the number of nodes if there is none."""
        own = (self.tail < self.n_endpoints) & (self.head >= self.n_endpoints)
        leaf = np.full(self.n_endpoints, self.n_nodes)
        np.minimum.at(leaf, self.tail[own], self.head[own])
        return leaf

    @cached_property
    def level(self) -> IntArray:
        """Each node's distance from the nearest endpoint; -1 if no cables lead to one."""
        level = np.where(np.arange(self.n_nodes) < self.n_endpoints, 0, -1)
        tail, head, height = self.tail, self.head, 0
        while True:
            onward = level[head] < 0
            tail, head = tail[onward], head[onward]
            if not (reached := head[level[tail] == height]).size:
                return level
            level[reached] = height = height + 1

    @cached_property
    def slope(self) -> IntArray:
        """1 for a link that leads up a level, -1 for one that leads down, and otherwise 0. Each takes one byte."""
        return (self.level[self.head] - self.level[self.tail]).astype(np.int8)

    def links_between(
        self, usable: BoolArray, a: IntArray, b: IntArray, keys: Callable[[], KeyArray]
    ) -> IntArray:
        """A usable link from each ``a`` to its ``b``, or -1. The keys are asked for if some cables are parallel."""
        links = np.flatnonzero(usable)
        pairs = (self.tail * self.n_nodes + self.head)[links]
        own, found = _first_places(pairs, a * self.n_nodes + b, int(links.size).bit_length() + 1)
        if (own != np.arange(own.size)).any():
            starts, order = group(own, own.size)
            choice = keys() % np.diff(starts, append=starts[-1] + 1)[found].astype(np.uint64)
            found = np.where(found < 0, -1, order[starts[np.maximum(found, 0)] + choice.astype(np.int64)])
        return np.append(links, -1)[found]


_SCATTER = np.uint64(0x9E3779B97F4A7C15)
"""2 to the 64 over the golden ratio, whose multiples are spread evenly."""


@compiled(steps=elements)
def _first_places(known: IntArray, asked: IntArray, bits: int) -> tuple[IntArray, IntArray]:
    """Where each of ``known``, and each of ``asked``, first is in ``known``; -1 if it is not. A hash table finds it."""
    slots, places = np.full(1 << bits, -1, np.int32), np.empty(known.size + asked.size, np.int64)
    for at in range(places.size):
        value = known[at] if at < known.size else asked[at - known.size]
        slot = np.uint64(value) * _SCATTER >> np.uint64(64 - bits)
        while slots[slot] >= 0 and known[slots[slot]] != value:
            slot = (slot + np.uint64(1)) & np.uint64(slots.size - 1)
        if slots[slot] < 0 and at < known.size:
            slots[slot] = at
        places[at] = slots[slot]
    return places[: known.size], places[known.size :]
