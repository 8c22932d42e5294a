"""Streams spread over all of their shortest paths: evenly at each hop, or by capacity."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowmodel.arrays import FloatArray, IntArray, spans
from flowmodel.compiler import compiled
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.routing.policy import Demand, Paths, stacked, unreachable
from flowmodel.routing.shortest.lumping import Lumped, lump
from flowmodel.routing.shortest.search import FAR, Batch, Filler, Ports, Search, Trees
from flowmodel.routing.shortest.weights import Weights, capacity_per_endpoint, capacity_weights, even_weights

FETCHED_STREAMS = 128


class Crowd(NamedTuple):
    """Homes that all send to one another. One endpoint speaks for each."""

    speaker: IntArray
    senders: FloatArray
    receivers: FloatArray
    own: float
    """1 if the senders are the receivers, none of whom sends to itself; else 0."""
    sent: FloatArray
    """Filled in per port of a speaker: the load from one sender. Likewise ``received``."""
    received: FloatArray
    load: FloatArray
    """Filled in per column, for the links between switches."""


class Scratch(NamedTuple):
    """A value for each colour, or each edge or port where so said, while streams are spread."""

    queue: IntArray
    amount: FloatArray
    """How much of the stream reaches it."""
    late: FloatArray
    """When at the latest."""
    listed: IntArray
    """The receiver for which its edges that lead closer were last listed."""
    n_closer: IntArray
    total: FloatArray
    """The weight of those edges."""
    closer: IntArray
    """Those edges, in the places of its own."""
    share: FloatArray
    """For each port of one endpoint."""


def sprayed_paths(fabric: Fabric, demand: Demand) -> Paths:
    """Every stream and group spread evenly, at each hop, over the cables that lead closer."""
    return Spreader(fabric, lump(fabric, demand.apart, demand.lump)).paths(demand)


def weighted_paths(fabric: Fabric, demand: Demand) -> Paths:
    """Every stream and group spread over those cables by what each can carry to the receiver."""
    return as_asked(Spreader(fabric, lump(fabric, demand.apart), by_capacity=True).paths(demand), demand)


def with_even_groups(paths: Paths, fabric: Fabric, demand: Demand) -> Paths:
    """The streams' single paths, and after them each group's load, spread evenly."""
    if not demand.groups:
        return paths
    even = sprayed_paths(fabric, demand.only_groups())
    note = "An all-to-all with too many pairs to route one by one was spread evenly over its shortest paths."
    return stacked(
        [paths, Paths(even.per_link(), even.delay, assumptions=(Note("all-to-all-spread", note),))]
    )


def as_asked(paths: Paths, demand: Demand) -> Paths:
    """Lumped paths, over physical links if the demand wants them so."""
    return paths if demand.lump else replace(paths, matrix=paths.per_link(), column=None)


class Spreader(Search):
    """A stream's row lists the links that leave one colour together, after all that reach that colour."""

    def __init__(self, fabric: Fabric, lumped: Lumped, by_capacity: bool = False) -> None:
        super().__init__(fabric, lumped)
        self.n_columns, self.by_capacity = int(lumped.column.max()) + 1, by_capacity
        self._weights: Callable[[Trees], Weights] = lambda trees: even_weights(lumped)
        if by_capacity:
            capacity = capacity_per_endpoint(self)
            self._weights = lambda trees: capacity_weights(self, capacity, trees)

    def paths(self, demand: Demand) -> Paths:
        n, n_edges, most_ports = self.n_colours, self.lumped.head.size, int(np.diff(self.access.starts).max())
        queue, listed, n_closer = np.full((3, n), -1)
        amount, late, total = np.zeros((3, n))
        scratch = Scratch(
            queue, amount, late, listed, n_closer, total, np.empty(n_edges, np.int64), np.empty(most_ports)
        )

        def filler(trees: Trees) -> Filler:
            return partial(_spread_streams, self.lumped, self.access, trees, self._weights(trees), scratch)

        longest = n_edges + 2 * most_ports
        rows = Paths(
            *self.rows(demand, filler, longest, self.n_columns, self.by_capacity), self.lumped.column
        )
        return stacked([rows, *map(self._group_row, demand.groups)]) if demand.groups else rows

    def push(
        self, speaker: IntArray, listener: IntArray, senders: FloatArray, receivers: FloatArray, own: bool
    ) -> tuple[Crowd, float]:
        """The load when each sender sends one unit to each receiver, and the longest delay.

        An error names a home's ``speaker`` as the sender, and its ``listener`` as the receiver.
        """
        loads = (*np.zeros((2, self.access.link.size)), np.zeros(self.n_columns))
        crowd = Crowd(speaker, senders, receivers, float(own), *loads)
        delay, targets = 0.0, np.flatnonzero(receivers)
        for first, trees in self.trees(speaker[targets], ordered=True):
            a, b, late = _spread_crowd(
                self.lumped, self.access, trees, self._weights(trees), crowd, targets[first:]
            )
            if a >= 0:
                raise unreachable(self.fabric, speaker[a], listener[b])
            delay = max(delay, late)
        return crowd, delay

    def _group_row(self, members: IntArray) -> Paths:
        access, column = self.access, self.lumped.column
        _, first, home_of, count = np.unique(self.home[members], True, True, True)
        last = np.zeros(first.size, int)
        np.maximum.at(last, home_of, np.arange(members.size))
        weight = count.astype(float)
        crowd, delay = self.push(members[first], members[last], weight, weight, own=True)
        # Members of a home have equal multisets of switches and rates, so their ports match once sorted.
        degree = access.starts[members + 1] - access.starts[members]
        own, model = (
            self._sorted_ports(endpoints, degree) for endpoints in (members, crowd.speaker[home_of])
        )
        crowd.load[column[access.link[own]]] = crowd.sent[model]
        crowd.load[column[access.link[own] ^ 1]] = crowd.received[model]
        return Paths.of_load(crowd.load, delay, column)

    def _sorted_ports(self, endpoints: IntArray, degree: IntArray) -> IntArray:
        ports, owner = spans(self.access.starts[endpoints], degree), np.arange(degree.size).repeat(degree)
        return ports[np.lexsort((self.access.capacity[ports], self.access.colour[ports], owner))]


