"""The cluster on which benchmark logs were taken, and their ranks' places in it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.servers.presets import SERVERS
from flowmodel.fabric.servers.spec import Server
from flowmodel.formats.logs.log import OSU_TESTS, OSU_WINDOW, Measured
from flowmodel.scenario.model import Scenario
from flowmodel.units import GBPS
from flowmodel.workload.collectives.figures import bus_factor

SERVER_OF_GPU = {
    **{"GB200": "gb200-nvl72", "GB300": "gb300-nvl72", "B200": "dgx-b200", "B300": "dgx-b300"},
    **{"H100": "dgx-h100", "H200": "dgx-h100", "A100": "dgx-a100", "MI300X": "mi300x", "MI355X": "mi355x"},
}
"""The preset with the same scale-up links and NICs. The H800, the A800 and cards on PCIe have slower ones."""
STANDARD_GBPS = (10, 25, 40, 50, 100, 200, 400, 800, 1600)


def preset_of(gpu: str) -> str | None:
    """The server that a GPU's name implies, if any.

    >>> [preset_of(gpu) for gpu in ("NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA GH200", "RTX A1000")]
    ['dgx-h100', None, None, None]
    >>> [preset_of(gpu) for gpu in ("NVIDIA GB300", "NVIDIA B300 SXM6 AC", "AMD Instinct MI300X")]
    ['gb300-nvl72', 'dgx-b300', 'mi300x']
    """
    words = re.split(r"[\W_]+", gpu.upper())
    known = [SERVER_OF_GPU[word] for word in words if word in SERVER_OF_GPU]
    return known[0] if known and not {"PCIE", "NVL"}.intersection(words) else None


def guessed_cluster(tables: Sequence[Measured], values: Mapping[str, Any] | None = None) -> Scenario:
    """The preset of the logs' GPUs, or for MPI alone one NIC of the least standard rate that fits.

    The dotted keys of ``values`` are set over it.
    """
    nccl, values = [table for table in tables if table.library == "nccl"], values or {}
    server: dict[str, Any] = {}

    def cluster(count: int = 1, gpus: int = 1) -> Scenario:
        fabric = {"kind": "rail", "servers": count, "radix": 64 if count * gpus <= 32768 else 256}
        keys = {"fabric": fabric, "server": server, "transport": "infiniband", "routing": "spray"}
        return Scenario.model_validate(keys).with_values(values)

    def spec() -> Server:
        return (cluster().server or Server()).resolved()

    if not nccl:
        peak = max(map(_rate, tables)) / GBPS
        speed = next((gbps for gbps in STANDARD_GBPS if gbps >= peak), round(peak) + 1)
        server["nic"] = {"speed": f"{speed}Gbps"}
    elif not {"server", "server.kind"}.intersection(values):
        gpu = next((table.gpu for table in nccl if table.gpu), "")
        if not (kind := preset_of(gpu)):
            what = f"no preset has the GPU {gpu[:60]!r}" if gpu else "the log does not name its GPU"
            presets = ", ".join(name for name in SERVERS if name != "custom")
            raise ScenarioError(
                f"{what}, so its server is not known. Describe the cluster with --scenario FILE, or name a "
                f"server with the same links, as in --set server.kind=NAME ({presets}).",
                place=nccl[0].source,
            )
        server["kind"] = kind
    per_host = max((table.per_host or 0 for table in nccl), default=0)
    if per_host > 1 and not spec().has_trays:
        server["gpus"] = per_host
    gpus, host = spec().gpus, spec().host_gpus
    each = [1 if table.test in OSU_TESTS else (table.per_host or host) * (gpus // host) for table in tables]
    return cluster(max(-(-table.groups.size // n) for table, n in zip(tables, each, strict=True)), gpus)


def _rate(table: Measured) -> float:
    """The most that a rank sent in a second."""
    factors = {"osu_latency": 1, "osu_bw": OSU_WINDOW, "osu_bibw": OSU_WINDOW}
    factor = factors.get(table.test) or bus_factor(table.test, table.ranks)
    return float((table.size / table.seconds).max()) * factor


def members(fabric: Fabric, table: Measured) -> IntArray:
    """A row of endpoints for each group, on the first GPUs of the first hosts. A rack's trays are its hosts."""
    slots, host = np.arange(fabric.n_ranks), None
    if servers := fabric.servers:
        host = servers.gpus if table.test in OSU_TESTS else servers.spec.host_gpus
        slots = slots[servers.place_of(slots) % host < (table.per_host or host)]
    if slots.size < table.groups.size or (host and host < (table.per_host or 0)):
        each = f", {table.per_host} to a host" if table.per_host else ""
        raise ScenarioError(
            f"the log has {table.groups.size:,} ranks{each}, but the scenario has {fabric.n_ranks:,} GPUs, "
            f"{host or 1} to a host. Describe the cluster that ran it.",
            place=table.source,
        )
    return slots[table.groups]
