"""The optimal routing, the solved allocations and failure studies."""

import json
import subprocess
import sys
import time
from typing import Any

from validation.common import ROOT, peak_gb, table, verdict

TITLE = "Optimisation and failure studies"
MOST_GB = 4
PERMUTATION = {"workload": {"kind": "permutation", "size": "1GB"}}
POISSON = {"workload": {"kind": "poisson", "load": 0.5, "flows": 500}}
ONE_PERCENT = {"failures": {"random_cables": 0.01}}
DRAGONFLY = {
    **{"kind": "dragonfly", "groups": 33, "routers_per_group": 8},
    **{"hosts_per_router": 4, "global_links_per_router": 4},
}


def fat_tree(k: int) -> dict[str, Any]:
    return {"fabric": {"kind": "fat-tree", "k": k}} | PERMUTATION


# The name, the function of flowmodel, the scenario, the function's options, and the target in Y if there is one.
CASES: list[tuple[str, str, dict[str, Any], dict[str, Any], float | None]] = [
    (
        "`optimal`: permutation on a 1,024-host fat tree, 1% of cables failed",
        *("run", fat_tree(16) | ONE_PERCENT | {"routing": "optimal"}, {}, 2),
    ),
    (
        "100 failure samples: sprayed permutation on 8,192 hosts, 1% of cables failed",
        *("failures", fat_tree(32) | ONE_PERCENT | {"routing": "spray"}, {"samples": 100}, 3),
    ),
    (
        "`optimal`: permutation on a 1,056-host dragonfly",
        *("run", {"fabric": DRAGONFLY, "routing": "optimal"} | PERMUTATION, {}, None),
    ),
    (
        "`proportional`: hashed permutation on a 1,024-host fat tree",
        *("run", fat_tree(16) | {"allocation": "proportional"}, {}, 0.1),
    ),
    (
        "`proportional`: 500 Poisson flows on a 128-host fat tree",
        *("run", fat_tree(8) | POISSON | {"allocation": "proportional"}, {}, 0.5),
    ),
    ("`explain`: hashed permutation on 8,192 hosts", "explain", fat_tree(32), {}, None),
]


def section(y: float) -> str:
    rows = []
    for number, (name, *_, target) in enumerate(CASES):
        command = [sys.executable, "-m", __name__, str(number)]
        cpu_s, peak = json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)
        judged = (target, verdict(cpu_s <= target * y and peak <= MOST_GB)) if target else ("none", "")
        rows.append((name, f"{cpu_s:.2f}", f"{cpu_s / y:.2f}", f"{peak:.2f}", *judged))
    header = ["Case", "CPU s", "In Y", "Peak GB", "Target, Y", f"Target and {MOST_GB} GB"]
    return f"The failure study's time includes its search for the worst cable and switch.\n\n{table(header, rows)}"


def _measure(function: str, scenario: dict[str, Any], options: dict[str, Any]) -> tuple[float, float]:
    import cvxpy  # noqa: F401 (part of a warm process)

    import flowmodel as fm

    work = getattr(fm, function)
    work(
        fm.Scenario(**scenario | fat_tree(4) | {"failures": {"random_cables": 0.1, "capacity": 0.5}}),
        **options,
    )
    began = time.process_time()
    work(fm.Scenario(**scenario), **options)
    return time.process_time() - began, peak_gb()


if __name__ == "__main__":
    print(json.dumps(_measure(*CASES[int(sys.argv[1])][1:4])))
