"""The flow kernel's state, as arrays of records.

It holds only the columns that several rows share. A column with one row is no more than a ceiling on that row.
"""

from typing import NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, record, table
from flowmodel.compiler import compiled, elements
from flowmodel.engines.common.heap import HEAP
from flowmodel.engines.common.schedule import TASK, Schedule, new_schedule, schedule_of
from flowmodel.routing.routes import Routes
from flowmodel.workload.graph import Workload


def _record(floats: str, ints: str = "", flags: str = "", int_type: str = "i4") -> np.dtype:
    groups = ((floats, "f8"), (ints, int_type), (flags, "?"))
    fields = np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)
    return np.dtype((np.record, fields))  # so that plain Python has them as attributes too


SAME = 1e-13
"""Times or levels whose relative difference is below this are taken as equal."""
CAPPED, OPEN, GONE = -1, -2, -3
"""A row that is at its ceiling, one that is sending and that no column has fixed, and one that is not sending."""

# `ceiling` is the level that the row would get alone. `by` is the column that sets its level, `held_by` the
# one that set its present rate, and `limiter` the winner of the vote. `left` was true at the time `since`.
# These columns are numbered as in the routes. `peak` is the highest rate.
# `in_step`, `hidden` and `drift` begin as the routes' overlap, and `hidden` ends as the latency that was hidden.
# Unsigned indices spare numba's test for negative ones.
ROW = record(
    **dict.fromkeys(("level", "weight", "rate", "left", "since", "votes", "peak", "ceiling"), "f8"),
    **{"by": "i4", "held_by": "i4", "limiter": "i4", "ceiling_by": "i4", "first": "u4", "stop": "u4"},
    **dict.fromkeys(("latency", "in_step", "hidden", "drift"), "f8"),
    **{"task": "u4", "moved": "?"},
)
# A column's members are those from `first` up to `stop`, of which `count` are still sending. `use` is their load
# per unit of level, and `most_use` the most that it has been. `peak` is the most `load` after any solve.
# `id` is its number in the routes.
COLUMN = _record("level capacity load use most_use peak", "first stop count id", "queued", int_type="u4")
# In a fresh solve, what the fixed rows leave, and the use and number of the others. Below `least_use`, rounding
# may have spoilt that use.
FILLING = _record("spare open_use least_use n_open")
# The load of the rows that end within a stride, the bytes that they leave unused, and the column's true capacity.
UNUSED = _record("rate volume capacity", flags="listed")
# A row's entries, and their use if all have the same; else 0.
SPAN = _record("use", "first stop", int_type="u4")
# Rates are solved again at the time `due`. `patience` is what a repair may cost, in fresh solves. `solves` counts
# the fresh solves, and `repairs` the others.
CLOCK = _record(
    "now due solved_at arrived_at stride horizon least_ceiling tolerance patience",
    "work solves repairs skips backoff n_rows n_entries n_queued n_moved n_widened",
    "external has_rates",
    int_type="i8",
)


class State(NamedTuple):
    clock: AnyArray
    rows: AnyArray
    columns: AnyArray
    schedule: Schedule
    spans: AnyArray
    crossed: IntArray
    """The column of each entry of the route matrix."""
    use: FloatArray
    """Each entry's load per unit of its row's level."""
    member_row: IntArray
    """The entries again, column by column, as their rows begin."""
    member_use: FloatArray
    fixed_by: IntArray
    """Each row's column in a fresh solve, or ``CAPPED``; between solves, ``OPEN`` or ``GONE``."""
    ends: AnyArray
    """A heap of the rows that are sending, by the time at which they will have drained."""
    places: IntArray
    """Each row's place in ``ends``."""
    queue: AnyArray
    """A heap of the columns to repair or to fill."""
    moved: IntArray
    """The rows whose level has changed since the last solve."""
    allowed: FloatArray
    """In a repair, the level that the other columns allow each member of one."""
    busy: IntArray
    """In a fresh solve, the columns that have rows."""
    unfilled: IntArray
    """Those of them that have open rows."""
    unfixed: IntArray
    """The open rows, once the water is near the lowest ceiling."""
    filling: AnyArray
    unused: AnyArray
    widened: IntArray
    """The columns on which rows end within the present stride."""
    scratch: IntArray


