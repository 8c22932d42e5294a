"""The default engine at scale."""

import os
import time
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

import flowmodel as fm
from validation.benchmarks.training import llama
from validation.checks.auto import fat_tree, gpus, item, moe
from validation.common import cpu_seconds, run_apart, table, verdict

TITLE = "The default engine"
MOST_OVER_FLOW = 1.2
TURNS = 9
"""The engines run in turn, so that both meet the same disturbances. The least time of each counts."""
ROCE = {"transport": "roce", "routing": "ecmp"}
WARM_UP = fat_tree(16) | ROCE | {"workload": [item("permutation", "100MB")], "budget": "0.05s"}
CASES: dict[str, tuple[dict[str, Any], float, float | None]] = {
    "Llama 3 405B on 16,384 GPUs": (llama(16_384, "ecmp") | {"engine": "auto"}, 1, 4),
    "Llama 3 405B on 131,072 GPUs": (llama(131_072, "ecmp") | {"engine": "auto"}, 4, 6),
    "A permutation of 40 MB on 65,536 hosts": (
        fat_tree(64) | {"workload": [item("permutation", "40MB")]},
        1,
        None,
    ),
    "An all-to-all of 1 GB on 1,024 GPUs": (
        gpus("top-of-rack", 128) | {"workload": [item("all-to-all", "1GB")]},
        1,
        None,
    ),
    "MoE on 1,024 GPUs, in skewed groups of 64": (
        gpus("top-of-rack", 128) | {"workload": [moe(64, 4096, 1.0)]},
        1,
        None,
    ),
    **{
        f"Llama 3 405B on 16,384 GPUs, under `{transport}` with `{routing}`": (
            llama(16_384, routing) | {"engine": "auto", "transport": transport},
            1,
            4,
        )
        for transport, routing in (
            *((each, "adaptive") for each in ("infiniband", "uec", "slingshot")),
            *(("roce", each) for each in ("flowlet", "scheduled")),
        )
    },
}
"""Each with its targets in Y and in GB."""
PIECES = fat_tree(16) | {
    "workload": [item("permutation", size, name=size) for size in ("10MB", "500MB", "10GB")],
    "budget": "12s",
}
QUIET = {
    "A shift within leaves on 65,536 hosts": fat_tree(64) | {"workload": [item("shift", "40MB", offset=1)]},
    "A sprayed permutation on 65,536 hosts": fat_tree(64)
    | {"workload": [item("permutation", "40MB")], "routing": "spray"},
    "Llama 3 405B on 16,384 GPUs, sprayed": llama(16_384, "spray"),
}


def _on_every_core() -> tuple[str, ...]:
    scenario, seconds, results = fm.Scenario(**ROCE | PIECES), [], []
    for limit in ("1", str(os.cpu_count())) * 2:
        with patch.dict(os.environ, LOKY_MAX_CPU_COUNT=limit):
            began = time.perf_counter()
            results.append(fm.run(scenario).summary)
            seconds.append(time.perf_counter() - began)
    one, every = min(seconds[::2]), min(seconds[1::2])
    measured = f"{one:.1f} s on one core, {every:.1f} s on {os.cpu_count()}"
    title = "Permutations of three sizes on 1,024 hosts, by the wall clock"
    return title, measured, "the same result", verdict(results[0] == results[1])


def section(yardstick_s: float) -> str:
    rows = []
    for name, (keys, target, most_gb) in CASES.items():
        usage = run_apart(ROCE | keys, WARM_UP | {key: keys[key] for key in ROCE if key in keys})
        in_y = usage.cpu_s / yardstick_s
        met = in_y <= target and usage.peak_gb <= (most_gb or usage.peak_gb)
        wanted = f"{target:g} Y" + (f", {most_gb:g} GB" if most_gb else "")
        rows.append(
            (name, f"{usage.cpu_s:.1f} s = {in_y:.2f} Y, {usage.peak_gb:.1f} GB", wanted, verdict(met))
        )
    rows.append(_on_every_core())
    for name, keys in QUIET.items():
        scenario = fm.Scenario(**ROCE | keys)
        assert fm.run(scenario, engine="auto").summary["queues"]["method"] == "not needed", name
        turns = [partial(fm.run, scenario, engine=each) for each in ("auto", "flow") * TURNS]
        auto, flow = np.reshape([cpu_seconds(turn, repeats=1) for turn in turns], (TURNS, 2)).min(axis=0)
        met = auto <= MOST_OVER_FLOW * flow
        rows.append(
            (f"No queue: {name}", f"{auto / flow:.2f} times `flow`", f"{MOST_OVER_FLOW:g}", verdict(met))
        )
    return table(
        ["Under RoCE with ECMP, unless it says otherwise", "Measured", "Target", ""],
        rows,
    )
