"""Senders, receivers, and the messages that they begin and end.

A flow that may send puts one packet in its NIC's queue, and the next when that one has left and its rate
allows. The flows of a NIC take turns in a fixed cycle, so one that has waited for its rate keeps its place. In all
else a NIC is a port like any other.
"""

import math

from flowmodel.arrays import Record
from flowmodel.engines.common import lockstep
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.common.schedule import root_due, take_root, take_timer
from flowmodel.engines.packet import state
from flowmodel.engines.packet.events import discard, new_packet, schedule
from flowmodel.engines.packet.ports import choose_hop, enqueue, may_notify
from flowmodel.engines.packet.state import ACK, DATA, NACK, NONE, NOTIFICATION, Sim
from flowmodel.mechanisms.balancing import packet as balancing
from flowmodel.mechanisms.balancing.entropies import packet as entropies
from flowmodel.mechanisms.balancing.spec import BY_ENTROPY, BY_FEEDBACK
from flowmodel.mechanisms.congestion import packet as controls
from flowmodel.mechanisms.recovery import packet as recovery
from flowmodel.mechanisms.recovery.trimming import packet as trimming


@kernel
def has_sent_all(flow: Record) -> bool:
    return flow.next_number == flow.n_packets and flow.resend == NONE


@kernel
def offer(sim: Sim, index: int) -> None:
    """Give the NIC a flow's next packet, now or when the flow's rate allows."""
    flow, now = sim.flows[index], sim.clock[0].now
    in_flight = flow.sent - flow.acked - flow.written_off
    in_window = min(in_flight, flow.sent - flow.rewound_at)  # going back reopens the window
    window_full = in_window >= min(flow.window, flow.max_window) and not flow.forced
    if flow.busy or flow.done or window_full or has_sent_all(flow):
        return
    flow.busy = True
    if now < flow.next_send:
        schedule(sim, flow.next_send, state.SEND, index)
        return
    is_repeat = flow.resend != NONE
    if is_repeat:
        sending, flow.resend = flow.resend, sim.packets[flow.resend].next
    else:
        tc, is_last = sim.classes[flow.tc], flow.next_number == flow.n_packets - 1
        sending = new_packet(sim, index, DATA, flow.last_size if is_last else flow.payload + tc.header)
        sim.packets[sending].number = flow.next_number
        flow.next_number += 1
    packet = sim.packets[sending]
    packet.serial, packet.marked, packet.load, packet.trimmed_early = flow.sent, False, 0.0, False
    packet.asks = is_repeat or flow.sent == 0 or has_sent_all(flow)
    if flow.choice in (BY_ENTROPY, BY_FEEDBACK):
        packet.entropy = entropies.next_entropy(sim, index, sim.classes[flow.tc])
    packet.hop = balancing.choose(sim, packet, flow.data_start, flow.data_stop)
    flow.sent, flow.forced = flow.sent + 1, False
    if in_flight == 0:
        flow.heard = now
    last = sim.queues[sim.hops[packet.hop].link * sim.classes.size + flow.tc].turn
    packet.turn = last + 1 + (index - last) % sim.flows.size
    enqueue(sim, sending, flow.tc)


@kernel
def on_departure(sim: Sim, packet: Record, link: Record, queue: Record) -> None:
    """The NIC begins to send a data packet. Time that the flow does not use earns it no credit."""
    flow, now = sim.flows[packet.flow], sim.clock[0].now
    queue.turn, packet.turn, packet.sent_at = packet.turn, 0, now
    window_full = flow.sent - flow.acked - flow.written_off >= flow.window
    packet.asks = flow.control == controls.NSCC and (packet.asks or window_full)
    controls.on_send(flow, sim.classes[flow.tc], packet.size, now)
    paced_by_link = flow.rate >= link.capacity and flow.data_stop - flow.data_start == 1
    flow.next_send, flow.busy = now if paced_by_link else now + packet.size / flow.rate, False
    for place in range(flow.first_use, flow.stop_use):  # flows take turns at each of the hosts' limits
        use = sim.host_uses[place]
        sim.host_free_at[use.limit] = max(sim.host_free_at[use.limit], now) + use.seconds * packet.size
        flow.next_send = max(flow.next_send, sim.host_free_at[use.limit])
    offer(sim, packet.flow)


