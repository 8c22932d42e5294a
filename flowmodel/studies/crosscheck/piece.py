"""A part of a large run that packets can afford: the flows around its busiest links, for a while."""

from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from flowmodel.arrays import FloatArray, IntArray, group, joined, offsets, spans
from flowmodel.fabric.graph import Fabric
from flowmodel.limits import require_memory
from flowmodel.results.run import Run
from flowmodel.routing.policy import Policy
from flowmodel.routing.streams import Routed, route_streams
from flowmodel.workload.graph import AllPairs, Operation, PinnedPaths, Streams, Workload
from flowmodel.workload.plan import BYTES_PER_TASK
from flowmodel.workload.steps import streams_among

BUSIEST = 4
"""The links around which the piece is cut."""
LEAST_SPAN, MOST_SPAN = 2e-3, 20e-3
"""Seconds. Flows are left out before the piece gets shorter than the first, several of DCQCN's cycles."""
MOST_HOPS = 20_000
"""The links of all the flows together, which set the ode engine's cost. A sprayed flow has hundreds."""
LEAST_FLOWS = 16
RINGS = 3
"""How often the piece grows by the flows that share a link with it."""
NEAR, FAR = 16, 128
"""Of a large all-to-all, the piece has this many hosts by the busiest link, each with this many peers."""
BISECTIONS = 40


class Piece(NamedTuple):
    workload: Workload
    """Single flows with fixed starts."""
    origin: IntArray
    """The task of the whole run that each is a part of."""
    figures: dict[str, Any]
    seconds: float
    """The sum of the times that its flows take in the whole run."""


def cut_piece(run: Run, policy: Policy, packets: float) -> Piece:
    """At most about ``packets`` of a flow run, from the moment at which its busiest link is fullest."""
    fabric = run.fabric
    at_switch = fabric.tail >= fabric.n_endpoints
    scale_out = fabric.scale_out & (run.utilization > 0)
    links = np.lexsort((~at_switch, -run.utilization.round(9), ~scale_out))[:BUSIEST]
    links = links[(scale_out if scale_out.any() else run.utilization > 0)[links]]
    begin = _peak(run, links[0])
    workload = _listed(run.workload, fabric, links[0])
    soon = np.zeros(workload.n_tasks, bool)
    soon[run.transfers] = ((run.finish > begin) & (run.start < begin + MOST_SPAN))[run.transfers]
    workload = _with_own_streams(workload, soon)
    routed = route_streams(fabric, workload, policy, True, soon)
    last = np.flatnonzero(np.cumsum(1 / routed.parts).round(6) % 1 == 0)  # each stream's last queue pair
    streams = _whole_streams(workload, soon)
    size = workload.size[streams.task] * streams.share
    start, finish = run.start[streams.task], run.finish[streams.task]
    payload = workload.by_transport(streams.task, lambda transport: transport.payload)

    def overlap(span: float) -> FloatArray:
        return np.minimum(finish, begin + span) - np.maximum(start, begin)

    def sent_by(span: float) -> FloatArray:
        return np.floor(size * np.clip(overlap(span) / np.maximum(finish - start, 1e-30), 0, 1))

    order, hops = _by_nearness(routed, last, links)
    early = sent_by(LEAST_SPAN)[order]
    fits = (np.cumsum(np.ceil(early / payload[order])) <= packets) & (
        np.cumsum((early > 0) * hops[order]) <= MOST_HOPS
    )
    order = order[: max(int(fits.sum()), LEAST_FLOWS)]
    most_hops = max(MOST_HOPS, hops[order] @ (early[: order.size] > 0))
    short, span = 0.0, min(run.makespan - begin, MOST_SPAN)
    for _ in range(BISECTIONS):
        middle = (short + span) / 2
        sent = sent_by(middle)[order]
        affordable = np.ceil(sent / payload[order]).sum() <= packets and hops[order] @ (sent > 0) <= most_hops
        short, span = (middle, span) if affordable else (short, middle)
    span = short or span
    kept = np.sort(order[sent_by(span)[order] > 0])
    chosen = streams.take(kept)
    figures = {"links": [*dict.fromkeys(map(fabric.link_name, links))], "from_s": begin, "to_s": begin + span}
    flows = _as_flows(workload, chosen, sent_by(span)[kept], np.maximum(start[kept] - begin, 0))
    return Piece(flows, chosen.task, figures, float(overlap(span)[kept].sum()))


def _peak(run: Run, link: int) -> float:
    """The first start at which the transfers on ``link``, each at its mean rate, load it most."""
    routes = run.routes
    entries = routes.matrix[:, [routes.column[link]]].tocoo()
    task = routes.task[entries.row]
    rate = entries.data * routes.size[entries.row] / np.maximum((run.finish - run.start)[task], 1e-30)
    times = np.concatenate([run.finish[task], run.start[task]])
    order = np.argsort(times, kind="stable")
    load = np.cumsum(np.concatenate([-rate, rate])[order])
    return float(times[order[np.argmax(load >= load.max() * (1 - 1e-6))]]) if task.size else 0.0


