"""Routers on a grid: the torus, the mesh, HyperX (which includes the flattened butterfly) and the full mesh."""

from typing import Literal, Self

from pydantic import Field, model_validator

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.cabling import Cabling
from flowmodel.fabric.direct import MOST_DIMENSIONS, Direct
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import ON_CHIP, Grid, Shape
from flowmodel.notes import Note
from flowmodel.spec import Count


class Lattice(Direct):
    """What the torus and the mesh share."""

    default_routing = "dimension-order"

    router: Literal["switch", "on-chip"] = "switch"
    """Whether a router is a switch, or part of its endpoint's chip as in a TPU. A chip needs no NIC, no switch and
    no cable between the two, and can send on all of its links at once."""

    def attach_hosts(self, plan: Cabling, hosts: IntArray, routers: IntArray, degree: int) -> None:
        if self.router == "switch":
            super().attach_hosts(plan, hosts, routers, degree)
        else:
            every_link = max(degree, 1) * self.parallel * (self.link_speed or self.speed)
            plan.connect(hosts, routers, speed=every_link, delay=0, tier=ON_CHIP)


class Torus(Lattice):
    """Routers at the points of a box, each cabled to its two neighbours in every dimension.

    The first coordinate changes fastest. A side of 2 has one cable, not a ring of two.

    Examples
    --------
    >>> fabric = Torus(dims=[4, 4, 4]).build()
    >>> fabric.n_endpoints, fabric.n_cables
    (64, 256)
    """

    kind: Literal["torus"] = "torus"
    dims: tuple[Count, ...] = Field(min_length=1, max_length=MOST_DIMENSIONS)
    """The routers along each dimension."""
    wrap: tuple[bool, ...] | None = None
    """Whether each dimension closes into a ring. By default, all do."""
    hosts_per_router: Count = 1
    """The endpoints on each router."""

    @model_validator(mode="after")
    def _one_wrap_per_dimension(self) -> Self:
        if self.wrap is not None and len(self.wrap) != len(self.dims):
            raise ScenarioError(
                f"there are {len(self.wrap)} entries for {len(self.dims)} dimensions. "
                "Give true or false for each.",
                "wrap",
            )
        return self

    def build(self) -> Fabric:
        sides = list(zip(self.dims, self.wrap or [True] * len(self.dims), strict=True))
        shapes: list[Shape] = ["ring" if wraps and side > 2 else "line" for side, wraps in sides]
        note = (
            Note(
                "side-of-two",
                "A side of 2 routers has one cable between them, not a ring of two.",
                about="method",
            ),
        )
        grid = Grid(self.dims, tuple(shapes))
        return self.build_grid(grid, self.hosts_per_router, note if (2, True) in sides else ())


class Mesh(Lattice):
    """A torus without the cables that close its rings.

    Examples
    --------
    >>> Mesh(dims=[3, 3]).build().n_cables
    21
    """

    kind: Literal["mesh"] = "mesh"
    dims: tuple[Count, ...] = Field(min_length=1, max_length=MOST_DIMENSIONS)
    """The routers along each dimension."""
    hosts_per_router: Count = 1
    """The endpoints on each router."""

    def build(self) -> Fabric:
        return self.build_grid(Grid.of(self.dims, "line"), self.hosts_per_router)


class HyperX(Direct):
    """Routers at the points of a box, each cabled to all that differ from it in one coordinate.

    The first coordinate changes fastest.

    Examples
    --------
    >>> fabric = HyperX(dims=[4, 3], hosts_per_router=2).build()
    >>> fabric.n_endpoints, fabric.n_cables  # 12 routers with 3 + 2 neighbours each
    (24, 54)
    """

    kind: Literal["hyperx"] = "hyperx"
    dims: tuple[Count, ...] = Field(min_length=1, max_length=MOST_DIMENSIONS)
    """The routers along each dimension."""
    hosts_per_router: Count = 1
    """The endpoints on each router."""

    def build(self) -> Fabric:
        return self.build_grid(Grid.of(self.dims, "clique"), self.hosts_per_router)


class FullMesh(Direct):
    """Every router is cabled to every other.

    Examples
    --------
    >>> FullMesh(routers=8).build().n_cables
    36
    """

    kind: Literal["full-mesh"] = "full-mesh"
    routers: Count
    """The number of routers."""
    hosts_per_router: Count = 1
    """The endpoints on each router."""

    def build(self) -> Fabric:
        return self.build_grid(Grid((self.routers,), ("clique",)), self.hosts_per_router)
