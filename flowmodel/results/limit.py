"""What limited a run: the critical path's time, by cause."""

import numpy as np

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.results.run import Run

COMPUTE, LATENCY, WAITING, QUEUES = "compute", "latency", "start times", "queues"
WORTH_NAMING = 0.05
"""The least share of the makespan for which the sentence names a second cause."""
MOST_TASKS = 10_000
"""Of a run with more, an even sample of this many stands for all."""


def time_by_cause(run: Run) -> tuple[dict[str, float], int]:
    """Seconds of the critical path by cause, largest first, and the column that took most (or -1)."""
    path = run.critical_path
    causes, column = _spent_on(run, path)
    causes[WAITING] = run.makespan - sum(causes.values())
    return _ranked(causes, run.makespan), column


def shares_of_all_tasks(run: Run) -> dict[str, float]:
    """The shares of the time that all tasks took together, by cause and largest first."""
    n_tasks = run.workload.n_tasks
    causes, _ = _spent_on(run, np.linspace(0, n_tasks - 1, min(n_tasks, MOST_TASKS)).astype(int))
    total = sum(causes.values())
    return {cause: seconds / total for cause, seconds in _ranked(causes, total).items()}


def _spent_on(run: Run, tasks: IntArray) -> tuple[dict[str, float], int]:
    moves = run.moves[tasks]
    transfers, delays = tasks[moves], tasks[~moves]
    latency, spent = run.latency(transfers), run.finish[tasks] - run.start[tasks]
    columns, draining = run.limiters(transfers), spent[moves] - latency - run.queueing[transfers]
    by_kind = np.bincount(run.column_kind[columns], draining, len(run.kinds))
    causes = {
        COMPUTE: spent[~moves][run.workload.operation[delays] >= 0].sum(),
        LATENCY: latency.sum(),
        QUEUES: run.queueing[transfers].sum(),
    }
    for kind, seconds in zip(run.kinds, by_kind, strict=True):
        causes[kind] = causes.get(kind, 0.0) + seconds
    if not transfers.size:
        return causes, -1
    return causes, int(
        np.bincount(columns, draining * (run.column_kind[columns] == by_kind.argmax())).argmax()
    )


def _ranked(causes: dict[str, float], whole: float) -> dict[str, float]:
    ranked = sorted(causes.items(), key=lambda item: -item[1])
    return {cause: float(seconds) for cause, seconds in ranked if seconds > 1e-9 * whole}


def path_by_cause(run: Run) -> dict[str, tuple[FloatArray, FloatArray]]:
    """For each cause of ``time_by_cause``, when its stretches of the critical path began and ended."""
    path, causes = run.critical_path, np.array([*run.kinds, COMPUTE, LATENCY, WAITING, QUEUES])
    compute, latency, waiting, queues = len(run.kinds) + np.arange(4)
    start, finish, moves = run.start[path], run.finish[path], run.moves[path]
    drained = finish - run.latency(path) * moves
    limit = np.where(run.workload.operation[path] < 0, waiting, compute)
    limit[moves] = run.column_kind[run.limiters(path[moves])]
    cause = np.concatenate([np.full(path.size, waiting), limit, np.repeat([queues, latency], path.size)])
    queued = drained - run.queueing[path]
    began, ended = (
        np.concatenate([[0], finish[:-1], start, queued, drained]),
        np.concatenate([start, queued, drained, finish]),
    )
    return {
        str(name): (began[own], ended[own])
        for name in dict.fromkeys(causes)
        for own in [(causes == name)[cause] & (ended > began)]
    }


def limit_sentence(run: Run, causes: dict[str, float], column: int) -> str:
    if not causes:
        return "Nothing took any time."
    named = _worth_naming({cause: seconds / run.makespan for cause, seconds in causes.items()})
    sentence = f"Limited by {_listed(run, named, ' of the critical path')}"
    links = np.flatnonzero(run.routes.column == column)
    if links.size and run.kinds[run.column_kind[column]] in named:
        alike = f" and {links.size - 1:,} like it" if links.size > 1 else ""
        mean, peak = (f"{use[links[0]]:.0%}" for use in (run.utilization, run.peak_utilization))
        used = f"{peak} used" + f" at its peak and {mean} over the run" * (mean != peak)
        sentence += f"; the tightest link was {run.fabric.link_name(links[0])}{alike}, {used}"
    if next(iter(named)) == WAITING and (shares := shares_of_all_tasks(run)):
        sentence += (
            f". Once started, tasks were limited by {_listed(run, _worth_naming(shares), ' of their time')}"
        )
    return sentence + "."


def _worth_naming(shares: dict[str, float]) -> dict[str, float]:
    ranked = enumerate(shares.items())
    return {cause: share for rank, (cause, share) in ranked if not rank or share >= WORTH_NAMING}


def _listed(run: Run, shares: dict[str, float], of: str) -> str:
    ranked = enumerate(list(shares.items())[:3])
    return ", then ".join(
        f"{_in_words(run, cause)} ({share:.0%}{of * (not rank)})" for rank, (cause, share) in ranked
    )


def _in_words(run: Run, cause: str) -> str:
    if cause in run.fabric.tiers:
        return f"the {cause} links"
    return cause if cause in (COMPUTE, LATENCY, WAITING, QUEUES) else f"the {cause}"
