"""Drive the flow kernel: over time, or for the steady-state rates alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from flowmodel.allocation.objective import Allocation, MaxMin, Objective
from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.engines.flow import kernel
from flowmodel.engines.flow.contest import solved_rates
from flowmodel.engines.flow.state import SAME, column_peaks, new_state, resumed_state
from flowmodel.engines.interface import Progress, Timeline
from flowmodel.errors import SolverError
from flowmodel.notes import Note
from flowmodel.problem.problem import Problem
from flowmodel.routing.routes import Routes
from flowmodel.workload.graph import Workload

FIRST_WORK, WORK_PER_CALL = 500, 20_000_000
"""Matrix entries visited between returns to Python. They grow from what a tiny run takes to a tenth of a second's."""
AUTO_TOLERANCE = 0.001
EXACT_WORK, EXACT_WORK_PER_ENTRY = 400_000_000, 100
"""``auto`` stays exact for this much work (a few seconds), plus this much per entry of the route matrix."""
HOPELESS = 10
"""``auto`` gives up at once if staying exact looks set to take so many times that work."""
PILOT_TOLERANCE = 0.02


class Change(NamedTuple):
    """From ``time`` on, the tasks that have not ended take new routes."""

    time: float
    route: Callable[[BoolArray], Routes]
    """It gives routes for the tasks that are marked."""
    horizon: float = np.inf
    """The time of another change, which flows that begin later can wait for."""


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
        # What has happened to each row is noted in terms of the first routes. `_kept` has those now in the state.
        self._first, self._kept, self._changed_at = routes, np.arange(routes.n_rows), 0.0
        self._unsent, self._limiter = routes.size.copy(), np.full(routes.n_rows, -1)
        self._links: tuple[FloatArray, FloatArray] | None = None
        self._start, self._hidden = np.full(workload.n_tasks, np.nan), np.zeros(routes.n_rows)

    @property
    def clock(self) -> Any:
        return self.state.clock[0]

    def run(self, progress: Progress | None = None, until: float = np.inf) -> bool:
        """Go on until the time ``until``, and return whether all is done."""
        exact_work = EXACT_WORK + EXACT_WORK_PER_ENTRY * max(self.routes.matrix.nnz, self._first.matrix.nnz)
        while True:
            work, solves = int(self.clock["work"]), self._count_solves()
            status = kernel.advance(self.state, float(until), work + min(FIRST_WORK + work, WORK_PER_CALL))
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
            if self._auto and not self.clock["tolerance"]:
                per_solve = (self.clock["work"] - work) / max(self._count_solves() - solves, 1)
                if self.clock["work"] > exact_work or self._has_more_ends(
                    HOPELESS * exact_work / max(per_solve, 1)
                ):
                    self.clock["tolerance"] = AUTO_TOLERANCE
            if progress:
                progress(self.state.schedule.tally["n_done"][0] / self.workload.n_tasks)

    def _count_solves(self) -> int:
        return int(self.clock["solves"] + self.clock["repairs"])

    def _has_more_ends(self, most: float) -> bool:
        """Whether the rows that are sending would end at more than ``most`` different times, at their present rates."""
        if self.clock["n_rows"] <= most or self.clock["external"] or self.clock["work"] < WORK_PER_CALL:
            return False
        rows = self.state.rows
        sending = (rows["rate"] > 0) & (rows["left"] > 0)
        ends = np.sort(rows["since"][sending] + rows["left"][sending] / rows["rate"][sending])
        return bool(np.count_nonzero(ends[1:] > ends[:-1] * (1 + SAME)) > most)

    def left(self, now: float, chosen: IntArray | slice = slice(None)) -> FloatArray:
        """The payload that each row has still to send."""
        rows = self.state.rows[chosen]
        return np.where(rows["left"] > 0, rows["left"] - rows["rate"] * (now - rows["since"]), 0.0)

    def reroute(self, change: Change) -> None:
        """Go on over new routes."""
        now, tasks = change.time, self.state.schedule.tasks
        self._add_to_links(*self._account(now, self.left(now)))
        can_wait = self.workload.is_flow & (tasks["start"] > change.horizon)
        wanted = (~tasks["begun"] | (tasks["unfinished"] > 0)) & ~can_wait
        self.routes, self._log_prices = change.route(wanted), None
        self.state = resumed_state(self.state, self.routes, self.workload, now)
        self._kept = np.flatnonzero(wanted[self._first.task])
        self.state.rows["left"] = self._unsent[self._kept]
        self.state.rows["in_step"] -= np.nan_to_num(now - self._start[self.routes.task])

    def _account(self, now: float, left: FloatArray | float) -> tuple[FloatArray, FloatArray, float]:
        """Note the time since the routes last changed. Return its rows' bytes, its columns' peaks, and its length."""
        tasks, rows, kept = self.state.schedule.tasks, self.state.rows, self._kept
        np.copyto(self._start, tasks["start"], where=np.isnan(self._start) & tasks["begun"])
        limiter = rows["limiter"]
        if self.routes is not self._first:
            first_column = np.full(self.routes.capacity.size + 1, -1)
            first_column[self.routes.column] = self._first.column
            limiter = first_column[limiter]
        sent, seconds = self._unsent[kept] - left, now - self._changed_at
        self._limiter[kept], self._hidden[kept], self._unsent[kept] = limiter, rows["hidden"], left
        self._changed_at = now
        return sent, column_peaks(self.state, self.routes), seconds

    def _add_to_links(
        self, sent: FloatArray, peak: FloatArray, seconds: float
    ) -> tuple[FloatArray, FloatArray]:
        """Each link's bytes and peak use, up to the end of this period."""
        load, use = self.routes.link_load(sent, seconds), self.routes.link_use(peak)
        if self._links is not None:
            load, use = load + self._links[0], np.maximum(use, self._links[1])
        self._links = load, use
        return self._links

    def timeline(self) -> Timeline:
        """End the run. Its state is let go before the links' figures are made, which then need no more memory."""
        finish, tolerance = self.state.schedule.tasks["finish"].copy(), float(self.clock["tolerance"])
        last_period = self._account(finish.max(), 0.0)
        del self.state
        link_bytes, link_peak = self._add_to_links(*last_period)
        note = Note(
            "rate-tolerance",
            f"One solve of the rates served for many ends, which can move a time by about {tolerance:.2%}. "
            "'tolerance: 0' is exact.",
            "tolerance",
        )
        return Timeline(
            start=self._start,
            finish=finish,
            link_bytes=link_bytes,
            link_peak=link_peak,
            limiter=None if isinstance(self.objective, Allocation) else self._limiter,
            hidden=self._hidden if self._hidden.any() else None,
            tolerance=tolerance,
            assumptions=(note,) if tolerance else (),
        )

    def _set_rates(self, objective: Allocation) -> None:
        rows = np.sort(self.state.ends["id"][: self.clock["n_rows"]])
        if self._log_prices is None:
            self._log_prices = np.full(self.routes.capacity.size, -np.inf)
        left = self.left(self.clock["now"], rows)
        rates = solved_rates(objective, self.workload, self.routes, rows, left, self._log_prices)
        self.state.rows["level"][rows] = rates / self.routes.weight[rows]
        self.clock["has_rates"] = True
        self.clock["work"] += self.clock["n_entries"] * 10
        self._solves += 1


