"""The workload as arrays: tasks, what they move, and what they wait for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from flowmodel.arrays import AnyArray, BoolArray, FloatArray, IntArray, KeyArray, group
from flowmodel.notes import Note
from flowmodel.parameters import Parameter
from flowmodel.transport.classes import ResolvedClass
from flowmodel.transport.transport import Transport


class Streams(NamedTuple):
    """What tasks send from one endpoint to another. A flow has one stream, and a folded task many."""

    task: IntArray
    src: IntArray
    dst: IntArray
    share: FloatArray
    """The stream's bytes per byte of its task."""
    key: KeyArray
    """What switches hash. Streams of one connection have the same key and so the same path."""
    tree: IntArray
    """Streams of a task with the same tree (0 or more) put one copy on a link that they share."""
    via: IntArray
    """For a connection of NCCL's, the GPU by whose NIC it leaves, on every port of that NIC. Otherwise -1."""

    def take(self, chosen: AnyArray) -> "Streams":
        """The streams that a mask or a list of numbers chooses."""
        if chosen.dtype == bool and chosen.all():
            return self
        return Streams(*(column[chosen] for column in self))


class AllPairs(NamedTuple):
    """A stream between every two of ``members``, each way, without a list of them."""

    task: int
    members: IntArray
    share: float
    salt: int
    """From which the streams' keys derive."""
    pxn: bool = False
    """Whether the members are a communicator of NCCL's, which sends on each receiver's rail."""


class PinnedPaths(NamedTuple):
    """Task ``task[i]`` crosses ``links[starts[i]:starts[i + 1]]``."""

    task: IntArray
    starts: IntArray
    links: IntArray


Portion = Literal["time", "duration", "sending"]
"""All of a task's time, its ``duration``, or the time for which it sends bytes."""


class Dependence(NamedTuple):
    """``share[i]`` of a portion of the time of ``tasks[i]`` is in proportion to a parameter; inversely if negative."""

    parameter: Parameter
    tasks: IntArray
    share: FloatArray
    of: Portion
    subject: str = ""
    """That of the plan which declared it."""


class Outcome(Protocol):
    """What an operation may read of a finished run, to work out its own figures."""

    @property
    def start(self) -> FloatArray: ...

    @property
    def finish(self) -> FloatArray: ...

    @property
    def payload(self) -> FloatArray: ...

    def path_to(self, task: int) -> IntArray:
        """The chain of tasks that ends with this one, in which each waited for the one before."""

    def tier_bytes(self, tasks: IntArray) -> dict[str, float]:
        """The wire bytes that these tasks put on each tier of links."""

    def tightest(self, tasks: IntArray) -> tuple[float, str]:
        """The seconds that the busiest link or other resource needs for these tasks' bytes, and its tier."""

    def latency(self, tasks: IntArray) -> FloatArray:
        """The part of each task's time that no bandwidth could shorten."""


@dataclass(frozen=True)
class Findings:
    """An operation's own results."""

    figures: Mapping[str, Any] = field(default_factory=dict)
    """JSON data for the summary. Numbers and words also become columns of the operations table."""
    lines: Sequence[str] = ()
    """Sentences for the printed summary."""
    warnings: Sequence[Note] = ()
    depends: Mapping[str, Mapping[Parameter, float]] = field(default_factory=dict)
    """The figures that are times and get a range. Each has the share of it that is in proportion to each
    parameter, or is empty if it varies as the operation's whole time does."""
    reasons: Sequence[str] = ()
    """Those of the ``lines`` that explain the run's answer, and so are printed beside it."""


Without = Callable[[IntArray], Outcome]
"""Runs the scenario again, with these cables gone."""


@dataclass(frozen=True)
class Operation:
    """One run of one item of the scenario."""

    name: str
    kind: str
    job: str
    """The name of the outermost item that holds it, or its own."""
    tasks: range
    report: Callable[[Outcome], Findings] | None = None
    goodput: Callable[[Outcome, Without], Findings] | None = None
    """What a long run would come to, with failures."""


class FlowNames(NamedTuple):
    """The ids that a flow list gave to the tasks from ``first`` on."""

    first: int
    ids: AnyArray


