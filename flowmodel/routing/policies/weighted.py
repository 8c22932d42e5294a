"""Spraying in proportion to capacity."""

from typing import ClassVar, Literal

from flowmodel.fabric.graph import Fabric
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.routing.shortest.spreading import weighted_paths


class Weighted(Policy):
    """At every hop, traffic is spread over the cables that lead closer, by their capacity to the receiver."""

    is_oblivious: ClassVar = True
    kind: Literal["weighted"] = "weighted"

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        return weighted_paths(fabric, demand)
