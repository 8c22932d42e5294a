"""What users of a service wait, with the costs that its traffic met on the fabric."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.notes import Note
from flowmodel.parameters import Parameter
from flowmodel.units import format_time
from flowmodel.workload.graph import Findings, Outcome
from flowmodel.workload.inference.balance import LEVELS, NEARLY_FULL, Load, Wait, Waits
from flowmodel.workload.inference.compute import FIRST_TOKEN, step_parameter
from flowmodel.workload.inference.queues import FREE, Cost
from flowmodel.workload.inference.service import Traffic

BACKLOG = 1.1
"""KV transfers that end over this much longer a time than they begin over are not keeping up."""
TRANSFERS_OF_GRACE = 10
"""Beside that, the last may take this many times its time at line rate."""
MOST_GAIN = 1.5
"""The most by which queues are taken to magnify the error of a fitted time, in a range."""
PERCENTILES = (50, 99)
TIMES = ("ttft", "ttft_network", "ttft_queue", "kv_transfer", "tpot", "tpot_network")


class Served:
    """A service after the run."""

    def __init__(self, traffic: Traffic, outcome: Outcome) -> None:
        self.traffic, self.outcome, idle = traffic, outcome, traffic.service.balance
        by_batch, last = traffic.prefilling.measured(outcome), traffic.planned.of_requests().batch
        self.decode_cost = traffic.decoding.measured(outcome)
        self.begun = self.transfer = path = np.zeros(last.size)
        if traffic.transfers.size:
            self.begun = outcome.start[traffic.transfers].min(axis=1)
            self.transfer = outcome.finish[traffic.transfers].max(axis=1) - self.begun
            path = np.minimum(outcome.latency(traffic.transfers).max(axis=1), self.transfer)
        self.balance = replace(
            idle,
            prefill_cost=Cost(*(part.mean(axis=1)[last] for part in by_batch)),
            decode_cost=self.decode_cost.mean(),
            floor=traffic.floor(outcome),
            transfer=Cost(path, self.transfer - path),
        )

    @property
    def duration(self) -> float:
        """Of the run, throughout which the decode pool is at work."""
        tasks = self.traffic.tasks
        return float(self.outcome.finish[tasks].max() - self.outcome.start[tasks].min())

    @cached_property
    def capacities(self) -> dict[str, tuple[float, str]]:
        """The requests a second that each part could serve, and its name in words."""
        pools = {name: (rate, f"the {name} pool") for name, rate in self.balance.capacities.items()}
        return pools | {"network": self._network()}

    def _network(self) -> tuple[float, str]:
        traffic, count = self.traffic, self.transfer.size
        tasks = (
            traffic.prefilling.tasks(),
            traffic.transfers.ravel(),
            traffic.decoding.tasks(traffic.n_slices),
        )
        if not (sending := np.concatenate(tasks)).size:
            return np.inf, "the network"
        seconds, tier = self.outcome.tightest(sending)
        if traffic.transfers.size and traffic.rate < count / seconds:
            sent, arrived = np.ptp(self.begun), (self.begun + self.transfer).max() - self.begun.min()
            grace = TRANSFERS_OF_GRACE * traffic.service.at_line_rate.max()
            grace += self.outcome.latency(traffic.transfers).max()
            if arrived > BACKLOG * max(sent, traffic.horizon) + grace:
                return count / arrived, "the KV transfers' share of the fabric"
        return count / seconds, f"the {tier} links" if tier in traffic.plan.fabric.tiers else f"the {tier}"

    def exchanges(self, batch: float) -> Wait:
        """Those of decode steps at all times and on all replicas. A step pays the mean of the slices that it spans."""
        decode, traffic = self.balance.decode, self.traffic
        spanned = decode.step(batch, self.decode_cost) * traffic.n_slices / traffic.horizon
        width = int(np.clip(round(spanned), 1, traffic.n_slices))
        sums = np.pad(self.decode_cost.per_token, ((0, 0), (1, 0))).cumsum(axis=1)
        sending = (sums[:, width:] - sums[:, :-width]) / width * batch
        return Wait(np.zeros(sending.shape), self.decode_cost.latency[:, : sending.shape[1]], sending)


@dataclass(frozen=True, eq=False)
class Report:
    """The findings of a service whose requests come at ``rate``, or with ``concurrency`` in flight at most."""

    traffic: Traffic
    rate: float
    concurrency: int | None

    def __call__(self, outcome: Outcome) -> Findings:
        served, plan = Served(self.traffic, outcome), self.traffic.plan
        balance, capacities = served.balance, served.capacities
        bottleneck = min(capacities, key=capacities.__getitem__)
        most, words = capacities[bottleneck]
        load = balance.load(self.rate, self.concurrency, most)
        overloaded = load.rate >= most and not load.concurrency
        tokens_per_s = float(min(load.rate, most) * balance.decode.output)
        parts = {
            name: capacities.get(name) or capacities["shared"] for name in ("prefill", "decode", "network")
        }
        figures: dict[str, Any] = {
            "gpus": plan.gpus.size,
            "parameters": balance.decode.work.model.parameters,
            "rate_per_s": load.rate,
            "overloaded": bool(overloaded),
            "max_rate_per_s": float(most),
            "bottleneck": bottleneck,
            **{f"{part}_load": float(load.rate / able) for part, (able, _) in parts.items()},
            "kv_bytes_per_request": float(self.traffic.service.caches.mean()),
            "tokens_per_s": tokens_per_s,
            "tokens": tokens_per_s * served.duration,
        }
        if overloaded:
            free = replace(balance, prefill_cost=FREE, decode_cost=FREE, floor=0.0).capacities.get(
                bottleneck, most
            )
            aside = f" ({_rounded(free)} if its exchanges took no time)" if free > 1.01 * most else ""
            text = Note(
                "overloaded",
                f"{plan.name}: {load.rate:,.10g} requests a second cannot be served: {words} can take about "
                f"{_rounded(most)}{aside}. Waiting would grow without end, so no latency is given. Lower 'rate', or "
                "add to that part.",
            )
            return Findings(figures | _latencies(served, None), [text], [text])
        waits = balance.waits(load)
        figures |= _latencies(served, waits)
        depends = _depends(served, load, waits, figures)
        if not plan.is_first_run:
            return Findings(figures, depends=depends)
        lines = _lines(f"{plan.name}: ", figures, load, balance.decode.work.model.size, balance.is_shared)
        return Findings(figures, lines, _warnings(figures, load, words, self.traffic), depends)


def _rounded(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.10g}"


def _latencies(served: Served, waits: Waits | None) -> dict[str, Any]:
    """The same keys whether or not there are figures, so that a sweep's columns line up."""
    keys = [f"{time}_p{percentile}_s" for time in TIMES for percentile in PERCENTILES]
    keys += ["decode_batch", "ttft_latency_share", "ttft_limit", "tpot_latency_share", "tpot_limit"]
    if waits is None:
        return dict.fromkeys(keys) | {"ttft_limit": "overload", "tpot_limit": "overload"}
    exchanges = served.exchanges(waits.batch)
    network: FloatArray = exchanges.network
    # Chance in the batch and contention in the network are taken to be independent.
    later = np.add.outer(
        waits.later, np.quantile(network, LEVELS) - served.balance.decode_cost.at(waits.batch)
    )
    samples = waits.ttft, waits.first.network, waits.queue, served.transfer, later, network
    values = [value for times in samples for value in np.percentile(times, PERCENTILES).tolist()]
    values.append(float(waits.batch))
    for share in (waits.first.latency_share, exchanges.latency_share):
        values += [share, "none" if share is None else "latency" if share > 0.5 else "bandwidth"]
    return dict(zip(keys, values, strict=True))


