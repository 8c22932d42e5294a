"""With a tolerance, one solve serves for a *stride* of time in which many rows end.

The rows that will end within the stride are known from their present rates. What they will leave unused of a
column, spread over the stride, is added to its capacity. The solve then gives every row its mean rate over the
stride. No bandwidth lies idle, so the errors do not add up from one stride to the next.
"""

from typing import Any

import numpy as np

from flowmodel.arrays import Record
from flowmodel.engines.common.kernels import inlined
from flowmodel.engines.flow.ends import end_of
from flowmodel.engines.flow.repair import touch
from flowmodel.engines.flow.state import SAME

UNUSED_SHARE = 0.125
"""What the ended rows may leave unused of a full column, as a time at its capacity, in tolerated delays.
It is fitted to an uneven all-to-all on 128 hosts, so that its worst flow ends within about twice the tolerance."""
LONGEST_STRIDE = 12
"""In tolerated delays."""
MOST_FREED = 0.3
"""A column that loses more than this part of its load in a stride gets no more capacity, as a mean says too little."""
FEWEST_ENDS = 4
"""A stride needs so many different times at which rows end. Fewer are cheap to solve one by one."""
GROWTH = 1.25
"""The first stride to be tried is so many times the last one."""


@inlined
def _count_unused(s: Any, clock: Record, stop: float) -> int:
    """List the columns of the rows that end before ``stop``, and return about how many different ends there are."""
    ends, n_found, n_times, at = s.ends, int(clock.n_near > 0 and s.ends[0].key < stop), 1, 0
    s.scratch[0] = 0
    while at < n_found:  # the top of the heap, breadth first
        place = np.int64(s.scratch[at])
        row = s.rows[ends[place].id]
        early = stop - end_of(row)
        for entry in range(row.first, row.stop if early > 0 else row.first):
            unused = s.unused[s.crossed[entry]]
            if not unused.listed:
                unused.listed, unused.rate, unused.volume = True, 0.0, 0.0
                unused.capacity = s.columns[s.crossed[entry]].capacity
                s.widened[clock.n_widened] = s.crossed[entry]
                clock.n_widened += 1
            unused.rate += s.use[entry] * row.level
            unused.volume += s.use[entry] * row.level * early
        for child in range(2 * place + 1, min(2 * place + 3, clock.n_near)):
            s.scratch[n_found] = child
            n_found += ends[child].key < stop
            n_times += ends[place].key * (1 + SAME) < ends[child].key < stop
        clock.work += row.stop - row.first
        at += 1
    return n_times


@inlined
def begin_stride(s: Any, clock: Record, latest: float) -> float:
    """Widen the columns for the longest stride that is safe, and return its end; infinity if none is worth it."""
    delay = clock.tolerance * (clock.now - clock.arrived_at)
    stride = min(GROWTH * max(clock.stride, delay), LONGEST_STRIDE * delay, latest - clock.now)
    stride = min(stride, clock.horizon - clock.now)
    clock.stride = 0.0
    while stride > 0:
        if _count_unused(s, clock, clock.now + stride) < FEWEST_ENDS:
            clock.stride = stride  # so that the next try is longer
            stride = 0.0
        most = 0.0
        for at in range(clock.n_widened):
            unused = s.unused[s.widened[at]]
            unused.listed = False
            if s.columns[s.widened[at]].level < np.inf:
                most = max(most, unused.volume / unused.capacity)
        if stride and most <= UNUSED_SHARE * delay:
            for at in range(clock.n_widened):
                unused = s.unused[s.widened[at]]
                if unused.rate <= MOST_FREED * unused.capacity:
                    s.columns[s.widened[at]].capacity += unused.volume / stride
                    touch(s, clock, s.widened[at], np.inf)
            clock.stride = stride * min(1.0, np.sqrt(UNUSED_SHARE * delay / most) / GROWTH**1.5)
            return min(clock.now + stride, latest)
        clock.n_widened = 0
        if stride:
            stride *= max(np.sqrt(UNUSED_SHARE * delay / most), 0.5) / GROWTH
            stride *= stride > delay / 2
    return np.inf


@inlined
def horizon_of(clock: Record) -> float:
    """The latest end of the stride after this one; infinity outside a stride."""
    if clock.due == np.inf:
        return np.inf
    return clock.due + GROWTH * max(clock.stride, clock.tolerance * (clock.due - clock.arrived_at))


@inlined
def end_stride(s: Any, clock: Record) -> None:
    """Give the columns their true capacities again."""
    for at in range(clock.n_widened):
        column = s.columns[s.widened[at]]
        column.capacity = s.unused[s.widened[at]].capacity
        column.peak = min(column.peak, column.capacity)  # the rest was counted for rows that had ended
        touch(s, clock, s.widened[at], np.inf)
    clock.n_widened = 0
