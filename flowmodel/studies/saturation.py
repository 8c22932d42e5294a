"""Scale a workload's traffic matrix until something is full."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, share
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.link.background import under_background
from flowmodel.problem.matrix import build_routes
from flowmodel.problem.problem import Problem
from flowmodel.routing.checks import checked_route
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.routing.routes import Routes

EQUALLY_FULL = 1 - 1e-5


class _InProportion(Policy):
    """A policy that is shown all streams as one task, since a matrix grows as a whole."""

    kind: str = ""
    inner: Policy

    @property
    def hashes(self) -> bool:  # type: ignore[override]
        return self.inner.hashes

    @property
    def queue_pairs(self) -> int:
        return self.inner.queue_pairs

    def misfit(self, fabric: Fabric) -> str | None:
        return self.inner.misfit(fabric)

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        pinned = demand.pinned and (0 * demand.pinned[0], demand.pinned[1])
        one = replace(demand, task=0 * demand.task, group_task=0 * demand.group_task, pinned=pinned)
        if demand.background is not None:
            constant = demand.background[demand.task]
            alone = constant.all() and not (demand.groups or pinned)
            one = replace(
                one, task=constant.astype(int), background=None if alone else np.array([False, True])
            )
        return checked_route(self.inner, fabric, one)


class Limit(TypedDict, total=False):
    """What is full: a resource, or so many links of each tier and one of them."""

    resource: str
    links: dict[str, int]
    example: str


@dataclass(frozen=True, eq=False)
class Saturation:
    """A matrix that takes ``seconds`` on its fullest link, or other resource."""

    routes: Routes
    load: FloatArray
    """The wire bytes on each link."""
    busy: FloatArray
    """The time that each link needs."""
    resources: dict[str, float]
    """The time that the fullest of each kind of resource needs."""
    endpoint_seconds: float
    """The time that the busiest endpoint needs at the rate of its cables, with none failed."""

    @property
    def seconds(self) -> float:
        return max([float(self.busy.max()), *self.resources.values()])

    @property
    def throughput(self) -> float:
        return self.endpoint_seconds / self.seconds

    def limit(self, fabric: Fabric) -> Limit:
        full = np.flatnonzero(self.busy >= self.seconds * EQUALLY_FULL)
        if not full.size:
            return {"resource": max(self.resources, key=self.resources.__getitem__)}
        tiers, counts = np.unique(fabric.tier[full], return_counts=True)
        by_tier = {fabric.tiers[tier]: int(count) for tier, count in zip(tiers, counts, strict=True)}
        return {"links": by_tier, "example": fabric.link_name(int(self.busy.argmax()))}


def saturate(problem: Problem, selected: BoolArray) -> Saturation:
    """Route the ``selected`` tasks as one matrix. Background load beside transfers is not scaled, but served first."""
    fabric, policy = problem.fabric, _InProportion(inner=problem.policy, kind=problem.policy.kind)
    routes = build_routes(fabric, problem.workload, policy, selected)
    if (selected & ~problem.workload.background).any():
        routes = under_background(routes, problem.workload)
    per_column = routes.size @ routes.matrix
    if not per_column.any():
        raise ScenarioError(
            "no item sends anything. Add one, such as {kind: permutation, size: 1GB}.", "workload"
        )
    load = routes.on_links(per_column)
    spare = fabric.capacity - (0 if routes.background is None else routes.on_links(routes.background))
    busy = share(load, np.where(spare > 0, spare, np.nan))
    column_busy = share(per_column, routes.capacity)
    resources = {name: float(column_busy[part.start : part.stop].max()) for name, part in routes.resources}
    intact = problem.intact
    endpoint = _busiest_endpoint(intact.network, load) or _busiest_endpoint(intact, load)
    return Saturation(routes, load, np.nan_to_num(busy, nan=np.inf), resources, endpoint)


def _busiest_endpoint(fabric: Fabric, load: FloatArray) -> float:
    own = np.flatnonzero(fabric.tail < fabric.n_endpoints)
    rate = np.bincount(fabric.tail[own], fabric.capacity[own])
    return max(float(share(np.bincount(fabric.tail[own], load[own ^ way]), rate).max()) for way in (0, 1))


def scaled_traffic(problem: Problem) -> tuple[Saturation, Saturation | None]:
    """The transfers over what the demands leave, and the demands alone if there are any.

    Where the demands are all the traffic there is, both are the demands.
    """
    constant = problem.workload.background
    if not constant.any():
        return saturate(problem, ~constant), None
    demands = saturate(problem, constant)
    if not problem.workload.copies.any():
        return demands, demands
    return saturate(problem, np.ones(constant.size, bool)), demands
