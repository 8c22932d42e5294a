"""The cluster's GPUs, and the allocators that choose among those that are free.

A job that fits in a host shares it with others. A larger one gets hosts that are wholly free, in *units* that keep
its tensor or expert groups within one scale-up domain.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import BoolArray, IntArray, occurrence
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.levels import components
from flowmodel.items.jobs import Allocator
from flowmodel.workload.placement import domain_of
from flowmodel.workload.submission import Submission


class Request(NamedTuple):
    gpus: int
    unit: int
    """The hosts that must come together from one scale-up domain."""


class Pool:
    """``usable`` says which GPUs jobs may have. Methods take the free GPUs as an argument, and change nothing."""

    def __init__(self, fabric: Fabric, usable: BoolArray, allocator: Allocator, block: int | None) -> None:
        self.usable, self.size, self.allocator = usable, int(usable.sum()), allocator
        self.grid = _hosts(fabric, usable)
        """Hosts by their GPUs."""
        first, self.host_gpus = self.grid[:, 0], self.grid.shape[1]
        self.domain = domain_of(fabric, first)
        """For each host. Likewise ``block`` and each of ``levels``."""
        groups = _groups(fabric, first)
        is_rack = bool(fabric.servers and fabric.servers.spec.has_trays)
        self.block = self.domain if is_rack or not groups else groups[0]
        if block:
            if block % self.host_gpus:
                message = f"{block:,} GPUs are not whole hosts. Use a multiple of {self.host_gpus}."
                raise ScenarioError(message, "block")
            self.block = np.arange(first.size) * self.host_gpus // block
        kinds = [fabric.servers.kind[self.domain]] if fabric.servers and fabric.servers.kinds else []
        known = [*[self.domain] * is_rack, self.block, *groups, *kinds]
        self.levels = sorted(known, key=lambda level: -np.unique(level).size)
        """The groups in which hosts are close together, the smallest first."""
        self._block_gpus = np.bincount(self.block, self._per_host(usable))
        self.fewest_blocks = cache(self._fewest_blocks)

    def request(self, job: Submission) -> Request:
        """What the job needs, with the first of its groups for which the empty cluster has room."""
        for span in (*(job.training.spans() if job.training else ()), self.host_gpus):
            gpus = math.lcm(span, self.host_gpus)
            request = Request(job.gpus, gpus // self.host_gpus)
            if (job.gpus % gpus == 0 or request.unit == 1) and self._units(self.usable, request) is not None:
                return request
        message = f"the cluster has too few whole hosts for its {job.gpus:,} GPUs. Shrink it, or remove it."
        raise job.error(message, "gpus")

    def take(
        self, free: BoolArray, request: Request, rng: np.random.Generator | None = None
    ) -> IntArray | None:
        """The GPUs that the allocator chooses, in rising order, or None if the job must wait."""
        if (units := self._units(free, request)) is None:
            return None
        need = self._needed(request)
        if self.allocator == "first-fit" or (self.allocator == "random" and rng is None):
            return self._gpus(free, units[:need], request)
        if rng is not None and self.allocator == "random":
            return self._gpus(free, rng.choice(units, need, replace=False), request)
        chosen = self._closest(free, units, request, self.levels)
        if self.allocator == "blocks" and self._n_blocks(chosen) > self.fewest_blocks(request):
            chosen = self._closest(free, units, request, [self.block])
            if self._n_blocks(chosen) > self.fewest_blocks(request):
                return None
        return self._gpus(free, chosen, request)

    def best(self, request: Request) -> IntArray:
        """The closest GPUs of the empty cluster."""
        units = self._units(self.usable, request)
        assert units is not None
        return self._gpus(self.usable, self._closest(self.usable, units, request, self.levels), request)

    def hosts_of(self, gpus: IntArray) -> IntArray:
        """The rows of ``grid`` that hold these."""
        return np.unique(np.searchsorted(self.grid[:, 0], gpus, side="right") - 1)

    def blocks_of(self, gpus: IntArray) -> int:
        return self._n_blocks(self.hosts_of(gpus))

    def fragmentation(self, free: BoolArray) -> float:
        """The share of the GPUs that are free, but in blocks which are partly in use."""
        left = np.bincount(self.block, self._per_host(free))
        return float(left[left < self._block_gpus].sum() / self.size)

    def _per_host(self, gpus: BoolArray) -> IntArray:
        return gpus[self.grid].sum(axis=1)

    def _needed(self, request: Request) -> int:
        return -(-request.gpus // (request.unit * self.host_gpus))

    def _n_blocks(self, hosts: IntArray) -> int:
        return np.unique(self.block[hosts]).size

    def _fewest_blocks(self, request: Request) -> int:
        units = self._units(self.usable, request)
        assert units is not None
        return self._n_blocks(self._closest(self.usable, units, request, [self.block]))

    def _units(self, free: BoolArray, request: Request) -> IntArray | None:
        """A row of hosts for each unit that the job could have, or None if they are too few."""
        hosts = np.flatnonzero(self._per_host(free) >= min(request.gpus, self.host_gpus))
        if request.unit > 1:
            home = self.domain[hosts]
            hosts = hosts[occurrence(home) < np.bincount(home)[home] // request.unit * request.unit]
        units = hosts.reshape(-1, request.unit)
        return units if len(units) >= self._needed(request) else None

    def _gpus(self, free: BoolArray, units: IntArray, request: Request) -> IntArray:
        gpus = self.grid[np.sort(units, axis=None)].ravel()
        return gpus[free[gpus]][: request.gpus]

    def _closest(
        self, free: BoolArray, units: IntArray, request: Request, groups: Sequence[IntArray]
    ) -> IntArray:
        if request.gpus < self.host_gpus:
            left = self._per_host(free)[units[:, 0]]
            units = units[left == left.min()]
        return _best_fit(units, self._needed(request), groups)


def _best_fit(units: IntArray, need: int, groups: Sequence[IntArray]) -> IntArray:
    """Units from the smallest kind of group that has room, and from the group of that kind with the least to spare.

    If none has room, the emptiest of the largest kind is taken whole, and the rest are found in the same way.
    """
    taken = []
    while groups and need < len(units):
        for depth, level in enumerate(groups):
            home = level[units[:, 0]]
            room = np.bincount(home)
            if room.max() >= need:
                tightest = np.where(room >= need, room, np.inf).argmin()
                units, groups = units[home == tightest], groups[:depth]
                break
        else:
            taken.append(units[home == room.argmax()])
            units, need = units[home != room.argmax()], need - room.max()
    return np.concatenate([*taken, units[:need]])


def _hosts(fabric: Fabric, usable: BoolArray) -> IntArray:
    """A row of GPUs for each host that has a usable one."""
    everyone = np.arange(usable.size)
    host = fabric.servers.host_of(everyone) if fabric.servers else everyone
    sizes = np.unique(np.bincount(host)[host[usable]])
    if sizes.size > 1:
        message = f"the hosts have {' or '.join(map(str, sizes))} GPUs. Give this key those of one size."
        raise ScenarioError(message, "hosts")
    return everyone[np.isin(host, host[usable])].reshape(-1, sizes[0])


def _groups(fabric: Fabric, hosts: IntArray) -> list[IntArray]:
    """For each tier of links from the hosts upwards, the groups of hosts that it and those below it join."""
    network = fabric.network
    level, tiers = network.level, np.unique(network.tier)
    height = np.maximum(level[network.tail], level[network.head])
    joining, found = ~fabric.scale_out, list[IntArray]()
    for tier in sorted(tiers, key=lambda tier: height[network.tier == tier].mean()):
        joining[: network.n_links] |= network.tier == tier
        group = np.unique(components(fabric, joining)[hosts], return_inverse=True)[1]
        if 0 < group.max() < (found[-1].max() if found else hosts.size - 1):
            found.append(group)
    return found
