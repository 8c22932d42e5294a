"""The pace of jobs that share links, averaged over where each may be in its step.

A job's transfers that would run side by side on an idle fabric are one *burst*, and bursts that load the same links
alike have one *pattern*. A burst meets its neighbours in each of some drawn states, gets its max-min share of each
link, and goes at the pace of the worst. The step is then timed again with its bursts that much longer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import BoolArray, FloatArray, IntArray, offsets
from flowmodel.compiler import compiled
from flowmodel.engines.auto.risk import SAME_RATE
from flowmodel.jobs.step import Step, shared_columns

STATES = 64
"""The states of its neighbours that a burst meets."""
FEW_JOBS, SWEEPS = 8, 2
"""A slowed job sends for longer, which slows the others more. Among few jobs this is followed round so many times.
Among more, one job changes little, and once from the last answer is enough."""
SAME_STRETCH = 0.02
"""A step is not timed again while what its bursts lose stays within this share of what they lost when it last was."""
DIGITS = 9
"""Times and loads that agree to so many digits are the same."""


@dataclass(eq=False)
class Traffic:
    """What a job's step puts on the links between switches. The entries of each pattern lie together."""

    step: Step
    pattern: IntArray
    """Each task's; -1 if it stays off those links."""
    owner: IntArray
    """Each entry's pattern."""
    column: IntArray
    loads: FloatArray
    """For each entry, the burst's share of the column and its number of flows there. Then the same with the job's
    other bursts that run beside it."""
    sending: BoolArray
    """States by patterns: those that run at some instants at which any does."""
    duty: float
    """The part of the step in which any runs."""
    draw: FloatArray
    """The job sends in the states whose draw is below its duty."""
    stretch: FloatArray
    """How many times as long each pattern took when it was last worked out. Likewise the step's ``time``."""
    time: float

    @classmethod
    def of(cls, step: Step, rng: np.random.Generator) -> Self | None:
        """None for a job that no other can meet."""
        routes, columns = step.routes, np.flatnonzero(shared_columns(step.problem))
        matrix = routes.matrix[:, columns]
        rows = np.flatnonzero((np.diff(matrix.indptr) > 0) & (step.drain[routes.task] > 0))
        if not rows.size:
            return None
        used, task = np.unique(matrix.indices), routes.task[rows]
        matrix, columns, burst = matrix[rows][:, used], columns[used], _bursts(step, task)

        def total(per_row: FloatArray) -> csr_array:
            return csr_array((per_row[rows], (burst, np.arange(rows.size)))) @ matrix

        sent, (start, drain) = total(routes.size), np.zeros((2, burst.max() + 1))
        np.maximum.at(start, burst, step.base.timeline.start[task])
        np.maximum.at(drain, burst, step.drain[task])
        shape = (sent @ rng.random(columns.size) / sent.sum(axis=1)).round(DIGITS)
        longest = np.argsort(-drain, kind="stable")
        _, chosen, kind = np.unique(shape[longest], return_index=True, return_inverse=True)
        chosen, kind = longest[chosen], kind[np.argsort(longest)]
        use = sent[chosen].toarray() / drain[chosen, None] / routes.capacity[columns]
        flows = total(routes.weight)[chosen].toarray()
        end, of_kind = start + drain, np.eye(chosen.size)[kind]
        overlap = np.minimum(end[chosen, None], end) - np.maximum(start[chosen, None], start)
        beside = overlap.clip(0) / drain[chosen, None] @ of_kind
        owner, at = np.nonzero(use)
        loads = np.column_stack(
            [each[owner, at] for each in (use, flows, (beside @ use).clip(0, 1), beside @ flows)]
        )
        instants, busy = _instants(start, end, rng)
        sending = ((start <= instants[:, None]) & (instants[:, None] < end)) @ of_kind > 0
        pattern = np.full(step.workload.n_tasks, -1)
        pattern[task] = kind[burst]
        duty, draw = busy / step.base.timeline.finish.max(), _spread(rng)
        return cls(
            step, pattern, owner, columns[at], loads, sending, duty, draw, np.ones(chosen.size), step.time
        )

    def peak(self) -> tuple[IntArray, FloatArray]:
        """Its columns, and the most that it uses of each."""
        columns, which = np.unique(self.column, return_inverse=True)
        most = np.zeros(columns.size)
        np.maximum.at(most, which, self.loads[:, 2])
        return columns, most


def _bursts(step: Step, tasks: IntArray) -> IntArray:
    """A number for each task, shared by those that begin and end together if all are sent at line rate."""
    line_rate = step.problem.fabric.network.capacity.max()
    seconds = np.where(step.crosses, step.workload.size / line_rate, step.base.time)
    finish = step.finishes(seconds)
    times = ((finish + 1j * seconds)[tasks] / finish.max()).round(DIGITS)
    return np.unique(times, return_inverse=True)[1]


