"""Lossy links in the route matrix: bytes that are sent again, and waits at the end of a message.

A sender learns of a loss when the ACK of a later packet returns, a round trip after it. Go-back-N then sends
everything since again, and selective repeat only that packet. A loss that no later ACK shows costs a timeout.
That happens at the end of a message, and within a window that losses have made small. Timeouts at the end are
few and long, and so are drawn from the seed; all else is taken at its mean.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.routing.policy import Policy
from flowmodel.routing.routes import Routes
from flowmodel.routing.streams import route_streams
from flowmodel.seeds import generator
from flowmodel.wording import count
from flowmodel.workload.graph import Workload

PACKETS_TO_NOTICE = 2
"""Beyond a round trip's worth: the lost packet, and the next one, whose ACK shows the gap."""
HALVING_WINDOW = 1.31
"""A sender that adds a packet per round trip, and halves its window at each random loss, keeps this many packets
in flight on average, over the root of the loss rate. For evenly spaced losses it is the better known 1.22."""
WINDOW_BOUND = 0.95
"""A sender with this part of its window in flight is held by it."""
MOST_DRAWN = 1e9
"""More timeouts than this are taken at their mean."""
LEAST_LOG_DELIVERY = -200.0

RowRates = Callable[[Routes], FloatArray]
"""The payload rate of each row while it sends."""


class _Streams(NamedTuple):
    """What crosses a lossy link: single flows, and the streams of folded rows."""

    row: IntArray
    use: csr_array
    """The part of the stream that crosses each column of the routes."""
    share: FloatArray
    """Its bytes per byte of its row. For a whole group, those of one pair."""
    copies: FloatArray
    """How many such streams it stands for."""
    message: FloatArray
    delay: FloatArray


def with_loss(
    routes: Routes, fabric: Fabric, workload: Workload, policy: Policy, seed: int, rates: RowRates
) -> Routes:
    """The routes with what ``fabric.loss`` costs."""
    if fabric.loss is None or not routes.n_rows:
        return routes
    summed = np.bincount(routes.column, -np.log1p(-fabric.loss), routes.capacity.size)
    hazard = summed / np.maximum(routes.links_per_column, 1)
    hit = np.flatnonzero((routes.matrix @ hazard > 0) & (routes.size > 0) & ~workload.background[routes.task])
    if not hit.size:
        return replace(
            routes, assumptions=(*routes.assumptions, Note("loss-unused", "No data crosses a lossy cable."))
        )
    streams = _streams(routes, fabric, workload, policy, hit)
    exposure = streams.use @ hazard
    streams = _Streams(*(part[np.flatnonzero(exposure > 0)] for part in streams))
    repair = _Repair(routes, workload, streams, exposure[exposure > 0], rates(routes))

    again = repair.resent() * streams.share * streams.copies * repair.on_wire
    spread = csr_array((again, (streams.row, np.arange(again.size))), (routes.n_rows, again.size))
    timeouts = repair.timeouts(generator(seed, "loss"))
    wait = np.zeros(routes.n_rows)
    idle = (repair.idle() + repair.stalls() * repair.timeout) * repair.n_messages
    np.maximum.at(wait, streams.row, idle + timeouts * repair.timeout)
    matrix = routes.matrix + spread @ streams.use + _on_resources(routes, streams.row, repair.window_used())
    worst = float(repair.chance.max())
    note = Note(
        "loss",
        f"Up to {worst:.3g} of the packets of {count(np.unique(routes.task[streams.row]).size, 'transfer')} are lost. "
        f"Resending is taken at its mean, with empty queues, and the seed drew "
        f"{count(round(timeouts.sum()), 'timeout')}.",
    )
    lossy = replace(
        routes,
        matrix=csr_array(matrix),
        latency=routes.latency + wait,
        assumptions=(*routes.assumptions, note),
    )
    return _with_halving(lossy, streams, repair)


