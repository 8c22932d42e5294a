"""A fresh solve by progressive filling: all open rows rise together, and each column that fills fixes its own.

It works on small arrays of its own, which stay in the processor's cache when the rows do not.
"""

from typing import Any

import numpy as np

from flowmodel.arrays import Record
from flowmodel.compiler import prefetch, subtract
from flowmodel.engines.common.heap import ONE, TOP, heapify, pop, sink
from flowmodel.engines.common.kernels import inlined
from flowmodel.engines.flow.repair import drop_ended
from flowmodel.engines.flow.retiming import drop_ended_senders, serve
from flowmodel.engines.flow.state import AHEAD, BRIEF_ENTRIES, CAPPED, NOTHING

DENSE = 8
"""All columns are scanned in order for those in use, unless there are so many for each entry in use."""
CANCELLED = 1e-6
"""A running sum that has fallen to this part of its start is added up again."""
BAND = 1.1
"""A round takes the columns that fill within this factor of the lowest level."""
FEW = 8
"""The band widens if a round closes fewer than one column in this many."""
UNLISTED = np.int64(-1)
"""The number of open rows before they have been listed."""


@inlined
def _write_briefs(s: Any) -> None:
    for index in range(np.uint64(s.rows.size)):
        row, brief = s.rows[index], s.briefs[index]
        brief.first, brief.stop, brief.follows, brief.has_own = row.first, row.stop, NOTHING, row.has_own
        if 0 < row.stop - row.first <= BRIEF_ENTRIES:
            brief.use = s.use[row.first]
            for at in range(row.first, row.stop):
                brief.crossed[at - row.first] = s.crossed[at]
                brief.use *= s.use[at] == s.use[row.first]


@inlined
def _list_busy(s: Any, clock: Record) -> int:
    """Put the columns that have rows into ``busy``, and return how many there are."""
    count = 0
    if s.columns.size <= DENSE * clock.n_entries:
        for index in range(np.uint64(s.columns.size)):
            s.busy[count] = index
            count += s.columns[index].count > 0
        return count
    drop_ended_senders(s, clock)
    for at in range(clock.n_rows):
        brief = s.briefs[s.senders[at]]
        for entry in range(brief.first, brief.stop):
            s.busy[count] = s.crossed[entry]
            count += not s.columns[s.crossed[entry]].queued
            s.columns[s.crossed[entry]].queued = True
    return count


@inlined
def _list_open(s: Any, clock: Record, column: Record) -> int:
    """Put the slots of a column's open rows into ``scratch``, and return how many there are."""
    if column.stop - column.first > column.count + (column.count >> 3):
        drop_ended(s, column)
    count, mark = np.uint64(0), clock.open
    for slot in range(np.uint64(column.first), np.uint64(column.stop)):
        s.scratch[count] = slot  # listed without a branch, which would often be mispredicted
        count += np.uint64(s.marks[s.member_row[slot]] == mark)
    return int(np.int64(count))


@inlined
def _fills_at(s: Any, clock: Record, index: int) -> float:
    """The level at which a column with open rows would be full."""
    filling = s.filling[index]
    if filling.open_use <= filling.least_use:
        filling.open_use = 0.0
        for place in range(_list_open(s, clock, s.columns[index])):
            filling.open_use += s.member_use[s.scratch[place]]
        filling.least_use = CANCELLED * filling.open_use
    return filling.spare / filling.open_use


@inlined
def _fix_rows(s: Any, clock: Record, index: int, level: float) -> None:
    """Fix the open rows of a column at its level, or else the row ``~index`` at its ceiling.

    Those that do not just go on following the column are listed in ``fixed``.
    """
    filling, scratch, briefs, fixed = s.filling, s.scratch, s.briefs, s.fixed
    fixer, shut = max(index, CAPPED), not clock.open
    pace = s.paces[fixer - CAPPED]
    if index < 0:
        count, scratch[0], s.marks[~index] = 1, ~index, shut
    else:
        count, s.columns[index].level = _list_open(s, clock, s.columns[index]), level
        serve(pace, clock)
        pace.level = level
        for place in range(count):
            row = scratch[place] = s.member_row[scratch[place]]
            s.marks[row] = shut
            if place < AHEAD:
                prefetch(briefs, row)
    near, n_fixed = pace.served + pace.level * (clock.horizon - clock.now), np.uint64(clock.n_fixed)
    for place in range(count):
        prefetch(briefs, scratch[np.uint64(min(place + AHEAD, count - 1))])
        brief = briefs[scratch[place]]
        fixed[n_fixed].row, fixed[n_fixed].by = scratch[place], fixer
        n_fixed += np.uint64((brief.follows != fixer) | (brief.goal <= near) | brief.has_own)
        even, at, stop = brief.use, np.uint64(brief.first), np.uint64(brief.stop)
        if even:
            at, stop = np.uint64(0), stop - at
            while at < stop:
                subtract(filling[brief.crossed[at]], (even * level, even, 1.0, 0.0))
                at += ONE
        else:
            while at < stop:
                subtract(filling[s.crossed[at]], (s.use[at] * level, s.use[at], 1.0, 0.0))
                at += ONE
    clock.n_fixed, clock.n_open = n_fixed, clock.n_open - count


