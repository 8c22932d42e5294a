"""``flowmodel cabling``."""

from pathlib import Path
from typing import Annotated

import typer

from flowmodel.cli.common import AsJson, File, Format, Settings, finish, option, read_scenario, writer


def command(
    file: File,
    plan: Annotated[
        Path, typer.Argument(metavar="PLAN", help="The cables.csv of 'flowmodel cost', or any link list.")
    ],
    settings: Settings = None,
    out: Annotated[Path | None, option("DIR", "Write cabling.json and faults.csv.")] = None,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Compare a fabric with its cable plan: missing, crossed, slow and extra cables."""
    from flowmodel.studies.cabling.check import CablingCheck, check_cabling

    scenario = read_scenario(file, settings)
    write = writer(out, format, CablingCheck.outputs, [plan, *scenario.files()])
    found = check_cabling(scenario, plan)
    write(found)
    finish(found, as_json)
