"""``flowmodel cost``."""

from pathlib import Path
from typing import Annotated

from flowmodel.cli.common import AsJson, File, Format, Settings, finish, option, read_scenario, writer
from flowmodel.cli.progress import working


def command(
    file: File,
    settings: Settings = None,
    out: Annotated[
        Path | None, option("DIR", "Write cost.json, and tables of the parts, cables, racks and devices.")
    ] = None,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """List a fabric's parts, with their cost and power, and plan its racks and cables."""
    from flowmodel.studies.cost import Costs, cost

    scenario = read_scenario(file, settings)
    write = writer(out, format, Costs.outputs, scenario.files())
    with working("Pricing") as progress:
        costs = cost(scenario, progress)
    write(costs)
    finish(costs, as_json)
