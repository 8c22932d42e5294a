"""The exchanges inside replicas as tasks on the fabric, and what they cost there.

A step has two or three exchanges in every layer, which are too many to list. So each *row*, which is a prefill
batch or a decode replica, runs each exchange once at its real size, for its latency. The rest of its bytes follow
over the same paths in slices spread over time, and how long those take gives the cost of a token.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.workload.collectives.algorithms import ALL_REDUCE, Phase, phases_of
from flowmodel.workload.collectives.choice import choose, lay_out
from flowmodel.workload.collectives.costs import Costs
from flowmodel.workload.collectives.emit import note_software
from flowmodel.workload.collectives.layout import Layout
from flowmodel.workload.graph import Outcome
from flowmodel.workload.inference.compute import ACTIVATION_BYTES, Work
from flowmodel.workload.inference.queues import Cost
from flowmodel.workload.moe.gate import Gate
from flowmodel.workload.moe.kernels import Kernels
from flowmodel.workload.moe.traffic import Exchange
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.accelerator import BYTES

MOST_TASKS, MOST_GPU_TASKS = 64_000, 1_000_000
"""A pool's slices, and those times the GPUs in each, which keep a run to a few seconds."""


class Call(NamedTuple):
    """One phase of an exchange, in groups of GPUs."""

    layout: Layout
    phase: Phase
    row: IntArray
    """Each group's row."""
    load: FloatArray
    """Each group's size over that of the largest in its row."""
    token_bytes: float
    """The size for each token of the row's fullest worker."""
    times: int
    """In one step."""
    launch: float
    communicators: IntArray | None = None
    """The groups, if the library sends for them. Experts have kernels of their own."""
    latency: float = 1.0
    """What the library's steps and their delays are multiplied by."""


class Sending(NamedTuple):
    """How a pool's exchanges are made."""

    gate: Gate | None
    kernels: Kernels | None
    """The experts', unless the library sends for them."""
    launch: float
    """The library's time to start a collective, which steps that are captured in a graph do not pay."""
    full: int
    """The tokens of a worker's full batch."""
    local_latency: float = 1.0
    """The latency of its all-reduce within a server, over the library's."""


