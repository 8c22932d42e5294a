"""``flowmodel tune``."""

import re
from pathlib import Path
from typing import Annotated

import typer

from flowmodel.cli.common import (
    AsJson,
    Report,
    Settings,
    finish,
    option,
    read_scenario,
    reporter,
)
from flowmodel.cli.progress import working
from flowmodel.errors import ScenarioError


def command(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A scenario file.")] = None,
    settings: Settings = None,
    speed: Annotated[
        str | None, option("RATE", "Without a file, the ports' speed; 400Gbps by default.")
    ] = None,
    delay: Annotated[str | None, option("TIME", "Without a file, each link's delay; 1us by default.")] = None,
    fan_in: Annotated[str | None, option("N", "The incasts to tune for, such as 16, 4,32 or 2-64.")] = None,
    allowance: Annotated[
        float | None, option("SHARE", "The throughput to give up at most; 0.02 by default.")
    ] = None,
    queue: Annotated[str | None, option("SIZE", "A goal for the 99th-percentile queue.")] = None,
    throughput: Annotated[float | None, option("SHARE", "A goal for throughput, such as 0.95.")] = None,
    duration: Annotated[str | None, option("TIME", "How long each incast lasts; 10ms by default.")] = None,
    effort: Annotated[int | None, option("N", "The settings to try; 60 by default.")] = None,
    config_db: Annotated[
        Path | None, option("FILE", "A switch's config_db.json, for the names of its ports.")
    ] = None,
    out: Annotated[
        Path | None, option("DIR", "Write tuning.json and each tier's SONiC configuration.")
    ] = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Search ECN thresholds and DCQCN's timers for high throughput, short queues and no pauses."""
    from flowmodel.results.output.files import check_targets
    from flowmodel.scenario.overrides import parse_settings
    from flowmodel.studies.tuning.tune import SUMMARY_FILE, one_switch, tune

    if file is None:
        scenario, speed, delay = (
            one_switch(speed, delay).with_values(parse_settings(settings or ())),
            None,
            None,
        )
    else:
        scenario = read_scenario(file, settings)
    options = {"allowance": allowance, "queue": queue, "throughput": throughput, "duration": duration}
    options |= {"effort": effort, "config_db": str(config_db) if config_db else None}
    given = {key: value for key, value in options.items() if value is not None}
    counts = () if fan_in is None else _fan_ins(fan_in)
    check_targets([out / SUMMARY_FILE] if out else [], scenario.files())
    write_report = reporter(report, scenario, speed=speed, delay=delay, fan_in=fan_in, **options)
    with working("Tuning") as progress:
        tuning = tune(scenario, speed=speed, delay=delay, progress=progress, fan_in=counts, **given)
    if out:
        tuning.write(out)
    finish(tuning, as_json)
    write_report(tuning)


def _fan_ins(text: str) -> tuple[int, ...]:
    """A range stands for its ends and its geometric middle.

    >>> _fan_ins("2-128"), _fan_ins("4, 32")
    ((2, 16, 128), (4, 32))
    """
    if ends := re.fullmatch(r"\s*(\d{1,9})\s*(?:-|\.\.)\s*(\d{1,9})\s*", text):
        low, high = int(ends[1]), int(ends[2])
        return low, round((low * high) ** 0.5), high
    if not re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*){0,15}", text):
        raise ScenarioError(
            f"{text!r} will not do. Give a count, a list or a range: 16, 4,32 or 2-128.", "fan_in"
        )
    return tuple(map(int, text.split(",")))
