"""The settings of InfiniBand's congestion control."""

from typing import ClassVar, Literal

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.mechanisms.congestion.spec import Congestion, Marking, PortFacts
from flowmodel.notes import Note
from flowmodel.spec import Count, Whole
from flowmodel.units import PositiveTime

LAST_INDEX, SPACING = 127, 7 / 95**2 / 0.218
"""Index i puts SPACING × i² packet times between packets. This is the table that LLNL's study of OpenSM's settings
gives as Mellanox's default."""
THRESHOLD_PACKETS = 16
"""An estimate: half of a lane's buffer, in packets of 4 KiB."""
TIMER_PACKETS = 128
"""The timer, in packet times. OpenSM has no default for it, nor for the marking rate. Both are estimates, chosen
between freeing the victims of an incast and keeping oversubscribed links full."""


class InfinibandControl(Congestion):
    """InfiniBand's FECN and BECN. Each notification moves a sender down a table of rates, and a timer moves it back."""

    parts: ClassVar = {"ode": "infiniband.fluid:FluidInfiniband", "packet": "infiniband.packet"}
    transports: ClassVar = ("infiniband",)
    keeps_line_rate = True
    marking = "own"
    marks_roots_only = True

    kind: Literal["infiniband"] = "infiniband"
    marking_rate: Whole = 1
    """The packets that a congested port lets pass between two marks, on average. The default is an estimate."""
    index_step: Count = 1
    """The places by which a notification moves the sender: OpenSM's ``ccti_increase``."""
    timer: PositiveTime | None = None
    """The time after which it moves back by one place: ``ccti_timer``. By default, that of 128 packets."""

    @property
    def title(self) -> str:
        return "InfiniBand's congestion control"

    @property
    def marked_part(self) -> float:
        return 1 / (1 + self.marking_rate)

    def own_marking(self, ports: PortFacts) -> Marking:
        threshold = np.full(ports.speed.size, THRESHOLD_PACKETS * ports.packet)
        return Marking(threshold, threshold)

    def period(self, line_rate: FloatArray, packet: float) -> FloatArray:
        return (
            np.full(line_rate.size, float(self.timer)) if self.timer else TIMER_PACKETS * packet / line_rate
        )

    def assumptions(self, nic: float) -> list[Note]:
        text = (
            "The defaults of InfiniBand's congestion control are estimates, and the answer depends much on them. Give "
            "your subnet's 'timer' and 'marking_rate'."
        )
        return (
            [] if self.timer else [Note("infiniband-control", text, "transport.congestion", about="queues")]
        )
