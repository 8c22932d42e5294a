"""The problem: a fabric, a workload and their paths, the same for every engine."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array

from flowmodel.allocation.classes import ByClass
from flowmodel.allocation.objective import MaxMin, Objective
from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.errors import ScenarioError, UnreachableError
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.balancing.spec import BY_QUEUE, OWN_QUEUES
from flowmodel.mechanisms.congestion.window.steady import with_windows
from flowmodel.mechanisms.link.background import under_background
from flowmodel.mechanisms.link.credits.lanes import lanes_of
from flowmodel.mechanisms.link.credits.steady import with_credits
from flowmodel.mechanisms.link.voq.order import cell_links
from flowmodel.mechanisms.recovery.steady import with_loss
from flowmodel.notes import Note
from flowmodel.problem.matrix import Memo, build_routes, paths_of_tasks, trial_run
from flowmodel.problem.overlap import with_overlap
from flowmodel.problem.repeats import with_originals, with_repeats
from flowmodel.problem.streams import StreamTable, stream_table
from flowmodel.routing.policy import Paths, Policy, check_fit
from flowmodel.routing.routes import Routes
from flowmodel.routing.streams import Routed, route_streams
from flowmodel.transport.classes import ResolvedClass, class_ports
from flowmodel.transport.ports import Ports
from flowmodel.transport.switches import Switches
from flowmodel.units import format_time
from flowmodel.workload.graph import Workload
from flowmodel.workload.steps import listed


class Pilot(Protocol):
    """Rough runs under plain max-min, for the policies and mechanisms that follow load."""

    def times(self, workload: Workload, routes: Routes) -> tuple[FloatArray, FloatArray]:
        """Each task's start and finish."""

    def rates(self, workload: Workload, routes: Routes, steady: bool) -> FloatArray:
        """Each row's mean rate over its life or, if ``steady``, when all rows send at once."""


