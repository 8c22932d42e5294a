"""Turn a problem into the records of rows, hops and queues."""

from dataclasses import dataclass

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray
from flowmodel.engines.ode import buffers, paths
from flowmodel.engines.ode.arrivals import EVENTS_PER_STEP, time_arrivals
from flowmodel.engines.ode.records import ACCOUNT, GATE, HOP, QUEUE, ROW, SLOT, SNAPSHOTS, SWITCH
from flowmodel.limits import require_memory
from flowmodel.mechanisms.balancing.spec import BY_ENTROPY, IN_TURN
from flowmodel.mechanisms.link.voq.order import cell_links
from flowmodel.problem.problem import Problem
from flowmodel.problem.streams import SCALE_UP_PACKET, StreamTable, switch_stand_ins
from flowmodel.routing.hops import path_delays
from flowmodel.transport.ports import Ports

DEFAULT_STEP = 4e-6
"""Seconds: the interval between a NIC's rate cuts."""
SHORTEST_DEFAULT_STEP = 1e-6
LONG_FLOW_STEPS = 32
"""A flow that lasts for this many steps cuts none."""
BYTES_PER_HOP = 2 * HOP.itemsize + 2 * ACCOUNT.itemsize + SLOT.itemsize + 8 * SNAPSHOTS + 160
"""With the integrator's work space and the probes."""


@dataclass(frozen=True, eq=False)
class Network:
    rows: AnyArray
    hops: AnyArray
    """The data hops of all rows, then their ACK hops."""
    n_data_hops: int
    queues: AnyArray
    gates: AnyArray
    switches: AnyArray
    wire: FloatArray
    """The bytes on the wire of all of each row's messages."""
    rounds: IntArray
    """For each task, how many messages its rows send."""
    latest: IntArray
    """The row that last began a message on each connection."""
    ports: list[Ports]
    """Those of each class."""
    step: float
    slowest: float
    """The least capacity of a link."""

    @property
    def lag(self) -> float:
        """The time constant with which the last bytes of a queue drain."""
        return self.step / buffers.STEP_OVER_LAG


