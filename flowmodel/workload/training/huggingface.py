"""A transformer's shape from the ``config.json`` that Hugging Face's ``transformers`` saves with a model."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from flowmodel.encoding import decode
from flowmodel.errors import ScenarioError, suggestion
from flowmodel.notes import Note

LARGEST_FILE = 4_000_000
"""Bytes. Those that list every quantised module have some hundreds of thousands."""
LONGEST_CONTEXT = 8192
"""A file gives the longest sequence that the model serves, and most of its training is on shorter ones."""


class Family(NamedTuple):
    """What a ``model_type`` implies, and its files do not say."""

    gated: bool = True
    tied: bool = False
    head_size: int | None = None
    full_every: int | None = None
    """With a sliding window, one layer in so many attends to all tokens."""
    ffn_widths: int | None = None
    """The feed-forward width over the hidden width, where a file may leave it out."""


_LIKE_LLAMA = (
    "llama mistral mixtral qwen2 qwen2_moe qwen3_moe deepseek_v2 deepseek_v3 kimi_k2 glm4_moe phi3 olmo olmo2 olmo3 "
    "olmoe granite granitemoe"
)
FAMILIES = dict.fromkeys(_LIKE_LLAMA.split(), Family()) | {
    **dict.fromkeys(("qwen3", "glm4"), Family(head_size=128)),
    **dict.fromkeys(("cohere", "smollm3"), Family(tied=True)),
    "cohere2": Family(tied=True, full_every=4),
    "gemma": Family(tied=True, head_size=256),
    "gemma2": Family(tied=True, head_size=256, full_every=2),
    "gemma3_text": Family(tied=True, head_size=256, full_every=6),
    "gpt_oss": Family(head_size=64, full_every=2),
    **dict.fromkeys(("nemotron", "gpt_neox", "phi"), Family(gated=False)),
    "starcoder2": Family(gated=False, tied=True),
    **dict.fromkeys(("gpt2", "bloom", "mpt"), Family(gated=False, tied=True, ffn_widths=4)),
    "gptj": Family(gated=False, ffn_widths=4),
}
NOT_MODELLED = {
    "an encoder": (
        "is_encoder_decoder",
        "add_cross_attention",
        "cross_attention_layers",
        "use_bidirectional_attention",
    ),
    "a model of images or sound": ("vision_config", "audio_config", "text_config"),
    "state-space layers": (
        *(
            "hybrid_override_pattern",
            "layers_block_type",
            "attn_layer_period",
            "mamba_d_state",
            "mamba_num_heads",
        ),
        *("ssm_state_size", "state_size", "ssm_cfg"),
    ),
    "linear attention": ("linear_attn_config", "linear_num_key_heads", "full_attention_interval"),
    "sparse attention": ("index_topk",),
    "attention in chunks": ("attention_chunk_size",),
    "layers of different shapes": ("block_configs",),
}
"""The fields that show each, when they are set."""
MPT_VARIANTS = {"attn_config": ("attn_type", "multihead_attention"), "ffn_config": ("ffn_type", "mptmlp")}
"""MPT's files nest these, with the one value of each that is modelled."""


class Config(NamedTuple):
    shape: dict[str, Any]
    """Keys of ``Transformer``."""
    notes: list[Note]


