"""The queues of a run that needs them: integrated whole while the counted work fits the budget, and else sampled."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.engines.auto.cores import Cores
from flowmodel.engines.auto.neighbours import DEPTH, Neighbours
from flowmodel.engines.auto.risk import Baseline
from flowmodel.engines.auto.sample import Draw, Sample, draws, sample_of
from flowmodel.engines.auto.settings import AutoSettings
from flowmodel.engines.flow import simulate as flow
from flowmodel.engines.interface import LinkTotals, Progress, QueueCost, Timeline
from flowmodel.engines.ode import simulate as ode
from flowmodel.engines.ode.stepping import OutOfWork
from flowmodel.engines.ode.work import WORK_PER_SECOND, expected_work, likely_step, task_hops
from flowmodel.errors import SolverError, UnreachableError
from flowmodel.notes import Note
from flowmodel.problem.problem import Problem
from flowmodel.routing.hops import LoopError
from flowmodel.workload.steps import packets_needed
from flowmodel.workload.timing import times_of

OVERRUN = 3.0
"""Queues make a run longer than its estimate. It is given up at this many times the work that it was allowed."""
CHEAP = 0.25
"""Packets are truer than fluid, so they are taken whenever they need no more than this part of the budget."""
SETUP_PACKETS = 10
"""Laying a stream out on a link costs as much as sending so many packets over it."""
PACKET_HOP_WORK = 3.5
"""What a packet and its ACK cost on one link, in the ode engine's units of work."""
SPREAD_HOP_WORK = 7.0
"""The same if packets choose among next hops, which also spreads them over far more memory."""
BLOCKED = Note(
    "sampled-blocking",
    "Traffic with no congestion control blocks other flows here. A sample gives the makespan, but those flows' times "
    "can be off by half. For those, raise 'budget' until the run is integrated whole.",
    "budget",
)


def with_queues(base: Baseline, settings: AutoSettings, progress: Progress) -> Timeline:
    work = settings.budget * WORK_PER_SECOND
    try:
        return _whole(base, settings, work, progress) or _sampled(base, settings, work, progress)
    except LoopError:
        reason = "a flow's paths lead back to a switch that it has passed"
    return replace(base.timeline, queue_cost=QueueCost("not modelled", reason))


def _whole(base: Baseline, settings: AutoSettings, work: float, progress: Progress) -> Timeline | None:
    """By packets if they are cheap, or cheaper, or if fluid says that it may be wrong and they can be afforded."""
    problem, before = base.problem, base.timeline
    if (problem.workload.paths_from >= 0).any():
        return None
    as_fluid = expected_work(problem, settings.ode.step, before.start, before.finish)
    fits = packets_needed(problem.workload) <= settings.packet.max_packets
    as_packets, timeline, engine = packet_work(problem) if fits else np.inf, None, "ode"
    if as_fluid <= min(work, as_packets) and as_packets > CHEAP * work:
        try:
            timeline = ode.simulate(problem, settings.ode, progress, OVERRUN * work)
        except OutOfWork:
            pass
        except SolverError:
            if as_packets > work:
                raise
    if as_packets <= work and (timeline is None or len(timeline.warnings) > len(problem.queue_warnings)):
        from flowmodel.engines.packet import simulate as packet

        timeline, engine = packet.simulate(problem, settings.packet, progress), "packet"
    if timeline is None:
        return None
    delay = (timeline.finish - timeline.start - base.time) * problem.crosses_network
    cost = QueueCost("integrated whole", engine, before.finish.max(), delay)
    return replace(timeline, limiter=before.limiter, hidden=before.hidden, queue_cost=cost)


def packet_work(problem: Problem) -> float:
    """The work of moving every packet, or infinity if the packet engine will not do."""
    if problem.failures or not all(tc.transport.congestion.has_part("packet") for tc in problem.classes):
        return np.inf
    if problem.fabric.loss is not None:  # one draw of rare timeouts says little, and fluid gives their mean
        return np.inf
    routes, workload = problem.loads, problem.workload
    message = np.maximum(workload.message[routes.task], 1)
    packets = np.ceil(message / workload.by_transport(routes.task, lambda transport: transport.payload))
    on_links = routes.matrix @ (routes.links_per_column > 0) * routes.size / message * packets
    per_hop = PACKET_HOP_WORK if problem.policy.widest.hashes else SPREAD_HOP_WORK
    return per_hop * float(on_links.sum() + SETUP_PACKETS * task_hops(problem, lumped=False).sum())


