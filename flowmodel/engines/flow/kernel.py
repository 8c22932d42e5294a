"""Weighted max-min fairness over time.

Each column has a *level*, infinite while it has room. A row's level is the least on its way, and its rate
is that times its weight. Two exact methods find the levels after a change: a local repair (``repair.py``), and a
fresh solve (``filling.py``), which wins once a change touches most rows. With a tolerance, one solve serves
for many ends (``strides.py``).

The choice is by counted work, never by the clock, so a run repeats exactly. Nothing here allocates: the
state lives in the arrays of ``state.py``, and ``advance`` can stop and go on at any event.
"""

from typing import Any

import numpy as np

from flowmodel.arrays import Record
from flowmodel.compiler import compiled, prefetch
from flowmodel.engines.common.kernels import inlined
from flowmodel.engines.common.schedule import begin, end_part, next_due, take_next
from flowmodel.engines.flow.ends import place_end, settle
from flowmodel.engines.flow.filling import fill
from flowmodel.engines.flow.repair import repair, touch
from flowmodel.engines.flow.retiming import recall_followers, retime
from flowmodel.engines.flow.state import AHEAD, GONE, SAME
from flowmodel.engines.flow.strides import begin_stride, end_stride, horizon_of

DONE, BUSY, PAUSED, NEEDS_RATES = range(4)
MOST_SKIPS = 64
"""The most fresh solves in a row before local repair is tried again."""


@inlined
def _add(s: Any, clock: Record, index: int) -> None:
    row = s.rows[index]
    level, row.by = row.ceiling, row.ceiling_by
    for at in range(row.first + AHEAD, min(row.stop + AHEAD, s.crossed.size)):  # rows mostly begin in order
        prefetch(s.columns, s.crossed[at])
    for at in range(row.first, row.stop):
        column = s.columns[s.crossed[at]]
        if column.level < level:
            level, row.by = column.level, column.id
    row.since, row.level, s.marks[index] = clock.now, level, clock.open
    for at in range(row.first, row.stop):
        column = s.columns[s.crossed[at]]
        s.member_row[column.stop], s.member_use[column.stop] = index, s.use[at]
        column.stop += 1
        column.count += 1
        column.use += s.use[at]
        column.most_use = max(column.most_use, column.use)
        column.load += s.use[at] * level
        touch(s, clock, s.crossed[at], level)
    s.ends[clock.n_near].key, s.ends[clock.n_near].id, s.places[index] = np.inf, index, clock.n_near
    s.senders[clock.n_senders] = index
    clock.n_entries += row.stop - row.first + 1
    clock.n_rows, clock.n_near, clock.n_senders = clock.n_rows + 1, clock.n_near + 1, clock.n_senders + 1
    row.moved, s.moved[clock.n_moved] = True, index
    clock.n_moved += 1


@inlined
def _prepare_ends(s: Any, clock: Record) -> None:
    """Ask for the memory that the next ends will need. In a large run, waiting for it is most of their cost."""
    for place in range(1, min(clock.n_near, 3)):
        prefetch(s.rows, s.ends[place].id)
    row = s.rows[np.uint64(s.ends[0].id)]
    prefetch(s.schedule.tasks, row.task)
    prefetch(s.crossed, row.first)
    prefetch(s.use, row.first)


@inlined
def _remove_first(s: Any, clock: Record) -> int:
    """Take away the row that ends first, and return it. Its columns drop it when they next look at their rows."""
    index = s.ends[0].id
    row = s.rows[index]
    settle(row, clock.now)
    row.left, s.marks[index] = 0.0, GONE
    clock.n_rows, clock.n_near = clock.n_rows - 1, clock.n_near - 1
    if clock.n_near:
        last = s.ends[clock.n_near]
        place_end(s.ends, s.places, clock.n_near, s.places[index], last.key, last.id)
        _prepare_ends(s, clock)
    for at in range(row.first, row.stop):
        column = s.columns[s.crossed[at]]
        column.count -= 1
        column.use -= s.use[at]
        column.load -= s.use[at] * row.level
        if column.count == 0:
            column.use, column.most_use, column.load, column.level = 0.0, 0.0, 0.0, np.inf
            column.stop = column.first
        touch(s, clock, s.crossed[at], row.level)
    clock.n_entries -= row.stop - row.first + 1
    return index


