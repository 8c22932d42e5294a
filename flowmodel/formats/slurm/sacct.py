"""Slurm's accounting records, as ``sacct`` prints them: parsable, or in columns of fixed width."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from flowmodel.errors import ScenarioError
from flowmodel.formats.csv.columns import CsvTable
from flowmodel.formats.csv.headings import Column
from flowmodel.formats.csv.job_list import check_count
from flowmodel.formats.csv.table import Frame, log_or_table, read_table
from flowmodel.notes import Note
from flowmodel.wording import count, listed
from flowmodel.workload.submission import Submission, Submissions

COMMAND = "sacct --allusers --allocations --parsable2 --format=JobID,Submit,Elapsed,Timelimit,AllocTRES"
COLUMNS = (
    Column("JobID", ("jobid", "jobidraw"), True),
    Column("Submit", ("submit",)),
    *(Column(name, (name.lower(),)) for name in ("Elapsed", "ElapsedRaw", "Start", "End", "State")),
    *(Column(name, (name.lower(),)) for name in ("Timelimit", "TimelimitRaw", "NNodes")),
    Column("AllocTRES", ("alloctres", "allocgres", "reqtres", "reqgres")),
)
LINES_SHOWN = 10
_HEADER = re.compile(
    r"(?i)(?!.*\bgpus\b)(?=.*\bjob ?id).*\b(?:(?:alloc|req) ?[tg]res|nnodes|alloccpus|elapsed)"
)
_RULE = re.compile(r"(?m)^-+(?: -+)+ *$")
_DURATION = re.compile(r"(?:(\d{1,5})-)?(?:(\d{1,5}):)?(\d{1,5}):(\d\d)")
_GPUS = re.compile(r"(?:gres/)?gpu(?::(?!\d+$)([^=]+?))?[=:](\d{1,9})")
_NO_TIME = ("", "unknown", "none", "unlimited", "partition_limit")


def is_sacct(path: Path) -> bool:
    """Whether a header near the top has the names of ``sacct``'s fields."""
    return any(_HEADER.match(line[:5000]) for line in log_or_table(path)[:200_000].split("\n")[:50])


def read_sacct(path: Path, node_gpus: int) -> Submissions:
    """The jobs that ran on GPUs. If the file has no TRES, each of a job's nodes counts as ``node_gpus``."""
    table = read_table(Frame(_parsable(log_or_table(path)), str(path)), COLUMNS, is_grid=True)
    for names in (["Submit"], ["Elapsed", "ElapsedRaw", "End"], ["AllocTRES", "NNodes"]):
        if not table.columns.keys() & names:
            raise ScenarioError(f"there is no field {' or '.join(names)}. Run: {COMMAND}", place=str(path))
    fields = _Fields(table)
    found, left_out, seen = [], defaultdict(list), defaultdict[str, int](int)
    rows = [row for row, name in enumerate(fields.cells["JobID"]) if "." not in name]
    check_count(len(rows), table.path)
    for row in rows:
        name, elapsed = fields.cells["JobID"][row], fields.elapsed(row)
        if not elapsed:
            left_out["never ran"].append(table.line(row))
        elif not (gpus := fields.gpus(row, node_gpus)):
            left_out["had no GPU"].append(table.line(row))
        else:
            seen[name] += 1  # a job that was requeued has a record for each run
            name += f"#{seen[name]}" * (seen[name] > 1)
            found.append((row, name, fields.submit(row), gpus, elapsed))
    if not found:
        message = (
            "no job here ran on a GPU. AllocTRES shows GPUs only if slurm.conf has AccountingStorageTRES=gres/gpu. "
            "Without that, give the field NNodes in its place."
        )
        raise ScenarioError(message, place=str(path))
    first = min(submit for _, _, submit, _, _ in found)
    jobs = [
        Submission(
            *(name, submit - first, gpus, None, None, elapsed, fields.limit(row)),
            place=f"{path}, line {table.line(row)}",
        )
        for row, name, submit, gpus, elapsed in found
    ]
    warnings = [
        Note(
            "jobs-left-out",
            f"{path}: {_lines(lines)} {why}, and {'is' if len(lines) == 1 else 'are'} left out."
            " Correct those lines if the jobs should count.",
        )
        for why, lines in left_out.items()
    ]
    return Submissions(
        jobs, _assumptions(fields, [row for row, *_ in found], len(table) - len(rows)), warnings
    )


