"""What the checks and the benchmarks share."""

import gc
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "validation" / "reference"
DOCS = ROOT / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def cpu_seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The least CPU time of some calls, fewer if they are slow. The first call may be the one that warms up.

    No call gets the fabric or the paths of the one before.
    """
    import flowmodel as fm

    times: list[float] = []
    while len(times) < repeats and (len(times) < 2 or sum(times) < 10):
        fm.clear_cache()
        gc.collect()
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


class Usage(NamedTuple):
    cpu_s: float
    peak_gb: float
    makespan_s: float


def run_apart(scenario: dict[str, Any], warm_up: dict[str, Any]) -> Usage:
    """Run a scenario in a process of its own, for its peak memory, once a small one has loaded the kernels."""
    command = [sys.executable, "-m", "validation.common", json.dumps([warm_up, scenario])]
    return Usage(*json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout))


def peak_gb() -> float:
    """This process's peak memory. Linux keeps ``ru_maxrss`` across exec, so there /proc is asked."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def _measure(warm_up: dict[str, Any], scenario: dict[str, Any]) -> Usage:
    import flowmodel as fm
    from flowmodel.compiler import Kernel

    Kernel.steps_left = 0  # or so small a run would load no kernel
    fm.run(fm.Scenario(**warm_up))
    fm.clear_cache()
    began = time.process_time()
    result = fm.run(fm.Scenario(**scenario))
    return Usage(time.process_time() - began, peak_gb(), result.makespan_s)


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
