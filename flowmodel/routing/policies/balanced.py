"""The ideal balance, which bounds what adaptive routing can do."""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.sparse import csr_array

from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.balancing.spec import IN_TURN
from flowmodel.routing.adaptive.branches import branch_choices
from flowmodel.routing.adaptive.detours import detour_choices
from flowmodel.routing.adaptive.following import follow_load
from flowmodel.routing.legs import has_detours, minimal_legs
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.routing.shortest.lumping import lump
from flowmodel.routing.shortest.spreading import Spreader, as_asked
from flowmodel.spec import Whole
from flowmodel.transport.transport import Transport


class Balanced(Policy):
    """Traffic moves off overloaded links until each of a flow's paths is as congested as the others.

    In a Clos fabric it moves among the shortest paths. In a dragonfly or another direct network it also
    takes detours, where the minimal paths cannot carry it. A flow keeps its split for as long as it runs.
    """

    kind: Literal["balanced"] = "balanced"
    detours: Whole | None = Field(default=None, le=1024)
    """The detours that each flow may choose from in a direct network. By default 8 to 64, more for fewer flows."""

    def misfit(self, fabric: Fabric) -> str | None:
        if self.detours and not has_detours(fabric):
            return "only a dragonfly or another direct network has detours, so leave out 'detours'"
        return None

    def choice(self, transport: Transport) -> int:
        return IN_TURN

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        if has_detours(fabric):
            legs = minimal_legs(fabric)
            legs.require_paths(demand)
            direct = legs.direct(demand)
            first = legs.paths(demand, direct)
            return follow_load(
                fabric, demand, first, partial(detour_choices, legs, demand, direct, self.detours)
            )
        spreader = Spreader(fabric, lump(fabric, demand.apart), by_capacity=True)
        first = spreader.paths(demand)
        if not has_one_way(spreader):
            first = follow_load(fabric, demand, first, partial(branch_choices, spreader, demand, first))
        return as_asked(first, demand)


def has_one_way(spreader: Spreader) -> bool:
    """Whether the lumped graph is a tree, as that of an intact Clos fabric is, so that there is no choice."""
    if np.diff(spreader.access.starts).max() > 1:
        return False
    lumped, size = spreader.lumped, spreader.n_colours
    graph = csr_array((np.ones(lumped.head.size), lumped.head, lumped.starts), (size, size))
    return lumped.head.size == 2 * (size - sparse.csgraph.connected_components(graph)[0])
