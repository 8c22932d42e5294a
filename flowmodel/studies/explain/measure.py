"""The time that an explanation is about."""

from typing import NamedTuple

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.results.jobs import NEGLIGIBLE
from flowmodel.results.ranges.time_range import MAKESPAN
from flowmodel.results.run import Run
from flowmodel.results.service import FIRST_TOKEN, LATER_TOKENS, service_latency

PER_REQUEST = "time_per_request_s"
WORDS = {
    FIRST_TOKEN: "the first token (p99)",
    LATER_TOKENS: "each later token (p99)",
    PER_REQUEST: "the time between requests at full load",
}


class Measure(NamedTuple):
    """The makespan, a service's latency or, if it is overloaded and so has none, the inverse of its highest rate."""

    key: str

    def of(self, run: Run) -> float:
        if self.key == MAKESPAN:
            return run.makespan
        figures = [findings.figures for findings in run.findings.values()]
        if self.key != PER_REQUEST:
            return service_latency(figures)[self.key] or np.inf
        services = (each for each in figures if FIRST_TOKEN in each)
        return (
            1 / max(services, key=lambda each: each["rate_per_s"] / each["max_rate_per_s"])["max_rate_per_s"]
        )


def gains(judged: list[Measure], run: Run, again: Run) -> FloatArray:
    """How much less each measure is in the second run, or 0 where that may be chance."""
    now, after = (np.array([measure.of(each) for measure in judged]) for each in (run, again))
    is_real = np.isfinite(after) & (abs(now - after) > (NEGLIGIBLE + run.noise + again.noise) * now)
    return np.where(is_real, now - after, 0.0)


def measures(run: Run) -> list[Measure]:
    """The first is the headline."""
    if not (latency := service_latency(findings.figures for findings in run.findings.values())):
        return [Measure(MAKESPAN)]
    return [Measure(key) for key in (latency if latency[FIRST_TOKEN] else [PER_REQUEST])]
