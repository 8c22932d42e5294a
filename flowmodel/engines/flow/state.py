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


CACHE_LINE = 64
"""In bytes."""
SAME = 1e-13
"""Times or levels whose relative difference is below this are taken as equal."""
CAPPED, NOTHING = -1, -2
"""In place of a column that fixes a row, or that it follows: its own ceiling, and none."""
GONE = 2
"""The mark of a row that is not sending."""
AHEAD = 24
"""A row's record is asked for so many rows before it is needed."""
BRIEF_ENTRIES = 8

# `ceiling` is the level that the row would get alone. `by` is the column that sets its level, `held_by` the
# one that set its present rate, and `limiter` the winner of the vote. `left` was true at the time `since`.
# These columns are numbered as in the routes. `peak` is the highest rate of a row that `has_own` columns.
# `in_step`, `hidden` and `drift` begin as the routes' overlap, and `hidden` ends as the latency that was hidden.
# Unsigned indices spare numba's test for negative ones.
ROW = record(
    **dict.fromkeys(("level", "weight", "rate", "left", "since", "votes", "peak", "ceiling"), "f8"),
    **{"by": "i4", "held_by": "i4", "limiter": "i4", "ceiling_by": "i4", "first": "u4", "stop": "u4"},
    **dict.fromkeys(("latency", "in_step", "hidden", "drift"), "f8"),
    **{"task": "u4", "moved": "?", "has_own": "?"},
)
# A column's members are those from `first` up to `stop`, of which `count` are still sending. `use` is their load
# per unit of level, and `most_use` the most that it has been. `peak` is the most `load` after any solve.
# `id` is its number in the routes.
COLUMN = _record("level capacity load use most_use peak", "first stop count id", "queued", int_type="u4")
# In a fresh solve, what the fixed rows leave, and the use and number of the others. Below `least_use`, rounding
# may have spoilt that use.
FILLING = _record("spare open_use n_open least_use")
# The load of the rows that end within a stride, the bytes that they leave unused, and the column's true capacity.
UNUSED = _record("rate volume capacity", flags="listed")
# All that a fresh solve needs of a row, in one cache line. If its entries are few and have the same `use`, they are in
# `crossed`; else that is 0.
BRIEF = record(
    goal="f8", use="f8", first="u4", stop="u4", crossed=("u4", BRIEF_ENTRIES), follows="i4", has_own="?"
)
FIXED = record(row="u4", by="i4")
# What a column had `served` to each unit of weight at the time `since`.
PACE = _record("level served since")
# Rates are solved again at the time `due`. `patience` is what a repair may cost, in fresh solves. `solves` counts
# the fresh solves, and `repairs` the others.
CLOCK = _record(
    "now due solved_at arrived_at stride horizon least_ceiling tolerance patience",
    "work solves repairs skips backoff n_rows n_near n_senders n_open n_fixed n_entries n_queued n_moved n_widened",
    "external has_rates open",
    int_type="i8",
)


class State(NamedTuple):
    clock: AnyArray
    rows: AnyArray
    columns: AnyArray
    schedule: Schedule
    briefs: AnyArray
    crossed: IntArray
    """The column of each entry of the route matrix."""
    use: FloatArray
    """Each entry's load per unit of its row's level."""
    member_row: IntArray
    """The entries again, column by column, as their rows begin."""
    member_use: FloatArray
    marks: IntArray
    """``clock.open`` for a row that is sending, or ``GONE``. A fresh solve turns it over, and then ``clock.open``."""
    senders: IntArray
    """The rows that are sending, among some that have ended."""
    fixed: AnyArray
    """The rows whose records a fresh solve has outdated, with the column that fixed each."""
    paces: AnyArray
    """That of the rows at their ceilings, and then each column's."""
    ends: AnyArray
    """A heap of the ``n_near`` senders that follow nothing, by the time at which they will have drained."""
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


