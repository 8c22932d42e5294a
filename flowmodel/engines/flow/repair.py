"""Local repair: water-fill only the columns that a change reaches, the one of lowest level first."""

from typing import Any

import numpy as np

from flowmodel.arrays import Record
from flowmodel.engines.common.heap import ONE, pop, push
from flowmodel.engines.common.kernels import inlined
from flowmodel.engines.flow.ends import end_of, place_end, set_rate
from flowmodel.engines.flow.state import GONE, SAME


@inlined
def touch(s: Any, clock: Record, index: int, level: float) -> None:
    """Queue a column whose load has moved, if it is full or overfull. The repair sorts it into the heap."""
    column = s.columns[index]
    joins = (not column.queued) & ((column.level < np.inf) | (column.load > column.capacity * (1 + SAME)))
    end = s.queue[np.uint64(clock.n_queued)]  # written without a branch, which would often be mispredicted
    end.key, end.id = min(level, column.level), index
    column.queued, clock.n_queued = column.queued | joins, clock.n_queued + joins


@inlined
def drop_ended(s: Any, column: Record) -> None:
    """Take the rows that have ended out of a column's members."""
    kept = np.uint64(column.first)
    for slot in range(kept, np.uint64(column.stop)):
        row = s.member_row[slot]
        s.member_row[kept], s.member_use[kept] = row, s.member_use[slot]
        kept += np.uint64(s.marks[row] != GONE)
    column.stop = kept


@inlined
def _water_level(s: Any, clock: Record, column: Record) -> float:
    """The level that just fills a column, given what the other columns allow each of its rows."""
    if column.stop - column.first > column.count:
        drop_ended(s, column)
    first, count, wanted, use = np.uint64(column.first), np.uint64(column.count), 0.0, 0.0
    held_here, column.level = column.level * (1 - SAME), np.inf
    for member in range(count):
        row = s.rows[s.member_row[first + member]]
        allowed = row.level
        if allowed >= held_here:
            allowed, at = row.ceiling, np.uint64(row.first)
            while at < row.stop:
                allowed = min(allowed, s.columns[s.crossed[at]].level)
                at += ONE
            clock.work += row.stop - row.first
        s.allowed[member] = allowed
        wanted += s.member_use[first + member] * allowed
        use += s.member_use[first + member]
    clock.work += column.count
    if wanted <= column.capacity * (1 + SAME):
        return np.inf
    level = column.capacity / use
    while True:
        spare, use, at = column.capacity, 0.0, np.uint64(0)
        while at < count:
            is_held = s.allowed[at] < level
            spare -= s.member_use[first + at] * s.allowed[at] * is_held
            use += s.member_use[first + at] * (not is_held)
            at += ONE
        if use == 0 or spare / use <= level:
            return level
        level = spare / use


@inlined
def _move(s: Any, clock: Record, index: int, level: float) -> None:
    """Give a row another level, and queue its columns."""
    row = s.rows[index]
    change, at = level - row.level, np.uint64(row.first)
    while at < row.stop:
        s.columns[s.crossed[at]].load += s.use[at] * change
        touch(s, clock, s.crossed[at], level)
        at += ONE
    clock.work += row.stop - row.first
    s.moved[np.uint64(clock.n_moved)] = index
    row.level, row.moved, clock.n_moved = level, True, clock.n_moved + (not row.moved)


@inlined
def repair(s: Any, clock: Record, budget: int) -> bool:
    """Find the levels and retime the rows that moved. Give up, and return False, once it has cost ``budget``."""
    budget, in_heap = budget + clock.work, 0
    while clock.n_queued:
        if clock.work > budget:
            return False
        for at in range(in_heap, clock.n_queued):
            push(s.queue, at, s.queue[at].key, s.queue[at].id)
        column = s.columns[pop(s.queue, clock.n_queued)]
        in_heap = clock.n_queued = clock.n_queued - 1
        column.level, load = _water_level(s, clock, column), 0.0
        first = np.uint64(column.first)
        for member in range(np.uint64(column.count)):
            index, level = s.member_row[first + member], min(s.allowed[member], column.level)
            if abs(level - s.rows[index].level) > level * (SAME / 4):
                _move(s, clock, index, level)
            load += s.member_use[first + member] * s.rows[index].level
        column.load, column.queued = load, False
    for at in range(clock.n_moved):
        index = s.moved[at]
        row = s.rows[index]
        by, top, entry = row.ceiling_by, row.level * (1 + SAME), np.uint64(row.first)
        while entry < row.stop:
            column = s.columns[s.crossed[entry]]
            column.peak = max(column.peak, column.load)
            by += (np.int64(column.id) - by) * (column.level <= top)
            entry += ONE
        row.by = by if top < row.ceiling else row.ceiling_by
        set_rate(row, clock.now)
        place_end(s.ends, s.places, clock.n_near, s.places[index], end_of(row), index)
    return True
