"""The event loop, and a packet's life on one link: it is sent, and it arrives whole."""

from flowmodel.arrays import Record
from flowmodel.compiler import by_reference, compiled
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.packet import events, hosts, ports, state
from flowmodel.engines.packet.events import append, schedule, take_first, uniform
from flowmodel.engines.packet.state import ACK, DATA, HEADER, NONE, NOTIFICATION, USE_WINDOW, Sim
from flowmodel.mechanisms.balancing import packet as balancing
from flowmodel.mechanisms.congestion import packet as controls
from flowmodel.mechanisms.link.credits import packet as credits
from flowmodel.mechanisms.link.pfc import packet as buffers
from flowmodel.mechanisms.link.voq import packet as voqs
from flowmodel.mechanisms.recovery import packet as recovery
from flowmodel.mechanisms.recovery.trimming import packet as trimming

SPARE_PACKETS = 16
"""More than one event can use."""


@kernel
def transmit(sim: Sim, out: int) -> None:
    """A free link sends the next packet that it may, if there is one."""
    link, now = sim.links[out], sim.clock[0].now
    link.awake = False
    tc_index = ports.choose_class(sim, out)
    if tc_index == NONE:
        return
    index = ports.dequeue(sim, out, tc_index)
    packet, tc = sim.packets[index], sim.classes[tc_index]
    queue, size = sim.queues[out * sim.classes.size + tc_index], packet.size
    if link.scale_up:
        size = max(size - tc.header, 0) if packet.kind == DATA else 0
    link.free_at = now + size / link.capacity
    if now >= link.window_end:
        link.window_end, link.window_busy = now + USE_WINDOW, 0.0
    link.window_busy += min(link.free_at, link.window_end) - now
    link.busiest = max(link.busiest, link.window_busy)

    if packet.charged != NONE:
        hop = sim.hops[packet.hop]
        if hop.voq != NONE:
            voqs.on_grant(sim, hop, queue)
        if not hop.at_ingress:
            release(sim, packet)
        if packet.kind == DATA and queue.waiting > queue.kmin and not tc.switch_notifies:
            ports.mark(sim, packet, link, queue)
        if packet.kind == DATA:
            controls.on_forward(tc, packet, link, queue, now)
    elif packet.kind == DATA:
        hosts.on_departure(sim, packet, link, queue)
    link.sent += size
    if link.n_waiting:
        ports.wake(sim, out)

    if link.loss > 0 and uniform(sim) < link.loss:
        if packet.charged != NONE:
            release(sim, packet)
        recovery.drop(sim, index, link)
        return
    if tc.has_credits and packet.kind == DATA:
        credits.spend(sim, out * sim.classes.size + tc_index, tc, size)
    packet.arrival = link.free_at + link.delay
    if link.first == NONE:  # only the foremost packet on a wire has an event, which keeps the heap small
        schedule(sim, packet.arrival, state.ARRIVE, out)
    append(sim, link, index)


@kernel
def arrive(sim: Sim, came_by: int) -> None:
    link = sim.links[came_by]
    index = take_first(sim, link)
    if link.first != NONE:
        schedule(sim, sim.packets[link.first].arrival, state.ARRIVE, came_by)
    packet = sim.packets[index]
    hop = sim.hops[packet.hop]
    if hop.next_start < hop.next_stop:
        forward(sim, index, came_by, hop)
    elif packet.kind == DATA:
        hosts.receive_data(sim, index)
    elif packet.kind == HEADER:
        hosts.send_back(sim, index, state.NACK)
    else:
        hosts.receive_feedback(sim, index)


@kernel
def forward(sim: Sim, index: int, came_by: int, last: Record) -> None:
    packet, express = sim.packets[index], sim.classes.size - 1
    own = sim.flows[packet.flow].tc
    tc = sim.classes[own]
    if packet.kind == DATA:
        packet.hop = balancing.choose(sim, packet, last.next_start, last.next_stop)
    else:
        packet.hop = ports.choose_hop(sim, last.next_start, last.next_stop)
        own = tc.ack_tc if packet.kind == ACK else tc.notify_tc if packet.kind == NOTIFICATION else express
    if own == express:
        ports.enqueue(sim, index, express)
        return
    hop = sim.hops[packet.hop]
    queue = sim.queues[hop.link * sim.classes.size + own + hop.lane]
    if packet.charged == NONE and not admit(sim, packet, came_by, own + last.lane, queue):
        if tc.trims and packet.kind == DATA:
            trimming.trim(sim, index, queue)
        else:
            recovery.drop(sim, index, sim.links[came_by if tc.lossless else hop.link])
        return
    if tc.switch_notifies and packet.kind == DATA and queue.waiting > queue.kmin:
        ports.mark(sim, packet, sim.links[hop.link], queue)
    if hop.voq == NONE or not voqs.must_wait(sim, index, hop, queue):
        ports.enqueue(sim, index, own + hop.lane)


