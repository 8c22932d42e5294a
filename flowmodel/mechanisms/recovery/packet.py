"""Loss and its repair.

A dropped packet waits in its flow's list until the sender could know of it: when the ACK of a later packet
returns, or when the flow has been silent for its timeout. So a sender never mistakes delay or reordering
for loss, and a flow that loses nothing needs no timer.
"""

from flowmodel.arrays import Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.packet.events import append, discard, new_packet, schedule, take_first
from flowmodel.engines.packet.state import ACK, DATA, HEADER, NACK, NONE, TIMEOUT, Sim
from flowmodel.mechanisms.congestion import packet as controls

PROBE = -1
"""The number of an empty packet that only asks for an ACK."""


@kernel
def drop(sim: Sim, index: int, link: Record) -> None:
    packet = sim.packets[index]
    flow = sim.flows[packet.flow]
    link.drops += 1
    if not flow.timer_set:
        flow.timer_set = True
        schedule(sim, max(flow.heard + flow.timeout, sim.clock[0].now), TIMEOUT, packet.flow)
    if packet.kind in (DATA, HEADER, NACK):
        flow.dropped += packet.kind == DATA
        packet.kind, packet.size = DATA, packet.size if packet.kind == DATA else packet.whole
        append(sim, flow, index)
        return
    if packet.kind == ACK:
        flow.lost_ack = max(flow.lost_ack, packet.number)
    discard(sim, index)


@kernel
def count_delivery(sim: Sim, flow: Record, tc: Record, packet: Record) -> None:
    """Under go-back-N the receiver throws away what follows a gap, and may get a packet twice."""
    payload = max(packet.size - tc.header, 0)
    if not (flow.go_back and flow.dropped):
        flow.delivered += payload
        return
    after_gap = flow.first != NONE and packet.serial > sim.packets[flow.first].serial
    if not (after_gap or is_superseded(flow, packet)):
        flow.delivered = max(flow.delivered, packet.number * tc.payload + payload)


@kernel
def is_superseded(flow: Record, packet: Record) -> bool:
    return packet.serial < flow.rewound_at and packet.number >= flow.rewound_to


@kernel
def notice_losses(sim: Sim, flow: Record, serial: int) -> None:
    """Arrange to send again the dropped packets that were sent before ``serial``."""
    while flow.first != NONE and sim.packets[flow.first].serial < serial:
        index = take_first(sim, flow)
        packet = sim.packets[index]
        controls.on_loss(sim, packet)
        flow.written_off += 1
        if not flow.go_back or packet.number == PROBE:
            packet.next, flow.resend = flow.resend, index
            continue
        if not is_superseded(flow, packet) and packet.number < flow.next_number:
            flow.next_number = flow.rewound_to = packet.number
            flow.rewound_at = flow.sent
        discard(sim, index)


@kernel
def time_out(sim: Sim, index: int) -> None:
    flow, now = sim.flows[index], sim.clock[0].now
    flow.timer_set = not flow.done and (flow.first != NONE or flow.lost_ack > flow.acked)
    if not flow.timer_set:
        return
    if now < flow.heard + flow.timeout:
        schedule(sim, flow.heard + flow.timeout, TIMEOUT, index)
        return
    flow.timer_set, flow.heard = False, now
    lost_data = flow.first != NONE
    notice_losses(sim, flow, flow.sent)
    # Under go-back-N, what was lost may have been sent again already, which leaves nothing to draw an ACK.
    if not lost_data or (flow.next_number == flow.n_packets and flow.resend == NONE):
        probe = new_packet(sim, index, DATA, sim.classes[flow.tc].header)
        sim.packets[probe].number = PROBE
        sim.packets[probe].next, flow.resend = flow.resend, probe
    controls.on_timeout(flow, sim.classes[flow.tc])
    flow.forced = True
