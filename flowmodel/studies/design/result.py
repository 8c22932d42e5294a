"""What a search returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar

import pandas as pd

from flowmodel.notes import Note, Notes, noted, notes_in
from flowmodel.results.answer import Answer
from flowmodel.results.ranges.time_range import MAKESPAN, compare
from flowmodel.results.text import Row, dollars, json_rows, kilowatts
from flowmodel.scenario.model import Scenario
from flowmodel.studies.design.cases import failed_cables
from flowmodel.studies.design.confidence import Flip, checks, is_tie
from flowmodel.studies.design.decide import Search
from flowmodel.studies.design.hardware import PLANES
from flowmodel.studies.design.space import Space
from flowmodel.studies.design.text import DesignSummary, design_text
from flowmodel.studies.design.trials import Candidate, Trial
from flowmodel.studies.service.sizing import ServiceSummary
from flowmodel.units import format_time
from flowmodel.wording import count

CHOICES = (
    *("design", "family", "tiers", "radix", "planes", "pod", "oversubscription", "thin_at"),
    *("routing", "placement", "transport"),
)
TIMES: tuple[str, ...] = (
    "time_s",
    "time_low_s",
    "time_high_s",
    "min_time_s",
    "max_time_s",
    "over_best",
    "over_limit",
)
TIMES += ("over_low", "over_high")
MEANS = (MAKESPAN, "queues_added_s", "usd_per_million_tokens")


@dataclass(frozen=True, eq=False, repr=False)
class Designs(Answer[DesignSummary]):
    """The outcome of a search."""

    designs: pd.DataFrame
    """A row per candidate, cheapest first. ``status`` is front, dominated, screened, pruned, failed or unpriced.

    ``time_s`` is the mean of the metric in the ``case`` that binds the design."""
    winner: Scenario
    """The design that answers the goal or, if none does, the nearest."""
    outputs: ClassVar = {
        "design.json": "summary",
        "designs.csv": "designs",
        "front.csv": "front",
        "cases.csv": "cases",
        "winner.yaml": "_yaml",
    }

    @property
    def front(self) -> pd.DataFrame:
        """The rows of the Pareto front of cost, power and time."""
        return self.designs[self.designs["status"] == "front"].reset_index(drop=True)

    @property
    def cases(self) -> pd.DataFrame:
        """A row for the winner in each case."""
        rows = pd.DataFrame(self.summary["cases"])
        low, high = zip(*(ends or (None, None) for ends in rows.pop("range_s")), strict=True)
        return rows.assign(time_low_s=low, time_high_s=high)

    @property
    def _yaml(self) -> str:
        return self.winner.to_yaml()

    def __repr__(self) -> str:
        return design_text(self.summary)


def designs_of(
    scenario: Scenario,
    space: Space,
    candidates: Sequence[Candidate],
    search: Search,
    winner: Candidate,
    flips: list[Flip],
    stressed: list[Trial],
    service: ServiceSummary | None,
) -> Designs:
    """``stressed`` are the winner's trials in the cases that are only reported."""
    points, binding = search.points(), search.binding(winner)
    front = search.goal.front(points)
    table = pd.DataFrame([_row(search, one, front, winner) for one in candidates])
    table = table.astype(dict.fromkeys(("tiers", "radix", "planes", "pod"), "Int64"))
    rows = dict(zip(candidates, json_rows(table), strict=True))
    cases = [_case_row(search, trial, winner) for trial in [*winner.trials, *stressed]]
    confidence, built = checks(search, winner, flips, space.given), space.scenario(winner)
    warnings = [*_missed(search, winner), *_fragile(cases, search)]
    notes = Notes(
        [*space.assumptions, *_assumptions(scenario, space, search, table, winner)],
        [*space.market.warnings, *_left_out(candidates, search)],
    )
    summary: DesignSummary = {
        "name": scenario.name,
        "goal": _goal_text(search),
        "metric": binding.case.metric,
        "met": not search.goal.excess(points[winner]),
        "winner": rows[winner] | {"fabric": built.fabric.to_data()},
        "binding_case": binding.case.name,
        "cases": cases,
        "sure": all(check["holds"] for check in confidence),
        "confidence": confidence,
        "best_time_s": _best_time(search, binding, front),
        "ties": [row for row in rows.values() if row["tie"]],
        "given": rows[search.own] if search.own else None,
        "flips": flips,
        "front": [rows[one] for one in front],
        "candidates": len(table),
        "families": table["family"].unique().tolist(),
        "by_transport": [rows[one] for one in search.by_transport],
        "statuses": {status: int(n) for status, n in table["status"].value_counts().items()},
        "parts": [line._asdict() for line in winner.hardware.bill.lines],
        **noted(Notes(warnings=warnings), *(notes_in(trial.records[0]) for trial in winner.trials), notes),
    }
    if service:
        summary["service"] = service
    if not winner.hardware.keys:
        del summary["winner"]["fabric"]
    title = ": ".join(filter(None, [scenario.name, winner.name]))
    return Designs(summary, scenario, table, built.model_copy(update={"name": title}))


