"""Jobs that share links, run together step by step for a while, from where each has got to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from flowmodel.arrays import FloatArray, IntArray, offsets
from flowmodel.engines.auto.risk import SAME_RATE
from flowmodel.engines.flow.simulate import simulate_routes
from flowmodel.jobs.step import Step, share_left
from flowmodel.problem.overlap import with_overlap
from flowmodel.routing.routes import Routes
from flowmodel.workload.graph import Workload
from flowmodel.workload.timing import times_of

SECONDS_PER_TASK, SECONDS_PER_ENTRY, SECONDS_PER_RUN = 6e-7, 3e-7, 5e-3
"""What a run costs a typical core, for the count of work against the budget."""


class Runner(NamedTuple):
    step: Step
    left: float
    """The steps that it has still to make, the present one in part."""
    n_steps: int
    """How many of them to run."""
    toll: float
    """What queues add to a transfer that a neighbour slows, as a share of its time."""


@dataclass(frozen=True, eq=False)
class Followed:
    """A job's steps as they were run from time 0. After the last, it goes on at their mean pace."""

    step: Step
    left: int
    """The steps that it had to make, the first of which may have been under way."""
    first: FloatArray
    """The share of each task of that step that was still to do."""
    finish: FloatArray
    """Steps by tasks. Likewise ``seconds``."""
    seconds: FloatArray
    period: float

    @property
    def end(self) -> float:
        return float(self.finish[-1].max() + (self.left - len(self.finish)) * self.period)

    def left_at(self, time: float) -> float:
        """The steps that remain. A part of one is measured by the time that it would take the job alone."""
        ends, skipped = self.finish.max(axis=1), 0.0
        if time >= ends[-1]:
            skipped, into = divmod(time - ends[-1], self.period)
            skipped, time = skipped + 1, ends[-1] - (1 - into / self.period) * self.seconds[-1, -1]
        now = min(int(np.searchsorted(ends, time, side="right")), ends.size - 1)
        share = share_left(self.finish[now, :-1], self.seconds[now, :-1], time) * (1 if now else self.first)
        return self.left - skipped - now - 1 + self.step.length(self.step.seconds * share) / self.step.time


def work_of(step: Step) -> float:
    """The seconds of a typical core that it takes to run a step."""
    entries = np.diff(step.routes.matrix.indptr) @ step.crosses[step.routes.task]
    return SECONDS_PER_TASK * step.workload.n_tasks + SECONDS_PER_ENTRY * float(entries)


def run_together(runners: Sequence[Runner], tolerance: float | None) -> tuple[list[Followed], float]:
    """Each job's course, and the time up to which it was followed beside all its neighbours."""
    firsts = [each.step.left_at(np.ceil(each.left) - each.left) for each in runners]
    workload, routes, bounds = _stacked(runners, firsts)
    problem = replace(runners[0].step.problem, workload=workload)
    timeline = simulate_routes(
        workload, with_overlap(routes, workload, problem.fabric), problem.objective, tolerance
    )
    seconds = timeline.finish - timeline.start
    parts = [
        part.reshape(each.n_steps, -1) for each, part in zip(runners, np.split(seconds, bounds), strict=True)
    ]
    for each, first, part in zip(runners, firsts, parts, strict=True):
        _add_queues(each, first, part[:, :-1])
    finish = np.split(times_of(workload, seconds)[1], bounds)
    finish = [own.reshape(part.shape) for own, part in zip(finish, parts, strict=True)]
    ends = [own[:, -1] for own in finish]
    until = min(
        (own[-1] for each, own in zip(runners, ends, strict=True) if each.n_steps < each.left), default=np.inf
    )
    courses = []
    for each, first, own, part, end in zip(runners, firsts, finish, parts, ends, strict=True):
        count = min(max(np.searchsorted(end, until, side="right"), 2), each.n_steps)
        part[:, -1] = np.diff(end, prepend=0)
        period = (end[count - 1] - end[0]) / (count - 1) if count > 1 else each.step.time
        courses.append(Followed(each.step, int(np.ceil(each.left)), first, own[:count], part[:count], period))
    return courses, float(until)


