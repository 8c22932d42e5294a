"""``flowmodel failures``."""

from pathlib import Path
from typing import Annotated

from flowmodel.cli.common import AsJson, File, Format, Settings, finish, option, read_scenario, writer
from flowmodel.cli.progress import working


def command(
    file: File,
    settings: Settings = None,
    samples: Annotated[int, option("N", "How often to draw the random failures.")] = 100,
    cables: Annotated[
        float | None, option("FRACTION", "Fail this part of the cables between switches.")
    ] = None,
    switches: Annotated[
        float | None, option("FRACTION", "Fail this part of the switches without endpoints.")
    ] = None,
    metric: Annotated[
        str | None, option("NAME", "makespan, latency (the default for a service) or throughput.")
    ] = None,
    singles: Annotated[int | None, option("N", "Fail the N busiest cables and switches in turn.")] = None,
    out: Annotated[Path | None, option("DIR", "Write failures.json and samples.csv.")] = None,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """What random failures cost, the worst single cable and switch, and whether to drain a slow link."""
    from flowmodel.studies.failures.result import FailureStudy
    from flowmodel.studies.failures.study import failures

    scenario = read_scenario(file, settings)
    write = writer(out, format, FailureStudy.outputs, scenario.files())
    with working("Failing parts") as progress:
        study = failures(
            scenario,
            samples=samples,
            cables=cables,
            switches=switches,
            metric=metric,
            singles=singles,
            progress=progress,
        )
    write(study)
    finish(study, as_json)
