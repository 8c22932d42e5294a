"""Which streams meet which, and the search that gathers some with their neighbours until the work is used up."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, group, largest_of_each, record, table
from flowmodel.compiler import compiled
from flowmodel.engines.auto.risk import BLOCKING, Baseline
from flowmodel.engines.ode.work import HOPS_PER_STEP, STEPS_PER_MESSAGE
from flowmodel.routing.streams import Routed
from flowmodel.seeds import derive, mix
from flowmodel.workload.graph import Workload
from flowmodel.workload.steps import listed, stream_counts

DEPTH = 2
"""A stream is measured with those that share a link with it, and with those that share a link with them."""
LEFT_OUT = DEPTH + 2
"""The depth of a stream that is not in the piece. Those at ``DEPTH + 1`` only warm their connections up."""
WARM_UP = 2e-3
"""Seconds for which a neighbour or a connection sends before it counts: several of DCQCN's increase intervals."""
CELLS_PER_WARM_UP = 16
MOST_EARLIER = 3
"""The messages of a connection that may precede one in the piece."""
MOST_PAIRS, MOST_SPREAD_PAIRS = 3_000_000, 100_000
"""The pairs of all-to-all groups that are listed where routes are hashed, and else. The others are only load."""
MOST_REPEATED = 200_000
"""The streams that are listed of tasks that repeat others, as a service's do. They are from the middle of the run."""
FULLEST_FIRST = 8
"""Ports count towards a stream's pressure by this power of their use, so that the fullest counts most."""
UPSTREAM_FIRST = 0.15
"""An uplink counts as the fullest port unless a later one is this much fuller. It lets no more through to that one
than it can take, so the queue forms at the uplink."""
SCANS_PER_HOP = 10
"""Looking at this many streams costs as much as a hop does in a step."""

STREAM = record(task="i4", earlier="i4", hops="f4", draw="f4", overload="f4")
"""``overload`` is its task's ``Baseline.unchecked``."""
TASK = record(start="f8", end="f8", messages="f8")
ENTRY = record(start="f8", end="f8", reach="f8", stream="i8")
"""A stream on a link. ``reach`` is the latest end of those that start there no later than it."""
KEPT = record(start="f8", end="f8", hops="f8")


class Graph(NamedTuple):
    streams: AnyArray
    tasks: AnyArray
    link_starts: IntArray
    links: IntArray
    """Those of each stream in turn."""
    entry_starts: IntArray
    entries: AnyArray
    """Those of each link in turn, by their starts."""


class Reach(NamedTuple):
    """How a piece is cut."""

    scale: float
    """Its times over those of the whole."""
    is_wide: bool
    """Whether a target has all neighbours up to ``DEPTH``, or only those at its fullest port and its blockers."""
    most: float = np.inf
    """About the most neighbours that a stream takes on one link."""


class Choice(NamedTuple):
    n_targets: int
    """How many of the targets have their neighbours."""
    depth: IntArray
    """Each stream's distance from the nearest target."""
    kept: AnyArray
    """For each task, the part of its time that is needed."""
    work: float
    reach: Reach
    ports: IntArray
    """The fullest of each target."""


