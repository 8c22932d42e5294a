"""The differential equations of the queues, and their integration.

The state is a backlog per slot (for a sender's slot, the bytes sent in this step), then the service that
each busy queue was offered and the service that it lost to pauses, then, if anything can drop, the bytes that
each slot lost. docs/models/ode.md gives the equations.

scipy integrates them. Most steps need only one of its strides, so a cheaper stride is tried first, and kept if it
meets the same tolerance.
"""

from typing import Any

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, Record
from flowmodel.compiler import compiled
from flowmodel.engines.ode.integrator import dopri5
from flowmodel.engines.ode.layout import Layout
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import FED, LATE, SOURCE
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
    """Integrates the queues over one step at a time, with the senders' rates held."""

    def __init__(self, network: Network, layout: Layout, tolerance: float) -> None:
        self._network, self._layout = network, layout
        self._errors = rtol, atol = tolerance, tolerance * network.slowest * network.step
        self._longest = stride = STABLE_STRIDE * network.lag
        self._careful = dopri5(
            self._slope, first_step=stride, max_step=stride, rtol=rtol, atol=atol, nsteps=10**5
        )
        self._free = dopri5(self._slope, first_step=1e30, rtol=rtol, atol=atol, nsteps=10**5)

    def _system(self) -> tuple:
        network, layout = self._network, self._layout
        return (
            layout.slots, layout.busy, layout.stages, layout.junctions,
            network.queues, network.gates, network.switches, 1 / network.lag,
        )  # fmt: skip

    def _slope(self, state: FloatArray) -> FloatArray:
        _slope(state, self._layout.slope, *self._system())
        return self._layout.slope

    def advance(self, state: FloatArray, duration: float, smooth: bool) -> FloatArray:
        """Unless the step is ``smooth``, strides are bounded: the error estimate can miss a threshold."""
        layout, may_stride = self._layout, smooth or duration <= self._longest
        if _stride(state, layout.scratch, duration, may_stride, *self._errors, *self._system()):
            return layout.scratch[0]
        solver = self._free if smooth else self._careful
        state = solver.set_initial_value(state).integrate(duration)
        if not solver.successful():
            raise SolverError(
                "the integrator failed. Try a shorter ode.step, or the packet engine.", "ode", "step"
            )
        return state


@compiled(error_model="numpy")
def _stride(
    state: FloatArray,
    scratch: FloatArray,
    duration: float,
    may_stride: bool,
    rtol: float,
    atol: float,
    *system: Any,
) -> bool:
    """Try the whole step at once, into ``scratch[0]``. Returns whether that is accurate enough.

    If no queue changes by as much as ``atol``, one evaluation will do. Otherwise this is the midpoint rule, with a
    stage before it that keeps it stable, and its error is its difference from Simpson's rule.
    """
    end, first, middle, last = scratch[0], scratch[1], scratch[2], scratch[3]
    _slope(state, first, *system)
    _move(end, state, first, duration)
    if _fastest_change(first, system[0]) * duration <= atol * may_stride:
        return True
    if not may_stride:
        return False
    _move(end, state, first, FIRST_STAGE * duration)
    _slope(end, middle, *system)
    _move(end, state, middle, duration / 2)
    _slope(end, middle, *system)
    _move(end, state, middle, duration)
    _slope(end, last, *system)
    squares = 0.0
    for index in range(state.size):  # the norm is scipy's
        error = (first[index] + last[index] - 2 * middle[index]) * duration / 6
        squares += (error / (atol + rtol * max(abs(state[index]), abs(end[index])))) ** 2
    return squares <= state.size


@compiled
def _fastest_change(slope: FloatArray, slots: AnyArray) -> float:
    """The most by which the backlogs of one queue change, in bytes per second."""
    most, total, queue = 0.0, 0.0, slots[0].queue
    for index in range(slots.size):
        slot = slots[index]
        total = total * (slot.queue == queue) + abs(slope[index]) * (slot.kind != SOURCE)
        most, queue = max(most, total), slot.queue
    return most


