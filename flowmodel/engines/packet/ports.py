"""Egress ports: their queues, the choice among them and ECN marks."""

import math

from flowmodel.arrays import Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.packet.events import schedule, take_first, uniform
from flowmodel.engines.packet.state import LINK_FREE, NONE, NOTIFY, Sim

ROUNDING = 1e-14
"""Seconds. A link that is free this soon is free now, which spares back-to-back packets an event."""


@kernel
def choose_hop(sim: Sim, start: int, stop: int) -> int:
    """One of these hops, in weighted round robin."""
    best, total = start, 0.0
    if stop - start > 1:
        for index in range(start, stop):
            hop = sim.hops[index]
            hop.credit += hop.share
            total += hop.share
            if hop.credit > sim.hops[best].credit:
                best = index
        sim.hops[best].credit -= total
    return best


@kernel
def account(link: Record, now: float) -> None:
    elapsed, link.accounted = now - link.accounted, now
    if elapsed > 0:
        link.byte_seconds += link.waiting * elapsed
        link.paused_s += elapsed * (link.n_paused > 0)
        link.peak = max(link.peak, link.waiting)


@kernel
def wake(sim: Sim, index: int) -> None:
    """Have a link look at its queues as soon as it is free."""
    clock, link = sim.clock[0], sim.links[index]
    if link.awake:
        return
    link.awake = True
    if link.free_at > clock.now + ROUNDING:
        schedule(sim, link.free_at, LINK_FREE, index)
    else:
        link.next_awake, clock.awake = clock.awake, index


@kernel
def insert(sim: Sim, queue: Record, index: int) -> None:
    """Put a packet at the end of a queue or, if it has a turn, ahead of those there whose turns come later."""
    packet, ahead, behind = sim.packets[index], queue.last if queue.first != NONE else NONE, NONE
    while packet.turn > 0 and ahead != NONE and sim.packets[ahead].turn > packet.turn:
        ahead, behind = sim.packets[ahead].previous if ahead != queue.first else NONE, ahead
    packet.previous, packet.next = ahead, behind
    if ahead == NONE:
        queue.first = index
    else:
        sim.packets[ahead].next = index
    if behind == NONE:
        queue.last = index
    else:
        sim.packets[behind].previous = index


@kernel
def count_in(sim: Sim, link: Record, queue: Record, size: int) -> None:
    account(link, sim.clock[0].now)
    queue.waiting += size
    link.waiting += size
    link.n_waiting += 1


@kernel
def enqueue(sim: Sim, index: int, tc: int) -> None:
    """Queue a packet for the link of its hop."""
    packet = sim.packets[index]
    out = sim.hops[packet.hop].link
    queue = sim.queues[out * sim.classes.size + tc]
    count_in(sim, sim.links[out], queue, packet.size)
    insert(sim, queue, index)
    wake(sim, out)


@kernel
def choose_class(sim: Sim, out: int) -> int:
    """The class to serve: the highest priority, and within it the least served for its weight."""
    best, least, base = NONE, 0.0, out * sim.classes.size
    for index in range(sim.classes.size):
        tc, queue = sim.classes[index], sim.queues[base + index]
        if queue.first == NONE or queue.paused > 0:
            continue
        queue.served = max(queue.served, sim.queues[base + tc.peer].scale)  # idle time earns no credit
        above = 1 if best == NONE else tc.priority - sim.classes[best].priority
        if above > 0 or (above == 0 and queue.served < least):
            best, least = index, queue.served
    return best


@kernel
def dequeue(sim: Sim, out: int, tc: int) -> int:
    base = out * sim.classes.size
    link, queue = sim.links[out], sim.queues[base + tc]
    index = take_first(sim, queue)
    size = sim.packets[index].size
    account(link, sim.clock[0].now)
    queue.waiting -= size
    link.waiting -= size
    link.n_waiting -= 1
    sim.queues[base + sim.classes[tc].peer].scale = queue.served
    queue.served += size / sim.classes[tc].weight
    return index


@kernel
def set_paused(sim: Sim, index: int, change: int) -> None:
    """A pause (1) or resume (-1) frame arrives. They are counted, so that two at one instant commute."""
    out = index // sim.classes.size
    account(sim.links[out], sim.clock[0].now)
    sim.queues[index].paused += change
    sim.links[out].n_paused += change
    wake(sim, out)


@kernel
def may_notify(flow: Record, tc: Record, now: float) -> bool:
    if now < flow.notified + tc.notification_interval:
        return False
    flow.notified = now
    return True


@kernel
def mark(sim: Sim, packet: Record, link: Record, queue: Record) -> None:
    """RED on the queue as it stands, which is above ``kmin``."""
    flow = sim.flows[packet.flow]
    tc = sim.classes[flow.tc]
    is_victim = queue.credit < 2 * packet.size
    if (tc.marks_roots_only and is_victim) or (tc.marked_part < 1 and uniform(sim) >= tc.marked_part):
        return
    if queue.waiting <= queue.kmax and (
        uniform(sim) * (queue.kmax - queue.kmin) >= queue.pmax * (queue.waiting - queue.kmin)
    ):
        return
    link.marks += 1
    now, fixed = sim.clock[0].now, not math.isnan(tc.feedback_delay)
    if not (fixed or tc.switch_notifies):
        packet.marked = True
    elif may_notify(flow, tc, now):
        delay = tc.feedback_delay if fixed else sim.hops[packet.hop].delay_back
        schedule(sim, now + delay, NOTIFY, packet.flow)
