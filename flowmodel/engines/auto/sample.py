"""What queues add to each task of a run that is too large to integrate, from pieces of it.

Tasks are sorted into strata by what decides their delay. A piece integrates some of each stratum, drawn at random,
with their neighbours. Every other task takes the relative delay of one that was drawn from its stratum.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, IntArray, occurrence
from flowmodel.engines.auto.neighbours import DEPTH, Choice, Neighbours, Reach
from flowmodel.engines.auto.piece import LEAST_ROUNDS, Piece, cut
from flowmodel.engines.interface import Timeline
from flowmodel.seeds import generator

SHORT, LENGTH_RATIO = 16e-3, 8
"""Tasks of up to so many seconds share a piece, and so do longer ones that are within this ratio of each other."""
TRIES = (
    *((window, True, np.inf, np.inf) for window in (16 * SHORT, 4 * SHORT)),
    *((window, True, np.inf, 24) for window in (SHORT, SHORT / 2)),
    *((window, False, np.inf, 8) for window in (SHORT, SHORT / 2)),
    *((SHORT / 2, False, most, 4) for most in (256, 64, 16)),
    *((SHORT / 4, False, most, 1) for most in (16, 4)),
)
"""The ways to cut a piece, best first: the seconds to which its longest task is shortened, the other fields of
``Reach``, and the targets or, for a piece that is not wide, the ports that must fit."""
LEAST_HOPS = 2500
"""A piece may have about so many hops whatever the budget, since a smaller one would say nothing."""
FOLDED_WORTH = 12
"""A stream on the fullest link of a task of many tells as much as so many flows drawn at random."""
STREAMS_PER_TASK = 4
"""A task of many streams is measured by at least so many of them: those on its fullest links."""
MOST_CANDIDATES = 200_000
"""The streams among which a piece's targets are ranked."""
SHORTER = 0.25
"""A shortened piece is run again at this part of its length, which tells the start-up loss from the steady one."""
MEMORY = 0.075
"""Seconds after which a control has forgotten a cut: DCQCN climbs by half of the line rate in this time."""


class Integrated(NamedTuple):
    piece: Piece
    timeline: Timeline
    arrival: FloatArray
    """Each stream's last."""


class Sample(NamedTuple):
    """One piece, and what it says of the tasks that it stands for."""

    piece: Piece
    timeline: Timeline
    tasks: IntArray
    delay: FloatArray


class Strata(NamedTuple):
    tasks: IntArray
    """In the order in which they are drawn."""
    stratum: IntArray
    features: FloatArray
    """Those of each stratum."""


class Draw(NamedTuple):
    """The streams that were chosen to stand for some tasks."""

    neighbours: Neighbours
    strata: Strata
    choice: Choice
    period: int
    """The number of failures that have struck before."""

    def pieces(self) -> Iterator[Piece]:
        """One piece and, if that is shortened, a shorter one."""
        scale = self.choice.reach.scale
        return (cut(self.neighbours, self.choice, scale * part) for part in (1.0, SHORTER)[: 1 + (scale < 1)])


def groups_by_length(neighbours: Neighbours) -> list[IntArray]:
    """The tasks that cross the network, in groups that can be shortened alike."""
    tasks = neighbours.tasks
    length = np.ceil(np.log(np.maximum(neighbours.base.time[tasks] / SHORT, 1)) / np.log(LENGTH_RATIO))
    known = np.unique(length[np.isin(tasks, neighbours.routed.task)])
    nearest = np.abs(length[:, None] - known).argmin(axis=1)
    return [tasks[nearest == each] for each in range(known.size)]


def draws(neighbours: Neighbours, work: float, step: float, period: int) -> Iterator[Draw]:
    """They share ``work`` by what they are expected to take, so that none depends on the run of another."""
    groups = groups_by_length(neighbours)
    for number, tasks in enumerate(groups):
        strata, allowed = _strata(neighbours, tasks), work / (len(groups) - number)
        choice = choose(neighbours, strata.tasks, allowed, step)
        work -= min(choice.work * (1 + SHORTER * (choice.reach.scale < 1)), allowed)
        yield Draw(neighbours, strata, choice, period)


