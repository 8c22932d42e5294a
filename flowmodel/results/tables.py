"""A run's pandas tables."""

from typing import Any

import numpy as np
import pandas as pd

from flowmodel.arrays import AnyArray, FloatArray, IntArray
from flowmodel.fabric.graph import Fabric
from flowmodel.results.run import Run
from flowmodel.results.summary.figures import operation_times
from flowmodel.units import GBPS
from flowmodel.workload.graph import Workload

MANY = "*"
"""The ``src`` and ``dst`` of a folded transfer."""


def transfer_columns(fabric: Fabric, workload: Workload, tasks: IntArray) -> dict[str, Any]:
    """``id``, ``src`` and ``dst`` for these transfers. Without a name from a flow list, the id is the place."""
    ids: AnyArray = np.arange(tasks.size)
    if workload.flow_names:
        are_whole = all(own.dtype.kind == "i" for _, own in workload.flow_names)
        given = np.empty(workload.n_tasks, np.int64 if are_whole else object)
        given[tasks] = ids
        for first, own in workload.flow_names:
            given[first : first + own.size] = own
        ids = given[tasks] if are_whole else _as_numbers(given[tasks])
    src, dst = _ends(fabric.nodes.ids[: fabric.n_endpoints], workload, tasks)
    return {"id": ids, "src": src, "dst": dst}


def host_columns(fabric: Fabric, workload: Workload, tasks: IntArray) -> dict[str, Any]:
    """``src_name`` and ``dst_name`` for these transfers, if the fabric's file has names of its own."""
    if fabric.nodes.own_names is None:
        return {}
    src, dst = _ends(fabric.nodes.names[: fabric.n_endpoints], workload, tasks)
    return {"src_name": src, "dst_name": dst}


def _ends(names: AnyArray, workload: Workload, tasks: IntArray) -> list[Any]:
    """Each name becomes pandas' kind of text once, and not once for each row."""
    texts = pd.Index(np.append(names, MANY)).values
    return [texts[end[tasks]] for end in (workload.src, workload.dst)]


def _as_numbers(ids: AnyArray) -> AnyArray:
    """The ids as integers if that loses nothing, else as text."""
    words = ids.tolist()
    if set(map(type, words)) == {int}:
        return ids.astype(np.int64)
    words = list(map(str, words))
    try:
        numbers = np.array(list(map(int, words)), np.int64)
    except (ValueError, OverflowError):
        return np.array(words, object)
    return numbers if list(map(str, numbers.tolist())) == words else np.array(words, object)


def _whole(values: FloatArray) -> AnyArray:
    return values.astype(np.int64) if ((values % 1 == 0) & (values < 2**62)).all() else values


def operation_names(workload: Workload, tasks: IntArray) -> Any:
    return pd.Index([op.name for op in workload.operations]).values[workload.operation[tasks]]


def flows_table(run: Run) -> pd.DataFrame:
    tasks = run.transfers
    return pd.DataFrame(
        {
            **transfer_columns(run.fabric, run.workload, tasks),
            "bytes": _whole(run.payload[tasks]),
            "start_s": run.start[tasks],
            "finish_s": run.finish[tasks],
            "operation": operation_names(run.workload, tasks),
            **host_columns(run.fabric, run.workload, tasks),
        },
        copy=False,
    )


def link_columns(fabric: Fabric, links: IntArray, **figures: AnyArray) -> pd.DataFrame:
    """A row for each of ``links``, with its ends, its capacity and ``figures``, which are given for all links."""
    ids = pd.Index(fabric.nodes.ids).values
    return pd.DataFrame(
        {
            "a": ids[fabric.tail[links]],
            "b": ids[fabric.head[links]],
            "capacity_gbps": fabric.capacity[links] / GBPS,
            **{name: values[links] for name, values in figures.items()},
            "index": fabric.parallel_index[links],
            "tier": pd.Index(fabric.tiers).values[fabric.tier[links]],
            **fabric.end_columns(links),
        }
    )


def links_table(run: Run) -> pd.DataFrame:
    totals = run.timeline.totals._asdict() if run.timeline.totals else {}
    links = np.flatnonzero(run.fabric.alive)
    table = link_columns(
        run.fabric, links, bytes=run.timeline.link_bytes, utilization=run.utilization, **totals
    )
    return table.assign(peak_utilization=run.peak_utilization[links])


def operations_table(run: Run) -> pd.DataFrame:
    operations, (start, finish) = run.workload.operations, operation_times(run)
    table = pd.DataFrame(
        {
            "name": [op.name for op in operations],
            "kind": [op.kind for op in operations],
            "start_s": start,
            "finish_s": finish,
        }
    )
    own = [run.findings[op.name].figures if op.report else {} for op in operations]
    scalars = [
        {key: value for key, value in row.items() if not isinstance(value, dict | list)} for row in own
    ]
    return table.join(pd.DataFrame(scalars).drop(columns=table.columns, errors="ignore"))


def queues_table(run: Run) -> pd.DataFrame:
    """Empty unless the engine has queues."""
    columns = ["time_s", "a", "b", "index", "queue_bytes", "marks", "paused"]
    if (traces := run.timeline.traces) is None:
        return pd.DataFrame(columns=columns)
    table = link_columns(run.fabric, np.tile(traces.links, traces.edges.size - 1))
    table["time_s"] = traces.edges[:-1].repeat(traces.links.size)
    named = run.fabric.end_columns(traces.links)
    series = {"queue_bytes": traces.queue, "marks": traces.marks, "paused": traces.paused}
    return table.assign(**{name: values.ravel() for name, values in series.items()})[[*columns, *named]]


def rates_table(run: Run) -> pd.DataFrame:
    """Empty unless the engine has queues. A flow's queue pairs are added up."""
    if (traces := run.timeline.traces) is None:
        return pd.DataFrame(columns=["time_s", "id", "src", "dst", "operation", "gbps"])
    tasks, which = np.unique(traces.tasks, return_inverse=True)
    rates = np.zeros((tasks.size, traces.edges.size - 1))
    np.add.at(rates, which, traces.rate.T)
    places = np.tile(np.searchsorted(run.transfers, tasks), rates.shape[1])
    names = transfer_columns(run.fabric, run.workload, run.transfers)
    return pd.DataFrame(
        {
            "time_s": traces.edges[:-1].repeat(tasks.size),
            **{name: values[places] for name, values in names.items()},
            "operation": operation_names(run.workload, run.transfers[places]),
            "gbps": rates.T.ravel() / GBPS,
            **host_columns(run.fabric, run.workload, run.transfers[places]),
        }
    )
