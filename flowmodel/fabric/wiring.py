"""What follows from the ends of a fabric's cables alone, whatever their speeds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowmodel.arrays import BoolArray, IntArray, KeyArray, group, occurrence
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
