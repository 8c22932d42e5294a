"""Each algorithm as phases of streams that move in lockstep. Shares are of the collective's size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowmodel.arrays import FloatArray, IntArray, joined
from flowmodel.workload.collectives.grid import grid_rings
from flowmodel.workload.collectives.layout import Layout, pairs_within

ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER = "all-reduce", "all-gather", "reduce-scatter"
BROADCAST, ALL_TO_ALL, SEND_RECV = "broadcast", "all-to-all", "send-recv"
RING, TREE, NVLS, NVLS_TREE, COLLNET, PAT = "ring", "tree", "in-network", "nvls-tree", "collnet", "pat"
"""NCCL's algorithms. ``collnet`` is ``in-network`` where only the network's switches reduce."""


class Sends(NamedTuple):
    """Streams between members of a ``Layout``."""

    src: IntArray
    dst: IntArray
    share: FloatArray
    channel: IntArray
    tree: IntArray


def sends(src: IntArray, dst: IntArray, share: Any, channel: Any = 0, tree: Any = -1) -> Sends:
    """Streams from arguments that broadcast together, without those that carry nothing."""
    columns = np.broadcast_arrays(src, dst, np.asarray(share, float), channel, tree)
    real = (columns[0] != columns[1]) & (columns[2] > 1e-15)
    return Sends(*(column[real] for column in columns))


NO_SENDS = sends(np.empty(0, int), np.empty(0, int), 0.0)


@dataclass(frozen=True)
class Phase:
    """One row of the route matrix for each group. The numbers are per group, or one for all."""

    streams: Sends
    steps: Any
    """The hops between blocks, one after another, that the last byte makes."""
    local_steps: Any
    """Its hops within blocks."""
    piece: Any
    """The share that one channel passes on in one step."""
    all_pairs: Sequence[tuple[IntArray, float]] = ()
    """Members of one group, and the share between every two of them."""
    messages: Any = 0
    """The messages that a rank posts side by side."""
    repeats: int = 1
    """The messages into which each stream is cut, if they are more than its steps."""
    is_tree: bool = False
    switch_reduces: bool = False
    """Whether the scale-up switch does the local reduction."""
    gpus_reduce: bool = False
    """Whether this is a tree in which the GPUs do all the reduction, at a limited rate for each channel."""
    stand_in: Sends | None = None
    """Plain streams that load the links as ``streams`` do, for engines whose switches only forward."""
    kind: str = SEND_RECV
    algorithm: str | None = None
    """The one of NCCL's algorithms whose costs it has, or None if it is made of sends."""
    rate: float | None = None
    """The bytes per second at which a rank can send, if its neighbours' links and not its own set that."""


def _passes(kind: str) -> int:
    """An all-reduce is a reduce-scatter and an all-gather."""
    return 2 if kind == ALL_REDUCE else 1


def _levels(count: IntArray) -> IntArray:
    return np.ceil(np.log2(count)).astype(int)


def _around_blocks(layout: Layout, share: FloatArray) -> Sends:
    """Each member sends its share to the next in its block. On a mesh, the channels use every order."""
    if not (layout.servers and layout.servers.is_mesh):
        return sends(np.arange(share.size), layout.next_in_block, share)
    a, b = pairs_within(layout.block_start, layout.block_size)
    return sends(a, b, share[a] / (layout.block_size[layout.block[a]] - 1))


def _within_blocks(layout: Layout, kind: str, in_switch: bool = False) -> Sends:
    """The local stage of an algorithm that first shares the buffer out among a block's members."""
    size = layout.block_size[layout.block]
    if in_switch and kind == ALL_REDUCE:  # one copy up and one down, which is the load of one turn of a ring
        return _around_blocks(layout, np.ones(size.size))
    share = _passes(kind) * (size - 1) / size
    if kind == BROADCAST:
        root = layout.root[layout.group]
        share = np.where(layout.block == layout.block[root], layout.next_in_block != root, share)
    return _around_blocks(layout, share)


