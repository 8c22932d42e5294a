"""``flowmodel crosscheck``."""

from pathlib import Path
from typing import Annotated

from flowmodel.cli.common import (
    AsJson,
    File,
    Format,
    Report,
    Settings,
    finish,
    option,
    read_scenario,
    reporter,
    writer,
)
from flowmodel.cli.progress import working


def command(
    file: File,
    settings: Settings = None,
    packets: Annotated[
        int | None, option("N", "Check only a piece of a run of more packets; 2000000 by default.")
    ] = None,
    out: Annotated[Path | None, option("DIR", "Write crosscheck.json and completion.csv.")] = None,
    format: Format = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Run every engine, and report each one's error against packets."""
    from flowmodel.studies.crosscheck.compare import PACKETS, Crosscheck, crosscheck

    scenario = read_scenario(file, settings)
    write = writer(out, format, Crosscheck.outputs, scenario.files())
    write_report = reporter(report, scenario, packets=packets)
    with working("Comparing") as progress:
        found = crosscheck(scenario, packets=PACKETS if packets is None else packets, progress=progress)
    write(found)
    finish(found, as_json)
    write_report(found)