def new_state(routes: Routes, workload: Workload | None) -> State:
    """The state at time 0. Without a workload, all rows begin at once."""
    matrix, n_rows = routes.matrix, routes.n_rows
    if workload is None:
        schedule = schedule_of(table(TASK, 1, stop_row=n_rows), np.empty(0, int))
    else:
        schedule = new_schedule(workload, routes.rows_of_tasks(workload.n_tasks))
    rows, task = np.zeros(n_rows, ROW), np.zeros(n_rows, int) if workload is None else routes.task
    given = (routes.weight, routes.size, routes.latency, routes.capacity, matrix.data)
    columns, spans, crossed, use = _lay_out(
        rows,
        *(np.require(each, float, ["C", "W"]) for each in given),
        *(np.require(each, np.int32, ["C", "W"]) for each in (task, matrix.indices)),
        np.require(matrix.indptr, np.int64, ["C", "W"]),
    )
    if routes.overlap is not None:
        rows["in_step"], rows["hidden"], rows["drift"] = routes.overlap.T
    least_ceiling = rows["ceiling"].min(initial=np.inf)
    return State(
        clock=table(CLOCK, 1, due=np.inf, horizon=np.inf, patience=1, least_ceiling=least_ceiling),
        rows=rows,
        columns=columns,
        schedule=schedule,
        spans=spans,
        crossed=crossed,
        use=use,
        member_row=np.empty(use.size, np.uint32),
        member_use=np.empty(use.size),
        fixed_by=np.full(n_rows, GONE, np.int32),
        ends=np.empty(n_rows, HEAP),
        places=np.empty(n_rows, np.uint32),
        queue=np.empty(columns.size + n_rows + 1, HEAP),
        moved=np.empty(n_rows, np.uint32),
        allowed=np.empty(n_rows),
        busy=np.empty(columns.size + 1, np.uint32),
        unfilled=np.empty(columns.size, np.uint32),
        unfixed=np.empty(n_rows, np.uint32),
        filling=np.empty(columns.size, FILLING),
        unused=np.zeros(columns.size, UNUSED),
        widened=np.empty(columns.size, np.uint32),
        scratch=np.empty(n_rows + 1, np.uint32),
    )


@compiled(error_model="numpy", steps=elements)
def _lay_out(
    rows: AnyArray,
    weight: FloatArray,
    size: FloatArray,
    latency: FloatArray,
    capacity: FloatArray,
    share: FloatArray,
    task: IntArray,
    indices: IntArray,
    starts: IntArray,
) -> tuple[AnyArray, AnyArray, IntArray, FloatArray]:
    """Fill in the rows, and return the ``columns``, ``spans``, ``crossed`` and ``use`` of the shared columns."""
    number, n_shared = np.zeros(capacity.size, np.int32), 0
    for index in indices:
        number[index] += 1
        n_shared += int(number[index] == 2)
    columns, n_columns, n_entries = np.zeros(n_shared, COLUMN), 0, 0
    for index in range(capacity.size):
        count, number[index] = number[index], -1
        if count > 1:
            column, number[index] = columns[n_columns], n_columns
            column.id, column.capacity, column.level = index, capacity[index], np.inf
            column.first = column.stop = n_entries
            n_columns, n_entries = n_columns + 1, n_entries + count
    spans, use, kept = np.zeros(rows.size, SPAN), np.empty(n_entries), 0
    crossed = np.zeros(n_entries + 1, np.uint32)  # a row with no entries still has a first one to fetch
    for index in range(rows.size):
        row, span, ceiling, first = rows[index], spans[index], np.inf, kept
        for at in range(starts[index], starts[index + 1]):
            load = share[at] * weight[index]
            if capacity[indices[at]] / load < ceiling:
                ceiling, row.ceiling_by = capacity[indices[at]] / load, indices[at]
            if number[indices[at]] >= 0:
                crossed[kept], use[kept] = number[indices[at]], load
                span.use = load if kept == first or span.use == load else 0.0
                kept += 1
        row.first, row.stop, span.first, span.stop = first, kept, first, kept
        row.weight, row.left, row.latency, row.task = weight[index], size[index], latency[index], task[index]
        row.ceiling, row.limiter = ceiling, -1
    return columns, spans, crossed, use


def column_peaks(state: State, routes: Routes) -> FloatArray:
    """The most load that each column of the routes has had."""
    peaks = state.rows["peak"] @ routes.matrix
    peaks[state.columns["id"]] = state.columns["peak"]
    return peaks


def resumed_state(old: State, routes: Routes, workload: Workload, now: float) -> State:
    """A state for new routes, in which the tasks that were sending begin again at ``now``."""
    state, were = new_state(routes, workload), old.schedule.tasks
    tasks, done = state.schedule.tasks, were["begun"] & (were["unfinished"] == 0)
    for name in ("start", "finish", "waits"):
        tasks[name] = were[name]
    tasks["begun"] = done
    tasks["start"][were["begun"] & ~done] = now
    for name in ("tolerance", "patience", "external", "work"):
        state.clock[name] = old.clock[name]
    return state._replace(schedule=schedule_of(tasks, state.schedule.children))
