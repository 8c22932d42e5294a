"""The transport: packets, acknowledgements, a window and a congestion control."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import field_validator

from flowmodel.arrays import FloatArray
from flowmodel.errors import ScenarioError, check_choice
from flowmodel.mechanisms.congestion import Congestion, Native, NoControl
from flowmodel.notes import Note
from flowmodel.spec import OverPreset, Spec
from flowmodel.transport.presets import PRESETS
from flowmodel.units import PositiveSize, PositiveTime, Size, Time

RESEND_TIMEOUT = 1e-3
"""Seconds, beyond two round trips."""


class Ack(Spec):
    """Acknowledgements. With them, a flow ends when the last one is back at its sender."""

    size: PositiveSize = Size("64B")
    """An ACK's bytes on the wire."""
    every: PositiveSize | None = None
    """The payload that one ACK covers; one packet by default."""
    priority: bool = True
    """Whether ACKs overtake data in switches."""


class Transport(OverPreset):
    """``kind`` picks a preset, and the other keys override it."""

    kind: str = "ideal"
    """The preset."""
    payload: PositiveSize = Size("4096B")
    """The most payload in one packet."""
    header: Size = Size("0")
    """What each packet adds on the wire."""
    ack: Ack | None = None
    """Acknowledgements, or null for none."""
    window: PositiveSize | None = None
    """The most payload that a flow may have in flight, or null for no limit."""
    congestion: Congestion = NoControl()
    """The congestion control."""
    recovery: Literal["go-back-n", "selective"] = "go-back-n"
    """After a loss, whether everything since the lost packet is sent again, or only that packet."""
    timeout: PositiveTime | None = None
    """The silence after which a sender resends; by default 1 ms plus two round trips."""
    latency: Time | None = None
    """Added to each message that crosses the network. By default, the preset's NIC latency if the scenario
    has a ``server`` or ``software``, and else nothing."""

    @field_validator("kind")
    @classmethod
    def _is_a_preset(cls, kind: str) -> str:
        if kind not in PRESETS and kind in Congestion.kinds:
            raise ScenarioError(f"{kind} is a congestion control. Give it as 'transport.congestion'.")
        check_choice(kind, PRESETS)
        return kind

    def _preset(self) -> Mapping[str, Any]:
        preset = PRESETS[self.kind]
        return {**preset.settings, "congestion": "native"} if preset.unmodelled else preset.settings

    def resolved(self) -> Self:
        full = super().resolved()
        if full.window is not None and full.window < full.payload and full.has_packets:
            raise ScenarioError(
                f"{full.window} is less than one packet. Use {full.payload} or more.", "window"
            )
        if not self._fits(type(full.congestion)):
            fitting = ", ".join(sorted(kind for kind, spec in Congestion.kinds.items() if self._fits(spec)))
            message = f"{full.congestion.kind} is no control of {self.kind}. These fit it: {fitting}."
            raise ScenarioError(message, "congestion")
        return full

    def _fits(self, control: type[Any]) -> bool:
        if issubclass(control, Native):
            return PRESETS[self.kind].unmodelled is not None
        return not control.transports or self.kind in control.transports

    @property
    def has_packets(self) -> bool:
        return self.kind != "ideal" or bool(self.changed("payload"))

    @property
    def packets_per_ack(self) -> float:
        return max((self.ack.every or 0) // self.payload, 1) if self.ack else 1

    def assumptions(self) -> list[Note]:
        """What the preset fills in."""
        own, plain = self._values(), Transport(kind=self.kind)._values()
        filled = {key: value for key, value in PRESETS[self.kind].settings.items() if own[key] == plain[key]}
        if filled:
            return [
                Note(
                    "transport-defaults",
                    f"The {self.kind} transport supplies {_in_words(filled)}.",
                    "transport",
                    about="method",
                )
            ]
        return (
            [
                Note(
                    "ideal-transport",
                    "The transport is ideal: no headers, ACKs or window.",
                    "transport",
                    about="bandwidth",
                )
            ]
            if self == Transport()
            else []
        )

    def resend_timeout(self, round_trip: FloatArray) -> FloatArray:
        if self.timeout is not None:
            return np.full(np.shape(round_trip), float(self.timeout))
        return RESEND_TIMEOUT + 2 * round_trip

    def check_queues(self, engine: str) -> None:
        """Refuse to let an engine with queues run this transport as something that it is not."""
        control = self.congestion
        if control.has_part(engine):
            return
        missing = PRESETS[self.kind].unmodelled if isinstance(control, Native) else control.title
        able = " or ".join(["flow", *filter(control.has_part, ("ode", "packet"))])
        raise ScenarioError(
            f"the {engine} engine has no model of {missing}, which {self.kind} uses. Use the {able} engine, "
            "or name a stand-in, such as 'congestion: dctcp' or 'congestion: none'.",
            "transport",
        )

    def wire_bytes(self, size: FloatArray) -> FloatArray:
        """The bytes on the wire for messages of this much payload."""
        return size + np.ceil(size / self.payload) * self.header


def _in_words(settings: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key} ({_in_words(value)})"
        if isinstance(value, Mapping)
        else f"{key} {str(value).replace('True', 'on')}"
        for key, value in settings.items()
    )
