"""One mixture-of-experts layer's traffic."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from flowmodel.arrays import IntArray, divisors
from flowmodel.errors import ScenarioError
from flowmodel.items.patterns import two_or_more
from flowmodel.spec import Count, Whole
from flowmodel.wording import nearest
from flowmodel.workload.hosts import Hosts
from flowmodel.workload.item import Item
from flowmodel.workload.moe.emit import add_direction
from flowmodel.workload.moe.figures import Direction, reporter
from flowmodel.workload.moe.gate import MOST_EXPERTS, MOST_TOP_K, Gate
from flowmodel.workload.moe.kernels import Kernels
from flowmodel.workload.moe.options import Multicast, Precision, Skew, server_limit
from flowmodel.workload.moe.traffic import Exchange
from flowmodel.workload.placement import are_whole_domains, fill, spare_note
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.accelerator import BYTES
from flowmodel.workload.training.transformer import Transformer, Width, check_top_k

DEFAULT_EXPERTS, DEFAULT_TOP_K, DEFAULT_HIDDEN = 256, 8, 7168
"""DeepSeek-V3's."""


class Moe(Item):
    """Each GPU dispatches its tokens to their experts, and then the results are combined on the way back."""

    kind: Literal["moe"] = "moe"
    model: Transformer | None = None
    """A preset or a shape, from which ``experts``, ``top_k``, ``hidden`` and ``max_servers`` default."""
    experts: Annotated[Count, Field(le=MOST_EXPERTS)] | None = None
    """The experts, which are dealt in order over the GPUs of each group; 256 without a ``model``."""
    top_k: Annotated[Count, Field(le=MOST_TOP_K)] | None = None
    """How many of them each token visits; 8 without a ``model``."""
    hidden: Width | None = None
    """The numbers in one token; 7,168 without a ``model``."""
    tokens: Count = 4096
    """The tokens on each GPU."""
    ranks: Hosts | None = None
    """A count or a choice of hosts; all by default."""
    ep: Count | None = None
    """The GPUs in a group. Each so many ranks in a row hold all the experts; as many as can by default."""
    skew: Skew = 0.0
    """The Zipf exponent of the experts' popularity: the i-th most popular has the weight ``i ** -skew``."""
    hot: dict[Whole, Annotated[float, Field(ge=1e-6, le=1e6)]] = Field(default_factory=dict)
    """Experts, by number, whose weight is multiplied by this much."""
    dispatch: Precision = "fp8"
    """The precision on the way out."""
    combine: Precision = "bf16"
    """The precision on the way back."""
    max_servers: Count | None = None
    """The most servers among which one token's experts may lie."""
    multicast: Multicast = "auto"
    """A token is sent once for each expert (``none``), ``gpu`` or ``server``, or a ``switch`` copies it.
    ``auto`` is ``server`` if there is a limit on servers, and else ``none``."""
    kernels: Kernels | None = None
    """What the kernels cost. By default they are today's if the software is ``nccl``, as it is with a ``server``."""
    only: Literal["dispatch", "combine"] | None = None
    """One way alone, so that other items can come between the two."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.model and not (self.model.experts or self.experts):
            message = f"{self.model.label} has no experts. Add 'experts', or use deepseek-v3 or mixtral-8x7b."
            raise ScenarioError(message, "model")
        other = "combine" if self.only == "dispatch" else "dispatch"
        if self.only and other in self.to_data():
            raise ScenarioError(f"only the {self.only} runs. Remove this key, or 'only'.", other)
        gate = self._gate()
        check_top_k(gate.top_k, gate.experts)
        if self.hot and max(self.hot) >= gate.experts:
            raise ScenarioError(f"there is no expert {max(self.hot)}. Use 0 to {gate.experts - 1}.", "hot")
        return self

    def _gate(self, max_servers: int | None = None) -> Gate:
        model = self.model
        return Gate(
            experts=self.experts or (model.experts if model else DEFAULT_EXPERTS),
            top_k=self.top_k or (model.top_k if model else DEFAULT_TOP_K),
            skew=self.skew,
            max_servers=max_servers,
            multicast=str(self.multicast),
            hot=tuple(self.hot.items()),
        )

    def spans(self) -> tuple[int, ...]:
        return (self.ep,) if self.ep else ()

    def _groups(self, plan: Plan, experts: int) -> IntArray:
        ranks = two_or_more(plan, self.ranks, "ranks")
        if isinstance(self.ranks, int):
            ranks = plan.select(self.ranks, "ranks", self.spans())
        elif are_whole_domains(plan.fabric, ranks):
            given, ranks = ranks.size, fill(plan.fabric, ranks, self.spans())
            if ranks.size < given:
                plan.assume(spare_note(plan.job, ranks.size, given))
        sizes = divisors(ranks.size)[1:]
        ep = self.ep or max((size for size in sizes if size <= experts), default=sizes[0])
        if ep not in sizes:
            message = f"{ranks.size:,} ranks do not make groups of {ep:,} that exchange tokens."
            raise ScenarioError(f"{message} Use {nearest(ep, sizes)}.", "ep")
        return ranks.reshape(-1, ep)

    def emit(self, plan: Plan) -> None:
        gate = self._gate(self.max_servers or (server_limit(self.model, plan) if self.model else None))
        hidden = self.hidden or (self.model.hidden if self.model else DEFAULT_HIDDEN)
        exchange, directions = Exchange(plan, self._groups(plan, gate.experts), gate), {}
        plan.occupy(exchange.layout.host)
        plan.assume(
            f"Each GPU sends {self.tokens:,} tokens of {hidden:,} numbers to {gate.top_k} of "
            f"{gate.experts:,} experts, out in {self.dispatch} and back in {self.combine}; multicast is "
            f"{gate.copying}. Every pair carries its expected share, and the experts take no time.",
            code="moe-model",
            about="method",
        )
        for name in [self.only] if self.only else ["dispatch", "combine"]:
            phase, size = getattr(exchange, name), float(self.tokens) * hidden * BYTES[getattr(self, name)]
            directions[name] = Direction(
                add_direction(exchange, phase, size, self.tokens, self.kernels), phase.streams, size
            )
        if not self.only:
            plan.order(directions["dispatch"].span.end, directions["combine"].span.begin)
        plan.report = reporter(exchange, directions)