def _streams(routes: Routes, fabric: Fabric, workload: Workload, policy: Policy, rows: IntArray) -> _Streams:
    """A folded row no longer shows which of its streams crosses what, so those are routed once more."""
    links = diags_array((routes.links_per_column > 0).astype(float))
    flows = rows[workload.is_flow[routes.task[rows]]]
    size, ones = routes.size[flows], np.ones(flows.size)
    wire = workload.by_transport(routes.task[flows], lambda transport: transport.wire_bytes(size) / size)
    single = _Streams(
        flows, diags_array(1 / wire) @ routes.matrix[flows] @ links, ones, ones, size, routes.delay[flows]
    )
    if flows.size == rows.size:
        return single
    wanted = np.zeros(workload.n_tasks, bool)
    wanted[np.setdiff1d(routes.task[rows], routes.task[flows])] = True
    routed = route_streams(fabric, workload, policy, True, wanted)
    own = routed.paths.link_columns
    columns = csr_array(
        (1 / np.bincount(own)[own], (own, routes.column)),
        (routed.paths.matrix.shape[1], routes.capacity.size),
    )
    pairs = {group.task: group.members.size * (group.members.size - 1.0) for group in workload.all_pairs}
    copies = np.ones(routed.task.size)
    copies[routed.src < 0] = [pairs[task] for task in routed.task[routed.src < 0]]
    use = diags_array(1 / copies) @ routed.paths.matrix @ columns
    message = np.minimum(
        workload.message[routed.task] / routed.parts, workload.size[routed.task] * routed.share
    )
    folded = (
        np.searchsorted(routes.task, routed.task),
        use,
        routed.share,
        copies,
        message,
        routed.paths.delay,
    )
    return _Streams(
        *(
            vstack([a, b], format="csr") if isinstance(a, csr_array) else np.concatenate([a, b])
            for a, b in zip(single, folded, strict=True)
        )
    )


def repeated_packets(unnoticed: FloatArray, packets: FloatArray) -> FloatArray:
    """What go-back-N sends again for one loss, on average over where in a message of ``packets`` it falls."""
    most = np.minimum(unnoticed, packets)
    return most - most * (most - 1) / (2 * packets)


