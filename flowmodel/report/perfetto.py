"""A run's timeline in the JSON trace event format, which Perfetto opens."""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.report.targets import TRACE, check_target
from flowmodel.results.limit import path_by_cause
from flowmodel.results.output.files import write_files
from flowmodel.results.result import Result
from flowmodel.results.run import Run
from flowmodel.results.summary.figures import operation_times
from flowmodel.results.tables import host_columns, operation_names, transfer_columns
from flowmodel.units import GBPS

MOST_TASKS = 100_000
Event = dict[str, Any]


class Slice(NamedTuple):
    track: str
    name: str
    start: float
    finish: float
    args: dict[str, Any]


def write_trace(result: Result, path: str | Path) -> list[str]:
    """Write the critical path, the items, the tasks and any queues for Perfetto. Returns what was left out."""
    run, path = result._run, Path(path)
    check_target(path, TRACE, result.scenario.files())
    tasks, total = _tasks_shown(run)
    left_out = (
        f"The trace holds {tasks.size:,} of {total:,} tasks: those of the critical path, then the longest."
    )
    groups = {"Critical path": _critical_path(run), "Items": _items(run), "Tasks": _tasks(run, tasks)}
    events = [event for pid, group in enumerate(groups.items(), 1) for event in _process(pid, *group)]
    events += _counters(len(groups) + 1, run)
    notes = [left_out] * (tasks.size < total)
    trace = {
        "traceEvents": events,
        "displayTimeUnit": "ns",
        "otherData": {"name": result.summary["name"], "notes": notes},
    }
    write_files({path: json.dumps(trace, separators=(",", ":"), allow_nan=False)}, result.scenario.files())
    return notes


def _tasks_shown(run: Run) -> tuple[IntArray, int]:
    """The tasks for the trace, and how many there are that move data or take time."""
    rank = run.finish - run.start
    tasks = np.flatnonzero((run.workload.operation >= 0) & ((rank > 0) | (np.diff(run.row_starts) > 0)))
    rank[run.critical_path] += run.makespan
    return np.sort(tasks[np.argsort(-rank[tasks], kind="stable")[:MOST_TASKS]]), tasks.size


def _critical_path(run: Run) -> Iterator[Slice]:
    for cause, stretches in path_by_cause(run).items():
        for start, finish in zip(*stretches, strict=True):
            yield Slice("limited by", cause, start, finish, {})


def _items(run: Run) -> Iterator[Slice]:
    for op, start, finish in zip(run.workload.operations, *operation_times(run), strict=True):
        yield Slice(op.job, op.name, start, finish, {"kind": op.kind})


def _tasks(run: Run, tasks: IntArray) -> Iterator[Slice]:
    """A flow is on its sender's track, and anything else on its item's."""
    given = run.fabric, run.workload, run.transfers
    columns = transfer_columns(*given) | host_columns(*given)
    places, moves = np.searchsorted(run.transfers, tasks), np.diff(run.row_starts)[tasks] > 0
    critical = np.isin(tasks, run.critical_path).tolist()
    for task, name, place, sends, on_path in zip(
        tasks, operation_names(run.workload, tasks), places, moves, critical, strict=True
    ):
        job = run.workload.operations[run.workload.operation[task]].job
        track, args = f"{job}: {'transfers' if sends else 'compute'}", dict[str, Any](critical=on_path)
        if sends:
            args |= {key: str(column[place]) for key, column in columns.items()}
            args["bytes"] = float(run.payload[task])
        yield Slice(
            args.get("src_name", args["src"]) if run.workload.is_flow[task] else track,
            name,
            run.start[task],
            run.finish[task],
            args,
        )


def _process(pid: int, name: str, slices: Iterable[Slice]) -> Iterator[Event]:
    """Slices of one thread may not overlap, so a track has as many threads as it has slices at once."""
    yield _name("process", name, pid)
    tracks, tid = defaultdict[str, list[Slice]](list), pid * 10_000_000
    for piece in slices:
        tracks[piece.track].append(piece)
    for track, pieces in tracks.items():
        ends: list[tuple[int, int]] = []
        for piece in sorted(pieces, key=lambda piece: piece.start):
            start, finish = round(piece.start * 1e9), round(piece.finish * 1e9)
            if ends and ends[0][0] <= start:
                thread = heapq.heappop(ends)[1]
            else:
                thread = tid = tid + 1
                yield _name("thread", track, pid) | {"tid": thread}
            heapq.heappush(ends, (finish, thread))
            times = {"ts": start / 1e3, "dur": (finish - start) / 1e3}
            yield {"ph": "X", "pid": pid, "tid": thread, "name": piece.name, **times, "args": piece.args}


def _counters(pid: int, run: Run) -> Iterator[Event]:
    """The recorded queues and rates, wherever they change."""
    if (traces := run.timeline.traces) is None:
        return
    yield _name("process", "Queues and rates" + " of the sample, on its own clock" * run.is_sampled, pid)
    links = [
        f"{run.fabric.link_name(link)} #{run.fabric.cable_index(link // 2)}".removesuffix(" #0")
        for link in traces.links
    ]
    series = [(name, "queue_bytes", queue) for name, queue in zip(links, traces.queue.T, strict=True)]
    series += [(name, "paused", paused) for name, paused in zip(links, traces.paused.T, strict=True)]
    ids, tasks = transfer_columns(run.fabric, run.workload, run.transfers)["id"], traces.tasks
    series += [
        (
            f"flow {ids[np.searchsorted(run.transfers, task)]}",
            "gbps",
            traces.rate[:, tasks == task].sum(axis=1) / GBPS,
        )
        for task in np.unique(tasks)
    ]
    for name, unit, values in series:
        values = np.append(values, 0).round(3)
        for step in np.flatnonzero(np.diff(values, prepend=0)):
            time = round(traces.edges[step] * 1e6, 3)
            yield {"ph": "C", "pid": pid, "name": name, "ts": time, "args": {unit: float(values[step])}}


def _name(of: str, name: str, pid: int) -> Event:
    return {"ph": "M", "pid": pid, "name": f"{of}_name", "args": {"name": name}}
