"""Weighted max-min fairness over time.

Each column has a *level*, infinite while it has room. A row's level is the least on its way, and its rate
is that times its weight. Two exact methods find the levels after a change:

- **Local repair** takes the queued column of lowest level and water-fills it against what the *other*
  columns allow each of its rows. A row that moves queues its other columns, if they are full or overfull.
- **A fresh solve** fills all columns progressively. It wins once a change touches most rows.

The choice is by counted work, never by the clock, so a run repeats exactly. Nothing here allocates: the
state lives in the arrays of ``state.py``, and ``advance`` can stop and go on at any event.
"""

from typing import Any

import numpy as np

from flowmodel.arrays import AnyArray
from flowmodel.compiler import compiled
from flowmodel.engines.common.heap import ONE, TOP, pop, push, sink
from flowmodel.engines.common.kernels import inlined, source_digest
from flowmodel.engines.common.schedule import begin, end_part, next_due, take_next

SOURCES = source_digest()
DONE, BUSY, PAUSED, NEEDS_RATES = range(4)
SAME = 1e-13
"""Times or levels whose relative difference is below this are taken as equal."""
CANCELLED = 1e-6
"""A running sum that has fallen to this part of its start is added up again."""
DENSE = 8
"""All rows are scanned for those that send, if at least one in this many does."""
MOST_SKIPS = 64
"""The most fresh solves in a row before local repair is tried again."""


@inlined
def _sink_end(ends: AnyArray, rows: AnyArray, size: int, at: int, key: float, row: int) -> None:
    """As ``_sink``, for the heap of ends, whose rows know their places."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and ends[child + 1].key < ends[child].key
        if key <= ends[child].key:
            break
        ends[at] = ends[child]
        rows[ends[at].id].place = at
        at = child
    ends[at].key, ends[at].id, rows[row].place = key, row, at


@inlined
def _place(ends: AnyArray, rows: AnyArray, size: int, at: int, key: float, row: int) -> None:
    """Put a row's end into the heap of ends, starting from the free place ``at``."""
    while at and key < ends[(at - 1) >> 1].key:
        ends[at] = ends[(at - 1) >> 1]
        rows[ends[at].id].place = at
        at = (at - 1) >> 1
    _sink_end(ends, rows, size, at, key, row)


@inlined
def _settle(row: Any, now: float) -> None:
    """Bring a row's bytes up to date, and keep a majority vote on the column that has held it back."""
    elapsed = now - row.since
    row.left -= row.rate * elapsed
    row.since = now
    votes = row.votes + elapsed * (2 * (row.held_by == row.limiter) - 1)
    row.limiter += (row.held_by - row.limiter) * (votes <= 0)
    row.votes = abs(votes)


@inlined
def _retime(row: Any, now: float) -> float:
    """Give a row the rate of its level, and return when it will then end."""
    _settle(row, now)
    row.rate, row.held_by = row.level * row.weight, row.by
    return now + row.left / row.rate if row.left > 0 else now


@inlined
def _touch(clock: Any, column: Any, index: int, queue: AnyArray, level: float) -> None:
    """Queue a column whose load has moved, if it is full or overfull."""
    if not column.queued and (column.level < np.inf or column.load > column.capacity * (1 + SAME)):
        column.queued = True
        push(queue, clock.n_queued, min(level, column.level), index)
        clock.n_queued += 1
        clock.queued_rows += column.count


