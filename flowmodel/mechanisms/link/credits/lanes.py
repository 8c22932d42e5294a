"""Virtual lanes that keep credits from deadlocking.

Switches are ranked by tier and number. A cycle of links must somewhere turn from falling to rising, and a packet
takes the next lane at each such turn. So no lane has a cycle, and an intact Clos fabric needs only one.
"""

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.compiler import compiled
from flowmodel.fabric.graph import Fabric
from flowmodel.routing.hops import Hops


def lanes_of(fabric: Fabric, hops: Hops) -> IntArray:
    """The lane of each hop, from 0."""
    rank = fabric.nodes.tier.astype(np.int64) * fabric.n_nodes + np.arange(fabric.n_nodes)
    slope = np.sign(rank[fabric.head] - rank[fabric.tail]) * fabric.between_switches
    slope[fabric.network.n_links :] = 0
    return _count_turns(slope[hops.link], hops.next_start, hops.next_stop)


@compiled
def _count_turns(slope: IntArray, next_start: IntArray, next_stop: IntArray) -> IntArray:
    lane = np.zeros(slope.size, np.int64)
    for hop in range(slope.size):
        for following in range(next_start[hop], next_stop[hop]):
            if slope[following] != 0:
                lane[following] = max(lane[following], lane[hop] + (slope[hop] < 0 < slope[following]))
    return lane
