"""Fit the software's overheads to logs of nccl-tests and OSU, and set the fitted times beside the measured."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.errors import ScenarioError, check_choice
from flowmodel.fabric.graph import Fabric
from flowmodel.formats.logs.log import NCCL_TESTS, Measured, read_log
from flowmodel.items.collectives import Collective, SendRecv
from flowmodel.notes import Note, Notes, noted
from flowmodel.parameters import Parameter
from flowmodel.results.text import Row
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import fabric_of, transport_of
from flowmodel.studies.calibration.cluster import guessed_cluster, members, preset_of
from flowmodel.studies.calibration.doubts import SMALL_SIZE, doubts
from flowmodel.studies.calibration.fitting import NOTICEABLE, Curve, fit
from flowmodel.studies.calibration.result import Calibration, Compared, Values, median_error
from flowmodel.studies.sizes import SizeSweep, benchmark_item, size_sweep
from flowmodel.studies.variants import BUDGETS_PER_STUDY, one_of
from flowmodel.transport.software import FORMAT, Software
from flowmodel.units import GBPS, format_rate
from flowmodel.workload.collectives.emit import ALGORITHMS
from flowmodel.workload.collectives.spreads import LATENCY, NETWORK_PACE, SCALE_UP_PACE

MOST_FITS = 3
LARGE_SIZE = 2**26
CARRY_OVER = 0.4
"""The least part of a parameter's range that a fit leaves, for what differs from its logs.
It is a round figure that suits the runs on Polaris."""
RAMP_MARGIN = 0.25
"""Logs that show no sign of NCCL's protocols are fitted by ``ramp``: those on which it has this share of the error."""
SETTINGS = ("model", "protocols", "pxn", "channels_per_nic")
"""How NCCL was set up for the runs. These are taken from the scenario, and kept with the fit."""


class _Attempt(NamedTuple):
    values: Values
    sweeps: list[SizeSweep]
    error: float
    medians: FloatArray
    """The median error of each table, and then of them all."""
    bias: FloatArray
    """The curves' times over the engine's."""


def read_logs(
    paths: Sequence[Path], test: str | None = None, ranks: int | None = None, cluster: int | None = None
) -> tuple[list[Measured], list[Note]]:
    """The tables of all the logs, and warnings. The options are those of ``read_log``."""
    if test is not None:
        check_choice(test, NCCL_TESTS, "--test")
    logs = [read_log(Path(path), test, ranks, cluster) for path in paths]
    if not logs:
        raise ScenarioError("there are no logs. Give at least one.")
    tables = [table for tables, _ in logs for table in tables]
    if ranks and all(table.groups.size != ranks for table in tables):
        raise ScenarioError(
            f"the log lists {tables[0].groups.size:,} ranks, but --ranks is {ranks:,}. Leave it out."
        )
    if test and all(table.test != test for table in tables):
        raise ScenarioError(f"the log is of {tables[0].test}, but --test is {test}. Leave it out.")
    gpus = {preset_of(table.gpu) or table.gpu: table.gpu for table in tables if table.gpu}
    if len(gpus) > 1:
        raise ScenarioError(
            f"the logs come from different GPUs ({', '.join(gpus.values())}). Fit each cluster by itself."
        )
    return tables, [text for _, texts in logs for text in texts]


def _item(scenario: Scenario, fabric: Fabric, table: Measured, algorithm: str) -> Collective | SendRecv:
    """The table's benchmark, on its first group."""
    item = benchmark_item(scenario.model_copy(update={"workload": ()}), fabric, table.test)
    chosen = {"algorithm": algorithm} if isinstance(item, Collective) else {}
    return item.model_copy(update={"ranks": tuple(members(fabric, table)[0].tolist()), **chosen})


def predict(scenario: Scenario, table: Measured, algorithm: str = "auto") -> SizeSweep:
    """The size sweep that repeats a measured table on the scenario's cluster, with all its groups at once."""
    fabric = fabric_of(scenario)
    alone = scenario.model_copy(update={"workload": (_item(scenario, fabric, table, algorithm),)})
    return size_sweep(alone, table.test, table.size.tolist(), members(fabric, table).tolist())


