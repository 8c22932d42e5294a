"""One shortest path per stream, over physical links: chosen by hash, or by a number. Groups are left out."""

import numpy as np

from flowmodel.arrays import IntArray, KeyArray
from flowmodel.compiler import compiled
from flowmodel.fabric.graph import Fabric
from flowmodel.routing.policy import Demand, Paths, stacked
from flowmodel.routing.shortest.lumping import lump
from flowmodel.routing.shortest.remembered import remembered
from flowmodel.routing.shortest.search import Batch, Distances, Filler, Ports, Search, Trees, ports_of
from flowmodel.seeds import mix

ANY_PORT = -1


def hashed_paths(fabric: Fabric, demand: Demand) -> Paths:
    """At every hop the stream takes the cable whose hash with its key is least.

    So tiers choose independently, a failure moves only the streams that it hits, and equal keys make paths
    merge.
    """
    if demand.via is not None and (np.diff(fabric.wiring.by_tail[0])[demand.src[demand.via >= 0]] > 1).any():
        return _hashed(fabric, demand)  # the loss of any port of such a NIC changes its keys
    return remembered(_hashed, fabric, demand)


def _hashed(fabric: Fabric, demand: Demand) -> Paths:
    return _single_paths(fabric, demand, fabric.wiring.by_tail[1], np.empty(0, np.uint64))


def numbered_paths(fabric: Fabric, demand: Demand, divisor: IntArray) -> Paths:
    """Of the n cables that lead closer from a node, the stream takes number ``key // divisor[node] % n``.

    A node's cables are counted neighbour by neighbour, once round for each of several parallel ones.
    """
    links = np.lexsort((fabric.head, fabric.parallel_index, fabric.tail))
    return _single_paths(fabric, demand, links, divisor.astype(np.uint64))


def _single_paths(fabric: Fabric, demand: Demand, links: IntArray, divisor: KeyArray) -> Paths:
    """``links`` are in the order of their tails, and of each node's count."""
    search = Search(fabric, lump(fabric))
    onward = ((fabric.tail < fabric.n_endpoints) | fabric.between_switches) & fabric.alive
    ports = ports_of(fabric, search.lumped, links[onward[links]], fabric.n_nodes)
    salt, closer = fabric.wiring.salt[ports.link], np.empty(ports.link.size + 1, np.int64)

    def rows(streams: Demand, divisor: KeyArray, port: int) -> Paths:
        def filler(trees: Trees) -> Filler:
            return lambda batch, first: _walk(
                ports, salt, divisor, trees.distance, batch, first, port, closer
            )

        return Paths(*search.rows(streams, filler, search.n_colours + 2, fabric.n_links))

    cables = np.diff(ports.starts)[demand.src]
    bonded = (cables > 1) & (demand.via is not None and demand.via >= 0)
    if not bonded.any():
        return rows(demand, divisor, ANY_PORT)
    # NCCL opens a queue pair on each port of a NIC (src/transport/net_ib/connect.cc), so no port is chosen.
    most = int(cables[bonded].max())
    owners, parts = [], []
    for port in range(ANY_PORT, most):
        some = np.flatnonzero(bonded != (port == ANY_PORT))
        key = demand.key[some] if divisor.size or port == ANY_PORT else mix(demand.key[some], port)
        choices = divisor if port == ANY_PORT else np.maximum(divisor // np.uint64(most), np.uint64(1))
        owners.append(some)
        parts.append(rows(Demand.between(demand.src[some], demand.dst[some], key), choices, port))
    owner = np.concatenate(owners)
    return stacked(parts).mixed(owner, np.ones(owner.size), bonded.size)


@compiled(inline="always")
def _draw(key: np.uint64, salt: np.uint64) -> np.uint64:
    value = (key ^ salt) * np.uint64(0xBF58476D1CE4E5B9)
    return (value ^ (value >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)


def _walk_steps(ports: Ports, _: object, __: object, ___: object, batch: Batch, *rest: object) -> int:
    return int((batch.hops.sum() + batch.hops.size) * np.diff(ports.starts).max())


@compiled(steps=_walk_steps, _nrt=False, error_model="numpy")
def _walk(
    ports: Ports,
    salt: KeyArray,
    divisor: KeyArray,
    distances: Distances,
    batch: Batch,
    first: int,
    nic_port: int,
    closer: IntArray,
) -> int:
    """With a ``nic_port``, each row is the share of its stream that leaves by that one of the ports leading closer."""
    used = 0
    for stream in range(first, batch.src.size):
        if used > batch.budget:
            return stream
        node, dst, distance = batch.src[stream], batch.dst[stream], distances[batch.tree[stream]]
        hops, share = batch.hops[stream], 1.0
        batch.length[stream] = hops + 1
        for left in range(hops, -1, -1):
            backward = left == 0 and hops > 0  # the last hop is found among the receiver's links
            owner, other, count = (dst, node, 0) if backward else (node, dst, 0)
            for port in range(ports.starts[owner], ports.starts[owner + 1]):
                closer[count] = port
                count += int(distance[ports.colour[port]] == left if left else ports.head[port] == other)
            best, key = closer[0], batch.key[stream]
            if left == hops and nic_port != ANY_PORT:
                best, share = closer[nic_port % count], (nic_port < count) / count
            elif divisor.size:
                best = closer[key // divisor[node] % np.uint64(count)]
            else:
                key += np.uint64(backward)
                least = _draw(key, salt[best])
                for port in closer[1:count]:
                    drawn = _draw(key, salt[port])
                    best, least = port if drawn < least else best, min(drawn, least)
            batch.columns[used], batch.shares[used] = ports.link[best] ^ backward, share
            batch.delay[stream] += ports.delay[best]
            node = ports.head[best]
            used += 1
    return batch.src.size
