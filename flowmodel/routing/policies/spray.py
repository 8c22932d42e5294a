"""Packet spraying."""

from typing import ClassVar, Literal

from flowmodel.fabric.graph import Fabric
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.routing.shortest.spreading import sprayed_paths


class Spray(Policy):
    """At every hop, traffic is spread evenly over the cables that lead closer, whatever their speed."""

    is_oblivious: ClassVar = True
    kind: Literal["spray"] = "spray"

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        return sprayed_paths(fabric, demand)