def _add_queues(runner: Runner, first: FloatArray, seconds: FloatArray) -> None:
    """Add what queues cost to the seconds of each step's tasks, in place."""
    step, share = runner.step, np.vstack([first, np.ones((runner.n_steps - 1, first.size))])
    longer = seconds - step.base.time * share
    is_slowed = step.crosses & (longer > SAME_RATE * step.drain) & (share > 0)
    seconds += np.where(is_slowed, runner.toll * (step.drain * share + longer), step.queue_delay * share)


def _stacked(runners: Sequence[Runner], firsts: Sequence[FloatArray]) -> tuple[Workload, Routes, IntArray]:
    """The steps as one workload, job after job, and the task at which each job but the first begins.

    Only what crosses the network is sent. All else takes as long as it does alone. A last task ends each step.
    """
    bounds = offsets(np.array([each.n_steps * (each.step.workload.n_tasks + 1) for each in runners]))
    sample = runners[0].step.routes
    n_links = int(sample.column.max()) + 1
    own_columns = n_links + offsets(np.array([each.step.routes.capacity.size - n_links for each in runners]))
    tasks, edges, rows, matrices = list[dict[str, Any]](), [], list[dict[str, Any]](), []
    for (step, _, count, _), first, begin, column in zip(runners, firsts, bounds, own_columns, strict=False):
        workload, n = step.workload, step.workload.n_tasks
        share = np.append(np.append(first, 1), np.ones((count - 1) * (n + 1)))
        origin = np.tile(np.arange(n + 1), count)
        duration = np.append(np.where(step.crosses, workload.duration, step.base.time), 0)
        own = workload.task_columns(origin % n) | {"copies": workload.copies[origin % n]}
        tasks.append(own | {"duration": duration[origin] * share})
        edges.append(begin + _edges(workload, count))
        sent = np.flatnonzero(step.crosses[step.routes.task])
        routes = step.routes.take(np.tile(sent, count))
        task = routes.task + (n + 1) * np.arange(count).repeat(sent.size)
        rows.append(
            {"task": begin + task, "weight": routes.weight, "delay": routes.delay}
            | {"size": routes.size * share[task], "latency": routes.latency * share[task]}
        )
        matrix = routes.matrix
        indices = np.where(matrix.indices < n_links, matrix.indices, matrix.indices - n_links + column)
        matrices.append(csr_array((matrix.data, indices, matrix.indptr), (task.size, own_columns[-1])))
    columns, (before, after) = _joined(tasks), np.hstack(edges)
    copies = columns.pop("copies")
    workload = replace(runners[0].step.workload, **columns, before=before, after=after)
    vars(workload)["copies"] = copies  # its streams are not listed, since they are already routed
    capacity = np.concatenate(
        [sample.capacity[:n_links], *(each.step.routes.capacity[n_links:] for each in runners)]
    )
    matrix = vstack(matrices, format="csr")
    routes = replace(sample, **_joined(rows), matrix=matrix, capacity=capacity, resources=(), overlap=None)
    return workload, routes, bounds[1:-1]


def _edges(workload: Workload, count: int) -> IntArray:
    """The dependencies of so many steps in a row, as two rows."""
    n = workload.n_tasks
    last, roots = np.flatnonzero(np.diff(workload.children[0]) == 0), np.flatnonzero(workload.n_waits == 0)
    within = np.hstack([[workload.before, workload.after], [last, np.full(last.size, n)]])
    between = np.array([np.full(roots.size, n), roots + n + 1])
    begins = (n + 1) * np.arange(count)[:, None]
    return np.hstack(
        [(within[:, None] + begins).reshape(2, -1), (between[:, None] + begins[:-1]).reshape(2, -1)]
    )


def _joined(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