def _sampled(base: Baseline, settings: AutoSettings, work: float, progress: Progress) -> Timeline:
    problem, before = base.problem, base.timeline
    bounds = [0.0, *(time for time, _ in problem.failures if time < before.finish.max()), np.inf]
    periods: list[list[tuple[Sample, FloatArray]]] = [[] for _ in bounds[1:]]
    each_period = work / len(periods)
    cores = Cores(settings.ode, work, max(each_period, WORK_PER_SECOND), progress)
    for draw, runs in cores.integrate(_draws(base, settings, each_period, len(periods))):
        sample = sample_of(draw, runs)
        periods[draw.period].append((sample, sample.delay / draw.neighbours.base.time[sample.tasks]))
    delay, latest = np.zeros((2, base.time.size))
    for period, since, until in zip(periods, bounds, bounds[1:], strict=False):
        for sample, relative in period:
            latest[sample.tasks] = relative
        delay += latest * (before.finish.clip(since, until) - before.start.clip(since, until))
    found = [sample for period in periods for sample, _ in period]

    start, finish = times_of(problem.workload, base.time + delay)
    if (before.link_bytes > problem.fabric.capacity * finish.max()).any():  # no link can have been that quick
        delay = np.maximum(delay, 0)
        start, finish = times_of(problem.workload, base.time + delay)
    main = max(found, key=lambda sample: sample.delay.sum())
    n_streams = sum(sample.piece.depth.size for sample in found)
    notes, totals = [sample.timeline for sample in found], _totals(found)
    return replace(
        before,
        start=start,
        finish=finish,
        traces=main.timeline.traces,
        totals=totals,
        pause_causes=main.timeline.pause_causes,
        assumptions=(
            *dict.fromkeys(note for each in (before, *notes) for note in each.assumptions),
            _note(main),
        ),
        warnings=(
            *dict.fromkeys(note for each in (before, *notes) for note in each.warnings),
            *[BLOCKED] * bool((base.longest > base.time).any() and (totals.paused_s > 0).any()),
        ),
        queue_cost=QueueCost("sampled", "ode", before.finish.max(), delay, n_streams),
    )


def _note(main: Sample) -> Note:
    length = f", shortened to {main.piece.scale:.2g} of its length" * (main.piece.scale < 1)
    return Note(
        "sampled-queues",
        "What queues add was measured on a sample, which is usually within 5% of integrating the whole; a larger "
        f"'budget' takes a larger one. Queue figures and time series are those of the sample{length}.",
        "budget",
        about="queues",
    )


def _draws(base: Baseline, settings: AutoSettings, work: float, n_periods: int) -> Iterator[Draw]:
    """Between one failure and the next the fabric stands still, so each such period has samples of its own."""
    problem = base.problem
    fabrics = [lambda: problem.fabric, *(fabric for _, fabric in problem.failures)]
    for period, fabric in enumerate(fabrics[:n_periods]):
        try:
            still = replace(problem, fabric=fabric(), failures=()) if problem.failures else problem
            own = Baseline(still, flow.simulate(still, settings.tolerance)) if problem.failures else base
        except UnreachableError:  # what the failure cut off had ended, so the last period's figures stand
            continue
        step = likely_step(still, settings.ode.step, own.timeline.start, own.timeline.finish)
        yield from draws(Neighbours(own), work, step, period)


def _totals(found: list[Sample]) -> LinkTotals:
    """Those of the pieces at the links' real size, and NaN for the links that no target crossed."""
    parts, seen = [], np.zeros(found[0].piece.problem.fabric.n_links, bool)
    for piece, timeline, *_ in found:
        hops, share, own = piece.problem.streams.data, piece.problem.share, np.zeros(seen.size, bool)
        own[hops.link[(piece.depth < DEPTH).repeat(np.diff(hops.starts))]] = True
        stand_in = piece.problem.streams.stand_in
        own, share = own[stand_in], np.broadcast_to(share, own.size)[stand_in]
        assert timeline.totals
        queue, paused, marks, drops = (own * each for each in timeline.totals)
        parts.append(LinkTotals(queue / share, paused, marks / share, drops / share))
        seen |= own
    return LinkTotals(*(np.where(seen, each, np.nan) for each in reduce(LinkTotals.then, parts)))
