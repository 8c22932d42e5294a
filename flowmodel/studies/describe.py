"""What a scenario's fabric is made of, and the figures of its graph."""

import numpy as np

from flowmodel.fabric.metrics import bisection, oversubscription
from flowmodel.notes import Note, Noted, Notes, judged, noted
from flowmodel.results.text import dollars, kilowatts
from flowmodel.routing.shortest.distances import distances
from flowmodel.scenario.hardware.cluster import build_cluster
from flowmodel.scenario.hardware.growing import with_growth
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import after_failures
from flowmodel.studies.billing import better_fit, network_bill
from flowmodel.units import GBPS, format_rate


class Description(Noted):
    name: str
    endpoints: int
    switches: int
    cables: int | None
    switches_per_tier: dict[str, int]
    cables_per_tier: dict[str, int]
    gbps_per_tier: dict[str, float]
    oversubscription: dict[str, float]
    diameter: int | None
    mean_hops: float | None
    hops_basis: str | None
    bisection_gbps: float | None
    bisection_basis: str | None
    cost_usd: float | None
    power_w: float | None


def describe(scenario: Scenario) -> Description:
    """The fabric's counts, oversubscription, hops and bisection bandwidth after any failures, and its cost.

    All but ``endpoints`` are of the scale-out network. Hops are cables between switches; bandwidths are one way.
    """
    with scenario.locating():
        built = build_cluster(scenario, outline=True)
        intact = with_growth(built, scenario)
    whole = after_failures(scenario, intact)
    fabric = whole.network
    level = fabric.level
    narrowest = bisection(fabric, level, np.array_equal(fabric.capacity, intact.network.capacity))
    bill = network_bill(scenario, intact)
    warnings = better_fit(scenario, intact, bill)
    if (hops := distances(fabric)) and hops.joined < 1:
        text = f"No path through switches joins {100 * (1 - hops.joined):.3g}% of the pairs of endpoints."
        warnings.append(
            Note(
                "disconnected",
                f"{text} The hops are those of the rest. Check the fabric's cables and its 'failures'.",
            )
        )
    switches = np.bincount(fabric.nodes.tier, minlength=len(fabric.nodes.tiers))
    cables = np.bincount(fabric.tier[fabric.alive], minlength=len(fabric.tiers)) // 2
    gbps = np.bincount(fabric.tier, fabric.capacity, len(fabric.tiers)) / 2 / GBPS
    figures = Description(
        name=scenario.name,
        endpoints=whole.n_endpoints,
        switches=fabric.n_switches,
        cables=fabric.n_cables,
        switches_per_tier=dict(zip(fabric.nodes.tiers[1:], switches[1:].tolist(), strict=True)),
        cables_per_tier=dict(zip(fabric.tiers, cables.tolist(), strict=True)),
        gbps_per_tier=dict(zip(fabric.tiers, gbps.tolist(), strict=True)),
        oversubscription=oversubscription(fabric, level),
        diameter=hops.diameter if hops else None,
        mean_hops=hops.mean if hops else None,
        hops_basis=("sampled" if hops.sampled else "exact") if hops else None,
        bisection_gbps=narrowest.capacity / GBPS,
        bisection_basis=narrowest.basis,
        cost_usd=bill.usd,
        power_w=bill.watts,
        **noted(judged(whole, bill, bandwidth=1), Notes(warnings=warnings)),
    )
    if built.unknown:
        figures |= {"cables": None, "cables_per_tier": {}, "gbps_per_tier": {}, "oversubscription": {}}
        figures |= {"bisection_gbps": None, "bisection_basis": None, "cost_usd": None, "power_w": None}
        figures |= {**noted(Notes(warnings=[Note("outline-only", built.unknown.message, "fabric")]), built)}
    return figures


def description_text(figures: Description) -> str:
    def counts(total: int | None, per_tier: dict[str, int]) -> str:
        parts = ", ".join(f"{count:,} {tier}" for tier, count in per_tier.items())
        return f"{total:,} ({parts})" if parts else "unknown" if total is None else "0"

    rows = {
        "Endpoints": f"{figures['endpoints']:,}",
        "Switches": counts(figures["switches"], figures["switches_per_tier"]),
        "Cables": counts(figures["cables"], figures["cables_per_tier"]),
    }
    rows["Oversubscription"] = ", ".join(
        f"{ratio:.3g}:1 at each {tier}" for tier, ratio in figures["oversubscription"].items()
    )
    if figures["diameter"] is not None:
        sample = " (from a sample of pairs)" * (figures["hops_basis"] == "sampled")
        rows["Switch hops"] = f"diameter {figures['diameter']}, mean {figures['mean_hops']:.3g}{sample}"
    if figures["bisection_gbps"] is not None:
        rows["Bisection"] = (
            f"{format_rate(figures['bisection_gbps'] * GBPS)} each way ({figures['bisection_basis']})"
        )
    rows["Cost and power"] = f"{dollars(figures['cost_usd'])}, {kilowatts(figures['power_w'])}"
    lines = [f"{label:<18}{text}" for label, text in rows.items() if text]
    return "\n".join(filter(None, [figures["name"], *lines]))
