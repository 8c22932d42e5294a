"""Several Clos fabrics side by side, with a cable from every endpoint into each."""

import math
from typing import Literal, Self

from pydantic import model_validator

from flowmodel.errors import ScenarioError
from flowmodel.fabric.cabling import require_cables
from flowmodel.fabric.folded import fewest
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.layouts import Folded
from flowmodel.fabric.topology import Topology
from flowmodel.notes import Note
from flowmodel.spec import Count, Positive
from flowmodel.wording import nearest_multiples

MOST_PLANES = 256


class MultiPlane(Topology):
    """Equal Clos planes that meet only at the endpoints, sized from the switches' radix.

    ``speed`` is that of one cable, so an endpoint has ``planes`` times as much. Switches are numbered plane
    by plane. A plane below its full size has fewer top switches, joined by parallel cables.

    Examples
    --------
    >>> fabric = MultiPlane(planes=4, radix=16, speed="100Gbps").build()
    >>> fabric.n_endpoints, fabric.n_switches
    (128, 96)
    """

    default_routing = "adaptive"

    kind: Literal["multi-plane"] = "multi-plane"
    planes: Count
    """The number of planes."""
    radix: Count
    """The ports on each switch; an even number."""
    tiers: Literal[2, 3] = 2
    """The tiers of switches in each plane."""
    endpoints: Count | None = None
    """The number of endpoints, in whole leaves (two tiers) or pods (three). By default, the most that fit."""
    oversubscription: Positive = 1.0
    """A leaf's ports down over its ports up."""

    @model_validator(mode="after")
    def _can_be_cabled(self) -> Self:
        if self.planes > MOST_PLANES:
            raise ScenarioError(f"{self.planes:,} planes are too many. Use at most {MOST_PLANES}.", "planes")
        if self.radix % 2:
            nearest = nearest_multiples(self.radix, 2)
            raise ScenarioError(f"{self.radix} is odd, but ports are split in two. Use {nearest}.", "radix")
        self._leaves()
        return self

    def _leaves(self) -> int:
        """Those of one plane."""
        block = 1 if self.tiers == 2 else self.radix // 2
        return block * self._blocks(block * (self.radix - self._uplinks()))

    def _uplinks(self) -> int:
        exact = self.radix / (1 + self.oversubscription)
        near = sorted({min(max(1, whole(exact)), self.radix - 1) for whole in (math.floor, math.ceil)})
        for up in near:
            if math.isclose((self.radix - up) / up, self.oversubscription, rel_tol=1e-3):
                return up
        raise ScenarioError(
            f"{self.radix} ports cannot be split {self.oversubscription:g} to 1. "
            f"Use {' or '.join(f'{(self.radix - up) / up:.4g}' for up in near)}.",
            "oversubscription",
        )

    def _blocks(self, size: int) -> int:
        """The leaves or pods, each of ``size`` endpoints, below the top tier."""
        if self.endpoints is None:
            return self.radix
        if self.endpoints > size * self.radix:
            raise ScenarioError(
                f"{self.tiers} tiers of {self.radix}-port switches reach {size * self.radix:,} endpoints, "
                f"not {self.endpoints:,}. Use that many, a higher radix{', or 3 tiers' * (self.tiers == 2)}.",
                "endpoints",
            )
        blocks, rest = divmod(self.endpoints, size)
        if rest:
            raise ScenarioError(
                f"{self.endpoints:,} endpoints do not fill whole {'leaves' if self.tiers == 2 else 'pods'} "
                f"of {size:,}. Use {nearest_multiples(self.endpoints, size)}.",
                "endpoints",
            )
        return blocks

    def build(self) -> Fabric:
        count, up = self._leaves(), self._uplinks()
        down, pod = self.radix - up, count if self.tiers == 2 else self.radix // 2
        require_cables(count * (down + up * (self.tiers - 1)) * self.planes)
        plan, above = self.cabling(), fewest(count, [pod], up, up, self.radix)
        hosts = plan.endpoints(count * down)
        for _ in range(self.planes):
            leaves = plan.switches("leaf", count)
            plan.connect(hosts, leaves.repeat(down))
            if count > 1:
                above.wire(plan, leaves)
        tiers = 1 + (count > 1) + (above.pods > 1)
        notes = [
            Note(
                "fewer-tiers",
                f"The fabric stops at tier {tiers}, which joins all its endpoints.",
                about="method",
            )
        ] * (tiers < self.tiers)
        notes += above.notes(down, (self.oversubscription, 1))
        return plan.fabric(Folded() if above.is_regular else None, notes)
