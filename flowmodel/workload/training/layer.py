"""How long one GPU takes over one layer of one microbatch: from the shapes of its kernels, or at a stated efficiency.

Times are arrays of three: the forward pass, the backward pass, and the part of the backward pass that finds the
weights' gradients, which some schedules put off.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.workload.training.accelerator import BYTES, Device
from flowmodel.workload.training.roofline import KERNELS, Kernels, Roofline
from flowmodel.workload.training.spec import TrainingKeys

BACKWARD = 2
"""The backward pass's operations over the forward's."""
ATTENTION_BACKWARD = 2.5
"""The same for FlashAttention, which works its scores out again."""
ACCUMULATED_BYTES = 2 * BYTES["fp32"]
"""A weight's gradient is read and written, since it adds up over the microbatches."""


class Framework(NamedTuple):
    """What a training framework loses beyond its matrix products. ``python -m validation.training_fit`` fits these."""

    kernels: Kernels = KERNELS
    fused: float = 1.52
    """The memory traffic of norms, activation functions and the loss, over the least that they need."""
    unfused: float = 3.46
    """The same where each operation is a kernel of its own."""
    experts: float = 10.1
    """The same for the activation function of routed experts, with their weighting, padding and biases."""
    casts: float = 0.682
    """The same for casting a product's inputs to fewer than 16 bits, some of which other kernels do in passing."""
    routing: float = 2.92
    """How many times a pass copies each token that reaches an expert, to sort it and to put it back."""
    launch: float = 35.3e-6
    """The seconds that the host takes to launch a kernel."""
    interference_tp: float = 2.16
    """The bytes of its own memory traffic that compute loses for each byte of tensor parallelism sent beside it."""
    interference: float = 3.95
    """The same for the other kinds, whose kernels hold some of the GPU's processors while they wait."""
    variation: float = 0.0316
    """The relative standard deviation of the time that GPUs of one type take over the same work."""


FITTED = Framework()


class Layers(NamedTuple):
    dense: FloatArray
    moe: FloatArray
    routed: FloatArray
    """The part of ``moe`` that grows with the tokens that reach a GPU's experts."""
    output: FloatArray
    per_byte: float = 0.0
    """The seconds of a byte of memory traffic, in which the optimizer's step and interference are counted."""


def wide_precision(precision: str) -> str:
    """That of attention, the output layer and all that is no matrix product."""
    return precision if BYTES[precision] >= BYTES["bf16"] else "bf16"


def at_efficiency(job: TrainingKeys, sequence: int, device: Device, efficiency: float) -> Layers:
    """Another precision changes the time at the peak, and not the time that the efficiency loses."""
    model, tokens = job.model, job.microbatch * sequence / (job.cp * job.tp)
    lost, wide = (1 / efficiency - 1) / device.flops, wide_precision(job.precision)

    def matrices(parameters: float, precision: str, again: bool) -> FloatArray:
        return (
            2 * parameters * tokens * (1 / device.peak(precision) + lost) * np.array([1, BACKWARD + again, 1])
        )

    scores = (
        model.attention_flops(model.attended(sequence, job.causal)) * tokens * (1 / device.peak(wide) + lost)
    )
    attention = scores * np.array([1, BACKWARD + bool(job.recompute), 0])
    dense, unrouted, routed = (
        matrices(parameters, job.precision, job.recomputes_all)
        for parameters in (
            model.attention_parameters + model.ffn_parameters,
            model.attention_parameters + model.unrouted_parameters,
            model.top_k * model.expert_parameters,
        )
    )
    output = matrices(model.embedding_parameters, wide, False)
    return Layers(attention + dense, attention + unrouted + routed, routed, output)


