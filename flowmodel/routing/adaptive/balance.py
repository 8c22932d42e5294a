"""Move traffic between a stream's ways until none of them is more congested than another.

A stream's ways are an acyclic graph whose edges each cross some links. A link at utilisation u costs
``max(u, CALM) ** p``. Stream by stream, each node of the graph pours its traffic into its edges until the
p-th roots of their costs to the receiver are level, and a line search keeps it from overshooting. The
fixed point minimises the sum over links of
``capacity * u ** (p + 1)``. A small p counts hops as well as congestion, and a large one sees only the
fullest link of a path, so p is raised step by step.
"""

from typing import NamedTuple

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, IntArray, group
from flowmodel.compiler import compiled

FULL = 1 + 1e-9
"""A stream moves only if a link that it could avoid is asked for more than this share of its capacity."""
CALM = 0.9
"""Below this utilisation all links cost the same, so that of two quiet paths the shorter wins."""
SQUARINGS = (2, 3, 4, 5, 6, 7, 8, 9, 0)
"""p is 2 to each of these in turn. The last, 0, stands for a pass that only drops the least-used edges."""
NEGLIGIBLE_SHARE = 0.002
"""An edge is dropped if it carries less than this share of what its busiest sibling does."""
TRIALS = 3
"""The steps at which the line search weighs a move."""
SWEEPS = 4
"""The passes over a period's streams for each p."""
SETTLED = 1e-4
"""A pass that moves no more than this share of any stream is the last for its p."""
WORTHWHILE = 0.99
"""A balance that leaves the fullest link fuller is kept only if it cuts mean congestion to this share."""
MOVES_PER_CALL = 100_000
"""The kernel returns after this many, so that Ctrl-C gets its turn."""
DECADES = 280.0
"""The range of costs either side of 1 that a float can hold with room for sums."""
_Place = tuple[int, int, float, float]
"""A period, the passes made over it, and its worst and mean congestion before them."""


class NextHops(NamedTuple):
    """Stream ``s`` has the edges from ``starts[s]`` up to ``starts[s + 1]``.

    Those that leave one node are adjacent and come after all that reach it. Edge ``e`` crosses the columns
    from ``entries[e]`` up to ``entries[e + 1]``.
    """

    starts: IntArray
    tail: IntArray
    head: IntArray
    entries: IntArray
    column: IntArray
    share: FloatArray
    avoidable: BoolArray
    """Whether the stream has a way round each edge. If not, the edge's cost is left out."""


class Periods(NamedTuple):
    """Streams that run at the same time. Periods are numbered in the order of time."""

    period: IntArray
    gone: IntArray
    """The first period that no longer meets each stream."""
    rate: FloatArray
    """What each stream would send if only its endpoints limited it."""


class _Traffic(NamedTuple):
    """What the kernels work on."""

    hops: NextHops
    flow: FloatArray
    """The share of its stream on each edge."""
    rate: FloatArray
    inverse: FloatArray
    """Per column, one over its capacity."""
    load: FloatArray
    """Per column, its utilisation."""


class _Scratch(NamedTuple):
    amount: FloatArray
    """Per node, the share of the stream that reaches it. Likewise ``cost`` and ``slope``, to the receiver."""
    cost: FloatArray
    slope: FloatArray
    edge_cost: FloatArray
    edge_slope: FloatArray
    level: FloatArray
    split: FloatArray
    change: FloatArray
    """Per column, what a move adds of the stream. ``touched`` lists the columns where that is not 0."""
    touched: IntArray


class _Roster(NamedTuple):
    """The streams that each period brings, and those that are gone when it comes."""

    first_new: IntArray
    new: IntArray
    first_old: IntArray
    old: IntArray


class _Costs(NamedTuple):
    """Utilisation is counted in the stream's fullest link, and clipped so that its power stays a float."""

    squarings: int
    root: float
    per_scale: float
    lowest: float
    highest: float


def balance(next_hops: NextHops, flow: FloatArray, periods: Periods, capacity: FloatArray) -> FloatArray:
    """The share of its stream that each edge carries, starting from ``flow``."""
    n_periods = int(periods.gone.max(initial=0)) + 1
    n_nodes = int(max(next_hops.tail.max(initial=0), next_hops.head.max(initial=0))) + 1
    widest = int(np.diff(next_hops.starts).max(initial=0))
    touched = np.zeros(np.diff(next_hops.entries[next_hops.starts]).max(initial=0), np.int64)
    per_node, per_edge = (np.zeros(n_nodes) for _ in range(3)), (np.zeros(widest) for _ in range(4))
    scratch = _Scratch._make([*per_node, *per_edge, np.zeros(capacity.size), touched])
    inverse = np.divide(1, capacity, out=np.zeros(capacity.size), where=capacity > 0)
    traffic = _Traffic(next_hops, flow.copy(), periods.rate, inverse, np.zeros(capacity.size))
    roster = _Roster(*group(periods.period, n_periods), *group(periods.gone, n_periods))
    place = (0, 0, 0.0, 0.0)
    while place[0] < n_periods:
        place = _run_periods(traffic, flow, scratch, roster, place)
    return traffic.flow


