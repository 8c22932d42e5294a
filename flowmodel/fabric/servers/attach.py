"""Put servers on the endpoints of a network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from flowmodel.arrays import FloatArray, IntArray, spans
from flowmodel.errors import ScenarioError
from flowmodel.fabric.cabling import require_cables
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.nodes import Nodes, is_endpoint_id
from flowmodel.fabric.servers.servers import MISSING, SCALE_UP, Servers
from flowmodel.fabric.servers.spec import Server
from flowmodel.notes import Note
from flowmodel.units import format_rate
from flowmodel.wording import count, listed

SCALE_UP_SWITCH = "scaleup"
NAMES_LISTED = 100


def attach_servers(
    network: Fabric, spec: Server, slots: Mapping[str, Sequence[int]] | None = None, trays: Sequence[str] = ()
) -> Fabric:
    """The fabric whose endpoints are GPUs. ``slots`` lists each server's NICs; by default they are in order."""
    if slots is None:
        counts = _in_order(network.n_endpoints, spec)
        nics = np.arange(counts.sum())
    else:
        counts, nics = np.array(list(map(len, slots.values()))), np.concatenate(list(slots.values()))
    spare = np.setdiff1d(np.arange(network.n_endpoints), nics)
    sizes, names = counts * spec.gpus // spec.n_nics, list(slots or ()) or None
    servers = Servers(spec, network.nodes, network.n_links, sizes, nics, spare, names, trays)
    if spec.others:
        servers = replace(servers, kinds=spec.kinds)
        network = _at_their_nics_speed(network, servers)
    n_endpoints = servers.n_gpus + servers.spare.size
    place = np.concatenate([servers.owner, n_endpoints + np.arange(network.n_switches)])
    a, b, capacity, delay = _scale_up_cables(servers, n_endpoints + network.n_switches)
    n_links = 2 * a.size
    return replace(
        network,
        nodes=_nodes(servers, place),
        tail=np.concatenate([place[network.tail], np.column_stack([a, b]).ravel()]),
        head=np.concatenate([place[network.head], np.column_stack([b, a]).ravel()]),
        capacity=np.concatenate([network.capacity, capacity.repeat(2)]),
        delay=np.concatenate([network.delay, np.full(n_links, delay)]),
        tier=np.concatenate([network.tier, np.full(n_links, len(network.tiers))]),
        tiers=(*network.tiers, *[SCALE_UP] * bool(n_links)),
        loss=None if network.loss is None else np.concatenate([network.loss, np.zeros(n_links)]),
        port=None if network.port is None else np.append(network.port, np.full(n_links, "", object)),
        layout=network.layout if _keeps_numbers(place) else None,
        servers=servers,
        network_as_built=network,
        assumptions=(*network.assumptions, _description(servers)),
        warnings=(*network.warnings, *_missing(servers), *_left_over(servers)),
    )


def _in_order(n: int, spec: Server) -> IntArray:
    """The NICs of each server when ``n`` endpoints fill them. A last rack has the whole trays that are left."""
    step = math.lcm(spec.host_gpus * spec.n_nics, spec.gpus) // spec.gpus
    if n < step:
        raise ScenarioError(
            f"one {'server' if step == spec.n_nics else 'tray'} has {step} NICs, but the fabric has only {n} "
            f"endpoints. Give it a multiple of {step}."
        )
    used = n - n % step
    return np.diff(np.append(np.arange(0, used, spec.n_nics), used))


