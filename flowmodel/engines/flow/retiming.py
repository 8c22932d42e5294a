"""Give the rows their rates after a fresh solve.

During strides, most rows stay with one column for many solves and are far from their ends. Such a row *follows* its
column: it leaves the heap of ends, and its record is not kept up. The column's *pace* adds up what each unit of
weight has been served, and the row only notes its *goal*, the sum at which it will have drained. Rows at their
ceilings follow the first pace, which is time itself.
"""

from typing import Any

import numpy as np

from flowmodel.arrays import Record
from flowmodel.compiler import prefetch
from flowmodel.engines.common.heap import heapify
from flowmodel.engines.common.kernels import inlined
from flowmodel.engines.flow.ends import end_of, set_rate, settle
from flowmodel.engines.flow.state import AHEAD, CAPPED, GONE, NOTHING, SAME


@inlined
def serve(pace: Record, clock: Record) -> None:
    """Bring a pace up to date. It begins again from nothing whenever no row follows any."""
    has_followers = clock.n_near < clock.n_rows
    pace.served = pace.served + pace.level * (clock.now - pace.since) if has_followers else 0.0
    pace.since = clock.now


@inlined
def drop_ended_senders(s: Any, clock: Record) -> None:
    if clock.n_senders > clock.n_rows:
        kept = np.uint64(0)
        for at in range(np.uint64(clock.n_senders)):
            row = s.senders[kept] = s.senders[at]
            kept += np.uint64(s.marks[row] != GONE)
        clock.n_senders = clock.n_rows


@inlined
def _catch_up(s: Any, clock: Record, index: int) -> None:
    """Write into a follower's record what it has sent, and its rate."""
    row, brief = s.rows[index], s.briefs[index]
    pace = s.paces[brief.follows - CAPPED]
    served = pace.served + pace.level * (clock.now - pace.since)
    scale = row.ceiling if brief.follows == CAPPED else 1.0
    settle(row, clock.now)
    row.left, row.level = (brief.goal - served) * scale * row.weight, scale * pace.level
    row.rate, brief.follows = row.level * row.weight, NOTHING


@inlined
def _sort_ends(s: Any, size: int) -> None:
    heapify(s.ends, size)
    for at in range(size):
        s.places[np.uint64(s.ends[at].id)] = at


@inlined
def retime(s: Any, clock: Record) -> None:
    """Give their rates to the rows that a fresh solve has listed, and make the heap of ends again."""
    clock.n_near = 0
    for at in range(clock.n_fixed):
        ahead = s.fixed[min(at + AHEAD, clock.n_fixed - 1)].row
        prefetch(s.rows, ahead)
        prefetch(s.briefs, ahead)
        index, fixer = s.fixed[at].row, s.fixed[at].by
        row, brief = s.rows[index], s.briefs[index]
        is_stale = clock.external or brief.follows != NOTHING
        if not clock.external:
            if is_stale:
                _catch_up(s, clock, index)
            row.level, row.by = row.ceiling, row.ceiling_by
            if fixer != CAPPED:
                column = s.columns[np.uint64(fixer)]
                row.level = column.level
                if column.level < row.ceiling * (1 - SAME):
                    row.by = column.id
                else:
                    fixer = CAPPED
        if is_stale or row.level * row.weight != row.rate:
            set_rate(row, clock.now)
        end = end_of(row)
        if end > clock.horizon:
            pace = s.paces[fixer - CAPPED]
            brief.follows, brief.goal = fixer, pace.served + (end - clock.now) * pace.level
        else:
            s.ends[clock.n_near].key, s.ends[clock.n_near].id = end, index
            clock.n_near += 1
    _sort_ends(s, clock.n_near)


@inlined
def recall_followers(s: Any, clock: Record) -> None:
    """Bring every row's record up to date, and put it into the heap, as a repair needs."""
    if clock.n_near < clock.n_rows:
        drop_ended_senders(s, clock)
        for at in range(clock.n_rows):
            index = s.senders[at]
            if s.briefs[index].follows != NOTHING:
                _catch_up(s, clock, index)
                s.ends[clock.n_near].key, s.ends[clock.n_near].id = end_of(s.rows[index]), index
                clock.n_near += 1
        _sort_ends(s, clock.n_near)
    clock.horizon = np.inf
