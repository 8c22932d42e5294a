"""The builder through which items add their tasks to a workload."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowmodel.arrays import AnyArray, IntArray, offsets
from flowmodel.errors import ScenarioError, under
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.servers.pxn import relays
from flowmodel.limits import require_memory
from flowmodel.notes import CUSTOM, Note, Subject, as_note
from flowmodel.parameters import Calibrated, Parameter
from flowmodel.seeds import derive, generator, mix
from flowmodel.transport.classes import ResolvedClass
from flowmodel.transport.presets import PRESETS
from flowmodel.transport.software import Software
from flowmodel.transport.transport import Transport
from flowmodel.workload.graph import (
    AllPairs,
    Dependence,
    Findings,
    FlowNames,
    Operation,
    Outcome,
    PinnedPaths,
    Portion,
    Streams,
    Without,
    Workload,
)
from flowmodel.workload.hosts import Host, Hosts, select_hosts
from flowmodel.workload.placement import take

BYTES_PER_TASK = 900
"""Peak memory per flow over a whole run, rounded up from that of a million Poisson flows."""
BYTES_PER_STREAM = 300
MIXED = "An item on servers of several kinds computes at the pace of the slowest GPU, and within the least memory."
_TASK_DEFAULTS = {
    **{"size": 0.0, "duration": 0.0, "start": 0.0, "src": -1, "dst": -1},
    **{"steps": 1.0, "message": 0.0, "weight": 1.0, "tc": 0, "background": False, "operation": -1},
    **{"paths_from": -1, "rest": 0.0},
}
_STREAM_DEFAULTS = {"task": 0, "src": 0, "dst": 0, "share": 1.0, "key": np.uint64(0), "tree": -1, "via": -1}


class GrowingColumns:
    """Columns that grow by blocks of rows."""

    def __init__(self, **defaults: Any) -> None:
        self._defaults = {name: np.asarray(value) for name, value in defaults.items()}
        self._blocks: list[tuple[int, dict[str, Any]]] = []
        self.n_rows = 0

    def add(self, count: int, **columns: Any) -> IntArray:
        self._blocks.append((count, columns))
        self.n_rows += count
        return np.arange(self.n_rows - count, self.n_rows)

    def fill(self, first: int, **columns: Any) -> None:
        """Give more columns to the rows that were added from ``first`` on."""
        stop = self.n_rows
        for count, block in reversed(self._blocks):
            if stop <= first:
                return
            block.update(columns)
            stop -= count

    def columns(self) -> dict[str, AnyArray]:
        whole = {name: np.full(self.n_rows, default) for name, default in self._defaults.items()}
        first = 0
        for count, columns in self._blocks:
            for name, values in columns.items():
                whole[name][first : first + count] = values
            first += count
        return whole


@dataclass
class Draft:
    """A workload under construction, shared by all of its items."""

    fabric: Fabric
    classes: tuple[ResolvedClass, ...]
    seed: int
    groups: Mapping[str, IntArray]
    software: Software = field(default_factory=lambda: Software(kind="none"))
    calibrated: Mapping[str, Calibrated] = field(default_factory=dict)
    """By name, the parameters that a calibration has measured anew."""
    racks: Callable[[], Mapping[str, IntArray]] = dict
    """The endpoints of each rack of the floor plan, worked out when first asked for."""
    dependences: list[Dependence] = field(default_factory=list)
    tasks: GrowingColumns = field(default_factory=lambda: GrowingColumns(**_TASK_DEFAULTS))
    streams: GrowingColumns = field(default_factory=lambda: GrowingColumns(**_STREAM_DEFAULTS))
    stand_ins: GrowingColumns = field(default_factory=lambda: GrowingColumns(**_STREAM_DEFAULTS))
    edges: list[tuple[IntArray, IntArray]] = field(default_factory=list)
    all_pairs: list[AllPairs] = field(default_factory=list)
    pinned: list[tuple[IntArray, IntArray, IntArray]] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    flow_names: list[FlowNames] = field(default_factory=list)
    assumptions: dict[Note, None] = field(default_factory=dict)
    warnings: dict[Note, None] = field(default_factory=dict)

    def order(self, before: ArrayLike, after: ArrayLike) -> None:
        first, second = np.broadcast_arrays(np.asarray(before, np.int64), np.asarray(after, np.int64))
        self.edges.append((first.ravel(), second.ravel()))

    def dependencies(self) -> list[IntArray]:
        return _joined(self.edges, 2)

    def finish(self) -> Workload:
        before, after = self.dependencies()
        pinned, lengths, links = _joined(self.pinned, 3)
        return Workload(
            **self.tasks.columns(),
            before=before,
            after=after,
            streams=Streams(**self.streams.columns()),
            stand_ins=Streams(**self.stand_ins.columns()),
            all_pairs=tuple(self.all_pairs),
            pinned=PinnedPaths(pinned, offsets(lengths), links),
            operations=tuple(self.operations),
            classes=self.classes,
            flow_names=tuple(self.flow_names),
            dependences=tuple(self.dependences),
            assumptions=tuple(self.assumptions),
            warnings=tuple(self.warnings),
        )


def _joined(blocks: list[Any], width: int) -> list[IntArray]:
    return [np.concatenate([np.empty(0, np.int64), *(block[i] for block in blocks)]) for i in range(width)]


def _flat(*values: ArrayLike) -> list[AnyArray]:
    return [array.ravel() for array in np.broadcast_arrays(*values)]


class Plan:
    """What one run of one item sees: its hosts, its random numbers, and ways to add tasks.

    Every method that adds tasks broadcasts its arguments together and returns the tasks' numbers, flat.
    """

    def __init__(
        self, draft: Draft, hosts: IntArray, identity: str, name: str, job: str, operation: int
    ) -> None:
        self.draft, self.fabric, self.tc = draft, draft.fabric.seen_from(hosts), 0
        self._selected = hosts[:0]
        self.hosts = hosts
        """The endpoints of the job, in rank order."""
        self.name, self.job, self.identity = name, job, identity
        self.rng = generator(draft.seed, "workload", identity)
        """The same in every repeat of an item, so that a repeat sends the same traffic."""
        self.report: Callable[[Outcome], Findings] | None = None
        """Set it to add the item's own figures to the result."""
        self.goodput: Callable[[Outcome, Without], Findings] | None = None
        """Set it to add figures that take further runs, with cables gone."""
        self.gpus = hosts[:0]
        """Those that it has occupied."""
        self.claims: IntArray | None = None
        """For each endpoint, how many other jobs may want it at the same time."""
        self.subject = ""
        """Set it to what the item computes, such as its model, if a calibration on another would say less of it."""
        self.from_zero = False
        """Whether this run is known to begin at time 0."""
        self._communicators: IntArray | None = None
        self._operation, self._salt, self._n_keys = operation, derive(draft.seed, "keys", identity), 0

    @property
    def transport(self) -> Transport:
        """That of the item's traffic class."""
        return self.draft.classes[self.tc].transport

    @property
    def is_first_run(self) -> bool:
        """Whether this is no later repeat, of the item or of a job around it."""
        return not re.search(r"\[[1-9][0-9]*\]", self.name)

    @contextmanager
    def communicators(self, groups: IntArray) -> Iterator[None]:
        """What is added inside this block is sent by the library, within each row of ``groups``."""
        self._communicators = groups if self.draft.software.kind == "nccl" else None
        try:
            yield
        finally:
            self._communicators = None

    @property
    def _uses_pxn(self) -> bool:
        """It needs GPUDirect RDMA. Any ``forwarding`` but ``auto`` takes the choice from the library."""
        servers = self.fabric.servers
        if servers is None or self._communicators is None or not self.draft.software.pxn:
            return False
        nic = servers.spec.nic
        is_direct = nic.gpudirect and (nic.offload or not PRESETS[self.transport.kind].on_host)
        return is_direct and servers.spec.forwarding == "auto"

    def via(self, src: IntArray, dst: IntArray) -> IntArray | int:
        """``Streams.via`` for streams that are added now."""
        if self._communicators is None:
            return -1
        servers = self.fabric.servers
        return relays(servers, self._communicators, src, dst) if servers and self._uses_pxn else src

    def occupy(self, gpus: IntArray) -> None:
        """Note that the item runs on these GPUs. Jobs that compute on the same ones take turns."""
        self.gpus = np.union1d(self.gpus, gpus) if self.gpus.size else gpus.ravel()

    def select(self, chosen: Hosts | None, key: str, spans: Sequence[int] = ()) -> IntArray:
        """The endpoints that the item's field ``key`` chooses; the job's by default.

        A count takes free GPUs, and keeps groups of ``spans`` within their scale-up domains.
        """
        with under(key):
            hosts = select_hosts(chosen, self.fabric, self.hosts, self.draft.groups)
        hosts = (
            take(self.fabric, self.hosts, chosen, spans, self.claims) if isinstance(chosen, int) else hosts
        )
        self.runs_on(hosts)
        return hosts

    def runs_on(self, hosts: IntArray, *, apart: bool = False) -> None:
        """Make ``fabric`` have servers of these endpoints' kind, or of the slowest that the item has so far.

        Endpoints that compute ``apart`` from the item's others do not wait for those.
        """
        if (servers := self.fabric.servers) and servers.kinds:
            self._selected = np.append(self._selected, hosts)
            self.fabric = self.draft.fabric.seen_from(self._selected)
            if len(servers.kinds_at(hosts if apart else self._selected)) > 1:
                self.assume(MIXED, code="mixed-servers")

    def host(self, chosen: Host, key: str) -> int:
        """The one endpoint that the item's field ``key`` names."""
        is_name = isinstance(chosen, str) and chosen not in self.draft.groups
        if is_name and 0 <= (node := self.fabric.nodes.get(str(chosen))) < self.fabric.n_endpoints:
            return node  # also for a Slurm node's name, which is an alias of its first endpoint
        if (hosts := self.select((chosen,), key)).size > 1:
            message = f"{chosen!r:.60} is {hosts.size:,} endpoints. Name one, such as {self.fabric.nodes.id(hosts[0])}."
            raise ScenarioError(message, key)
        return int(hosts[0])

    def assume(self, *texts: str, code: str = CUSTOM, about: Subject = "answer") -> None:
        self.draft.assumptions |= dict.fromkeys(as_note(text, code, about) for text in texts)

    def warn(self, *texts: str, code: str = CUSTOM) -> None:
        self.draft.warnings |= dict.fromkeys(as_note(text, code) for text in texts)

    def fitted(self, parameter: Parameter) -> Parameter:
        """The parameter as the scenario's calibration has it, or else as it is."""
        if (found := self.draft.calibrated.get(parameter.name)) is None:
            return parameter
        holds = not found.subjects or self.subject in found.subjects
        if found.subjects:
            other = f" That measured {' and '.join(found.subjects)}, not {self.subject}, so the range is no narrower."
            self.assume(
                f"{self.job}: compute is calibrated by {found.fitted_to}.{other * (not holds)}",
                code="calibrated",
                about="compute",
            )
        moved = replace(parameter, value=found.value, fitted_to=found.fitted_to)
        return replace(moved, spread=found.spread, spread_above=None) if holds else moved

    def depends(
        self, parameter: Parameter, tasks: ArrayLike, share: ArrayLike = 1.0, *, of: Portion = "time"
    ) -> None:
        """Declare that ``share`` of these tasks' time is in proportion to a parameter, so that they get a range.

        A negative share is in inverse proportion, as time is to an efficiency.
        """
        numbers, shares = _flat(np.asarray(tasks, np.int64), np.asarray(share, float))
        self.draft.dependences.append(Dependence(self.fitted(parameter), numbers, shares, of, self.subject))

    def require(self, tasks: float, streams: float = 0) -> None:
        """Refuse now if this many more tasks and folded streams would not fit in memory."""
        tasks, streams = tasks + self.draft.tasks.n_rows, streams + self.draft.streams.n_rows
        needed = tasks * (BYTES_PER_TASK - BYTES_PER_STREAM) + max(tasks, streams) * BYTES_PER_STREAM
        require_memory(needed, f"a workload of {max(tasks, streams):,.0f} flows and steps")

    def order(self, before: ArrayLike, after: ArrayLike) -> None:
        """Make each task of ``after`` wait for the matching one of ``before``."""
        self.draft.order(before, after)

    def delays(self, duration: ArrayLike, start: ArrayLike = 0.0) -> IntArray:
        """Tasks that only take time. One of no duration joins dependencies."""
        durations, starts = _flat(duration, start)
        return self._tasks(durations.size, duration=durations, start=starts)

    def flows(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        size: ArrayLike,
        *,
        start: ArrayLike = 0.0,
        duration: ArrayLike = 0.0,
        connection: ArrayLike | None = None,
    ) -> IntArray:
        """Flows of ``size`` bytes. Those of one pair with the same ``connection`` hash to the same path.

        ``start`` counts from the item's beginning, and ``duration`` is overhead added after the last byte arrives.
        """
        a, b, sizes, starts, durations, ids = _flat(
            src, dst, size, start, duration, 0 if connection is None else connection
        )
        tasks = self._tasks(a.size, src=a, dst=b, size=sizes, message=sizes, start=starts, duration=durations)
        keys = mix(self._salt, self._fresh(a.size)) if connection is None else mix(self._salt, ids, a, b)
        self.draft.streams.add(a.size, task=tasks, src=a, dst=b, key=keys, via=self.via(a, b))
        return tasks

    def background(self, src: ArrayLike, dst: ArrayLike, rate: ArrayLike) -> IntArray:
        """Constant load in bytes per second, for the whole run. It is routed like flows and served first."""
        if not self.from_zero:
            raise ScenarioError(
                "background load lasts for the whole run. Leave out 'after', 'start' and 'repeat'."
            )
        a, b, rates = _flat(src, dst, rate)
        tasks = self._tasks(a.size, src=a, dst=b, size=rates, message=rates, background=np.True_)
        self.draft.streams.add(a.size, task=tasks, src=a, dst=b, key=mix(self._salt, self._fresh(a.size)))
        return tasks

    def folded(
        self,
        size: ArrayLike,
        *,
        weight: ArrayLike,
        message: ArrayLike,
        steps: ArrayLike = 1.0,
        duration: ArrayLike = 0.0,
    ) -> IntArray:
        """Tasks whose streams move in lockstep, each as one row of the route matrix.

        Give them streams with ``streams`` or ``all_pairs``. A ``weight`` of one over the streams' share
        makes each stream compete as one flow. ``Workload`` explains the other arguments.
        """
        names = ("size", "weight", "message", "steps", "duration")
        columns = dict(zip(names, _flat(size, weight, message, steps, duration), strict=True))
        return self._tasks(columns["size"].size, **columns)

    def repeats(self, paths_from: ArrayLike, size: ArrayLike, start: ArrayLike = 0.0) -> IntArray:
        """Tasks that send ``size`` more over the paths of the folded tasks ``paths_from``, which are routed only once.

        They pay no latency. Those of one task share its window, so order them one after another.
        """
        originals, sizes, starts = _flat(paths_from, size, start)
        return self._tasks(sizes.size, paths_from=originals, size=sizes, start=starts)

    def streams(
        self,
        task: ArrayLike,
        src: ArrayLike,
        dst: ArrayLike,
        share: ArrayLike,
        *,
        connection: ArrayLike = 0,
        tree: ArrayLike = -1,
        stand_in: bool = False,
    ) -> None:
        """Streams of folded tasks, each with ``share`` bytes per byte of its task.

        Streams with the same ``tree`` (0 or more) are a multicast or an in-switch reduction: they hash
        alike, and a link that several of them cross carries one copy. The engines whose switches only forward
        use the task's ``stand_in`` streams in their place.
        """
        tasks, a, b, shares, ids, trees = _flat(task, src, dst, share, connection, tree)
        self.require(0, a.size)
        keys = np.where(trees < 0, mix(self._salt, ids, a, b), mix(self._salt, ids, trees))
        table = self.draft.stand_ins if stand_in else self.draft.streams
        table.add(a.size, task=tasks, src=a, dst=b, share=shares, key=keys, tree=trees, via=self.via(a, b))

    def all_pairs(self, task: int, members: IntArray, share: float) -> None:
        """A stream of a folded task between every two members, each way, without listing them."""
        self.draft.all_pairs.append(AllPairs(int(task), members, share, self._salt, self._uses_pxn))

    def pin(self, flows: IntArray, lengths: IntArray, links: IntArray) -> None:
        """Give flows, in rising order, their own paths. ``links`` holds the paths one after another."""
        self.draft.pinned.append((flows, lengths, links))

    def name_flows(self, flows: IntArray, ids: AnyArray) -> None:
        """Give the flows of one call to ``flows`` the ids that results show."""
        self.draft.flow_names.append(FlowNames(int(flows[0]), ids))

    def _tasks(self, count: int, **columns: Any) -> IntArray:
        self.require(count)
        waits = np.zeros(0) if self.from_zero else columns.pop("start", np.zeros(0))
        tasks = self.draft.tasks.add(count, operation=self._operation, tc=self.tc, **columns)
        if (late := np.flatnonzero(waits)).size:
            self.order(self.draft.tasks.add(late.size, duration=waits[late]), tasks[late])
        return tasks

    def _fresh(self, count: int) -> IntArray:
        self._n_keys += count
        return np.arange(self._n_keys - count, self._n_keys)
