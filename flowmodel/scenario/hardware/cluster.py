"""A scenario's network with its servers on it."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from flowmodel.errors import ScenarioError, under
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.hostlist import matching
from flowmodel.fabric.servers.attach import attach_servers
from flowmodel.fabric.servers.hosts import attach_hosts
from flowmodel.fabric.servers.spec import Server
from flowmodel.fabric.topologies.given import Graph
from flowmodel.fabric.topologies.rail import DEFAULT_RADIX, Railed, ServerClos
from flowmodel.fabric.topologies.sites import Sites, innermost
from flowmodel.fabric.topology import Topology
from flowmodel.formats.csv.server_map import as_trays, hosts_by_name, read_server_map
from flowmodel.formats.fabric_file import FabricFile
from flowmodel.formats.slurm.topology import Cluster
from flowmodel.mechanisms.link.pfc.headroom import CABLE_LENGTH, SIGNAL_SPEED
from flowmodel.notes import Note
from flowmodel.scenario.hardware.sizing import radix_keys
from flowmodel.scenario.model import Scenario
from flowmodel.transport.presets import PRESETS
from flowmodel.transport.transport import Transport
from flowmodel.units import Rate, Time, format_rate, format_time


def build_cluster(scenario: Scenario, *, outline: bool = False) -> Fabric:
    """The capacity graph, before any growth.

    A file that leaves capacities open is refused, unless its ``outline`` will do.
    """
    topology = filled_topology(scenario)
    with under("server"):
        server = scenario.server and scenario.server.resolved()
        is_slurm = isinstance(topology, FabricFile) and topology.format == "slurm"
        # A map groups a Slurm file's nodes as adapters, unless they are trays.
        nics = server.host_nics if server and is_slurm and (server.has_trays or not server.mapping) else 0
    with under("fabric"):
        slurm = topology.slurm_cluster(nics) if nics and isinstance(topology, FabricFile) else None
    if slurm and server and server.others and not server.has_trays and isinstance(topology, FabricFile):
        with under("server"):
            server = _with_others_named(server, slurm.hosts)
            kinds = server.kinds
        slurm = topology.slurm_cluster(
            nics, {host: kinds[at].n_nics for host, at in server.kind_of().items()}
        )
    with under("fabric"):
        network = slurm.network if slurm else topology.checked_build()
        if network.unknown and not outline:
            raise ScenarioError(network.unknown.message, network.unknown.key)
    network = _with_notes(network, scenario, innermost(topology))
    if topology.in_network:
        network = replace(network, in_network=True)
    if server is None:
        return network
    with under("server"):
        return _with_servers(network, server, slurm)


def filled_topology(scenario: Scenario) -> Topology:
    """The topology, with what it leaves out filled in from the seed, the server, the transport and the catalogue."""
    with under("server"):
        server = scenario.server and scenario.server.resolved()
    delay = _default_delay(scenario)

    def filled(topology: Topology) -> Topology:
        if isinstance(topology, Sites):
            with under("site"):
                if server and isinstance(topology.site, FabricFile) and topology.site.has_hosts:
                    raise ScenarioError(
                        "copies of this file lose its hosts. Remove 'server', or build the site."
                    )
                topology = topology.model_copy(update={"site": filled(topology.one_site())})
        topology = topology.model_copy(update=_defaults(topology, server, scenario.transport, delay))
        if isinstance(topology, ServerClos):
            return topology.model_copy(update=radix_keys(scenario, topology))
        return topology

    with under("fabric"):
        return filled(scenario.fabric.seeded(scenario.seed))


def _with_notes(network: Fabric, scenario: Scenario, used: Topology) -> Fabric:
    """The network, with a sentence on each key that was filled in or that had no effect."""
    given, kind, notes, place = scenario.fabric, scenario.transport.kind, [], "fabric"
    while isinstance(given, Sites):
        if idle := given.site.changed("delay", *["speed"] * bool(given.link_speed)):
            notes += given.no_effect(*idle, because="the site has its own", under=place)
        given, place = given.one_site(), f"{place}.site"
    speed = format_rate(used.speed)
    if isinstance(given, FabricFile):
        for key in sorted(network.stated, reverse=True):
            notes += given.no_effect(key, because="the file gives every cable's", under=place)
    source = None
    if used.changed("speed") != given.changed("speed") and "speed" not in network.stated:
        source = f"{kind} transport" if PRESETS[kind].speed else "server"
        notes.append(
            Note(
                "default-speed",
                f"Cables have the {source}'s default speed, {speed}.",
                "fabric.speed",
                about="method" if source == "server" else "bandwidth",
            )
        )
    if scenario.server:
        notes += _idle_keys(scenario.server, given, sets_speed=source == "server")
    has_delay = "delay" not in network.stated and np.isclose(network.delay, used.delay, 1e-9, 0).any()
    if used.delay != given.delay and has_delay:
        network = replace(network, assumed_delay=float(used.delay))
        notes.append(
            Note(
                "default-delay",
                f"Cables with no 'delay' take {format_time(used.delay)} each: {CABLE_LENGTH:g} m of fibre, and "
                f"{format_time(used.delay - CABLE_LENGTH / SIGNAL_SPEED)} in a switch.",
                "fabric.delay",
                about="latency",
            )
        )
    if isinstance(given, ServerClos) and isinstance(used, ServerClos):
        if used.radix != (given.radix or DEFAULT_RADIX):
            notes.append(
                Note(
                    "default-radix",
                    f"The radix is {used.radix}, the ports at {speed} of a switch in the catalogue.",
                    "fabric.radix",
                    about="bandwidth",
                )
            )
        if used.spine_radix != given.spine_radix:
            notes.append(
                Note(
                    "cell-switches",
                    f"Above the line cards are cell switches, with {used.spine_radix} ports at {speed}.",
                    "fabric.spine_radix",
                    about="method",
                )
            )
    return network.with_notes(notes) if notes else network


def _idle_keys(server: Server, topology: Topology, *, sets_speed: bool) -> Iterator[Note]:
    """A sentence on each key, set over the preset's, that this fabric has no use for."""
    own, preset = server.resolved(), Server(kind=server.kind).resolved()
    if own.nic.speed != preset.nic.speed and not sets_speed:
        yield from own.nic.no_effect("speed", because="the cables have their own", under="server.nic")
    if own.rails != preset.rails and not (isinstance(topology, Railed) and topology.rails is None):
        yield from own.no_effect("rails", because="the fabric says how NICs are cabled", under="server")
    if own.gpus == 1 and own.scale_up != preset.scale_up:
        yield from own.no_effect("scale_up", because="a server has one GPU", under="server")