@inlined
def _add(s: Any, clock: Any, index: int) -> None:
    rows, columns, entries = s.rows, s.columns, s.entries
    row = rows[index]
    row.since, row.level, row.ceiling = clock.now, np.inf, np.inf
    for at in range(row.first, row.stop):
        entry = entries[at]
        column = columns[entry.column]
        if column.capacity / entry.use < row.ceiling:
            row.ceiling, row.ceiling_by = column.capacity / entry.use, entry.column
        if column.level < row.level:
            row.level, row.by = column.level, entry.column
    if row.ceiling < row.level:
        row.level, row.by = row.ceiling, row.ceiling_by
    for at in range(row.first, row.stop):
        entry = entries[at]
        column = columns[entry.column]
        if column.count == 0:
            column.place, s.busy[clock.n_busy] = clock.n_busy, entry.column
            clock.n_busy += 1
        entry.slot = column.first + column.count
        member = s.members[entry.slot]
        s.member_row[entry.slot], member.entry, member.use = index, at, entry.use
        column.count += 1
        column.use += entry.use
        column.load += entry.use * row.level
        _touch(clock, column, entry.column, s.queue, row.level)
    clock.n_entries += row.stop - row.first
    clock.n_rows += 1
    _place(s.ends, rows, clock.n_rows, clock.n_rows - 1, np.inf, index)
    row.moved, s.moved[clock.n_moved] = True, index
    clock.n_moved += 1


@inlined
def _remove_first(s: Any, clock: Any) -> int:
    """Take away the row that ends first, and return it."""
    columns, entries, members, index = s.columns, s.entries, s.members, s.ends[0].id
    row = s.rows[index]
    _settle(row, clock.now)
    row.left = 0.0
    clock.n_rows -= 1
    if clock.n_rows:
        last = s.ends[clock.n_rows]
        _place(s.ends, s.rows, clock.n_rows, row.place, last.key, last.id)
    for at in range(row.first, row.stop):
        entry = entries[at]
        column = columns[entry.column]
        column.count -= 1
        members[entry.slot] = members[column.first + column.count]
        s.member_row[entry.slot] = s.member_row[column.first + column.count]
        entries[members[entry.slot].entry].slot = entry.slot
        column.use -= entry.use
        column.load -= entry.use * row.level
        if column.count == 0:
            column.use, column.load, column.level = 0.0, 0.0, np.inf
            clock.n_busy -= 1
            s.busy[column.place] = s.busy[clock.n_busy]
            columns[s.busy[clock.n_busy]].place = column.place
        _touch(clock, column, entry.column, s.queue, row.level)
    clock.n_entries -= row.stop - row.first
    return index


@inlined
def _water_level(s: Any, clock: Any, index: int) -> float:
    """The level that just fills a column, given what the other columns allow each of its rows."""
    rows, columns, entries, members = s.rows, s.columns, s.entries, s.members
    column, wanted, use = columns[index], 0.0, 0.0
    held_here, column.level = column.level * (1 - SAME), np.inf
    for slot in range(column.first, column.first + column.count):
        row = rows[s.member_row[slot]]
        allowed = row.level
        if allowed >= held_here:
            allowed = row.ceiling
            for at in range(row.first, row.stop):
                allowed = min(allowed, columns[entries[at].column].level)
            clock.work += row.stop - row.first
        members[slot].allowed = allowed
        wanted += members[slot].use * allowed
        use += members[slot].use
    clock.work += column.count
    if wanted <= column.capacity * (1 + SAME):
        return np.inf
    level = column.capacity / use
    while True:
        spare, use = column.capacity, 0.0
        for slot in range(column.first, column.first + column.count):
            if members[slot].allowed < level:
                spare -= members[slot].use * members[slot].allowed
            else:
                use += members[slot].use
        if use == 0 or spare / use <= level:
            return level
        level = spare / use


@inlined
def _repair(s: Any, clock: Any, budget: int) -> bool:
    """Local repair. Give up, and return False, once it has cost ``budget``."""
    rows, columns, entries, members = s.rows, s.columns, s.entries, s.members
    budget += clock.work
    while clock.n_queued:
        if clock.work > budget:
            return False
        index = pop(s.queue, clock.n_queued)
        clock.n_queued -= 1
        column = columns[index]
        column.level, load = _water_level(s, clock, index), 0.0
        for slot in range(column.first, column.first + column.count):
            member, moved = members[slot], s.member_row[slot]
            row, level = rows[moved], min(member.allowed, column.level)
            if abs(level - row.level) > level * (SAME / 4):
                row.by = row.ceiling_by
                for at in range(row.first, row.stop):
                    other = entries[at].column
                    columns[other].load += entries[at].use * (level - row.level)
                    _touch(clock, columns[other], other, s.queue, level)
                    if columns[other].level <= level * (1 + SAME):
                        row.by = other
                row.level = level
                clock.work += row.stop - row.first
                if not row.moved:
                    row.moved, s.moved[clock.n_moved] = True, moved
                    clock.n_moved += 1
            load += member.use * row.level
        column.load, column.queued = load, False
    for at in range(clock.n_moved):
        row = rows[s.moved[at]]
        _place(s.ends, rows, clock.n_rows, row.place, _retime(row, clock.now), s.moved[at])
        for entry in range(row.first, row.stop):
            column = columns[s.crossed[entry]]
            column.peak = max(column.peak, column.load)
    return True


