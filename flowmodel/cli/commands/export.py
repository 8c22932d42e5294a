"""``flowmodel export``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from flowmodel.cli.common import AsJson, Settings, option, read_scenario, show
from flowmodel.cli.progress import working
from flowmodel.errors import ScenarioError
from flowmodel.notes import Notes, notes_in


def command(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A scenario file, or the folder of a sweep.", show_default=False),
    ],
    to: Annotated[str, option("NAME", "htsim, ns3 or simai.", show_default=False)],
    out: Annotated[Path, option("DIR", "The folder to write.", show_default=False)],
    best: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many points of a sweep; 1 by default.")
    ] = None,
    by: Annotated[
        str | None, option("COLUMN", "What is lowest in the best; the sweep's own ranking by default.")
    ] = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Write the topology, traffic and settings for a packet simulator."""
    from flowmodel.scenario.overrides import parse_settings
    from flowmodel.studies.export import export, export_ranked, export_text

    if not file.is_dir():
        if best or by:
            raise ScenarioError(
                f"--best and --by choose among the points of a sweep, but {file} is not its folder."
            )
        scenario = read_scenario(file, settings)
        with working() as progress:
            summary = export(scenario, to, out, progress)
        return show(summary, export_text(summary), as_json)

    from flowmodel.studies.sweeps.sweep import best_scenarios

    points = [
        point.with_values(parse_settings(settings or ())) for point in best_scenarios(file, best or 1, by)
    ]
    with working() as progress:
        summaries = export_ranked(points, to, out, progress)
    warnings = [
        note.but(text=f"{each['folder']}: {note}") for each in summaries for note in notes_in(each).warnings
    ]
    data: Any = {"points": summaries}
    return show(data, "\n\n".join(map(export_text, summaries)), as_json, Notes(warnings=warnings))
