"""A model served from a prefill pool and a decode pool, or from one pool that does both."""

import re
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, WithJsonSchema, field_validator, model_validator

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError
from flowmodel.spec import Count, Positive
from flowmodel.units import Time, format_size
from flowmodel.workload.hosts import Hosts
from flowmodel.workload.inference.compute import Runtime, Work, step_parameter
from flowmodel.workload.inference.figures import Report
from flowmodel.workload.inference.pools import Pool, Replicas, lay_out
from flowmodel.workload.inference.queues import FREE, Decode, Prefill
from flowmodel.workload.inference.service import Service, Traffic, costed
from flowmodel.workload.inference.traffic import Sending
from flowmodel.workload.item import Item
from flowmodel.workload.moe.kernels import Kernels, kernels_of
from flowmodel.workload.moe.options import Multicast, Precision, Skew, gate_of
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.accelerator import Accelerator
from flowmodel.workload.training.roofline import Roofline
from flowmodel.workload.training.transformer import Transformer

PREFILL_BATCH, DECODE_BATCH = 8192, 256
USUAL_DECODE_BATCH = 32
"""At which the exchanges' cost is first estimated."""
DEFAULT_LOAD = 0.1
"""The default rate, as a share of what the pools could serve if the network took no time."""
DEFAULT_REQUESTS, REQUESTS_PER_WORKER, MOST_REQUESTS = 1000, 10, 200_000
BATCH_TIMES = 10
"""The default requests come for this many times a prefill's time, so that each kind of traffic meets the others."""
Tokens = Annotated[Count, Field(le=10**8)]
RequestRate = Annotated[
    Positive, Field(ge=1e-3, le=1e12), WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string"}]})
]
_PER_TIME = re.compile(r"\s*(\d{1,12}\.?\d{0,12})\s*/\s*(s|min|h)\s*")


