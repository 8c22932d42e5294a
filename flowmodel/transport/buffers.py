"""Each switch's buffer, and how headroom and the shared pool divide it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.link.pfc.spec import Pfc
from flowmodel.notes import Note
from flowmodel.transport.profiles import PROFILES, Models, models
from flowmodel.transport.switches import Switches
from flowmodel.units import format_size

MOST_SET_ASIDE = 0.5
"""The part of a given buffer beyond which default headroom is cut back. It is a choice, not a switch's figure."""
POOL_ROUND_TRIPS = 2
"""A default pool holds this many round trips of its longest cable, so that a port stays busy through a resume."""
POOL_PACKETS = 64
"""It also holds this many packets, which matters only if they are far larger than Ethernet's."""


class Claim(NamedTuple):
    """What one kind of traffic asks of the buffers. The arrays have an entry for each link."""

    pfc: Pfc
    packet: float
    drops: bool
    """Whether it can bear a full buffer without being paused."""
    headroom: FloatArray
    spare: FloatArray
    """The part of the headroom that the engines' packets never use, and that a small buffer may keep."""
    queue_limit: FloatArray


class Buffers(NamedTuple):
    """In bytes, per node. They are infinite where nothing limits them."""

    buffer: FloatArray
    pool: FloatArray
    lossless_part: FloatArray
    """The part of the pool that a real switch would give to lossless traffic."""
    cut: FloatArray
    """The part of the spare headroom that is given up."""
    assumptions: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()


def managed(fabric: Fabric) -> BoolArray:
    """The nodes that ``switches`` describes. A server's own switch never marks, pauses or drops."""
    node = np.arange(fabric.n_nodes) - fabric.n_endpoints
    return (node >= 0) & (node < fabric.network.n_switches)


def span(values: FloatArray, plain: bool = False) -> str:
    show = "{:.4g}".format if plain else format_size
    return " to ".join(dict.fromkeys((show(values.min()), show(values.max()))))


def buffers(fabric: Fabric, claims: Sequence[Claim], switches: Switches) -> Buffers:
    own, whole = managed(fabric), np.ones(fabric.n_nodes)
    unlimited = Buffers(np.inf * whole, np.inf * whole, whole, 0 * whole)
    if not claims or not own.any():
        return unlimited
    if not any(claim.drops or claim.pfc.pauses for claim in claims):
        text = "Switch buffers have no limit, since the transport has no ACKs and nothing pauses."
        return unlimited._replace(assumptions=(Note("unlimited-buffer", text, about="queues"),))
    set_aside = _per_switch(fabric, sum(c.headroom + c.pfc.thresholds.reserve for c in claims))
    found = (_real if switches.buffer is None else _given)(fabric, claims, switches, set_aside)
    return found._replace(buffer=np.where(own, found.buffer, np.inf), pool=np.where(own, found.pool, np.inf))


def _per_switch(fabric: Fabric, per_port: FloatArray | float) -> FloatArray:
    return np.bincount(fabric.head, per_port * fabric.alive, fabric.n_nodes) * managed(fabric)


def _most(fabric: Fabric, per_port: FloatArray) -> FloatArray:
    most = np.zeros(fabric.n_nodes)
    np.maximum.at(most, fabric.head, per_port)
    return most


def _given(fabric: Fabric, claims: Sequence[Claim], switches: Switches, wanted: FloatArray) -> Buffers:
    assert switches.buffer is not None
    buffer, least = float(switches.buffer), 2 * max(claim.packet for claim in claims)
    spare = _per_switch(fabric, sum(claim.spare for claim in claims))
    given_up = np.clip(wanted - min(MOST_SET_ASIDE * buffer, buffer - least), 0, spare)
    set_aside = wanted - given_up
    node = int(set_aside.argmax())
    name, taken = fabric.nodes.name(node), set_aside[node]
    if buffer - taken < least:
        needs = f"the headroom and reserves of its {_per_switch(fabric, 1)[node]:.0f} ports take {format_size(taken)}"
        raise ScenarioError(
            f"{switches.buffer} is {format_size(least + taken - buffer)} too small for {name}: "
            f"{f'{needs}, and it must hold two packets more' if taken else 'it must hold two packets'}. "
            f"Use at least {taken + least:.0f}B{', or less headroom' if taken else ''}.",
            "switches",
            "buffer",
        )
    node = int(given_up.argmax())
    text = (
        f"The headroom of {fabric.nodes.name(node)} would take {format_size(wanted[node])} of its {switches.buffer}, "
        f"so runs cut it to {format_size(set_aside[node])}. That is enough for their packets, but a real switch "
        "could drop small ones. Raise 'switches.buffer', or shorten the cables."
    )
    notes = (Note("headroom-cut", text, "switches.buffer"),) * bool(given_up[node])
    whole = np.ones(fabric.n_nodes)
    return Buffers(buffer * whole, buffer - set_aside, whole, given_up / np.maximum(spare, 1), notes)