def _lines(lines: list[int]) -> str:
    return f"{count(len(lines), 'job')} (line{'s' * (len(lines) > 1)} {listed(list(map(str, lines)), LINES_SHOWN)})"


def _assumptions(fields: "_Fields", rows: list[int], n_steps: int) -> list[Note]:
    texts = ["Times are counted from the first submission."]
    if n_steps:
        texts.append(f"{count(n_steps, 'row')} of job steps lie within their jobs, and add nothing.")
    if "AllocTRES" not in fields.table.columns:
        texts.append("There is no field AllocTRES, so each job has all the GPUs of its nodes.")
    if lines := [fields.table.line(row) for row in rows if fields.cells["State"][row].upper() == "RUNNING"]:
        texts.append(f"{_lines(lines)} had not ended, and will run only for the time that had passed.")
    return [Note("sacct", text) for text in texts]


def _parsable(text: str) -> str:
    """Columns of fixed width, which the dashes under the header mark, with bars between them."""
    if not (rule := _RULE.search(text)):
        return text
    cuts = [slice(*dashes.span()) for dashes in re.finditer("-+", rule[0])]
    return "\n".join(
        "" if _RULE.match(line) else "|".join(re.sub('[|"]', "", line[cut].strip()) for cut in cuts)
        for line in text.split("\n")
    )


class _Fields:
    def __init__(self, table: CsvTable) -> None:
        self.table = table
        self.cells = {column.name: table.text(column.name, column.required) for column in COLUMNS}

    def _cell(self, row: int, field: str) -> str:
        if (cell := self.cells[field][row]).endswith("+"):
            raise self.table.error(row, field, f"{cell!r} was cut short. Run sacct with --parsable2.")
        return "" if cell.lower() in _NO_TIME else cell

    def _date(self, row: int, field: str) -> float | None:
        if not (cell := self._cell(row, field)):
            return None
        try:
            if cell.isdigit():
                return float(cell)
            date = datetime.fromisoformat(cell)
        except ValueError:
            message = (
                f"{cell!r} is not a time such as 2025-03-01T08:30:00. Unset SLURM_TIME_FORMAT for sacct."
            )
            raise self.table.error(row, field, message) from None
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()

    def _whole(self, row: int, field: str) -> int:
        if not (match := re.fullmatch(r"(\d{0,12})(?:\.0)?", cell := self._cell(row, field))):
            raise self.table.error(row, field, f"{cell!r} is not a whole number. Run sacct with --noconvert.")
        return int(match[1] or 0)

    def _seconds(self, row: int, field: str) -> float:
        if not (cell := self._cell(row, field)):
            return 0.0
        if not (match := _DURATION.fullmatch(cell)):
            raise self.table.error(row, field, f"{cell!r} is not a time such as 02:30:00 or 1-02:30:00.")
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60.0 + seconds

    def submit(self, row: int) -> float:
        if (time := self._date(row, "Submit")) is None:
            raise self.table.error(
                row, "Submit", "the job has no time of submission. Give one, or remove it."
            )
        return time

    def elapsed(self, row: int) -> float:
        if self.table.columns.keys() & {"Elapsed", "ElapsedRaw"}:
            return self._whole(row, "ElapsedRaw") or self._seconds(row, "Elapsed")
        start, end = self._date(row, "Start"), self._date(row, "End")
        if start is None and "Start" in self.table.columns:
            return 0.0
        if start is None or end is None or end < start:
            raise self.table.error(row, "End", "the job's run time is not known. Add the field Elapsed.")
        return end - start

    def limit(self, row: int) -> float | None:
        """``TimelimitRaw`` is in minutes, though ``ElapsedRaw`` is in seconds."""
        return 60.0 * self._whole(row, "TimelimitRaw") or self._seconds(row, "Timelimit") or None

    def gpus(self, row: int, node_gpus: int) -> int:
        """``gres/gpu`` is the total, of which those with a type, such as ``gres/gpu:h100``, are parts."""
        if "AllocTRES" not in self.table.columns:
            return self._whole(row, "NNodes") * node_gpus
        totals, typed = list[int](), list[int]()
        for entry in self._cell(row, "AllocTRES").lower().split(","):
            if match := _GPUS.fullmatch(entry.strip()):
                (typed if match[1] else totals).append(int(match[2]))
            elif re.match(r"\s*(?:gres/)?gpu[=:]", entry):
                raise self.table.error(
                    row, "AllocTRES", f"{entry!r} is no count of GPUs, such as gres/gpu=8."
                )
        return sum(totals or typed)
