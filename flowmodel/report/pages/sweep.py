"""The report of a sweep."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from flowmodel.errors import ScenarioError
from flowmodel.report import sweeps
from flowmodel.report.choices import CAPTION, GOOD_ENOUGH, Choices, cost_against_time, height, sweep_choices
from flowmodel.report.page import Block, Card, Figured, Page, Section, figured, plot, sortable
from flowmodel.report.pages.parts import costs_of_run, floor_section, parts_section
from flowmodel.report.pages.ranges import span
from flowmodel.report.pages.run import run_sections
from flowmodel.results.ranges.time_range import TimeRange, compare, mean_range
from flowmodel.results.text import Row, dollars, in_unit, json_rows, kilowatts
from flowmodel.scenario.design import Design
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import run
from flowmodel.studies.sweeps.grid import read_grid
from flowmodel.studies.sweeps.ranking import NAMES, Ranking, range_cell, rank, seed_ranges, verdict
from flowmodel.studies.sweeps.table import numeric_twin, over_seeds, spread, sweep_notes, swept_keys
from flowmodel.units import format_time

MOST_PLOTS = 4


def sweep_page(points: pd.DataFrame, scenario: Scenario, metrics: Sequence[str]) -> Page:
    """The sections on one run are those of the cheapest combination that is good enough, with its first seed."""
    ranking, keys = rank(points), [key for key in swept_keys(points) if key != "seed"]
    points, rows, metric = ranking.points, ranking.rows, ranking.metrics[0]
    if points["error"].notna().all():
        raise ScenarioError(
            f"every point failed, so there is nothing to report. The first: {points['error'].iloc[0]}"
        )
    if not ranking.tied:
        raise ScenarioError("no point can serve its requests, so there is nothing to report. Lower 'rate'.")
    choices, goal = _choices(ranking, scenario)
    fastest = min(choices.each, key=lambda one: one.time)
    best, behind = choices.chosen or fastest, _behind(ranking, fastest.row)
    number = int(points.index[(over_seeds(points).ngroup() == best.row) & points["error"].isna()][0])
    result, row = run(_point(points, scenario, number)), json_rows(rows.loc[[best.row]])[0]
    errors, costs = points["error"].dropna(), costs_of_run(result)
    which = "the cheapest that is good enough" if choices.chosen and choices.costs_differ else "the fastest"
    cause = row["range_cause"]
    cards = [
        Card("Network cost", dollars(best.cost_usd), f"of {which}"),
        Card(
            choices.label,
            format_time(best.time),
            f"{span(best.low, best.high)}, from {cause}" if cause else "exact",
        ),
        Card("Network power", kilowatts(row["power_w"])),
        Card("Good enough", f"{sum(one.is_good_enough for one in choices.each):,} of {len(rows):,}", goal),
        Card("Points", f"{len(points):,}", f"{errors.size:,} failed" if errors.size else "none failed"),
    ]
    answer, *reasons = _sentences(ranking, choices, goal, keys, behind)
    about = f"From here on, {which}: {best.name}, with seed {result.scenario.seed}."
    said = sweep_notes(points)
    more = {name: spread(points, name)[f"mean_{name}"] for name in metrics}
    limit = f"{'At that point' if keys else 'With the first seed'}: {result.summary['limit']}"
    caption = f"{CAPTION} A point is good enough if it is {goal}."
    picture = plot(partial(cost_against_time, choices), caption, height(choices))
    return Page(
        "sweep",
        scenario.name,
        answer,
        [*reasons, *_effects(rows, keys), *[limit] * ("service" not in result.summary)],
        cards,
        [
            Section(
                "Cost against time", [*[picture] * bool(keys), _table(ranking, choices, behind, keys, more)]
            ),
            Section("Sweep", list(_plots(points, keys, metric, [*ranking.metrics[1:], *metrics]))),
            floor_section(costs, about),
            *run_sections(result),
            parts_section(costs),
        ],
        said["warnings"],
        said["assumptions"],
        scenario,
    )


def _choices(ranking: Ranking, scenario: Scenario) -> tuple[Choices, str]:
    """The scenario's goal for a design, if it has one, also says what is good enough here."""
    design, metric = scenario.design or Design(), ranking.metrics[0]
    limits = [limit for name, limit in design.limits.items() if name.rpartition(".")[2] == metric]
    if limits:
        return sweep_choices(ranking, limit=float(min(limits))), f"within {format_time(min(limits))}"
    within = GOOD_ENOUGH if design.within is None else design.within
    return sweep_choices(ranking, within), f"within {100 * within:g}% of the fastest, or tied with it"


def _behind(ranking: Ranking, fastest: int) -> dict[int, tuple[float, float, float]]:
    """The share by which each combination is slower than the fastest, and the ends of that share's range."""
    ran = ranking.rows.index[ranking.rows["mean"].notna()]
    times = {
        row: mean_range(seeds) for row, seeds in seed_ranges(ranking.points, ranking.metrics[0], ran).items()
    }
    least = times[fastest].time_s

    def share(time: TimeRange) -> tuple[float, float, float]:
        # Scaled to the same time, what moves both in proportion cancels, as it does in their ratio.
        ratio = time.time_s / least
        low, high = compare(times[fastest].times(ratio), time).range_s
        return ratio - 1, ratio - 1 + low / least, ratio - 1 + high / least

    return {row: share(time) if least else (0.0, 0.0, 0.0) for row, time in times.items()}


def _percent(share: float) -> str:
    return f"{share:+z,.1%}"


