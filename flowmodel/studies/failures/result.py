"""What a failure study returns, and its text."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np

from flowmodel.notes import Noted
from flowmodel.results.answer import Summary
from flowmodel.results.output.files import write_files
from flowmodel.results.output.table_files import output_paths
from flowmodel.results.service import FIRST_TOKEN
from flowmodel.results.text import aligned, titled
from flowmodel.scenario.model import Scenario
from flowmodel.studies.failures.drain import Verdict
from flowmodel.studies.failures.samples import Sampled
from flowmodel.studies.failures.single import (
    DEADLOCKED,
    DISCONNECTED,
    OVERLOADED,
    Worst,
    single_lines,
)
from flowmodel.studies.variants import (
    part_name,
)
from flowmodel.units import format_time

if TYPE_CHECKING:
    import pandas as pd

LABELS = {"makespan_s": "Makespan", FIRST_TOKEN: "TTFT (p99)", "throughput": "Throughput"}


class FailureSummary(Sampled, Noted):
    name: str
    seed: int
    metric: str
    baseline: float
    worst_single: dict[str, Worst]
    slow_cables: list[Verdict]


class FailureStudy(Summary):
    """What ``failures`` returns."""

    outputs: ClassVar = ("failures.json", "samples.csv")
    scenario: Scenario

    @property
    def samples(self) -> pd.DataFrame:
        """A row per sample: ``sample, failed_cables, outcome``, the metric and any ``max_min_s, confirmed``."""
        import pandas as pd

        columns = ["sample", "failed_cables", "outcome", self["metric"]]
        return pd.DataFrame(self["samples"], columns=None if self["samples"] else columns)

    def write(self, folder: str | Path, format: str = "csv") -> None:
        """Write the summary and the samples, as ``--out`` does."""
        summary, samples = output_paths(folder, self.outputs, format)
        write_files({summary: self, samples: self.samples}, self.scenario.files())


def _text(found: FailureSummary) -> str:
    key = found["metric"]

    def show(value: float | str) -> str:
        return (
            value if isinstance(value, str) else format_time(value) if key.endswith("_s") else f"{value:.2%}"
        )

    lines = [f"{LABELS[key]:14}{show(found['baseline'])} with no random failure"]
    if count := len(found["samples"]):
        lost = f"; {found['disconnected']:,} {DISCONNECTED}"
        lost += f"; {found['overloaded']:,} {OVERLOADED}" * bool(found["overloaded"])
        lost += f"; at least {found['deadlocked']:,} {DEADLOCKED}" * bool(found["deadlocked"])
        failed = np.mean([sample["failed_cables"] for sample in found["samples"]])
        lines.append(
            f"Samples       {count:,}, with {failed:,.4g} cable{'s' * bool(failed != 1)} hit in each{lost}"
        )
    if found["distribution"]:
        figures = ", ".join(f"{name} {show(value)}" for name, value in found["distribution"].items())
        lines.append(f"Distribution  {figures}")
    lines += single_lines(found["worst_single"], key, show)
    rows = [
        (name, show(slow["kept"]), show(slow["drained"]), slow["verdict"])
        for slow in found["slow_cables"]
        for name in [part_name(slow["failure"]) if slow["failure"] else "all of them"]
    ]
    lines += ["", *aligned(("Slow or lossy cable", "kept", "drained", "verdict"), rows)] * bool(rows)
    return titled(found["name"], *lines)


def failure_study(scenario: Scenario, found: FailureSummary) -> FailureSummary:
    """The same data as a ``FailureStudy``."""
    study = FailureStudy.of(found, _text)
    cast(FailureStudy, study).scenario = scenario
    return study
