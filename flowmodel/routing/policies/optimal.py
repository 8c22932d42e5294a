"""The optimal routing."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from flowmodel.arrays import BoolArray
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.routing.optimal.generation import FINEST_GAP, Limits
from flowmodel.routing.optimal.paths import Router
from flowmodel.routing.policy import Demand, Paths, Policy

LONG = 1000.0
"""The first round counts the background for this many times the longest transfer's least time, so that it fits."""
MOST_ROUNDS = 12
OVER_BACKGROUND = Note(
    "optimal-over-background",
    "Over a background load, all transfers are routed as one matrix, with no proof of the best.",
    about="routing",
)


class Optimal(Policy):
    """Traffic is split over any paths, detours included, so that the busiest link has the least to carry.

    This maximum concurrent flow bounds the throughput of every other policy.
    """

    engines: ClassVar = ("flow",)
    limits: ClassVar = Limits()

    kind: Literal["optimal"] = "optimal"
    gap: float = Field(default=FINEST_GAP, ge=FINEST_GAP, le=0.5)
    """The result is proven to be within this fraction of the optimum. A larger gap is quicker."""

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        if demand.background is not None and (demand.groups or not demand.background[demand.task].all()):
            return self._over_background(fabric, demand, demand.background[demand.task])
        paths = Router(fabric, demand, self.limits).optimal_paths(self.gap)
        note = Note(
            "optimality-gap",
            f"The optimal routing is proven to within {self.gap:g} of the best possible.",
            about="method",
        )
        return replace(paths, assumptions=(note, *paths.assumptions))

    def _over_background(self, fabric: Fabric, demand: Demand, constant: BoolArray) -> Paths:
        """Route the transfers with what the background sends while they last, and again for their new time."""
        size = demand.row_size
        steady = size * np.append(constant, np.zeros(len(demand.groups), bool))
        own = size - steady
        seconds, best, least = LONG * max(own.max(), 1.0) / fabric.capacity.max(), None, np.inf
        for _ in range(MOST_ROUNDS):
            scaled = replace(demand, size=np.where(constant, seconds, 1) * demand.size, pilot=None)
            paths = Router(fabric, scaled, self.limits).optimal_paths(self.gap)
            links = paths.per_link()
            load, spare = own @ links, fabric.capacity - steady @ links
            load += 0 if demand.pinned_load is None else demand.pinned_load
            needs = np.divide(load, spare, out=np.where(load > 0, np.inf, 0), where=spare > 0).max()
            needs = np.inf if (spare < -self.gap * fabric.capacity).any() else needs
            if best is not None and needs >= least * (1 - self.gap):
                break
            best, least, seconds = paths, needs, needs if 0 < needs < np.inf else LONG * seconds
        assert best is not None
        return replace(best, assumptions=(OVER_BACKGROUND, *best.assumptions))
