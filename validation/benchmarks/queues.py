"""The ode and packet engines against the CPU time that ns-3 and htsim recorded for the same cases."""

from functools import partial
from statistics import median

import flowmodel as fm
from validation.checks.queues import CASES, facts, load
from validation.checks.spray import JUDGED, recorded_seconds
from validation.common import cpu_seconds, run_apart, table, verdict

TITLE = "The ode and packet engines"
LEAST_REFERENCE_S = 1.0
SPEED_UPS = {"ode": 10, "packet": 8}
AT_400G, SPRAYED = 100, 3
LARGE_IN_Y, LARGE_GB = 2, 2


def permutation(leaves: int, hosts_per_leaf: int) -> dict:
    shape = {"leaves": leaves, "spines": hosts_per_leaf, "hosts_per_leaf": hosts_per_leaf}
    return {
        "engine": "ode",
        "fabric": {"kind": "leaf-spine", **shape, "speed": "400Gbps", "delay": "1us"},
        "routing": "ecmp",
        "transport": "roce",
        "workload": [{"kind": "permutation", "size": "10MB"}],
    }


def section(yardstick_s: float) -> str:
    recorded = {name: facts(name)["cpu_s"] for name in CASES if facts(name)["cpu_s"] > LEAST_REFERENCE_S}
    ours = {
        engine: {name: cpu_seconds(partial(fm.run, load(name, engine)), repeats=10) for name in recorded}
        for engine in SPEED_UPS
    }
    targets = []
    for engine in SPEED_UPS:
        speed_up, bound = median(recorded[name] / ours[engine][name] for name in recorded), SPEED_UPS[engine]
        figure = f"`{engine}`: the median of the recorded time over ours"
        targets.append((figure, f"{speed_up:.1f}", f"at least {bound}", verdict(speed_up >= bound)))
    fast = median(recorded[name] / ours["ode"][name] for name in recorded if "400g" in name)
    targets.insert(
        1, ("The same on the 400G cases", f"{fast:.1f}", f"at least {AT_400G}", verdict(fast >= AT_400G))
    )
    sprayed = median(
        recorded_seconds(case)
        / cpu_seconds(partial(fm.run, fm.load(case / "scenario.yaml"), engine="packet"), repeats=1)
        for case in JUDGED.values()
        if recorded_seconds(case) > LEAST_REFERENCE_S
    )
    figure = "`packet` under `uec`: the same, for htsim's sprayed cases"
    targets.append((figure, f"{sprayed:.1f}", f"at least {SPRAYED}", verdict(sprayed >= SPRAYED)))
    large = run_apart(permutation(256, 64), permutation(2, 4))
    in_y, what = large.cpu_s / yardstick_s, "`ode`: 16,384-host ECMP permutation of 10 MB flows, 400G, RoCE"
    targets += [
        (what, f"{large.cpu_s:.1f} s, {in_y:.2f} Y", f"at most {LARGE_IN_Y} Y", verdict(in_y <= LARGE_IN_Y)),
        (
            "Its memory",
            f"{large.peak_gb:.2f} GB",
            f"at most {LARGE_GB} GB",
            verdict(large.peak_gb <= LARGE_GB),
        ),
    ]
    cases = [
        (name, f"{theirs:.2f}", *(f"{ours[engine][name]:.3f}" for engine in SPEED_UPS))
        for name, theirs in recorded.items()
    ]
    return "\n\n".join(
        [
            "The cases are those that cost the outside simulator more than a second. Its times were recorded "
            "with the cases, on a busy machine, and vary up to twofold. Ours include reading the files. The "
            "first four ratios are thus not from one run, and fall in proportion when this machine is slower "
            "than that one.",
            table(["Figure", "Measured", "Target", ""], targets),
            table(["Case", "Recorded (s)", *(f"`{engine}` (s)" for engine in SPEED_UPS)], cases),
        ]
    )
