"""Time series in fixed memory: when the table of samples is full, every other one goes."""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, share
from flowmodel.engines.interface import MOST_STREAMS, LinkTotals, Traces
from flowmodel.engines.packet.settings import PacketSettings
from flowmodel.engines.packet.state import Sim
from flowmodel.limits import require_memory
from flowmodel.problem.problem import Problem

CANDIDATES_PER_LINK = 32
"""Which links will queue or pause is not known beforehand, so this many more of the busiest are followed."""


def with_traces(sim: Sim, problem: Problem, settings: PacketSettings) -> Sim:
    fabric, streams, data = problem.fabric, problem.streams, problem.streams.data
    load = np.bincount(data.link, data.share * streams.size.repeat(np.diff(data.starts)), fabric.n_links)
    busy_s = share(load, fabric.capacity)
    links = _largest(busy_s, settings.trace_links * CANDIDATES_PER_LINK)
    moved = np.bincount(streams.task, streams.size, problem.workload.n_tasks)
    moved[np.diff(streams.rows_of_tasks) > MOST_STREAMS] = 0
    rows = np.flatnonzero(np.isin(streams.task, _largest(moved, settings.trace_flows)))
    shape = (settings.trace_bins // 2 * 2, 3 * links.size + rows.size)
    require_memory(24.0 * shape[0] * shape[1], "The time series", "Lower packet.trace_bins")
    # No run is shorter than this, so the table is at least half full at the end.
    at_least = max(busy_s.max(initial=0), (problem.workload.start + problem.workload.duration).max(initial=0))
    sim.clock["sample_period"] = (at_least or 1e-9) / shape[0]
    return sim._replace(traced_links=links, traced_flows=rows, samples=np.zeros(shape))


def thin(sim: Sim) -> None:
    """Make room for more samples, if there is none."""
    clock = sim.clock[0]
    if clock["n_samples"] == len(sim.samples):
        clock["n_samples"] //= 2
        clock["sample_period"] *= 2
        sim.samples[: clock["n_samples"]] = sim.samples[::2]


def read_totals(sim: Sim, at_switch: AnyArray) -> LinkTotals:
    """A NIC's queue is only the order in which its flows take turns, so it counts as empty."""
    links = sim.links
    paused = links["paused_s"] + (links["n_paused"] > 0) * (sim.clock["now"] - links["accounted"])
    counts = (links[name].astype(float) for name in ("marks", "drops"))
    return LinkTotals((links["peak"] * at_switch).astype(float), paused, *counts)


def read_traces(sim: Sim, totals: LinkTotals, at_switch: AnyArray, settings: PacketSettings) -> Traces:
    clock, links = sim.clock[0], sim.traced_links
    edges = np.arange(clock["n_samples"]) * clock["sample_period"]
    # The last bin runs to the end, and is never a sliver.
    edges = np.append(edges[edges <= max(clock["now"] - clock["sample_period"] / 2, 0)], clock["now"])
    last = [sim.links["byte_seconds"][links], totals.marks[links], totals.paused_s[links]]
    last.append(sim.flows["delivered"][sim.traced_flows])
    steps = np.diff(np.vstack([sim.samples[: edges.size - 1], np.concatenate(last)]), axis=0)
    queue, marks, paused, delivered = np.split(steps, np.arange(1, 4) * links.size, axis=1)
    queue *= at_switch[links]
    interest = (
        queue.sum(axis=0) + paused.sum(axis=0) * np.maximum(totals.peak_queue_bytes.max(initial=0), 1) / 100
    )
    kept = np.sort(np.argsort(-interest, kind="stable")[: settings.trace_links])
    width = np.diff(edges)[:, None]
    return Traces(
        *(edges, links[kept], queue[:, kept] / width, marks[:, kept], paused[:, kept] / width),
        *(sim.flows["task"][sim.traced_flows], delivered / width),
    )


def _largest(values: FloatArray, count: int) -> IntArray:
    places = np.argsort(-values, kind="stable")[:count]
    return np.sort(places[values[places] > 0])
