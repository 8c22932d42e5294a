"""The summary of a run: JSON data, which prints as ``text.py`` words it."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from flowmodel.arrays import runs
from flowmodel.notes import Note, Notes, judged, noted
from flowmodel.results.answer import Summary
from flowmodel.results.limit import limit_sentence, time_by_cause
from flowmodel.results.ranges.figures import add_ranges, range_figures
from flowmodel.results.run import Run, operation_spans
from flowmodel.results.service import service_latency, service_limit
from flowmodel.results.summary.keys import Header, RunSummary, TierUse
from flowmodel.results.summary.stakes import stakes
from flowmodel.results.summary.text import run_text
from flowmodel.results.text import Row
from flowmodel.routing.policy import Policy
from flowmodel.workload.graph import Findings


def summarise(
    run: Run,
    header: Header,
    extra: Sequence[Findings],
    assumptions: Sequence[Note],
    policy: Policy | None = None,
) -> RunSummary:
    """``header`` names the scenario and its model; ``extra`` is what was found beside the operations' own.

    The ``policy`` that routed the run gives its hash luck.
    """
    causes, column = time_by_cause(run)
    completion = (run.finish - run.start)[run.transfers]
    tiers = _tiers(run)
    found = [*run.findings.values(), *extra]
    service = service_latency(findings.figures for findings in run.findings.values())
    jobs, operations = _jobs(run), {name: dict(findings.figures) for name, findings in run.findings.items()}
    ranges = add_ranges(run, policy, jobs, operations)
    limit = service_limit(operations.values()) if service else limit_sentence(run, causes, column)
    notes = Notes(assumptions), *run.parts, *(Notes(warnings=each.warnings) for each in found)
    summary = dict(
        **header,
        makespan_s=run.makespan,
        **range_figures(ranges),
        **({"service": service} if service else {}),
        tolerance=run.timeline.tolerance,
        flows=int(run.transfers.size),
        bytes=float(run.payload.sum()),
        completion_s=_percentiles(completion) if completion.size else {},
        tiers=tiers,
        jobs=jobs,
        critical_path_s=causes,
        limit=limit,
        reasons=[limit, *(line for findings in found for line in findings.reasons)],
        findings=[*_idle_tiers(run, tiers), *(line for findings in found for line in findings.lines)],
        operations=operations,
        **{key: value for findings in extra for key, value in findings.figures.items()},
        **noted(judged(*notes, **stakes(run, ranges.values(), causes))),
    )
    return Summary.of(cast(RunSummary, summary), run_text)  # items and policies add keys of their own


def _percentiles(times: np.ndarray) -> dict[str, float]:
    """By a sort, which is quicker than ``np.percentile``'s selection."""
    ranks = np.array([0.5, 0.9, 0.99, 1]) * (times.size - 1)
    p50, p90, p99, longest = np.interp(ranks, np.arange(times.size), np.sort(times)).tolist()
    return {"mean": float(times.mean()), "p50": p50, "p90": p90, "p99": p99, "max": longest}


def _tiers(run: Run) -> dict[str, TierUse]:
    fabric, n = run.fabric, len(run.fabric.tiers)
    first, _ = runs(fabric.tier)  # a tier's links mostly come together
    carried, capacity = (
        np.bincount(fabric.tier[first], np.add.reduceat(values, first), n)
        for values in (run.timeline.link_bytes, fabric.capacity)
    )
    peak = np.zeros(n)
    np.maximum.at(peak, fabric.tier[first], np.maximum.reduceat(run.peak_utilization, first))
    return {
        name: {
            "bytes": float(carried[tier]),
            "mean_utilization": float(carried[tier] and carried[tier] / (capacity[tier] * run.makespan)),
            "peak_utilization": float(peak[tier]),
        }
        for tier, name in enumerate(fabric.tiers)
        if capacity[tier]
    }


def _idle_tiers(run: Run, tiers: dict[str, TierUse]) -> list[str]:
    idle = [name for name, tier in tiers.items() if not tier["bytes"]]
    if not run.transfers.size or not idle:
        return []
    if not run.timeline.link_bytes[run.fabric.between_switches].any() and run.fabric.between_switches.any():
        return [
            f"No traffic left its server or leaf, so the fabric above carried nothing ({', '.join(idle)})."
        ]
    return [f"The {' and '.join(idle)} links carried nothing."]


def operation_times(run: Run) -> tuple[np.ndarray, np.ndarray]:
    return operation_spans(run.workload, run.start, run.finish)


def _jobs(run: Run) -> dict[str, Row]:
    jobs: dict[str, Row] = {}
    for op, start, finish in zip(run.workload.operations, *operation_times(run), strict=True):
        job = jobs.setdefault(op.job, {"start_s": float(start)})
        job["finish_s"] = max(job.get("finish_s", 0.0), float(finish))
    return jobs
