"""A finished step as the figures that its owner asks for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.units import format_size, format_time
from flowmodel.wording import count
from flowmodel.workload.graph import Findings, Outcome
from flowmodel.workload.training.memory import memory_of
from flowmodel.workload.training.pace import Pace
from flowmodel.workload.training.schedule import Step
from flowmodel.workload.training.spec import KINDS

DRAWS = 1000
"""The steps from which percentiles are taken."""
NEGLIGIBLE = 1e-9
"""The share of a step below which a part of it is rounding."""


@dataclass(frozen=True, eq=False)
class Report:
    """Reads one step's figures from a run."""

    name: str
    step: Step
    pace: Pace
    is_first: bool
    """Of the item's repeats. The others print nothing and draw no percentiles."""

    def seconds(self, outcome: Outcome) -> float:
        return float(outcome.finish[self.step.span].max() - outcome.start[self.step.span].min())

    def mean_seconds(self, outcome: Outcome) -> float:
        return float(self._many_steps(outcome).mean())

    def __call__(self, outcome: Outcome) -> Findings:
        work, parallel, seconds = self.step.work, self.step.parallel, self.seconds(outcome)
        compute = float(np.mean(sum(work.seconds))) * parallel.microbatches
        even, paced = (
            float(work.pipeline_seconds(pace).max()) for pace in (self.pace.skewed, self.pace.of_step(0))
        )
        parts = {
            "compute_s": compute,
            "bubble_s": compute * work.bubble,
            "imbalance_s": even - compute * (1 + work.bubble),
            "synchronisation_s": paced - even,
            "exposed_communication_s": seconds - paced,
        }
        parts = {key: part if abs(part) > NEGLIGIBLE * seconds else 0.0 for key, part in parts.items()}
        figures: dict[str, Any] = {
            "parameters": work.job.model.parameters,
            "active_parameters": work.job.model.active_parameters,
            "gpus": parallel.ranks.size,
            "spare_gpus": parallel.spare,
            "dp": parallel.dp,
            "microbatches": parallel.microbatches,
            "step_time_s": seconds,
            **parts,
            "bubble_fraction": work.bubble,
            "tokens": parallel.tokens,
            "tokens_per_s": parallel.tokens / seconds,
            "tflops_per_gpu": work.step_flops(True) / seconds / 1e12,
            "mfu": work.step_flops(False) / seconds / work.device.flops,
            "efficiency": work.efficiency,
            "slowest_gpu": work.slowest,
            "memory_bytes": float(np.max(sum(memory_of(work).values()))),
            "parallelism": self._by_kind(outcome, parts["exposed_communication_s"]),
        }
        if work.job.jitter and self.is_first:
            steps = self._many_steps(outcome)
            figures["step_time_mean_s"] = float(steps.mean())
            figures |= {f"step_time_p{n}_s": float(np.percentile(steps, n)) for n in (50, 90, 99)}
        return Findings(
            figures,
            _lines(self.name, work.job.model.size, figures) * self.is_first,
            depends={"step_time_s": {}},
        )

    def _by_kind(self, outcome: Outcome, exposed: float) -> dict[str, dict[str, Any]]:
        tasks = {kind: np.concatenate(self.step.tasks[kind]) for kind in KINDS if kind in self.step.tasks}
        span, spent = self.step.span, np.zeros(outcome.finish.size)
        path = outcome.path_to(span.start + int(outcome.finish[span].argmax()))
        spent[path] = (outcome.finish - outcome.start)[path]
        # A transfer that outlasts the compute beside it is on the path whole, though only its end is exposed.
        beside = np.concatenate([np.empty(0, int), *self.step.beside])
        covered = sum(spent[each].sum() for each in tasks.values()) - exposed
        if (overlapped := spent[beside].sum()) > 0:
            spent[beside] *= np.clip(1 - covered / overlapped, 0, 1)
        total = sum(spent[each].sum() for each in tasks.values())
        return {
            kind: {
                "bytes": float(outcome.payload[each].sum()),
                "exposed_s": float(exposed * spent[each].sum() / total) if total else 0.0,
                "tier_bytes": {tier: size for tier, size in outcome.tier_bytes(each).items() if size},
            }
            for kind, each in tasks.items()
        }

    def _many_steps(self, outcome: Outcome) -> FloatArray:
        """The step with its jitter drawn again, and each replica's communication as long as it was."""
        work, ends = self.step.work, outcome.finish[self.step.ends]
        draws = range(DRAWS if work.job.jitter else 1)
        rest = self.seconds(outcome) - (ends.max() - ends) - work.pipeline_seconds(self.pace.of_step(0))
        return np.array([(rest + work.pipeline_seconds(self.pace.of_step(n))).max() for n in draws])


def _lines(name: str, size: str, figures: dict[str, Any]) -> list[str]:
    words = {"compute_s": "compute", "bubble_s": "bubble", "imbalance_s": "uneven work"}
    words |= {"synchronisation_s": "slow GPUs", "exposed_communication_s": "exposed communication"}
    gpus = count(figures["gpus"], "GPU")
    gpus += f", with {figures['spare_gpus']:,} spare" * (figures["spare_gpus"] > 0)
    lines = [
        f"{name}: a step takes {format_time(figures['step_time_s'])} on {gpus}; "
        f"{figures['tokens_per_s']:,.0f} tokens/s, {figures['tflops_per_gpu']:.4g} TFLOP/s a GPU, "
        f"MFU {figures['mfu']:.1%}.",
        "  "
        + " + ".join(f"{word} {format_time(figures[key])}" for key, word in words.items() if figures[key]),
    ]
    for kind, found in figures["parallelism"].items():
        tiers = ", ".join(f"{tier} {format_size(size)}" for tier, size in found["tier_bytes"].items())
        lines.append(
            f"  {kind.upper()}: {format_time(found['exposed_s'])} exposed, {format_size(found['bytes'])} sent ({tiers})"
        )
    lines.append(
        f"  The model has {size}. The fullest GPU needs about {format_size(figures['memory_bytes'])}."
    )
    if "step_time_mean_s" in figures:
        times = (
            f"{key} {format_time(figures[f'step_time_{key}_s'])}" for key in ("mean", "p50", "p90", "p99")
        )
        lines.append(f"  Over {DRAWS:,} steps: {', '.join(times)}")
    return ["\n".join(lines)]
