"""Drive the flow kernel: over time, or for the steady-state rates alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowmodel.allocation.objective import Allocation, MaxMin, Objective
from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.engines.flow import kernel
from flowmodel.engines.flow.contest import solved_rates
from flowmodel.engines.flow.state import new_state, resumed_state
from flowmodel.engines.interface import Progress, Timeline
from flowmodel.errors import SolverError
from flowmodel.notes import Note
from flowmodel.problem.problem import Problem
from flowmodel.routing.routes import Routes
from flowmodel.workload.graph import Workload

WORK_PER_CALL = 20_000_000
"""Matrix entries visited between returns to Python: about a tenth of a second."""
AUTO_TOLERANCE = 0.001
EXACT_WORK, EXACT_WORK_PER_ENTRY = 400_000_000, 100
"""``auto`` stays exact for this much work (a few seconds), plus this much per entry of the route matrix."""
PILOT_TOLERANCE = 0.02
Reroute = Callable[[BoolArray], Routes]
"""Routes for the tasks that are marked."""


class Simulation:
    """A run of the flow engine. A ``tolerance`` of None is ``auto``."""

    def __init__(
        self, workload: Workload, routes: Routes, objective: Objective, tolerance: float | None
    ) -> None:
        self.workload, self.routes, self.objective = workload, routes, objective
        self.state = new_state(routes, workload)
        self.clock["tolerance"], self.clock["external"] = tolerance or 0.0, isinstance(objective, Allocation)
        self._auto, self._solves = tolerance is None, 0
        self._log_prices: FloatArray | None = None
        self._first, self._kept, self._unsent, self._changed_at = (
            routes,
            np.arange(routes.n_rows),
            routes.size,
            0.0,
        )
        self._link_bytes, self._limiter = np.zeros(routes.column.size), np.full(routes.n_rows, -1)
        self._link_peak = np.zeros(routes.column.size)
        self._start, self._hidden = np.full(workload.n_tasks, np.nan), np.zeros(routes.n_rows)

    @property
    def clock(self) -> Any:
        return self.state.clock[0]

    def run(self, progress: Progress | None = None, until: float = np.inf) -> bool:
        """Go on until the time ``until``, and return whether all is done."""
        exact_work = EXACT_WORK + EXACT_WORK_PER_ENTRY * self.routes.matrix.nnz
        while True:
            status = kernel.advance(self.state, float(until), int(self.clock["work"]) + WORK_PER_CALL)
            if status == kernel.DONE and self.clock["n_rows"]:
                name, count = type(self.objective).__name__, self.clock["n_rows"]
                raise SolverError(
                    f"{name} gives no bandwidth to {count} flows, so they never end.", "allocation"
                )
            if status in (kernel.DONE, kernel.PAUSED):
                return status == kernel.DONE
            if status == kernel.NEEDS_RATES and isinstance(self.objective, Allocation):
                self._set_rates(self.objective)
                exact_work *= self._solves <= self.objective.exact_solves
            if self._auto and self.clock["work"] > exact_work:
                self.clock["tolerance"] = AUTO_TOLERANCE
            if progress:
                progress(self.state.schedule.tally["n_done"][0] / self.workload.n_tasks)

    def left(self, now: float) -> FloatArray:
        """The payload that each row has still to send."""
        rows = self.state.rows
        return np.where(rows["left"] > 0, rows["left"] - rows["rate"] * (now - rows["since"]), 0.0)

    def reroute(self, now: float, route: Reroute) -> None:
        """Go on from ``now`` over new routes for the tasks that have not ended."""
        old, tasks, left = self.routes, self.state.schedule.tasks, self.left(now)
        self._account(now, left)
        unfinished = ~tasks["begun"] | (tasks["unfinished"] > 0)
        self.routes, self._log_prices = route(unfinished), None
        self.state = resumed_state(self.state, self.routes, self.workload, now)
        self._kept = self._kept[unfinished[old.task]]
        self.state.rows["left"] = self._unsent = left[unfinished[old.task]]
        self.state.rows["in_step"] -= np.nan_to_num(now - self._start[self.routes.task])

    def _account(self, now: float, left: FloatArray) -> None:
        """Note what has happened since the routes last changed, in terms of the first routes."""
        tasks, rows = self.state.schedule.tasks, self.state.rows
        self._link_bytes += self.routes.link_load(self._unsent - left, now - self._changed_at)
        self._link_peak = np.maximum(self._link_peak, self.routes.link_use(self.state.columns["peak"]))
        self._start = np.where(np.isnan(self._start) & tasks["begun"], tasks["start"], self._start)
        first_column = np.arange(self.routes.capacity.size + 1)
        if self.routes is not self._first:
            first_column[:] = -1
            first_column[self.routes.column] = self._first.column
        first_column[-1] = -1
        self._limiter[self._kept], self._changed_at = first_column[rows["limiter"]], now
        self._hidden[self._kept] = rows["hidden"]

    def timeline(self) -> Timeline:
        finish, tolerance = self.state.schedule.tasks["finish"].copy(), float(self.clock["tolerance"])
        self._account(finish.max(), np.zeros(self.routes.n_rows))
        note = Note(
            "rate-tolerance",
            f"Rates were solved again only after {tolerance:.2%} of the time since the last arrival, which can "
            "make times late by about as much. 'tolerance: 0' is exact.",
            "tolerance",
        )
        return Timeline(
            start=self._start,
            finish=finish,
            link_bytes=self._link_bytes,
            link_peak=self._link_peak,
            limiter=None if self.clock["external"] else self._limiter,
            hidden=self._hidden if self._hidden.any() else None,
            tolerance=tolerance,
            assumptions=(note,) if tolerance else (),
        )

    def _set_rates(self, objective: Allocation) -> None:
        rows = np.sort(self.state.ends["id"][: self.clock["n_rows"]])
        if self._log_prices is None:
            self._log_prices = np.full(self.routes.capacity.size, -np.inf)
        left = self.left(self.clock["now"])
        rates = solved_rates(objective, self.workload, self.routes, rows, left, self._log_prices)
        self.state.rows["level"][rows] = rates / self.routes.weight[rows]
        columns = self.state.columns
        columns["peak"] = np.maximum(columns["peak"], rates @ self.routes.matrix[rows])
        self.clock["has_rates"] = True
        self.clock["work"] += self.clock["n_entries"] * 10
        self._solves += 1


def simulate(problem: Problem, tolerance: float | None = None, progress: Progress | None = None) -> Timeline:
    """When each task begins and ends. A ``tolerance`` of None is ``auto``."""

    def reroute(number: int) -> Reroute:
        return lambda unfinished: problem.after_failure(number, unfinished).routes

    changes = [(time, reroute(number)) for number, (time, _) in enumerate(problem.failures)]
    return simulate_routes(problem.workload, problem.routes, problem.objective, tolerance, progress, changes)


def simulate_routes(
    workload: Workload,
    routes: Routes,
    objective: Objective,
    tolerance: float | None,
    progress: Progress | None = None,
    changes: Sequence[tuple[float, Reroute]] = (),
) -> Timeline:
    """The same over given routes. At each time in ``changes``, what is left takes new routes."""
    simulation = Simulation(workload, routes, objective, tolerance)
    for time, route in changes:
        if simulation.run(progress, until=time):
            break
        simulation.reroute(time, route)
    simulation.run(progress)
    return simulation.timeline()


def steady_rates(
    workload: Workload, routes: Routes, objective: Objective
) -> tuple[FloatArray, IntArray | None]:
    """Each row's rate when all send at once and, under max-min, the column that limits it."""
    if isinstance(objective, Allocation):
        rows = np.arange(routes.n_rows)
        return solved_rates(objective, workload, routes, rows, routes.size) if rows.size else np.empty(
            0
        ), None
    state = new_state(replace(routes, size=np.ones(routes.n_rows)), None)
    kernel.advance(state, 0.0, np.iinfo(np.int64).max)
    return state.rows["rate"].copy(), state.rows["by"].astype(int)


class FlowPilot:
    """The rough runs that a problem asks for."""

    def times(self, workload: Workload, routes: Routes) -> tuple[FloatArray, FloatArray]:
        rough = simulate_routes(workload, routes, MaxMin(), PILOT_TOLERANCE)
        return rough.start, rough.finish

    def rates(self, workload: Workload, routes: Routes, steady: bool) -> FloatArray:
        if steady:
            return steady_rates(workload, routes, MaxMin())[0]
        start, finish = self.times(workload, routes)
        draining = (finish - start - workload.duration)[routes.task] - routes.latency
        return np.divide(routes.size, draining, out=routes.lone_rate.copy(), where=draining * routes.size > 0)
