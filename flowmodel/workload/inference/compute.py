"""How long a replica computes: the roofline's time for each kernel of a step, and what the serving software adds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated

from pydantic import Field

from flowmodel.parameters import Parameter
from flowmodel.spec import Spec
from flowmodel.units import Time
from flowmodel.workload.training.accelerator import BYTES, Device
from flowmodel.workload.training.roofline import Roofline
from flowmodel.workload.training.transformer import Transformer

USABLE_MEMORY = 0.9
"""The share of a GPU's memory that weights and cache may fill, which is vLLM's default."""
SMALL_KERNELS, LATENT_KERNELS, EXPERT_KERNELS = 6, 6, 6
"""A layer's kernels that multiply no large matrix, and those that latent attention and experts add: norms, rotation,
quantisation, routing and the like. They are round counts."""
HIDDEN_PASSES = 8
"""How often a layer's two norms and two residual sums read or write a token's activation."""
GRID = 1.1
"""The ratio between the counts of tokens at which a prefill's products are worked out."""
ACTIVATION_BYTES = BYTES["bf16"]
_FITTED_TO = "Llama 3 70B in vLLM and TensorRT-LLM, on H100, H200 and B200"
DENSE_STEP = Parameter("decode step", 1.0, 0.25, "compute", _FITTED_TO)
EXPERT_STEP = Parameter(
    "decode step with experts", 1.0, 0.4, "compute", f"{_FITTED_TO}; judged on DeepSeek-V3"
)
FIRST_TOKEN = Parameter("first token", 1.0, 0.8, "software", _FITTED_TO)


def step_parameter(model: Transformer) -> Parameter:
    return EXPERT_STEP if model.experts else DENSE_STEP


class Runtime(Spec):
    """What the serving software adds to the GPU's roofline. The defaults are fitted to vLLM and TensorRT-LLM."""

    # validation/checks/inference.py makes the fit, and judges it on each set of measurements that it leaves out.
    kernel: Time = Time("3.8us")
    """Each of a layer's small kernels, such as a norm. A layer has 6, and 6 more for latent attention or experts."""
    cache: Annotated[float, Field(ge=0, le=1000)] = 1.66
    """How many times longer attention takes to read the paged cache than a plain read of its bytes would."""
    all_reduce: Annotated[float, Field(ge=0.01, le=1000)] = 0.5
    """The latency of the software's own all-reduce in a decode step within a server, over that of the library's."""
    admission: Time = Time("67ms")
    """Paid once for each request, outside the GPUs' steps: to receive, tokenise and schedule it, and to reply."""


def _interpolated(seconds: Callable[[float], float]) -> Callable[[float], float]:
    """A queue asks for the time of many counts of tokens. It is nearly linear between counts that are close."""
    known = cache(seconds)

    def between(tokens: float) -> float:
        low = GRID ** math.floor(math.log(tokens, GRID))
        return known(low) + (known(low * GRID) - known(low)) * (tokens / low - 1) / (GRID - 1)

    return between


