"""The differential equations of the queues, and their integration.

The state is a backlog per slot (for a sender's slot, the bytes sent in this step), then the service that
each busy queue was offered and the service that it lost to pauses, then, if anything can drop, the bytes that
each slot lost. docs/models/ode.md gives the equations.

scipy integrates them. Most steps need only one of its strides, so a cheaper stride is tried first, and kept if it
meets the same tolerance.
"""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, Record
from flowmodel.compiler import compiled
from flowmodel.engines.common.heap import ONE
from flowmodel.engines.common.kernels import inlined, kernel
from flowmodel.engines.ode.integrator import dopri5
from flowmodel.engines.ode.layout import Layout
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import FED, LATE, SOURCE
from flowmodel.engines.ode.state import Fluid
from flowmodel.errors import SolverError

ROUNDING = 1 + 1e-9
"""A link that is offered its capacity times this still passes everything."""
STABLE_STRIDE = 3.0
"""In time constants. The Dormand-Prince method is stable up to 3.3."""
FIRST_STAGE = 2 / 9
"""Of the cheap stride. With this, a queue that drains for a step keeps 1/9, where it should keep exp(-2)."""
LEAST_FREE = 1e-3
"""The part of a pool below which the thresholds' gain stops rising."""


class Plant:
    """Integrates the queues over one step with scipy, with the senders' rates held."""

    def __init__(self, network: Network, layout: Layout, rtol: float, atol: float) -> None:
        self._network, self._layout, longest = network, layout, STABLE_STRIDE * network.lag
        self._careful = dopri5(
            self.slope, first_step=longest, max_step=longest, rtol=rtol, atol=atol, nsteps=10**5
        )
        self._free = dopri5(self.slope, first_step=1e30, rtol=rtol, atol=atol, nsteps=10**5)

    def slope(self, state: FloatArray) -> FloatArray:
        network, layout, slope = self._network, self._layout, self._layout.scratch[1]
        _slope(
            state, slope, layout.slots, layout.busy, layout.bounds, layout.junctions,
            network.queues, network.gates, network.switches, 1 / network.lag,
        )  # fmt: skip
        return slope

    def advance(self, duration: float, smooth: bool) -> None:
        """Unless the step is ``smooth``, strides are bounded: the error estimate can miss a threshold."""
        solver = self._free if smooth else self._careful
        self._layout.scratch[0] = solver.set_initial_value(self._layout.state).integrate(duration)
        if not solver.successful():
            raise SolverError(
                "the integrator failed. Try a shorter ode.step, or the packet engine.", "ode", "step"
            )


@kernel
def stride(s: Fluid, duration: float, smooth: bool) -> bool:
    """Try the whole step at once, into ``scratch[0]``. Returns whether that is accurate enough.

    If no queue changes by as much as ``atol``, one evaluation will do. Otherwise this is the midpoint rule, with a
    stage before it that keeps it stable, and its error is its difference from Simpson's rule.
    """
    state, end, first, middle, last = s.state, s.scratch[0], s.scratch[1], s.scratch[2], s.scratch[3]
    holding = s.slots, s.busy, s.bounds, s.junctions, s.gates, s.switches
    system = s.slots, s.busy, s.bounds, s.junctions, s.queues, s.gates, s.switches, 1 / s.lag
    may_stride, stays_open = smooth or duration <= STABLE_STRIDE * s.lag, _open_gates(state, *holding)
    _sweep(state, first, *system)
    if _changes_little(first, s.slots, duration, s.atol * may_stride):
        _move(end, state, first, duration)
        return True
    if not may_stride:
        return False
    while True:  # gates that are open at both ends of the step are taken to be so within it
        for part, slope in ((FIRST_STAGE, first), (0.5, middle)):
            _move(end, state, slope, part * duration)
            if not stays_open:
                _open_gates(end, *holding)
            _sweep(end, middle, *system)
        _move(end, state, middle, duration)
        if _open_gates(end, *holding) or not stays_open:
            break
        stays_open = False
    _sweep(end, last, *system)
    return _squared_error(state, end, first, middle, last, duration / 6, s.rtol, s.atol) <= state.size


@kernel
def _changes_little(slope: FloatArray, slots: AnyArray, duration: float, most: float) -> bool:
    """Whether the backlogs of each queue change by at most so many bytes."""
    total, queue = 0.0, slots[0].queue
    for index in range(slots.size):
        slot = slots[index]
        if slot.kind != SOURCE:
            total, queue = total * (slot.queue == queue) + abs(slope[index]), slot.queue
            if not total * duration <= most:
                return False
    return True


