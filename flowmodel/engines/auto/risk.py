"""Where rates alone are not enough: the transfers that a switch port holds below what their senders offer.

A sender begins at the rate that its own NIC and host allow. If no port holds any sender to less, no queue forms,
nothing is marked or paused, and max-min rates are the answer.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import BoolArray, FloatArray, IntArray, row_max
from flowmodel.engines.interface import Timeline
from flowmodel.problem.problem import Problem

SAME_RATE = 0.01
"""Rates within this part of each other count as equal. ACKs, which max-min leaves out, take about as much."""
BLOCKING = 1.5
"""A stream that is overloaded so many times as much as another can fill the buffers on that one's way."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """A problem with its run under max-min."""

    problem: Problem
    timeline: Timeline

    def per_task(self, per_row: FloatArray) -> FloatArray:
        """The largest value among each task's rows."""
        largest = np.zeros(self.problem.workload.n_tasks)
        np.maximum.at(largest, self.problem.routes.task, per_row)
        return largest

    def largest_on_way(self, per_column: FloatArray) -> FloatArray:
        """The largest value among the columns that each task uses."""
        matrix = self.problem.routes.matrix
        return self.per_task(row_max(matrix, per_column[matrix.indices]))

    @cached_property
    def time(self) -> FloatArray:
        return self.timeline.finish - self.timeline.start

    @cached_property
    def waits(self) -> FloatArray:
        """The part of each task's time in which it sends nothing: its paths' latency and its overheads."""
        routes, hidden = self.problem.routes, self.timeline.hidden
        idle = (
            routes.latency + self.problem.workload.duration[routes.task] - (0 if hidden is None else hidden)
        )
        return self.per_task(idle)

    @cached_property
    def alone(self) -> FloatArray:
        """Each task's time on an idle fabric."""
        routes = self.problem.routes
        return self.per_task(routes.size / routes.lone_rate) + self.waits

    @cached_property
    def unshared(self) -> FloatArray:
        """The time that each task's NICs, hosts and scale-up links need for its bytes."""
        routes = self.problem.routes
        seconds = (
            routes.matrix.data
            * np.where(self.is_port, 0, 1 / np.maximum(routes.capacity, 1e-300))[routes.matrix.indices]
        )
        return self.per_task(routes.size * row_max(routes.matrix, seconds))

    @cached_property
    def least(self) -> FloatArray:
        """A time that no task can beat. Only a link that several of its streams share can hide its waits."""
        return np.where(
            self.problem.workload.rounds > 1,
            np.maximum(self.alone - self.waits, self.unshared + self.waits),
            self.alone,
        )

    @cached_property
    def _drain(self) -> FloatArray:
        return np.maximum(self.time - self.waits, 0.0)[self.problem.routes.task]

    @cached_property
    def _rate(self) -> FloatArray:
        size = self.problem.routes.size
        return np.divide(size, self._drain, out=np.zeros(size.size), where=self._drain > 0)

    @cached_property
    def is_port(self) -> BoolArray:
        """Whether each column leaves a switch of the scale-out network."""
        network, routes = self.problem.fabric.network, self.problem.routes
        ports = routes.column[: network.n_links][network.tail >= network.n_endpoints]
        return np.bincount(ports, minlength=routes.capacity.size) > 0

    @cached_property
    def overload(self) -> FloatArray:
        """For each row, what its senders offer over what the switches let through, or 1 if no queue forms."""
        routes, precision = self.problem.routes, SAME_RATE + (self.timeline.tolerance or 0.0)
        crosses = self.problem.crosses_network[routes.task] & (self._rate > 0)
        overload = np.ones(routes.n_rows)
        if not crosses.any():
            return overload
        overload[crosses] = self._within_rows()[crosses]
        if (slowed := np.flatnonzero(crosses & (self._rate < (1 - precision) * routes.lone_rate))).size:
            overload[slowed] = np.maximum(overload[slowed], 1 / self._sender_use(slowed))
        return np.where(overload * (1 - precision) > 1, overload, 1.0)

    def _within_rows(self) -> FloatArray:
        """The time that a row's busiest port needs over that of its least busy NIC, which bursts ahead.

        Where each step is cut into chunks that wait for one another, no NIC gets ahead of the most loaded one.
        """
        network, routes = self.problem.fabric.network, self.problem.routes
        matrix, is_nic = routes.matrix, np.zeros(routes.capacity.size, bool)
        is_nic[routes.column[: network.n_links][network.tail < network.n_endpoints]] = True
        capacity, at_nic = routes.capacity.take(matrix.indices), is_nic.take(matrix.indices)
        seconds, workload = matrix.data / capacity, self.problem.workload
        port = row_max(matrix, seconds * self.is_port.take(matrix.indices))
        step = workload.size / workload.weight / np.maximum(workload.steps, 1)
        is_paced = ((workload.rounds > 1) & (step > (1 + SAME_RATE) * workload.message))[routes.task]
        if is_paced.any():
            least = row_max(matrix, matrix.data * at_nic) * is_paced
            seconds = np.maximum(seconds, least.repeat(np.diff(matrix.indptr)) / capacity)
        return port / np.minimum.reduceat(np.where(at_nic, seconds, np.inf), matrix.indptr[:-1])

    def _sender_use(self, rows: IntArray) -> FloatArray:
        """These rows' rates over what their NICs, or other limits at their ends, offer: at least the room that is
        left there, and at least an even turn among the NIC's flows."""
        routes, rate = self.problem.routes, self._rate
        entries = routes.matrix.tocoo()
        crossed = np.bincount(routes.matrix[rows].indices, minlength=routes.capacity.size) > 0
        own = (crossed & ~self.is_port)[entries.col] & (rate > 0)[entries.row]
        row, column, entry = entries.row[own], entries.col[own], entries.data[own]
        start = self.timeline.start[routes.task[row]]
        present = Overlaps(column, start, start + self._drain[row])
        if_all_alike = present.total(routes.weight[row] * entry) * rate[row] / routes.weight[row]
        load, use = np.minimum(present.total(rate[row] * entry), if_all_alike), np.zeros(routes.n_rows)
        np.maximum.at(use, row, load / routes.capacity[column])
        return use[rows]

    @cached_property
    def limiter(self) -> IntArray:
        """The column that held each row back. Where the flow engine does not say, it is the busiest on the way."""
        routes, known = self.problem.routes, self.timeline.limiter
        return routes.busiest(np.arange(routes.n_rows)) if known is None else known

    @cached_property
    def exposure(self) -> FloatArray:
        """For each task, the largest ``overload`` of any row that uses one of its links. Pauses spread that way."""
        routes, n_links = self.problem.routes, self.problem.fabric.network.n_links
        worst, in_network = np.ones((2, routes.capacity.size))
        np.maximum.at(worst, routes.matrix.indices, self.overload.repeat(np.diff(routes.matrix.indptr)))
        in_network[routes.column[n_links:]] = 0
        return self.largest_on_way(worst * in_network)

    @cached_property
    def unchecked(self) -> FloatArray:
        """Each task's largest ``overload`` if it has no congestion control, and else 0."""
        workload = self.problem.workload
        is_free = workload.by_transport(
            np.arange(workload.n_tasks), lambda each: each.congestion.kind == "none"
        )
        return self.per_task(self.overload) * is_free

    @cached_property
    def longest(self) -> FloatArray:
        """The time that each task would take at the pace of the streams that can block it, while they last."""
        slower = self.exposure / np.maximum(self.unchecked, 1)
        is_blocked = (slower >= BLOCKING) & (self.exposure <= self.unchecked.max())
        blockers_end = self.timeline.finish[self.unchecked >= BLOCKING].max(initial=0)
        return np.maximum(
            self.time, np.minimum(self.time * slower * is_blocked, blockers_end - self.timeline.start)
        )

    def load(self, column: IntArray, start: FloatArray, end: FloatArray) -> FloatArray:
        """The mean bytes per second on some columns, each over an interval of its own."""
        routes, timeline = self.problem.routes, self.timeline
        columns, column = np.unique(column, return_inverse=True)
        entries = csr_array(routes.matrix[:, columns]).tocoo()
        task = routes.task[entries.row]
        busy = self.time[task] > 0
        task, amount = task[busy], (entries.data * routes.size[entries.row])[busy]
        pairs = (column, entries.col[busy]), (start, timeline.start[task]), (end, timeline.finish[task])
        rates = np.append(np.zeros(column.size), amount / self.time[task])
        return Overlaps(*map(np.concatenate, pairs)).total(rates)[: column.size]


