"""From a workload's streams to the share of each that crosses each link."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import BoolArray, FloatArray, IntArray, KeyArray, joined, offsets, spans
from flowmodel.errors import UnreachableError
from flowmodel.fabric.graph import Fabric
from flowmodel.limits import require_memory
from flowmodel.routing.policy import Demand, Paths, Policy, in_columns, stacked
from flowmodel.routing.servers import route_with_servers, stays_whole
from flowmodel.seeds import mix
from flowmodel.workload.graph import AllPairs, Streams, Workload
from flowmodel.workload.plan import BYTES_PER_TASK
from flowmodel.workload.steps import every_pair

MOST_LISTED_PAIRS = 3_000_000
"""A policy that hashes gets all-pairs groups stream by stream, up to this many in all."""


class Routed(NamedTuple):
    """Row ``i`` of ``paths`` carries ``share[i]`` bytes per byte of ``task[i]``, in any order of tasks."""

    paths: Paths
    task: IntArray
    share: FloatArray
    tree: IntArray
    parts: IntArray
    """Into how many queue pairs the stream was split."""
    src: IntArray
    """-1 for a group. Likewise ``dst``."""
    dst: IntArray
    key: KeyArray
    via: IntArray

    def take(self, rows: IntArray) -> "Routed":
        paths = replace(self.paths, matrix=self.paths.matrix[rows], delay=self.paths.delay[rows])
        return Routed(paths, *(column[rows] for column in self[1:]))


def route_streams(
    fabric: Fabric,
    workload: Workload,
    policy: Policy,
    lump: bool,
    selected: BoolArray,
    pilot: Callable[[Routed], tuple[FloatArray, FloatArray]] | None = None,
    loop_free: bool = False,
) -> Routed:
    """Route the streams of the ``selected`` tasks: those with paths of their own first, then the rest."""
    streams, groups = _listed(fabric, workload, policy, selected)
    has_path = np.zeros(workload.n_tasks, bool)
    has_path[workload.pinned.task] = True
    fixed = streams.take(has_path[streams.task])
    free = _split(streams.take(~has_path[streams.task]), policy.queue_pairs)
    own = _pinned_paths(fabric, workload, fixed)
    none = np.full(len(groups), -1)
    group_task = np.array([pairs.task for pairs in groups], int)
    group_share = np.array([pairs.share for pairs in groups], float)
    whole = Streams(group_task, none, none, group_share, none.astype(np.uint64), none, none)
    every = joined(fixed, free, whole) if fixed.task.size or groups else free
    parts = np.where(has_path[every.task], 1, policy.queue_pairs)
    routed = Routed(
        own, every.task, every.share, every.tree, parts, every.src, every.dst, every.key, every.via
    )
    if not (free.task.size or groups):
        return routed

    def over(chosen: Paths) -> Routed:
        return routed._replace(paths=_stacked(own, chosen))

    pinned_bytes = None
    if fixed.task.size:
        pinned_bytes = csr_array(own.matrix * np.maximum(workload.size[fixed.task], 1)[:, None])
    demand = Demand(
        *(free.src, free.dst, free.key, workload.size[free.task] * free.share, free.task),
        groups=tuple(pairs.members for pairs in groups),
        group_size=workload.size[group_task] * group_share,
        group_task=group_task,
        pilot=None if pilot is None else lambda chosen: pilot(over(chosen)),
        pinned=None if pinned_bytes is None else (fixed.task, pinned_bytes),
        pinned_load=None if pinned_bytes is None else pinned_bytes.sum(axis=0),
        background=workload.background if workload.background[free.task].any() else None,
        lump=lump,
        loop_free=loop_free,
        via=free.via,
        group_pxn=tuple(pairs.pxn for pairs in groups),
    )
    return over(route_with_servers(fabric, policy, demand))


def _listed(
    fabric: Fabric, workload: Workload, policy: Policy, selected: BoolArray
) -> tuple[Streams, list[AllPairs]]:
    """The streams to route, and the groups that stay whole."""
    streams = workload.streams
    streams = streams.take(selected[streams.task] & (streams.src != streams.dst))
    groups = [pairs for pairs in workload.all_pairs if selected[pairs.task] and pairs.members.size > 1]
    if not groups:
        return streams, groups
    count = sum(pairs.members.size**2 for pairs in groups)
    network = fabric.network
    direct = (np.maximum(network.tail, network.head) < network.n_endpoints).any()
    if direct or (policy.hashes and count * policy.queue_pairs <= MOST_LISTED_PAIRS):
        is_whole = [False] * len(groups)
    else:
        is_whole = stays_whole(fabric, groups)
    listed = [pairs for pairs, whole in zip(groups, is_whole, strict=True) if not whole]
    return joined(streams, *every_pair(fabric, listed)), list(compress(groups, is_whole))


def _split(streams: Streams, parts: int) -> Streams:
    """Each stream as ``parts`` equal queue pairs."""
    if parts == 1:
        return streams
    count = streams.task.size * parts
    require_memory(count * BYTES_PER_TASK, f"{count:,} queue pairs", "Lower routing.qps")
    part = np.tile(np.arange(parts), streams.task.size)
    task, src, dst, share, key, tree, via = (column.repeat(parts) for column in streams)
    tree = np.where(tree < 0, -1, tree * parts + part)
    return Streams(task, src, dst, share / parts, mix(key, part), tree, via)


def _pinned_paths(fabric: Fabric, workload: Workload, streams: Streams) -> Paths:
    pinned = workload.pinned
    which = np.searchsorted(pinned.task, streams.task)
    lengths = np.diff(pinned.starts)[which]
    links = pinned.links[spans(pinned.starts[which], lengths)]
    if not fabric.alive[links].all():
        place = int(fabric.alive[links].argmin())
        flow = np.searchsorted(offsets(lengths), place, side="right") - 1
        raise UnreachableError(
            f"the path from {fabric.nodes.name(streams.src[flow])} to {fabric.nodes.name(streams.dst[flow])} "
            f"crosses the failed link {fabric.link_name(links[place])}. Change or remove that path."
        )
    matrix = csr_array((np.ones(links.size), links, offsets(lengths)), (which.size, fabric.n_links))
    return Paths(matrix, matrix @ fabric.delay)


def _stacked(own: Paths, chosen: Paths) -> Paths:
    """Pinned rows above the policy's, in the policy's columns."""
    if not own.delay.size:
        return chosen
    if chosen.column is not None:
        own = replace(own, matrix=in_columns(own.matrix, chosen.column, chosen.matrix.shape[1]))
    return stacked([own, chosen])
