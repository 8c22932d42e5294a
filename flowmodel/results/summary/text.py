"""A run's summary as text: the answer, its range and its reason, then what the items report, then the details."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowmodel.results.limit import WAITING
from flowmodel.results.ranges.figures import range_key
from flowmodel.results.ranges.time_range import MAKESPAN, ROUNDING, range_text
from flowmodel.results.service import FIRST_TOKEN, LATER_TOKENS, latency_text
from flowmodel.results.summary.keys import Header, RunSummary, TierUse
from flowmodel.results.text import Row, paragraphs, shortened
from flowmodel.units import format_size, format_time

MOST_LINES = 12
"""The most jobs, and the most lines of operations' own findings, that the text shows."""
MOST_STEPS = 3
"""With more training steps than this, the answer is the makespan."""
STEP_TIME = "step_time_s"
EXACT = "exact for this model, since nothing in the run is fitted or left to chance"


class Headline(NamedTuple):
    """A time that answers the scenario's question."""

    label: str
    figure: str
    """Its key in the summary's ``ranges``, which lists it unless the run has many operations."""
    time_s: float
    range_s: Sequence[float]
    remark: str = ""


def headlines(summary: RunSummary) -> list[Headline]:
    """A service's latencies, or the times of a few training steps, or else the makespan."""
    operations = summary["operations"]

    def own(label: str, name: str, key: str, remark: str) -> Headline:
        figures = operations[name]
        return Headline(label, f"{name}.{key}", figures[key], figures[range_key(key)], remark)

    if "service" in summary:
        if summary["service"][FIRST_TOKEN] is None:
            return []
        services = [name for name, figures in operations.items() if FIRST_TOKEN in figures]
        return [
            own(label, name, key, " at the 99th percentile" + f", for {name}" * (len(services) > 1))
            for label, key in (("First token", FIRST_TOKEN), ("Each token", LATER_TOKENS))
            for name in [max(services, key=lambda name: operations[name][key])]
        ]
    trained = [name for name, figures in operations.items() if STEP_TIME in figures]
    steps = [
        own("Step time", name, STEP_TIME, f" for {name}" * (len(summary["jobs"]) > 1 or len(trained) > 1))
        for name in (trained if len(trained) <= MOST_STEPS else ())
    ]
    if any(step.time_s >= summary["makespan_s"] * (1 - ROUNDING) for step in steps):
        return steps
    return [*steps, Headline("Makespan", MAKESPAN, summary["makespan_s"], summary["makespan_range_s"])]


def labelled_line(label: str, text: str) -> str:
    return f"{label:12}{text}"


def model_line(header: Header) -> str:
    parts = f"{header['engine']} engine", f"{header['routing']} routing", f"{header['transport']} transport"
    return labelled_line("Model", ", ".join(parts))


def run_text(summary: RunSummary) -> str:
    title, model = [summary["name"]] * bool(summary["name"]), model_line(summary)
    if "demands" in summary and not summary["flows"] and not summary["makespan_s"]:
        return paragraphs("", [*title, *_shortened(summary["findings"])], [model])
    answers, figures = headlines(summary), []
    lead = [line for answer in answers for line in _answer_lines(answer, summary)]
    if not answers:
        lead.append(labelled_line("Latency", latency_text(summary["service"])))
    if all(answer.figure != MAKESPAN for answer in answers):
        figures.append(labelled_line("Makespan", format_time(summary["makespan_s"])))
    figures += [*_other_ranges(summary, answers), model]
    if summary["flows"]:
        figures.append(
            labelled_line("Flows", f"{summary['flows']:,}, carrying {format_size(summary['bytes'])}")
        )
        times = ", ".join(f"{key} {format_time(value)}" for key, value in summary["completion_s"].items())
        arrive = next(iter(summary["critical_path_s"]), None) == WAITING and "service" not in summary
        (lead if arrive else figures).append(labelled_line("Completion", times))
    return paragraphs(
        "",
        [*title, *lead, *_bandwidth(summary), *summary["reasons"]],
        _shortened([line for line in summary["findings"] if line not in summary["reasons"]]),
        _job_lines(summary["jobs"]) if len(summary["jobs"]) > 1 else [],
        figures,
        _tier_lines(summary["tiers"]) if summary["flows"] else [],
    )


def _answer_lines(answer: Headline, summary: RunSummary) -> list[str]:
    low, high = answer.range_s
    within = f"{format_time(low)} to {format_time(high)}" if high > low else EXACT
    if (listed := summary["ranges"].get(answer.figure)) and listed["cause"]:
        within = range_text(answer.range_s, listed["cause"])
    return [
        labelled_line(answer.label, format_time(answer.time_s) + answer.remark),
        labelled_line("Range", within),
    ]


def _bandwidth(summary: RunSummary) -> list[str]:
    """That of a collective which is the whole workload."""
    operations, jobs = list(summary["operations"].values()), list(summary["jobs"].values())
    if len(operations) != 1 or len(jobs) != 1 or not (busbw := operations[0].get("busbw_gbs")):
        return []
    time, (quickest, slowest) = jobs[0]["finish_s"] - jobs[0]["start_s"], jobs[0]["time_range_s"]
    within = f" ({busbw * time / slowest:.4g} to {busbw * time / quickest:.4g})" * (slowest > quickest)
    return [labelled_line("Bandwidth", f"busbw {busbw:.4g} GB/s{within}")]


def _other_ranges(summary: RunSummary, answers: list[Headline]) -> list[str]:
    """The ranges of the items' own times that no other line gives."""
    given = [summary["makespan_range_s"], *(answer.range_s for answer in answers)]
    lines = [
        f"{name.removesuffix('_s')} {range_text(found['range_s'], found['cause'])}"
        for name, found in summary["ranges"].items()
        if found["cause"]
        and not name.endswith(".time_s")
        and not any(np.allclose(found["range_s"], ends, 1e-3, 0) for ends in given)
    ]
    return [labelled_line("" if at else "Ranges", line) for at, line in enumerate(_shortened(lines))]


def _shortened(lines: list[str]) -> list[str]:
    return lines if len(lines) == MOST_LINES + 1 else shortened(lines, MOST_LINES)


def _tier_lines(tiers: dict[str, TierUse]) -> list[str]:
    width = max(10, *map(len, tiers))
    return [f"{'Tier':{width}}  {'carried':>10}  mean use  peak use"] + [
        f"{name:{width}}  {format_size(tier['bytes']):>10}  {tier['mean_utilization']:8.1%}  "
        f"{tier['peak_utilization']:8.1%}"
        for name, tier in tiers.items()
    ]


def _job_lines(jobs: dict[str, Row]) -> list[str]:
    width = max(10, *map(len, jobs))
    ranged = any(np.ptp(job["time_range_s"]) for job in jobs.values())
    rows = [
        f"{name:{width}}  {format_time(job['start_s']):>10}  {format_time(job['finish_s']):>10}"
        + f"  {' to '.join(dict.fromkeys(map(format_time, job['time_range_s'])))}" * ranged
        for name, job in jobs.items()
    ]
    return [f"{'Item':{width}}  {'start':>10}  {'finish':>10}" + "  takes" * ranged, *_shortened(rows)]
