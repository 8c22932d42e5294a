"""A run's makespan, without following its events where it can be read off the links' loads."""

import numpy as np

from flowmodel.allocation.objective import MaxMin
from flowmodel.arrays import share
from flowmodel.problem.problem import Problem
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import solve
from flowmodel.studies.variants import screening


def makespan(scenario: Scenario, problem: Problem) -> float:
    """The makespan, by the short way if there is one."""
    return in_one_period(scenario, problem) or solve(scenario, problem).makespan


def has_no_queues(scenario: Scenario) -> bool:
    return scenario.engine in ("auto", "flow") and screening(scenario) is scenario


def in_one_period(scenario: Scenario, problem: Problem) -> float | None:
    """The makespan of equal transfers that all begin at 0 under max-min, or None for any other run.

    The rows of the busiest column then have the least rate, and keep it to their end, since the least rate
    never falls as rows leave. So they drain last, just when that column has carried its bytes.
    """
    workload = problem.workload
    if not has_no_queues(scenario) or scenario.failure_times or workload.before.size or workload.start.any():
        return None
    routes = problem.routes
    if not (isinstance(problem.objective, MaxMin) and routes.n_rows) or np.ptp(routes.size / routes.weight):
        return None
    if routes.overlap is not None:
        return None
    busy = share(routes.size @ routes.matrix, routes.capacity)
    tail = routes.latency + workload.duration[routes.task]
    last = routes.matrix @ (busy == busy.max()) > 0
    if tail[last].max() < tail.max():
        return None
    return max(float(busy.max() + tail.max()), float(workload.duration.max()))