def choose(neighbours: Neighbours, tasks: IntArray, work: float, step: float) -> Choice:
    """The piece for some tasks, which are in the order in which they are drawn."""
    (targets, fullest), longest = _targets(neighbours, tasks), neighbours.base.longest[tasks].max()
    work = max(work, LEAST_HOPS * min(longest, SHORT / 4) / step)
    worth = np.minimum(neighbours.counts[neighbours.routed.task[targets]], FOLDED_WORTH)
    for window, is_wide, most, enough in TRIES:
        reach = Reach(float(min(window / longest, 1.0)), is_wide, float(most))
        choice = neighbours.gather(targets, fullest, work / (1 + SHORTER * (reach.scale < 1)), step, reach)
        count = worth[: choice.n_targets].sum() if is_wide else choice.ports.size
        if choice.n_targets == targets.size or count >= enough:
            return choice
    return neighbours.gather(targets[:1], fullest[:1], np.inf, step, reach)


def _drawn(neighbours: Neighbours, choice: Choice) -> BoolArray:
    """The tasks whose time the piece tells: those with targets, and those with all their streams next to one."""
    base, task, n_tasks = neighbours.base, neighbours.routed.task, neighbours.workload.n_tasks
    is_inner = np.bincount(task, choice.depth >= DEPTH, n_tasks) == 0
    is_uncut = (choice.kept["start"] <= base.timeline.start) & (choice.kept["end"] >= base.timeline.finish)
    return (is_inner | (np.bincount(task, choice.depth == 0, n_tasks) > 0)) & is_uncut


def sample_of(draw: Draw, runs: list[Integrated]) -> Sample:
    neighbours, strata, choice, _ = draw
    base, tasks, stratum = neighbours.base, strata.tasks, strata.stratum
    time = base.time[tasks]
    drawn, scale = np.flatnonzero(_drawn(neighbours, choice)[tasks]), choice.reach.scale

    def measure(piece: Piece, timeline: Timeline, arrival: FloatArray) -> FloatArray:
        inner, workload, last = piece.depth < DEPTH, piece.problem.workload, np.zeros(base.time.size)
        np.maximum.at(last, piece.problem.streams.task[inner], arrival[inner])
        own = tasks[drawn]
        taken = last[own] + (workload.duration / workload.rounds)[own] - timeline.start[own]
        return np.maximum(taken, piece.least[own]) - piece.expected[own]

    delay = measure(*runs[0])
    workload = neighbours.workload
    # Only a flow with all its rivals around it can be seen to gain at their expense.
    may_gain = choice.reach.is_wide & (neighbours.counts[tasks] == 1) & (workload.rounds[tasks] == 1)
    if scale < 1:
        own, shorter = tasks[drawn], measure(*runs[1])
        part = time[drawn] / np.bincount(stratum[drawn], time[drawn])[stratum[drawn]]
        mean, earlier = (
            np.bincount(stratum[drawn], each)[stratum[drawn]] * part for each in (delay, shorter)
        )
        memory = workload.by_transport(own, lambda each: np.inf if each.congestion.kind == "none" else MEMORY)
        widening = _widening(delay - mean, shorter - earlier, scale, np.minimum(memory / time[drawn], 1))
        growth = _growth(mean, earlier, scale, workload.rounds[own] > LEAST_ROUNDS)
        delay = mean * growth + (delay - mean) * (widening if choice.reach.is_wide else 1)
    if not choice.reach.is_wide:  # gains are dropped below, so the losses that they offset go too
        net, lost = (np.bincount(stratum[drawn], each)[stratum[drawn]] for each in (delay, delay.clip(0)))
        delay = np.divide(delay * net.clip(0), lost, out=np.zeros(drawn.size), where=lost > 0)
    donor = _donors(strata, drawn)
    # A delay is part start-up and part steady, so that of an unlike task is not taken in full proportion.
    longer = (time / time[drawn][donor]) ** np.where(stratum == stratum[drawn][donor], 1, 0.5)
    least = np.where(
        may_gain,
        base.least[tasks],
        np.maximum(base.least, base.time - choice.reach.is_wide * base.waits)[tasks],
    )
    imputed = np.maximum(delay[donor] * longer, np.minimum(least - time, 0))
    return Sample(runs[0].piece, runs[0].timeline, tasks, imputed)