class Inference(Item):
    """Requests come at random. One pool reads each prompt and sends its KV cache to another, or answers it itself."""

    kind: Literal["inference"] = "inference"
    model: Transformer = Field(default_factory=lambda: Transformer(kind="llama3-70b"))
    """A preset or a shape; ``llama3-70b`` by default."""
    prefill: Pool = Pool()
    """The GPUs that read prompts."""
    decode: Pool = Pool()
    """The GPUs that write answers."""
    shared: Pool | None = None
    """GPUs that do both, in place of the two pools. Only ``prefill.batch`` may then be given beside it."""
    concurrency: Annotated[Count, Field(le=10**8)] | None = None
    """The most requests in flight. Without a ``rate``, a new one comes whenever one ends."""
    rate: RequestRate | None = None
    """Requests a second, or ``600/min``; by default a tenth of what the GPUs could serve with a free network."""
    prompt: Tokens = 2048
    """The mean tokens of a prompt."""
    output: Tokens = 256
    """The mean tokens of an answer."""
    spread: float = Field(default=0.0, ge=0, le=4)
    """The standard deviation of the prompts' lengths, over their mean. They are log-normal."""
    requests: Annotated[Count, Field(le=MOST_REQUESTS)] | None = None
    """How many to put on the fabric; by default 1,000, or more where the pools or the batches are large."""
    precision: Precision = "bf16"
    """That of the weights, the arithmetic and the tokens sent to experts."""
    kv_precision: Precision = "bf16"
    """That of the cache."""
    skew: Skew = 0.0
    """The Zipf exponent of the experts' popularity, as in ``moe``."""
    multicast: Multicast = "auto"
    """Where the copies of a token for its experts are made, as in ``moe``. In decode, ``auto`` is ``none``."""
    kernels: Kernels | None = None
    """What the experts' kernels cost, as in ``moe``."""
    runtime: Runtime = Runtime()
    """What the serving software adds to the GPU's time."""
    gpu: Accelerator = Accelerator()
    """The server's by default."""
    efficiency: Annotated[Positive, Field(ge=1e-3, le=1)] | None = None
    """The share of its peak at which a GPU multiplies large matrices; by default the roofline's for that GPU."""

    @field_validator("rate", mode="before")
    @classmethod
    def _per_second(cls, given: Any) -> Any:
        match = _PER_TIME.fullmatch(given) if isinstance(given, str) else None
        return float(match[1]) / Time(f"1{match[2]}") if match else given

    @model_validator(mode="after")
    def _experts_keys_need_experts(self) -> Self:
        for key, default in (("skew", 0), ("multicast", "auto"), ("kernels", None)):
            if getattr(self, key) != default and not self.model.experts:
                raise ScenarioError("the model has no experts. Remove this key.", key)
        return self

    @model_validator(mode="after")
    def _one_pool_or_two(self) -> Self:
        for name, pool in (
            ("prefill", self.prefill.model_copy(update={"batch": None})),
            ("decode", self.decode),
        ):
            if self.shared and pool != Pool():
                raise ScenarioError(
                    "the 'shared' pool stands for this one. Remove one of the two keys.", name
                )
        return self

    @property
    def pools(self) -> dict[str, Pool]:
        return {"shared": self.shared} if self.shared else {"prefill": self.prefill, "decode": self.decode}

    def computes(self) -> bool:
        return True

    def asks_for(self) -> tuple[Hosts | None, ...]:
        return tuple(pool.hosts for pool in self.pools.values())

    def spans(self) -> tuple[int, ...]:
        sizes = (size for pool in self.pools.values() for size in (pool.ep, pool.tp))
        return tuple(sorted(filter(None, sizes), reverse=True))

    def emit(self, plan: Plan) -> None:
        service = self.service(plan)
        asked = self.rate or (np.inf if self.concurrency else self._default_rate(service))
        load = service.balance.load(asked, self.concurrency)
        rate = min(load.rate, service.balance.capacity)
        service = self._for_long_enough(plan, service, rate)
        if (
            load.concurrency
        ):  # requests then come as fast as steps go, so their starts are delays that have a range
            plan.from_zero = False
        traffic = Traffic(service, rate)
        if load.concurrency:
            tasks = np.arange(traffic.tasks.start, traffic.tasks.stop)
            plan.depends(step_parameter(self.model), tasks, of="duration")
        plan.report = Report(traffic, asked, self.concurrency)
        coming = (
            f"{load.concurrency:,} at a time"
            if load.concurrency
            else f"at random, {load.rate:,.10g} a second"
        )
        reading, writing = service.prefill_pool.replicas, service.decode_pool.replicas
        pools = (
            f"Prefill and decode share {writing}"
            if self.shared
            else f"Prefill has {reading}; decode has {writing}"
        )
        gpus = {work.device.name: work.roofline for work in (service.prefill.work, service.decode.work)}
        paces = " and each ".join(
            f"{name} multiplies large matrices at {gpu.rate(self.precision) / gpu.device.peak(self.precision):.0%}"
            for name, gpu in gpus.items()
        )
        plan.assume(
            f"{plan.name}: {traffic.count:,} requests for {self.model.label} in {self.precision} come {coming}, with "
            f"{self.prompt:,} tokens in and {self.output:,} out. {pools}. Each {paces} of its peak, a request "
            f"spends {self.runtime.admission} outside the GPUs, and no exchange overlaps with compute.",
            code="inference-model",
        )

    @staticmethod
    def _default_rate(service: Service) -> float:
        free = replace(service.balance, prefill_cost=FREE, decode_cost=FREE)
        return float(f"{DEFAULT_LOAD * free.capacity:.2g}")

    def _work(self, plan: Plan, hosts: IntArray) -> Work:
        gpu = Roofline(self.gpu.device(plan, hosts))
        gpu = gpu.at(self.efficiency, self.precision) if self.efficiency else gpu
        return Work(self.model, gpu, self.precision, self.kv_precision, self.runtime)

    def _sending(self, plan: Plan) -> tuple[Sending, Sending]:
        """In prefill and in decode, whose steps are captured in graphs and use the direct kernels."""
        gate = gate_of(self.model, plan, self.skew, self.multicast) if self.model.experts else None
        direct = (
            replace(gate, multicast="none", max_servers=None) if gate and self.multicast == "auto" else gate
        )
        kernels = kernels_of(plan, self.kernels)
        tokens, requests = (
            self.prefill.batch or PREFILL_BATCH,
            (self.shared or self.decode).batch or DECODE_BATCH,
        )
        return (
            Sending(gate, kernels, plan.draft.software.launch, tokens),
            Sending(direct, kernels, 0.0, requests, self.runtime.all_reduce),
        )

    def service(self, plan: Plan) -> Service:
        """The pools as they are laid out, and their queues. It adds no task."""
        laid = lay_out(plan, self.pools, partial(self._work, plan))
        first, last = ("shared",) * 2 if self.shared else self.pools
        reading, writing = laid[first], laid[last]
        plan.occupy(np.union1d(reading.gpus, writing.gpus))
        plan.assume(*self.model.idle_keys(plan.job))
        plan.assume(*self.model.unused("context", because="'prompt' gives the length", item=plan.job))
        if max(reading.work.ep, writing.work.ep) == 1:
            because = "no pool spreads its experts"
            plan.assume(*self.no_effect("skew", "multicast", "kernels", because=because, under=plan.job))
            plan.assume(*self.model.unused("servers_per_token", because=because, item=plan.job))
        count, sending = self._count(max(reading.n_workers, writing.n_workers)), self._sending(plan)
        step_tokens = sending[0].full
        readers = costed(plan, reading, sending[0], min(self.prompt, step_tokens))
        writers = costed(plan, writing, sending[1], USUAL_DECODE_BATCH)
        context = self.prompt + self.output / 2
        self._room(first, reading, self.prompt)
        most = min(sending[1].full, self._room(last, writing, context))
        prefill = Prefill(readers.replicas.work, len(reading.gpus), step_tokens, self._prompts(plan, count))
        decode = Decode(writers.replicas.work, writing.n_workers, most, context, self.output)
        return Service(
            plan, readers, writers, prefill, decode, bool(self.shared), int(plan.rng.integers(2**31))
        )

    def _count(self, n_workers: int) -> int:
        fewest = REQUESTS_PER_WORKER * n_workers
        count = self.requests or max(DEFAULT_REQUESTS, fewest)
        if fewest > MOST_REQUESTS:
            raise ScenarioError(
                f"a pool has {n_workers:,} workers, and the limit is {MOST_REQUESTS // REQUESTS_PER_WORKER:,}. "
                "Model a part of the pools at its part of the rate."
            )
        if count < fewest:
            message = f"{count:,} requests cannot load {n_workers:,} workers evenly. Use {fewest:,} or more."
            raise ScenarioError(message, "requests")
        return count

    def _prompts(self, plan: Plan, count: int) -> list[int]:
        """Their lengths are even quantiles whose mean is ``prompt``."""
        from scipy.special import ndtri

        normal = ndtri((plan.rng.permutation(count) + 0.5) / count)
        lengths = np.exp(np.sqrt(np.log1p(self.spread**2)) * normal)
        return np.maximum(np.rint(self.prompt * lengths / lengths.mean()), 1).astype(int).tolist()

    def _for_long_enough(self, plan: Plan, service: Service, rate: float) -> Service:
        if self.requests:
            return service
        batches = service.balance.state(rate).batches
        count = int(min(BATCH_TIMES * rate * np.median(batches.end - batches.start), MOST_REQUESTS))
        if count <= len(service.prefill.prompts):
            return service
        return replace(service, prefill=replace(service.prefill, prompts=self._prompts(plan, count)))

    def _room(self, name: str, pool: Replicas, context: float) -> float:
        """The requests that fit in a worker's memory."""
        work = pool.work
        if work.weights + work.cache(context) > work.device.memory:
            raise ScenarioError(
                f"the model cannot fit in memory. Each GPU needs {format_size(work.weights)} for weights and "
                f"{format_size(work.cache(context))} for one request's cache, and has "
                f"{format_size(work.device.memory)}. Raise 'tp' or 'ep', or lower 'precision'.",
                name,
            )
        return max(float(np.floor(work.room(context))), 1.0)
