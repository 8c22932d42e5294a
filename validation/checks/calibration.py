"""What a calibration on a small run is worth for a large one."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import flowmodel as fm
from flowmodel.formats.logs.steps import STEP_TIME, Steps
from flowmodel.studies.calibration.benchmarks import calibrate
from flowmodel.studies.calibration.steps import with_steps
from validation.checks import hardware
from validation.common import table
from validation.measured import Row
from validation.training_fit import SAME_IN_A_SERIES, measured_seconds, scenario_of, stated_rows

TITLE = "Calibration"
SAME_JOB = ("set", "release", "model", "layers", "gpu", "precision", "sequence")
LOGS = {
    "Polaris, 2 and 8 nodes to 256": ("polaris-a100-{}n-all_reduce", (2, 8), 256),
    "B200s with rings, 1, 2 and 4 nodes to 62": ("together-b200b-{}n-ring-all_reduce", (1, 2, 4), 62),
}
HEADER = ["Median error", "90th percentile", "High over low, median", "In range"]


class Predicted(NamedTuple):
    error: float
    width: float
    in_range: bool


def predicted(
    scenario: fm.Scenario, seconds: float, calibration: Mapping[str, Any] | None = None
) -> Predicted:
    """A run as a user would make it, with the calibration in a file."""
    with tempfile.TemporaryDirectory() as folder:
        if calibration:
            (path := Path(folder, "fit.json")).write_text(json.dumps(calibration))
            scenario = scenario.with_values({"software.path": str(path)})
        result = fm.run(scenario)
    low, high = result.makespan_range_s
    return Predicted(result.makespan_s / seconds - 1, high / low, low <= seconds <= high)


def cells(found: Sequence[Predicted]) -> list[str]:
    errors, widths, held = np.array(found).T
    return [
        *(f"{error:.1%}" for error in np.percentile(abs(errors), [50, 90])),
        f"{np.median(widths):.2f}×",
        f"{held.mean():.0%}",
    ]


def scaling_pairs() -> Iterator[tuple[Row, Row]]:
    """The smallest and the largest run of each job that one source measured on several numbers of GPUs."""
    series = defaultdict(list)
    for row in sorted(stated_rows(), key=lambda row: int(row["gpus"])):
        if row["trust"] != "C":
            series[tuple(row[name] for name in SAME_JOB)].append(row)
    return ((rows[0], rows[-1]) for rows in series.values() if rows[0]["gpus"] != rows[-1]["gpus"])


def anchors() -> str:
    groups: dict[str, list[tuple[Predicted, Predicted, float]]] = defaultdict(list)
    growth = []
    for small, large in scaling_pairs():
        fit = with_steps(
            None, [Steps(small["id"], {}, STEP_TIME, measured_seconds(small))], scenario_of(small)
        )
        before, after = (predicted(scenario_of(large), measured_seconds(large), each) for each in (None, fit))
        one, other = (
            measured_seconds(row) * int(row["gpus"]) / int(row["global_batch"]) for row in (small, large)
        )
        is_same = all(small[name] == large[name] for name in SAME_IN_A_SERIES.split() if name != "source")
        for name in ("The same layout" if is_same else "Another layout", "All"):
            groups[name].append((before, after, one / other - 1))
        growth.append(int(large["gpus"]) / int(small["gpus"]))
    rows = []
    for name, found in sorted(groups.items(), reverse=True):
        before, after, plain = zip(*found, strict=True)
        errors = (f"{error:.1%}" for error in np.percentile(np.abs(plain), [50, 90]))
        rows += [
            (name, len(found), "Presets", *cells(before)),
            ("", "", "Anchored", *cells(after)),
            ("", "", "No model", *errors, "", ""),
        ]
    return (
        "Each series is one model, precision and sequence that one source ran on several numbers of GPUs. "
        "`calibrate` is given the step of its smallest run, and predicts that of its largest, on a median of "
        f"{np.median(growth):.0f} and up to {max(growth):.0f} times the GPUs. The large run is held out of the "
        "calibration, but the presets and the width of the anchored range were fitted with these rows. With no "
        "model, each GPU keeps the tokens a second of the small run.\n\n"
        + table(["The large run has", "Series", "Prediction", *HEADER], rows)
    )


def logs() -> str:
    runs, rows = hardware.nccl_runs(), []
    for title, (pattern, small, nodes) in LOGS.items():
        *tables, large = (
            hardware.measured(name, runs[name]) for name in map(pattern.format, (*small, nodes))
        )
        first, algorithm = runs[large.source].iloc[0], hardware.algorithm_of(pattern)
        fit = calibrate(
            tables, hardware.cluster(first, max(small)).with_values({"engine": "flow"}), algorithm
        )
        for name, each in ("Presets", None), ("Calibrated", fit):
            item = {"kind": large.test, "algorithm": algorithm}
            found = [
                predicted(
                    hardware.cluster(first).with_values(
                        {"engine": "flow", "workload": [item | {"size": f"{size:.0f}B"}]}
                    ),
                    seconds,
                    each,
                )
                for size, seconds in zip(large.size, large.seconds, strict=True)
            ]
            rows.append((title * (each is None), large.size.size, name, *cells(found)))
    return (
        "All-reduces on a few nodes are calibrated, and every size of the largest run is then predicted with its "
        "range. That run is held out of the calibration, but Polaris set how far a range may narrow.\n\n"
        + table(["Cluster", "Sizes", "Prediction", *HEADER], rows)
    )


def section(docs: Path) -> str:
    return (
        f"### One small run as an anchor\n\n{anchors()}\n\n### Ranges after calibrating on logs\n\n{logs()}"
    )