def _growth(mean: FloatArray, earlier: FloatArray, scale: float, repeats: BoolArray) -> FloatArray:
    """By how much a stratum's mean delay grows to full length, given that at ``scale`` and at ``SHORTER`` times that.

    A task that ``repeats`` its rounds loses a start-up and then the same in each, so its delay grows along a line. A
    long message's grows as a power of its length, since its control goes on settling. What short messages gain from
    passing a buffer first in first out, long ones do not.
    """
    ratio = np.divide(mean, earlier, out=np.full(mean.size, np.inf), where=mean * earlier > 0).clip(
        1, 1 / SHORTER
    )
    linear = 1 + (1 - 1 / ratio) * (1 / scale - 1) / (1 - SHORTER)
    return np.where(repeats, linear, np.where(mean > 0, scale ** (np.log(ratio) / np.log(SHORTER)), 1))


def _widening(spread: FloatArray, earlier: FloatArray, scale: float, remembered: FloatArray) -> FloatArray:
    """The same for each task's departure from that mean. It grows with the root of the length if it is chance, and
    in proportion if the unfairness lasts, which it can for the ``remembered`` part of the task."""
    now, was = np.abs(spread).sum(), np.abs(earlier).sum()
    power = np.clip(np.log(was / now) / np.log(SHORTER), 0.5, 1) if now and was else 0.5
    return scale**-power * remembered ** (power - 0.5)


def _strata(neighbours: Neighbours, tasks: IntArray) -> Strata:
    base, workload = neighbours.base, neighbours.workload
    time, is_warm = base.time[tasks], np.zeros(workload.n_tasks)
    is_warm[neighbours.routed.task[neighbours.graph.streams["earlier"] >= 0]] = 1
    is_warm[base.problem.workload.paths_from >= 0] = 1
    misplaced = base.largest_on_way(neighbours.misplaced)[tasks]
    features = np.column_stack([
        8 * workload.tc[tasks],
        4 * (base.exposure[tasks] > 1),
        np.log2(base.exposure[tasks]) / 1.5,
        np.log2(base.per_task(base.overload)[tasks]) * 3,
        np.log2(misplaced) * 2,
        np.log2(time / base.alone[tasks]) * 2,
        np.log2(base.alone[tasks]),
        np.log2(workload.rounds[tasks]) / 2,
        np.log2(neighbours.counts[tasks]),
        2 * is_warm[tasks],
    ]).round()  # fmt: skip
    shuffled = generator(base.problem.seed, "strata").permutation(tasks.size)
    tasks, time, features, misplaced = (each[shuffled] for each in (tasks, time, features, misplaced))
    key = features @ generator(0, "features").random(features.shape[1])
    _, example, stratum = np.unique(key, return_index=True, return_inverse=True)
    # A stratum gets draws for its part of the mean, and for the chance that its tasks are the last to end.
    longest = np.zeros(example.size)
    np.maximum.at(longest, stratum, time * misplaced)
    weight = (np.sqrt(np.bincount(stratum, time) / time.sum()) + (longest / longest.max()) ** 4 / 2)[stratum]
    order = np.argsort((occurrence(stratum) + 0.5) / weight, kind="stable")
    return Strata(tasks[order], stratum[order], features[example])


def _targets(neighbours: Neighbours, tasks: IntArray) -> tuple[IntArray, IntArray]:
    """The streams of these tasks: a few of each task in turn, those on the fullest ports first, and those ports."""
    task, rank = neighbours.routed.task, np.full(neighbours.workload.n_tasks, -1)
    counts = np.bincount(task, minlength=rank.size)
    tasks = tasks[np.cumsum(counts[tasks]) - counts[tasks] < MOST_CANDIDATES]
    rank[tasks] = np.arange(tasks.size)
    streams = np.flatnonzero(rank[task] >= 0)
    pressure, fullest = neighbours.pressure(streams)
    order = np.lexsort((neighbours.graph.streams["draw"][streams], -pressure))
    own = rank[task[streams[order]]]
    order = order[np.lexsort((own, (own + 1) * (occurrence(own) // STREAMS_PER_TASK + 1) ** 2))]
    return streams[order], fullest[order]


def _donors(strata: Strata, drawn: IntArray) -> IntArray:
    """For each task, the place in ``drawn`` of the one whose delay it takes: itself, or each of its stratum in turn."""
    from scipy.spatial import KDTree

    order = np.argsort(strata.stratum[drawn], kind="stable")
    measured, first, count = np.unique(strata.stratum[drawn][order], return_index=True, return_counts=True)
    nearest = KDTree(strata.features[measured]).query(strata.features)[1][strata.stratum]
    donor = order[first[nearest] + occurrence(strata.stratum) % count[nearest]]
    donor[drawn] = np.arange(drawn.size)
    return donor
