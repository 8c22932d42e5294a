"""One step of a job on its GPUs, with the fabric to itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.engines.auto.risk import Baseline
from flowmodel.engines.flow.simulate import simulate, simulate_routes
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.problem.problem import Problem
from flowmodel.results.run import Run
from flowmodel.seeds import derive, mix
from flowmodel.workload.graph import Streams, Workload
from flowmodel.workload.item import Item
from flowmodel.workload.placement import domain_of
from flowmodel.workload.submission import Submission
from flowmodel.workload.timing import times_of

BUILT_APART = 50
"""In a queue of more jobs than this, a job's tasks are copied from those of a like job, and hash differently."""
MOST_KEPT = 256
"""The workloads that are kept to be copied."""
UNBLOCKED = 1e6
"""Links between switches that are so many times as fast hold nothing back."""


class Step:
    """The tasks of a step, and their times under max-min rates."""

    def __init__(self, problem: Problem, tolerance: float | None) -> None:
        self.problem, self.workload, self.routes = problem, problem.workload, problem.routes
        self.base = Baseline(problem, simulate(problem, tolerance))
        self.crosses: BoolArray = problem.crosses_network
        self.queue_delay: FloatArray = np.zeros(self.workload.n_tasks)
        """What queues add to each task. It is set before ``seconds`` is first read."""

    @cached_property
    def drain(self) -> FloatArray:
        """The time for which each task sends over the network."""
        return np.maximum(self.base.time - self.base.waits, 0) * self.crosses

    @cached_property
    def seconds(self) -> FloatArray:
        return self.base.time + self.queue_delay

    @cached_property
    def time(self) -> float:
        return self.length(self.seconds)

    def finishes(self, seconds: FloatArray) -> FloatArray:
        """When each task ends, if it takes so many seconds."""
        return times_of(self.workload, seconds)[1]

    def length(self, seconds: FloatArray) -> float:
        return float(self.finishes(seconds).max())

    def left_at(self, part: float) -> FloatArray:
        """The share of each task that remains once this part of the step has passed."""
        return share_left(self.finishes(self.seconds), self.seconds, part * self.time)

    @cached_property
    def baselines(self) -> tuple[float, float]:
        """The step if the network took no time, and if its switches never held anything back."""
        routes, capacity = self.routes, self.routes.capacity.copy()
        capacity[shared_columns(self.problem)] *= UNBLOCKED
        free = self.length(self.base.time * ~self.crosses)
        if not self.crosses.any():
            return free, free
        unblocked = replace(routes, capacity=capacity, overlap=None)
        return free, float(
            simulate_routes(self.workload, unblocked, self.problem.objective, None).finish.max()
        )


def share_left(finish: FloatArray, seconds: FloatArray, now: float) -> FloatArray:
    return np.divide(finish - now, seconds, out=(finish > now).astype(float), where=seconds > 0).clip(0, 1)


def shared_columns(problem: Problem) -> BoolArray:
    """Whether each column joins two switches. The other links are those of hosts, which no two senders share."""
    network, routes = problem.fabric.network, problem.routes
    columns = routes.column[: network.n_links][network.between_switches]
    return np.bincount(columns, minlength=routes.capacity.size) > 0


@dataclass
class Steps:
    """Makes the steps of jobs. ``problem_of`` gives the problem of some items on the cluster."""

    problem_of: Callable[[Sequence[Item]], Problem]
    tolerance: float | None
    fabric: Fabric
    """As the failures so far have left it."""
    copies: bool
    lumps: bool = True

    def __post_init__(self) -> None:
        self._built: dict[object, tuple[Problem, IntArray]] = {}

    def together(self, placed: Sequence[tuple[Submission, IntArray, int]]) -> Problem:
        """These jobs on their GPUs, each for so many steps."""
        items = [
            job.training.model_copy(update={"name": job.id, "ranks": tuple(gpus.tolist()), "repeat": count})
            for job, gpus, count in placed
            if job.training
        ]
        return replace(self.problem_of(items), fabric=self.fabric, failures=())

    def of(self, job: Submission, gpus: IntArray) -> Step:
        try:
            step = self._step(self._problem(job, gpus))
            return self._at_mean_pace(step) if job.training and job.training.jitter else step
        except ScenarioError as error:
            is_own = error.key[:1] in ((), ("workload",))
            key = ("training",) * bool(job.key) + error.key[2:]
            raise job.error(error.message.replace("ranks: ", "gpus: "), *key) if is_own else error from None

    def differs_by_gpus(self, job: Submission) -> bool:
        """Whether the job's compute depends on which GPUs it gets."""
        is_mixed = bool(self.fabric.servers and self.fabric.servers.kinds)
        return is_mixed or bool(job.training and (job.training.stragglers or job.training.jitter))

    def _step(self, problem: Problem) -> Step:
        return Step(
            problem if self.lumps else problem.knowing(routes=problem.route(lump=False)), self.tolerance
        )

    def _problem(self, job: Submission, gpus: IntArray) -> Problem:
        assert job.training
        servers = self.fabric.servers
        if (
            not self.copies
            or job.training.jitter
            or job.training.stragglers
            or (servers and not servers.is_even)
        ):
            return self.together([(job, gpus, 1)])
        homes, home = np.unique(domain_of(self.fabric, gpus), return_inverse=True)
        layout = (
            (home, servers.place_of(gpus), servers.sizes[homes], servers.kind[homes]) if servers else (home,)
        )
        key = (id(job.training), *(part.tobytes() for part in layout))
        if key not in self._built:
            if len(self._built) == MOST_KEPT:
                del self._built[next(iter(self._built))]
            self._built[key] = self.together([(job, gpus, 1)]), homes
        self._built[key] = problem, old = self._built.pop(key)
        shift = np.zeros(self.fabric.n_endpoints, int)
        shift[old] = servers.first[homes] - servers.first[old] if servers else homes - old
        everyone = np.arange(self.fabric.n_endpoints)
        to = everyone + shift[domain_of(self.fabric, everyone)]
        workload = _moved(problem.workload, to, derive(problem.seed, "keys", job.id))
        return replace(problem, fabric=self.fabric, workload=workload)

    def _at_mean_pace(self, step: Step) -> Step:
        """A step has one draw of the jitter. This scales its compute to the mean of many."""
        workload = step.workload
        (findings,) = Run(self.fabric, workload, step.routes, step.base.timeline).findings.values()
        scale = findings.figures["step_time_mean_s"] / findings.figures["step_time_s"]
        duration = workload.duration * np.where(workload.copies > 0, 1, scale)
        return self._step(replace(step.problem, workload=replace(workload, duration=duration)))


def _moved(workload: Workload, to: IntArray, salt: int) -> Workload:
    """The same tasks on other GPUs, over connections of their own."""
    to = np.append(to, -1)

    def streams(old: Streams) -> Streams:
        return old._replace(src=to[old.src], dst=to[old.dst], via=to[old.via], key=mix(old.key, salt))

    moved = replace(
        workload,
        **{"src": to[workload.src], "dst": to[workload.dst]},  # type: ignore[arg-type]
        streams=streams(workload.streams),
        stand_ins=streams(workload.stand_ins),
        all_pairs=tuple(
            pairs._replace(members=to[pairs.members], salt=pairs.salt ^ salt) for pairs in workload.all_pairs
        ),
    )
    vars(moved).update(children=workload.children, n_waits=workload.n_waits)
    return moved
