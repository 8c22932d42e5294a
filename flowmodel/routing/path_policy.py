"""A policy that a script writes one stream at a time, by the names of the nodes on its path."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import BoolArray, IntArray
from flowmodel.errors import ScenarioError, TooLargeError, UnreachableError
from flowmodel.fabric.graph import Fabric
from flowmodel.routing.policy import Demand, Paths, Policy, unreachable
from flowmodel.seeds import mix

if TYPE_CHECKING:
    import networkx as nx

Path = Sequence[str]


class PathPolicy(Policy):
    """The base of a script's own routing. A subclass gives a ``kind`` and ``path``."""

    hashes: ClassVar[bool] = True

    @abstractmethod
    def path(self, graph: nx.MultiGraph, src: str, dst: str, key: int) -> Path | Mapping[Path, float] | None:
        """The nodes from ``src`` to ``dst``, a mapping from such tuples to weights, or None if there is no way.

        ``graph`` has the working cables. ``key`` is the stream's hash, and should be the only source of chance.
        Of parallel cables a lone path takes the one that the key picks, and weighted paths take all evenly.
        """

    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        import networkx as nx

        if demand.groups:
            raise TooLargeError(
                f"this all-to-all has too many pairs to ask {type(self).__name__}.path for each. Use fewer ranks.",
                "routing",
            )
        graph, names = nx.freeze(fabric.to_networkx()), fabric.nodes.ids
        streams, first, which = np.unique(mix(demand.src, demand.dst, demand.key), True, True)
        found = []
        for row, (src, dst, key) in enumerate(
            zip(demand.src[first], demand.dst[first], demand.key[first], strict=True)
        ):
            try:
                answer = self.path(graph, names[src], names[dst], int(key))
            except nx.NetworkXNoPath:
                answer = None
            if answer is None or (isinstance(answer, Mapping) and not answer):
                message = f"{type(self).__name__}.path found that {unreachable(fabric, src, dst).message}"
                raise UnreachableError(message, "routing")
            for path, weight in answer.items() if isinstance(answer, Mapping) else [(answer, 1)]:
                if fault := _fault(fabric, graph, path, weight, names[src], names[dst]):
                    message = (
                        f"{type(self).__name__}.path gave {path!r:.200} from {names[src]} to {names[dst]}"
                    )
                    raise ScenarioError(f"{message}, {fault}.", "routing")
                found.append((row, weight, isinstance(answer, Mapping), fabric.nodes.get_all(path)))
        if not found:
            return Paths.empty(0, fabric.n_links)
        *columns, nodes = zip(*found, strict=True)
        owner, weights, is_spread = map(np.array, columns)
        each = _over_links(fabric, nodes, demand.key[first][owner], is_spread)
        return each.mixed(owner, weights / np.bincount(owner, weights)[owner], streams.size).take(which)


def _fault(fabric: Fabric, graph: nx.MultiGraph, path: Path, weight: float, src: str, dst: str) -> str | None:
    if not isinstance(path, list | tuple) or not all(isinstance(name, str) for name in path):
        return "which is no list of node names. Return one, or a mapping from tuples of names to weights"
    if not (isinstance(weight, Real) and 0 < float(weight) < inf):
        return f"with a weight of {weight!r}. Give each path a finite weight above 0"
    if not path or (path[0], path[-1]) != (src, dst):
        return "which does not join them. Begin with the sender and end with the receiver"
    for a, b in pairwise(path):
        if b not in graph:
            return f"but {fabric.nodes.unknown(b).rstrip('.')}"
        if not graph.has_edge(a, b):
            cabled = (fabric.tail == fabric.nodes.get(a)) & (fabric.head == fabric.nodes.get(b))
            cause = f"the link {a} -> {b} has failed" if cabled.any() else f"no cable joins {a} to {b}"
            return f"but {cause}. Use only the edges of the graph"
    if hosts := [name for name in path[1:-1] if graph.nodes[name]["endpoint"]]:
        return f"which passes through the endpoint {hosts[0]}. Only switches forward"
    return None


def _over_links(fabric: Fabric, paths: Sequence[IntArray], key: IntArray, is_spread: BoolArray) -> Paths:
    """A row of links for each path of nodes."""
    row = np.arange(len(paths)).repeat([path.size - 1 for path in paths])
    tail, head = np.concatenate([path[:-1] for path in paths]), np.concatenate([path[1:] for path in paths])
    link, spread = fabric.links_between(tail, head, lambda: mix(key[row], tail)), is_spread[row]
    working = np.flatnonzero(fabric.alive)
    _, bundle = np.unique(fabric.tail * fabric.n_nodes + fabric.head, return_inverse=True)
    own, square = bundle[working], (fabric.n_links, fabric.n_links)
    evenly = csr_array((1 / np.bincount(own)[own], (own, working)), square)
    slowest = np.zeros(fabric.n_links)
    np.maximum.at(slowest, own, fabric.delay[working])
    shape = (len(paths), fabric.n_links)
    matrix = (
        csr_array((1.0 * ~spread, (row, link)), shape)
        + csr_array((1.0 * spread, (row, bundle[link])), shape) @ evenly
    )
    return Paths(matrix, np.bincount(row, np.where(spread, slowest[bundle[link]], fabric.delay[link])))
