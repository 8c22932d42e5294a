"""What the readers of other tools' traffic share: steps between numbered ranks, and their order."""

import heapq
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.formats.common.messages import ANY, Mailbox, Message
from flowmodel.notes import Note
from flowmodel.wording import count
from flowmodel.workload.collectives.algorithms import BROADCAST, exchange, phases_of
from flowmodel.workload.collectives.emit import add_collective, add_phases
from flowmodel.workload.collectives.layout import Layout
from flowmodel.workload.plan import Plan


class Collective(NamedTuple):
    kind: str
    ranks: tuple[int, ...]
    """The root of a broadcast or a reduce comes first."""
    pairs: tuple[IntArray, IntArray, FloatArray] | None = None
    """If it is uneven, its senders and receivers as places in ``ranks``, and each pair's share of the size."""

    def emit(self, plan: Plan, hosts: IntArray, size: float) -> tuple[IntArray, IntArray]:
        """Its first task and its last."""
        hosts = hosts[list(self.ranks)]
        if self.pairs is None and self.kind != "reduce":
            return add_collective(plan, self.kind, hosts, size)[:2]
        layout = Layout(plan.fabric, hosts[None, :], channels_per_nic=plan.draft.software.channels_per_nic)
        if self.pairs is None:  # NCCL reduces along a ring, as it broadcasts but the other way.
            (phase,) = phases_of(layout, BROADCAST, "ring")
            phase = replace(
                phase, streams=phase.streams._replace(src=phase.streams.dst, dst=phase.streams.src)
            )
        else:
            member = layout.members_of(hosts)
            src, dst, share = self.pairs
            phase = exchange(layout, member[src], member[dst], share, 0.0, int(np.bincount(src).max()))
        with plan.communicators(hosts[None, :]):
            return add_phases(plan, layout, [phase], np.array([size]))


@dataclass(slots=True)
class Step:
    """A flow if it has a ``src``, else a collective or a delay."""

    name: str
    place: str
    src: int = -1
    dst: int = -1
    size: float = 0
    start: float = 0
    duration: float = 0
    collective: Collective | None = None
    resource: Hashable = None
    """Steps with the same resource, such as a processor, run one at a time."""


