"""How much faster or slower other hashes would make a run, found without routing it again.

Transfers of one job and one shape are a *wave*. At the busiest moment of its slowest transfer, the streams on a
switch's uplinks, or on the links that come down to it, are thrown among those links anew. A link's count is then
binomial, and the wave goes at the pace of the fullest link that it crosses.
"""

import zlib
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import FloatArray, IntArray, spans
from flowmodel.results.jobs import job_of_tasks
from flowmodel.results.run import Run
from flowmodel.routing.policies.d_mod_k import DModK
from flowmodel.routing.policies.ecmp import Ecmp
from flowmodel.routing.policies.flowlet import Flowlet
from flowmodel.routing.policy import Demand, Policy
from flowmodel.routing.servers import route_with_servers
from flowmodel.seeds import generator, mix

QUANTILES = (0.1, 0.9)
MOST_WAVES = 4
"""Only so many are worked out, those on the critical path first. The others get their mean width."""
PROBED_STREAMS = 24
"""Where the graph alone does not say whether streams have a choice, so many are routed under two keys."""
MOST_CLASSES, GRID_POINTS = 48, 32
"""The sets of like links, and the loads, at which the distribution of the fullest link is evaluated."""


class Luck(NamedTuple):
    """The factors on each task's sending time with good and with bad hashes."""

    good: FloatArray
    bad: FloatArray
    draw: str
    """The same for two runs whose streams hash alike."""


class Links(NamedTuple):
    """Links that each carry a binomial number of equal streams."""

    mean: FloatArray
    variance: FloatArray
    seconds: FloatArray
    """What each stream takes of the link."""
    fixed: FloatArray
    """The seconds that pinned flows take."""
    own: FloatArray
    """The share of its streams that belong to the wave."""


def hash_luck(run: Run, policy: Policy, sending: FloatArray) -> Luck | None:
    """None if nothing is left to a hash. ``sending`` is the time for which each task sent bytes."""
    if not policy.hashes or isinstance(policy, DModK) or run.workload.pinned.task.size >= run.transfers.size:
        return None
    hashing = _Hashing(run, policy)
    rows = hashing.hashed_rows(sending)
    if not rows.size:
        return None
    task, workload = run.routes.task[rows], run.workload
    message = workload.message[np.where(workload.paths_from[task] < 0, task, workload.paths_from[task])]
    shape = np.where(workload.is_flow[task], 0, 1 + np.frexp(message)[1].clip(0))
    code = job_of_tasks(workload)[1][task] * 128 + shape
    wave = (np.cumsum(np.bincount(code) > 0) - 1)[code]
    weight = sending[task] * 1e-9 / np.bincount(wave)[wave]
    is_critical = np.zeros(workload.n_tasks, bool)
    is_critical[run.critical_path] = True
    weight += sending[task] * is_critical[task]
    chosen = np.argsort(-np.bincount(wave, weight), kind="stable")[:MOST_WAVES]
    found = np.array(
        [hashing.factors(rows[own], rows[(weight * own).argmax()]) for own in wave == chosen[:, None]]
    )
    width = np.sqrt(found[:, 1] / found[:, 0]).mean()
    factors = np.tile([1 / width, width], (wave.max() + 1, 1))
    factors[chosen] = found
    good, bad = np.ones((2, workload.n_tasks))
    good[task], bad[task] = factors[wave].T
    return Luck(good, bad, _draw(run, policy))


