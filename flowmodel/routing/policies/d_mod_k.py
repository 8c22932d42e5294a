"""Destination-mod-k routing."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.levels import is_layered, upward
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.routing.shortest.single import numbered_paths
from flowmodel.routing.shortest.spreading import with_even_groups


class DModK(Policy):
    """Static routes by the receiver's number, as in an InfiniBand fat tree.

    Receivers are numbered leaf by leaf. A leaf with k cables up sends to receiver d by number d mod k, a spine by
    number (d div k) mod k, and so on. All traffic to one receiver comes down one path, and at full bisection no
    shift has a collision.
    """

    hashes: ClassVar = True
    is_oblivious: ClassVar = True
    kind: Literal["d-mod-k"] = "d-mod-k"

    def misfit(self, fabric: Fabric) -> str | None:
        return (
            None
            if is_layered(fabric)
            else "d-mod-k needs a Clos fabric, in which every cable runs up or down"
        )

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        by_receiver = replace(demand, key=_leaf_by_leaf(fabric)[demand.dst].astype(np.uint64))
        return with_even_groups(numbered_paths(fabric, by_receiver, _divisors(fabric)), fabric, demand)


def _leaf_by_leaf(fabric: Fabric) -> IntArray:
    """Each endpoint's place among them all, in order of its first leaf. On rails that is not its own number."""
    return np.argsort(np.argsort(fabric.wiring.first_leaf, kind="stable"))


def _divisors(fabric: Fabric) -> IntArray:
    """For each node, the number of choices of a neighbour that were made on the way up to it."""
    level = fabric.level
    lower, upper = upward(fabric, level)
    neighbours, divisor = np.bincount(lower, minlength=fabric.n_nodes), np.ones(fabric.n_nodes, np.int64)
    for height in range(level.max()):
        step = level[lower] == height
        choices = np.minimum(divisor * neighbours, fabric.n_endpoints)
        np.maximum.at(divisor, upper[step], choices[lower[step]])
    return divisor
