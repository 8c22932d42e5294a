"""Next-hop tables: each flow's route as the steps that ``ode`` and ``packet`` follow."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.compiler import compiled
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric


class LoopError(ScenarioError):
    """A flow's paths cannot be followed hop by hop."""


class Hops(NamedTuple):
    """Flow ``f`` has the hops from ``starts[f]`` up to ``starts[f + 1]``, each after all that feed it.

    It leaves its sender by those up to ``first_stop[f]``. What has crossed hop ``h`` goes on by those from
    ``next_start[h]`` up to ``next_stop[h]``, in proportion to their shares; at the receiver there are none.
    """

    starts: IntArray
    first_stop: IntArray
    link: IntArray
    share: FloatArray
    """The part of the flow that crosses this hop."""
    next_start: IntArray
    next_stop: IntArray

    def leads(self) -> IntArray:
        """For each hop, the first of those that leave the same node."""
        is_first = np.zeros(self.link.size, bool)
        is_first[self.starts[:-1]] = is_first[self.next_start[self.next_stop > self.next_start]] = True
        return np.maximum.accumulate(np.arange(self.link.size) * is_first)


def next_hops(
    fabric: Fabric, shares: csr_array, src: IntArray, ends: tuple[IntArray, IntArray] | None = None
) -> Hops:
    """The tables for flows whose rows of ``shares`` are over physical links.

    ``ends`` are the nodes that each entry joins, if not those of its link. They may have one node more.
    """
    starts, link = shares.indptr.astype(np.int64), shares.indices.astype(np.int64)
    tail, head = (each.astype(np.int64) for each in ends or (fabric.tail[link], fabric.head[link]))
    order, first_stop, next_start, next_stop, looped = _order_hops(
        starts, tail, head, src, fabric.n_nodes + 1
    )
    if looped >= 0:
        raise LoopError(
            f"the paths of a flow from {fabric.nodes.name(src[looped])} lead back to a switch that it has "
            "passed, which hop-by-hop forwarding cannot follow. Use ecmp or spray, or the flow engine.",
            "routing",
        )
    return Hops(starts, first_stop, link[order], shares.data[order], next_start, next_stop)


def line_rates(fabric: Fabric, hops: Hops) -> FloatArray:
    """Each flow's line rate: what fills a link out of its sender, or out of a GPU that forwards it."""
    fills = np.where(
        fabric.tail[hops.link] < fabric.n_endpoints, fabric.capacity[hops.link] / hops.share, np.inf
    )
    return np.minimum.reduceat(fills, hops.starts[:-1])


def path_delays(fabric: Fabric, hops: Hops, packet: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The longest time that a packet of each flow's size takes to each hop's link, and to its receiver."""
    crossing = fabric.delay[hops.link] + packet.repeat(np.diff(hops.starts)) / fabric.capacity[hops.link]
    return _longest(hops.starts, hops.next_start, hops.next_stop, crossing)


@compiled
def _longest(
    starts: IntArray, next_start: IntArray, next_stop: IntArray, crossing: FloatArray
) -> tuple[FloatArray, FloatArray]:
    before, whole = np.zeros(crossing.size), np.zeros(starts.size - 1)
    for flow in range(whole.size):
        for hop in range(starts[flow], starts[flow + 1]):
            after = before[hop] + crossing[hop]
            whole[flow] = max(whole[flow], after)
            for following in range(next_start[hop], next_stop[hop]):
                before[following] = max(before[following], after)
    return before, whole


@compiled
def _order_hops(
    starts: IntArray, tail: IntArray, head: IntArray, src: IntArray, n_nodes: int
) -> tuple[IntArray, IntArray, IntArray, IntArray, int]:
    """Kahn's topological sort, flow by flow. The last value is a flow with a cycle, or -1."""
    order, sibling = np.empty(tail.size, np.int64), np.empty(tail.size, np.int64)
    next_start, next_stop = np.empty(tail.size, np.int64), np.empty(tail.size, np.int64)
    first_stop = np.empty(src.size, np.int64)
    unfed, ready = np.zeros(n_nodes, np.int64), np.empty(n_nodes + 1, np.int64)
    out, out_start, out_stop = np.full(n_nodes, -1), np.zeros(n_nodes, np.int64), np.zeros(n_nodes, np.int64)
    for flow in range(src.size):
        for hop in range(starts[flow + 1] - 1, starts[flow] - 1, -1):
            unfed[head[hop]] += 1
            sibling[hop], out[tail[hop]] = out[tail[hop]], hop
        ready[0], n_ready, placed = src[flow], int(unfed[src[flow]] == 0), starts[flow]
        while n_ready:
            n_ready -= 1
            node = ready[n_ready]
            out_start[node], hop, out[node] = placed, out[node], -1
            while hop >= 0:
                order[placed] = hop
                placed += 1
                unfed[head[hop]] -= 1
                if unfed[head[hop]] == 0:
                    ready[n_ready] = head[hop]
                    n_ready += 1
                hop = sibling[hop]
            out_stop[node] = placed
        if placed < starts[flow + 1]:
            return order, first_stop, next_start, next_stop, flow
        first_stop[flow] = out_stop[src[flow]]
        for place in range(starts[flow], placed):
            node = head[order[place]]
            next_start[place], next_stop[place] = out_start[node], out_stop[node]
    return order, first_stop, next_start, next_stop, -1
