"""``flowmodel crosscheck``."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import ScenarioError
from flowmodel.notes import Note, Noted, Notes, judged, noted
from flowmodel.problem.problem import Problem
from flowmodel.results.answer import Answer
from flowmodel.results.run import Run
from flowmodel.results.summary.stakes import stakes
from flowmodel.results.text import Row, TextTable, aligned, json_rows
from flowmodel.scenario.cache import caching
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import on_engine, problem_of, run_of, solve
from flowmodel.seeds import derive
from flowmodel.studies.crosscheck.piece import Piece, cut_piece
from flowmodel.studies.variants import whole_cost
from flowmodel.units import Time, format_size, format_time
from flowmodel.workload.steps import packets_needed

if TYPE_CHECKING:
    import pandas as pd

PACKETS = 2_000_000
"""The most data packets that are simulated by default."""
LEAST_PACKETS = 1000
PACKETS_PER_HOP = 5
WORST = 5
LEAST_LOAD = 0.8
"""A piece whose flows take less than this part of their time in the whole run is too lightly loaded."""
SAMPLED_PART = 0.9
"""The part of a piece's work that the default engine gets, where it is to be scored on a sample."""
AGAIN = "packet again"
"""The packet engine with other random marks and losses, which shows how much of a difference is chance."""
FIGURES = ("makespan", "mean", "p99")


class CrosscheckSummary(Noted):
    name: str
    packets: int
    flows: int
    piece: Row | None
    """What was checked, if only a part was."""
    engines: dict[str, Row]
    worst_flows: dict[str, list[Row]]


@dataclass(frozen=True, eq=False, repr=False)
class Crosscheck(Answer[CrosscheckSummary]):
    """The engines side by side."""

    flows: pd.DataFrame
    """A row per flow: ``id, src, dst, bytes, operation``, and its completion time in each engine."""
    outputs: ClassVar = {"crosscheck.json": "summary", "completion.csv": "flows"}

    def __repr__(self) -> str:
        return _text(self.summary)


@caching()
def crosscheck(scenario: Scenario, *, packets: int = PACKETS, progress: Progress | None = None) -> Crosscheck:
    """Run every engine, and score it against packets. Past ``packets``, a piece is checked instead."""
    if packets < LEAST_PACKETS:
        raise ScenarioError(f"{packets} is too few. Use {LEAST_PACKETS} or more.", "packets")
    report = progress or no_progress
    given, scenario = scenario, on_engine(scenario, "flow")
    whole = problem_of(scenario)
    with scenario.locating():
        needed = packets_needed(whole.workload)
        if not needed:
            raise ScenarioError(
                "nothing is sent, so there is nothing to compare. Add a transfer.", "workload"
            )
        large = (whole.workload.paths_from >= 0).any() or max(needed, _hop_cost(whole)) > packets
        piece = cut_piece(run_of(scenario), whole.policy, packets) if large else None
    runs = _Runs(scenario, whole, piece)
    engines = ("packet", AGAIN, "ode", "flow", "auto")
    for place, engine in enumerate(engines):
        runs.add(engine, lambda done, place=place: report((place + done) / len(engines)))  # type: ignore[misc]
    flows = runs.flows()
    warnings = []
    if piece and whole.workload.background.any():
        warnings.append(
            Note(
                "piece-without-background",
                "The piece leaves out the background load. Raise --packets to check the whole run.",
            )
        )
    if piece and "flow" in runs.runs and (part := runs.times("flow").sum() / piece.seconds) < LEAST_LOAD:
        text = (
            f"The piece lacks other traffic or overheads: in the flow engine its flows take {part:.0%} of their time "
            "in the whole run, so it may understate the errors. Raise --packets, or check a smaller fabric."
        )
        warnings.append(Note("light-piece", text))
    summary = CrosscheckSummary(
        name=scenario.name,
        packets=round(needed),
        flows=len(flows),
        piece={**piece.figures, "packets": round(packets_needed(piece.workload))} if piece else None,
        engines={engine: runs.score(engine) for engine in reversed(engines)},
        worst_flows={
            engine: _worst(flows, engine) for engine in ("auto", "flow", "ode") if engine in runs.runs
        },
        **noted(judged(*runs.runs["packet"].parts, **stakes(runs.runs["packet"])), Notes(warnings=warnings)),
    )
    return Crosscheck(summary, given, flows)