@inlined
def _fill_band(s: Any, clock: Record, size: int, top: float, floor: float) -> float:
    """Fill the first ``size`` columns and ceilings of the queue up to the level ``top``. Return the last level.

    Levels only rise, so a column's key in the heap is refreshed when it is on top.
    """
    heap = s.queue
    heapify(heap, size)
    while size:
        index = heap[0].id
        is_open = s.marks[~index] == clock.open if index < 0 else s.filling[index].n_open > 0
        level = max(_fills_at(s, clock, index), floor) if is_open and index >= 0 else heap[0].key
        if is_open and level <= top:
            if level > heap[0].key:
                sink(heap, size, TOP, level, index)
                if heap[0].id != index:
                    continue
            floor = max(floor, level)
            _fix_rows(s, clock, index, level)
        pop(heap, size)
        size -= 1
    return floor


@inlined
def _queue_ceilings(s: Any, clock: Record, size: int, n_unfixed: int, top: float) -> tuple[int, int]:
    """Queue the open rows whose ceilings are up to ``top``. Return the queue's size, and how many rows are left."""
    left = 0
    if n_unfixed == UNLISTED:
        drop_ended_senders(s, clock)
    for at in range(clock.n_senders if n_unfixed == UNLISTED else n_unfixed):
        index = np.int64(s.senders[at] if n_unfixed == UNLISTED else s.unfixed[at])
        if s.marks[index] == clock.open:
            s.queue[size].key, s.queue[size].id, s.unfixed[left] = s.rows[index].ceiling, ~index, index
            is_near = s.rows[index].ceiling <= top
            size, left = size + is_near, left + (not is_near)
    return size, left


@inlined
def fill(s: Any, clock: Record) -> None:
    """Find every column's level, and the column that fixes each row.

    Most columns never fill, so they are scanned in rounds, and only those near the water go into a heap.
    """
    if not clock.solves:
        _write_briefs(s)
    n_busy = n_open = _list_busy(s, clock)
    clock.n_fixed, clock.n_open = 0, clock.n_rows
    serve(s.paces[0], clock)
    for at in range(n_busy):
        column, filling = s.columns[s.busy[at]], s.filling[s.busy[at]]
        filling.spare, filling.open_use, filling.n_open = column.capacity, column.use, column.count
        filling.least_use = CANCELLED * column.most_use
        column.level, column.queued, s.unfilled[at] = np.inf, False, s.busy[at]
    floor, band, n_unfixed = 0.0, BAND, UNLISTED
    while clock.n_open:
        were_open, n_open, least = n_open, 0, np.inf
        for at in range(were_open):
            s.unfilled[n_open] = s.unfilled[at]
            n_open += s.filling[s.unfilled[at]].n_open > 0
        band = band * band if floor and FEW * (were_open - n_open) < were_open else BAND
        for at in range(n_open):
            s.queue[at].key = _fills_at(s, clock, s.unfilled[at])
            least = min(least, s.queue[at].key)
        top, size = max(least, floor) * band, 0
        for at in range(n_open):
            key = s.queue[at].key
            s.queue[size].key, s.queue[size].id = key, s.unfilled[at]
            size += key <= top
        if top >= clock.least_ceiling:
            size, n_unfixed = _queue_ceilings(s, clock, size, n_unfixed, top)
        floor = _fill_band(s, clock, size, top, floor)
    for at in range(n_busy):
        column = s.columns[s.busy[at]]
        column.load = column.capacity - s.filling[s.busy[at]].spare
        column.peak = max(column.peak, column.load)
    clock.open = not clock.open
    clock.solves += 1
    clock.work += clock.n_entries + n_busy