class Neighbours:
    """The streams that cross the network, routed as in the whole run."""

    def __init__(self, base: Baseline) -> None:
        problem, timeline = base.problem, base.timeline
        fabric, crosses = problem.fabric, problem.crosses_network & (base.time > 0)
        self.base, self.counts = base, stream_counts(problem.workload)
        self.tasks = np.flatnonzero(crosses)
        repeats = self.tasks[problem.workload.paths_from[self.tasks] >= 0]
        repeats = repeats[np.argsort(np.abs(timeline.start[repeats] - np.median(timeline.start[self.tasks])))]
        crosses[repeats[np.cumsum(self.counts[repeats]) - self.counts[repeats] > MOST_REPEATED]] = False
        most = MOST_PAIRS if problem.policy.hashes else MOST_SPREAD_PAIRS
        self.workload: Workload = listed(problem.workload, fabric, crosses, most)
        routed = problem.paths(self.workload, crosses, lump=True, loop_free=True)
        paths = routed.paths
        column = paths.link_columns
        used, first = np.unique(column[: fabric.network.n_links], return_index=True)
        matrix = paths.matrix[:, used]
        rows = np.flatnonzero(np.diff(matrix.indptr))
        self.routed: Routed = routed.take(rows)
        self.matrix, self.link = matrix[rows], first
        """The streams by the network's columns, and a link of each column."""
        task = self.routed.task

        start, end = timeline.start, timeline.finish
        tasks = table(TASK, start.size, start=start, end=end, messages=self.workload.rounds)
        streams = table(STREAM, task.size, task=task, earlier=self._earlier(start[task]))
        streams["hops"] = np.diff(self.routed.paths.matrix.indptr)
        streams["draw"] = mix(derive(problem.seed, "neighbours"), np.arange(task.size)) / 2.0**64
        streams["overload"] = base.unchecked[task]
        owner = np.arange(task.size).repeat(np.diff(self.matrix.indptr))
        by_start = np.argsort(start[task[owner]], kind="stable")
        entry_starts, order = group(self.matrix.indices[by_start], used.size)
        owner = owner[by_start[order]]
        entries = table(ENTRY, owner.size, start=start[task[owner]], end=end[task[owner]], stream=owner)
        _fill_reach(entry_starts, entries)
        links = (each.astype(np.int64) for each in (self.matrix.indptr, self.matrix.indices))
        self.graph = Graph(streams, tasks, next(links), next(links), entry_starts, entries)

    @cached_property
    def misplaced(self) -> FloatArray:
        """For each of the baseline's columns, the load that senders offer it over the load that max-min gave it.

        It is above 1 where a policy that reacts must first learn from queues what the baseline knew beforehand.
        """
        problem, routed = self.base.problem, self.routed
        routes, ratio = problem.routes, np.ones(problem.routes.capacity.size)
        if problem.policy.needs_queues(problem.fabric.network) and not problem.policy.hashes:
            wire = self.workload.by_transport(routed.task, lambda each: 1 + each.header / each.payload)
            offered = (self.workload.size[routed.task] * routed.share * wire) @ self.matrix
            column = routes.column[self.link]
            given = ((routes.size * np.isin(routes.task, routed.task)) @ routes.matrix)[column]
            ratio[column] = np.divide(offered, given, out=np.ones(given.size), where=given > 0)
        return np.maximum(ratio.round(2), 1)

    def _earlier(self, start: FloatArray) -> IntArray:
        """For each stream, the one that its connection carried before it, or -1."""
        routed, earlier = self.routed, np.full(start.size, -1)
        connection = mix(routed.key, routed.src, routed.dst)
        order = np.lexsort((start, connection))
        follows = (connection[order[1:]] == connection[order[:-1]]) & (start[order[1:]] > start[order[:-1]])
        earlier[order[1:][follows]] = order[:-1][follows]
        return earlier

    def pressure(self, streams: IntArray) -> tuple[FloatArray, IntArray]:
        """How full these streams' switch ports are while they send, and the fullest of each."""
        routes, timeline = self.base.problem.routes, self.base.timeline
        tasks, part = self.routed.task[streams], self.matrix[streams]
        width, counts = part.shape[1], np.diff(part.indptr)
        cells, cell = np.unique(tasks.repeat(counts) * width + part.indices, return_inverse=True)
        task, column = cells // width, routes.column[self.link[cells % width]]
        load = self.base.load(column, timeline.start[task], timeline.finish[task]) * self.misplaced[column]
        use = (load / routes.capacity[column] * self.base.is_port[column]).round(6)[cell]
        fabric, link = self.base.problem.fabric, self.link[part.indices]
        rises = fabric.nodes.tier[fabric.tail[link]] < fabric.nodes.tier[fabric.head[link]]
        fullest = part.indices[largest_of_each(use * (1 + UPSTREAM_FIRST * rises), part.indptr)].astype(
            np.int64
        )
        return np.add.reduceat(use**FULLEST_FIRST, part.indptr[:-1]), fullest

    def gather(self, targets: IntArray, fullest: IntArray, work: float, step: float, reach: Reach) -> Choice:
        """The first of ``targets`` that so much work can integrate. ``fullest`` is a port of each."""
        depth = np.full(self.graph.streams.size, LEFT_OUT, np.int8)
        kept = table(KEPT, self.graph.tasks.size, start=np.inf, end=-np.inf)
        only = np.full(targets.size, -1) if reach.is_wide else fullest
        costs = reach.scale / step, float(HOPS_PER_STEP), float(STEPS_PER_MESSAGE)
        count, _ = _gather(self.graph, targets, only, work, depth.copy(), kept.copy(), reach, *costs)
        _, work = _gather(self.graph, targets[:count], only, np.inf, depth, kept, reach, *costs)
        if not reach.is_wide:  # a stream that begins with a target, and has the same fullest port, is as good
            began = self.base.timeline.start[self.routed.task[targets]]
            key = mix(fullest, began.view(np.uint64))
            depth[targets[np.isin(key, key[:count]) & (depth[targets] == DEPTH)]] = 0
        return Choice(count, depth, kept, work, reach, np.unique(fullest[:count]))


