"""From a scenario to its result: the fabric, the workload, the problem, the run and the summary.

The functions whose names end in ``_of`` are cached stages. A study varies a run by giving them a changed
scenario, or by giving ``solve`` a changed problem, as in ``solve(scenario, replace(problem, policy=Spray()))``.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.engines.flow.simulate import FlowPilot, steady_rates
from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import ScenarioError, under
from flowmodel.fabric.failures import Damage, apply_failures
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.topologies.given import Graph
from flowmodel.fabric.topologies.sites import innermost
from flowmodel.items.jobs import has_queue
from flowmodel.parameters import Calibrated
from flowmodel.problem.problem import Problem
from flowmodel.results.demands import demand_findings
from flowmodel.results.jobs import slowdowns
from flowmodel.results.queues import ingress_findings, queue_findings
from flowmodel.results.result import Result, SteadyState
from flowmodel.results.run import Run
from flowmodel.results.summary.figures import summarise
from flowmodel.results.summary.keys import Header
from flowmodel.routing.policy import Policy
from flowmodel.scenario.cache import caching, keeping, stage
from flowmodel.scenario.calibration import parameters_of
from flowmodel.scenario.checks import check_engine, model_assumptions, run_assumptions
from flowmodel.scenario.engines import ENGINES
from flowmodel.scenario.hardware.building import racks_of
from flowmodel.scenario.hardware.cluster import build_cluster, filled_topology
from flowmodel.scenario.hardware.growing import with_growth
from flowmodel.scenario.jobs import queue_result
from flowmodel.scenario.model import Scenario
from flowmodel.spec import is_from_script
from flowmodel.transport.presets import PRESETS
from flowmodel.transport.transport import Transport
from flowmodel.workload.graph import Findings, Workload
from flowmodel.workload.item import build_workload

if TYPE_CHECKING:
    from flowmodel.results.routes import RouteMatrix

MOST_KEPT_LINKS = 1_000_000
"""A fabric of up to so many directed links is kept for the next run. With its paths it takes some 200 MB."""


def run(scenario: Scenario, progress: Progress | None = None, *, engine: str | None = None) -> Result:
    """Run a scenario. ``progress`` is called now and then with the part that is done.

    Giving an ``engine`` is the same as setting that key of the scenario.
    """
    scenario = scenario if engine is None else scenario.with_values({"engine": engine})
    with keeping(intact_of, scenario, partial(_may_be_kept, scenario)):
        # Constant demands alone have no time to rank, so only a run by itself answers for them.
        if not has_queue(scenario.workload) and (problem := problem_of(scenario)).workload.is_only_demands:
            scenario = on_engine(scenario, "flow")
            return summarised(scenario, problem, _simulated(scenario, problem))
        return result_of(scenario, progress)


def _may_be_kept(scenario: Scenario, intact: Fabric) -> bool:
    """A graph can change unseen, and a script's own classes may build another fabric next time, or alter this one."""
    specs = [scenario.fabric, innermost(scenario.fabric), scenario.routing, *scenario.workload]
    is_open = any(isinstance(spec, Graph) or is_from_script(type(spec)) for spec in specs)
    return intact.n_links <= MOST_KEPT_LINKS and not is_open


@stage(*Scenario.model_fields)
def result_of(scenario: Scenario, progress: Progress | None = None) -> Result:
    if has_queue(scenario.workload):
        return queue_result(scenario, problem_of, progress)
    problem = problem_of(scenario)
    finished = run_of(scenario, progress)
    return summarised(scenario, problem, finished)


@stage("transport")
def transport_of(scenario: Scenario) -> Transport:
    with under("transport"):
        return scenario.transport.resolved()


@stage(filled_topology, "fabric", "server", "transport", "growth")
def intact_of(scenario: Scenario) -> Fabric:
    """The fabric before any failure."""
    return with_growth(build_cluster(scenario), scenario)


@stage(intact_of, "failures", "seed")
def fabric_of(scenario: Scenario) -> Fabric:
    """The fabric as the run begins."""
    return after_failures(scenario, intact_of(scenario))


@stage(intact_of, "routing")
def policy_of(scenario: Scenario) -> Policy:
    return _policy(scenario, intact_of(scenario))


def _floor_plan(scenario: Scenario) -> object:
    return scenario.cost.racks


@stage(fabric_of, transport_of, _floor_plan, "workload", "software", "groups", "classes", "seed")
def workload_of(scenario: Scenario) -> Workload:
    return workload_on(scenario, fabric_of(scenario))


@stage(intact_of, fabric_of, workload_of, "routing", "failures", "switches", "allocation", "seed")
def problem_of(scenario: Scenario) -> Problem:
    return _problem(scenario, intact_of(scenario), fabric_of(scenario), workload_of(scenario))


@stage(problem_of, "engine", *ENGINES["auto"].keys)
def run_of(scenario: Scenario, progress: Progress | None = None) -> Run:
    return solve(scenario, problem_of(scenario), progress)


def after_failures(scenario: Scenario, intact: Fabric, until: float = 0.0) -> Fabric:
    """What the scenario's failures have left of a fabric at a time."""
    with scenario.locating():
        return apply_failures(intact, scenario.failures, scenario.seed, until)


def problem_on(scenario: Scenario, intact: Fabric, workload: Workload | None = None) -> Problem:
    """The scenario's problem on another fabric, which its failures strike too. A given workload keeps its hashes."""
    fabric = after_failures(scenario, intact)
    with scenario.locating():
        return _problem(scenario, intact, fabric, workload or workload_on(scenario, fabric))


