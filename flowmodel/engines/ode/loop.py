"""The compiled loop over steps. It comes back to Python only for what it asks to have done there."""

from functools import partial
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, IntArray
from flowmodel.compiler import by_reference
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.ode.queues import accounts, order, plant, probes, senders
from flowmodel.engines.ode.recorder import sample
from flowmodel.engines.ode.state import Fluid
from flowmodel.engines.ode.work import HOPS_PER_STEP
from flowmodel.mechanisms.congestion.dcqcn import fluid as dcqcn

GROWTH = 4.0
"""While nothing changes, each tick may be this many times as long as the one before."""
SPENT_SHARE = 0.125
"""The part of the live rows that may have finished before they are cleared away."""
STEPS_PER_REPORT = 64

BEGIN, PLAN, INTEGRATE, BOOK = range(4)
"""The phases of a step."""
CHANGE_ROWS, MAKE_ROOM, STEER, GRANT, CALL_SCIPY, LOOK_BACK, TOO_COARSE = range(7)
"""What the loop can ask for."""


class Calls(NamedTuple):
    """The mechanisms that act in a step. DCQCN, which is the default, acts within the loop if it is alone."""

    each_tick: bool
    """Whether to ask to ``STEER`` when a tick begins."""
    each_step: bool
    grants: bool
    tc: int
    """The class of ``nics``, or -1 if the loop has no control."""
    nics: AnyArray
    rules: AnyArray
    latest: IntArray


@partial(kernel, nogil=True)
def advance(s: Fluid, calls: Calls) -> int:
    """Take steps until something must be done outside, and return what. The next call goes on from there."""
    s = by_reference(s)
    clock = s.clock[0]
    while True:
        now = clock.now
        if clock.phase == BEGIN:
            if clock.n_finished or clock.n_spent > SPENT_SHARE * s.live.size:
                return CHANGE_ROWS
            if now >= min(clock.starts_due, clock.stop):
                return CHANGE_ROWS
            is_full = s.samples.tally[0].count == s.samples.times.size
            if is_full or probes.room_needed(clock.n_probes, s.slots.size) > s.probes.size:
                return MAKE_ROOM
            clock.phase, clock.ticked = PLAN, now >= clock.tick_end
            if clock.ticked:
                _begin_tick(s, calls)
            if calls.each_step or (calls.each_tick and clock.ticked):
                return STEER
        if clock.phase == PLAN:
            until = min(clock.tick_end, clock.next_start, clock.stop)
            clock.until = senders.plan(s, now, until, clock.tick_end)
            if not clock.until > now:
                return TOO_COARSE
            clock.phase, clock.smooth = INTEGRATE, order.begin_step(s, clock.until - now)
            if calls.grants:
                return GRANT
        if clock.phase == INTEGRATE:
            clock.phase = BOOK
            if not plant.stride(s, clock.until - now, clock.smooth):
                return CALL_SCIPY
        clock.phase = BEGIN
        _book(s)
        if clock.work > clock.most_work or (clock.paused and clock.now >= clock.deadlock_due):
            return LOOK_BACK
        if clock.n_steps % (STEPS_PER_REPORT + s.rows.size // s.slots.size) == 0:
            return LOOK_BACK


@kernel
def _begin_tick(s: Fluid, calls: Calls) -> None:
    clock = s.clock[0]
    quiet = min(clock.calm_until, clock.controls_due, clock.next_start) - clock.now
    clock.tick = max(s.step, min(quiet, GROWTH * clock.tick))
    clock.tick_end, clock.controls_due = clock.now + clock.tick, np.inf
    if calls.tc >= 0:
        flying = s.probes[: clock.n_probes]
        clock.controls_due = dcqcn.set_rates(
            clock.now, clock.tick_end, s.live, calls.tc, flying, s.rows, calls.latest, calls.nics, calls.rules
        )


@kernel
def _book(s: Fluid) -> None:
    clock = s.clock[0]
    now, until = clock.now, clock.until
    calm, clock.n_spent, clock.paused = accounts.settle(s, now, until - now)
    clock.now, clock.calm_until = until, min(until + calm, probes.follow(s, now, until - now))
    if until >= s.samples.tally[0].due:
        sample(s.samples, s.queues, s.rows, until)
    clock.n_steps, clock.work = clock.n_steps + 1, clock.work + s.slots.size + HOPS_PER_STEP
