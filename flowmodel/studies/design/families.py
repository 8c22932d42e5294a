"""Fabrics of each family that join exactly a given number of NICs."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from flowmodel.arrays import divisors
from flowmodel.fabric.topologies.scheduled import ScheduledFabric
from flowmodel.units import GBPS


class Need(NamedTuple):
    """What is to be joined."""

    servers: int
    nics: int
    """In one server."""
    rails: int
    rate: float
    """One NIC's."""
    gpus: int = 1
    """In one server."""

    @property
    def total(self) -> int:
        return self.servers * self.nics

    def speed(self, planes: int = 1) -> str:
        return f"{self.rate / planes / GBPS:.12g}Gbps"


Shapes = Iterator[tuple[str, dict[str, Any]]]
"""Where a fabric is thinned, and its keys. Some may turn out not to be buildable."""


def clos(kind: str, need: Need, ports: int, planes: int, ratio: float) -> Shapes:
    """Thin at the leaves, whose spare ports then take more NICs, or thin above pods that are not."""
    each = need.nics if kind == "top-of-rack" else need.nics // need.rails
    keys = {"servers": need.servers, "radix": ports, "speed": need.speed(planes)}
    keys |= {"planes": planes} if planes > 1 else {}
    keys |= {"nics": 1} if need.nics == 1 else {}
    if ratio == 1:
        yield "", keys
    elif down := math.floor(ports * ratio / (1 + ratio) + 1e-9) // each * each:
        yield "leaves", keys | {"hosts_per_leaf": down, "oversubscription": ratio}
    above = {"oversubscription": [1, ratio]} if ratio > 1 else {}
    if ratio > 1:
        yield "spines", keys | above
    unit = ports // 2 // math.gcd(ports // 2, each)  # the fewest servers that fill their leaves
    most = ports // 2 // (need.rails if kind == "rail" else 1) * (ports // 2) // each
    if unit < need.servers <= 2 * most and (units := min(most, need.servers // 2) // unit):
        yield (
            "spines" * (ratio > 1),
            keys | above | {"pod": units * unit},
        )  # three tiers, where two would reach


def line_cards(need: Need, radix: int, cell_radix: int) -> Iterator[dict[str, Any]]:
    """A ``scheduled`` fabric of two tiers. Unlike a balanced Clos, it has spare uplinks for the cells' headers."""
    speedup = ScheduledFabric.model_fields["speedup"].default
    for hosts in _hosts(need, math.floor(radix / (1 + speedup)))[:1]:
        leaves, uplinks = need.total // hosts, math.ceil(round(speedup * hosts, 9))
        if 1 < leaves <= cell_radix:
            spines = math.ceil(uplinks / (cell_radix // leaves))
            yield {"leaves": leaves, "spines": spines, "hosts_per_leaf": hosts, "speed": need.speed()}


def _divisors(number: int, most: int) -> list[int]:
    """Largest first."""
    return [n for n in reversed(divisors(number)) if n <= most]


def _hosts(need: Need, most: int) -> list[int]:
    """The counts of NICs on one switch that leave none over. Whole servers come first."""
    return sorted(_divisors(need.total, most), key=lambda count: count % need.nics > 0)


def dragonfly(need: Need, radix: int, ratio: float) -> Iterator[dict[str, Any]]:
    for hosts in _hosts(need, radix // 4):
        for size in _divisors(need.total // hosts, 2 * hosts + 1):
            groups, links = need.total // hosts // size, math.ceil(hosts / ratio)
            if size >= hosts and 1 <= groups - 1 <= size * links:
                yield {
                    "hosts_per_router": hosts,
                    "routers_per_group": size,
                    "global_links_per_router": links,
                    "groups": groups,
                }


def dragonfly_plus(need: Need, radix: int, ratio: float) -> Iterator[dict[str, Any]]:
    for hosts in _hosts(need, radix // 2):
        for size in _divisors(need.total // hosts, radix // 2):
            groups, links = need.total // hosts // size, math.ceil(size / ratio)
            if size > 1 and 1 <= groups - 1 <= hosts * links:
                keys = {"hosts_per_leaf": hosts, "leaves_per_group": size, "spines_per_group": hosts}
                yield keys | {"global_links_per_spine": links, "groups": groups}


def _box(routers: int, dimensions: int) -> list[int]:
    """Sides that are nearly equal, shortest first."""
    if dimensions == 1:
        return [routers]
    side = _divisors(routers, math.floor(routers ** (1 / dimensions) + 1e-9))[0]
    return sorted([side, *_box(routers // side, dimensions - 1)])


def hyperx(need: Need, radix: int, ratio: float) -> Iterator[dict[str, Any]]:
    """Balanced is as many hosts on a router as there are routers along the shortest side."""
    for hosts in _hosts(need, radix - 2):
        for dims in (_box(need.total // hosts, dimensions) for dimensions in (2, 3)):
            if dims[0] > 1 and hosts <= dims[0] * ratio and hosts + sum(dims) - len(dims) <= radix:
                yield {"dims": dims, "hosts_per_router": hosts}


def torus(need: Need, radix: int, ratio: float) -> Iterator[dict[str, Any]]:
    """Three dimensions. Balanced is a quarter of the ports for hosts, and the rest for the six neighbours."""
    for hosts in _hosts(need, radix // 4):
        dims, parallel = _box(need.total // hosts, 3), math.ceil((radix - hosts) // 6 / ratio)
        if dims[0] > 1 and parallel:
            yield {"dims": dims, "hosts_per_router": hosts, "parallel": parallel}


CLOS = ("rail", "rail-only", "top-of-rack")
_DIRECT: dict[str, tuple[Callable[[Need, int, float], Iterator[dict[str, Any]]], str]] = {
    "dragonfly": (dragonfly, "global links"),
    "dragonfly-plus": (dragonfly_plus, "global links"),
    "hyperx": (hyperx, "routers"),
    "torus": (torus, "routers"),
}


def shapes(kind: str, need: Need, radix: int, planes: int, ratio: float) -> Shapes:
    """A direct network has one plane, and one shape: the first that fits, which has the fewest switches."""
    if kind in CLOS:
        yield from clos(kind, need, radix, planes, ratio)
    elif planes == 1:
        fitting, where = _DIRECT[kind]
        if keys := next(fitting(need, radix, ratio), None):
            yield where * (ratio > 1), keys | {"speed": need.speed()}
