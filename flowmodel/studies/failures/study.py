"""The failure study: random samples, the worst single part, and whether to drain a slow link."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypedDict, cast

import numpy as np

from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import ScenarioError, check_choice
from flowmodel.fabric.failures import Failure, apply_failures
from flowmodel.notes import Note, Noted, Notes, judged, noted
from flowmodel.problem.problem import Problem
from flowmodel.results.answer import Summary
from flowmodel.results.run import Run
from flowmodel.results.service import FIRST_TOKEN
from flowmodel.results.stakes import stakes
from flowmodel.results.text import Row, aligned, titled
from flowmodel.scenario.cache import caching
from flowmodel.scenario.checks import model_assumptions
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import after_failures, on_engine, problem_of, problem_on, run_of, solve
from flowmodel.seeds import derive
from flowmodel.studies.explain.measure import Measure
from flowmodel.studies.failures.makespan import in_one_period, makespan
from flowmodel.studies.failures.single import (
    DEADLOCKED,
    DISCONNECTED,
    OVERLOADED,
    Metric,
    Worst,
    affordable_tries,
    check_count,
    single_lines,
    single_warnings,
    worst_single,
)
from flowmodel.studies.saturation import scaled_traffic
from flowmodel.studies.throughput import MOST_SINGLES, THROUGHPUT, throughput_assumptions
from flowmodel.studies.variants import (
    BUDGETS_PER_STUDY,
    Part,
    cable_ends,
    one_of,
    part_name,
    screening,
    whole_cost,
    with_cables,
)
from flowmodel.units import format_time

if TYPE_CHECKING:
    import pandas as pd

METRICS = {
    "makespan": Metric("makespan_s", makespan, 1),
    "latency": Metric(FIRST_TOKEN, lambda *case: Measure(FIRST_TOKEN).of(solve(*case)), 1),
    "throughput": THROUGHPUT,
}
LABELS = {"makespan_s": "Makespan", FIRST_TOKEN: "TTFT (p99)", "throughput": "Throughput"}
DEFAULT_CABLES = 0.01
MOST_SAMPLES = 1_000_000
MOST_DRAINED = 20
"""The most slow cables that are judged one by one."""
CONFIRMED = (0, 0.5, 0.9, 1)
"""The quantiles of the samples under max-min that are run again with queues."""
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
SAME = 1e-6
"""Results closer than this fraction are a tie."""


class Verdict(TypedDict):
    """Whether to drain a slow cable or, where ``failure`` is None, all of them."""

    failure: Part | None
    kept: float
    drained: float | str
    verdict: str


class Sampled(TypedDict):
    disconnected: int
    overloaded: int
    deadlocked: int
    distribution: dict[str, float]
    worst_sample: list[Part]
    samples: list[Row]


class FailureSummary(Sampled, Noted):
    name: str
    seed: int
    metric: str
    baseline: float
    worst_single: dict[str, Worst]
    slow_cables: list[Verdict]


class FailureStudy(Summary):
    """What ``failures`` returns."""

    @property
    def samples(self) -> pd.DataFrame:
        """A row per sample: ``sample, failed_cables, outcome``, the metric and any ``max_min_s, confirmed``."""
        import pandas as pd

        columns = ["sample", "failed_cables", "outcome", self["metric"]]
        return pd.DataFrame(self["samples"], columns=None if self["samples"] else columns)


def _text(found: FailureSummary) -> str:
    key = found["metric"]

    def show(value: float | str) -> str:
        return (
            value if isinstance(value, str) else format_time(value) if key.endswith("_s") else f"{value:.2%}"
        )

    lines = [f"{LABELS[key]:14}{show(found['baseline'])} with no random failure"]
    if count := len(found["samples"]):
        lost = f"; {found['disconnected']:,} {DISCONNECTED}"
        lost += f"; {found['overloaded']:,} {OVERLOADED}" * bool(found["overloaded"])
        lost += f"; at least {found['deadlocked']:,} {DEADLOCKED}" * bool(found["deadlocked"])
        failed = np.mean([sample["failed_cables"] for sample in found["samples"]])
        lines.append(f"Samples       {count:,}, with {failed:,.4g} cable(s) hit in each{lost}")
    if found["distribution"]:
        figures = ", ".join(f"{name} {show(value)}" for name, value in found["distribution"].items())
        lines.append(f"Distribution  {figures}")
    lines += single_lines(found["worst_single"], key, show)
    rows = [
        (name, show(slow["kept"]), show(slow["drained"]), slow["verdict"])
        for slow in found["slow_cables"]
        for name in [part_name(slow["failure"]) if slow["failure"] else "all of them"]
    ]
    lines += ["", *aligned(("Slow or lossy cable", "kept", "drained", "verdict"), rows)] * bool(rows)
    return titled(found["name"], *lines)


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
    fixed = tuple(failure for failure in scenario.failures if not _is_random(failure))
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
    drawn, notes = _random_failures(scenario, problem, cables, switches) if samples else ((), [])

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
    sampled = _sampled(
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
    slow = _drain_or_keep(calm, problem, chosen.with_queues or chosen, baseline)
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
    return FailureStudy.of(found, _text)


def _confirming(metric: Metric, scenario: Scenario, calm: Run, baseline: float) -> Metric:
    """The metric in the default engine. A figure that cannot be told from the baseline is the baseline."""
    budget = one_of(len(CONFIRMED) + 2 + min(len(scenario.failures), MOST_DRAINED), scenario).budget

    def measure(screen: Scenario, problem: Problem) -> float:
        run = solve(screen.model_copy(update={"engine": "auto", "budget": budget}), problem)
        value = Measure(metric.key).of(run) if run.timeline.totals else metric.measure(screen, problem)
        return baseline if abs(value - baseline) <= (calm.noise + run.noise) * baseline else value

    return metric._replace(measure=measure)


def _is_random(failure: Failure) -> bool:
    return failure.random_cables is not None or failure.random_switches is not None


def _random_failures(
    scenario: Scenario, problem: Problem, cables: float | None, switches: float | None
) -> tuple[tuple[Failure, ...], list[Note]]:
    """The failures to draw in each sample, and what was assumed to choose them."""
    drawn = []
    for name, fraction in (("cables", cables), ("switches", switches)):
        if fraction is not None:
            if not 0 < fraction <= 1:
                raise ScenarioError(
                    f"{fraction!r} will not do. Give a fraction above 0 and up to 1, such as 0.01.", name
                )
            drawn.append(Failure(**{f"random_{name}": fraction}))  # type: ignore[arg-type]
    if drawn := drawn or list(filter(_is_random, scenario.failures)):
        trial = apply_failures(problem.intact, drawn, scenario.seed, np.inf)
        if (trial.capacity == problem.intact.capacity).all() and trial.loss is None:
            raise ScenarioError(
                "so small a fraction of this fabric rounds to nothing, so no sample would differ. Give a larger one.",
                "failures",
            )
        return tuple(drawn), []
    inner = int((problem.fabric.between_switches & problem.fabric.alive).sum()) // 2
    if not inner:
        return (), [Note("none-failed", "No cable joins two switches, so none was failed at random.")]
    count = max(1, round(DEFAULT_CABLES * inner))
    note = Note(
        "default-failures",
        f"Each sample fails {count:,} of the {inner:,} cables between switches. --cables sets the fraction.",
    )
    return (Failure(random_cables=count / inner),), [note]


def _sampled(
    scenario: Scenario,
    problem: Problem,
    metric: Metric,
    drawn: tuple[Failure, ...],
    count: int,
    same: tuple[float, float, float],
    tick: Progress,
) -> Sampled:
    """``same`` is the baseline, between the least and the most that cannot be told from it."""
    rows, worst = list[Row](), (-np.inf, np.empty(0, int))
    before = after_failures(scenario, problem.intact, np.inf)

    def case(number: int) -> tuple[Scenario, Problem]:
        keys = {"failures": scenario.failures + drawn, "seed": derive(scenario.seed, "sample", number)}
        sample = scenario.model_copy(update=keys)
        return sample, problem_on(sample, problem.intact, problem.workload)

    for number in range(count):
        sample, damaged = case(number)
        value = metric.attempt(sample, damaged)
        after = after_failures(sample, problem.intact, np.inf) if sample.failure_times else damaged.fabric
        hit = after.capacity != before.capacity
        if after.loss is not None:
            hit |= after.loss != (0 if before.loss is None else before.loss)
        outcome, figure = (value, None) if isinstance(value, str) else ("ok", value)
        rows.append(
            {"sample": number, "failed_cables": int(hit.sum()) // 2, "outcome": outcome, metric.key: figure}
        )
        if figure is not None and metric.sign * figure > worst[0]:
            worst = metric.sign * figure, np.flatnonzero(hit[::2])
        tick((number + 1) / count)
    if queued := metric.with_queues:
        _add_queues(rows, metric.key, lambda number: queued.attempt(*case(number)))
        for row in rows:
            if row["outcome"] == "ok" and same[0] <= row[metric.key] <= same[2]:
                row[metric.key] = same[1]
    outcomes = [row["outcome"] for row in rows]
    return {
        "disconnected": outcomes.count(DISCONNECTED),
        "overloaded": outcomes.count(OVERLOADED),
        "deadlocked": outcomes.count(DEADLOCKED),
        "distribution": _distribution(
            [row[metric.key] for row in rows if row["outcome"] == "ok"], metric.sign
        ),
        "worst_sample": [cable_ends(problem.fabric, cable) for cable in worst[1]],
        "samples": rows,
    }


def _add_queues(rows: list[Row], key: str, attempt: Callable[[int], float | str]) -> None:
    """Run a few samples again with queues, and place the others between them by their figures under max-min."""
    ranked = sorted((row for row in rows if row["outcome"] == "ok"), key=itemgetter(key))
    for row in rows:
        row |= {"max_min_s": row[key], "confirmed": False}
    picked = (ranked[round(part * (len(ranked) - 1))] for part in CONFIRMED if ranked)
    known = defaultdict[float, list[float]](list)
    for row in {row["sample"]: row for row in picked}.values():
        value, row["confirmed"] = attempt(row["sample"]), True
        if isinstance(value, str):
            row |= {"outcome": value, key: None}
        else:
            known[row[key]].append(value)
            row[key] = value
    for row in (row for row in ranked if not row["confirmed"]):
        if not known:  # every one that was tried ended the same way
            row |= {"outcome": value, key: None}
            continue
        nearest = np.clip(row[key], min(known), max(known))
        row[key] = float(
            np.interp(nearest, list(known), [*map(fmean, known.values())]) * (row[key] / nearest)
        )


def _distribution(values: list[Any], sign: int) -> dict[str, float]:
    """From best to worst, over the samples that gave a figure. The percentiles are those of the bad side."""
    if not values:
        return {}
    points = (
        {"best": 0, "p50": 50, "p90": 90, "p99": 99, "worst": 100}
        if sign > 0
        else {"best": 100, "p50": 50, "p10": 10, "p1": 1, "worst": 0}
    )
    return {"mean": float(np.mean(values))} | dict(
        zip(points, np.percentile(values, list(points.values())).tolist(), strict=True)
    )


def _drain_or_keep(scenario: Scenario, problem: Problem, metric: Metric, kept: float) -> list[Verdict]:
    """Take each cable that the scenario slows out of service, the slowest first, and then all of them."""
    fabric, intact = problem.fabric, problem.intact
    left = np.divide(fabric.capacity, intact.capacity, out=np.zeros(fabric.n_links), where=intact.alive)[::2]
    lossy = np.zeros(left.size, bool) if fabric.loss is None else fabric.loss[::2] > 0
    slow = np.flatnonzero((left > 0) & ((left < 1) | lossy))
    slow = slow[np.argsort(left[slow], kind="stable")]
    verdicts = []
    for cables in [*slow[:MOST_DRAINED, None], *[slow] * (slow.size > 1)]:
        factor = np.ones(left.size)
        factor[cables] = 0
        drained = metric.attempt(scenario, with_cables(scenario, problem, factor))
        harm = np.inf if isinstance(drained, str) else metric.sign * (drained - kept)
        verdict = "either" if abs(harm) <= SAME * kept else "keep" if harm > 0 else "drain"
        failure = cable_ends(fabric, cables[0]) if cables.size == 1 else None
        verdicts.append(Verdict(failure=failure, kept=kept, drained=drained, verdict=verdict))
    return verdicts