def build(problem: Problem, step: float | None) -> Network:
    ports, streams, rounds = problem.ports, problem.streams, rounds_followed(problem.streams)
    data, acks, fabric, n_classes = (
        problem.streams.data,
        problem.streams.acks,
        problem.fabric,
        len(problem.classes),
    )
    n_data = data.link.size
    require_memory(
        BYTES_PER_HOP * n_data,
        f"The ode engine, with {n_data:,} hops of {problem.streams.n_rows:,} flows,",
        "Use fewer flows, ecmp in place of spray, or leave out 'engine'",
    )
    hops = np.concatenate([paths.hop_records(data, 0), paths.hop_records(acks, n_data)])
    order = paths.sweep_order(hops[:n_data], data.link, fabric.n_links)
    place = np.empty(fabric.n_links, np.int64)
    place[order] = np.arange(order.size)
    lane = np.append(problem.lanes, np.zeros(acks.link.size, int))
    per_link = n_classes * (lane.max(initial=0) + 1)
    key = (
        place[np.concatenate([data.link, acks.link])] * per_link + lane * n_classes + problem.tc[hops["row"]]
    )
    keys, hops["queue"] = np.unique(key, return_inverse=True)
    paths.mark_late(hops[:n_data])

    rows = _rows(problem, hops, rounds)
    tc, link = keys % n_classes, order[keys // per_link]
    loop = np.array(
        [buffers.tight_loops(fabric, *pair) for pair in zip(problem.classes, ports, strict=True)]
    )[tc, link]
    step = step or _default_step(problem, rows, loop)
    alone = rows["latency"] + rows["message"] / rows["line"]
    brief = np.clip(alone, 1e-4 * step, step) / EVENTS_PER_STEP
    rows["slack"] = np.clip(alone / LONG_FLOW_STEPS, brief, step)

    queues, gates = np.zeros(keys.size, QUEUE), np.zeros(keys.size, GATE)
    queues["link"], queues["tc"] = link, tc
    queues["width"], queues["speed"] = streams.width[link], fabric.capacity[link]
    queues["capacity"] = problem.room[link] * _stretch(problem, link, tc)
    hops["load"] = hops["share"]
    hops["load"][:n_data] /= _stretch(problem, data.link, problem.tc[hops["row"][:n_data]])
    hops["load"][n_data:] *= acks.link < fabric.network.n_links
    for index, (one, settings) in enumerate(zip(problem.classes, ports, strict=True)):
        own = queues["tc"] == index
        queues[own] = buffers.queue_records(queues[own], fabric, one, settings)
        gates[own] = buffers.gate_records(queues[own], problem, settings, step)
    gates["loop"] = np.where((loop >= step) & np.isfinite(loop) & np.isfinite(gates["level"]), loop, 0.0)
    _mark_choices(problem, rows, hops[:n_data], queues)
    switches = np.zeros(fabric.n_nodes, SWITCH)
    switches["pool"] = ports[0].pool
    slowest = queues["capacity"].min(initial=1e30)
    share = np.broadcast_to(problem.share, fabric.n_links)
    buffers.scale(queues, gates, (share * streams.width)[link])
    buffers.merge_switches(switch_stand_ins(fabric, streams.stand_in), queues, gates, switches)
    hops["load"][n_data:] *= share[acks.link]
    once = rounds[rows["task"]] == 1  # each round that was timed would cost steps of its own
    time_arrivals(rows, hops[:n_data], queues, once & ~problem.streams.in_server, step)
    wire, latest = rows["message"] * rounds[rows["task"]], np.full(rows.size, -1)
    return Network(rows, hops, n_data, queues, gates, switches, wire, rounds, latest, ports, step, slowest)


def rounds_followed(streams: StreamTable) -> IntArray:
    """Each task's rounds, or 1 if it stays inside its servers.

    No control or pause acts there, so its messages can be sent as one, which then waits for all their latencies.
    """
    crosses = np.bincount(streams.task[~streams.in_server], minlength=streams.rounds.size) > 0
    return np.where(crosses, streams.rounds, 1)


def _mark_choices(problem: Problem, rows: AnyArray, hops: AnyArray, queues: AnyArray) -> None:
    """Say which rows have splits that follow the queues, and which hops wait for grants."""
    choice, row = problem.choices[problem.tc], hops["row"]
    has_choice = np.bincount(row, hops["split"] < 1, rows.size) > 0
    rows["choice"] = np.where(
        has_choice & (choice != BY_ENTROPY) & ~problem.streams.in_server, choice, IN_TURN
    )
    hops["firm"][(rows["choice"][row] != IN_TURN) & (hops["share"] < 1 - 1e-9)] = 0
    if (voq := problem.streams.voq) is not None:
        hops["voq"], ingress = voq, np.zeros(rows.size, int)
        queues["grants"][hops["queue"][voq >= 0]], ingress[row[voq >= 0]] = True, hops["group"][voq >= 0]
        is_cell = cell_links(problem.fabric)[problem.streams.data.link]
        hops["home"][is_cell] = ingress[row[is_cell]]


def _stretch(problem: Problem, link: IntArray, tc: IntArray) -> FloatArray:
    """Links inside a server carry no headers, so in wire bytes they are faster by this factor."""
    factors = np.array([1 + one.transport.header / one.transport.payload for one in problem.classes])
    return np.where(link >= problem.fabric.network.n_links, factors[tc], 1.0)


def _default_step(problem: Problem, rows: AnyArray, pause_loops: FloatArray) -> float:
    """A control that acts every round trip needs two steps in each."""
    fast = np.array([tc.transport.congestion.ack_clocked for tc in problem.classes])
    shortest = rows["round_trip"][fast[problem.tc] & ~problem.streams.in_server].min(initial=np.inf)
    shortest = pause_loops[pause_loops >= SHORTEST_DEFAULT_STEP].min(initial=shortest)
    return float(np.clip(shortest / 2, SHORTEST_DEFAULT_STEP, DEFAULT_STEP))


def _rows(problem: Problem, hops: AnyArray, rounds: IntArray) -> AnyArray:
    data, acks, fabric, n_data = (
        problem.streams.data,
        problem.streams.acks,
        problem.fabric,
        problem.streams.data.link.size,
    )
    rows = np.zeros(problem.streams.n_rows, ROW)
    streams = problem.streams
    rows["stream"], rows["task"], rows["tc"] = np.arange(rows.size), streams.task, problem.tc
    rows["connection"], rows["reused"], rows["weight"] = streams.connection, streams.is_reused, streams.weight
    rows["receiver"] = streams.dst
    rows["allowance"], rows["cap"], rows["stretch"] = np.inf, np.inf, 1.0
    rows["first"], rows["first_stop"], rows["stop"] = data.starts[:-1], data.first_stop, data.starts[1:]
    rows["ack_first"], rows["ack_stop"] = acks.starts[:-1] + n_data, acks.starts[1:] + n_data
    rows["ack_first_stop"] = acks.first_stop + n_data
    owner = hops["row"][:n_data]
    rows["ends"] = np.bincount(owner[data.next_stop == data.next_start], minlength=rows.size)
    line, sending = np.full(rows.size, np.inf), fabric.tail[data.link] < fabric.n_endpoints
    capacity = fabric.capacity[data.link] * _stretch(problem, data.link, problem.tc[owner])
    np.minimum.at(line, owner[sending], (capacity / data.share)[sending])
    rows["line"] = rows["limit"] = line

    stored, ack_size = _packets(problem, rows)
    reach, there = path_delays(fabric, data, stored)
    nearest = np.full(fabric.n_links, np.inf)
    np.minimum.at(nearest, data.link, reach)
    hops["behind"][:n_data] = reach - nearest[data.link]
    hops["echo"][:n_data] = reach + path_delays(fabric, data, 0 * stored)[0]
    back, slowest = path_delays(fabric, acks, ack_size)[1], np.zeros(rows.size)
    np.maximum.at(slowest, owner, stored[owner] / fabric.capacity[data.link])
    rows["round_trip"], rows["latency"] = there + back, there - slowest + back * (ack_size > 0)
    merged = (streams.rounds / rounds)[streams.task]
    rows["message"] *= merged
    rows["latency"] = (rows["latency"] + streams.lead) * merged + (problem.loss_waits / rounds)[streams.task]
    rows["began"] = -1.0
    rows["tc"][problem.streams.in_server] = -1
    return rows


def _packets(problem: Problem, rows: AnyArray) -> tuple[FloatArray, FloatArray]:
    """Fill in what each row's transport decides. Returns the packet that switches store, and the ACK.

    A transport with neither headers nor ACKs has no packets to store, so it pays the links' delays alone.
    """
    stored, ack_size = np.zeros(rows.size), np.zeros(rows.size)
    for index, tc in enumerate(problem.classes):
        own, transport, ack = problem.tc == index, tc.transport, tc.transport.ack
        size = problem.streams.message[own]
        rows["message"][own] = wire = transport.wire_bytes(size)
        rows["packet"][own] = transport.payload + transport.header
        if transport.header > 0 or ack is not None:
            stored[own] = np.minimum(wire, transport.payload + transport.header)
        if ack is not None:
            n_acks = np.ceil(size / max(ack.every or 0.0, transport.payload))
            rows["ack_ratio"][own] = n_acks * ack.size / np.maximum(wire, 1.0)
            rows["ack_waits"][own], ack_size[own] = not ack.priority, ack.size
        local = own & problem.streams.in_server
        if transport.kind != "ideal":
            stored[local], ack_size[local] = np.minimum(problem.streams.message[local], SCALE_UP_PACKET), 1e-9
        rows["message"][local] = problem.streams.message[local] * (1 + transport.header / transport.payload)
        rows["ack_waits"][local], rows["ack_ratio"][local] = False, 0.0
    return stored, ack_size