class _Fields:
    """A file's fields. Its refusals name the file and the field."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise ScenarioError(f"{self.name} has over {LARGEST_FILE:,} bytes. Give the model's config.json.")
        try:
            self.given = json.loads(decode(data) or "")
        except (ValueError, RecursionError) as error:
            raise ScenarioError(f"{self.name} is not JSON ({error}). Give the model's config.json.") from None
        if not isinstance(self.given, dict) or not isinstance(self.given.get("model_type"), str):
            raise ScenarioError(f"{self.name} has no 'model_type'. Give the model's config.json.")

    def refusal(self, field: str, why: str) -> ScenarioError:
        value = json.dumps(self.given[field])
        return ScenarioError(f"{self.name} has '{field}': {value[:60]}{'...' * (len(value) > 60)}, {why}")

    def unmodelled(self, field: str, what: str) -> ScenarioError:
        return self.refusal(
            field,
            f"which shows {what}. Only decoders whose layers each have attention and a feed-forward block are "
            "modelled. Give the nearest such shape, as in {layers: 40, hidden: 6144, heads: 48}.",
        )

    def number(self, *names: str, required: bool = False) -> int:
        """The first of these fields that is set, or 0."""
        for name in names:
            if (value := self.given.get(name)) is not None:
                if (
                    type(value) not in (int, float)
                    or not 0 <= value < 1e12
                    or value % 1
                    or (required and not value)
                ):
                    raise self.refusal(
                        name, f"which is not a whole number{' above 0' * required}. Give one, without quotes."
                    )
                return int(value)
        if required:
            raise ScenarioError(f"{self.name} lacks '{names[0]}'. Add it.")
        return 0

    def flag(self, name: str, default: bool) -> bool:
        if not isinstance(value := self.given.get(name, default), bool):
            raise self.refusal(name, "which is neither true nor false. Correct it.")
        return value


def read_config(path: Path) -> Config:
    """Read the file, or refuse an architecture that ``Transformer`` cannot describe."""
    fields = _Fields(path)
    for what, telling in NOT_MODELLED.items():
        for name in filter(fields.given.get, telling):
            raise fields.unmodelled(name, what)
    if (family := FAMILIES.get(kind := fields.given["model_type"].lower())) is None:
        raise fields.refusal(
            "model_type",
            f"which is not modelled.{suggestion(kind, FAMILIES)} Give its shape, as in {{layers: 40, hidden: 6144, "
            f"heads: 48}}, or a model of one of the types {', '.join(sorted(FAMILIES))}.",
        )
    for name, plain in MPT_VARIANTS.items():
        if isinstance(part := fields.given.get(name), dict) and part.get(plain[0], plain[1]) != plain[1]:
            raise fields.unmodelled(name, f"the {plain[0]} {part[plain[0]]!r:.40}")
    shape = _dense(fields, family)
    shape |= _latent(fields) | _window(fields, family, shape["layers"]) | _experts(fields, shape["ffn"])
    text = f"The layers for multi-token prediction in {fields.name} are left out."
    notes = [Note("no-multi-token-prediction", text, about="method")] * bool(
        fields.number("num_nextn_predict_layers")
    )
    return Config({key: value for key, value in shape.items() if value is not None}, notes)


def _dense(fields: _Fields, family: Family) -> dict[str, Any]:
    hidden = fields.number("hidden_size", "n_embd", "n_embed", "d_model", required=True)
    ffn = fields.number("intermediate_size", "n_inner", required=not family.ffn_widths)
    longest = fields.number("max_position_embeddings", "n_positions", "max_seq_len") or LONGEST_CONTEXT
    return {
        "layers": fields.number("num_hidden_layers", "n_layer", "n_layers", required=True),
        "hidden": hidden,
        "heads": fields.number("num_attention_heads", "n_head", "n_heads", required=True),
        "kv_heads": fields.number("num_key_value_heads") or None,
        "head_size": fields.number("head_dim") or family.head_size,
        "ffn": ffn or hidden * (fields.number("expansion_ratio") or family.ffn_widths or 0),
        "gated": family.gated,
        "vocabulary": fields.number("vocab_size", required=True),
        "tied": fields.flag("tie_word_embeddings", family.tied),
        "context": min(longest, LONGEST_CONTEXT),
    }


def _latent(fields: _Fields) -> dict[str, Any]:
    if not (kv := fields.number("kv_lora_rank")):
        return {}
    width = fields.number("qk_nope_head_dim", required=True)
    if fields.number("v_head_dim", required=True) != width:
        raise fields.unmodelled("v_head_dim", "values of another width than their keys")
    latent = {"kv": kv, "rotary": fields.number("qk_rope_head_dim", required=True)}
    query = fields.number("q_lora_rank")
    return {"latent": latent | ({"query": query} if query else {}), "head_size": width, "kv_heads": None}


def _window(fields: _Fields, family: Family, layers: int) -> dict[str, Any]:
    if (types := fields.given.get("layer_types")) is not None:
        if not isinstance(types, list) or len(types) != layers:
            raise fields.refusal("layer_types", f"which is not a list of {layers} layers. Correct it.")
        for other in (each for each in types if each not in ("full_attention", "sliding_attention")):
            raise fields.unmodelled("layer_types", f"layers of the type {other!r:.40}")
        windowed = types.count("sliding_attention")
    elif fields.given["model_type"].startswith("qwen"):
        windowed = fields.flag("use_sliding_window", False) * max(
            layers - fields.number("max_window_layers"), 0
        )
    else:
        every = fields.number("sliding_window_pattern") or family.full_every
        windowed = layers - (layers // every if every else 0)
    window = fields.number("sliding_window", required=bool(types and windowed))
    if not (window and windowed):
        return {}
    return {"window": window, "window_share": windowed / layers}


def _experts(fields: _Fields, ffn: int) -> dict[str, Any]:
    if not (experts := fields.number("n_routed_experts", "num_local_experts", "num_experts")):
        return {}
    for name in ("decoder_sparse_step", "moe_layer_freq"):
        if fields.given.get(name) not in (None, 1):
            raise fields.unmodelled(name, "dense layers between those with experts")
    dense = fields.given.get("mlp_only_layers") or []
    if not isinstance(dense, list) or dense != list(range(len(dense))):
        raise fields.unmodelled("mlp_only_layers", "dense layers between those with experts")
    width = fields.number("moe_intermediate_size") or ffn
    shared, rest = divmod(fields.number("shared_expert_intermediate_size"), width)
    if rest:
        raise fields.unmodelled(
            "shared_expert_intermediate_size", "a shared expert that is no multiple of the others"
        )
    groups = fields.number("topk_group")
    return {
        "experts": experts,
        "top_k": fields.number("num_experts_per_tok", "experts_per_token", required=True),
        "expert_ffn": width,
        "shared_experts": shared or fields.number("n_shared_experts"),
        "dense_layers": len(dense) or fields.number("first_k_dense_replace"),
        "servers_per_token": groups if 0 < groups < fields.number("n_group") else None,
    }
