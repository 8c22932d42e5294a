"""Traffic between sets of endpoints, such as those under two switches, as traffic between the endpoints."""

from collections.abc import Sequence

import numpy as np

from flowmodel.arrays import IntArray, offsets, spans
from flowmodel.fabric.graph import Fabric
from flowmodel.limits import require_memory
from flowmodel.seeds import mix
from flowmodel.workload.plan import BYTES_PER_TASK

MOST_PAIRS = 100_000
"""Beyond so many pairs in all, each endpoint talks to only some of the other set's."""


def endpoints_under(fabric: Fabric, switch: int) -> IntArray:
    """The endpoints that are cabled to a switch."""
    starts, links = fabric.wiring.by_tail
    neighbours = fabric.head[links[starts[switch] : starts[switch + 1]]]
    return np.unique(neighbours[neighbours < fabric.n_endpoints])


def pairs_between(
    fabric: Fabric, sets: Sequence[IntArray], src: IntArray, dst: IntArray
) -> tuple[IntArray, IntArray, IntArray]:
    """``entry, sender, receiver`` for the traffic from each ``sets[src[entry]]`` to ``sets[dst[entry]]``.

    All the members of a set have equally many pairs, but for those that would not leave a host or its server. Such
    pairs are left out, unless they join two single endpoints.
    """
    sizes, members = np.array([each.size for each in sets]), np.concatenate(sets)
    first = offsets(sizes)
    senders, receivers = sizes[src], sizes[dst]
    common, cycle = np.gcd(senders, receivers), np.lcm(senders, receivers)
    rounds = np.minimum(common, max(MOST_PAIRS // max(cycle.sum(), 1), 1))
    require_memory(float(cycle @ rounds) * BYTES_PER_TASK, f"{cycle @ rounds:,} pairs of endpoints")
    entry, step = np.arange(src.size).repeat(cycle * rounds), spans(0 * src, cycle * rounds)
    # A lone round starts near half way, clear of a server's own GPUs, and on a rail that varies from entry to entry.
    stagger = mix(0, members[first[src]], members[first[dst]]) % np.maximum(common // 4, 1).astype(np.uint64)
    shift = (common // 2 + stagger.astype(int))[entry] + step // cycle[entry] * common[entry] // rounds[entry]
    a = members[first[src][entry] + step % senders[entry]]
    b = members[first[dst][entry] + (step + shift) % receivers[entry]]
    leaves = fabric.servers.server_of(a) != fabric.servers.server_of(b) if fabric.servers else a != b
    kept = leaves | ((a != b) & (cycle[entry] == 1))
    return entry[kept], a[kept], b[kept]
