"""The ranges of a run's times, from its graph of tasks timed again with each uncertain thing at either end.

No rate is solved again. Each task is stretched by what it depends on, and the graph finds what is then hidden
behind compute and which path is the longest.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray
from flowmodel.parameters import Cause, Parameter
from flowmodel.results.ranges.luck import hash_luck
from flowmodel.results.ranges.time_range import QUEUE_NOISE, ROUNDING, Effect, TimeRange
from flowmodel.results.run import NOISE, Run, operation_spans
from flowmodel.routing.policy import Policy
from flowmodel.workload.graph import Dependence
from flowmodel.workload.timing import times_of


class Source(NamedTuple):
    """One uncertain thing. ``draw`` is that of its effects."""

    name: str
    cause: Cause
    draw: str = ""


class Ranges:
    """The ranges of one run."""

    def __init__(self, run: Run, policy: Policy | None) -> None:
        self.run, self.sources = run, list[Source]()
        self._fitted = {each.parameter.name: each.parameter for each in run.workload.dependences}
        spent, spans = run.finish - run.start, []
        for source, changes in _changes(run, policy, spent):
            if any(change.any() for change in changes):
                self.sources.append(source)
                spans += [self._timed(spent + change) for change in changes]
        self._spans = np.array([self._timed(spent), *spans]) if spans else np.empty(0)
        """When each operation begins and ends: as it is, and then at both ends of each source."""

    def _timed(self, seconds: FloatArray) -> FloatArray:
        return np.array(operation_spans(self.run.workload, *times_of(self.run.workload, seconds)))

    def makespan(self) -> TimeRange:
        if not self.sources:
            return TimeRange(self.run.makespan)
        return self._range(self.run.makespan, self._spans[:, 1].max(axis=1))

    def of_operations(self, operations: list[int], time: float) -> TimeRange:
        """The range of a time that varies as that from the start of these operations to their end."""
        if not self.sources:
            return TimeRange(time)
        spans = self._spans[:, :, operations]
        return self._range(time, spans[:, 1].max(axis=1) - spans[:, 0].min(axis=1))

    def of_shares(self, shares: Mapping[Parameter, float], time: float) -> TimeRange:
        """The range of a time of which these shares are in proportion to parameters."""
        fitted = ((self._fitted.get(each.name, each), share) for each, share in shares.items())
        ends = ((each, 1 + _stretch(each, np.array(share))) for each, share in fitted if each.width and share)
        return TimeRange(time, tuple(Effect(each.name, each.cause, *both.tolist()) for each, both in ends))

    def _range(self, time: float, retimed: FloatArray) -> TimeRange:
        first, *others = retimed.tolist()
        effects = (
            Effect(source.name, source.cause, low / first, high / first, source.draw)
            for source, low, high in zip(self.sources, others[::2], others[1::2], strict=True)
            if max(abs(low - first), abs(high - first)) > ROUNDING * first > 0
        )
        return TimeRange(time, tuple(effects))


def _stretch(parameter: Parameter, share: AnyArray) -> FloatArray:
    """The part of itself by which a time grows, at each end of the parameter's range.

    A share above 1 is a queue's magnifying the parameter, and acts as a power.
    """
    power = np.sign(share) * np.maximum(abs(share), 1)
    return np.array([factor**power - 1 for factor in parameter.factors]) * np.minimum(abs(share), 1)


def _changes(run: Run, policy: Policy | None, spent: FloatArray) -> Iterator[tuple[Source, FloatArray]]:
    """Each source, with the seconds that it adds to each task at its low end and at its high end."""
    workload, cost = run.workload, run.timeline.queue_cost
    waiting = np.minimum(run.latency(np.arange(spent.size)), spent)
    portions = {"time": spent, "duration": np.minimum(workload.duration, waiting), "sending": spent - waiting}
    declared: dict[Parameter, list[Dependence]] = defaultdict(list)
    for each in workload.dependences:
        declared[each.parameter].append(each)
    for parameter, parts in declared.items():
        tasks, share = (
            np.concatenate([getattr(each, name) for each in parts]) for name in ("tasks", "share")
        )
        seconds = np.concatenate([portions[each.of][each.tasks] for each in parts])
        ends = [np.bincount(tasks, change * seconds, spent.size) for change in _stretch(parameter, share)]
        yield Source(parameter.name, parameter.cause), np.array(ends)
    if policy and (luck := hash_luck(run, policy, portions["sending"])):
        yield (
            Source("hashes", "hash luck", luck.draw),
            (np.array([luck.good, luck.bad]) - 1) * portions["sending"],
        )
    if cost is not None and cost.delay is not None:
        noise, draw = NOISE[cost.method], f"{zlib.crc32(cost.delay.tobytes()):08x}"
        yield (
            Source(QUEUE_NOISE, "sampling", draw),
            np.outer([1 / (1 + noise) - 1, noise], spent * (cost.delay != 0)),
        )
