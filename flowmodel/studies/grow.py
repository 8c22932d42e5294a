"""What a fabric's growth takes, and how much more would fit."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Final, TypedDict

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.engines.interface import Progress
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.growth.plan import Grower, Grown
from flowmodel.fabric.growth.spec import MOST_SERVERS, Growth, Target
from flowmodel.fabric.parts.bill import Line, total
from flowmodel.notes import Note, Noted, Notes, judged, noted, notes_in
from flowmodel.results.answer import Answer
from flowmodel.results.text import Row, aligned, dollars, kilowatts
from flowmodel.scenario.cache import caching
from flowmodel.scenario.hardware.building import build_of
from flowmodel.scenario.hardware.growing import grower, switch_ports
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import (
    after_failures,
    fabric_of,
    intact_of,
    problem_on,
    run,
    solve,
)
from flowmodel.studies.billing import gpu_bill, name_unused, with_basis
from flowmodel.studies.cabling.tables import change_table, device_table, order_rows, order_table
from flowmodel.studies.cost import parts_lines
from flowmodel.studies.load.cables import DemandPlan, demand_lines, with_demand_met
from flowmodel.studies.variants import one_of, screening
from flowmodel.units import format_time
from flowmodel.wording import count

if TYPE_CHECKING:
    import pandas as pd

MOST_GROWTH = 4
"""The search for what fits a target stops at this many more servers for each that there is."""
TRIED_ONE_BY_ONE = 16
MOVES_SHOWN = 8
_MOVE = (
    "  {was_a} port {was_a_port} - {was_b} port {was_b_port} becomes {a} port {a_port} - {b} port {b_port}"
)
COUNTED: Final = ("servers", "switches", "cables")


class State(TypedDict):
    servers: int
    endpoints: int
    switches: int
    cables: int
    free_ports: dict[str, int]
    oversubscription: float | None
    makespan_s: float | None


class Fit(TypedDict):
    """How many more servers meet the target, and what stops the next."""

    met: bool
    more_servers: int
    then: str
    warnings: list[str]


class GrowthSummary(Noted):
    name: str
    before: State
    after: State
    servers_on_free_ports: int
    target: Fit | None
    demand: DemandPlan | None
    added_cost_usd: float | None
    added_power_w: float | None
    cables_to_move: int
    parts: list[Row]
    missing: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class GrowthPlan(Answer[GrowthSummary]):
    """A fabric before and after its growth."""

    parts: pd.DataFrame
    """The added parts, as in ``Costs.parts``."""
    ports: pd.DataFrame
    """A row per switch: ``switch, name, tier, ports, free_before, free, added``."""
    cables: pd.DataFrame
    """The rows of ``Costs.cables`` that change. The ``action`` is ``move``, ``replace`` or ``add``, and
    ``was_a, was_a_port, was_b, was_b_port, was_length_m, was_part`` describe the cable as it is now."""
    order: pd.DataFrame
    """The added parts by tier, as in ``Costs.order``."""
    devices: pd.DataFrame
    """The rack of every server and switch of the grown fabric, as in ``Costs.devices``."""
    outputs: ClassVar = {
        "growth.json": "summary",
        "parts.csv": "order",
        **{f"{name}.csv": name for name in ("ports", "cables", "devices")},
    }

    def __repr__(self) -> str:
        return _text(self.summary, self.cables)


@caching()
def grow(scenario: Scenario, progress: Progress | None = None) -> GrowthPlan:
    """Free ports, the parts that the scenario's ``growth`` adds, the cables that move, and what more fits."""
    import pandas as pd

    scenario, demand = with_demand_met(scenario)
    growth = scenario.growth or Growth()
    ungrown = scenario.model_copy(update={"growth": None})
    before = intact_of(ungrown)
    with scenario.locating():
        ports, guessed = switch_ports(before.network, scenario)

        def fresh() -> Grower:
            return grower(before, scenario)

        grown = fresh().finish()
        build = build_of(scenario, grown.fabric, before=None if growth.add else before)
        assert build.before is not None
        whole, old = build.bill(), build.before.bill()
        bill, cables = with_basis(whole.beyond(old), scenario), change_table(build)
        name_unused(bill, scenario, [whole, *filter(None, [gpu_bill(scenario, grown.fabric)])])
        then, now = _state(ungrown, ports, progress), _state(scenario, grown.ports, progress)
        notes = notes_in(run(scenario).summary) if scenario.workload else grown.fabric
        free_ports = int(_free(grown.fabric.network, grown.ports).sum())
        room = fresh().fill(min(free_ports, MOST_SERVERS), new_leaves=False)
        fits = _fit(scenario, growth.target, fresh, then, now, room) if growth.target else None
    summary = GrowthSummary(
        name=scenario.name,
        before=then,
        after=now,
        servers_on_free_ports=room,
        target=fits,
        demand=demand,
        added_cost_usd=bill.usd,
        added_power_w=total([whole.watts, old.watts and -old.watts]) if bill.lines else 0.0,
        cables_to_move=int((cables["action"] == "move").sum()),
        parts=[line._asdict() for line in bill.lines],
        missing=bill.missing,
        **noted(judged(notes, bandwidth=1), bill, _notes(guessed, grown, fits)),
    )
    parts, order = (
        pd.DataFrame(summary["parts"], columns=Line._fields),
        order_rows(bill, build, scenario.cost.spares),
    )
    ports_table = _ports_table(before.network, ports, grown)
    return GrowthPlan(summary, scenario, parts, ports_table, cables, order_table(order), device_table(build))


