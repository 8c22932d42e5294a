"""What a phase costs beside its bytes, and how long it would take on an idle, non-blocking network."""

from functools import cached_property, lru_cache

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.mechanisms.host.latency import message_latency
from flowmodel.transport.software import Software
from flowmodel.workload.collectives.algorithms import ALL_REDUCE, BROADCAST, COLLNET, NVLS, RING, Phase
from flowmodel.workload.collectives.communicator import LIBFABRIC, communicator, nic_rate, scale_up_rate
from flowmodel.workload.collectives.layout import Layout
from flowmodel.workload.collectives.pipeline import CHUNKS, Load, Pipeline, pipeline, seconds
from flowmodel.workload.collectives.tuner import SIMPLE, TREE_SHARE, Communicator
from flowmodel.workload.plan import Plan

FEWEST_TREE_CHANNELS = 8
"""Under ``ramp``. NCCL doubles its channels where NICs are few, so that these, and not the GPUs, then limit a tree."""


@lru_cache(maxsize=1024)
def _one_pipeline(
    comm: Communicator, kind: str, algorithm: str | None, size: float, local: int, network: int, channels: int
) -> Pipeline:
    """A job repeats a few collectives in many groups and stages."""
    return pipeline(
        comm, kind, algorithm, np.array([size]), (np.array([local]), np.array([network])), channels
    )


