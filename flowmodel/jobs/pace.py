"""The jobs that are running, and the pace of each, which is worked out again when its neighbours change."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from flowmodel.allocation.objective import MaxMin
from flowmodel.arrays import BoolArray, FloatArray, IntArray, offsets
from flowmodel.engines.auto.risk import SAME_RATE
from flowmodel.fabric.graph import Fabric
from flowmodel.jobs.average import Traffic, average_paces
from flowmodel.jobs.step import Step, Steps
from flowmodel.jobs.together import SECONDS_PER_RUN, Runner, run_together, work_of
from flowmodel.jobs.tolls import Tolls
from flowmodel.seeds import generator
from flowmodel.workload.submission import Submission

FEWEST_STEPS = 8
"""Jobs are run together only if the slowest can make this many steps, or if one of them can be run to its end."""
LOOKS = 4
"""Jobs drift against each other, so they are run together again so many times in the life of the shortest."""
SOLVER_WORK = 50
"""How many times as much work a run takes if its rates come from outside the flow kernel."""


class Course(Protocol):
    """How a job gets on, in seconds from when its pace was worked out."""

    @property
    def end(self) -> float: ...

    def left_at(self, time: float) -> float:
        """The steps that remain."""


class Steady(NamedTuple):
    left: float
    period: float

    @property
    def end(self) -> float:
        return self.left * self.period

    def left_at(self, time: float) -> float:
        return self.left - time / self.period


@dataclass(eq=False)
class Job:
    """A job's way through the cluster. The times are those of its whole run."""

    given: Submission
    steps: float
    """1 for a job without a model."""
    compute_s: float
    """If the network took no time."""
    ideal_s: float
    """On its best GPUs, in a fabric that never blocks."""
    alone_s: float = 0.0
    """On its own GPUs, with the fabric to itself."""
    gpus: IntArray = field(default_factory=lambda: np.empty(0, int))
    start: float = np.inf
    finish: float = np.inf
    """As its present pace predicts, until it has ended."""


@dataclass(eq=False)
class _Running:
    job: Job
    course: Course
    since: float
    step: Step | None = None
    traffic: Traffic | None = None
    peak: tuple[IntArray, FloatArray] | None = None
    neighbours: frozenset[Job] = frozenset()
    """The jobs, itself included, with which its course was worked out."""
    expires: float = np.inf

    def left(self, now: float) -> float:
        return max(self.course.left_at(now - self.since), np.finfo(float).eps)

    def follow(self, course: Course, now: float, expires: float = np.inf) -> None:
        self.course, self.since, self.expires, self.job.finish = course, now, expires, now + course.end


