"""The arguments that commands share, and how they print."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowmodel.cli.progress import collect_garbage
from flowmodel.errors import ScenarioError, check_choice
from flowmodel.notes import Noted, Notes, noted, notes_in

if TYPE_CHECKING:
    from flowmodel.scenario.model import Scenario


def option(metavar: str, text: str, *names: str, **rules: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **rules)


File = Annotated[Path, typer.Argument(metavar="FILE", help="A scenario file.", show_default=False)]
Settings = Annotated[
    list[str] | None, option("KEY=VALUE", "Set a key over the file, such as fabric.k=8. Repeatable.", "--set")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Format = Annotated[str | None, option("NAME", "The tables of --out as csv, the default, or as parquet.")]
Report = Annotated[Path | None, option("FILE.html", "Write a self-contained HTML page.", "--report")]


def read_scenario(file: Path, settings: list[str] | None, **values: Any) -> Scenario:
    """The scenario with ``--set`` applied, and then those of ``values`` that are not None."""
    from flowmodel.scenario.loading import load
    from flowmodel.scenario.overrides import parse_settings

    given = {key: value for key, value in values.items() if value is not None}
    scenario = load(file, parse_settings(settings or ()) | given)
    collect_garbage()
    return scenario


def reporter(path: Path | None, scenario: Scenario, **options: Any) -> Callable[..., None]:
    """Refuse a bad ``--report`` now, and give the function that writes it once there is a result.

    ``options`` are those of the command that change its answer, by name; None where they were not given.
    """
    from flowmodel.report.targets import PAGE, check_target

    if path is None:
        return lambda found, **keys: None
    check_target(path, PAGE, scenario.files())
    words = [
        f"--{name.replace('_', '-')}" + f" {shlex.quote(str(value))}" * (value is not True)
        for name, value in options.items()
        if value is not None
    ]

    def write(found: Any, **keys: Any) -> None:
        from flowmodel.report.write import write_report

        write_report(found, path, scenario, options=words, **keys)
        print(f"The report is in {path}.", file=sys.stderr)

    return write


def writer(
    folder: Path | None, format: str | None, outputs: Collection[str], inputs: Collection[Path]
) -> Callable[[Any], None]:
    """Refuse a bad ``--out`` or ``--format`` now, and give the function that writes the files of an answer."""
    from flowmodel.results.output.files import check_targets
    from flowmodel.results.output.table_files import FORMATS, output_paths

    chosen = "csv" if format is None else format
    check_choice(chosen, FORMATS, "--format")
    if folder is None:
        if format is not None:
            raise ScenarioError("only the tables of --out have a format. Add --out DIR.", "--format")
        return lambda found: None
    check_targets(output_paths(folder, outputs, chosen), inputs)
    return lambda found: found.write(folder, chosen)


def finish(found: Any, as_json: bool) -> None:
    """Print a study's answer."""
    show(found.summary, found.answer(), as_json)


def show(data: Noted, text: str, as_json: bool, *more: Notes) -> None:
    """Print ``data``, or ``text`` and the assumptions that matter, and warnings on standard error."""
    from flowmodel.results.output.files import to_json
    from flowmodel.results.text import assumed_lines, labelled, paragraphs

    data = data | noted(notes_in(data), *more)
    print(to_json(data) if as_json else paragraphs(text, assumed_lines(data)), flush=True)
    for line in labelled(data["warnings"], "Warning"):
        print(line, file=sys.stderr)
