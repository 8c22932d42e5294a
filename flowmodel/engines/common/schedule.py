"""The dependency scheduler of every engine: which task may begin, and when.

An engine takes the next task, begins it with as many parts as it has rows, and reports each part's end.
"""

from typing import NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, record, table
from flowmodel.engines.common.heap import HEAP, pop, push
from flowmodel.engines.common.kernels import inlined
from flowmodel.workload.graph import Workload

TASK = record(
    start="f8",
    finish="f8",
    duration="f8",  # from the end of its last row to its own
    lead="f8",  # how long before its start an engine may take it
    first_row="i4",
    stop_row="i4",
    unfinished="i4",
    waits="i4",
    first_child="i4",
    stop_child="i4",
    begun="?",
)
TALLY = record(n_timers="i8", n_roots="i8", n_done="i8")


class Schedule(NamedTuple):
    tally: AnyArray
    """One record."""
    tasks: AnyArray
    children: IntArray
    roots: IntArray
    """The tasks that wait for none, in the order in which they are due."""
    timers: AnyArray
    """A heap of the other tasks, once their start is known."""


def new_schedule(
    workload: Workload, row_starts: IntArray, lead: FloatArray | float = 0.0, more_timers: int = 0
) -> Schedule:
    """The schedule at time 0. Task ``t`` has the rows from ``row_starts[t]`` up to ``row_starts[t + 1]``."""
    child_starts, children = workload.children
    tasks = table(
        TASK,
        workload.n_tasks,
        **{"start": workload.start, "duration": workload.duration, "lead": lead, "waits": workload.n_waits},
        **{"first_row": row_starts[:-1], "stop_row": row_starts[1:]},
        **{"first_child": child_starts[:-1], "stop_child": child_starts[1:]},
    )
    return schedule_of(tasks, children, more_timers)


def schedule_of(tasks: AnyArray, children: IntArray, more_timers: int = 0) -> Schedule:
    """The schedule of those of these tasks that have not begun."""
    roots = np.flatnonzero(~tasks["begun"] & (tasks["waits"] == 0))
    roots = roots[np.argsort((tasks["start"] - tasks["lead"])[roots], kind="stable")]
    tally = table(TALLY, 1, n_done=np.count_nonzero(tasks["begun"]))
    return Schedule(tally, tasks, children, roots, np.empty(tasks.size + more_timers, HEAP))


@inlined
def root_due(s: Schedule) -> float:
    if s.tally[0].n_roots == s.roots.size:
        return np.inf
    root = s.tasks[s.roots[s.tally[0].n_roots]]
    return root.start - root.lead


@inlined
def next_due(s: Schedule) -> float:
    """When ``take_next`` has something to give; infinity if it has not."""
    return min(root_due(s), s.timers[0].key if s.tally[0].n_timers else np.inf)


@inlined
def peek(s: Schedule) -> int:
    """What ``take_next`` would give."""
    return s.roots[s.tally[0].n_roots] if root_due(s) == next_due(s) else s.timers[0].id


@inlined
def take_root(s: Schedule) -> int:
    s.tally[0].n_roots += 1
    return s.roots[s.tally[0].n_roots - 1]


@inlined
def take_timer(s: Schedule) -> int:
    s.tally[0].n_timers -= 1
    return pop(s.timers, s.tally[0].n_timers + 1)


@inlined
def take_next(s: Schedule) -> int:
    return take_root(s) if root_due(s) == next_due(s) else take_timer(s)


@inlined
def set_timer(s: Schedule, due: float, item: int) -> None:
    push(s.timers, s.tally[0].n_timers, due, item)
    s.tally[0].n_timers += 1


@inlined
def begin(s: Schedule, index: int) -> None:
    """A task has a part for each row, and one more for the engine to end once it has started them all."""
    task = s.tasks[index]
    task.begun, task.unfinished = True, task.stop_row - task.first_row + 1


@inlined
def end_part(s: Schedule, index: int, time: float) -> bool:
    """After its last part a task ends, and its children may be due. Returns whether this was the last."""
    task = s.tasks[index]
    task.finish = max(task.finish, time)
    task.unfinished -= 1
    if task.unfinished:
        return False
    task.finish += task.duration
    s.tally[0].n_done += 1
    for at in range(task.first_child, task.stop_child):
        child = s.tasks[s.children[at]]
        child.start = max(child.start, task.finish)
        child.waits -= 1
        if child.waits == 0:
            set_timer(s, child.start - child.lead, s.children[at])
    return True
