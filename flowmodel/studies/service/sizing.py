"""Size a service's pools, confirm them by whole runs, and hand the search for a fabric its scenario."""

import math
from statistics import fmean
from typing import NamedTuple, TypedDict

from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import ScenarioError, TooLargeError
from flowmodel.items.inference import Inference
from flowmodel.scenario.cache import caching
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import result_of
from flowmodel.scenario.service import ServiceGoal
from flowmodel.studies.service.search import MOST_WORKERS, NEVER, Pools, Search, Times, gpus_of
from flowmodel.studies.service.shapes import domain_size, on_full_fabric, servers_for, services, with_pools
from flowmodel.units import format_time
from flowmodel.wording import count
from flowmodel.workload.inference.compute import step_parameter

MOST_ROUNDS = 4
"""Of sizing again, because whole runs were slower than the idle network on which the pools were sized."""
NEAR = 1.1
"""A target that nothing meets is replaced by this many times the least time, and then raised by as much again."""
NOUNS = {"ttft": "to the first token", "tpot": "for each later token"}


class PoolSummary(TypedDict):
    gpus: int
    replicas: int
    tp: int
    ep: int
    load: float


class ServiceSummary(TypedDict):
    item: str
    rate_per_s: float
    percentile: int
    met: bool
    gpus: int
    """Those that the service uses. Its ``servers`` may hold a few more."""
    gpus_range: list[int | None]
    """With compute at each end of its range; null where no number of GPUs then meets the targets."""
    servers: int
    pools: dict[str, PoolSummary]
    targets_s: dict[str, float]
    times_s: dict[str, float | None]
    """On a fabric that is not oversubscribed, as the mean over the seeds; null if it cannot carry the rate."""
    least_times_s: dict[str, float]
    """If no number of GPUs meets the targets, the least times that any gives."""


class Sizing(NamedTuple):
    scenario: Scenario
    """With the pools filled in, and with ``design.gpus`` and ``design.limits`` in place of ``design.service``."""
    summary: ServiceSummary


class Confirmed(NamedTuple):
    pools: Pools
    times: Times
    loads: dict[str, float]


def _item(scenario: Scenario) -> tuple[Inference, float]:
    """The service, and its rate."""
    item = scenario.workload[0] if len(scenario.workload) == 1 else None
    if not isinstance(item, Inference):
        kinds = ", ".join(one.kind for one in scenario.workload) or "nothing"
        message = f"a service is sized alone, but the workload has {kinds:.80}. Give it one inference item."
        raise ScenarioError(message, "design", "service")
    if not item.rate or item.concurrency:
        message = (
            "a service is sized for a rate of requests. Give 'rate', such as 30/s, and no 'concurrency'."
        )
        raise ScenarioError(message, "workload", 0)
    for name, pool in item.pools.items():
        if pool.hosts is not None:
            message = "'design.service' chooses the GPUs of this pool. Remove this key."
            raise ScenarioError(message, "workload", 0, name, "hosts")
    if scenario.design and (others := scenario.design.changed("gpus", "within", "metric", "limits")):
        raise ScenarioError("'service' takes the place of this key. Remove one of them.", "design", others[0])
    return item, item.rate


def _confirm(scenario: Scenario, item: Inference, pools: Pools, percentile: int, seeds: int) -> Confirmed:
    cluster = on_full_fabric(
        scenario, servers_for(pools.values(), domain_size(scenario)), with_pools(item, pools)
    )
    runs = [
        next(iter(result_of(cluster.model_copy(update={"seed": seed})).summary["operations"].values()))
        for seed in range(scenario.seed, scenario.seed + seeds)
    ]
    times = (fmean(run[f"{name}_p{percentile}_s"] or math.inf for run in runs) for name in Times._fields)
    loads = {
        name: fmean(run["prefill_load" if name == "prefill" else "decode_load"] for run in runs)
        for name in pools
    }
    return Confirmed(pools, Times(*times), loads)


def _nearest(search: Search, targets: Times) -> tuple[Pools, Times | None]:
    """The fewest GPUs that meet the targets. Or else those that come about as near as any, and the least times."""
    if pools := search.best(targets):
        return pools, None
    if (least := search.least_times()) == NEVER:
        message = (
            f"this takes more than the {MOST_WORKERS:,} workers that a pool may have. Size a part of it."
        )
        raise TooLargeError(message, "workload", 0, "rate")
    targets = Times(*(max(target, NEAR * time) for target, time in zip(targets, least, strict=True)))
    while not (pools := search.best(targets)):
        targets = Times(*(NEAR * target for target in targets))
    return pools, least


