"""HPCC (Li et al., SIGCOMM 2019) on fluid: each sender scales its rate by its busiest port's load."""

import math

import numpy as np

from flowmodel.arrays import AnyArray, IntArray, record
from flowmodel.compiler import compiled
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import GOLDEN, SENDING
from flowmodel.mechanisms.congestion import Hpcc
from flowmodel.mechanisms.congestion.window.fluid import Window
from flowmodel.notes import Note
from flowmodel.transport.transport import Transport
from flowmodel.units import format_time

SENDER = record(
    rate="f8",  # it holds from the next packet
    reference="f8",
    additive="f8",
    floor="f8",
    stage="i8",
    begun="i8",  # in packets, as are the next two
    acked="i8",
    round_end="i8",
)
METER = record(
    load="f8",  # a queue's, smoothed
    time="f8",  # when it was last read
    departed="f8",
    backlog="f8",
    first="i4",  # the queues of its link
    stop="i4",
    senders="i4",  # that ever use it
    rates="f8",  # the sum of its flows' rates
    squares="f8",  # and of their squares
)


class FluidHpcc(Window):
    def __init__(self, transport: Transport, network: Network, tc: int) -> None:
        super().__init__(transport, network, tc)
        spec, rows = transport.congestion, network.rows
        assert isinstance(spec, Hpcc)
        self._aim, self._rounds = spec.utilization, spec.additive_rounds
        self._round_trip = spec.base_round_trip(rows["round_trip"][rows["tc"] == tc].max(initial=0))
        self._senders = senders = np.zeros(rows.size, SENDER)
        senders["additive"], _, senders["floor"] = spec.steps(rows["line"])
        senders["rate"] = senders["reference"] = rows["line"]
        self.open_with(np.maximum(rows["line"] * self._round_trip, self.packet))
        self.kept = (self.flights["window"], senders["rate"], senders["reference"], senders["stage"])
        self._meters = np.zeros(network.queues.size, METER)
        _, first, link, count = np.unique(network.queues["link"], True, True, True)
        self._meters["first"], self._meters["stop"] = first[link], (first + count)[link]
        hops = network.hops[: network.n_data_hops]
        sender = network.queues["tail"][hops["queue"][rows["first"][hops["row"]]]]
        pairs = np.unique(sender.astype(np.int64) * network.queues.size + hops["queue"])
        self._meters["senders"] = np.bincount(pairs % network.queues.size, minlength=network.queues.size)
        if (shortest := rows["round_trip"][rows["tc"] == tc].min(initial=np.inf)) < network.step:
            self.warnings = (
                Note(
                    "coarse-step",
                    f"HPCC acts every round trip, here {format_time(shortest)}, but the step is "
                    f"{format_time(network.step)}, so flows share more evenly than they would. Give the links a delay, "
                    "or check with the packet engine.",
                    "ode.step",
                ),
            )

    def sense(self, now: float, live: IntArray) -> None:
        network = self.network
        _sense(
            now, self._round_trip, live, self.tc,
            network.rows, network.hops, network.queues, network.gates, self._meters, self.flights,
        )  # fmt: skip

    def steer(self, live: IntArray) -> bool:
        return _steer(
            live, self.tc, self._aim, self._rounds, self._round_trip, self.packet,
            self.network.rows, self.flights, self._senders,
        )  # fmt: skip


@compiled(error_model="numpy")
def _sense(
    now: float,
    round_trip: float,
    live: IntArray,
    tc: int,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    gates: AnyArray,
    meters: AnyArray,
    flights: AnyArray,
) -> None:
    """A port's load is its rate plus its queue per round trip, over its capacity, smoothed over a round trip."""
    for number in live:
        row = rows[number]
        for index in range(row.first_stop, row.stop if row.tc == tc else 0):
            meter, rate = meters[hops[index].queue], row.goodput * hops[index].share
            meter.rates, meter.squares = meter.rates + rate, meter.squares + rate**2
    for number in live:
        row, flight = rows[number], flights[number]
        flight.signal = 0.0
        for index in range(row.first_stop, row.stop if row.tc == tc else 0):
            queue, meter = queues[hops[index].queue], meters[hops[index].queue]
            if now > meter.time:
                departed, elapsed = 0.0, now - meter.time
                for other in range(meter.first, meter.stop):
                    departed += queues[other].departed
                rate = (departed - meter.departed) / elapsed + queue.capacity - gates[hops[index].queue].room
                streams = min(meter.rates**2 / max(meter.squares, 1e-30), meter.senders)
                chance_queue = queue.packet * _packets_waiting(streams, min(rate / queue.capacity, 1.0))
                waiting = max((queue.backlog + meter.backlog) / 2, chance_queue)
                load = (rate + waiting / round_trip) / queue.capacity
                meter.load += -math.expm1(-elapsed / round_trip) * (load - meter.load)
                meter.time, meter.departed, meter.backlog = now, departed, queue.backlog
            flight.signal, meter.rates, meter.squares = max(flight.signal, meter.load), 0.0, 0.0


@compiled(error_model="numpy")
def _packets_waiting(streams: float, load: float) -> float:
    """The mean queue where evenly paced streams meet at random phases (N D/D/1). Fluid has none of it."""
    total, term, others = 0.0, 1.0, streams - 1
    while others > 0.0 and term > 1e-3:
        term *= others * load / streams
        total, others = total + term, others - 1
    return load * total / 2


@compiled(error_model="numpy")
def _steer(
    live: IntArray,
    tc: int,
    aim: float,
    rounds: int,
    round_trip: float,
    packet: float,
    rows: AnyArray,
    flights: AnyArray,
    senders: AnyArray,
) -> bool:
    settled = True
    for number in live:
        row, flight, sender = rows[number], flights[number], senders[number]
        if row.tc != tc or not (row.state == SENDING or row.reused):
            continue
        settled = False
        # In a large incast a flow sends less than a packet per round trip, so it hears and acts only that often.
        phase = number * GOLDEN % 1.0
        begun = math.floor((row.sent - row.dropped) / packet + phase)
        acked = math.floor(flight.acked / packet + phase)
        if acked > sender.acked:
            scales = flight.heard >= aim or sender.stage >= rounds
            rate = sender.reference * (aim / max(flight.heard, 1e-9) if scales else 1.0) + sender.additive
            sender.rate, sender.acked = min(max(rate, sender.floor), row.line), acked
            flight.window = max(sender.rate * round_trip, packet)
            if acked > sender.round_end:  # the next packet to be sent ends the next round
                sender.reference, sender.round_end = sender.rate, begun
                sender.stage = 0 if scales else sender.stage + 1
        if begun > sender.begun:
            row.limit, sender.begun = sender.rate, begun
    return settled