def _depends(
    served: Served, load: Load, waits: Waits, figures: dict[str, Any]
) -> dict[str, dict[Parameter, float]]:
    """At a given rate, slower steps also fill the batches and the queue, which magnifies their error."""
    step = step_parameter(served.balance.decode.work.model)
    later, queued = (
        (1.0, 1.0) if load.concurrency else (1 / (1 - waits.feedback), 1 / (1 - figures["prefill_load"]))
    )
    depends = {}
    for at in PERCENTILES:
        ttft, queue = figures[f"ttft_p{at}_s"], figures[f"ttft_queue_p{at}_s"]
        first = 1 + (queue * (queued - 1) - figures[f"kv_transfer_p{at}_s"]) / ttft
        depends[f"ttft_p{at}_s"] = {FIRST_TOKEN: min(first, MOST_GAIN)}
        depends[f"tpot_p{at}_s"] = {step: min(later, MOST_GAIN)}
    return depends


def _lines(name: str, figures: dict[str, Any], load: Load, size: str, is_shared: bool) -> list[str]:
    def both(time: str) -> str:
        return ", ".join(f"p{at} {format_time(figures[f'{time}_p{at}_s'])}" for at in PERCENTILES)

    def network(time: str) -> str:
        share, limit = figures[f"{time}_latency_share"], figures[f"{time}_limit"]
        if share is None:
            return "the network has no part in it"
        return f"the network's part is {both(f'{time}_network')}, limited by {limit} ({max(share, 1 - share):.0%})"

    requests = f"{load.rate:,.10g} requests a second"
    if load.concurrency:
        requests = f"{load.concurrency:,} requests in flight, which come to {_rounded(load.rate)} a second,"
    pools = (
        f"the prefill pool to {figures['prefill_load']:.0%}, the decode pool to {figures['decode_load']:.0%}"
    )
    if is_shared:
        pools = f"the shared pool to {figures['decode_load']:.0%}"
    transfer = "" if is_shared else f" Of that, the KV transfer is {both('kv_transfer')}."
    return [
        f"{name}the model has {size}.",
        f"{name}{requests} load {pools} and the tightest link to {figures['network_load']:.0%}.",
        f"{name}first token {both('ttft')}; {network('ttft')}.{transfer}",
        f"{name}each later token {both('tpot')}; {network('tpot')}.",
    ]


def _warnings(figures: dict[str, Any], load: Load, bottleneck: str, traffic: Traffic) -> list[Note]:
    found, name, share = [], traffic.plan.name, load.rate / figures["max_rate_per_s"]
    if share > NEARLY_FULL and not load.concurrency:
        found.append(
            Note(
                "near-overload",
                f"{name}: the load on {bottleneck} is {share:.0%}, so a small error in its capacity makes a large "
                "one in the waits."
                " Lower 'rate', or add to that part.",
            )
        )
    if traffic.plan.fabric.loss is not None:
        found.append(
            Note(
                "timeouts-drawn-once",
                f"{name}: a decode replica's timeouts on lossy cables are drawn once for all its exchanges, "
                "so the time per token is rough. Compare seeds.",
            )
        )
    return found