def solve(scenario: Scenario, problem: Problem, progress: Progress | None = None) -> Run:
    """Run a problem in the scenario's engine."""
    with scenario.locating():
        check_engine(scenario, problem.fabric, problem.workload, problem.policy)
    return _simulated(scenario, problem, progress)


def _simulated(scenario: Scenario, problem: Problem, progress: Progress | None = None) -> Run:
    engine = ENGINES[scenario.engine]
    with scenario.locating():
        timeline = engine.simulate(
            problem, progress or no_progress, *(getattr(scenario, key) for key in engine.keys)
        )
        routes = problem.routes if scenario.engine in ("auto", "flow") else problem.loads
    if timeline.hidden is not None:
        routes = replace(routes, latency=routes.latency - timeline.hidden)
    return Run(problem.fabric, problem.workload, routes, timeline)


def summarised(scenario: Scenario, problem: Problem, run: Run) -> Result:
    """The result of a run. Slowdowns and goodput solve variants of its problem."""
    routing = "pinned" if run.workload.pinned.task.size == run.transfers.size > 0 else problem.policy.kind
    used = (run.workload.classes[tc] for tc in np.flatnonzero(np.bincount(run.workload.tc[run.transfers])))
    transports = " and ".join(dict.fromkeys(tc.transport.kind for tc in used)) or scenario.transport.kind
    header = Header(
        name=scenario.name, seed=scenario.seed, engine=scenario.engine, routing=routing, transport=transports
    )
    with scenario.locating():
        findings = _findings(scenario, problem, run)
        summary = summarise(run, header, findings, run_assumptions(scenario, routing, run), problem.policy)
    return Result(summary, scenario, run, replace(problem, memo=None))  # a copy, which keeps no routes alive


@caching()
def steady_state(scenario: Scenario) -> SteadyState:
    """The rates when all the workload's transfers send at once, whatever their sizes, starts and order."""
    from flowmodel.results.steady import steady_tables

    problem = problem_of(on_engine(scenario, "flow"))
    with scenario.locating():
        routes = problem.route(steady=True)
        rates, limiter = steady_rates(problem.workload, routes, problem.objective)
        return steady_tables(
            problem.fabric, problem.workload, routes, rates, limiter, model_assumptions(scenario)
        )


@caching()
def route_matrix(scenario: Scenario) -> "RouteMatrix":
    """The flow engine's transfers, links and other resources, for an optimisation problem of your own."""
    from flowmodel.results.routes import route_matrix_of

    problem = problem_of(on_engine(scenario, "flow"))
    with scenario.locating():
        return route_matrix_of(problem)


def on_engine(scenario: Scenario, engine: str) -> Scenario:
    return scenario.model_copy(update={"engine": engine})


def _policy(scenario: Scenario, intact: Fabric) -> Policy:
    implied = scenario.fabric.default_routing or PRESETS[scenario.transport.kind].routing or "ecmp"
    if implied == "dimension-order" and intact.network.layout is None:
        implied = "adaptive"  # it has grown out of its grid
    return scenario.routing or Policy.model_validate(implied)


def workload_on(
    scenario: Scenario, fabric: Fabric, calibrated: Mapping[str, Calibrated] | None = None
) -> Workload:
    """The scenario's workload on a fabric. ``calibrated`` stands in for the parameters of its calibration."""
    if not scenario.workload:
        raise ScenarioError(
            "there is nothing to run. Add an item, such as {kind: permutation, size: 1GB}.", "workload"
        )
    with under("software"):
        software = scenario.software.resolved(fabric.servers is not None)
        calibrated = parameters_of(software) if calibrated is None else calibrated
    options = (scenario.seed, scenario.groups, scenario.classes)
    racks = cache(partial(racks_of, scenario, fabric))
    return build_workload(
        scenario.workload, fabric, transport_of(scenario), *options, software, calibrated, racks
    )


def _problem(scenario: Scenario, intact: Fabric, fabric: Fabric, workload: Workload) -> Problem:
    failures: tuple[tuple[float, Callable[[], Fabric]], ...] = ()
    if times := scenario.failure_times:
        damage = Damage(intact, scenario.failures, scenario.seed)
        failures = tuple((time, partial(damage.at, time)) for time in times)
    settings = _policy(scenario, intact), scenario.switches, scenario.allocation, scenario.seed
    return Problem(fabric, workload, *settings, FlowPilot(), failures, intact=intact)


def _findings(scenario: Scenario, problem: Problem, run: Run) -> list[Findings]:
    found = [ingress_findings(run, transport_of(scenario))] if problem.policy.schedules else []
    if scenario.engine in ("auto", "flow"):
        found.append(slowdowns(run, lambda workload: solve(scenario, replace(problem, workload=workload))))
    found += [_goodput(scenario, problem, run), demand_findings(run)]
    return [*queue_findings(run), *(findings for findings in found if findings)]


def _goodput(scenario: Scenario, problem: Problem, run: Run) -> Findings | None:
    def without(cables: IntArray) -> Run:
        capacity = problem.intact.capacity.copy()
        capacity[2 * cables] = capacity[2 * cables + 1] = 0
        return solve(scenario, problem_on(scenario, replace(problem.intact, capacity=capacity), run.workload))

    found = {op.name: op.goodput(run, without) for op in run.workload.operations if op.goodput}
    if not found:
        return None
    return Findings(
        {"goodput": {name: dict(each.figures) for name, each in found.items()}},
        [line for each in found.values() for line in each.lines],
        [text for each in found.values() for text in each.warnings],
    )