@inlined
def _end_first(s: Any, clock: Record) -> None:
    row = s.rows[_remove_first(s, clock)]
    beyond = max(clock.now - s.schedule.tasks[row.task].start - row.in_step, 0.0)
    row.hidden = row.drift * min(beyond, row.hidden)
    end_part(s.schedule, row.task, clock.now + row.latency - row.hidden)
    if not clock.n_widened:
        idle_until = clock.solved_at + clock.tolerance * (clock.solved_at - clock.arrived_at)
        clock.due = min(clock.due, max(clock.now, idle_until))


@inlined
def _begin(s: Any, clock: Record, index: int) -> None:
    task = s.schedule.tasks[index]
    begin(s.schedule, index)
    for at in range(task.first_row, task.stop_row):
        if s.rows[at].left > 0:
            end_stride(s, clock)
            _add(s, clock, at)
            clock.due, clock.arrived_at = min(clock.due, clock.now), clock.now
        else:
            end_part(s.schedule, index, clock.now + s.rows[at].latency)
    end_part(s.schedule, index, clock.now)


@inlined
def _note_loads(s: Any, clock: Record) -> None:
    """The columns' loads and peaks, under levels that were set from outside. Every row is listed as fixed."""
    clock.n_fixed = clock.n_rows
    for adds in range(2):
        for place in range(clock.n_rows):
            s.fixed[place].row = s.ends[place].id
            row = s.rows[s.ends[place].id]
            for at in range(row.first, row.stop):
                column = s.columns[s.crossed[at]]
                column.load = adds * (column.load + s.use[at] * row.level)
                column.peak = max(column.peak, column.load)


@inlined
def _solve(s: Any, clock: Record) -> None:
    queued_rows = 0
    for at in range(clock.n_queued):
        queued_rows += s.columns[s.queue[at].id].count
    worth_a_try = clock.skips == 0 and 2 * queued_rows <= clock.n_rows + 64
    tries = not clock.external and (worth_a_try or clock.patience > 1)
    if tries:
        recall_followers(s, clock)
    if not (tries and repair(s, clock, int(clock.n_entries * clock.patience) + 256)):
        for at in range(clock.n_queued):
            s.columns[s.queue[at].id].queued = False
        clock.n_queued, clock.horizon = 0, horizon_of(clock)
        if clock.external:
            _note_loads(s, clock)
        else:
            fill(s, clock)
        retime(s, clock)
        if worth_a_try:
            clock.skips = clock.backoff = min(2 * clock.backoff + 1, MOST_SKIPS)
        elif clock.skips:
            clock.skips -= 1
    else:
        clock.backoff //= 2
        clock.repairs += 1
    for at in range(clock.n_moved):
        s.rows[s.moved[at]].moved = False
    clock.n_moved = 0


def _steps(s: Any, until: float, most_work: int) -> float:
    """The work that a call may do, with one more solve. Nothing says how soon a run will be done."""
    return most_work - s.clock["work"][0] + s.crossed.size + s.rows.size


@compiled(error_model="numpy", _nrt=False, steps=_steps)
def advance(s: Any, until: float, most_work: int) -> int:
    """Run until all is done, the time ``until``, or ``most_work`` in all, and say which."""
    clock = s.clock[0]
    while clock.work < most_work:
        clock.work += 8
        next_end, next_start = s.ends[0].key if clock.n_near else np.inf, next_due(s.schedule)
        event = min(next_end, next_start)
        if clock.due <= until and clock.due * (1 + SAME) < event:
            clock.now = max(clock.now, clock.due)
            if clock.external and clock.n_rows and not clock.has_rates:
                return NEEDS_RATES
            clock.has_rates, clock.due, clock.solved_at = False, np.inf, clock.now
            end_stride(s, clock)
            if clock.tolerance and clock.n_rows and not clock.external:
                clock.due = begin_stride(s, clock, min(next_start, until))
            _solve(s, clock)
        elif event == np.inf and clock.due == np.inf and (clock.n_rows == 0 or until == np.inf):
            return DONE
        elif event > until:
            return PAUSED
        else:
            clock.now = event
            if event == next_end:
                _end_first(s, clock)
            else:
                _begin(s, clock, take_next(s.schedule))
    return BUSY
