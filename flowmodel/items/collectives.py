"""The collectives that a scenario can list."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, field_validator

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError, check_choice
from flowmodel.items.patterns import two_or_more
from flowmodel.spec import Count
from flowmodel.units import Size
from flowmodel.workload.collectives.algorithms import ALL_REDUCE, SEND_RECV, Phase, exchange
from flowmodel.workload.collectives.costs import Costs
from flowmodel.workload.collectives.emit import (
    ALGORITHMS,
    KINDS,
    Algorithm,
    add_collective,
    add_phases,
    note_software,
)
from flowmodel.workload.collectives.figures import reporter
from flowmodel.workload.collectives.layout import MOST_CHANNELS, Layout
from flowmodel.workload.collectives.schedule import checked_rounds, phases_of_rounds
from flowmodel.workload.collectives.spreads import declare
from flowmodel.workload.hosts import Host, Hosts
from flowmodel.workload.item import Item
from flowmodel.workload.plan import Plan


def add_sends(costs: Costs, src: IntArray, dst: IntArray, size: ArrayLike) -> None:
    """Add a one-step phase flow by flow, each with what the library adds to the phase."""
    plan, software = costs.plan, costs.plan.draft.software
    note_software(plan)
    gaps, steps = costs.idle(software)
    tasks = plan.flows(src, dst, size, duration=software.launch + gaps + steps)
    declare(plan, tasks, costs.network_steps > 0, gaps, software.launch + steps)


def one_of_the_ranks(plan: Plan, named: Host, ranks: IntArray, key: str) -> int:
    """The endpoint that the item's field ``key`` names, which must be among ``ranks``."""
    if (host := plan.host(named, key)) not in ranks:
        name = plan.fabric.nodes.name(host)
        raise ScenarioError(f"{name} is not one of the {ranks.size:,} ranks. Choose one that is.", key)
    return host


class Collective(Item):
    """An operation of a communication library on some ranks."""

    size: Size
    """The whole buffer, which is what nccl-tests prints as size."""
    ranks: Hosts | None = None
    """A count or a choice of hosts; all by default."""
    algorithm: Algorithm = "auto"
    """``auto`` is the one that the library would choose."""
    order: Literal["topology", "listed"] = "topology"
    """Whether servers follow one another as the fabric numbers them, or as ``ranks`` first lists them."""

    @field_validator("algorithm", mode="before")
    @classmethod
    def _known_algorithm(cls, given: Any) -> Any:
        check_choice(given, ALGORITHMS)
        return given

    def members(self, plan: Plan) -> IntArray:
        return two_or_more(plan, self.ranks, "ranks")

    def emit(self, plan: Plan) -> None:
        ranks, first = self.members(plan), plan.draft.tasks.n_rows
        algorithm, protocol = self.add(plan, ranks)
        if algorithm == "direct" or (self.kind == "all-to-all" and algorithm != "halving-doubling"):
            for note in self.no_effect("order", because=f"{self.kind} by {algorithm} has no chain of ranks"):
                plan.assume(note)
        if plan.identity != plan.job:  # inside a job, a collective tells which GPUs the job has
            plan.occupy(ranks)
        plan.report = reporter(plan, first, self.kind, algorithm, ranks.size, self.size, protocol)

    def add(self, plan: Plan, ranks: IntArray, channels: int | None = None) -> tuple[str, str | None]:
        """Add the tasks, and return the names of the algorithm and of NCCL's protocol."""
        options = {"algorithm": self.algorithm, "keep_order": self.order == "listed", "channels": channels}
        return add_collective(plan, self.kind, ranks, self.size, **options)[2:]  # type: ignore[arg-type]


class Pipelined(Collective):
    """A collective that can run over several channels."""

    channels: Annotated[Count, Field(le=MOST_CHANNELS)] | None = None
    """The rings or pairs of trees that share the buffer, each on a path of its own; by default the
    software's ``channels_per_nic`` for each NIC."""

    def add(self, plan: Plan, ranks: IntArray, channels: int | None = None) -> tuple[str, str | None]:
        algorithm, protocol = super().add(plan, ranks, self.channels)
        binomial = algorithm == "tree" and self.kind in ("all-gather", "reduce-scatter")
        if self.channels and (binomial or algorithm in ("direct", "halving-doubling", "recursive-doubling")):
            message = (
                f"{self.kind} by {algorithm} has no channels. Remove this key, or use 'algorithm: ring'."
            )
            raise ScenarioError(message, "channels")
        return algorithm, protocol