@kernel
def _move(end: FloatArray, state: FloatArray, slope: FloatArray, duration: float) -> None:
    for index in range(state.size):
        end[index] = state[index] + duration * slope[index]


@compiled(_nrt=False, error_model="numpy", fastmath={"reassoc"})
def _squared_error(
    state: FloatArray,
    end: FloatArray,
    first: FloatArray,
    middle: FloatArray,
    last: FloatArray,
    weight: float,
    rtol: float,
    atol: float,
) -> float:
    """In scipy's norm. The terms may be added in any order, and so several at once."""
    squares = 0.0
    for index in range(state.size):
        error = (first[index] + last[index] - 2 * middle[index]) * weight
        error /= atol + rtol * max(abs(state[index]), abs(end[index]))
        squares += error * error
    return squares


@kernel
def _slope(
    state: FloatArray,
    slope: FloatArray,
    slots: AnyArray,
    busy: AnyArray,
    bounds: AnyArray,
    junctions: FloatArray,
    queues: AnyArray,
    gates: AnyArray,
    switches: AnyArray,
    drain: float,
) -> None:
    _open_gates(state, slots, busy, bounds, junctions, gates, switches)
    _sweep(state, slope, slots, busy, bounds, junctions, queues, gates, switches, drain)


@kernel
def _sweep(
    state: FloatArray,
    slope: FloatArray,
    slots: AnyArray,
    busy: AnyArray,
    bounds: AnyArray,
    junctions: FloatArray,
    queues: AnyArray,
    gates: AnyArray,
    switches: AnyArray,
    drain: float,
) -> None:
    """One pass over the links, upstream first, so that what an idle link is given passes straight on."""
    for junction in range(junctions.size):
        junctions[junction] = 0.0
    served, paused, dropped = slots.size, slots.size + busy.size, slots.size + 2 * busy.size
    n_filled, is_late = np.uint64(0), False
    for place in range(np.uint64(busy.size)):
        gate = gates[busy[place]]
        # The classes of a link share it by what each is offered.
        while n_filled <= place or (gate.shared and _same_link(queues, busy, place, n_filled)):
            own = gates[busy[n_filled]]
            is_late |= _fill(
                state, slope, slots, junctions, own, bounds[n_filled], bounds[n_filled + ONE], drain
            )
            n_filled += ONE
        service = gate.room * gate.open
        if gate.shared:
            service = min(service, _class_share(queues, gates, busy, np.int64(place)))
        slope[np.uint64(served) + place] = gate.service = service
        slope[np.uint64(paused) + place] = gate.room * (1 - gate.open)
        gate.passed = 1.0 if gate.offered <= service * ROUNDING else service / gate.offered
        if gate.lossy:
            queue = queues[busy[place]]
            _drop(state, slope, dropped, queue, gate, switches[queue.tail], drain)
        _serve(state, slope, slots, junctions, gate, bounds[place], bounds[place + ONE], drain)

    for index in range(slots.size if is_late else 0):
        slot = slots[index]  # it was served on last step's inflow, and its backlog takes up the difference
        if slot.kind == LATE:
            slope[index] += slot.split * junctions[slot.source] - slot.given
    for index in range(slope.size - dropped):
        slope[index] -= slope[dropped + index]


@inlined
def _same_link(queues: AnyArray, busy: AnyArray, place: int, other: int) -> bool:
    return bool(other < np.uint64(busy.size) and queues[busy[other]].link == queues[busy[place]].link)


@inlined
def _fill(
    state: FloatArray,
    slope: FloatArray,
    slots: AnyArray,
    junctions: FloatArray,
    gate: Record,
    first: int,
    stop: int,
    drain: float,
) -> bool:
    """Set the slopes of a queue's slots to their inflows, and what it is offered. Returns whether any is late."""
    offered, is_late = 0.0, False
    if gate.plain:
        for index in range(first, stop):
            slope[index] = inflow = slots[index].split * junctions[slots[index].source]
            offered += max(inflow + state[index] * drain, 0.0)
    else:
        for index in range(first, stop):
            slot = slots[index]
            if slot.kind == SOURCE:
                slope[index] = wanted = slot.given * gate.open
            else:
                slope[index] = slot.split * junctions[slot.source] if slot.kind == FED else slot.given
                wanted, is_late = slope[index] + state[index] * drain, is_late or slot.kind == LATE
            offered += max(wanted, 0.0)
    gate.offered = np.inf if gate.ordered else offered
    return is_late