@dataclass(frozen=True)
class Work:
    """One replica of a model. Bytes and seconds are those of one GPU."""

    model: Transformer
    roofline: Roofline
    precision: str
    cache_precision: str
    runtime: Runtime = field(default_factory=Runtime)
    tp: int = 1
    ep: int = 1
    imbalance: float = 1.0
    """The work of the busiest GPU's experts over the mean."""
    pace: float = 1.0
    """What all its times are multiplied by, to see what a faster or slower one would need."""

    @property
    def device(self) -> Device:
        return self.roofline.device

    @property
    def n_gpus(self) -> int:
        return max(self.tp, self.ep)

    @property
    def n_workers(self) -> int:
        return self.n_gpus // self.tp

    @cached_property
    def weights(self) -> float:
        model = self.model
        routed = model.moe_layers * model.experts * model.expert_parameters
        return ((model.parameters - routed) / self.tp + routed / self.n_gpus) * BYTES[self.precision]

    @cached_property
    def _token_cache(self) -> float:
        """A worker splits a cache by its heads. Any more GPUs hold copies, as all do of a latent cache."""
        model = self.model
        parts = 1 if model.latent else min(self.tp, model.kv_heads or model.heads)
        return model.layers * model.kv_width * BYTES[self.cache_precision] / parts

    def cache(self, context: float) -> float:
        """Of one request. A layer with a sliding window keeps no more than its window."""
        return self._token_cache * self.model.reach(context)

    def room(self, context: float) -> float:
        """The requests of this length for whose caches a worker has memory."""
        return (USABLE_MEMORY * self.device.memory - self.weights) / self.cache(context)

    def _feed_forward(self, tokens: float, width: float, count: float = 1) -> float:
        """``count`` blocks of this width, each for so many tokens, with the activation between their products."""
        model, gpu = self.model, self.roofline
        up = gpu.matmul(tokens, model.hidden, (1 + model.gated) * width, self.precision, count)
        activation = count * tokens * (2 + model.gated) * width * ACTIVATION_BYTES / gpu.bandwidth
        return up + activation + gpu.matmul(tokens, width, model.hidden, self.precision, count)

    def _on_worker(self, tokens: float) -> float:
        """All that the layers do to a worker's tokens, but for attention itself and the routed experts."""
        model, gpu, tp = self.model, self.roofline, self.tp
        hidden, heads = model.hidden, model.heads * model.head_width
        layer = (
            gpu.matmul(tokens, hidden, (model.attention_parameters / hidden - heads) / tp, self.precision)
            + gpu.matmul(tokens, heads / tp, hidden, self.precision)
            + HIDDEN_PASSES * tokens * hidden * ACTIVATION_BYTES / gpu.bandwidth
            + (SMALL_KERNELS + LATENT_KERNELS * bool(model.latent)) * self.runtime.kernel
        )
        dense = self._feed_forward(tokens, model.ffn_width / tp)
        sparse = gpu.matmul(tokens, hidden, model.experts) + EXPERT_KERNELS * self.runtime.kernel
        if model.shared_experts:
            sparse += self._feed_forward(tokens, model.shared_experts * model.expert_width / tp)
        return model.layers * layer + (model.layers - model.moe_layers) * dense + model.moe_layers * sparse

    def _on_experts(self, tokens: float) -> float:
        """The routed experts of the busiest GPU, for the tokens of the replica. Those that none chose are not read."""
        model = self.model
        if not model.experts:
            return 0.0
        chosen = max(model.experts / self.ep * (1 - (1 - model.top_k / model.experts) ** tokens), 1)
        copies = max(tokens * model.top_k * self.imbalance / self.ep, 1)
        width = model.expert_width * self.ep / self.n_gpus
        gathering = (
            4 * copies * model.hidden * ACTIVATION_BYTES / self.roofline.bandwidth
        )  # in, and out again
        return model.moe_layers * (self._feed_forward(copies / chosen, width, chosen) + gathering)

    def _logits(self, requests: float) -> float:
        return self.roofline.matmul(
            requests, self.model.hidden, self.model.vocabulary / self.tp, self.precision
        )

    @cached_property
    def _tabulated(self) -> tuple[Callable[[float], float], Callable[[float], float], float]:
        return _interpolated(self._on_worker), _interpolated(self._on_experts), self._logits(1)

    def layers(self, most: float, total: float) -> float:
        """A step's products, for ``total`` tokens of which the fullest worker has ``most``."""
        on_worker, on_experts, logits = self._tabulated
        return self.pace * (on_worker(most) + (self.model.experts and on_experts(total)) + logits)

    def attention(self, tokens: float, keys: float) -> float:
        """In prefill, for a worker's tokens that together attend to so many keys."""
        model = self.model
        width = model.head_width + (model.latent.rotary / 2 if model.latent else 0)
        return (
            self.pace
            * model.layers
            * self.roofline.attention(tokens * model.heads / self.tp, keys / tokens, width)
        )

    def decode(self, batch: float, context: float) -> float:
        """One step in which each worker has ``batch`` requests of this length."""
        model, gpu, runtime = self.model, self.roofline, self.runtime
        # Latent attention works on the cache as it is, so each head multiplies by the whole latent vector.
        width = model.kv_width + model.latent.kv if model.latent else 2 * model.head_width
        operations = 2 * model.layers * model.heads / self.tp * width * model.reach(context)
        attending = max(operations / gpu.rate("bf16"), runtime.cache * self.cache(context) / gpu.bandwidth)
        products = self._on_worker(batch) + self._on_experts(batch * self.n_workers) + self._logits(batch)
        return self.pace * (products + model.layers * gpu.kernels.floor + batch * attending)
