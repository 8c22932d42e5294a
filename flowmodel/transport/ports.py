"""Every port's and switch's settings as arrays, with defaults for all that a scenario leaves out.

Marking extends the ``dcqcn`` preset of the HPCC ns-3 RDMA simulator (Li et al., SIGCOMM 2019) to any speed, unless
the scenario names a profile. Buffers and headroom are those of real switches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import LONG_HAUL
from flowmodel.mechanisms.congestion.spec import Marking, PortFacts
from flowmodel.mechanisms.link.credits.spec import Credits
from flowmodel.mechanisms.link.pfc.headroom import PortHardware, cable_delay
from flowmodel.mechanisms.link.pfc.spec import DynamicPfc, NoPfc, Pfc
from flowmodel.notes import Note
from flowmodel.transport.buffers import Buffers, Claim, buffers, managed, span
from flowmodel.transport.presets import PRESETS
from flowmodel.transport.profiles import SHIPPED_KMAX, SHIPPED_KMIN, SHIPPED_PFC_ALPHA, SHIPPED_PMAX
from flowmodel.transport.round_trip import longest_round_trip
from flowmodel.transport.switches import PortSettings, Switches
from flowmodel.transport.transport import Transport
from flowmodel.units import GBPS, Size, format_rate, format_size

KMIN_PER_GBPS = 4000.0
"""Bytes. This and the next three are the simulator's."""
KMAX_OVER_KMIN = 4.0
PMAX = 0.2
PFC_ALPHA = 1 / 8
"""For a buffer that is given without a profile, at the NIC's speed. It rises in proportion for faster ports."""
LEAST_KMIN_PACKETS = 4
"""Keeps slow ports from marking a queue of a packet or two."""
HEADROOM_PACKETS = 4
"""What the engines need beyond the round trip: the packet that trips the pause, one each way, and one to spare."""
QUEUE_ALPHA = 1.0
"""A lone lossy queue may take half of the pool."""
SPEEDS_LISTED = 4


@dataclass(frozen=True, eq=False)
class Ports:
    """Marking belongs to the port that a link leaves by, and PFC to the port that it enters."""

    kmin: FloatArray
    """Bytes, per link. Infinite where nothing marks: at an endpoint, or if the control reads no marks."""
    kmax: FloatArray
    """May equal ``kmin``, for a step."""
    pmax: FloatArray
    pfc: Pfc
    pausing: BoolArray
    """Per link, whether its far end may send it a pause."""
    pfc_alpha: FloatArray
    """Per link."""
    headroom: FloatArray
    """Bytes, per link. Zero without PFC, and for a link into an endpoint."""
    queue_limit: FloatArray
    """Per link. Without PFC, its queue drops above this many bytes, or above ``queue_alpha`` times what is
    free in the pool, or when the pool is full. Either is infinite where it does not apply."""
    queue_alpha: FloatArray
    buffer: FloatArray
    """Bytes, per node. Infinite for an endpoint or a scale-up switch, and where the buffer has no limit."""
    pool: FloatArray
    """What headroom and reserves leave of each buffer."""
    assumptions: tuple[Note, ...]
    warnings: tuple[Note, ...]
    credits: FloatArray | None = None
    """Bytes, per link, that its far end has for each lane, outside the pool. Infinite where that is no switch."""
    round_trip: float = 0.0
    """The fabric's longest, if the control sets its own thresholds."""
    trims: bool = False
    """Whether a full queue passes on a packet's header."""


class Sharer(NamedTuple):
    """One kind of traffic in the switches' buffers."""

    transport: Transport
    pfc: Pfc | None
    entries: tuple[PortSettings, ...] = ()
    """These override ``switches.ports``."""
    scheduled: bool = False
    """Whether the links between switches carry granted cells, and so are never paused."""


def port_settings(fabric: Fabric, transport: Transport, switches: Switches) -> Ports:
    """The settings of every port, for a transport whose preset is filled in."""
    return shared_port_settings(fabric, [Sharer(transport, switches.pfc)], switches)[0]


def shared_port_settings(fabric: Fabric, sharers: Sequence[Sharer], switches: Switches) -> list[Ports]:
    """The settings for each kind of traffic. All have the same buffer and pool."""
    nic = _nic_speed(fabric)
    kinds = [_Thresholds(fabric, sharer, switches, nic) for sharer in sharers]
    lanes = lane_buffers(fabric, sharers, switches)
    claims = [kind.claim for kind, credits in zip(kinds, lanes, strict=True) if credits is None]
    shared = buffers(fabric, claims, switches)
    return [kind.ports(shared, credits) for kind, credits in zip(kinds, lanes, strict=True)]


