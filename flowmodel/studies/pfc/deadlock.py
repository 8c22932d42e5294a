"""Cycles of buffer dependencies, the flows that close them, and checked ways to break them.

Rank the switches by their height above the endpoints, ties by number. Every cycle has a lowest switch, where
it falls and then rises: a valley. So without the valleys there is no cycle. Traffic can move to the next
lossless priority at each valley, or take a route that has none.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from flowmodel.arrays import BoolArray, IntArray, offsets, spans
from flowmodel.fabric.graph import Fabric
from flowmodel.results.text import Row
from flowmodel.routing.turns import MOST_PRIORITIES, Rows, Turns, count_valleys, takers
from flowmodel.studies.pfc.text import Cycle
from flowmodel.studies.pfc.traffic import Traffic

MOST_CYCLES = 100
MOST_TURNS = 100
MOST_DETOURS = 64
FLOWS_PER_TURN = 3
"""The most of each that are listed."""

Describe = Callable[[int], Row]
"""The id and the operation of the flow that is this task."""


class Knots(NamedTuple):
    """The strongly connected parts of the graph of turns. Each holds one cycle or more."""

    graph: csr_array
    knot: IntArray
    """Each link's part, or -1."""

    @property
    def n(self) -> int:
        return int(self.knot.max(initial=-1)) + 1


def find_knots(fabric: Fabric, traffic: Sequence[Traffic]) -> Knots:
    turns = Turns(fabric)
    for rows in (rows for part in traffic for rows in part.batches()):
        turns.add(rows)
    return _knots(turns.graph())


def _knots(graph: csr_array) -> Knots:
    _, part = connected_components(graph, connection="strong")
    cyclic = np.bincount(part) > 1
    return Knots(graph, np.where(cyclic, np.cumsum(cyclic) - 1, -1)[part])


def explain_cycles(
    fabric: Fabric, traffic: Sequence[Traffic], knots: Knots, describe: Describe, most_valleys: int
) -> list[Cycle]:
    """A shortest cycle of each knot with the flows that close it, and how to undo the whole knot.

    No path has more than ``most_valleys``. A row that mixes detours has loops, and so seems to.
    """
    if not knots.n:
        return []
    rises = _rises(fabric)
    turns = knots.graph.tocoo()
    inside = (knots.knot[turns.row] >= 0) & (knots.knot[turns.row] == knots.knot[turns.col])
    valley = inside & ~rises[turns.row] & rises[turns.col]
    rest = coo_array((turns.data[~valley], (turns.row[~valley], turns.col[~valley])), turns.shape)
    acyclic = not _knots(rest.tocsr()).n
    into, out = turns.row[valley], turns.col[valley]
    _, first = np.unique(knots.knot[into], return_index=True)
    cycles = [_cycle_through(knots.graph, into[at], out[at]) for at in first[:MOST_CYCLES]]

    following = np.full(fabric.n_links, -1)
    for cycle in cycles:
        following[cycle] = np.roll(cycle, -1)
    closers, valleys = _follow(fabric, traffic, following, rises, knots.knot, describe)
    priorities = 1 + min(max(int(count.max(initial=0)) for count in valleys), most_valleys)
    detours = _detours(fabric, traffic, valleys, rises, describe)
    explained: list[Cycle] = []
    for number, cycle in enumerate(cycles):
        own = np.flatnonzero(knots.knot[into] == number)
        named = [_turn_names(fabric, into[at], out[at]) for at in own[:MOST_TURNS]]
        explained.append(
            {
                "switches": [fabric.nodes.name(node) for node in fabric.tail[cycle]],
                "links": [fabric.link_name(link) for link in cycle],
                "links_involved": int(np.count_nonzero(knots.knot == number)),
                "flows": [
                    {**flow, "turn": _turn_names(fabric, link, following[link])}
                    for link in cycle
                    for flow in closers[link]
                ],
                "fix": {
                    "turns": named,
                    "turns_in_all": int(own.size),
                    "priorities": priorities if acyclic and priorities <= MOST_PRIORITIES else None,
                    "reroute": detours,
                },
            }
        )
    return explained


def _turn_names(fabric: Fabric, into: int, out: int) -> list[str]:
    return [fabric.nodes.name(node) for node in (fabric.tail[into], fabric.head[into], fabric.head[out])]


def _rises(fabric: Fabric) -> BoolArray:
    """Whether each link leads to a node of higher rank."""
    rank = np.argsort(np.argsort(fabric.level, kind="stable"))
    return rank[fabric.head] > rank[fabric.tail]


