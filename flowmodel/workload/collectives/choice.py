"""Which algorithm runs a collective, and how long the collective would take alone."""

import math

import numpy as np

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.transport.software import Software
from flowmodel.workload.collectives import tuner
from flowmodel.workload.collectives.algorithms import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BROADCAST,
    COLLNET,
    NVLS,
    NVLS_TREE,
    PAT,
    REDUCE_SCATTER,
    RING,
    TREE,
    phases_of,
)
from flowmodel.workload.collectives.communicator import communicator
from flowmodel.workload.collectives.costs import Costs
from flowmodel.workload.collectives.grid import grid_rings
from flowmodel.workload.collectives.layout import Layout
from flowmodel.workload.plan import Plan

FEWEST_LANES = 8
"""A server of up to this many GPUs uses all its NICs, even where fewer would fill its NVLink."""


def lay_out(
    plan: Plan,
    groups: IntArray,
    algorithm: str = "auto",
    *,
    channels: int | None = None,
    keep_order: bool = False,
) -> Layout:
    """The groups as the library would arrange them. In a rack, NCCL uses only the NICs that fill NVLink."""
    fabric, software, most = plan.fabric, plan.draft.software, None
    if (servers := fabric.servers) and software.model == "protocols" and channels is None:
        most = tuner.MOST_HEADS
        if algorithm in (RING, TREE) and servers.gpus > FEWEST_LANES and (rate := fabric.line_rate.max()):
            filling = math.ceil(servers.scale_up_rate / (tuner.NIC_SHARE * rate))
            most = min(max(1 << (filling - 1).bit_length(), FEWEST_LANES), most)
    return Layout(
        fabric,
        groups,
        channels=channels,
        channels_per_nic=software.channels_per_nic,
        most_lanes=most,
        keep_order=keep_order,
        by_leaf=algorithm == "hierarchical",
    )


def candidates(plan: Plan, kind: str, layout: Layout, named: str = "auto") -> list[str]:
    """The algorithms among which the library chooses for the first group, when a scenario names this one."""
    if kind == ALL_TO_ALL:
        return ["direct" if named == "auto" else named]
    if named == "auto" and grid_rings(layout):
        return [RING]
    if plan.draft.software.model == "ramp":
        return _on_ramp(plan, kind, layout, named)
    comm = communicator(plan, layout, 0)
    found = tuner.algorithms(comm, kind)
    if named == TREE and NVLS_TREE in found:
        return [TREE, NVLS_TREE]
    if named == NVLS and comm.nodes > 1 and not comm.has_nvls:
        return [COLLNET]
    return found if named == "auto" else [named]


def _on_ramp(plan: Plan, kind: str, layout: Layout, named: str) -> list[str]:
    """The plainest come first, since they win a tie."""
    servers, n_blocks, found = plan.fabric.servers, layout.n_blocks[0], [RING]
    tree = NVLS_TREE if kind == ALL_REDUCE and servers and servers.reduction else TREE
    if named != "auto":
        return [tree if named == TREE else named]
    switch_reduces = bool(servers and servers.reduction and layout.widest[0] > 1)
    if kind == ALL_REDUCE and n_blocks > (1 if switch_reduces else 2):
        found.append(tree)
    if plan.draft.software.kind != "nccl":
        found.append(TREE if kind == BROADCAST else "halving-doubling")
    if plan.draft.software.kind == "mpi" and kind == ALL_REDUCE:
        found.append("recursive-doubling")
    if kind in (ALL_REDUCE, BROADCAST) and (plan.fabric.in_network if n_blocks > 1 else switch_reduces):
        found.append(NVLS)
    return found


def _tuned(plan: Plan, kind: str, layout: Layout, names: list[str], size: FloatArray) -> IntArray:
    """The place among ``names`` of the tuner's choice at each size."""
    if len(names) == 1:
        return np.zeros(size.size, int)
    comm = communicator(plan, layout, 0)
    among = tuner.options(comm, kind, tuple(names))
    return np.array([names.index(option.algorithm) for option in among])[tuner.best(comm, kind, among, size)]


