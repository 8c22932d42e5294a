"""The share of line rate that a traffic matrix sustains, beside the most that any routing could give it."""

from dataclasses import replace
from typing import ClassVar

from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import SolverError, TooLargeError
from flowmodel.mechanisms.link.background import FULL
from flowmodel.notes import Note, Noted, Notes, judged, noted
from flowmodel.problem.problem import Problem
from flowmodel.results.answer import Summary
from flowmodel.results.text import titled
from flowmodel.routing.optimal.generation import FINEST_GAP, Limits
from flowmodel.routing.policies.optimal import Optimal
from flowmodel.scenario.cache import caching
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import on_engine, problem_of
from flowmodel.studies.failures.single import (
    Metric,
    Worst,
    affordable_tries,
    check_count,
    single_lines,
    single_warnings,
    worst_single,
)
from flowmodel.studies.saturation import Limit, Saturation, saturate, scaled_traffic

MOST_SINGLES = 1_000_000
THROUGHPUT = Metric("throughput", lambda _, problem: scaled_traffic(problem)[0].throughput, -1)
GROWTH = Metric("growth", lambda _, problem: 1 / saturate(problem, problem.workload.background).seconds, -1)


class _Affordable(Optimal):
    """The optimum that is worked out unasked: in seconds, where the full limits allow minutes."""

    limits: ClassVar = Limits(pairs_by_edges=4e7, sources_by_edges=1e6, edges=3_500)


class Throughput(Noted):
    name: str
    seed: int
    routing: str
    throughput: float
    optimum: float | None
    limit: Limit
    growth: float | None
    fits: bool | None
    optimal_growth: float | None
    worst_single: dict[str, Worst]


def _text(found: Throughput) -> str:
    growth, limit = found["growth"], f"Limited by    {_limit_text(found['limit'])}"
    key, show = ("throughput", "{:.2%}") if growth is None else ("growth", "{:.4g} times")
    if growth is not None and not found["fits"]:
        lines = [
            f"Demands       do not fit: they ask for {1 / growth:.1%} of what the fabric can carry with "
            f"{found['routing']} routing, and must shrink to {growth:.4g} times what they are",
            limit,
        ]
        if best := found["optimal_growth"]:
            lines.append(f"Optimum       they ask for {1 / best:.1%} under the best routing")
    else:
        lines = [f"Demands       fit, and can grow to {growth:.4g} times what they are"] if growth else []
        lines += [
            f"Throughput    {found['throughput']:.2%} of line rate, with {found['routing']} routing",
            limit,
        ]
        if (best := found["optimum"]) is not None:
            reached = found["throughput"] / best
            lines.append(f"Optimum       {best:.2%} with any routing; this one reaches {reached:.1%} of it")
    return titled(found["name"], *lines, *single_lines(found["worst_single"], key, show.format))


def _limit_text(limit: Limit) -> str:
    if "resource" in limit:
        return f"the {limit['resource']}"
    tiers = " and ".join(f"{count:,} {tier}" for tier, count in limit["links"].items())
    return (
        f"{tiers} link, {limit['example']}"
        if sum(limit["links"].values()) == 1
        else f"{tiers} links, such as {limit['example']}"
    )


