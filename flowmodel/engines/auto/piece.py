"""A part of a run as a problem of its own: fewer streams, on links that are smaller to match, for a shorter time.

Every task stays in the dependency graph. One that is left out only takes the time that it took under max-min.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.engines.auto.neighbours import DEPTH, LEFT_OUT, Choice, Neighbours
from flowmodel.engines.auto.risk import Overlaps
from flowmodel.problem.problem import Problem
from flowmodel.problem.streams import StreamTable
from flowmodel.workload.graph import Workload

LEAST_ROUNDS = 4
"""A task is shortened by leaving out rounds, down to this many. Only then do its messages shrink."""


@dataclass(frozen=True, eq=False)
class Piece:
    problem: Problem
    """Its tasks have the numbers that they have in the whole."""
    depth: IntArray
    """For each of its streams, the distance from a target."""
    expected: FloatArray
    """The time that each task of the whole would take in the piece under max-min."""
    least: FloatArray
    """The time that its streams outside the piece would still take. It is 0 if there are none."""
    scale: float
    """Its times over those of the whole."""


def cut(neighbours: Neighbours, choice: Choice, scale: float) -> Piece:
    """The chosen streams, with everything ``scale`` times as long."""
    base, whole = neighbours.base, neighbours.workload
    problem, start = base.problem, base.timeline.start
    streams = np.flatnonzero(choice.depth < LEFT_OUT)
    streams = streams[np.argsort(neighbours.routed.task[streams], kind="stable")]
    routed = neighbours.routed.take(streams)
    tasks = np.unique(routed.task)
    since, until = choice.kept["start"][tasks], choice.kept["end"][tasks]
    part = (until - since) / base.time[tasks] * scale
    all_rounds = whole.rounds[tasks]
    rounds = np.clip(np.ceil(all_rounds * part - 1e-9), np.minimum(all_rounds, LEAST_ROUNDS), all_rounds)

    # A task that reuses another's paths pays no latency under max-min, since that is counted apart.
    source = problem.workload.paths_from[tasks]
    unpaid = (source >= 0) * (base.waits - whole.duration)[source] / whole.rounds[source] * rounds
    expected, sends = base.time * scale, np.zeros(whole.n_tasks, bool)
    sends[tasks] = True
    duration = expected.copy()
    waiting = base.waits[tasks] * rounds / all_rounds + unpaid
    expected[tasks] = (base.time - base.waits)[tasks] * part + waiting
    duration[tasks] = whole.duration[tasks] * rounds / all_rounds
    size, steps, message = whole.size * sends, whole.steps.copy(), whole.message.copy()
    size[tasks], steps[tasks] = size[tasks] * part, rounds
    message[tasks] *= part * all_rounds / rounds
    shortened = replace(
        whole, start=whole.start * scale, duration=duration, size=size, steps=steps, message=message
    )
    idle = (since - start[tasks]) * scale, (base.timeline.finish[tasks] - until) * scale
    workload = _padded(shortened, tasks, *idle)

    table = problem.table_of(workload, routed, lump=True)
    share, nearest = _shares(neighbours, table, choice, choice.depth[streams], scale)
    period, least = np.zeros((2, workload.n_tasks))
    unhindered = np.maximum(expected[tasks] - waiting, waiting + base.unshared[tasks] * part)
    least[tasks] = unhindered * is_partial(neighbours, choice)[tasks]
    period[tasks] = least[tasks] / rounds
    controls = (tc.transport.congestion for tc in problem.classes)
    if any(control.marking and not control.ack_clocked for control in controls):
        share[_at_the_edge(neighbours, choice, nearest)] = 1
    depth = choice.depth[streams]
    of_nic = share[table.data.link[table.data.starts[:-1]]]
    table = replace(table, period=period, host_use=csr_array(table.host_use / of_nic[:, None]))
    waits = np.zeros(workload.n_tasks)
    waits[tasks] = problem.loss_waits[tasks] * rounds / all_rounds
    same = {name: getattr(problem, name) for name in ("background", "classes", "ports")}
    tc = np.searchsorted(problem.workload.classes_in_use, workload.tc[table.task])
    own = replace(problem, workload=workload, share=share, lumps=True).knowing(
        streams=table, loss_waits=waits, tc=tc, **same
    )
    return Piece(own, depth, expected, least, scale)


def is_partial(neighbours: Neighbours, choice: Choice) -> BoolArray:
    """Whether some of each task's streams are left out."""
    routed, n_tasks = neighbours.routed, neighbours.workload.n_tasks
    kept = np.bincount(routed.task, (choice.depth < LEFT_OUT) / routed.parts, n_tasks)
    return kept < neighbours.counts - 1e-6


