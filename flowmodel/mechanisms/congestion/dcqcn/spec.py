"""The settings of DCQCN as NICs run it."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.errors import ScenarioError
from flowmodel.mechanisms.congestion.spec import Congestion, Notifier, Steps, given_or
from flowmodel.notes import Note
from flowmodel.spec import Fraction, Whole
from flowmodel.units import GBPS, PositiveRate, PositiveSize, PositiveTime, Rate, Size, Time, format_rate

BYTE_RESET_UNIT = 64
"""A NIC counts ``rpg_byte_reset`` in units of this many bytes."""
ALPHA_SCALE = 1024
"""A NIC holds 1 - g as a fixed-point number with ten bits."""


class Dcqcn(Congestion):
    """DCQCN as NICs run it. The defaults are the HPCC ns-3 RDMA simulator's, scaled to the NIC's speed."""

    parts: ClassVar = {"ode": "dcqcn.fluid:NicDcqcn", "packet": "dcqcn.packet"}
    keeps_line_rate = True
    ack_clocked = False

    kind: Literal["dcqcn"] = "dcqcn"
    g: Fraction = 1 / 256
    """The gain of the moving average alpha."""
    alpha_interval: PositiveTime = Time("1us")
    """How often alpha is updated."""
    decrease_interval: PositiveTime = Time("4us")
    """How often the rate may be cut."""
    increase_interval: PositiveTime = Time("300us")
    """The time from a cut to the first increase, and between increases."""
    byte_counter: PositiveSize | None = None
    """The bytes sent that also bring an increase; by default only the timer does."""
    fast_recovery_steps: Whole = 1
    """The increases that only move the rate half way to its target."""
    additive_step: PositiveRate | None = None
    """The target's first rise; 1/5,000 of the NIC's rate by default."""
    hyper_step: PositiveRate | None = None
    """Its later rises; 1/500 of the NIC's rate by default."""
    min_rate: PositiveRate | None = None
    """The lowest rate; by default 1 Gb/s, or 1/25 of the NIC's rate if that is less."""
    clamp_target: bool = False
    """Whether every cut lowers the target, or only the first after an increase."""
    notification_interval: Time = Time("0")
    """The least time between two notifications to one sender."""
    notification_priority: bool | None = None
    """Whether notifications overtake data in switches. By default they travel as ACKs do."""
    notifier: Notifier = "receiver"
    """Who tells the sender: the receiver of a marked packet, or the switch whose queue the packet joins."""

    @classmethod
    def _check_keys(cls, given: Any) -> None:
        for key, value in given.items() if isinstance(given, Mapping) else ():
            if key not in cls.model_fields and (key in ("profile", "preset", "nic") or value == "connectx"):
                raise ScenarioError(
                    f"unknown key {key!r} (given {value!r:.60}). A NIC's factory settings are a kind of their own: "
                    "give 'congestion: connectx', or '{kind: connectx, ...}' with the keys to change.",
                    str(key),
                )
        super()._check_keys(given)

    @property
    def title(self) -> str:
        return "DCQCN" if self.kind == "connectx" else super().title

    def steps(self, line_rate: FloatArray) -> Steps:
        return Steps(
            given_or(self.additive_step, line_rate / 5000, line_rate),
            given_or(self.hyper_step, line_rate / 500, line_rate),
            given_or(self.min_rate, np.minimum(GBPS, line_rate / 25), line_rate),
        )

    def assumptions(self, nic: float) -> list[Note]:
        rates = zip(("additive_step", "hyper_step", "min_rate"), self.steps(np.array([nic])), strict=True)
        parts = [f"{key} {format_rate(rate[0])}" for key, rate in rates if getattr(self, key) is None]
        clocks = ("g", "alpha_interval", "decrease_interval", "increase_interval")
        parts += [f"{key} {getattr(self, key)}" for key in clocks if not self.changed(key)]
        text = (
            f"DCQCN on a NIC of {format_rate(nic)} defaults to {', '.join(parts)}. These are a simulator's settings, "
            "scaled to the speed; 'congestion: connectx' gives a NIC's factory settings."
        )
        return [Note("dcqcn-defaults", text, "transport.congestion", about="queues")] if parts else []


class Connectx(Dcqcn):
    """DCQCN with the factory settings of NVIDIA's ConnectX NICs, which are the same at every speed.

    They are those of NVIDIA's "DCQCN CC Parameters" and of published ``mlxconfig`` dumps.
    """

    kind: Literal["connectx"] = "connectx"  # type: ignore[assignment]
    g: Fraction = 1 - 1019 / ALPHA_SCALE
    """The gain of the moving average alpha, from ``DCE_TCP_G``."""
    byte_counter: PositiveSize | None = Size(f"{32767 * BYTE_RESET_UNIT}B")
    """The bytes sent that also bring an increase, from ``RPG_BYTE_RESET``; null for none."""
    additive_step: PositiveRate = Rate("5Mbps")
    """The target's first rise: ``RPG_AI_RATE``."""
    hyper_step: PositiveRate = Rate("50Mbps")
    """Its later rises: ``RPG_HAI_RATE``."""
    min_rate: PositiveRate = Rate("1Mbps")
    """The lowest rate: ``RPG_MIN_RATE``."""
    notification_interval: Time = Time("4us")
    """The least time between two notifications to one sender: ``MIN_TIME_BETWEEN_CNPS``."""
    notification_priority: bool = True
    """Whether notifications overtake data in switches. ``CNP_802P_PRIO`` gives them a priority of their own."""

    def assumptions(self, nic: float) -> list[Note]:
        keys = ("additive_step", "hyper_step", "min_rate", "increase_interval", "byte_counter")
        parts = ", ".join(f"{key} {getattr(self, key)}" for key in keys if not self.changed(key))
        text = (
            f"DCQCN has a ConnectX NIC's factory settings{f': {parts}' * bool(parts)}. They run under the ns-3 "
            "simulator's rules, which were not checked against hardware. Under those, a sender that is cut to "
            "min_rate waits out a whole packet at that rate."
        )
        return [Note("factory-dcqcn", text, "transport.congestion", about="queues")]
