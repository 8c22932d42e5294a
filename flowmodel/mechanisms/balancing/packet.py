"""A data packet's next hop, among those from ``start`` up to ``stop``."""

import math

import numpy as np

from flowmodel.arrays import Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.packet.events import uniform
from flowmodel.engines.packet.ports import choose_hop
from flowmodel.engines.packet.state import Sim
from flowmodel.mechanisms.balancing.spec import BY_FLOWLET, BY_QUEUE, IN_TURN


@kernel
def choose(sim: Sim, packet: Record, start: int, stop: int) -> int:
    if stop - start == 1:
        return start
    flow = sim.flows[packet.flow]
    if flow.choice == BY_QUEUE:
        return among_shortest(sim, flow.tc, packet.size, start, stop)
    if flow.choice == BY_FLOWLET:
        return of_flowlet(sim, flow.tc, start, stop)
    if flow.choice == IN_TURN or start == flow.data_start:  # a NIC does not hash among its own ports
        return choose_hop(sim, start, stop)
    return hashed(sim, flow.key + np.uint64(packet.entropy), start, stop)


@kernel
def hashed(sim: Sim, key: np.uint64, start: int, stop: int) -> int:
    """Each switch hashes differently, with SplitMix64's finaliser."""
    key += np.uint64(sim.hops[start].link) << np.uint64(32)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    luck = (key >> np.uint64(11)) * 2.0**-53
    index = start + int(luck * (stop - start))  # right at once, if the shares are equal
    while index > start and sim.hops[index - 1].up_to > luck:
        index -= 1
    while index < stop - 1 and sim.hops[index].up_to <= luck:
        index += 1
    return index


@kernel
def wait(sim: Sim, tc: int, hop: Record) -> float:
    """What the switch knows: the time for the packet on the wire, and for those that wait in this class or lane."""
    link, queue = sim.links[hop.link], sim.queues[hop.link * sim.classes.size + tc + hop.lane]
    return max(link.free_at - sim.clock[0].now, 0.0) + queue.waiting / link.capacity


@kernel
def among_shortest(sim: Sim, tc: int, size: int, start: int, stop: int) -> int:
    """Weighted round robin among the ports that are within a packet of the shortest wait."""
    enough, best, total = math.inf, -1, 0.0
    for index in range(start, stop):
        hop = sim.hops[index]
        enough = min(enough, wait(sim, tc, hop) + size / sim.links[hop.link].capacity)
    for index in range(start, stop):
        hop = sim.hops[index]
        if wait(sim, tc, hop) <= enough:
            hop.credit += hop.share
            total += hop.share
            if best < 0 or hop.credit > sim.hops[best].credit:
                best = index
    sim.hops[best].credit -= total
    return best


@kernel
def of_flowlet(sim: Sim, tc: int, start: int, stop: int) -> int:
    """The first of the hops remembers the choice. A tie is settled by lot."""
    junction, now = sim.hops[start], sim.clock[0].now
    if now - junction.used > sim.classes[tc].flowlet_gap:
        least, n_tied = math.inf, 0
        for index in range(start, stop):
            own = wait(sim, tc, sim.hops[index])
            n_tied = 1 if own < least else n_tied + (own == least)
            if own <= least and uniform(sim) * n_tied < 1:
                least, junction.chosen = own, index
    junction.used = now
    return junction.chosen
