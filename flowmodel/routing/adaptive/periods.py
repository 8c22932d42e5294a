"""Which streams run at the same time, and how fast each would like to."""

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.compiler import compiled
from flowmodel.routing.adaptive.balance import Periods

SPAN = 8.0
"""Of transfers that begin together, those whose lengths differ by less than this factor are balanced jointly.

Longer ones choose first, so that traffic which will soon be gone does not push them off their paths.
"""


def find_periods(task: IntArray, busy: csr_array, times: tuple[FloatArray, FloatArray] | None) -> Periods:
    """The periods of some rows, with each rate as a share of the row's bytes per second.

    ``busy`` holds the seconds for which each row occupies each of its endpoints' links. ``times`` holds each
    task's start and finish; without it, all begin together.
    """
    tasks, task = np.unique(task, return_inverse=True)
    start, finish = np.zeros(tasks.size), np.ones(tasks.size)
    if times is not None:
        start, finish = times[0][tasks], times[1][tasks]
    order = np.argsort(start, kind="stable")
    cohort, instant = _cohorts(start, finish, order)
    length = _lengths(cohort, task, busy)
    longest = np.zeros(instant.size)
    np.maximum.at(longest, cohort, length)
    ratio = np.divide(longest[cohort], length, out=np.ones(tasks.size), where=length > 0)
    rank = (np.log(ratio) / np.log(SPAN)).astype(np.int64)
    width = rank.max(initial=0) + 1
    periods, period = np.unique(cohort * width + rank, return_inverse=True)
    first_missed = np.maximum(np.searchsorted(instant, finish), cohort + 1)
    gone = np.searchsorted(periods // width, first_missed)
    return Periods(
        period[task], gone[task], np.divide(1, length, out=np.zeros(tasks.size), where=length > 0)[task]
    )


def _lengths(cohort: IntArray, task: IntArray, busy: csr_array) -> FloatArray:
    """The time that each task's busiest endpoint needs for all that begins with it."""
    owner = task.repeat(np.diff(busy.indptr))
    _, cell = np.unique(cohort[owner] * busy.shape[1] + busy.indices, return_inverse=True)
    length = np.zeros(cohort.size)
    np.maximum.at(length, owner, np.bincount(cell, busy.data)[cell])
    return length


@compiled
def _cohorts(start: FloatArray, finish: FloatArray, order: IntArray) -> tuple[IntArray, FloatArray]:
    """Tasks that begin before any of them is half done form a cohort. Also return when each is complete."""
    cohort, instant = np.empty(start.size, np.int64), np.empty(start.size)
    count, closes = 0, -np.inf
    for task in order:
        if start[task] > closes:
            count, closes = count + 1, np.inf
        cohort[task], instant[count - 1] = count - 1, start[task]
        closes = min(closes, max(start[task], (start[task] + finish[task]) / 2))
    return cohort, instant[:count]
