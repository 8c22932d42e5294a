"""What a scenario's fabric costs to buy and to run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from flowmodel.engines.interface import Progress
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.parts.bill import Line, total
from flowmodel.fabric.parts.build import Build
from flowmodel.notes import Note, Noted, Notes, judged, noted, notes_in
from flowmodel.results.answer import Answer
from flowmodel.results.result import Result
from flowmodel.results.text import Row, aligned, dollars, kilowatts, titled
from flowmodel.scenario.cache import caching
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import intact_of, result_of
from flowmodel.studies.billing import (
    better_fit,
    built,
    gpu_bill,
    owning,
    owning_all,
    per_million_tokens,
    token_rate,
)
from flowmodel.studies.cabling.tables import cable_table, device_table, order_rows, order_table, rack_table
from flowmodel.wording import count

if TYPE_CHECKING:
    import pandas as pd

TOKEN_KINDS = ("training", "inference")


class CostSummary(Noted):
    name: str
    endpoints: int
    cost_usd: float | None
    """Of the scale-out network, as is ``power_w``."""
    power_w: float | None
    cost_per_endpoint_usd: float | None
    power_per_endpoint_w: float | None
    estimated_share: float | None
    spares_share: float
    spares_usd: float | None
    """On top of ``cost_usd``."""
    racks: int
    fullest_rack_w: float
    years: float
    ownership_usd: float | None
    gpu_cost_usd: float | None
    gpu_power_w: float | None
    cluster_ownership_usd: float | None
    tokens_per_s: float | None
    usd_per_million_tokens: float | None
    counts: dict[str, int]
    parts: list[Row]
    missing: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Costs(Answer[CostSummary]):
    """A parts list and its totals. A total is None if the catalogue lacks one of its parts."""

    _build: Build
    _order: list[Row]
    outputs: ClassVar = {
        "cost.json": "summary",
        "parts.csv": "order",
        **{f"{name}.csv": name for name in ("cables", "racks", "devices")},
    }

    @property
    def cost_usd(self) -> float | None:
        return self.summary["cost_usd"]

    @property
    def power_w(self) -> float | None:
        return self.summary["power_w"]

    @property
    def parts(self) -> pd.DataFrame:
        """A row per type of part: ``part, kind, medium, quantity, usd, watts, estimate, source, date``."""
        import pandas as pd

        return pd.DataFrame(self.summary["parts"], columns=Line._fields)

    @property
    def order(self) -> pd.DataFrame:
        """The same by tier and length, with the further columns ``tier, length_m, spares, spares_usd``."""
        return order_table(self._order)

    @cached_property
    def cables(self) -> pd.DataFrame:
        """The cable plan, a row per cable: ``a, a_rack, a_port, b, b_rack, b_port, length_m, part``."""
        return cable_table(self._build).reset_index(drop=True)

    @cached_property
    def racks(self) -> pd.DataFrame:
        """A row per rack: ``rack, x_m, y_m, kind, servers, switches, units, watts``."""
        return rack_table(self._build)

    @cached_property
    def devices(self) -> pd.DataFrame:
        """A row per server and switch: ``rack, x_m, y_m, device, tier, units, watts``."""
        return device_table(self._build)

    def __repr__(self) -> str:
        return _text(self.summary)


@caching()
def cost(scenario: Scenario, progress: Progress | None = None) -> Costs:
    """The parts, price and power of a scenario's cluster. It runs the workload only if that makes tokens."""
    intact = intact_of(scenario)
    result = result_of(scenario, progress) if _makes_tokens(scenario, intact) else None
    return costs_of(scenario, intact, result)


def _makes_tokens(scenario: Scenario, intact: Fabric) -> bool:
    return intact.servers is not None and has_kind(scenario.workload, *TOKEN_KINDS)


