"""``sweep``, and the way back from its folder to scenarios."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from flowmodel.errors import ScenarioError, check_choice
from flowmodel.results.output.files import check_targets, write_files
from flowmodel.scenario.model import Scenario
from flowmodel.studies.sweeps.folder import MANIFEST, Folder
from flowmodel.studies.sweeps.grid import read_grid
from flowmodel.studies.sweeps.ranking import rank
from flowmodel.studies.sweeps.runner import open_runner
from flowmodel.studies.sweeps.table import over_seeds, spread, tabulate

RESULTS, SPREAD = "results.csv", "spread.csv"


def sweep(
    scenario: Scenario,
    over: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[float], None] | None = None,
) -> pd.DataFrame:
    """Run every point of ``over``, or of the scenario's own ``sweep``, and give a row for each.

    Points are stored in the folder ``out`` as they end, and a later call goes on from there. They run on
    ``workers`` processes (one per core by default; 0 for this process) or on the Dask cluster at ``scheduler``.
    ``progress`` is called with the part that is done. The table's ``attrs`` hold the ``assumptions``, the
    ``warnings``, their ``notes``, and how many points ``ran`` and were ``reused``.
    """
    grid = read_grid(scenario, scenario.sweep if over is None else over)
    base = scenario.with_values({"sweep": {}})
    targets = [Path(out, name) for name in (RESULTS, SPREAD)] if out is not None else []
    swept_files = (path for axis in grid.axes for path in _swept_files(base, axis.choices))
    check_targets(targets, [*scenario.files(), *(swept_files if any(map(Path.exists, targets)) else ())])
    numbers: list[int] = []
    refused: dict[int, str] = {}
    done = count(1)

    def tick() -> None:
        if progress:
            progress(next(done) / grid.size)

    def scenarios() -> Iterator[Scenario]:
        for number, values in grid.points():
            try:
                point = base.with_values(values)
            except ScenarioError as error:
                error.place = ""
                refused[number] = str(error)
                tick()
            else:
                numbers.append(number)
                yield point

    with open_runner(out, workers, scheduler) as runner:
        runner.folder.begin(RESULTS, name=scenario.name, points=grid.size)
        keys = dict(zip(numbers, runner.run(scenarios(), grid.size, tick), strict=True))
        table = tabulate(
            grid,
            (runner.folder.read(keys[n]) if n in keys else {"error": refused[n]} for n in range(grid.size)),
        )
        table.attrs |= {"name": scenario.name, "ran": runner.ran, "reused": runner.reused}
        if out is not None:
            write_files(
                {Path(out, RESULTS): table} | ({Path(out, SPREAD): spread(table)} if "seed" in table else {})
            )
    return table


def _swept_files(base: Scenario, choices: Any) -> Iterator[Path]:
    for choice in choices:
        if any(name in str(choice) for name in (RESULTS, SPREAD)):
            try:
                yield from base.with_values(choice).files()
            except ScenarioError:
                continue


def best_scenarios(folder: str | Path, count: int = 1, metric: str | None = None) -> list[Scenario]:
    """The scenarios of a finished sweep's ``count`` points with the lowest ``metric``, best first.

    Points that differ only in their seed count as one, ranked by their mean, and the first seed stands for them.
    Without a ``metric`` the order is the sweep's own, in which the cheapest of those that tie leads.
    """
    folder = Path(folder)
    if not ((folder / MANIFEST).is_file() and (folder / RESULTS).is_file()):
        raise ScenarioError(
            f"{folder} holds no finished sweep. Make one with: flowmodel sweep FILE --out {folder}"
        )
    stored = Folder(folder)
    stored.index()
    table = pd.read_csv(folder / RESULTS, dtype={"point": str}, keep_default_na=False, na_values=[""])
    if metric is None:
        ranking, firsts = rank(table), over_seeds(table)["point"].first().to_numpy()
        if served := [row for row in ranking.order if pd.notna(ranking.rows["mean"][row])]:
            return [stored.scenario(key) for key in firsts[served[:count]]]
        raise ScenarioError(
            f"no point in {folder / RESULTS} has a {ranking.metrics[0]}. See its 'error' column."
        )
    check_choice(metric, list(table.select_dtypes("number")), "metric")
    ranked = over_seeds(table).agg(value=(metric, "mean"), point=("point", "first")).dropna()
    if ranked.empty:
        raise ScenarioError(f"no point in {folder / RESULTS} has a {metric}. See its 'error' column.")
    return [stored.scenario(key) for key in ranked.sort_values("value", kind="stable")["point"][:count]]