def _hop_cost(whole: Problem) -> float:
    """What many small flows, or sprayed ones, cost in packets: each takes memory and ode time on every link."""
    routes, workload = whole.routes, whole.workload
    on_links = (
        routes.matrix
        @ (routes.links_per_column > 0)
        * routes.size
        / np.maximum(workload.message[routes.task], 1)
    )
    spread = (routes.matrix > 0) @ routes.links_per_column
    return PACKETS_PER_HOP * float(np.maximum(on_links, spread).sum())


class _Runs:
    """Every engine's run of the same problem."""

    def __init__(self, scenario: Scenario, whole: Problem, piece: Piece | None) -> None:
        self.scenario, self.whole, self.piece = scenario, whole, piece
        self.single = piece.workload if piece else whole.workload
        self.runs: dict[str, Run] = {}
        self.cpu_s: dict[str, float] = {}
        self.refusals: dict[str, str] = {}
        self.whole_auto: Run | None = None

    def add(self, name: str, progress: Progress) -> None:
        scenario, problem = (
            on_engine(self.scenario, name.split()[0]),
            replace(self.whole, workload=self.single),
        )
        if name == AGAIN:
            problem = replace(problem, seed=derive(scenario.seed, "again"))
        try:
            if name == "auto" and self.piece:
                scenario = self._as_for_the_whole(scenario)
            _warm_up(scenario, problem)
            began = time.process_time()
            self.runs[name] = solve(scenario, problem, progress)
            self.cpu_s[name] = time.process_time() - began
        except ScenarioError as error:
            if name == "packet":
                raise
            self.refusals[name] = error.message

    def _as_for_the_whole(self, scenario: Scenario) -> Scenario:
        """If the default engine samples the whole run, a budget with which it must sample the piece too."""
        self.whole_auto = solve(scenario, self.whole)
        if not self.whole_auto.is_sampled:
            return scenario
        cost = whole_cost(scenario, replace(self.whole, workload=self.single), self.runs["flow"])
        budget = min(scenario.budget, SAMPLED_PART * cost)
        return scenario.model_copy(update={"budget": Time.of(budget)})

    @property
    def tasks(self) -> IntArray:
        return self.runs["packet"].transfers

    def times(self, name: str) -> FloatArray:
        return (self.runs[name].finish - self.runs[name].start)[self.tasks]

    def _figures(self, name: str) -> tuple[float, ...]:
        return (
            self.runs[name].makespan,
            float(self.times(name).mean()),
            float(np.percentile(self.times(name), 99)),
        )

    def score(self, name: str) -> Row:
        if name in self.refusals:
            return {"refused": self.refusals[name]}
        figures = list(zip(FIGURES, self._figures(name), self._figures("packet"), strict=True))
        return {
            **{f"{key}_s": own for key, own, _ in figures},
            **{f"{key}_error": own / truth - 1 for key, own, truth in figures},
            "per_flow_error": float(np.abs(self.times(name) / self.times("packet") - 1).mean()),
            "cpu_s": self.cpu_s[name],
            **(_method(self.runs[name]) if name == "auto" else {}),
            **({"whole": _method(self.whole_auto)} if name == "auto" and self.whole_auto else {}),
        }

    def flows(self) -> pd.DataFrame:
        """In a piece, a flow's ``id`` is that of the transfer of the whole run that it is a part of."""
        from flowmodel.results.tables import flows_table, operation_names, transfer_columns

        table = flows_table(self.runs["packet"]).drop(columns=["start_s", "finish_s"])
        if self.piece:
            run, origin = run_of(self.scenario), self.piece.origin[self.tasks]
            ids = transfer_columns(run.fabric, run.workload, run.transfers)["id"]
            table["id"] = ids[np.searchsorted(run.transfers, origin)]
            table["operation"] = operation_names(run.workload, origin)
        return table.assign(
            **{
                f"{name}_s": self.times(name)
                for name in ("flow", "ode", "packet", "auto")
                if name in self.runs
            }
        )


def _method(run: Run) -> Row:
    cost = run.timeline.queue_cost
    assert cost
    return {"makespan_s": run.makespan, "method": cost.method, "detail": cost.detail}


