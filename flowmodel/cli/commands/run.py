"""``flowmodel run``."""

import sys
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
from flowmodel.errors import ScenarioError


def command(
    file: File,
    settings: Settings = None,
    engine: Annotated[
        str | None, option("NAME", "auto, flow, ode or packet; by default the scenario's.")
    ] = None,
    out: Annotated[Path | None, option("DIR", "Write summary.json and the tables.")] = None,
    format: Format = None,
    report: Report = None,
    trace: Annotated[Path | None, option("FILE.json", "Write the timeline for Perfetto.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a scenario and print a summary."""
    from flowmodel.items.jobs import has_queue
    from flowmodel.jobs.result import JobsResult
    from flowmodel.report.targets import TRACE, check_target
    from flowmodel.results.result import SERIES, Result
    from flowmodel.scenario.pipeline import run

    scenario = read_scenario(file, settings, engine=engine)
    series = SERIES if scenario.engine != "flow" else {}
    outputs = JobsResult.outputs if has_queue(scenario.workload) else Result.outputs | series
    write = writer(out, format, outputs, scenario.files())
    write_report = reporter(report, scenario)
    if trace:
        check_target(trace, TRACE, scenario.files())
        if out and trace.resolve() == (out / "summary.json").resolve():
            raise ScenarioError(f"--out writes {trace} too. Give the trace another name.")
    with working() as progress:
        result = run(scenario, progress)
        write(result)
    finish(result, as_json)
    write_report(result)
    if trace:
        from flowmodel.report.perfetto import write_trace

        print(*write_trace(result, trace), f"The trace is in {trace}.", sep="\n", file=sys.stderr)