@inlined
def _serve(
    state: FloatArray,
    slope: FloatArray,
    slots: AnyArray,
    junctions: FloatArray,
    gate: Record,
    first: int,
    stop: int,
    drain: float,
) -> None:
    """Move what a queue sends from its slots' slopes to the junctions that they feed."""
    service, passed = gate.service, gate.passed
    if gate.ordered:  # which a queue with a sender's slot never is
        for index in range(first, stop):
            out = slots[index].weight * service
            slope[index] -= out
            junctions[slots[index].sink] += out
        return
    for index in range(first, stop):
        slot = slots[index]
        if slot.kind == SOURCE:
            slope[index] = out = min(max(slope[index], 0.0) * passed, slot.most)
        else:
            out = max(slope[index] + state[index] * drain, 0.0) * passed
            slope[index] -= out
        junctions[slot.sink] += out


@kernel
def _open_gates(
    state: FloatArray,
    slots: AnyArray,
    busy: AnyArray,
    bounds: AnyArray,
    junctions: FloatArray,
    gates: AnyArray,
    switches: AnyArray,
) -> bool:
    """Charge each backlog to the link that it came in by and to its switch's pool, and pause accordingly.

    Returns whether the backlogs hold nothing back: no link is paused by them, and no queue can drop.
    """
    for junction in range(junctions.size):
        junctions[junction] = 0.0
    for index in range(slots.size):
        junctions[slots[index].home] += state[index]
    for number in busy:
        switches[gates[number].head].used = 0.0
    for place in range(busy.size):
        gate, held = gates[busy[place]], 0.0
        for index in range(bounds[place], bounds[place + 1]):
            held += junctions[slots[index].sink] * slots[index].charge
        gate.held = held
        switches[gate.head].used += max(min(held, gate.pooled) - gate.reserve, 0.0)
    all_open = True
    for number in busy:
        gate = gates[number]
        if gate.loop == 0.0:
            gate.open = _open(gate, switches[gate.head])
            all_open &= gate.open == 1.0
        all_open &= not gate.lossy
    return all_open


@kernel
def _open(gate: Record, switch: Record) -> float:
    """The part of the time that a link is not paused, averaged over the cycle of pause and resume.

    A port that is drained at the part ``x`` of its speed overshoots XOFF by ``1 - x`` of the bytes of one
    pause loop and undershoots XON by ``x`` of them, so it holds ``level + (1/2 - x) * band`` on average.
    """
    level, band = gate.level, gate.band
    if gate.alpha > 0.0:
        free = switch.pool - switch.used
        level += gate.alpha * free
        # Ports that fill together also lower their threshold, which raises the gain by pool / free.
        band = max(band, min(band * switch.pool / max(free, LEAST_FREE * switch.pool), 2 * level))
    return min(max(0.5 + (max(level, band / 2) - gate.held) / band, 0.0), 1.0)


@kernel
def _drop(
    state: FloatArray,
    slope: FloatArray,
    dropped: int,
    queue: Record,
    gate: Record,
    switch: Record,
    drain: float,
) -> None:
    """A lossy queue takes what it serves, and what would fill it to its limit; each flow loses alike."""
    inflow = backlog = 0.0
    for index in range(queue.first, queue.stop):
        inflow, backlog = inflow + slope[index], backlog + state[index]
    space = queue.limit - backlog
    if switch.pool < np.inf:  # shrunk so that all queues together fill the pool only once
        free = switch.pool - switch.used
        part = max(free / switch.pool, LEAST_FREE)
        space = min(space, free * (part + backlog / switch.pool))
        if queue.limit_alpha < np.inf:
            space = min(space, (queue.limit_alpha * free - backlog) * min(part, 1 / (1 + queue.limit_alpha)))
    refused = max(1 - (gate.service + max(space, 0.0) * drain) / inflow, 0.0) if inflow > 0.0 else 0.0
    for index in range(queue.first, queue.stop):
        slope[dropped + index] = slope[index] * refused


@kernel
def _class_share(queues: AnyArray, gates: AnyArray, busy: AnyArray, place: int) -> float:
    """What one class would get of its link if it wanted it all: strict priority, then weighted shares."""
    own, first, stop, level = queues[busy[place]], place, place + 1, 0.0
    while first > 0 and queues[busy[first - 1]].link == own.link:
        first -= 1
    while stop < busy.size and queues[busy[stop]].link == own.link:
        stop += 1
    for _ in range(first, stop):
        spare, weights = gates[busy[place]].room, own.weight
        for other in range(first, stop):
            rival, gate = queues[busy[other]], gates[busy[other]]
            if other != place and rival.priority >= own.priority:
                wanted = min(gate.offered, gate.room * gate.open)
                if rival.priority > own.priority or wanted <= level * rival.weight:
                    spare -= wanted
                else:
                    weights += rival.weight
        level = max(spare, 0.0) / weights
    return level * own.weight
