"""Fit the pace of compute to measured training steps, so that a small run anchors the prediction for a large one."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from flowmodel.arrays import FloatArray
from flowmodel.errors import ScenarioError, TooLargeError, under
from flowmodel.formats.logs.steps import STEP_TIME, TOKENS, Steps, read_steps
from flowmodel.items.training import Training
from flowmodel.notes import Note, Notes, noted, notes_in
from flowmodel.parameters import Calibrated, Parameter
from flowmodel.results.ranges.retime import Ranges
from flowmodel.results.ranges.time_range import TimeRange
from flowmodel.results.text import Row
from flowmodel.scenario.calibration import calibrated_parameters
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.overrides import parse_settings
from flowmodel.scenario.pipeline import fabric_of, intact_of, problem_on, solve, workload_on
from flowmodel.studies.calibration.result import median_error
from flowmodel.transport.software import FORMAT, Software
from flowmodel.units import format_time

COLUMNS = tuple(
    field.alias or name
    for name, field in Training.model_fields.items()
    if name not in ("kind", "name", "after", "start", "repeat", "ranks", "reliability", "efficiency")
)
"""The keys of ``training`` that a table of steps may give."""
CARRY_OVER = 0.018
"""The spread of compute that is left when one job anchors another of the same model, precision and GPU. It is
fitted to the published scaling series."""
MEASURING = 0.003
"""The relative error of a measured step. It only keeps the fit well posed."""
MOST_JOBS, MOST_ROUNDS = 64, 4
DOUBTFUL, ABSURD = 1.6, 8.0
"""A fit that moves compute by the first factor gets a warning, and a step that is out by the second is refused."""


class ComparedStep(TypedDict):
    source: str
    gpus: int
    dp: int
    tokens: int
    measured_s: float
    preset_s: float
    fitted_s: float


class Anchored(NamedTuple):
    parameters: dict[str, Calibrated]
    steps: list[ComparedStep]
    notes: Notes


class _Ran(NamedTuple):
    step: TimeRange
    figures: Row
    parameters: dict[str, Parameter]
    """Those of its compute."""
    subject: str


def read_all_steps(paths: Sequence[Path], ranks: int | None = None) -> tuple[list[Steps], list[Note]]:
    """The jobs of all the files, and warnings. ``ranks`` gives the GPUs of those that do not say."""
    read = [read_steps(path, COLUMNS) for path in paths]
    default = {"gpus": str(ranks)} if ranks else {}
    jobs = [steps._replace(keys=default | steps.keys) for found, _ in read for steps in found]
    return jobs, [note for _, warnings in read for note in warnings]


def _job(scenario: Scenario, steps: Steps) -> Scenario:
    """The scenario's training job as it was measured, alone on the cluster."""
    jobs = [item for item in scenario.workload if isinstance(item, Training)]
    if len(jobs) > 1 or not (jobs or "model" in steps.keys):
        raise ScenarioError(
            f"the scenario has {len(jobs)} training items. Give it the one that was measured, or a column 'model'.",
            place=steps.source,
        )
    item: dict[str, Any] = jobs[0].to_data() if jobs else {"kind": "training"}
    dropped = ("after", "start", "repeat", "reliability", *["dp"] * ("gpus" in steps.keys))
    item = {key: value for key, value in item.items() if key not in dropped}
    given = parse_settings(f"{'ranks' if key == 'gpus' else key}={cell}" for key, cell in steps.keys.items())
    return scenario.with_values({"workload": [item | given]})


def _run(job: Scenario, parameters: dict[str, Calibrated]) -> _Ran:
    workload = workload_on(job, fabric_of(job), parameters)
    problem = problem_on(job, intact_of(job), workload)
    run = solve(job, problem)
    (figures,) = (dict(found.figures) for found in run.findings.values())
    own = [each for each in workload.dependences if each.parameter.cause == "compute"]
    if not own:
        raise ScenarioError(
            "the job gives its own 'efficiency', so there is nothing to fit. Remove that key."
        )
    step = Ranges(run, problem.policy).of_operations([0], figures[STEP_TIME])
    return _Ran(step, figures, {each.parameter.name: each.parameter for each in own}, own[0].subject)


