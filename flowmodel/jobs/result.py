"""What ``run`` returns for a queue of jobs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from flowmodel.engines.interface import Timeline
from flowmodel.items.jobs import Jobs
from flowmodel.jobs.figures import CAUSES, job_rows, queue_figures, queue_ranges
from flowmodel.jobs.replay import Replay
from flowmodel.notes import Note, judged, noted, notes_in
from flowmodel.problem.problem import Problem
from flowmodel.results.answer import Summary
from flowmodel.results.ranges.figures import range_figures, range_key
from flowmodel.results.ranges.time_range import MAKESPAN
from flowmodel.results.result import Result
from flowmodel.results.run import Run
from flowmodel.results.summary.figures import summarise
from flowmodel.results.summary.keys import Header, RunSummary
from flowmodel.results.summary.text import EXACT, labelled_line, model_line
from flowmodel.results.text import Row, TextTable, aligned, paragraphs
from flowmodel.units import long_time
from flowmodel.wording import count
from flowmodel.workload.graph import Operation
from flowmodel.workload.plan import Draft

if TYPE_CHECKING:
    import pandas as pd

JOBS_SHOWN = 10
_LOST_TO = {
    "nics": "the NICs and the latency, which any fabric would cost",
    "placement": "their own traffic in the fabric",
    "neighbours": "other jobs' traffic",
}


@dataclass(frozen=True, eq=False, repr=False)
class JobsResult(Result):
    """The outcome of a queue of jobs. ``links`` covers the whole period, and single transfers are not listed."""

    _replay: Replay = field(repr=False)
    outputs: ClassVar = {
        "summary.json": "summary",
        **{f"{name}.csv": name for name in ("jobs", "usage", "links")},
    }

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """A row per job: its times, its ``slowdown``, the GPU-hours that it lost, and its ``hosts``."""
        import pandas as pd

        rows = [{"id": name, **row} for name, row in self.summary["jobs"].items()]
        return pd.DataFrame(rows).drop(columns="time_range_s")

    @cached_property
    def usage(self) -> pd.DataFrame:
        """A row per change, which holds until the next: the GPUs in use, the queue and the fragmentation."""
        import pandas as pd

        table = pd.DataFrame(self._replay.usage)
        return table.assign(utilization=table["used_gpus"] / self._replay.pool.size)

    def answer(self) -> str:
        return queue_text(self.summary)


def jobs_result(
    scenario: Any, item: Jobs, idle: Problem, found: Replay, header: Header, assumptions: Sequence[Note]
) -> JobsResult:
    problem, run = _as_run(idle, found)
    name, rows = item.name or item.kind, job_rows(found, idle.fabric)
    figures, (ranges, of_jobs) = queue_figures(found, rows), queue_ranges(found)
    own = {figure: time for figure, time in ranges.items() if figure != MAKESPAN}
    figures |= {range_key(figure): list(time.range_s) for figure, time in own.items()}
    plain = summarise(run, header, (), assumptions)
    summary = {
        **plain,
        **range_figures({MAKESPAN: ranges[MAKESPAN]} | {f"{name}.{key}": time for key, time in own.items()}),
        "jobs": {
            row.pop("id"): row | {"time_range_s": list(time.range_s)}
            for row, time in zip(rows, of_jobs, strict=True)
        },
        "critical_path_s": {},
        "limit": _loss_sentence(figures),
        "reasons": [_turnaround_sentence(figures), _loss_sentence(figures)],
        "findings": _findings(figures),
        "operations": {name: {"allocator": item.allocator, "backfill": item.backfill, **figures}},
        **noted(judged(notes_in(plain), found.notes, **_stakes(figures))),
    }
    return JobsResult(Summary.of(cast(RunSummary, summary), queue_text), scenario, run, problem, found)


def _as_run(idle: Problem, found: Replay) -> tuple[Problem, Run]:
    """The queue as a run with a task for each job, and with the bytes that all their steps sent."""
    start, finish = np.array([(job.start, job.finish) for job in found.jobs]).T
    draft, names = (
        Draft(idle.fabric, idle.workload.classes, idle.seed, {}),
        [job.given.id for job in found.jobs],
    )
    draft.tasks.add(start.size, start=start, duration=finish - start, operation=np.arange(start.size))
    draft.operations += [Operation(name, "training", name, range(n, n + 1)) for n, name in enumerate(names)]
    problem = replace(idle, workload=draft.finish(), memo=None)
    timeline = Timeline(start, finish, found.link_bytes, found.link_peak, tolerance=0.0)
    return problem, Run(idle.fabric, problem.workload, problem.routes, timeline)


def hours(gpu_hours: float) -> str:
    return f"{gpu_hours:,.0f}" if abs(gpu_hours) >= 100 else f"{gpu_hours:.3g}"


def _stakes(figures: Row) -> dict[str, float]:
    """The shares of the jobs' GPU-hours that the parts of the model decide."""
    lost, fixed = figures["lost_share"], figures["lost_to_nics_gpu_hours"] / figures["gpu_hours"]
    in_fabric = dict.fromkeys(("routing", "queues"), lost - fixed)
    return {"compute": 1 - lost, "bandwidth": lost, "latency": fixed, "software": fixed, **in_fabric}


