"""What a cable plan says beyond a plain link list: each cable's rate in its part, and which nodes are endpoints."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, BoolArray, FloatArray, IntArray
from flowmodel.fabric.graph import BACKPLANE, Fabric
from flowmodel.fabric.layouts import LONG_HAUL, ON_CHIP
from flowmodel.fabric.nodes import is_endpoint_id
from flowmodel.fabric.topologies.sites import FIBRE_DELAY
from flowmodel.formats.csv.columns import CsvTable, without_guards
from flowmodel.formats.csv.headings import Column
from flowmodel.notes import Note
from flowmodel.units import GBPS

HEADINGS = ("a", "a_rack", "a_port", "b", "b_rack", "b_port", "length_m", "part")
COLUMNS = A_RACK, B_RACK, LENGTH, PART = tuple(
    Column(f"{heading} of a cable plan", (heading.replace("_", ""),))
    for heading in ("a_rack", "b_rack", "length_m", "part")
)
"""A link list that has all of these is a cable plan. Their names are like no heading, so none is refused for them."""
_TIERS = (LONG_HAUL, ON_CHIP, BACKPLANE)
"""Those that the graph alone does not show."""
_RATE = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?(?:e-?\d+)?)g$", re.IGNORECASE)


def part_label(name: str, tier: str, speed: float) -> str:
    """A cable's part, with the rate at which it runs unless its name ends with that.

    >>> [part_label(*cable, 50e9) for cable in [("copper-400g", "host-leaf"), ("fibre", "long-haul"), ("", "on-chip")]]
    ['copper-400g', 'long-haul fibre at 400G', 'on-chip at 400G']
    """
    rate, named = f"{speed / GBPS:.12g}", _RATE.search(name)
    return " ".join(
        filter(None, [tier * (tier in _TIERS), name, "" if named and named[1] == rate else f"at {rate}G"])
    )


class Planned(NamedTuple):
    """For each row. A figure is NaN, and a tier is empty, where the row does not give it."""

    speed: FloatArray
    delay: FloatArray
    tier: AnyArray


def planned(table: CsvTable) -> Planned | None:
    """None if the table is no plan. Some of a plan's columns, without the rest, say nothing about the fabric."""
    present = [table.columns[column.name][1].text for column in COLUMNS if column.name in table.columns]
    if len(present) < len(COLUMNS):
        text = f"{table.path}: these columns are not read: {', '.join(present)}. Add the plan's others."
        table.warnings += [Note("unread-columns", text)] * bool(present)
        return None
    parts = table.names(PART.name, required=False)
    labels = without_guards(parts.distinct)
    rates = np.array([float(found[1]) if (found := _RATE.search(label)) else np.nan for label in labels])
    for code in np.flatnonzero((rates == 0) | (rates > 1e20))[:1]:
        raise table.error(
            parts.first(code), PART.name, f"no cable runs at the rate of {labels[code]!r}. Mend it."
        )
    tier = np.array([word * (word in _TIERS) for word in (label.partition(" ")[0] for label in labels)])[
        parts.codes
    ]
    delay = np.where(tier == ON_CHIP, 0.0, np.nan)
    if (far := tier == LONG_HAUL).any():
        delay[far] = table.numbers(LENGTH.name, np.nan)[far] * FIBRE_DELAY
    return Planned(rates[parts.codes] * GBPS, delay, tier)


def plan_endpoints(labels: list[str], a: IntArray, b: IntArray) -> list[str] | None:
    """No endpoint is ever ``b``, since a plan lists the lower end first. None if ``h<number>`` finds them all."""
    numbered: BoolArray = np.fromiter(map(is_endpoint_id, labels), bool, len(labels))
    found = np.bincount(b, minlength=len(labels)) == 0
    if numbered.any():
        found = numbered | (found & (np.bincount(a, minlength=len(labels)) == 1))
    return None if (found == numbered).all() or not found.any() else np.array(labels, object)[found].tolist()


def with_planned_tiers(fabric: Fabric, tiers: AnyArray) -> Fabric:
    """The fabric with those of its cables that have a tier here in that tier."""
    if (tiers == "").all():
        return fabric
    return fabric.with_tiers(np.where(tiers == "", np.array(fabric.tiers)[fabric.tier[::2]], tiers).tolist())


def with_hosts(fabric: Fabric) -> Fabric:
    """Endpoints with names such as ``dgx-04 mlx5_1`` belong to the host that their first word names."""
    names = fabric.nodes.names.tolist()
    if 2 * sum(" " in name for name in names[: fabric.n_endpoints]) <= fabric.n_endpoints:
        return fabric
    return replace(fabric, nodes=replace(fabric.nodes, descriptions=names))