def choose(plan: Plan, kind: str, layout: Layout, size: FloatArray, named: str = "auto") -> str:
    """The algorithm for the first group: the tuner's, or under ``ramp`` the quickest on an idle network."""
    found = candidates(plan, kind, layout, named)
    if len(found) == 1 or plan.draft.software.model == "protocols":
        return found[_tuned(plan, kind, layout, found, size)[0]]
    seconds = np.array(
        [
            sum(Costs(plan, layout, phase, size).time()[0] for phase in phases_of(layout, kind, name))
            for name in found
        ]
    )
    return found[np.argmax(seconds <= seconds.min() * (1 + 1e-9))]


class Alone:
    """The seconds of one group's collective at each size on an idle network, as a function of the software."""

    def __init__(
        self, plan: Plan, layout: Layout, kind: str, size: FloatArray, algorithm: str = "auto"
    ) -> None:
        check_algorithm(plan, layout, kind, algorithm)
        names, group = candidates(plan, kind, layout, algorithm), layout.host[None, :]
        self.chosen: IntArray | None = None
        """The place in ``phases`` of each size's algorithm, unless that depends on the software's values."""
        if plan.draft.software.model == "protocols":
            used, self.chosen = np.unique(_tuned(plan, kind, layout, names, size), return_inverse=True)
            names = [names[place] for place in used]
        layouts = [lay_out(plan, group, name) for name in names]
        with plan.communicators(group):
            self.phases = [
                [Costs(plan, own, phase, size) for phase in phases_of(own, kind, name)]
                for name, own in zip(names, layouts, strict=True)
            ]

    def __call__(self, software: Software) -> FloatArray:
        times = np.array([sum(costs.time(software) for costs in phases) for phases in self.phases])
        return software.launch + (times.min(axis=0) if self.chosen is None else np.choose(self.chosen, times))


def check_algorithm(plan: Plan, layout: Layout, kind: str, algorithm: str) -> None:
    if algorithm == "recursive-doubling" and kind != ALL_REDUCE:
        raise ScenarioError("recursive-doubling is for an all-reduce. Use halving-doubling.", "algorithm")
    if algorithm == NVLS_TREE and not (kind == ALL_REDUCE and layout.servers and layout.servers.reduction):
        message = (
            "nvls-tree is for an all-reduce on servers whose switches reduce, such as dgx-h100. Use tree."
        )
        raise ScenarioError(message, "algorithm")
    if algorithm == PAT and (kind not in (ALL_GATHER, REDUCE_SCATTER) or layout.widest.min() > 1):
        message = "pat is for an all-gather or a reduce-scatter with one rank in each server. Use ring."
        raise ScenarioError(message, "algorithm")
    if kind == ALL_TO_ALL and algorithm in ("tree", "in-network"):
        raise ScenarioError(
            f"an all-to-all has nothing to reduce or copy, so no {algorithm} algorithm. "
            "Use direct, ring, halving-doubling or hierarchical.",
            "algorithm",
        )
    if kind == ALL_TO_ALL and algorithm == "hierarchical":
        sizes = layout.block_size
        if (sizes != layout.widest[layout.block_group]).any():
            raise ScenarioError(
                f"a hierarchical all-to-all needs equally many ranks in each server or leaf, but there are "
                f"{sizes.min()} to {sizes.max()}. Even them out, or use direct.",
                "algorithm",
            )
    if algorithm in (NVLS, COLLNET):
        servers, software = plan.fabric.servers, plan.draft.software
        if spans := (layout.n_blocks > 1).any():
            share = software.in_network_efficiency
            rate = "line rate" if share == 1 else f"{share:.0%} of the rate at which a NIC sends in a ring"
            plan.assume(
                f"The network's switches are taken to reduce and multicast at {rate}.",
                code="in-network",
                about="bandwidth",
            )
        by_gpus = spans and software.model == "protocols"
        if servers and not (servers.reduction or servers.is_mesh or by_gpus) and (layout.widest > 1).any():
            plan.assume(
                "The scale-up switches are taken to reduce and multicast at line rate.",
                code="in-scale-up",
                about="method",
            )