class Overlaps:
    """Intervals of time, each on one column."""

    def __init__(self, column: IntArray, start: FloatArray, end: FloatArray) -> None:
        self.shared = np.flatnonzero((np.bincount(column)[column] > 1) & (end > start))
        column, start, end = column[self.shared], start[self.shared], end[self.shared]
        times, columns = np.concatenate([start, end]), np.tile(column, 2)
        self.order, self.length = np.lexsort((times, columns)), end - start
        self.gap = np.diff(times[self.order]) * (np.diff(columns[self.order]) == 0)

    def total(self, value: FloatArray) -> FloatArray:
        """For each interval, the mean over its own time of the sum of the values then present on its column.

        >>> overlaps = Overlaps(np.array([0, 0, 1]), np.array([0.0, 1.0, 0.0]), np.full(3, 2.0))
        >>> overlaps.total(np.array([1.0, 4.0, 2.0])).tolist()
        [3.0, 5.0, 2.0]
        """
        own, total = value[self.shared], value.astype(float)
        present = np.cumsum(np.concatenate([own, -own])[self.order])
        area = np.zeros(self.order.size)
        area[self.order[1:]] = np.cumsum(present[:-1] * self.gap)
        total[self.shared] = np.maximum((area[own.size :] - area[: own.size]) / self.length, own)
        return total
