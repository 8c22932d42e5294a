"""What to tell the user about runs that reach what the fluid model leaves out."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from flowmodel.arrays import AnyArray
from flowmodel.engines.ode.buffers import PAUSE_LOOP_PACKETS
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.queues.senders import LEAST_ROOM
from flowmodel.errors import SolverError
from flowmodel.notes import Note
from flowmodel.problem.problem import Problem
from flowmodel.units import format_size, format_time

HEAVY_LOSS = 0.01
"""Above this part of a class's packets, which packets are lost matters more than how many."""
MOST_RESENDING = 20
"""A run is given up when it has dropped this many times all that it has to deliver."""
UNEVEN_DELAYS = (5e-6, 50e-6)
"""Seconds. Differences of delay never matter below the first, and always above the second."""
FEW_PACKETS = 4
"""Flows this short take turns too coarsely for fluid."""
RACE_SHARE = 0.05
"""Races with a higher priority matter once they decide this part of the sum of all completion times."""


def check_resending(network: Network) -> None:
    if network.rows["dropped"].sum() > MOST_RESENDING * network.wire.sum():
        raise SolverError(
            f"full buffers have dropped {MOST_RESENDING} times the data, and the flows are barely moving. Give the "
            "transport a window, a congestion control or selective recovery, turn PFC on, or use the packet engine.",
            "transport",
        )


def cautions(problem: Problem, network: Network, pause_causes: csr_array, tasks: AnyArray) -> list[Note]:
    rows = network.rows
    found = [*_drops(problem, network), *_starved_link(problem, network), *_uneven_delays(network)]
    found += _races(problem, network, tasks)
    if (
        pause_causes.nnz
        and any(ports.credits is None for ports in problem.ports)
        and connected_components(pause_causes, connection="strong")[0] < pause_causes.shape[0]
    ):
        found.append(
            Note(
                "pause-cycle",
                "Paused links waited for each other in a cycle. Packets lock such a cycle sooner than fluid does, so "
                "this run may deadlock: check with the packet engine or `flowmodel pfc`.",
            )
        )
    short = rows["message"] <= FEW_PACKETS * rows["packet"]
    if network.wire[short].sum() > network.wire.sum() / 2 and network.queues["peak"].any():
        found.append(
            Note(
                "short-flows",
                f"Most bytes are in flows of at most {FEW_PACKETS} packets, whose order in a queue fluid cannot "
                "tell. Check with the packet engine.",
            )
        )
    if rows["ack_ratio"][~short].max(initial=0) > 1 - LEAST_ROOM:
        found.append(
            Note(
                "large-acks",
                "ACKs are as large as their data, and the ode engine never queues them. Use packet.",
            )
        )
    return found


def _uneven_delays(network: Network) -> list[Note]:
    """Fluid crosses a link at once, and a row's ``hold`` makes up for that at only one of its queues."""
    hops = network.hops[: network.n_data_hops]
    hops = hops[((network.queues["peak"] > 0) | network.queues["at_sender"])[hops["queue"]]]
    early, least = hops["behind"] - network.rows["hold"][hops["row"]], np.full(network.queues.size, np.inf)
    np.minimum.at(least, hops["queue"], early)
    spread = (early - least[hops["queue"]]).max(initial=0.0)
    typical = (network.rows["message"] / network.rows["line"] + network.rows["latency"]).sum() / max(
        network.wire.size, 1
    )
    if spread <= np.clip(typical / 10, *UNEVEN_DELAYS):
        return []
    return [
        Note(
            "uneven-delays",
            f"Flows that share a queue come to it over delays that differ by {format_time(spread)}. The ode engine "
            "cannot keep them so far apart, which can move their times by several such delays; "
            "check with packet.",
        )
    ]


def _races(problem: Problem, network: Network, tasks: AnyArray) -> list[Note]:
    """A brief flow can be through before a higher priority that starts with it arrives. In fluid it never is."""
    rows = network.rows
    priority = np.array([tc.spec.priority for tc in problem.classes])[problem.tc]
    start, trip = tasks["start"][rows["task"]], rows["round_trip"]
    taken = (tasks["finish"] - tasks["duration"])[rows["task"]] - start
    raced = np.zeros(rows.size, bool)
    for level in np.unique(priority)[:-1]:
        rivals = np.sort(start[priority > level])
        raced |= (priority == level) & (rivals.searchsorted(start - trip) < rivals.searchsorted(start + trip))
    raced &= network.wire / rows["line"] < trip
    if (taken - 2 * trip)[raced].sum() <= RACE_SHARE * taken.sum():
        return []
    return [
        Note(
            "priority-race",
            "Brief flows start together with flows of a higher priority. As packets they may get through first, "
            "while in fluid they wait; check with the packet engine.",
        )
    ]


def _drops(problem: Problem, network: Network) -> list[Note]:
    rows, queues = network.rows, network.queues
    if queues["drops"] @ ~np.array([ports.trims for ports in problem.ports])[queues["tc"]] < 1:
        return []
    link = problem.fabric.link_name(queues["link"][queues["drops"].argmax()])
    line = f"About {queues['drops'].sum():,.0f} packets were dropped, most of them on {link}."
    lost = np.bincount(problem.tc, rows["dropped"]) / np.maximum(np.bincount(problem.tc, rows["sent"]), 1)
    if lost.max() > HEAVY_LOSS:
        line += (
            f" That is {lost.max():.1%} of their class. Fluid spreads losses evenly and only estimates timeouts, "
            "so the times can be far off: check with the packet engine."
        )
    else:
        line += " If that was not meant, turn PFC on or give the switches more buffer."
    return [Note("drops", line)]


def _starved_link(problem: Problem, network: Network) -> list[Note]:
    """A port that resumes with less than a pause loop's bytes runs dry before more arrive."""
    queues, gates = network.queues, network.gates
    loop = (
        2 * problem.fabric.delay[queues["link"]] * queues["capacity"] + PAUSE_LOOP_PACKETS * queues["packet"]
    )
    pool = np.where(gates["alpha"] > 0, network.switches["pool"][gates["head"]], 0.0)
    level = gates["level"] + pool * gates["alpha"] / (1 + gates["alpha"])
    starved = np.flatnonzero(
        (queues["paused"] > 0) & (level < loop) & (gates["loop"] == 0) & np.isfinite(gates["reserve"])
    )
    if not starved.size:
        return []
    first = starved[0]
    return [
        Note(
            "starved-link",
            f"The link {problem.fabric.link_name(queues['link'][first])} is paused at about "
            f"{format_size(level[first])}, but has {format_size(loop[first])} in flight. It may stand idle after "
            f"each pause, which a step of {format_time(network.step)} cannot follow. Set ode.step to "
            f"{format_time(loop[first] / queues['capacity'][first] / 4)}, or use packet.",
        )
    ]