def _way(graph: csr_array, start: int, ends: Sequence[int]) -> list[int]:
    """A shortest way from ``start`` to the nearest of ``ends``; empty if there is none."""
    order, before = breadth_first_order(graph, start)
    way = order[np.isin(order, ends)][:1].tolist()
    while way and way[-1] != start:
        way.append(int(before[way[-1]]))
    return way[::-1]


def _cycle_through(graph: csr_array, into: int, out: int) -> IntArray:
    return np.array(_way(graph, out, [into]))


def _follow(
    fabric: Fabric,
    traffic: Sequence[Traffic],
    following: IntArray,
    rises: BoolArray,
    knot: IntArray,
    describe: Describe,
) -> tuple[dict[int, list[Row]], list[IntArray]]:
    """Some flows that take each turn of ``following``, and the valleys of every row."""
    closers: dict[int, list[Row]] = {link: [] for link in np.flatnonzero(following >= 0).tolist()}
    valleys = []
    for part in traffic:
        counts = [np.empty(0, np.int64)]
        for rows in part.batches():
            counts.append(count_valleys(fabric, rows, rises, knot))
            row, link = takers(rows, following)
            for turn in np.unique(link).tolist():
                for at in row[link == turn][: FLOWS_PER_TURN - len(closers[turn])]:
                    closers[turn].append(_flow(fabric, part, rows, at, turn, describe))
        valleys.append(np.concatenate(counts))
    return closers, valleys


def _flow(fabric: Fabric, part: Traffic, rows: Rows, at: int, link: int, describe: Describe) -> Row:
    row = rows.first + at
    src = part.src[row]
    if src < 0:
        links, src = rows.links[rows.starts[at] : rows.starts[at + 1]], fabric.tail[link]
        while src >= fabric.n_endpoints:
            src = fabric.tail[links[np.argmax(fabric.head[links] == src)]]
    own = describe(part.task[row]) if part.task[row] >= 0 else {}
    return {**own, "src": fabric.nodes.name(src), "dst": fabric.nodes.name(part.dst[row]), "acks": part.acks}


def _detours(
    fabric: Fabric,
    traffic: Sequence[Traffic],
    valleys: Sequence[IntArray],
    rises: BoolArray,
    describe: Describe,
) -> list[Row] | None:
    """Paths without valleys for the flows that have one, if a second check of all routes then finds no cycle."""
    data, moved = traffic[0], np.flatnonzero(valleys[0])
    tasks, first = np.unique(data.task[moved], return_index=True)
    if any(count.any() for count in valleys[1:]) or not 0 < tasks.size <= MOST_DETOURS or tasks[0] < 0:
        return None
    paths = [_over_the_top(fabric, rises, data.src[row], data.dst[row]) for row in moved[first]]
    if not all(paths):
        return None
    cables = [np.flatnonzero(_on_path(fabric, path)) for path in paths]
    pinned = Rows(0, offsets(np.array([links.size for links in cables])), np.concatenate(cables))
    kept = replace(data, batches=lambda: map(partial(_without, np.isin(data.task, tasks)), data.batches()))
    if find_knots(fabric, [kept, replace(data, batches=lambda: iter([pinned])), *traffic[1:]]).n:
        return None
    return [
        {**describe(task), "path": [fabric.nodes.name(node) for node in path]}
        for task, path in zip(tasks, paths, strict=True)
    ]


def _over_the_top(fabric: Fabric, rises: BoolArray, src: int, dst: int) -> list[int]:
    """The nodes of a shortest path that never rises after it has fallen. Node ``n + v`` is ``v`` after a fall."""
    n, usable = fabric.n_nodes, fabric.alive & ((fabric.tail >= fabric.n_endpoints) | (fabric.tail == src))
    up, down = usable & rises, usable & ~rises
    tail = np.concatenate([fabric.tail[up], fabric.tail[down], fabric.tail[down] + n])
    head = np.concatenate([fabric.head[up], fabric.head[down] + n, fabric.head[down] + n])
    graph = csr_array((np.ones(tail.size), (tail, head)), (2 * n, 2 * n))
    return [node % n for node in _way(graph, src, [dst, dst + n])]


def _on_path(fabric: Fabric, nodes: Sequence[int]) -> BoolArray:
    """Every link along these nodes, since a ``path`` may take any of several parallel cables."""
    steps = np.array(nodes[:-1]) * fabric.n_nodes + nodes[1:]
    return fabric.alive & np.isin(fabric.tail * fabric.n_nodes + fabric.head, steps)


def _without(dropped: BoolArray, rows: Rows) -> Rows:
    lengths = np.diff(rows.starts) * ~dropped[rows.first : rows.first + rows.starts.size - 1]
    return Rows(rows.first, offsets(lengths), rows.links[spans(rows.starts[:-1], lengths)])
