"""An egress port grants one packet to each of its virtual output queues in turn.

Only the first packet of each is in the port's own queue. When that one has its grant, the next joins at the back.
"""

from flowmodel.arrays import Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.packet.events import append, take_first
from flowmodel.engines.packet.ports import count_in, insert
from flowmodel.engines.packet.state import NONE, Sim


@kernel
def must_wait(sim: Sim, index: int, hop: Record, queue: Record) -> bool:
    """Keep a packet behind those of its own ingress, if there are any."""
    voq = sim.voqs[hop.voq]
    waits, voq.asking = voq.asking, True
    if waits:
        count_in(sim, sim.links[hop.link], queue, sim.packets[index].size)
        append(sim, voq, index)
    return waits


@kernel
def on_grant(sim: Sim, hop: Record, queue: Record) -> None:
    voq = sim.voqs[hop.voq]
    voq.asking = voq.first != NONE
    if voq.asking:
        insert(sim, queue, take_first(sim, voq))