def _around_channels(layout: Layout, kind: str, share: FloatArray) -> Sends:
    """Each block sends its group's share to the next. A broadcast stops short of the root."""
    group, place, channel = layout.ports
    each = (share / layout.channels)[group] * ((kind != BROADCAST) | (place + 1 < layout.n_blocks[group]))
    return sends(layout.member_at(*layout.ports), layout.member_at(group, place + 1, channel), each, channel)


def _ring_share(kind: str, count: Any) -> Any:
    return np.ones_like(count, float) if kind == BROADCAST else _passes(kind) * (count - 1) / count


def ring(layout: Layout, kind: str) -> Phase:
    """Each channel's ring passes through all of one server before it leaves for the next by its own NIC."""
    share = _ring_share(kind, np.full(layout.n_groups, layout.n))
    if rings := grid_rings(layout):
        is_needed = (kind != BROADCAST) | (rings.dst != layout.root[layout.group[rings.dst]])
        streams = sends(rings.src, rings.dst, share[0] * rings.share * is_needed, rings.channel)
        piece = rings.share.max() / layout.n
        return Phase(streams, _passes(kind) * rings.steps, 0, piece, rate=rings.rate)
    across = _around_channels(layout, kind, share)
    if kind == BROADCAST:
        local = _within_blocks(layout, kind)
    else:
        local = _around_blocks(layout, share[0] - np.bincount(across.src, across.share, layout.host.size))
    steps = _passes(kind) * (layout.n_blocks - 1)
    piece = (1 if kind == BROADCAST else 1 / layout.n) / layout.rings
    return Phase(joined(across, local), steps, _passes(kind) * (layout.n - 1) - steps, piece)


def hierarchical(layout: Layout, kind: str) -> Phase:
    """Reduce-scatter within each block, a ring along each rail, and all-gather within the block, pipelined."""
    across = _around_channels(layout, kind, _ring_share(kind, layout.n_blocks))
    steps, local_steps = (_passes(kind) * (count - 1) for count in (layout.n_blocks, layout.widest))
    piece = 1 / (layout.n_blocks * layout.rings)
    return Phase(joined(across, _within_blocks(layout, kind)), steps, local_steps, piece)


def _parent(place: IntArray, count: IntArray) -> IntArray:
    """In the in-order binary tree whose root is 0 and whose leaves are the odd places. The root is its own."""
    bit = place & -place
    above = (place ^ bit) | (bit << 1)
    return np.where(above < count, above, place ^ bit)


def tree(layout: Layout, kind: str, with_nvls: bool = False) -> Phase:
    """Two binary trees over the blocks, each with half the buffer. A leaf of one is inside the other."""
    group, place, channel = layout.ports
    count, half, parts = layout.n_blocks[group], 0.5 / layout.channels[group], []
    here = layout.member_at(*layout.ports)
    if kind == BROADCAST:  # both trees hang from the root, over the other blocks
        other = np.where(count % 2, count - place, place % (count - 1) + 1) % count
        above = _parent(np.where(place == 0, 0, other), count)
        back = np.where(count % 2, count - above, (above - 2) % (count - 1) + 1)
        parents = [_parent(place, count), np.where(above == 0, 0, back)]
    else:
        shifted, mirrored = (
            _parent((place - 1) % count, count) + 1,
            count - 1 - _parent(count - 1 - place, count),
        )
        parents = [_parent(place, count), np.where(count % 2, shifted, mirrored)]
    for number, parent in enumerate(parents):
        there = layout.member_at(group, parent, channel)
        parts.append(sends(there, here, half, 2 * channel + number))
        if kind == ALL_REDUCE:
            parts.append(sends(here, there, half, 2 * channel + number))
    in_switch = bool(with_nvls and kind == ALL_REDUCE and group.size)
    local_steps = _passes(kind) * (np.minimum(layout.widest - 1, 1) if in_switch else layout.widest - 1)
    streams = joined(*parts, _within_blocks(layout, kind, in_switch))
    steps = _passes(kind) * _levels(layout.n_blocks)
    piece = 0.5 / (layout.rings * np.maximum(steps, 1))  # enough pieces to fill the pipeline
    by_gpus = kind == ALL_REDUCE and not in_switch
    return Phase(
        streams, steps, local_steps, piece, is_tree=True, switch_reduces=in_switch, gpus_reduce=by_gpus
    )


