"""Benchmark runs as measured: what ran, on which endpoints, and how long it took."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError, TooLargeError, check_choice
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.hostlist import expand
from flowmodel.formats.csv.flow_rows import SIZE
from flowmodel.formats.csv.headings import Column
from flowmodel.formats.csv.table import Frame, log_or_table, read_table
from flowmodel.formats.logs.log import NCCL_TESTS, Measured, read_log
from flowmodel.formats.logs.tables import find_tables
from flowmodel.notes import Note, Notes
from flowmodel.units import Size, Time
from flowmodel.workload.hosts import select_hosts

MOST_RUNS = 20_000
_COLUMNS = (
    Column("hosts", ("hosts?|nodes?|servers?|(?:host|node)(?:list|names?)",), required=True),
    Column("kind", ("kind", "collective|test|benchmark|op|operation"), required=True),
    Column("bytes", (SIZE,), required=True, quantity=Size),
    Column("time_s", ("(?:measured|elapsed)?time|duration|elapsed|",), required=True, quantity=Time),
    Column("drained", ("drain(?:ed)?",)),
)
_KINDS = {kind.replace("-", ""): kind for kind in NCCL_TESTS}


class Benchmark(NamedTuple):
    """One collective, which all of its ``groups`` of endpoints run at once."""

    kind: str
    size: float
    groups: tuple[IntArray, ...]
    drained: tuple[int, ...] = ()
    """The cables that are out of service for it."""


class MeasuredRun(NamedTuple):
    place: str
    benchmark: Benchmark
    seconds: float


def read_runs(sources: Sequence[Any], fabric: Fabric) -> tuple[list[MeasuredRun], list[Notes]]:
    """The runs in some logs, CSV files and DataFrames."""
    runs, notes = list[MeasuredRun](), []
    for source in sources:
        if not isinstance(source, str | Path):
            found, said = _listed(Frame.of(source), fabric)
        elif any(
            table.lines for table in find_tables(log_or_table(Path(source)).split("\n")) if _is_log(table)
        ):
            found, said = _logged(Path(source), fabric)
        else:
            found, said = _listed(Path(source), fabric)
        runs += found
        notes.append(said)
        _check_count(len(runs))
    if not runs:
        raise ScenarioError("there are no runs. Give benchmark logs, or a CSV of hosts,kind,bytes,time_s.")
    return runs, notes


def _is_log(table: Any) -> bool:
    return bool(table.osu or table.ranks) or any(row for _, row in table.rows())


def _check_count(count: int) -> None:
    if count > MOST_RUNS:
        raise TooLargeError(f"there are {count:,} runs, and the limit is {MOST_RUNS:,}. Give the latest.")


def _listed(source: Path | Frame, fabric: Fabric) -> tuple[list[MeasuredRun], Notes]:
    table = read_table(source, _COLUMNS)
    _check_count(len(table))
    sizes, times = table.numbers("bytes", positive=True), table.numbers("time_s", positive=True)
    runs, drains = [], table.text("drained", required=False)
    for row, (hosts, name) in enumerate(zip(table.text("hosts"), table.text("kind"), strict=True)):
        kind = _KINDS.get(re.sub("[^a-z]|perf", "", name.lower()), name)
        column = "kind"
        try:
            check_choice(kind, NCCL_TESTS)
            column = "hosts"
            ranks = _endpoints([name for word in hosts.split() for name in expand(word)], fabric)
            if ranks.size < 2:
                raise ScenarioError(f"{hosts!r} is one endpoint, which sends nothing. List two or more.")
            column = "drained"
            drained = tuple(
                cable for part in drains[row].split(";") for cable in _cables(part.strip(), fabric)
            )
        except ScenarioError as error:
            raise table.error(row, column, error.message) from None
        place = f"{table.path}, {table.where(row)}"
        runs.append(
            MeasuredRun(place, Benchmark(kind, float(sizes[row]), (ranks,), drained), float(times[row]))
        )
    return runs, Notes(table.assumptions, table.warnings)


def _cables(name: str, fabric: Fabric) -> list[int]:
    """Those of a switch, or the one with this name."""
    ends = re.fullmatch(r"(.+?) - (.+?)(?: \(index (\d{1,9})\))?", name)
    if not ends:
        return (fabric.links_from(name) // 2).tolist() if name else []
    if not (cables := fabric.cables_between(ends[1], ends[2])[int(ends[3] or 0) :]).size:
        raise ScenarioError(f"the fabric has no cable {name!r}. Name it as 'diagnose' printed it.")
    return [int(cables[0])]


def _endpoints(names: Sequence[str], fabric: Fabric) -> IntArray:
    return select_hosts(tuple(names) or ("",), fabric, np.arange(fabric.n_ranks), {})


def _logged(path: Path, fabric: Fabric) -> tuple[list[MeasuredRun], Notes]:
    tables, warnings = read_log(path)
    runs = []
    for table in tables:
        largest = table.size == table.size.max()
        groups = tuple(_log_ranks(table, fabric, path)[table.groups])
        benchmark = Benchmark(table.test, float(table.size.max()), groups)
        place = f"{path} ({table.test})" if len(tables) > 1 else str(path)
        runs.append(MeasuredRun(place, benchmark, float(np.median(table.seconds[largest]))))
    used = Note("largest-size", "Of each log, the time at the largest size is used.", about="method")
    return runs, Notes([used], warnings)


def _log_ranks(table: Measured, fabric: Fabric, path: Path) -> IntArray:
    """The endpoint at each of a log's places."""
    if not table.devices:
        raise ScenarioError(
            "the log does not list the host of every rank. Give the whole log, or put the run in a CSV of "
            "hosts,kind,bytes,time_s.",
            place=str(path),
        )
    ranks = []
    for host in dict.fromkeys(host for host, _ in table.devices):
        try:
            own = _endpoints([host], fabric)
        except ScenarioError as error:
            raise ScenarioError(error.message, place=str(path)) from None
        devices = [device for name, device in table.devices if name == host]
        if len(set(devices)) < len(devices):  # each process saw only its own GPU, as device 0
            devices = list(range(len(devices)))
        if max(devices) >= own.size:
            raise ScenarioError(
                f"the log uses device {max(devices)} of {host}, which has {own.size} in the scenario. "
                "Describe its server with the key 'server'.",
                place=str(path),
            )
        ranks.append(own[devices])
    return np.concatenate(ranks)
