"""Time series and totals, in memory that does not grow with the length of the run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import AnyArray, FloatArray, IntArray, record, table
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.interface import MOST_STREAMS, LinkTotals, Traces
from flowmodel.engines.ode.network import Network

BINS = 256
TRACED_LINKS = 128
TRACED_TASKS = 64
CANDIDATES = 2048
"""The busiest links that are watched. The traces keep those of them that queued or paused most."""
MOST_SAMPLES = 4 * BINS + 1
SAMPLED = record(count="i8", spacing="f8", due="f8")


class Watched(NamedTuple):
    links: IntArray
    streams: IntArray
    tasks: IntArray
    """That of each stream."""
    spacing: float


def watched(network: Network, load: FloatArray) -> Watched:
    """What is worth a time series. ``load`` is the time for which each link will be busy."""
    links, task = np.unique(network.queues["link"]), network.rows["task"]
    links = links[load[links] > 0]
    moved, counts = np.bincount(task, network.wire), np.bincount(task)
    tasks = np.argsort(-moved * (counts <= MOST_STREAMS), kind="stable")[:TRACED_TASKS]
    rows = np.flatnonzero(np.isin(task, tasks) & (counts[task] <= MOST_STREAMS))
    busiest = np.sort(links[np.argsort(-load[links], kind="stable")[:CANDIDATES]])
    return Watched(busiest, rows, task[rows], max(load.max(initial=0.0) / BINS, 1e-9))


class Samples(NamedTuple):
    tally: AnyArray
    """One record."""
    queues: IntArray
    rows: IntArray
    times: FloatArray
    totals: FloatArray
    """At each of those, the area, marks and pauses of ``queues``, and then what ``rows`` have delivered."""


@kernel
def sample(samples: Samples, queues: AnyArray, rows: AnyArray, now: float) -> None:
    tally, chosen, n = samples.tally[0], samples.queues, samples.queues.size
    totals, samples.times[tally.count] = samples.totals[tally.count], now
    for at in range(n):
        queue = queues[chosen[at]]
        totals[at], totals[n + at], totals[2 * n + at] = queue.area, queue.marks, queue.paused
    for at, number in enumerate(samples.rows):
        totals[3 * n + at] = rows[number].delivered
    tally.count, tally.due = tally.count + 1, now + tally.spacing


class Recorder:
    """Samples running totals, and thins the samples by half whenever there are too many."""

    def __init__(self, network: Network, watch: Watched, payload: FloatArray, now: float) -> None:
        """``payload`` is that of all of each row's messages."""
        self._network, self.watch = network, watch
        queues = np.flatnonzero(np.isin(network.queues["link"], watch.links))
        rows = np.flatnonzero(np.isin(network.rows["stream"], watch.streams))
        self._useful = payload[rows] / np.maximum(network.wire[rows], 1e-30)
        tally, totals = table(SAMPLED, 1, spacing=watch.spacing), np.empty((0, 3 * queues.size + rows.size))
        self.samples = Samples(tally, queues, rows, np.empty(0), totals)
        self.sample(now)

    def sample(self, now: float) -> None:
        self.make_room()
        sample(self.samples, self._network.queues, self._network.rows, now)

    def make_room(self) -> None:
        """For one more sample."""
        tally, _, _, times, totals = self.samples
        if (count := tally["count"][0]) == MOST_SAMPLES:
            spacing = max(2 * tally["spacing"][0], times[-1] / (2 * BINS))
            _, first = np.unique(times // spacing, return_index=True)
            kept = np.union1d(first, np.append(first[1:], count) - 1)
            if kept.size > 3 * BINS:
                kept = np.union1d(first, kept[-1])
            tally[0] = kept.size, spacing, times[-1] + spacing
            times[: kept.size], totals[: kept.size] = times[kept], totals[kept]
        elif count == times.size:
            size = min(max(4 * count, BINS // 8), MOST_SAMPLES)
            self.samples = self.samples._replace(
                times=np.empty(size), totals=np.empty((size, totals.shape[1]))
            )
            self.samples.times[:count], self.samples.totals[:count] = times, totals

    def rises(self, edges: FloatArray) -> list[FloatArray]:
        """In each bin: the watched links' queued byte-seconds, marks and pauses, and the streams' payload."""
        network, watch, (tally, queues, rows, times, totals) = self._network, self.watch, self.samples
        rises = _rise(edges, times[: tally["count"][0]], totals)
        area, marks, paused, delivered = np.split(rises, queues.size * np.arange(1, 4), axis=1)
        owner = np.searchsorted(watch.links, network.queues["link"][queues])
        stream = np.searchsorted(watch.streams, network.rows["stream"][rows])
        return [
            *(_per_link(np.add, series, owner, watch.links.size) for series in (area, marks)),
            _per_link(np.maximum, paused, owner, watch.links.size),
            _per_link(np.add, delivered * self._useful, stream, watch.streams.size),
        ]


def traces(recorders: Sequence[Recorder], end: float) -> Traces:
    """The time series of recorders that followed one another."""
    edges, watch = np.linspace(0.0, end, BINS + 1), recorders[0].watch
    parts = zip(*(each.rises(edges) for each in recorders), strict=True)
    area, marks, paused, delivered = (np.sum(series, axis=0) for series in parts)
    interest = sum(total / max(total.max(initial=0.0), 1e-30) for total in (area.sum(0), paused.sum(0)))
    kept, width = np.sort(np.argsort(-interest, kind="stable")[:TRACED_LINKS]), edges[1]
    return Traces(
        *(edges, watch.links[kept], area[:, kept] / width, marks[:, kept]),
        *(np.minimum(paused[:, kept] / width, 1.0), watch.tasks, delivered / width),
    )


def _rise(edges: FloatArray, times: FloatArray, totals: FloatArray) -> FloatArray:
    """How much each running total rose in each bin."""
    place = np.interp(edges, times, np.arange(times.size))
    below = place.astype(int)
    above = np.minimum(below + 1, times.size - 1)
    at_edges = totals[below] + (place - below)[:, None] * (totals[above] - totals[below])
    return np.maximum(np.diff(at_edges, axis=0), 0.0)


def _per_link(combine: np.ufunc, values: AnyArray, link: IntArray, n_links: int) -> FloatArray:
    """Combine the classes of each link. The last axis of ``values`` is over queues."""
    combined = np.zeros((n_links, *values.shape[:-1]))
    combine.at(combined, link, values.T)
    return combined.T


def totals(network: Network, n_links: int) -> LinkTotals:
    queues = network.queues
    return LinkTotals(
        peak_queue_bytes=_per_link(np.add, queues["peak"], queues["link"], n_links),
        paused_s=_per_link(np.maximum, queues["paused"], queues["link"], n_links),
        marks=_per_link(np.add, queues["marks"], queues["link"], n_links),
        drops=_per_link(np.add, queues["drops"].round(), queues["link"], n_links),
    )


def busiest(network: Network, n_links: int) -> FloatArray:
    """The largest share of each link's room that was in use in any step."""
    return _per_link(np.maximum, network.queues["busiest"], network.queues["link"], n_links)


def pause_causes(network: Network, accounts: AnyArray, paused_s: FloatArray) -> csr_array:
    """``[a, b]``: the seconds for which link ``a`` was paused because of bytes waiting to leave by ``b``."""
    hops, n_links = network.hops[: accounts.size], paused_s.size
    if not paused_s.any():
        return csr_array((n_links, n_links))
    link, into = network.queues["link"][hops["queue"]], accounts["paused"] * hops["charge"] > 0
    junction, weight = hops["next_start"][into], (accounts["paused"] * hops["charge"])[into]
    weight = weight / np.bincount(junction, weight)[junction]
    feeders = csr_array((weight, (link[into], junction)), shape=(n_links, hops.size))
    blamed = accounts["blame"] > 0
    culprits = csr_array(
        (accounts["blame"][blamed], (hops["home"][blamed], link[blamed])), (hops.size, n_links)
    )
    causes = feeders @ culprits
    blamed_s = causes.sum(axis=1)
    return csr_array(causes.multiply((paused_s / np.where(blamed_s > 0, blamed_s, 1.0))[:, None]))
