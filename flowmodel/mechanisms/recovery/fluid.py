"""What a sender does about the packets that a full buffer dropped, or that a cable lost.

It learns of a drop when the bytes that were queued ahead of it have been delivered and acknowledged. If no
later packet got through, it learns only at its timeout; fluid cannot say which packets those were, so that
is drawn at random from the part that was dropped. Of a packet that was trimmed, it learns after a round trip.
"""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, Record, record
from flowmodel.compiler import compiled
from flowmodel.engines.ode.control import Control
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import (
    CLOSING,
    EMPTY_BYTES,
    FINISHED,
    GOLDEN,
    LOSS,
    SENDING,
    STRANDED,
    TIMEOUT,
)
from flowmodel.mechanisms.recovery.steady import PACKETS_TO_NOTICE, repeated_packets
from flowmodel.transport.transport import Transport

REPAIR = record(
    pending="?",
    silent="?",  # whether it waits for its timeout
    gap="f8",  # what it had sent before the lost packet
    ahead="f8",  # it can know once this much has been delivered
    due="f8",  # when it will know
    sent="f8",  # as of the last tick
    dropped="f8",
    risk="f8",  # the part that was dropped when it last sent
    timeout="f8",
    luck="f8",  # uniform from 0 to 1, and new for each draw
    timeouts="i8",
)


class Recovery(Control):
    def __init__(self, transport: Transport, network: Network, tc: int, random: np.random.Generator) -> None:
        self._network, self._tc, rows = network, tc, network.rows
        self._rewinds, self._trims = transport.recovery == "go-back-n", network.ports[tc].trims
        self._windowed = transport.window is not None or transport.congestion.ack_clocked
        self.repairs = np.zeros(rows.size, REPAIR)
        self.repairs["timeout"] = transport.resend_timeout(rows["round_trip"])
        self.repairs["luck"] = random.random(rows.size)
        rows["phase"][rows["tc"] == tc] = random.random(np.count_nonzero(rows["tc"] == tc))

    def update(self, now: float, until: float, live: IntArray, probes: AnyArray) -> float:
        return _update(
            now,
            until,
            live,
            self._tc,
            self._rewinds,
            self._windowed,
            self._trims,
            self._network.rows,
            self.repairs,
        )


@compiled(error_model="numpy")
def _update(
    now: float,
    until: float,
    live: IntArray,
    tc: int,
    rewinds: bool,
    windowed: bool,
    trims: bool,
    rows: AnyArray,
    repairs: AnyArray,
) -> float:
    soonest = np.inf
    for number in live:
        row, repair = rows[number], repairs[number]
        if row.tc != tc:
            continue
        sent, dropped = row.sent - repair.sent, row.dropped - repair.dropped
        if sent > EMPTY_BYTES:
            repair.risk = min(max(dropped / sent, 0.0), 1.0)
        if row.state == FINISHED:  # where links form a cycle, a little fluid can lag behind the last byte
            row.owed, repair.pending, repair.silent = 0.0, False, False
        if row.owed > 0.0 and not repair.pending:
            repair.pending, repair.due, repair.ahead = True, np.inf, row.delivered + row.queued
            repair.gap = min(repair.sent + sent * row.packet / (row.owed + row.packet), row.sent - row.owed)
            row.lost_at = repair.gap - repair.dropped
        repair.sent, repair.dropped = row.sent, row.dropped
        repair.ahead = min(repair.ahead, row.delivered + row.queued)  # a later queue may drop those bytes too
        if repair.pending and repair.due == np.inf and (trims or row.delivered >= repair.ahead - EMPTY_BYTES):
            repair.due = now + row.round_trip
        if repair.pending and repair.due < (now + until) / 2 and row.state != CLOSING:
            if not (repair.silent or trims) and _times_out(row, repair, windowed):
                row.state, repair.silent, repair.due = STRANDED, True, now + repair.timeout
                repair.timeouts += 1
            else:
                again = max(row.sent - repair.gap, row.owed) if rewinds else row.owed
                row.state, row.left, row.owed = SENDING, min(row.left + again, row.message * row.stretch), 0.0
                row.alarm = TIMEOUT if repair.silent else LOSS
                repair.pending = repair.silent = False
                soonest = until
        if repair.pending or dropped > 0.0:
            soonest = min(soonest, repair.due if repair.silent else until)
    return soonest


@compiled(error_model="numpy")
def _times_out(row: Record, repair: Record, windowed: bool) -> bool:
    """Whether the flow's last packet was lost, or a whole window."""
    chance = repair.risk if row.state == STRANDED else 0.0
    if windowed and row.state == SENDING:
        flight = max(row.sent - repair.gap, row.owed)
        chance = (row.owed / flight) ** (flight / row.packet) * repair.risk
    repair.luck = (repair.luck + GOLDEN) % 1.0
    return repair.luck < chance


class CableLoss(Control):
    """Each byte of a message is sent so many times over, on average.

    Selective repeat sends a lost packet again. Go-back-N also repeats all that was in flight behind it, so a queue
    on the way makes each loss dearer. The waits at a message's end are drawn with the problem, as for ``flow``.
    """

    def __init__(
        self, transport: Transport, network: Network, tc: int, loss: FloatArray, random: np.random.Generator
    ) -> None:
        hops, rows = network.hops[: network.n_data_hops], network.rows
        hazard = -np.log1p(-loss[network.queues["link"][hops["queue"]]]) * hops["share"]
        self._odds = np.expm1(np.bincount(hops["row"], hazard, rows.size)) * (rows["tc"] == tc)
        self._rows, self._random, self._rewinds = rows, random, transport.recovery == "go-back-n"
        self._next_loss = random.exponential(size=rows.size)
        """In mean gaps between losses, from each row's first byte."""

    def update(self, now: float, until: float, live: IntArray, probes: AnyArray) -> float:
        own = live[(self._odds[live] > 0) & (self._rows["state"][live] == SENDING)]
        rows, odds = self._rows[own], self._odds[own]
        rate = np.where(rows["rate"] > 0, rows["rate"], rows["limit"])
        unnoticed = (rows["queued"] + rate * rows["round_trip"]) / rows["packet"] + PACKETS_TO_NOTICE
        packets = np.ceil(rows["message"] / rows["packet"]).clip(1)
        stretch = 1 + odds * (repeated_packets(unnoticed, packets) if self._rewinds else 1)
        self._rows["left"][own], self._rows["stretch"][own] = (
            rows["left"] * stretch / rows["stretch"],
            stretch,
        )
        lost = own[rows["delivered"] / rows["packet"] * odds >= self._next_loss[own]]
        self._next_loss[lost] += self._random.exponential(size=lost.size)
        self._rows["alarm"][lost], self._rows["lost_at"][lost] = LOSS, self._rows["delivered"][lost]
        return np.inf
