"""Clos fabrics for servers, sized from their number and the switches' radix."""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from flowmodel.errors import ScenarioError
from flowmodel.fabric.cabling import require_cables
from flowmodel.fabric.folded import Tiers, fewest, most_down, uplinks
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import Folded
from flowmodel.fabric.topology import Topology
from flowmodel.notes import Note
from flowmodel.spec import Count, OneOrMany, Positive
from flowmodel.wording import count

DEFAULT_NICS = 8
LEAST_RADIX, DEFAULT_RADIX, MOST_RADIX = 4, 64, 65536
Radix = Annotated[Count, Field(ge=LEAST_RADIX, le=MOST_RADIX)]


class ServerClos(Topology):
    """Two tiers where the leaves fit on one spine's ports, and else three. NICs are numbered server by server."""

    joins_rails: ClassVar[bool] = True

    servers: Count
    """The number of servers."""
    radix: Radix | None = None
    """The ports on each switch. By default 64, or those of a switch in the catalogue that suits the fabric better."""
    spine_radix: Radix | None = None
    """The ports on each spine and core, if not ``radix``. In a scheduled fabric, by default a cell switch's."""
    nics: Count | None = None
    """Each server's NICs, where the scenario has no ``server``; 8 by default."""
    planes: Annotated[Count, Field(le=256)] = 1
    """Equal copies of the fabric. Each NIC has one cable into each."""
    hosts_per_leaf: Count | None = None
    """The NICs on a full leaf; half of the radix by default."""
    pod: Count | None = None
    """The servers under one set of spines, with cores above. By default, as many as fit."""
    oversubscription: OneOrMany[Annotated[Positive, Field(ge=1)]] = Field((1.0,), min_length=1, max_length=2)
    """Cables down per cable up at the leaves, or a list: at the leaves and at the spines."""

    @property
    def default_routing(self) -> str | None:  # type: ignore[override]
        """A hash would keep each flow to one plane."""
        return "adaptive" if self.planes > 1 else None

    @property
    def n_rails(self) -> int:
        return 1

    def build(self) -> Fabric:
        shape = self.shape()
        hosts = self.servers * (self.nics or DEFAULT_NICS)
        require_cables(hosts * self.planes * shape.tiers)
        plan, above = self.cabling(), shape.above()
        by_rail = plan.endpoints(hosts).reshape(-1, self.n_rails)
        for _ in range(self.planes):
            for nics in [by_rail] if self.joins_rails else np.hsplit(by_rail, self.n_rails):
                leaves = plan.switches("leaf", shape.leaves)
                plan.connect(nics, leaves.reshape(-1, shape.width)[np.arange(len(nics)) // shape.down])
                if above:
                    above.wire(plan, leaves)
        regular = above and above.is_regular and self.joins_rails and not len(by_rail) % shape.down
        notes = [
            Note(
                "not-oversubscribed",
                f"The fabric has {count(shape.tiers, 'tier')}, so none is oversubscribed {ratio:g} to 1.",
            )
            for ratio in self.oversubscription[shape.tiers - 1 :]
            if ratio > 1
        ]
        notes += above.notes(shape.down, shape.ratios) if above else []
        return plan.fabric(Folded() if regular else None, notes)

    def shape(self) -> "Shape":
        """Its sizes, or a ``ScenarioError`` if it cannot be built."""
        nics, rails = self.nics or DEFAULT_NICS, self.n_rails
        if nics % rails:
            message = f"{nics} NICs cannot be spread evenly over {rails} rails. Use a divisor of {nics}."
            raise ScenarioError(message, "rails")
        return Shape(self, nics, rails)


class Railed(ServerClos):
    """NIC ``j`` of every server is on rail ``j`` modulo ``rails``, and a leaf serves one rail."""

    rails: Count | None = None
    """The number of rails; the server's by default, or one for each NIC."""

    @property
    def n_rails(self) -> int:
        return self.rails or self.nics or DEFAULT_NICS


class Rail(Railed):
    """The rail-optimised fabric: each leaf serves one rail, and the spines join all the rails.

    Examples
    --------
    >>> fabric = Rail(servers=512, radix=64).build()
    >>> np.bincount(fabric.nodes.tier).tolist()  # NICs, leaves, spines, cores
    [4096, 128, 128, 64]
    """

    kind: Literal["rail"] = "rail"


class RailOnly(Railed):
    """A separate network for each rail. Traffic changes rail over the scale-up links."""

    joins_rails: ClassVar = False
    kind: Literal["rail-only"] = "rail-only"


class TopOfRack(ServerClos):
    """All the NICs of a server go to the same leaf, as far as its ports allow."""

    kind: Literal["top-of-rack"] = "top-of-rack"


class Shape:
    """The sizes of one connected network: a plane, or one rail of a plane."""

    def __init__(self, spec: ServerClos, nics: int, rails: int) -> None:
        self.spec, self.width, self.per_server = spec, rails if spec.joins_rails else 1, nics // rails
        self.radix = radix = spec.radix or DEFAULT_RADIX
        self.spine_radix = spec.spine_radix or radix
        self.ratios = spec.oversubscription[0], (*spec.oversubscription, 1.0)[1]
        ports, full = spec.servers * self.per_server, spec.hosts_per_leaf or radix // 2
        if self.width == 1 and ports <= (spec.hosts_per_leaf or radix) and ports <= self._pod_ports():
            self.down, self.leaves, self.tiers = ports, 1, 1
            if ports > radix:
                raise ScenarioError(f"{ports} NICs do not fit on {radix} ports. Use fewer.", "hosts_per_leaf")
            return
        if full + (up := uplinks(full, self.ratios[0])) > radix:
            raise ScenarioError(
                f"{full} NICs and {up} uplinks do not fit on {radix} ports. Use at most "
                f"{most_down(radix, self.ratios[0])}, or more oversubscription.",
                "hosts_per_leaf",
            )
        self.down = min(full, ports)
        self.leaves = -(-ports // self.down) * self.width
        self.pods = self._pods()
        """The leaves that a pod may have."""
        self.tiers = 2 if self.pods == [self.leaves] else 3

    def _pod_ports(self) -> int:
        return (self.spec.pod or self.spec.servers) * self.per_server

    def _pods(self) -> list[int]:
        spec, radix, unit = self.spec, self.spine_radix, self.down / self.per_server  # servers on a leaf
        if self.leaves <= radix and (spec.pod or spec.servers) >= spec.servers:
            return [self.leaves]
        most, total = most_down(radix, self.ratios[1]) // self.width, self.leaves // self.width
        units = most if spec.pod is None else math.ceil(spec.pod / unit)
        if spec.pod is not None and (units > most or units * self.down != self._pod_ports()):
            step = self.down // math.gcd(self.down, self.per_server)
            raise ScenarioError(
                f"a pod of {spec.pod:,} servers must fill its leaves and fit under {radix}-port spines. "
                f"Use a multiple of {step} up to {math.floor(most * unit):,}.",
                "pod",
            )
        if total > units * radix:
            reach = math.floor(max(units * radix, radix // self.width) * unit)
            raise ScenarioError(
                f"three tiers of {radix}-port switches join at most {reach:,} such servers, not "
                f"{spec.servers:,}. Use {'that many, or ' * bool(reach)}a higher radix"
                f"{' or larger pods' * bool(spec.pod)}.",
                "servers",
            )
        if spec.pod:
            return [units * self.width]
        at_full_bisection = -(-total // max(radix // 2 // self.width, 1))
        counts = range(-(-total // most), min(at_full_bisection, radix) + 1)
        return sorted({-(-total // count) * self.width for count in counts})

    def above(self) -> Tiers | None:
        """The spines and cores, if there are any."""
        if self.tiers == 1:
            return None
        least, most = uplinks(self.down, self.ratios[0]), self.radix - self.down
        return fewest(self.leaves, self.pods, least, most, self.spine_radix, self.ratios[1])
