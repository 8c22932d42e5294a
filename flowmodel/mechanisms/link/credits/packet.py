"""A lane spends credit on each packet, and has it back one cable's delay after the packet has left the next switch.

A lane without credit for a whole packet counts as paused, so every packet behind waits too, wherever it is bound.
"""

from flowmodel.arrays import Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.packet.events import schedule
from flowmodel.engines.packet.ports import set_paused
from flowmodel.engines.packet.state import CREDIT, Sim


@kernel
def spend(sim: Sim, lane: int, tc: Record, size: int) -> None:
    queue = sim.queues[lane]
    queue.credit -= size
    if queue.credit < tc.payload + tc.header:
        set_paused(sim, lane, 1)


@kernel
def give_back(sim: Sim, lane: int, tc: Record, size: int) -> None:
    """Credit needs no event if the sender cannot run out while it is on its way."""
    link, queue = sim.links[lane // sim.classes.size], sim.queues[lane]
    if queue.credit >= link.capacity * link.delay + 2 * (tc.payload + tc.header):
        queue.credit += size
    else:
        schedule(sim, sim.clock[0].now + link.delay, CREDIT + size, lane)


@kernel
def regain(sim: Sim, lane: int, size: int) -> None:
    link, queue, tc = (
        sim.links[lane // sim.classes.size],
        sim.queues[lane],
        sim.classes[lane % sim.classes.size],
    )
    queue.credit += size
    if queue.paused > 0 and queue.credit >= tc.payload + tc.header:
        set_paused(sim, lane, -1)
        if link.n_paused == 0:  # the link was not idle while it sent the packet that took its last credit
            sending = (tc.payload + tc.header) / link.capacity - max(link.free_at - sim.clock[0].now, 0.0)
            link.paused_s = max(link.paused_s - sending, 0.0)
