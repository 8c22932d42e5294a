"""``flowmodel pfc``: everything that is asked of a lossless network, in one result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray
from flowmodel.engines.flow.simulate import simulate
from flowmodel.engines.interface import Progress
from flowmodel.errors import DeadlockError, ScenarioError, under
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.link.pfc.headroom import (
    CABLE_LENGTH,
    SHORT_CABLE,
    SIGNAL_SPEED,
    PortHardware,
    cable_delay,
)
from flowmodel.mechanisms.link.pfc.spec import DynamicPfc
from flowmodel.notes import Note, idle_key, judged, noted
from flowmodel.results.answer import Answer
from flowmodel.results.text import Row
from flowmodel.routing.turns import MOST_PRIORITIES
from flowmodel.scenario.cache import caching
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import (
    after_failures,
    fabric_of,
    intact_of,
    on_engine,
    policy_of,
    problem_of,
    solve,
    transport_of,
    workload_of,
)
from flowmodel.studies.pfc import traffic
from flowmodel.studies.pfc.buffers import Budget
from flowmodel.studies.pfc.credits import credit_rows, credit_warnings
from flowmodel.studies.pfc.deadlock import Describe, Knots, explain_cycles, find_knots
from flowmodel.studies.pfc.pauses import pause_trees
from flowmodel.studies.pfc.text import Deadlock, PauseTree, PfcSummary, pfc_text
from flowmodel.transport.buffers import MOST_SET_ASIDE
from flowmodel.transport.classes import ResolvedClass, class_credits, class_ports, resolve_classes
from flowmodel.transport.ports import Ports, hardware_of
from flowmodel.units import Length

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class _Notes:
    """Those that have come up so far."""

    assumptions: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class PfcCheck(Answer[PfcSummary]):
    """What ``pfc`` found."""

    _budget: Budget = field(repr=False)
    outputs: ClassVar = {"pfc.json": "summary", "ports.csv": "ports"}

    @cached_property
    def ports(self) -> pd.DataFrame:
        """A row per port that PFC pauses: ``switch, peer, index, gbps, cable_m, headroom_bytes``."""
        import pandas as pd

        return pd.DataFrame(self._budget.port_columns())

    def __repr__(self) -> str:
        return pfc_text(self.summary)


@caching()
def pfc(
    scenario: Scenario,
    *,
    cable: str | None = None,
    priorities: int | None = None,
    all_pairs: bool = False,
    pauses: bool | None = None,
    progress: Progress | None = None,
    **hardware: Any,
) -> PfcCheck:
    """Size a scenario's headroom, and look for deadlocks and pause trees.

    ``cable`` is the length of every cable, in place of its delay, and ``priorities`` the number of lossless
    ones, by default one per lossless class. With ``all_pairs``, or without a workload, the routes between
    all hosts are checked. ``pauses`` integrates the whole run for the pause trees. By default they come from
    what the scenario's engine would integrate: all, a sample or nothing.
    ``hardware`` takes the keys of ``PortHardware``.
    """
    if priorities is not None and not 1 <= priorities <= MOST_PRIORITIES:
        raise ScenarioError(f"{priorities} will not do. Use 1 to {MOST_PRIORITIES}.", "priorities")
    PortHardware(**hardware)
    with under("cable"):
        length = None if cable is None else Length(cable)
    notes = _Notes()
    with scenario.locating():
        if not (lossless := _lossless_classes(scenario)):
            notes.assumptions.append(
                Note("pfc-turned-on", "The scenario has no PFC. It was turned on, at dynamic thresholds.")
            )
            scenario = _with_pfc(scenario)
            lossless = _lossless_classes(scenario)
        paused = [pair for pair in lossless if pair[1].credits is None]
        cables = _cables(fabric_of(scenario), length, notes)
        budget = _budget(
            scenario, *(paused or lossless)[0], hardware, cables, priorities or len(paused) or 1, notes
        )
        if not paused:
            given = [*hardware, *["priorities"] * bool(priorities)]
            notes.assumptions += [idle_key(key, "credits need no headroom") for key in given]
        credits = _credits(scenario, cables, notes)
        deadlock = _deadlock(scenario, lossless, all_pairs or not scenario.workload, notes)
        wanted = scenario.engine != "flow" and bool(scenario.workload) and workload_of(scenario).copies.any()
        model = on_engine(scenario, "ode") if pauses or scenario.engine == "packet" else scenario
        trees = _pause_trees(model, notes, progress) if (wanted if pauses is None else pauses) else None
    summary: PfcSummary = {
        "name": scenario.name,
        "priorities": budget.priorities * bool(paused),
        "headroom": budget.headroom_rows(),
        "buffers": budget.buffer_rows(),
        "ecn": budget.ecn_rows() if paused else [],
        "credits": credits,
        **deadlock,
        "pause_trees": trees,
        **noted(judged(fabric_of(scenario), notes, bandwidth=1, buffers=1, queues=1)),
    }
    return PfcCheck(summary, scenario, budget)


def _classes(scenario: Scenario) -> Sequence[ResolvedClass]:
    """Those that the workload uses, if there is one."""
    used = resolve_classes(scenario.classes, transport_of(scenario))
    if scenario.workload and scenario.classes:
        return [used[index] for index in workload_of(scenario).classes_in_use]
    return used


def _lossless_classes(scenario: Scenario) -> list[tuple[ResolvedClass, Ports]]:
    """The classes that PFC or credits protect. A given buffer is left for ``Budget`` to judge."""
    used, ample = _classes(scenario), scenario.switches.with_ample_buffer()
    settings = class_ports(fabric_of(scenario), used, ample, policy_of(scenario).schedules)
    return [pair for pair in zip(used, settings, strict=True) if pair[1].pfc.pauses]


def _cables(fabric: Fabric, length: Length | None, notes: _Notes) -> FloatArray:
    """The seconds that each link spends in its cable."""
    if length is not None:
        return np.full(fabric.n_links, length / SIGNAL_SPEED)
    if fabric.assumed_delay:
        text = f"Cables with no delay of their own are {CABLE_LENGTH:g} m long."
    else:
        text = f"Cables with no delay are {SHORT_CABLE:g} m long." if not fabric.delay.all() else ""
        text += f" A delay is all cable, at {1e9 / SIGNAL_SPEED:.2f} ns/m." * bool(fabric.delay.any())
    notes.assumptions.append(Note("cable-length", text.strip()))
    return cable_delay(fabric)


def _credits(scenario: Scenario, cables: FloatArray, notes: _Notes) -> list[Row]:
    """The rows of the first class that has credits."""
    fabric, used = fabric_of(scenario), _classes(scenario)
    for tc, credits in zip(used, class_credits(fabric, used, scenario.switches), strict=True):
        if credits is not None:
            cabled = replace(fabric, delay=np.maximum(fabric.delay + cables - cable_delay(fabric), 0))
            rows = credit_rows(cabled, credits, tc.transport.payload + tc.transport.header, cables)
            notes.warnings += credit_warnings(rows)
            return rows
    return []


def _with_pfc(scenario: Scenario) -> Scenario:
    pfc = {"pfc": DynamicPfc()}
    classes = {name: spec.model_copy(update=pfc) for name, spec in scenario.classes.items()}
    return scenario.model_copy(
        update={"switches": scenario.switches.model_copy(update=pfc), "classes": classes}
    )


def _budget(
    scenario: Scenario,
    tc: ResolvedClass,
    ports: Ports,
    given: dict[str, Any],
    delay: FloatArray,
    priorities: int,
    notes: _Notes,
) -> Budget:
    fabric, transport, switches = fabric_of(scenario), tc.transport, scenario.switches
    hardware = hardware_of(transport, **given)
    if hardware.mtu < hardware.lossless_mtu:
        least = hardware.lossless_mtu
        raise ScenarioError(f"{hardware.mtu} is less than a lossless frame. Use {least} or more.", "mtu")
    budget = Budget(fabric, ports, hardware, delay, priorities, switches.buffer and float(switches.buffer))
    if ports.credits is not None:
        return budget
    reaction = f"in {hardware.reaction}" if hardware.reaction is not None else "as late as their speed allows"
    notes.assumptions.append(
        Note(
            "port-hardware",
            f"Frames have up to {hardware.mtu}, lossless ones up to {hardware.lossless_mtu}. Senders react {reaction}. "
            f"Cells of {hardware.cell} with {hardware.small_packets:.0%} small packets take {hardware.waste:.3g} "
            "times the bytes on the wire.",
        )
    )
    notes.assumptions += [note for note in ports.assumptions if note.code == "shared-buffer"]
    notes.warnings += [note for note in ports.warnings if note.code == "profile-exceeded"]
    if switches.buffer is not None and (budget.pool < (1 - MOST_SET_ASIDE) * switches.buffer).any():
        text = "Headroom takes over half of a buffer. A run then sets aside less, down to what its own packets need. "
        text += "Raise 'switches.buffer', or use fewer lossless priorities."
        notes.warnings.append(Note("headroom-cut", text, "switches.buffer"))
    notes.warnings += budget.warnings(
        any(entry.headroom is not None for entry in switches.ports + tc.spec.ports)
    )
    return budget


def _deadlock(
    scenario: Scenario, classes: list[tuple[ResolvedClass, Ports]], everyone: bool, notes: _Notes
) -> Deadlock:
    """The cycles at the start or, if there are none, after the first failure that brings some."""
    lossless = [tc for tc, ports in classes if ports.credits is None]
    if policy_of(scenario).schedules or not lossless:
        return {
            "routes": "all pairs" if everyone else "workload",
            "deadlock_cycles": [],
            "deadlock_cycles_in_all": 0,
            "caused_by_failures": False,
            "prevented_by": "scheduling" if policy_of(scenario).schedules else "lanes",
        }

    def knotted(fabric: Fabric) -> list[tuple[str, list[traffic.Traffic], Knots]]:
        if everyone:
            routes = {"": traffic.all_pairs(fabric, policy_of(scenario))}
        else:
            routes = {tc.name: traffic.of_class(problem_of(scenario), fabric, tc) for tc in lossless}
        if any(part.sampled for parts in routes.values() for part in parts):
            notes.warnings.append(
                Note(
                    "routes-sampled",
                    f"Only some {policy_of(scenario).kind} routes between all pairs were checked, so a cycle can "
                    "be missed."
                    " Check the workload's own routes too, without --all-pairs.",
                )
            )
        found = [(name, parts, find_knots(fabric, parts)) for name, parts in routes.items()]
        return [entry for entry in found if entry[2].n]

    for time in sorted({0.0, *(float(failure.at) for failure in scenario.failures)}):
        fabric = after_failures(scenario, intact_of(scenario), time) if time else fabric_of(scenario)
        if found := knotted(fabric):
            break
    most_valleys = MOST_PRIORITIES
    if traffic.takes_detours(fabric, policy_of(scenario)):
        notes.assumptions.append(
            Note(
                "detours-mixed",
                "A flow's detours are checked as one mix, which can show turns that no single path takes.",
                about="method",
            )
        )
        if not found and not everyone and policy_of(scenario).kind in ("adaptive", "balanced"):
            notes.warnings.append(
                Note("other-detours", "Another load takes other detours. --all-pairs checks them all.")
            )
        if found and (everyone or not workload_of(scenario).pinned.task.size):
            most_valleys = traffic.longest_leg(fabric)  # a valley takes two hops, and a detour is two legs
    cycles = []
    for name, parts, knots in found:
        for cycle in explain_cycles(fabric, parts, knots, _describer(scenario), most_valleys):
            if name and scenario.classes:
                cycle["class"] = name
            cycle["from_s"] = time
            cycles.append(cycle)
    return {
        "routes": "all pairs" if everyone else "workload",
        "deadlock_cycles": cycles,
        "deadlock_cycles_in_all": sum(knots.n for _, _, knots in found),
        "caused_by_failures": bool(found and scenario.failures and not knotted(intact_of(scenario))),
        "prevented_by": None,
    }


def _describer(scenario: Scenario) -> Describe:
    @cache
    def ids() -> tuple[AnyArray, AnyArray]:
        from flowmodel.results.tables import transfer_columns

        tasks = np.flatnonzero(workload_of(scenario).copies)
        return tasks, transfer_columns(fabric_of(scenario), workload_of(scenario), tasks)["id"]

    def describe(task: int) -> Row:
        (tasks, names), workload = ids(), workload_of(scenario)
        name = names[np.searchsorted(tasks, task)]
        return {"id": str(name), "operation": workload.operations[workload.operation[task]].name}

    return describe


def _pause_trees(scenario: Scenario, notes: _Notes, progress: Progress | None) -> list[PauseTree] | None:
    problem = problem_of(scenario)
    try:
        run = solve(scenario, problem, progress)
        if (cost := run.timeline.queue_cost) and cost.detail == "packet":  # which does not trace causes
            run = solve(on_engine(scenario, "ode"), problem, progress)
    except DeadlockError as error:
        notes.warnings.append(
            Note("deadlock", f"The run has no pause trees, since it never ends. {error.message}")
        )
        return None
    if cost and cost.method == "not modelled":
        return None
    if run.is_sampled:
        text = "The pause trees are those of a sample of the run, so there may be more. --pauses integrates all of it."
        notes.warnings.append(Note("pauses-sampled", text))
    notes.assumptions += run.timeline.assumptions
    notes.warnings += run.timeline.warnings
    fair = simulate(problem)
    causes = run.timeline.pause_causes
    return [] if causes is None else pause_trees(run, causes, fair.finish - fair.start, _describer(scenario))
