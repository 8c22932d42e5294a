"""From a ``jobs`` item to what became of each job."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray
from flowmodel.engines.interface import Progress, Timeline
from flowmodel.errors import ScenarioError, under
from flowmodel.fabric.graph import Fabric
from flowmodel.items.jobs import Jobs
from flowmodel.jobs.arrivals import submissions
from flowmodel.jobs.pace import Job, Paces
from flowmodel.jobs.pool import Pool, Request
from flowmodel.jobs.scheduler import Scheduler, Usage
from flowmodel.jobs.step import BUILT_APART, Steps
from flowmodel.jobs.tolls import Tolls
from flowmodel.notes import Note, Notes
from flowmodel.problem.problem import Problem
from flowmodel.results.ranges.retime import Ranges
from flowmodel.results.ranges.time_range import Effect
from flowmodel.results.run import Run
from flowmodel.wording import count, listed
from flowmodel.workload.hosts import Hosts, select_groups, select_hosts
from flowmodel.workload.item import Item
from flowmodel.workload.submission import Submission


class Cluster(NamedTuple):
    """What the queue needs of a scenario."""

    idle: Problem
    """The fabric, its routing and its failures, with no traffic."""
    problem_of: Callable[[Sequence[Item]], Problem]
    with_queues: Callable[[Problem], Timeline] | None
    """The default engine, unless queues are to be left out."""
    groups: Mapping[str, Hosts]
    tolerance: float | None
    budget: float


@dataclass(frozen=True, eq=False)
class Replay:
    jobs: list[Job]
    """In the order of their submission."""
    effects: list[tuple[Effect, ...]]
    """For each job, what makes its time uncertain."""
    usage: list[Usage]
    pool: Pool
    link_bytes: FloatArray
    link_peak: FloatArray
    notes: Notes
    paces: dict[str, int]
    """How many times the pace of some neighbours was found in each way."""


class _Kind(NamedTuple):
    """What like jobs have in common, from a step on the best GPUs of the empty cluster."""

    request: Request
    compute_s: float = 1.0
    ideal_s: float = 1.0
    effects: tuple[Effect, ...] = ()
    notes: Notes = Notes()


def replay(item: Jobs, cluster: Cluster, progress: Progress) -> Replay:
    """Errors about the item have keys within it."""
    idle = cluster.idle
    usable, drained = _usable(item, idle.fabric, cluster.groups)
    pool = Pool(idle.fabric, usable, item.allocator, item.block)
    given = submissions(item, pool, idle.seed)
    steps = Steps(cluster.problem_of, cluster.tolerance, idle.fabric, len(given.jobs) > BUILT_APART)
    known: dict[tuple[int, int], _Kind] = {}
    for each in given.jobs:
        if (key := (id(each.training), each.gpus)) not in known:
            known[key] = _kind(each, pool, steps)
    kinds = [known[id(each.training), each.gpus] for each in given.jobs]
    jobs = list(map(_job, given.jobs, kinds))
    tolls = Tolls(steps, cluster.with_queues)
    paces = Paces(steps, tolls, idle.seed, cluster.budget, len(jobs))
    scheduler = Scheduler(jobs, [kind.request for kind in kinds], pool, paces, item.backfill, idle.seed)
    usage = scheduler.run(idle.failures, progress)
    effects = [
        tuple(effect for effect in kind.effects if each.steps or effect.cause != "compute")
        for each, kind in zip(given.jobs, kinds, strict=True)
    ]
    assumed, warned = (_once_each([kind.notes[which] for kind in kinds]) for which in (0, 1))
    notes = Notes(
        [*given.assumptions, *drained, *_method(paces, tolls), *assumed],
        [*given.warnings, *_cautions(jobs, paces), *warned],
    )
    ways = {"paces_run_together": paces.followed, "paces_averaged": paces.averaged}
    return Replay(jobs, effects, usage, pool, paces.link_bytes, paces.link_peak, notes, ways)


def _usable(item: Jobs, fabric: Fabric, groups: Mapping[str, Hosts]) -> tuple[BoolArray, list[Note]]:
    """The GPUs that jobs may have. A scheduler drains a host that a failure has cut off."""
    everyone, named, servers = np.arange(fabric.n_ranks), select_groups(groups, fabric), fabric.servers
    with under("hosts"):
        usable = np.isin(everyone, select_hosts(item.hosts, fabric, everyone, named))
    host = servers.host_of(everyone) if servers else everyone
    is_cut_off = (fabric.line_rate[everyone] == 0) & bool(fabric.network.n_links)
    if servers and servers.spec.failover:
        is_cut_off &= np.bincount(host, ~is_cut_off)[host] == 0
    down = usable & np.isin(host, host[is_cut_off])
    if not (usable & ~down).any():
        raise ScenarioError("no host that the queue may use is on the network. Give other hosts.", "hosts")
    names = list(dict.fromkeys(map(fabric.host_name, everyone[down])))
    text = f"No job is placed on the {count(len(names), 'host')} with a NIC cut off: {listed(names, 8)}."
    return usable & ~down, [Note("drained-hosts", text, "failures")] * bool(names)


def _kind(job: Submission, pool: Pool, steps: Steps) -> _Kind:
    request = pool.request(job)
    if not job.training:
        return _Kind(request)
    step = steps.of(job, pool.best(request))
    parts = step.workload, step.routes
    notes = Notes(
        [note for part in parts for note in part.assumptions],
        [note for part in parts for note in part.warnings],
    )
    run = Run(steps.fabric, step.workload, step.routes, step.base.timeline)
    return _Kind(request, *step.baselines, Ranges(run, None).makespan().effects, notes)


def _job(given: Submission, kind: _Kind) -> Job:
    seconds = given.duration or 0.0
    if not given.training:
        return Job(given, 1.0, seconds, seconds)
    steps = given.steps or seconds / kind.compute_s
    return Job(given, steps, steps * kind.compute_s, steps * kind.ideal_s)


def _once_each(of_jobs: Sequence[Iterable[Note]]) -> list[Note]:
    """The first note with each code. One that others say in their own words tells how many jobs it is about."""
    jobs = Counter(code for notes in of_jobs for code in {(note.code, note.place) for note in notes})
    first: dict[tuple[str, str | None], tuple[Note, ...]] = {}
    differs = set()
    for notes in {id(notes): notes for notes in of_jobs}.values():
        for code in dict.fromkeys((note.code, note.place) for note in notes):
            own = tuple(note for note in notes if (note.code, note.place) == code)
            if first.setdefault(code, own) != own:
                differs.add(code)
    return [
        note.but(text=f"{note} There is such a note for {count(jobs[code], 'job')}.")
        if code in differs
        else note
        for code, notes in first.items()
        for note in notes
    ]


def _method(paces: Paces, tolls: Tolls) -> Iterator[Note]:
    if paces.averaged:
        text = (
            "The pace of some jobs that share links was averaged over their phases, which suits totals better than "
            "single jobs. A larger 'budget' runs more of them together."
        )
        yield Note("averaged-paces", text, "budget")
    if tolls.unmodelled:
        yield Note("no-queues", f"Queues add nothing here, because {tolls.unmodelled}.")
    if tolls.samples:
        text = "What queues add was measured on a few steps, and like transfers pay the same."
        yield Note("sampled-queues", text, "budget", about="queues")


def _cautions(jobs: Sequence[Job], paces: Paces) -> Iterator[Note]:
    if late := [job.given.id for job in jobs if job.finish - job.start > (job.given.limit or np.inf)]:
        text = (
            f"{count(len(late), 'job')} ran past the time limit, and the model stops none: {listed(late, 8)}. "
            "Raise their limits, or the real jobs would be killed."
        )
        yield Note("over-limit", text)
    if paces.averaged_unfairly:
        text = (
            "Where the pace of neighbours was averaged, they shared links by max-min, whatever their 'class' and "
            "the 'allocation'. Raise 'budget' until none is averaged."
        )
        yield Note("averaged-fairly", text, "budget")
