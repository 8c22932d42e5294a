"""Adaptive routing that moves a flow only between its bursts, and so keeps its packets in order."""

from dataclasses import replace
from typing import ClassVar, Literal

from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.balancing.spec import BY_FLOWLET
from flowmodel.notes import Note
from flowmodel.routing.policies.ecmp import Ecmp
from flowmodel.routing.policies.spray import Spray
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.transport.transport import Transport
from flowmodel.units import Time

HASHED = Note(
    "hashed-flowlets",
    "Max-min rates and samples leave each flowlet on a hashed path, which is pessimistic. Only a run that is "
    "integrated whole moves them.",
    "routing",
    about="routing",
)


class Flowlet(Policy):
    """After a gap in a flow, each switch gives it the shortest path's port that has least waiting."""

    hashes: ClassVar = True

    kind: Literal["flowlet"] = "flowlet"
    gap: Time = Time("10us")
    """The silence after which a flow may move. The default is htsim's."""

    @property
    def flowlet_gap(self) -> float:
        return float(self.gap)

    @property
    def widest(self) -> Policy:
        return Spray()

    def choice(self, transport: Transport) -> int:
        return BY_FLOWLET

    def needs_queues(self, fabric: Fabric) -> bool:
        return bool(fabric.between_switches.any())

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        if demand.loop_free and not demand.lump:
            return self.widest.route(fabric, demand)
        paths = Ecmp().route(fabric, demand)
        return replace(paths, assumptions=(*paths.assumptions, HASHED))