@caching()
def size_service(scenario: Scenario, progress: Progress | None = None) -> Sizing:
    """The fewest GPUs with which the scenario's inference item meets ``design.service``, or the nearest miss."""
    assert scenario.design and scenario.design.service
    goal = scenario.design.service
    progress, seeds = progress or no_progress, scenario.design.seeds
    with scenario.locating():
        item, rate = _item(scenario)
        options = services(scenario, item)
        search, targets = (
            Search(options, rate, goal.percentile),
            Times(goal.ttft or math.inf, goal.tpot or math.inf),
        )
        nearest, least = _nearest(search, targets)
        tried, aims = [_confirm(scenario, item, nearest, goal.percentile, seeds)], targets
        while not tried[-1].times.within(targets) and len(tried) < MOST_ROUNDS:
            progress(len(tried) / MOST_ROUNDS)
            aims = _tightened(aims, targets, search.times(tried[-1].pools), tried[-1].times)
            if not (pools := search.best(aims)):
                break
            tried.append(_confirm(scenario, item, pools, goal.percentile, seeds))
        found = min(
            tried,
            key=lambda one: max(
                time / target for time, target in zip(one.times, targets, strict=True) if target < math.inf
            ),
        )
        ends = [
            Search(options, rate, goal.percentile, pace).best(aims)
            for pace in step_parameter(item.model).range
        ]
    summary = _summary(scenario, goal, found, targets, least, [gpus_of(end) if end else None for end in ends])
    limits = {f"{summary['item']}.{figure}": f"{time!r}s" for figure, time in goal.targets.items()}
    design = {key: value for key, value in scenario.design.to_data().items() if key != "service"}
    design |= {"gpus": summary["servers"] * domain_size(scenario), "limits": limits}
    data = scenario.to_data() | {"workload": [with_pools(item, found.pools)], "design": design}
    return Sizing(Scenario.from_data(data, scenario._source), summary)


def _tightened(aims: Times, targets: Times, expected: Times, got: Times) -> Times:
    """Each aim whose target was missed, lowered by the factor of the miss from what the search expected."""
    return Times(
        *(
            aim if time <= target else guess * max(target / time, 1 / 2)
            for aim, target, guess, time in zip(aims, targets, expected, got, strict=True)
        )
    )


def _summary(
    scenario: Scenario,
    goal: ServiceGoal,
    found: Confirmed,
    targets: Times,
    least: Times | None,
    ends: list[int | None],
) -> ServiceSummary:
    (item, rate), gpus = _item(scenario), gpus_of(found.pools)
    names = [f"{name}_p{goal.percentile}_s" for name in Times._fields]
    return {
        "item": item.name or item.kind,
        "rate_per_s": rate,
        "percentile": goal.percentile,
        "met": found.times.within(targets) and found.times != NEVER,
        "gpus": gpus,
        "gpus_range": [ends[0] and min(ends[0], gpus), ends[1] and max(ends[1], gpus)],
        "servers": servers_for(found.pools.values(), domain_size(scenario)),
        "pools": {
            name: PoolSummary(
                gpus=pool.gpus,
                replicas=pool.replicas,
                tp=pool.shape.tp,
                ep=pool.shape.ep,
                load=found.loads[name],
            )
            for name, pool in found.pools.items()
        },
        "targets_s": goal.targets,
        "times_s": {
            name: time if time < math.inf else None for name, time in zip(names, found.times, strict=True)
        },
        "least_times_s": dict(zip(names, least, strict=True)) if least else {},
    }


def _times(times: dict[str, float]) -> str:
    return " and ".join(f"{format_time(time)} {NOUNS[name[:4]]}" for name, time in times.items())


def service_lines(summary: ServiceSummary) -> list[str]:
    """The sizing as text."""
    targets, size = summary["targets_s"], f"{summary['gpus']:,} GPUs in {count(summary['servers'], 'server')}"
    rate, percentile = summary["rate_per_s"], summary["percentile"]
    goal = f"{rate:,.10g} requests a second with p{percentile} times within {_times(targets)}"
    lines = [f"{summary['item']} needs {size} to serve {goal}."]
    if not summary["met"]:
        lines = [f"No number of GPUs was found to serve {goal}. The nearest miss is {size}."]
        if beyond := {
            name: time for name, time in summary["least_times_s"].items() if time > targets.get(name, time)
        }:
            lines.append(f"Even with no load, this model on these GPUs takes {_times(beyond)}.")
    for name, pool in summary["pools"].items():
        replicas = f"{count(pool['replicas'], 'replica')} with tp {pool['tp']} and ep {pool['ep']}"
        lines.append(f"  {name}: {pool['gpus']:,} GPUs, as {replicas}, loaded to {pool['load']:.0%}")
    times = {name: time for name, time in summary["times_s"].items() if time is not None}
    outcome = f"they take {_times(times)}" if times else "they cannot carry the rate"
    lines.append(f"On a fabric that is not oversubscribed, {outcome}.")
    low, high = summary["gpus_range"]
    if summary["met"] and low:
        slow = f"{high:,} at its slow end" if high else "at its slow end no number of GPUs meets the targets"
        lines.append(f"It needs {low:,} GPUs at the fast end of compute's range, and {slow}.")
    return lines