def in_network(layout: Layout, kind: str, with_nvls: bool = True) -> Phase:
    """Switches reduce and multicast: the scale-up switch within a server, and the network along each rail."""
    group, place, channel = layout.ports
    here, share = layout.member_at(*layout.ports), 1 / layout.channels[group]
    in_switch = bool(with_nvls and layout.servers and not layout.servers.is_mesh)
    if kind in (ALL_REDUCE, BROADCAST):
        root = layout.member_at(group, 0 * place, channel)
        name = 2 * (layout.host[root] * int(layout.channels.max()) + channel)
        across = sends(root, here, share, channel, name)
        if kind == ALL_REDUCE:
            across = joined(across, sends(here, root, share, channel, name + 1))
        plain = _around_channels(layout, kind, np.ones(layout.n_groups))
    else:
        starts = np.flatnonzero(place == 0)
        a, b = pairs_within(starts, layout.n_blocks[group[starts]])
        name = layout.host[here[a if kind == ALL_GATHER else b]] * int(layout.channels.max()) + channel[a]
        across = sends(here[a], here[b], share[a] / layout.n_blocks[group[a]], channel[a], name)
        plain = _around_channels(layout, kind, _ring_share(kind, layout.n_blocks))
    local = _within_blocks(layout, kind, in_switch)
    local_steps = _passes(kind) * (np.minimum(layout.widest - 1, 1) if in_switch else layout.widest - 1)
    return Phase(
        joined(across, local),
        np.minimum(layout.n_blocks - 1, 1),
        local_steps,
        1 / layout.rings,
        switch_reduces=in_switch and kind == ALL_REDUCE,
        stand_in=joined(plain, local) if group.size else None,
    )


def exchange(
    layout: Layout, src: IntArray, dst: IntArray, share: Any, piece: float, messages: int = 0
) -> Phase:
    """A phase of one step."""
    leaves = np.bincount(layout.group[src], layout.server[src] != layout.server[dst], layout.n_groups) > 0
    return Phase(sends(src, dst, share), leaves * 1, 1 - leaves, piece, messages=messages)


def halving_doubling(layout: Layout, kind: str) -> list[Phase]:
    """A round for each power of two, with the nearest peers exchanging most.

    A count that is no power of two follows Bruck's pattern, in which peers are that far ahead, and still
    sends the least possible.
    """
    n, me = layout.n, np.arange(layout.host.size)
    rank, rounds = me % n, []
    for distance in 2 ** np.arange((n - 1).bit_length()):
        peer = me - rank + (rank ^ distance if n & (n - 1) == 0 else (rank + distance) % n)
        shards = (n - 1 - distance) // (2 * distance) + 1
        if kind == ALL_TO_ALL:
            shards = np.count_nonzero(np.arange(n) & distance)
        rounds.append((peer, shards / n))
    halving = [exchange(layout, me, peer, share, share) for peer, share in rounds]
    if kind in (REDUCE_SCATTER, ALL_TO_ALL):
        return halving
    doubling = [exchange(layout, peer, me, share, share) for peer, share in rounds[::-1]]
    return {ALL_GATHER: [], ALL_REDUCE: halving, BROADCAST: _scatter(layout)}[kind] + doubling


def pat(layout: Layout, kind: str) -> Phase:
    """NCCL's parallel aggregated trees: the sends of Bruck's pattern, with all its rounds in one pipeline."""
    n, me, channels = layout.n, np.arange(layout.host.size)[:, None, None], int(layout.channels.min())
    distance = 2 ** np.arange((n - 1).bit_length())[:, None]
    peer, shards = me - me % n + (me + distance) % n, (n - 1 - distance) // (2 * distance) + 1
    src, dst = (me, peer) if kind == REDUCE_SCATTER else (peer, me)
    return Phase(
        sends(src, dst, shards / n / channels, np.arange(channels)), distance.size, 0, 1 / n / layout.rings
    )