def _seconds(steps: Steps, ran: _Ran) -> float:
    """The measurement as the time of a step."""
    if steps.measure == STEP_TIME:
        seconds = steps.value
    else:
        rate = (
            ran.figures["tokens_per_s"] / ran.figures["gpus"]
            if steps.measure == TOKENS
            else ran.figures[steps.measure]
        )
        seconds = ran.step.time_s * rate / steps.value
    ratio = seconds / ran.step.time_s
    if not max(ran.figures["mfu"], 1 / ABSURD) < ratio < ABSURD:
        why = "is faster than the GPUs' peak allows" if ratio < 1 else f"is {ratio:,.0f} times the prediction"
        raise ScenarioError(
            f"a step of {format_time(seconds)} {why}, for {ran.figures['tokens']:,} tokens on "
            f"{ran.figures['gpus']:,} GPUs. Check its unit, and give the run's own gpus (--ranks) and global_batch.",
            place=steps.source,
        )
    return seconds


def _slopes(runs: Sequence[_Ran], names: Sequence[str]) -> FloatArray:
    """The share of each step that is in proportion to each parameter."""
    slopes = np.zeros((len(runs), len(names)))
    for row, ran in enumerate(runs):
        for effect in (each for each in ran.step.effects if each.name in ran.parameters):
            width = ran.parameters[effect.name].width
            slopes[row, names.index(effect.name)] = math.log(effect.at_high / effect.at_low) / (2 * width)
    return slopes


def _likeliest(slopes: FloatArray, wanted: FloatArray, variance: FloatArray) -> FloatArray:
    """The logarithms of the factors that best give the ``wanted`` ones, by the least absolute error.

    What the steps cannot tell apart, such as a GPU and its precision, is shared by how uncertain each was.
    """
    noise = np.full(wanted.size, MEASURING**2)
    for _ in range(20):
        logs = variance * (np.linalg.solve((slopes * variance) @ slopes.T + np.diag(noise), wanted) @ slopes)
        noise = MEASURING * np.maximum(abs(wanted - slopes @ logs), MEASURING)
    return logs


def anchor(measured: Sequence[Steps], scenario: Scenario, known: dict[str, Calibrated]) -> Anchored:
    """Fit the parameters of compute. Those in ``known``, from benchmark logs, apply to the runs as they are."""
    if len(measured) > MOST_JOBS:
        raise TooLargeError(
            f"{len(measured):,} different jobs were measured, and the limit is {MOST_JOBS}. Give fewer."
        )
    known = {name: each for name, each in known.items() if not each.subjects}
    jobs, presets = [], []
    for steps in measured:
        try:
            jobs.append(_job(scenario, steps))
            presets.append(_run(jobs[-1], known))
        except ScenarioError as error:
            error.place = steps.source
            raise
    seconds = np.array(list(map(_seconds, measured, presets)))
    prior = {name: each for ran in presets for name, each in ran.parameters.items()}
    names, width = list(prior), np.array([each.width for each in prior.values()])
    fitted_to = ", ".join(dict.fromkeys(steps.source.partition(", line")[0] for steps in measured))

    def calibrated(logs: FloatArray, widths: FloatArray) -> dict[str, Calibrated]:
        subjects = {
            name: sorted({ran.subject for ran in presets if name in ran.parameters}) for name in names
        }
        return {
            name: Calibrated(
                round(prior[name].value * math.exp(log), 5),
                round(math.expm1(each), 5),
                fitted_to,
                tuple(subjects[name]),
            )
            for name, log, each in zip(names, logs, widths, strict=True)
        }

    def misses(runs: Sequence[_Ran]) -> FloatArray:
        return np.log(seconds / [ran.step.time_s for ran in runs])

    logs, runs = np.zeros(len(names)), presets
    for _ in range(MOST_ROUNDS):
        slopes = _slopes(runs, names)
        proposed = _likeliest(slopes, misses(runs) + slopes @ logs, width**2).clip(
            -math.log(ABSURD), math.log(ABSURD)
        )
        if abs(proposed - logs).max() < MEASURING / 3:
            break
        again = [_run(job, known | calibrated(proposed, width)) for job in jobs]
        if abs(misses(again)).sum() >= abs(misses(runs)).sum():
            break
        logs, runs = proposed, again
    compared = list(map(_compared, measured, seconds.tolist(), presets, runs))
    if median_error(compared, "fitted_s", "measured_s") > median_error(compared, "preset_s", "measured_s"):
        logs, runs = np.zeros(len(names)), presets
        compared = list(map(_compared, measured, seconds.tolist(), presets, runs))
    left = _left(runs, misses(runs))
    scale = [min(1, max(left / _width(ran) for ran in presets if name in ran.parameters)) for name in names]
    found = calibrated(logs, width * scale)
    return Anchored(known | found, compared, Notes(warnings=_doubts(measured, runs, found, compared)))