@compiled(_nrt=False)
def _run_periods(
    t: _Traffic, original: FloatArray, scratch: _Scratch, roster: _Roster, place: _Place
) -> _Place:
    """Go on for a while from ``place``."""
    period, passes, worst_before, mean_before = place
    work = 0
    while period < roster.first_new.size - 1 and work < MOVES_PER_CALL:
        members = roster.new[roster.first_new[period] : roster.first_new[period + 1]]
        work += members.size
        if passes == 0:
            gone = roster.old[roster.first_old[period] : roster.first_old[period + 1]]
            _add(t, t.flow, -1.0, gone)
            _add(t, t.flow, 1.0, members)
            worst_before, mean_before = _congestion(t, members)
        if worst_before > FULL:
            squarings = SQUARINGS[passes // SWEEPS]
            moved = _sweep(t, members, squarings, scratch)
            passes += 1 if moved > SETTLED else SWEEPS - passes % SWEEPS
            if squarings:
                continue
            worst, mean = _congestion(t, members)
            if worst >= worst_before and mean > WORTHWHILE * mean_before:
                _add(t, t.flow, -1.0, members)
                _add(t, original, 1.0, members)
                for stream in members:
                    for edge in range(t.hops.starts[stream], t.hops.starts[stream + 1]):
                        t.flow[edge] = original[edge]
        period, passes = period + 1, 0
    return period, passes, worst_before, mean_before


@compiled(_nrt=False)
def _sweep(t: _Traffic, streams: IntArray, squarings: int, scratch: _Scratch) -> float:
    """Move each congested stream once. Return the most that any edge's share changed."""
    root, moved = 0.5**squarings, 0.0
    highest = 10 ** (DECADES * root)
    for stream in streams:
        fullest = _fullest(t, stream)
        if t.rate[stream] > 0 and fullest > (FULL if squarings else 0):
            costs = _Costs(squarings, root, 1 / fullest, max(CALM / fullest, 1 / highest), highest)
            _choose_splits(t, stream, costs, scratch)
            moved = max(moved, _move(t, stream, costs, scratch))
    return moved


@compiled(_nrt=False)
def _add(t: _Traffic, shares: FloatArray, sign: float, streams: IntArray) -> None:
    """Add the streams, with these shares on their edges, to the load."""
    for stream in streams:
        for edge in range(t.hops.starts[stream], t.hops.starts[stream + 1]):
            for entry in range(t.hops.entries[edge], t.hops.entries[edge + 1]):
                column = t.hops.column[entry]
                t.load[column] += (
                    sign * t.rate[stream] * shares[edge] * t.hops.share[entry] * t.inverse[column]
                )


@compiled(_nrt=False, inline="always")
def _fullest(t: _Traffic, stream: int) -> float:
    fullest = 0.0
    for edge in range(t.hops.starts[stream], t.hops.starts[stream + 1]):
        if t.flow[edge] > 0 and t.hops.avoidable[edge]:
            for entry in range(t.hops.entries[edge], t.hops.entries[edge + 1]):
                fullest = max(fullest, t.load[t.hops.column[entry]])
    return fullest


@compiled(_nrt=False)
def _congestion(t: _Traffic, streams: IntArray) -> tuple[float, float]:
    """The greatest of the streams' slowdowns, and their sum weighted by rate."""
    worst, total = 0.0, 0.0
    for stream in streams:
        slowdown = max(1.0, _fullest(t, stream))
        worst, total = max(worst, slowdown), total + t.rate[stream] * slowdown
    return worst, total


@compiled(_nrt=False, inline="always")
def _cost(utilisation: float, costs: _Costs) -> float:
    power = min(max(utilisation * costs.per_scale, costs.lowest), costs.highest)
    for _ in range(costs.squarings):
        power *= power
    return power


@compiled(_nrt=False)
def _choose_splits(t: _Traffic, stream: int, costs: _Costs, scratch: _Scratch) -> None:
    """Fill in each edge's share of what leaves its node, from the receiver back."""
    first, stop, rate = t.hops.starts[stream], t.hops.starts[stream + 1], t.rate[stream]
    scratch.cost[t.hops.head[stop - 1]] = scratch.slope[t.hops.head[stop - 1]] = 0.0
    while stop > first:
        start, node = stop - 1, t.hops.tail[stop - 1]
        while start > first and t.hops.tail[start - 1] == node:
            start -= 1
        amount = 0.0
        for edge in range(start, stop):
            cost, slope = scratch.cost[t.hops.head[edge]], scratch.slope[t.hops.head[edge]]
            for entry in range(t.hops.entries[edge], t.hops.entries[edge + t.hops.avoidable[edge]]):
                cost += t.hops.share[entry] * _cost(t.load[t.hops.column[entry]], costs)
                slope = max(
                    slope, t.hops.share[entry] * t.inverse[t.hops.column[entry]] * rate * costs.per_scale
                )
            scratch.edge_cost[edge - first], scratch.edge_slope[edge - first] = cost, slope
            scratch.split[edge - first] = t.flow[edge]
            amount += t.flow[edge]
        if stop - start == 1:
            scratch.split[start - first] = 1.0
        elif costs.squarings:
            _pour(scratch, start - first, stop - first, amount, costs.root)
        else:
            _sweep_up(scratch.split[start - first : stop - first])
        cost, slope = 0.0, 0.0
        for edge in range(start - first, stop - first):
            cost += scratch.split[edge] * scratch.edge_cost[edge]
            slope = max(slope, scratch.split[edge] * scratch.edge_slope[edge])
        scratch.cost[node], scratch.slope[node], scratch.amount[node] = cost, slope, 0.0
        stop = start


@compiled(_nrt=False, inline="always")
def _sweep_up(split: FloatArray) -> None:
    """Drop the edges that carry next to nothing, and scale the rest to a sum of 1."""
    most, total = 0.0, 0.0
    for share in split:
        most = max(most, share)
    for edge in range(split.size):
        split[edge] = 1.0 if most <= 0 else split[edge] * (split[edge] > NEGLIGIBLE_SHARE * most)
        total += split[edge]
    for edge in range(split.size):
        split[edge] /= total


@compiled(_nrt=False, inline="always")
def _pour(scratch: _Scratch, start: int, stop: int, amount: float, root: float) -> None:
    """Water-fill a node's edges, each of whose levels is taken to be linear in what it carries."""
    level, slope, split = scratch.level, scratch.edge_slope, scratch.split
    amount = max(amount, SETTLED)  # a node that nothing reaches still needs a split, for when something does
    for edge in range(start, stop):
        slope[edge] = max(slope[edge], 1e-9)
        level[edge] = scratch.edge_cost[edge] ** root - split[edge] * slope[edge]  # were it emptied
    water, wet = np.inf, -1
    for _ in range(start, stop + 1):
        volume, width, count = amount, 0.0, 0
        for edge in range(start, stop):
            if level[edge] <= water:
                volume, width, count = volume + level[edge] / slope[edge], width + 1 / slope[edge], count + 1
        if count == wet or count == 0:
            break
        water, wet = volume / width, count
    for edge in range(start, stop):
        split[edge] = (water - level[edge]) / slope[edge]
    _sweep_up(split[start:stop])


@compiled(_nrt=False)
def _aim(t: _Traffic, stream: int, scratch: _Scratch) -> int:
    """Turn the splits into each edge's new share, and list the columns that would change. Return how many."""
    first, count = t.hops.starts[stream], 0
    scratch.amount[t.hops.tail[first]] = 1.0
    for edge in range(first, t.hops.starts[stream + 1]):
        scratch.split[edge - first] *= scratch.amount[t.hops.tail[edge]]
        scratch.amount[t.hops.head[edge]] += scratch.split[edge - first]
        change = scratch.split[edge - first] - t.flow[edge]
        for entry in range(
            t.hops.entries[edge], t.hops.entries[edge + (change != 0 and t.hops.avoidable[edge])]
        ):
            column = t.hops.column[entry]
            if scratch.change[column] == 0:
                scratch.touched[count] = column
                count += 1
            scratch.change[column] += change * t.hops.share[entry]
    return count


@compiled(_nrt=False)
def _step(t: _Traffic, count: int, rate: float, costs: _Costs, scratch: _Scratch) -> float:
    """How far to go towards the new shares: until the links that gain are as costly as those that lose.

    The difference of the two costs' roots is nearly linear in the step, so false position finds its zero.
    """
    low, high, at_low, at_high, step = 0.0, 1.0, 0.0, 0.0, 1.0
    for trial in range(TRIALS):
        gaining = losing = 0.0
        for column in scratch.touched[:count]:
            change = scratch.change[column]
            cost = change * _cost(t.load[column] + step * change * rate * t.inverse[column], costs)
            gaining, losing = gaining + max(cost, 0.0), losing - min(cost, 0.0)
        excess = gaining**costs.root - losing**costs.root
        if excess <= 0:
            low, at_low = step, excess
        else:
            high, at_high = step, excess
        if low == high:
            return step
        step = low + (high - low) * at_low / (at_low - at_high) if trial else 0.0
    return step


@compiled(_nrt=False)
def _move(t: _Traffic, stream: int, costs: _Costs, scratch: _Scratch) -> float:
    """Move the stream towards its new splits. Return the most that any edge's share changed."""
    count, rate = _aim(t, stream, scratch), t.rate[stream]
    step = _step(t, count, rate, costs, scratch) if costs.squarings else 1.0
    for column in scratch.touched[:count]:
        t.load[column] += step * scratch.change[column] * rate * t.inverse[column]
        scratch.change[column] = 0.0
    first, moved = t.hops.starts[stream], 0.0
    for edge in range(first, t.hops.starts[stream + 1]):
        change = step * (scratch.split[edge - first] - t.flow[edge])
        t.flow[edge], moved = t.flow[edge] + change, max(moved, abs(change))
    return moved
