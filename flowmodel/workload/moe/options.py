"""The keys that every item with experts shares."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from flowmodel.workload.moe.gate import Gate
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.transformer import Transformer

MOST_SKEW = 4


def _yes_or_no(given: Any) -> Any:
    return ("switch" if given else "none") if isinstance(given, bool) else given


Multicast = Annotated[Literal["auto", "none", "gpu", "server", "switch"] | bool, BeforeValidator(_yes_or_no)]
"""Where the copies of a token are made. ``true`` is ``switch``, and ``false`` is ``none``."""
Skew = Annotated[float, Field(ge=0, le=MOST_SKEW)]
Precision = Literal["fp32", "bf16", "fp16", "fp8", "fp4"]


def server_limit(model: Transformer, plan: Plan) -> int | None:
    """The model's limit on servers per token, which is meant for servers of several GPUs."""
    servers = plan.fabric.servers
    if model.servers_per_token and not (servers and servers.gpus > 1):
        plan.assume(
            "No 'server' holds several GPUs, so the model's limit on servers per token is left out.",
            code="no-server-limit",
            about="bandwidth",
        )
        return None
    return model.servers_per_token


def gate_of(model: Transformer, plan: Plan, skew: float, multicast: str | bool) -> Gate:
    """The gate of a model that has experts."""
    return Gate(
        model.experts, model.top_k, skew, server_limit(model, plan), str(multicast), hidden=model.hidden
    )
