"""What a calibration holds, and its text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from flowmodel.formats.logs.log import OSU_TESTS
from flowmodel.notes import Noted
from flowmodel.results.text import Row, aligned
from flowmodel.transport.software import Software
from flowmodel.units import format_time
from flowmodel.workload.collectives.spreads import LATENCY, NETWORK_PACE, SCALE_UP_PACE

Values = dict[str, str | float]
"""Keys of ``software``, as a scenario gives them."""


class Compared(TypedDict):
    """A measured table beside the fitted and the preset times."""

    source: str
    test: str
    ranks: int
    groups: int
    median_error: float
    preset_median_error: float
    rows: list[Row]


class Calibration(Noted):
    format: int
    software: dict[str, Values]
    fitted_to: dict[str, list[str]]
    """For each library, the logs that its values were fitted to. The errors are on those same logs."""
    parameters: dict[str, Row]
    """The spreads that the logs have narrowed."""
    assumed_delay_s: float
    median_error: float
    tables: list[Compared]


def median_error(rows: Sequence[Any], modelled: str, measured: str) -> float:
    """The median relative error of one figure of some rows against another."""
    return float(np.median([abs(row[modelled] / row[measured] - 1) for row in rows]))


def _table_lines(table: Compared) -> list[str]:
    key, unit = ("bandwidth_mbs", "MB/s") if table["test"] in OSU_TESTS else ("busbw_gbs", "busbw (GB/s)")
    figures = ("measured_us", "fitted_us", f"measured_{key}", f"fitted_{key}")
    groups = f"{table['groups']:,} groups of " * (table["groups"] > 1)
    return [
        f"{table['source']}: {table['test']} on {groups}{table['ranks']:,} ranks; median error "
        f"{table['median_error']:.1%} (preset: {table['preset_median_error']:.1%})",
        f"{'':12}{'time (us)':^24}{unit:^24}".rstrip(),
        f"{'size (B)':>12}" + f"{'measured':>12}{'fitted':>12}" * 2 + f"{'error':>9}",
        *(
            f"{row['size_bytes']:12}"
            + "".join(f"{row[figure]:12.2f}" for figure in figures)
            + f"{row['fitted_us'] / row['measured_us'] - 1:+9.1%}"
            for row in table["rows"]
        ),
        "",
    ]


def calibration_text(result: Calibration) -> str:
    lines = [line for table in result["tables"] for line in _table_lines(table)]
    for library, values in result["software"].items():
        preset = Software.model_validate({"kind": library, "model": values.get("model", "ramp")}).resolved(
            True
        )
        lines.append(f"Fitted for {library} (the preset keeps whatever the logs say nothing about):")
        lines += [
            f"  {name:22}{value!s:>10}   preset {getattr(preset, name)}"
            for name, value in values.items()
            if name not in ("fitted_at", "model")
        ]
    usual = {each.name: math.expm1(each.width) for each in (LATENCY, NETWORK_PACE, SCALE_UP_PACE)}
    lines += [
        f"The spread of the {name} is {each['spread']:.0%} (preset: {usual[name]:.0%})."
        for name, each in result["parameters"].items()
    ]
    return "\n".join([*lines, f"Median error over all sizes: {result['median_error']:.1%}"])


def steps_text(calibration: Mapping[str, Any]) -> str:
    steps = calibration["steps"]
    rows = (
        (
            *(each["source"], f"{each['gpus']:,}", each["dp"], f"{each['tokens']:,}"),
            *map(format_time, (each["measured_s"], each["preset_s"], each["fitted_s"])),
            f"{each['fitted_s'] / each['measured_s'] - 1:+.1%}",
        )
        for each in steps
    )
    after, before = (median_error(steps, key, "measured_s") for key in ("fitted_s", "preset_s"))
    errors = f"{after:.1%} (preset: {before:.1%})"
    header = ("Training step", "GPUs", "dp", "tokens", "measured", "preset", "fitted", "error")
    fitted = (
        f"  {name}: {each['value']:.3f} times the preset's time, give or take {each['spread']:.1%}"
        for name, each in calibration["parameters"].items()
        if each["subjects"]
    )
    return "\n".join(
        [*aligned(header, rows), "", "Fitted for training:", *fitted, f"Median error of the steps: {errors}"]
    )
