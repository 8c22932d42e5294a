"""The kernel's state at time zero."""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, table
from flowmodel.engines.common.lockstep import new_lockstep
from flowmodel.engines.packet import state
from flowmodel.engines.packet.routes import routed
from flowmodel.engines.packet.state import NONE, Sim
from flowmodel.mechanisms.balancing.entropies.packet import ORDER
from flowmodel.mechanisms.balancing.spec import IN_TURN
from flowmodel.mechanisms.congestion import packet as controls
from flowmodel.problem.problem import Problem
from flowmodel.problem.streams import SCALE_UP_PACKET
from flowmodel.routing.hops import line_rates, path_delays
from flowmodel.seeds import derive, mix

UNLIMITED = 1e30
"""For factors, where infinity times an empty pool would be NaN."""
NEVER = 2**62
SPARE_LANES = 2
"""For the turns that routes may have to take after a failure."""


def packet_counts(problem: Problem) -> FloatArray:
    """The data packets of each stream's message. An empty message is one empty packet."""
    return np.maximum(np.ceil(_whole(problem.streams.message) / _payloads(problem)), 1)


def _payloads(problem: Problem) -> FloatArray:
    """A stream that stands for several channels sends as many packets in each of its turns, as one."""
    payload = np.array([_whole(tc.transport.payload) for tc in problem.classes])[problem.tc]
    return np.where(problem.streams.in_server, SCALE_UP_PACKET * problem.streams.weight, payload)


def initial_state(problem: Problem) -> Sim:
    """With no room yet for packets, events or samples."""
    fabric, streams, ports = problem.fabric, problem.streams, problem.ports
    n_lanes = problem.lanes.max(initial=0) + 1
    n_lanes += SPARE_LANES * (bool(problem.failures) and any(each.credits is not None for each in ports))
    classes, lockstep = _classes(problem, n_lanes), new_lockstep(problem.workload, streams, streams.rounds)
    flows = _flows(problem, classes)
    classes[:-1] = np.tile(classes[: len(ports)], n_lanes)
    n_entropies = max((tc.transport.congestion.n_entropies for tc in problem.classes), default=0)
    entropies = np.zeros((flows.size * (n_entropies > 0), 3, n_entropies), np.uint8)
    entropies[:, ORDER] = np.arange(n_entropies)
    clock = table(
        state.CLOCK, 1, free_packet=NONE, awake=NONE, tasks_left=problem.workload.n_tasks, n_events=1
    )
    fan_out = np.diff(streams.rows_of_tasks) + np.diff(problem.workload.children[0])
    clock["random"], clock["spare_events"] = derive(problem.seed, "packet"), 64 + fan_out.max()
    first, lockstep.schedule.tally["n_roots"] = lockstep.schedule.roots[0], 1
    events = table(state.EVENT, 1, kind=state.ROOT, who=first, time=problem.workload.start[first])
    uses = problem.host_seconds
    untraced = np.empty(0, np.int64)
    sim = Sim(
        clock=clock,
        events=events,
        packets=table(state.PACKET, 0),
        hops=table(state.HOP, 0),
        links=_links(problem),
        queues=_queues(problem, n_lanes),
        classes=classes,
        switches=table(state.SWITCH, fabric.n_nodes, free=np.minimum(ports[0].pool, UNLIMITED)),
        voqs=table(state.VOQ, 0),
        flows=flows,
        senders=table(state.SENDER, len(entropies)),
        entropies=entropies,
        n_senders=np.zeros(fabric.n_endpoints, np.int64),
        lockstep=lockstep,
        latest=np.full(streams.n_rows, NONE),
        host_uses=table(state.HOST_USE, uses.nnz, limit=uses.indices, seconds=uses.data),
        host_free_at=np.zeros(uses.shape[1]),
        traced_links=untraced,
        traced_flows=untraced,
        samples=np.zeros((1, 0)),
    )
    return routed(sim, problem, np.arange(flows.size))


def _whole(size: FloatArray | float) -> FloatArray:
    """Whole bytes. A message that was divided among ranks or queue pairs need not be."""
    return np.ceil(size * (1 - 1e-14))


def _links(problem: Problem) -> AnyArray:
    fabric = problem.fabric
    return table(
        state.LINK,
        fabric.n_links,
        **{"capacity": problem.room, "delay": fabric.delay, "head": problem.holder, "first": NONE},
        loss=0.0 if fabric.loss is None else fabric.loss,
        scale_up=~fabric.scale_out,
    )


