"""Book the result of a step to the rows, hops and queues, and judge how long the next may be."""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.ode.records import CLOSING, EMPTY_BYTES, FINISHED, SENDING, SOURCE
from flowmodel.engines.ode.state import Fluid

STEADY = 1e-3
"""A rate that changes by less than this part in a step is steady."""
TURNOVER = 0.25
"""A long step may change or serve at most this part of a queue."""
ROOT_OPEN = 0.95
"""A port that is open for this part of the time is the root of its congestion, and no victim."""
SLIVER = 0.01
"""In steps. Over less time than this, the rounding of backlogs would pass for a rate."""
LONGEST_STIFF = 1024
"""In steps. Pauses and short queues hold the integrator to strides of a few steps, however steady they are."""


@kernel
def settle(s: Fluid, now: float, duration: float) -> tuple[float, int, bool]:
    """Returns how long all will stay as it is, how many live rows are spent, and whether any link paused."""
    state, slots, accounts, junctions, busy = s.scratch[0], s.slots, s.accounts, s.junctions, s.busy
    calm, n_spent = _book_rows(
        now, duration, state, slots, accounts, s.downstream, junctions, s.live, s.rows, s.gates, busy.size
    )
    queues_calm, paused = _book_queues(duration, s.step, state, accounts, s.queues, s.gates, busy)
    if paused:
        _blame(state, slots, accounts, junctions, s.queues, s.gates, busy)
    return min(calm, queues_calm), n_spent, paused


@kernel
def _book_rows(
    now: float,
    duration: float,
    state: FloatArray,
    slots: AnyArray,
    accounts: AnyArray,
    downstream: IntArray,
    reached: FloatArray,
    live: IntArray,
    rows: AnyArray,
    gates: AnyArray,
    n_busy: int,
) -> tuple[float, int]:
    """What crossed each hop follows from what was sent and how the backlogs changed."""
    for junction in range(reached.size):
        reached[junction] = 0.0
    dropped = slots.size + 2 * n_busy
    for index in downstream:
        slot, account = slots[index], accounts[index]
        if slot.kind == SOURCE:
            account.came = account.moved = max(state[index], 0.0)
            reached[slot.source] += account.moved
        else:
            account.came, lost = slot.split * reached[slot.source], 0.0
            if state.size > dropped and state[dropped + index] > 0.0:
                lost = min(state[dropped + index], account.came)
                _lose(rows[account.row], lost)
            # The integrator can overshoot where a queue empties, but no hop passes on more than it had.
            had = account.backlog + account.came - lost
            drained = state[index] < (EMPTY_BYTES if gates[slot.queue].passed == 1.0 else 0.0)
            account.backlog, account.lost = 0.0 if drained else min(state[index], had), lost
            account.moved = had - account.backlog
        account.departed, account.inflow = account.departed + account.moved, account.came / duration
        reached[slot.sink] += account.moved

    calm, n_spent = np.inf, 0
    for number in live:
        row = rows[number]
        row.sent, row.delivered = row.sent + reached[row.inlet], row.delivered + reached[row.outlet]
        row.queued, row.goodput = (
            row.sent - row.delivered - row.dropped,
            reached[row.outlet] / duration,
        )
        _send(row, reached[row.inlet], now, duration)
        n_spent += row.state == FINISHED and not row.resting and row.queued <= EMPTY_BYTES
        if abs(row.rate - row.last_rate) > STEADY * row.rate or row.emptied >= 0.0:
            calm = 0.0
        elif row.state == SENDING and row.rate > 0.0:
            calm = min(calm, row.left / row.rate)
        elif row.opens > 0.0:
            calm = min(calm, max(row.opens - now - duration, 0.0))
    return calm, n_spent


@kernel
def _lose(row: Record, amount: float) -> None:
    before = np.floor(row.dropped / row.packet + row.phase)
    row.dropped += amount
    row.owed += max(np.floor(row.dropped / row.packet + row.phase) - before, 0.0) * row.packet


@kernel
def _send(row: Record, sent: float, now: float, duration: float) -> None:
    row.emptied = -1.0
    if row.state != SENDING:
        return
    if row.left - sent > 1e-3 + 1e-12 * row.left:
        row.left, row.allowance = row.left - sent, row.allowance - sent
    else:
        taken = row.left / (row.rate * row.passed) if row.rate > 0.0 else 0.0
        row.state, row.left, row.emptied = CLOSING, 0.0, now + min(taken, duration)


