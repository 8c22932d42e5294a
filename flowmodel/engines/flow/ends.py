"""When each sending row will have drained, at its present rate. The rows are kept in a heap by that time."""

import numpy as np

from flowmodel.arrays import AnyArray, Record
from flowmodel.engines.common.heap import ONE, copy_entry
from flowmodel.engines.common.kernels import inlined


@inlined
def place_end(ends: AnyArray, places: AnyArray, size: int, free: int, key: float, row: int) -> None:
    """Put a row's end into the heap, starting from the place ``free``. Each row's place is kept up to date."""
    at, stop = np.uint64(free), np.uint64(size)
    while at and key < ends[(at - ONE) >> ONE].key:
        copy_entry(ends, (at - ONE) >> ONE, at)
        places[np.uint64(ends[at].id)] = at
        at = (at - ONE) >> ONE
    while at + at + ONE < stop:
        child = at + at + ONE
        child += np.uint64(ends[min(child + ONE, stop - ONE)].key < ends[child].key)
        if key <= ends[child].key:
            break
        copy_entry(ends, child, at)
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
