"""``flowmodel calibrate``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from flowmodel.cli.common import AsJson, Settings, option, read_scenario, show
from flowmodel.cli.progress import working
from flowmodel.errors import ScenarioError
from flowmodel.notes import Note, Notes, noted, notes_in


def command(
    logs: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOG...",
            help="Output of nccl-tests, OSU, Megatron-LM or NeMo, or a CSV of training steps.",
        ),
    ],
    scenario_file: Annotated[
        Path | None,
        option(
            "FILE",
            "The cluster and any training job that ran. For benchmarks it can be guessed.",
            "--scenario",
        ),
    ] = None,
    out: Annotated[Path | None, option("FILE", "Write the fit, for 'software: {path: FILE}'.")] = None,
    test: Annotated[str | None, option("NAME", "The collective, if a log does not say.")] = None,
    ranks: Annotated[
        int | None, typer.Option(min=1, help="The ranks, if a log does not list them all.")
    ] = None,
    algorithm: Annotated[str, option("NAME", "The algorithm, if the runs forced one.")] = "auto",
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Fit the model to benchmark logs and training steps, and show measured against fitted."""
    from flowmodel.formats.logs.steps import holds_steps
    from flowmodel.results.output.files import check_targets, write_files
    from flowmodel.scenario.overrides import parse_settings
    from flowmodel.scenario.pipeline import fabric_of
    from flowmodel.studies.calibration.benchmarks import calibrate, read_logs
    from flowmodel.studies.calibration.cluster import guessed_cluster
    from flowmodel.studies.calibration.doubts import implausible
    from flowmodel.studies.calibration.result import calibration_text, steps_text
    from flowmodel.studies.calibration.steps import read_all_steps, with_steps

    given = read_scenario(scenario_file, settings) if scenario_file else None
    of_steps = [path for path in logs if holds_steps(path)]
    benchmarks = [path for path in logs if path not in of_steps]
    if of_steps and not given:
        raise ScenarioError(
            "training steps do not describe their job or its cluster. Give --scenario FILE.",
            place=str(of_steps[0]),
        )
    if not benchmarks and (test or algorithm != "auto"):
        raise ScenarioError(
            "--test and --algorithm are for benchmark logs, and these are training steps. Leave them out."
        )
    if benchmarks and ranks == 1:
        raise ScenarioError("a benchmark needs 2 ranks or more, but --ranks is 1.")
    steps, warnings = read_all_steps(of_steps, ranks)
    tables, more = (
        read_logs(benchmarks, test, ranks, fabric_of(given).n_ranks if given else None)
        if benchmarks
        else ([], [])
    )
    scenario = given or guessed_cluster(tables, parse_settings(settings or ()))
    # The scenario may already name an earlier fit, which this one may replace.
    inputs = [*logs, *(path for path in scenario.files() if path != scenario.software.path)]
    check_targets([out] if out else [], inputs)
    with working():
        result: Any = calibrate(tables, scenario, algorithm) if tables else None
        parts = [calibration_text(result)] if tables else []
        if steps:
            result = with_steps(result, steps, scenario)
            parts.append(steps_text(result))
    guess = Note("nics-guessed", "Logs do not name their NICs, so they are a guess unless --set gave them.")
    result |= noted(notes_in(result), Notes([] if given else [guess], warnings + more))
    if out and not (given or settings) and (doubts := implausible(result["software"])):
        raise ScenarioError(f"the hardware was guessed, and no fit is written for a poor guess. {doubts[0]}")
    text = "\n\n".join(parts)
    if out:
        write_files({out: result}, inputs)
        text += f"\nTo use it, add to a scenario: software: {{path: {out}}}"
    else:
        text += "\nWrite it with --out FILE, for a scenario's 'software: {path: FILE}'."
    show(result, text, as_json)