@dataclass(frozen=True, eq=False)
class Workload:
    """Tasks in a dependency graph.

    A task begins at the later of its ``start`` and the end of all that it waits for. It sends ``size``
    bytes over its streams, if it has any, and ends ``duration`` after they have arrived.
    """

    size: FloatArray
    duration: FloatArray
    start: FloatArray
    src: IntArray
    """A flow's sender; -1 for a delay or a folded task. Likewise ``dst``."""
    dst: IntArray
    steps: FloatArray
    """How many path latencies, one after another, the task pays: 1 for a flow."""
    message: FloatArray
    """The bytes of each message on the wire: a flow's size, or the chunk that a folded task sends."""
    rest: FloatArray
    """The compute that really lies between two of its messages, and whose time other tasks account for. A
    congestion control recovers in it."""
    weight: FloatArray
    """The task's rate when a lone flow beside it gets 1."""
    tc: IntArray
    """Each task's index into ``classes``."""
    background: BoolArray
    """Whether the task is a constant load, which never ends. Its ``size`` is then a second's worth."""
    operation: IntArray
    """Each task's index into ``operations``; -1 for a gate that only passes dependencies on."""
    paths_from: IntArray
    """The folded task whose streams and paths this one uses, having none of its own; otherwise -1."""
    before: IntArray
    """Task ``after[e]`` waits for task ``before[e]``."""
    after: IntArray
    streams: Streams
    stand_ins: Streams
    """For a task that counts on switches to reduce, plain streams that put the same loads on the links."""
    all_pairs: tuple[AllPairs, ...]
    pinned: PinnedPaths
    operations: tuple[Operation, ...]
    classes: tuple[ResolvedClass, ...]
    """The traffic classes, the default first."""
    flow_names: tuple[FlowNames, ...] = ()
    dependences: tuple[Dependence, ...] = ()
    """How the tasks' times depend on fitted parameters."""
    assumptions: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()

    @property
    def n_tasks(self) -> int:
        return self.size.size

    @cached_property
    def is_flow(self) -> BoolArray:
        return self.src >= 0

    @property
    def is_only_demands(self) -> bool:
        """Whether it is nothing but a constant load, and so has no time to give."""
        return bool(self.background.any() and not (self.copies.any() or self.duration.any()))

    @cached_property
    def rounds(self) -> IntArray:
        """How many messages each of a task's streams sends, one after another."""
        return np.maximum(np.rint(self.steps), 1).astype(np.int64)

    def task_columns(self, tasks: IntArray) -> dict[str, Any]:
        """The fields that have a value for each task, with the values of these."""
        names = (field.name for field in fields(self) if field.name not in ("before", "after"))
        return {
            name: values[tasks] for name in names if isinstance(values := getattr(self, name), np.ndarray)
        }

    def by_transport(self, tasks: IntArray, figure: Callable[[Transport], ArrayLike]) -> FloatArray:
        """``figure`` of each task's own transport. It gives a number, or one for each of ``tasks``."""
        values = np.empty(tasks.size)
        for index, tc in enumerate(self.classes):
            np.copyto(values, np.asarray(figure(tc.transport), float), where=self.tc[tasks] == index)
        return values

    @cached_property
    def classes_in_use(self) -> IntArray:
        """The classes that carry data; the default if none does."""
        used = np.flatnonzero(np.bincount(self.tc[self.copies > 0]))
        return used if used.size else np.zeros(1, int)

    @cached_property
    def copies(self) -> FloatArray:
        """The bytes that each task's streams deliver per byte of its size: 1 for a flow."""
        streams = self.streams
        total = np.bincount(streams.task, streams.share * (streams.src != streams.dst), self.n_tasks).astype(
            float
        )
        for pairs in self.all_pairs:
            total[pairs.task] += pairs.share * pairs.members.size * (pairs.members.size - 1)
        return np.where(self.paths_from < 0, total, total[self.paths_from]) * ~self.background

    @cached_property
    def children(self) -> tuple[IntArray, IntArray]:
        """``(starts, tasks)``: ``tasks[starts[t]:starts[t + 1]]`` wait for task ``t``."""
        starts, order = group(self.before, self.n_tasks)
        return starts, self.after[order]

    @cached_property
    def n_waits(self) -> IntArray:
        """How many tasks each one waits for."""
        return np.bincount(self.after, minlength=self.n_tasks)

    @cached_property
    def operation_bounds(self) -> IntArray:
        """Each operation's first task and the one after its last, in turn."""
        return np.array([(op.tasks.start, op.tasks.stop) for op in self.operations]).ravel()