class Paces:
    """``budget`` is the work, in seconds of a typical core, for running neighbours together over ``n_jobs`` jobs."""

    def __init__(self, steps: Steps, tolls: Tolls, seed: int, budget: float, n_jobs: int) -> None:
        self.steps, self.tolls, self.seed, self.budget, self._changes = steps, tolls, seed, budget, 2 * n_jobs
        self.link_bytes, self.link_peak, self._peaks = np.zeros((3, steps.fabric.n_links))
        """A link's peak is that of its jobs' bursts together, which meet sooner or later."""
        self.followed = self.averaged = 0
        """How many times the pace of some neighbours was found in each way."""
        self.averaged_unfairly = False
        """Whether jobs that do not share by plain max-min were among those averaged."""
        self._running: dict[Job, _Running] = {}
        self._is_stale = False

    @property
    def running(self) -> list[Job]:
        return list(self._running)

    @property
    def next_change(self) -> float:
        return min((min(each.job.finish, each.expires) for each in self._running.values()), default=np.inf)

    def add(self, job: Job, now: float) -> None:
        self._running[job] = running = _Running(job, Steady(job.steps, job.ideal_s / job.steps), now)
        self._changes -= 1
        if job.given.training:
            self._place(running, now)
        else:
            job.alone_s, job.finish = job.ideal_s, now + job.ideal_s

    def remove(self, job: Job) -> None:
        self._changes -= 1
        running = self._running.pop(job)
        self._is_stale |= running.traffic is not None
        self._peaks -= running.step.base.timeline.link_peak if running.step else 0

    def reroute(self, fabric: Fabric, now: float) -> None:
        self.steps.fabric = fabric
        for running in self._running.values():
            if running.step:
                self._place(running, now)

    def update(self, now: float) -> None:
        """Work out the pace of the jobs whose neighbours have changed."""
        senders = [each for each in self._running.values() if each.traffic]
        if not self._is_stale and all(each.expires > now for each in senders):
            return
        self._is_stale = False
        columns = [each.step.routes.column for each in senders if each.step]
        if self.steps.lumps and not all(np.array_equal(columns[0], own) for own in columns[1:]):
            self.steps.lumps = False  # the policy lumps links differently from job to job
            self.reroute(self.steps.fabric, now)
        for group, crowded in _neighbourhoods(senders, self.link_bytes.size):
            members = frozenset(each.job for each in group)
            if any(each.neighbours != members or each.expires <= now for each in group):
                self._share(group, crowded, now)
                for each in group:
                    each.neighbours = members

    def _place(self, running: _Running, now: float) -> None:
        job, left = running.job, running.left(now)
        step = self.steps.of(job.given, job.gpus)
        self.tolls.charge(job.given, job.gpus, step)
        for sign, each in ((-1, running.step), (1, step)):
            if each:
                job.alone_s += sign * left * each.time
                self.link_bytes += sign * left * each.base.timeline.link_bytes
                self._peaks += sign * each.base.timeline.link_peak
        self.link_peak = np.maximum(self.link_peak, self._peaks.clip(max=1))
        if self.steps.differs_by_gpus(job.given) and not running.step:
            job.compute_s, job.ideal_s = (left * seconds for seconds in step.baselines)
        running.step, running.neighbours = step, frozenset([job])
        running.traffic = Traffic.of(step, generator(self.seed, "neighbours", job.given.id))
        running.peak = running.traffic.peak() if running.traffic else None
        running.follow(Steady(left, step.time), now)
        self._is_stale |= running.traffic is not None

    def _share(self, group: list[_Running], crowded: BoolArray, now: float) -> None:
        traffic = [each.traffic for each in group if each.traffic]
        left, steps = np.array([each.left(now) for each in group]), [each.step for each in traffic]
        if len(group) == 1:
            group[0].follow(Steady(left[0], steps[0].time), now)
            return
        members = frozenset(each.job for each in group)
        tolls = self.tolls.among([(each.job.given, each.job.gpus, each.step) for each in group if each.step])
        if (counts := self._afford(steps, left)) is not None:
            self.followed += 1
            courses, until = run_together(list(map(Runner, steps, left, counts, tolls)), self.steps.tolerance)
            expires = now + max(until, min(each.job.ideal_s for each in group) / LOOKS)
            for each, course in zip(group, courses, strict=True):
                each.follow(course, now, expires)
        elif all(each.neighbours == members for each in group):
            for each in group:  # nothing has changed, and what was measured is better than an average
                each.expires = np.inf
        else:
            self.averaged += 1
            self.averaged_unfairly |= not _share_fairly(steps)
            average_paces(traffic, tolls, crowded)
            for each, own, steps_left in zip(group, traffic, left, strict=True):
                each.follow(Steady(steps_left, own.time), now)

    def _afford(self, steps: list[Step], left: FloatArray) -> list[int] | None:
        """How many steps of each job to run, if this change's part of the budget is enough. It is then spent."""
        allowed = self.budget / (self._changes / 2 + 1) - SECONDS_PER_RUN  # many changes will need none
        if allowed <= 0:
            return None
        times, work = np.array([(step.time, work_of(step)) for step in steps]).T
        if not _share_fairly(steps):
            work = work * SOLVER_WORK
        first_end = (left * times).min()
        span = min((allowed - work.sum()) / (work / times).sum(), 2 * first_end)
        if span < min(FEWEST_STEPS * times.max(), first_end):
            return None
        counts = np.minimum(np.ceil(span / times) + 1, np.ceil(left))
        self.budget -= counts @ work + SECONDS_PER_RUN
        return counts.astype(int).tolist()


def _share_fairly(steps: list[Step]) -> bool:
    classes = {tc.name for step in steps for tc in step.problem.classes}
    return len(classes) == 1 and isinstance(steps[0].problem.allocation, MaxMin)


def _neighbourhoods(jobs: list[_Running], n_columns: int) -> Iterator[tuple[list[_Running], BoolArray]]:
    """The groups of jobs that are joined by links which they can overload together, and those links' columns."""
    if not (peaks := [each.peak for each in jobs if each.peak]):
        return
    column, use = map(np.concatenate, zip(*peaks, strict=True))
    crowded = np.bincount(column, use, n_columns) > 1 + SAME_RATE
    starts = offsets(np.array([own.size for own, _ in peaks]))
    uses = csr_array((crowded[column].astype(float), column, starts), (len(jobs), n_columns))
    uses.eliminate_zeros()
    count, labels = sparse.csgraph.connected_components(uses @ uses.T, directed=False)
    for label in range(count):
        yield [jobs[at] for at in np.flatnonzero(labels == label)], crowded
