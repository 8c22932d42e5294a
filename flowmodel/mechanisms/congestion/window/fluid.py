"""Windows: a sender may have only so much in flight, and hears of a delivery a round trip after it."""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, Record, record
from flowmodel.compiler import compiled
from flowmodel.engines.ode.control import Control
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import EMPTY_BYTES, SENDING
from flowmodel.limits import require_memory
from flowmodel.transport.transport import Transport

SPARE_TICKS = 32
"""The history goes back this far beyond the longest empty round trip, for ACKs that wait in queues."""
LEAST_OPEN = 0.01
STEADY = 1e-3
DELIVERED, SIGNALLED, SENT = range(3)
"""The running totals that the history holds: bytes, bytes times the signal that they carried, and the bytes that
set out and were not dropped."""
FLIGHT = record(
    window="f8",
    signal="f8",  # what the packets being delivered now carry, such as their chance of a mark
    delay="f8",  # from a delivery to its ACK's arrival
    acked="f8",  # by the end of this tick
    signalled="f8",
    fresh="f8",  # the part of `acked` that is new in this tick
    heard="f8",  # the mean signal on that
    waited="f8",  # how much longer than an empty round trip the last of it took
)


class Window(Control):
    """A fixed window. A subclass gives packets a signal in ``sense``, and moves the window in ``steer``."""

    times_trips = False
    """Whether ``steer`` reads how long the bytes have ``waited``."""

    def __init__(self, transport: Transport, network: Network, tc: int) -> None:
        rows, self.network, self.tc = network.rows, network, tc
        self.packet = transport.payload + transport.header
        self._most = np.inf
        if transport.window is not None:  # in whole packets
            self._most = max(transport.window // transport.payload, 1) * self.packet
        depth = int(rows["round_trip"][rows["tc"] == tc].max(initial=0) / network.step) + SPARE_TICKS
        require_memory(24 * depth * rows.size, "The history of ACKs", "Use a longer ode.step")
        self._history, self._times, self._tick = np.zeros((rows.size, depth, 3)), np.zeros(depth), 0
        self.flights = np.zeros(rows.size, FLIGHT)
        self.now = self.until = 0.0
        """The tick that ``steer`` is called for."""
        self.open_with(np.inf)

    def open_with(self, window: float | FloatArray) -> None:
        """Set the window with which each row starts."""
        self.flights["window"] = window
        self._open(np.flatnonzero(self.network.rows["tc"] == self.tc))

    def resume(self, rows: IntArray, idle: FloatArray, rest: FloatArray) -> None:
        self._open(rows[self.network.rows["tc"][rows] == self.tc])

    def _open(self, own: IntArray) -> None:
        rows = self.network.rows
        trips = np.maximum(self.network.step / np.maximum(rows["round_trip"][own], 1e-30), 1.0)
        rows["allowance"][own] = np.minimum(self.flights["window"][own], self._most) * trips

    def update(self, now: float, until: float, live: IntArray, probes: AnyArray) -> float:
        network, rows = self.network, self.network.rows
        self._tick, self.now, self.until = self._tick + 1, now, until
        self._times[self._tick % self._times.size] = now
        self.sense(now, live)
        _hear(
            until, network.step, self._tick, self._times, self._history, live, self.tc,
            rows, network.hops, network.queues, network.gates, self.flights, self.times_trips,
        )  # fmt: skip
        settled = self.steer(live)
        steady = _allow(until - now, self._most, live, self.tc, rows, self.flights)
        return np.inf if settled and steady else until

    def sense(self, now: float, live: IntArray) -> None:
        """Set each flight's ``signal``."""

    def steer(self, live: IntArray) -> bool:
        """Act on what each flight has heard. Returns whether the windows will stay as they are."""
        return True


class MarkedWindow(Window):
    """A window whose signal is the chance of an ECN mark on the way."""

    def sense(self, now: float, live: IntArray) -> None:
        _sense(live, self.tc, self.network.rows, self.network.hops, self.network.queues, self.flights)


@compiled
def _sense(
    live: IntArray,
    tc: int,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    flights: AnyArray,
) -> None:
    for number in live:
        row, unmarked, chance = rows[number], 1.0, 0.0
        for index in range(row.first_stop, row.stop if row.tc == tc else 0):
            hop = hops[index]
            chance += hop.share * queues[hop.queue].marking
            if (
                index + 1 == row.stop or hops[index + 1].group != hop.group
            ):  # a packet takes one hop of a junction
                unmarked, chance = unmarked * (1 - chance), 0.0
        flights[number].signal = 1 - unmarked


@compiled(error_model="numpy")
def _hear(
    until: float,
    step: float,
    tick: int,
    times: FloatArray,
    history: FloatArray,
    live: IntArray,
    tc: int,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    gates: AnyArray,
    flights: AnyArray,
    times_trips: bool,
) -> None:
    """Note each row's totals, and look up those whose ACKs are back by ``until``."""
    depth = times.size
    newest, before = tick % depth, (tick - 1) % depth
    for number in live:
        row, flight = rows[number], flights[number]
        if row.tc != tc:
            continue
        arrived = row.delivered - history[number, before, DELIVERED]
        history[number, newest, DELIVERED] = row.delivered
        history[number, newest, SIGNALLED] = history[number, before, SIGNALLED] + flight.signal * arrived
        history[number, newest, SENT] = row.sent - row.dropped
        flight.delay = row.round_trip
        for index in range(row.ack_first, row.ack_stop if row.ack_waits else 0):
            queue, gate = queues[hops[index].queue], gates[hops[index].queue]
            flight.delay += hops[index].share * queue.backlog / (gate.room * max(gate.open, LEAST_OPEN))

        then = until - flight.delay
        back = 0
        if then >= times[newest]:  # a round trip shorter than the tick: deliveries go on as they are
            more = row.goodput * (then - times[newest])
            acked, signalled = row.delivered + more, history[number, newest, SIGNALLED] + flight.signal * more
        else:
            back = min(int((times[newest] - then) / step) + 1, depth - 1, tick)
            while times[(tick - back + 1) % depth] < then:
                back -= 1
            old, new = (tick - back) % depth, (tick - back + 1) % depth
            part = max(then - times[old], 0.0) / max(times[new] - times[old], 1e-30)
            acked = (1 - part) * history[number, old, DELIVERED] + part * history[number, new, DELIVERED]
            signalled = (1 - part) * history[number, old, SIGNALLED] + part * history[number, new, SIGNALLED]
        _take_in(flight, acked, signalled, then >= times[newest])
        if times_trips and flight.fresh > 0.0:
            set_out = _set_out(acked, max(back - 1, 0), tick, times, history[number])
            flight.waited = max(min(then, times[newest]) - set_out, 0.0) if set_out < np.inf else 0.0
            flight.waited += flight.delay - row.round_trip


@compiled(error_model="numpy")
def _set_out(total: float, back: int, tick: int, times: FloatArray, history: FloatArray) -> float:
    """When the sender had sent just more than this total, looking from so many ticks back. Infinite if it has not."""
    depth, total = times.size, total + EMPTY_BYTES
    if history[(tick - back) % depth, SENT] <= total:
        return np.inf
    while back < min(depth - 1, tick) and history[(tick - back - 1) % depth, SENT] > total:
        back += 1
    old, new = (tick - back - 1) % depth, (tick - back) % depth
    if back >= min(depth - 1, tick):
        return times[new]
    part = (total - history[old, SENT]) / (history[new, SENT] - history[old, SENT])
    return times[old] + part * (times[new] - times[old])


@compiled(error_model="numpy")
def _take_in(flight: Record, acked: float, signalled: float, current: bool) -> None:
    flight.fresh = max(acked - flight.acked, 0.0)
    if current:
        flight.heard = flight.signal
    elif flight.fresh > 1e-3:
        flight.heard = max(signalled - flight.signalled, 0.0) / flight.fresh
    flight.acked, flight.signalled = acked, signalled


@compiled(error_model="numpy")
def _allow(duration: float, most: float, live: IntArray, tc: int, rows: AnyArray, flights: AnyArray) -> bool:
    """Set what each row may send in this tick. Returns whether ACKs come as fast as all of them deliver."""
    steady = True
    for number in live:
        row, flight = rows[number], flights[number]
        if row.tc != tc or not (row.state == SENDING or row.reused):
            continue
        window = min(flight.window, most)
        row.allowance = window - (row.sent - flight.acked - row.dropped + row.owed)
        if flight.delay < duration and row.queued <= EMPTY_BYTES and row.owed == 0.0:
            row.allowance = max(row.allowance, window * duration / flight.delay)
        usable, flowing = min(row.allowance, row.rate * duration), row.goodput * duration
        unacked = row.delivered + flowing - flight.acked
        steady &= abs(usable - flowing) <= STEADY * flowing or row.allowance > row.line * duration + flowing
        steady &= abs(unacked - row.goodput * flight.delay) <= STEADY * window
    return steady
