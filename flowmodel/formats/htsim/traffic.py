"""The connection matrices of htsim (``.cm`` or ``.tm``): flows, and the triggers that order them."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from flowmodel.errors import ScenarioError, check_choice
from flowmodel.formats.common.schedule import Schedule, Step
from flowmodel.formats.common.words import Cursor, number, whole
from flowmodel.notes import Note
from flowmodel.wording import count

START_UNITS = {"us": 1e-6, "ns": 1e-9, "ps": 1e-12}
DEFAULT_PRIORITY = 2_000_000
"""What htsim gives a flow with no ``prio``."""
_SIGNALS = ("send_done_trigger", "recv_done_trigger")
_FLOW_KEYS = ("id", "size", "start", "trigger", *_SIGNALS, "prio")
_TRIGGER_KINDS = ("oneshot", "multishot", "barrier")
_COUNTS = ("nodes", "connections", "triggers", "failures")
_PAIR = re.compile(r"(\S{1,40}?) ?-> ?(\S+)(.*)")


@dataclass
class Trigger:
    place: str = ""
    kind: str = ""
    needed: int = 1
    """The signals at which a oneshot or a barrier fires."""
    signals: list[int] = field(default_factory=list)
    waiting: list[int] = field(default_factory=list)


def read_htsim_traffic(path: Path, start_unit: str | None) -> Schedule:
    """The file does not say the unit of ``start``, so ``start_unit`` is needed unless every start is 0."""
    with Cursor(path) as cursor:
        matrix = _Matrix(cursor, START_UNITS[start_unit or "us"])
        for line in cursor.lines():
            matrix.read(" ".join(line.lower().split()))
        matrix.check_counts()
    schedule = matrix.schedule
    if not start_unit and (late := next((step for step in schedule.steps if step.start), None)):
        raise ScenarioError(
            "the file does not give the unit of its start times. Set 'start_unit': us for htsim's UEC and RoCE "
            "programs, or ps for its NDP program and its generators.",
            place=late.place,
        )
    for key, trigger in matrix.triggers.items():
        if trigger.waiting:
            _connect(schedule, key, trigger)
    if total := matrix.seen["recv_done_trigger"]:
        schedule.warnings.append(
            Note(
                "receive-trigger",
                f"{path.name} has {count(total, 'flow')} with recv_done_trigger, which fires here when the flow ends; "
                "most htsim programs never fire it."
                " Use send_done_trigger to compare with htsim.",
            )
        )
    return schedule


class _Matrix:
    def __init__(self, cursor: Cursor, start_unit: float) -> None:
        self.schedule = Schedule()
        self.triggers: defaultdict[int, Trigger] = defaultdict(Trigger)
        self.seen: Counter[str] = Counter()
        self._cursor, self._start_unit = cursor, start_unit
        self._declared: dict[str, int] = {}
        self._ids: set[str] = set()
        self._priorities: set[float] = set()

    def read(self, line: str) -> None:
        word, *rest = line.split()
        if match := _PAIR.fullmatch(line):
            self._flow(whole(match[1], "the source"), whole(match[2], "the destination"), match[3].split())
        elif word == "trigger":
            self._trigger(rest)
        elif word == "failure":
            raise ScenarioError(
                "a failure line is not applied here. Remove it, and name the cable under the scenario's 'failures'."
            )
        elif word in _COUNTS:
            self._declared[word] = whole(" ".join(rest), word.title())
        elif self.seen:  # htsim passes over other lines in the header only.
            raise ScenarioError(
                f"{line[:60]!r} is not a flow or a trigger. Write a flow as '0->1 start 0 size 1000'."
            )

    def check_counts(self) -> None:
        if not self.seen["connections"]:
            raise ScenarioError("the file has no flows. Add a line such as '0->1 start 0 size 1000'.")
        for word in _COUNTS[1:]:
            if self._declared.get(word, self.seen[word]) != self.seen[word]:
                raise ScenarioError(
                    f"the header says '{word.title()} {self._declared[word]}', but the file lists "
                    f"{self.seen[word]}. Correct the header, or check that the file is whole."
                )

    def _flow(self, src: int, dst: int, words: list[str]) -> None:
        if max(src, dst) >= self._declared.get("nodes", 10**18):
            raise ScenarioError(
                f"host {max(src, dst)} is named, but Nodes is {self._declared['nodes']}. Hosts count from 0."
            )
        given = _flow_settings(words)
        name = str(whole(given["id"], "id")) if "id" in given else f"line {self._cursor.line}"
        if name in self._ids:
            raise ScenarioError(f"two flows have the id {name}. Give each an id of its own.")
        self._ids.add(name)
        self._priorities.add(number(given["prio"], "prio") if "prio" in given else DEFAULT_PRIORITY)
        if len(self._priorities) > 1:
            raise ScenarioError(
                "this flow's prio differs from those above, and the order in which an NDP receiver pulls is not "
                "modelled. Remove 'prio', which htsim's other programs ignore, or give each priority a file and a "
                "'class' of its own."
            )
        start = 0 if "trigger" in given else number(given["start"], "start") * self._start_unit
        flow = self.schedule.add(
            Step(name, self._cursor.place, src, dst, whole(given["size"], "size", 1), start)
        )
        if "trigger" in given:
            self.triggers[whole(given["trigger"], "trigger")].waiting.append(flow)
        for key in given.keys() & _SIGNALS:
            self.triggers[whole(given[key], key)].signals.append(flow)
        self.seen.update(["connections", *given])

    def _trigger(self, words: list[str]) -> None:
        kinds = [word for word in words if word in _TRIGGER_KINDS]
        rest = [word for word in words if word not in _TRIGGER_KINDS]
        given = dict(zip(rest[::2], rest[1::2], strict=False))
        keys = {"id", "count"} if kinds == ["barrier"] else {"id"}
        if len(kinds) != 1 or given.keys() != keys or len(rest) != 2 * len(keys):
            raise ScenarioError(
                "write a trigger as 'trigger id 1' and then 'oneshot', 'multishot' or 'barrier count 4'."
            )
        trigger = self.triggers[whole(given["id"], "id")]
        if trigger.kind:
            raise ScenarioError(f"trigger {given['id']} is declared twice. Give each an id of its own.")
        trigger.place, trigger.kind = self._cursor.place, kinds[0]
        trigger.needed = whole(given.get("count", "1"), "count", 1)
        self.seen["triggers"] += 1


def _flow_settings(words: list[str]) -> dict[str, str]:
    if "msg" in words:
        raise ScenarioError(
            "messages on a shared connection ('msg') are not read. Order the flows with triggers."
        )
    words = [word for word in words if word != "addon"]
    given = dict(zip(words[::2], words[1::2], strict=False))
    for key in words[::2]:
        check_choice(key[:60], _FLOW_KEYS)
    if len(words) != 2 * len(given):
        raise ScenarioError("a key is repeated or has no value. Write a flow as '0->1 start 0 size 1000'.")
    if "size" not in given or not given.keys() & {"start", "trigger"}:
        raise ScenarioError(
            "a flow needs 'size', and 'start' or 'trigger'. Write one as '0->1 start 0 size 1000'."
        )
    return given


def _connect(schedule: Schedule, key: int, trigger: Trigger) -> None:
    """Turn a trigger into dependencies."""
    signals, waiting = trigger.signals, trigger.waiting
    if not trigger.kind:
        message = f"trigger {key} is not declared. Add a line such as 'trigger id {key} oneshot'."
        raise ScenarioError(message, place=schedule.steps[waiting[0]].place)
    needed = len(waiting) if trigger.kind == "multishot" else trigger.needed
    if len(signals) < needed or (len(signals) > needed and trigger.kind != "multishot"):
        outcome = "a flow would never start" if len(signals) < needed else "htsim would abort"
        raise ScenarioError(
            f"the {trigger.kind} trigger {key} takes {count(needed, 'signal')} and gets {len(signals)}, so "
            f"{outcome}. Make the two equal.",
            place=trigger.place,
        )
    if trigger.kind != "multishot":
        gate = schedule.add(Step(f"trigger {key}", trigger.place))
        schedule.edges += [(flow, gate) for flow in signals] + [(gate, flow) for flow in waiting]
        return
    released = set(waiting)
    if len(set(signals) - released) > 1:
        raise ScenarioError(
            f"flows that run side by side signal the multishot trigger {key}, so what each releases depends on which "
            "ends first, and here a flow can wait only for named ones. Give each place in the window a multishot "
            "trigger of its own.",
            place=trigger.place,
        )
    schedule.edges += zip(sorted(signals, key=released.__contains__), waiting, strict=False)