def costs_of(scenario: Scenario, intact: Fabric, result: Result | None) -> Costs:
    settings = scenario.cost
    (build, network), gpus, n = built(scenario, intact), gpu_bill(scenario, intact), intact.n_ranks
    bills = [network, *filter(None, [gpus])]
    order = order_rows(network, build, settings.spares)
    rack_watts = np.bincount(build.floor.rack, build.watts)
    run = result.summary if result and _makes_tokens(scenario, intact) else None
    tokens_per_s = token_rate(run) if run else None
    estimated = sum(line.usd or 0 for line in network.lines if line.estimate)
    running = Note(
        "running-cost",
        f"Equipment draws its full power for {settings.years:g} years, at a PUE of {settings.pue:g} "
        f"and ${settings.usd_per_kwh:g} a kWh.",
    )
    idle = (
        [] if tokens_per_s else settings.no_effect("utilization", because="no GPUs make tokens", under="cost")
    )
    summary: CostSummary = {
        "name": scenario.name,
        "endpoints": n,
        "cost_usd": network.usd,
        "power_w": network.watts,
        "cost_per_endpoint_usd": network.usd and network.usd / n,
        "power_per_endpoint_w": network.watts and network.watts / n,
        "estimated_share": network.usd and estimated / network.usd,
        "spares_share": settings.spares,
        "spares_usd": total(row["spares_usd"] for row in order),
        "racks": np.unique(build.floor.rack).size,
        "fullest_rack_w": float(rack_watts.max()),
        "years": settings.years,
        "ownership_usd": owning(settings, network.usd, network.watts),
        "gpu_cost_usd": gpus.usd if gpus else None,
        "gpu_power_w": gpus.watts if gpus else None,
        "cluster_ownership_usd": owning_all(settings, network, gpus),
        "tokens_per_s": tokens_per_s,
        "usd_per_million_tokens": per_million_tokens(settings, network, gpus, tokens_per_s, run),
        "counts": dict(network.counts),
        "parts": [line._asdict() for bill in bills for line in bill.lines],
        "missing": [part for bill in bills for part in bill.missing],
        **noted(
            notes_in(run) if run else judged(intact, bandwidth=1),
            *bills,
            Notes([running, *idle, *_server_notes(build)], better_fit(scenario, intact, network)),
        ),
    }
    return Costs(summary, scenario, build, order + (order_rows(gpus, build, 0) if gpus else []))


def _server_notes(build: Build) -> list[Note]:
    devices = build.devices
    if devices.is_rack.any():
        text = "Each server is a rack of its own, which takes no switch and whose cables leave by the tray."
        return [
            Note(
                "rack-scale",
                text + " It is given the power that it draws." * (not build.racks.kw),
                "cost.racks",
                about="method",
            )
        ]
    text = "The hosts' own power is unknown, so only that of the network counts against a rack's limit."
    return [] if devices.gpu_watts.any() else [Note("host-power", text, "cost.racks", about="price")]


def has_kind(items: Any, *kinds: str) -> bool:
    """Whether an item, or one inside it, is of one of these kinds."""
    return any(item.kind in kinds or has_kind(getattr(item, "workload", ()), *kinds) for item in items)


def part_cells(line: Row) -> tuple[str, ...]:
    name = line["part"] + " *" * line["estimate"]
    return name, f"{line['quantity']:,}", dollars(line["usd"]), kilowatts(line["watts"])


def parts_lines(parts: list[Row]) -> list[str]:
    """A parts list as text."""
    lines = aligned(("Part", "count", "cost", "power"), map(part_cells, parts))
    return lines + ["* estimated price"] * any(line["estimate"] for line in parts)


def _text(figures: CostSummary) -> str:
    each, years = figures["power_per_endpoint_w"], f"over {figures['years']:g} years"
    rows = [
        ("Network", dollars(figures["cost_usd"]), kilowatts(figures["power_w"])),
        (
            "  per endpoint",
            dollars(figures["cost_per_endpoint_usd"]),
            "unknown" if each is None else f"{each:,.1f} W",
        ),
        (f"  {years}, with electricity", dollars(figures["ownership_usd"]), ""),
        (
            f"  spares on top, {100 * figures['spares_share']:g}% rounded up",
            dollars(figures["spares_usd"]),
            "",
        ),
    ]
    if any(line["kind"] == "gpu" for line in figures["parts"]):
        rows.append(("Servers", dollars(figures["gpu_cost_usd"]), kilowatts(figures["gpu_power_w"])))
        rows.append((f"Both {years}, with electricity", dollars(figures["cluster_ownership_usd"]), ""))
    if figures["tokens_per_s"]:
        price = figures["usd_per_million_tokens"]
        rows.append(("  per million tokens", "unknown" if price is None else f"${price:.4g}", ""))
    floor = f"{count(figures['racks'], 'rack')}; the fullest draws {kilowatts(figures['fullest_rack_w'])}."
    return titled(figures["name"], *aligned(rows[0], rows[1:]), floor, "", *parts_lines(figures["parts"]))