@dataclass(frozen=True, eq=False)
class Problem:
    """What an engine solves. Paths are worked out when first asked for, from the streams' own keys, so that
    ``routes`` and ``streams`` are two views of the same ones."""

    fabric: Fabric
    workload: Workload
    policy: Policy
    switches: Switches
    allocation: Objective
    seed: int
    pilot: Pilot
    intact: Fabric = field(kw_only=True)
    """The fabric before any failure."""
    failures: tuple[tuple[float, Callable[[], Fabric]], ...] = ()
    """For each time at which something fails during the run, what is left of the fabric."""
    memo: Memo | None = None
    faster: tuple[tuple[str, float], ...] = ()
    """Resources other than links, by name, and how many times as fast they are taken to be."""
    share: FloatArray | float = 1.0
    """In a piece of a larger problem, the part of each link, and of its buffer, that the piece's streams get."""
    lumps: bool = False
    """Whether ``streams`` takes links that always carry equal loads as one, which is exact for fluid."""

    def lumped(self) -> "Problem":
        if self.lumps or self.policy.hashes:
            return self
        known = {
            name: vars(self)[name] for name in ("_matrix", "routes", "loads", "ports") if name in vars(self)
        }
        return replace(self, lumps=True).knowing(**known)

    @cached_property
    def _matrix(self) -> Routes:
        everything, pilot = np.ones(self.workload.n_tasks, bool), partial(self.pilot.times, self.workload)
        return build_routes(self.fabric, self.workload, self.policy, everything, pilot=pilot, memo=self.memo)

    @cached_property
    def routes(self) -> Routes:
        """The route matrix, with a row for each flow's queue pair and for each folded task."""
        return self._with_mechanisms(self._matrix, np.ones(self.workload.n_tasks, bool), steady=False)

    @cached_property
    def loads(self) -> Routes:
        """The same rows without the mechanisms that ``ode`` and ``packet`` follow for themselves."""
        routes = under_background(self._matrix, self.workload)
        return with_repeats(routes, self.workload, np.ones(self.workload.n_tasks, bool))

    @cached_property
    def streams(self) -> StreamTable:
        """A row for each queue pair of every stream."""
        return self.list_streams()

    def route(self, selected: BoolArray | None = None, *, steady: bool = False, lump: bool = True) -> Routes:
        """The rows of the ``selected`` tasks, routed as if all of them ran at once.

        With ``steady`` they send for ever. Without ``lump``, every link has a column of its own.
        """
        workload = self.workload
        selected = np.ones(workload.n_tasks, bool) if selected is None else selected
        matrix = build_routes(self.fabric, workload, self.policy, with_originals(workload, selected), lump)
        return self._with_mechanisms(matrix, selected, steady)

    def _with_mechanisms(self, routes: Routes, selected: BoolArray, steady: bool) -> Routes:
        """Add every mechanism's effect on rates.

        The order matters, since each step sees the rates that those before it allow:

        1. Paths, headers and the hosts' limits make the matrix.
        2. A window limits a row by its round trip on the idle fabric, and credits limit a long cable.
        3. Background load takes its part of the links and of the hosts' limits.
        4. Loss adds bytes and waits, by the rates that are possible so far.
        5. Tasks that use another's paths copy its row, and latency that a longer drain hides is marked.
        """
        fabric, workload, policy = self.fabric, self.workload, self.policy
        routes = with_credits(with_windows(routes, workload, fabric, steady), workload, fabric, self.switches)
        routes = under_background(routes, workload)
        rates = partial(self.pilot.rates, workload, steady=steady)
        routes = with_loss(routes, fabric, workload, policy, self.seed, rates)
        return with_overlap(with_repeats(routes, workload, selected), workload, fabric).sped_up(
            dict(self.faster)
        )

    def paths(self, workload: Workload, selected: BoolArray, **options: bool) -> Routed:
        """The paths of some tasks' streams, one by one. The options are those of ``route_streams``."""
        check_fit(self.policy, self.fabric)
        trial = trial_run(self.fabric, workload, partial(self.pilot.times, workload))
        return route_streams(self.fabric, workload, self.policy, selected=selected, pilot=trial, **options)

    def task_paths(self, tasks: IntArray) -> Paths:
        """For each of these tasks, the share of its payload on each link as the run begins."""
        routed = self.paths(self.workload, np.ones(self.workload.n_tasks, bool), lump=True)
        return paths_of_tasks(self.workload, routed, tasks)

    def list_streams(self, selected: BoolArray | None = None) -> StreamTable:
        """The streams of the ``selected`` tasks."""
        workload = listed(self.workload, self.fabric, selected)
        routed = self.paths(workload, np.ones(workload.n_tasks, bool), lump=self.lumps, loop_free=True)
        return self.table_of(workload, routed, self.lumps)

    def table_of(self, workload: Workload, routed: Routed, lump: bool) -> StreamTable:
        """The table of some streams that have been routed, with what the background leaves of the hosts' limits."""
        loaded = self.loads if self.workload.background.any() else None
        return stream_table(self.fabric, workload, self.policy, routed, dict(self.faster), lump, loaded)

    @cached_property
    def crosses_network(self) -> BoolArray:
        """Whether each task sends anything over the scale-out network."""
        routes, outside = self.loads, np.zeros(self.loads.capacity.size)
        outside[routes.column[: self.fabric.network.n_links]] = 1
        return np.bincount(routes.task, routes.matrix @ outside, self.workload.n_tasks) > 0

    @cached_property
    def loss_waits(self) -> FloatArray:
        """The seconds for which lossy cables leave each task's senders idle, as its messages end."""
        waits = np.zeros(self.workload.n_tasks)
        if self.fabric.loss is not None:
            np.maximum.at(waits, self.routes.task, self.routes.latency - self.loads.latency)
        return waits

    @property
    def rows_are_independent(self) -> bool:
        """Whether a flow has the same row whatever else is routed with it, up to the last failure."""
        last = self.failures[-1][1]() if self.failures else self.fabric
        return self.policy.is_oblivious and last.loss is None

    def after_failure(self, number: int, unfinished: BoolArray, hop_by_hop: bool = False) -> "Problem":
        """The problem from one of ``failures`` on. It has paths only for the ``unfinished`` tasks."""
        time, fabric = self.failures[number]
        later = replace(self, fabric=fabric())
        try:
            known: dict[str, Any] = {}
            if hop_by_hop:
                known["_matrix"] = build_routes(
                    later.fabric, self.workload, self.policy, self.workload.background
                )
                known["streams"] = later.knowing(**known).list_streams(unfinished)
                known["loss_waits"] = self.loss_waits
            else:
                known["routes"] = later.route(unfinished | self.workload.background)
        except UnreachableError as error:
            when = (
                f"the failures up to {format_time(time)}" if number else f"the failure at {format_time(time)}"
            )
            raise UnreachableError(f"after {when}, {error.message}", "failures") from None
        return later.knowing(**known)

    def knowing(self, **views: Any) -> "Problem":
        """A copy that has these views, such as ``routes`` or ``streams``, and need not work them out."""
        copy = replace(self)
        vars(copy).update(views)
        return copy

    @cached_property
    def classes(self) -> tuple[ResolvedClass, ...]:
        """The traffic classes that carry data."""
        return tuple(self.workload.classes[index] for index in self.workload.classes_in_use)

    def check_parts(self, engine: str) -> None:
        """Refuse what the engine has no model of."""
        for tc in self.classes:
            tc.transport.check_queues(engine)
        if self.drops_cells:
            raise ScenarioError(
                "a scheduled fabric drops nothing, and pauses its senders when an ingress buffer is full. These fit "
                "it: dynamic, static.",
                "switches",
                "pfc",
            )

    @property
    def drops_cells(self) -> bool:
        """Whether a scheduled fabric has been told to drop."""
        return self.policy.schedules and any(
            not ports.pfc.pauses and np.isfinite(np.append(ports.pool, ports.queue_limit)).any()
            for ports in self.ports
        )

    @cached_property
    def tc(self) -> IntArray:
        """For each row of ``streams``, its index into ``classes``."""
        return np.searchsorted(self.workload.classes_in_use, self.workload.tc[self.streams.task])

    @cached_property
    def ports(self) -> list[Ports]:
        """The switches' settings for each of ``classes``."""
        return class_ports(self.fabric, self.classes, self.switches, self.policy.schedules)

    @cached_property
    def lanes(self) -> IntArray:
        """The virtual lane of each data hop. Only a class with credits has more than one."""
        data, has_credits = self.streams.data, np.array([ports.credits is not None for ports in self.ports])
        if not has_credits.any():
            return np.zeros(data.link.size, np.int64)
        return lanes_of(self.fabric, data) * has_credits[self.tc].repeat(np.diff(data.starts))

    @cached_property
    def choices(self) -> IntArray:
        """How each of ``classes`` chooses among next hops."""
        return np.array([self.policy.choice(tc.transport) for tc in self.classes], np.int64)

    @cached_property
    def growth(self) -> FloatArray:
        """For each link, its bytes for each byte of a packet."""
        return np.where(cell_links(self.fabric), self.policy.cell_growth, 1.0)

    @cached_property
    def room(self) -> FloatArray:
        """The bytes of packets that each link can carry in a second, beside its background load."""
        return (self.fabric.capacity - self.background) / self.growth

    def link_use(self, of_room: FloatArray) -> FloatArray:
        """The share of each link's capacity that is in use when packets take this share of its ``room``."""
        load, capacity = of_room.clip(0, 1) * self.room * self.growth + self.background, self.fabric.capacity
        return np.divide(load, capacity, out=np.zeros(load.size), where=capacity > 0)

    @cached_property
    def holder(self) -> IntArray:
        """For each link, the node whose buffer takes what has crossed it. A cell link's is an endpoint, which has
        no limit, because the ingress holds its packets."""
        return np.where(cell_links(self.fabric) & self.policy.schedules, 0, self.fabric.head)

    @property
    def queue_assumptions(self) -> tuple[Note, ...]:
        """What an engine with queues takes for granted of the streams and the switches."""
        of_ports = (note for ports in self.ports for note in ports.assumptions)
        is_blind = BY_QUEUE in self.choices and self.policy.needs_queues(self.fabric.network)
        return tuple(dict.fromkeys([*self.streams.assumptions, *of_ports, *[OWN_QUEUES] * is_blind]))

    @property
    def queue_warnings(self) -> tuple[Note, ...]:
        return tuple(dict.fromkeys(note for ports in self.ports for note in ports.warnings))

    @cached_property
    def background(self) -> FloatArray:
        """The constant load on each link, in bytes per second."""
        if not self.workload.background.any() or self.loads.background is None:
            return np.zeros(self.fabric.n_links)
        return self.loads.on_links(self.loads.background)

    @cached_property
    def host_seconds(self) -> csr_array:
        """For each row of ``streams``, the time that a byte on the wire takes of each of the hosts' limits."""
        streams = self.streams
        wire = self.workload.by_transport(streams.task, lambda each: each.wire_bytes(streams.message))
        payload = np.divide(streams.message, wire, out=np.ones(wire.size), where=wire > 0)
        return csr_array(streams.host_use * payload[:, None] / streams.host_capacity)

    @cached_property
    def objective(self) -> Objective:
        """How the flow engine shares bandwidth."""
        if len(self.classes) == 1:
            return self.allocation
        if not isinstance(self.allocation, MaxMin):
            raise ScenarioError(
                f"traffic classes share links by max-min, not {self.allocation.kind}. Remove this key or the classes.",
                "allocation",
            )
        specs = [tc.spec for tc in self.workload.classes]
        return ByClass(
            priority=tuple(spec.priority for spec in specs), weight=tuple(spec.weight for spec in specs)
        )