def _aligned(size: int, dtype: np.dtype) -> AnyArray:
    """An array of zeros that begins a cache line, so that no record lies in more lines than it must."""
    room = np.zeros(size * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.frombuffer(room, dtype, size, -room.ctypes.data % CACHE_LINE)


def new_state(routes: Routes, workload: Workload | None) -> State:
    """The state at time 0. Without a workload, all rows begin at once."""
    matrix, n_rows = routes.matrix, routes.n_rows
    if workload is None:
        schedule = schedule_of(table(TASK, 1, stop_row=n_rows), np.empty(0, int))
    else:
        schedule = new_schedule(workload, routes.rows_of_tasks(workload.n_tasks))
    rows, task = _aligned(n_rows, ROW), np.zeros(n_rows, int) if workload is None else routes.task
    weight, size, latency, capacity, share = (
        np.require(each, float, ["C", "W"])
        for each in (routes.weight, routes.size, routes.latency, routes.capacity, matrix.data)
    )
    task, indices = (np.require(each, np.int32, ["C", "W"]) for each in (task, matrix.indices))
    starts, number = np.require(matrix.indptr, np.int64, ["C", "W"]), np.zeros(capacity.size, np.int32)
    n_shared, n_entries = _count_entries(indices, number)
    # numpy asks for huge pages and numba does not, so the arrays are made here.
    columns = _aligned(n_shared, COLUMN)
    crossed, use = np.empty(n_entries, np.uint32), np.empty(n_entries)
    _lay_out(
        rows, columns, crossed, use, number, weight, size, latency, capacity, share, task, indices, starts
    )
    if routes.overlap is not None:
        rows["in_step"], rows["hidden"], rows["drift"] = routes.overlap.T
    least_ceiling = rows["ceiling"].min(initial=np.inf)
    return State(
        clock=table(CLOCK, 1, due=np.inf, horizon=np.inf, patience=1, least_ceiling=least_ceiling),
        rows=rows,
        columns=columns,
        schedule=schedule,
        briefs=_aligned(n_rows, BRIEF),
        crossed=crossed,
        use=use,
        member_row=np.empty(use.size, np.uint32),
        member_use=np.empty(use.size),
        marks=np.full(n_rows, GONE, np.uint8),
        senders=np.empty(n_rows, np.uint32),
        fixed=np.empty(n_rows + 1, FIXED),
        paces=table(PACE, columns.size + 1, level=1),
        ends=np.empty(n_rows, HEAP),
        places=np.empty(n_rows, np.uint32),
        queue=np.empty(columns.size + n_rows + 1, HEAP),
        moved=np.empty(n_rows + 1, np.uint32),
        allowed=np.empty(n_rows),
        busy=np.empty(columns.size + 1, np.uint32),
        unfilled=np.empty(columns.size, np.uint32),
        unfixed=np.empty(n_rows, np.uint32),
        filling=_aligned(columns.size, FILLING),
        unused=np.zeros(columns.size, UNUSED),
        widened=np.empty(columns.size, np.uint32),
        scratch=np.empty(n_rows + 1, np.uint32),
    )


@compiled(steps=elements)
def _count_entries(indices: IntArray, number: IntArray) -> tuple[int, int]:
    """Count each column's entries into ``number``. Return how many columns are shared, and their entries."""
    n_shared, n_used = 0, 0
    for index in indices:
        number[index] += 1
        n_shared += int(number[index] == 2)
        n_used += int(number[index] == 1)
    return n_shared, indices.size - n_used + n_shared


@compiled(error_model="numpy", steps=elements)
def _lay_out(
    rows: AnyArray,
    columns: AnyArray,
    crossed: IntArray,
    use: FloatArray,
    number: IntArray,
    weight: FloatArray,
    size: FloatArray,
    latency: FloatArray,
    capacity: FloatArray,
    share: FloatArray,
    task: IntArray,
    indices: IntArray,
    starts: IntArray,
) -> None:
    """Fill in the first four. Each column's ``number`` of entries becomes its number among the shared ones, or -1."""
    n_columns, n_entries, kept = 0, 0, 0
    for index in range(capacity.size):
        count, number[index] = number[index], -1
        if count > 1:
            column, number[index] = columns[n_columns], n_columns
            column.id, column.capacity, column.level = index, capacity[index], np.inf
            column.first = column.stop = n_entries
            n_columns, n_entries = n_columns + 1, n_entries + count
    for index in range(rows.size):
        row, ceiling, first = rows[index], np.inf, kept
        for at in range(starts[index], starts[index + 1]):
            load = share[at] * weight[index]
            if capacity[indices[at]] / load < ceiling:
                ceiling, row.ceiling_by = capacity[indices[at]] / load, indices[at]
            if number[indices[at]] >= 0:
                crossed[kept], use[kept] = number[indices[at]], load
                kept += 1
        row.first, row.stop, row.has_own = first, kept, kept - first < starts[index + 1] - starts[index]
        row.weight, row.left, row.latency, row.task = weight[index], size[index], latency[index], task[index]
        row.ceiling, row.limiter = ceiling, -1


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