@kernel
def _book_queues(
    duration: float,
    step: float,
    state: FloatArray,
    accounts: AnyArray,
    queues: AnyArray,
    gates: AnyArray,
    busy: AnyArray,
) -> tuple[float, bool]:
    calm, paused, link, use = np.inf, False, -1, 0.0
    for place in range(busy.size):
        queue, gate = queues[busy[place]], gates[busy[place]]
        backlog = moved = lost = churn = 0.0
        for index in range(queue.first, queue.stop):
            account = accounts[index]
            backlog, moved, lost = backlog + account.backlog, moved + account.moved, lost + account.lost
            churn += abs(account.came - account.lost - account.moved)
        if queue.link != link:
            link, use = queue.link, 1 - gate.room / (1 - gate.idle) / queue.capacity
        use += moved / max(duration, SLIVER * step) / queue.capacity
        queue.busiest = max(queue.busiest, use)
        if lost > 0.0:
            queue.drops += lost / queue.packet
        queue.old_backlog, queue.backlog, queue.departed = queue.backlog, backlog, queue.departed + moved
        queue.old_served, queue.served = queue.served, queue.served + state[accounts.size + place]
        if backlog != 0.0 or queue.old_backlog != 0.0 or queue.marking > 0.0:
            _book_backlog(queue, moved, duration, gate.open < ROOT_OPEN)
            calm = min(calm, _calm(queue, moved, churn, duration, step))
        pause = state[accounts.size + busy.size + place] / gate.room
        if pause > 0.0:
            queue.paused, calm, paused = queue.paused + pause, min(calm, LONGEST_STIFF * step), True
    return calm, paused


@kernel
def _blame(
    state: FloatArray,
    slots: AnyArray,
    accounts: AnyArray,
    per_byte: FloatArray,
    queues: AnyArray,
    gates: AnyArray,
    busy: AnyArray,
) -> None:
    """Share each link's pause among the backlogs that its far end holds for it."""
    for junction in range(per_byte.size):
        per_byte[junction] = 0.0
    for place in range(busy.size):
        if state[slots.size + busy.size + place] > 0.0:
            queue, gate = queues[busy[place]], gates[busy[place]]
            pause = state[slots.size + busy.size + place] / gate.room
            for index in range(queue.first, queue.stop):
                accounts[index].paused += pause
                per_byte[slots[index].sink] += slots[index].charge * pause / max(gate.held, EMPTY_BYTES)
    for index in range(slots.size):
        if per_byte[slots[index].home] > 0.0:
            accounts[index].blame += accounts[index].backlog * per_byte[slots[index].home]


@kernel
def _book_backlog(queue: Record, moved: float, duration: float, is_victim: bool) -> None:
    queue.area += (queue.old_backlog + queue.backlog) / 2 * duration
    queue.peak = max(queue.peak, queue.backlog)
    low, high = min(queue.old_backlog, queue.backlog), max(queue.old_backlog, queue.backlog)
    queue.chance = queue.marking = _chance(queue, queue.backlog)
    if high > queue.kmin and high > low:  # the mean over a straight line from one backlog to the other
        start, end = max(low, queue.kmin), min(high, queue.kmax)
        on_ramp = max(end - start, 0.0) * _chance(queue, (start + end) / 2)
        queue.marking = min((on_ramp + max(high - max(low, queue.kmax), 0.0)) / (high - low), 1.0)
    queue.marking *= queue.marked_part * (not (queue.marks_roots_only and is_victim))
    queue.marks += queue.marking * moved / queue.packet


@kernel
def _chance(queue: Record, backlog: float) -> float:
    if backlog <= queue.kmin:
        return 0.0
    return 1.0 if backlog > queue.kmax else queue.pmax * (backlog - queue.kmin) / (queue.kmax - queue.kmin)


@kernel
def _calm(queue: Record, moved: float, churn: float, duration: float, step: float) -> float:
    """How long this queue can go on as in the last step without anything for the controls to do.

    ``churn`` is the sum of the changes in its hops' backlogs.
    """
    draining = moved < (1 - STEADY) * (queue.served - queue.old_served)
    if draining or queue.backlog > queue.kmin:
        return 0.0
    short = queue.capacity * step
    calm = TURNOVER * max(queue.backlog, short) / max(churn, 1e-30) * duration
    if queue.backlog > queue.old_backlog:
        calm = min(calm, (queue.kmin - queue.backlog) / (queue.backlog - queue.old_backlog) * duration)
    if TURNOVER * queue.backlog > short:
        return min(calm, TURNOVER * queue.backlog / queue.capacity)
    return min(calm, LONGEST_STIFF * step)
