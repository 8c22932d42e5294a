"""The report of a run. The studies' reports show the same sections for their best scenario."""

import re
from functools import partial

import numpy as np

from flowmodel.jobs.result import JobsResult
from flowmodel.notes import noted, notes_in
from flowmodel.report import series
from flowmodel.report.distributions import completion, utilization
from flowmodel.report.page import Block, Card, Page, Section, Text, notes, plot, shown, table
from flowmodel.report.pages.figures import figure_tables
from flowmodel.report.pages.jobs import jobs_page, jobs_sections
from flowmodel.report.pages.parts import cost_cards, costs_of_run, parts_section
from flowmodel.report.pages.ranges import range_card, range_sections
from flowmodel.report.picture.draw import fabric
from flowmodel.report.style import percent
from flowmodel.report.timeline import timeline, timeline_height, timeline_lanes
from flowmodel.results.queues import ports_table, queue_findings, queued_ports
from flowmodel.results.ranges.time_range import MAKESPAN, range_of
from flowmodel.results.result import Result
from flowmodel.results.run import Run
from flowmodel.results.service import FIRST_TOKEN, latency_text
from flowmodel.results.summary.text import STEP_TIME, headlines
from flowmodel.units import format_rate, format_size, format_time
from flowmodel.wording import count

BUSIEST_LINKS = 8
MOST_REASONS = 4


def run_page(result: Result) -> Page:
    if isinstance(result, JobsResult):
        return jobs_page(result)
    summary, run, costs = result.summary, result._run, costs_of_run(result)
    figure = _leading_figure(result)
    time = range_of(result, figure)
    switches = count(run.fabric.network.n_switches, "switch")
    cards = [
        range_card(time, "Range of the first token (p99)" if figure.endswith(FIRST_TOKEN) else "Range"),
        Card("GPUs" if run.fabric.servers else "Endpoints", f"{run.fabric.n_ranks:,}", f"on {switches}"),
        Card("Data moved", format_size(summary["bytes"]), f"in {summary['flows']:,} transfers"),
        Card("Engine", summary["engine"], f"{summary['routing']} routing, {summary['transport']} transport"),
        *_queue_cards(result),
        *cost_cards(costs),
    ]
    lines = (
        text for text in summary["findings"] if not text.startswith(" ") and text not in summary["reasons"]
    )
    leading = [text.partition("\n")[0] for text in lines]
    service = summary.get("service")
    subject = "A step" if figure.endswith(STEP_TIME) else "The workload"
    said = summary if isinstance(costs, str) else noted(notes_in(summary), notes_in(costs.summary))
    return Page(
        "run",
        summary["name"],
        f"The latency {latency_text(service)}."
        if service
        else f"{subject} takes {format_time(time.time_s)}{f' ({time})' * bool(time.cause)}.",
        [*summary["reasons"], *leading][:MOST_REASONS],
        cards,
        [*run_sections(result), parts_section(costs)],
        said["warnings"],
        said["assumptions"],
        result.scenario,
    )


def _leading_figure(result: Result) -> str:
    """The time whose range comes first: a service's wait for a first token, a lone step, or else the makespan."""
    listed = [each.figure for each in headlines(result.summary) if each.figure in result.summary["ranges"]]
    return listed[0] if len(listed) == 1 or (listed and "service" in result.summary) else MAKESPAN


def run_sections(result: Result, about: str = "") -> list[Section]:
    """``about`` says which run of a study this is."""
    if isinstance(result, JobsResult):
        return jobs_sections(result, about)
    sections = [
        Section("Fabric", [*[Text(about)] * bool(about), *_fabric(result)]),
        *range_sections(result, _leading_figure(result)),
        Section("Timeline", _timeline(result)),
        Section("Workload", _workload(result)),
    ]
    if result.summary["flows"]:
        sections += [Section("Completion times", _completion(result)), Section("Queues", _queues(result))]
    return sections


def _queue_cards(result: Result) -> list[Card]:
    queues = result.summary.get("queues", {})
    if "noise" not in queues:
        return []
    title = "Queues add" if queues["added_s"] >= 0 else "Queues take off"
    return [Card(title, format_time(abs(queues["added_s"])), queues["method"])]


