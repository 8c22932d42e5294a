"""Make a ``Fabric`` by cabling it up, array by array."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flowmodel.arrays import AnyArray, IntArray, offsets
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.nodes import HOST, Nodes
from flowmodel.limits import require_memory
from flowmodel.notes import Note

BYTES_PER_CABLE = 600
"""Peak memory per cable over a whole run, rounded up from that of a k=160 fat tree."""


def require_cables(n_cables: int) -> None:
    """Refuse a fabric of this many cables if it would not fit in memory."""
    require_memory(n_cables * BYTES_PER_CABLE, f"a fabric of {n_cables:,} cables or more")


class _Cables(NamedTuple):
    """Like cables from ``a`` to ``b``, two arrays of one shape."""

    a: AnyArray
    b: AnyArray
    speed: float
    delay: float
    tier: int


class Cabling:
    """Collects nodes and cables. Add the endpoints first."""

    def __init__(self, speed: float, delay: float) -> None:
        self._speed, self._delay = speed, delay
        self._node_tiers = {HOST: 0}
        self._blocks: list[tuple[int, int]] = []
        self._cable_tiers: dict[str, int] = {}
        self._cables: list[_Cables] = []
        self._n_cables = 0

    def endpoints(self, count: int) -> IntArray:
        """Add endpoints, named ``h0``, ``h1``, ..., and return their numbers."""
        return self.switches(HOST, count)

    def switches(self, tier: str, count: int) -> IntArray:
        """Add switches, named after their tier, and return their numbers."""
        first = sum(size for _, size in self._blocks)
        require_cables(first + count)
        self._blocks.append((self._node_tiers.setdefault(tier, len(self._node_tiers)), count))
        return np.arange(first, first + count)

    def connect(
        self,
        a: ArrayLike,
        b: ArrayLike,
        *,
        parallel: int = 1,
        speed: float | None = None,
        delay: float | None = None,
        tier: str | None = None,
    ) -> None:
        """Cable ``a`` to ``b``, broadcast together. The tier is named after the ends unless given."""
        count = math.prod(np.broadcast_shapes(np.shape(a), np.shape(b))) * parallel
        if not count:
            return
        require_cables(self._n_cables + count)
        a, b, _ = np.broadcast_arrays(np.array(a)[..., None], np.array(b)[..., None], np.empty(parallel))
        name = tier or "-".join(self._tier_name(end.flat[0]) for end in (a, b))
        code = self._cable_tiers.setdefault(name, len(self._cable_tiers))
        speed, delay = self._speed if speed is None else speed, self._delay if delay is None else delay
        self._cables.append(_Cables(a, b, float(speed), float(delay), code))
        self._n_cables += count

    def _tier_name(self, node: int) -> str:
        block = np.searchsorted(np.cumsum([size for _, size in self._blocks]), node, side="right")
        if block == len(self._blocks):
            raise ScenarioError(f"there is no node {node} to connect. Add it with endpoints() or switches().")
        return list(self._node_tiers)[self._blocks[block][0]]

    def fabric(self, layout: Any = None, assumptions: Sequence[Note] = ()) -> Fabric:
        codes, sizes = zip(*self._blocks, strict=True)
        nodes = Nodes(np.repeat(codes, sizes), tuple(self._node_tiers))
        a, b, *_ = zip(*self._cables, strict=True)
        counts = np.array([2 * ends.size for ends in a])
        tail, head = np.empty((2, counts.sum()), np.result_type(*{ends.dtype for ends in (*a, *b)}))
        speed, delay, tier = np.zeros(tail.size), np.zeros(tail.size), np.zeros(tail.size, int)
        for (first, stop), cables in zip(pairwise(offsets(counts)), self._cables, strict=True):
            out, back = (ends[first:stop].reshape(*cables.a.shape, 2) for ends in (tail, head))
            out[..., 0] = back[..., 1] = cables.a
            out[..., 1] = back[..., 0] = cables.b
            for figures, figure in ((speed, cables.speed), (delay, cables.delay), (tier, cables.tier)):
                if figure:  # zeros that are never written take no memory
                    figures[first:stop] = figure
        tiers = tuple(self._cable_tiers)
        return Fabric(
            nodes, tail, head, speed, delay, tier, tiers, layout=layout, assumptions=tuple(assumptions)
        )
