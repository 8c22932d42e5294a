"""DCTCP (RFC 8257) on fluid: the marked share of a window is the marking chance that its bytes met."""

import numpy as np

from flowmodel.arrays import AnyArray, IntArray, Record, record
from flowmodel.compiler import compiled
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import LOSS, SENDING, TIMEOUT
from flowmodel.mechanisms.congestion import Dctcp
from flowmodel.mechanisms.congestion.window.fluid import MarkedWindow
from flowmodel.transport.transport import Transport

SENDER = record(
    alpha="f8",
    slow_until="f8",  # the window at which slow start ends
    round_end="f8",  # alpha is updated when this much has been acknowledged
    count="f8",  # the bytes acknowledged in this round
    marked="f8",
    cut_end="f8",  # marks count again when this much has been acknowledged
    unanswered="f8",  # the marked bytes since then
)


class FluidDctcp(MarkedWindow):
    def __init__(self, transport: Transport, network: Network, tc: int) -> None:
        super().__init__(transport, network, tc)
        assert isinstance(transport.congestion, Dctcp)
        self._gain = transport.congestion.g
        self._senders = np.zeros(network.rows.size, SENDER)
        self._senders["alpha"], self._senders["slow_until"] = 1.0, np.inf
        self.open_with(transport.congestion.initial_window * self.packet)
        self.kept = (self.flights["window"], self._senders["alpha"], self._senders["slow_until"])

    def steer(self, live: IntArray) -> bool:
        return _steer(live, self.tc, self._gain, self.packet, self.network.rows, self.flights, self._senders)


@compiled(error_model="numpy")
def _steer(
    live: IntArray,
    tc: int,
    gain: float,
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
        settled, sent = False, row.sent - row.dropped
        sender.count, sender.marked = sender.count + flight.fresh, sender.marked + flight.fresh * flight.heard
        if flight.acked >= sender.round_end and sender.count >= packet:
            sender.alpha += gain * (min(sender.marked / sender.count, 1.0) - sender.alpha)
            sender.count, sender.marked, sender.round_end = 0.0, 0.0, sent

        sender.unanswered += min(flight.fresh, max(flight.acked - sender.cut_end, 0.0)) * flight.heard
        if row.alarm == TIMEOUT:
            _cut(flight, sender, 0.5, packet, sent)
            flight.window = packet
        elif row.alarm == LOSS and row.lost_at >= sender.cut_end:
            _cut(flight, sender, 0.5, packet, sent)
        elif sender.unanswered >= packet / 2:
            _cut(flight, sender, sender.alpha / 2, packet, sent)
        row.alarm = 0
        # A flow that its NIC holds back must not bank a window that no cut would bite into.
        if flight.window < 2 * (sent - flight.acked + flight.fresh):
            flight.window += flight.fresh * (
                1.0 if flight.window < sender.slow_until else packet / flight.window
            )
    return settled


@compiled
def _cut(flight: Record, sender: Record, part: float, packet: float, sent: float) -> None:
    flight.window = sender.slow_until = max(flight.window * (1 - part), packet)
    sender.cut_end, sender.unanswered = sent, 0.0
