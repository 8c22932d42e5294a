"""The capacity graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, BoolArray, FloatArray, IntArray, KeyArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.interop import edge_list
from flowmodel.fabric.nodes import Nodes, is_endpoint_id, named_nodes
from flowmodel.fabric.ports import PORT, nic_name, port_key, without_port
from flowmodel.fabric.servers.servers import Servers
from flowmodel.fabric.wiring import Wiring
from flowmodel.notes import Note
from flowmodel.units import GBPS, Rate, Time
from flowmodel.wording import listed, natural

if TYPE_CHECKING:
    import networkx as nx

BACKPLANE = "backplane"
"""The tier of the links between the chips of one chassis."""


class Unknown(NamedTuple):
    """What a file leaves open, and the key of the fabric that would settle it."""

    key: str
    message: str


@dataclass(frozen=True, eq=False)
class Fabric:
    """Nodes joined by cables, as arrays over directed links.

    Cable ``c`` is the two links ``2c`` and ``2c + 1``, so ``link ^ 1`` runs the other way. A failed cable
    keeps its number and has no capacity.
    """

    nodes: Nodes
    tail: IntArray
    head: IntArray
    capacity: FloatArray
    """Bytes per second."""
    delay: FloatArray
    """Seconds."""
    tier: IntArray
    """Each link's index into ``tiers``."""
    tiers: tuple[str, ...]
    """The kinds of cable, such as ``host-leaf`` or ``global``."""
    loss: FloatArray | None = None
    """The chance that each link loses a packet, if any does."""
    layout: Any = None
    """What a topology knows beyond the graph, such as a torus's sides, for the policies that need it."""
    assumptions: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()
    servers: Servers | None = None
    """With servers, the endpoints are GPUs, and the last links and switches are inside the servers."""
    network_as_built: Fabric | None = None
    """With servers, the scale-out network before any failure."""
    stated: frozenset[str] = frozenset()
    """Which of ``speed`` and ``delay`` its file gives for every cable, so that no default stands in."""
    assumed_delay: float = 0.0
    """The transport's default delay, if some cables have it for want of their own."""
    in_network: bool = False
    """Whether the network's switches are declared to reduce and multicast."""
    unknown: Unknown | None = None
    """Set if some capacities only hold a place. Such a fabric can be described, and nothing more."""
    port: AnyArray | None = None
    """The port by which each link leaves its tail, as text, if the file names any. It is empty where unknown."""
    wiring: Wiring = field(default=None, repr=False)  # type: ignore[assignment]
    """It is made with the fabric, and a copy keeps it unless it has other nodes or cables."""

    def __post_init__(self) -> None:
        old, counts = self.wiring, (self.n_endpoints, self.n_nodes)
        if not (
            old
            and old.tail is self.tail
            and old.head is self.head
            and (old.n_endpoints, old.n_nodes) == counts
        ):
            object.__setattr__(self, "wiring", Wiring(self.tail, self.head, *counts))

    @staticmethod
    def of_cables(
        nodes: Nodes,
        a: IntArray,
        b: IntArray,
        speed: FloatArray,
        delay: FloatArray,
        tier: IntArray | None = None,
        tiers: tuple[str, ...] = (),
    ) -> Fabric:
        """The fabric whose cable ``c`` joins ``a[c]`` and ``b[c]``. By default its tier is named after its ends."""
        if tier is None:
            width = len(nodes.tiers)
            pair = np.minimum(nodes.tier[a], nodes.tier[b]) * width + np.maximum(nodes.tier[a], nodes.tier[b])
            present = np.flatnonzero(np.bincount(pair))
            tiers = tuple(nodes.tier_between(*divmod(code, width)) for code in present.tolist())
            tier = np.searchsorted(present, pair)
        tail, head = np.column_stack([a, b]).ravel(), np.column_stack([b, a]).ravel()
        return Fabric(nodes, tail, head, speed.repeat(2), delay.repeat(2), tier.repeat(2), tiers)

    def with_tiers(self, names: Sequence[str]) -> Fabric:
        """The same fabric, with each cable in the tier of this name."""
        codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
        return replace(self, tier=np.repeat([codes[name] for name in names], 2), tiers=tuple(codes))

    def with_ports(self, a: Sequence[str], b: Sequence[str]) -> Fabric:
        """The same fabric, with the port at the first and at the second end of each cable."""
        port = np.column_stack([np.array(a, object), np.array(b, object)]).ravel()
        return replace(self, port=port if port.any() else None)

    def with_notes(self, assumptions: Iterable[Note] = (), warnings: Iterable[Note] = ()) -> Fabric:
        return replace(
            self, assumptions=(*self.assumptions, *assumptions), warnings=(*self.warnings, *warnings)
        )

    def in_tier(self, name: str) -> BoolArray:
        """Whether each link is in this tier, which the fabric need not have."""
        return self.tier == (self.tiers.index(name) if name in self.tiers else -1)

    @cached_property
    def network(self) -> Fabric:
        """The scale-out network alone. Its endpoints are the NICs, and its links have the same numbers."""
        if self.network_as_built is None:
            return self
        links = slice(self.network_as_built.n_links)
        loss = None if self.loss is None else self.loss[links]
        return replace(
            self.network_as_built, capacity=self.capacity[links], delay=self.delay[links], loss=loss
        )

    @property
    def n_ranks(self) -> int:
        """The endpoints that a workload uses by default: all but the adapters that are in no server."""
        return self.servers.n_gpus if self.servers else self.n_endpoints

    @property
    def n_nodes(self) -> int:
        return len(self.nodes)

    @property
    def n_endpoints(self) -> int:
        return self.nodes.n_endpoints

    @property
    def n_switches(self) -> int:
        return self.n_nodes - self.n_endpoints

    @property
    def n_links(self) -> int:
        """Directed links, failed ones included."""
        return self.tail.size

    @property
    def n_cables(self) -> int:
        """Working cables, the endpoints' own included."""
        return int(np.count_nonzero(self.alive)) // 2

    @cached_property
    def alive(self) -> BoolArray:
        return self.capacity > 0

    @property
    def between_switches(self) -> BoolArray:
        return self.wiring.between_switches

    @cached_property
    def scale_out(self) -> BoolArray:
        """Whether each link is one of ``network``, and not inside a server."""
        return np.arange(self.n_links) < self.network.n_links

    @property
    def level(self) -> IntArray:
        """Each node's distance from the nearest endpoint, failed cables counted; -1 if no cables lead to one."""
        return self.wiring.level

    @cached_property
    def line_rate(self) -> FloatArray:
        """What each endpoint can send into the network. GPUs that share a NIC each have an equal part."""
        links = slice(self.network.n_links)
        rate = np.bincount(self.tail[links], self.capacity[links], self.n_nodes).astype(float)
        rate = rate[: self.n_endpoints]
        if servers := self.servers:
            gpus = np.arange(self.n_ranks)
            owner = servers.owner[servers.nic_on(gpus, servers.rail_of(gpus))]
            rate[gpus] = rate[owner] / np.bincount(owner)[owner]
        return rate

    @property
    def parallel_index(self) -> IntArray:
        """Each link's place among the cables that join the same two nodes."""
        return self.wiring.parallel_index

    def links_between(self, a: IntArray, b: IntArray, keys: Callable[[], KeyArray]) -> IntArray:
        """A working link from each ``a`` to its ``b``, or -1. The keys pick among parallel cables."""
        return self.wiring.links_between(self.alive, a, b, keys)

    def seen_from(self, endpoints: IntArray) -> Fabric:
        """For work on these endpoints: the fabric as if all servers were of their kind, or the slowest of theirs."""
        if not (self.servers and self.servers.kinds):
            return self
        if (kinds := self.servers.kinds_at(endpoints)) not in self._views:
            self._views[kinds] = replace(self, servers=self.servers.like(kinds))
        return self._views[kinds]

    @cached_property
    def _views(self) -> dict[tuple[int, ...], Fabric]:
        return {}

    def host_name(self, endpoint: int) -> str:
        """The tray or server that holds a GPU. An endpoint that is in neither is its own host."""
        if not (servers := self.servers) or endpoint >= servers.n_gpus:
            return self.nodes.name(endpoint)
        at = np.array([endpoint])
        return (
            servers.trays[servers.host_of(at)[0]] if servers.trays else servers.name(servers.server_of(at)[0])
        )

    def tail_name(self, link: int) -> str:
        """The node that a link leaves. In a server that is the NIC, if the file names it, rather than its GPU."""
        network = self.network_as_built
        if network and link < network.n_links and self.tail[link] < self.n_endpoints:
            nic = network.nodes.name(network.tail[link])
            if not is_endpoint_id(nic):
                return nic
        return self.nodes.name(self.tail[link])

    def port_name(self, link: int) -> str:
        """Where a link leaves its tail, such as ``leaf-01 port 17``; just the node if the port is unknown."""
        name, port = self.tail_name(link), "" if self.port is None else self.port[link]
        return name if not port or without_port(name, port) != name else f"{name}{PORT}{port}"

    def link_name(self, link: int) -> str:
        return f"{self.port_name(link)} -> {self.port_name(link ^ 1)}"

    def link_names(self, links: IntArray) -> AnyArray:
        """``link_name`` for many links, as an array of objects."""
        if self.nodes.are_named or self.port is not None:
            return np.array([self.link_name(link) for link in links.tolist()], object)
        return self.nodes.ids[self.tail[links]] + " -> " + self.nodes.ids[self.head[links]]

    def cable_name(self, cable: int) -> str:
        """Both ends of a cable, and its index if they do not tell it from a parallel one."""
        index = self.cable_index(cable)
        return f"{self.port_name(2 * cable)} - {self.port_name(2 * cable + 1)}" + f" (index {index})" * bool(
            index
        )

    def cable_index(self, cable: int) -> int:
        """A cable's place among those that its two ``port_name``s could mean."""
        link = 2 * cable
        if not self.parallel_index[link]:
            return 0
        return int(
            np.searchsorted(self.cables_between(self.port_name(link), self.port_name(link + 1)), cable)
        )

    def cables_between(self, a: str, b: str) -> IntArray:
        """The cables that join two nodes, in order. Each name may have a port, as ``leaf-01 port 17`` has."""
        return np.unique(np.intersect1d(self.links_named(a), self.links_named(b) ^ 1) // 2)

    def links_named(self, text: str) -> IntArray:
        """The links that leave a node, or the one that leaves a node's port."""
        name, has_port, port = text.rpartition(PORT)
        if has_port and self.nodes.get(text) < 0:
            return np.array([self.link_at(name, port, own_first=False)])
        return self.links_from(text)

    def end_columns(self, links: IntArray) -> dict[str, AnyArray]:
        """``a_name``, ``a_port``, ``b_name`` and ``b_port`` for these links; nothing if no file has named them."""
        if not self.nodes.are_named and self.port is None:
            return {}
        names, port = self._ends
        return {
            "a_name": names[links],
            "a_port": port[links],
            "b_name": names[links ^ 1],
            "b_port": port[links ^ 1],
        }

    @cached_property
    def _ends(self) -> tuple[AnyArray, AnyArray]:
        port = np.full(self.n_links, "", object) if self.port is None else self.port
        names, own = self.nodes.names[self.tail], np.flatnonzero(self.tail < self.n_endpoints)
        if self.servers or self.port is not None:
            names[own] = [without_port(self.tail_name(link), port[link]) for link in own.tolist()]
        return names, port

    def links_from(self, name: str, *, own_first: bool = False) -> IntArray:
        """The links that leave the node, NIC or server of this name. ``own_first`` is as in ``Nodes.get_own``."""
        get = Nodes.get_own if own_first else Nodes.get
        graph, nodes = self, [get(self.nodes, name)]
        if self.servers and self.network_as_built and (own_first or not is_endpoint_id(name)):
            if (gpus := self.servers.by_name.get(name)) is not None:
                nodes = list(gpus)
            elif (nic := get(self.network_as_built.nodes, name)) >= 0 and not is_endpoint_id(
                self.network_as_built.nodes.name(nic)
            ):
                graph, nodes = self.network_as_built, [nic]
        if nodes == [-1]:
            raise ScenarioError(self.nodes.unknown(name))
        starts, links = graph.wiring.by_tail
        return links[starts[nodes[0]] : starts[nodes[-1] + 1]]

    def link_at(self, name: str, port: str, *, own_first: bool = True) -> int:
        """The link that leaves a node by a port. A host's port may also be the name of a NIC, such as ``mlx5_1``."""
        if self.nodes.get(nic := nic_name(name, port)) >= 0 and port:
            links = self.links_from(nic)
            if links.size == 1:
                return int(links[0])
        links = self.links_from(name, own_first=own_first)
        ports = [""] * links.size if self.port is None else self.port[links].tolist()
        key = port_key(port)
        found = [link for link, own in zip(links.tolist(), ports, strict=True) if own == port]
        found = found or [
            link for link, own in zip(links.tolist(), ports, strict=True) if key and port_key(own) == key
        ]
        if len(found) == 1:
            return int(found[0])
        if found:
            nics = listed([self.tail_name(link) for link in found], 4)
            raise ScenarioError(f"{name} has a port {port!r} on each of {nics}. Name one of those.")
        if not any(ports):
            raise ScenarioError(
                f"{name} has no port {port!r}, because the fabric does not name its ports. Name the cable's other end."
            )
        cabled = listed(sorted(set(filter(None, ports)), key=natural), 12)
        raise ScenarioError(f"{name} has no cable in port {port!r}. Its cabled ports are {cabled}.")

    def to_networkx(self) -> nx.MultiGraph:
        """The working cables, with ``gbps`` and ``delay_ns``; nodes carry ``endpoint`` and ``tier``."""
        import networkx as nx

        graph, nodes = nx.MultiGraph(), self.nodes
        for name, tier in zip(nodes.ids, nodes.tier.tolist(), strict=True):
            graph.add_node(name, endpoint=tier == 0, tier=nodes.tiers[tier])
        links = 2 * np.flatnonzero(self.alive[::2])
        columns = self.tail, self.head, self.capacity / GBPS, self.delay * 1e9, self.tier
        for a, b, gbps, delay_ns, tier in zip(*(column[links].tolist() for column in columns), strict=True):
            graph.add_edge(nodes.ids[a], nodes.ids[b], gbps=gbps, delay_ns=delay_ns, tier=self.tiers[tier])
        return graph

    @staticmethod
    def from_networkx(graph: nx.Graph, speed: str | Rate = "400Gbps", delay: str | Time = "0") -> Fabric:
        """The reverse of ``to_networkx``. ``speed`` and ``delay`` fill in what an edge does not say."""
        labels, a, b, speeds, delays = edge_list(graph, Rate(speed), Time(delay))
        marked = [str(node) for node, is_endpoint in graph.nodes(data="endpoint") if is_endpoint]
        nodes, number = named_nodes(labels, a, b, marked or None)
        fabric = Fabric.of_cables(nodes, number[a], number[b], speeds, delays)
        tiers = [tier for _, _, tier in graph.edges(data="tier")]
        return fabric if None in tiers else fabric.with_tiers(list(map(str, tiers)))
