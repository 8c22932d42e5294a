"""Run one point, wherever that happens, with the stages that the point before it left."""

import hashlib
import json
import pickle
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import flowmodel
from flowmodel.errors import ScenarioError
from flowmodel.notes import NoteRow, judged, noted, notes_in
from flowmodel.results.summary.keys import RunSummary
from flowmodel.results.text import Row
from flowmodel.scenario.cache import Cache, caching
from flowmodel.scenario.document import Source
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import intact_of, result_of
from flowmodel.studies.billing import bill_of, gpu_bill, owning, per_million_tokens, token_rate


class Record(TypedDict, total=False):
    """A point's figures and notes, or its error. Its folder adds its key and its scenario."""

    point: str
    figures: dict[str, Any]
    warnings: list[str]
    assumptions: list[str]
    notes: list[NoteRow]
    error: str
    died: bool
    scenario: dict[str, Any]


DIED: Record = {
    "error": "the point's process crashed or was killed, most likely for lack of memory.",
    "died": True,
}
MOST_OPERATIONS = 8
"""A workload with more items, or operations, than this gets no columns for their own figures."""
_QUEUE_COST = ("method", "added_s", "noise")
_QUEUE_TOTALS = ("peak_queue_bytes", "paused_links", "longest_paused_s", "marks", "drops")
_GOODPUT = ("goodput", "interruptions", "best_interval_s")


class Job(NamedTuple):
    """A point as it travels to a worker."""

    key: str
    data: dict[str, Any]
    """The scenario, whose paths are relative to the folder that holds the copies of its files."""
    files: tuple[str, ...]


@cache
def _source_digest() -> str:
    package, digest = Path(flowmodel.__file__).parent, hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *package.glob("fabric/**/*.yaml")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def build() -> str:
    """The version, with a digest of the source so that an edited checkout counts as another."""
    return f"{flowmodel.__version__}+{_source_digest()}"


class _Previous(threading.local):
    def __init__(self) -> None:
        self.cache: Cache = {}
        self.folder: Path | None = None


_previous = _Previous()


def evaluate(data: Mapping[str, Any], folder: Path) -> Record:
    """The record of one point. It raises nothing: a failure is a record too."""
    if folder != _previous.folder:  # a Dask worker outlives a sweep, and a script's classes may change
        _previous.cache, _previous.folder = {}, folder
    try:
        with caching(_previous.cache):
            return _record(Scenario.from_data(data, Source(folder=folder)))
    except ScenarioError as error:
        return {"error": str(error).replace(f"{folder}/", "")}
    except MemoryError:
        forget()
        return {"error": "the point ran out of memory.", "died": True}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def evaluate_packed(data: bytes, folder: Path) -> Record:
    """``evaluate`` in another process."""
    try:
        return evaluate(pickle.loads(data), folder)
    except Exception as error:
        return {"error": f"a worker cannot load the script's classes. {type(error).__name__}: {error}"}


def forget() -> None:
    """Let go of the last point's stages."""
    _previous.cache.clear()


def run_figures(summary: RunSummary) -> Row:
    """A run's figures, by the names of their columns."""
    tiers, jobs, queues = summary["tiers"].values(), summary["jobs"], summary.get("queues", {})
    figures: Row = {
        "makespan_s": summary["makespan_s"],
        "makespan_low_s": summary["makespan_range_s"][0],
        "makespan_high_s": summary["makespan_range_s"][1],
        "range_cause": summary["range_cause"],
        "mean_completion_s": summary["completion_s"].get("mean"),
        "p99_completion_s": summary["completion_s"].get("p99"),
        "peak_utilization": max((tier["peak_utilization"] for tier in tiers), default=None),
        **{f"queues_{key}": value for key, value in queues.items() if key in _QUEUE_COST},
        **{key: value for key, value in queues.items() if key in _QUEUE_TOTALS},
    }
    by_name: tuple[dict[str, Row], ...] = (
        {name: {"time_s": job["finish_s"] - job["start_s"]} for name, job in jobs.items()},
        {name: {"slowdown": job["slowdown"]} for name, job in summary.get("slowdowns", {}).items()},
        summary["operations"],
        {name: {key: own.get(key) for key in _GOODPUT} for name, own in summary.get("goodput", {}).items()},
    )
    figures |= {
        f"{name}.{figure}": value if value is None else float(value)
        for named in by_name
        if len(named) <= MOST_OPERATIONS
        for name, own in named.items()
        for figure, value in own.items()
        if isinstance(value, int | float | None)
    }
    for name, found in summary["ranges"].items():
        stem = name.removesuffix("_s")
        figures[f"{stem}_low_s"], figures[f"{stem}_high_s"] = found["range_s"]
    return figures | {"ranges": json.dumps(summary["ranges"], separators=(",", ":"))}


def _record(scenario: Scenario) -> Record:
    summary, cost = result_of(scenario).summary, scenario.cost
    bill = bill_of(scenario)
    prices = {
        "cost_usd": bill.usd,
        "power_w": bill.watts,
        "ownership_usd": owning(cost, bill.usd, bill.watts),
    }
    if rate := token_rate(summary):
        prices["usd_per_million_tokens"] = per_million_tokens(
            cost, bill, gpu_bill(scenario, intact_of(scenario)), rate, summary
        )
    return Record(figures=prices | run_figures(summary), **noted(notes_in(summary), judged(bill)))