@inlined
def _solve_afresh(s: Any, clock: Any) -> None:
    """Progressive filling. Levels only rise, so a column's key in the heap is refreshed when it is on top.

    It works on small arrays of its own, which stay in the cache when the rows and entries do not.
    """
    columns, heap = s.columns, s.queue
    size, unfixed, floor = clock.n_busy, clock.n_rows, 0.0
    clock.solves += 1
    for at in range(size - 1, -1, -1):
        column, filling = columns[s.busy[at]], s.filling[s.busy[at]]
        filling.load, filling.open_use, column.level = 0.0, column.use, np.inf
        sink(heap, size, at, column.capacity / column.use if column.use > 0 else 0.0, s.busy[at])
    while unfixed:
        index = heap[0].id
        column, filling = columns[index], s.filling[index]
        if filling.open_use <= CANCELLED * column.use:
            filling.open_use = 0.0
            for place in range(_list_open(s, clock, index)):
                filling.open_use += s.members[s.scratch[place]].use
        if filling.open_use > 0:
            level = max((column.capacity - filling.load) / filling.open_use, floor)
            if level > heap[0].key:
                sink(heap, size, TOP, level, index)
                if heap[0].id != index:
                    continue
            column.level = floor = level
            unfixed -= _fix_rows(s, clock, index)
        pop(heap, size)
        size -= 1
    for at in range(clock.n_busy):
        column = columns[s.busy[at]]
        column.load = s.filling[s.busy[at]].load
        column.peak = max(column.peak, column.load)
    clock.work += clock.n_entries + clock.n_busy


@inlined
def _list_open(s: Any, clock: Any, index: int) -> int:
    """Put the slots of a column's open rows into ``scratch``, and return how many there are."""
    column, solved, member_row, scratch = s.columns[index], s.solved, s.member_row, s.scratch
    count, solve = np.uint64(0), clock.solves
    for slot in range(np.uint64(column.first), np.uint64(column.first + column.count)):
        scratch[count] = slot  # listed without a branch, which would often be mispredicted
        count += np.uint64(solved[member_row[slot]] != solve)
    return int(np.int64(count))


@inlined
def _fix_use(filling: Any, use: float, level: float) -> None:
    filling.load += use * level
    filling.open_use -= use


@inlined
def _fix_rows(s: Any, clock: Any, index: int) -> int:
    """Fix the open rows of a column at its level, and return how many there were."""
    level, count, solve = s.columns[index].level, _list_open(s, clock, index), clock.solves
    filling, crossed, scratch = s.filling, s.crossed, s.scratch
    fetched = 0
    for place in range(count):  # with no inner loop, the waits for the rows' entries overlap
        row = scratch[place] = s.member_row[scratch[place]]
        s.solved[row], s.fixed_by[row] = solve, index
        fetched += crossed[s.spans[row].first]
    scratch[count] = fetched  # never read: it keeps the compiler from dropping the loads
    for place in range(count):
        span = s.spans[scratch[place]]
        even, at, stop = span.use, np.uint64(span.first), np.uint64(span.stop)
        if even:
            while at < stop:
                _fix_use(filling[crossed[at]], even, level)
                at += ONE
        else:
            for entry in range(span.first, span.stop):
                _fix_use(filling[crossed[entry]], s.entries[entry].use, level)
    return count


