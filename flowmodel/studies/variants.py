"""What the studies that solve a scenario again have in common."""

from dataclasses import replace
from typing import TypedDict

from flowmodel.arrays import FloatArray
from flowmodel.engines.ode.work import WORK_PER_SECOND, expected_work
from flowmodel.fabric.graph import Fabric
from flowmodel.problem.problem import Problem
from flowmodel.results.run import Run
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import on_engine, problem_on
from flowmodel.units import Time

BUDGETS_PER_STUDY = 6
"""However many variants a study runs with queues, together they get this many times the scenario's ``budget``."""


class Part(TypedDict, total=False):
    """A cable or a switch, by the keys of an entry of ``failures``."""

    cable: list[str]
    index: int
    switch: str


def screening(scenario: Scenario) -> Scenario:
    """The scenario under max-min if the default engine may add queues to it, and else the very same object."""
    is_ideal = scenario.transport.kind == "ideal" and not (
        scenario.transport.changed("congestion") or scenario.classes or scenario.switches.changed()
    )
    return on_engine(scenario, "flow") if scenario.engine == "auto" and not is_ideal else scenario


def one_of(runs: int, scenario: Scenario) -> Scenario:
    """The scenario with the budget that each of so many runs gets."""
    return scenario.model_copy(update={"budget": Time.of(scenario.budget * min(BUDGETS_PER_STUDY / runs, 1))})


def whole_cost(scenario: Scenario, problem: Problem, run: Run) -> float:
    """The seconds of counted work that integrating a run whole takes, in the cheaper engine."""
    from flowmodel.engines.auto.queues import packet_work

    as_fluid = expected_work(problem, scenario.ode.step, run.start, run.finish)
    return min(as_fluid, packet_work(problem)) / WORK_PER_SECOND


def with_cables(scenario: Scenario, problem: Problem, factor: FloatArray) -> Problem:
    """The same traffic and hashes, with each cable's rate before any failure multiplied by its factor."""
    intact = replace(problem.intact, capacity=problem.intact.capacity * factor.repeat(2))
    return problem_on(scenario, intact, problem.workload)


def cable_ends(fabric: Fabric, cable: int) -> Part:
    ends, index = [fabric.port_name(2 * cable), fabric.port_name(2 * cable + 1)], fabric.cable_index(cable)
    return Part(cable=ends, index=index) if index else Part(cable=ends)


def part_name(part: Part) -> str:
    if "switch" in part:
        return part["switch"]
    return " - ".join(part["cable"]) + (f" (index {part['index']})" if "index" in part else "")
