"""The flow engine beside SimGrid, and at scale."""

import tempfile
from pathlib import Path

import flowmodel as fm
from validation.common import cpu_seconds, run_apart, table, verdict
from validation.simgrid_cases import POISSON, poisson_reference, run_simgrid, write_case

TITLE = "The flow engine"
PERMUTATION = {"kind": "permutation", "size": "16MiB"}
ALL_TO_ALL = {"kind": "all-to-all", "size": "128MiB"}
UNEVEN = ALL_TO_ALL | {"spread": 0.9}
# Title, k, workload, tolerance, SimGrid's faster mode, and the speed-up to reach.
SIDE_BY_SIDE = [
    ("Poisson, web-search sizes, 50% load, 10,000 flows, 1,024 hosts", 16, POISSON, 0, "lazy", 500),
    ("Permutation, 8,192 hosts", 32, PERMUTATION, 0, "lazy", 70),
    ("Equal all-to-all, 128 hosts", 8, ALL_TO_ALL, 0, "full", 400),
    ("Uneven all-to-all, 128 hosts, tolerance 0.001", 8, UNEVEN, 0.001, "full", 500),
]
# Title, k, routing, workload, and the most Y and GB.
AT_SCALE = [
    ("ECMP permutation, 65,536 hosts", 64, "ecmp", PERMUTATION, 0.15, None),
    ("Sprayed permutation, 1,024,000 hosts", 160, "spray", PERMUTATION, 0.2, 4),
    ("Sprayed equal all-to-all, 65,536 hosts", 64, "spray", ALL_TO_ALL | {"size": "64GiB"}, 1, None),
    ("ECMP uneven all-to-all, 1,024 hosts", 16, "ecmp", UNEVEN | {"size": "1GiB"}, 1, None),
]


def beside_simgrid() -> str:
    rows = []
    for title, k, item, tolerance, mode, target in SIDE_BY_SIDE:
        with tempfile.TemporaryDirectory() as folder:
            path = write_case(Path(folder), {"kind": "fat-tree", "k": k}, item, tolerance)
            theirs = poisson_reference() if item is POISSON else run_simgrid(Path(folder), mode)
            ours = cpu_seconds(lambda path=path: fm.run(fm.load(path)).flows, repeats=15)
            error = fm.run(fm.load(path)).makespan_s / theirs.makespan_s - 1
        met = theirs.cpu_s / ours >= target and abs(error) <= max(2 * tolerance, 1e-9)
        times = f"{theirs.cpu_s:.2f} s", f"{ours:.3f} s", f"{theirs.cpu_s / ours:.0f}×"
        rows.append((title, *times, f"{error:+.1e}", f"{target}×", verdict(met)))
    return table(["Case", "SimGrid", "flowmodel", "Speed-up", "Makespan error", "Target", ""], rows)


def scenario(k: int, routing: str, item: dict) -> dict:
    return {"engine": "flow", "fabric": {"kind": "fat-tree", "k": k}, "routing": routing, "workload": [item]}


def at_scale(y: float) -> str:
    rows = []
    for title, k, routing, item, most_y, most_gb in AT_SCALE:
        used = min(run_apart(scenario(k, routing, item), scenario(8, routing, item)) for _ in range(2))
        met = used.cpu_s <= most_y * y and used.peak_gb <= (most_gb or used.peak_gb)
        measured = f"{used.cpu_s:.2f} s = {used.cpu_s / y:.2f} Y", f"{used.peak_gb:.2f} GB"
        rows.append((title, *measured, f"{most_y} Y" + (f", {most_gb} GB" if most_gb else ""), verdict(met)))
    few, many = (
        run_apart(scenario(16, "ecmp", {**POISSON, "flows": flows}), warm_up=scenario(16, "ecmp", POISSON))
        for flows in (100_000, 1_000_000)
    )
    time, memory = many.cpu_s / few.cpu_s, many.peak_gb / few.peak_gb
    growth = (
        f"{few.cpu_s:.2f} s, {many.cpu_s:.2f} s: {time:.1f}×",
        f"{few.peak_gb:.2f}, {many.peak_gb:.2f} GB: {memory:.1f}×",
    )
    rows.append(
        ("Poisson, 100,000 then 1,000,000 flows", *growth, "15×, 12×", verdict(time <= 15 and memory <= 12))
    )
    return table(["Case", "Time", "Peak memory", "Target", ""], rows)


def section(y: float) -> str:
    return (
        "Both read the same files of pinned paths on a 400G fat tree. flowmodel is timed from the files to the table "
        "of finish times, and SimGrid over its set-up and simulation. Runs are exact unless a tolerance is named. In "
        "the uneven case each pair sends 0.1 to 1.9 MiB.\n\n"
        f"{beside_simgrid()}\n\nThese are built from their specs under the default tolerance, and timed up to the "
        f"summary. The first four are the better of two runs.\n\n{at_scale(y)}"
    )
