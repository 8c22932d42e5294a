"""What a job needs of each GPU's memory."""

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.errors import ScenarioError
from flowmodel.units import format_size
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.work import ADAM_BYTES, MASTER_BYTES, Work


def memory_of(work: Work) -> dict[str, FloatArray]:
    """The least bytes that a GPU of each stage needs, by what they hold. Buffers and fragmentation come on top."""
    job, whole = work.job, work.dense_parameters + work.expert_parameters
    held = np.minimum(work.shard + whole / work.layers, whole) if job.fsdp else whole
    return {
        "weights": held * work.weight_bytes,
        "gradients": held * work.gradient_bytes,
        "optimizer": work.shard * (ADAM_BYTES + MASTER_BYTES * (job.precision != "fp32")),
        "activations": _activations(work),
    }


def _in_flight(work: Work) -> FloatArray:
    """The microbatches whose activations a stage keeps. One that puts gradients off keeps as many as the first."""
    parallel, schedule = work.parallel, work.job.schedule
    pp, chunks = parallel.pp, parallel.chunks
    later = np.arange(pp)[::-1] if schedule == "1f1b" else np.full(pp, pp - 1 + (schedule == "dualpipe"))
    ahead = later + 1 if chunks == 1 else (2 * later + (chunks - 1) * pp + 1) / chunks
    return np.minimum(ahead, parallel.microbatches) * 1.0


def _activations(work: Work) -> FloatArray:
    """A layer keeps the inputs of its two blocks, attention's inputs and output, and two inner vectors.

    With selective recomputation it does without attention's output, and keeps only the inner vectors that are the
    inputs of the activation function.
    """
    job, model, selective = work.job, work.job.model, work.job.recompute == "selective"
    ffn, kept = model.ffn_width, _in_flight(work) * work.layers
    experts = float((model.top_k + model.shared_experts) * model.expert_width)
    inner = (ffn + (experts - ffn) * work.moe_layers / work.layers) * (1 + model.gated if selective else 2)
    layer = 2 * model.hidden + (2 - selective) * model.heads * model.head_width + model.kv_width + inner
    numbers = kept * model.hidden + layer if job.recomputes_all else kept * layer
    return numbers * work.tokens / job.tp * work.activation_bytes


def check_memory(work: Work, plan: Plan) -> None:
    """Refuse a job whose weights and optimizer state cannot fit. The rest is an estimate, which real runs beat."""
    parts, job, has = memory_of(work), work.job, work.device.memory
    sharding = ["'fsdp: true'"] * (not job.fsdp and work.parallel.dp > 1) + ["more tp or pp", "more GPUs"]

    def fullest(*kinds: str) -> tuple[int, float, str]:
        total = np.sum([parts[kind] for kind in kinds], axis=0)
        stage = int(total.argmax())
        listed = ", ".join(f"{kind} {format_size(parts[kind][stage])}" for kind in kinds)
        needs = (
            f"a GPU of stage {stage} needs {format_size(total[stage])} ({listed}) and has {format_size(has)}"
        )
        return stage, total[stage], needs

    _, total, needs = fullest("weights", "optimizer")
    if total > has:
        raise ScenarioError(
            f"the model cannot fit in memory: {needs}. Use {', or '.join(sharding)}.", "model"
        )
    stage, total, needs = fullest(*parts)
    if total > has:
        less = ["'recompute: true'"] * (not job.recomputes_all) + ["a smaller microbatch"] * (
            job.microbatch > 1
        )
        ways = [*less, "more tp or cp"] if parts["activations"][stage] > total / 2 else sharding
        plan.warn(
            f"{plan.job} may not fit in memory: by estimate, {needs}. Try {', or '.join(ways)}.",
            code="memory",
        )
