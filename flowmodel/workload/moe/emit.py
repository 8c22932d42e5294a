"""Add dispatches and combines to a workload, for many expert-parallel groups at once."""

import numpy as np
from numpy.typing import ArrayLike

from flowmodel.workload.collectives.algorithms import Phase
from flowmodel.workload.collectives.costs import Costs
from flowmodel.workload.collectives.emit import CONNECTION_STRIDE, Span, Times, add_phases
from flowmodel.workload.moe.gate import Gate
from flowmodel.workload.moe.kernels import Kernels, kernels_of
from flowmodel.workload.moe.traffic import Exchange
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.accelerator import BYTES


def add_moe(
    plan: Plan,
    groups: ArrayLike,
    gate: Gate,
    dispatch_size: ArrayLike,
    combine_size: ArrayLike,
    *,
    times: Times = 1,
    connection: int = 0,
) -> Span:
    """A dispatch and then a combine in each row of ``groups``.

    A size is the bytes of one GPU's tokens before any is copied, for all groups or for each. With ``times``,
    each group runs that many of both. Calls with the same ``connection`` hash to the same paths.

    A copy for each expert goes by the library's all-to-all. Any other way of copying takes kernels of its own.
    """
    hosts = np.atleast_2d(np.asarray(groups, np.int64))
    if hosts.shape[1] < 2:
        nothing = plan.delays(np.zeros(len(hosts)))
        return Span(nothing, nothing, "direct")
    exchange = Exchange(plan, hosts, gate)
    tokens = np.divide(combine_size, gate.hidden * BYTES["bf16"])

    def add(direction: Phase, size: ArrayLike, times: Times) -> Span:
        if gate.copying != "none":
            return add_direction(exchange, direction, size, tokens, None, times, connection)
        with plan.communicators(hosts):
            return _by_library(exchange, direction, size, times, connection)

    if exchange.is_symmetric:  # one task will do for both, which halves the routing
        return add(exchange.dispatch, np.add(dispatch_size, combine_size) / 2, 2 * times)
    out, back = add(exchange.dispatch, dispatch_size, times), add(exchange.combine, combine_size, times)
    plan.order(out.end, back.begin)
    return Span(out.begin, back.end, "direct")


def _by_library(exchange: Exchange, direction: Phase, size: ArrayLike, times: Times, connection: int) -> Span:
    sizes = np.broadcast_to(np.asarray(size, float), exchange.layout.n_groups)
    return Span(*add_phases(exchange.plan, exchange.layout, [direction], sizes, connection, times), "direct")


def add_direction(
    exchange: Exchange,
    direction: Phase,
    size: ArrayLike,
    tokens: ArrayLike,
    given: Kernels | None,
    times: Times = 1,
    connection: int = 0,
) -> Span:
    """The exchange's dispatch or its combine by the experts' own kernels, for ``size`` bytes in so many tokens."""
    plan, layout, streams = exchange.plan, exchange.layout, direction.streams
    if not (kernels := kernels_of(plan, given)):
        return _by_library(exchange, direction, size, times, connection)
    costs = Costs(plan, layout, direction, np.broadcast_to(np.asarray(size, float), layout.n_groups))
    tasks = costs.add_tasks(kernels.overhead(costs, exchange.gate.copying != "none", tokens), times)
    ends = layout.host[streams.src], layout.host[streams.dst]
    key = connection * CONNECTION_STRIDE + streams.channel
    plan.streams(tasks[layout.group[streams.src]], *ends, streams.share, connection=key, tree=streams.tree)
    kernels.declare(plan, tasks)
    return Span(tasks, tasks, "direct")
