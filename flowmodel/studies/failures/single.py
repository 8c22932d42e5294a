"""The worst single cable and the worst single switch, found by failing them one at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from flowmodel.allocation.objective import Allocation
from flowmodel.arrays import BoolArray, FloatArray, IntArray, occurrence, share
from flowmodel.errors import DeadlockError, ScenarioError, UnreachableError
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.problem.problem import Problem
from flowmodel.results.text import Row
from flowmodel.routing.routes import Routes
from flowmodel.scenario.model import Scenario
from flowmodel.studies.variants import Part, cable_ends, part_name, with_cables
from flowmodel.wording import count

DISCONNECTED, OVERLOADED, DEADLOCKED = "disconnected", "overloaded", "deadlocked"
WORK = 1e7
"""The matrix entries, links and tasks that all the tries for one kind of part may visit, by default."""
SOLVER_COST = 30
"""How much dearer a try is when routes or rates are found by iteration."""
FEWEST_TRIES, MOST_TRIES = 4, 400


class Fatal(TypedDict):
    failure: Part
    outcome: str


class Worst(TypedDict):
    """The worst part of one kind to lose. The metric without it is under the metric's own key."""

    failure: Part | None
    fatal: list[Fatal]
    tried: int
    candidates: int
    lifelines: int


class Metric(NamedTuple):
    """A figure of merit, by its key in the results."""

    key: str
    measure: Callable[[Scenario, Problem], float]
    sign: int
    """1 if more is worse, and -1 if less is."""
    with_queues: "Metric | None" = None
    """Where ``measure`` only screens under max-min, the metric for the cases that are reported."""

    def attempt(self, scenario: Scenario, problem: Problem) -> float | str:
        """The figure, or the word for why there is none."""
        try:
            with scenario.locating():
                value = self.measure(scenario, problem)
            return OVERLOADED if self.sign > 0 and value == np.inf else value
        except UnreachableError:
            return DISCONNECTED
        except DeadlockError:
            return DEADLOCKED
        except ScenarioError as error:
            if error.key == ("workload",) and problem.workload.background.any():
                return OVERLOADED
            raise


def affordable_tries(scenario: Scenario, problem: Problem, routes: Routes) -> int:
    """How many parts of each kind to try, from counted work, so that a study repeats exactly."""
    cost = routes.matrix.nnz + problem.fabric.n_links + 10 * problem.workload.n_tasks
    solved = problem.policy.kind in ("optimal", "adaptive", "balanced") or isinstance(
        scenario.allocation, Allocation
    )
    cost *= SOLVER_COST ** (solved + (scenario.engine in ("ode", "packet")))
    return int(np.clip(WORK / cost, FEWEST_TRIES, MOST_TRIES))