@dataclass
class Schedule:
    steps: list[Step] = field(default_factory=list)
    edges: list[tuple[int, int]] = field(default_factory=list)
    """The second step of each pair waits for the first."""
    sends: dict[int, Message] = field(default_factory=dict)
    receives: dict[int, Message] = field(default_factory=dict)
    """The steps that wait for a matching send."""
    assumptions: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def emit(self, plan: Plan, hosts: IntArray) -> tuple[IntArray, IntArray, IntArray]:
        """Add the steps to a workload, with rank ``i`` on ``hosts[i]``. Return the flows and their ends."""
        self._check_ranks(hosts.size)
        edges = self.edges + self.turns(float(plan.fabric.line_rate.max()) or 1)
        is_flow = np.array([step.src != step.dst for step in self.steps], bool)
        flows = [step for step in self.steps if step.src != step.dst]
        others = [step for step in self.steps if step.src == step.dst]
        first = np.empty(len(self.steps), np.int64)
        src, dst = hosts[np.array([(step.src, step.dst) for step in flows], np.int64).reshape(-1, 2).T]
        if flows:
            # An empty message still crosses the network.
            sizes = [max(float(step.size), 1) for step in flows]
            first[is_flow] = plan.flows(src, dst, sizes, start=[step.start for step in flows])
            plan.name_flows(first[is_flow], np.array([step.name for step in flows], object))
        first[~is_flow] = plan.delays([step.duration for step in others], [step.start for step in others])
        last = first.copy()
        for index, step in enumerate(self.steps):
            if step.collective:
                begin, end = step.collective.emit(plan, hosts, step.size)
                plan.order(first[index], begin)
                last[index] = end[0]
        before, after = np.array(edges, np.int64).reshape(-1, 2).T
        plan.order(last[before], first[after])
        if local := sum(step.src >= 0 for step in others):
            plan.assume(
                f"No time is counted for {count(local, 'message')} from a rank to itself.",
                code="self-messages",
                about="method",
            )
        if self.sends:
            plan.assume(
                "A send starts without waiting for its receive, and ends when it has arrived.",
                code="eager-sends",
                about="method",
            )
        if any(ANY in receive for receive in self.receives.values()):
            plan.assume(
                "A wildcard receive takes the send that would start first on an idle network.",
                code="wildcard-receives",
            )
        if spare := len(self.sends) - len(self.receives):
            plan.warn(
                f"The trace has {count(spare, 'send')} that nothing receives; all are sent."
                " Check that it has every rank's receives.",
                code="unreceived-sends",
            )
        plan.assume(*self.assumptions)
        plan.warn(*self.warnings)
        return first[is_flow], src, dst

    def _check_ranks(self, n_hosts: int) -> None:
        for step in self.steps:
            highest = max(step.collective.ranks if step.collective else (step.src, step.dst))
            if highest >= n_hosts:
                raise ScenarioError(
                    f"rank {highest} is named, but there are {count(n_hosts, 'host')}, counted from 0. "
                    "Use a larger fabric.",
                    place=step.place,
                )

    def turns(self, rate: float) -> list[tuple[int, int]]:
        """Edges that give out resources and pair messages in the order that an idle network would ready them.

        Walking the whole graph also finds the steps that could never start.
        """
        children: list[list[int]] = [[] for _ in self.steps]
        waits = [0] * len(self.steps)
        for before, after in self.edges:
            children[before].append(after)
            waits[after] += 1
        ready_at = [step.start for step in self.steps]
        ready = sorted((ready_at[index], index) for index, n_waits in enumerate(waits) if not n_waits)
        holder: dict[Hashable, tuple[float, int]] = {}
        turns, mailbox, ends = [], Mailbox(self.sends, self.receives), dict[int, float]()
        paired: set[int] = set()

        def deliver(send: int, receive: int) -> None:
            turns.append((send, receive))
            paired.add(receive)
            waits[receive] = 0
            heapq.heappush(ready, (max(ready_at[receive], ends[send]), receive))

        while ready:
            time, index = heapq.heappop(ready)
            step = self.steps[index]
            if index in self.receives and index not in paired:
                waits[index] = 1
                if (send := mailbox.receive(index)) is not None:
                    deliver(send, index)
                continue
            if step.resource in holder:
                free_at, previous = holder[step.resource]
                time = max(time, free_at)
                turns.append((previous, index))
            time += step.duration + step.size / rate
            if step.resource is not None:
                holder[step.resource] = time, index
            if index in self.sends:
                ends[index] = time
                if (receive := mailbox.send(index)) is not None:
                    deliver(index, receive)
            for child in children[index]:
                ready_at[child] = max(ready_at[child], time)
                waits[child] -= 1
                if not waits[child]:
                    heapq.heappush(ready, (ready_at[child], child))
        if any(waits):
            raise self._stuck(waits)
        return turns

    def _stuck(self, waits: list[int]) -> ScenarioError:
        blocker = {after: before for before, after in self.edges if waits[before] and waits[after]}
        unsent = {
            pattern: step for step, sent in self.sends.items() if waits[step] for pattern in sent.patterns()
        }
        for index, receive in self.receives.items():
            if waits[index] and index not in blocker:
                if receive not in unsent:
                    step, tag = self.steps[index], f" with tag {receive.tag}" * (receive.tag >= ANY)
                    return ScenarioError(
                        f"no send matches the receive {step.name!r}, from rank {receive.src}{tag}, so it "
                        "would never end. Add the send, or check that the trace is whole.",
                        place=step.place,
                    )
                blocker[index] = unsent[receive]
        index, seen = next(iter(blocker)), set()
        while index not in seen:
            seen.add(index)
            index = blocker[index]
        step = self.steps[index]
        message = f"{step.name!r} waits, through others or directly, for itself. Remove one dependency."
        return ScenarioError(message, place=step.place)
