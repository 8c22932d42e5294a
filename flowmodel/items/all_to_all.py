"""Everyone sends to everyone."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError
from flowmodel.items.collectives import Collective, add_sends, one_of_the_ranks
from flowmodel.spec import Positive
from flowmodel.units import Size
from flowmodel.workload.collectives.algorithms import direct
from flowmodel.workload.collectives.costs import Costs
from flowmodel.workload.collectives.layout import Layout
from flowmodel.workload.hosts import Host
from flowmodel.workload.plan import Plan

MOST_FLOWS = 70_000
"""An even all-to-all with more pairs than this is folded into one transfer."""


class AllToAll(Collective):
    """Each rank sends an equal share of its buffer to every other, unless ``spread`` or ``hot`` is given."""

    kind: Literal["all-to-all"] = "all-to-all"
    size: Size
    """What one rank holds, its own share included."""
    spread: float = Field(default=0.0, ge=0, lt=1)
    """Each pair's bytes are drawn uniformly from within this fraction of the equal share."""
    hot: dict[Host, Positive] = Field(default_factory=dict)
    """Receivers that get this many times the equal share from every sender."""

    @model_validator(mode="after")
    def _uneven_is_direct(self) -> Self:
        if (self.spread or self.hot) and self.algorithm not in ("auto", "direct"):
            message = f"'spread' and 'hot' need the direct algorithm, not {self.algorithm}. Remove this key."
            raise ScenarioError(message, "algorithm")
        return self

    def add(self, plan: Plan, ranks: IntArray, channels: int | None = None) -> tuple[str, str | None]:
        n = ranks.size
        if self.algorithm not in ("auto", "direct"):
            return super().add(plan, ranks)
        if n * (n - 1) > MOST_FLOWS and not (self.spread or self.hot):
            plan.assume(
                f"The {n * (n - 1):,} flows of an all-to-all move in step, as one row of the results.",
                code="all-to-all-in-step",
                about="method",
            )
            return super().add(plan, ranks)
        plan.require(n * (n - 1))
        factor = np.ones(plan.fabric.n_endpoints)
        for host, times in self.hot.items():
            factor[one_of_the_ranks(plan, host, ranks, "hot")] = times
        src, dst = (ranks[side] for side in np.nonzero(~np.eye(n, dtype=bool)))
        sizes = self.size / n * factor[dst] * (1 + self.spread * plan.rng.uniform(-1, 1, src.size))
        layout = Layout(plan.fabric, ranks[None, :])
        with plan.communicators(ranks[None, :]):
            add_sends(Costs(plan, layout, direct(layout, self.kind), np.array([self.size])), src, dst, sizes)
        return "direct", None
