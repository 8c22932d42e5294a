"""The ode engine: fluid queues that scipy integrates, under senders' controls that act once a tick."""

from functools import reduce

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.engines.common.lockstep import new_lockstep
from flowmodel.engines.interface import LinkTotals, Progress, Timeline
from flowmodel.engines.ode import lumps, recorder
from flowmodel.engines.ode.cautions import cautions
from flowmodel.engines.ode.network import Network, build
from flowmodel.engines.ode.settings import OdeSettings
from flowmodel.engines.ode.stepping import Stepper
from flowmodel.engines.ode.work import WORK_PER_SECOND, expected_work
from flowmodel.errors import TooLargeError
from flowmodel.notes import Note
from flowmodel.problem.problem import Problem
from flowmodel.units import format_time

HOUR = 3600.0


def simulate(
    problem: Problem, settings: OdeSettings, progress: Progress, most_work: float = np.inf
) -> Timeline:
    """Run the problem to its end. Past ``most_work``, raise ``OutOfWork``."""
    return timeline(integrate(problem, settings, progress, most_work))


def check_affordable(problem: Problem, settings: OdeSettings, budget: float) -> None:
    """Refuse a run that would take more than an hour, and more than a ``budget`` of so many seconds."""
    times = problem.pilot.times(problem.workload, problem.loads)
    seconds = expected_work(problem, settings.step, *times) / WORK_PER_SECOND
    if seconds > max(HOUR, budget):
        raise TooLargeError(
            f"the ode engine would take about {seconds / HOUR:,.1f} hours for this run. Leave out 'engine' to "
            "integrate a sample of it, send less, or allow the time with 'budget'.",
            "engine",
        )


def first_stepper(problem: Problem, settings: OdeSettings) -> Stepper:
    """The run at its start."""
    problem.check_parts("ode")
    problem = problem.lumped()
    network, streams, fabric = build(problem, settings.step), problem.streams, problem.fabric
    lead = np.full(problem.workload.n_tasks, np.inf)  # a task that sends nothing is settled at once
    np.minimum.at(lead, streams.task, network.rows["leeway"])
    lockstep = new_lockstep(problem.workload, streams, network.rounds, lead)
    load = _link_bytes(network, network.wire, fabric.n_links) / np.where(
        fabric.alive, fabric.capacity * streams.width, np.inf
    )
    return Stepper(problem, network, lockstep, recorder.watched(network, load), settings.tolerance, 0.0)


def integrate(problem: Problem, settings: OdeSettings, progress: Progress, most_work: float) -> list[Stepper]:
    """The finished run: a stepper for the fabric as it begins, and one for each failure that strikes in time."""
    parts = [first := first_stepper(problem, settings)]
    problem, lockstep, tasks = first.problem, first.starts.lockstep, first.starts.lockstep.schedule.tasks
    for number, time in enumerate([*(time for time, _ in problem.failures), np.inf]):
        if parts[-1].run(progress, time, most_work - sum(part.work for part in parts[:-1])):
            break
        unfinished = ~tasks["begun"] | (tasks["unfinished"] > 0)
        later = problem.after_failure(number, unfinished, hop_by_hop=True)
        rebuilt = build(later, first.network.step)
        rebuilt.rows["stream"] = np.flatnonzero(unfinished[problem.streams.task])
        parts.append(Stepper(later, rebuilt, lockstep, first.watch, settings.tolerance, time))
        parts[-1].take_over(parts[-2])
    return parts


def timeline(parts: list[Stepper]) -> Timeline:
    problem, network, tasks = parts[0].problem, parts[0].network, parts[0].starts.lockstep.schedule.tasks
    n_links, end = problem.fabric.n_links, tasks["finish"].max()
    merged = [recorder.totals(part.network, n_links) for part in parts]
    totals = [lumps.totals(part.problem.streams, own) for part, own in zip(parts, merged, strict=True)]
    causes = sum(
        lumps.causes(part.problem, recorder.pause_causes(part.network, part.layout.archive, own.paused_s))
        for part, own in zip(parts, merged, strict=True)
    )
    link_bytes, link_peak = np.zeros((2, n_links))
    for part, own, until in zip(parts, totals, [*(part.began for part in parts[1:]), end], strict=True):
        rows, loss = part.network.rows, part.problem.fabric.loss
        is_exact = part is parts[-1] and loss is None and not own.drops.any()
        departed = part.layout.archive["departed"] if own.drops.any() or part.balancer else None
        carried = _link_bytes(
            part.network, part.network.wire if is_exact else rows["delivered"], n_links, departed
        )
        carried = lumps.shared_out(part.problem.streams, carried)
        link_bytes += carried * problem.growth + part.problem.background * (until - part.began)
        busiest = recorder.busiest(part.network, n_links)[part.problem.streams.stand_in]
        link_peak = np.maximum(link_peak, part.problem.link_use(busiest))
        if loss is not None:
            own.drops[:] += (carried * loss / rows["packet"].max(initial=1)).round()
    return Timeline(
        start=tasks["start"].copy(),
        finish=tasks["finish"].copy(),
        link_bytes=link_bytes,
        link_peak=link_peak,
        traces=lumps.traces(
            problem.streams, recorder.traces([part.recorder for part in parts], max(end, network.step))
        ),
        buffer_peak=np.max([part.grants.peak for part in parts if part.grants], 0)
        if parts[0].grants
        else None,
        totals=reduce(LinkTotals.then, totals),
        pause_causes=causes,
        assumptions=(
            *problem.queue_assumptions,
            Note(
                "ode-step",
                f"The ode engine sets rates every {format_time(network.step)} (ode.step).",
                "ode.step",
                about="method",
            ),
        ),
        warnings=(
            *problem.queue_warnings,
            *cautions(problem, network, causes, tasks),
            *(note for control in parts[0].controls for note in control.warnings),
        ),
    )


def _link_bytes(
    network: Network, wire: FloatArray, n_links: int, departed: FloatArray | None = None
) -> FloatArray:
    """The data and ACKs that each link carries.

    After drops, or with splits that move, ``departed`` says what crossed each data hop.
    """
    hops, n_data = network.hops, network.n_data_hops
    carried = hops["load"] * wire[hops["row"]]
    carried[n_data:] *= network.rows["ack_ratio"][hops["row"][n_data:]]
    if departed is not None:
        carried[:n_data] = departed * (hops["load"] / hops["share"])[:n_data]
    return np.bincount(network.queues["link"][hops["queue"]], carried, n_links).astype(float)
