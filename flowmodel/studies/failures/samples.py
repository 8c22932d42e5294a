"""Draw random failures, and measure each sample."""

from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter
from statistics import fmean
from typing import Any, TypedDict

import numpy as np

from flowmodel.engines.interface import Progress
from flowmodel.errors import ScenarioError
from flowmodel.fabric.failures import Failure, apply_failures
from flowmodel.notes import Note
from flowmodel.problem.problem import Problem
from flowmodel.results.text import Row
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import after_failures, problem_on
from flowmodel.seeds import derive
from flowmodel.studies.failures.single import (
    DEADLOCKED,
    DISCONNECTED,
    OVERLOADED,
    Metric,
)
from flowmodel.studies.variants import (
    Part,
    cable_ends,
)

DEFAULT_CABLES = 0.01
CONFIRMED = (0, 0.5, 0.9, 1)
"""The quantiles of the samples under max-min that are run again with queues."""


class Sampled(TypedDict):
    disconnected: int
    overloaded: int
    deadlocked: int
    distribution: dict[str, float]
    worst_sample: list[Part]
    samples: list[Row]


def is_random(failure: Failure) -> bool:
    return failure.random_cables is not None or failure.random_switches is not None


def random_failures(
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
    if drawn := drawn or list(filter(is_random, scenario.failures)):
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


def sample_failures(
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
