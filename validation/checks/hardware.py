"""Servers, transports and collectives against measurements on real clusters."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import flowmodel as fm
from flowmodel.fabric.servers.spec import Pcie
from flowmodel.formats.logs.log import Measured
from flowmodel.mechanisms.host import pcie
from flowmodel.studies.calibration.benchmarks import calibrate, predict
from flowmodel.studies.sizes import size_sweep
from flowmodel.studies.variants import BUDGETS_PER_STUDY
from flowmodel.units import GBPS
from validation.common import ROOT, table, verdict

TITLE = "Collectives, NICs and PCIe against real clusters"
HARDWARE = ROOT / "validation" / "hardware"
LEAST_SIZE = 16 * 2**20
KINDS = {
    "all_reduce": "all-reduce",
    "all_gather": "all-gather",
    "reduce_scatter": "reduce-scatter",
    "alltoall": "all-to-all",
}
SERVERS = {
    "A100": "dgx-a100",
    "GB200": "gb200-nvl72",
    "B200": "dgx-b200",
    "H": "dgx-h100",
    "GH200": "dgx-h100",
}
TRANSPORTS = {"Slingshot": "slingshot", "RoCE": "roce", "EFA": "efa", "GPUDirect-TCPXO": "roce"}
"""TCPXO has no preset, and stands as another Ethernet transport with offload."""
FORCED = {"-ring-": "ring", "-tree-": "tree", "-sharp-": "in-network"}
SOUND, DOUBTED, UNSTATED = "sound", "doubted", "NICs not stated"
FAR_OFF = 0.2
"""A fitted run is named if its median error is above this."""
POINT_FITS = ("alaska-ib100", "alaska-roce25-osu_latency")
"""The point-to-point runs that the ``mpi`` software and the NICs' latencies were fitted to."""


def nccl_runs() -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in pd.read_csv(HARDWARE / "nccl.csv").groupby("run", sort=False)}


def standing(name: str, run: pd.Series) -> str | None:
    """The set in which a run counts, if any."""
    if "kestrel" in name or ("polaris" in name and "alltoall" in name):
        return None
    is_one_server = run.nodes == 1 or run.network == "one NVLink rack"
    if not is_one_server and (pd.isna(run.nics_per_node) or pd.isna(run.nic_gbps)):
        return UNSTATED
    return DOUBTED if "b200a" in name else SOUND


