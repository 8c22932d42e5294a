"""Poisson arrivals, with sizes from a preset or from listed points."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from flowmodel.errors import ScenarioError, check_choice, under
from flowmodel.formats.csv.size_file import read_sizes
from flowmodel.items.patterns import two_or_more
from flowmodel.spec import Count, InputFile, Positive
from flowmodel.units import PositiveSize, PositiveTime, Size
from flowmodel.workload.hosts import Hosts
from flowmodel.workload.item import Item
from flowmodel.workload.plan import Plan
from flowmodel.workload.sizes import PRESETS, SizeDistribution


class Poisson(Item):
    """Flows that arrive at random, each between two hosts chosen at random. Give ``flows`` or ``duration``."""

    kind: Literal["poisson"] = "poisson"
    load: Positive = 0.5
    """The payload that each host offers, as a share of its line rate."""
    flows: Count | None = None
    """How many flows arrive."""
    duration: PositiveTime | None = None
    """For how long they arrive."""
    sizes: str = "web-search"
    """The name of a size distribution."""
    points: tuple[tuple[Size, float], ...] | None = None
    """Or a distribution of your own: pairs of a size and the share of flows up to it."""
    path: InputFile | None = None
    """Or a file of such pairs, in bytes and percent, as the ns-3 RDMA simulator's traffic generator reads."""
    size: PositiveSize | None = None
    """Or one size for all."""
    hosts: Hosts | None = None
    """The hosts that take part; all by default."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.flows is None) == (self.duration is None):
            raise ScenarioError("give either 'flows' (such as 10000) or 'duration' (such as 5ms).")
        if len(given := self.changed("sizes", "points", "path", "size")) > 1:
            raise ScenarioError(f"{' and '.join(sorted(given))} each set the sizes. Keep one.")
        self.distribution()
        return self

    def distribution(self) -> SizeDistribution:
        if self.path is not None:
            return read_sizes(self.path)
        if self.size is not None or self.points is not None:
            with under("points"):
                return SizeDistribution.from_points([(self.size, 1)] if self.size else self.points or ())
        check_choice(self.sizes, PRESETS, "sizes")
        return PRESETS[self.sizes]

    def emit(self, plan: Plan) -> None:
        hosts, sizes, rng = two_or_more(plan, self.hosts, "hosts"), self.distribution(), plan.rng
        line_rate = plan.fabric.line_rate[hosts]
        if not line_rate.any():
            raise ScenarioError("none of these hosts has a working cable. Choose others.", "hosts")
        per_second = self.load * line_rate.sum() / sizes.mean
        plan.require(self.flows or per_second * (self.duration or 0))
        if self.duration is None:
            starts = np.cumsum(rng.exponential(1 / per_second, self.flows))
        else:
            starts = np.sort(rng.uniform(0, self.duration, rng.poisson(per_second * self.duration)))
        if not starts.size:
            plan.warn(
                f"No flow of {plan.name} arrived within {self.duration}. Raise its 'duration' or its 'load'.",
                code="no-arrivals",
            )
        src = rng.choice(hosts.size, starts.size, p=line_rate / line_rate.sum())
        dst = (src + rng.integers(1, hosts.size, starts.size)) % hosts.size
        plan.flows(hosts[src], hosts[dst], sizes.draw(rng, starts.size), start=starts)