class _Repair:
    """What recovery costs each stream."""

    def __init__(
        self,
        routes: Routes,
        workload: Workload,
        streams: _Streams,
        exposure: FloatArray,
        row_rate: FloatArray,
    ) -> None:
        if -exposure.max() < LEAST_LOG_DELIVERY:
            raise ScenarioError("almost no packet gets through these lossy cables. Lower 'loss'.", "failures")
        task, self.exposure, self.copies = routes.task[streams.row], exposure, streams.copies
        self.chance, self.odds = -np.expm1(-exposure), np.expm1(exposure)

        def given(figure: Callable) -> FloatArray:
            return workload.by_transport(task, figure)

        self.on_wire = given(lambda transport: transport.wire_bytes(streams.message) / streams.message)
        self.packets = given(lambda transport: np.ceil(streams.message / transport.payload))
        self.payload = streams.message / self.packets
        self.n_messages = routes.size[streams.row] * streams.share / streams.message
        self.goes_back = given(lambda transport: transport.recovery == "go-back-n") > 0
        self.round_exposure = exposure * (1 + given(lambda transport: transport.ack is not None))
        """That of a packet and its ACK together."""
        self.halves = given(lambda transport: transport.congestion.halves_on_loss) > 0
        seconds_per_byte = routes.links_per_column / np.where(routes.capacity > 0, routes.capacity, np.inf)
        self.round_trip = 2 * streams.delay + streams.use @ seconds_per_byte * self.payload * self.on_wire
        self.window = given(lambda transport: (transport.window or np.inf) / transport.payload)
        self.on_link = (streams.use * seconds_per_byte).max(axis=1).toarray().ravel() * self.payload
        """A packet's time on its slowest link."""
        self.timeout = given(lambda transport: transport.resend_timeout(self.round_trip))
        self.spacing = self.payload / (row_rate[streams.row] * streams.share)
        """The time from one packet to the next."""
        self.unnoticed = self.round_trip / self.spacing + PACKETS_TO_NOTICE
        """The packets for which there is time before the sender knows of a loss."""

    def _wasted(self) -> FloatArray:
        return repeated_packets(self.unnoticed, self.packets)

    def resent(self) -> FloatArray:
        """The bytes sent again per byte."""
        return self.odds * np.where(self.goes_back, self._wasted(), 1)

    def window_used(self) -> FloatArray:
        """``resent`` as a window feels it. A sender that waits for its window sends it in one burst, and goes
        back with a whole new one, so the packets before the lost one cost only their time on the wire."""
        hazard = np.maximum(self.exposure * np.minimum(self.window, self.packets), 1e-6)
        before = (1 - hazard * np.exp(-hazard) / -np.expm1(-hazard)) / self.exposure
        bursts = self.goes_back & (self.window < self.packets) & (self.unnoticed > WINDOW_BOUND * self.window)
        spared = bursts * np.minimum(before, self.window / 2) * np.maximum(1 - self.on_link / self.spacing, 0)
        return np.maximum(self.resent() - self.odds * spared, self.odds)

    def idle(self) -> FloatArray:
        """The time per message for which the sender has nothing to send, since it does not yet know of a loss."""
        go_back = self.odds * (self.packets - 1) * (self.unnoticed - self._wasted())
        # Under selective repeat only the latest loss counts, by how near the end it fell.
        last = np.minimum(self.unnoticed, self.packets - 1)
        hazard = np.maximum(self.exposure * last, 1e-300)
        some = -np.expm1(-hazard)
        selective = (self.unnoticed - last) * some + last * np.maximum(1 - some / hazard, 0)
        return self.spacing * np.where(self.goes_back, go_back, selective)

    def timeouts(self, rng: np.random.Generator) -> FloatArray:
        """The times that a sender hears nothing at a message's end; of many streams, the unluckiest's.

        The last packet or its ACK is lost, or an earlier packet is lost and so is the answer to each one after it.
        """
        from scipy.stats import nbinom

        unanswered = -np.expm1(-self.round_exposure)
        each = np.expm1(self.round_exposure) * (1 + self.odds * (1 - unanswered ** (self.packets - 1)))
        mean = self.n_messages * each
        drawn = mean < MOST_DRAWN
        unlucky = -np.expm1(np.log1p(-rng.random(mean.size)) / self.copies)
        drawn &= unlucky < -np.expm1(-np.log1p(each) * self.n_messages)
        count = np.where(mean < MOST_DRAWN, 0.0, mean)
        count[drawn] = nbinom.isf(unlucky[drawn], self.n_messages[drawn], 1 / (1 + each[drawn]))
        return count

    @property
    def _halved_window(self) -> FloatArray:
        return HALVING_WINDOW / np.sqrt(self.chance)

    def halving_rate(self) -> FloatArray:
        """The rate of a sender that halves its window at each loss."""
        return self.payload * self._halved_window / self.round_trip

    def stalls(self) -> FloatArray:
        """The timeouts in each message of such a sender: after a loss, the rest of its window goes unanswered."""
        silent = (-np.expm1(-self.round_exposure)) ** (self._halved_window - 1)
        return self.halves * self.packets * self.odds * silent


def _on_resources(routes: Routes, row: IntArray, resent: FloatArray) -> csr_array:
    """What is sent again also takes its part of a window or a PCIe lane, at the rate of a row's worst stream."""
    most = np.zeros(routes.n_rows)
    np.maximum.at(most, row, resent)
    return diags_array(most) @ routes.matrix @ diags_array((routes.links_per_column == 0).astype(float))


def _with_halving(routes: Routes, streams: _Streams, repair: _Repair) -> Routes:
    """Limit the rows whose congestion control takes a loss for congestion."""
    rate = repair.halving_rate() / streams.share
    limit = np.full(routes.n_rows, np.inf)
    np.minimum.at(limit, streams.row[repair.halves], rate[repair.halves])
    rows = np.flatnonzero(limit < routes.lone_rate)
    own = csr_array((np.ones(rows.size), (rows, np.arange(rows.size))), (routes.n_rows, rows.size))
    return routes.with_resource("loss window", own, limit[rows])
