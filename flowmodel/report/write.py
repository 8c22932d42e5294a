"""Write the report of a run or a study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from flowmodel.errors import ScenarioError
from flowmodel.report.page import Page
from flowmodel.report.pages.crosscheck import crosscheck_page
from flowmodel.report.pages.design import design_page
from flowmodel.report.pages.run import run_page
from flowmodel.report.pages.sweep import sweep_page
from flowmodel.report.pages.tune import tune_page
from flowmodel.report.targets import PAGE, check_target
from flowmodel.results.output.files import write_files
from flowmodel.results.result import Result
from flowmodel.scenario.model import Scenario
from flowmodel.studies.crosscheck.compare import Crosscheck
from flowmodel.studies.design.result import Designs
from flowmodel.studies.tuning.tune import Tuning


def write_report(
    found: Any,
    path: str | Path,
    scenario: Scenario | None = None,
    *,
    options: Sequence[str] = (),
    metrics: Sequence[str] = (),
) -> None:
    """Write one self-contained HTML page on what ``run``, ``design``, ``sweep``, ``crosscheck`` or ``tune`` found.

    The last three need the ``scenario`` that they were given. ``options`` are the words to add to the command
    that the page gives for repeating it, such as ``["--packets", "50000"]``. ``metrics`` are more columns of
    a sweep to plot and list.
    """
    path, scenario = Path(path), found.scenario if isinstance(found, Result | Designs) else scenario
    inputs = scenario.files() if scenario else []
    check_target(path, PAGE, inputs)
    write_files({path: replace(_page(found, scenario, metrics), options=list(options)).html()}, inputs)


def _page(found: Any, scenario: Scenario | None, metrics: Sequence[str]) -> Page:
    if metrics and not isinstance(found, pd.DataFrame):
        raise ScenarioError("only the report of a sweep takes 'metrics'. Leave them out.")
    if isinstance(found, Result):
        return run_page(found)
    if isinstance(found, Designs):
        return design_page(found)
    is_sweep = isinstance(found, pd.DataFrame) and {"makespan_s", "error"} <= set(found)
    if not (is_sweep or isinstance(found, Crosscheck | Tuning)):
        raise ScenarioError(
            f"there is no report of a {type(found).__name__}. Give what run, design, sweep, crosscheck or tune gave."
        )
    if scenario is None:
        raise ScenarioError("this report needs the scenario too: write_report(found, path, scenario).")
    if is_sweep:
        return sweep_page(found, scenario, metrics)
    return tune_page(found, scenario) if isinstance(found, Tuning) else crosscheck_page(found, scenario)
