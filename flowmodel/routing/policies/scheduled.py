"""A scheduled fabric's forwarding: credits from the egress, and cells sprayed over every path."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from scipy.sparse import csr_array

from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.levels import is_layered
from flowmodel.mechanisms.balancing.spec import IN_TURN
from flowmodel.notes import Note
from flowmodel.routing.legs.base import is_single_homed
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.routing.shortest.spreading import weighted_paths
from flowmodel.transport.transport import Transport
from flowmodel.units import PositiveSize, Size


class Scheduled(Policy):
    """Traffic waits at its first switch, in a queue per receiver, until the egress grants it credit.

    It is then packed into cells, which are spread over all paths by capacity. No queue blocks another.
    """

    schedules: ClassVar = True

    kind: Literal["scheduled"] = "scheduled"
    cell: PositiveSize = Size("256B")
    """The payload of one cell. Packets are packed end to end, so cells are full. The default is an estimate."""
    cell_header: Size = Size("16B")
    """What each cell adds on the links between switches. The default is an estimate."""

    @property
    def cell_growth(self) -> float:
        return 1 + self.cell_header / self.cell

    def choice(self, transport: Transport) -> int:
        return IN_TURN

    def misfit(self, fabric: Fabric) -> str | None:
        if is_layered(fabric) and is_single_homed(fabric):
            return None
        return "scheduled needs a Clos fabric in which each endpoint has one cable"

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        note = Note(
            "cells",
            f"Cells carry {self.cell} and add {self.cell_header}, and a message first waits one round trip "
            "between its two leaves for credit.",
            about="method",
        )
        paths = replace(weighted_paths(fabric, demand), assumptions=(note,))
        if demand.loop_free:  # an engine with queues adds both for itself
            return paths
        matrix, growth = paths.matrix, np.ones(paths.matrix.shape[1])
        growth[paths.link_columns[fabric.between_switches]] = self.cell_growth
        own = np.bincount(fabric.tail, fabric.delay)  # an endpoint's is that of its one cable
        at_ends = np.append(
            own[demand.src] + own[demand.dst], [2 * own[group].max() for group in demand.groups]
        )
        credit = 2 * np.maximum(paths.delay - at_ends, 0)
        cells = csr_array((matrix.data * growth[matrix.indices], matrix.indices, matrix.indptr), matrix.shape)
        return replace(paths, matrix=cells, delay=paths.delay + credit)