@kernel
def receive_data(sim: Sim, index: int) -> None:
    """The packet's record turns round and becomes its ACK."""
    packet = sim.packets[index]
    flow = sim.flows[packet.flow]
    tc = sim.classes[flow.tc]
    flow.received += 1
    recovery.count_delivery(sim, flow, tc, packet)
    if not flow.ends_at_sender and flow.received + flow.written_off == flow.sent and has_sent_all(flow):
        finish_message(sim, packet.flow)

    packet.marked = packet.marked and may_notify(flow, tc, sim.clock[0].now)
    if packet.marked and tc.notify_tc != tc.ack_tc:
        packet.marked = False
        notify(sim, packet.flow)
    nothing_follows = flow.received + flow.dropped == flow.sent
    due = flow.received - flow.answered >= flow.ack_every
    if due or packet.marked or packet.asks or nothing_follows or flow.first != NONE:
        packet.size, packet.number, flow.answered = tc.ack_size, flow.received, flow.received
        send_back(sim, index, ACK)
    else:
        discard(sim, index)


@kernel
def send_back(sim: Sim, index: int, kind: int) -> None:
    packet = sim.packets[index]
    flow = sim.flows[packet.flow]
    packet.kind, packet.hop = kind, choose_hop(sim, flow.ack_start, flow.ack_stop)
    enqueue(sim, index, sim.classes.size - 1)


@kernel
def notify(sim: Sim, index: int) -> None:
    """Send a notification as a packet of its own, since it does not travel as ACKs do."""
    flow = sim.flows[index]
    sending = new_packet(sim, index, NOTIFICATION, sim.classes[flow.tc].ack_size)
    sim.packets[sending].marked = True
    send_back(sim, sending, NOTIFICATION)


@kernel
def receive_feedback(sim: Sim, index: int) -> None:
    packet, now = sim.packets[index], sim.clock[0].now
    flow = sim.flows[packet.flow]
    if flow.choice == BY_FEEDBACK:
        entropies.on_feedback(sim, packet, sim.classes[flow.tc])
    if packet.kind == NACK:
        controls.on_loss(sim, packet)
        trimming.on_nack(sim, index)
        offer(sim, packet.flow)
        return
    if packet.marked:
        hear_notification(sim, packet.flow)
    if packet.kind == ACK and packet.number > flow.acked:
        controls.on_ack(sim, packet)
        flow.acked, flow.heard = packet.number, now
        if flow.first != NONE:
            recovery.notice_losses(sim, flow, packet.serial)
        if flow.acked + flow.written_off == flow.sent and has_sent_all(flow):
            finish_message(sim, packet.flow)
        offer(sim, packet.flow)
    discard(sim, index)


@kernel
def finish_message(sim: Sim, index: int) -> None:
    flow = sim.flows[index]
    if flow.done:
        return
    flow.done, flow.delivered, task = True, flow.size, sim.lockstep.schedule.tasks[flow.task]
    sim.n_senders[flow.receiver] -= flow.crosses
    if lockstep.arrive(sim.lockstep, index, sim.clock[0].now) and task.unfinished == 0:
        schedule(sim, task.finish, state.TASK_END, flow.task)
    hand_over(sim)


@kernel
def hand_over(sim: Sim) -> None:
    """Make an event of each task or round whose start has become known."""
    tasks = sim.lockstep.schedule
    while tasks.tally[0].n_timers:
        due = tasks.timers[0].key
        schedule(sim, due, state.START, take_timer(tasks))


@kernel
def start(sim: Sim, item: int, is_root: bool) -> None:
    """Of the tasks that wait for no other, only the next has an event, which keeps the heap small."""
    tasks = sim.lockstep.schedule
    first, stop, _ = lockstep.start(sim.lockstep, item)
    for place in range(first, stop):
        begin_message(sim, sim.lockstep.order[place])
    if first == stop:
        schedule(sim, tasks.tasks[item].finish, state.TASK_END, item)
        hand_over(sim)
    due = root_due(tasks)
    if is_root and due < math.inf:
        schedule(sim, due, state.ROOT, take_root(tasks))


@kernel
def begin_message(sim: Sim, index: int) -> None:
    """A connection's first message starts cold, and the others at the rate that the last one left."""
    flow, now = sim.flows[index], sim.clock[0].now
    before, sim.latest[flow.connection] = sim.latest[flow.connection], index
    if before == NONE:
        controls.on_start(sim, index)
    elif before != index:
        controls.inherit(sim, index, before)
    else:
        controls.rest(flow, sim.lockstep.paces[flow.task].rest)
    flow.done, flow.size = False, flow.size + flow.message
    flow.n_packets += flow.message_packets
    flow.next_send = max(flow.next_send, now + flow.lead)
    sim.n_senders[flow.receiver] += flow.crosses
    if not flow.busy:
        schedule(sim, now, state.SEND, index)


@kernel
def hear_notification(sim: Sim, index: int) -> None:
    """One that comes after its message has ended slows the connection's next."""
    flow = sim.flows[sim.latest[sim.flows[index].connection] if sim.flows[index].done else index]
    controls.on_notification(flow, sim.classes[flow.tc], sim.clock[0].now)
