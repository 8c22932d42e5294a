"""The kernel's tools: the heap of events, lists of packets, and random numbers."""

import numpy as np

from flowmodel.arrays import AnyArray, Record
from flowmodel.engines.common.heap import ONE
from flowmodel.engines.common.kernels import inlined, kernel
from flowmodel.engines.packet.state import NONE, Sim


@inlined
def _move(events: AnyArray, source: int, target: int) -> None:
    """Field by field, as numba would copy a record byte by byte."""
    old, new = events[source], events[target]
    new.time, new.kind, new.who = old.time, old.kind, old.who


@kernel
def schedule(sim: Sim, time: float, kind: int, who: int) -> None:
    clock, events = sim.clock[0], sim.events
    place = np.uint64(clock.n_events)
    clock.n_events += 1
    while place and events[(place - ONE) >> ONE].time > time:
        _move(events, (place - ONE) >> ONE, place)
        place = (place - ONE) >> ONE
    event = events[place]
    event.time, event.kind, event.who = time, kind, who


@kernel
def remove_earliest(sim: Sim) -> None:
    clock, events = sim.clock[0], sim.events
    clock.n_events -= 1
    last, place, child = np.uint64(clock.n_events), np.uint64(0), ONE
    time = events[last].time
    while child < last:
        child += np.uint64(events[child + ONE].time < events[child].time)
        if events[child].time >= time:
            break
        _move(events, child, place)
        place, child = child, child + child + ONE
    _move(events, last, place)


@kernel
def append(sim: Sim, owner: Record, index: int) -> None:
    sim.packets[index].next = NONE
    if owner.first == NONE:
        owner.first = index
    else:
        sim.packets[owner.last].next = index
    owner.last = index


@kernel
def take_first(sim: Sim, owner: Record) -> int:
    index = owner.first
    owner.first = sim.packets[index].next
    return index


@kernel
def new_packet(sim: Sim, flow: int, kind: int, size: int) -> int:
    clock = sim.clock[0]
    index = clock.free_packet
    packet = sim.packets[index]
    clock.free_packet, clock.n_free = packet.next, clock.n_free - 1
    packet.flow, packet.kind, packet.size, packet.charged = flow, kind, size, NONE
    return index


@kernel
def discard(sim: Sim, index: int) -> None:
    clock = sim.clock[0]
    sim.packets[index].next = clock.free_packet
    clock.free_packet, clock.n_free = index, clock.n_free + 1


@kernel
def uniform(sim: Sim) -> float:
    """The top 53 bits of Knuth's MMIX generator."""
    clock = sim.clock[0]
    clock.random = clock.random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (clock.random >> np.uint64(11)) * 2.0**-53
