"""What the kernels that dispatch and combine cost, beside the time of their bytes on the links.

They are DeepEP and its like, which run on the GPU and do not go through the collective library. *Direct* kernels
send a copy of a token for each expert. *Staged* kernels send it once to each GPU or server, through buffers.
"""

from typing import Annotated

from numpy.typing import ArrayLike
from pydantic import Field

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.parameters import Parameter
from flowmodel.spec import Spec
from flowmodel.transport.presets import PRESETS
from flowmodel.units import Rate, Time
from flowmodel.workload.collectives.costs import Costs
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.accelerator import CHIPS, DEFAULT_GPU

STAGED_TOKENS = 16
"""The tokens in one message of a staged kernel; a round assumption."""
_FITTED_TO = "dispatches and combines of DeepEP, TensorRT-LLM and UCCL on H100, H200, H800, B200 and GB200"
OVERHEADS = Parameter("expert kernels' overheads", 1.0, 0.5, "software", _FITTED_TO, spread_above=3.5)
SENDING = Parameter("expert kernels' sending", 1.0, 0.15, "software", _FITTED_TO, spread_above=1.2)
"""The high ends of both admit other implementations, such as older kernels, which are two to four times slower."""


class Kernels(Spec):
    """What one dispatch or one combine costs beside its time on the links. The defaults are fitted."""

    # validation/checks/moe.py makes the fit, and judges it on each set of measurements that it leaves out.
    launch: Time = Time("12us")
    """To start, and to signal every peer."""
    network: Time = Time("10.4us")
    """Paid too if a peer is on another server, to write the NIC's work requests and to poll for flags."""
    staging: Time = Time("25us")
    """Paid too unless ``multicast`` is ``none``, to agree on counts and to fill the buffers."""
    passes: Annotated[float, Field(ge=0, le=1000)] = 4.3
    """How many times each byte crosses the GPU's memory, as it is packed, unpacked or summed."""
    proxy: Time = Time("0.38us")
    """Paid for each message that a thread on the host must post: on EFA or TCP, or without GPUDirect."""

    def overhead(self, costs: Costs, is_staged: bool, tokens: ArrayLike) -> FloatArray:
        """For each group, the time in which its links are idle, in an exchange of ``tokens`` from each GPU."""
        plan, (local, remote) = costs.plan, costs.busiest
        messages = remote * tokens / (STAGED_TOKENS if is_staged else 1)
        return (plan.fitted(OVERHEADS).value if self.is_fitted else 1.0) * (
            self.launch
            + self.network * (costs.layout.n_blocks > 1)
            + self.staging * is_staged
            + self.passes * (local + remote) * costs.size / _memory_bandwidth(plan)
            + self.proxy * messages * _needs_proxy(plan)
        )

    @property
    def is_fitted(self) -> bool:
        return self == Kernels()

    def declare(self, plan: Plan, tasks: IntArray) -> None:
        """Say that these tasks pay the kernels' costs, and give them their range."""
        keys = ["launch", "network", "staging", "passes", *["proxy"] * _needs_proxy(plan)]
        values = ", ".join(f"{key} {getattr(self, key)}" for key in keys)
        plan.assume(
            f"Tokens reach their experts by kernels like DeepEP's, which pay their own costs "
            f"and none of the library's: {values}.",
            code="expert-kernels",
            about="software",
        )
        if self.is_fitted:
            plan.depends(OVERHEADS, tasks, of="duration")
            plan.depends(SENDING, tasks, of="sending")


def kernels_of(plan: Plan, given: Kernels | None) -> Kernels | None:
    """A cluster that runs NCCL has such kernels. Any other library sends for the experts itself."""
    return given or (Kernels() if plan.draft.software.kind == "nccl" else None)


def _needs_proxy(plan: Plan) -> bool:
    servers, transport = plan.fabric.servers, plan.transport.kind
    return (
        transport == "efa" or PRESETS[transport].on_host or bool(servers and not servers.spec.nic.gpudirect)
    )


def _memory_bandwidth(plan: Plan) -> float:
    """That of the server's GPU, or an H100's if it has no preset."""
    name = plan.fabric.servers.spec.gpu.name.upper() if plan.fabric.servers else DEFAULT_GPU
    return Rate(CHIPS.get(name, CHIPS[DEFAULT_GPU]).memory_bandwidth)
