"""Put an explanation together."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import DeadlockError, ScenarioError
from flowmodel.notes import Note, Notes, noted, notes_in
from flowmodel.problem.problem import Problem
from flowmodel.results.answer import Summary
from flowmodel.results.jobs import MOST_JOBS, job_of_tasks, silenced
from flowmodel.results.limit import COMPUTE, LATENCY, QUEUES, WAITING
from flowmodel.results.queues import queue_findings, queued_ports
from flowmodel.results.ranges.time_range import MAKESPAN
from flowmodel.results.run import Run
from flowmodel.routing.policies.spray import Spray
from flowmodel.routing.policies.weighted import Weighted
from flowmodel.scenario.cache import caching
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import on_engine, problem_of, result_of, run_of, solve
from flowmodel.studies.explain.changes import sped_up, used_parts, without_latency
from flowmodel.studies.explain.controls import other_controls
from flowmodel.studies.explain.demands import ADVICE, DemandExplanation, explain_demands
from flowmodel.studies.explain.jobs import job_slowdowns
from flowmodel.studies.explain.measure import Measure, gains, measures
from flowmodel.studies.explain.prices import priced
from flowmodel.studies.explain.text import Explanation, Losses, Slowdown, Step, explanation_text
from flowmodel.studies.explain.upgrades import by_tier, confirmed, upgrades
from flowmodel.studies.variants import screening

UNLIMITED = 1e4
"""So many times as fast stands for no limit at all."""
DEFAULT_FACTOR, LARGEST_FACTOR = 2.0, 1000


@caching()
def explain(
    scenario: Scenario, *, factor: float | None = None, progress: Progress | None = None
) -> Explanation | DemandExplanation:
    """Where a run's time goes, which job slows which, and what is worth making twice, or ``factor`` times, as fast."""
    if factor is not None and not 1 < factor <= LARGEST_FACTOR:
        raise ScenarioError(
            f"{factor!r} will not do. Give a number above 1 and up to {LARGEST_FACTOR}, such as 2.", "factor"
        )
    if problem_of(scenario).workload.is_only_demands:
        if factor is not None:
            raise ScenarioError(
                f"demands alone have no time that an upgrade would shorten. Leave it out. {ADVICE}", "factor"
            )
        return explain_demands(scenario, progress)
    factor = factor or DEFAULT_FACTOR
    tick, summary, run = progress or no_progress, result_of(scenario).summary, run_of(scenario)
    tick(0.1)
    jobs = job_slowdowns(scenario)
    tick(0.3)
    judged, flow = measures(run), on_engine(scenario, "flow")
    fair = run if run.timeline.totals is None else run_of(flow)
    lost = _time_lost(scenario, run, fair, jobs, judged)
    tick(0.6)
    notes = [Note("jobs-left-out", f"Only the {MOST_JOBS} longest jobs that overlap were run alone.")] * (
        len(jobs) >= MOST_JOBS
    )
    notes += [
        Note(
            "queue-noise",
            f"A gain of under about {2 * run.noise:.1%} may be chance, and counts as 0.",
            about="method",
        )
    ] * (run.noise > 0)
    best = upgrades(flow, fair, factor) if judged[0].key == MAKESPAN else by_tier(flow, fair, factor, judged)
    if screening(scenario) is not scenario or fair is not run:
        best = confirmed(best, scenario, run, factor, judged)
    offers, unsold = priced(scenario, best, factor)
    found = Explanation(
        name=summary["name"],
        seed=summary["seed"],
        routing=summary["routing"],
        makespan_s=summary["makespan_s"],
        limit=summary["limit"],
        critical_path_s=summary["critical_path_s"],
        engine=scenario.engine,
        max_min_makespan_s=fair.makespan,
        queues=summary.get("queues", {}),
        queue_findings=[line for findings in queue_findings(run) for line in findings.lines],
        ports=queued_ports(run),
        critical_path=_steps(run),
        metric=judged[0].key,
        times_s={measure.key: measure.of(run) for measure in judged},
        findings=summary["findings"],
        lost_s=lost[0],
        controls=other_controls(scenario, run, judged),
        jobs=jobs,
        factor=factor,
        upgrades=offers,
        **noted(notes_in(summary), Notes(notes + unsold)),
    )
    if lost[1:]:
        found["lost_per_token_s"] = lost[1]
    return Summary.of(found, explanation_text)


