"""The fluid model of DCQCN in Zhu et al., "ECN or Delay" (CoNEXT 2016), with its feedback delay.

Within a tick the delayed marking chance and rate are already known, so each sender's three equations are an
ordinary system, which scipy integrates ahead of the queues.
"""

import math

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray
from flowmodel.compiler import compiled
from flowmodel.engines.ode.control import Control
from flowmodel.engines.ode.integrator import dopri5
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import SENDING
from flowmodel.errors import SolverError
from flowmodel.limits import require_memory
from flowmodel.mechanisms.congestion import PublishedDcqcn
from flowmodel.notes import Note
from flowmodel.transport.transport import Transport

RATE, TARGET, ALPHA, SENT = range(4)
"""A sender's state. Rates are parts of its line rate, and ``SENT`` is the integral of ``RATE``."""
CHANCE, PACKETS, RISE, FLOOR = range(4)
"""Its inputs: the delayed marking chance and packet rate, then two settings as parts of its line rate."""


def constants(spec: PublishedDcqcn, packet: float) -> FloatArray:
    """The settings as ``slopes`` takes them."""
    times = spec.notification_interval, spec.alpha_interval, spec.increase_interval
    return np.array([spec.g, *times, spec.byte_counter / packet, spec.fast_recovery_steps])


class FluidDcqcn(Control):
    warnings = (
        Note(
            "published-dcqcn",
            "Here dcqcn-published is its paper's fluid model, in which like flows keep like rates. It is meant "
            "for fixed points and stability; take completion times from dcqcn or from the packet engine.",
        ),
    )

    def __init__(self, transport: Transport, network: Network, tc: int) -> None:
        spec, rows = transport.congestion, network.rows
        assert isinstance(spec, PublishedDcqcn)
        self._network, self._tc, self._tick = network, tc, 0
        delay = rows["round_trip"] if spec.notifier == "receiver" else _slowest_echo(network)
        delay = np.where(rows["tc"] == tc, delay if spec.feedback_delay is None else spec.feedback_delay, 0)
        self._ticks_back = np.maximum(delay / network.step - 0.5, 0.0)  # as seen from a tick's middle
        depth = int(self._ticks_back.max(initial=0)) + 2
        require_memory(16 * depth * rows.size, "The history for the feedback delay", "Use a longer ode.step")
        self._history = np.zeros((rows.size, depth, 2))
        self._state = np.ones((rows.size, 4))
        self._inputs = np.zeros((0, 4))
        additive, _, floor = spec.steps(rows["line"])
        self._steps = np.column_stack([additive, floor]) / rows["line"][:, None]
        self._settings = constants(spec, transport.payload + transport.header)
        self._solver = dopri5(self._slopes, rtol=1e-4, atol=1e-7, first_step=1e30)
        self._spec, self.kept = spec, (self._state,)

    def resume(self, rows: IntArray, idle: FloatArray, rest: FloatArray) -> None:
        """Without marks or bytes, only the timers act, and the equations have a closed form."""
        own = self._network.rows["tc"][rows] == self._tc
        rows, state, spec = rows[own], self._state, self._spec
        idle = idle + rest
        rises = idle[own] / spec.increase_interval
        state[rows, TARGET] = target = np.minimum(state[rows, TARGET] + self._steps[rows, 0] * rises, 1.0)
        state[rows, RATE] = target - (target - state[rows, RATE]) * np.exp(-rises / 2)
        state[rows, ALPHA] *= np.exp(-spec.g * idle[own] / spec.alpha_interval)

    def _slopes(self, state: FloatArray) -> FloatArray:
        return slopes(state, self._inputs, self._settings)

    def update(self, now: float, until: float, live: IntArray, probes: AnyArray) -> float:
        network = self._network
        self._tick += 1
        senders, self._inputs, state, at_rest = _recall(
            self._tick, live, self._tc, network.rows, network.hops, network.queues,
            self._history, self._ticks_back, self._steps, self._state,
        )  # fmt: skip
        if senders.size:
            state = self._solver.set_initial_value(state).integrate(until - now)
            if not self._solver.successful():
                raise SolverError("DCQCN's equations could not be integrated.", "transport", "congestion")
            _store(senders, state, until - now, network.rows, self._state)
        return np.inf if at_rest else until