def lane_buffers(fabric: Fabric, sharers: Sequence[Sharer], switches: Switches) -> list[FloatArray | None]:
    """The ``credits`` of each kind of traffic that has them."""
    rules = [_flow_control(sharer, switches) for sharer in sharers]
    found: list[FloatArray | None] = [None] * len(rules)
    for index, (sharer, rule) in enumerate(zip(sharers, rules, strict=True)):
        if not isinstance(rule, Credits):
            continue
        n_lanes = len(rules) * np.bincount(fabric.head, minlength=fabric.n_nodes)[fabric.head]
        room = rule.per_lane(fabric.capacity, None if switches.buffer is None else switches.buffer / n_lanes)
        if rule.buffer is None:  # equipment for a long haul is built to cover it
            room = room + 2 * fabric.delay * fabric.capacity * fabric.in_tier(LONG_HAUL)
        found[index] = room = np.where(fabric.alive & managed(fabric)[fabric.head], room, np.inf)
        if room.min(initial=np.inf) < (packet := sharer.transport.payload + sharer.transport.header):
            raise ScenarioError(
                f"a lane gets {format_size(room.min())} of credits, which is less than a packet. Give it at least "
                f"{packet:.0f}B, as in 'pfc: {{kind: credits, buffer: 128KiB}}'.",
                "switches",
            )
    return found


def _lanes(credits: FloatArray, switches: Switches) -> list[Note]:
    sizes = credits[np.isfinite(credits)]
    if not sizes.size:
        return []
    return [
        Note(
            "lane-credits",
            f"Each lane of a switch port has {span(sizes)} of credits.",
            "switches.pfc",
            about="buffers",
        ),
        *switches.no_effect("profile", because="it sizes no lane's credits", under="switches"),
    ]


