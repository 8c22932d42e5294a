"""Runs that differ little from the one before: failures during a run, and a what-if in the same process."""

import time
from functools import partial

import numpy as np

import flowmodel as fm
from validation.benchmarks.flow import PERMUTATION, scenario
from validation.common import cpu_seconds, table, verdict
from validation.simgrid_cases import POISSON

TITLE = "Failures and what-ifs"
MOST_GROWTH, MOST_PART = 12, 0.2


def timed_failures(item: dict, count: int) -> float:
    """The seconds for a run on 1,024 hosts, in the course of which so many cables fail one by one."""
    keys = scenario(16, "ecmp", item)
    intact = fm.run(fm.Scenario(**keys))
    cables = intact.links.query("tier == 'spine-core'").iloc[::2].sample(count, random_state=1)
    times = np.linspace(0, 0.9 * intact.makespan_s, count + 1)[1:]
    failures = [
        {"cable": [a, b], "at": f"{at:.9f}s"}
        for a, b, at in zip(cables["a"], cables["b"], times, strict=True)
    ]
    return cpu_seconds(partial(fm.run, fm.Scenario(**keys, failures=failures)))


def what_if() -> tuple[float, float]:
    """The seconds for a whole run on 65,536 hosts, and for another that lacks one cable."""
    given, times = fm.Scenario(**scenario(64, "ecmp", PERMUTATION)), []
    whole = cpu_seconds(partial(fm.run, given))
    for leaf in range(5):
        began = time.process_time()
        fm.run(given.with_values({"failures": {"cable": [f"leaf{leaf}", "spine0"]}}))
        times.append(time.process_time() - began)
    return whole, min(times)


def section(_: float) -> str:
    rows = []
    for title, item in (("10,000 Poisson flows", POISSON), ("a permutation", PERMUTATION)):
        few, many = (timed_failures(item, count) for count in (20, 200))
        measured = f"{few:.2f} s, {many:.2f} s: {many / few:.1f} times"
        title = f"20 then 200 cables fail in turn under {title}, 1,024 hosts"
        rows.append((title, measured, f"{MOST_GROWTH} times", verdict(many / few <= MOST_GROWTH)))
    whole, changed = what_if()
    measured = f"{whole:.2f} s, {changed:.2f} s: {changed / whole:.2f} of it"
    title = "A permutation on 65,536 hosts, then the same without one cable"
    rows.append((title, measured, MOST_PART, verdict(changed / whole <= MOST_PART)))
    return table(["Hashed flows on a fat tree", "Measured", "Target", ""], rows)