def _scale_up_cables(servers: Servers, first_switch: int) -> tuple[IntArray, IntArray, FloatArray, float]:
    """Their two ends, in the order that ``Servers.links_between`` expects, their capacity and their delay."""
    require_cables(servers.first_link // 2 + int(servers.first_cable[-1]))
    gpus, delay = np.arange(servers.n_gpus), float(servers.spec.scale_up.delay)
    kinds, server = servers.kinds or (servers.spec,), servers.server_of(gpus)
    speeds = np.array(
        [
            (kind.scale_up.speed or servers.spec.scale_up.speed or np.inf) * kind.scale_up.efficiency
            for kind in kinds
        ]
    )
    rate = speeds[servers.kind[server]]
    if servers.has_switch:
        return gpus, first_switch + server, rate, delay / 2
    rate /= np.array([max(kind.gpus - 1, 1) for kind in kinds])[servers.kind[server]]
    later = servers.first[servers.server_of(gpus) + 1] - gpus - 1
    return gpus.repeat(later), spans(gpus + 1, later), rate.repeat(later), delay


def _at_their_nics_speed(network: Fabric, servers: Servers) -> Fabric:
    """Where no file gives the cables' speeds, those of a kind with slower NICs than the scenario's are as slow."""
    if "speed" in network.stated:
        return network
    usual = servers.spec.nic.speed
    speeds = np.array(
        [kind.nic.speed if kind.nic.speed not in (None, usual) else np.inf for kind in servers.kinds]
    )
    share, nics = np.ones(network.n_nodes), servers.adapters
    most = speeds[servers.kind[servers.server_of(servers.owner[nics])]]
    share[nics] = most / np.maximum(network.line_rate[nics], 1)
    slower = np.minimum(share[network.tail], share[network.head]).clip(max=1)
    return replace(network, capacity=network.capacity * slower)


def _keeps_numbers(place: IntArray) -> bool:
    return bool((place == np.arange(place.size)).all())


def _nodes(servers: Servers, place: IntArray) -> Nodes:
    """GPUs, spare adapters, the network's switches and the servers' own. Adapters' names stay as aliases."""
    old, n_nics = servers.network_nodes, servers.network_nodes.n_endpoints
    n_endpoints = servers.n_gpus + servers.spare.size
    n_new = servers.count if servers.has_switch else 0
    tier = np.concatenate([np.zeros(n_endpoints, int), old.tier[n_nics:], np.full(n_new, len(old.tiers))])
    aliases = {name: int(place[node]) for name, node in old.aliases.items()}
    labels = None
    if old.labels is not None:
        own = old.labels[:n_nics] if _keeps_numbers(place) else [f"h{gpu}" for gpu in range(n_endpoints)]
        labels = [*own, *old.labels[n_nics:], *(f"{SCALE_UP_SWITCH}{server}" for server in range(n_new))]
        aliases |= dict(zip(old.labels[:n_nics], place.tolist(), strict=False))
    nics = zip(old.own_names[:n_nics] if old.own_names else (), place.tolist(), strict=False)
    nodes = Nodes(tier, (*old.tiers, *[SCALE_UP_SWITCH] * bool(n_new)), labels, aliases | dict(nics))
    return nodes.named(_own_names(servers, n_new)) if servers.are_named or old.own_names else nodes


def _own_names(servers: Servers, n_new: int) -> list[str]:
    """A GPU and a scale-up switch are named after their host, where it has a name. An empty name means the id."""
    old, width = servers.network_nodes, servers.spec.host_gpus
    if servers.are_named:
        hosts = servers.trays or servers.names or ()
        sizes = [width] * len(hosts) if servers.trays else servers.sizes.tolist()
        gpus = [
            f"{host} gpu{gpu}" if size > 1 else host
            for host, size in zip(hosts, sizes, strict=True)
            for gpu in range(size)
        ]
    else:
        gpus = [""] * servers.n_gpus
    spare = ["" if is_endpoint_id(name) else name for name in old.names[servers.spare]]
    own = [
        f"{name} {SCALE_UP_SWITCH}" if servers.are_named else "" for name in map(servers.name, range(n_new))
    ]
    return [*gpus, *spare, *old.names[old.n_endpoints :], *own]


def _description(servers: Servers) -> Note:
    spec = servers.spec
    if servers.kinds:
        each = [
            f"{count(np.count_nonzero(servers.kind == at), kind.kind + ' server')} "
            f"with {count(kind.gpus, 'GPU')} and {count(kind.n_nics, 'NIC')}"
            for at, kind in enumerate(servers.kinds)
        ]
        return Note(
            "servers",
            f"{'; '.join(each)}. Each kind has its own GPUs, scale-up links, NICs and PCIe.",
            "server",
            about="method",
        )
    text = f"{count(servers.count, spec.kind + ' server')}, "
    if servers.is_even:
        text += f"each with {count(servers.gpus, 'GPU')} and {count(servers.nics, 'NIC')}"
    else:
        short = [
            f"{servers.name(s)} has {n}" for s, n in enumerate(servers.sizes.tolist()) if n < servers.gpus
        ]
        text += f"with {servers.n_gpus:,} GPUs and {servers.n_nics:,} NICs in all"
        text += f" (of a full rack's {servers.gpus} GPUs, {listed(short, 12)})" * bool(short)
    if servers.gpus > 1:
        rate, share = format_rate(servers.scale_up_rate), spec.scale_up.efficiency
        text += f"; a GPU sends {rate} over the scale-up {spec.scale_up.topology}, {share:.0%} of its rate"
    return Note("servers", text + ".", "server", about="method")


def _missing(servers: Servers) -> list[Note]:
    gaps = np.flatnonzero(servers.slots == MISSING)
    if not gaps.size or not servers.trays:
        return []
    trays = [servers.trays[tray] for tray in np.unique(gaps // servers.spec.host_nics)]
    return [
        Note(
            "missing-nics",
            f"The fabric lacks {count(gaps.size, 'NIC')} of {count(len(trays), 'tray')}, whose GPUs share the rest: "
            f"{listed(trays, 12)}."
            " Check those trays' cables.",
        )
    ]


def _left_over(servers: Servers) -> list[Note]:
    if not servers.spare.size:
        return []
    names = [f"{name} ({n})" if n > 1 else name for name, n in servers.spare_by_host.items()]
    return [
        Note(
            "spare-adapters",
            f"The servers leave {count(servers.spare.size, 'adapter')} over: {listed(names, NAMES_LISTED)}. Such an "
            "adapter has no GPU, and takes part only where it is named. To put it in a server, give 'server.mapping'.",
        )
    ]
