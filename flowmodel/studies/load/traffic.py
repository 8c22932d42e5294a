"""From port counters to a traffic matrix, with how well it explains them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.errors import check_choice
from flowmodel.fabric.graph import Fabric
from flowmodel.formats.csv.counters import Readings, read_counters
from flowmodel.formats.csv.table import Frame
from flowmodel.notes import Note, Noted, Notes, judged, noted
from flowmodel.results.answer import Answer
from flowmodel.results.tables import link_columns
from flowmodel.results.text import aligned, paragraphs
from flowmodel.routing.policies.spray import Spray
from flowmodel.scenario.cache import caching
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import fabric_of, policy_of
from flowmodel.studies.load.estimate import Estimate, estimate
from flowmodel.units import GBPS, format_rate, format_time

if TYPE_CHECKING:
    import pandas as pd

PERIODS = ("busiest", "mean")
LINKS_SHOWN = 3
POOR_FIT = 0.8
"""A matrix that explains a smaller part of the counted load gets a warning."""


class LinkLoad(TypedDict):
    link: str
    measured: float
    """As a share of its rate. Likewise the next two."""
    estimated: float
    peak: float


class TrafficSummary(Noted):
    name: str
    start_s: float
    end_s: float
    links: int
    links_measured: int
    total_gbps: float
    explained: float
    """One less the sum of the links' absolute errors, over the sum of their measured loads."""
    pairs: int
    constraints: int
    fullest: list[LinkLoad]
    worst_fitted: list[LinkLoad]


@dataclass(frozen=True, eq=False, repr=False)
class Traffic(Answer[TrafficSummary]):
    """A traffic matrix that was estimated from port counters."""

    matrix: pd.DataFrame
    """``src, dst, gbps`` between endpoints, which the item ``matrix`` reads."""
    switches: pd.DataFrame
    """The same, summed by the switches that the endpoints are cabled to."""
    links: pd.DataFrame
    """Each link that has a counter, with ``measured_gbps``, ``estimated_gbps`` and ``peak_gbps``."""
    outputs: ClassVar = {
        "traffic.json": "summary",
        **{f"{name}.csv": name for name in ("matrix", "switches", "links")},
    }

    def __repr__(self) -> str:
        return _text(self.summary)


@caching()
def traffic(scenario: Scenario, counters: Any, *, period: str = "busiest") -> Traffic:
    """Estimate the traffic matrix behind the port counters of the scenario's fabric.

    Parameters
    ----------
    counters
        A CSV file or a DataFrame with the columns ``time, switch, port``, and ``tx_bytes`` or ``rx_bytes``.
    period
        ``busiest`` takes the interval between two polls with the most traffic, and ``mean`` the whole time.
    """
    import pandas as pd

    check_choice(period, PERIODS, "period")
    fabric, policy = fabric_of(scenario), policy_of(scenario)
    readings, notes = read_counters(
        Path(counters) if isinstance(counters, str | Path) else Frame.of(counters), fabric
    )
    start, end = _busiest(readings, fabric) if period == "busiest" else (0.0, float(readings.end.max()))
    measured = _rates(readings, fabric, start, end)
    with scenario.locating():
        found = estimate(fabric, Spray() if policy.hashes else policy, measured)
    seen, peak = np.flatnonzero(np.isfinite(measured) & fabric.alive), np.zeros(fabric.n_links)
    np.maximum.at(peak, readings.link, readings.rate)
    rates = {"measured": measured[seen], "estimated": found.load[seen], "peak": peak[seen]}
    error, capacity = np.abs(rates["estimated"] - rates["measured"]), fabric.capacity[seen]

    def first(score: FloatArray) -> list[LinkLoad]:
        places = np.argsort(-score / capacity, kind="stable")[:LINKS_SHOWN]
        shares = ((rate / capacity)[places].tolist() for rate in rates.values())
        return [
            LinkLoad(link=name, measured=counted, estimated=fitted, peak=most)
            for name, counted, fitted, most in zip(fabric.link_names(seen[places]), *shares, strict=True)
        ]

    explained, between = float(1 - error.sum() / rates["measured"].sum()), _between_switches(fabric, found)
    summary = TrafficSummary(
        name=scenario.name,
        start_s=start,
        end_s=end,
        links=int(fabric.network.alive.sum()),
        links_measured=seen.size,
        total_gbps=float(found.rate.sum() / GBPS),
        explained=explained,
        pairs=len(found.switches) ** 2,
        constraints=found.constraints,
        fullest=first(rates["measured"]),
        worst_fitted=first(error),
        **noted(judged(fabric, bandwidth=1, routing=1), notes, _notes(policy.hashes, explained)),
    )
    names = fabric.nodes.names
    matrix = pd.DataFrame({"src": names[found.src], "dst": names[found.dst], "gbps": found.rate / GBPS})
    links = link_columns(fabric, seen).assign(**{f"{key}_gbps": rate / GBPS for key, rate in rates.items()})
    return Traffic(summary, scenario, matrix, between, links)


