"""When each sending row will have drained, at its present rate. The rows are kept in a heap by that time."""

from typing import Any

import numpy as np

from flowmodel.arrays import AnyArray, Record
from flowmodel.engines.common.heap import ONE, sink
from flowmodel.engines.common.kernels import inlined
from flowmodel.engines.flow.state import CAPPED, OPEN, SAME

DENSE = 8
"""All rows, or all columns, are scanned in order for those in use, if at least one in this many is."""


@inlined
def place_end(ends: AnyArray, places: AnyArray, size: int, free: int, key: float, row: int) -> None:
    """Put a row's end into the heap, starting from the place ``free``. Each row's place is kept up to date."""
    at, stop = np.uint64(free), np.uint64(size)
    while at and key < ends[(at - ONE) >> ONE].key:
        ends[at] = ends[(at - ONE) >> ONE]
        places[np.uint64(ends[at].id)] = at
        at = (at - ONE) >> ONE
    while at + at + ONE < stop:
        child = at + at + ONE
        child += np.uint64(ends[min(child + ONE, stop - ONE)].key < ends[child].key)
        if key <= ends[child].key:
            break
        ends[at] = ends[child]
        places[np.uint64(ends[at].id)] = at
        at = child
    ends[at].key, ends[at].id, places[row] = key, row, at


@inlined
def settle(row: Record, now: float) -> None:
    """Bring a row's bytes up to date, and keep a majority vote on the column that has held it back."""
    elapsed = now - row.since
    row.left -= row.rate * elapsed
    row.since = now
    votes = row.votes + elapsed * (2 * (row.held_by == row.limiter) - 1)
    row.limiter += (row.held_by - row.limiter) * (votes <= 0)
    row.votes = abs(votes)


@inlined
def set_rate(row: Record, now: float) -> None:
    """Give a row the rate of its level."""
    settle(row, now)
    row.rate, row.held_by = row.level * row.weight, row.by
    row.peak = max(row.peak, row.rate)


@inlined
def end_of(row: Record) -> float:
    return row.since + row.left / row.rate if row.left > 0 else row.since


@inlined
def retime_all(s: Any, clock: Record) -> None:
    """Give every sending row its rate after a fresh solve, and make the heap again.

    Rows that end after ``clock.horizon`` take that as their key, and so need no sorting unless one comes to the top.
    """
    ends, size, horizon = s.ends, clock.n_rows, clock.horizon
    if not clock.external and s.rows.size <= DENSE * size:
        count = np.uint64(0)
        for index in range(np.uint64(s.rows.size)):
            s.scratch[count] = index  # listed without a branch, which would often be mispredicted
            count += np.uint64(s.fixed_by[index] >= CAPPED)
    else:
        for at in range(size):
            s.scratch[at] = ends[at].id
    near, far = 0, size
    for at in range(size):
        index = s.scratch[at]
        row = s.rows[index]
        if not clock.external:
            row.level, row.by = row.ceiling, row.ceiling_by
            if s.fixed_by[index] != CAPPED:
                column = s.columns[np.uint64(s.fixed_by[index])]
                row.level = column.level
                if column.level < row.ceiling * (1 - SAME):
                    row.by = column.id
            s.fixed_by[index] = OPEN
        if row.level * row.weight != row.rate or clock.external:
            set_rate(row, clock.now)
        end = end_of(row)
        place = np.uint64(near if end < horizon else far - 1)
        near, far = near + (end < horizon), far - (end >= horizon)
        ends[place].key, ends[place].id, s.places[index] = min(end, horizon), index, place
    for at in range(near // 2 - 1, -1, -1):
        sink(ends, near, at, ends[at].key, ends[at].id)
    for at in range(near):
        s.places[np.uint64(ends[at].id)] = at


@inlined
def first_end(s: Any, clock: Record) -> float:
    """When the first row ends; infinity if none does. That row is then on top of the heap."""
    while clock.n_rows and s.ends[0].key == clock.horizon:
        index = s.ends[0].id
        if end_of(s.rows[index]) <= clock.horizon:
            break
        place_end(s.ends, s.places, clock.n_rows, s.places[index], end_of(s.rows[index]), index)
    return s.ends[0].key if clock.n_rows else np.inf
