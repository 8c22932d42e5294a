"""A transformer's shape, and the parameters, operations and cache that follow from it."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, model_validator

from flowmodel.errors import ScenarioError, check_choice, under
from flowmodel.notes import Note
from flowmodel.spec import Count, Fraction, InputFile, Spec, Whole, clear_errors
from flowmodel.workload.training.huggingface import read_config

MOST_LAYERS = 10_000
Width = Annotated[Count, Field(le=10**7)]
_LLAMA = {"kv_heads": 8, "gated": True, "tied": False, "vocabulary": 128_256}
_MIXTRAL = _LLAMA | {"experts": 8, "top_k": 2}
MODELS: dict[str, dict[str, Any]] = {
    "llama3-8b": _LLAMA | {"layers": 32, "hidden": 4096, "heads": 32, "ffn": 14_336},
    "llama3-70b": _LLAMA | {"layers": 80, "hidden": 8192, "heads": 64, "ffn": 28_672},
    "llama3-405b": _LLAMA | {"layers": 126, "hidden": 16_384, "heads": 128, "ffn": 53_248},
    "gpt3-175b": {"layers": 96, "hidden": 12_288, "heads": 96, "context": 2048},
    "mixtral-8x7b": _MIXTRAL
    | {"layers": 32, "hidden": 4096, "heads": 32, "ffn": 14_336, "vocabulary": 32_000},
    "mixtral-8x22b": _MIXTRAL
    | {"layers": 56, "hidden": 6144, "heads": 48, "ffn": 16_384, "vocabulary": 32_768},
    "deepseek-v3": {
        **{"layers": 61, "hidden": 7168, "heads": 128, "head_size": 128, "ffn": 18_432, "context": 4096},
        **{"gated": True, "tied": False, "vocabulary": 129_280},
        **{"experts": 256, "top_k": 8, "expert_ffn": 2048, "shared_experts": 1, "dense_layers": 3},
        **{"servers_per_token": 4, "latent": {"kv": 512, "query": 1536, "rotary": 64}},
    },
}
"""The shapes that the makers publish. The tests check each against its published count of parameters."""


def check_top_k(top_k: int, experts: int) -> None:
    if 0 < experts < top_k:
        raise ScenarioError(
            f"a token cannot visit {top_k} of {experts} experts. Use at most {experts}.", "top_k"
        )


class Latent(Spec):
    """Multi-head latent attention, which caches one short vector for all the heads."""

    kv: Width
    """The width to which keys and values are compressed."""
    query: Width | None = None
    """The width to which queries are, if they are compressed."""
    rotary: Width
    """The part of each key that carries its position, and is not compressed."""


class Transformer(Spec):
    """A decoder-only transformer. ``kind`` picks a preset or ``config`` a file, and the other keys override it.

    >>> round(Transformer(kind="llama3-405b").parameters / 1e9, 1)
    405.8
    """

    kind: str = "custom"
    """The preset."""
    config: InputFile | None = None
    """A Hugging Face ``config.json`` that gives the shape. Its path may also stand where a preset's name does."""
    layers: Annotated[Count, Field(le=MOST_LAYERS)] = 1
    """Its layers. Without a preset, give this, ``hidden`` and ``heads``."""
    hidden: Width = 1
    """The width of a token's activation."""
    heads: Width = 1
    """The attention heads."""
    kv_heads: Width | None = None
    """The heads of keys and values; as many as ``heads`` by default."""
    head_size: Width | None = None
    """The width of a head; ``hidden / heads`` by default."""
    latent: Latent | None = None
    """The compression of latent attention, if the model uses it."""
    window: Count | None = None
    """The most tokens that a token attends to, in the layers that have a sliding window."""
    window_share: Fraction = 1.0
    """The share of the layers that have that window. They are spread evenly among the rest."""
    ffn: Width | None = None
    """The width inside a dense feed-forward block; four times ``hidden`` by default."""
    gated: bool = False
    """Whether a feed-forward block has three matrices, as SwiGLU does, or two."""
    vocabulary: Width = 51_200
    """The tokens that it knows."""
    tied: bool = True
    """Whether the input and the output share one embedding."""
    context: Count = 8192
    """The length of the sequences on which it is trained, unless a job gives another."""
    experts: Annotated[Whole, Field(le=65_536)] = 0
    """The routed experts of each layer; 0 for a dense model."""
    top_k: Width = 2
    """How many of them each token visits."""
    expert_ffn: Width | None = None
    """The width inside an expert; ``ffn`` by default."""
    shared_experts: Whole = 0
    """The experts that every token visits, on its own GPU."""
    dense_layers: Whole = 0
    """The first layers, which have no experts."""
    servers_per_token: Count | None = None
    """The most servers among which a token's experts lie."""

    @classmethod
    def _interpret(cls, given: Any) -> tuple[type[Spec], Any]:
        keys = given if isinstance(given, Mapping) else {"kind": given}
        if str(keys.get("kind")).lower().endswith(".json"):
            return cls, {**keys, "kind": "custom", "config": keys["kind"]}
        if isinstance(given, str) and "/" in given:
            raise ScenarioError(
                f"{given!r:.80} is neither a preset nor a .json file. Download the model's config.json and give "
                f"its path, or use one of {', '.join(MODELS)}."
            )
        return super()._interpret(given)

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: Any) -> Any:
        given = cls._interpret(given)[1]
        if not isinstance(given, Mapping):
            return given
        check_choice(kind := given.get("kind", "custom"), ["custom", *MODELS], "kind")
        base = MODELS.get(kind, {})
        if given.get("config") is not None:
            if base:
                raise ScenarioError(f"{kind} and this file each give a shape. Remove one of them.", "config")
            with under("config"), clear_errors():
                base = read_config(TypeAdapter(InputFile).validate_python(given["config"])).shape
        whole = {**base, **given}
        if missing := [key for key in ("layers", "hidden", "heads") if key not in whole]:
            raise ScenarioError(
                f"the shape lacks {' and '.join(missing)}. Give layers, hidden and heads, "
                f"the path of a config.json, or a preset: {', '.join(MODELS)}."
            )
        return whole

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.head_size is None and self.hidden % self.heads:
            message = f"{self.heads} heads do not divide a width of {self.hidden}. Use a divisor, or give head_size."
            raise ScenarioError(message, "heads")
        if self.heads % (self.kv_heads or 1):
            message = f"{self.heads} heads cannot share {self.kv_heads} of keys and values. Use a divisor."
            raise ScenarioError(message, "kv_heads")
        check_top_k(self.top_k, self.experts)
        if self.experts and self.dense_layers >= self.layers:
            message = f"{self.dense_layers} leave none of {self.layers} layers for experts. Use fewer."
            raise ScenarioError(message, "dense_layers")
        if self.changed("window_share") and not self.window and self.config is None:
            raise ScenarioError("no layer has a window. Add 'window', or remove this key.", "window_share")
        for key in ("top_k", "expert_ffn", "shared_experts", "dense_layers", "servers_per_token"):
            if not self.experts and self.changed(key) and key not in self._preset():
                raise ScenarioError(
                    "a dense model has no use for this key. Remove it, or add 'experts'.", key
                )
        return self

    def _preset(self) -> dict[str, Any]:
        return read_config(self.config).shape if self.config else MODELS.get(self.kind, {})

    def to_data(self) -> dict[str, Any]:
        """Without the preset's values, so that changing ``kind`` changes the shape."""
        preset = self._preset()
        return {key: value for key, value in super().to_data().items() if preset.get(key) != value}

    def unused(self, *keys: str, because: str, item: str) -> list[Note]:
        """``no_effect`` for those of these keys that are not as the preset has them."""
        preset = self._preset()
        own = [key for key in keys if getattr(self, key) != preset.get(key)]
        return self.no_effect(*own, because=because, under=f"{item}.model") if own else []

    def idle_keys(self, item: str) -> list[Note]:
        notes = self.unused("kv_heads", because="attention is latent", item=item) if self.latent else []
        return notes + (read_config(self.config).notes if self.config else [])

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.config.name if self.config else self.kind

    @property
    def size(self) -> str:
        """Its count of parameters, as summaries print it.

        >>> Transformer(kind="deepseek-v3").size
        '671 billion parameters, of which a token uses 37.55 billion'
        """
        used = f", of which a token uses {self.active_parameters / 1e9:.4g} billion" * bool(self.experts)
        return f"{self.parameters / 1e9:.4g} billion parameters{used}"

    def _beyond_window(self, context: float) -> float:
        return max(context - (self.window or context), 0)

    def reach(self, context: float) -> float:
        """The tokens that the mean layer caches, and that the next token attends to, after ``context`` of them."""
        return context - self.window_share * self._beyond_window(context)

    def attended(self, sequence: float, causal: bool = True) -> float:
        """The tokens that the mean token of a whole sequence attends to in the mean layer.

        >>> Transformer(kind="llama3-8b", window=1024).attended(4096)  # 512 in the first quarter, and then 1,024
        896.0
        """
        if not causal:
            return self.reach(sequence)
        return (sequence - self.window_share * self._beyond_window(sequence) ** 2 / sequence) / 2

    @property
    def moe_layers(self) -> int:
        return self.layers - self.dense_layers if self.experts else 0

    @property
    def head_width(self) -> int:
        return self.head_size or self.hidden // self.heads

    @property
    def ffn_width(self) -> int:
        return self.ffn or 4 * self.hidden

    @property
    def expert_width(self) -> int:
        return self.expert_ffn or self.ffn_width

    @property
    def kv_width(self) -> int:
        """The numbers that one layer caches for one token: its keys and its values."""
        if self.latent:
            return self.latent.kv + self.latent.rotary
        return 2 * (self.kv_heads or self.heads) * self.head_width

    @property
    def attention_parameters(self) -> int:
        """Of one layer. Likewise the next two."""
        wide, latent = self.heads * self.head_width, self.latent
        if latent is None:
            return self.hidden * (2 * wide + self.kv_width)
        queries = wide + self.heads * latent.rotary
        query = latent.query * (self.hidden + queries) if latent.query else self.hidden * queries
        return query + self.hidden * self.kv_width + 2 * latent.kv * wide + wide * self.hidden

    @property
    def ffn_parameters(self) -> int:
        return (2 + self.gated) * self.hidden * self.ffn_width

    @property
    def expert_parameters(self) -> int:
        """Of one expert."""
        return (2 + self.gated) * self.hidden * self.expert_width

    @property
    def unrouted_parameters(self) -> int:
        """Of the router and the shared experts of one layer."""
        return self.hidden * self.experts + self.shared_experts * self.expert_parameters

    @property
    def embedding_parameters(self) -> int:
        """Of one embedding."""
        return self.vocabulary * self.hidden

    @property
    def parameters(self) -> int:
        """All of them but norms and biases."""
        return self._with_experts(self.experts)

    @property
    def active_parameters(self) -> int:
        """Those that one token uses."""
        return self._with_experts(self.top_k)

    def _with_experts(self, count: int) -> int:
        return (
            self.layers * self.attention_parameters
            + (self.layers - self.moe_layers) * self.ffn_parameters
            + self.moe_layers * (self.unrouted_parameters + count * self.expert_parameters)
            + (2 - self.tied) * self.embedding_parameters
        )

    def attention_flops(self, context: float) -> float:
        """One layer's operations for one token that attends to ``context`` others, forward."""
        rotary = self.latent.rotary if self.latent else 0
        return 2 * context * self.heads * (2 * self.head_width + rotary)