def _queues(problem: Problem, n_lanes: int) -> AnyArray:
    ports = problem.ports * n_lanes
    queues = table(state.QUEUE, problem.fabric.n_links * (len(ports) + 1), first=NONE, credit=np.inf)
    for tc, settings in enumerate(ports):
        own = queues[tc :: len(ports) + 1]
        for name in ("kmin", "kmax", "pmax", "headroom"):
            own[name] = getattr(settings, name)
        own["limit"], own["alpha"] = settings.queue_limit, np.minimum(settings.queue_alpha, UNLIMITED)
        own["pfc_alpha"] = settings.pfc_alpha if settings.pfc.is_dynamic else UNLIMITED
        xoff = np.inf if settings.pfc.is_dynamic else settings.pfc.thresholds.xoff
        own["xoff"] = np.where(np.isfinite(settings.pool[problem.holder]), xoff, np.inf)
        if settings.credits is not None:
            own["credit"] = np.where(problem.holder == problem.fabric.head, settings.credits, np.inf)
    return queues


def _classes(problem: Problem, n_lanes: int) -> AnyArray:
    """With only the first lane filled in."""
    classes, ports, express = problem.classes, problem.ports, len(problem.classes) * n_lanes
    priorities = [tc.spec.priority for tc in classes] * n_lanes + [NEVER]
    records = table(state.CLASS, express + 1, priority=priorities, feedback_delay=np.nan)
    records["peer"] = [priorities.index(priority) for priority in priorities]
    records["weight"] = [tc.spec.weight for tc in classes] * n_lanes + [1.0]
    records["flowlet_gap"] = problem.policy.flowlet_gap
    for index, (tc, settings) in enumerate(zip(classes, ports, strict=True)):
        record, transport, pfc = records[index], tc.transport, settings.pfc
        record["payload"], record["header"] = _whole(transport.payload), _whole(transport.header)
        record["lossless"], (_, record["resume_offset"], record["reserve"]) = pfc.pauses, pfc.thresholds
        record["marked_part"] = transport.congestion.marked_part
        record["has_credits"], record["trims"] = settings.credits is not None, settings.trims
        record["round_trip"], record["marks_roots_only"] = (
            settings.round_trip,
            transport.congestion.marks_roots_only,
        )

        # Without ACKs on the wire, weightless ones still serve a window, a control and the repair of losses.
        ack, needs_feedback = transport.ack, transport.window or transport.congestion.part("packet")
        record["ends_at_sender"], record["ack_size"] = ack is not None, _whole(ack.size) if ack else 0
        record["ack_every"] = min(transport.packets_per_ack, NEVER) if ack or needs_feedback else NEVER
        record["ack_tc"] = record["notify_tc"] = index if ack and not ack.priority else express
    return records


def _flows(problem: Problem, classes: AnyArray) -> AnyArray:
    fabric, data, acks, class_of = (
        problem.fabric,
        problem.streams.data,
        problem.streams.acks,
        classes[problem.tc],
    )
    size, n_packets = _whole(problem.streams.message), packet_counts(problem)
    flows = table(
        state.FLOW,
        size.size,
        **{"tc": problem.tc, "task": problem.streams.task, "connection": problem.streams.connection},
        **{"message": size, "message_packets": n_packets},
        **{"first_use": problem.host_seconds.indptr[:-1], "stop_use": problem.host_seconds.indptr[1:]},
        **{
            "receiver": problem.streams.dst,
            "crosses": ~problem.streams.in_server,
            "lead": problem.streams.lead,
        },
        choice=np.where(problem.streams.in_server, IN_TURN, problem.choices[problem.tc]),
        key=mix(derive(problem.seed, "entropy"), problem.streams.connection),
        **{"first": NONE, "resend": NONE, "notified": -np.inf},
        last_size=size - (n_packets - 1) * _payloads(problem) + class_of["header"] * (size > 0),
        line_rate=line_rates(fabric, data),
        payload=_payloads(problem),
        **{name: class_of[name] for name in ("ends_at_sender", "ack_every")},
    )
    round_trip = path_delays(fabric, data, (class_of["payload"] + class_of["header"]).astype(float))[1]
    round_trip += path_delays(fabric, acks, class_of["ack_size"].astype(float))[1]
    flows["round_trip"] = round_trip
    for index, tc in enumerate(problem.classes):
        rows, transport = problem.tc == index, tc.transport
        flows["max_window"][rows] = (
            max(transport.window // transport.payload, 1) if transport.window else np.inf
        )
        flows["go_back"][rows] = transport.recovery == "go-back-n"
        flows["timeout"][rows] = transport.resend_timeout(round_trip[rows])
        own = flows[rows]
        controls.configure(transport.congestion, classes, index, own, round_trip[rows].max(initial=0))
        flows[rows] = own
        local = rows & problem.streams.in_server
        flows["control"][local], flows["max_window"][local] = controls.NO_CONTROL, np.inf
        flows["ends_at_sender"][local] = transport.kind != "ideal"
    return flows
