"""The failure study: random samples, the worst single part, and whether to drain a slow link."""

from typing import cast

import numpy as np

from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import ScenarioError, check_choice
from flowmodel.notes import Note, Notes, judged, noted
from flowmodel.problem.problem import Problem
from flowmodel.results.run import Run
from flowmodel.results.service import FIRST_TOKEN
from flowmodel.results.summary.stakes import stakes
from flowmodel.results.text import Row
from flowmodel.scenario.cache import caching
from flowmodel.scenario.checks import model_assumptions
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import on_engine, problem_of, run_of, solve
from flowmodel.studies.explain.measure import Measure
from flowmodel.studies.failures.drain import MOST_DRAINED, drain_or_keep
from flowmodel.studies.failures.makespan import in_one_period, makespan
from flowmodel.studies.failures.result import FailureSummary, failure_study
from flowmodel.studies.failures.samples import CONFIRMED, is_random, random_failures, sample_failures
from flowmodel.studies.failures.single import (
    Metric,
    affordable_tries,
    check_count,
    single_warnings,
    worst_single,
)
from flowmodel.studies.saturation import scaled_traffic
from flowmodel.studies.throughput import MOST_SINGLES, THROUGHPUT, throughput_assumptions
from flowmodel.studies.variants import (
    BUDGETS_PER_STUDY,
    one_of,
    screening,
    whole_cost,
)

METRICS = {
    "makespan": Metric("makespan_s", makespan, 1),
    "latency": Metric(FIRST_TOKEN, lambda *case: Measure(FIRST_TOKEN).of(solve(*case)), 1),
    "throughput": THROUGHPUT,
}
MOST_SAMPLES = 1_000_000
SCREENED = Note(
    "failures-screened",
    "Failures were ranked under max-min rates. The worst cable and switch and the best, median, 90th-percentile and "
    "worst sample were run again with queues, and the other samples scaled between those.",
    about="method",
)
NOISY = Note(
    "queue-noise",
    "A time that is within the queues' noise of the baseline is given as the baseline.",
    about="method",
)


@caching()
def failures(
    scenario: Scenario,
    *,
    samples: int = 100,
    cables: float | None = None,
    switches: float | None = None,
    metric: str | None = None,
    singles: int | None = None,
    progress: Progress | None = None,
) -> FailureSummary:
    """What failures do to a scenario. The traffic and its hashes are the same in every sample.

    Parameters
    ----------
    samples
        How many times the scenario's random failures are drawn.
    cables, switches
        Fail these fractions at random instead. If neither they nor the scenario say, 1% of the cables fail.
    metric
        ``makespan``; ``latency``, the 99th percentile of the time to the first token, which is the default for a
        service; or ``throughput``, which is the default for demands in Gb/s alone.
    singles
        How many cables, and how many switches, to fail in turn. By default as many as is quick.
    """
    check_count(samples, "samples", 0, MOST_SAMPLES)
    check_count(singles, "singles", 0, MOST_SINGLES)
    if metric is not None:
        check_choice(metric, METRICS, "metric")
    fixed = tuple(failure for failure in scenario.failures if not is_random(failure))
    calm = scenario.model_copy(update={"failures": fixed})
    calm = on_engine(calm, "flow") if metric == "throughput" else calm
    problem = problem_of(calm)
    only_demands = problem.workload.background.any() and not problem.workload.copies.any()
    if only_demands and metric == "makespan":
        raise ScenarioError("demands in Gb/s never end, so they have no makespan. Use throughput.", "metric")
    is_service = any(op.kind == "inference" for op in problem.workload.operations)
    if metric == "latency" and not is_service:
        raise ScenarioError("only an 'inference' item has a latency. Use makespan or throughput.", "metric")
    chosen = METRICS[metric or ("throughput" if only_demands else "latency" if is_service else "makespan")]
    tick = progress or no_progress
    drawn, notes = random_failures(scenario, problem, cables, switches) if samples else ((), [])

    noise = 0.0
    if chosen is THROUGHPUT:
        with scenario.locating():
            traffic, demands = scaled_traffic(problem)
        baseline, routes, load = (
            traffic.throughput,
            traffic.routes,
            traffic.load + (demands.load if demands else 0),
        )
        notes += throughput_assumptions(calm, problem)
        shares = {"bandwidth": 1.0, "routing": 1.0}
    else:
        run = run_of(calm)
        calm, with_queues = screening(calm), calm
        is_fair, shares = run.timeline.totals is None, stakes(run) | {"routing": 1.0}
        exact = in_one_period(calm, problem) if chosen.measure is makespan and is_fair else None
        baseline, routes, load = exact or Measure(chosen.key).of(run), run.routes, run.timeline.link_bytes
        if baseline == np.inf:
            raise ScenarioError(
                "the service is overloaded before anything fails, so it has no latency. Lower its 'rate'.",
                "workload",
            )
        if calm is not with_queues:
            tries = affordable_tries(calm, problem, routes) if singles is None else singles
            n_runs = samples + min(tries, problem.fabric.n_links // 2) + min(tries, problem.fabric.n_switches)
            queued, noise = _confirming(chosen, with_queues, run, baseline), run.noise
            is_cheap = n_runs * whole_cost(calm, problem, run) <= BUDGETS_PER_STUDY * calm.budget
            chosen = queued if is_cheap and not run.is_sampled else chosen._replace(with_queues=queued)
            notes += [SCREENED] * bool(chosen.with_queues) + [NOISY] * bool(noise)
        notes += [
            *model_assumptions(scenario),
            Note(
                "rerouting",
                f"Routing is {problem.policy.kind}, and is worked out anew around failures.",
                about="method",
            ),
        ]
    singles = affordable_tries(calm, problem, routes) if singles is None else singles
    first = samples / max(samples + singles, 1)
    same = baseline * (1 - 2 * noise), baseline, baseline * (1 + 2 * noise)
    sampled = sample_failures(
        calm, problem, chosen, drawn, samples if drawn else 0, same, lambda done: tick(first * done)
    )
    worst = (
        worst_single(calm, problem, chosen, load, singles, lambda done: tick(first + (1 - first) * done))
        if singles
        else {}
    )
    for each in worst.values():
        if noise and cast(Row, each)[chosen.key] == baseline:
            each["failure"] = None
    slow = drain_or_keep(calm, problem, chosen.with_queues or chosen, baseline)
    found = FailureSummary(
        name=scenario.name,
        seed=scenario.seed,
        metric=chosen.key,
        baseline=baseline,
        worst_single=worst,
        slow_cables=slow,
        **sampled,
        **noted(
            judged(problem.fabric, problem.workload, routes, Notes(notes, single_warnings(worst)), **shares)
        ),
    )
    return failure_study(scenario, found)


def _confirming(metric: Metric, scenario: Scenario, calm: Run, baseline: float) -> Metric:
    """The metric in the default engine. A figure that cannot be told from the baseline is the baseline."""
    budget = one_of(len(CONFIRMED) + 2 + min(len(scenario.failures), MOST_DRAINED), scenario).budget

    def measure(screen: Scenario, problem: Problem) -> float:
        run = solve(screen.model_copy(update={"engine": "auto", "budget": budget}), problem)
        value = Measure(metric.key).of(run) if run.timeline.totals else metric.measure(screen, problem)
        return baseline if abs(value - baseline) <= (calm.noise + run.noise) * baseline else value

    return metric._replace(measure=measure)
