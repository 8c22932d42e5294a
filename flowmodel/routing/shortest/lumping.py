"""Merge the switches that no shortest-path rule can tell apart.

Every switch with endpoints has a colour of its own, and all others start with one colour. A colour splits
while its switches differ in their multiset of (neighbour's colour, kind of cable). In the end, all the
switches of a colour are equally far from any endpoint, and traffic spread over shortest paths loads all
the links between two colours equally. So routing on the merged graph is exact.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, IntArray, KeyArray, offsets, runs
from flowmodel.fabric.graph import Fabric
from flowmodel.seeds import mix


class Lumped(NamedTuple):
    """The merged graph of switches. Colour ``c`` has the edges from ``starts[c]`` up to ``starts[c + 1]``."""

    colour: IntArray
    """Each node's colour; -1 for an endpoint."""
    column: IntArray
    """Each link's column. Only working links between switches share one."""
    starts: IntArray
    dead_ends: IntArray
    """Where each colour's last edges begin: those to colours with no other edge, through which no path leads."""
    head: IntArray
    edge_column: IntArray
    fanout: FloatArray
    """The cables of this edge at each switch of its colour."""
    capacity: FloatArray
    """The capacity of one of those cables."""
    delay: FloatArray


_LUMPED = WeakKeyDictionary[Fabric, Lumped]()
"""Each fabric that is still in use, lumped with no link kept apart."""


def lump(fabric: Fabric, apart: BoolArray | None = None, merge: bool = True) -> Lumped:
    """Lump ``fabric``, keeping the links of ``apart`` in columns of their own, or all if not ``merge``."""
    if not merge:
        return _lump(fabric, np.ones(fabric.n_links // 2, bool))
    if apart is not None:
        return _lump(fabric, apart[::2] | apart[1::2])
    if fabric not in _LUMPED:
        _LUMPED[fabric] = _lump(fabric, np.zeros(fabric.n_links // 2, bool))
    return _LUMPED[fabric]


def _lump(fabric: Fabric, own: BoolArray) -> Lumped:
    """``own`` marks the cables that stay apart. Like cables mostly come in runs, which are hashed and sorted as one."""
    first_switch, inner = fabric.n_endpoints, fabric.between_switches & fabric.alive
    alone = np.zeros(fabric.n_nodes, bool)
    alone[fabric.head[fabric.tail < first_switch]] = True
    alone[fabric.tail[own.repeat(2)]] = True
    cables = np.flatnonzero(inner[::2])
    a, b = (ends[::2][cables] - first_switch for ends in (fabric.tail, fabric.head))
    kind = _cable_kinds(fabric, own)[cables]
    colour = _refine(alone[first_switch:], a, b, kind)

    narrow = colour.astype(np.int32)
    begins, lengths = runs(narrow[a], narrow[b], kind)
    ends = np.column_stack([colour[a[begins]], colour[b[begins]]])
    key = kind[begins, None] + mix(ends, 1) + mix(ends[:, ::-1], 2)  # for each run, each way
    _, first, edge = np.unique(key.ravel(), return_index=True, return_inverse=True)
    n_others = fabric.n_links - 2 * cables.size
    if first.size == 2 * cables.size:
        column = np.arange(fabric.n_links)
    else:
        column = np.empty(fabric.n_links, np.int64)
        column[~inner] = np.arange(n_others)
        column[inner] = (n_others + edge.reshape(-1, 2)).repeat(lengths, axis=0).ravel()
    tail, head, size = ends.ravel()[first], ends.ravel()[first ^ 1], np.bincount(colour)
    degree = np.bincount(tail, minlength=size.size)
    starts, is_dead_end = offsets(degree), degree[head] == 1
    order = np.lexsort((first, is_dead_end, tail))
    links = (2 * cables[begins[first // 2]] + first % 2)[order]  # one of each edge
    return Lumped(
        colour=np.concatenate([np.full(first_switch, -1), colour]),
        column=column,
        starts=starts,
        dead_ends=starts[1:] - np.bincount(tail[is_dead_end], minlength=size.size),
        head=head[order],
        edge_column=column[links],
        fanout=(np.bincount(edge, lengths.repeat(2)) / size[tail])[order],
        capacity=fabric.capacity[links],
        delay=fabric.delay[links],
    )


def _cable_kinds(fabric: Fabric, own: BoolArray) -> KeyArray:
    """An odd key per cable that only cables which may be merged have in common."""
    capacity, delay, identity = fabric.capacity[::2], fabric.delay[::2], fabric.tier[::2]
    if own.any():
        identity = np.where(own, np.arange(own.size) + len(fabric.tiers), identity)
    at, lengths = runs(capacity, delay, identity)
    return (mix(capacity[at].view(np.uint64), delay[at].view(np.uint64), identity[at]) | np.uint64(1)).repeat(
        lengths
    )


def _refine(alone: BoolArray, a: IntArray, b: IntArray, kind: KeyArray) -> IntArray:
    """The coarsest stable colouring. A multiset is compared by a 64-bit sum of its members' hashes."""
    _, colour = np.unique(np.where(alone, np.arange(alone.size), -1), return_inverse=True)
    member = np.empty(kind.size, np.uint64)
    while 0 < (count := colour.max(initial=-1) + 1) < alone.size:
        signature, hashed = mix(colour, 3), mix(colour, 4)
        for tail, head in ((a, b), (b, a)):
            np.add.at(
                signature, tail, np.multiply(hashed.take(head, out=member, mode="clip"), kind, out=member)
            )
        _, colour = np.unique(signature, return_inverse=True)
        if colour.max() + 1 == count:
            break
    return colour