@caching()
def slowdowns(scenario: Scenario) -> dict[str, Slowdown]:
    """For each job that overlaps another: ``time_s``, ``alone_s``, ``slowdown`` and ``slowed_by``."""
    return job_slowdowns(scenario)


def _time_lost(
    scenario: Scenario, run: Run, fair: Run, jobs: dict[str, Slowdown], judged: list[Measure]
) -> list[Losses]:
    """For each measure, how much less it would be without each cause, the others staying as they are.

    No switch is made for unlimited rates or for cables without delay, so those gains are between two runs under
    max-min, of which ``fair`` is the first.
    """
    problem, flow, nothing = problem_of(scenario), on_engine(scenario, "flow"), np.zeros(len(judged))

    def saved(changed: Problem) -> FloatArray:
        try:
            return gains(judged, run, solve(scenario, changed))
        except DeadlockError:
            return nothing

    queues = gains(judged, run, fair)
    tiers = {
        name: gains(judged, fair, sped_up(flow, parts, UNLIMITED)[1])
        for name, parts in used_parts(fair).items()
    }
    hashed = problem.policy.hashes and run.workload.pinned.task.size < run.transfers.size
    even = [Spray(), *[Weighted()] * bool(scenario.failures)]
    names, job = job_of_tasks(run.workload)
    if judged[0].key == MAKESPAN:
        critical = [jobs[names[k]] for k in np.unique(job[run.critical_path]) if k >= 0 and names[k] in jobs]
        others = np.array([sum(times["time_s"] - times["alone_s"] for times in critical)])
    else:
        services = {names.index(op.job) for op in run.workload.operations if op.kind == "inference"}
        rest = (job >= 0) & ~np.isin(job, list(services))
        others = saved(replace(problem, workload=silenced(run, rest))) if rest.any() else nothing
    collisions = np.max(
        [saved(replace(problem, policy=each)) for each in even * bool(hashed)] or [nothing], 0
    )
    has_latency = run.latency(run.transfers).any()
    latency = gains(judged, fair, solve(flow, without_latency(flow, problem))) if has_latency else nothing
    return [
        Losses(
            tiers={name: float(gain[at]) for name, gain in tiers.items()},
            queues=float(queues[at]),
            hash_collisions=float(collisions[at]),
            latency=float(latency[at]),
            other_jobs=float(others[at]),
        )
        for at in range(len(judged))
    ]


def _steps(run: Run) -> list[Step]:
    """The critical path, with the consecutive tasks of one operation as one step."""
    workload, path = run.workload, run.critical_path
    path = path[run.finish[path] > run.start[path]]
    seconds, moves = (run.finish - run.start)[path], np.diff(run.row_starts)[path] > 0
    latency, queueing = run.latency(path) * moves, run.queueing[path]
    causes = [*run.kinds, COMPUTE, WAITING, LATENCY, QUEUES]
    cause = np.where(workload.operation[path] < 0, causes.index(WAITING), len(run.kinds))
    cause[moves] = run.column_kind[run.limiters(path[moves])]
    steps: list[Step] = []
    for operation, members in groupby(range(path.size), workload.operation[path].__getitem__):
        part = np.array(list(members))
        by_cause = np.bincount(cause[part], (seconds - latency - queueing)[part], len(causes))
        by_cause[-2:] += latency[part].sum(), queueing[part].sum()
        longest = path[part[seconds[part].argmax()]]
        ends = (workload.src[longest], workload.dst[longest])
        steps.append(
            {
                "operation": workload.operations[operation].name if operation >= 0 else "(waiting)",
                "start_s": float(run.start[path[part[0]]]),
                "finish_s": float(run.finish[path[part[-1]]]),
                "tasks": part.size,
                "limit": causes[by_cause.argmax()],
                "longest_flow": " -> ".join(map(run.fabric.nodes.name, ends)) if ends[0] >= 0 else None,
            }
        )
    return steps