def with_steps(
    logs: Mapping[str, Any] | None, measured: Sequence[Steps], scenario: Scenario
) -> dict[str, Any]:
    """A calibration of these steps, on top of that of some logs or else of the one that the scenario names."""
    with scenario.locating(), under("software"):
        software = scenario.software.resolved(fabric_of(scenario).servers is not None)
    if logs:
        if values := logs["software"].get(software.kind):
            keys = {"kind": software.kind, **values}
            scenario = scenario.model_copy(update={"software": Software.model_validate(keys)})
        base = dict(logs)
    elif software.path:
        base = software.stored()
    else:
        base = {
            "format": FORMAT,
            "software": {software.kind: {}},
            "assumed_delay_s": fabric_of(scenario).assumed_delay,
        }
    found = anchor(measured, scenario, calibrated_parameters(base))
    notes = noted(notes_in(base), found.notes) if logs else noted(found.notes)
    parameters = {
        name: each._asdict() | {"subjects": list(each.subjects)} for name, each in found.parameters.items()
    }
    return base | {"parameters": parameters, "steps": found.steps, **notes}


def _width(ran: _Ran) -> float:
    return math.hypot(*(each.width for each in ran.parameters.values()))


def _left(runs: Sequence[_Ran], misses: FloatArray) -> float:
    """The width that compute still has: what carries over, what the fit misses, and what else the steps depend on."""
    others = []
    for ran in runs:
        low, high = TimeRange(
            1.0, tuple(each for each in ran.step.effects if each.name not in ran.parameters)
        ).range_s
        others.append(min(-math.log(low), math.log(high)))
    return math.hypot(math.log1p(CARRY_OVER), float(np.quantile(abs(misses), 0.8)), float(np.median(others)))


def _compared(steps: Steps, seconds: float, before: _Ran, after: _Ran) -> ComparedStep:
    gpus, dp, tokens = (int(after.figures[key]) for key in ("gpus", "dp", "tokens"))
    return ComparedStep(
        source=steps.source,
        gpus=gpus,
        dp=dp,
        tokens=tokens,
        measured_s=seconds,
        preset_s=before.step.time_s,
        fitted_s=after.step.time_s,
    )


def _doubts(
    measured: Sequence[Steps],
    runs: Sequence[_Ran],
    found: dict[str, Calibrated],
    compared: Sequence[ComparedStep],
) -> list[Note]:
    doubts = []
    for steps, ran, row in zip(measured, runs, compared, strict=True):
        factor = math.prod(found[name].value for name in ran.parameters)
        if not 1 / DOUBTFUL < factor < DOUBTFUL:
            text = f"{steps.source} needs compute to take {factor:.2g} times as long as on published runs."
        elif abs(miss := row["fitted_s"] / row["measured_s"] - 1) > DOUBTFUL**0.25 - 1:
            text = f"The fit misses {steps.source} by {miss:+.0%}."
        else:
            continue
        advice = "Check its GPUs, batch, precision and layout against those of the scenario."
        doubts.append(Note("implausible-steps", f"{text} {advice}"))
    return doubts
