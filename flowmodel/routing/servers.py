"""Streams between GPUs, as legs over the scale-up links and over the network.

A policy sees only the scale-out network, whose endpoints are the NICs. Its rows are then added up with the
scale-up legs into a row per stream and group, over all the fabric's links.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array, hstack

from flowmodel.arrays import FloatArray, IntArray, joined
from flowmodel.errors import UnreachableError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.servers.servers import Servers
from flowmodel.limits import require_memory
from flowmodel.notes import Note
from flowmodel.routing.checks import checked_route
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.seeds import mix
from flowmodel.workload.graph import AllPairs
from flowmodel.workload.plan import BYTES_PER_STREAM

FEWEST_SERVERS_UNLISTED = 5
"""A smaller all-pairs group is listed pair by pair, which costs no more."""
ROUNDING = 1e-9
PXN = Note(
    "pxn",
    "As by NCCL's PXN, sends cross the scale-up links to leave on their receivers' rails.",
    about="method",
)
NO_PATH = Note(
    "rail-change",
    "Where two GPUs' own NICs have no path, traffic changes rail over the scale-up links.",
    about="method",
)


class Legs(NamedTuple):
    """Leg ``i`` carries ``share[i]`` of row ``row[i]`` from ``src[i]`` to ``dst[i]``."""

    row: IntArray
    src: IntArray
    dst: IntArray
    share: FloatArray


class NicGroup(NamedTuple):
    """Every two of ``nics`` exchange ``share`` of row ``row``."""

    row: int
    nics: IntArray
    share: float


class Grid(NamedTuple):
    """An all-pairs group that has the same places in each of its servers."""

    gpus: IntArray
    """Servers by places."""
    leaves_by: IntArray
    """For a sender's place and a receiver's, the NIC that sends."""
    nic_sets: IntArray
    """A row for each set of NICs that send to one another."""
    note: Note | None


def _legs(*columns: np.ndarray | float) -> Legs:
    return Legs(*(column.ravel() for column in np.broadcast_arrays(*columns)))


def islands(network: Fabric) -> IntArray:
    """A number for each NIC, which those have in common that working cables join."""
    alive = network.alive
    graph = csr_array((alive[alive], (network.tail[alive], network.head[alive])), (network.n_nodes,) * 2)
    return sparse.csgraph.connected_components(graph, connection="strong")[1][: network.n_endpoints]


def _known_islands(fabric: Fabric, servers: Servers) -> IntArray:
    """Those by which the software chooses NICs. Without failover it keeps its choice whatever fails."""
    return islands(fabric.network if servers.spec.failover else fabric.network_as_built or fabric)


def route_with_servers(fabric: Fabric, policy: Policy, demand: Demand) -> Paths:
    """``policy.route`` for a fabric that may have servers."""
    if fabric.servers is None:
        return checked_route(policy, fabric, demand)
    return _Plan(fabric, fabric.servers, demand).route(policy)


def network_legs(fabric: Fabric, demand: Demand) -> Legs:
    """The part of each stream that goes from one NIC to another, on a fabric with servers."""
    assert fabric.servers is not None
    return _Plan(fabric, fabric.servers, demand).across


def stays_whole(fabric: Fabric, groups: Sequence[AllPairs]) -> list[bool]:
    """Whether each all-pairs group can be routed without a list of its pairs."""
    if fabric.servers is None:
        return [True] * len(groups)
    island = _known_islands(fabric, fabric.servers)
    return [_as_grid(fabric.servers, island, pairs.members, pairs.pxn) is not None for pairs in groups]


def _as_grid(servers: Servers, island: IntArray, members: IntArray, pxn: bool) -> Grid | None:
    """The group as a grid, or None if it is not so regular."""
    if members.max() >= servers.n_gpus:
        return None
    count = np.unique(servers.server_of(members)).size
    if count < FEWEST_SERVERS_UNLISTED or members.size % count:
        return None
    grid = np.sort(members).reshape(count, -1)
    home, places = servers.server_of(grid), servers.place_of(grid)
    if (home != home[:, :1]).any() or (places != places[0]).any() or servers.lacks_nic(members).any():
        return None
    rails = servers.rail_of(grid[0])
    where = island[servers.nic_on(grid[:, :, None], rails[:, None] + np.arange(servers.stripes))]
    nics, first, sharing = np.unique(rails, return_index=True, return_counts=True)
    if np.ptp(sharing) or (where != where[:1]).any():
        return None

    def nic_at(place: IntArray) -> IntArray:
        return place * servers.nics // servers.gpus

    # A sender uses the NIC at its receiver's place within its own span: one GPU, its host, or the server.
    forwarding, place = servers.spec.forwarding, places[0]
    own = (
        (servers.gpus, None)
        if forwarding == "always"
        else (servers.spec.host_gpus, PXN)
        if pxn
        else (1, None)
    )
    for span, note in [own] + [(servers.gpus, NO_PATH)] * (forwarding == "auto"):
        relay = (place - place % span)[:, None] + place % span
        if not np.isin(relay, place).all():
            return None
        sets = np.argsort(nic_at(place[first] % span), kind="stable")
        sets = sets.reshape(np.unique(nic_at(place % span)).size, -1)
        if not np.ptp(where[0, first[sets]], axis=1).any():
            return Grid(grid, nic_at(relay), nics[sets], note if len(sets) > 1 else None)
    return None


class _Plan:
    """The legs of one demand. A row is a stream or, after those, a group."""

    def __init__(self, fabric: Fabric, servers: Servers, demand: Demand) -> None:
        self.fabric, self.servers, self.demand = fabric, servers, demand
        self.island = _known_islands(fabric, servers)
        self.n_rows = demand.src.size + len(demand.groups)
        self.notes: dict[Note, None] = {}
        self.nic_groups: list[NicGroup] = []
        self._inside: list[Legs] = []
        self._across: list[Legs] = []
        self.inside_delay = np.zeros(self.n_rows)
        self._add_streams()
        for number, members in enumerate(demand.groups):
            pxn = bool(demand.group_pxn) and demand.group_pxn[number]
            self._add_group(demand.src.size + number, members, pxn)
        self.across = joined(*self._across)
        if not (servers.spec.failover or fabric.network.alive.all()):
            self._check_connections()
        self.scale_up = self._scale_up_matrix(joined(*self._inside))

    def _check_connections(self) -> None:
        """Stop if a failure has parted two NICs that send to each other."""
        island, across = islands(self.fabric.network), self.across
        ends = [(across.src[across.share > 0], across.dst[across.share > 0])]
        ends += [(group.nics, np.roll(group.nics, 1)) for group in self.nic_groups]
        a, b = map(np.concatenate, zip(*ends, strict=True))
        if (cut := np.flatnonzero(island[a] != island[b])).size:
            src, dst = (self.fabric.nodes.name(self.servers.owner[end[cut[0]]]) for end in (a, b))
            servers = self.servers
            could = servers.nics > 1 and servers.spec.forwarding != "never"
            raise UnreachableError(
                f"the job stops: a failure leaves no path from the NIC of {src} to that of {dst}. Restore a cable"
                + (
                    ", or set 'server.failover' if your software moves traffic to another NIC."
                    if could
                    else "."
                )
            )

    def _add_streams(self) -> None:
        servers, src, dst = self.servers, self.demand.src, self.demand.dst
        is_local = servers.server_of(src) == servers.server_of(dst)
        local, remote = np.flatnonzero(is_local), np.flatnonzero(~is_local)
        hop = float(servers.spec.scale_up.delay)
        self._inside.append(_legs(local, src[local], dst[local], 1.0))
        self.inside_delay[local] = hop
        sender, receiver = (
            (gpu if via is None else np.where(via < 0, gpu, via))[remote]
            for gpu, via in ((src, self.demand.via), (dst, self.demand.back_via))
        )
        src, dst, share = src[remote], dst[remote], 1 / servers.stripes
        if (servers.rail_of(sender) != servers.rail_of(src)).any():
            self.notes[PXN] = None
        require_memory(src.size * servers.stripes * BYTES_PER_STREAM, f"{src.size:,} striped flows")
        for stripe in range(servers.stripes):
            a, b = self._nics(sender, receiver, stripe)
            self._across.append(_legs(remote, a, b, share))
            leaves, arrives = servers.owner[a], servers.owner[b]
            out, back = leaves != src, arrives != dst
            self._inside.append(_legs(remote[out], src[out], leaves[out], share))
            self._inside.append(_legs(remote[back], arrives[back], dst[back], share))
            self.inside_delay[remote] = np.maximum(self.inside_delay[remote], hop * out + hop * back)

    def _nics(self, src: IntArray, dst: IntArray, stripe: int) -> tuple[IntArray, IntArray]:
        """The NICs that each stream uses: its ends' own, or else the first two on one rail that have a path."""
        servers, island, forwarding = self.servers, self.island, self.servers.spec.forwarding
        own, theirs = servers.rail_of(src) + stripe, servers.rail_of(dst) + stripe
        a, b = servers.nic_on(src, theirs if forwarding == "always" else own), servers.nic_on(dst, theirs)
        cut = np.flatnonzero(island[a] != island[b])
        if cut.size and forwarding != "never":
            self.notes[NO_PATH] = None
            for turn in range(servers.nics):
                # After the receiver's rail, senders try the others in different orders, to share the load.
                others = 1 + (turn + src[cut] + servers.server_of(dst[cut])) % max(servers.nics - 1, 1)
                rail = (theirs[cut] + others * (turn > 0)) % servers.nics
                a[cut], b[cut] = servers.nic_on(src[cut], rail), servers.nic_on(dst[cut], rail)
                cut = cut[island[a[cut]] != island[b[cut]]]
        if cut.size:
            names = [self.fabric.nodes.name(end[cut[0]]) for end in (src, dst)]
            remedy = "Allow 'server.forwarding'" if forwarding == "never" else "Restore or add a cable"
            raise UnreachableError(
                f"no path leads from {names[0]} to {names[1]}. {remedy}, or leave this pair out."
            )
        return a, b

    def _add_group(self, row: int, members: IntArray, pxn: bool) -> None:
        servers = self.servers
        found = _as_grid(servers, self.island, members, pxn)
        assert found is not None, "irregular groups are listed"
        (grid, leaves_by, nic_sets, note), stripes = found, np.arange(servers.stripes)
        count, width = grid.shape
        require_memory(grid.size * width * BYTES_PER_STREAM, f"an all-to-all of {grid.size:,} GPUs")
        if note:
            self.notes[note] = None
        senders = grid[:, :, None]
        leaves = servers.owner[servers.nic_on(senders, leaves_by)]
        arrives = servers.owner[servers.nic_on(grid, servers.rail_of(grid))]
        self._inside.append(_legs(row, senders, grid[:, None, :], 1.0))
        self._inside.append(_legs(row, senders, leaves, count - 1.0))
        self._inside.append(_legs(row, arrives, grid, float(grid.size - width)))
        hops = int((leaves != senders).any()) + int((arrives != grid).any())
        self.inside_delay[row] = servers.spec.scale_up.delay * hops
        # Each set of NICs is one group, less the pairs within a server, which never enter the network.
        together = nic_sets.shape[1]
        sets = (stripes[:, None, None] + nic_sets).reshape(-1, 1, together)
        nics = servers.nic_on(grid[None, :, :1], sets)  # set, server, NIC
        share = width**2 / (nic_sets.size * together * stripes.size)
        self.nic_groups += [NicGroup(row, each.ravel(), share) for each in nics]
        first, second = np.nonzero(~np.eye(together, dtype=bool))
        self._across.append(_legs(row, nics[:, :, first], nics[:, :, second], -share))

    def _scale_up_matrix(self, legs: Legs) -> csr_array:
        fabric, servers = self.fabric, self.servers
        legs = Legs(*(column[legs.src != legs.dst] for column in legs))
        links = servers.links_between(legs.src, legs.dst)
        if not (alive := fabric.alive[links]).all():
            leg = int(alive.all(axis=1).argmin())
            raise UnreachableError(
                f"{fabric.nodes.name(legs.src[leg])} must reach {fabric.nodes.name(legs.dst[leg])} over the failed "
                f"link {fabric.link_name(links[leg, alive[leg].argmin()])}. Restore it, or leave that GPU out."
            )
        width = links.shape[1]
        entries = legs.share.repeat(width), (legs.row.repeat(width), links.ravel() - servers.first_link)
        return csr_array(entries, (self.n_rows, fabric.n_links - servers.first_link))

    def route(self, policy: Policy) -> Paths:
        demand, across, network = self.demand, self.across, self.fabric.network
        if not (across.row.size or self.nic_groups):
            return self._lifted(Paths.empty(0, network.n_links))
        size, task = demand.row_size, demand.row_task
        group_row = np.array([group.row for group in self.nic_groups], int)
        key = np.concatenate([demand.key, mix(demand.group_task)[: len(demand.groups)]])[across.row]
        if self.servers.stripes > 1 or demand.groups:
            key = np.where(
                (across.share == 1) & (across.row < demand.src.size), key, mix(key, across.src, across.dst)
            )
        links, pilot = slice(network.n_links), demand.pilot
        is_nccl = np.zeros(self.n_rows, bool)
        is_nccl[: demand.src.size] = demand.via is not None and demand.via >= 0
        outside = replace(
            demand,
            via=np.where(is_nccl[across.row], across.src, -1),
            src=across.src,
            dst=across.dst,
            key=key,
            size=size[across.row] * np.maximum(across.share, ROUNDING),
            task=task[across.row],
            groups=tuple(group.nics for group in self.nic_groups),
            group_size=size[group_row] * np.array([group.share for group in self.nic_groups]),
            group_task=task[group_row],
            pilot=pilot and (lambda paths: pilot(self._lifted(paths))),
            pinned=demand.pinned and (demand.pinned[0], demand.pinned[1][:, links]),
            pinned_load=None if demand.pinned_load is None else demand.pinned_load[links],
        )
        return self._lifted(checked_route(policy, network, outside))

    def _lifted(self, paths: Paths) -> Paths:
        """A row per stream and group of GPUs, from the policy's rows for their legs."""
        row = np.append(self.across.row, [group.row for group in self.nic_groups]).astype(int)
        share = np.append(self.across.share, [group.share for group in self.nic_groups])
        paths = paths.mixed(row, share, self.n_rows)
        outside = paths.matrix
        if (share < 0).any():
            outside.data[outside.data < ROUNDING] = 0
            outside.eliminate_zeros()
        column = paths.column
        if column is not None:
            column = np.concatenate([column, outside.shape[1] + np.arange(self.scale_up.shape[1])])
        return replace(
            paths,
            matrix=hstack([outside, self.scale_up], format="csr"),
            delay=paths.delay + self.inside_delay,
            column=column,
            assumptions=(*paths.assumptions, *self.notes),
        )
