"""The search for a design, from a scenario to its recommendation."""

import math
from pathlib import Path

from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import ScenarioError
from flowmodel.results.output.files import check_targets
from flowmodel.scenario.design import Design
from flowmodel.scenario.model import Scenario
from flowmodel.studies.design.confidence import price_flips
from flowmodel.studies.design.decide import Search
from flowmodel.studies.design.result import Designs, designs_of
from flowmodel.studies.design.runs import Runs
from flowmodel.studies.design.space import Space
from flowmodel.studies.design.trials import Candidate
from flowmodel.studies.service.sizing import size_service
from flowmodel.studies.sweeps.runner import open_runner


def design(
    scenario: Scenario,
    *,
    out: str | Path | None = None,
    prune: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Designs:
    """Search the fabrics that the scenario's ``design`` key describes, for its cases and its goal.

    Without ``prune``, every candidate is run. The other options are those of ``sweep``.
    """
    progress = progress or no_progress
    if out is not None:
        check_targets([Path(out, name) for name in Designs.outputs], scenario.files())
    with open_runner(out, workers, scheduler) as runner, scenario.locating():
        sizing = size_service(scenario, progress) if scenario.design and scenario.design.service else None
        sized = sizing.scenario if sizing else scenario
        spec = sized.design or Design()
        space = Space(sized, spec, prune)
        everything = space.candidates()
        priced = _priced(everything, space)
        runner.folder.begin(next(iter(Designs.outputs)), name=scenario.name)
        runs = Runs(priced, spec, runner, prune)
        search = Search(priced, runs, progress)
        winner, before = search.decide(), None
        while before != (
            winner,
            runs.trust,
            runs.estimates,
        ):  # the runs that follow may teach the search something
            before = winner, runs.trust, runs.estimates
            flips = price_flips(search, winner)
            stressed = [
                space.trial(winner, case)
                for case in space.checks
                if winner.hardware.inner_cables or not case.fails_cables
            ]
            for trial in stressed:
                runs.settle(trial, True, stressed)
            winner = search.decide()
        found = designs_of(
            scenario, space, everything, search, winner, flips, stressed, sizing.summary if sizing else None
        )
        if out is not None:
            found.write(out)
    return found


def _priced(candidates: list[Candidate], space: Space) -> list[Candidate]:
    if not candidates:
        raise ScenarioError(f"no fabric can be built. {' '.join(space.market.warnings)}", "design")
    priced = [one for one in candidates if one.usd < math.inf]
    if not priced:
        first = candidates[0].hardware.bill.warnings[0]
        raise ScenarioError(f"no design has a price. For the first: {first}", "cost")
    return priced