class Costs:
    """Figures per group for one phase, given each group's size in bytes, or several sizes for one group."""

    def __init__(self, plan: Plan, layout: Layout, phase: Phase, size: FloatArray) -> None:
        self.plan, self.layout, self.phase, self.size = plan, layout, phase, size
        self.servers = plan.fabric.servers
        self._streams = streams = phase.stand_in or phase.streams
        self._via = plan.via(layout.host[streams.src], layout.host[streams.dst])
        steps, local = (np.broadcast_to(count, size.shape) for count in (phase.steps, phase.local_steps))
        # Without servers, a hop within a block crosses the network like any other.
        self.network_steps: IntArray = steps if self.servers else steps + local
        self.local_steps: IntArray = local if self.servers else 0 * local

    @property
    def rounds(self) -> IntArray:
        """How many times the longest path's delay is paid."""
        return np.maximum(np.where(self.network_steps > 0, self.network_steps, self.local_steps), 1)

    @cached_property
    def _is_remote(self) -> BoolArray:
        return self.layout.server[self.phase.streams.src] != self.layout.server[self.phase.streams.dst]

    @cached_property
    def unit(self) -> FloatArray:
        """The share that competes as one flow: the largest of a stream over the network, or else of any."""
        streams, largest = self.phase.streams, np.zeros((2, self.layout.n_groups))
        np.maximum.at(largest, (self._is_remote * 1, self.layout.group[streams.src]), streams.share)
        for members, share in self.phase.all_pairs:
            largest[1, self.layout.group[members[0]]] = share
        return np.where(largest[1] > 0, largest[1], np.where(largest[0] > 0, largest[0], 1.0))

    @property
    def message(self) -> FloatArray:
        """The bytes that such a stream sends at a time. NCCL's trees send one chunk."""
        message = self.size * self.unit / np.maximum(self.rounds, self.phase.repeats)
        is_chunked = self.phase.is_tree and self.plan.draft.software.model == "protocols"
        return np.minimum(message, CHUNKS[SIMPLE]) if is_chunked else message

    @cached_property
    def busiest(self) -> FloatArray:
        """Rows for the scale-up links and the NICs: the largest share that one of them carries one way."""
        layout, n = self.layout, self.layout.host.size
        streams, place = self._streams, layout.block * layout.fabric.n_endpoints
        remote = layout.server[streams.src] != layout.server[streams.dst]
        if isinstance(self._via, np.ndarray) and (self._via != layout.host[streams.src]).any():
            order = np.argsort(place + layout.host)  # the load is that of the member whose NIC sends
            found = np.searchsorted(place + layout.host, place[streams.src] + self._via, sorter=order)
            streams = streams._replace(src=order[found])
        load: FloatArray = np.stack(
            [np.bincount(remote * n + end, streams.share, 2 * n) for end in streams[:2]]
        )
        load = load.reshape(2, 2, n).astype(float)  # out and in, local and remote, member
        for members, share in self.phase.all_pairs:
            _, which, count = np.unique(layout.server[members], return_inverse=True, return_counts=True)
            load[:, :, members] += share * np.stack([count[which] - 1, members.size - count[which]])
        if self.servers and self.servers.nics < self.servers.gpus:
            nic = layout.block * self.servers.nics + self.servers.rail_of(layout.host)
            load[:, 1] = [np.bincount(nic, way)[nic] for way in load[:, 1]]
        return load.reshape(2, 2, -1, layout.n).max(axis=(0, 3))

    @cached_property
    def drain(self) -> tuple[FloatArray, FloatArray]:
        """The time that the scale-up links need, and the time that the NICs do."""
        rate, message = self.phase.rate or nic_rate(self.layout), np.maximum(self.message, 1e-9)
        local, remote = self.busiest * self.size
        on_wire = self.plan.transport.wire_bytes(message) / message
        return local / scale_up_rate(self.layout), remote / rate * on_wire

    @cached_property
    def _reducing(self) -> FloatArray | float:
        """The time that GPUs need to sum a tree's data. On more than two servers, some have more to sum."""
        rates = self.servers.spec.scale_up.tree_rate if self.servers and self.phase.gpus_reduce else None
        if rates is None:
            return 0.0
        n_blocks, channels = self.layout.n_blocks, np.maximum(self.layout.rings, FEWEST_TREE_CHANNELS)
        return self.size * (n_blocks > 1) / (channels * np.where(n_blocks > 2, rates[1], rates[0]))

    @cached_property
    def _reduction(self) -> float:
        return (self.servers.reduction or 1.0) if self.servers and self.phase.switch_reduces else 1.0

    @cached_property
    def load(self) -> Load:
        (local, remote), phase, spans = self.drain, self.phase, self.network_steps > 0
        hops = self.local_steps * self._scale_up_delay - self.delays * ~spans
        is_ring = phase.algorithm == RING and phase.kind != BROADCAST
        flags = (is_ring, phase.is_tree, phase.algorithm is None, phase.algorithm in (NVLS, COLLNET))
        over_libfabric = self.plan.transport.kind in LIBFABRIC
        # Across servers, the threads that drive the scale-up switch also serve the network.
        reduction = self._reduction * np.where(phase.switch_reduces & spans, TREE_SHARE, 1.0)
        return Load(local / reduction, remote, hops, phase.messages, *flags, over_libfabric)

    @cached_property
    def pipeline(self) -> Pipeline:
        layout, n = self.layout, self.layout.n + 1
        shapes = np.broadcast_to((layout.n_blocks * n + layout.widest) * n + layout.lanes, self.size.size)
        if (shapes == shapes[0]).all():
            return self._pipeline(np.arange(shapes.size))
        groups = [np.flatnonzero(shapes == shape) for shape in np.unique(shapes)]
        back, parts = np.argsort(np.concatenate(groups)), map(self._pipeline, groups)
        return Pipeline(*(np.concatenate(column)[back] for column in zip(*parts, strict=True)))

    def _pipeline(self, rows: IntArray) -> Pipeline:
        """That of groups of one shape."""
        phase, group = self.phase, rows[0] % self.layout.n_groups
        comm = communicator(self.plan, self.layout, group)
        if phase.rate:  # a rank of a grid is as far from the others as in a ring of this many
            ranks = phase.steps // (1 + (phase.kind == ALL_REDUCE)) + 1
            comm = comm._replace(ranks=ranks, nodes=ranks, nic_rate=phase.rate / 1e9)
        size = (self.size if phase.algorithm else self.message)[rows]
        steps = self.local_steps[rows], self.network_steps[rows]
        channels = int(self.layout.channels[group])
        if any((column != column[0]).any() for column in (size, *steps)):
            return pipeline(comm, phase.kind, phase.algorithm, size, steps, channels)
        one = _one_pipeline(comm, phase.kind, phase.algorithm, size[0], steps[0][0], steps[1][0], channels)
        return Pipeline(*(column.repeat(rows.size) for column in one))

    def idle(self, software: Software) -> tuple[FloatArray, FloatArray]:
        """The time for which the phase leaves its links idle: in gaps between chunks, and for the library's steps."""
        if software.is_free and self.servers is None:
            return np.zeros(self.size.size), np.zeros(self.size.size)
        if software.model == "ramp":
            busy, steps = self._on_ramp(software)
        else:
            busy, steps = seconds(self.load, self.pipeline, software)
        # A step takes no less than the delay that the engines give it.
        return busy - np.maximum(*self.drain), np.maximum(steps, 0)

    def _on_ramp(self, software: Software) -> tuple[FloatArray, FloatArray]:
        (local, remote), phase = self.drain, self.phase
        efficiency = software.efficiency * (software.tree_efficiency if phase.is_tree else 1.0)
        busy = np.maximum(local / (self._reduction * software.local_efficiency), remote / efficiency)
        busy = np.maximum(busy, self._reducing) if software.kind == "nccl" else busy
        steps = self.network_steps * software.step + self.local_steps * software.local_step
        hops = self.local_steps * (self.network_steps > 0) * self._scale_up_delay
        slowdown = software.slowdown(self.size * phase.piece, self.network_steps > 0, phase.is_tree)
        return np.maximum(busy, phase.messages * software.message), steps * slowdown + hops

    def overhead(self, software: Software) -> FloatArray:
        """The whole of that idle time."""
        return np.add(*self.idle(software))

    @property
    def _scale_up_delay(self) -> float:
        return self.servers.spec.scale_up.delay if self.servers else 0.0

    @cached_property
    def delays(self) -> FloatArray:
        """A path is taken to climb to the top tier and back."""
        plan, network = self.plan, self.plan.fabric.network
        ways = 1 + (plan.transport.ack is not None)
        path = 2 * (len(network.nodes.tiers) - 1) * float(network.delay.mean())
        step = ways * path + message_latency(plan.transport, plan.fabric, plan.draft.software)
        return self.rounds * np.where(self.network_steps > 0, step, ways * self._scale_up_delay)

    def add_tasks(self, overhead: FloatArray, times: FloatArray | float) -> IntArray:
        """A folded task for each group, without its streams, in which the phase runs so many times."""
        return self.plan.folded(
            self.size * times,
            weight=1 / self.unit,
            message=self.message,
            steps=self.rounds * times,
            duration=overhead * times,
        )

    def time(self, software: Software | None = None) -> FloatArray:
        """The time alone, without the launch. The software is the plan's by default."""
        return np.maximum(*self.drain) + self.overhead(software or self.plan.draft.software) + self.delays