def _ends(low: float, high: float) -> str:
    return f"{_percent(low)} to {_percent(high)}" * (_percent(low) != _percent(high))


def _sentences(
    ranking: Ranking,
    choices: Choices,
    goal: str,
    keys: list[str],
    behind: dict[int, tuple[float, float, float]],
) -> list[str]:
    """The answer, and then how it stands to the fastest."""
    best, leader = choices.chosen, next(one for one in choices.each if one.row == ranking.tied[0])
    if best is None:
        return [f"No point is {goal}.", verdict(ranking, keys)]
    if best is leader or best.cost_usd is None or leader.cost_usd is None:
        said = re.split(r"(?<=\.) (?=It beats )", verdict(ranking, keys))
        return [*said, *[f"No cheaper point is {goal}."] * choices.costs_differ]
    share, ends = behind[best.row][0], _ends(*behind[best.row][1:])
    return [
        f"The cheapest that is good enough is {best.name}, at {dollars(best.cost_usd)} and {format_time(best.time)}.",
        f"It costs {dollars(leader.cost_usd - best.cost_usd)} less than the fastest, and takes {share:.1%} longer"
        + f" ({ends})" * bool(ends)
        + ".",
        verdict(ranking, keys),
    ]


def _point(points: pd.DataFrame, scenario: Scenario, number: int) -> Scenario:
    grid = read_grid(scenario, scenario.sweep)
    if grid.size != len(points) or {key for axis in grid.axes for key in axis.columns} != set(
        swept_keys(points)
    ):
        raise ScenarioError(
            "the table is not the whole of this scenario's sweep. If it came from sweep(scenario, over), "
            "give scenario.with_values({'sweep': over})."
        )
    values = next(values for place, values in grid.points() if place == number)
    return scenario.with_values({"sweep": {}}).with_values(values)


def _effects(rows: pd.DataFrame, keys: list[str]) -> list[str]:
    """How far each key moves the time while the others stay put. Keys that only move together are left out."""
    ratios = {}
    for key in keys:
        others = [other for other in keys if other != key]
        times = rows.groupby(others or (lambda _: 0), dropna=False)["mean"].agg(["min", "max", "count"])
        if (varied := times[(times["count"] > 1) & (times["min"] > 0)]).size:
            ratios[key] = (varied["max"] / varied["min"]).max()
    effects = [
        f"{key} changes the time by up to {ratio:.3g}×" if ratio > 1.005 else f"{key} makes no difference"
        for key, ratio in sorted(ratios.items(), key=lambda item: -item[1])
    ]
    return [f"With all else equal, {'; '.join(effects)}."] * bool(effects)


def _plots(points: pd.DataFrame, keys: list[str], judge: str, metrics: Sequence[str]) -> Iterator[Block]:
    """Lines against the first key and a heat map, if there are two; else lines against each."""
    varied = [key for key in keys if points[key].nunique(dropna=False) > 1]
    seeds = " The mean over seeds, with the range from least to most." * ("seed" in points and bool(varied))
    crossed = len(varied) == 2 and len(points[varied].drop_duplicates()) > points[varied[0]].nunique()
    across = varied[: 1 if len(varied) == 2 else MOST_PLOTS] or swept_keys(points)[:1]
    pairs = [(key, judge) for key in across] + [(across[0], name) for name in metrics]
    for key, metric in pairs:
        if points[metric].notna().any():
            yield plot(partial(sweeps.sweep, points, key, metric), f"{metric} against {key}.{seeds}", 3.8)
    if crossed:
        draw = partial(sweeps.heat_map, points, varied[0], varied[1], judge)
        yield plot(draw, f"The mean {NAMES[judge]} of each combination.", 3.4)


def _table(
    ranking: Ranking,
    choices: Choices,
    behind: dict[int, tuple[float, float, float]],
    keys: list[str],
    more: dict[str, pd.Series],
) -> Block:
    """The good enough come first, so that none of them is left out of a long table."""
    rows, numbers = ranking.rows, choices.numbers
    timed = {one.row: one for one in choices.best_first}
    order = [*timed, *(at for at in rows.index if at not in timed)]

    def cells(at: int, row: Row) -> Iterator[object]:
        one = timed.get(at)
        yield figured(numbers.get(at), "{:.0f}".format)
        for key in keys:
            number = row[numeric_twin(rows, key)]
            yield Figured(str(row[key]), float(number) if isinstance(number, int | float) else None)
        yield choices.verdict(one) if one else "failed" if row["failed"] else "overloaded"
        yield figured(row["cost_usd"], dollars)
        yield figured(row["mean"], format_time, range_cell(row))
        yield figured(behind[at][0], _percent, _ends(*behind[at][1:])) if one else Figured("", None)
        yield from (figured(row[end] if row["seeds"] > 1 else None, format_time) for end in ("min", "max"))
        yield from (figured(row[name], format_time) for name in ranking.metrics[1:])
        yield figured(row["power_w"], kilowatts)
        yield from (figured(means[at], partial(in_unit, name)) for name, means in more.items())

    first, *others = (NAMES[metric].capitalize() for metric in ranking.metrics)
    header = (
        *("#", *keys, "Verdict", "Network cost", first, "Over the fastest"),
        *("Best seed", "Worst seed", *others, "Power", *more),
    )
    caption = "Click a heading to sort. What two points share cancels, so their ratio has a range of its own."
    body = (list(cells(at, row)) for at, row in zip(order, json_rows(rows.loc[order]), strict=True))
    return sortable(header, body, caption, left=len(keys) + 2, marked=[0] * bool(choices.chosen))
