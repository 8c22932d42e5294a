"""When tasks begin and end if their times are given, as they wait for each other."""

from collections.abc import Callable

import numpy as np

from flowmodel.arrays import FloatArray, IntArray, group
from flowmodel.compiler import compiled
from flowmodel.workload.graph import Workload


def times_of(workload: Workload, seconds: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each task's start and finish, if it takes so many seconds."""
    start = workload.start.copy()
    if workload.before.size:
        put_off(start, seconds, *workload.children, workload.n_waits.copy())
    return start, start + seconds


@compiled(steps=lambda start, seconds, firsts, children, waits: start.size + children.size)
def put_off(
    start: FloatArray, seconds: FloatArray, firsts: IntArray, children: IntArray, waits: IntArray
) -> None:
    """Move each task's ``start`` to the end of the last that it waits for. It uses up ``waits``."""
    todo = list(np.flatnonzero(waits == 0))
    while todo:
        task = todo.pop()
        for child in children[firsts[task] : firsts[task + 1]]:
            start[child] = max(start[child], start[task] + seconds[task])
            waits[child] -= 1
            if waits[child] == 0:
                todo.append(child)


def tails_of(workload: Workload) -> Callable[[FloatArray], FloatArray]:
    """From each task's seconds to those of the longest chain of tasks that must follow it."""
    firsts, order = group(workload.after, workload.n_tasks)
    parents, n_children = workload.before[order], np.diff(workload.children[0])

    def tails(seconds: FloatArray) -> FloatArray:
        put_off(found := np.zeros(seconds.size), seconds, firsts, parents, n_children.copy())
        return found

    return tails
