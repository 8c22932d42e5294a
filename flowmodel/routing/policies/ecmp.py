"""Equal-cost multipath: one hashed path per queue pair."""

from typing import ClassVar, Literal

import numpy as np

from flowmodel.errors import TooLargeError
from flowmodel.fabric.graph import Fabric
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.routing.shortest.single import hashed_paths, numbered_paths
from flowmodel.routing.shortest.spreading import with_even_groups
from flowmodel.spec import Count


class Ecmp(Policy):
    """Each queue pair follows one shortest path, chosen by a hash that is independent at every tier."""

    hashes: ClassVar = True
    is_oblivious: ClassVar = True
    kind: Literal["ecmp"] = "ecmp"
    qps: Count = 1
    """The queue pairs over which each transfer is split evenly. Each competes as a flow of its own."""
    polarised: bool = False
    """Whether every switch computes the same hash, so that flows which chose alike once do so again."""

    @property
    def queue_pairs(self) -> int:
        return self.qps

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        if not self.polarised:
            return with_even_groups(hashed_paths(fabric, demand), fabric, demand)
        if demand.groups:
            raise TooLargeError(
                "this all-to-all has too many pairs to hash one by one, and its mean load would hide the "
                "polarisation. Use fewer ranks, or leave out 'polarised'.",
                "routing",
            )
        return numbered_paths(fabric, demand, np.ones(fabric.n_nodes, int))
