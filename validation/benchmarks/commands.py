"""A small command from start to end, and the steps of a run on a large list of flows."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import flowmodel as fm
from flowmodel.scenario.pipeline import workload_of
from validation.common import ROOT, cpu_seconds, table, verdict
from validation.simgrid_cases import POISSON, write_case

TITLE = "Commands and files"
FIRST_Y, LATER_Y = 0.4, 0.06
FLOWS = 500_000
QUEUES = ["--set", "transport=roce", "--set", "routing=ecmp", "--set", "workload.swap.size=1MB"]


def _command(package: Path, options: list[str]) -> float:
    """The CPU seconds of ``run`` on the quickstart, with the package that lies in a folder."""
    command = [sys.executable, "-m", "flowmodel", "run", str(ROOT / "scenarios/quickstart.yaml"), *options]
    names = os.environ.keys() - {"PYTHONDONTWRITEBYTECODE", "NUMBA_CACHE_DIR"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        command, cwd=package, env={n: os.environ[n] for n in names}, check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def small_runs(y: float) -> str:
    rows = []
    for title, options in (("`quickstart`", []), ("The same with 1 MB over RoCE, by packets", QUEUES)):
        with tempfile.TemporaryDirectory() as folder:
            caches = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / "flowmodel", Path(folder, "flowmodel"), ignore=caches)
            first, *later = (_command(Path(folder), options) for _ in range(5))
        for which, seconds, target in (("the first", first, FIRST_Y), ("later ones", min(later), LATER_Y)):
            measured = f"{seconds:.2f} s = {seconds / y:.3f} Y"
            judged = ("none", "") if options else (f"{target} Y", verdict(seconds <= target * y))
            rows.append((f"{title}: {which}", measured, *judged))
    return table(["The whole `run` command", "Time", "Target", ""], rows)


def large_tables() -> str:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        path = write_case(folder := Path(name), {"kind": "fat-tree", "k": 16}, POISSON | {"flows": FLOWS})
        flows = pd.read_csv(folder / "flows.csv").drop(columns=["after", "path"])
        flows.to_csv(folder / "flows.csv", index=False)
        flows.to_parquet(folder / "flows.parquet")
        for kind in ("csv", "parquet"):
            scenario = fm.load(path, {"workload.0.path": f"flows.{kind}"})
            reading, whole = (cpu_seconds(partial(work, scenario)) for work in (workload_of, fm.run))
            writing = cpu_seconds(partial(fm.run(scenario).write, folder / kind, format=kind))
            rows.append((f"`{kind}`", *(f"{each:.2f} s" for each in (reading, whole - reading, writing))))
    return table([f"{FLOWS:,} Poisson flows", "Reading", "Routing and simulating", "Writing"], rows)


def section(y: float) -> str:
    return (
        "The first run is that of a copy of the package with no bytecode and no compiled kernels. A small run that "
        "needs no queues takes no compiled kernel.\n\n"
        f"{small_runs(y)}\n\n{large_tables()}"
    )
