"""How time and memory grow with the size of the input, for each reader and each study of a running cluster."""

import io
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import flowmodel as fm
from flowmodel.cli import main
from flowmodel.formats.csv.job_list import read_job_list
from flowmodel.formats.logs.steps import read_steps
from flowmodel.formats.slurm.sacct import read_sacct
from validation.common import ROOT, peak_gb, table, verdict

TITLE = "Ten times the size"
MOST_RATIO = 15
"""Sorting ten times as much takes about 13 times as long."""
LEAST_MB = 5
"""A smaller rise in memory is lost in what the allocator already holds, and counts as this."""
WARM_UP = 8
"""The usual size over that of the run which first loads the modules and kernels."""
DOWNLINKS = 32

Files = dict[str, Any]
"""Each file's lines, or the keys of a scenario."""


class Case(NamedTuple):
    name: str
    unit: str
    usual: int
    files: Callable[[int], Files]
    work: Callable[[], Any]


def _cables(nics: int) -> Iterator[tuple[str, int, str, int]]:
    """Both ends of each cable of a two-tier fabric, the lower first. Hosts have eight NICs."""
    for nic in range(nics):
        leaf, port = divmod(nic, DOWNLINKS)
        spine_port, spine = divmod(nic, nics // (2 * DOWNLINKS))
        yield f"gpu{nic // 8}", nic % 8, f"leaf{leaf}", port + 1
        yield f"leaf{leaf}", port + 1 + DOWNLINKS, f"spine{spine}", spine_port + 1


def _ports(nics: int) -> dict[str, list[tuple[int, str, int]]]:
    """Each device's ports, and where they lead."""
    found: dict[str, list[tuple[int, str, int]]] = {}
    for a, a_port, b, b_port in _cables(nics):
        found.setdefault(a, []).append((a_port, b, b_port))
        found.setdefault(b, []).append((b_port, a, a_port))
    return found


def _port(device: str, number: int) -> str:
    return f"ens{number}" if device.startswith("gpu") else f"Ethernet{number}"


def _lldp(nics: int) -> Iterator[str]:
    for device, ports in _ports(nics).items():
        yield f"{device}#show lldp neighbors"
        yield f"{'Port':14}{'Neighbor Device ID':25}{'Neighbor Port ID':20}TTL"
        yield from (f"{_port(device, own):14}{far:25}{_port(far, port):20}120" for own, far, port in ports)


def _netbox(nics: int) -> Iterator[str]:
    yield "Device A,Termination A,Device B,Termination B,Status"
    yield from (f'"{a}",{_port(a, i)},"{b}",{_port(b, j)},Connected' for a, i, b, j in _cables(nics))


def _iblinkinfo(nics: int) -> Iterator[str]:
    guids: dict[str, int] = {}

    def end(device: str, port: int) -> tuple[str, str, int]:
        name, port = (f"{device} mlx5_{port}", 1) if device.startswith("gpu") else (device, port)
        return f"0x{guids.setdefault(name, 16 * len(guids) + 16):016x}", name, port

    for device, ports in _ports(nics).items():
        for own, far, port in ports:
            (guid, name, own), (far_guid, far, port) = end(device, own), end(far, port)
            state = "==( 4X 106.25 Gbps Active/ LinkUp)==>"
            yield f'{guid} "{name}" 1 {own}[ ] {state} {far_guid} 2 {port}[ ] "{far}" ( )'


def _slurm(nodes: int) -> Iterator[str]:
    yield from ("- topology: cables", "  tree:", "    switches:")
    for leaf in range(nodes // DOWNLINKS):
        yield f"      - {{switch: s{leaf}, nodes: 'n[{leaf * DOWNLINKS}-{(leaf + 1) * DOWNLINKS - 1}]'}}"
    yield f"      - {{switch: top, children: 's[0-{nodes // DOWNLINKS - 1}]'}}"


def _sacct(jobs: int) -> Iterator[str]:
    yield "JobID|JobName|Submit|Elapsed|Timelimit|AllocTRES"
    for job in range(jobs):
        yield f'{job}|"run"|{1_750_000_000 + job}|01:{job % 60:02}:00|04:00:00|cpu=64,gres/gpu=8'


def _job_list(jobs: int) -> Iterator[str]:
    yield "id,submit_s,gpus,model,tp,pp,steps"
    yield from (f'"j{job}",{job},64,"llama3-70b",8,{1 << job % 3},{100 + job}' for job in range(jobs))


def _steps(steps: int) -> Iterator[str]:
    yield "model,gpus,step_time_s"
    yield from (f'"llama3-8b",{8 << step % 4},{1 + step % 7 / 100}' for step in range(steps))


def _counters(nics: int) -> Iterator[str]:
    yield "time,switch,port,tx_bytes"
    for device, ports in _ports(nics).items():
        for own, _, _ in ports:
            yield from (f"{60 * poll},{device},{_port(device, own)},{poll * 10**11}" for poll in range(5))


def _matrix(entries: int) -> Iterator[str]:
    """Each host sends to eight others."""
    yield "src,dst,gbps"
    hosts = entries // 8
    yield from (f"h{at // 8},h{(at // 8 + 1 + at % 8 * (hosts // 9)) % hosts},5" for at in range(entries))


def _runs(gpus: int) -> Iterator[str]:
    """Every four servers in a row, of which those with the first are slow."""
    yield "hosts,kind,bytes,time_s"
    for first in range(0, gpus // 8 - 3, 2):
        yield f"server[{first}-{first + 3}],all-reduce,1000000000,{0.006 if first else 0.02}"


def _racks(gpus: int) -> Iterator[str]:
    yield "rack,x_m,y_m,device"
    yield from (f"r{at},{at % 30 * 0.6:.1f},{at // 30 * 2.4:.1f}," for at in range(gpus // 16))
    yield from (
        f"r{at // 4},{at // 4 % 30 * 0.6:.1f},{at // 120 * 2.4:.1f},server{at}" for at in range(gpus // 8)
    )


def _rail(gpus: int, *workload: dict[str, Any], **keys: Any) -> Files:
    fabric = {"kind": "rail", "servers": gpus // 8, "radix": 64}
    cluster = {"fabric": fabric, "server": "dgx-h100", "transport": "infiniband", "engine": "flow"}
    return {"scenario.yaml": cluster | {"workload": workload, **keys}}


def _imported(its_format: str, lines: Iterable[str], **keys: Any) -> Files:
    fabric = {"kind": "file", "format": its_format, "path": "input", **keys}
    return {"input": lines, "scenario.yaml": {"fabric": fabric, "routing": "spray"}}


def _with_plan(gpus: int) -> Files:
    """The cluster, and another scenario that reads its cable plan back."""
    keys = _rail(gpus)["scenario.yaml"]
    plan = fm.cost(fm.Scenario(**keys)).cables.to_csv(index=False).splitlines()
    return _imported("csv", plan) | {"built.yaml": keys}


def _service(gpus: int) -> dict[str, Any]:
    return {"kind": "inference", "rate": gpus / 8, "requests": 10 * gpus}


def _command(name: str, *options: str) -> Callable[[], None]:
    def work() -> None:
        with redirect_stdout(io.StringIO()), redirect_stderr(errors := io.StringIO()):
            try:
                main([name, "scenario.yaml", *options])
            except SystemExit as stop:
                assert not stop.code, errors.getvalue()

    return work


def _build() -> None:
    fm.load("scenario.yaml").fabric.build()


RUN, INPUT = _command("run"), Path("input")
QUEUE = {"kind": "jobs", "mix": {"gpus": 16, "training": {"model": "llama3-8b"}}, "backfill": True}
CASES = [
    Case("Read LLDP neighbours", "NICs", 2048, lambda n: _imported("lldp", _lldp(n)), _build),
    Case("Read NetBox's cables", "NICs", 2048, lambda n: _imported("netbox", _netbox(n)), _build),
    Case("Read `iblinkinfo`", "NICs", 2048, lambda n: _imported("iblinkinfo", _iblinkinfo(n)), _build),
    Case(
        "Read `topology.yaml`",
        "nodes",
        2048,
        lambda n: _imported("slurm", _slurm(n), oversubscription=1),
        _build,
    ),
    Case("Read a cable plan", "GPUs", 2048, _with_plan, _build),
    Case("Read `sacct`", "jobs", 5000, lambda n: {"input": _sacct(n)}, lambda: read_sacct(INPUT, 8)),
    Case(
        "Read a list of jobs",
        "jobs",
        5000,
        lambda n: {"input": _job_list(n)},
        lambda: read_job_list(INPUT, fm.Training),
    ),
    Case(
        "Read measured steps",
        "steps",
        5000,
        lambda n: {"input": _steps(n)},
        lambda: read_steps(INPUT, ["model"]),
    ),
    Case(
        "`run` a queue on 512 GPUs", "jobs", 40, lambda n: _rail(512, QUEUE | {"count": n}, budget="1ms"), RUN
    ),
    Case(
        "`run` a matrix of demands",
        "entries",
        8192,
        lambda n: _rail(n // 8, {"kind": "matrix", "path": "input"}, routing="ecmp") | {"input": _matrix(n)},
        RUN,
    ),
    Case(
        "`traffic` from counters",
        "NICs",
        512,
        lambda n: _imported("lldp", _lldp(n)) | {"counters.csv": _counters(n)},
        _command("traffic", "counters.csv"),
    ),
    Case(
        "`grow` by a quarter",
        "GPUs",
        1024,
        lambda n: _rail(n, {"kind": "all-reduce", "size": "1GB"}, growth={"add": {"servers": n // 32}}),
        _command("grow"),
    ),
    Case(
        "`cost --out` with a list of racks",
        "GPUs",
        2048,
        lambda n: _rail(n, cost={"racks": {"positions": "input"}}) | {"input": _racks(n)},
        _command("cost", "--out", "out"),
    ),
    Case("`cabling` against its plan", "GPUs", 2048, _with_plan, _command("cabling", "input")),
    Case("`diagnose`", "GPUs", 256, lambda n: _rail(n) | {"input": _runs(n)}, _command("diagnose", "input")),
    Case("`run` a service", "GPUs", 128, lambda n: _rail(n, _service(n)), RUN),
    Case("`run` experts in groups of 32", "GPUs", 512, lambda n: _rail(n, {"kind": "moe", "ep": 32}), RUN),
]


def _write(case: Case, size: int, folder: Path) -> None:
    folder.mkdir()
    for name, content in case.files(size).items():
        (folder / name).write_text(json.dumps(content) if isinstance(content, dict) else "\n".join(content))


def _measure(case: Case, folder: Path) -> tuple[float, float]:
    """The CPU seconds that the work takes, and the megabytes by which it raises the process's peak."""
    with chdir(folder):
        began, held = time.process_time(), peak_gb()
        case.work()
        return time.process_time() - began, max(1e3 * (peak_gb() - held), LEAST_MB)


def _forked(work: Callable[[], Any]) -> Any:
    """The result of some work in a copy of this process, whose peak memory starts afresh."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(work()))
    process.start()
    sender.close()
    found = receiver.recv()
    process.join()
    return found


def _at_size(case: Case, size: int, small: Path) -> tuple[float, float]:
    folder = small.with_name(str(size))
    _forked(lambda: _write(case, size, folder))
    return _forked(lambda: (_measure(case, small), _measure(case, folder))[1])  # type: ignore[no-any-return]


def _row(case: Case) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as folder:
        _write(case, case.usual // WARM_UP, small := Path(folder, "small"))
        _measure(case, small)
        (seconds, mb), (more_seconds, more_mb) = (_at_size(case, case.usual * n, small) for n in (1, 10))
    ratios = more_seconds / seconds, more_mb / mb
    return (
        case.name,
        f"{case.usual:,} {case.unit}",
        *(f"{seconds:.2f}", f"{more_seconds:.2f}", f"{ratios[0]:.1f}"),
        *(f"{mb:.0f}", f"{more_mb:.0f}", f"{ratios[1]:.1f}"),
        verdict(max(ratios) <= MOST_RATIO),
    )


def section(_: float) -> str:
    header = ["Work", "Usual size", "CPU s", "At ten times", "Ratio", "MB", "At ten times", "Ratio"]
    method = (
        "Each case runs on a generated input of a usual size, and on one ten times as large. Each run has a process "
        "of its own, in which a small input has already loaded the modules and kernels. The memory is the rise in "
        f"that process's peak, and a rise of under {LEAST_MB} MB counts as {LEAST_MB}. Where the size is a number of "
        "GPUs or NICs, the traffic, the counters and the benchmark runs grow with it. `traffic` estimates a rate for "
        "each pair of leaves, so its answer is a hundred times as large. A rail fabric of over 2,048 GPUs has a third "
        "tier, and so more cables and paths for each GPU."
    )
    # This process holds memory that other sections have freed, which a run would take unseen.
    rows = subprocess.run(
        [sys.executable, "-m", __name__], cwd=ROOT, check=True, stdout=subprocess.PIPE
    ).stdout
    return f"{method}\n\n{table([*header, f'At most {MOST_RATIO}'], json.loads(rows))}"


if __name__ == "__main__":
    print(json.dumps([_row(case) for case in CASES]))