def _rates(readings: Readings, fabric: Fabric, start: float, end: float) -> FloatArray:
    """Each link's mean rate in a period; that over the whole time if it has no reading then; and else NaN."""
    rates = np.full(fabric.n_links, np.nan)
    for since, until in ((0, np.inf), (start, end)):
        overlap = np.maximum(np.minimum(readings.end, until) - np.maximum(readings.start, since), 0)
        time = np.bincount(readings.link, overlap, rates.size)
        np.divide(
            np.bincount(readings.link, overlap * readings.rate, rates.size), time, out=rates, where=time > 0
        )
    return rates


def _busiest(readings: Readings, fabric: Fabric) -> tuple[float, float]:
    """The interval between two polls in which the links were furthest above their means, all told."""
    step = np.median(readings.end - readings.start)
    _, interval = np.unique((readings.start + readings.end) / 2 // step, return_inverse=True)
    above = readings.rate - _rates(readings, fabric, 0, np.inf)[readings.link]
    chosen = interval == np.bincount(interval, above).argmax()
    return float(np.median(readings.start[chosen])), float(np.median(readings.end[chosen]))


def _between_switches(fabric: Fabric, found: Estimate) -> pd.DataFrame:
    import pandas as pd

    names = np.array([" ".join(map(fabric.nodes.name, own)) for own in found.switches], object)[found.site]
    table = pd.DataFrame({"src": names[found.src], "dst": names[found.dst], "gbps": found.rate / GBPS})
    return table.groupby(["src", "dst"], sort=False, as_index=False).sum()


def _notes(is_hashed: bool, explained: float) -> Notes:
    assumptions = [
        Note(
            "gravity",
            "Where counters cannot tell, endpoints send to others in proportion to what those receive.",
        ),
        Note("wire-rates", "The rates are those on the wire, headers included.", about="method"),
        *[Note("even-hashes", "Hashed traffic is taken to spread evenly over its paths.", "routing")]
        * is_hashed,
    ]
    poor = Note(
        "poor-fit",
        f"The matrix explains only {explained:.0%} of the counted load. Check the links that it fits worst: "
        "a few large flows may hash unevenly, or the scenario's cables or routing may not be the real ones.",
    )
    return Notes(assumptions, [poor] * (explained < POOR_FIT))


def _text(found: TrafficSummary) -> str:
    def table(title: str, links: list[LinkLoad]) -> list[str]:
        shares = ((row["link"], row["measured"], row["estimated"], row["peak"]) for row in links)
        rows = [(name, *map("{:.0%}".format, own)) for name, *own in shares]
        return aligned((title, "measured", "estimated", "its peak"), rows)

    head = [
        f"Traffic     {format_rate(found['total_gbps'] * GBPS)} in all, from {format_time(found['start_s'])} to "
        f"{format_time(found['end_s'])} after the first poll",
        f"Explains    {found['explained']:.1%} of the load counted on "
        f"{found['links_measured']:,} of {found['links']:,} links",
    ]
    if found["pairs"] > found["constraints"]:
        head.append(
            f"            {found['constraints']:,} distinct loads cannot fix {found['pairs']:,} pairs of switches, "
            "so other matrices fit as well."
        )
    return paragraphs(
        found["name"],
        head,
        table("Fullest links", found["fullest"]),
        table("Fitted worst", found["worst_fitted"]),
    )
