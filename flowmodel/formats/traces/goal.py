"""GOAL schedules, as LogGOPSim and ATLAHS write them: each rank's sends, receives and calculations."""

import re
from pathlib import Path

from flowmodel.errors import ScenarioError
from flowmodel.formats.common.messages import Message
from flowmodel.formats.common.schedule import Schedule, Step
from flowmodel.formats.common.text import place, read_text
from flowmodel.formats.common.words import Cursor
from flowmodel.notes import Note

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_N = r"[0-9]{1,18}"
_CPU = rf"(?: cpu (?P<cpu>{_N}))?"
_LABEL = r"(?:(?P<label>\w+) ?: ?)?"
_MESSAGE = re.compile(
    rf"{_LABEL}(?:(?P<send>send) (?P<size>{_N}) ?b to|recv {_N} ?b from) (?P<peer>{_N}|-1)"
    rf"(?: tag (?P<tag>{_N}|-1))?{_CPU}(?: nic (?P<nic>{_N}))?",
    re.I,
)
_CALC = re.compile(rf"{_LABEL}calc (?P<ns>{_N}){_CPU}(?: nic {_N})?", re.I)
_DEPENDENCY = re.compile(r"(\w+) (i?)requires (\w+)", re.I)
_NUM_RANKS = re.compile(rf"num_ranks ({_N})", re.I)
_RANK = re.compile(rf"rank ({_N})", re.I)


def read_goal(path: Path, n_hosts: int) -> Schedule:
    """Each NIC of each rank takes one of the hosts."""
    text = _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), read_text(path))
    with Cursor(path) as cursor:
        reader = _Reader(cursor)
        for number, line in enumerate(text.split("\n"), 1):
            cursor.line = number
            for statement in line.replace("{", "\n").replace("}", "\n}\n").split("\n"):
                if words := statement.split():
                    reader.read(" ".join(words))
        cursor.line = None
        return reader.finish(n_hosts)


class _Reader:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._schedule = cursor, Schedule()
        self._n_ranks, self._rank = 0, -1
        self._ranks: set[int] = set()
        self._nics: dict[int, int] = {}
        """The NIC of each send."""
        self._labels: dict[str, int] = {}
        self._dependencies: list[tuple[str, str, bool, int | None]] = []

    def read(self, statement: str) -> None:
        if self._rank < 0:
            self._between_ranks(statement)
        elif match := _DEPENDENCY.fullmatch(statement):
            self._dependencies.append((match[1], match[3], bool(match[2]), self._cursor.line))
        elif match := _MESSAGE.fullmatch(statement):
            self._message(match)
        elif match := _CALC.fullmatch(statement):
            step = self._schedule.steps[self._add(match["label"])]
            step.duration = int(match["ns"]) / 1e9
            step.resource = (self._rank, int(match["cpu"] or 0)) if step.duration else None
        elif statement == "}":
            self._close_rank()
        else:
            raise ScenarioError(
                f"{statement[:60]!r} is not an operation. Write, for example, 'l1: send 8b to 1 tag 0', "
                "'l2: recv 8b from 1 tag 0', 'l3: calc 100' or 'l3 requires l2', and end a rank with '}'."
            )

    def finish(self, n_hosts: int) -> Schedule:
        if self._rank >= 0:
            raise ScenarioError(f"the file ends inside rank {self._rank}. Close it with '}}'.")
        if not self._schedule.steps or len(self._ranks) < self._n_ranks:
            raise ScenarioError(
                f"num_ranks is {self._n_ranks}, and the file has {len(self._ranks)} ranks with "
                f"{len(self._schedule.steps)} operations. Give every rank a block, and some work."
            )
        n_nics = max(self._nics.values(), default=0) + 1
        if n_nics > 1:
            if self._n_ranks * n_nics > n_hosts:
                raise ScenarioError(
                    f"its {self._n_ranks:,} ranks send on {n_nics:,} NICs each, and every NIC needs an endpoint, "
                    f"but there are {n_hosts:,}. Give it {self._n_ranks * n_nics:,}."
                )
            for index, nic in self._nics.items():
                step = self._schedule.steps[index]
                step.src, step.dst = step.src * n_nics + nic, step.dst * n_nics + nic
            self._schedule.assumptions.append(
                Note(
                    "trace-nics",
                    f"Each rank has {n_nics} endpoints in a row, one for each 'nic'. A message arrives on the "
                    "NIC with its sender's number.",
                    about="method",
                )
            )
        self._schedule.assumptions.append(
            Note(
                "goal-calc",
                "A GOAL 'calc' is in nanoseconds and has its cpu to itself. Messages take no cpu time.",
                about="method",
            )
        )
        return self._schedule

    def _between_ranks(self, statement: str) -> None:
        if not self._n_ranks and (match := _NUM_RANKS.fullmatch(statement)):
            self._n_ranks = int(match[1])
        elif self._n_ranks and (match := _RANK.fullmatch(statement)):
            self._rank = self._checked(int(match[1]))
            if self._rank in self._ranks:
                raise ScenarioError(f"rank {self._rank} has two blocks. Merge them.")
            self._ranks.add(self._rank)
        else:
            example = "rank 0 {" if self._n_ranks else "num_ranks 4"
            raise ScenarioError(f"{statement[:60]!r} is out of place. Write a line such as {example!r} here.")

    def _checked(self, rank: int) -> int:
        if not 0 <= rank < self._n_ranks:
            raise ScenarioError(f"there is no rank {rank}. Use 0 to {self._n_ranks - 1}, or raise num_ranks.")
        return rank

    def _add(self, label: str | None) -> int:
        if label in self._labels:
            raise ScenarioError(f"rank {self._rank} has two operations labelled {label!r:.60}. Rename one.")
        index = self._schedule.add(Step(f"{self._rank}:{label or self._cursor.line}", self._cursor.place))
        if label:
            self._labels[label] = index
        return index

    def _message(self, match: re.Match[str]) -> None:
        index, peer, tag = self._add(match["label"]), int(match["peer"]), int(match["tag"] or 0)
        if match["send"]:
            step = self._schedule.steps[index]
            step.src, step.dst, step.size = self._rank, self._checked(peer), int(match["size"])
            self._schedule.sends[index] = Message(self._rank, peer, tag)
            self._nics[index] = int(match["nic"] or 0)
        else:
            self._schedule.receives[index] = Message(peer, self._rank, tag)

    def _close_rank(self) -> None:
        schedule, labels = self._schedule, self._labels
        starts: dict[str, int] = {}  # 'irequires' waits for a gate just ahead of the operation.
        for waiter, awaited, only_start, line in self._dependencies:
            for label in (waiter, awaited):
                if label not in labels:
                    message = f"rank {self._rank} has no operation {label[:60]!r}. Labels belong to one rank."
                    raise ScenarioError(message, place=place(self._cursor.path, line))
            if only_start and awaited not in starts:
                step = schedule.steps[labels[awaited]]
                starts[awaited] = schedule.add(Step(step.name, step.place))
                schedule.edges.append((starts[awaited], labels[awaited]))
        for waiter, awaited, only_start, _ in self._dependencies:
            before = starts[awaited] if only_start else labels[awaited]
            schedule.edges.append((before, starts.get(waiter, labels[waiter])))
        self._rank, self._labels, self._dependencies = -1, {}, []
