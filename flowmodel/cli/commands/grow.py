"""``flowmodel grow``."""

from pathlib import Path
from typing import Annotated

from flowmodel.cli.common import AsJson, File, Format, Settings, finish, option, read_scenario, writer
from flowmodel.cli.progress import working


def command(
    file: File,
    settings: Settings = None,
    out: Annotated[
        Path | None, option("DIR", "Write growth.json, and tables of the parts, ports, cables and devices.")
    ] = None,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Show free ports, what a scenario's growth takes, and how many more servers fit."""
    from flowmodel.studies.grow import GrowthPlan, grow

    scenario = read_scenario(file, settings)
    write = writer(out, format, GrowthPlan.outputs, scenario.files())
    with working("Growing") as progress:
        plan = grow(scenario, progress)
    write(plan)
    finish(plan, as_json)
