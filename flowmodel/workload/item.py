"""Items of a workload, and how a list of them becomes one dependency graph."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from pydantic import Field

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError, TooLargeError, check_choice, under
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.host.latency import with_message_latency
from flowmodel.parameters import Calibrated
from flowmodel.spec import Count, Family, OneOrMany
from flowmodel.transport.classes import TrafficClass, resolve_classes
from flowmodel.transport.software import Software
from flowmodel.transport.transport import Transport
from flowmodel.units import Time
from flowmodel.workload.graph import Operation, Workload
from flowmodel.workload.hosts import Hosts, select_groups, select_hosts
from flowmodel.workload.plan import Draft, Plan
from flowmodel.workload.turns import Tenant, take_turns
from flowmodel.workload.waits import circle_among, none_can_start

MOST_OPERATIONS = 200_000
"""The most runs of items, repeats counted, in one workload."""


class Item(Family):
    """One part of the workload."""

    name: str | None = None
    """What ``after``, ``--set`` and the results call it; its kind by default."""
    after: OneOrMany[str] = ()
    """The items of the same list that must end first."""
    start: Time = Time("0")
    """The earliest time at which it begins; inside a job, counted from the job's beginning."""
    repeat: Count = 1
    """How many times it runs, each after the one before."""
    traffic_class: str | None = Field(default=None, alias="class")
    """One of the scenario's ``classes``; by default the job's, or else the default class."""

    @abstractmethod
    def emit(self, plan: Plan) -> None:
        """Add the tasks of one run. The caller sees to ``after``, ``start`` and ``repeat``."""

    def n_operations(self) -> int:
        return self.repeat

    def computes(self) -> bool:
        """Whether it keeps GPUs busy, so that no other job can have those that it occupies."""
        return False

    def asks_for(self) -> tuple[Hosts | None, ...]:
        """A job's choices of GPUs. Jobs that only count theirs keep clear of those that are named here."""
        return ()

    def spans(self) -> tuple[int, ...]:
        """The numbers of ranks in a row that should share a scale-up domain, the most wanted first."""
        return ()


def item_names(items: Sequence[Item]) -> list[str]:
    """Each item's name. An unnamed one takes its kind, and its place too if that is ambiguous."""
    uses = Counter(item.name or item.kind for item in items)
    return [
        item.name or (item.kind if uses[item.kind] == 1 else f"{item.kind}-{index}")
        for index, item in enumerate(items)
    ]


def check_items(items: Sequence[Item]) -> None:
    """Refuse repeated names, unknown names in ``after``, cycles and too many repeats."""
    waits: dict[str, tuple[str, ...]] = {}
    names = item_names(items)
    for index, (name, item) in enumerate(zip(names, items, strict=True)):
        if name in waits:
            raise ScenarioError(f"two items are named {name!r}. Give each a name of its own.", index, "name")
        waits[name] = item.after
    for index, item in enumerate(items):
        for other in item.after:
            check_choice(other, waits, index, "after")
    if circle := circle_among(waits):
        raise ScenarioError(none_can_start(circle), names.index(circle[0]), "after")
    if (total := sum(item.n_operations() for item in items)) > MOST_OPERATIONS:
        raise TooLargeError(
            f"items run {total:,} times in all, and the limit is {MOST_OPERATIONS:,}. Lower 'repeat'."
        )


def build_workload(
    items: Sequence[Item],
    fabric: Fabric,
    transport: Transport,
    seed: int,
    groups: Mapping[str, Hosts] | None = None,
    classes: Mapping[str, TrafficClass] | None = None,
    software: Software | None = None,
    calibrated: Mapping[str, Calibrated] | None = None,
    racks: Callable[[], Mapping[str, IntArray]] = dict,
) -> Workload:
    """The tasks of ``items`` on ``fabric``."""
    named = select_groups(groups or {}, fabric)
    software = software or Software().resolved(fabric.servers is not None)
    draft = Draft(
        fabric, resolve_classes(classes or {}, transport), seed, named, software, calibrated or {}, racks
    )
    emit_items(items, draft, np.arange(fabric.n_ranks))
    return with_message_latency(draft.finish(), fabric, software)