def _notes(guessed: list[str], grown: Grown, fits: Fit | None) -> Notes:
    full = f"The fullest switch of each tier ({', '.join(guessed)}) is taken to be full. 'growth.ports' says otherwise."
    reused = Note(
        "cables-reused",
        "A cable that moves is used again if it is long enough. Otherwise a new one is bought.",
        about="method",
    )
    return Notes(
        [Note("ports-guessed", full, "growth.ports")] * bool(guessed) + [reused] * bool(grown.moves.size),
        [Note("counts-skipped", text) for text in (fits["warnings"] if fits else ())],
    )


def _free(network: Fabric, ports: IntArray) -> IntArray:
    """For each switch."""
    return (ports - np.bincount(network.tail, minlength=network.n_nodes))[network.n_endpoints :]


def worst_oversubscription(network: Fabric) -> float | None:
    """The most that a switch's rate to its endpoints is over its rate to other switches, if any has both."""
    down, up = (
        np.bincount(network.tail, network.capacity * chosen, network.n_nodes)[network.n_endpoints :]
        for chosen in (network.head < network.n_endpoints, network.between_switches)
    )
    both = (down > 0) & (up > 0)
    return float((down[both] / up[both]).max()) if both.any() else None


def _state(scenario: Scenario, ports: IntArray, progress: Progress | None) -> State:
    fabric = intact_of(scenario)
    network = fabric.network
    free = np.bincount(
        network.nodes.tier[network.n_endpoints :], _free(network, ports), len(network.nodes.tiers)
    )
    return {
        "servers": fabric.servers.count if fabric.servers else fabric.n_endpoints,
        "endpoints": fabric.n_ranks,
        "switches": network.n_switches,
        "cables": network.n_cables,
        "free_ports": dict(zip(network.nodes.tiers[1:], free[1:].astype(int).tolist(), strict=True)),
        "oversubscription": worst_oversubscription(fabric_of(scenario).network),
        "makespan_s": (run(scenario, progress).makespan_s or None) if scenario.workload else None,
    }