def _turnaround_sentence(figures: Row) -> str:
    wait, run = (long_time(figures[key]) for key in ("mean_wait_s", "mean_run_s"))
    return f"A job waits {wait} for its GPUs, and runs for {run}."


def _loss_sentence(figures: Row) -> str:
    return (
        f"The network cost {hours(figures['lost_gpu_hours'])} of the jobs' {hours(figures['gpu_hours'])} GPU-hours "
        f"({figures['lost_share']:.1%})."
    )


def _findings(figures: Row) -> list[str]:
    lost = {cause: figures[f"lost_to_{cause}_gpu_hours"] for cause in CAUSES}
    lines = [f"{hours(lost[cause])} GPU-hours went to {_LOST_TO[cause]}." for cause in CAUSES if lost[cause]]
    idle = figures["idle_while_waiting_gpu_hours"]
    return lines + [f"{hours(idle)} GPU-hours stood idle while a job waited."] * bool(idle)


def jobs_table(summary: RunSummary, most: int) -> TextTable:
    """All the jobs if they are few, and otherwise those that lost most to the fabric."""
    jobs = list(summary["jobs"].items())
    if len(jobs) > most:
        jobs = sorted(jobs, key=lambda job: (job[1]["ideal_s"] - job[1]["run_s"]) * job[1]["gpus"])[:most]
    rows = [
        (
            *(name, f"{job['gpus']:,}", job["blocks"]),
            *(long_time(job[key]) for key in ("submit_s", "wait_s", "run_s")),
            *(f"{job['slowdown']:.3f}", hours(job["lost_gpu_hours"])),
        )
        for name, job in jobs
    ]
    return TextTable(
        ("Job", "GPUs", "blocks", "submitted", "waited", "ran", "slowdown", "lost GPU-hours"), rows
    )


def queue_text(summary: RunSummary) -> str:
    ((name, figures),) = summary["operations"].items()
    turnaround = summary["ranges"][f"{name}.mean_turnaround_s"]

    def span(ends: Sequence[float]) -> str:
        return " to ".join(map(long_time, ends))

    def fields(texts: dict[str, str]) -> list[str]:
        return [labelled_line(label, text) for label, text in texts.items()]

    cause = turnaround["cause"]
    answer = {
        "Turnaround": f"mean {long_time(figures['mean_turnaround_s'])}, from submission to finish",
        "Range": f"{span(turnaround['range_s'])}, mostly from {cause}" if cause else EXACT,
    }
    details = {
        "Makespan": long_time(summary["makespan_s"])
        + f" ({span(summary['makespan_range_s'])})" * bool(summary["range_cause"]),
        "Queue": f"{count(figures['jobs'], 'job')} on {count(figures['gpus'], 'GPU')}, {figures['allocator']} "
        f"allocator, {'with' if figures['backfill'] else 'no'} backfill",
        "Wait": ", ".join(f"{key} {long_time(figures[f'{key}_wait_s'])}" for key in ("mean", "p95", "max")),
        "Slowdown": ", ".join(f"{key} {figures[f'{key}_slowdown']:.3f}" for key in ("mean", "p95", "max")),
        "Use": f"{figures['utilization']:.1%} of the GPUs, and {figures['fragmentation']:.1%} were free in partly "
        "used blocks",
    }
    table = aligned(*jobs_table(summary, JOBS_SHOWN))
    if figures["jobs"] > JOBS_SHOWN:
        table.append(f"These {JOBS_SHOWN} lost most to the fabric. --out writes them all.")
    lead = [*[summary["name"]] * bool(summary["name"]), *fields(answer), *summary["reasons"]]
    return paragraphs("", lead, summary["findings"], [*fields(details), model_line(summary)], table)
