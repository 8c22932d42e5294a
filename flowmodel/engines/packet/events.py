"""The kernel's tools: the heap of events, lists of packets, and random numbers."""

import numpy as np

from flowmodel.arrays import Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.packet.state import NONE, Sim


@kernel
def schedule(sim: Sim, time: float, kind: int, who: int) -> None:
    clock, events = sim.clock[0], sim.events
    place = clock.n_events
    clock.n_events += 1
    while place > 0 and events[(place - 1) >> 1].time > time:
        events[place] = events[(place - 1) >> 1]
        place = (place - 1) >> 1
    event = events[place]
    event.time, event.kind, event.who = time, kind, who


@kernel
def remove_earliest(sim: Sim) -> None:
    clock, events = sim.clock[0], sim.events
    clock.n_events -= 1
    last, place, child = clock.n_events, 0, 1
    while child < last:
        child += events[child + 1].time < events[child].time
        if events[child].time >= events[last].time:
            break
        events[place] = events[child]
        place, child = child, 2 * child + 1
    events[place] = events[last]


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