@caching()
def _warm_up(scenario: Scenario, problem: Problem) -> None:
    """Run two small flows, so that loading or compiling the kernels is not counted as the engine's time."""
    keys: Row = {
        "fabric": {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 2, "delay": "1us"},
        "workload": [{"kind": "incast", "size": "4MB"}],
        "routing": "ecmp" if problem.policy.hashes else "spray",
    }
    for index in problem.workload.classes_in_use:
        transport = problem.workload.classes[index].spec.transport or scenario.transport
        run_of(Scenario(engine=scenario.engine, transport=transport, **keys))


def _worst(flows: pd.DataFrame, engine: str) -> list[Row]:
    error = flows[f"{engine}_s"] / flows["packet_s"] - 1
    return json_rows(flows.assign(error=error).loc[error[error != 0].abs().nlargest(WORST).index])


def _text(summary: CrosscheckSummary) -> str:
    lines = [*filter(None, [summary["name"]]), *verdict(summary), *how_auto_ran(summary), ""]
    if piece := summary["piece"]:
        lines += [
            f"The whole run is too large ({summary['packets']:,} packets), so only a piece was checked:",
            f"{summary['flows']:,} flows around the busiest links, {', '.join(piece['links'])},",
            f"from {format_time(piece['from_s'])} to {format_time(piece['to_s'])}. The figures are the piece's, "
            "not the whole run's. --packets makes it larger.",
            "",
        ]
    lines += [*aligned(*engines_table(summary)), *refusals(summary)]
    lines.append("Errors are against packet. 'packet again' differs from it only by chance.")
    for engine, flows in summary["worst_flows"].items():
        lines += ["", f"Where {engine} differs most", *aligned(*worst_table(engine, flows))] * bool(flows)
    return "\n".join(lines)


def verdict(summary: CrosscheckSummary) -> list[str]:
    """How far each engine is from the packets, and then how much of that could be chance."""
    errors = {name: f"{score['makespan_error']:+z.1%}" for name, score in scores(summary).items()}
    each = ", ".join(f"{name} {errors[name]}" for name in ("auto", "flow", "ode") if name in errors)
    whose = "On a piece of the run, the makespan's" if summary["piece"] else "The makespan's"
    chance = (
        [f"By chance alone, a second run of packets differs by {errors[AGAIN]}."] if AGAIN in errors else []
    )
    return [f"{whose} error against packets: {each or 'unknown'}.", *chance]


def scores(summary: CrosscheckSummary) -> dict[str, Row]:
    """Those of the engines that ran."""
    return {name: score for name, score in summary["engines"].items() if "refused" not in score}


def how_auto_ran(summary: CrosscheckSummary) -> list[str]:
    def queues(found: Row) -> str:
        by = f" by the {found['detail']} engine" * (found["method"] == "integrated whole")
        return f"queues were {found['method']}{by}"

    if (score := scores(summary).get("auto")) is None:
        return []
    if (whole := score.get("whole")) is None:
        return [f"In auto, {queues(score)}."]
    return [
        f"For the whole run auto gives {format_time(whole['makespan_s'])}, and its {queues(whole)}.",
        f"On the piece, where it is scored, its {queues(score)}.",
    ]


def refusals(summary: CrosscheckSummary) -> list[str]:
    return [f"{name}: {score['refused']}" for name, score in summary["engines"].items() if "refused" in score]


def engines_table(summary: CrosscheckSummary) -> TextTable:
    header = ["Engine", "makespan", "error", "mean time", "error", "p99 time", "error", "per flow", "CPU"]
    return TextTable(header, [_row(*each) for each in sorted(scores(summary).items())])


def worst_table(engine: str, flows: list[Row]) -> TextTable:
    rows = [
        (
            *(flow["id"], flow["src"], flow["dst"], format_size(flow["bytes"])),
            *(format_time(flow[f"{engine}_s"]), format_time(flow["packet_s"]), f"{flow['error']:+z.1%}"),
        )
        for flow in flows
    ]
    return TextTable(["Flow", "from", "to", "size", engine, "packet", "error"], rows, 3)


def _row(name: str, score: dict[str, float]) -> list[str]:
    def error(key: str, sign: str = "+") -> str:
        return "" if name == "packet" else f"{score[f'{key}_error']:{sign}z.1%}"

    cells = [cell for key in FIGURES for cell in (format_time(score[f"{key}_s"]), error(key))]
    return [name, *cells, error("per_flow", ""), f"{score['cpu_s']:.3f} s"]