@caching()
def throughput(
    scenario: Scenario,
    *,
    optimum: bool | None = None,
    singles: int | None = None,
    progress: Progress | None = None,
) -> Throughput:
    """Scale the workload's traffic matrix until a link is full.

    ``throughput`` is then the busiest endpoint's share of its line rate, and ``growth`` the factor by which
    demands in Gb/s were scaled.

    Parameters
    ----------
    optimum
        Whether to find the throughput of the optimal routing too. By default, where that is quick.
    singles
        How many cables, and how many switches, to fail in turn. By default none, but for demands in Gb/s as
        many as is quick.
    """
    check_count(singles, "singles", 0, MOST_SINGLES)
    scenario = on_engine(scenario, "flow")
    problem = problem_of(scenario)
    constant = problem.workload.background
    with scenario.locating():
        alone = saturate(problem, constant) if constant.any() and problem.workload.copies.any() else None
        traffic, demands = (alone, alone) if alone and alone.seconds * FULL > 1 else scaled_traffic(problem)
        best, why_not = (None, []) if optimum is False else _optimum(problem, traffic, demands, bool(optimum))
    if singles is None:
        singles = 0 if demands is None else affordable_tries(scenario, problem, demands.routes)
    metric, load = (THROUGHPUT, traffic.load) if demands is None else (GROWTH, demands.load)
    worst = worst_single(scenario, problem, metric, load, singles, progress or no_progress) if singles else {}
    growth = None if demands is None else 1 / demands.seconds
    workload = problem.workload
    notes = Notes([*throughput_assumptions(scenario, problem), *why_not], single_warnings(worst))
    pinned = workload.pinned.task.size == (workload.copies > 0).sum() + workload.background.sum()
    found = Throughput(
        name=scenario.name,
        seed=scenario.seed,
        routing="pinned" if pinned else problem.policy.kind,
        throughput=traffic.throughput,
        optimum=best,
        limit=traffic.limit(problem.fabric),
        growth=growth,
        fits=None if growth is None else bool(growth >= FULL),
        optimal_growth=growth * best / traffic.throughput if growth and best and demands is traffic else None,
        worst_single=worst,
        **noted(judged(problem.fabric, workload, traffic.routes, notes, bandwidth=1, routing=1)),
    )
    return Summary.of(found, _text)


def _optimum(
    problem: Problem, traffic: Saturation, demands: Saturation | None, asked: bool
) -> tuple[float | None, list[Note]]:
    """The throughput of the optimal routing, or why it is not given."""
    if isinstance(problem.policy, Optimal) or traffic.throughput > 1 - 1e-12:
        return traffic.throughput, []
    if demands is not None and problem.workload.copies.any():
        return None, [Note("no-optimum", "No optimum is given for transfers over a background load.")]
    if (problem.workload.streams.tree >= 0).any():
        return None, [Note("no-optimum", "No optimum is given for traffic that switches copy or reduce.")]
    pinned = [Note("pinned-paths", "Flows with a 'path' keep it in the optimum.", about="method")] * (
        problem.workload.pinned.task.size > 0
    )
    try:
        best = scaled_traffic(replace(problem, policy=Optimal() if asked else _Affordable()))[0].throughput
    except TooLargeError:
        if asked:
            raise
        return None, [
            Note("no-optimum", "The optimum would be slow to find, so it is left out. --optimum asks for it.")
        ]
    except SolverError as error:
        if asked:
            raise
        return None, [Note("no-optimum", f"The optimum is left out, since {error.message}")]
    # The chosen routing may itself lie inside the gap that the search leaves.
    return (traffic.throughput if best < traffic.throughput <= best * (1 + 2 * FINEST_GAP) else best), pinned


def throughput_assumptions(scenario: Scenario, problem: Problem) -> list[Note]:
    """What of the scenario a traffic matrix does not see."""
    workload = problem.workload
    headers_or_windows = any(
        tc.transport.kind != "ideal" or tc.transport.changed() for tc in workload.classes
    )
    has_order, has_demands = workload.before.size or workload.start.any(), workload.background.any()
    notes = [
        (
            not scenario.routing,
            "default-routing",
            f"Routing is auto, which here means {problem.policy.kind}.",
        ),
        (has_order, "summed-matrix", "The matrix is the sum of all transfers, whatever their order."),
        (
            headers_or_windows,
            "line-rate-only",
            "Line rate counts headers. Windows, latency and congestion control play no part.",
        ),
        (
            has_demands and workload.copies.any(),
            "over-background",
            "Throughput is that of the transfers, over what the demands leave.",
        ),
        (
            has_demands and problem.policy.hashes,
            "demands-hashed",
            "Each demand is hashed as one flow. Use 'qps' or spray if it stands for many.",
        ),
        (scenario.failure_times, "late-failure", "Failures with 'at' have not yet struck."),
        (problem.fabric.loss is not None, "loss-ignored", "Lossy cables count at their full rate."),
    ]
    return [Note(code, text) for applies, code, text in notes if applies]
