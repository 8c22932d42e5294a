"""Hand a scenario to a packet simulator, and check the files by reading them back."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from flowmodel.engines.interface import Progress
from flowmodel.errors import check_choice
from flowmodel.formats.common.export import Case, Export
from flowmodel.formats.htsim.export import export_htsim
from flowmodel.formats.ns3.export import export_ns3
from flowmodel.formats.simai.export import export_simai
from flowmodel.notes import Note, Noted, Notes, noted
from flowmodel.results.output.files import check_targets, write_files
from flowmodel.results.run import Run
from flowmodel.results.text import labelled, titled
from flowmodel.scenario.cache import caching
from flowmodel.scenario.document import dump_yaml
from flowmodel.scenario.loading import load
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import problem_of, run_of
from flowmodel.studies.export_case import FlowsOfRun, as_single_flows
from flowmodel.units import Time, format_time
from flowmodel.wording import count

TARGETS: dict[str, Callable[[Case], Export]] = {
    "htsim": export_htsim,
    "ns3": export_ns3,
    "simai": export_simai,
}
READ_BACK, PATHS, NOTES, POINT = "read-back.yaml", "paths.txt", "not-expressed.txt", "point.yaml"
SAME_MAKESPAN = 1e-3
"""Rounding sizes to bytes and delays to nanoseconds stays well within this fraction."""
_KEPT_KEYS = (
    "format",
    "name",
    "seed",
    "engine",
    "budget",
    "tolerance",
    "allocation",
    "transport",
    "switches",
    "ode",
    "packet",
)
_WRITTEN_KEYS = ("fabric", "server", "software", "failures", "routing", "groups", "workload", "sweep")


class Exported(Noted):
    folder: str
    to: str
    files: list[str]
    flows: int
    not_expressed: list[str]
    makespan_s: float
    read_back_makespan_s: float


def export(scenario: Scenario, to: str, folder: str | Path, progress: Progress | None = None) -> Exported:
    """Write the scenario's topology, traffic and settings for ``htsim``, ``ns3`` or ``simai``.

    Returns the ``files``, what is ``not_expressed`` in them, and ``makespan_s`` beside ``read_back_makespan_s``.
    """
    check_targets([Path(folder, READ_BACK)], scenario.files())
    files, summary = _prepare(scenario, to, Path(folder), progress)
    paths = {Path(folder, name): text for name, text in files.items()}
    write_files(paths, scenario.files(), Path(folder, READ_BACK))
    return summary


def export_ranked(
    scenarios: Sequence[Scenario], to: str, folder: Path, progress: Progress | None = None
) -> list[Exported]:
    """Export scenarios, best first, to the folders ``1``, ``2``, ... Each also gets its scenario."""
    files, summaries = dict[Path, str](), []
    for rank, scenario in enumerate(scenarios, 1):
        own, summary = _prepare(scenario, to, folder / str(rank), progress)
        files |= {
            folder / str(rank) / name: text for name, text in (own | {POINT: scenario.to_yaml()}).items()
        }
        summary["files"].append(POINT)
        summaries.append(summary)
    write_files(files, [path for scenario in scenarios for path in scenario.files()], folder / READ_BACK)
    return summaries


@caching()
def _prepare(
    scenario: Scenario, to: str, folder: Path, progress: Progress | None
) -> tuple[dict[str, str], Exported]:
    """The files of an export, not yet written, and its summary."""
    check_choice(to, TARGETS, "to")
    flows = FlowsOfRun(scenario, as_single_flows(problem_of(scenario)), progress, with_servers=to == "simai")
    with scenario.locating():
        case = flows.case
        written = TARGETS[to](case)
    paths = flows.paths(written)
    files = written.files | ({PATHS: paths} if paths else {})
    files[READ_BACK] = _read_back_scenario(flows, written, bool(paths))
    notes = [*written.not_expressed, *flows.not_expressed(), *_of_the_scenario(scenario, case, bool(paths))]
    files[NOTES] = "".join(f"- {note}\n" for note in notes)
    run, read_back = run_of(scenario, progress), _read_back(files)
    makespan, again = run.makespan, read_back.makespan
    same = (SAME_MAKESPAN + run.noise + read_back.noise) * makespan
    warnings = []
    if abs(again - makespan) > same:
        folding = abs(case.makespan - makespan) > same
        text = f"Read back, the export takes {format_time(again)} and the scenario {format_time(makespan)}. "
        text += f"Its collectives, run flow by flow, make it {format_time(case.makespan)}. " * folding
        warnings.append(Note("read-back-differs", f"{text}{NOTES} lists what the files leave out."))
    return files, Exported(
        folder=str(folder),
        to=to,
        files=list(files),
        flows=case.task.size,
        not_expressed=notes,
        makespan_s=makespan,
        read_back_makespan_s=again,
        **noted(Notes(warnings=warnings)),
    )


def export_text(summary: Exported) -> str:
    makespan, again = format_time(summary["makespan_s"]), format_time(summary["read_back_makespan_s"])
    return titled(
        f"{summary['folder']} has {summary['flows']:,} flows for {summary['to']}: {', '.join(summary['files'])}.",
        f"Makespan {makespan}; read back from the files, {again}.",
        *labelled(summary["not_expressed"], "Not expressed"),
    )


def _idle_at_the_end(case: Case) -> float:
    return case.makespan - float((case.finish - case.workload.duration)[case.task].max())


def _read_back_scenario(flows: FlowsOfRun, written: Export, has_paths: bool) -> str:
    policy, case = flows.problem.policy, flows.case
    given = flows.scenario.to_data()
    data = {key: given[key] for key in _KEPT_KEYS if key in given}
    if case.workload.duration[case.task].any():  # The flows' start times already hold every overhead.
        data["transport"] = data.get("transport", {}) | {"latency": 0}
    data["fabric"] = {"kind": "file", **written.fabric}
    if flows.needs_layout:
        data["routing"] = "ecmp" if policy.hashes else "spray"
    else:
        data["routing"] = {key: value for key, value in policy.to_data().items() if key != "qps"}
    data["workload"] = [
        {"name": "traffic", "kind": "flows", **written.flows, **({"paths": PATHS} if has_paths else {})}
    ]
    if idle := _idle_at_the_end(case):
        data["workload"].append({"kind": "compute", "duration": str(Time.of(idle)), "after": ["traffic"]})
    return (
        "# Reads the exported topology and traffic, with the model settings of the original scenario.\n"
        + dump_yaml(data)
    )


def _of_the_scenario(scenario: Scenario, case: Case, has_paths: bool) -> Iterator[str]:
    if has_paths and not case.workload.pinned.task.size:
        yield f"The simulator's hashes will choose other paths than those in {PATHS}, which only flowmodel reads."
    if idle := _idle_at_the_end(case):
        yield f"The last {format_time(idle)} of the makespan sends nothing, so the simulator ends that much sooner."
    if case.workload.duration[case.task].any():
        yield "The overheads of NICs and software are in the start times only."
    if late := sum(failure.at > 0 for failure in scenario.failures):
        yield f"The fabric is as it stands at time 0, without {count(late, 'later failure')}."
    if scenario.allocation.kind != "max-min":
        yield f"Congestion control shares the bandwidth, in place of the allocation {scenario.allocation.kind}."
    if others := sorted({*scenario.changed()} - {*_KEPT_KEYS, *_WRITTEN_KEYS}):
        yield f"These keys of the scenario have no counterpart: {', '.join(others)}."


def _read_back(files: dict[str, str]) -> Run:
    with TemporaryDirectory() as scratch:
        write_files({Path(scratch) / name: text for name, text in files.items()})
        return run_of(load(Path(scratch) / READ_BACK))
