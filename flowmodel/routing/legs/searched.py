"""Shortest paths between switches, for fabrics with no rule of their own and for ways around failures."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from flowmodel.arrays import FloatArray, IntArray, KeyArray, group
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import LONG_HAUL
from flowmodel.fabric.nodes import HOST, Nodes
from flowmodel.notes import Note
from flowmodel.routing.legs.base import Legs, scattered
from flowmodel.routing.policy import Demand, Paths
from flowmodel.routing.shortest.lumping import lump
from flowmodel.routing.shortest.single import hashed_paths
from flowmodel.routing.shortest.spreading import Spreader

REROUTED = Note(
    "rerouted",
    "Where a failure cut the policy's own paths, traffic was spread over the shortest ones left.",
    about="routing",
)


class SearchedLegs(Legs):
    choices = 4

    @cached_property
    def _probed(self) -> Fabric:
        """The fabric with its endpoints unplugged and one new one, numbered like it, on every switch."""
        fabric, count = self.fabric, self.fabric.n_switches
        probes = np.column_stack([np.arange(count), count + np.arange(count)])
        shift, inner = count - fabric.n_endpoints, fabric.between_switches
        return replace(
            fabric,
            nodes=Nodes(np.repeat([0, 1], count), (HOST, "switch")),
            tail=np.concatenate([np.where(inner, fabric.tail + shift, count), probes.ravel()]),
            head=np.concatenate([np.where(inner, fabric.head + shift, count), probes[:, ::-1].ravel()]),
            capacity=np.concatenate([fabric.capacity * inner, np.ones(2 * count)]),
            delay=np.pad(fabric.delay, (0, 2 * count)),
            tier=np.pad(fabric.tier, (0, 2 * count)),
            port=None,
        )

    @cached_property
    def spreader(self) -> Spreader:
        return Spreader(self._probed, lump(self._probed, merge=False))

    def rows(self, a: IntArray, b: IntArray, key: KeyArray | None = None) -> Paths:
        demand = Demand.between(a - self.fabric.n_endpoints, b - self.fabric.n_endpoints, key)
        paths = self.spreader.paths(demand) if key is None else hashed_paths(self._probed, demand)
        return Paths(paths.matrix[:, : self.fabric.n_links], paths.delay)

    def load(self, sent: FloatArray, received: FloatArray) -> Paths:
        first, probes = self.fabric.n_endpoints, np.arange(self.fabric.n_switches)
        crowd, delay = self.spreader.push(probes, probes, sent[first:], received[first:], own=False)
        return Paths.of_load(crowd.load[: self.fabric.n_links], delay)


class CampusLegs(SearchedLegs):
    """Detours stay in the sender's site: one by way of another would cost the distance twice."""

    @cached_property
    def region(self) -> IntArray:
        return self._joined_by(self.links[~self.fabric.in_tier(LONG_HAUL)[self.links]])

    def waypoints(self, a: IntArray, b: IntArray, key: KeyArray, attempt: IntArray) -> IntArray:
        middle, site = super().waypoints(a, b, key, attempt), self.region[a]
        starts, order = group(self.region[self.homes], self.fabric.n_nodes)
        local = order[starts[site] + scattered(key, attempt // 2, np.diff(starts)[site])]
        return np.where(self.region[middle] == site, middle, self.homes[local])


class RuledLegs(Legs):
    """A rule that follows from the layout, and gives way to a search where it leads nowhere."""

    @cached_property
    def searched(self) -> SearchedLegs:
        return SearchedLegs(self.fabric)

    def mended(self, rows: Paths, broken: IntArray, a: IntArray, b: IntArray) -> Paths:
        if not broken.size:
            return rows
        self.notes[REROUTED] = None
        return rows.replacing(broken, self.searched.rows(a[broken], b[broken]))