class _Thresholds:
    """One kind of traffic's settings: first its claim on the buffers, and then what follows from them."""

    def __init__(self, fabric: Fabric, sharer: Sharer, switches: Switches, nic: float) -> None:
        self.fabric, self.switches, self.nic, self.transport = fabric, switches, nic, sharer.transport
        transport, pfc = sharer.transport, _flow_control(sharer, switches)
        packet = transport.payload + transport.header
        self.given = given = _Given(fabric, switches.ports, sharer.entries)
        if sharer.pfc is None and pfc.is_dynamic:
            given.notes.append(
                Note(
                    "dynamic-pfc",
                    "Switches pause their neighbours (PFC) at dynamic thresholds.",
                    about="method",
                )
            )
        own, self.round_trip = None, 0.0
        if transport.congestion.marking == "own":
            stored = (packet + (transport.ack.size if transport.ack else 0)) / nic
            self.round_trip = longest_round_trip(fabric, stored)
            facts = PortFacts(fabric.capacity, fabric.head < fabric.n_endpoints, packet, self.round_trip)
            own = transport.congestion.own_marking(facts)

        egress = fabric.alive & managed(fabric)[fabric.tail]
        self.marking = _marking(fabric, given, egress, transport, own, switches.profile is not None)
        if not own and not switches.profile and given.filled["kmin"][1].any():
            text = "ECN thresholds are scaled to each port's speed; 'switches.profile: sonic' gives shipped ones."
            given.notes.append(Note("scaled-marking", text, "switches.profile", about="method"))
        drops = not pfc.pauses and (transport.ack is not None or switches.is_limited)
        queue_limit = np.where(egress & (not pfc.pauses), given.values("queue_limit"), np.nan)
        if own and own.limit is not None:
            unset = egress & drops & np.isnan(queue_limit) & np.isnan(given.values("queue_alpha"))
            queue_limit = np.where(unset, given.fill("queue_limit", own.limit, unset, np.nan), queue_limit)
        dynamic = egress & drops & (np.isnan(queue_limit) | ~np.isnan(given.values("queue_alpha")))
        self.queue_alpha = given.fill("queue_alpha", np.full(fabric.n_links, QUEUE_ALPHA), dynamic, np.inf)
        queue_limit[np.isnan(queue_limit)] = np.inf

        self.pausing = (
            fabric.alive & managed(fabric)[fabric.head] & (pfc.pauses and not isinstance(pfc, Credits))
        )
        self.pausing &= ~(fabric.between_switches & sharer.scheduled)
        least = np.ceil(2 * fabric.capacity * fabric.delay + HEADROOM_PACKETS * packet)
        full = np.maximum(hardware_of(transport).headroom(fabric.capacity, cable_delay(fabric)), least)
        spare = (full - least) * (self.pausing & np.isnan(given.values("headroom")))
        headroom = given.fill("headroom", full, self.pausing, 0.0)
        self.claim = Claim(pfc, packet, drops, headroom, spare, queue_limit)

    def ports(self, shared: Buffers, credits: FloatArray | None) -> Ports:
        fabric, given, transport = self.fabric, self.given, self.transport
        pfc, packet, _, headroom, spare, queue_limit = self.claim
        headroom = given.fill(
            "headroom", np.ceil(headroom - spare * shared.cut[fabric.head]), self.pausing, 0.0
        )
        if self.switches.buffer is not None and self.switches.profile is None:
            alpha = np.clip(PFC_ALPHA * fabric.capacity / self.nic, PFC_ALPHA, 1.0)
        else:  # a lone port takes as much of the pool as it would of the lossless one
            taken = shared.lossless_part[fabric.head] * SHIPPED_PFC_ALPHA / (1 + SHIPPED_PFC_ALPHA)
            alpha = taken / (1 - taken)
        alpha = given.fill("pfc_alpha", alpha, self.pausing & pfc.is_dynamic, PFC_ALPHA)
        kmin, kmax, pmax = self.marking
        is_short = self.pausing & (headroom < np.floor(2 * fabric.capacity * fabric.delay) + 2 * packet)
        short = "has less headroom than a round trip and two packets, so it can drop packets despite PFC"
        unreached = np.isfinite(kmin) & (kmin >= shared.pool[fabric.tail])
        never = "has a kmin that its switch's buffer cannot reach, so it never marks"
        return Ports(
            *(kmin, kmax, pmax, pfc, self.pausing, alpha, headroom),
            *(queue_limit, self.queue_alpha, shared.buffer, shared.pool),
            assumptions=(
                *given.assumptions(),
                *transport.congestion.assumptions(self.nic),
                *(shared.assumptions if credits is None else _lanes(credits, self.switches)),
            ),
            warnings=(
                *given.unused_entries(),
                *_first_link(fabric, is_short, "short-headroom", short, "Raise 'headroom'"),
                *_first_link(fabric, unreached, "never-marks", never, "Lower 'kmin'"),
                *shared.warnings,
            ),
            credits=credits,
            round_trip=self.round_trip,
            trims=transport.congestion.trims and transport.recovery == "selective" and not pfc.pauses,
        )


def hardware_of(transport: Transport, **given: Any) -> PortHardware:
    """What headroom is worked out from, in the engines and in ``pfc`` and ``tune`` alike."""
    if not transport.has_packets:
        return PortHardware(**given)
    frame = Size.of(transport.payload + transport.header)
    return PortHardware(**{"lossless_mtu": frame, "mtu": max(PortHardware().mtu, frame), **given})


class _Given:
    """The entries of ``switches.ports``, and a record of what had to be filled in."""

    def __init__(self, fabric: Fabric, *layers: tuple[PortSettings, ...]) -> None:
        self.speed = fabric.capacity
        self.entries = [
            entry for layer in layers for entry in sorted(layer, key=lambda e: e.speed is not None)
        ]
        self.filled: dict[str, tuple[FloatArray, BoolArray]] = {}
        self.notes: list[Note] = []

    def _matches(self, speed: float | None) -> BoolArray:
        return self.speed > 0 if speed is None else np.abs(self.speed - speed) <= 1e-6 * speed

    def values(self, key: str) -> FloatArray:
        """Per link, NaN where no entry gives the key."""
        values = np.full(self.speed.size, np.nan)
        for entry in self.entries:
            if getattr(entry, key) is not None:
                values[self._matches(entry.speed)] = getattr(entry, key)
        return values

    def fill(self, key: str, default: FloatArray, used: BoolArray, elsewhere: float) -> FloatArray:
        values = self.values(key)
        self.filled[key] = default, used & np.isnan(values)
        return np.where(used, np.where(np.isnan(values), default, values), elsewhere)

    def assumptions(self) -> list[Note]:
        speeds = np.unique(self.speed[np.any([links for _, links in self.filled.values()], axis=0)])[::-1]
        lines = list(self.notes)
        for speed in speeds[:SPEEDS_LISTED]:
            parts = [
                f"{key} {span(default[at], key in ('pmax', 'pfc_alpha', 'queue_alpha'))}"
                for key, (default, links) in self.filled.items()
                if (at := links & (self.speed == speed)).any()
            ]
            lines.append(
                Note(
                    "default-thresholds",
                    f"Switch ports of {format_rate(speed)} default to {', '.join(parts)}.",
                    about="queues",
                )
            )
        if speeds.size > SPEEDS_LISTED:
            lines.append(
                Note(
                    "more-default-thresholds",
                    f"Ports of {speeds.size - SPEEDS_LISTED} more speeds have defaults scaled likewise.",
                    about="method",
                )
            )
        return lines

    def unused_entries(self) -> list[Note]:
        return [
            Note(
                "no-effect",
                f"No port runs at {entry.speed}, so its entry in switches.ports has no effect. Remove it.",
                "switches.ports",
            )
            for entry in self.entries
            if entry.speed is not None and not self._matches(entry.speed).any()
        ]


