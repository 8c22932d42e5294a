"""Several sites joined by long links."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError, under
from flowmodel.fabric.cabling import require_cables
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import LONG_HAUL, Campus
from flowmodel.fabric.nodes import Nodes
from flowmodel.fabric.topology import Topology
from flowmodel.notes import Note
from flowmodel.spec import Count
from flowmodel.units import Length, PositiveRate, format_time

FIBRE_DELAY = 5e-9
"""Seconds per metre: light in glass with a group index of about 1.5."""


class Sites(Topology):
    """Copies of one fabric, every two of which are joined by long links between their top switches.

    Nodes are numbered site by site. The links to another site are spread evenly over the top tier.

    Examples
    --------
    >>> fabric = Sites(site={"kind": "fat-tree", "k": 4}, links=2, distance="100km").build()
    >>> fabric.n_endpoints, fabric.n_cables, float(fabric.delay.max())
    (32, 98, 0.0005)
    """

    kind: Literal["sites"] = "sites"
    site: Topology
    """The fabric of each site. It takes ``speed`` and ``delay`` from here, unless it has its own."""
    sites: Count = Field(default=2, ge=2)
    """The number of sites."""
    links: Count
    """The cables between each two sites."""
    distance: Length
    """Their length, at 5 ns a metre."""
    link_speed: PositiveRate | None = None
    """Their rate, if it is not ``speed``."""

    def seeded(self, seed: int) -> Self:
        return self.model_copy(update={"site": self.site.seeded(seed)})

    @property
    def default_routing(self) -> str | None:  # type: ignore[override]
        """The site's own or, where that needs the site's regular shape, ``adaptive``."""
        return self.site.default_routing and "adaptive"

    def one_site(self) -> Topology:
        """``site``, with the keys that it takes from here."""
        inherited = {*self.changed("speed", "delay")} - {*self.site.changed("speed", "delay")}
        return self.site.model_copy(update={key: getattr(self, key) for key in inherited})

    def build(self) -> Fabric:
        with under("site"):
            one = self.one_site().checked_build()
            if one.servers:
                raise ScenarioError(
                    "this fabric brings its own servers, which cannot be copied. Give one without."
                )
        n_long = self.sites * (self.sites - 1) // 2 * self.links
        require_cables(self.sites * one.n_links // 2 + n_long)
        number = self._numbering(one)
        node_tier = np.empty(number.size, np.int64)
        node_tier[number] = one.nodes.tier
        ends = self._long_links(number[:, one.nodes.tier == one.nodes.tier.max()])
        delay = self.distance * FIBRE_DELAY
        tiers = tuple(dict.fromkeys((*one.tiers, LONG_HAUL)))

        def copies(per_link: np.ndarray, long: float) -> np.ndarray:
            return np.concatenate([np.tile(per_link, self.sites), np.full(2 * n_long, long)])

        return replace(
            one,
            nodes=Nodes(node_tier, one.nodes.tiers),
            tail=np.concatenate([number[:, one.tail].ravel(), ends.ravel()]),
            head=np.concatenate([number[:, one.head].ravel(), ends[:, ::-1].ravel()]),
            capacity=copies(one.capacity, float(self.link_speed or self.speed)),
            delay=copies(one.delay, delay),
            tier=copies(one.tier, tiers.index(LONG_HAUL)),
            tiers=tiers,
            port=None,
            layout=Campus(self.sites, float(self.distance), getattr(one.layout, "site", one.layout)),
            assumptions=(
                *one.assumptions,
                Note(
                    "site-distance",
                    f"{self.distance} of fibre take {format_time(delay)} one way.",
                    about="latency",
                ),
            ),
            loss=None if one.loss is None else copies(one.loss, 0),
            in_network=one.in_network or self.site.in_network,
        )

    def _numbering(self, one: Fabric) -> IntArray:
        """The number in the whole fabric of each site's copy of each node."""
        site, node = np.ogrid[: self.sites, : one.n_nodes]
        as_switch = (self.sites - 1) * one.n_endpoints + site * one.n_switches + node
        return np.where(node < one.n_endpoints, site * one.n_endpoints + node, as_switch)

    def _long_links(self, top: IntArray) -> IntArray:
        """The two ends of each, given every site's top switches."""
        a, b = np.triu_indices(self.sites, 1)
        switch = np.arange(self.links) * top.shape[1] // self.links
        return np.column_stack([top[a[:, None], switch].ravel(), top[b[:, None], switch].ravel()])


def innermost(topology: Topology) -> Topology:
    """The fabric of one site, or the topology itself."""
    return innermost(topology.site) if isinstance(topology, Sites) else topology
