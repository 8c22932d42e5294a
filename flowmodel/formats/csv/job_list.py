"""A table of jobs: ``id,submit_s,gpus,model,tp,pp,steps``, and any other key of ``training``."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from flowmodel.errors import ScenarioError, TooLargeError
from flowmodel.formats.common.yaml_text import parse_yaml
from flowmodel.formats.csv.columns import CsvTable, plain_ids
from flowmodel.formats.csv.headings import Column
from flowmodel.formats.csv.table import Frame, read_table
from flowmodel.notes import Note
from flowmodel.spec import clear_errors, paths_relative_to
from flowmodel.units import Time
from flowmodel.workload.submission import MOST_JOBS, Submission, Submissions
from flowmodel.workload.training.spec import TrainingKeys
from flowmodel.workload.waits import circle_among, none_can_start

OWN = (
    Column("id", ("id|jobid", "job|name|jobname")),
    Column("submit_s", ("submit(?:ted)?(?:time|at)?", "(?:arrival|start)(?:time)?"), True, Time),
    Column("gpus", ("(?:n|num)?gpus|gpucount|gpunum", "ranks"), True),
    Column("steps", ("(?:n|num)?steps", "iterations|repeat")),
    Column("duration_s", ("duration|runtime",), quantity=Time),
    Column("limit_s", ("(?:time)?limit|walltime",), quantity=Time),
    Column("after", ("after|dependency",)),
)
NOT_COLUMNS = ("kind", "name", "after", "start", "repeat", "ranks")
"""The keys of an item that the table's own columns stand for."""
NESTED = ("overlap", "stragglers", "reliability")
"""A heading such as ``overlap.tp`` is refused for these, since the cell should hold the whole mapping."""
LONGEST_CELL = 2000
EPOCH_LIKE = 1e8
"""Seconds. A first submission after three years is a date."""


def read_job_list(source: Path | Frame, item: type[TrainingKeys]) -> Submissions:
    """``item`` is the class of a training item, whose keys may be columns."""
    keys = [field.alias or name for name, field in item.model_fields.items() if name not in NOT_COLUMNS]
    stems = {key: key.replace("_", "") for key in keys}
    columns = [Column(key, (stem,), signs=f"^{stem}" * (key in NESTED)) for key, stem in stems.items()]
    table = read_table(source, [*OWN, *columns])
    check_count(len(table), table.path)
    ids, submit = _ids(table), table.numbers("submit_s")
    if submit.min() > EPOCH_LIKE:
        submit = submit - submit.min()
        table.assumptions.append(
            Note("job-times", "Times are counted from the first submission.", about="method")
        )
    gpus, steps = _counts(table, "gpus"), _counts(table, "steps", default=0)
    duration, limit = (table.numbers(name, 0.0, positive=True) for name in ("duration_s", "limit_s"))
    if (unclear := (steps > 0) == (duration > 0)).any():
        raise table.error(int(unclear.argmax()), "steps", "give each job either its steps or its duration_s.")
    with paths_relative_to(source.parent if isinstance(source, Path) else Path()):
        trainings = _trainings(table, [key for key in keys if key in table.columns], item)
    after = _dependencies(table, ids)
    jobs = [
        Submission(
            *(ids[row], float(submit[row]), int(gpus[row]), trainings[row], int(steps[row]) or None),
            *(float(duration[row]) or None, float(limit[row]) or None, after[row]),
            place=f"{table.path}, {table.where(row)}",
        )
        for row in range(len(table))
    ]
    if lacking := [job for job in jobs if job.steps and not job.training]:
        raise lacking[0].error("its steps take no known time. Give its model, such as llama3-8b.", "model")
    return Submissions(jobs, table.assumptions, table.warnings)


def check_count(count: int, path: str) -> None:
    if count > MOST_JOBS:
        message = f"there are {count:,} jobs, and the limit is {MOST_JOBS:,}. Give a shorter period."
        raise TooLargeError(message, place=path)


def _ids(table: CsvTable) -> list[str]:
    ids, first = list(map(str, table.ids("id").tolist())), dict[str, int]()
    for row, name in enumerate(ids):
        if first.setdefault(name, row) != row:
            message = f"{name!r} is also the id on {table.where(first[name])}. Give each job its own."
            raise table.error(row, "id", message)
    return ids


def _counts(table: CsvTable, column: str, default: float | None = None) -> np.ndarray:
    values = table.numbers(column, default, positive=True)
    if (bad := (values % 1 > 0) | (values > 1e12)).any():
        row = int(bad.argmax())
        raise table.error(row, column, f"{values[row]:g} will not do. Give a whole number up to 10^12.")
    return values


def _trainings(table: CsvTable, keys: list[str], item: type[TrainingKeys]) -> list[TrainingKeys | None]:
    known: dict[tuple[str, ...], TrainingKeys | None] = {}
    rows = list(zip(*(table.text(key, required=False) for key in keys), strict=True)) or [()] * len(table)
    for row, cells in enumerate(rows):
        if cells not in known:
            given = {
                key: _value(table, row, key, cell) for key, cell in zip(keys, cells, strict=True) if cell
            }
            try:
                with clear_errors():
                    known[cells] = item.model_validate(given) if given else None
            except ScenarioError as error:
                raise table.error(row, str(error.key[0]) if error.key else "model", error.message) from None
    return [known[cells] for cells in rows]


def _value(table: CsvTable, row: int, key: str, cell: str) -> Any:
    """A cell as the key's value would be written in a scenario."""
    if len(cell) <= LONGEST_CELL:
        with suppress(ScenarioError):
            return parse_yaml(cell, table.path)[0]
    raise table.error(row, key, f"{cell!r} cannot be read. Write the value as in a scenario, on one line.")


def _dependencies(table: CsvTable, ids: list[str]) -> list[tuple[str, ...]]:
    after = [tuple(plain_ids(cell.split())) for cell in table.text("after", required=False)]
    waits = dict(zip(ids, after, strict=True))
    for row, names in enumerate(after):
        if unknown := [name for name in names if name not in waits]:
            raise table.error(row, "after", f"there is no job {unknown[0]!r}. List ids, split at spaces.")
    if circle := circle_among(waits):
        raise table.error(ids.index(circle[0]), "after", none_can_start(circle))
    return after