@kernel
def admit(sim: Sim, packet: Record, came_by: int, tc_index: int, egress: Record) -> bool:
    """Take a packet into a switch's buffer. One that was sent on credit always fits."""
    if sim.classes[tc_index].has_credits:
        packet.charged = came_by * sim.classes.size + tc_index
    elif not buffers.admit(sim, packet, came_by, tc_index, egress):
        return False
    switch = sim.switches[sim.links[came_by].head]
    switch.held += packet.size
    switch.peak = max(switch.peak, switch.held)
    return True


@kernel
def release(sim: Sim, packet: Record) -> None:
    came_by, tc_index = divmod(packet.charged, sim.classes.size)
    sim.switches[sim.links[came_by].head].held -= packet.size
    if not sim.classes[tc_index].has_credits:
        buffers.release(sim, packet, tc_index)
    elif packet.kind == DATA:
        credits.give_back(sim, packet.charged, sim.classes[tc_index], packet.size)
    packet.charged = NONE


@kernel
def handle(sim: Sim, kind: int, who: int) -> None:
    if kind == state.ARRIVE:
        arrive(sim, who)
    elif kind == state.LINK_FREE:
        sim.links[who].next_awake, sim.clock[0].awake = NONE, who
    elif kind >= state.CREDIT:
        credits.regain(sim, who, kind - state.CREDIT)
    elif kind in (state.SEND, state.TIMEOUT):
        if kind == state.SEND:
            sim.flows[who].busy = False
        else:
            recovery.time_out(sim, who)
        hosts.offer(sim, who)
    elif kind in (state.PAUSE, state.RESUME):
        ports.set_paused(sim, who, 1 if kind == state.PAUSE else -1)
    elif kind == state.NOTIFY:
        hosts.hear_notification(sim, who)
    elif kind in (state.START, state.ROOT):
        hosts.start(sim, who, kind == state.ROOT)
    else:
        sim.clock[0].tasks_left -= 1


@kernel
def sample(sim: Sim, time: float) -> None:
    """Record the running totals of the traced links and flows."""
    row, n_links = sim.clock[0].n_samples, sim.traced_links.size
    for place in range(n_links):
        link = sim.links[sim.traced_links[place]]
        ports.account(link, time)
        sim.samples[row, place] = link.byte_seconds
        sim.samples[row, n_links + place] = link.marks
        sim.samples[row, 2 * n_links + place] = link.paused_s
    for place in range(sim.traced_flows.size):
        sim.samples[row, 3 * n_links + place] = sim.flows[sim.traced_flows[place]].delivered
    sim.clock[0].n_samples += 1


@compiled(error_model="numpy", _nrt=False)
def advance(sim: Sim, budget: int, until: float) -> None:
    """Handle up to ``budget`` events. Stop early at the end, at the time ``until``, or if an array needs more room."""
    sim = by_reference(sim)
    clock = sim.clock[0]
    for _ in range(budget):
        cramped = clock.n_free < SPARE_PACKETS or clock.n_events + clock.spare_events > sim.events.size
        if cramped or clock.n_events == 0 or clock.tasks_left == 0 or sim.events[0].time > until:
            return
        time, kind, who = sim.events[0].time, sim.events[0].kind, sim.events[0].who
        while clock.n_samples * clock.sample_period < time:
            if clock.n_samples == sim.samples.shape[0]:
                return
            sample(sim, clock.n_samples * clock.sample_period)
        events.remove_earliest(sim)
        clock.now = time
        handle(sim, int(kind), int(who))
        while clock.awake != NONE:
            out, clock.awake = clock.awake, sim.links[clock.awake].next_awake
            transmit(sim, out)
