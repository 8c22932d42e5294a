"""Patterns that follow a layout: a topology's worst case, and the halo exchange of a stencil code."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from flowmodel.arrays import IntArray, divisors
from flowmodel.errors import ScenarioError
from flowmodel.fabric.direct import MOST_DIMENSIONS
from flowmodel.fabric.layouts import Grid, Groups
from flowmodel.items.patterns import Pattern, two_or_more
from flowmodel.spec import Count
from flowmodel.units import PositiveSize
from flowmodel.workload.item import Item
from flowmodel.workload.plan import Plan


class Adversarial(Item):
    """A permutation that defeats the topology's minimal routing.

    In a dragonfly each group sends to the next. In a torus each router sends just short of halfway round
    every ring (tornado); in a mesh, to its mirror image; in a HyperX, to the next router in every dimension.
    """

    kind: Literal["adversarial"] = "adversarial"
    size: PositiveSize
    """The bytes of each flow."""
    offset: Count | None = None
    """How many groups ahead, or routers along every dimension, the receiver is, if not as above."""

    def emit(self, plan: Plan) -> None:
        layout, hosts = plan.fabric.layout, plan.hosts
        if isinstance(layout, Groups):
            target = (np.arange(layout.count) + (self.offset or 1)) % layout.count
        elif isinstance(layout, Grid):
            target = self._across(layout)
        else:
            raise ScenarioError(
                "this fabric has no adversarial pattern of its own; a dragonfly, torus, mesh or HyperX has. "
                "Use a shift by the hosts of one switch or pod.",
                "kind",
            )
        if not np.array_equal(hosts, np.arange(plan.fabric.n_endpoints)) or hosts.size % target.size:
            raise ScenarioError(
                "this pattern needs every host of the fabric, in order. Move it out of the job."
            )
        if target[0] == 0:
            raise ScenarioError(
                "every host would send to itself. Use a larger fabric, or another offset.", "offset"
            )
        plan.flows(hosts, hosts.reshape(target.size, -1)[target].ravel(), self.size)

    def _across(self, grid: Grid) -> IntArray:
        place = grid.coordinates(np.arange(grid.n_routers))
        for axis, (side, shape) in enumerate(zip(grid.dims, grid.shapes, strict=True)):
            if shape == "line" and self.offset is None:
                place[:, axis] = side - 1 - place[:, axis]
            else:
                place[:, axis] += self.offset or ((side - 1) // 2 if shape == "ring" else 1)
        return place % grid.dims @ grid.strides


class Halo(Pattern):
    """The ranks form a box, and each sends ``size`` to its two neighbours in every dimension."""

    kind: Literal["halo"] = "halo"
    dims: tuple[Count, ...] | None = Field(default=None, min_length=1, max_length=MOST_DIMENSIONS)
    """The ranks along each dimension, the first changing fastest. By default the fabric's own sides, if it has
    a router for each rank, or else the box of three dimensions that is nearest to a cube."""
    periodic: bool = True
    """Whether opposite faces of the box are neighbours."""

    def emit(self, plan: Plan) -> None:
        hosts, layout = two_or_more(plan, self.hosts, "hosts"), plan.fabric.layout
        fits = isinstance(layout, Grid) and layout.n_routers == hosts.size
        dims = self.dims or (layout.dims if fits else _nearest_cube(hosts.size))
        if math.prod(dims) != hosts.size:
            raise ScenarioError(
                f"{list(dims)} makes {math.prod(dims):,} ranks, but there are {hosts.size:,} hosts. "
                f"Use, for example, {list(_nearest_cube(hosts.size))}, or choose the hosts with 'hosts'.",
                "dims",
            )
        if self.dims is None:
            plan.assume(
                f"The ranks of {plan.name} form a box of {' × '.join(map(str, dims))}.",
                code="halo-shape",
                about="method",
            )
        box = Grid.of(dims, "ring" if self.periodic else "line")
        for axis in np.flatnonzero(np.array(dims) > 1).tolist():
            a, b = box.neighbours(axis)
            plan.flows(hosts[[a, b]], hosts[[b, a]], self.size)


def _nearest_cube(count: int) -> tuple[int, ...]:
    """The three factors of ``count`` with the least sum.

    >>> _nearest_cube(96)
    (6, 4, 4)
    """
    small = [side for side in divisors(count) if side * side <= count]
    boxes = ((count // (y * z), y, z) for y in small for z in small if z <= y and count % (y * z) == 0)
    return min(boxes, key=sum)
