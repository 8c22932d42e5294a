"""Compare a fabric with its cable plan: missing, crossed, slow and unplanned cables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.ports import PORT, without_port
from flowmodel.formats.csv.cable_plan import A_RACK, B_RACK
from flowmodel.formats.csv.link_list import Cables, read_cables
from flowmodel.formats.csv.table import Frame
from flowmodel.notes import Note, Noted, Notes, noted
from flowmodel.results.answer import Answer
from flowmodel.results.text import Row, shortened, titled
from flowmodel.scenario.cache import caching
from flowmodel.scenario.hardware.cluster import filled_topology
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import fabric_of
from flowmodel.studies.cabling.matching import Matching, Sides, sides_of
from flowmodel.units import GBPS
from flowmodel.wording import count, listed

if TYPE_CHECKING:
    import pandas as pd

FAULTS = ("missing", "crossed", "slow", "extra")
SLOW = 0.95
"""A cable is slow below this share of its planned rate. FDR InfiniBand, sold as 56G, carries 97% of that."""
COLUMNS = (
    *("fault", "a", "a_rack", "a_port", "b", "b_rack", "b_port", "planned_gbps"),
    *("found_a", "found_a_port", "found_b", "found_b_port", "found_gbps"),
)
MOST_SHOWN = 30


class CablingSummary(Noted):
    name: str
    planned: int
    as_planned: int
    counts: dict[str, int]
    """Of each fault."""
    faults: list[Row]


@dataclass(frozen=True, eq=False, repr=False)
class CablingCheck(Answer[CablingSummary]):
    """How a fabric differs from its cable plan."""

    _inputs: list[Path]
    outputs: ClassVar = {"cabling.json": "summary", "faults.csv": "faults"}

    @property
    def faults(self) -> pd.DataFrame:
        """A row for each ``fault``, with the cable as it was planned and as it was found."""
        import pandas as pd

        return pd.DataFrame(self.summary["faults"], columns=COLUMNS)

    def _read(self) -> list[Path]:
        return self._inputs

    def __repr__(self) -> str:
        figures = self.summary
        verdict = f"{figures['as_planned']:,} of {count(figures['planned'], 'planned cable')} are as planned"
        found = ", ".join(f"{number:,} {fault}" for fault, number in figures["counts"].items() if number)
        lines = shortened(list(map(_in_words, figures["faults"])), MOST_SHOWN, "; --out lists them all.")
        return titled(figures["name"], f"{verdict}: {found}." if found else f"{verdict}.", *lines)


@caching()
def check_cabling(scenario: Scenario, plan: str | Path | pd.DataFrame) -> CablingCheck:
    """The missing, crossed, slow and extra cables of a scenario's fabric, after its failures.

    ``plan`` is the ``cables.csv`` of ``flowmodel cost``, or any link list, as a file or a DataFrame.
    """
    source = Path(plan) if isinstance(plan, str | Path) else Frame.of(plan)
    cables, fabric = read_cables(source), fabric_of(scenario)
    network, sides = fabric.network, sides_of(cables, fabric)
    if all(node >= network.n_nodes for node, _ in sides.planned):
        raise ScenarioError(
            f"no name is the fabric's: {network.nodes.unknown(cables.labels[0])}", place=cables.table.path
        )
    matching, speed = Matching(sides, cables.speed, network), _known_speeds(scenario, network)
    link = matching.found_as
    slow = (link >= 0) & (speed[link // 2] < SLOW * cables.speed)
    wrong = {"missing": link < 0, "crossed": (link >= 0) & ~matching.is_right, "slow": slow}
    racks = [cables.table.text(column.name, required=False) for column in (A_RACK, B_RACK)]
    faults = [
        {"fault": fault} | _as_planned(cables, racks, cable) | _as_found(network, speed, link[cable])
        for fault, these in wrong.items()
        for cable in np.flatnonzero(these).tolist()
    ]
    faults += [
        {"fault": "extra"} | _as_found(network, speed, 2 * cable)
        for cable in np.flatnonzero(matching.is_extra).tolist()
    ]
    own = Notes(_assumptions(sides, cables, speed), _warnings(sides))
    summary: CablingSummary = {
        "name": scenario.name,
        "planned": link.size,
        "as_planned": int(np.count_nonzero(matching.is_right & ~slow)),
        "counts": {fault: sum(row["fault"] == fault for row in faults) for fault in FAULTS},
        "faults": [dict.fromkeys(COLUMNS) | row for row in faults],
        **noted(own, cables.table, Notes(warnings=fabric.warnings)),
    }
    return CablingCheck(
        summary, scenario, [*scenario.files(), *([source] if isinstance(source, Path) else [])]
    )


def _known_speeds(scenario: Scenario, network: Fabric) -> FloatArray:
    """Each cable's rate, or NaN where the fabric's file may have left it to the default."""
    speed = np.minimum(network.capacity[::2], network.capacity[1::2])
    topology = filled_topology(scenario)
    is_open = topology.kind in ("file", "table") and "speed" not in network.stated
    return np.where(is_open & (speed == topology.speed), np.nan, speed)


def _gbps(speed: float) -> float | None:
    return None if np.isnan(speed) else round(float(speed) / GBPS, 6)


def _as_planned(cables: Cables, racks: list[list[str]], cable: int) -> Row:
    row: Row = {"planned_gbps": _gbps(cables.speed[cable])}
    for end, nodes, rack, ports in zip("ab", (cables.a, cables.b), racks, cables.ports, strict=True):
        row |= {
            end: cables.labels[nodes[cable]],
            f"{end}_rack": rack[cables.row[cable]],
            f"{end}_port": ports[cable],
        }
    return row


def _as_found(network: Fabric, speed: FloatArray, link: int) -> Row:
    if link < 0:
        return {}
    row: Row = {"found_gbps": _gbps(speed[link // 2])}
    for end, own in (("found_a", link), ("found_b", link ^ 1)):
        port = "" if network.port is None else network.port[own]
        row |= {end: without_port(network.nodes.name(network.tail[own]), port), f"{end}_port": port}
    return row


def _assumptions(sides: Sides, cables: Cables, speed: FloatArray) -> Iterator[Note]:
    if sides.without_ports:
        yield Note(
            "ports-not-compared",
            f"The plan and the fabric do not name ports alike on {count(len(sides.without_ports), 'switch')}, so "
            f"there a cable may be in any port: {listed(sides.without_ports, 4)}.",
        )
    for whose, speeds in (("plan", cables.speed), ("fabric's file", speed)):
        if unknown := np.count_nonzero(np.isnan(speeds)):
            yield Note(
                "speeds-not-compared",
                f"The {whose} may give no rate for {count(unknown, 'cable')}, which therefore cannot be found slow.",
            )


def _warnings(sides: Sides) -> Iterator[Note]:
    if sides.absent:
        yield Note(
            "absent-nodes",
            f"The fabric lacks {count(len(sides.absent), 'node')} of the plan: {listed(sides.absent, 8)}."
            " Check that they are powered and named as planned.",
        )
    if sides.by_id:
        yield Note(
            "generated-names",
            f"The fabric has other names for {count(len(sides.by_id), 'node')} of the plan, such as {sides.by_id[0]}, "
            "so they are matched by their order. One that is absent shifts the rest. Put the real names into the plan.",
        )


def _in_words(row: Row) -> str:
    def end(side: str) -> str:
        port, rack = row[f"{side}_port"], row.get(f"{side}_rack")
        return f"{row[side]}{PORT + port if port else ''}{f' ({rack})' if rack else ''}"

    planned, found = f"{end('a')} - {end('b')}", f"{end('found_a')} - {end('found_b')}"
    if row["fault"] == "slow":
        return f"  slow     {planned} runs at {row['found_gbps']:g} Gb/s, not {row['planned_gbps']:g}"
    text = {"missing": planned, "crossed": f"{found} should be {planned}", "extra": found}[row["fault"]]
    return f"  {row['fault']:<8} {text}"
