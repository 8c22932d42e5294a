"""The table of streams that ``ode`` and ``packet`` follow hop by hop."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import BoolArray, FloatArray, IntArray, occurrence, offsets
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.host.steady import with_host_limits
from flowmodel.mechanisms.link.background import less_background
from flowmodel.mechanisms.link.voq.order import cell_links, granted_hops
from flowmodel.notes import Note
from flowmodel.routing.hops import Hops, next_hops
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.routing.routes import Routes
from flowmodel.routing.servers import route_with_servers
from flowmodel.routing.streams import Routed
from flowmodel.seeds import mix
from flowmodel.workload.graph import Workload

SCALE_UP_PACKET = 4096
"""Bytes that a scale-up switch stores before it forwards them, whatever the network's packets are."""


@dataclass(frozen=True, eq=False)
class StreamTable:
    """A row for each stream, or for each of its queue pairs."""

    task: IntArray
    """In rising order."""
    src: IntArray
    dst: IntArray
    message: FloatArray
    """The payload of each of its messages."""
    connection: IntArray
    """Rows with the same number are one queue pair, which keeps its rate from one task to the next."""
    weight: FloatArray
    """For how many channels it stands. It is 1 for any row that crosses the network."""
    in_server: BoolArray
    """Whether it stays on scale-up links, where the network's transport has no say."""
    data: Hops
    """Its way from its sender to its receiver."""
    acks: Hops
    """Its way back, which the policy chooses anew."""
    host_use: csr_array
    """What a byte of its payload takes of each PCIe link or other limit of the hosts."""
    host_capacity: FloatArray
    rounds: IntArray
    """For each task, the messages that each of its rows sends."""
    stand_in: IntArray
    """For each link, the one that carries its load in these tables. Links that were lumped have the same."""
    voq: IntArray | None = None
    """In a scheduled fabric, each data hop's virtual output queue, or -1."""
    lead: FloatArray | float = 0.0
    """How long each row's messages wait for their first grant there."""
    period: FloatArray | float = 0.0
    """For each task, the pace that its rounds cannot beat, where streams that are left out would hold them back."""
    assumptions: tuple[Note, ...] = ()

    @property
    def n_rows(self) -> int:
        return self.task.size

    @cached_property
    def size(self) -> FloatArray:
        """The payload of all of a row's messages."""
        return self.message * self.rounds[self.task]

    @cached_property
    def rows_of_tasks(self) -> IntArray:
        """``starts``, such that task ``t`` owns the rows from ``starts[t]`` up to ``starts[t + 1]``."""
        return offsets(np.bincount(self.task, minlength=self.rounds.size))

    @cached_property
    def width(self) -> IntArray:
        """For each link, how many share its stand-in."""
        return np.bincount(self.stand_in)[self.stand_in]

    @cached_property
    def is_reused(self) -> BoolArray:
        """Whether a row's connection carries more than one message."""
        return (self.rounds[self.task] > 1) | (np.bincount(self.connection)[self.connection] > 1)


def switch_stand_ins(fabric: Fabric, stand_in: IntArray) -> IntArray:
    """For each node, the first of those that were lumped with it."""
    node, first = np.arange(fabric.n_nodes), np.full(fabric.n_links, fabric.n_nodes)
    np.minimum.at(first, stand_in, fabric.tail)
    np.minimum.at(node, fabric.tail, first[stand_in])
    return node


def stream_table(
    fabric: Fabric,
    workload: Workload,
    policy: Policy,
    routed: Routed,
    faster: Mapping[str, float],
    lump: bool,
    loaded: Routes | None,
) -> StreamTable:
    """The table of streams that have been routed one by one, over a workload that lists them.

    ``loaded`` has the background load, if there is one.
    """
    order = np.argsort(routed.task, kind="stable")
    task, src, dst, share, key, via = (
        getattr(routed, name)[order] for name in ("task", "src", "dst", "share", "key", "via")
    )
    stand_in, column = np.arange(fabric.n_links), routed.paths.column
    if column is not None:
        _, first, column = np.unique(column, return_index=True, return_inverse=True)
        stand_in = first[column]
    node = switch_stand_ins(fabric, stand_in)

    def on_links(paths: Paths) -> csr_array:
        return paths.gathered(stand_in) if lump else paths.per_link()

    def hops(shares: csr_array, senders: IntArray) -> Hops:
        ends = node[fabric.tail[shares.indices]], node[fabric.head[shares.indices]]
        return next_hops(fabric, shares, senders, ends)

    paths = on_links(routed.paths.take(order))
    size = workload.size[task] * share
    returning = Demand(dst, src, mix(key, 1), size, task, lump=lump, loop_free=True, back_via=via)
    in_server = paths @ fabric.scale_out == 0
    weight = np.where(in_server, np.maximum(np.rint(share * workload.weight[task]), 1), 1.0)

    pair = mix(key, src, dst, workload.tc[task])
    _, connection = np.unique(mix(pair, occurrence(mix(pair, task))), return_inverse=True)
    message, zeros = size / workload.rounds[task], np.zeros(task.size)
    links = Routes(paths, fabric.capacity, np.arange(fabric.n_links), (), task, size, weight, zeros, zeros)
    posted = np.minimum(message, workload.message[task] / routed.parts[order])
    hosts = with_host_limits(links, paths, np.where(posted > 0, posted, message), workload, fabric)
    hosts = less_background(hosts, loaded).sped_up(faster)
    voq, lead = None, np.zeros(task.size)
    if policy.schedules:
        data, voq = granted_hops(fabric, paths, src, workload.tc[task], node)
        lead = 2 * (paths @ (fabric.delay * cell_links(fabric)))
    else:
        data = hops(paths, src)
    return StreamTable(
        *(task, src, dst, message, connection, weight, in_server),
        data=data,
        acks=hops(on_links(route_with_servers(fabric, policy, returning)), dst),
        stand_in=stand_in,
        voq=voq,
        lead=lead,
        host_use=hosts.matrix[:, fabric.n_links :],
        host_capacity=hosts.capacity[fabric.n_links :],
        rounds=workload.rounds,
        assumptions=workload.assumptions,
    )
