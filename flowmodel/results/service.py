"""The figures by which a service is judged. Its makespan is only the time over which the requests come."""

from collections.abc import Iterable, Mapping
from typing import Any

from flowmodel.units import format_time

FIRST_TOKEN, LATER_TOKENS = "ttft_p99_s", "tpot_p99_s"
Latency = dict[str, float | None]
"""Both figures by name."""


def service_latency(operations: Iterable[Mapping[str, Any]]) -> Latency:
    """The worst of the services among these operations' figures: nulls if one is overloaded, empty if there is none."""
    services = [figures for figures in operations if FIRST_TOKEN in figures]
    overloaded = any(figures["overloaded"] for figures in services)
    return {
        key: None if overloaded else max(figures[key] for figures in services)
        for key in (FIRST_TOKEN, LATER_TOKENS)
        if services
    }


def latency_text(latency: Mapping[str, Any]) -> str:
    if latency[FIRST_TOKEN] is None:
        return "grows without end, since the requests come faster than they can be served"
    first, later = (format_time(latency[key]) for key in (FIRST_TOKEN, LATER_TOKENS))
    return f"is {first} to the first token and {later} for each later one, at the 99th percentile"


def service_limit(operations: Iterable[Mapping[str, Any]]) -> str:
    """What limits the most loaded of the services among these operations, and the network's part in its latency."""
    services = (figures for figures in operations if FIRST_TOKEN in figures)
    own = max(services, key=lambda figures: figures["rate_per_s"] / figures["max_rate_per_s"])
    part = "the network" if own["bottleneck"] == "network" else f"the {own['bottleneck']} pool"
    load = own["rate_per_s"] / own["max_rate_per_s"]
    sentence = f"Limited by {part}, at {load:.0%} of the requests that it can take."
    if own["overloaded"]:
        return sentence
    first, later = (own[f"{time}_network_p99_s"] / own[f"{time}_p99_s"] for time in ("ttft", "tpot"))
    return f"{sentence} The network takes {first:.0%} of the first token's time and {later:.0%} of each later one's."


def share_in_use(run: Mapping[str, Any], n_gpus: int) -> float:
    """The share of a cluster that tokens are charged for: what its services use, or all of it if it trains."""
    makers = [figures for figures in run["operations"].values() if "tokens" in figures]
    if not all(FIRST_TOKEN in figures for figures in makers):
        return 1.0
    gpu_seconds = sum(figures["gpus"] * figures["tokens"] / figures["tokens_per_s"] for figures in makers)
    return min(gpu_seconds / run["makespan_s"] / n_gpus, 1.0)
