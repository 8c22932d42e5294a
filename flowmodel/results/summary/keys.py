"""The keys of a run's summary, and their types."""

from typing import NotRequired, TypedDict

from flowmodel.notes import Noted
from flowmodel.results.demands import DemandFigures
from flowmodel.results.queues import QueueFigures
from flowmodel.results.service import Latency
from flowmodel.results.text import Row


class Header(TypedDict):
    """The scenario and its model."""

    name: str
    seed: int
    engine: str
    routing: str
    transport: str


class TierUse(TypedDict):
    bytes: float
    mean_utilization: float
    peak_utilization: float


class RunSummary(Header, Noted):
    makespan_s: float
    makespan_range_s: list[float]
    """Low and high, meant to hold the real time four times in five."""
    range_cause: str | None
    """What widens that range most; None if it has no width."""
    service: NotRequired[Latency]
    tolerance: float
    flows: int
    bytes: float
    completion_s: dict[str, float]
    tiers: dict[str, TierUse]
    jobs: dict[str, Row]
    critical_path_s: dict[str, float]
    limit: str
    reasons: list[str]
    """``limit``, and those of the findings that explain the answer too."""
    findings: list[str]
    operations: dict[str, Row]
    """The figures that items report of themselves, which differ from kind to kind."""
    ranges: dict[str, Row]
    """For the makespan and the items' times, the effect of each uncertain thing, by which two runs are compared."""
    queues: NotRequired[QueueFigures]
    demands: NotRequired[DemandFigures]
    slowdowns: NotRequired[dict[str, dict[str, float]]]
    goodput: NotRequired[dict[str, Row]]
