"""NSCC on fluid. Each rule acts on the part of a tick's ACKs that would meet its condition."""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, Record, record
from flowmodel.compiler import compiled
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import EMPTY_BYTES, GOLDEN, SENDING
from flowmodel.mechanisms.congestion.nscc import spec as rules
from flowmodel.mechanisms.congestion.nscc.spec import Gains, Nscc
from flowmodel.mechanisms.congestion.window.fluid import MarkedWindow
from flowmodel.transport.transport import Transport

SENDER = record(
    window="f8",
    delay="f8",  # the moving average
    undelayed="f8",  # the bytes acknowledged since the last delay
    marks="f8",  # the marked ACKs since the last whole one
    decreased="f8",
    adapt_at="f8",
    achieved="f8",
    was_trimmed="?",
)
COUNTS = record(nacked="f8", to_ignore="f8")


class FluidNscc(MarkedWindow):
    times_trips = True

    def __init__(self, transport: Transport, network: Network, tc: int) -> None:
        super().__init__(transport, network, tc)
        rows, ports, spec = network.rows, network.ports[tc], transport.congestion
        assert isinstance(spec, Nscc)
        own = rows["tc"] == tc
        speed = float(np.median(rows["line"][own])) if own.any() else 0.0
        self._gains = spec.gains(ports.round_trip, speed, transport.payload, ports.trims)
        self._per_ack = transport.packets_per_ack
        self._senders, self._counts = np.zeros(rows.size, SENDER), np.zeros(rows.size, COUNTS)
        self._senders["window"] = np.maximum(rules.MOST_WINDOW * rows["line"] * self._gains.trip, self.packet)
        self._senders["decreased"], self._senders["marks"] = -np.inf, np.arange(rows.size) * GOLDEN % 1
        self.open_with(self._senders["window"])
        self.kept = (self.flights["window"], self._senders)

    def steer(self, live: IntArray) -> bool:
        return _steer(
            self.now, self.until, live, self.tc, tuple(self._gains), float(self.packet), float(self._per_ack),
            self.network.rows, self.flights, self._senders, self._counts,
        )  # fmt: skip


@compiled(error_model="numpy")
def _steer(
    now: float,
    until: float,
    live: IntArray,
    tc: int,
    constants: FloatArray,
    packet: float,
    per_ack: float,
    rows: AnyArray,
    flights: AnyArray,
    senders: AnyArray,
    counts: AnyArray,
) -> bool:
    gains, settled = Gains(*constants), True
    for number in live:
        row, flight, sender, count = rows[number], flights[number], senders[number], counts[number]
        if row.tc != tc or not (row.state == SENDING or row.reused):
            continue
        base = min(row.round_trip, gains.trip)
        delay = flight.waited + row.round_trip - base
        most = (
            rules.MOST_WINDOW * row.line * max(base if flight.acked > 0.0 else gains.trip, rules.LEAST_TRIP)
        )
        nacked, count.nacked = row.dropped - row.owed - count.nacked, row.dropped - row.owed
        nacked, row.alarm = max(nacked, 0.0) * (row.alarm != 0), 0
        sender.achieved, sender.was_trimmed = (
            sender.achieved + flight.fresh,
            sender.was_trimmed or nacked > 0.0,
        )
        count.to_ignore -= flight.fresh + nacked
        marked = _read_acks(sender, flight, gains, delay, base, min(per_ack, sender.window / packet), packet)
        sender.delay += (1 - (1 - rules.DELAY_GAIN) ** (nacked / packet)) * (gains.trip - sender.delay)

        heeds = count.to_ignore <= 0.0
        if flight.fresh + nacked > 0.0 and until > sender.adapt_at and (heeds or marked < 0.5):
            is_dire = sender.was_trimmed or delay > rules.QUICK_DELAY * gains.target
            if sender.adapt_at > 0.0 and is_dire and sender.achieved < rules.QUICK_GATE * most:
                sender.window, sender.was_trimmed, heeds = sender.achieved, False, False
                count.to_ignore = row.sent - flight.acked - count.nacked
            sender.achieved, sender.adapt_at = 0.0, until + base + gains.target
        sender.window = max(sender.window - nacked * heeds, packet)
        _adjust(sender, flight.fresh * (1 - marked), gains, delay)
        if heeds and flight.fresh > 0.0:
            sender.window += gains.steady * min((until - now) / gains.trip, flight.fresh / packet)
            if (
                sender.marks >= 1.0
                and min(delay, sender.delay) > gains.target
                and now - sender.decreased > base
            ):
                sender.window *= max(
                    1 - rules.DECREASE_GAIN * (1 - gains.target / sender.delay), rules.DEEPEST_CUT
                )
                sender.decreased = now
        sender.marks %= 1.0
        sender.window = max(min(sender.window, most), packet)
        flight.window = max(sender.window - packet / 2, packet)  # only whole packets fit
        settled &= sender.window >= most and row.queued <= EMPTY_BYTES and sender.delay < rules.NO_DELAY
    return settled


@compiled(error_model="numpy")
def _read_acks(
    sender: Record, flight: Record, gains: Gains, delay: float, base: float, per_ack: float, packet: float
) -> float:
    """Average the delay. Returns the part of the bytes under marked ACKs, since a mark brings an ACK at once."""
    unmarked = (1 - min(flight.heard, 1.0)) ** per_ack
    covered = (1 - unmarked) / flight.heard if flight.heard > 1e-9 else per_ack
    acks = flight.fresh / (covered * packet)
    counted = delay + unmarked * (rules.UNMARKED_DELAY * base - delay) * (delay > gains.target)
    sender.delay += (1 - (1 - rules.DELAY_GAIN) ** acks) * (counted - sender.delay)
    sender.marks += acks * (1 - unmarked)
    return max(1 - per_ack * unmarked / covered, 0.0)


@compiled(error_model="numpy")
def _adjust(sender: Record, unmarked: float, gains: Gains, delay: float) -> None:
    """The increase that so many bytes under unmarked ACKs earn."""
    sender.undelayed = sender.undelayed + unmarked if delay < rules.NO_DELAY else 0.0
    if sender.undelayed > sender.window:
        sender.window += gains.fast * unmarked
    else:
        per_trip = gains.fair if delay >= gains.target else gains.proportional * (gains.target - delay)
        sender.window += per_trip * unmarked / sender.window