class _Hashing:
    """The links among which hashes choose."""

    def __init__(self, run: Run, policy: Policy) -> None:
        self.run, self.policy, self.routes, network = run, policy, run.routes, run.fabric.network
        slope, column = network.wiring.slope, run.routes.column[: network.n_links]
        node = np.where(slope < 0, network.head, network.tail)
        usable = network.alive & (run.routes.links_per_column == 1)[column]
        if isinstance(policy, Ecmp) and policy.polarised:
            # Above the leaves a switch has no choice left, so only the links in use share a tier's streams.
            above = network.level[node] >= 2
            node, usable = node * ~above, usable & ~(above & (run.routes.busy[column] == 0))
        peers = (node * 2 + (slope < 0)) * len(network.tiers) + network.tier
        count = np.bincount(peers[usable], minlength=2 * len(network.tiers) * network.n_nodes)
        links, groups = np.flatnonzero(usable & (count > 1)[peers]), np.flatnonzero(count > 1)
        self.links, self.column, self.width = links, column[links], count[groups]
        count[groups] = np.arange(groups.size)
        self.group = count[peers[links]]
        """Links of one group leave one switch upward or sideways, or come down to one. It has ``width`` of them."""
        self.at_endpoint = ~network.between_switches[links]
        self.is_plain = isinstance(policy, Ecmp | Flowlet) and bool(slope[links].all())
        self.is_free = np.ones(run.workload.n_tasks, bool)
        self.is_free[run.workload.pinned.task] = False

    def hashed_rows(self, sending: FloatArray) -> IntArray:
        routes, is_hashed = self.routes, np.zeros(self.routes.capacity.size)
        is_hashed[self.column] = 1
        if not self.links.size:
            return self.links
        sends = (self.is_free & (sending > 0))[routes.task] & (routes.size > 0)
        return np.flatnonzero(sends & (routes.matrix @ is_hashed > 0))

    @cached_property
    def moving(self) -> FloatArray:
        """For each link, the share of its streams that another key would throw anew."""
        if self.is_plain:
            return np.ones(self.links.size)
        fabric, rng = self.run.fabric, generator(0, "probed streams")
        workload, streams = self.run.workload, self.run.workload.streams
        pairs = [np.column_stack([streams.src, streams.dst])[self.is_free[streams.task]]]
        pairs += [
            rng.choice(each.members, (PROBED_STREAMS, 2)) for each in workload.all_pairs[:PROBED_STREAMS]
        ]
        src, dst = np.concatenate(pairs).T
        some = np.flatnonzero(src != dst)
        some = np.tile(some[rng.integers(some.size, size=PROBED_STREAMS)], 2)
        demand = Demand.between(src[some], dst[some], mix(np.arange(some.size)))
        routed = route_with_servers(fabric, self.policy, demand)
        paths = routed.per_link()
        stream = np.arange(some.size).repeat(np.diff(paths.indptr))
        sign = np.where(stream < PROBED_STREAMS, 1, -1)
        cells, cell = np.unique(stream % PROBED_STREAMS * fabric.n_links + paths.indices, return_inverse=True)
        tier = fabric.tier[cells % fabric.n_links]
        moved, used = (
            np.bincount(tier, abs(np.bincount(cell, each)), len(fabric.tiers))
            for each in (sign * paths.data, paths.data)
        )
        share = np.divide(moved, used, out=np.zeros(used.size), where=used > 0)
        return np.minimum(share[fabric.tier[self.links]] / (1 - 1 / self.width[self.group]), 1)

    def factors(self, wave: IntArray, slowest: int) -> FloatArray:
        """The quantiles of a wave's time over other hashes, as multiples of its time under these."""
        routes, workload = self.routes, self.run.workload
        (rows, part), task = self._beside(slowest), routes.task[slowest]
        moving, ports = self.moving, 1.0
        if self.at_endpoint.any() and (workload.streams.via[workload.streams.task == task] >= 0).any():
            # NCCL opens a queue pair on every port of a NIC, so no hash chooses among those.
            moving, ports = moving * ~self.at_endpoint, self.width[self.group[self.at_endpoint]].max()
        tasks = routes.task[rows]
        message = np.maximum(workload.message[tasks] / self.policy.queue_pairs, 1)
        growth = workload.by_transport(tasks, lambda transport: transport.wire_bytes(message)) / message
        stream = part * routes.size[rows] / routes.weight[rows]
        most = routes.size[slowest] / routes.weight[slowest]
        # Under fair shares, no stream takes more of a link from the slowest than that one sends itself.
        size = part * routes.size[rows] * np.minimum(1, most / stream)
        in_wave = np.zeros(routes.n_rows, bool)
        in_wave[wave] = True
        free = size * self.is_free[tasks]
        by_stream = free * np.minimum(stream, most) * growth / ports
        load, hashed, squares, own = self._loads(
            rows, (size, free, by_stream, free * in_wave[rows] * (stream >= most / 2))
        )
        seconds = np.divide(load, routes.capacity, out=np.zeros(load.size), where=own > 0)
        now = seconds.max()
        seconds[self.column[moving > 0]] = 0
        hashed = hashed[self.column]
        total, squares, own = (
            np.bincount(self.group, each) for each in (hashed, squares[self.column], own[self.column])
        )
        figures = routes.capacity[self.column], moving, (1 - moving) * hashed, load[self.column] - hashed
        count = self._alike(figures)
        at = np.flatnonzero((count > 0) & (own > 0)[self.group] & (moving > 0))
        if not at.size:
            return np.ones(2)
        group, (capacity, moving, kept, fixed) = self.group[at], (each[at] for each in figures)
        unit, chance = squares[group] / total[group], 1 / self.width[group]
        kept, thrown = kept / unit, moving * chance * total[group] / unit
        variance = kept * moving + thrown * (1 - chance)
        links = Links(kept + thrown, variance, unit / capacity, fixed / capacity, own[group] / total[group])
        return np.maximum(fullest(links, count[at]), seconds.max()) / now

    def _alike(self, figures: tuple[FloatArray, ...]) -> IntArray:
        """How many links each stands for. A group's first stands for all that have the same figures."""
        place, first = np.arange(self.group.size), np.full(self.width.size, self.group.size)
        np.minimum.at(first, self.group, place)
        first, is_alike = first[self.group], np.ones(place.size, bool)
        for each in figures:
            if each.min() < each.max():
                is_alike &= each == each[first]
        return np.bincount(np.where(is_alike, first, place), minlength=place.size)

    def _beside(self, row: int) -> tuple[IntArray, FloatArray]:
        """The rows that may meet this one, and the part of each that is sent meanwhile.

        Folded tasks follow each other over the same paths, so only those of its busiest moment count.
        """
        routes = self.routes
        start, finish = self.run.start[routes.task], self.run.finish[routes.task]
        rows = np.flatnonzero((start < finish[row]) & (finish > start[row]) & (routes.size > 0))
        began, ended = np.maximum(start[rows], start[row]), finish[rows]
        if self.run.workload.is_flow[routes.task[row]]:
            return rows, (ended - began) / (ended - start[rows])
        moments = np.sort(began)
        moment = moments[(np.arange(rows.size) - np.searchsorted(np.sort(ended), moments, "right")).argmax()]
        rows = rows[(began <= moment) & (ended > moment)]
        return rows, np.ones(rows.size)

    def _loads(self, rows: IntArray, weights: tuple[FloatArray, ...]) -> list[FloatArray]:
        """What these rows put on each column, under each set of weights. Those are often the same."""
        matrix = self.routes.matrix
        lengths = np.diff(matrix.indptr)[rows]
        entries = slice(None) if rows.size == self.routes.n_rows else spans(matrix.indptr[rows], lengths)
        columns, shares = matrix.indices[entries], matrix.data[entries]
        first, *others = weights

        def load(each: FloatArray) -> FloatArray:
            return np.bincount(columns, shares * each.repeat(lengths), matrix.shape[1])

        whole = load(first)
        return [whole, *(whole if (each == first).all() else load(each) for each in others)]


