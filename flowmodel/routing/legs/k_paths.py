"""The k shortest simple paths between switches, by a depth-first search that the distances prune."""

import numpy as np

from flowmodel.arrays import IntArray, KeyArray, group, offsets
from flowmodel.compiler import compiled
from flowmodel.fabric.graph import Fabric
from flowmodel.routing.legs.base import Legs, distinct_pairs
from flowmodel.routing.legs.searched import SearchedLegs
from flowmodel.routing.policy import Paths, stacked
from flowmodel.routing.shortest.search import Distances, require_entries
from flowmodel.seeds import mix

LOOKED_AT = 64
"""Of the paths of one length, the search draws from at most this many for each one that it wants."""


class KPathLegs(Legs):
    def __init__(self, fabric: Fabric, k: int, extra_hops: int) -> None:
        super().__init__(fabric)
        self.k, self.extra_hops, self.search = k, extra_hops, SearchedLegs(fabric).spreader
        ends = (end[self.links] - fabric.n_endpoints for end in (fabric.tail, fabric.head))
        tail, self.head, _ = distinct_pairs(*ends)
        self.starts = offsets(np.bincount(tail, minlength=fabric.n_switches))

    def rows(self, a: IntArray, b: IntArray, key: KeyArray | None = None) -> Paths:
        first_switch = self.fabric.n_endpoints
        targets, tree = np.unique(b - first_switch, return_inverse=True)
        starts, order = group(tree, targets.size)
        parts = [Paths.empty(0, self.fabric.n_links)]
        for base, trees in self.search.trees(targets):
            some = order[starts[base] : starts[base + trees.receiver.size]]
            src, row = a[some] - first_switch, tree[some] - base
            longest = int(trees.distance[row, src].max()) + self.extra_hops
            require_entries(a.size * self.k * longest)
            paths = np.full((some.size, self.k, longest), -1, np.int32)
            keys = mix(a[some], b[some])
            _find_paths(self.starts, self.head, trees.distance, src, row, keys, self.extra_hops, paths)
            owner, slot = np.nonzero(paths[:, :, 0] >= 0)
            nodes = paths[owner, slot].astype(np.int64) + first_switch
            hop = nodes[:, 1:] >= first_switch
            ways, _ = self.hops(hop.sum(axis=1), nodes[:, :-1][hop], nodes[:, 1:][hop], np.ones(hop.sum()))
            parts.append(ways.mixed(owner, 1 / np.bincount(owner)[owner], some.size))
        return stacked(parts).take(np.argsort(order))


@compiled
def _find_paths(
    starts: IntArray,
    head: IntArray,
    distances: Distances,
    src: IntArray,
    tree: IntArray,
    key: KeyArray,
    extra: int,
    paths: Distances,
) -> None:
    """Fill in each pair's paths as lists of switches. A distance counts the switches of a shortest path."""
    k, longest = paths.shape[1], paths.shape[2]
    path, tried, turn = np.empty(longest, np.int64), np.empty(longest, np.int64), np.empty(longest, np.int64)
    on_path = np.zeros(starts.size, np.bool_)
    for pair in range(src.size):
        distance, state, kept = distances[tree[pair]], key[pair], 0
        for length in range(distance[src[pair]], distance[src[pair]] + extra + 1):
            depth, seen, wanted = 0, 0, k - kept
            path[0], tried[0] = src[pair], 0
            while depth >= 0:
                node = path[depth]
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                chance, degree = np.int64(state >> np.uint64(33)), starts[node + 1] - starts[node]
                if tried[depth] == 0:
                    on_path[node], turn[depth] = True, chance
                if distance[node] == 1 and depth + 1 == length:  # reservoir sampling
                    slot = seen if seen < wanted else chance % (seen + 1)
                    seen += 1
                    for place in range(length * (slot < wanted)):
                        paths[pair, kept + slot, place] = path[place]
                descended = False
                while (
                    distance[node] > 1
                    and seen < LOOKED_AT * wanted
                    and tried[depth] < degree
                    and not descended
                ):
                    to = head[starts[node] + (turn[depth] + tried[depth]) % degree]
                    tried[depth] += 1
                    descended = not on_path[to] and depth + 1 + distance[to] <= length
                    if descended:
                        path[depth + 1], tried[depth + 1] = to, 0
                on_path[node] = descended
                depth += 1 if descended else -1
            kept += min(seen, wanted)
            if kept == k:
                break