def _padded(workload: Workload, tasks: IntArray, before: FloatArray, after: FloatArray) -> Workload:
    """The workload with a delay ahead of each of ``tasks`` and another behind it."""
    n, padded = workload.n_tasks, (before > 0) | (after > 0)
    tasks, head_of, tail_of = tasks[padded], np.arange(n), np.arange(n)
    head_of[tasks], tail_of[tasks] = heads, tails = n + np.arange(2 * tasks.size).reshape(2, -1)
    columns = workload.task_columns(np.concatenate([np.arange(n), tasks, tasks]))
    columns["duration"][n:], columns["steps"][n:] = np.append(before[padded], after[padded]), 1
    return replace(
        workload,
        **columns,
        before=np.concatenate([tail_of[workload.before], heads, tasks]),
        after=np.concatenate([head_of[workload.after], tasks, tails]),
    )


def _shares(
    neighbours: Neighbours, table: StreamTable, choice: Choice, depth: IntArray, scale: float
) -> tuple[FloatArray, IntArray]:
    """The part of each link's load that the piece's streams make up, while they cross it.

    Given that part of the link, they find it as full as it is in the whole. Also returns the least depth of a
    stream on each link.
    """
    problem, hops = neighbours.base.problem, table.data
    routes, fabric = problem.routes, problem.fabric
    wire = problem.workload.by_transport(table.task, lambda transport: transport.wire_bytes(table.message))
    row = np.arange(table.n_rows).repeat(np.diff(hops.starts))
    carried = (wire * table.rounds[table.task])[row] * hops.share / scale
    carried *= problem.growth[hops.link] / table.width[hops.link]
    start, end = (choice.kept[name][table.task[row]] for name in ("start", "end"))
    own = Overlaps(hops.link, start, end).total(carried / (end - start))
    column = routes.column[hops.link]
    # A task's load is its mean over its whole life, so loads can add up to more than the link carried.
    everyone = np.minimum(neighbours.base.load(column, start, end), routes.capacity[column])
    everyone *= neighbours.misplaced[column]
    everyone = np.maximum(everyone / routes.links_per_column[column], own)
    nearest = np.full(fabric.n_links, LEFT_OUT)
    np.minimum.at(nearest, hops.link, depth[row])
    counts = carried * (depth[row] == nearest[hops.link])
    own, everyone = (np.bincount(hops.link, counts * each, fabric.n_links) for each in (own, everyone))
    share = np.divide(own, everyone, out=np.ones(fabric.n_links), where=fabric.scale_out & (own > 0))
    return share, nearest


def _at_the_edge(neighbours: Neighbours, choice: Choice, nearest: IntArray) -> BoolArray:
    """The switch ports whose queues the piece leaves out under a control such as DCQCN, which would notify a few
    streams in place of many too readily. A wide piece keeps those that hold a stream back."""
    base, routes = neighbours.base, neighbours.base.problem.routes
    queued = np.zeros(routes.capacity.size, bool)
    if choice.reach.is_wide:
        queued[base.limiter[base.overload > 1]] = queued[routes.column[nearest < DEPTH]] = True
    else:
        queued[routes.column[neighbours.link[choice.ports]]] = True
    return (base.is_port & ~queued)[routes.column]
