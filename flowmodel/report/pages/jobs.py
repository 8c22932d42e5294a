"""The report of a queue of jobs."""

from functools import partial

from flowmodel.jobs.result import JobsResult, hours, jobs_table
from flowmodel.notes import noted, notes_in
from flowmodel.report.jobs import jobs, usage
from flowmodel.report.page import MOST_ROWS, Block, Card, Page, Section, Text, plot, shown
from flowmodel.report.pages.parts import cost_cards, costs_of_run, parts_section
from flowmodel.report.picture.draw import fabric
from flowmodel.units import long_time
from flowmodel.wording import count


def jobs_page(result: JobsResult) -> Page:
    summary, costs = result.summary, costs_of_run(result)
    (figures,) = summary["operations"].values()
    backfill = "with backfill" if figures["backfill"] else "no backfill"
    cards = [
        Card("Jobs", f"{figures['jobs']:,}", f"{figures['allocator']} allocator, {backfill}"),
        Card("Mean wait", long_time(figures["mean_wait_s"]), f"at most {long_time(figures['max_wait_s'])}"),
        Card("Mean slowdown", f"{figures['mean_slowdown']:.3f}", f"at most {figures['max_slowdown']:.3f}"),
        Card("GPUs in use", f"{figures['utilization']:.1%}", f"of {figures['gpus']:,}"),
        Card("GPU-hours lost", hours(figures["lost_gpu_hours"]), f"of {hours(figures['gpu_hours'])}"),
        *cost_cards(costs),
    ]
    low, high = figures["mean_turnaround_range_s"]
    within = f" ({long_time(low)} to {long_time(high)})" * (high > low)
    said = summary if isinstance(costs, str) else noted(notes_in(summary), notes_in(costs.summary))
    return Page(
        "run",
        summary["name"],
        f"A job takes {long_time(figures['mean_turnaround_s'])}{within} on average from submission to finish.",
        [*summary["reasons"], *summary["findings"]],
        cards,
        [*jobs_sections(result), parts_section(costs)],
        said["warnings"],
        said["assumptions"],
        result.scenario,
    )


def jobs_sections(result: JobsResult, about: str = "") -> list[Section]:
    """``about`` says which run of a study this is."""
    total = len(result.summary["jobs"])
    listed = f"The {MOST_ROWS} of {count(total, 'job')} that lost most to the fabric." * (total > MOST_ROWS)
    placed = (
        "Each job's GPUs while it ran. Its slowdown is its time over that on the closest GPUs of a fabric that "
        "never blocks."
    )
    used = "Fragmented GPUs are free, but lie in blocks which are partly in use. The rest are in wholly free blocks."
    links = "Colour is a link's bytes over what it could carry in the whole period, in its busier direction."
    blocks: list[Block] = [
        *[Text(about)] * bool(about),
        plot(partial(jobs, result), placed, 4.5),
        plot(partial(usage, result), used, 2.6),
        shown(jobs_table(result.summary, MOST_ROWS), listed),
    ]
    return [Section("Jobs", blocks), Section("Fabric", [plot(partial(fabric, result), links, 5.4)])]
