"""Whether a slow or lossy cable does more harm in service or out of it."""

from typing import TypedDict

import numpy as np

from flowmodel.arrays import share
from flowmodel.problem.problem import Problem
from flowmodel.scenario.model import Scenario
from flowmodel.studies.failures.single import (
    Metric,
)
from flowmodel.studies.variants import (
    Part,
    cable_ends,
    with_cables,
)

MOST_DRAINED = 20
"""The most slow cables that are judged one by one."""
SAME = 1e-6
"""Results closer than this fraction are a tie."""


class Verdict(TypedDict):
    """Whether to drain a slow cable or, where ``failure`` is None, all of them."""

    failure: Part | None
    kept: float
    drained: float | str
    verdict: str


def drain_or_keep(scenario: Scenario, problem: Problem, metric: Metric, kept: float) -> list[Verdict]:
    """Take each cable that the scenario slows out of service, the slowest first, and then all of them."""
    fabric, intact = problem.fabric, problem.intact
    left = share(fabric.capacity, intact.capacity)[::2]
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
