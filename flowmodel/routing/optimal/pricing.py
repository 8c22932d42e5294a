"""The cheapest ways through the network when every edge has a price."""

import numpy as np
from scipy.sparse import csr_array, vstack

from flowmodel.arrays import FloatArray, IntArray, offsets
from flowmodel.compiler import compiled
from flowmodel.routing.optimal.network import Network
from flowmodel.routing.policy import Paths

TIE = 1e-9
"""Paths whose prices differ by less than this fraction are equally cheap."""
ROOM = 1 << 20
"""The matrix entries, and the distances, that are worked out at a time."""


def cheapest_ways(
    network: Network, price: FloatArray, source: IntArray, sink: IntArray
) -> tuple[Paths, FloatArray]:
    """Each pair spread over all of its cheapest paths, and their cost, which is infinite if it has none.

    The pairs are sorted by ``source``, and the prices are above 0.
    """
    from scipy.sparse.csgraph import dijkstra

    n = network.starts.size - 1
    first = np.flatnonzero(np.diff(network.head * n + network.tail, prepend=-1))  # of parallel edges
    graph = csr_array((np.minimum.reduceat(price, first), (network.tail[first], network.head[first])), (n, n))
    sources, which = np.unique(source, return_inverse=True)
    cost, delay, length = np.empty(source.size), np.zeros(source.size), np.zeros(source.size, int)
    edges, shares = np.empty(ROOM + price.size, np.int32), np.empty(ROOM + price.size)
    blocks, done, batch = [csr_array((0, price.size))], 0, ROOM // n + 1
    for base in range(0, sources.size, batch):
        distance = dijkstra(graph, indices=sources[base : base + batch])
        order, stop = np.argsort(-distance), int(np.searchsorted(which, base + batch))
        cost[done:stop] = distance[which[done:stop] - base, sink[done:stop]]
        while done < stop:
            part = slice(done, stop)
            ends, found = (which[part] - base, sink[part]), (edges, shares, length[part], delay[part])
            count = _spread(network, price, distance, order, *ends, *found)
            starts = offsets(length[done : done + count])
            blocks.append(
                csr_array((shares[: starts[-1]], edges[: starts[-1]], starts), (count, price.size), copy=True)
            )
            done += count
    return Paths(vstack(blocks, format="csr"), delay), cost


@compiled
def _spread(
    network: Network,
    price: FloatArray,
    distances: FloatArray,
    farthest_first: IntArray,
    source: IntArray,
    sink: IntArray,
    edges: IntArray,
    shares: FloatArray,
    length: IntArray,
    delay: FloatArray,
) -> int:
    """Push each pair's unit back from its sink, by capacity over the edges of cheapest paths. Return how many fit."""
    starts, tail, capacity = network.starts, network.tail, network.capacity
    amount, late, used = np.zeros(starts.size), np.zeros(starts.size), 0
    for pair in range(sink.size):
        if used > ROOM:
            return pair
        distance, begun = distances[source[pair]], used
        if distance[sink[pair]] == np.inf:
            continue
        amount[sink[pair]] = 1.0
        for node in farthest_first[source[pair]]:
            if amount[node] == 0:
                continue
            first, total = used, 0.0
            for edge in range(starts[node], starts[node + 1]):
                before = distance[tail[edge]]
                if before < distance[node] and before + price[edge] <= distance[node] * (1 + TIE):
                    edges[used] = edge
                    total += capacity[edge]
                    used += 1
            for at in range(first, used):
                edge = edges[at]
                shares[at] = amount[node] * capacity[edge] / total
                amount[tail[edge]] += shares[at]
                late[tail[edge]] = max(late[tail[edge]], late[node] + network.delay[edge])
            delay[pair], amount[node], late[node] = late[node], 0.0, 0.0
        length[pair] = used - begun
    return sink.size
