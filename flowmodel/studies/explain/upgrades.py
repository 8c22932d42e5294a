"""The sets of links most worth upgrading.

Each transfer on the critical path marks a stretch of the run, which lasts at least as long as its busiest link
needs for the bytes that cross it then. The linear program that minimises the sum of the stretches has a dual
price for each link: the seconds gained per unit of relative capacity. Equally full links share a price and
gain only together, so they are ranked as sets, tier by tier, and each set is confirmed by running again.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from flowmodel.allocation.solver import solve
from flowmodel.arrays import FloatArray, IntArray, share
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.problem.problem import Problem
from flowmodel.results.run import Run
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import after_failures, fabric_of, problem_of
from flowmodel.studies.explain.changes import Parts, is_for_sale, upgraded, used_parts
from flowmodel.studies.explain.measure import Measure, gains
from flowmodel.studies.explain.text import NextLimit, PartSet, Upgrade
from flowmodel.studies.variants import cable_ends, one_of

MOST_STRETCHES = 48
"""A longer critical path is sampled evenly in time."""
EQUALLY_FULL = 0.99
"""Links within this fraction of the busiest are taken to be as busy, since upgrading it alone would gain little."""
MOST_SETS, MOST_RUNS = 3, 7
LEAST_GAIN = 1e-3
"""A smaller part of the makespan is not worth naming."""


def upgrades(scenario: Scenario, run: Run, factor: float) -> dict[Parts, Upgrade]:
    """The upgrades that gain time under max-min."""
    makespan, fabric = run.makespan, run.fabric
    waiting = [
        (parts, price, makespan)
        for parts, price in priced_sets(scenario, problem_of(scenario), run)[:MOST_SETS]
        if is_for_sale(fabric, parts)
    ]
    found, tried = {}, set[Parts]()
    while waiting and len(tried) < MOST_RUNS:
        parts, price, before = waiting.pop(0)
        if parts in tried:
            continue
        tried.add(parts)
        problem, again = upgraded(scenario, parts, factor)
        limits, after = priced_sets(scenario, problem, again), again.makespan
        if before - after > LEAST_GAIN * makespan:
            behind = None
            if limits:
                behind = NextLimit(**_described(fabric, limits[0][0]), same=parts.plus(limits[0][0]) == parts)
            own, saved = _described(fabric, parts, listed=True), makespan - after
            found[parts] = Upgrade(**own, price_s=price, makespan_s=after, saved_s=saved, next_limit=behind)
        more = (limit for limit, _ in limits[:MOST_SETS] if is_for_sale(fabric, limit))
        waiting.append((parts.plus(*more), price, min(before, after)))
    return found


def by_tier(scenario: Scenario, fair: Run, factor: float, judged: list[Measure]) -> dict[Parts, Upgrade]:
    """For a service, whose requests lie on no one critical path: each tier of the network, and then all together."""
    now = {measure.key: measure.of(fair) for measure in judged}
    found: dict[Parts, Upgrade] = {}
    sets = [parts for parts in used_parts(fair).values() if is_for_sale(fair.fabric, parts)]
    for parts in sets + [Parts().plus(*sets)] * (len(sets) > 1):
        run = upgraded(scenario, parts, factor)[1]
        after = {measure.key: measure.of(run) for measure in judged}
        known = [now, *(each["times_s"] for each in found.values() if parts not in sets)]
        helps = any(after[key] < (1 - LEAST_GAIN) * min(times[key] for times in known) for key in now)
        if helps and max(after.values()) < np.inf:
            saved = now[judged[0].key] - after[judged[0].key]
            own = _described(fabric_of(scenario), parts, listed=True)
            found[parts] = Upgrade(**own, makespan_s=run.makespan, times_s=after, saved_s=saved)
    return found


def confirmed(
    screened: dict[Parts, Upgrade], scenario: Scenario, run: Run, factor: float, judged: list[Measure]
) -> dict[Parts, Upgrade]:
    """Those that still gain in the scenario's engine, with its times."""
    found = {}
    for parts, upgrade in screened.items():
        try:
            again = upgraded(one_of(len(screened), scenario), parts, factor)[1]
        except ScenarioError:  # it deadlocks, or the buffers have no room for the faster ports' headroom
            continue
        if (saved := gains(judged, run, again)).max() > 0:
            found[parts] = upgrade | {"makespan_s": again.makespan, "saved_s": float(saved[0])}
            if "times_s" in upgrade:
                found[parts]["times_s"] = {
                    each.key: each.of(run) - gain for each, gain in zip(judged, saved.tolist(), strict=True)
                }
    return found