def _best_time(search: Search, trial: Trial, front: Sequence[Candidate]) -> float:
    if trial.case in search.best:
        return search.runs.time(search.best[trial.case])
    return min(search.runs.time(each) for one in front for each in one.trials if each.case is trial.case)


def _row(search: Search, one: Candidate, front: Sequence[Candidate], winner: Candidate) -> Row:
    bill, is_priced = one.hardware.bill, one.hardware.bill.usd is not None
    settled = is_priced and search.is_settled(one)
    trial = one.failed or (search.binding(one) if is_priced else one.trials[0])
    status = "front" if one in front else "dominated" if settled else "failed" if one.failed else ""
    status = status or ("screened" if any(each.quick for each in one.trials) else "pruned")
    methods = {record["figures"].get("queues_method") for record in trial.records}
    by_case = {f"{each.case.name}.time_s": search.runs.time(each) if settled else None for each in one.trials}
    return {
        **{name: one.about.get(name) for name in CHOICES},
        "layout": _layout(trial),
        "switches": ", ".join(line.part for line in bill.lines if line.kind == "switch"),
        "cost_usd": bill.usd,
        "power_w": bill.watts,
        "case": trial.case.name,
        **(_times(search, trial) if settled else dict.fromkeys(TIMES)),
        **(by_case if len(by_case) > 1 else {}),
        "max_min_time_s": fmean(trial.times(trial.quick)) if trial.quick else None,
        "bound_s": (is_priced and trial.bound * search.runs.trust) or None,
        "seeds": len(search.runs.seed_times(trial)) if settled else 0,
        **(_means(search, trial) if settled else dict.fromkeys(MEANS)),
        "queues_method": (settled and ", ".join(sorted(filter(None, methods)))) or None,
        "estimated": settled and not all(each.is_complete for each in one.trials),
        "status": status if is_priced else "unpriced",
        "meets_goal": settled and not search.goal.excess(search.point(one)),
        "winner": one is winner,
        "tie": one is not winner and settled and is_tie(search, one, winner),
        "error": trial.error or "; ".join(bill.missing) or None,
    }


def _layout(trial: Trial) -> str | None:
    return str(trial.variant.layout) if trial.variant.layout and trial.chosen is not None else None


def _times(search: Search, trial: Trial) -> Row:
    """The last two are the range of its excess over the best time, or over the limit if there is no best."""
    seeds, ratio = search.runs.seed_times(trial), search.ratio(trial)
    reference, found = search.reference(trial.case), search.runs.time_range(trial)
    times = found.time_s / reference.time_s if reference.time_s else 1.0
    figures = (
        *(search.runs.time(trial), *found.range_s, min(seeds), max(seeds)),
        None if trial.case.limit else ratio * search.slack(trial.case) - 1,
        ratio - 1 if trial.case.is_timed else None,
        *(
            times - 1 + end / (reference.time_s or 1)
            for end in compare(reference.times(times), found).range_s
        ),
    )
    return dict(zip(TIMES, figures, strict=True))


def _means(search: Search, trial: Trial) -> Row:
    """Where a trial's queues were scaled from a run, these figures are scaled with its makespan."""
    is_scaled = trial.quick and not trial.is_complete
    records, found = trial.quick if is_scaled else trial.records, {}
    for name in MEANS:
        values: list[Any] = [record["figures"].get(name) for record in records]
        found[name] = fmean(values) if values and None not in values else None
    if not is_scaled or trial.case.metric != MAKESPAN:
        return found
    fair, time, price = fmean(trial.fair), search.runs.time(trial), found["usd_per_million_tokens"]
    return dict(zip(MEANS, (time, time - fair, price and price * time / fair), strict=True))


def _case_row(search: Search, trial: Trial, winner: Candidate) -> Row:
    """A case that is only reported is held to the limit of the first, which it varies."""
    runs, required = search.runs, trial in winner.trials
    first = next(each for each in winner.trials if each.case.metric == trial.case.metric)
    case = trial.case if required else first.case
    reference, time = search.reference(case).time_s, None if trial.error else runs.time(trial)
    limit = reference * search.slack(case) if case.is_timed else None
    return {
        "case": trial.case.name,
        "metric": case.metric,
        "required": required,
        "time_s": time,
        "range_s": None if time is None else list(runs.time_range(trial).range_s),
        "best_time_s": None if case.limit else reference,
        "limit_s": limit,
        "over_best": time / reference - 1 if time and reference and not case.limit else None,
        "loss": time / runs.time(first) - 1 if time and not required else None,
        "met": time is not None and (limit is None or time <= limit * (1 + 1e-12)),
        "binds": trial is search.binding(winner),
        "layout": _layout(trial),
        "failed_cables": failed_cables(trial.hardware.inner_cables) if trial.case.fails_cables else None,
        "error": trial.error,
    }


