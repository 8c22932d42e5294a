"""The GPU that a model runs on: the item's own, or else the server's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import field_validator

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError, check_choice
from flowmodel.fabric.servers.presets import SERVERS
from flowmodel.fabric.servers.spec import Gpu
from flowmodel.spec import Positive, Spec
from flowmodel.units import PositiveRate, PositiveSize, Rate, Size
from flowmodel.workload.plan import Plan

DEFAULT_GPU = "H100"
UNNAMED = Gpu().name
BYTES: dict[str, float] = {"fp32": 4, "bf16": 2, "fp16": 2, "fp8": 1, "fp4": 0.5}
"""Of one number."""


class Chip(NamedTuple):
    """What a server's preset does not say of its GPU."""

    memory_bandwidth: str
    matrix: float
    """The share of its 16-bit peak that the best-shaped matrix product reaches."""
    fp8: float | None = None
    """Its dense peak in this precision over the 16-bit one, if it has the precision. Likewise ``fp4``."""
    fp4: float | None = None
    sustained: str = "sustained"
    """The field of ``Kernels`` that says how much of ``matrix`` it keeps up over a job."""


CHIPS = {
    "A100": Chip("2039GB/s", 0.869),
    "H100": Chip("3350GB/s", 0.803, 2),
    "H200": Chip("4800GB/s", 0.803, 2),
    "B200": Chip("8TB/s", 0.776, 2, 4, "sustained_blackwell"),
    "GB200": Chip("8TB/s", 0.729, 2, 4, "sustained_blackwell"),
    "B300": Chip("8TB/s", 0.786, 2, 6, "sustained_blackwell"),
    "GB300": Chip("8TB/s", 0.786, 2, 6, "sustained_gb300"),
    "MI300X": Chip("5300GB/s", 0.511, 2),
    "MI355X": Chip("8TB/s", 0.622, 2, 4),
}
"""Rates and peaks are the makers'; NVIDIA's peaks are tabled in the README of NVIDIA/dgxc-benchmarking. ``matrix`` is
from the maximum achievable matmul FLOPS in stas00/ml-engineering, ``compute/accelerator/README.md``. That has no GB300,
which takes the B300's."""
UNKNOWN_CHIP = CHIPS["H100"]._replace(memory_bandwidth="", fp4=4)
"""A GPU without a preset is taken to double its peak each time that its numbers halve."""
GPUS: dict[str, dict[str, Any]] = {
    gpu["name"]: {**gpu, "memory_bandwidth": CHIPS[gpu["name"]].memory_bandwidth}
    for gpu in (server.get("gpu", {}) for server in SERVERS.values())
    if gpu.get("name") in CHIPS
}


class Device(NamedTuple):
    """One GPU's figures, in operations a second, bytes, and bytes a second."""

    name: str
    flops: float
    """Its dense 16-bit peak."""
    memory: float
    stated_bandwidth: float | None

    @property
    def memory_bandwidth(self) -> float:
        """Only some models need it, so a GPU without it is refused no sooner than here."""
        if self.stated_bandwidth is None:
            raise _unknown(self.name, ["memory_bandwidth"])
        return self.stated_bandwidth

    @property
    def chip(self) -> Chip:
        return CHIPS.get(self.name, UNKNOWN_CHIP)

    def peak(self, precision: str) -> float:
        """Its peak with numbers of this precision; ``fp32`` multiplies as TF32."""
        gains = {"fp32": 0.5, "bf16": 1, "fp16": 1, "fp8": self.chip.fp8, "fp4": self.chip.fp4}
        if (gain := gains[precision]) is None:
            least = "fp8" if self.chip.fp8 else "bf16"
            raise ScenarioError(f"an {self.name} cannot multiply in {precision}. Use {least}.", "precision")
        return self.flops * gain


class Accelerator(Spec):
    """A GPU. ``kind`` picks a preset, and the other keys override it."""

    kind: str = "auto"
    """The GPU of any server preset, such as ``H200``, ``GB300`` or ``MI355X``. ``auto`` is the server's GPU, and
    an H100 if none is named."""
    tflops: Positive | None = None
    """Its dense 16-bit peak, in 10^12 operations a second."""
    memory: PositiveSize | None = None
    """Its memory."""
    memory_bandwidth: PositiveRate | None = None
    """The rate at which it reads that memory."""

    @field_validator("kind")
    @classmethod
    def _known(cls, kind: str) -> str:
        check_choice(kind := kind if kind == "auto" else kind.upper(), ["auto", *GPUS])
        return kind

    def device(self, plan: Plan, hosts: IntArray | None = None) -> Device:
        """Its figures on these hosts, or on the item's. An unnamed GPU takes those that it lacks from an H100."""
        servers = (plan.fabric if hosts is None else plan.draft.fabric.seen_from(hosts)).servers
        base = GPUS.get(self.kind) or (servers.spec.gpu.to_data() if servers else {})
        name = base.get("name", UNNAMED)
        given = {**GPUS.get(name.upper(), {}), **_stated(base), **_stated(self.to_data())}
        missing = [key for key in ("tflops", "memory", "memory_bandwidth") if key not in given]
        if missing and name == UNNAMED:
            plan.assume(
                f"No 'server' or 'gpu' gives the GPU's {', '.join(missing)}: an {DEFAULT_GPU}'s are used.",
                code="default-gpu",
                about="compute",
            )
            name, given = name if "tflops" in given else DEFAULT_GPU, {**GPUS[DEFAULT_GPU], **given}
        elif {"tflops", "memory"}.intersection(missing):
            raise _unknown(name, missing)
        bandwidth = Rate(given["memory_bandwidth"]) if "memory_bandwidth" in given else None
        name = name.upper() if name.upper() in GPUS else name
        return Device(name, given["tflops"] * 1e12, Size(given["memory"]), bandwidth)


def _unknown(name: str, missing: list[str]) -> ScenarioError:
    return ScenarioError(
        f"the server's GPU is {name!r}, which has no preset. Give its {', '.join(missing)} under this key, or "
        f"name a GPU with the same figures ({', '.join(GPUS)}).",
        "gpu",
    )


def _stated(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
