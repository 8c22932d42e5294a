"""The flow engine's loss model against packets that are really lost."""

from pathlib import Path
from typing import Any

import numpy as np

import flowmodel as fm
from validation.common import table, verdict

TITLE = "Loss: the flow engine against packets"
BOUND = 0.10
SEEDS = (1, 2, 3)


def _case(
    workload: dict[str, Any], loss: float, cable: str = "h0 leaf0", delay: str = "2us", **keys: Any
) -> dict[str, Any]:
    return {
        "fabric": {"kind": "leaf-spine", "leaves": 2, "spines": 4, "hosts_per_leaf": 4, "delay": delay},
        "failures": [{"cable": cable.split(), "loss": loss}],
        "workload": [workload],
        "routing": keys.pop("routing", "ecmp"),
        "transport": {"kind": "roce", **keys},
    }


def _flows(size: str, count: int = 1, every_us: float = 0) -> dict[str, Any]:
    flows = [{"src": "h0", "dst": "h4", "size": size, "start": f"{n * every_us}us"} for n in range(count)]
    return {"kind": "flows", "flows": flows}


SELECTIVE = {"recovery": "selective"}
RING = {"kind": "all-reduce", "size": "128MB", "algorithm": "ring"}
SHIFT = {"kind": "shift", "offset": 4, "size": "50MB"}
CASES = {
    "one 200 MB flow, go-back-N, 0.1%": _case(_flows("200MB"), 1e-3),
    "one 50 MB flow, go-back-N, 1%": _case(_flows("50MB"), 1e-2),
    "one 10 MB flow, go-back-N, 5%": _case(_flows("10MB"), 5e-2),
    "one 200 MB flow, selective, 5%": _case(_flows("200MB"), 5e-2, **SELECTIVE),
    "a 1 MB window over 80 us, go-back-N, 1%": _case(_flows("50MB"), 1e-2, delay="10us", window="1MB"),
    "8 flows from one NIC, go-back-N, 1%": _case(_flows("10MB", 8), 1e-2),
    "sprayed shift, one uplink at 1%, go-back-N": _case(SHIFT, 1e-2, "leaf0 spine0", routing="spray"),
    "2,000 messages of 64 kB, go-back-N, 1%": _case(_flows("64kB", 2000, 50), 1e-2),
    "2,000 messages of 64 kB, selective, 1%": _case(_flows("64kB", 2000, 50), 1e-2, **SELECTIVE),
    "ring all-reduce, go-back-N, 0.2%": _case(RING, 2e-3),
    "DCTCP, selective, 0.1%": _case(_flows("200MB"), 1e-3, congestion="dctcp", **SELECTIVE),
    "3:1 incast under PFC alone, selective, 1%": _case(
        {"kind": "incast", "senders": 3, "size": "50MB"}, 1e-2, congestion="none", **SELECTIVE
    ),
    "4:1 incast under DCQCN, go-back-N, 0.1%": _case({"kind": "incast", "senders": 4, "size": "50MB"}, 1e-3),
}
HEAVY = {
    f"{name}, {loss:.0%}": _case(workload, loss, **keys)
    for loss in (0.2, 0.4)
    for name, workload, keys in (
        ("one 2 MB flow, go-back-N", _flows("2MB"), {}),
        ("200 messages of 64 kB, go-back-N", _flows("64kB", 200, 500), {}),
        ("200 messages of 64 kB, selective", _flows("64kB", 200, 500), SELECTIVE),
        ("DCTCP, selective", _flows("2MB"), {"congestion": "dctcp", **SELECTIVE}),
    )
}
"""A few timeouts make up much of these times, so they need more seeds."""
HEAVY_SEEDS = tuple(range(1, 21))


def completion(keys: dict[str, Any], engine: str, seeds: tuple[int, ...] = SEEDS) -> tuple[float, float]:
    """The mean and the 99th percentile of completion times over all seeds. A collective counts as one."""
    results = [fm.run(fm.Scenario(**keys, engine=engine, seed=seed)) for seed in seeds]
    tables = [result.operations if keys["workload"][0] is RING else result.flows for result in results]
    times = np.concatenate([rows.finish_s - rows.start_s for rows in tables])
    return float(times.mean()), float(np.percentile(times, 99))


def section(docs: Path) -> str:
    rows = []
    for name, keys in (CASES | HEAVY).items():
        seeds = HEAVY_SEEDS if name in HEAVY else SEEDS
        clean = completion({**keys, "failures": []}, "packet", SEEDS[:1])[0]
        truth = np.array(completion(keys, "packet", seeds))
        cells = []
        for engine in ("flow", "auto"):
            mean, tail = completion(keys, engine, seeds) / truth - 1
            cells += [f"{mean:+.1%}, {tail:+.1%}", verdict(abs(mean) <= BOUND)]
        rows.append((name, f"{truth[0] / clean:.2f}x", *cells))
    intro = (
        "Each case has two leaves and four spines at 400 Gb/s under `roce`, with one lossy cable, and is run with "
        "three seeds, or twenty where the loss is heavy. "
        "The cost of loss is the mean completion time in `packet`, divided by that without loss. The "
        "errors are those against `packet` in the mean and in the 99th percentile of the completion times. The "
        "loss model involves no fit. `flow` has no DCQCN, so it misses the incast under it with or without loss."
    )
    target = f"Mean within {BOUND:.0%}"
    header = ["Case", "Cost of loss", "Errors of `flow`", target, "Errors of the default", target]
    return f"{intro}\n\n{table(header, rows)}"
