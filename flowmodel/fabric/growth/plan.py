"""Carry out the steps of growth."""

import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import heappop, heappush, heapreplace
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import BoolArray, IntArray, occurrence
from flowmodel.errors import ScenarioError, check_choice, under
from flowmodel.fabric.cabling import require_cables
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.growth.recabling import CableType, NoRoomError, Recabling
from flowmodel.fabric.growth.spec import Addition
from flowmodel.fabric.growth.switches import add_switches
from flowmodel.fabric.servers.attach import attach_servers
from flowmodel.notes import Note
from flowmodel.wording import listed


@dataclass(frozen=True, eq=False)
class Grown:
    """A fabric after growth. The arrays are over its scale-out network, whose old cables keep their numbers."""

    fabric: Fabric
    new_nodes: BoolArray
    new_cables: BoolArray
    ports: IntArray
    moves: IntArray
    """The old cables of which an end has moved."""


class Slot(NamedTuple):
    """One of a server's cables."""

    nic: int
    cable: CableType
    """That of the server that is copied."""
    leaves: list[int]
    """The switches that any server has this cable in, which is what keeps rails and planes apart."""


def _slots(site: Recabling, nics: IntArray) -> list[Slot]:
    """The cables of the last server that has the usual number of them."""
    if not nics.size:
        return []
    network = site.old
    place = np.full(network.n_nodes, -1)
    place[nics] = np.arange(nics.shape[1])
    links = np.flatnonzero((place[network.tail] >= 0) & (network.head >= network.n_endpoints))
    nic, leaf, plane = network.tail[links], network.head[links], occurrence(network.tail[links])
    sizes = np.bincount(nic, minlength=network.n_nodes)[nics].sum(axis=1)
    usual = nics[np.flatnonzero(sizes == np.bincount(sizes).argmax())[-1]]
    slots = []
    for at in np.flatnonzero(np.isin(nic, usual)):
        alike = (place[nic] == place[nic[at]]) & (plane == plane[at])
        cable = site.type_of(int(links[at]) // 2)
        slots.append(Slot(int(place[nic[at]]), cable, np.unique(leaf[alike]).tolist()))
    return slots


class LeafQueue:
    """Switches that may take a cable: in turn until each is as full as any was, and then the emptiest."""

    def __init__(self, site: Recabling, room: Counter[int], switches: Sequence[int]) -> None:
        self._site, self._room, self._turns = site, room, itertools.count()
        self._heap: list[tuple[int, int, int]] = []
        self.extend(switches)

    def extend(self, switches: Sequence[int]) -> None:
        for switch in switches:
            heappush(self._heap, (self._excess(switch), next(self._turns), switch))

    def first(self) -> int | None:
        while self._heap:
            excess, turn, switch = self._heap[0]
            if not self._site.free[switch]:
                heappop(self._heap)
            elif excess != self._excess(switch):
                heapreplace(self._heap, (self._excess(switch), turn, switch))
            else:
                return switch
        return None

    def _excess(self, switch: int) -> int:
        return max(1 - self._room[switch], 0)


class Grower:
    """A fabric, and what has been added to it so far."""

    def __init__(self, fabric: Fabric, ports: IntArray) -> None:
        self.fabric, self.site = fabric, Recabling(fabric.network, ports)
        nics = fabric.servers.nic if fabric.servers else np.arange(fabric.n_endpoints)[:, None]
        nics = nics[np.diff(np.sort(nics)).all(axis=1)]  # a new server is cabled like a full one
        self._slots, self._n_nics = _slots(self.site, nics), nics.shape[1]
        network = fabric.network
        hosts = np.bincount(network.head[network.tail < network.n_endpoints], minlength=network.n_nodes)
        self._usual = int(hosts.max())
        self._room = Counter(dict(enumerate((self._usual - hosts).tolist())))
        """The endpoints' cables that each switch lacks to be as full as the fullest was."""
        self.added: list[list[int]] = []
        """The NICs of each new server."""

    def take(self, steps: Sequence[Addition]) -> None:
        for number, step in enumerate(steps):
            with under("growth", "add", number):
                if step.servers is not None:
                    self.add_servers(step.servers, step.to)
                elif step.switches is not None:
                    self._add_switches(step)
                else:
                    self._add_cables(step)

    def add_servers(self, count: int, to: Sequence[str] | None = None, new_leaves: bool = True) -> None:
        """Each cable goes to a switch of its rail and plane that has a free port, as ``LeafQueue`` orders them."""
        site, chosen = self.site, None if to is None else [self._switch(name, "to") for name in to]
        require_cables(len(site.ends) // 2 + 3 * count * len(self._slots))
        if count and not self._slots:
            raise ScenarioError("no server is cabled to a switch, so there is none to copy.")
        allowed = [slot.leaves for slot in self._slots]
        if chosen is not None:
            allowed = [[at for at in chosen if at in leaves] or chosen for leaves in allowed]
        queues = [LeafQueue(site, self._room, leaves) for leaves in allowed]
        for done in range(count):
            nics = [site.add_node(0, 0) for _ in range(self._n_nics)]
            taken = []
            for (nic, cable, leaves), queue in zip(self._slots, queues, strict=True):
                if queue.first() is None and (chosen is not None or not new_leaves):
                    raise NoRoomError(
                        f"those switches have the free ports for {done:,} servers, not {count:,}."
                    )
                if queue.first() is None:
                    new = self._new_leaf(leaves[-1], done, count)
                    for (*_, theirs), other in zip(self._slots, queues, strict=True):
                        other.extend([new] * (theirs[-1] == new))
                leaf = queue.first()
                assert leaf is not None
                site.connect(nics[nic], leaf, cable)
                taken.append(leaf)
            self._room.subtract(taken)  # only now, so that a server's cables stay together
            self.added.append(nics)

    def _new_leaf(self, template: int, done: int, count: int) -> int:
        try:
            if not self.site.neighbours(template):
                raise NoRoomError(
                    f"{self.site.name(template)} is full, and no switch above it could join another."
                )
            (new,) = self._copy(template, 1)
        except NoRoomError as error:
            raise NoRoomError(f"{done:,} of the {count:,} servers fit, and then {error.message}") from None
        if not self.site.free[new]:
            raise NoRoomError(f"a switch like {self.site.name(template)} has no port for a server.")
        return new

    def fill(self, most: int, new_leaves: bool) -> int:
        """Add servers until there is no room, and say how many went in. Nothing may be added afterwards."""
        before = len(self.added)
        with suppress(NoRoomError):
            self.add_servers(most, new_leaves=new_leaves)
        return len(self.added) - before

    def _copy(self, template: int, count: int) -> list[int]:
        added = add_switches(self.site, template, count)
        self._room.update(dict.fromkeys(added, self._usual))
        for *_, leaves in self._slots:
            leaves += added * (template in leaves)
        return added

    def _switch(self, name: str, key: str) -> int:
        tiers = self.site.old.nodes.tiers
        with under(key):
            is_tier = key == "like" and name in tiers[1:]
            node = self._last_of(tiers.index(name)) if is_tier else self.site.find(name)
            if not self.site.tier[node]:
                raise ScenarioError(f"{name!r} is an endpoint. Name a switch.")
        return node

    def _last_of(self, tier: int) -> int:
        return int(np.flatnonzero(np.array(self.site.tier) == tier)[-1])

    def _add_switches(self, step: Addition) -> None:
        if step.like is not None:
            template = self._switch(step.like, "like")
            if step.switches:
                self._copy(template, step.switches)
            return
        tiers = self.site.old.nodes.tiers
        check_choice(step.tier, tiers[1:], "tier")
        tier = tiers.index(str(step.tier))
        for _ in range(step.switches or 0):
            self.site.add_node(tier, self.site.ports[self._last_of(tier)])

    def _add_cables(self, step: Addition) -> None:
        site = self.site
        with under("cable"):
            a, b = map(site.find, step.cable or ())
            if a == b:
                raise ScenarioError(f"both ends are {site.name(a)}. Name two nodes.")
        for end in (a, b):
            if site.tier[end] and site.free[end] < step.count:
                raise NoRoomError(
                    f"{site.name(end)} has {site.free[end]} of {site.ports[end]} ports free, not {step.count}. "
                    "If it has more ports than that, say so with 'growth.ports'."
                )
        kind = self._cable_type(a, b, step.speed)
        for _ in range(step.count):
            site.connect(a, b, kind)

    def _cable_type(self, a: int, b: int, speed: float | None) -> CableType:
        """That of a cable that already joins the two, or else the rate and delay of the slower one's fastest."""
        site, parallel = self.site, self.site.cables(a)[b]
        if parallel and speed in (None, site.type_of(parallel[0]).rate):
            return site.type_of(parallel[0])
        theirs = [[site.type_of(some[0])[:2] for some in site.neighbours(end, 0).values()] for end in (a, b)]
        rate, delay = min((max(types) for types in theirs if types), default=site.type_of(0)[:2])
        return CableType(float(speed or rate), delay, site.old.nodes.tier_between(site.tier[a], site.tier[b]))

    def finish(self) -> Grown:
        site, old = self.site, self.site.old
        network, place = site.finish()
        idle = [name for node, name in site.names.items() if site.tier[node] and not site.neighbours(node)]
        if idle:
            warning = Note(
                "idle-switches",
                f"No cable joins {listed(idle, 3)} to another switch. Cable what you add, or leave it out.",
            )
            network = network.with_notes(warnings=[warning])
        then, now = old.tail.reshape(-1, 2), np.array(site.ends[: old.n_links]).reshape(-1, 2)
        order = np.argsort(place)
        return Grown(
            fabric=self._with_servers(network, place),
            new_nodes=order >= old.n_nodes,
            new_cables=np.arange(len(site.ends) // 2) >= old.n_links // 2,
            ports=np.array(site.ports)[order],
            moves=np.flatnonzero((then != now).any(axis=1)),
        )

    def _with_servers(self, network: Fabric, place: IntArray) -> Fabric:
        if not (servers := self.fabric.servers):
            return network
        slots = np.split(servers.slots, servers.first[1:-1] * servers.nics // servers.gpus)
        hosts = {servers.name(server): nics.tolist() for server, nics in enumerate(slots)}
        for server, nics in enumerate(self.added, servers.count):
            name = f"server{server}"
            hosts[f"added-{name}" if name in hosts else name] = place[nics].tolist()
        return attach_servers(network, servers.spec, hosts, servers.trays)