def _spread(rng: np.random.Generator) -> FloatArray:
    """Numbers evenly spread between 0 and 1, in random order."""
    return (rng.permutation(STATES) + rng.random()) / STATES


def _instants(start: FloatArray, end: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, float]:
    """Instants evenly spread over the time that these intervals cover, and the length of that time."""
    order = np.argsort(start)
    reached = np.maximum.accumulate(end[order])
    begin = np.maximum(start[order], np.append(0, reached[:-1]))
    covered = np.append(0, np.cumsum((reached - begin).clip(0)))
    wanted = _spread(rng) * covered[-1]
    at = np.searchsorted(covered, wanted, side="right") - 1
    return begin[at] + wanted - covered[at], float(covered[-1])


def average_paces(jobs: Sequence[Traffic], tolls: Sequence[float], crowded: BoolArray) -> None:
    """Set each job's ``stretch`` and ``time``. Only the ``crowded`` columns can be overloaded."""
    firsts = offsets(np.array([job.stretch.size for job in jobs]))
    kept = [crowded[job.column] for job in jobs]
    owner = np.concatenate(
        [first + job.owner[own] for job, first, own in zip(jobs, firsts, kept, strict=False)]
    )
    column = np.concatenate([job.column[own] for job, own in zip(jobs, kept, strict=True)])
    loads = np.concatenate([job.loads[own] for job, own in zip(jobs, kept, strict=True)])
    starts = offsets(np.bincount(owner, minlength=firsts[-1]))
    # A burst finds its neighbours as they would be without its own job, which causes its part of their delay.
    felt = 1 - 1 / (len(jobs) - 1)
    for _ in range(SWEEPS if 2 < len(jobs) <= FEW_JOBS else 1):
        sending = np.hstack([_sending(job, felt) for job in jobs])
        stretch = stretches(firsts, starts, column, loads, sending, crowded.size)
        mean, slowed = stretch.mean(axis=0), stretch > 1 + SAME_RATE
        time_slowed, chance = (stretch * slowed).mean(axis=0), slowed.mean(axis=0)
        for job, toll, first, stop in zip(jobs, tolls, firsts, firsts[1:], strict=False):
            if (abs(mean[first:stop] - job.stretch) <= SAME_STRETCH * (job.stretch - 1)).all():
                continue
            step, job.stretch = job.step, mean[first:stop]
            added = np.append(job.stretch - 1 + toll * time_slowed[first:stop], 0)[job.pattern]
            replaced = np.append(chance[first:stop], 0)[job.pattern]
            job.time = step.length(step.seconds + step.drain * added - step.queue_delay * replaced)


def _sending(job: Traffic, felt: float) -> FloatArray:
    """States by patterns: the part of its full rate at which each sends."""
    stretch = 1 + felt * (job.stretch - 1)
    longer = (job.sending * stretch).max(axis=1).mean()
    duty = job.duty * longer / (1 + felt * (job.time / job.step.time - 1))
    return job.sending * (job.draw < duty)[:, None] / stretch


@compiled
def stretches(
    firsts: IntArray,
    starts: IntArray,
    column: IntArray,
    loads: FloatArray,
    sending: FloatArray,
    n_columns: int,
) -> FloatArray:
    """States by patterns: how many times as long a burst takes beside what the other jobs send.

    Job ``j`` has the patterns from ``firsts[j]`` on, and pattern ``p`` the entries from ``starts[p]`` on. On each
    column a job gets its flows' share, or what the others leave if that is more.
    """
    stretch = np.ones(sending.shape)
    for state in range(sending.shape[0]):
        use, flows = np.zeros(n_columns), np.zeros(n_columns)
        _load(use, flows, starts, column, loads, sending[state], 0, firsts[-1], 1.0)
        for job in range(firsts.size - 1):
            _load(use, flows, starts, column, loads, sending[state], firsts[job], firsts[job + 1], -1.0)
            for pattern in range(firsts[job], firsts[job + 1]):
                worst = 1.0
                for at in range(starts[pattern], starts[pattern + 1]):
                    wanted, own, spare = loads[at, 2], loads[at, 3], 1 - use[column[at]]
                    if wanted > worst * spare:
                        worst = max(worst, wanted / max(own / (own + flows[column[at]]), spare))
                stretch[state, pattern] = worst
            _load(use, flows, starts, column, loads, sending[state], firsts[job], firsts[job + 1], 1.0)
    return stretch


@compiled
def _load(
    use: FloatArray,
    flows: FloatArray,
    starts: IntArray,
    column: IntArray,
    loads: FloatArray,
    rate: FloatArray,
    first: int,
    stop: int,
    sign: float,
) -> None:
    for pattern in range(first, stop):
        if rate[pattern] > 0:
            for at in range(starts[pattern], starts[pattern + 1]):
                use[column[at]] += sign * rate[pattern] * loads[at, 0]
                flows[column[at]] += sign * loads[at, 1]