@compiled
def _move(end: FloatArray, state: FloatArray, slope: FloatArray, duration: float) -> None:
    for index in range(state.size):
        end[index] = state[index] + duration * slope[index]


@compiled(error_model="numpy")
def _slope(
    state: FloatArray,
    slope: FloatArray,
    slots: AnyArray,
    busy: AnyArray,
    stages: AnyArray,
    junctions: FloatArray,
    queues: AnyArray,
    gates: AnyArray,
    switches: AnyArray,
    drain: float,
) -> None:
    """One sweep over the links, upstream first, so that what an idle link is given passes straight on.

    The loops run over whole stages, not link by link, which spares a mispredicted branch per link.
    """
    _open_gates(state, slots, busy, junctions, gates, switches)
    for junction in range(junctions.size):
        junctions[junction] = 0.0
    served, paused, dropped, n_late = slots.size, slots.size + busy.size, slots.size + 2 * busy.size, 0
    for stage in range(stages.shape[0] - 1):
        for index in range(stages[stage, 1], stages[stage + 1, 1]):
            slot = slots[index]
            gate, sending = gates[slot.queue], slot.kind == SOURCE
            inflow = slot.split * junctions[slot.source] if slot.kind == FED else slot.given
            slope[index] = inflow * gate.open if sending else inflow
            gate.offered += max(slope[index] + (0.0 if sending else state[index] * drain), 0.0)

        for place in range(stages[stage, 0], stages[stage + 1, 0]):
            gate = gates[busy[place]]
            service = gate.room * gate.open
            if gate.shared:
                service = min(service, _class_share(queues, gates, busy, np.int64(place)))
            slope[served + place], slope[paused + place] = service, gate.room * (1 - gate.open)
            gate.service = service
            gate.passed = 1.0 if gate.offered <= service * ROUNDING else service / gate.offered
            if gate.lossy:
                queue = queues[busy[place]]
                _drop(state, slope, dropped, queue, gate, switches[queue.tail], drain)

        for index in range(stages[stage, 1], stages[stage + 1, 1]):
            slot = slots[index]
            gate, sending = gates[slot.queue], slot.kind == SOURCE
            out = max(slope[index] + (0.0 if sending else state[index] * drain), 0.0) * gate.passed
            out = slot.weight * gate.service if gate.ordered else min(out, slot.most)
            slope[index] = out if sending else slope[index] - out
            junctions[slot.sink] += out
            n_late += slot.kind == LATE

    for index in range(slots.size if n_late else 0):
        slot = slots[index]  # it was served on last step's inflow, and its backlog takes up the difference
        if slot.kind == LATE:
            slope[index] += slot.split * junctions[slot.source] - slot.given
    for index in range(slope.size - dropped):
        slope[index] -= slope[dropped + index]


@compiled(error_model="numpy")
def _open_gates(
    state: FloatArray,
    slots: AnyArray,
    busy: AnyArray,
    junctions: FloatArray,
    gates: AnyArray,
    switches: AnyArray,
) -> None:
    """Charge each backlog to the link that it came in by and to its switch's pool, and pause accordingly."""
    for junction in range(junctions.size):
        junctions[junction] = 0.0
    for index in range(slots.size):
        junctions[slots[index].home] += state[index]
    for number in busy:
        gates[number].held = switches[gates[number].head].used = 0.0
    for index in range(slots.size):
        slot = slots[index]
        gates[slot.queue].held += junctions[slot.sink] * slot.charge
    for number in busy:
        gate = gates[number]
        switches[gate.head].used += max(min(gate.held, gate.pooled) - gate.reserve, 0.0)
    for number in busy:
        gate = gates[number]
        gate.offered = np.inf if gate.ordered else 0.0
        if gate.loop == 0.0:
            gate.open = _open(gate, switches[gate.head])


@compiled(error_model="numpy")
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


@compiled(error_model="numpy")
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


@compiled(error_model="numpy")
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