def emit_items(items: Sequence[Item], draft: Draft, hosts: IntArray, parent: Plan | None = None) -> None:
    """Add a list of items, at the top of the scenario or inside the job ``parent``."""
    names = item_names(items)
    awaited = {name for item in items for name in item.after}
    gpus = _Claims(dict(zip(names, items, strict=True)), draft, hosts, parent)
    entries, exits, tenants = {}, {}, []
    for index, (name, item) in enumerate(zip(names, items, strict=True)):
        gate = draft.tasks.add(1) if item.after or item.start else None
        if gate is not None and item.start:
            draft.order(draft.tasks.add(1, duration=float(item.start)), gate)
        entries[name], claims = gate, gpus.against(name)
        for run in range(item.repeat):
            with under("workload", index):
                plan, tasks, roots, ends = _emit_once(item, name, run, draft, hosts, parent, claims)
            if run == 0:
                beginning = tasks, roots
            if gate is not None:
                draft.order(gate, roots)
            if run + 1 < item.repeat or name in awaited:
                gate = draft.tasks.add(1)
                draft.order(ends, gate)
        exits[name] = gate
        if parent and plan.gpus.size:
            parent.occupy(plan.gpus)
        if item.asks_for():
            gpus.held[name] = plan.gpus
        if item.computes() and plan.gpus.size:
            tenants.append(Tenant(name, plan.gpus, *beginning, ends, gpus.earlier(name)))
    for name, item in zip(names, items, strict=True):
        for other in item.after:
            draft.order(exits[other], entries[name])  # type: ignore[arg-type]
    take_turns(draft, sorted(tenants, key=lambda tenant: len(tenant.follows)))


class _Claims:
    """The GPUs that the items of one list have named, or have been given so far."""

    def __init__(self, items: dict[str, Item], draft: Draft, hosts: IntArray, parent: Plan | None) -> None:
        self.items, self.size, self.outer = items, draft.fabric.n_endpoints, parent.claims if parent else None
        self.held: dict[str, IntArray] = {}
        self.earlier = cache(self._earlier)
        for name, item in items.items():
            with suppress(ScenarioError):  # the item itself raises it, with its key
                named = [chosen for chosen in item.asks_for() if isinstance(chosen, str | tuple)]
                if parts := [select_hosts(chosen, draft.fabric, hosts, draft.groups) for chosen in named]:
                    self.held[name] = np.concatenate(parts)

    def _earlier(self, name: str) -> set[str]:
        found, todo = set[str](), list(self.items[name].after)
        while todo:
            if (other := todo.pop()) not in found:
                found.add(other)
                todo += self.items[other].after
        return found

    def against(self, name: str) -> IntArray | None:
        """For each endpoint, the jobs that have it and may run at the same time as this item."""
        if not self.items[name].asks_for():
            return self.outer
        rivals = [
            gpus
            for other, gpus in self.held.items()
            if other != name and other not in self.earlier(name) and name not in self.earlier(other)
        ]
        if not rivals:
            return self.outer
        claims = np.bincount(np.concatenate(rivals), minlength=self.size)
        return claims if self.outer is None else claims + self.outer


def _emit_once(
    item: Item,
    name: str,
    run: int,
    draft: Draft,
    hosts: IntArray,
    parent: Plan | None,
    claims: IntArray | None,
) -> tuple[Plan, range, IntArray, IntArray]:
    """Add one run of an item. Return its plan, its tasks, and those with which it begins and ends."""
    shown = (f"{parent.name}/" if parent else "") + name + (f"[{run}]" if item.repeat > 1 else "")
    identity = f"{parent.identity}/{name}" if parent else name
    number, first, first_edge = len(draft.operations), draft.tasks.n_rows, len(draft.edges)
    plan = Plan(draft, hosts, identity, shown, parent.job if parent else name, number)
    known = [tc.name for tc in draft.classes]
    chosen = item.traffic_class or known[parent.tc if parent else 0]
    check_choice(chosen, known, "class")
    plan.tc, plan.claims = known.index(chosen), claims
    plan.from_zero = not (run or item.after or item.start) and (parent is None or parent.from_zero)
    draft.operations.append(Operation(shown, item.kind, plan.job, range(0)))
    item.emit(plan)
    if draft.tasks.n_rows == first:
        plan.delays(0.0)
    tasks = range(first, draft.tasks.n_rows)
    draft.operations[number] = Operation(shown, item.kind, plan.job, tasks, plan.report, plan.goodput)
    if run == 0 and item.repeat > 1:
        plan.require(len(tasks) * (item.repeat - 1))
    is_root, is_end = np.ones((2, len(tasks)), bool)
    for before, after in draft.edges[first_edge:]:
        is_end[before - first] = is_root[after - first] = False
    return plan, tasks, first + np.flatnonzero(is_root), first + np.flatnonzero(is_end)
