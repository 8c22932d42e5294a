"""The shared buffer. A lossless class pauses the port that a packet came by; a lossy one drops at the egress."""

from flowmodel.arrays import Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.packet.events import schedule
from flowmodel.engines.packet.state import DATA, NONE, PAUSE, RESUME, Sim


@kernel
def pooled(tc: Record, held: int) -> int:
    """The part of a port's bytes that counts against the pool."""
    return max(held - tc.reserve, 0)


@kernel
def threshold(ingress: Record, free: float) -> float:
    return min(ingress.xoff, ingress.pfc_alpha * free)


@kernel
def admit(sim: Sim, packet: Record, came_by: int, tc_index: int, egress: Record) -> bool:
    """Charge an arriving packet to the buffer, if there is room."""
    link, tc, charged = sim.links[came_by], sim.classes[tc_index], came_by * sim.classes.size + tc_index
    ingress, free, fits = sim.queues[charged], sim.switches[link.head].free, True
    if not tc.lossless:
        # An empty queue takes one packet whatever the limit, so that no flow is shut out for good.
        room = min(egress.limit, egress.alpha * free, egress.waiting + free)
        if egress.first != NONE and egress.waiting + packet.size > room:
            return False
        sim.switches[link.head].free -= packet.size
        packet.charged = charged
        return True

    before, after = pooled(tc, ingress.held), pooled(tc, ingress.held + packet.size)
    if after == 0 or (after <= threshold(ingress, free) and after - before <= free):
        ingress.held += packet.size
        sim.switches[link.head].free -= after - before
    elif (
        ingress.in_headroom + packet.size <= ingress.headroom
        or packet.kind != DATA
        or ingress.held == 0 == ingress.in_headroom
    ):
        ingress.in_headroom += packet.size  # a paused host still sends ACKs, so they are never refused
    else:
        fits = False
    full = ingress.in_headroom > 0 or not fits
    if not ingress.pausing and (full or 0 < after >= threshold(ingress, sim.switches[link.head].free)):
        ingress.pausing = True
        schedule(sim, sim.clock[0].now + link.delay, PAUSE, charged)
    if fits:
        packet.charged = charged
    return fits


@kernel
def release(sim: Sim, packet: Record, tc_index: int) -> None:
    """A packet leaves the switch. Headroom empties first."""
    charged, packet.charged = packet.charged, NONE
    link, tc, ingress = sim.links[charged // sim.classes.size], sim.classes[tc_index], sim.queues[charged]
    if not tc.lossless:
        sim.switches[link.head].free += packet.size
        return
    from_headroom, before = min(ingress.in_headroom, packet.size), pooled(tc, ingress.held)
    ingress.in_headroom -= from_headroom
    ingress.held -= packet.size - from_headroom
    after = pooled(tc, ingress.held)
    sim.switches[link.head].free += before - after
    if ingress.pausing and ingress.in_headroom == 0:
        resume_at = threshold(ingress, sim.switches[link.head].free) - tc.resume_offset
        if after <= max(resume_at, 0.0):
            ingress.pausing = False
            schedule(sim, sim.clock[0].now + link.delay, RESUME, charged)