def _fit(
    scenario: Scenario, target: Target, fresh: Callable[[], Grower], then: State, now: State, room: int
) -> Fit:
    """How many more servers fit, with new switches once the free ports are gone, before the target is missed."""
    timed = target.makespan or target.slowdown
    if timed and not scenario.workload:
        raise ScenarioError(
            "a target for time needs a workload. Add one, or aim at 'oversubscription'.", "growth", "target"
        )
    longest = min(target.makespan or np.inf, (target.slowdown or np.inf) * (then["makespan_s"] or np.inf))
    cap = min(max(MOST_GROWTH * now["servers"], room), MOST_SERVERS)
    most, reasons = fresh().fill(cap, new_leaves=True), {}

    def missed(model: Scenario, more: int) -> bool:
        growing = fresh()
        growing.add_servers(more)
        intact = growing.finish().fabric
        ratio = worst_oversubscription(after_failures(scenario, intact).network) or 0
        if ratio > (target.oversubscription or np.inf) * (1 + 1e-9):
            reasons[more] = f"a leaf is oversubscribed {ratio:.3g} to 1"
        elif timed and (solved := solve(model, problem_on(model, intact))).makespan > longest * (
            1 + 1e-9 + solved.noise * (1 + bool(target.slowdown))
        ):
            reasons[more] = f"the workload takes {format_time(solved.makespan)}, not {format_time(longest)}"
        return more in reasons

    screen = screening(scenario)
    first = first_miss(partial(missed, screen), most)
    if timed and screen is not scenario:  # max-min has found the most that can fit; queues may leave less
        with_queues = partial(missed, one_of(first.bit_length() + 2, scenario))
        if first and with_queues(first - 1):
            first = bisect_left(range(first - 1), True, key=with_queues)
        elif first <= most:
            with_queues(first)
    stop = "the search goes no further" if most == cap else "the fabric has no room"
    caveat = (
        f"Past {TRIED_ONE_BY_ONE} more servers not every count was tried, so an earlier miss may be unseen. "
        "Run the count that you choose."
    )
    return {
        "met": first > 0,
        "more_servers": max(first - 1, 0),
        "then": reasons.get(first, stop),
        "warnings": [caveat] * (first > TRIED_ONE_BY_ONE + 1),
    }


def first_miss(missed: Callable[[int], bool], most: int) -> int:
    """The first count from 0 that misses, or ``most + 1``: one by one, then in growing strides, then by halving."""
    fits = -1
    for step in itertools.count():
        misses = min(fits + (1 if step <= TRIED_ONE_BY_ONE else fits // 4), most)
        if misses == fits:
            return most + 1
        if missed(misses):
            break
        fits = misses
    return bisect_left(range(misses), True, fits + 1, key=missed)


def _ports_table(before: Fabric, ports: IntArray, grown: Grown) -> pd.DataFrame:
    import pandas as pd

    network = grown.fabric.network
    switches = slice(network.n_endpoints, None)
    return pd.DataFrame(
        {
            "switch": network.nodes.ids[switches],
            "name": network.nodes.names[switches],
            "tier": np.array(network.nodes.tiers, object)[network.nodes.tier[switches]],
            "ports": grown.ports[switches],
            "free_before": pd.Series(_free(before, ports), dtype="Int64").reindex(range(network.n_switches)),
            "free": _free(network, grown.ports),
            "added": grown.new_nodes[switches],
        }
    )


def _text(figures: GrowthSummary, cables: pd.DataFrame) -> str:
    states = [figures["before"], figures["after"]][: 1 + bool(figures["parts"])]
    rows = [(key.capitalize(), *(f"{state[key]:,}" for state in states)) for key in COUNTED]
    rows += [
        (f"Free {tier} ports", *(f"{state['free_ports'][tier]:,}" for state in states))
        for tier in states[0]["free_ports"]
    ]
    if all(state["oversubscription"] for state in states):
        rows.append(("Worst leaf, down to up", *(f"{state['oversubscription']:.3g}" for state in states)))
    if times := [format_time(time) for state in states if (time := state["makespan_s"])]:
        rows.append(("Makespan", *times))
    lines = [*filter(None, [figures["name"]]), *aligned(("", "now", "grown")[: 1 + len(states)], rows), ""]
    if figures["parts"]:
        added = f"Added: {dollars(figures['added_cost_usd'])} and {kilowatts(figures['added_power_w'])}"
        lines += [added, *parts_lines(figures["parts"]), "", f"Cables to move: {figures['cables_to_move']:,}"]
        moves = cables[cables["action"] == "move"].head(MOVES_SHOWN).to_dict("records")
        lines += [_MOVE.format(**move) for move in moves]
        lines += ["  ... --out lists them all."] * (figures["cables_to_move"] > MOVES_SHOWN)
    lines += demand_lines(figures["demand"]) if figures["demand"] else []
    lines.append(f"The free ports take {count(figures['servers_on_free_ports'], 'more server')}.")
    if target := figures["target"]:
        fits = (
            f"{count(target['more_servers'], 'more server')} will meet the target; after that,"
            if target["met"]
            else "The target is already missed:"
        )
        lines.append(f"{fits} {target['then']}.")
    return "\n".join(lines)
