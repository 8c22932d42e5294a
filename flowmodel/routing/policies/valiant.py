"""Valiant's load balancing."""

from typing import Literal

import numpy as np

from flowmodel.arrays import IntArray, KeyArray
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import Campus
from flowmodel.notes import Note
from flowmodel.routing.adaptive.detours import through_everywhere
from flowmodel.routing.legs import has_detours, minimal_legs
from flowmodel.routing.legs.base import Legs, distinct_pairs
from flowmodel.routing.policy import Demand, Paths, Policy, stacked
from flowmodel.routing.shortest.search import require_entries
from flowmodel.seeds import mix

ENTRIES_IN_ALL = 20_000_000
"""If going by way of every switch would take more entries than this, each flow gets a sample of them."""
FEWEST_WAYPOINTS = 4


class Valiant(Policy):
    """Traffic goes by minimal paths to every switch that has endpoints, in equal parts, and from there on.

    It doubles the load, and makes it the same for every pattern.
    """

    engines = ("flow",)

    kind: Literal["valiant"] = "valiant"

    def misfit(self, fabric: Fabric) -> str | None:
        if isinstance(fabric.layout, Campus):
            return "valiant would send a site's own traffic by way of the other sites"
        return None if has_detours(fabric) else "valiant needs a dragonfly or another direct network"

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        legs = minimal_legs(fabric)
        legs.require_paths(demand)
        streams = _spread(legs, legs.switch[demand.src], legs.switch[demand.dst], demand.key)
        groups = (through_everywhere(legs, members) for members in demand.groups)
        return legs.paths(demand, stacked([streams, *groups]))


def _spread(legs: Legs, a: IntArray, b: IntArray, key: KeyArray) -> Paths:
    n_homes = legs.homes.size
    pair_a, pair_b, which = distinct_pairs(a, b)
    per_way = _entries_per_way(legs)
    per_row = min(n_homes * per_way, legs.links.size)
    if (
        max(a.size * per_row, min(a.size, n_homes) * n_homes * per_way, pair_a.size * n_homes)
        <= ENTRIES_IN_ALL
    ):
        everywhere = np.broadcast_to(legs.homes, (pair_a.size, n_homes))
        return _by_way_of(legs, pair_a, pair_b, everywhere).take(which)
    count = int(min(n_homes, max(FEWEST_WAYPOINTS, ENTRIES_IN_ALL // (a.size * per_way))))
    require_entries(a.size * count * per_way)
    strata = np.arange(count)
    chance = mix(key[:, None], strata) >> np.uint64(11)
    legs.notes[
        Note(
            "sampled-detours",
            f"Each flow went by way of {count} of the {n_homes:,} switches, drawn at random, so the busiest link "
            "carries somewhat more than if it went by way of all.",
            about="routing",
        )
    ] = None
    return _by_way_of(
        legs, a, b, legs.homes[((strata + chance / 2.0**53) * n_homes / count).astype(int) % n_homes]
    )


def _entries_per_way(legs: Legs) -> float:
    a, b = (legs.homes[mix(np.arange(64), side) % np.uint64(legs.homes.size)] for side in (0, 1))
    return max(1.0, 2 * legs.rows(a, np.where(legs.island[a] == legs.island[b], b, a)).matrix.nnz / a.size)


def _by_way_of(legs: Legs, a: IntArray, b: IntArray, middle: IntArray) -> Paths:
    """Each pair's row when it is shared evenly among those of its row of ``middle`` that it can reach."""
    owner, place = np.nonzero((legs.island[middle] == legs.island[a, None]) & (a != b)[:, None])
    middle, share = middle[owner, place], 1 / np.bincount(owner)[owner]
    halves = []
    for ends in ((a[owner], middle), (middle, b[owner])):
        first, second, which = distinct_pairs(*ends)
        halves.append(legs.rows(first, second).mixed(owner, share, a.size, which))
    return halves[0].then(halves[1])
