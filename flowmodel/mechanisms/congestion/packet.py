"""The packet engine's dispatch. Each control sets ``flow.rate``, ``flow.window`` or both, from the hooks here."""

import math

from flowmodel.arrays import AnyArray, Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.packet.state import NACK, Sim
from flowmodel.mechanisms.congestion.dcqcn import packet as dcqcn
from flowmodel.mechanisms.congestion.dctcp import packet as dctcp
from flowmodel.mechanisms.congestion.hpcc import packet as hpcc
from flowmodel.mechanisms.congestion.infiniband import packet as infiniband
from flowmodel.mechanisms.congestion.nscc import packet as nscc
from flowmodel.mechanisms.congestion.published import packet as published
from flowmodel.mechanisms.congestion.slingshot import packet as slingshot
from flowmodel.mechanisms.congestion.spec import Congestion

PARTS = (None, dcqcn, published, dctcp, hpcc, nscc, infiniband, slingshot)
NO_CONTROL, DCQCN, PUBLISHED, DCTCP, HPCC, NSCC, INFINIBAND, SLINGSHOT = range(len(PARTS))


def configure(spec: Congestion, classes: AnyArray, index: int, flows: AnyArray, round_trip: float) -> None:
    """Fill in a class and its flows, whose longest round trip is given. A key reaches the field of its name."""
    tc, part = classes[index], spec.part("packet")
    tc["control"] = flows["control"] = PARTS.index(part)
    if part:
        for name, value in spec:
            if value is not None and name in tc.dtype.names:
                tc[name] = value
        part.configure(spec, classes, index, flows, round_trip)


@kernel
def on_start(sim: Sim, index: int) -> None:
    flow, tc, now = sim.flows[index], sim.classes[sim.flows[index].tc], sim.clock[0].now
    flow.rate = flow.target = flow.line_rate
    flow.window = flow.epoch = flow.alpha_at = flow.cut_at = flow.increase_at = math.inf
    flow.alpha = 1.0
    if flow.control == PUBLISHED:
        published.restart_clocks(flow, tc, now)
    elif flow.control == DCTCP:
        dctcp.start(flow, tc)
    elif flow.control == HPCC:
        hpcc.set_rate(flow, tc, flow.line_rate)
    elif flow.control == NSCC:
        nscc.start(flow, sim.senders[index], tc, now)
    elif flow.control == SLINGSHOT:
        slingshot.start(flow)


@kernel
def inherit(sim: Sim, index: int, before: int) -> None:
    """Go on from the state in which the connection's last message left it."""
    flow, last = sim.flows[index], sim.flows[before]
    if flow.control == NSCC:
        sim.senders[index] = sim.senders[before]
        for table in range(sim.entropies.shape[1]):
            for place in range(sim.entropies.shape[2]):
                sim.entropies[index, table, place] = sim.entropies[before, table, place]
    flow.rate, flow.target, flow.window, flow.alpha = last.rate, last.target, last.window, last.alpha
    flow.stage, flow.byte_stage, flow.count, flow.marks = last.stage, last.byte_stage, last.count, last.marks
    flow.epoch, flow.alpha_at, flow.cut_at = last.epoch, last.alpha_at, last.cut_at
    flow.increase_at, flow.notified = last.increase_at, last.notified


@kernel
def rest(flow: Record, seconds: float) -> None:
    """Let time pass for the connection's clocks, but not for the run."""
    flow.epoch, flow.alpha_at, flow.cut_at = (
        flow.epoch - seconds,
        flow.alpha_at - seconds,
        flow.cut_at - seconds,
    )
    flow.increase_at, flow.notified = flow.increase_at - seconds, flow.notified - seconds


@kernel
def on_send(flow: Record, tc: Record, size: int, now: float) -> None:
    if flow.control == DCQCN:
        dcqcn.on_send(flow, tc, size, now)
    elif flow.control == PUBLISHED:
        published.on_send(flow, tc, size, now)
    elif flow.control == INFINIBAND:
        infiniband.catch_up(flow, now)


@kernel
def on_forward(tc: Record, packet: Record, link: Record, queue: Record, now: float) -> None:
    """A data packet leaves a switch."""
    if tc.control == HPCC:
        hpcc.stamp_load(packet, link, queue, tc.round_trip, now)


@kernel
def on_notification(flow: Record, tc: Record, now: float) -> None:
    if flow.control == DCQCN:
        dcqcn.on_notification(flow, tc, now)
    elif flow.control == PUBLISHED:
        published.on_notification(flow, tc, now)
    elif flow.control == INFINIBAND:
        infiniband.on_notification(flow, tc, now)


@kernel
def on_ack(sim: Sim, ack: Record) -> None:
    """Called before ``flow.acked`` takes account of the ACK."""
    flow = sim.flows[ack.flow]
    tc = sim.classes[flow.tc]
    if flow.control == DCTCP:
        dctcp.on_ack(flow, tc, ack)
    elif flow.control == HPCC:
        hpcc.on_ack(flow, tc, ack)
    elif flow.control == NSCC:
        nscc.on_ack(flow, sim.senders[ack.flow], tc, ack, sim.clock[0].now)
    elif flow.control == SLINGSHOT:
        slingshot.on_ack(flow, ack, sim.n_senders[flow.receiver])


@kernel
def on_loss(sim: Sim, packet: Record) -> None:
    """Called before the packet, or the NACK that stands for it, is written off."""
    flow = sim.flows[packet.flow]
    if flow.control == DCTCP:
        dctcp.cut(flow, packet.serial, 0.5)
    elif flow.control == NSCC:
        size = packet.whole if packet.kind == NACK else packet.size
        nscc.on_loss(flow, sim.senders[packet.flow], sim.classes[flow.tc], size, sim.clock[0].now)


@kernel
def on_timeout(flow: Record, tc: Record) -> None:
    if flow.control == DCTCP:
        flow.window = 1.0
