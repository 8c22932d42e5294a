"""Add a collective to a workload, for many groups at once."""

from itertools import pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.errors import check_choice
from flowmodel.transport.software import PROTOCOLS
from flowmodel.units import format_rate
from flowmodel.workload.collectives.algorithms import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BROADCAST,
    COLLNET,
    NVLS,
    REDUCE_SCATTER,
    TREE,
    Phase,
    phases_of,
)
from flowmodel.workload.collectives.choice import check_algorithm, choose, lay_out
from flowmodel.workload.collectives.costs import Costs
from flowmodel.workload.collectives.layout import Layout
from flowmodel.workload.collectives.spreads import declare
from flowmodel.workload.plan import Plan

KINDS = (ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, ALL_TO_ALL)
Algorithm = Literal[
    "auto",
    "ring",
    "tree",
    "nvls-tree",
    "pat",
    "direct",
    "halving-doubling",
    "recursive-doubling",
    "hierarchical",
    "in-network",
]
ALGORITHMS = get_args(Algorithm)
CONNECTION_STRIDE = 1 << 20
"""More than any number of channels, so that two connections never share a key."""
Times = float | FloatArray
"""How many times over, for all groups or for each."""


class Span(NamedTuple):
    """For each group, the task that its work must wait for, and the task that ends it."""

    begin: IntArray
    end: IntArray
    algorithm: str
    protocol: str | None = None
    """NCCL's, in the group whose algorithm was chosen."""


def add_collective(
    plan: Plan,
    kind: str,
    groups: ArrayLike,
    size: ArrayLike,
    *,
    algorithm: str = "auto",
    connection: int = 0,
    channels: int | None = None,
    keep_order: bool = False,
    times: Times = 1,
) -> Span:
    """One collective in each row of ``groups``.

    ``size`` is what nccl-tests calls so, for all groups or for each. A broadcast starts from each row's first
    endpoint. Calls with the same ``connection`` hash to the same paths. With ``times``, each group runs that
    many such collectives back to back, in the tasks of one.
    """
    check_choice(kind, KINDS)
    check_choice(algorithm, ALGORITHMS, "algorithm")
    hosts = np.atleast_2d(np.asarray(groups, np.int64))
    sizes = np.broadcast_to(np.asarray(size, float), hosts.shape[:1])
    if hosts.shape[1] < 2:
        nothing = plan.delays(np.zeros(len(hosts)))
        return Span(nothing, nothing, algorithm)
    with plan.communicators(hosts):
        widest = _most_spread(plan, hosts)
        chosen = algorithm
        if algorithm in ("auto", TREE, NVLS):  # each of these stands for several
            sample = lay_out(plan, hosts[[widest]], channels=channels)
            chosen = choose(plan, kind, sample, sizes[[widest]], algorithm)
        layout = lay_out(plan, hosts, chosen, channels=channels, keep_order=keep_order)
        check_algorithm(plan, layout, kind, chosen if algorithm == "auto" else algorithm)
        costs = [Costs(plan, layout, phase, sizes) for phase in phases_of(layout, kind, chosen)]
        begin, end = _add(plan, costs, connection, times)
    is_tuned = plan.draft.software.model == "protocols" and costs[0].phase.algorithm
    protocol = PROTOCOLS[costs[0].pipeline.protocol[widest]] if is_tuned else None
    return Span(
        begin, end, {COLLNET: NVLS}.get(chosen, chosen) if algorithm == "auto" else algorithm, protocol
    )


def _most_spread(plan: Plan, groups: IntArray) -> int:
    """The group that spans the most servers, whose algorithm will do for all."""
    if plan.fabric.servers is None:
        return 0
    return int(np.count_nonzero(np.diff(np.sort(plan.fabric.servers.server_of(groups))), axis=1).argmax())


def note_software(plan: Plan) -> None:
    software = plan.draft.software
    if not software.is_free:
        plan.assume(*software.assumptions())
    if software.fitted_at and not np.isclose(rate := plan.fabric.line_rate.max(), software.fitted_at, 0.01):
        plan.warn(
            f"The software was calibrated for {format_rate(software.fitted_at)} of network per GPU, and this "
            f"scenario has {format_rate(rate)}. If the logs came from this hardware, calibrate with --scenario.",
            code="other-line-rate",
        )


def add_phases(
    plan: Plan, layout: Layout, phases: list[Phase], size: FloatArray, connection: int = 0, times: Times = 1
) -> tuple[IntArray, IntArray]:
    """Add phases one after another. Return each group's first task and its last."""
    return _add(plan, [Costs(plan, layout, phase, size) for phase in phases], connection, times)


def _add(plan: Plan, phases: list[Costs], connection: int, times: Times) -> tuple[IntArray, IntArray]:
    note_software(plan)
    launch = plan.draft.software.launch
    tasks = [_folded(costs, launch * (number == 0), connection, times) for number, costs in enumerate(phases)]
    for before, after in pairwise(tasks):
        plan.order(before, after)
    return tasks[0], tasks[-1]


def _folded(costs: Costs, launch: float, connection: int, times: Times) -> IntArray:
    plan, layout = costs.plan, costs.layout
    gaps, steps = costs.idle(plan.draft.software)
    tasks = costs.add_tasks(launch + gaps + steps, times)
    declare(plan, tasks, costs.network_steps > 0, gaps, launch + steps)
    for streams in filter(None, (costs.phase.streams, costs.phase.stand_in)):
        plan.streams(
            *(
                tasks[layout.group[streams.src]],
                layout.host[streams.src],
                layout.host[streams.dst],
                streams.share,
            ),
            connection=connection * CONNECTION_STRIDE + streams.channel,
            tree=streams.tree,
            stand_in=streams is costs.phase.stand_in,
        )
    for members, share in costs.phase.all_pairs:
        plan.all_pairs(tasks[layout.group[members[0]]], layout.host[members], share)
    return tasks
