"""Put a diagnosis together, one fault at a time."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import ScenarioError
from flowmodel.notes import Note, Notes, judged, noted
from flowmodel.results.answer import Summary
from flowmodel.scenario.cache import caching
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import fabric_of, policy_of
from flowmodel.studies.diagnose.evidence import LEAST_LEFT, NOISES, Evidence, Faults
from flowmodel.studies.diagnose.footprint import Bench, Footprint
from flowmodel.studies.diagnose.next_run import next_run
from flowmodel.studies.diagnose.runs import Benchmark, MeasuredRun, read_runs
from flowmodel.studies.diagnose.text import Diagnosis, RunRow, Tie, diagnosis_text
from flowmodel.units import Size

ACCUSING_ODDS = 20
"""A fault is named if it is so many times as likely as none."""
TIED_ODDS = 100
"""Suspects are tied with the likeliest unless it is so many times as likely."""
MOST_FAULTS = 8
LARGE, BIAS = Size("256MiB"), (0.25, 0.1)
"""The standard deviations of the model's bias below that size and from it on: the median errors that it aims at."""
CLOSE = 0.005
"""How nearly a capacity is solved for."""
FOLLOW_LOAD = ("adaptive", "balanced", "weighted", "optimal", "scheduled")
"""The routing policies that steer round a slow cable."""


@caching()
def diagnose(
    scenario: Scenario, runs: Any, *, noise: float | None = None, progress: Progress | None = None
) -> Diagnosis:
    """Rank the cables, NICs and switches that explain slow benchmark runs on the scenario's cluster.

    Parameters
    ----------
    runs
        A log, a CSV file or a DataFrame with the columns ``hosts, kind, bytes, time_s``, or a list of those.
    noise
        The standard deviation of a healthy run's time, as a fraction. By default 2, 4 or 8%, as fits best.
    """
    if noise is not None and not 1e-3 <= noise <= 0.5:
        raise ScenarioError(
            f"{noise!r} will not do. Give a fraction from 0.001 to 0.5, such as 0.02.", "noise"
        )
    sources: Sequence[Any] = [runs] if isinstance(runs, str | Path) or hasattr(runs, "to_csv") else runs
    measured, notes = read_runs(sources, fabric_of(scenario))
    bench = Bench(scenario)
    footprints = _footprints(bench, measured, progress or no_progress)
    return Summary.of(diagnosis(bench, measured, footprints, noise, notes), diagnosis_text)


def _footprints(bench: Bench, runs: list[MeasuredRun], tick: Progress) -> list[Footprint]:
    found = []
    for run in runs:
        try:
            found.append(bench.footprint(run.benchmark))
        except ScenarioError as error:
            raise ScenarioError(error.message, place=run.place) from None
        tick(0.9 * len(found) / len(runs))
    return found


def diagnosis(
    bench: Bench,
    runs: list[MeasuredRun],
    footprints: list[Footprint],
    noise: float | None = None,
    notes: Sequence[Notes] = (),
) -> Diagnosis:
    """Accuse the likeliest suspects, set aside the runs that they slow, and look again at the rest."""
    whole = _evidence(bench, runs, footprints)
    noises = NOISES if noise is None else {noise: 0.0}
    remaining, explained_by, suspects = np.arange(len(runs)), np.full(len(runs), -1), list[Tie]()
    bias, evidence = np.zeros(len(runs)), whole
    while remaining.size:
        faults = evidence.faults(noises)
        bias[remaining], noise = faults.bias, faults.noise
        if len(suspects) == MOST_FAULTS or faults.odds < np.log(ACCUSING_ODDS):
            break
        tie, slowed = _tie(bench, evidence, faults, [runs[at] for at in remaining])
        if tie is None:
            break
        explained_by[remaining[slowed]] = len(suspects)
        suspects.append(tie)
        remaining = np.delete(remaining, slowed)
        kept = [footprints[at] for at in remaining]
        evidence = replace(
            whole, footprints=kept, measured=whole.measured[remaining], family=whole.family[remaining]
        )
    assert noise is not None
    is_slow = (explained_by >= 0) | (whole.is_slow(bias, noise))
    rows = [
        RunRow(
            place=run.place,
            kind=run.benchmark.kind,
            bytes=run.benchmark.size,
            ranks=run.benchmark.groups[0].size,
            measured_s=run.seconds,
            healthy_s=float(footprints[at].seconds[0] * np.exp(bias[at])),
            slow=bool(is_slow[at]),
            explained_by=int(explained_by[at]) if explained_by[at] >= 0 else None,
        )
        for at, run in enumerate(runs)
    ]
    fabric = fabric_of(bench.scenario)
    working = np.flatnonzero(fabric.network.alive[::2])
    return Diagnosis(
        name=bench.scenario.name,
        suspects=suspects,
        runs=rows,
        noise=noise,
        untested_cables=int(
            np.isin(working, np.concatenate([f.component for f in footprints]), invert=True).sum()
        ),
        **noted(judged(fabric, bandwidth=1, routing=1), *notes, _notes(bench, whole, bias, noise)),
    )


