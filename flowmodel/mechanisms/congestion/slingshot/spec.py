"""Slingshot holds back only the pairs of endpoints that congest a receiver. How it does so is not published."""

from typing import ClassVar, Literal

import numpy as np

from flowmodel.mechanisms.congestion.spec import Congestion, Marking, PortFacts
from flowmodel.notes import Note

MOST_WINDOW = 1.5
"""An estimate, in bandwidth-delay products: what one pair may have in flight, and all that congest one receiver."""
THRESHOLD_PACKETS = 4
"""An estimate of the queue at which a receiver's port counts as congested."""


class SlingshotControl(Congestion):
    """While a receiver's port has a queue, the pairs that send to it share one window. Other pairs go on."""

    parts: ClassVar = {"ode": "slingshot.fluid:FluidSlingshot", "packet": "slingshot.packet"}
    transports: ClassVar = ("slingshot",)
    keeps_line_rate = True
    marking = "own"

    kind: Literal["slingshot"] = "slingshot"

    @property
    def title(self) -> str:
        return "Slingshot's congestion control"

    def own_marking(self, ports: PortFacts) -> Marking:
        threshold = np.where(ports.to_endpoint, THRESHOLD_PACKETS * ports.packet, np.inf)
        return Marking(threshold, threshold)

    def assumptions(self, nic: float) -> list[Note]:
        text = (
            "Slingshot's congestion control is the simplest model that its published description allows, with "
            "estimated constants. It was checked against no hardware."
        )
        return [Note("slingshot-model", text, "transport.congestion", about="queues")]
