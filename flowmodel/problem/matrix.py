"""From a fabric and a workload to the route matrix."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.host.steady import with_host_limits
from flowmodel.routing.policy import Paths, Policy, check_fit
from flowmodel.routing.routes import Routes
from flowmodel.routing.streams import Routed, route_streams
from flowmodel.workload.graph import Workload

PilotTimes = Callable[[Routes], tuple[FloatArray, FloatArray]]
"""A rough run that gives each task's start and finish, for the policies that follow load."""


class Shapes(NamedTuple):
    """The rows' tasks, their numbers of queue pairs, and the links that each byte of payload crosses."""

    task: IntArray
    parts: IntArray
    paths: Paths


class Memo:
    """The last rows that were built, for a caller that runs the same streams on the same fabric at another size."""

    workload: Workload | None = None
    shapes: Shapes | None = None

    def recall(self, workload: Workload) -> Shapes | None:
        if self.workload is None or len(self.workload.all_pairs) != len(workload.all_pairs):
            return None
        old, new = (list[Any](chain(each.streams, *each.all_pairs)) for each in (self.workload, workload))
        return self.shapes if all(np.array_equal(a, b) for a, b in zip(old, new, strict=True)) else None


def build_routes(
    fabric: Fabric,
    workload: Workload,
    policy: Policy,
    selected: BoolArray,
    lump: bool = True,
    pilot: PilotTimes | None = None,
    memo: Memo | None = None,
) -> Routes:
    """The rows of the ``selected`` tasks: their paths, with headers and the hosts' limits."""
    check_fit(policy, fabric)
    shapes = memo and memo.recall(workload)
    if not shapes:
        routed = route_streams(fabric, workload, policy, lump, selected, trial_run(fabric, workload, pilot))
        shapes = _shapes(workload, routed)
    if memo:
        memo.workload, memo.shapes = workload, shapes
    return replace(_rows(fabric, workload, shapes), policy=policy.kind)


def trial_run(
    fabric: Fabric, workload: Workload, pilot: PilotTimes | None
) -> Callable[[Routed], tuple[FloatArray, FloatArray]] | None:
    """The pilot as a policy calls it, unless all tasks begin at once."""
    if pilot is None or not (workload.before.size or workload.start.any()):
        return None
    return lambda routed: pilot(_rows(fabric, workload, _shapes(workload, routed)))


def _shapes(workload: Workload, routed: Routed) -> Shapes:
    """A row for each queue pair of a flow, and one for all the streams of a folded task."""
    paths, task = routed.paths, routed.task
    if workload.is_flow[task].all() and (task[1:] >= task[:-1]).all():
        return Shapes(task, routed.parts, paths)
    order = np.argsort(routed.task, kind="stable")
    ordered = routed.task[order]
    opens_row = workload.is_flow[ordered]
    opens_row[1:] |= ordered[1:] != ordered[:-1]
    opens_row[:1] = True
    first = np.flatnonzero(opens_row)
    task, parts = ordered[first], routed.parts[order[first]]
    if workload.is_flow[task].all():
        matrix, delay = paths.matrix[order], paths.delay[order]
    else:
        row = np.empty(order.size, int)
        row[order] = np.cumsum(opens_row) - 1
        share = np.where(workload.is_flow[routed.task], 1.0, routed.share)
        matrix = _summed(paths.matrix, row, share, routed.tree, task.size)
        delay = np.maximum.reduceat(paths.delay[order], first)
    return Shapes(task, parts, replace(paths, matrix=matrix, delay=delay))


def paths_of_tasks(workload: Workload, routed: Routed, tasks: IntArray) -> Paths:
    """For each of ``tasks``, the share of its whole payload on each column, without headers."""
    task, parts, paths = _shapes(workload, routed)
    split = np.where(workload.is_flow[task], parts, workload.copies[task])
    share = np.divide(1, split, out=np.zeros(task.size), where=split > 0)
    source = np.where(workload.paths_from[tasks] < 0, tasks, workload.paths_from[tasks])
    return paths.mixed(task, share, workload.n_tasks).take(source)


def _rows(fabric: Fabric, workload: Workload, shapes: Shapes) -> Routes:
    """The shapes with the workload's sizes, headers and latencies, and the hosts' limits."""
    task, parts, paths = shapes
    matrix, single = paths.matrix, workload.is_flow[task]
    message = workload.message[task] / parts
    wire = workload.by_transport(task, lambda transport: transport.wire_bytes(message))
    on_wire = np.divide(wire, message, out=np.ones(task.size), where=message > 0)
    with_headers = matrix if (on_wire == 1).all() else _scaled(matrix, on_wire)
    column = paths.link_columns
    ways = workload.by_transport(task, lambda transport: 1 + (transport.ack is not None))
    if fabric.n_links > fabric.network.n_links:
        on_scale_up = matrix.indices >= column[fabric.network.n_links]
        # These links have their overhead in their rate, and their own ACKs.
        np.copyto(with_headers.data, matrix.data, where=on_scale_up)
        is_real = workload.by_transport(task, lambda transport: transport.kind != "ideal") > 0
        ways[is_real & np.logical_and.reduceat(on_scale_up, matrix.indptr[:-1])] = 2
    routes = Routes(
        matrix=with_headers,
        capacity=np.bincount(column, fabric.capacity, matrix.shape[1]),
        column=column,
        resources=(),
        fabric=fabric,
        task=task,
        size=workload.size[task] / np.where(single, parts, 1),
        weight=workload.weight[task] * np.where(single, 1, parts),
        delay=paths.delay,
        latency=paths.delay * workload.steps[task] * ways,
        assumptions=paths.assumptions,
        warnings=paths.warnings,
    )
    return with_host_limits(routes, matrix, message, workload, fabric)


def _scaled(matrix: csr_array, factor: FloatArray) -> csr_array:
    """The matrix with each row multiplied by its factor."""
    data = factor.repeat(np.diff(matrix.indptr))
    data *= matrix.data
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def _summed(streams: csr_array, row: IntArray, share: FloatArray, tree: IntArray, n_rows: int) -> csr_array:
    """Add up each row's streams. Those of one tree count once on a link, at their largest share."""
    if (in_tree := np.flatnonzero(tree >= 0)).size:
        width, n_trees = streams.shape[1], tree.max() + 1
        trees, which = np.unique(row[in_tree] * n_trees + tree[in_tree], return_inverse=True)
        entries = streams[in_tree].tocoo()
        cells, cell = np.unique(which[entries.row] * width + entries.col, return_inverse=True)
        largest = np.zeros(cells.size)
        np.maximum.at(largest, cell, entries.data * share[in_tree][entries.row])
        merged = csr_array((largest, np.divmod(cells, width)), (trees.size, width))
        streams = vstack([streams, merged], format="csr")
        row = np.concatenate([row, trees // n_trees])
        share = np.concatenate([np.where(tree >= 0, 0.0, share), np.ones(trees.size)])
    return csr_array((share, (row, np.arange(row.size))), (n_rows, row.size)) @ streams
