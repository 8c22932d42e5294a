"""Where a workload's constant demands saturate the fabric."""

from typing import TypedDict

import numpy as np

from flowmodel.arrays import FloatArray, share
from flowmodel.mechanisms.link.background import FULL
from flowmodel.results.run import Run
from flowmodel.routing.routes import Routes
from flowmodel.wording import count
from flowmodel.workload.graph import Findings

LINKS_NAMED = 5


class FullLink(TypedDict):
    link: str
    tier: str
    use: float


class DemandFigures(TypedDict):
    fits: bool
    growth: float
    """The factor by which the demands could be multiplied before a link or another limit is full."""
    overloaded_links: int
    fullest: list[FullLink]
    other_limits: dict[str, float]
    """The use of the fullest of each other limit that they load, such as the hosts' PCIe links."""


def demand_findings(run: Run) -> Findings | None:
    if run.routes.background is None or not run.routes.background.any():
        return None
    fabric, load = run.fabric, run.routes.on_links(run.routes.background)
    use, others = share(load, fabric.capacity), _other_limits(run.routes, run.routes.background)
    most = max([float(use.max()), *others.values()])
    links = np.argsort(-use.round(9), kind="stable")[: min(LINKS_NAMED, np.count_nonzero(use))]
    figures = DemandFigures(
        fits=most * FULL <= 1,
        growth=1 / most,
        overloaded_links=int(np.count_nonzero(use * FULL > 1)),
        fullest=[
            FullLink(link=fabric.link_name(link), tier=fabric.tiers[fabric.tier[link]], use=float(use[link]))
            for link in links
        ],
        other_limits=others,
    )
    return Findings({"demands": figures}, demand_lines(figures), [])


def _other_limits(routes: Routes, background: FloatArray) -> dict[str, float]:
    use = share(background, routes.capacity[: background.size] + background)
    fullest = ((use[own.start : own.stop].max(initial=0), name) for name, own in routes.resources)
    return {name: float(most) for most, name in sorted(fullest) if most}


def demand_lines(figures: DemandFigures) -> list[str]:
    others = [(use, f"the {name}") for name, use in figures["other_limits"].items()]
    overloaded = [count(n_over, "link")] if (n_over := figures["overloaded_links"]) else []
    overloaded += [name for use, name in others if use * FULL > 1]
    verdict = (
        f"The demands fit, and can grow to {figures['growth']:.3g} times what they are."
        if figures["fits"]
        else f"The demands do not fit: they overload {' and '.join(overloaded)}, and must shrink to "
        f"{figures['growth']:.3g} times what they are."
    )
    links = [(each["use"], each["link"]) for each in figures["fullest"]]
    fullest = sorted(links + others, key=lambda each: -round(each[0], 9))[:LINKS_NAMED]
    return [f"{verdict} The fullest links:", *(f"  {use:4.0%}  {name}" for use, name in fullest)]