def _listed(workload: Workload, fabric: Fabric, link: int) -> Workload:
    """The workload with each group's pairs listed: all of a small group's, or a large one's near ``link``."""
    if not workload.all_pairs:
        return workload
    cables = csr_array(
        (np.ones(fabric.n_links), (fabric.tail, fabric.head)), (fabric.n_nodes, fabric.n_nodes)
    )
    distance = dijkstra(
        cables, indices=[fabric.tail[link], fabric.head[link]], unweighted=True, min_only=True
    )
    parts = [workload.streams, *(_pairs(fabric, pairs, distance) for pairs in workload.all_pairs)]
    return replace(workload, streams=joined(*parts), all_pairs=())


def _with_own_streams(workload: Workload, selected: np.ndarray) -> Workload:
    """Each wanted task that sends over the paths of another gets a copy of that one's streams."""
    tasks, streams = np.flatnonzero(selected & (workload.paths_from >= 0)), workload.streams
    starts, order = group(streams.task, workload.n_tasks)
    counts = np.diff(starts)[workload.paths_from[tasks]]
    require_memory(int(counts.sum()) * BYTES_PER_TASK, f"a piece cut from {counts.sum():,} streams")
    taken = order[spans(starts[workload.paths_from[tasks]], counts)]
    copies = streams.take(taken)._replace(task=tasks.repeat(counts))
    both = joined(streams, copies)
    return replace(workload, streams=both, paths_from=np.full(workload.n_tasks, -1))


def _pairs(fabric: Fabric, among: AllPairs, distance: FloatArray) -> Streams:
    members = among.members
    near = np.argsort(distance[members], kind="stable")[: members.size if members.size <= FAR else NEAR]
    far = np.union1d(np.linspace(0, members.size - 1, min(FAR, members.size)).round().astype(int), near[:1])
    a, b = near.repeat(far.size), np.tile(far, near.size)
    pairs = np.unique(np.concatenate([a * members.size + b, b * members.size + a]))
    share = among.share * members.size / far.size  # so that a near host sends as much as before
    return streams_among(fabric, among._replace(share=share), *np.divmod(pairs, members.size))


def _whole_streams(workload: Workload, selected: np.ndarray) -> Streams:
    """The streams in the order in which ``route_streams`` routes them, before it splits them."""
    streams = workload.streams
    taken = np.flatnonzero(selected[streams.task] & (streams.src != streams.dst))
    taken = taken[np.argsort(~np.isin(streams.task[taken], workload.pinned.task), kind="stable")]
    return streams.take(taken)


def _by_nearness(routed: Routed, rows: IntArray, links: IntArray) -> tuple[IntArray, FloatArray]:
    """The streams that cross ``links``, then those that share a link with them, and so on; and each one's hops."""
    paths = routed.paths
    owner = np.searchsorted(rows, np.arange(routed.task.size))
    use = csr_array((np.ones(owner.size), (owner, np.arange(owner.size)))) @ paths.matrix
    weight = np.zeros(use.shape[1])
    weight[paths.link_columns[links]] = 0.5 ** np.arange(links.size)
    ring, pull = np.full(rows.size, RINGS + 1), np.zeros(rows.size)
    for step in range(RINGS + 1):
        score = use @ weight
        fresh = (score > 0) & (ring > step)
        ring[fresh], pull[fresh] = step, score[fresh]
        weight = score @ use / np.maximum(use.sum(axis=0), 1e-30)
    width = np.bincount(paths.link_columns, minlength=use.shape[1])
    hops = np.bincount(owner, (paths.matrix > 0) @ width)
    return np.lexsort((-pull, ring))[: np.count_nonzero(ring <= RINGS) or rows.size], hops


def _as_flows(workload: Workload, streams: Streams, size: FloatArray, start: FloatArray) -> Workload:
    """The streams as flows that wait for nothing. They keep their keys, and so their paths, and their class."""
    n, pinned = size.size, workload.pinned
    tasks, nothing = np.arange(n), np.empty(0, np.int64)
    per_task: dict[str, Any] = {
        field.name: values[streams.task]
        for field in fields(workload)
        if isinstance(values := getattr(workload, field.name), np.ndarray)
        and field.name not in ("before", "after")
    }
    own = np.flatnonzero(np.isin(streams.task, pinned.task))
    which = np.searchsorted(pinned.task, streams.task[own])
    lengths = np.diff(pinned.starts)[which]
    changed: dict[str, Any] = {
        **{"size": size, "message": size, "start": start, "src": streams.src, "dst": streams.dst},
        **{"duration": np.zeros(n), "steps": np.ones(n), "weight": np.ones(n), "operation": np.zeros(n, int)},
        **{
            "before": nothing,
            "after": nothing,
            "operations": (Operation("piece", "flows", "piece", range(n)),),
        },
        "streams": streams._replace(task=tasks, share=np.ones(n), tree=np.full(n, -1)),
        "pinned": PinnedPaths(own, offsets(lengths), pinned.links[spans(pinned.starts[which], lengths)]),
        "flow_names": (),
    }
    return replace(workload, **(per_task | changed))
