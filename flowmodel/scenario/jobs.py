"""A scenario whose workload is a queue of jobs. It is many small runs, each a scenario of ``training`` items."""

from collections.abc import Callable, Sequence

from flowmodel.engines.interface import Progress, Timeline, no_progress
from flowmodel.errors import ScenarioError, under
from flowmodel.items.compute import Compute
from flowmodel.items.jobs import Jobs
from flowmodel.jobs.replay import Cluster, replay
from flowmodel.jobs.result import JobsResult, jobs_result
from flowmodel.jobs.tolls import MOST_SAMPLES
from flowmodel.problem.problem import Problem
from flowmodel.results.summary.keys import Header
from flowmodel.scenario.checks import check_engine, default_routing, late_failures, model_assumptions
from flowmodel.scenario.engines import ENGINES
from flowmodel.scenario.model import Scenario
from flowmodel.units import Time
from flowmodel.workload.item import Item


def queue_result(
    scenario: Scenario, problem_of: Callable[[Scenario], Problem], progress: Progress | None
) -> JobsResult:
    item = _the_queue(scenario)

    def problem_with(items: Sequence[Item]) -> Problem:
        problem = problem_of(scenario.model_copy(update={"workload": tuple(items)}))
        check_engine(scenario, problem.fabric, problem.workload, problem.policy)
        return problem

    def with_queues(problem: Problem) -> Timeline:
        settings = scenario.budget / MOST_SAMPLES, scenario.tolerance, scenario.ode, scenario.packet
        return ENGINES["auto"].simulate(problem, no_progress, *settings)

    idle = problem_with([Compute(duration=Time("1s"))])
    cluster = Cluster(
        *(idle, problem_with, with_queues if scenario.engine == "auto" else None, scenario.groups),
        *(None if scenario.tolerance == "auto" else scenario.tolerance, float(scenario.budget)),
    )
    with under("workload", 0):
        found = replay(item, cluster, progress or no_progress)
    routing = idle.policy.kind
    header = Header(
        name=scenario.name,
        seed=scenario.seed,
        engine=scenario.engine,
        routing=routing,
        transport=scenario.transport.kind,
    )
    notes = model_assumptions(scenario)
    if scenario.routing is None:
        notes.append(default_routing(routing))
    if scenario.engine == "flow":
        notes += scenario.no_effect("switches", "ode", "packet", because="the flow engine has no queues")
    notes += late_failures(scenario, max(job.finish for job in found.jobs))
    return jobs_result(scenario, item, idle, found, header, notes)


def _the_queue(scenario: Scenario) -> Jobs:
    if len(scenario.workload) > 1:
        message = "a queue of jobs must be the only item. List the other jobs in its file, or remove them."
        raise ScenarioError(message, "workload")
    if scenario.engine not in ("auto", "flow"):
        message = f"the {scenario.engine} engine cannot follow a queue of jobs. Use auto, which samples it, or flow."
        raise ScenarioError(message, "engine")
    (item,) = scenario.workload
    assert isinstance(item, Jobs)
    return item
