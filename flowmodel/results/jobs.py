"""A run's jobs. A job is an item at the top of the workload, with all that it holds."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.results.run import Run
from flowmodel.results.service import FIRST_TOKEN, service_latency
from flowmodel.units import format_time
from flowmodel.workload.graph import Findings, Workload

JOB_KINDS = ("training", "inference", "checkpoint", "job")
"""A workload with one of these is taken to be jobs that share a fabric."""
MOST_JOBS = 16
"""Only so many of the jobs that overlap another are run again."""
NEGLIGIBLE = 1e-9
"""Times that differ by less than this share are the same."""


def job_of_tasks(workload: Workload) -> tuple[list[str], IntArray]:
    """The jobs' names, and each task's index into them; -1 for a gate."""
    number = {name: at for at, name in enumerate(dict.fromkeys(op.job for op in workload.operations))}
    return list(number), np.array([*(number[op.job] for op in workload.operations), -1])[workload.operation]


def silenced(run: Run, tasks: BoolArray) -> Workload:
    """The workload in which these tasks send nothing, yet take as long as they did, so that others start as before."""
    workload = run.workload
    return replace(
        workload,
        duration=np.where(tasks, run.finish - run.start, workload.duration),
        background=workload.background & ~tasks,
        streams=workload.streams.take(~tasks[workload.streams.task]),
        all_pairs=tuple(pairs for pairs in workload.all_pairs if not tasks[pairs.task]),
    )


def job_time(run: Run, name: str) -> float:
    """From a job's start to its end or, for a service, its time to the first token; infinite if it is overloaded."""
    own = [op for op in run.workload.operations if op.job == name and op.kind == "inference"]
    if latency := service_latency(op.report(run).figures for op in own if op.report):
        return latency[FIRST_TOKEN] or np.inf
    names, job = job_of_tasks(run.workload)
    return float(np.ptp(job_spans(run, job, len(names))[:, names.index(name)]))


def job_gain(run: Run, again: Run, name: str) -> float:
    """How much sooner a job ends in the second run, or 0 if that may be chance."""
    names, job = job_of_tasks(run.workload)
    own, took = job == names.index(name), job_time(run, name)
    noise = sum(
        each.noise_of(path[own[path]])
        for each in (run, again)
        for path in [each.path_to(int(np.where(own, each.finish, -1).argmax()))]
    )
    gain = took - job_time(again, name)
    return gain if abs(gain) > (NEGLIGIBLE + noise) * took else 0.0


def job_spans(run: Run, job: IntArray, n_jobs: int) -> np.ndarray:
    """When each job began and ended."""
    spans = np.array([np.full(n_jobs + 1, np.inf), np.zeros(n_jobs + 1)])
    np.minimum.at(spans[0], job, run.start)
    np.maximum.at(spans[1], job, run.finish)
    return spans[:, :-1]


class Overlap(NamedTuple):
    """Which jobs send while another does. Jobs are indices into ``names``."""

    names: list[str]
    of_task: IntArray
    start: FloatArray
    finish: FloatArray
    """Infinite for a job with a background load."""
    sends: BoolArray
    crowded: IntArray


def overlap_of(run: Run) -> Overlap:
    names, job = job_of_tasks(run.workload)
    start, finish = job_spans(run, job, len(names))
    constant, sends = (
        np.isin(np.arange(len(names)), job[tasks]) for tasks in (run.workload.background, run.transfers)
    )
    finish[constant] = np.inf
    active = np.flatnonzero(sends | constant)
    # A job overlaps another if more than one job has begun before its end and not ended by its start.
    met = np.searchsorted(np.sort(start[active]), finish[active] * (1 - NEGLIGIBLE))
    met -= np.searchsorted(np.sort(finish[active]), start[active] * (1 + NEGLIGIBLE), side="right")
    return Overlap(names, job, start, finish, sends, active[met > 1])


def slowdowns(run: Run, run_again: Callable[[Workload], Run]) -> Findings | None:
    """Where jobs meet: the time of each job that sends, beside its time with the others silent."""
    workload = run.workload
    if not (jobs := {op.job for op in workload.operations if op.kind in JOB_KINDS}):
        return None
    names, job, _, finish, _, met = overlap_of(run)
    crowded = sorted(met[finish[met] < np.inf].tolist(), key=lambda k: names[k] not in jobs)
    found = {}
    for k in sorted(crowded[:MOST_JOBS]):
        if (took := job_time(run, names[k])) < np.inf:
            alone = took - job_gain(run, run_again(silenced(run, job != k)), names[k])
            found[names[k]] = {"time_s": took, "alone_s": alone, "slowdown": took / alone}
    services = {op.job for op in workload.operations if op.kind == "inference"}
    lines = [
        f"{name}: slowdown {times['slowdown']:.3f} from sharing the fabric; "
        f"{'its first token (p99)' if name in services else 'it'} took "
        f"{format_time(times['time_s'])}, and would take {format_time(times['alone_s'])} alone."
        for name, times in found.items()
    ]
    if len(crowded) > MOST_JOBS:
        lines.append(f"Those are the slowdowns of {MOST_JOBS} of the {len(crowded):,} jobs that overlap.")
    return Findings({"slowdowns": found}, lines) if found else None