@inlined
def _list_sending(s: Any, clock: Any) -> None:
    """Put the rows that are sending into ``scratch``. If many are, it pays to visit them in order."""
    if clock.external or s.rows.size > DENSE * clock.n_rows:
        for at in range(clock.n_rows):
            s.scratch[at] = s.ends[at].id
    else:
        count, solve = np.uint64(0), clock.solves
        for index in range(np.uint64(s.rows.size)):
            s.scratch[count] = index
            count += np.uint64(s.solved[index] == solve)


@inlined
def _retime_all(s: Any, clock: Any) -> None:
    ends, size = s.ends, clock.n_rows
    _list_sending(s, clock)
    for at in range(size):
        index = s.scratch[at]
        row = s.rows[index]
        if not clock.external:
            row.level, row.by = s.columns[s.fixed_by[index]].level, s.fixed_by[index]
        if row.level * row.weight != row.rate or clock.external:
            ends[row.place].key = _retime(row, clock.now)
    for at in range(size // 2 - 1, -1, -1):
        if min(ends[2 * at + 1].key, ends[min(2 * at + 2, size - 1)].key) < ends[at].key:
            _sink_end(ends, s.rows, size, at, ends[at].key, ends[at].id)


@inlined
def _solve(s: Any, clock: Any) -> None:
    cost = clock.n_entries + clock.n_busy
    worth_a_try = clock.skips == 0 and 2 * clock.queued_rows <= clock.n_rows + 64
    if clock.external or not (
        (worth_a_try or clock.patience > 1) and _repair(s, clock, int(cost * clock.patience) + 256)
    ):
        for at in range(clock.n_queued):
            s.columns[s.queue[at].id].queued = False
        clock.n_queued = 0
        if not clock.external:
            _solve_afresh(s, clock)
        _retime_all(s, clock)
        if worth_a_try:
            clock.skips = clock.backoff = min(2 * clock.backoff + 1, MOST_SKIPS)
        elif clock.skips:
            clock.skips -= 1
    else:
        clock.backoff //= 2
    for at in range(clock.n_moved):
        s.rows[s.moved[at]].moved = False
    clock.n_moved, clock.queued_rows, clock.due, clock.solved_at = 0, 0, np.inf, clock.now


@inlined
def _begin(s: Any, clock: Any, index: int) -> None:
    task = s.schedule.tasks[index]
    begin(s.schedule, index)
    for at in range(task.first_row, task.stop_row):
        if s.rows[at].left > 0:
            _add(s, clock, at)
            clock.due, clock.arrived_at = min(clock.due, clock.now), clock.now
        else:
            end_part(s.schedule, index, clock.now + s.rows[at].latency)
    end_part(s.schedule, index, clock.now)


@compiled(error_model="numpy", _nrt=False)
def advance(s: Any, until: float, most_work: int, sources: int = SOURCES) -> int:
    """Run until all is done, the time ``until``, or ``most_work`` in all, and say which."""
    clock = s.clock[0]
    while clock.work < most_work:
        clock.work += 8
        next_end = s.ends[0].key if clock.n_rows else np.inf
        event = min(next_end, next_due(s.schedule))
        if clock.due <= until and clock.due * (1 + SAME) < event:
            clock.now = max(clock.now, clock.due)
            if clock.external and clock.n_rows and not clock.has_rates:
                return NEEDS_RATES
            clock.has_rates = False
            _solve(s, clock)
        elif event == np.inf and clock.due == np.inf and (clock.n_rows == 0 or until == np.inf):
            return DONE
        elif event > until:
            return PAUSED
        else:
            clock.now = event
            if event == next_end:
                row = s.rows[_remove_first(s, clock)]
                beyond = max(event - s.schedule.tasks[row.task].start - row.in_step, 0.0)
                row.hidden = row.drift * min(beyond, row.hidden)
                end_part(s.schedule, row.task, event + row.latency - row.hidden)
                idle_until = clock.solved_at + clock.tolerance * (clock.solved_at - clock.arrived_at)
                clock.due = min(clock.due, max(event, idle_until))
            else:
                _begin(s, clock, take_next(s.schedule))
    return BUSY
