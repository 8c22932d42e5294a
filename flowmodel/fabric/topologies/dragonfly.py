"""The dragonfly, and Dragonfly+, which is also called Megafly."""

from abc import abstractmethod
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.cabling import Cabling, require_cables
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import ROUTER, Groups
from flowmodel.fabric.topology import Topology
from flowmodel.notes import Note
from flowmodel.spec import Count
from flowmodel.units import PositiveRate, Time
from flowmodel.wording import count


class Grouped(Topology):
    """Groups of switches, every two of which are joined by an equal bundle of global cables."""

    default_routing = "adaptive"

    groups: Count | None = None
    """The number of groups. By default, the most that the global ports can join."""
    bundle: Count | None = None
    """The cables between each two groups. By default, as many as the global ports allow."""
    global_speed: PositiveRate | None = None
    """The rate of those cables, if it is not ``speed``."""
    global_delay: Time | None = None
    """Their delay, if it is not ``delay``."""

    @property
    @abstractmethod
    def global_ports(self) -> int:
        """Those of one group."""

    @property
    def n_groups(self) -> int:
        return self.groups or self.global_ports // (self.bundle or 1) + 1

    @property
    def cables_per_pair(self) -> int:
        return self.bundle or self.global_ports // max(1, self.n_groups - 1)

    @property
    def n_global_cables(self) -> int:
        return self.n_groups * (self.n_groups - 1) // 2 * self.cables_per_pair

    @model_validator(mode="after")
    def _has_the_ports(self) -> Self:
        ports, others = self.global_ports, max(1, self.n_groups - 1)
        if others > ports:
            raise ScenarioError(
                f"{self.groups:,} groups need {others:,} global links from each, but a group has {ports:,}. "
                f"Use at most {ports + 1:,} groups, or more global links.",
                "groups",
            )
        if others * self.cables_per_pair > ports:
            raise ScenarioError(
                f"{self.bundle:,} cables to each other group need {others * self.cables_per_pair:,} global "
                f"links, but a group has {ports:,}. Use a bundle of at most {ports // others:,}.",
                "bundle",
            )
        return self

    def join_groups(self, plan: Cabling, gateways: IntArray, tiers: tuple[str, ...]) -> Fabric:
        """Finish the fabric. Row ``g`` of ``gateways`` holds the switches of group ``g`` with global ports.

        A group's cables go to the next group, the one after, and so on, once round for each cable of a
        bundle. They are dealt to its gateways in equal runs.
        """
        groups, bundle = self.n_groups, self.cables_per_pair
        used = (groups - 1) * bundle
        a, b = (side[:, None] for side in np.triu_indices(groups, 1))

        def end(group: IntArray, other: IntArray) -> IntArray:
            port = np.arange(bundle if used else 0) * (groups - 1) + (other - group) % groups - 1
            return gateways[group, port * gateways.shape[1] // max(1, used)]

        plan.connect(end(a, b), end(b, a), speed=self.global_speed, delay=self.global_delay, tier="global")
        spare = Note(
            "spare-global-ports",
            f"Each two groups are joined by {count(bundle, 'global cable')}, which leaves "
            f"{self.global_ports - used:,} of a group's {self.global_ports:,} global ports unused.",
            about="method",
        )
        return plan.fabric(Groups(groups, bundle, tiers), [spare] if 0 < used < self.global_ports else [])


class Dragonfly(Grouped):
    """Groups of routers, fully meshed inside, with global cables between every two groups.

    Hosts are numbered router by router, and routers group by group.

    Examples
    --------
    >>> fabric = Dragonfly(hosts_per_router=4, routers_per_group=8, global_links_per_router=4).build()
    >>> fabric.n_endpoints, fabric.n_switches  # 33 groups
    (1056, 264)
    """

    kind: Literal["dragonfly"] = "dragonfly"
    hosts_per_router: Count
    """The endpoints on each router."""
    routers_per_group: Count
    """The routers in each group."""
    global_links_per_router: Count
    """Each router's ports for cables to other groups."""

    @property
    def global_ports(self) -> int:
        return self.routers_per_group * self.global_links_per_router

    def build(self) -> Fabric:
        size = self.routers_per_group
        n_routers = self.n_groups * size
        require_cables(n_routers * self.hosts_per_router + n_routers * (size - 1) // 2 + self.n_global_cables)
        plan = self.cabling()
        hosts = plan.endpoints(n_routers * self.hosts_per_router)
        routers = plan.switches(ROUTER, n_routers).reshape(-1, size)
        plan.connect(hosts, routers.repeat(self.hosts_per_router))
        a, b = np.triu_indices(size, 1)
        plan.connect(routers[:, a], routers[:, b], tier="local")
        return self.join_groups(plan, routers, (ROUTER,))


class DragonflyPlus(Grouped):
    """A dragonfly of leaf-spine groups, with hosts on the leaves and global cables on the spines.

    Hosts are numbered leaf by leaf, and leaves and spines group by group.

    Examples
    --------
    >>> sizes = dict(hosts_per_leaf=4, leaves_per_group=4, spines_per_group=4, global_links_per_spine=4)
    >>> DragonflyPlus(**sizes).build().n_endpoints  # 17 groups
    272
    """

    kind: Literal["dragonfly-plus"] = "dragonfly-plus"
    hosts_per_leaf: Count
    """The endpoints on each leaf."""
    leaves_per_group: Count
    """The leaves in each group."""
    spines_per_group: Count
    """The spines in each group."""
    global_links_per_spine: Count
    """Each spine's ports for cables to other groups."""

    @property
    def global_ports(self) -> int:
        return self.spines_per_group * self.global_links_per_spine

    def build(self) -> Fabric:
        groups = self.n_groups
        n_leaves = groups * self.leaves_per_group
        require_cables(n_leaves * (self.hosts_per_leaf + self.spines_per_group) + self.n_global_cables)
        plan = self.cabling()
        hosts = plan.endpoints(n_leaves * self.hosts_per_leaf)
        leaves = plan.switches("leaf", n_leaves).reshape(groups, -1)
        spines = plan.switches("spine", groups * self.spines_per_group).reshape(groups, -1)
        plan.connect(hosts, leaves.repeat(self.hosts_per_leaf))
        plan.connect(leaves[:, :, None], spines[:, None, :])
        return self.join_groups(plan, spines, ("leaf", "spine"))
