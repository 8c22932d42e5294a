"""Routes that follow load: the part that is the same whatever ways a stream has."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from flowmodel.arrays import FloatArray, IntArray, joined, offsets
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.routing.adaptive.balance import FULL, NextHops, Periods, balance
from flowmodel.routing.adaptive.periods import find_periods
from flowmodel.routing.policy import Demand, Paths, in_columns

SETTLES = Note(
    "adaptive-settles",
    "Adaptive routing finds its balance at once, and each transfer keeps its split. A real switch sees only its own "
    "queues, and may do worse; it also moves traffic as transfers end, and may do better where sizes differ.",
    about="routing",
)
SLIVER = 1e-9
"""The share of its capacity that a link is taken to have left when the background fills it."""


class Choices(NamedTuple):
    """Streams that can be moved. A group's row may be the sum of many."""

    next_hops: NextHops
    flow: FloatArray
    """The share of its stream on each edge, at first."""
    owner: IntArray
    """The row of the ``Paths`` that each stream is part of."""
    times: FloatArray
    """How many times it is part of that row."""
    paths: Callable[[FloatArray], Paths]
    """The paths for another ``flow``."""


def follow_load(fabric: Fabric, demand: Demand, first: Paths, find_choices: Callable[[], Choices]) -> Paths:
    """The paths ``first``, with traffic moved off the links that are asked for more than they can carry."""
    column = first.link_columns
    capacity = np.bincount(column, fabric.capacity).astype(float)
    task, size, matrix = demand.row_task, demand.row_size, first.matrix
    pinned = csr_array((0, capacity.size))
    if demand.pinned is not None:
        pinned = in_columns(demand.pinned[1], column, capacity.size)
        task, size = np.append(task, demand.pinned[0]), np.append(size, np.ones(pinned.shape[0]))
        matrix = vstack([matrix, pinned], format="csr")
    constant = np.zeros(task.size, bool) if demand.background is None else demand.background[task]
    own = column[~fabric.between_switches & fabric.alive]
    busy = csr_array(matrix[:, own] * np.where(constant, 0, size)[:, None] / capacity[own])
    together = find_periods(task, busy, None)
    offered = (size * np.where(constant, 1, together.rate)) @ matrix
    if demand.pilot is None and (offered <= capacity * FULL).all():
        return first
    choices = find_choices()
    next_hops, flow = with_fixed(choices.next_hops, choices.flow, pinned)
    owner = np.concatenate([choices.owner, first.delay.size + np.arange(pinned.shape[0])])
    size = size[owner] * np.concatenate([choices.times, np.ones(pinned.shape[0])])
    if constant.any():
        flow, capacity = _settled(next_hops, flow, size * constant[owner], capacity)

    def balanced(periods: Periods) -> Paths:
        of_streams = Periods(periods.period[owner], periods.gone[owner], periods.rate[owner] * size)
        moved = balance(next_hops, flow, of_streams, capacity)[: choices.flow.size]
        paths = choices.paths(moved)
        return replace(
            paths, assumptions=paths.assumptions + (SETTLES,) * (not np.array_equal(moved, choices.flow))
        )

    paths = balanced(together)
    if demand.pilot is None:
        return paths
    timed = find_periods(task, busy, demand.pilot(paths))
    return paths if all(map(np.array_equal, timed, together)) else balanced(timed)


def _settled(
    next_hops: NextHops, flow: FloatArray, rate: FloatArray, capacity: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The flow once the streams that have a constant ``rate`` are balanced, and the capacity that they leave."""
    at_once = np.zeros(rate.size, np.int64)
    flow = balance(next_hops, flow, Periods(at_once, at_once + 1, rate), capacity)
    on_edge = rate.repeat(np.diff(next_hops.starts)) * flow
    load = np.bincount(
        next_hops.column, on_edge.repeat(np.diff(next_hops.entries)) * next_hops.share, capacity.size
    )
    return flow, np.maximum(capacity - load, SLIVER * capacity)


def with_fixed(next_hops: NextHops, flow: FloatArray, rows: csr_array) -> tuple[NextHops, FloatArray]:
    """The ways, and after them a stream of one edge for each of ``rows``."""
    count = rows.shape[0]
    if not count:
        return next_hops, flow
    more = NextHops(
        starts=next_hops.starts[-1] + offsets(np.ones(count, int))[1:],
        tail=np.zeros(count, int),
        head=np.ones(count, int),
        entries=next_hops.entries[-1] + rows.indptr[1:],
        column=rows.indices,
        share=rows.data,
        avoidable=np.zeros(count, bool),
    )
    return joined(next_hops, more), np.append(flow, np.ones(count))