@compiled
def _fill_reach(starts: IntArray, entries: AnyArray) -> None:
    for link in range(starts.size - 1):
        reach = -np.inf
        for place in range(starts[link], starts[link + 1]):
            reach = entries[place].reach = max(reach, entries[place].end)


@compiled
def _gather(
    graph: Graph,
    targets: IntArray,
    only: IntArray,
    most_work: float,
    depth: AnyArray,
    kept: AnyArray,
    reach: Reach,
    steps_per_second: float,
    step_cost: float,
    message_cost: float,
) -> tuple[int, float]:
    """Search breadth first from one target after another. Returns how many fit ``most_work``, and their work."""
    streams, tasks, entries = graph.streams, graph.tasks, graph.entries
    warm_up, work, busy, cells = WARM_UP / reach.scale, 0.0, 0.0, {-1}
    most_overload = streams["overload"].max()
    cell = warm_up / CELLS_PER_WARM_UP  # the time that the piece covers is counted in these
    for done, target in enumerate(targets):
        own = tasks[streams[target].task]
        queue = [(np.int64(target), 0, own.start, own.end, MOST_EARLIER)]
        for number, level, since, until, n_earlier in queue:  # it grows as it is read
            stream = streams[number]
            task, part = tasks[stream.task], kept[stream.task]
            start, end = max(since, task.start), min(until, task.end)
            is_new, was = depth[number] == LEFT_OUT, max(part.end - part.start, 0.0)
            if level >= depth[number] and part.start <= start and end <= part.end:
                continue
            per_second = steps_per_second + message_cost * reach.scale * task.messages / (
                task.end - task.start
            )
            work += is_new * stream.hops * message_cost - part.hops * was * per_second
            part.start, part.end, part.hops = (
                min(part.start, start),
                max(part.end, end),
                part.hops + is_new * stream.hops,
            )
            work += part.hops * (part.end - part.start) * per_second
            if part.end - part.start > was:
                busy += part.end - part.start - was
                for index in range(int(start / cell), int(end / cell) + 1):
                    cells.add(index)
            depth[number] = min(depth[number], level)
            if work + step_cost * steps_per_second * min(busy, len(cells) * cell) > most_work:
                return done, most_work

            lacking = warm_up - (end - start) * (level > DEPTH) if start == task.start else 0.0
            if stream.earlier >= 0 and n_earlier and lacking > 0:
                ended = tasks[streams[stream.earlier].task].end
                queue.append((np.int64(stream.earlier), DEPTH + 1, ended - lacking, ended, n_earlier - 1))
            since, until = start - warm_up, end + min(end - start, warm_up)
            for link in graph.links[
                graph.link_starts[number] : graph.link_starts[number + 1] * (level < DEPTH)
            ]:
                least = 0.0 if only[done] in (-1, link) else BLOCKING * max(stream.overload, 1.0)
                if least > most_overload:
                    continue
                on_link = entries[graph.entry_starts[link] : graph.entry_starts[link + 1]]
                on_link = on_link[
                    np.searchsorted(on_link["reach"], start, "right") : np.searchsorted(on_link["start"], end)
                ]
                n_met = 0
                for entry in on_link:
                    n_met += entry.end > start and (least == 0.0 or streams[entry.stream].overload >= least)
                work += on_link.size / SCANS_PER_HOP
                for entry in on_link:
                    if (
                        entry.end > start
                        and entry.stream != number
                        and streams[entry.stream].overload >= least
                        and streams[entry.stream].draw * n_met < reach.most
                    ):
                        # A blocker can slow the stream to its own pace, and must last as long.
                        slower = streams[entry.stream].overload / max(stream.overload, 1.0)
                        needed = max(
                            until, start + (end - start) * slower * (slower >= BLOCKING and level == 0)
                        )
                        queue.append(
                            (entry.stream, level + 1 if reach.is_wide else DEPTH, since, needed, MOST_EARLIER)
                        )
    return targets.size, work + step_cost * steps_per_second * min(busy, len(cells) * cell)