@dataclass(frozen=True)
class Shapes:
    """Lists the kernels of a layer, as Megatron-LM runs it with sequence parallelism.

    Its private methods give arrays of five: the three times, and the kernels launched in each of the two passes.
    """

    job: TrainingKeys
    sequence: int
    device: Device
    framework: Framework

    def layers(self) -> Layers:
        model = self.job.model
        attention = self._attention() + 2 * self._elementwise(self._own_tokens * model.hidden, 5, 6)
        dense = attention + self._feed_forward(self._tokens, model.ffn_width / self.job.tp)
        routed = self._routed() if model.experts else np.zeros(5)
        moe = attention + routed + self._unrouted() if model.experts else routed
        return Layers(
            self._launched(self._recomputed(dense)),
            self._launched(self._recomputed(moe)),
            self._recomputed(routed)[:3],
            self._launched(self._output()),
            1 / self._roofline.bandwidth,
        )

    @cached_property
    def _roofline(self) -> Roofline:
        return Roofline(self.device, self.framework.kernels)

    @cached_property
    def _tokens(self) -> float:
        """Those of a tensor-parallel group."""
        return self.job.microbatch * self.sequence / self.job.cp

    @cached_property
    def _own_tokens(self) -> float:
        """Those of one GPU, between a layer's blocks."""
        return self._tokens / self.job.tp

    @cached_property
    def _wide(self) -> str:
        return wide_precision(self.job.precision)

    def _launched(self, layer: FloatArray) -> FloatArray:
        """Short kernels wait for the host and long ones do not, so the longer time hides most of the other."""
        return np.append(np.hypot(layer[:2], layer[3:] * self.framework.launch), layer[2])

    def _recomputed(self, part: FloatArray, selective: bool = False) -> FloatArray:
        """With its forward pass again in the backward one, if the job asks for that."""
        if self.job.recompute and selective != self.job.recomputes_all:
            return part + np.array([0, part[0], 0, 0, part[3]])
        return part

    def _moved(self, forward: float, backward: float, kernels: float = 1) -> FloatArray:
        return np.array(
            [self._roofline.memory(forward), self._roofline.memory(backward), 0, kernels, kernels]
        )

    def _elementwise(
        self, numbers: float, forward: float, backward: float, excess: float | None = None
    ) -> FloatArray:
        """Work that reads or writes these numbers so many times in each pass."""
        usual = self.framework.fused if self.job.is_fused else self.framework.unfused
        n_bytes = numbers * BYTES[self._wide] * (excess or usual)
        return self._moved(forward * n_bytes, backward * n_bytes, kernels=2)

    def _linear(
        self, rows: float, inner: float, columns: float, count: float = 1, wide: bool = False
    ) -> FloatArray:
        """A product, the two that give its gradients, and the casts of its input and of its result's gradient."""
        precision, matmul, result = (
            self._wide if wide else self.job.precision,
            self._roofline.matmul,
            BYTES[self._wide],
        )
        forward = matmul(rows, inner, columns, precision, count, result)
        inputs = matmul(rows, columns, inner, precision, count, result)
        weights = matmul(inner, rows, columns, precision, count, ACCUMULATED_BYTES)
        products = np.array([forward, inputs + weights, weights, count, 2 * count])
        if precision == self._wide:
            return products
        # A cast reads a wide number, and writes a narrow one by rows and another by columns.
        cast = rows * count * (result + 2 * BYTES[precision]) * self.framework.casts
        return products + self._moved(inner * cast, columns * cast, count)

    def _attention(self) -> FloatArray:
        job, model, tokens, latent = self.job, self.job.model, self._tokens, self.job.model.latent
        heads, rotary = model.heads / job.tp, latent.rotary if latent else 0
        values, keys = heads * model.head_width, heads * (model.head_width + rotary)
        if latent:
            down = self._linear(self._own_tokens, model.hidden, (latent.query or 0) + model.kv_width)
            up = self._linear(tokens, latent.query or model.hidden, keys) + self._linear(
                tokens, latent.kv, 2 * values
            )
            projected, turned = down + up, 2 * keys
        else:
            projected = self._linear(tokens, model.hidden, keys + model.kv_width / job.tp)
            turned = keys + model.kv_width / 2 / job.tp
        # Under context parallelism, a query meets each GPU's share of the keys in a kernel of its own.
        attended = model.attended(self.sequence, job.causal) / job.cp
        width = model.head_width + rotary / 2
        scores = self._roofline.attention(tokens * heads, attended, width, self._wide)
        core = job.cp * np.array([scores, ATTENTION_BACKWARD * scores, 0, 1, 1])
        rest = self._elementwise(tokens * turned, 2, 2) + self._linear(tokens, values, model.hidden)
        return projected + self._recomputed(core, selective=True) + rest

    def _feed_forward(self, tokens: float, width: float, experts: float | None = None) -> FloatArray:
        count, excess = (experts, self.framework.experts) if experts else (1, None)
        hidden, inputs = self.job.model.hidden, 1 + self.job.model.gated
        activation = self._elementwise(tokens * width * count, inputs + 1, 2 * inputs + 1, excess)
        products = self._linear(tokens, hidden, inputs * width, count) + self._linear(
            tokens, width, hidden, count
        )
        return products + self._recomputed(activation, selective=True)

    def _routed(self) -> FloatArray:
        job, model = self.job, self.job.model
        arrived, local = self._own_tokens * job.expert_ways * model.top_k, model.experts / job.ep
        copied = 2 * arrived * model.hidden * BYTES[self._wide] * self.framework.routing
        experts = self._feed_forward(arrived / local, model.expert_width / job.expert_ways, local)
        return experts + self._moved(copied, copied, kernels=4)

    def _unrouted(self) -> FloatArray:
        """The router, with the choice and the sorting of its scores, and the shared experts."""
        model = self.job.model
        router = self._linear(self._own_tokens, model.hidden, model.experts, wide=True)
        router += self._elementwise(self._own_tokens * model.experts, 8, 8)
        if not model.shared_experts:
            return router
        return router + self._feed_forward(
            self._tokens, model.shared_experts * model.expert_width / self.job.tp
        )

    def _output(self) -> FloatArray:
        """The loss reads the logits for their largest, for their sum and for their gradient, which it writes."""
        words = self.job.model.vocabulary / self.job.tp
        logits = self._linear(self._tokens, self.job.model.hidden, words, wide=True)
        return logits + self._elementwise(self._tokens * words, 4, 4)