def _evidence(bench: Bench, runs: list[MeasuredRun], footprints: list[Footprint]) -> Evidence:
    """Runs share a bias if they are of one kind, all large or all small, and all inside a server or none."""
    cables = bench.components.fabric.network.n_links // 2
    keys = [
        (run.benchmark.size >= LARGE, run.benchmark.kind, footprint.component[0] < cables)
        for run, footprint in zip(runs, footprints, strict=True)
    ]
    families = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    family, spread = np.array([families[key] for key in keys]), np.array([BIAS[key[0]] for key in families])
    return Evidence(footprints, np.array([run.seconds for run in runs]), family, spread, bench.chances)


def _tie(
    bench: Bench, evidence: Evidence, faults: Faults, runs: list[MeasuredRun]
) -> tuple[Tie | None, IntArray]:
    """The likeliest suspects, those that explain the same runs about as well, and those runs."""
    order = np.argsort(-faults.support.round(6), kind="stable")
    order = order[faults.support[order] > faults.support.max() - np.log(TIED_ODDS)]
    explains = np.array([evidence.explained(faults, at) for at in order])
    if not (slowed := np.flatnonzero(explains[0])).size:
        return None, slowed
    order = order[2 * explains[:, slowed].sum(axis=1) >= slowed.size]
    members = [evidence.members(at) for at in order]
    tied, left = np.concatenate(members), faults.left[order].repeat([each.size for each in members])
    by_time = slowed[np.argsort((evidence.excess - faults.bias)[slowed])]
    typical, slowest = (runs[at].benchmark for at in by_time[[by_time.size // 2, -1]])
    solved = (
        _solved_again(bench, typical, tied, left) if policy_of(bench.scenario).kind in FOLLOW_LOAD else left
    )
    parts = [bench.components.described(*each) for each in zip(tied.tolist(), solved.tolist(), strict=True)]
    advice = next_run(bench, tied, left, slowest, [part["name"] for part in parts]) if tied.size > 1 else None
    return Tie(parts=parts, runs=[runs[at].place for at in slowed], next_run=advice), slowed


def _solved_again(bench: Bench, benchmark: Benchmark, tied: IntArray, left: FloatArray) -> FloatArray:
    """A footprint holds the routes still. Where they follow the load, this finds the capacity at which each suspect
    gives a run the time that its footprint does. Suspects that are alike are solved once."""
    components, footprint, found = bench.components, bench.footprint(benchmark), left.copy()
    cables, times = components.cables, footprint.faulty(tied, left)[:, 0]

    def miss(share: float, at: int) -> float:
        return bench.run(benchmark, components.cables_of(tied[at]), share).makespan / times[at] - 1

    tier = components.fabric.tier[2 * cables.indices[cables.indptr[tied]]]
    kinds = np.column_stack([left, np.diff(cables.indptr)[tied], tier])
    _, first, which = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
    for number, at in enumerate(first):
        if miss(left[at], at) < -CLOSE:
            is_dead = miss(LEAST_LEFT, at) <= 0
            found[which.ravel() == number] = (
                0 if is_dead else brentq(miss, LEAST_LEFT, left[at], (at,), CLOSE)
            )
    return found


def _notes(bench: Bench, evidence: Evidence, bias: FloatArray, noise: float) -> Notes:
    assumptions = [
        Note(
            "healthy-times",
            "Healthy times are those under max-min rates, scaled to the runs of each kind.",
            about="method",
        ),
        Note("run-noise", f"A healthy run's time varies by about {noise:.1%}.", "noise"),
    ]
    if bench.is_hashed:
        text = "The switches' hashes are not known, so a run may be as slow as collisions can make it."
        assumptions.append(Note("hashes-unknown", text, "routing"))
    worst = int(np.abs(bias / evidence.spread[evidence.family]).argmax())
    doubt = Note(
        "model-bias",
        f"Healthy runs take {np.exp(bias[worst]):.2f} times as long as the scenario says. Check its servers and "
        "speeds, or fit it with 'flowmodel calibrate'. A fault that slows every run alike is not seen.",
    )
    return Notes(assumptions, [doubt] * bool(abs(bias[worst]) > 2 * evidence.spread[evidence.family[worst]]))