def priced_sets(scenario: Scenario, problem: Problem, run: Run) -> list[tuple[Parts, float]]:
    """Each tier's or resource's columns that have a price, with the sum of their prices, dearest first."""
    if scenario.failure_times:
        fabric = after_failures(scenario, problem.intact, run.makespan)
        run = Run(fabric, run.workload, replace(problem, fabric=fabric).route(), run.timeline)
    prices = _prices(run)
    totals, sets = np.bincount(run.column_kind, prices), []
    for kind in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals > LEAST_GAIN * run.makespan)]:
        priced = (run.column_kind == kind) & (prices > 0)
        cables = frozenset((np.flatnonzero(priced[run.routes.column]) // 2).tolist())
        sets.append((Parts(cables, frozenset(() if cables else [run.kinds[kind]])), float(totals[kind])))
    return sets


def _prices(run: Run) -> FloatArray:
    """The dual price of each column, in seconds."""
    import cvxpy as cp

    tasks, seconds = _stretches(run)
    if not tasks.size:
        return np.zeros(run.routes.capacity.size)
    full = [_fullest(run, task) for task in tasks]
    column, stretch = np.concatenate(full), np.arange(tasks.size).repeat([part.size for part in full])
    length = cp.Variable(tasks.size)  # relative to what it is now
    carried = csr_array((np.ones(column.size), (np.arange(column.size), stretch))) @ length >= 1
    # An interior-point solver shares a price among equally full links, where the simplex method would pick one.
    solve(
        cp.Problem(cp.Minimize(seconds / seconds.sum() @ length), [carried]),
        "CLARABEL",
        "Use 'flowmodel run'",
    )
    return np.bincount(column, carried.dual_value * seconds.sum(), run.routes.capacity.size)


def _stretches(run: Run) -> tuple[IntArray, FloatArray]:
    """Transfers of the critical path, and the seconds of sending that each stands for."""
    path = run.critical_path[np.diff(run.row_starts)[run.critical_path] > 0]
    seconds = (run.finish - run.start)[path] - run.latency(path)
    path, seconds = (values[seconds > 1e-12 * run.makespan] for values in (path, seconds))
    if path.size <= MOST_STRETCHES:
        return path, seconds
    step = seconds.sum() / MOST_STRETCHES
    chosen, count = np.unique(
        np.searchsorted(seconds.cumsum(), (np.arange(MOST_STRETCHES) + 0.5) * step), return_counts=True
    )
    return path[chosen], count * step


def _fullest(run: Run, task: int) -> IntArray:
    """The busiest columns while ``task`` was sending, among those of the transfers that ended with it."""
    routes, everything = run.routes, np.arange(run.workload.n_tasks)
    start, stop = run.start, run.finish - run.latency(everything)
    overlap = np.maximum(np.minimum(stop, stop[task]) - np.maximum(start, start[task]), 0)
    part = share(overlap, stop - start)[routes.task]
    rows = np.flatnonzero(part)
    matrix = routes.matrix[rows]
    busy = share((routes.size * part)[rows] @ matrix, routes.capacity)
    alike = np.abs(run.finish - run.finish[task]) <= (1 - EQUALLY_FULL) * (stop[task] - start[task])
    busy *= alike[routes.task[rows]] @ matrix > 0
    return np.flatnonzero(busy >= EQUALLY_FULL * busy.max())


def _described(fabric: Fabric, parts: Parts, listed: bool = False) -> PartSet:
    cables = np.array(sorted(parts.cables), int)
    tiers, counts = np.unique(fabric.tier[2 * cables], return_counts=True)
    return {
        "count": cables.size,
        "tiers": {fabric.tiers[tier]: int(count) for tier, count in zip(tiers, counts, strict=True)},
        "resources": sorted(parts.resources),
        "cables": [cable_ends(fabric, cable) for cable in (cables if listed else cables[:1])],
    }