def simulate(problem: Problem, tolerance: float | None = None, progress: Progress | None = None) -> Timeline:
    """When each task begins and ends. A ``tolerance`` of None is ``auto``."""

    def reroute(number: int) -> Callable[[BoolArray], Routes]:
        return lambda wanted: problem.after_failure(number, wanted).routes

    times = [time for time, _ in problem.failures]
    horizons = [*times[1:], np.inf] if times and problem.rows_are_independent else [np.inf] * len(times)
    changes = [Change(time, reroute(number), horizons[number]) for number, time in enumerate(times)]
    return simulate_routes(problem.workload, problem.routes, problem.objective, tolerance, progress, changes)


def simulate_routes(
    workload: Workload,
    routes: Routes,
    objective: Objective,
    tolerance: float | None,
    progress: Progress | None = None,
    changes: Sequence[Change] = (),
) -> Timeline:
    """The same over given routes."""
    simulation = Simulation(workload, routes, objective, tolerance)
    for change in changes:
        if simulation.run(progress, until=change.time):
            break
        simulation.reroute(change)
    simulation.run(progress)
    return simulation.timeline()


def steady_rates(
    workload: Workload, routes: Routes, objective: Objective
) -> tuple[FloatArray, IntArray | None]:
    """Each row's rate when all send at once and, under max-min, the column that limits it."""
    if isinstance(objective, Allocation):
        rows = np.arange(routes.n_rows)
        return (
            solved_rates(objective, workload, routes, rows, routes.size.copy()) if rows.size else np.empty(0)
        ), None
    state = new_state(replace(routes, size=np.ones(routes.n_rows)), None)
    while kernel.advance(state, 0.0, 2 * int(state.clock["work"][0]) + FIRST_WORK) == kernel.BUSY:
        pass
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
