"""The time that messages spend in NICs and host stacks, which every engine adds after the last byte."""

from dataclasses import replace

import numpy as np

from flowmodel.arrays import BoolArray
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.transport.presets import PRESETS
from flowmodel.transport.software import Software
from flowmodel.transport.transport import Transport
from flowmodel.units import format_time
from flowmodel.workload.graph import Workload

BOUNCE_CROSSINGS = 2
"""A bounce through host memory adds one PCIe read at each end."""


def message_latency(transport: Transport, fabric: Fabric, software: Software) -> float:
    """What each message over the network pays beside its path's delay.

    A preset's latency was measured over two cables and a switch, which an assumed delay stands for too.
    """
    preset, server = PRESETS[transport.kind], fabric.servers.spec if fabric.servers else None
    if server and server.nic.offload and preset.on_host:
        preset = PRESETS["iwarp"]  # which is TCP in the NIC
    with_hosts = server is not None or software.kind != "none"
    usual = (preset.nic_latency - 2 * min(fabric.assumed_delay, preset.delay)) * with_hosts
    bounce = server.pcie.read_latency if server and server.pcie and not server.nic.gpudirect else 0
    return (usual if transport.latency is None else float(transport.latency)) + BOUNCE_CROSSINGS * bounce


def with_message_latency(workload: Workload, fabric: Fabric, software: Software) -> Workload:
    """The workload with that latency added to each step of every task that crosses the network."""
    per_class = np.array([message_latency(tc.transport, fabric, software) for tc in workload.classes])
    if not per_class.any():
        return workload
    remote = _crosses_network(workload, fabric) & ~workload.background
    latency = per_class[workload.tc] * remote
    notes = [
        Note(
            "message-latency",
            f"Each message over the network spends {format_time(seconds)} in NICs and hosts.",
            about="latency",
        )
        for seconds in np.unique(latency[latency > 0])
    ]
    duration = workload.duration + latency * workload.steps
    return replace(workload, duration=duration, assumptions=(*workload.assumptions, *notes))


def _crosses_network(workload: Workload, fabric: Fabric) -> BoolArray:
    place = fabric.servers.server_of if fabric.servers else np.asarray
    streams, remote = workload.streams, np.zeros(workload.n_tasks, bool)
    remote[streams.task[place(streams.src) != place(streams.dst)]] = True
    for pairs in workload.all_pairs:
        remote[pairs.task] |= np.ptp(place(pairs.members)) > 0
    return remote