def _slowest_echo(network: Network) -> FloatArray:
    """The model has one delay per sender. From a switch, it is that of the path's most loaded link."""
    hops = network.hops[: network.n_data_hops]
    queue, row = hops["queue"], hops["row"]
    demand = np.bincount(queue, hops["share"] * network.wire[row], network.queues.size)
    load = (demand / network.queues["capacity"] * ~network.queues["at_sender"])[queue]
    delay, order = np.zeros(network.rows.size), np.lexsort((-hops["echo"], load))
    delay[row[order]] = hops["echo"][order]
    return delay


@compiled(error_model="numpy")
def slopes(state: FloatArray, inputs: FloatArray, settings: FloatArray) -> FloatArray:
    """The right-hand side, for senders whose four states lie end to end."""
    g, cut_interval, alpha_interval, timer = settings[0], settings[1], settings[2], settings[3]
    counter, stages, slope = settings[4], settings[5], np.empty(state.size)
    for sender in range(inputs.shape[0]):
        at = 4 * sender
        rate, target, alpha = state[at + RATE], state[at + TARGET], state[at + ALPHA]
        chance, packets = min(inputs[sender, CHANCE], 1 - 1e-12), inputs[sender, PACKETS]
        hazard = -math.log1p(-chance)
        cuts = -math.expm1(-hazard * cut_interval * packets) / cut_interval
        by_bytes, by_timer = packets / counter, 1 / timer
        if hazard * packets > 0.0:
            by_bytes = packets * chance / math.expm1(min(hazard * counter, 700.0))
            by_timer = packets * chance / math.expm1(min(hazard * timer * packets, 700.0))
        additive = by_bytes * math.exp(-hazard * stages * counter)
        additive += by_timer * math.exp(-hazard * stages * timer * packets)
        slope[at + RATE] = -rate * alpha * cuts / 2 + (target - rate) * (by_bytes + by_timer) / 2
        slope[at + TARGET] = -(target - rate) * cuts + inputs[sender, RISE] * additive
        slope[at + ALPHA] = g / alpha_interval * (-math.expm1(-hazard * alpha_interval * packets) - alpha)
        slope[at + SENT] = rate
        if rate <= inputs[sender, FLOOR]:
            slope[at + RATE] = max(slope[at + RATE], 0.0)
        if target >= 1.0:
            slope[at + TARGET] = min(slope[at + TARGET], 0.0)
    return slope


@compiled(error_model="numpy")
def _recall(
    tick: int,
    live: IntArray,
    tc: int,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    history: FloatArray,
    ticks_back: FloatArray,
    steps: FloatArray,
    states: FloatArray,
) -> tuple[IntArray, FloatArray, FloatArray, bool]:
    """Note each sender's marking chance and rate now, and look up those of a feedback delay ago."""
    senders, inputs, state = np.empty(live.size, np.int64), np.empty((live.size, 4)), np.empty(4 * live.size)
    count, depth, at_rest = 0, history.shape[1], True
    for number in live:
        row = rows[number]
        if row.tc != tc or row.state != SENDING:
            continue
        unmarked = 1.0
        for index in range(row.first_stop, row.stop):
            unmarked *= 1 - hops[index].share * queues[hops[index].queue].chance
        history[number, tick % depth, CHANCE] = 1 - unmarked
        history[number, tick % depth, PACKETS] = states[number, RATE] * row.line / row.packet
        back = int(ticks_back[number])
        older = ticks_back[number] - back
        for what in (CHANCE, PACKETS):
            inputs[count, what] = (1 - older) * history[number, (tick - back) % depth, what]
            inputs[count, what] += older * history[number, (tick - back - 1) % depth, what]
        inputs[count, RISE], inputs[count, FLOOR], senders[count] = steps[number, 0], steps[number, 1], number
        for what in range(4):
            state[4 * count + what] = 0.0 if what == SENT else states[number, what]
        at_rest &= states[number, RATE] > 1 - 1e-9
        for past in range(depth if at_rest else 0):
            at_rest &= history[number, past, CHANCE] == 0.0
        count += 1
    return senders[:count], inputs[:count], state[: 4 * count], at_rest


@compiled(error_model="numpy")
def _store(senders: IntArray, state: FloatArray, duration: float, rows: AnyArray, states: FloatArray) -> None:
    for place in range(senders.size):
        row = rows[senders[place]]
        row.limit = min(state[4 * place + SENT] / duration, 1.0) * row.line
        for what in (RATE, TARGET, ALPHA):
            states[senders[place], what] = min(state[4 * place + what], 1.0)
