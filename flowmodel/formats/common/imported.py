"""What the readers of other tools' fabrics share: flowmodel's own names, with the file's as aliases."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from flowmodel.fabric.cabling import require_cables
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.nodes import TIERS, Nodes, tiers_by_distance
from flowmodel.notes import Note
from flowmodel.wording import count

Cable = tuple[int, int, float, float]
"""Two nodes, bytes per second and seconds."""


def numbered_fabric(n_endpoints: int, n_nodes: int, cables: Sequence[Cable]) -> Fabric:
    """The fabric whose first nodes are ``h0``, ``h1``, ..., with switches named after their tier."""
    require_cables(len(cables))
    a, b, speed, delay = np.array(cables, float).reshape(-1, 4).T
    a, b = a.astype(int), b.astype(int)
    tier = tiers_by_distance(n_nodes, np.arange(n_endpoints), a, b)
    return Fabric.of_cables(Nodes(tier, TIERS[: tier.max() + 1]), a, b, speed, delay)


def with_aliases(
    fabric: Fabric,
    aliases: Iterable[tuple[str, int]],
    descriptions: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
) -> Fabric:
    """Add the file's ``names``, and the aliases that name just one node. None may take the place of an id."""
    owner: dict[str, int] = {}
    for alias, node in aliases:
        owner[alias] = node if owner.get(alias, node) == node else -1
    ids = dict(zip(fabric.nodes.ids, range(fabric.n_nodes), strict=True))
    unique = {alias: node for alias, node in owner.items() if alias and node >= 0}
    taken = [alias for alias, node in unique.items() if ids.get(alias, node) != node]
    warnings = fabric.warnings
    if taken:
        warnings += (
            Note(
                "name-clash",
                f"The node that the file calls {taken[0]!r} is {fabric.nodes.id(unique[taken[0]])} here, and "
                f"{taken[0]} is another node. {count(len(taken), 'name')} of the file clashed in this way."
                " Use the names given here in the scenario.",
            ),
        )
    kept = {alias: node for alias, node in unique.items() if alias not in ids}
    nodes = replace(fabric.nodes, aliases=kept, descriptions=descriptions)
    return replace(fabric, nodes=nodes.named(names) if names else nodes, warnings=warnings)