def _fit(
    scenario: Scenario, fabric: Fabric, tables: Sequence[Measured], algorithm: str
) -> tuple[Values, list[Compared]]:
    """The values of one library, and each table beside the engine's times with them.

    The curves that are fitted know nothing of routes, queues, or groups that share NICs. Where the engine differs
    from them, the fit is repeated with its targets moved by as much. A fit that makes any table worse is not kept.
    """
    kind, transport = tables[0].library, transport_of(scenario)
    given = scenario.software.to_data() if kind == "nccl" else {}
    settings = {key: given[key] for key in SETTINGS if key in given}
    measured = np.concatenate([table.seconds for table in tables])

    def curves_of(values: Values) -> tuple[Software, list[Curve]]:
        preset = Software.model_validate({"kind": kind, **values}).resolved(True)
        items = (_item(scenario, fabric, table, algorithm) for table in tables)
        return preset, [
            Curve(fabric, transport, i, preset, t.size) for i, t in zip(items, tables, strict=True)
        ]

    def least_error(model: str) -> float:
        preset, curves = curves_of(settings | {"model": model})
        found = fit(curves, measured, preset, algorithm == "tree")
        software = preset.model_copy(
            update={"send_efficiency": found.get("efficiency", preset.send_efficiency)} | found
        )
        return float(np.abs(np.log(np.concatenate([curve(software) for curve in curves]) / measured)).mean())

    usual = dict(settings)
    if kind == "nccl" and "model" not in settings:
        error = 0.0 if "protocols" in settings else least_error("protocols")
        is_smooth = error > NOTICEABLE and least_error("ramp") < RAMP_MARGIN * error
        settings["model"] = "ramp" if is_smooth else "protocols"
    preset, curves = curves_of(settings)

    def attempt(values: Values) -> _Attempt:
        software = Software.model_validate({"kind": kind, **values})
        sweeps = [predict(scenario.model_copy(update={"software": software}), t, algorithm) for t in tables]
        seconds = np.array([row["time_us"] for sweep in sweeps for row in sweep["rows"]]) / 1e6
        bias = np.concatenate([curve(software.resolved(True)) for curve in curves]) / seconds
        missed = abs(seconds / measured - 1)
        parts = [*np.split(missed, np.cumsum([table.size.size for table in tables])[:-1]), missed]
        error = float(np.abs(np.log(seconds / measured)).mean())
        return _Attempt(values, sweeps, error, np.array(list(map(np.median, parts))), bias)

    def is_harmless(each: _Attempt) -> bool:
        return bool((each.medians <= before.medians + 1e-9).all())

    before = attempt(usual)
    attempts = [attempt(settings) if settings.get("model") == "ramp" != usual.get("model") else before]
    for _ in range(MOST_FITS):
        bias = attempts[-1].bias
        found = fit(curves, measured * bias, preset, algorithm == "tree")
        attempts.append(attempt(settings | {name: _written(name, value) for name, value in found.items()}))
        is_settled = (
            np.allclose(attempts[-1].bias, bias, rtol=NOTICEABLE) or attempts[-1].error >= attempts[-2].error
        )
        if is_settled and is_harmless(attempts[-1]):
            break
    best = min(filter(is_harmless, attempts[1:]), key=lambda each: each.error, default=before)
    return best.values, list(map(_compared, tables, before.sweeps, best.sweeps))


