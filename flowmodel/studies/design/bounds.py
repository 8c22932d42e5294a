"""A cheap lower bound on a workload's time on any fabric, from one run on a perfect one.

On one switch that never blocks, each task has a head, its start, and a tail, the longest chain that waits for
it. No real fabric is taken to shorten either. The bytes that must cross a cut, of the tasks with a head of at
least h and a tail of at least q, then cannot take less than h + bytes / capacity + q.

Hashed connections fall on a tier's links as balls fall in bins. Among many links, one is all but sure to get
several times the mean, and the same argument then applies to that link.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from flowmodel.arrays import FloatArray, IntArray, components
from flowmodel.fabric.graph import Fabric
from flowmodel.results.run import Run
from flowmodel.workload.timing import tails_of

STEPS = 48
"""The heads, and the tails, that are tried."""
BUSIEST = 16
"""The cuts of each tier that are tried."""
PERIODS = 32
"""The parts of a run, within each of which a guess takes all traffic to be at once."""
SURE = 7.0
"""The bound takes a load that so many links are expected to reach. None does once in exp(7), or 1,100, seeds."""


class Cuts(NamedTuple):
    """Sets of servers, and the capacity of the cables that leave each."""

    of_server: IntArray
    capacity: FloatArray
    links: int
    """Those that leave any of the sets."""
    ways: int
    """The fewest of them that leave one switch."""


def cuts_of(fabric: Fabric) -> list[Cuts]:
    """For each tier of cables but the last, the parts that it and the tiers before it hold together."""
    network = fabric.network
    nics = fabric.servers.nic if fabric.servers else np.arange(network.n_endpoints)[:, None]
    found = []
    for tier in range(len(network.tiers) - 1):
        inner = np.flatnonzero(network.tier[::2] <= tier) * 2
        a = np.concatenate([network.tail[inner], nics.ravel()])
        b = np.concatenate([network.head[inner], nics[:, 0].repeat(nics.shape[1])])
        part = components(network.n_nodes, a, b)
        leaving = network.capacity * (part[network.tail] != part[network.head])
        if leaving.any():
            of_server, capacity = part[nics[:, 0]], np.bincount(part[network.tail], leaving, part.max() + 1)
            ways = np.bincount(network.tail[(leaving > 0) & np.isin(part[network.tail], of_server)])
            found.append(
                Cuts(of_server, capacity, int(ways.sum()), int(ways[ways > 0].min(initial=ways.sum())))
            )
    return found


class Relaxation:
    """What a run on the perfect fabric says of every other."""

    def __init__(self, run: Run) -> None:
        workload, servers = run.workload, run.fabric.servers
        self.floor = run.makespan
        server_of, streams = servers.server_of if servers else np.asarray, workload.streams
        counted = workload.size * ~workload.background
        # A multicast tree may cross a cut once for many streams, so it is left out.
        crossing = np.flatnonzero((server_of(streams.src) != server_of(streams.dst)) & (streams.tree < 0))
        task, size = streams.task[crossing], counted[streams.task[crossing]] * streams.share[crossing]
        weight = np.bincount(task, size, workload.n_tasks).astype(float)
        self._groups = [
            (pairs.task, server_of(pairs.members), counted[pairs.task] * pairs.share)
            for pairs in workload.all_pairs
        ]
        for group, members, each in self._groups:
            weight[group] += each * members.size**2
        self._tails, self._duration = tails_of(workload), run.finish - run.start
        tail = self._tails(self._duration)
        (heads, early), (tails, late) = _steps(run.start, weight), _steps(tail, weight)
        self._around, self._cell = heads[:, None] + tails, early * tails.size + late
        ends = server_of(streams.src[crossing]), server_of(streams.dst[crossing])
        pairs, pair = np.unique(ends[0].astype(np.int64) * run.fabric.n_nodes + ends[1], return_inverse=True)
        self._ends = np.divmod(pairs, run.fabric.n_nodes)
        _, first, connection = np.unique(streams.key[crossing], return_index=True, return_inverse=True)
        sent = csr_array((size, (connection, self._cell[task])), (first.size, self._around.size))
        of_pair = csr_array(
            (np.ones(first.size), (pair[first], np.arange(first.size))), (pairs.size, first.size)
        )
        self._bytes = csr_array((size, (pair, self._cell[task])), (pairs.size, self._around.size))
        """Pairs of servers by cells. A cell is a head and a tail."""
        self._squares, self._connections = of_pair @ sent.power(2), of_pair.sum(axis=1)
        self._sends = csr_array((np.ones(task.size, bool), (task, pair)), (workload.n_tasks, pairs.size))
        self._nic = float(np.median(run.fabric.network.capacity))
        self._nics = servers.nics if servers else 1
        self._drain = np.zeros(workload.n_tasks)
        np.maximum.at(self._drain, task, size / self._nic)
        self._period = ((run.start + run.finish) / 2 / (self.floor or 1) * (PERIODS - 0.5)).astype(int)
        active = csr_array((np.ones(task.size), (connection, self._period[task])), (first.size, PERIODS))
        self._active = of_pair @ (active > 0)
        self._chain = float((tail + self._duration).max())

    def guess(self, cuts: list[Cuts], splits: int | None) -> float:
        """Roughly what the cuts add to the time, if the NICs that send across one at about the same time share it.

        This is no bound. It puts fabrics in order, and a search scales it to the runs that it has.
        """
        slowdown = np.ones(self._drain.size)
        for cut in cuts:
            source, size = cut.of_server[self._ends[0]], cut.capacity.size
            out = source != cut.of_server[self._ends[1]]
            nics = np.bincount(cut.of_server, minlength=size) * self._nics
            active = csr_array((out * 1.0, (source, np.arange(out.size))), (size, out.size)) @ self._active
            senders = np.minimum(active.toarray(), nics[:, None])
            link = cut.capacity[nics > 0].sum() / cut.links
            links = np.maximum(cut.capacity @ (senders > 0) / link, 1)
            balls = senders.sum(axis=0) / links * (splits or 1)
            if splits:
                balls = np.maximum(fullest_bin(balls, cut.ways, np.maximum(links, 2 * SURE)), balls)
            load = balls / (splits or 1) * self._nic / link
            slowdown = np.maximum(slowdown, load[self._period] * (self._sends @ out))
        duration = self._duration + self._drain * (slowdown - 1)
        return float((self._tails(duration) + duration).max()) - self._chain

    def least_time(self, cuts: list[Cuts]) -> float:
        return max([self.floor, *(self._through(cut, side) for cut in cuts for side in (0, 1))])

    def least_hashed_time(self, cuts: list[Cuts], splits: int) -> float:
        """The bound from collisions, if each connection is hashed in ``splits`` equal parts."""
        return max([self.floor, *(self._on_the_fullest_link(cut, splits) for cut in cuts)])

    def _through(self, cuts: Cuts, side: int) -> float:
        """The bound from what leaves each set, or from what enters it."""
        ends, n_parts = [cuts.of_server[end] for end in self._ends], cuts.capacity.size
        out = np.flatnonzero(ends[0] != ends[1])
        size = csr_array((np.ones(out.size), (ends[side][out], out)), (n_parts, ends[0].size)) @ self._bytes
        if self._groups:
            entries = []
            for task, members, each in self._groups:
                parts, inside = np.unique(cuts.of_server[members], return_counts=True)
                entries.append(
                    (parts, np.full(parts.size, self._cell[task]), each * inside * (members.size - inside))
                )
            part, cell, amount = map(np.concatenate, zip(*entries, strict=True))
            size = size + csr_array((amount, (part, cell)), size.shape)
        slowness = np.divide(1, cuts.capacity, out=np.zeros(n_parts), where=cuts.capacity > 0)
        busiest = np.argsort(size.sum(axis=1) * slowness)[-BUSIEST:]
        return self._longest(self._within(size[busiest].toarray() * slowness[busiest, None]))

    def _on_the_fullest_link(self, cuts: Cuts, splits: int) -> float:
        out = cuts.of_server[self._ends[0]] != cuts.of_server[self._ends[1]]
        if not out.any() or cuts.links <= 2 * SURE or cuts.ways < 2:
            return 0.0
        size, squares = (self._within(out @ each) for each in (self._bytes, self._squares))
        # Unequal connections load a link as unevenly as fewer equal ones would.
        balls = np.divide(size**2, squares, out=np.ones_like(size), where=squares > 0)
        balls = np.minimum(balls, out @ self._connections) * splits
        most = fullest_bin(balls / cuts.links, cuts.ways, cuts.links)
        link = cuts.capacity[np.unique(cuts.of_server)].sum() / cuts.links
        return self._longest(most * size / balls / link)

    def _within(self, by_cell: FloatArray) -> FloatArray:
        """For each head and tail, the sum over the cells whose own are no less."""
        grid = by_cell.reshape(-1, *self._around.shape)
        return grid[:, ::-1, ::-1].cumsum(axis=1).cumsum(axis=2)[:, ::-1, ::-1]

    def _longest(self, seconds: FloatArray) -> float:
        return float(np.where(seconds > 0, seconds + self._around, 0).max())


def fullest_bin(mean: FloatArray, ways: int, bins: FloatArray | int) -> FloatArray:
    """The balls that one of ``bins`` is all but sure to get, if each ball picks among ``ways`` of them.

    It is a binomial quantile by Cornish and Fisher's expansion, less one ball for its error.
    """
    z, chance = -ndtri(SURE / bins), 1 / ways
    quantile = mean + z * np.sqrt(mean * (1 - chance)) + (z**2 - 1) / 6 * (1 - 2 * chance)
    return np.clip(np.minimum(quantile - 1, mean * ways), 0, None)


def _steps(times: FloatArray, weight: FloatArray) -> tuple[FloatArray, IntArray]:
    """Times that split the bytes evenly, and for each task the last of them that is not after its own."""
    chosen = np.zeros(1)
    if weight.any():
        quantiles = np.quantile(
            times[weight > 0], np.linspace(0, 1, STEPS), weights=weight[weight > 0], method="inverted_cdf"
        )
        chosen = np.unique([0, *quantiles * (1 - 1e-9)])
    return chosen, np.searchsorted(chosen, times, side="right") - 1
