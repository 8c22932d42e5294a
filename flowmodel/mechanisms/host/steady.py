"""The limits of PCIe links, NICs, host memory and host TCP, as more columns of the route matrix."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.servers.servers import MISSING, Servers
from flowmodel.mechanisms.host import pcie
from flowmodel.notes import Note
from flowmodel.routing.routes import Routes
from flowmodel.transport.presets import PRESETS
from flowmodel.units import format_rate
from flowmodel.workload.graph import Workload

COPY = 2
"""Passes over host memory per byte that is copied through it: a write and a read."""
WORTH_NAMING = 1.02
"""How many times slower than its NICs a host must be for the result to say so."""


class Limit(NamedTuple):
    """A resource that some NICs share."""

    name: str
    key: str
    """The key of the server that sets it."""
    pool: IntArray
    """For each NIC, which one of them it uses."""
    capacity: float
    uses: list[tuple[FloatArray, FloatArray]]
    """For each of its columns, what a byte sent takes of it, and what a byte received does, per row."""


def with_host_limits(
    routes: Routes, payload: csr_array, message: FloatArray, workload: Workload, fabric: Fabric
) -> Routes:
    """Add the limits that could bind. ``payload`` is the matrix without headers, and ``message`` is per row."""
    if not routes.n_rows:
        return routes
    on_host = workload.by_transport(routes.task, lambda transport: PRESETS[transport.kind].on_host) > 0
    servers = fabric.servers
    if servers is None:
        note = Note(
            "no-core-limit",
            "The scenario has no 'server', so the hosts' cores do not limit TCP.",
            about="bandwidth",
        )
        return replace(routes, assumptions=(*routes.assumptions, note)) if on_host.any() else routes
    if not on_host.any():
        why = "no traffic is TCP"
        idle = servers.spec.host.no_effect("cores", "tcp_per_core", because=why, under="server.host")
        idle += servers.spec.nic.no_effect("offload", because=why, under="server.nic")
        routes = replace(routes, assumptions=(*routes.assumptions, *idle))
    on_host &= not servers.spec.nic.offload
    ways = [_nic_of_column(routes, fabric, servers, way) for way in (0, 1)]
    sent, received = (payload @ way for way in ways)
    crosses = np.diff(sent.indptr) + np.diff(received.indptr) > 0
    if not crosses.any():
        return routes
    on_wire = routes.size @ routes.matrix
    nic_bytes = np.maximum(*(on_wire @ way for way in ways))
    for limit, nics in _limits_by_kind(servers, np.maximum(message, 1), on_host):
        most = max(out[crosses].max() + back[crosses].max() for out, back in limit.uses)
        line_rate = fabric.network.line_rate[servers.adapters[nics]].max(initial=1.0)
        if most * line_rate * np.bincount(limit.pool).max() > limit.capacity:
            pooled = csr_array(
                (np.ones(nics.size), (nics, limit.pool[nics])), (servers.n_nics, limit.pool.max() + 1)
            )
            parts = [(sent * out[:, None] + received * back[:, None]) @ pooled for out, back in limit.uses]
            use = hstack(parts, format="csr")
            use.eliminate_zeros()
            routes = routes.with_resource(limit.name, use, np.full(use.shape[1], limit.capacity))
            busiest = np.zeros(pooled.shape[1])
            np.maximum.at(busiest, limit.pool, nic_bytes / line_rate)
            seconds = (routes.size @ use).reshape(-1, busiest.size).max(axis=0) / limit.capacity
            routes = _named(routes, limit.name, limit.key, seconds, busiest, line_rate)
    is_connection = ~workload.background[routes.task]  # a demand stands for many
    rows, line_rate = np.flatnonzero(on_host & crosses & is_connection), fabric.network.line_rate.max()
    own = csr_array((np.ones(rows.size), (rows, np.arange(rows.size))), (routes.n_rows, rows.size))
    per_core = servers.spec.host.tcp_per_core * routes.weight[rows]
    name, size = "host's one core per TCP connection", routes.size[rows]
    striped = np.maximum(np.diff(sent.indptr)[rows], 1)
    routes = _named(
        routes, name, "host.tcp_per_core", size / per_core, size / (striped * line_rate), line_rate
    )
    return routes.with_resource(name, own, per_core)


def _named(routes: Routes, name: str, key: str, seconds: FloatArray, nics: FloatArray, rate: float) -> Routes:
    """With a warning if the traffic takes more ``seconds`` of a limit than of the ``nics`` behind it.

    The critical path alone would not tell, where compute hides the transfers.
    """
    slower = (seconds > WORTH_NAMING * nics) & (seconds > routes.latency.max())
    if not slower.any():
        return routes
    warning = Note(
        "host-limit",
        f"The {name} can hold this traffic to {format_rate(rate * (nics[slower] / seconds[slower]).min())} "
        f"of a NIC's {format_rate(rate)}. If the real servers do better, set 'server.{key}'.",
    )
    return replace(routes, warnings=(*routes.warnings, warning))


def _nic_of_column(routes: Routes, fabric: Fabric, servers: Servers, way: int) -> csr_array:
    """Columns by NICs, server by server: which NIC each link leaves (``way`` 0) or enters (1)."""
    network = fabric.network
    end: IntArray = (network.tail, network.head)[way]
    place = np.full(network.n_nodes, -1)
    place[servers.adapters] = np.arange(servers.n_nics)
    links = np.flatnonzero(place[end] >= 0)
    columns = routes.column[links]
    entries = 1 / routes.links_per_column[columns], (columns, place[end[links]])
    return csr_array(entries, (routes.capacity.size, servers.n_nics))


def _limits_by_kind(
    servers: Servers, message: FloatArray, on_host: BoolArray
) -> Iterator[tuple[Limit, IntArray]]:
    """Each limit, and the NICs that have it."""
    kind = servers.kind[servers.server_of(servers.owner[servers.adapters])]
    for own in np.unique(kind).tolist():
        for limit in _limits(servers.like([own]) if servers.kinds else servers, message, on_host):
            yield limit, np.flatnonzero(kind == own)


def _limits(servers: Servers, message: FloatArray, on_host: BoolArray) -> Iterator[Limit]:
    spec, none = servers.spec, np.zeros(message.size)
    own, host = np.flatnonzero(servers.slots != MISSING), servers.host_of(servers.owner[servers.adapters])
    bounces = on_host | (not spec.nic.gpudirect)
    if link := spec.pcie:
        out, back = pcie.sending(link, message), pcie.receiving(link, message)
        yield Limit(
            "host's PCIe reads in flight",
            "pcie.outstanding_reads",
            own,
            link.outstanding_reads / link.read_latency,
            [(out.reads / message, none)],
        )
        # In a bounce, the sending GPU writes to host memory and the receiving one reads from it, by the same link.
        out, back = (
            out.plus(pcie.write(link, message * bounces)),
            back.plus(pcie.read(link, message * bounces)),
        )
        uses = [(out[way] / message, back[way] / message) for way in (0, 1)]
        yield Limit("host's PCIe links", "pcie", own // link.nics_per_switch, pcie.link_rate(link), uses)
    if spec.nic.message_rate:
        yield Limit(
            "host's NIC message rate",
            "nic.message_rate",
            own,
            spec.nic.message_rate,
            [(1 / message, none), (none, 1 / message)],
        )
    passes = COPY * (bounces * 1.0 + on_host)
    yield Limit(
        "host's memory bandwidth",
        "host.memory_bandwidth",
        host,
        spec.host.memory_bandwidth,
        [(passes, passes)],
    )
    cores = spec.host.cores * spec.host.tcp_per_core
    yield Limit("host's TCP cores", "host.cores", host, cores, [(on_host * 1.0, on_host * 1.0)])