@compiled(_nrt=False, error_model="numpy", forceinline=True)
def _first_hop(
    access: Ports, src: int, dst: int, distance: IntArray, weights: Weights, tree: int, share: FloatArray
) -> int:
    """Fill in ``share`` for each of the sender's ports in turn. Return the hops that remain after them."""
    hops, total, first, stop = FAR, 0.0, access.starts[src], access.starts[src + 1]
    for port in range(first, stop):
        hops = min(hops, 0 if access.head[port] == dst else distance[access.colour[port]])
    for port in range(first, stop):
        share[port - first] = (0 if access.head[port] == dst else distance[access.colour[port]]) == hops
        if weights.reach.size:
            share[port - first] *= min(access.capacity[port], weights.reach[tree, access.colour[port]])
        total += share[port - first]
    for place in range(stop - first):
        share[place] /= total
    return hops


@compiled(_nrt=False, error_model="numpy", forceinline=True)
def _last_hop(access: Ports, dst: int, colour: int, weights: Weights, share: FloatArray) -> None:
    """Fill in ``share`` for each of the receiver's ports in turn, of what reaches ``colour``."""
    total, first, stop = 0.0, access.starts[dst], access.starts[dst + 1]
    for port in range(first, stop):
        share[port - first] = (access.colour[port] == colour) * (
            access.capacity[port] if weights.reach.size else 1.0
        )
        total += share[port - first]
    for place in range(stop - first):
        share[place] /= total


@compiled(_nrt=False, forceinline=True)
def _fetch_senders(graph: Lumped, access: Ports, batch: Batch, first: int) -> None:
    """Bring the next few senders' ports into the cache. In a loop this short, the waits for memory overlap."""
    for stream in range(first, min(first + FETCHED_STREAMS, batch.src.size)):
        port = access.starts[batch.src[stream]]
        batch.length[stream] = graph.column[access.link[port]] + access.head[port] + access.colour[port]
        batch.delay[stream] = access.delay[port]


def _spread_steps(graph: Lumped, *others: Any) -> int:
    return int(others[-2].src.size * (graph.head.size + 4))