class Exchanges:
    """``gpus`` is rows by workers by the GPUs of each, and ``tokens`` is what each worker has in one step."""

    def __init__(self, plan: Plan, work: Work, sending: Sending, gpus: IntArray, tokens: FloatArray) -> None:
        self.plan, self.work, self.gpus, self.tokens = plan, work, gpus, tokens.max(axis=1)
        self.sending = sending
        self.calls: list[Call] = []
        self.imbalance = 1.0
        load = tokens / self.tokens[:, None]
        if work.tp > 1:
            self._add_tensor(load)
        if sending.gate and work.ep > 1:
            self._add_experts(sending.gate, load)

    def _add_tensor(self, load: FloatArray) -> None:
        """Two all-reduces a layer. Around spread experts, a reduce-scatter and an all-gather make one."""
        plan, model, (row, worker) = self.plan, self.work.model, np.nonzero(load)
        groups, size = self.gpus[row, worker], model.hidden * ACTIVATION_BYTES
        usual = np.array([np.median(self.tokens) * size])
        algorithm = choose(plan, ALL_REDUCE, lay_out(plan, groups[:1]), usual)
        layout = lay_out(plan, groups, algorithm)
        count = 2 * model.layers - model.moe_layers * (self.work.ep > 1)
        latency = self.sending.local_latency if (layout.n_blocks == 1).all() else 1.0
        for number, phase in enumerate(phases_of(layout, ALL_REDUCE, algorithm)):
            launch = self.sending.launch * (number == 0)
            self.calls.append(
                Call(layout, phase, row, load[row, worker], size, count, launch, groups, latency)
            )

    def _add_experts(self, gate: Gate, load: FloatArray) -> None:
        work, model, n_rows = self.work, self.work.model, len(self.gpus)
        uneven = None if (load == 1).all() else load.repeat(work.tp, axis=1)
        exchange = Exchange(self.plan, self.gpus.reshape(n_rows, -1), gate, uneven)
        self.imbalance, launch = float(exchange.imbalance.max()), self.sending.launch
        for phase, width in (exchange.dispatch, BYTES[work.precision]), (exchange.combine, ACTIVATION_BYTES):
            rows, size = (np.arange(n_rows), np.ones(n_rows)), model.hidden * width / work.tp
            self.calls.append(Call(exchange.layout, phase, *rows, size, model.moe_layers, launch))

    def _costs(self, call: Call, tokens: FloatArray) -> Costs:
        size = tokens[call.row] * call.load * call.token_bytes
        return Costs(self.plan, call.layout, call.phase, size)

    def _largest(self, call: Call, per_group: FloatArray) -> FloatArray:
        per_row = np.zeros(len(self.gpus))
        np.maximum.at(per_row, call.row, per_group)
        return per_row

    def estimate(self) -> Cost:
        """Each row's cost alone on a non-blocking network."""
        latency, per_token = np.zeros((2, len(self.gpus)))
        for call, (fixed, gaps) in zip(self.calls, self._overheads, strict=True):
            costs = self._costs(call, self.tokens)
            latency += call.times * (fixed + self._largest(call, costs.delays) * call.latency)
            per_token += call.times * (gaps + self._largest(call, np.maximum(*costs.drain)) / self.tokens)
        return Cost(latency, per_token)

    def affordable(self) -> int:
        """The most slices that each row can have."""
        rows = min(MOST_TASKS, MOST_GPU_TASKS // self.work.n_gpus) // max(len(self.calls), 1)
        return max(rows // len(self.gpus), 1)

    def emit(self, starts: FloatArray, tokens: FloatArray, replica: IntArray) -> "Sent":
        """A slice of each row's ``tokens`` at each of its ``starts``. A replica does one thing at a time."""
        plan, once, slices = self.plan, [], []
        for call, overhead in zip(self.calls, self._overheads, strict=True):
            once.append(self._once(call, self.tokens, overhead.latency))
            if kernels := self._kernels(call):
                kernels.declare(plan, once[-1])
            else:
                note_software(plan)
            size = (tokens * call.times * call.token_bytes)[:, None]
            slices.append(plan.repeats(once[-1][:, None], size, starts).reshape(starts.shape))
        begin = plan.delays(0.0, starts[:, 0])
        chain = np.column_stack(
            [begin, *once, *([np.stack(slices, 2).reshape(len(begin), -1)] if once else [])]
        )
        plan.order(chain[:, :-1], chain[:, 1:])
        order = np.argsort(replica, kind="stable")
        follows = replica[order[1:]] == replica[order[:-1]]
        plan.order(chain[order[:-1][follows], -1], begin[order[1:][follows]])
        counts = [call.times for call in self.calls]
        return Sent(counts, once, slices, starts.shape, tokens, self._gaps(), chain[:, -1])

    def probe(self) -> Callable[[Outcome], float]:
        """Send one token, to learn the least cost of a token that a row's tightest links allow, on average."""
        one, gaps = np.ones(len(self.gpus)), self._gaps().mean()
        tasks = [self._once(call, one, 0 * one) for call in self.calls]
        counts = [call.times for call in self.calls]

        def floor(outcome: Outcome) -> float:
            seconds = [np.mean([outcome.tightest(task)[0] for task in rows[:, None]]) for rows in tasks]
            return float(np.dot(counts, seconds) + gaps)

        return floor

    def _kernels(self, call: Call) -> Kernels | None:
        return self.sending.kernels if call.communicators is None else None

    def _overhead(self, call: Call, tokens: FloatArray) -> FloatArray:
        costs, gate = self._costs(call, tokens), self.sending.gate
        if gate and (kernels := self._kernels(call)):
            return kernels.overhead(costs, gate.copying != "none", tokens / self.work.tp)
        return call.launch + self._largest(call, costs.overhead(self.plan.draft.software))

    @cached_property
    def _overheads(self) -> list[Cost]:
        """The software's time in each call, as a line that is right at each row's own tokens and at a full batch."""
        lines, full = [], np.maximum(self.sending.full, 2 * self.tokens)
        for call in self.calls:
            own = self._overhead(call, self.tokens)
            slope = np.clip((self._overhead(call, full) - own) / (full - self.tokens), 0, own / self.tokens)
            lines.append(Cost(np.maximum(own - slope * self.tokens, 0) * call.latency, slope))
        return lines

    def _gaps(self) -> FloatArray:
        """The part of the software's time in a step that grows with the tokens, for each."""
        gaps = (call.times * line.per_token for call, line in zip(self.calls, self._overheads, strict=True))
        return sum(gaps, np.zeros(len(self.gpus)))

    def _once(self, call: Call, tokens: FloatArray, overhead: FloatArray) -> IntArray:
        layout, streams, costs = call.layout, call.phase.streams, self._costs(call, self.tokens)
        tasks = self.plan.folded(
            tokens * call.token_bytes,
            weight=1 / self._largest(call, costs.unit * call.load),
            message=self._largest(call, costs.message),
            steps=self._largest(call, costs.rounds) * call.latency,
            duration=overhead,
        )
        group, ends = layout.group[streams.src], (layout.host[streams.src], layout.host[streams.dst])
        tree = np.where(streams.tree < 0, -1, streams.tree * layout.n_groups + group)
        share = streams.share * call.load[group]
        with nullcontext() if call.communicators is None else self.plan.communicators(call.communicators):
            self.plan.streams(tasks[call.row[group]], *ends, share, connection=streams.channel, tree=tree)
        return tasks


@dataclass(frozen=True, eq=False)
class Sent:
    """A pool's tasks. The lists have an entry for each call."""

    counts: list[int]
    once: list[IntArray]
    slices: list[IntArray]
    shape: tuple[int, ...]
    """Rows by slices."""
    tokens: FloatArray
    """In each slice of a row."""
    gaps: FloatArray
    """For each row, the time per token for which the library leaves the links idle."""
    last: IntArray

    def tasks(self, n_slices: int | None = None) -> IntArray:
        """Each row's first so many slices."""
        return np.concatenate([np.empty(0, int), *(tasks[:, :n_slices].ravel() for tasks in self.slices)])

    def measured(self, outcome: Outcome) -> Cost:
        """Rows by slices."""
        latency, per_token = np.zeros(self.shape), np.zeros(self.shape) + self.gaps[:, None]
        for count, once, slices in zip(self.counts, self.once, self.slices, strict=True):
            latency += count * outcome.latency(once)[:, None]
            per_token += (outcome.finish[slices] - outcome.start[slices]) / self.tokens[:, None]
        return Cost(latency, per_token)
