"""``flowmodel sweep``."""

from pathlib import Path
from typing import Annotated

from flowmodel.cli.common import (
    AsJson,
    File,
    Report,
    Settings,
    option,
    read_scenario,
    reporter,
    show,
)
from flowmodel.cli.progress import working
from flowmodel.cli.spreading import Scheduler, Workers, resumable
from flowmodel.errors import ScenarioError
from flowmodel.notes import Note, Notes


def command(
    file: File,
    settings: Settings = None,
    out: Annotated[
        Path | None, option("DIR", "Where points and results.csv go; NAME.sweep for NAME.yaml.")
    ] = None,
    shown: Annotated[
        list[str] | None, option("COLUMN", "Print this column of results.csv too. Repeatable.", "--show")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Run every point of a scenario's sweep. Run it again to go on after a stop."""
    from flowmodel.studies.sweeps.summary import sweep_summary, sweep_text
    from flowmodel.studies.sweeps.sweep import RESULTS, sweep

    scenario, out = read_scenario(file, settings), out or Path(f"{file.stem}.sweep")
    write_report = reporter(report, scenario)
    with resumable(out), working("Sweeping") as progress:
        table = sweep(scenario, out=out, workers=workers, scheduler=scheduler, progress=progress)
    if table["error"].notna().all():
        raise ScenarioError(f"every point failed; see {out / RESULTS}. The first: {table['error'][0]}")
    overruled = [key for setting in settings or () if (key := setting.partition("=")[0].strip()) in table]
    idle = [
        Note("no-effect", f"{key} is swept, so --set has no effect on it. Set sweep.{key}.", key)
        for key in overruled
    ]
    text = f"{sweep_text(table, shown or ())} Results are in {out / RESULTS}."
    show(sweep_summary(table), text, as_json, Notes(warnings=idle))
    write_report(table, metrics=shown or ())