def fullest(links: Links, copies: IntArray | None = None) -> FloatArray:
    """``QUANTILES`` of the seconds that the fullest link needs, of those that carry a stream of the wave.

    Each link stands for so many ``copies``, or else for one.
    """
    from scipy.special import betainc

    mean, variance, seconds, fixed, own = links
    longest = seconds.max()
    steps = np.rint([8 * np.sqrt(mean), 100 * np.log(longest / seconds), 4 * fixed / longest, 8 * own])
    _, first, like = np.unique(np.array([2.0**32, 2.0**20, 2.0**4, 1.0]) @ steps, True, True)
    count = np.bincount(like, copies)
    danger = fixed[first] + seconds[first] * (mean[first] + 3 * np.sqrt(variance[first]) + 1)
    order = np.argsort(-danger, kind="stable")[:MOST_CLASSES]
    mean, variance, seconds, fixed, own = (each[first[order], None] for each in links)
    deviation = np.sqrt(variance[0, 0])
    counts = max(1, np.floor(mean[0, 0] - 2 * deviation)) + np.arange(GRID_POINTS) * np.ceil(deviation / 4)
    grid = np.sort(np.append(fixed[0] + seconds[0] * counts, (fixed + seconds).min()))
    fits = np.maximum(np.floor((grid - fixed) / seconds + 1e-6), 0)
    chance = 1 - variance / mean
    more = mean / chance - fits
    over = betainc(fits + 1, np.maximum(more, 1e-9), chance) * (more > 1e-6)
    over *= 1 - (1 - own.clip(max=1)) ** (fits + 1)  # one of those streams must be the wave's
    below = np.prod((1 - over) ** count[order, None], axis=0)
    return grid[np.searchsorted(below, QUANTILES).clip(max=grid.size - 1)]


def _draw(run: Run, policy: Policy) -> str:
    """A digest of the graph, the policy and the streams, which does not change if the same streams send more."""
    network, streams = run.fabric.network, run.workload.streams
    keys = streams.key + (streams.src * network.n_nodes + streams.dst).astype(np.uint64)
    ends = (int(keys.min()), int(keys.max())) if keys.size else ()
    pairs = {(each.salt, zlib.crc32(each.members.tobytes())) for each in run.workload.all_pairs}
    graph = zlib.crc32(np.where(network.alive, network.head, -1).tobytes())
    return f"{zlib.crc32(repr((policy, ends, sorted(pairs))).encode(), graph):08x}"
