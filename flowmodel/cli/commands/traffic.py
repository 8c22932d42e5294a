"""``flowmodel traffic``."""

from pathlib import Path
from typing import Annotated

import typer

from flowmodel.cli.common import AsJson, File, Format, Settings, finish, option, read_scenario, writer
from flowmodel.cli.progress import working


def command(
    file: File,
    counters: Annotated[
        Path, typer.Argument(metavar="COUNTERS", help="A CSV of time,switch,port,tx_bytes,rx_bytes.")
    ],
    settings: Settings = None,
    period: Annotated[
        str, option("NAME", "The busiest interval between polls, or the mean of all.")
    ] = "busiest",
    out: Annotated[
        Path | None, option("DIR", "Write matrix.csv, for a scenario, and the fit of each link.")
    ] = None,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Estimate a traffic matrix from port counters, and say how well it explains them."""
    from flowmodel.studies.load.traffic import Traffic, traffic

    scenario = read_scenario(file, settings, workload=[])
    write = writer(out, format, Traffic.outputs, [counters, *scenario.files()])
    with working("Estimating"):
        found = traffic(scenario, counters, period=period)
    write(found)
    finish(found, as_json)