def worst_single(
    scenario: Scenario,
    problem: Problem,
    metric: Metric,
    load: FloatArray,
    tries: int,
    tick: Callable[[float], None],
) -> dict[str, Worst]:
    """For cables and for switches, the worst to lose among the ``tries`` busiest. ``load`` is per link."""
    fabric, network = problem.fabric, problem.fabric.network
    a, b, cables = fabric.tail[::2], fabric.head[::2], np.arange(fabric.n_links // 2)
    busy = share(load, fabric.capacity).reshape(-1, 2).max(axis=1) * (cables < network.n_links // 2)
    only_cable, only_switch = _lifelines(fabric, busy > 0)
    switch_busy = np.zeros(fabric.n_nodes)
    for end in (a, b):
        np.maximum.at(switch_busy, end, busy * fabric.between_switches[::2] + 1e-9 * busy)
    switch_busy[: fabric.n_endpoints] = 0
    kinds: dict[str, Any] = {
        "cable": (busy, fabric.tier[::2], only_cable, lambda c: cables != c, lambda c: cable_ends(fabric, c)),
        "switch": (
            *(switch_busy, fabric.nodes.tier, only_switch),
            *(lambda s: (a != s) & (b != s), lambda s: {"switch": fabric.nodes.name(s)}),
        ),
    }
    found = {}
    for done, (kind, (use, tier, lifeline, survivors, describe)) in enumerate(kinds.items()):
        candidates, outcomes = _busiest_first(use * ~lifeline, tier), []
        for part in candidates[:tries]:
            damaged = with_cables(scenario, problem, survivors(part).astype(float))
            outcomes.append((part, metric.attempt(scenario, damaged)))
            tick((done + len(outcomes) / min(tries, candidates.size)) / 2)
        survived = [(part, value) for part, value in outcomes if not isinstance(value, str)]
        worst, figure = max(survived, key=lambda outcome: metric.sign * outcome[1], default=(None, None))
        if worst is not None and metric.with_queues:
            value = metric.with_queues.attempt(
                scenario, with_cables(scenario, problem, 1.0 * survivors(worst))
            )
            outcomes[candidates.tolist().index(worst)] = worst, value
            worst, figure = (None, None) if isinstance(value, str) else (worst, value)
        found[kind] = Worst(
            failure=None if worst is None else describe(worst),
            fatal=[
                Fatal(failure=describe(part), outcome=word)
                for part, word in outcomes
                if isinstance(word, str)
            ],
            tried=len(outcomes),
            candidates=candidates.size,
            lifelines=int(lifeline.sum()),
        )
        cast(Row, found[kind])[metric.key] = figure
    return found


def _lifelines(fabric: Fabric, used: BoolArray) -> tuple[BoolArray, BoolArray]:
    """The cables, and the switches, that are the only way to some endpoint with traffic.

    Without failover, each NIC is such an endpoint.
    """
    seen = fabric if fabric.servers and fabric.servers.spec.failover else fabric.network
    own = np.flatnonzero((seen.tail < seen.n_endpoints) & seen.alive)
    host, neighbour = seen.tail[own], fabric.head[own]
    homes = np.bincount(np.unique(host * fabric.n_nodes + neighbour) // fabric.n_nodes)
    cable, switch = np.zeros(used.size, bool), np.zeros(fabric.n_nodes, bool)
    cable[own[np.bincount(host)[host] == 1] // 2] = True
    switch[neighbour[(homes[host] == 1) & used[own // 2] & (neighbour >= fabric.n_endpoints)]] = True
    return cable & used, switch


def _busiest_first(busy: FloatArray, tier: IntArray) -> IntArray:
    """The parts that carry anything: the busiest of each tier, then the second busiest of each, and so on."""
    order = np.argsort(-busy, kind="stable")[: np.count_nonzero(busy)]
    return order[np.argsort(occurrence(tier[order]), kind="stable")]


def single_lines(found: dict[str, Worst], key: str, show: Callable[[float], str]) -> list[str]:
    lines = []
    for kind, worst in found.items():
        label = f"Worst {kind}"
        if worst["failure"]:
            among = f"the {worst['tried']:,} busiest of" if worst["tried"] < worst["candidates"] else "all"
            tried = f"tried {among} {worst['candidates']:,} in use"
            lines.append(
                f"{label:14}{show(cast(Row, worst)[key])} without {part_name(worst['failure'])} ({tried})"
            )
            label = ""
        elif cast(Row, worst)[key] is not None:
            lines.append(f"{label:14}none of the {worst['tried']:,} tried costs more than the queues' noise")
            label = ""
        if fatal := worst["fatal"]:
            example = f"{part_name(fatal[0]['failure'])}, which leaves the traffic {fatal[0]['outcome']}"
            lines.append(f"{label:14}{len(fatal):,} cannot be lost at all, such as {example}")
            label = ""
        if worst["lifelines"]:
            only = f"{count(worst['lifelines'], kind)} not tried"
            lines.append(f"{label:14}{only}: losing an endpoint's only {kind} stops its job")
    return lines


def single_warnings(found: dict[str, Worst]) -> list[Note]:
    return [
        Note(
            "singles-left-out",
            f"Only the {worst['tried']:,} busiest of {worst['candidates']:,} {noun} were failed in turn, so "
            f"another may be worse. --singles {worst['candidates']} tries them all.",
        )
        for noun, worst in zip(("cables", "switches"), found.values(), strict=False)
        if worst["tried"] < worst["candidates"]
    ]


def check_count(given: int | None, name: str, least: int, most: int) -> None:
    if given is not None and not (isinstance(given, int | np.integer) and least <= given <= most):
        raise ScenarioError(f"{given!r} will not do. Give a whole number from {least} to {most:,}.", name)
