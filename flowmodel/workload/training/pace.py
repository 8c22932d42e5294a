"""How fast a job computes: what is assumed of its GPUs, how sure that is, and its jitter and stragglers."""

import math

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.errors import ScenarioError, under
from flowmodel.parameters import Parameter
from flowmodel.seeds import generator
from flowmodel.units import Rate, format_size
from flowmodel.workload.hosts import select_hosts
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.accelerator import BYTES, CHIPS, DEFAULT_GPU, GPUS, Device
from flowmodel.workload.training.layer import FITTED
from flowmodel.workload.training.layout import lay_out
from flowmodel.workload.training.spec import TrainingKeys
from flowmodel.workload.training.traffic import hottest_experts
from flowmodel.workload.training.work import Work

UNMEASURED = ("MI300X", "MI355X")
"""The presets on which no step was measured."""
MEASURED_STEPS = "published steps, each set left out of its own fit"
GPU_SPREADS, UNMEASURED_SPREADS = (0.07, 0.22), (0.3, 0.45)
"""Below and above. The constants are those of tuned software, and other software is slower more often than faster."""
PRECISION_SPREAD, EXPERTS_SPREAD = 0.07, 0.3


def uncertainties(job: TrainingKeys, device: Device) -> list[Parameter]:
    """The factors on every compute time that differ from one real job to the next, and that measured steps calibrate.

    Each GPU and each precision has its own, so a comparison of two of them does not cancel it.
    """
    if job.efficiency:
        return []
    below, above = GPU_SPREADS if _is_measured(device) else UNMEASURED_SPREADS
    found = [Parameter(f"{device.name.lower()} compute", 1.0, below, "compute", MEASURED_STEPS, above)]
    if BYTES[job.precision] != BYTES["bf16"]:
        found.append(Parameter(f"{job.precision} compute", 1.0, PRECISION_SPREAD, "compute", MEASURED_STEPS))
    if job.model.experts:
        found.append(Parameter("expert compute", 1.0, EXPERTS_SPREAD, "compute", MEASURED_STEPS))
    return found


def _is_measured(device: Device) -> bool:
    return device.name in CHIPS and device.name not in UNMEASURED


def work_of(job: TrainingKeys, plan: Plan) -> Work:
    """Lay the job out, and say what is assumed of its compute."""
    parallel, device = lay_out(job, plan), job.gpu.device(plan)
    plan.subject = f"{job.model.parameters / 1e9:.3g} billion parameters in {job.precision} on {device.name}"
    if device.stated_bandwidth is None and not job.efficiency:
        like = GPUS[DEFAULT_GPU]
        bandwidth = Rate(like["memory_bandwidth"]) * device.flops / (like["tflops"] * 1e12)
        device = device._replace(stated_bandwidth=bandwidth)
        plan.assume(
            f"The {device.name}'s memory is taken to move {format_size(bandwidth)} a second, which is in proportion to "
            f"its peak as an {DEFAULT_GPU}'s is. Give 'gpu.memory_bandwidth'.",
            code="default-memory-bandwidth",
            about="compute",
        )
    calibration = math.prod(plan.fitted(each).value for each in uncertainties(job, device))
    work = Work(job, parallel, device, FITTED, calibration)
    if not job.efficiency:
        plan.assume(
            f"{plan.job}: from the shapes of its kernels, compute has an efficiency of {work.efficiency:.1%} of "
            f"{device.flops / 1e12:,.0f} TFLOP/s, with {work.slowest - 1:.1%} more time for its slowest GPU."
            + " Calibrate with a measured step, or set 'efficiency'."
            * (calibration == 1),
            code="compute-efficiency",
            about="compute",
        )
        if job.fsdp and job.fused is None:
            plan.assume(
                f"{plan.job}: with 'fsdp', its kernels are taken to be plain PyTorch's, which are slower than fused "
                "ones. Set 'fused: true' for Megatron's FSDP, or to compare it with other sharding on the same "
                "kernels.",
                code="default-fusion",
                about="compute",
            )
        if not _is_measured(device) and calibration == 1:
            plan.warn(
                f"The compute efficiency is not validated for the {device.name}. Calibrate with a measured step, or "
                "set 'efficiency'.",
                code="efficiency-not-validated",
            )
    return work


class Pace:
    """The stragglers of a job, which stay the same, and its jitter, which is drawn anew for each step."""

    def __init__(self, work: Work, plan: Plan) -> None:
        self.job, self.parallel, self.seed, self.name = work.job, work.parallel, plan.draft.seed, plan.name
        self.skewed = 1 + (hottest_experts(work, plan) - 1) * work.expert_share()
        """Each stage's pace from waiting for its busiest experts."""
        with under("stragglers"):
            self.slow = self._stragglers(plan)[work.parallel.grid]

    def _stragglers(self, plan: Plan) -> FloatArray:
        given, fabric, ranks = self.job.stragglers, plan.fabric, self.parallel.ranks
        if given is None:
            return np.ones(fabric.n_endpoints)
        is_slow = generator(self.seed, "stragglers").random(fabric.n_endpoints) < (given.fraction or 0)
        if given.hosts:
            with under("hosts"):
                named = select_hosts(given.hosts, fabric, ranks, plan.draft.groups)
            if (outside := np.setdiff1d(named, ranks)).size:
                message = f"{fabric.nodes.name(outside[0])} is not in this job. Name one of its GPUs."
                raise ScenarioError(message, "hosts")
            is_slow[named] = True
        plan.assume(
            f"{plan.job}: {is_slow[ranks].sum():,} of {ranks.size:,} GPUs are stragglers.",
            code="stragglers",
            about="method",
        )
        return np.where(is_slow, given.slowdown, 1.0)

    def of_step(self, step: int) -> FloatArray:
        """Replicas by stages. GPUs that exchange within each layer all go at the pace of their slowest."""
        job, pace = self.job, self.slow
        if job.jitter:
            sigma = np.sqrt(np.log1p(job.jitter**2))
            rng = generator(self.seed, "jitter", self.name, step)
            pace = pace * rng.lognormal(-(sigma**2) / 2, sigma, pace.shape)
        slowest = pace.max(axis=(0, 1, 3, 4) if job.fsdp else (1, 3, 4), keepdims=True)
        return np.broadcast_to(slowest[..., 0, 0], pace.shape[:3]).reshape(self.parallel.dp, -1) * self.skewed