def _fabric(result: Result) -> list[Block]:
    caption = (
        "Colour is a link's bytes over what it could carry in the whole run, in its busier direction. "
        "A line that stands for several cables has the colour of the busiest."
    )
    picture = plot(partial(fabric, result), caption, 5.4)
    if not result.summary["flows"]:
        return [picture]
    tiers = [
        (
            name,
            format_size(tier["bytes"]),
            f"{tier['mean_utilization']:.1%}",
            f"{tier['peak_utilization']:.1%}",
        )
        for name, tier in result.summary["tiers"].items()
    ]
    return [
        picture,
        table(
            ("Tier", "Carried", "Mean use", "Peak use"),
            tiers,
            "Mean use is over the tier's links and the whole run. Peak use is that of one link, when it was busiest.",
        ),
        plot(
            partial(utilization, result), "Each direction of each cable. A flat line is an even spread.", 2.8
        ),
        _busiest_links(result._run),
    ]


def _busiest_links(run: Run) -> Block:
    network, use = run.fabric, run.utilization
    least = np.partition(use, -min(BUSIEST_LINKS, use.size))[-min(BUSIEST_LINKS, use.size)]
    links = np.flatnonzero((use >= least) & (use > 0))
    links = links[np.argsort(-use[links].round(9), kind="stable")[:BUSIEST_LINKS]]

    rows = [
        (
            *(network.port_name(link), network.port_name(link ^ 1), network.tiers[network.tier[link]]),
            *(
                format_rate(network.capacity[link]),
                format_size(run.timeline.link_bytes[link]),
                f"{use[link]:.1%}",
                f"{run.peak_utilization[link]:.1%}",
            ),
        )
        for link in links.tolist()
    ]
    alike = np.count_nonzero(use >= use[links[-1]] * (1 - 1e-6)) - links.size if links.size else 0
    caption = "The busiest links." + f" As busy as the last: {alike:,} more." * bool(alike)
    return table(("From", "To", "Tier", "Rate", "Carried", "Mean use", "Peak use"), rows, caption, left=3)


def _timeline(result: Result) -> list[Block]:
    summary = result.summary
    caption = (
        "The critical path is the chain of tasks that ends the run, coloured by what held each back. Below it, "
        "an item's lane is as high as its number of tasks under way, and underlined where that chain runs in it."
    )
    height = timeline_height(len(list(timeline_lanes(result._run))))
    causes = [
        (cause, format_time(seconds), percent(seconds / result.makespan_s))
        for cause, seconds in summary["critical_path_s"].items()
    ]
    blocks: list[Block] = [plot(partial(timeline, result), caption, height)]
    blocks += [table(("Critical path, limited by", "Time", "Share"), causes)] * bool(causes)
    return blocks


def _workload(result: Result) -> list[Block]:
    found = re.split(r"\n(?! )", "\n".join(result.summary["findings"]))  # an indented line continues the last
    return [*[notes(found)] * any(found), *figure_tables(result)]


def _completion(result: Result) -> list[Block]:
    times, run = result.summary["completion_s"], result._run
    folded = " A collective that moves in lockstep counts as one transfer for each of its stages."
    caption = "From each transfer's start to its end." + folded * (
        not run.workload.is_flow[run.transfers].all()
    )
    return [
        plot(partial(completion, result), caption, 2.8),
        table(("Transfers", *times), [(f"{result.summary['flows']:,}", *map(format_time, times.values()))]),
    ]


def _queues(result: Result) -> list[Block]:
    run = result._run
    said = " ".join(line for findings in queue_findings(run) for line in findings.lines)
    blocks: list[Block] = [Text(said or "The flow engine has no queues. Run with --engine auto to see them.")]
    if run.timeline.traces is None:
        return blocks
    figures = result.summary["queues"]
    row = (
        format_size(figures["peak_queue_bytes"]),
        *(f"{figures[key]:,}" for key in ("marks", "drops", "paused_links")),
    )
    header = ("Longest queue", "Packets marked", "Packets dropped", "Links paused", "Longest time paused")
    sample = "The figures and plots below are the sample's: some of the links, over a shortened run."
    blocks += [Text(sample)] * run.is_sampled
    blocks.append(table(header, [(*row, format_time(figures["longest_paused_s"]))]))
    if ports := queued_ports(run):
        blocks.append(
            shown(ports_table(ports, run.is_sampled), "The longest queues, and the longest pauses.")
        )
    plots = (
        (series.queues, figures["peak_queue_bytes"], "The longest queues, as means over short intervals."),
        (
            series.rates,
            run.timeline.traces.tasks.size,
            "Some flows' rates, from the fastest recorded to the slowest.",
        ),
        (series.marks, figures["marks"], "ECN marks, by the links that marked most."),
        (series.pauses, figures["paused_links"], "PFC pauses, of the links that were paused for longest."),
    )
    return blocks + [plot(partial(draw, result), caption) for draw, wanted, caption in plots if wanted]
