"""How much of a run's answer each part of the model decides, which says whose assumptions are worth printing."""

from collections.abc import Iterable

from flowmodel.results.limit import COMPUTE, LATENCY, QUEUES, WAITING, shares_of_all_tasks, time_by_cause
from flowmodel.results.ranges.time_range import TimeRange
from flowmodel.results.run import Run

SET_BY_ROUND_TRIP = (LATENCY, "window", "loss window", "credits")


def stakes(
    run: Run, times: Iterable[TimeRange] = (), causes: dict[str, float] | None = None
) -> dict[str, float]:
    """A share for each subject of an assumption. ``times`` are the run's answers, with their ranges.

    ``causes`` are those of ``time_by_cause``, if the caller has them.
    """
    path = {cause: time / run.makespan for cause, time in (causes or time_by_cause(run)[0]).items()}
    # Where tasks arrive over time or several jobs run, tasks off the critical path are a part of the answer.
    is_whole = WAITING not in path and len({op.job for op in run.workload.operations}) == 1
    views = [path] if is_whole else [path, shares_of_all_tasks(run)]

    def share(*some: str) -> float:
        return max(sum(view.get(cause, 0.0) for cause in some) for view in views)

    fabric, totals = run.fabric, run.timeline.totals
    bandwidth = share(*run.kinds, QUEUES) if run.transfers.size else 1.0
    software = (each.at_high - 1 for time in times for each in time.effects if each.cause == "software")
    if totals is None:
        queues, is_full = 0.0, False
    else:
        is_full = bool((totals.paused_s > 0).any() or (totals.drops > 0).any())
        is_controlled = is_full or bool((totals.marks > 0).any())
        queues = share(QUEUES) if run.timeline.queue_cost else bandwidth * is_controlled
    fullest = (
        run.peak_utilization.max(initial=0, where=fabric.between_switches) if run.transfers.size else 1.0
    )
    return {
        "compute": share(COMPUTE),
        "software": max([share(LATENCY), *map(abs, software)]),
        "latency": share(*SET_BY_ROUND_TRIP),
        "bandwidth": bandwidth,
        "routing": bandwidth * float(fullest),
        "queues": queues,
        "buffers": queues * is_full,
    }
