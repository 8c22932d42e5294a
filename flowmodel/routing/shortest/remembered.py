"""Hashed paths are remembered, so that a failure has only the streams that it hits routed again.

A stream whose path still works keeps it. Every switch on that path is as far from the receiver as it was, no
cable has begun to lead closer, and so the cable that had the least hash still has it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.wiring import Wiring
from flowmodel.routing.policy import Demand, Paths

FEWEST_STREAMS = 1_000
"""Fewer are routed in no time. They are often a probe or a sample, which should not displace the run's own."""
MOST_ENTRIES = 2_000_000
"""Paths of more links than this in all are not remembered. Each takes 16 bytes."""
Router = Callable[[Fabric, Demand], Paths]


class _Known(NamedTuple):
    """Some streams' paths over the links that were ``alive``."""

    alive: BoolArray
    delay: FloatArray
    streams: Demand
    paths: Paths

    def rows_of(self, fabric: Fabric, demand: Demand) -> IntArray | None:
        """The row of each stream, if the demand is some of these tasks in their order, and no delay has changed."""
        old, wanted = self.streams, np.zeros(self.streams.task.max() + 1, bool)
        wanted[demand.task[demand.task < wanted.size]] = True
        rows = np.flatnonzero(wanted[old.task])
        pairs = (old.src[rows], demand.src), (old.dst[rows], demand.dst), (old.key[rows], demand.key)
        return rows if all(np.array_equal(*pair) for pair in (*pairs, (self.delay, fabric.delay))) else None

    def on(self, fabric: Fabric, rows: IntArray, route: Router) -> "_Known":
        """These rows on a fabric that has lost some links."""
        streams, paths = _take(self.streams, rows), self.paths.take(rows)
        if (hit := np.flatnonzero(paths.matrix @ (self.alive & ~fabric.alive))).size:
            paths = paths.replacing(hit, route(fabric, _take(streams, hit)))
        return _Known(fabric.alive, self.delay, streams, paths)


_KNOWN = WeakKeyDictionary[Wiring, tuple[_Known, _Known]]()
"""The paths when most links worked, from which each what-if starts, and the latest, for a failure in mid-run."""


def remembered(route: Router, fabric: Fabric, demand: Demand) -> Paths:
    """What ``route`` gives, to the last bit, in arrays of its own."""
    if not demand.src.size:
        return route(fabric, demand)
    first, latest = _KNOWN.get(fabric.wiring, (None, None))
    if first and latest and (rows := first.rows_of(fabric, demand)) is not None:
        if _has_more(fabric, first):
            both = replace(fabric, capacity=(fabric.alive | first.alive).astype(float))
            first = _routed(route, both, first.streams)
        later_rows = None if latest is first or _has_more(fabric, latest) else latest.rows_of(fabric, demand)
        latest = first.on(fabric, rows, route) if later_rows is None else latest.on(fabric, later_rows, route)
    else:
        first = latest = _routed(route, fabric, demand)
    if first.paths.delay.size < FEWEST_STREAMS or first.paths.matrix.nnz > MOST_ENTRIES:
        return latest.paths
    _KNOWN[fabric.wiring] = first, latest
    return Paths(latest.paths.matrix.copy(), latest.paths.delay.copy())


def _routed(route: Router, fabric: Fabric, demand: Demand) -> _Known:
    return _Known(
        fabric.alive, fabric.delay.copy(), _take(demand, np.arange(demand.src.size)), route(fabric, demand)
    )


def _has_more(fabric: Fabric, known: _Known) -> bool:
    return bool((fabric.alive > known.alive).any())


def _take(demand: Demand, rows: IntArray) -> Demand:
    return replace(
        Demand.between(demand.src[rows], demand.dst[rows], demand.key[rows]), task=demand.task[rows]
    )
