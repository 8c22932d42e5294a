"""The cases in which every design is judged, each with the time that counts and the goal for it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from flowmodel.errors import ScenarioError, check_choice, under
from flowmodel.results.ranges.time_range import MAKESPAN
from flowmodel.results.service import FIRST_TOKEN
from flowmodel.scenario.design import Design
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import result_of
from flowmodel.studies.cost import has_kind
from flowmodel.studies.design.families import Need
from flowmodel.studies.design.placements import is_scattered, placed, scattering
from flowmodel.studies.sweeps.point import run_figures
from flowmodel.studies.sweeps.ranking import TURNAROUND
from flowmodel.workload.item import item_names

AS_GIVEN, SCATTERED, FAILED_CABLES = "as given", "scattered", "failed cables"
WITHIN = 0.03
BOUGHT = ("fabric", "server", "growth", "cost", "transport", "routing", "switches", "sweep")
"""The keys that a case may not set, because a design is the same in all of its cases."""
GOAL_KEYS = ("within", "limits", "metric")
FEW_CABLES, FEW_OF_MANY, MOST_OF_FEW = 4, 0.001, 1 / 16
"""So many cables fail, or this share of those between switches if that is more, but never more than the last."""


@dataclass(frozen=True, eq=False)
class Case:
    """One variant of the scenario, and one of its times. A variant with several limits makes several of these."""

    name: str
    scenario: Scenario
    keys: Mapping[str, Any] = field(default_factory=dict)
    """Those that it sets inside the workload, which no placement overrides."""
    metric: str = MAKESPAN
    within: float | None = None
    limit: float | None = None
    """In seconds, in place of ``within``."""
    scatters: bool = False
    fails_cables: bool = False

    @property
    def is_timed(self) -> bool:
        return (self.within, self.limit) != (None, None)

    def placed(self, design: Design, placement: Mapping[str, Any], need: Need) -> Scenario:
        scenario = placed(self.scenario, design, placement)
        values = {**self.keys, **(scattering(scenario, need) if self.scatters else {})}
        return scenario.with_values(values) if values else scenario


def slack(design: Design) -> float | None:
    limited = design.budget_usd or design.power_w or design.limits
    return WITHIN if design.within is None and not limited else design.within


def failed_cables(inner_cables: int) -> int:
    """How many of the cables between switches make a few."""
    few = max(FEW_CABLES, round(FEW_OF_MANY * inner_cables))
    return min(few, max(int(MOST_OF_FEW * inner_cables), 1), inner_cables)


def cases_of(scenario: Scenario, design: Design, perfect: Callable[[Scenario], Scenario]) -> list[Case]:
    """The cases that the scenario names. ``perfect`` gives a scenario on a fabric where its times can be listed."""
    found: list[Case] = []
    for name, keys in (design.cases or {AS_GIVEN: {}}).items():
        try:
            found += _named(name, keys, scenario, design, perfect)
        except ScenarioError as error:
            if not design.cases:
                raise
            raise in_case(error, name) from None
    if loose := any(case.is_timed for case in found) and [case for case in found if not case.is_timed]:
        message = "other cases have a goal for their time, and this has none. Give it 'design.within'."
        raise ScenarioError(message, "design", "cases", loose[0].name)
    return found


def in_case(error: ScenarioError, name: str) -> ScenarioError:
    where = f"{'.'.join(map(str, error.key))}: " * bool(error.key)
    return ScenarioError(where + error.message, "design", "cases", name)


def stress_cases(cases: list[Case], need: Need) -> Iterator[Case]:
    """The first case with its job scattered, and with a few cables failed, unless the cases have such a one."""
    first, names = (
        [case for case in cases if case.scenario is cases[0].scenario],
        {case.name for case in cases},
    )
    covered = {
        SCATTERED: any(is_scattered(case.scenario) for case in cases)
        or not scattering(first[0].scenario, need),
        FAILED_CABLES: any(case.scenario.failures for case in cases),
    }
    for name in (name for name in covered if not covered[name] and name not in names):
        for case in first:
            title = name + f": {case.metric}" * (len(first) > 1)
            yield replace(case, name=title, scatters=name == SCATTERED, fails_cables=name == FAILED_CABLES)


def _named(
    name: str,
    keys: Mapping[str, Any],
    scenario: Scenario,
    design: Design,
    perfect: Callable[[Scenario], Scenario],
) -> Iterator[Case]:
    values, goal = dict[str, Any](), dict[str, Any]()
    for key, value in sorted(keys.items(), key=lambda pair: pair[0].count(".")):
        top, _, inner = key.partition(".")
        if top in BOUGHT:
            raise ScenarioError(
                f"{key!r} is part of a design, which is the same in every case. A case may set the workload, its "
                "placement or the failures; 'design' has lists for the transport and the routing."
            )
        if top != "design":
            values[key] = value
        else:
            goal |= value if not inner and isinstance(value, Mapping) else {inner: value}
    with under("design"):
        design = _with_goal(design, goal)
    scenario = scenario.with_values(values)
    inside = {key: value for key, value in values.items() if key.startswith("workload.")}
    metrics = _metrics(scenario, design, perfect)
    for metric in metrics:
        title, limit = name + f": {metric}" * (len(metrics) > 1), design.limits.get(metric)
        yield Case(title, scenario, inside, metric, slack(design), limit and float(limit))


def _with_goal(design: Design, goal: Mapping[str, Any]) -> Design:
    """A case's own ``limits`` replace the search's ``within`` and ``metric``, and the other way round."""
    for key in goal:
        check_choice(key, GOAL_KEYS)
    dropped = GOAL_KEYS if "limits" in goal else ("limits",) if goal else ()
    kept = {key: value for key, value in design.given().items() if key not in dropped}
    return Design(**kept | dict(goal))


def _metrics(scenario: Scenario, design: Design, perfect: Callable[[Scenario], Scenario]) -> list[str]:
    """The makespan of a service, or of a queue of jobs, follows from its arrivals and says nothing of the fabric."""
    asked = [*design.limits] or [*filter(None, [design.metric])]
    if asked == [MAKESPAN] or not (asked or has_kind(scenario.workload, "inference", "jobs")):
        return [MAKESPAN]
    if not asked and has_kind(scenario.workload, "jobs"):  # it is the only item, and slow to run
        return [f"{item_names(scenario.workload)[0]}.{TURNAROUND}"]
    figures = run_figures(result_of(perfect(scenario)).summary)
    times = [name for name in figures if name.endswith("_s") and not name.endswith("_per_s")]
    for metric in asked:
        check_choice(metric, times, "design", "limits" if design.limits else "metric")
    return asked or [next((name for name in times if name.endswith(f".{FIRST_TOKEN}")), MAKESPAN)]