def _missed(search: Search, winner: Candidate) -> Iterator[Note]:
    point, trial = search.point(winner), search.binding(winner)
    if excess := search.goal.excess(point):
        text = f"No design meets the goal. The nearest is over a limit by {excess:.1%}."
        time, case = search.runs.time(trial), trial.case
        if not search.goal.is_fast_enough(point):
            limit = format_time(time / point.score)
            text += (
                f" It is {winner.name}, whose {case.metric} in the case {case.name!r} is {format_time(time)}"
            )
            text += f" against a limit of {limit}."
        elif len(search.cases) > 1:
            text += f" It is {winner.name}, and the case that binds it is {case.name!r}."
        yield Note("goal-missed", f"{text} Loosen the goal, or widen the choices under 'design'.")


def _fragile(cases: list[Row], search: Search) -> Iterator[Note]:
    for row in cases:
        if not (row["required"] or row["met"]) and all(each["met"] for each in cases if each["required"]):
            what = (
                f"cannot run: {row['error']}"
                if row["error"]
                else f"loses {row['loss']:.1%}, and misses the goal."
            )
            advice = "Set 'design.stress: require' to find a design that holds there."
            yield Note(
                "fragile-winner", f"In the case {row['case']!r} the winner {what} {advice}", "design.stress"
            )


def _assumptions(
    scenario: Scenario, space: Space, search: Search, table: pd.DataFrame, winner: Candidate
) -> Iterator[Note]:
    spec, runs = space.design, search.runs
    if spec.transport is None:
        text = "Every design has the scenario's transport. 'design.transport: all' tries InfiniBand, RoCE, Ultra "
        yield Note("one-transport", text + "Ethernet and a scheduled fabric.", "design.transport")
    if any(case.fails_cables for case in (*space.cases, *space.checks)) and not winner.hardware.inner_cables:
        yield Note(
            "no-cables-to-fail",
            "The winner has no cables between switches, so none was failed.",
            "design.stress",
        )
    if spec.radix and max(spec.planes or PLANES) > 1 and scenario.format > 1:
        yield Note(
            "radix-of-a-plane",
            "'design.radix' counts ports at the speed of one plane, as 'fabric.radix' does. State 'format: 1' to "
            "count them at a NIC's full speed, as flowmodel 0.1 did.",
            "design.radix",
            about="method",
        )
    yield Note(
        "time-resolution", f"Times within {spec.resolution:.2%} of each other count as equal.", about="method"
    )
    if table["status"].isin(["pruned", "screened"]).any():
        yield Note(
            "pruning",
            "Pruning takes it that no task ends sooner than on one switch that never blocks, that on a Clos "
            "fabric hashing is no faster than even spreading, and that queues shorten no run by more than its "
            "noise. --no-prune runs every design.",
            about="method",
        )
    if runs.estimates:
        yield Note(
            "estimated-designs",
            f"Bounds alone would take more than the effort of {spec.effort}, so estimates ruled designs out too. "
            "The winner and the best times were run, with queues on the first seed at least.",
            "design.effort",
        )
    if runs.trust < 1:
        yield Note(
            "bounds-lowered",
            f"A design beat its bound, so all bounds were lowered by {1 - runs.trust:.2%}.",
            about="method",
        )


def _left_out(candidates: Sequence[Candidate], search: Search) -> Iterator[Note]:
    failed = [
        one.name + f", in the case {trial.case.name!r}" * (len(search.cases) > 1) + f": {trial.error}"
        for one in candidates
        if (trial := one.failed)
    ]
    unpriced = [
        f"{one.name}: {one.hardware.bill.warnings[0]}" for one in candidates if one.hardware.bill.usd is None
    ]
    for code, what, some in (
        ("designs-failed", "could not be run", failed),
        ("designs-unpriced", "could not be priced", unpriced),
    ):
        if some:
            yield Note(code, f"{count(len(some), 'design')} {what}, such as {some[0]}")


def _goal_text(search: Search) -> str:
    spec, first = search.runs.spec, search.cases[0]
    own = [case for case in search.cases if case.scenario is first.scenario]
    metric = f" ({first.metric})" * (first.metric != MAKESPAN)
    if not first.is_timed:
        aim = "The fastest" + metric
    elif {(case.within, case.limit) for case in search.cases} != {(case.within, case.limit) for case in own}:
        aim = "The cheapest within its limit"
    elif first.within is not None:
        aim = f"The cheapest within {100 * first.within:g}% of the best time{metric}"
    else:
        times = dict.fromkeys(f"{case.metric} within {format_time(case.limit or 0)}" for case in own)
        aim = f"The cheapest with {' and '.join(times)}"
    if (n_cases := len({(id(case.scenario), case.scatters, case.fails_cables) for case in search.cases})) > 1:
        aim += f" in {'each' if first.is_timed else 'the worst'} of {n_cases} cases"
    limits = [show(limit) for show, limit in ((dollars, spec.budget_usd), (kilowatts, spec.power_w)) if limit]
    return f"{aim} under {' and '.join(limits)}" if limits else aim
