"""What the packet engine has to say of a run that deadlocked, or that ended."""

import numpy as np

from flowmodel.engines.packet.state import NONE, Sim
from flowmodel.errors import DeadlockError
from flowmodel.notes import Note
from flowmodel.problem.problem import Problem
from flowmodel.units import format_time

FINEST_STEP = 0.002
"""Of a packet's time on the wire. Rounding can lengthen or shorten each packet by half a step."""


def deadlock(sim: Sim, problem: Problem) -> DeadlockError:
    """A paused link waits for the links whose queues hold the packets that came by it."""
    import networkx as nx

    fabric, n_classes = problem.fabric, sim.classes.size
    held = sim.packets[sim.packets["charged"] != NONE]
    waits_in = sim.hops["link"][held["hop"]] * n_classes + held["charged"] % n_classes
    waits = np.unique(np.column_stack([held["charged"], waits_in]), axis=0)
    cycle = [queue for queue, _ in nx.find_cycle(nx.DiGraph(waits.tolist()))]
    names = [fabric.nodes.name(fabric.tail[queue // n_classes]) for queue in [*cycle, cycle[0]]]
    tc = f" in class {problem.classes[cycle[0] % n_classes].name}" if len(problem.classes) > 1 else ""
    stuck = np.unique(sim.flows["task"][(sim.flows["sent"] > 0) & ~sim.flows["done"]]).size
    return DeadlockError(
        f"PFC deadlock{tc} by {format_time(sim.clock['now'][0])}: each link of the cycle {' -> '.join(names)} "
        f"is paused until the next one drains, and {stuck:,} flows cannot finish. Route around one of its "
        "turns, or turn PFC off; `flowmodel pfc` lists such cycles and ways to break them."
    )


def warnings(sim: Sim, problem: Problem) -> list[Note]:
    return [*_relays(sim, problem), *_coarse_clock(sim), *_drops(sim, problem)]


def _coarse_clock(sim: Sim) -> list[Note]:
    end, used = sim.clock["now"][0], sim.links["sent"] > 0
    if not used.any():
        return []
    packet_time = (sim.classes["payload"] + sim.classes["header"])[:-1].min() / sim.links["capacity"][
        used
    ].max()
    if np.spacing(end) < FINEST_STEP * packet_time:
        return []
    return [
        Note(
            "coarse-clock",
            f"By {format_time(end)} the clock moves in steps of {format_time(np.spacing(end))}, against "
            f"{format_time(packet_time)} for a packet, so late transfers are inexact. Shorten the waits before them.",
        )
    ]


def _drops(sim: Sim, problem: Problem) -> list[Note]:
    drops = sim.links["drops"]
    if drops.sum() == sim.clock["n_trimmed"][0]:  # trimming is a part of the transport's ordinary work
        return []
    again = (sim.flows["sent"] - sim.flows["n_packets"]).sum()
    return [
        Note(
            "drops",
            f"{drops.sum():,} packets were dropped, most of them on {problem.fabric.link_name(int(drops.argmax()))}, "
            f"and {again:,} were sent again. If that was not meant, turn PFC on or give the switches more buffer.",
        )
    ]


def _relays(sim: Sim, problem: Problem) -> list[Note]:
    fabric, data = problem.fabric, problem.streams.data
    relayed = (data.next_start < data.next_stop) & (fabric.head[data.link] < fabric.n_endpoints)
    if problem.streams.voq is not None:
        relayed &= (
            fabric.tail[data.link[np.minimum(data.next_start, data.link.size - 1)]] < fabric.n_endpoints
        )
    if not (relayed.any() and sim.links["marks"].any()):
        return []
    return [
        Note(
            "relayed-rate",
            "A flow that changes rail has its rate set at its first GPU, not at the NIC that forwards it, so "
            "congestion control reaches it later than it would in hardware."
            " Set 'server.forwarding: never' to see what depends on that.",
        )
    ]