def _with_servers(fabric: Fabric, server: Server, slurm: Cluster | None) -> Fabric:
    """Adapters are grouped as a map says, or else as the fabric's file does, or else in order."""
    network = replace(fabric.network, in_network=fabric.in_network)  # a file's own servers give way
    if server.mapping:
        hosts, racks = read_server_map(server.mapping, network)
        if slurm:
            nics = {own[0]: own for own in slurm.hosts.values()}
            hosts = {
                name: [nic for node in nodes for nic in nics.get(node, [node])]
                for name, nodes in hosts.items()
            }
        if (
            server.has_trays
            and not racks
            and max(map(len, hosts.values()), default=0) >= 2 * server.host_nics
        ):
            hosts, racks = as_trays(hosts, server)
    elif slurm:
        hosts, racks = slurm.hosts, slurm.blocks or None
    elif (named := hosts_by_name(network)) is not None:
        hosts, racks = named, None
    else:
        count = -(-network.n_endpoints // server.n_nics) if server.others else 0
        server = _with_others_named(server, [f"server{number}" for number in range(count)])
        for at, kind in enumerate(server.kinds[1:]):
            if (kind.gpus, kind.n_nics) != (server.gpus, server.n_nics):
                raise ScenarioError(
                    f"this fabric is cabled for {server.gpus} GPUs and {server.n_nics} NICs in each server, and these "
                    f"have {kind.gpus} and {kind.n_nics}. Group its endpoints with 'server.mapping'.",
                    *("others", at),
                )
        return attach_servers(network, server)
    return attach_hosts(network, _with_others_named(server, [*hosts, *(racks or ())]), hosts, racks)


def _with_others_named(server: Server, hosts: Collection[str]) -> Server:
    """The server, with the name of each host of another kind in place of ranges and patterns."""
    others, taken = [], set[str]()
    for at, other in enumerate(server.others):
        with under("others", at):
            chosen = matching(other.hosts, hosts, "hosts")
            if twice := chosen & taken:
                raise ScenarioError(f"{min(twice)!r} is of an earlier kind too. List it once.", "hosts")
            if (taken := taken | chosen) >= set(hosts):
                raise ScenarioError(
                    "no host is left for the kind of 'server'. Make this the server's kind.", "hosts"
                )
        others.append(other.model_copy(update={"hosts": tuple(sorted(chosen))}))
    return server.model_copy(update={"others": tuple(others)}) if others else server


def _default_delay(scenario: Scenario) -> float:
    """The longest default among the scenario's transports."""
    with under("software"):
        if scenario.software.includes_path():
            return 0.0
    transports = [scenario.transport, *(own.transport for own in scenario.classes.values() if own.transport)]
    return max(PRESETS[transport.kind].delay for transport in transports)


def _defaults(
    topology: Topology, server: Server | None, transport: Transport, delay: float
) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    speed = PRESETS[transport.kind].speed or (server and server.nic.speed)
    is_built = isinstance(topology, Graph) and isinstance(topology.graph, Fabric)
    if delay and not (topology.changed("delay") or is_built):
        keys["delay"] = Time.of(delay)
    is_dump = isinstance(topology, FabricFile) and topology.is_infiniband  # it has real cables
    if speed and not (topology.changed("speed") or is_built or is_dump):
        keys["speed"] = Rate.of(Rate(speed) / getattr(topology, "planes", 1))
    if server and isinstance(topology, ServerClos):
        if topology.nics not in (None, server.n_nics):
            message = (
                f"this is {topology.nics}, but the server has {server.n_nics} NICs. Set 'server.nics' alone."
            )
            raise ScenarioError(message, "nics")
        keys["nics"] = server.n_nics
        if isinstance(topology, Railed):
            keys["rails"] = topology.rails or server.rails
    return keys
