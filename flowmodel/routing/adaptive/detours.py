"""A stream's choices in a direct network: minimal paths, and detours by way of a third switch."""

from dataclasses import replace

import numpy as np

from flowmodel.arrays import FloatArray, IntArray, KeyArray, offsets
from flowmodel.compiler import compiled
from flowmodel.notes import Note
from flowmodel.routing.adaptive.balance import NextHops
from flowmodel.routing.adaptive.following import Choices
from flowmodel.routing.legs.base import Legs, distinct_pairs
from flowmodel.routing.policy import Demand, Paths, stacked
from flowmodel.routing.shortest.search import require_entries
from flowmodel.seeds import mix

FEWEST_DETOURS, MOST_DETOURS = 8, 64
DETOURS_IN_ALL = 200_000
"""Between those bounds, each stream gets as many detours as keep the total to this."""
SAMPLED_STREAMS = 100
"""The memory that all detours need is estimated from those of so many streams."""
MOST_LISTED_PAIRS = 30_000
"""Groups are balanced pair of switches by pair up to this many in all, and beyond it each as a whole."""


def through_everywhere(legs: Legs, members: IntArray) -> Paths:
    """A group's row when each pair on different switches goes by way of every switch in equal parts."""
    count = legs.members_at(members)
    middle = np.zeros(count.size)
    middle[legs.homes] = np.isin(legs.region[legs.homes], legs.region[legs.switch[members]])
    middle, away = middle / middle.sum(), count * (members.size - count)
    return legs.load(away, middle).then(legs.load(middle, away))


def detour_choices(legs: Legs, demand: Demand, direct: Paths, detours: int | None) -> Choices:
    """Each stream is one node with parallel edges, of which the first is its part of ``direct``."""
    n_streams, n_rows = demand.src.size, direct.delay.size
    listed = (demand.places(legs.switch) ** 2).sum() <= MOST_LISTED_PAIRS
    pairs = (demand if listed else replace(demand, groups=())).pairs(legs.switch)
    a, b = legs.switch[pairs.src], legs.switch[pairs.dst]
    key = np.concatenate([demand.key, mix(a[n_streams:], b[n_streams:])])
    apart = a != b
    a, b, key, owner, count = (column[apart] for column in (a, b, key, pairs.row, pairs.streams))
    if detours is None:
        detours = int(np.clip(DETOURS_IN_ALL // max(1, a.size), FEWEST_DETOURS, MOST_DETOURS))
    parts, stream = _options(legs, a, b, key, detours)
    if not listed:
        whole = np.arange(n_streams, n_rows)
        parts += [
            direct.take(whole),
            *(through_everywhere(legs, group) for group in demand.groups if detours),
        ]
        stream = np.concatenate([stream, np.tile(a.size + np.arange(whole.size), 1 + (detours > 0))])
        owner, count = np.concatenate([owner, whole]), np.concatenate([count, np.ones(whole.size)])
        legs.notes[
            Note(
                "all-to-all-detours",
                "A large all-to-all chose one share of detours for all its pairs.",
                about="routing",
            )
        ] = None
    order = np.argsort(stream, kind="stable")
    rows, stream = stacked(parts).take(order), stream[order]
    if demand.loop_free:
        ends = (each[rows.matrix.indices].astype(np.int64) for each in (legs.fabric.tail, legs.fabric.head))
        kept = _without_cycles(stream, rows.matrix.indptr.astype(np.int64), *ends, legs.fabric.n_nodes)
        rows, stream = rows.take(kept), stream[kept]
    starts = offsets(np.bincount(stream, minlength=owner.size))
    flow = np.zeros(stream.size)
    flow[starts[:-1]] = 1
    arrays = (rows.matrix.indptr.astype(np.int64), rows.matrix.indices.astype(np.int64), rows.matrix.data)
    tail = np.zeros(stream.size, np.int64)
    next_hops = NextHops(starts, tail, tail + 1, *arrays, np.diff(starts)[stream] > 1)

    def paths(flow: FloatArray) -> Paths:
        return legs.paths(demand, rows.mixed(owner[stream], flow * count[stream], n_rows))

    return Choices(next_hops, flow, owner, count, paths)


def _options(
    legs: Legs, a: IntArray, b: IntArray, key: KeyArray, detours: int
) -> tuple[list[Paths], IntArray]:
    """Every stream's minimal paths together, some of them singly, and its detours; and the stream of each row."""
    pair_a, pair_b, which = distinct_pairs(a, b)
    minimal = legs.rows(pair_a, pair_b)
    width = np.diff(minimal.matrix.indptr)
    one = np.diff(legs.rows(pair_a, pair_b, mix(pair_a, pair_b)).matrix.indptr)
    # A pair whose single path is as wide as all of its paths would only have the same row again.
    varied, singles = np.flatnonzero((one < width)[which]), range(legs.choices if legs.choices > 1 else 0)
    some = slice(None, None, max(a.size // SAMPLED_STREAMS, 1))
    round_about = _detours(legs, a[some], b[some], key[some], detours).matrix.nnz * some.step
    require_entries(width[which].sum() + one[which[varied]].sum() * len(singles) + round_about)
    parts = [legs.rows(a[varied], b[varied], key[varied] + np.uint64(choice)) for choice in singles]
    everyone = np.arange(a.size)
    stream = np.concatenate([everyone, np.tile(varied, len(singles)), np.tile(everyone, detours)])
    return [minimal.take(which), *parts, _detours(legs, a, b, key, detours)], stream


def _detours(legs: Legs, a: IntArray, b: IntArray, key: KeyArray, count: int) -> Paths:
    """Every pair's first detour, then every pair's second, and so on."""
    attempt = np.arange(count).repeat(a.size)
    a, b, key = np.tile(a, count), np.tile(b, count), np.tile(key, count)
    middle = legs.waypoints(a, b, key, attempt)
    middle = np.where(legs.island[middle] == legs.island[a], middle, a)
    return legs.rows(a, middle, mix(key, attempt)).then(legs.rows(middle, b, mix(key, attempt, 1)))


@compiled
def _without_cycles(
    stream: IntArray, starts: IntArray, tail: IntArray, head: IntArray, n_nodes: int
) -> IntArray:
    """Each stream's first path, and each later one that closes no cycle with those before it."""
    kept, links, n_links = np.zeros(stream.size, np.bool_), np.empty(tail.size, np.int64), 0
    unfed, out, sibling = np.zeros(n_nodes, np.int64), np.full(n_nodes, -1), np.empty(tail.size, np.int64)
    for path in range(stream.size):
        is_first = path == 0 or stream[path] != stream[path - 1]
        n_links *= not is_first
        n_tried = n_links + starts[path + 1] - starts[path]
        links[n_links:n_tried] = np.arange(starts[path], starts[path + 1])
        for link in links[:n_tried]:
            unfed[head[link]] += 1
            sibling[link], out[tail[link]] = out[tail[link]], link
        ready, n_sorted = [tail[link] for link in links[:n_tried] if unfed[tail[link]] == 0], 0
        for node in ready:  # Kahn's topological sort: the list grows as it is read
            link, out[node] = out[node], -1
            while link >= 0:
                unfed[head[link]] -= 1
                if unfed[head[link]] == 0:
                    ready.append(head[link])
                link, n_sorted = sibling[link], n_sorted + 1
        for link in links[:n_tried]:
            unfed[head[link]], out[tail[link]] = 0, -1
        kept[path] = is_first or n_sorted == n_tried
        n_links = n_tried if kept[path] else n_links
    return np.flatnonzero(kept)