@compiled(steps=_spread_steps, _nrt=False, error_model="numpy")
def _spread_streams(
    graph: Lumped, access: Ports, trees: Trees, weights: Weights, scratch: Scratch, batch: Batch, first: int
) -> int:
    queue, amount, late, listed, n_closer, total, closer, share = scratch
    used = 0
    for stream in range(first, batch.src.size):
        if used > batch.budget:
            return stream
        if stream % FETCHED_STREAMS == 0:
            _fetch_senders(graph, access, batch, stream)
        src, dst, tree, begun = batch.src[stream], batch.dst[stream], batch.tree[stream], used
        distance, weight = trees.distance[tree], weights.edge[tree if weights.reach.size else 0]
        hops = _first_hop(access, src, dst, distance, weights, tree, share)
        count, at, delay = 0, 0, 0.0
        for port in range(access.starts[src], access.starts[src + 1]):
            part = share[port - access.starts[src]]
            if part:
                batch.columns[used], batch.shares[used] = graph.column[access.link[port]], part
                used += 1
                delay, to = max(delay, access.delay[port]), access.colour[port]
                if hops:
                    if amount[to] == 0:
                        queue[count], late[to] = to, 0.0
                        count += 1
                    amount[to] += part
                    late[to] = max(late[to], access.delay[port])
        while at < count:
            colour = queue[at]
            at += 1
            arrived, amount[colour], base = amount[colour], 0.0, graph.starts[colour]
            if distance[colour] == 1:
                _last_hop(access, dst, colour, weights, share)
                for port in range(access.starts[dst], access.starts[dst + 1]):
                    part = share[port - access.starts[dst]]
                    if part:
                        batch.columns[used], batch.shares[used] = (
                            graph.column[access.link[port] ^ 1],
                            arrived * part,
                        )
                        used += 1
                        delay = max(delay, late[colour] + access.delay[port])
                continue
            is_lone = (
                graph.starts[colour + 1] == base + 1
            )  # its one edge needs no list, which spares the cache
            if not is_lone and listed[colour] != trees.receiver[tree]:
                listed[colour], n_closer[colour], total[colour] = trees.receiver[tree], 0, 0.0
                # A dead end is closer only if the receiver is there.
                stop = graph.starts[colour + 1] if distance[colour] == 2 else graph.dead_ends[colour]
                for edge in range(base, stop):
                    if distance[graph.head[edge]] < distance[colour]:
                        closer[base + n_closer[colour]] = edge
                        n_closer[colour] += 1
                        total[colour] += weight[edge]
            for place in range(base, base + (1 if is_lone else n_closer[colour])):
                edge = place if is_lone else closer[place]
                to, part = graph.head[edge], arrived if is_lone else arrived * weight[edge] / total[colour]
                if part == 0:  # the far corner of a very large grid, where the share underflows
                    continue
                batch.columns[used], batch.shares[used] = graph.edge_column[edge], part
                used += 1
                if amount[to] == 0:
                    queue[count], late[to] = to, 0.0
                    count += 1
                amount[to] += part
                late[to] = max(late[to], late[colour] + graph.delay[edge])
        batch.length[stream], batch.delay[stream] = used - begun, delay
    return batch.src.size


@compiled
def _spread_crowd(
    graph: Lumped, access: Ports, trees: Trees, weights: Weights, crowd: Crowd, targets: IntArray
) -> tuple[int, int, float]:
    """Push everyone's traffic down one tree at a time. Return two homes with no path, or -1, -1."""
    n = graph.starts.size - 1
    amount, late, share, delay = np.zeros(n), np.zeros(n), np.empty(access.link.size), 0.0
    for tree, dst in enumerate(trees.receiver):
        target, distance = targets[tree], trees.distance[tree]
        weight = weights.edge[tree if weights.reach.size else 0]
        for source, src in enumerate(crowd.speaker):
            peers = crowd.receivers[target] - crowd.own * (source == target)
            if peers * crowd.senders[source] == 0:
                continue
            if _first_hop(access, src, -1, distance, weights, tree, share) == FAR:
                return source, target, 0.0
            for port in range(access.starts[src], access.starts[src + 1]):
                part = share[port - access.starts[src]]
                if part:
                    crowd.sent[port] += peers * part
                    amount[access.colour[port]] += crowd.senders[source] * peers * part
                    late[access.colour[port]] = max(late[access.colour[port]], access.delay[port])
        for at in range(trees.reached[tree] - 1, -1, -1):
            colour = trees.order[tree, at]
            arrived, so_far, amount[colour], late[colour] = amount[colour], late[colour], 0.0, 0.0
            if arrived and distance[colour] == 1:
                _last_hop(access, dst, colour, weights, share)
                for port in range(access.starts[dst], access.starts[dst + 1]):
                    part = share[port - access.starts[dst]]
                    if part:
                        crowd.received[port] += arrived * part / crowd.receivers[target]
                        delay = max(delay, so_far + access.delay[port])
            elif arrived:
                total = 0.0
                for edge in range(graph.starts[colour], graph.starts[colour + 1]):
                    if distance[graph.head[edge]] < distance[colour]:
                        total += weight[edge]
                for edge in range(graph.starts[colour], graph.starts[colour + 1]):
                    to = graph.head[edge]
                    if distance[to] < distance[colour]:
                        crowd.load[graph.edge_column[edge]] += arrived * weight[edge] / total
                        amount[to] += arrived * weight[edge] / total
                        late[to] = max(late[to], so_far + graph.delay[edge])
    return -1, -1, delay
