"""The bill for a fabric and its GPUs, and what owning them costs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.parts.bill import Bill, Use, total
from flowmodel.fabric.parts.build import Build
from flowmodel.fabric.parts.devices import is_rack_scale
from flowmodel.fabric.parts.ports import STANDARD_RATES
from flowmodel.fabric.parts.racks import USUAL_KW
from flowmodel.fabric.topologies.scheduled import ScheduledFabric
from flowmodel.fabric.topologies.sites import Sites, innermost
from flowmodel.notes import Note
from flowmodel.results.service import share_in_use
from flowmodel.results.summary.keys import RunSummary
from flowmodel.results.text import dollars
from flowmodel.scenario.cache import stage
from flowmodel.scenario.hardware.building import build_of
from flowmodel.scenario.hardware.cluster import filled_topology
from flowmodel.scenario.hardware.sizing import POOR_FIT, choices_of, radices, radices_that_save_a_tier
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import intact_of
from flowmodel.scenario.prices import Cost
from flowmodel.units import Time, format_rate

YEAR_S = float(Time("1y"))
LEAST_SAVING = 0.05
"""A shape that fits better is named if it saves this share of the price."""


@stage(intact_of, choices_of, "cost")
def bill_of(scenario: Scenario) -> Bill:
    return network_bill(scenario, intact_of(scenario))


def network_bill(scenario: Scenario, intact: Fabric) -> Bill:
    """The parts of the scale-out network. Failed cables and switches were bought too."""
    return built(scenario, intact)[1]


def built(scenario: Scenario, intact: Fabric) -> tuple[Build, Bill]:
    with scenario.locating():
        build = build_of(scenario, intact)
        bill = with_basis(build.bill(), scenario)
    name_unused(bill, scenario, [bill, *filter(None, [gpu_bill(scenario, intact)])])
    return build, bill


def added_bill(scenario: Scenario, before: Fabric, after: Fabric) -> Bill:
    """What must be bought to turn one fabric into the other, while the rest stays in its racks and ports.

    ``after`` has the nodes and cables of ``before`` in the same order, and more of them or faster ones.
    """
    with scenario.locating():
        build = build_of(scenario, after, before=before)
        assert build.before is not None
        return build.bill().beyond(build.before.bill())


def other_floors(scenario: Scenario) -> dict[str, dict[str, Any]]:
    """Other halls in which the cluster might plausibly be built, by name, as changes to the scenario's keys.

    The limits and positions that a scenario states are known, so they are not varied.
    """
    racks, server = scenario.cost.racks, scenario.server and scenario.server.resolved()
    floors: dict[str, dict[str, Any]] = {}
    if not racks.changed("inside", "tray"):
        floors["longer cable runs"] = {"inside": f"{1.5 * racks.inside:g}m", "tray": f"{2 * racks.tray:g}m"}
    if not (racks.positions or racks.changed("width", "row_pitch")):
        floors["wider racks and aisles"] = {"width": "0.8m", "row_pitch": "3.6m"}
    if not (racks.positions or racks.changed("kw", "endpoints") or (server and is_rack_scale(server))):
        floors["denser racks"] = {"kw": 2 * USUAL_KW, "units": max(racks.units, 52)}
        floors["sparser racks"] = {
            "endpoints": max(server.n_nics * max(16 // server.gpus, 1), 1) if server else 16
        }
    return {
        name: {f"cost.racks.{key}": value for key, value in keys.items()} for name, keys in floors.items()
    }


def name_unused(bill: Bill, scenario: Scenario, whole: Iterable[Bill]) -> None:
    """Say on ``bill`` which of the user's own parts the ``whole`` cluster has no place for."""
    catalogue, bought = scenario.cost.prices(), {line.part for each in whole for line in each.lines}
    own = {*catalogue.added, *catalogue.changed}
    if unused := sorted(own - bought):
        notes = bill.advice if bought - own or scenario.cost.parts.keys() & set(unused) else bill.assumptions
        notes.append(
            Note(
                "unused-parts",
                f"The price does not use your {', '.join(unused)}. Nothing here takes such a part's ports, rate, "
                "reach, network or role, or another part suits it better.",
                "cost",
            )
        )


def better_fit(scenario: Scenario, intact: Fabric, bill: Bill) -> list[Note]:
    """A warning if the fabric fits the parts that it buys poorly, and one that fits would cost less."""
    prices = {}
    if not bill.usd or scenario.growth:
        return []
    key, others, misfit = _misfit(scenario, intact.network.capacity[0])
    place, topology = "fabric", scenario.fabric
    while isinstance(topology, Sites):
        place, topology = f"{place}.site", topology.site
    for other in others:
        with suppress(ScenarioError):
            trial = scenario.with_values({f"{place}.{key}": other})
            fabric = intact_of(trial)
            if fabric.n_endpoints == intact.n_endpoints and (usd := network_bill(trial, fabric).usd):
                prices[other] = usd
    best = min(prices, key=prices.__getitem__, default=None)
    if best is None or prices[best] > bill.usd * (1 - LEAST_SAVING):
        return []
    return [
        Note(
            "better-fit",
            f"{misfit}. With '{key}: {best}' the network costs {dollars(prices[best])}, not {dollars(bill.usd)}.",
        )
    ]