def _first_link(fabric: Fabric, faulty: BoolArray, code: str, fault: str, remedy: str) -> list[Note]:
    links = np.flatnonzero(faulty)
    if not links.size:
        return []
    others = f" The same holds for {links.size - 1:,} more." if links.size > 1 else ""
    return [
        Note(code, f"The link {fabric.link_name(links[0])} {fault}.{others} {remedy} under 'switches.ports'.")
    ]


def _nic_speed(fabric: Fabric) -> float:
    """The median, over the endpoints that have a cable to the network, of their slowest one."""
    slowest, cabled = np.full(fabric.n_nodes, np.inf), np.flatnonzero(fabric.alive[: fabric.network.n_links])
    np.minimum.at(slowest, fabric.tail[cabled], fabric.capacity[cabled])
    speeds = np.sort(slowest[: fabric.n_endpoints])
    speeds = speeds[np.isfinite(speeds)]
    return float(speeds[speeds.size // 2]) if speeds.size else GBPS


def _flow_control(sharer: Sharer, switches: Switches) -> Pfc:
    transport, preset = sharer.transport, PRESETS[sharer.transport.kind]
    if isinstance(sharer.pfc, Credits) and not preset.credits:
        able = " and ".join(kind for kind, other in PRESETS.items() if other.credits)
        message = f"only {able} have credits. These fit {transport.kind}: dynamic, none, static."
        raise ScenarioError(message, "switches", "pfc")
    if sharer.pfc is not None:
        return sharer.pfc
    if preset.credits:
        return Credits()
    nothing_resends = transport.ack is None and switches.is_limited
    return DynamicPfc() if preset.lossless or nothing_resends else NoPfc()


def _marking(
    fabric: Fabric, given: _Given, egress: BoolArray, transport: Transport, own: Marking | None, shipped: bool
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """A default threshold gives way to a given one that it would cross."""
    packet = transport.payload + transport.header
    marking = egress & (transport.congestion.marking is not None)
    low = np.maximum(KMIN_PER_GBPS * fabric.capacity / GBPS, LEAST_KMIN_PACKETS * packet)
    high, pmax = KMAX_OVER_KMIN * low, PMAX
    if shipped:
        low, high, pmax = np.full(low.size, SHIPPED_KMIN), np.full(low.size, SHIPPED_KMAX), SHIPPED_PMAX
    given_low, given_high = given.values("kmin"), given.values("kmax")
    if own:
        low, high, marking = own.kmin, own.kmax, marking & np.isfinite(own.kmin)
    if transport.congestion.marking == "step" or low is high:
        low = high = np.where(np.isnan(given_low), np.where(np.isnan(given_high), low, given_high), given_low)
    kmin = given.fill("kmin", np.where(given_high < low, given_high / KMAX_OVER_KMIN, low), marking, np.inf)
    kmax = given.fill("kmax", np.where(given_low > high, given_low * KMAX_OVER_KMIN, high), marking, np.inf)
    if (crossed := np.flatnonzero(kmin > kmax)).size:
        link = crossed[0]
        raise ScenarioError(
            f"at {format_rate(fabric.capacity[link])}, kmin {format_size(kmin[link])} is above kmax "
            f"{format_size(kmax[link])}. Give both in the entry for that speed.",
            "switches",
            "ports",
        )
    return kmin, kmax, given.fill("pmax", np.full(fabric.n_links, 1.0 if own else pmax), kmin < kmax, 0.0)