def cluster(run: pd.Series, nodes: int | None = None) -> fm.Scenario:
    """A preset with the run's stated GPUs and NICs, on a rail fabric."""
    server: dict[str, Any] = {"kind": next(kind for gpu, kind in SERVERS.items() if run.gpu.startswith(gpu))}
    if server["kind"] != "gb200-nvl72":
        server["gpus"] = int(run.gpus_per_node)
    if pd.notna(run.nics_per_node) and pd.notna(run.nic_gbps):
        server |= {"nics": int(run.nics_per_node), "nic": {"speed": f"{run.nic_gbps:g}Gbps"}}
    if run.in_network_reduction == "off":
        server["scale_up"] = {"reduction": None}
    transport = TRANSPORTS.get(str(run.network).split()[0], "infiniband")
    return fm.Scenario(
        fabric=fm.Rail(servers=nodes or int(run.nodes) // (18 if run.gpu == "GB200" else 1)),
        server=server,
        transport=transport,
    )


def measured(name: str, rows: pd.DataFrame) -> Measured:
    run = rows.iloc[0]
    kind, ranks = KINDS[run.collective], int(run.gpus_per_node * run.nodes)
    from_busbw = rows.bytes / rows.busbw_gbs / 1e3 * (1 + (kind == "all-reduce")) * (ranks - 1) / ranks
    seconds = rows.time_us.fillna(from_busbw).to_numpy() / 1e6
    return Measured(name, kind, rows.bytes.to_numpy(float), seconds, ranks, int(run.gpus_per_node), run.gpu)


def algorithm_of(name: str) -> str:
    return next((algorithm for mark, algorithm in FORCED.items() if mark in name), "auto")


def errors(scenario: fm.Scenario, run: Measured) -> np.ndarray:
    """The predicted time over the measured, less one, at each size."""
    rows = predict(scenario, run, algorithm_of(run.source))["rows"]
    return np.array([row["time_us"] for row in rows]) / 1e6 / run.seconds - 1


def preset_errors(chosen: str) -> dict[str, np.ndarray]:
    return {
        name: errors(cluster(rows.iloc[0]), measured(name, rows[rows.bytes >= LEAST_SIZE]))
        for name, rows in nccl_runs().items()
        if standing(name, rows.iloc[0]) == chosen
    }


def polaris() -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The fit at 2 and 8 nodes, and the errors at 256 nodes with it and without."""
    runs = nccl_runs()
    small, middle, large = (
        measured(name := f"polaris-a100-{n}n-all_reduce", runs[name]) for n in (2, 8, 256)
    )
    first = runs[large.source].iloc[0]
    values = calibrate([small, middle], cluster(first, 8))["software"]["nccl"]
    return (
        values,
        errors(cluster(first).with_values({"software": values}), large),
        errors(cluster(first), large),
    )


def peaks() -> Iterator[tuple[str, str, float, float]]:
    """Each point-to-point sweep's name and unit, and its best measured and predicted figure."""
    for name, rows in pd.read_csv(HARDWARE / "p2p.csv").groupby("run", sort=False):
        run = rows.iloc[0]
        transport = next((kind for word, kind in TRANSPORTS.items() if word in run.nic), "infiniband")
        fabric = fm.TopOfRack(servers=2, nics=1, speed=f"{run.nic_gbps}Gbps")
        scenario = fm.Scenario(
            fabric=fabric, transport=transport, software="none" if "ib_" in run.test else "mpi"
        )
        if run.test == "osu_latency":
            yield name, "us at 0 bytes", run.value, size_sweep(scenario, run.test, [0])["rows"][0]["time_us"]
        else:
            rate = size_sweep(scenario, "osu_bw", [rows.bytes.max()])["rows"][0]["bandwidth_mbs"]
            yield name, run.unit, rows.value.max(), rate if run.unit == "MB/s" else rate * 1e6 / GBPS


def pcie_errors() -> np.ndarray:
    found = []
    for (gen, lanes, mps, mrrs, way), rows in pd.read_csv(HARDWARE / "pcie.csv").groupby(
        ["gen", "lanes", "mps", "mrrs", "direction"]
    ):
        link, size = (
            Pcie(gen=int(gen), lanes=int(lanes), mps=f"{mps}B", mrrs=f"{mrrs}B"),
            rows.transfer_bytes.to_numpy(),
        )
        read, write = pcie.read(link, size), pcie.write(link, size)
        traffic = {"read": read, "write": write, "both": read.plus(write)}[way]
        found.append(pcie.payload_rate(link, size, traffic) / GBPS / rows.gbps.to_numpy() - 1)
    return np.concatenate(found)


def median(found: Any) -> float:
    return float(np.median(np.abs(np.concatenate(list(found)))))


def _presets() -> str:
    unstated, sound, doubted = (preset_errors(chosen) for chosen in (UNSTATED, SOUND, DOUBTED))
    one_server = {name: error for name, error in sound.items() if "-1n" in name or "gb200-18n" in name}
    sets = [
        ("Runs over the network whose NICs are not stated", "fitted", unstated),
        ("Sound runs whose hardware is stated", "fitted", sound),
        ("... those within one server", "fitted", one_server),
        (
            "... those over the network",
            "fitted",
            {name: sound[name] for name in sound if name not in one_server},
        ),
        ("The doubted `together-b200a` report", "SHARP fitted", doubted),
    ]
    totals = [
        (
            *(label, kind, len(runs), sum(map(len, runs.values())), f"{median(runs.values()):.1%}"),
            f"{max(median([error]) for error in runs.values()):.1%}",
            f"{max(np.abs(error).max() for error in runs.values()):.0%}",
        )
        for label, kind, runs in sets
    ]
    rows = [
        (name, f"{median([error]):.1%}", f"{error[0]:+.0%}", f"{error[-1]:+.0%}")
        for name, error in unstated.items()
    ]
    far_off = [
        f"`{name}` ({np.median(error):+.0%})"
        for name, error in (sound | doubted).items()
        if median([error]) > FAR_OFF
    ]
    return "\n\n".join([
        "### nccl-tests with presets alone",
        "Each run is modelled on a rail fabric, with the GPUs, NICs and algorithm that its source states. It has the "
        "preset's NICs if the source states none. The error is that in time, at each size from 16 MiB up.",
        table(["Runs", "Standing", "Count", "Points", "Median error", "Worst run's median", "Worst point"], totals),
        f"The target is a median error of 10%. It is {verdict(median(sound.values()) <= 0.1)} on the sound runs, "
        f"for which it was set, and {verdict(median(unstated.values()) <= 0.1)} on those without stated NICs.",
        "The values of `nccl` are fitted to all these runs but the doubted ones without SHARP, and the section on "
        "collectives gives the errors with each cluster left out. The doubted report contradicts itself and admits "
        "slow nodes. Polaris reaches three quarters of the rate of its NICs, for no reason that its description gives, "
        "and the `aws-p4d` run of NCCL 2.9 has the rate of a ring where the tuner takes a tree. Polaris's all-to-all "
        "is left out because it is far below the rate of its NICs, and Kestrel because its NICs are unknown and "
        "unlike any preset's.",
        table(["Run without stated NICs", "Median error", "Smallest size", "Largest size"], rows),
        f"Of the other runs, these have a median error above {FAR_OFF:.0%}, given here with its sign: "
        f"{', '.join(far_off)}.",
    ])  # fmt: skip


def _calibration() -> str:
    values, fitted, unfitted = polaris()
    return (
        "### Calibration\n\n`calibrate` was fitted to all-reduces on 2 and 8 nodes of Polaris, and then predicted the "
        f"all-reduce on 256 nodes. Over all {fitted.size} sizes the median error is {median([fitted]):.1%} "
        f"(target 30%: {verdict(median([fitted]) <= 0.3)}), and the worst is {np.abs(fitted).max():.0%}. With the "
        f"preset alone, the median is {median([unfitted]):.1%}. The run on 256 nodes is held out from the fitted "
        "values, but not from the choice of the model's form. The values are "
        f"{', '.join(f'`{key}: {value}`' for key, value in values.items() if key != 'fitted_to')}."
    )


def _point_to_point() -> str:
    rows = [
        (
            *(
                name,
                "fitted" if name.startswith(POINT_FITS) else "held out",
                unit,
                f"{seen:,.5g}",
                f"{ours:,.5g}",
            ),
            *(f"{ours / seen - 1:+.1%}", verdict(abs(ours / seen - 1) <= 0.05)),
        )
        for name, unit, seen, ours in peaks()
    ]
    return (
        "### Point to point\n\nEach row is the peak bandwidth or the least latency of one sweep. The `mpi` "
        "software and the NICs' latencies are fitted to the rows that say so.\n\n"
        f"{table(['Run', 'Standing', 'Unit', 'Measured', 'Predicted', 'Error', 'Within 5%'], rows)}"
    )


def section(docs: Path) -> str:
    worst = np.abs(pcie_errors())
    return "\n\n".join([
        "These runs use the default engine. As in `flowmodel sizes`, the sizes of one run share at most "
        f"{BUDGETS_PER_STUDY} times its default `budget`. The measurements are in `validation/hardware/`, with "
        "[their sources](../../validation/hardware/README.md).",
        _presets(),
        _calibration(),
        _point_to_point(),
        f"### PCIe\n\nOver the {worst.size} figures of the pcie-bench model, the worst error is {worst.max():.3%} "
        f"(target 1%: {verdict(worst.max() <= 0.01)}). That is a comparison of two models, and involves no fit.",
    ])  # fmt: skip