def _real(fabric: Fabric, claims: Sequence[Claim], switches: Switches, set_aside: FloatArray) -> Buffers:
    """Headroom never shrinks the lossless pool. Lossy traffic may use all the memory that headroom leaves."""
    own = managed(fabric)
    capacity = np.bincount(fabric.head, fabric.capacity, fabric.n_nodes)
    real = models(switches.profile, _most(fabric, fabric.capacity), capacity)
    lossless = pool = real.lossless_pool
    direct = np.zeros(fabric.n_nodes, bool)
    if switches.profile not in PROFILES:  # routes among peers can deadlock, and do so sooner in a small pool
        tier = fabric.nodes.tier
        direct[fabric.head[fabric.between_switches & (tier[fabric.head] == tier[fabric.tail])]] = True
        lossless = pool = np.where(direct, np.maximum(real.memory - set_aside, pool), pool)
    if lossy := not all(claim.pfc.pauses for claim in claims):
        pool = np.maximum(real.memory - set_aside, lossless)
    enlarged = np.zeros(fabric.n_nodes, bool)
    if switches.profile not in PROFILES:
        xoff = sum(c.pfc.thresholds.xoff for c in claims if c.pfc.pauses and not c.pfc.is_dynamic)
        limits = sum(np.where(np.isfinite(claim.queue_limit), claim.queue_limit, 0) for claim in claims)
        needs = np.maximum.reduce(
            [
                _per_switch(fabric, xoff) + np.bincount(fabric.tail, limits, fabric.n_nodes),
                POOL_ROUND_TRIPS * _most(fabric, 2 * fabric.capacity * fabric.delay),
                np.full(fabric.n_nodes, POOL_PACKETS * max(claim.packet for claim in claims)),
            ]
        )
        enlarged, pool, lossless = own & (needs > pool), np.maximum(pool, needs), np.maximum(lossless, needs)
    pool = np.ceil(pool)
    names = " or ".join(list(PROFILES)[index].upper() for index in np.unique(real.which[own]))
    text = f"Each switch has a shared pool of {span(pool[own])}, after the {'memory' if lossy else 'lossless pool'}"
    text += f" of an {names} under SONiC."
    if switches.profile not in PROFILES and (real.excess[own] > 1).any():
        text += " It is scaled up where the ports exceed that switch's."
    if direct[own].any() and not lossy:
        text += " A switch that is cabled to its own tier has all of that switch's memory."
    if enlarged.any():
        text += " It is enlarged where long cables or fixed thresholds need more."
    return Buffers(
        *(pool + set_aside, pool, np.minimum(lossless / pool, 1), np.zeros(fabric.n_nodes)),
        (Note("shared-buffer", text, "switches.buffer", about="buffers"),),
        _misfits(fabric, switches, real, pool + set_aside) if switches.profile in PROFILES else (),
    )


def _misfits(fabric: Fabric, switches: Switches, real: Models, buffer: FloatArray) -> tuple[Note, ...]:
    faults = {
        "has faster ports or more capacity": real.excess > 1,
        "needs more memory for its headroom": buffer > real.memory + 1,
    }
    return tuple(
        Note(
            "profile-exceeded",
            f"{fabric.nodes.name(nodes[0])} {fault} than an {str(switches.profile).upper()} has."
            " Name another 'switches.profile', or give 'switches.buffer'.",
            "switches.profile",
        )
        for fault, faulty in faults.items()
        if (nodes := np.flatnonzero(faulty & managed(fabric))).size
    )
