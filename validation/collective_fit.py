"""Fits the values of ``nccl`` to every nccl-tests run, or to all but those of one cluster."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize

import flowmodel as fm
from flowmodel.items.collectives import Collective
from flowmodel.scenario.pipeline import fabric_of, transport_of
from flowmodel.studies.calibration.fitting import Curve
from flowmodel.transport.software import Software
from flowmodel.workload.collectives.figures import bus_factor
from flowmodel.workload.collectives.pipeline import Load, Pipeline, seconds
from validation.checks import hardware
from validation.measured import Row

START = {
    **{"proxy_latency": 2.7e-6, "nvlink_latency": 0.6e-6, "protocol_factor": 1.0, "chunk_factor": 1.0},
    **{"ll_rate": 1e9, "libfabric_ll_rate": 1e9},
    **{"in_network_efficiency": 0.92},
}
"""Where each fit starts, and stays if its runs say nothing. These are NCCL's own figures, or round ones."""
ORDINARY_ERRORS = (0.05, 0.15)
"""Of large sizes and of small ones. Larger errors count for less and less, so that odd runs cannot steer the fit."""
PULL = 0.1
"""The loss that it costs to move a value from its start by a factor of e."""
ONE_PROCESS = ("superbench", "together-h100")
"""One process launched the kernels of all eight GPUs in turn, which is all that these runs' small sizes measure."""
LARGE = 256 * 2**20


class Run(NamedTuple):
    """One collective on one allocation, at several sizes."""

    name: str
    cluster: str
    is_trusted: bool
    scenario: fm.Scenario
    item: dict[str, Any]
    size: np.ndarray
    seconds: np.ndarray


def measured_seconds(row: Row) -> float:
    if row["measured_time_us"]:
        return float(row["measured_time_us"]) / 1e6
    return (
        float(row["bytes"])
        * bus_factor(row["collective"], int(row["gpus"]))
        / float(row["measured_busbw_gbs"])
        / 1e9
    )


def series_of(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows of ``measured/collectives.csv``, run by run."""
    series = defaultdict(list)
    for row in rows:
        series[row["set"], row["gpus"], row["collective"]].append(row)
    return list(series.values())


def runs_of(rows: Sequence[Row]) -> Iterator[Run]:
    for own in series_of(rows):
        name, gpus, kind = (own[0][key] for key in ("set", "gpus", "collective"))
        scenario = fm.Scenario(**json.loads(own[0]["scenario"]))
        size, times = np.array([(float(row["bytes"]), measured_seconds(row)) for row in own]).T
        yield Run(
            f"{name}-{gpus}-{kind}", name, own[0]["trust"] != "C", scenario, {"kind": kind}, size, times
        )


def older_runs() -> Iterator[Run]:
    """Those of ``nccl.csv`` that the section on hardware scores. A cluster is the first two words of a run's name.

    Of the doubted report, only the runs with SHARP are fitted to, since there are no others.
    """
    for name, rows in hardware.nccl_runs().items():
        if hardware.standing(name, rows.iloc[0]):
            is_one_process = name.startswith(ONE_PROCESS)
            run = hardware.measured(name, rows[rows.bytes >= 4 * 2**20 * is_one_process])
            is_trusted = hardware.standing(name, rows.iloc[0]) != hardware.DOUBTED or "-sharp-" in name
            item = {"kind": run.test, "algorithm": hardware.algorithm_of(name)}
            cluster = "-".join(name.split("-")[:2])
            yield Run(name, cluster, is_trusted, hardware.cluster(rows.iloc[0]), item, run.size, run.seconds)


def _features(run: Run, software: Software) -> pd.DataFrame:
    """A row for each size, with all that its time depends on beside the software."""
    fabric = fabric_of(run.scenario)
    item = Collective.kinds[run.item["kind"]](**run.item, size="0", ranks=tuple(range(fabric.n_ranks)))
    alone, tables = Curve(fabric, transport_of(run.scenario), item, software, run.size).alone, []
    for place, (costs,) in enumerate(alone.phases):
        columns = costs.load._asdict() | costs.pipeline._asdict() | {"delays": costs.delays}
        columns = {name: np.broadcast_to(values, run.size.shape) for name, values in columns.items()}
        tables.append(pd.DataFrame(columns).assign(algorithm=costs.phase.algorithm)[alone.chosen == place])
    about = {"run": run.name, "cluster": run.cluster, "is_trusted": run.is_trusted}
    return pd.concat(tables).sort_index().assign(bytes=run.size, measured=run.seconds, **about)


class Points:
    """Every size of every run, in one table, so that a fit needs no run of the engines."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.preset = Software().resolved(True)
        self.table = table = pd.concat([_features(run, self.preset) for run in runs], ignore_index=True)
        self._load, self._work = (
            kind(*(table[name].to_numpy() for name in kind._fields)) for kind in (Load, Pipeline)
        )
        self._delays, self._measured = table.delays.to_numpy(), table.measured.to_numpy()

    def errors(self, values: dict[str, float]) -> np.ndarray:
        """The logarithm of each predicted time over the measured one."""
        software = self.preset.model_copy(update=values)
        busy, latency = seconds(self._load, self._work, software)
        return np.log((software.launch + busy + np.maximum(latency, 0) + self._delays) / self._measured)

    def fit(self, without: str = "") -> dict[str, float]:
        """Each cluster's large sizes count as much as another's, and so do its small ones."""
        table, bounds = self.table, self.preset.fittable()
        used = (table.is_trusted & (table.cluster != without)).to_numpy()
        weight = (
            used / table.groupby([table.cluster, table.bytes >= LARGE]).bytes.transform("size").to_numpy()
        )
        start, (low, high) = np.log(list(START.values())), np.log([bounds[name] for name in START]).T

        ordinary = np.where(table.bytes >= LARGE, *ORDINARY_ERRORS)

        def loss(logs: np.ndarray) -> float:
            errors = self.errors(dict(zip(START, np.exp(logs), strict=True))) / ordinary
            return weight @ np.log1p(errors**2) + PULL * np.sum((logs - start) ** 2)

        found = minimize(loss, start, method="SLSQP", bounds=list(zip(low, high, strict=True)), tol=1e-4).x
        return dict(zip(START, np.exp(found).tolist(), strict=True))