class AllReduce(Pipelined):
    """Every rank ends with the sum of all the ranks' buffers."""

    kind: Literal["all-reduce"] = "all-reduce"


class AllGather(Pipelined):
    """Every rank starts with its shard of the buffer and ends with all of it."""

    kind: Literal["all-gather"] = "all-gather"


class ReduceScatter(Pipelined):
    """Every rank ends with its shard of the sum of all the ranks' buffers."""

    kind: Literal["reduce-scatter"] = "reduce-scatter"


class Broadcast(Pipelined):
    """Every rank ends with the root's buffer."""

    kind: Literal["broadcast"] = "broadcast"
    root: Host | None = None
    """The sender; the first of the ranks by default."""

    def members(self, plan: Plan) -> IntArray:
        ranks = super().members(plan)
        if self.root is None:
            return ranks
        root = one_of_the_ranks(plan, self.root, ranks, "root")
        return np.roll(ranks, -int(np.argmax(ranks == root)))


class Schedule(Item):
    """The base of a script's own collective. A subclass gives a ``kind`` and ``rounds``."""

    collective: ClassVar[str] = ALL_REDUCE
    """What it computes, which sets the factor in its bus bandwidth."""

    size: Size
    """The whole buffer, which is what nccl-tests prints as size."""
    ranks: Hosts | None = None
    """A count or a choice of hosts; all by default. Rank 0 is the first of them."""

    @abstractmethod
    def rounds(self, n: int) -> Iterable[ArrayLike]:
        """For each round among ``n`` ranks, its sends: ``(src, dst, bytes)``, or ``(src, dst, bytes, channel)``."""

    def emit(self, plan: Plan) -> None:
        check_choice(self.collective, (*KINDS, SEND_RECV), "collective")
        ranks, first = two_or_more(plan, self.ranks, "ranks"), plan.draft.tasks.n_rows
        layout, name = Layout(plan.fabric, ranks[None, :]), f"{type(self).__name__}.rounds"
        # An empty buffer still pays for every round, so the rounds are those of a byte for each rank.
        sized = self if self.size else self.model_copy(update={"size": Size.of(ranks.size)})
        rounds = checked_rounds(sized.rounds(ranks.size), ranks.size, name)
        per_nic = plan.draft.software.channels_per_nic
        if not (
            phases := phases_of_rounds(
                layout, self.collective, layout.members_of(ranks), rounds, sized.size, per_nic
            )
        ):
            raise ScenarioError(f"{name} sends nothing among {ranks.size:,} ranks. Yield at least one send.")
        with plan.communicators(ranks[None, :]):
            add_phases(plan, layout, phases, np.array([self.size]))
        if plan.identity != plan.job:
            plan.occupy(ranks)
        plan.report = reporter(plan, first, self.collective, self.kind, ranks.size, self.size)


class SendRecv(Item):
    """Each rank sends to the next that ``ranks`` lists, through the communication library."""

    kind: Literal["send-recv"] = "send-recv"
    size: Size
    """The bytes of each message."""
    ranks: Hosts | None = None
    """A count or a choice of hosts; all by default."""
    wrap: bool = True
    """Whether the last rank sends to the first, as in nccl-tests. Without it, two ranks make a one-way send."""
    messages: Count = 1
    """The messages that each sender posts together, as ``osu_bw`` does 64."""

    def phase(self, layout: Layout, ranks: IntArray) -> Phase:
        src, senders = layout.members_of(ranks), slice(None if self.wrap else -1)
        phase = exchange(
            layout, src[senders], np.roll(src, -1)[senders], self.messages, 1.0, self.messages - 1
        )
        return replace(phase, repeats=self.messages)

    def emit(self, plan: Plan) -> None:
        ranks, first = two_or_more(plan, self.ranks, "ranks"), plan.draft.tasks.n_rows
        layout = Layout(plan.fabric, ranks[None, :])
        phase = self.phase(layout, ranks)
        src, dst = phase.streams[:2]
        with plan.communicators(ranks[None, :]):
            if self.messages == 1:
                costs = Costs(plan, layout, phase, np.array([self.size]))
                add_sends(costs, layout.host[src], layout.host[dst], self.size)
            else:
                add_phases(plan, layout, [phase], np.array([self.size]))
        plan.report = reporter(plan, first, self.kind, "direct", ranks.size, self.size * self.messages)
