"""A finished run as arrays, with the figures that tables, summaries and studies derive from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import BoolArray, FloatArray, IntArray, largest_of_each, offsets, share, spans
from flowmodel.engines.interface import Timeline
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import HasNotes
from flowmodel.routing.routes import Routes
from flowmodel.workload.graph import Findings, Workload

NOISE = {"integrated whole": 0.015, "sampled": 0.03}
"""The part of a queued transfer's time that may be chance, by how its queues were found. These are round
assumptions: about half of what two runs of like scenarios differ by."""


@dataclass(frozen=True, eq=False)
class Run:
    """Everything that an engine was given and returned."""

    fabric: Fabric
    workload: Workload
    routes: Routes
    timeline: Timeline

    @property
    def parts(self) -> tuple[HasNotes, ...]:
        """All that has assumptions and warnings."""
        return self.fabric, self.workload, self.routes, self.timeline

    @property
    def start(self) -> FloatArray:
        return self.timeline.start

    @property
    def finish(self) -> FloatArray:
        return self.timeline.finish

    @cached_property
    def makespan(self) -> float:
        return float(self.finish.max())

    @cached_property
    def payload(self) -> FloatArray:
        """The bytes that each task delivers over all of its streams."""
        return self.workload.size * self.workload.copies

    @cached_property
    def transfers(self) -> IntArray:
        """The tasks that move data."""
        return np.flatnonzero(self.moves)

    @cached_property
    def moves(self) -> BoolArray:
        """Whether each task is one of those."""
        return self.row_starts[1:] > self.row_starts[:-1]

    @cached_property
    def row_starts(self) -> IntArray:
        return self.routes.rows_of_tasks(self.workload.n_tasks)

    def rows(self, tasks: IntArray) -> IntArray:
        return spans(self.row_starts[tasks], self.row_starts[tasks + 1] - self.row_starts[tasks])

    @cached_property
    def utilization(self) -> FloatArray:
        """Each link's bytes over what it could carry in the makespan; 0 for a failed link."""
        possible = self.fabric.capacity * self.makespan
        return np.divide(self.timeline.link_bytes, possible, out=possible, where=possible > 0)

    @cached_property
    def peak_utilization(self) -> FloatArray:
        """Each link's use when it was busiest. An engine's window can outlast a run, whose mean then stands."""
        peak = np.maximum(self.timeline.link_peak, self.utilization)
        return np.minimum(peak, 1, out=peak)

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """What columns can be: the tiers of links, and then the other resources."""
        return (*self.fabric.tiers, *(resource.name for resource in self.routes.resources))

    @cached_property
    def column_kind(self) -> IntArray:
        """Each column's index into ``kinds``."""
        kind = np.zeros(self.routes.capacity.size, int)
        kind[self.routes.column] = self.fabric.tier
        for number, resource in enumerate(self.routes.resources, len(self.fabric.tiers)):
            kind[resource.columns.start : resource.columns.stop] = number
        return kind

    @cached_property
    def _row_tier_use(self) -> csr_array:
        n = self.column_kind.size
        return self.routes.matrix @ csr_array(
            (np.ones(n), (np.arange(n), self.column_kind)), (n, len(self.kinds))
        )

    def tier_bytes(self, tasks: IntArray) -> dict[str, float]:
        """The wire bytes that these tasks put on each tier of links."""
        rows = self.rows(np.asarray(tasks))
        totals = self.routes.size[rows] @ self._row_tier_use[rows]
        return dict(zip(self.fabric.tiers, totals.tolist(), strict=False))

    def tightest(self, tasks: IntArray) -> tuple[float, str]:
        """The seconds that the busiest link or other resource needs for these tasks' bytes, and its tier."""
        rows = self.rows(tasks)
        load = self.routes.size[rows] @ self.routes.matrix[rows]
        seconds = share(load, self.routes.capacity)
        return float(seconds.max()), self.kinds[self.column_kind[seconds.argmax()]]

    @cached_property
    def _latency(self) -> FloatArray:
        longest = np.zeros(self.workload.n_tasks)
        longest[self.routes.task] = self.routes.latency
        np.maximum.at(longest, self.routes.task, self.routes.latency)
        return longest + self.workload.duration

    def latency(self, tasks: IntArray) -> FloatArray:
        """The part of each task's time that no bandwidth could shorten."""
        return self._latency[tasks]

    @cached_property
    def queueing(self) -> FloatArray:
        """The part of each task's time that the default engine found queues to add."""
        cost = self.timeline.queue_cost
        return (
            np.zeros(self.start.size) if cost is None or cost.delay is None else np.maximum(cost.delay, 0.0)
        )

    @property
    def noise(self) -> float:
        """The part of the makespan that may be chance. Two times differ only by more than both their noises."""
        return self.noise_of(self.critical_path)

    def noise_of(self, path: IntArray) -> float:
        """The same for any chain of tasks."""
        cost = self.timeline.queue_cost
        if cost is None or cost.delay is None:
            return 0.0
        time = (self.finish - self.start)[path] * (self.workload.operation[path] >= 0)
        return NOISE[cost.method] * float(time @ (cost.delay[path] != 0) / (time.sum() or 1))

    @property
    def is_sampled(self) -> bool:
        """Whether its link totals and time series are those of a sample."""
        cost = self.timeline.queue_cost
        return cost is not None and cost.method == "sampled"

    def limiters(self, tasks: IntArray) -> IntArray:
        """The column that held each of these transfers back.

        Where the engine does not say, it is the busiest on the way. Of several queue pairs, the one whose
        column is busiest is taken.
        """
        rows, routes, limiter = self.rows(tasks), self.routes, self.timeline.limiter
        column = np.full(rows.size, -1) if limiter is None else limiter[rows].astype(int)
        if (unsaid := column < 0).any():
            column[unsaid] = routes.busiest(rows[unsaid])
        if rows.size == tasks.size:
            return column
        return column[largest_of_each(routes.busy[column], offsets(np.diff(self.row_starts)[tasks]))]

    @cached_property
    def critical_path(self) -> IntArray:
        """The chain of tasks, first to last, in which each waited for the one before and the last ends the run."""
        return self.path_to(int(self.finish.argmax()))

    @cached_property
    def _cause(self) -> IntArray:
        """The task for whose end each one waited, or -1."""
        before, after = self.workload.before, self.workload.after
        cause = np.full(self.workload.n_tasks, -1)
        binding = self.finish[before] >= self.start[after] * (1 - 1e-12)
        cause[after[binding]] = before[binding]
        return cause

    def path_to(self, task: int) -> IntArray:
        """The chain of tasks that ends with this one, in which each waited for the one before."""
        cause, chain = self._cause, [task]
        while cause[chain[-1]] >= 0:
            chain.append(cause[chain[-1]])
        return np.array(chain[::-1])

    @cached_property
    def findings(self) -> dict[str, Findings]:
        """The figures of the operations that report their own."""
        return {op.name: op.report(self) for op in self.workload.operations if op.report}


def operation_spans(
    workload: Workload, start: FloatArray, finish: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """When each operation's first own task began and its last task ended, given the times of all tasks."""
    bounds = workload.operation_bounds
    begun = np.append(np.where(workload.operation < 0, np.inf, start), np.inf)
    return np.minimum.reduceat(begun, bounds)[::2], np.maximum.reduceat(np.append(finish, 0), bounds)[::2]
