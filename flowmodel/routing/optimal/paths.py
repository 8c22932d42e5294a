"""From a demand to its optimal paths, one phase of the run at a time."""

from dataclasses import replace

import numpy as np

from flowmodel.allocation.symmetry import colours
from flowmodel.arrays import FloatArray, IntArray, share
from flowmodel.errors import TooLargeError
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.routing.optimal.generation import ALTERNATIVES, Commodities, Limits, Search
from flowmodel.routing.optimal.network import network_of
from flowmodel.routing.optimal.pricing import cheapest_ways
from flowmodel.routing.policy import Demand, Pairs, Paths, access_paths, in_columns, stacked, unreachable
from flowmodel.seeds import mix

MOST_PHASES = 32
"""With more phases that differ than this, the whole run's bytes are routed as one."""


class Router:
    """A demand on the lumped graph. Its rows are the streams and then the groups."""

    def __init__(self, fabric: Fabric, demand: Demand, limits: Limits) -> None:
        self.fabric, self.demand, self.limits = fabric, demand, limits
        self.network, terminals, self.column = network_of(fabric, demand)
        self._require(int((demand.places(terminals.source) ** 2).sum()))
        pairs = demand.pairs(terminals.source)
        self.pairs = pairs.take(terminals.source[pairs.src] != terminals.sink[pairs.dst])
        n_nodes = self.network.starts.size
        ends = terminals.source[self.pairs.src] * n_nodes + terminals.sink[self.pairs.dst]
        ends, self.commodity = np.unique(ends, return_inverse=True)
        self._require(ends.size)
        self.source, self.sink = np.divmod(ends, n_nodes)
        self.forced = access_paths(fabric, demand, terminals.uplink)
        self.size = np.maximum(demand.row_size, 1.0)
        self.shortest = self._shortest()

    def optimal_paths(self, gap: float) -> Paths:
        phase, pinned_phase, notes = self._phases()
        flows, slot, n_slots = [self.shortest], self.commodity.copy(), self.sink.size
        for number in np.unique(phase[self.pairs.row]):
            chosen = np.flatnonzero(phase[self.pairs.row] == number)
            used, which = np.unique(self.commodity[chosen], return_inverse=True)
            size = np.bincount(which, self.size[self.pairs.row[chosen]] * self.pairs.streams[chosen])
            load = (self.size * (phase == number)) @ self.forced.matrix
            if self.demand.pinned is not None:
                load += (pinned_phase == number) @ self.demand.pinned[1]
            flows.append(self._route(used, size, load, gap))
            slot[chosen], n_slots = n_slots + which, n_slots + used.size
        return replace(self._paths(stacked(flows), slot), assumptions=notes)

    def _route(self, used: IntArray, size: FloatArray, load: FloatArray, gap: float) -> Paths:
        """The best flows for these commodities, beside a ``load`` on the links that leaves no choice."""
        capacity = self.fabric.capacity
        seconds = np.bincount(self.column, share(load, capacity))
        shortest = self.shortest.take(used)
        pairs = Commodities(self.source[used], self.sink[used], size)
        search = Search(self.network, pairs, shortest, seconds[self.network.column], seconds.max())
        search.close(gap, self.limits)
        return search.flows()

    def _require(self, n_pairs: int) -> None:
        n_edges, limit = self.network.tail.size, self.limits.pairs_by_edges
        if n_pairs * n_edges > limit:
            raise TooLargeError(
                f"the optimal routing has {n_pairs:,} pairs of switches to route over {n_edges:,} links, and the "
                f"limit on their product is {limit:,.0f}. {ALTERNATIVES}.",
                "routing",
            )

    def _shortest(self) -> Paths:
        cheapest, cost = cheapest_ways(self.network, np.ones(self.network.tail.size), self.source, self.sink)
        if np.isinf(cost).any():
            pair = np.isinf(cost)[self.commodity].argmax()
            raise unreachable(self.fabric, self.pairs.src[pair], self.pairs.dst[pair])
        return cheapest

    def _paths(self, flows: Paths, slot: IntArray) -> Paths:
        """The rows of the demand, when each of its pairs follows the flow in its ``slot``."""
        pairs, width = self.pairs, int(self.column.max()) + 1
        inner = flows.mixed(pairs.row, pairs.streams, self.size.size, slot)
        matrix = in_columns(inner.matrix, self.network.column, width)
        matrix += in_columns(self.forced.matrix, self.column, width)
        return Paths(matrix, inner.delay + self.forced.delay, self.column)

    def _phases(self) -> tuple[IntArray, IntArray, tuple[Note, ...]]:
        """The phase of each row, and of each pinned task. Phases with the same traffic get the same number."""
        demand, n_rows = self.demand, self.size.size
        pinned = np.empty(0, int) if demand.pinned is None else demand.pinned[0]
        phase, notes = np.zeros(n_rows + pinned.size, int), []
        if demand.pilot is not None:
            start, finish = demand.pilot(self._paths(self.shortest, self.commodity))
            tasks = np.concatenate([demand.row_task, pinned])
            phase = phases(start[tasks], finish[tasks])
            if not pinned.size:
                phase = _alike(phase, self.pairs, self.size)[phase]
            if np.unique(phase).size > MOST_PHASES:
                phase[:] = 0
                notes.append(
                    Note(
                        "phases-merged",
                        f"The run has over {MOST_PHASES} different phases, so they were routed as one.",
                        about="routing",
                    )
                )
            notes.append(
                Note(
                    "optimal-for-totals",
                    "The routing is optimal for the total bytes of transfers that overlap, not for their order.",
                    about="routing",
                )
            )
        return phase[:n_rows], phase[n_rows:], tuple(notes)


def phases(start: FloatArray, finish: FloatArray) -> IntArray:
    """Each interval's phase. A new one opens whenever all earlier intervals have ended.

    >>> phases(np.array([0.0, 1.0, 3.0]), np.array([2.0, 3.0, 4.0])).tolist()
    [0, 0, 1]
    """
    order = np.argsort(start, kind="stable")
    ended = np.maximum.accumulate(finish[order])
    phase = np.zeros(start.size, int)
    phase[order[1:]] = np.cumsum(start[order[1:]] >= ended[:-1] * (1 - 1e-12))
    return phase


def _alike(phase: IntArray, pairs: Pairs, size: FloatArray) -> IntArray:
    """A number for each phase that is the same where the traffic is."""
    signature = np.zeros(phase.max() + 1, np.uint64)
    np.add.at(
        signature, phase[pairs.row], mix(pairs.src, pairs.dst, colours(size[pairs.row] * pairs.streams))
    )
    return np.unique(signature, return_inverse=True)[1]
