"""How much each next hop can carry towards a receiver.

Capacity is counted per endpoint: a cable's rate over the endpoints below it, who share it. Ways in parallel
add up, and ways in series give their least. Where the ways from a switch meet again (at its post-dominator),
what lies beyond is common to them and is left out. In a Clos fabric this is the maximum flow.
"""

from typing import NamedTuple

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.compiler import compiled
from flowmodel.fabric.levels import endpoints_below
from flowmodel.routing.shortest.lumping import Lumped
from flowmodel.routing.shortest.search import Ports, Search, Trees


class Weights(NamedTuple):
    """A row per tree, or one row for all."""

    edge: FloatArray
    reach: FloatArray
    """What each colour can carry to the receiver, with a last column for colour -1. Empty for even weights."""


def even_weights(lumped: Lumped) -> Weights:
    return Weights(lumped.fanout[None, :], np.empty((0, 0)))


def capacity_per_endpoint(search: Search) -> FloatArray:
    """For each edge of the lumped graph, over all of its cables."""
    fabric, level = search.fabric, search.fabric.level
    below = np.maximum(endpoints_below(fabric, level), 1)
    lower, upper = np.where(
        level[fabric.tail] < level[fabric.head], [fabric.tail, fabric.head], [fabric.head, fabric.tail]
    )
    sharers = np.where(level[lower] < level[upper], below[lower], np.maximum(below[lower], below[upper]))
    return np.bincount(search.lumped.column, fabric.capacity / sharers).astype(float)[
        search.lumped.edge_column
    ]


def capacity_weights(search: Search, capacity: FloatArray, trees: Trees) -> Weights:
    count = trees.receiver.size
    weights = Weights(np.empty((count, capacity.size)), np.full((count, search.n_colours + 1), np.inf))
    _weigh(search.lumped, search.access, capacity, trees, weights)
    return weights


@compiled
def _weigh(graph: Lumped, access: Ports, capacity: FloatArray, trees: Trees, weights: Weights) -> None:
    receiver = graph.starts.size - 1
    meeting, stretch = (
        np.empty(receiver + 1, np.int64),
        np.empty(receiver + 1),
    )  # and the capacity to get there
    for tree, dst in enumerate(trees.receiver):
        distance, weight, reach = trees.distance[tree], weights.edge[tree], weights.reach[tree]
        for colour in trees.order[tree, : trees.reached[tree]]:
            meet, total = receiver if distance[colour] == 1 else -1, 0.0
            if meet == receiver:
                for port in range(access.starts[dst], access.starts[dst + 1]):
                    total += access.capacity[port] * (access.colour[port] == colour)
            for edge in range(graph.starts[colour], graph.starts[colour + 1]):
                other = graph.head[edge]
                if distance[other] < distance[colour]:
                    meet = other if meet < 0 else meet
                    while meet != other and meet != receiver:
                        if other == receiver or distance[meet] >= distance[other]:
                            meet = meeting[meet]
                        else:
                            other = meeting[other]
            for edge in range(graph.starts[colour], graph.starts[colour + 1]):
                other = graph.head[edge]
                if distance[other] < distance[colour]:
                    weight[edge] = capacity[edge]
                    while other != meet:
                        weight[edge], other = min(weight[edge], stretch[other]), meeting[other]
                    total += weight[edge]
            meeting[colour], stretch[colour], reach[colour] = meet, total, min(total, reach[meet])