def recursive_doubling(layout: Layout) -> list[Phase]:
    """MPI's all-reduce of short messages: peers swap the whole buffer, in a round for each power of two.

    Ranks beyond a power of two first hand their buffer to a neighbour, and get the sum back at the end.
    """
    rounds = layout.n.bit_length() - 1
    ranks = np.arange(layout.host.size).reshape(-1, layout.n)
    spare = np.arange(layout.n - 2**rounds) * 2
    core, idle = np.delete(ranks, spare, axis=1), ranks[:, spare]
    pairs = [(core, core[:, np.arange(2**rounds) ^ 2**level]) for level in range(rounds)]
    if spare.size:
        pairs = [(idle, idle + 1), *pairs, (idle + 1, idle)]
    return [exchange(layout, src.ravel(), dst.ravel(), 1.0, 1.0) for src, dst in pairs]


def _scatter(layout: Layout) -> list[Phase]:
    """From the root down a binomial tree, until each rank has its shard."""
    n, first, rounds = layout.n, np.arange(layout.n_groups)[:, None] * layout.n, []
    for distance in 2 ** np.arange((n - 1).bit_length())[::-1]:
        senders = np.arange(0, n - distance, 2 * distance)
        share = np.tile(np.minimum(distance, n - distance - senders) / n, layout.n_groups)
        src, dst = (first + (layout.root[:, None] + senders + ahead) % n for ahead in (0, distance))
        rounds.append(exchange(layout, src.ravel(), dst.ravel(), share, share.max()))
    return rounds


def direct(layout: Layout, kind: str, steps: int | None = None) -> Phase:
    """Every rank sends each peer its shard at once. A broadcast's root sends each the whole buffer."""
    n, me = layout.n, np.arange(layout.host.size)
    if kind == BROADCAST:
        return exchange(layout, layout.root[layout.group], me, 1.0, 0.0, n - 1)
    passes, leaves = _passes(kind), layout.n_blocks > 1
    pairs = [(members, passes / n) for members in me.reshape(-1, n)]
    steps = steps or passes
    return Phase(NO_SENDS, steps * leaves, steps * ~leaves, 0.0, pairs, messages=passes * (n - 1))


def by_rails(layout: Layout) -> list[Phase]:
    """An all-to-all that first moves data to its receiver's rail, and then sends one message to each block."""
    a, b = pairs_within(layout.block_start, layout.block_size)
    local = sends(a, b, 1 / layout.block_size[layout.block[a]])
    rails = [
        (np.arange(group * layout.n + place, (group + 1) * layout.n, width), width / layout.n)
        for group, width in enumerate(layout.widest)
        for place in range(width * (width < layout.n))
    ]
    steps, local_steps = np.minimum(layout.n_blocks - 1, 1), np.minimum(layout.widest - 1, 1)
    within = [Phase(local, 0, local_steps, 0.0, messages=layout.widest - 1)] * bool(local.src.size)
    return within + [Phase(NO_SENDS, steps, 0, 0.0, rails, messages=layout.n_blocks - 1)] * bool(rails)


_ONE_PHASE: dict[str, tuple[Callable[[Layout, str], Phase], str | None]] = {
    RING: (ring, RING),
    TREE: (tree, TREE),
    NVLS_TREE: (partial(tree, with_nvls=True), NVLS_TREE),
    NVLS: (in_network, NVLS),
    COLLNET: (partial(in_network, with_nvls=False), COLLNET),
    PAT: (pat, PAT),
    "hierarchical": (hierarchical, RING),
    "direct": (direct, None),
}
"""Each with the one of NCCL's algorithms whose costs it has."""


def phases_of(layout: Layout, kind: str, algorithm: str) -> list[Phase]:
    """The phases of a collective, one after another."""
    if algorithm == "halving-doubling" or (algorithm == "tree" and kind in (ALL_GATHER, REDUCE_SCATTER)):
        return halving_doubling(layout, kind)
    if algorithm == "recursive-doubling":
        return recursive_doubling(layout)
    if kind == ALL_TO_ALL and algorithm == "hierarchical":
        return by_rails(layout)
    if kind == ALL_TO_ALL:
        return [direct(layout, kind, layout.n - 1 if algorithm == "ring" else 1)]
    build, costs_of = _ONE_PHASE[algorithm]
    return [replace(build(layout, kind), kind=kind, algorithm=costs_of)]