def _misfit(scenario: Scenario, speed: float) -> tuple[str, list[int], str]:
    """The key that may leave hardware unused, the values to try for it if it does, and what is left unused."""
    topology = innermost(filled_topology(scenario))
    if isinstance(topology, ScheduledFabric):
        up = topology.speedup * speed * topology.hosts_per_leaf
        wanted = up / topology.n_spines
        strands = math.ceil(wanted / STANDARD_RATES[-1] - 1e-9)
        rate = next(rate for rate in STANDARD_RATES if rate * strands >= wanted * (1 - 1e-9))
        others = [math.ceil(up / each - 1e-9) for each in (rate, rate / 2)]
        misfit = f"Links of {format_rate(wanted)} to the spines are bought at {format_rate(rate * strands)}"
        return "spines", others * bool(wanted <= rate * strands * POOR_FIT), misfit
    radix, real = getattr(topology, "radix", None) or 0, radices(scenario, speed)
    name = next((name for name, ports in real.items() if ports >= radix), None)
    if not radix or (name and radix > real[name] * POOR_FIT):
        flatter = radices_that_save_a_tier(scenario, topology)
        return "radix", flatter, f"The default radix of {radix} needs more tiers than a larger switch would"
    fit = f"takes {radix} of the {real[name]} ports of {name}" if name else "needs a modular chassis"
    smaller = sorted({ports for ports in real.values() if ports < radix})
    others = [*smaller[-2:], *([real[name]] if name else [])]
    return "radix", others, f"A radix of {radix} at {format_rate(speed)} {fit}"


def with_basis(bill: Bill, scenario: Scenario) -> Bill:
    """The bill, with a sentence on where its prices came from."""
    name = scenario.cost.catalogue.name if scenario.cost.catalogue else "the shipped catalogue"
    guessed = "some are estimates" if any(line.estimate for line in bill.lines) else "none is an estimate"
    racks = scenario.cost.racks
    hall = f"where {racks.positions.name} puts them" if racks.positions else "in rows"
    bill.assumptions += [
        Note("price-basis", f"Prices are from {name}; {guessed}."),
        Note(
            "floor-plan",
            f"Cable lengths follow from racks of {racks.units} units and {racks.watts / 1e3:g} kW, which stand {hall}.",
            "cost.racks",
            about="price",
        ),
    ]
    if racks.positions:
        bill.assumptions += racks.no_effect(
            "per_row", "row_pitch", because="a file places the racks", under="cost.racks"
        )
    return bill


def gpu_bill(scenario: Scenario, intact: Fabric) -> Bill | None:
    """The GPUs with their servers, if the scenario has any."""
    if not (servers := intact.servers):
        return None
    bill = Bill()
    for spec, gpus in servers.gpus_by_kind:
        name, part = scenario.cost.prices().gpu(spec.gpu.name) or (f"GPU of the model {spec.gpu.name}", None)
        bill.add(name, part, "gpu", gpus, Use("server"))
    return bill


def owning(cost: Cost, usd: float | None, watts: float | None) -> float | None:
    """The price, and the electricity at full power for all the years."""
    if usd is None or watts is None:
        return None
    return usd + watts / 1e3 * cost.pue * cost.years * YEAR_S / 3600 * cost.usd_per_kwh


def owning_all(cost: Cost, network: Bill, gpus: Bill | None) -> float | None:
    return total(owning(cost, bill.usd, bill.watts) for bill in (network, gpus)) if gpus else None


def token_rate(run: RunSummary) -> float | None:
    """The tokens of every job and every repeat, over the whole run."""
    tokens = sum(figures.get("tokens", 0) for figures in run["operations"].values())
    return tokens / run["makespan_s"] if tokens else None


def per_million_tokens(
    cost: Cost, network: Bill, gpus: Bill | None, tokens_per_s: float | None, run: RunSummary | None = None
) -> float | None:
    """The services of a ``run`` are charged for their own GPUs, and for those GPUs' share of the network."""
    whole = owning_all(cost, network, gpus)
    if whole is None or not tokens_per_s:
        return None
    if run and gpus:
        whole *= share_in_use(run, sum(line.quantity for line in gpus.lines))
    return whole / (tokens_per_s * cost.years * YEAR_S * cost.utilization) * 1e6
