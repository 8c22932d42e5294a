"""Where the ranks of many equal groups sit: in which blocks, and on which channels between blocks."""

from functools import cached_property

import numpy as np

from flowmodel.arrays import BoolArray, IntArray, offsets, spans
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.servers.servers import Servers
from flowmodel.limits import require_memory
from flowmodel.workload.plan import BYTES_PER_STREAM

MOST_CHANNELS = 1024
MOST_NCCL_CHANNELS = 64
"""``MAXCHANNELS`` in NCCL's ``src/include/device.h``."""


class Layout:
    """The members of all the groups in one array, group by group and block by block.

    A *block* is the members of a group in one server. Without servers it is one member or, with ``by_leaf``,
    those on one leaf. A *port* is a block's end of one channel; a channel joins the blocks of a group through
    the member at the same place in each, so that it stays on one rail. Such a place is a *lane*.
    """

    def __init__(
        self,
        fabric: Fabric,
        groups: IntArray,
        *,
        channels: int | None = None,
        channels_per_nic: int = 1,
        most_lanes: int | None = None,
        keep_order: bool = False,
        by_leaf: bool = False,
    ) -> None:
        self.fabric, self.servers = fabric, fabric.servers
        self.n_groups, self.n = groups.shape
        self.keeps_order = keep_order
        self.group = np.arange(self.n_groups).repeat(self.n)
        given = groups.ravel()
        home = _homes(fabric, given, by_leaf)
        if keep_order:
            dense = np.unique(home, return_inverse=True)[1]
            _, first, which = np.unique(self.group * given.size + dense, True, True)
            home = first[which]
        lacks_nic = self._on_broken_rails(given)
        order = np.lexsort((given, lacks_nic, home, self.group))
        self.host, home = given[order], home[order]
        self.root = np.flatnonzero(order % self.n == 0)
        """The member that each group lists first."""
        opens = np.append(True, (home[1:] != home[:-1]) | (self.group[1:] != self.group[:-1]))
        self.block, self.block_start = np.cumsum(opens) - 1, np.flatnonzero(opens)
        self.block_size = np.bincount(self.block)
        self.block_group = self.group[self.block_start]
        self.n_blocks = np.bincount(self.block_group)
        """Per group. Likewise the next four."""
        self.first_block = offsets(self.n_blocks)[:-1]
        self.widest = np.maximum.reduceat(self.block_size, self.first_block)
        self.lanes = np.minimum.reduceat(self.block_size, self.first_block)
        if self.servers:  # a group inside one server has no use for its NICs
            with_nic = np.bincount(self.block, ~lacks_nic[order]).astype(int)
            nics = np.minimum(with_nic, self._nics_of_blocks(self.servers))
            fewest = np.maximum(np.minimum.reduceat(nics, self.first_block), 1)
            fewest = np.minimum(fewest, most_lanes or fewest)
            self.lanes = np.where(self.n_blocks > 1, fewest, self.lanes)
        copies = np.clip(MOST_NCCL_CHANNELS // self.lanes, 1, channels_per_nic)
        self.channels = self.lanes * copies if channels is None else np.full(self.n_groups, channels)
        self.rings = np.maximum(self.channels / copies, np.minimum(self.channels, self.lanes))
        """The channels before the library copies them. Its costs go by these, as in NCCL's tuner."""

    def _on_broken_rails(self, given: IntArray) -> BoolArray:
        """The members at a place where some server of their group lacks its NIC. No channel goes through them."""
        if not (servers := self.servers) or not (lacking := servers.lacks_nic(given)).any():
            return np.zeros(given.size, bool)
        rail = self.group * servers.nics + servers.rail_of(given)
        return np.isin(rail, rail[lacking])

    def _nics_of_blocks(self, servers: Servers) -> IntArray:
        """The NICs in each block's server."""
        return np.bincount(servers.server_of(servers.owner))[self.server[self.block_start]]

    @cached_property
    def server(self) -> IntArray:
        """Each member's server, or its own number if there are none."""
        return self.servers.server_of(self.host) if self.servers else self.host

    @cached_property
    def next_in_block(self) -> IntArray:
        start = self.block_start[self.block]
        return start + (np.arange(start.size) - start + 1) % self.block_size[self.block]

    @cached_property
    def ports(self) -> tuple[IntArray, IntArray, IntArray]:
        """Each port's group, its block's place counted from the root's, and its channel.

        They run group by group and channel by channel. A group of one block has none.
        """
        counts = np.where(self.n_blocks > 1, self.n_blocks * self.channels, 0)
        require_memory(float(counts.sum()) * BYTES_PER_STREAM, f"{counts.sum():,} ends of channels")
        group = np.arange(self.n_groups).repeat(counts)
        channel, place = np.divmod(spans(np.zeros_like(counts), counts), self.n_blocks[group])
        return group, place, channel

    def members_of(self, hosts: IntArray) -> IntArray:
        """The member that each of these endpoints is, in a layout of one group."""
        by_number = np.argsort(self.host)
        return by_number[np.searchsorted(self.host, hosts, sorter=by_number)]

    def member_at(self, group: IntArray, place: IntArray, channel: IntArray) -> IntArray:
        """The member that serves each of these ports. Places wrap round."""
        first, lanes = self.first_block[group], self.lanes[group]
        block = first + (self.block[self.root][group] - first + place) % self.n_blocks[group]
        per_nic = max(1, self.servers.gpus // self.servers.nics) if self.servers else 1
        return self.block_start[block] + channel % lanes * np.minimum(
            per_nic, self.block_size[block] // lanes
        )


def pairs_within(starts: IntArray, sizes: IntArray) -> tuple[IntArray, IntArray]:
    """Every ordered pair of different numbers within each run.

    >>> [side.tolist() for side in pairs_within(np.array([0, 5]), np.array([2, 2]))]
    [[0, 1, 5, 6], [1, 0, 6, 5]]
    """
    count = float((sizes.astype(float) ** 2).sum())
    require_memory(count * BYTES_PER_STREAM, f"a collective of {count:,.0f} pairs", "Use another algorithm")
    peers = sizes.repeat(sizes)
    a, b = spans(starts, sizes).repeat(peers), spans(starts.repeat(sizes), peers)
    return a[a != b], b[a != b]


def _homes(fabric: Fabric, hosts: IntArray, by_leaf: bool) -> IntArray:
    """A number for each host's block, rising leaf by leaf."""
    if fabric.servers:
        return fabric.servers.server_of(hosts)
    n, leaf = fabric.n_endpoints, fabric.wiring.first_leaf
    first_on = np.full(fabric.n_nodes + 1, n)
    np.minimum.at(first_on, leaf, np.arange(n))
    return first_on[leaf[hosts]] * n + (0 if by_leaf else hosts)
