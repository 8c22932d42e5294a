"""A network under construction: cables can be added and moved, and free ports are kept count of."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import BACKPLANE, Fabric
from flowmodel.fabric.layouts import Campus, Folded
from flowmodel.fabric.nodes import Nodes


class NoRoomError(ScenarioError):
    """There are too few free ports."""


class CableType(NamedTuple):
    rate: float
    delay: float
    tier: str
    loss: float = 0.0
    chip: str | None = None
    """One of its ends, if it is a link inside a chassis."""


class Recabling:
    """Old nodes and cables keep their numbers, and new ones follow. ``finish`` puts the endpoints first again."""

    def __init__(self, network: Fabric, ports: IntArray) -> None:
        self.old = network
        self.tier: list[int] = network.nodes.tier.tolist()
        self.ports: list[int] = ports.tolist()
        self.free: list[int] = (ports - np.bincount(network.tail, minlength=network.n_nodes)).tolist()
        self.ends: list[int] = network.tail.tolist()
        """Cable ``c`` joins ``ends[2c]`` and ``ends[2c + 1]``."""
        self.new_cables: list[CableType] = []
        self.names: dict[int, str] = {}
        self.next_pod: dict[int, int] = {}
        """For a switch of a full pod, the one that has its place in the pod that was added."""
        self._named: dict[str, int] = {}
        self._next = np.bincount(network.nodes.tier, minlength=len(network.nodes.tiers)).tolist()
        self._cables: dict[int, defaultdict[int, list[int]]] = {}

    def cables(self, node: int) -> defaultdict[int, list[int]]:
        """A node's cables, by their other end."""
        if node not in self._cables:
            found = self._cables[node] = defaultdict(list)
            starts, links = self.old.wiring.by_tail
            for link in links[starts[node] : starts[node + 1]].tolist() if node < self.old.n_nodes else ():
                found[int(self.old.head[link])].append(link // 2)
        return self._cables[node]

    def neighbours(self, node: int, lowest: int = 1, highest: int = 2**31) -> dict[int, list[int]]:
        """Its cables to the nodes of these tiers."""
        cables = self.cables(node).items()
        return {other: some for other, some in cables if some and lowest <= self.tier[other] <= highest}

    def name(self, node: int) -> str:
        return self.names.get(node) or self.old.nodes.name(node)

    def find(self, name: str) -> int:
        return self._named[name] if name in self._named else self.old.nodes.find(name)

    def add_node(self, tier: int, ports: int) -> int:
        node, prefix = len(self.tier), self.old.nodes.tiers[tier] if tier else "h"
        while self.old.nodes.get(name := f"{prefix}{self._next[tier]}") >= 0:
            self._next[tier] += 1
        self._next[tier] += 1
        self.names[node], self._named[name] = name, node
        self.tier.append(tier)
        self.ports.append(ports)
        self.free.append(ports)
        return node

    def connect(self, a: int, b: int, kind: CableType) -> None:
        self.new_cables.append(kind)
        self.ends += [a, b]
        self._plug(len(self.ends) // 2 - 1, a, b)

    def type_of(self, cable: int) -> CableType:
        old, link = self.old, 2 * cable
        if link >= old.n_links:
            return self.new_cables[cable - old.n_links // 2]
        loss = 0.0 if old.loss is None else float(old.loss[link])
        chip = self.name(int(old.tail[link])) if old.tiers[old.tier[link]] == BACKPLANE else None
        return CableType(
            float(old.capacity[link]), float(old.delay[link]), old.tiers[old.tier[link]], loss, chip
        )

    def move(self, kept: int, left: int, to: int) -> None:
        """Take the newest cable between ``kept`` and ``left``, and plug that end into ``to`` instead."""
        cable = max(self.cables(kept)[left])
        for one, other in ((kept, left), (left, kept)):
            self.cables(one)[other].remove(cable)
            self.free[one] += 1
        self.ends[2 * cable + (self.ends[2 * cable] == kept)] = to
        self._plug(cable, kept, to)

    def _plug(self, cable: int, a: int, b: int) -> None:
        if chip := self.type_of(cable).chip:
            raise NoRoomError(
                f"{chip} is a chip in a chassis, whose links cannot be copied or moved. Cable a new switch by hand."
            )
        for one, other in ((a, b), (b, a)):
            self.cables(one)[other].append(cable)
            self.free[one] -= 1

    def finish(self) -> tuple[Fabric, IntArray]:
        """The grown network, and each node's number in it."""
        old, tier = self.old, np.array(self.tier)
        order = np.argsort(tier > 0, kind="stable")
        place = np.argsort(order)
        ends, new = place[self.ends], self.new_cables
        tiers = tuple(dict.fromkeys([*old.tiers, *(cable.tier for cable in new)]))

        def extended(per_link: AnyArray, per_cable: list[float]) -> AnyArray:
            return np.append(per_link, np.array(per_cable, per_link.dtype).repeat(2))

        rejoined = (tier[self.ends[old.n_links :]] > 0).reshape(-1, 2).all(axis=1).any()
        same_shape = np.count_nonzero(tier) == old.n_switches and not rejoined
        regular = isinstance(old.layout, Campus) or (same_shape and not isinstance(old.layout, Folded))
        grown = replace(
            old,
            nodes=self._nodes(tier[order], order, place),
            tail=ends,
            head=ends.reshape(-1, 2)[:, ::-1].ravel(),
            capacity=extended(old.capacity, [cable.rate for cable in new]),
            delay=extended(old.delay, [cable.delay for cable in new]),
            tier=extended(old.tier, [tiers.index(cable.tier) for cable in new]),
            tiers=tiers,
            port=self._port_names(),
            loss=None if old.loss is None else extended(old.loss, [cable.loss for cable in new]),
            layout=old.layout if regular else None,
        )
        return grown, place

    def _nodes(self, tier: IntArray, order: IntArray, place: IntArray) -> Nodes:
        old = self.old.nodes

        def extended(texts: Sequence[str] | None) -> list[str] | None:
            return None if texts is None else np.array([*texts, *self.names.values()], object)[order].tolist()

        aliases = {name: int(place[node]) for name, node in old.aliases.items()}
        texts = extended(old.descriptions), extended(old.own_names)
        return Nodes(tier, old.tiers, extended(old.labels), aliases, *texts)

    def _port_names(self) -> AnyArray | None:
        """A new cable has no port yet, and nor has the end of a cable that was moved."""
        old = self.old
        if old.port is None:
            return None
        kept = np.where(np.array(self.ends[: old.n_links]) == old.tail, old.port, "")
        return np.append(kept, np.full(len(self.ends) - old.n_links, "", object))
