"""Measured training steps: a table of them, or the log of Megatron-LM or NeMo."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from flowmodel.errors import ScenarioError
from flowmodel.formats.common.text import place
from flowmodel.formats.csv.columns import CsvTable, plain_ids
from flowmodel.formats.csv.headings import Column, fitting
from flowmodel.formats.csv.table import LINES_ABOVE_HEADER, Frame, log_or_table, read_table
from flowmodel.notes import Note
from flowmodel.units import Time

STEP_TIME, TOKENS, TFLOPS = "step_time_s", "tokens_per_s_per_gpu", "tflops_per_gpu"
_MEASURES = (
    Column(STEP_TIME, ("(?:measured)?(?:step|iter|iteration)time|timeper(?:step|iteration)",), quantity=Time),
    Column(TOKENS, ("(?:measured)?tokens(?:per)?(?:s|sec|second)(?:per)?gpu",)),
    Column(TFLOPS, ("(?:measured)?tflops?(?:pers)?(?:per)?gpu",)),
)
_GPUS = Column("gpus", ("(?:n|num)?gpus|gpucount|ranks|worldsize",), signs="^(?:n|num)?(?:nodes|servers)$")
_ALIASES = {
    "global_batch": "gbs|globalbatchsize",
    "microbatch": "mbs|microbatchsize",
    "sequence": "seq(?:uence)?len(?:gth)?",
}
_LOGGED = re.compile(
    r"elapsed time per iteration \((ms)\): *(\d+\.?\d*) *\||train_step_timing in (s): *(\d+\.?\d*)(?:\s|$)"
)
_BATCH = re.compile(r"global[ _]batch[ _]size: *(\d+)")
_HINT = re.compile(r"(?i)(?:step|iter|iteration)[ _-]?tim|time[ _]per|tokens|tflop")


class Steps(NamedTuple):
    """The measured pace of one job, which is the median of its steps."""

    source: str
    keys: dict[str, str]
    """``gpus`` and keys of ``training``, as they were written. The scenario gives the others."""
    measure: str
    value: float


def holds_steps(path: Path) -> bool:
    """Whether the file is meant as training steps, and not as a benchmark's log."""
    text = log_or_table(path)
    return bool(_LOGGED.search(text) or (_HINT.search(text[:10_000]) and not re.search("busbw|# OSU", text)))


def read_steps(path: Path, keys: Sequence[str]) -> tuple[list[Steps], list[Note]]:
    """The jobs that a file measures, and warnings. ``keys`` are those of ``training`` that may be columns."""
    text = log_or_table(path)
    return ([_from_log(path, text)], []) if _LOGGED.search(text) else _from_table(path, text, keys)


def _from_log(path: Path, text: str) -> Steps:
    """The steps at the commonest batch size, less the log's first, which compiles kernels and makes connections."""
    steps = [
        (
            batch[1] if (batch := _BATCH.search(line)) else "",
            float(found[2]) / 1e3 if found[1] else float(found[4]),
        )
        for line in text.splitlines()
        if (found := _LOGGED.search(line))
    ][1:]
    if not steps or not all(seconds for _, seconds in steps):
        raise ScenarioError(
            "the log times no step after the first, which is always slow. Run ten or more.", place=place(path)
        )
    usual = Counter(batch for batch, _ in steps).most_common(1)[0][0]
    seconds = median(seconds for batch, seconds in steps if batch == usual)
    return Steps(path.name, {"global_batch": usual} if usual else {}, STEP_TIME, seconds)


def _table(path: Path, text: str, others: Sequence[Column]) -> CsvTable:
    """The header is the first line that names a measure, which may be its only column."""
    lines, given = text.split("\n"), {STEP_TIME}
    for number, line in enumerate(lines[:LINES_ABOVE_HEADER]):
        if found := fitting(cells := re.split("[,;\t|]", line), _MEASURES):
            given, lines[number] = set(found), line + "|" * (len(cells) == 1)
            break
    measures = [replace(column, required=column.name in given) for column in _MEASURES]
    return read_table(Frame("\n".join(lines), str(path)), [*measures, *others])


def _from_table(path: Path, text: str, keys: Sequence[str]) -> tuple[list[Steps], list[Note]]:
    columns = [Column(key, (key.replace("_", ""), *filter(None, [_ALIASES.get(key)]))) for key in keys]
    table = _table(path, text, [_GPUS, *columns])
    named = [column.name for column in (_GPUS, *columns) if column.name in table.columns]
    cells = [plain_ids(table.text(name, required=False)) for name in named]
    measured = {column.name: table.numbers(column.name, 0.0, positive=True) for column in _MEASURES}
    jobs, lines = defaultdict(list), dict[object, int]()
    for row in range(len(table)):
        if not (measure := next((name for name, values in measured.items() if values[row]), None)):
            raise table.error(
                row, STEP_TIME, f"the row has no measurement. Give one of {', '.join(measured)}."
            )
        job = measure, tuple((name, own[row]) for name, own in zip(named, cells, strict=True) if own[row])
        jobs[job].append(float(measured[measure][row]))
        lines.setdefault(job, table.line(row))
    found = [
        Steps(f"{path.name}, line {lines[job]}", dict(job[1]), job[0], median(values))
        for job, values in jobs.items()
    ]
    return found, table.warnings
