"""The longest empty round trip of a fabric, from which some transports set their windows and thresholds."""

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from flowmodel.fabric.graph import Fabric


def longest_round_trip(fabric: Fabric, per_link: float) -> float:
    """Between the endpoint that is furthest from the first, and the one furthest from that.

    ``per_link`` is the time to send a packet and its ACK over one link.
    """
    network = fabric.network
    links = np.flatnonzero(network.alive)
    if not links.size:
        return 0.0
    _, first = np.unique(network.tail[links].astype(np.int64) * network.n_nodes + network.head[links], True)
    links = links[first]
    ends = network.tail[links], network.head[links]
    graph, furthest = (
        csr_array((2 * network.delay[links] + per_link, ends), (network.n_nodes,) * 2),
        ends[0][0],
    )
    for _ in range(2):
        trips = np.nan_to_num(
            sparse.csgraph.dijkstra(graph, indices=furthest)[: network.n_endpoints], posinf=0.0
        )
        furthest = trips.argmax()
    return float(trips[furthest])