def calibrate(
    tables: Sequence[Measured], scenario: Scenario | None = None, algorithm: str = "auto"
) -> Calibration:
    """Fit each library's overheads on the scenario's hardware. The result is what ``software.path`` reads."""
    check_choice(algorithm, ALGORITHMS, "--algorithm")
    scenario = scenario or guessed_cluster(tables)
    software = scenario.software.model_copy(update={"path": None})  # the new fit owes nothing to an old one
    engine = "flow" if scenario.engine == "flow" else "auto"
    scenario = one_of(MOST_FITS * BUDGETS_PER_STUDY * len(tables), scenario)
    scenario = scenario.model_copy(update={"engine": engine, "software": software})
    fabric, fitted, compared = fabric_of(scenario), {}, []
    tables = sorted(tables, key=lambda table: table.library, reverse=True)
    line_rate = float(fabric.line_rate.max())
    for library in sorted({table.library for table in tables}, reverse=True):
        values, own = _fit(
            scenario, fabric, [table for table in tables if table.library == library], algorithm
        )
        fitted[library] = values | (
            {"fitted_at": f"{line_rate / GBPS:g}Gbps"} if {"efficiency", "channel_rate"} & set(values) else {}
        )
        compared += own
    hardware = [
        *fabric.assumptions,
        Note(
            "line-rate", f"The network gives each GPU {format_rate(line_rate)} of {scenario.transport.kind}."
        ),
        *(
            Note(
                "rank-placement",
                f"{table.source} does not say where its ranks ran, so it is taken as {table.groups.size:,} (--ranks) "
                "that fill the first hosts.",
            )
            for table in tables
            if table.per_host is None
        ),
    ]
    return {
        "format": FORMAT,
        "software": fitted,
        "fitted_to": {
            kind: list(dict.fromkeys(table.source for table in tables if table.library == kind))
            for kind in fitted
        },
        "parameters": _narrowed(fabric, tables, compared),
        "assumed_delay_s": fabric.assumed_delay,
        "median_error": median_error(
            [row for table in compared for row in table["rows"]], "fitted_us", "measured_us"
        ),
        "tables": compared,
        **noted(Notes(hardware, doubts(tables, fitted, compared, fabric))),
    }


def _narrowed(fabric: Fabric, tables: Sequence[Measured], compared: Sequence[Compared]) -> dict[str, Row]:
    """The spread of each parameter that some rows bear on, from what the fit still misses there."""
    missed: dict[Parameter, list[float]] = defaultdict(list)
    for table, found in zip(tables, compared, strict=True):
        group = members(fabric, table)[0]
        spans = fabric.servers is None or np.ptp(fabric.servers.server_of(group)) > 0
        for row in found["rows"]:
            error = abs(math.log(row["fitted_us"] / row["measured_us"]))
            if row["size_bytes"] >= min(LARGE_SIZE, max(table.size.max(), SMALL_SIZE * 16)):
                missed[NETWORK_PACE if spans else SCALE_UP_PACE].append(error)
            elif table.size.min() <= SMALL_SIZE:
                missed[LATENCY].append(error)
    logs, found_spreads = ", ".join(dict.fromkeys(table.source for table in tables)), {}
    for parameter, errors in missed.items():
        # Four in five normal errors are within 1.9 times their median, which a few stray rows do not move.
        width = max(CARRY_OVER * parameter.width, 1.9 * float(np.median(errors)))
        spread = round(math.expm1(min(width, parameter.width)), 4)
        found_spreads[parameter.name] = {"value": parameter.value, "spread": spread, "fitted_to": logs}
    return found_spreads


def _written(name: str, value: float) -> str | float:
    if name == "bulk_size":
        return f"{value / 1e3:.4g}kB"
    if name.endswith("rate"):
        return f"{value / 1e9:.4g}GB/s"
    return float(f"{value:.4g}") if name.endswith(("factor", "efficiency")) else f"{value * 1e6:.4g}us"


def _point(seconds: float, before: Row, after: Row) -> Row:
    key = "busbw_gbs" if "busbw_gbs" in after else "bandwidth_mbs"
    return {
        "size_bytes": int(after["size_bytes"]),
        "measured_us": seconds * 1e6,
        "preset_us": before["time_us"],
        "fitted_us": after["time_us"],
        f"measured_{key}": after[key] * after["time_us"] / (seconds * 1e6),
        f"fitted_{key}": after[key],
    }


def _compared(table: Measured, before: SizeSweep, after: SizeSweep) -> Compared:
    rows = list(map(_point, table.seconds.tolist(), before["rows"], after["rows"]))
    return Compared(
        source=table.source,
        test=table.test,
        ranks=table.ranks,
        groups=len(table.groups),
        median_error=median_error(rows, "fitted_us", "measured_us"),
        preset_median_error=median_error(rows, "preset_us", "measured_us"),
        rows=rows,
    )
