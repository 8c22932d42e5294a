"""Max-min fairness within traffic classes, under strict priority and weighted shares between them.

On each link a class may take its weighted share of what higher priorities leave, and whatever its peers
do not use. What a peer uses depends on its other links, so the classes of one priority take turns until
none moves.
"""

from typing import ClassVar

import numpy as np

from flowmodel.allocation.objective import Allocation, Contest
from flowmodel.arrays import AnyArray, BoolArray, FloatArray
from flowmodel.compiler import compiled
from flowmodel.errors import SolverError

SETTLED = 1e-10
"""Turns end when no load moves by more than this part of its link."""
MOST_TURNS = 5000


class ByClass(Allocation):
    """What ``max-min`` means when several classes carry traffic."""

    exact_solves: ClassVar = 20_000
    kind: str = "max-min by class"
    priority: tuple[int, ...]
    weight: tuple[float, ...]

    def rates(self, contest: Contest) -> FloatArray:
        matrix, rates, spare = contest.matrix, np.zeros(contest.weight.size), contest.capacity.copy()
        arrays = (
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int64),
            matrix.data,
            contest.weight,
        )
        present = np.unique(contest.tc)
        priority = np.array(self.priority)[present]
        for level in np.unique(priority)[::-1]:
            peers = present[priority == level]
            weight, load = np.array(self.weight)[peers], np.full((peers.size, spare.size), np.inf)
            for _ in range(MOST_TURNS):
                before = load.copy()
                for turn, tc in enumerate(peers):
                    load[turn] = _fill(
                        *arrays, contest.tc == tc, _allowance(spare, load, weight, turn), rates
                    )
                if peers.size == 1 or (np.abs(load - before) <= SETTLED * contest.capacity).all():
                    break
            else:
                raise SolverError(
                    "the classes' shares did not settle. Use the ode or packet engine.", "classes"
                )
            spare -= load.sum(axis=0)
            spare[spare <= SETTLED * contest.capacity] = 0
        return rates


@compiled
def _allowance(capacity: FloatArray, load: FloatArray, weight: FloatArray, own: int) -> FloatArray:
    """The most that class ``own`` can have of each column, if the others want no more than their loads."""
    allowed = np.empty(capacity.size)
    for column in range(capacity.size):
        level = 0.0
        for _ in range(weight.size):
            spare, greedy = capacity[column], 0.0
            for peer in range(weight.size):
                if peer != own and load[peer, column] <= level * weight[peer]:
                    spare -= load[peer, column]
                else:
                    greedy += weight[peer]
            level = spare / greedy
        allowed[column] = level * weight[own]
    return allowed


@compiled
def _fill(
    starts: AnyArray,
    columns: AnyArray,
    use: FloatArray,
    weight: FloatArray,
    is_open: BoolArray,
    capacity: FloatArray,
    rates: FloatArray,
) -> FloatArray:
    """Give the open rows their max-min rates, and return their load.

    A round closes the rows of every column on which no row is held lower by another column.
    """
    load, level, lowest = np.zeros(capacity.size), np.empty(capacity.size), np.empty(capacity.size)
    bound, any_open = np.empty(weight.size), True
    while any_open:
        any_open, wanted = False, np.zeros(capacity.size)
        for row in range(weight.size):
            for at in range(starts[row], starts[row + 1] * is_open[row]):
                wanted[columns[at]] += use[at] * weight[row]
        for column in range(capacity.size):
            if wanted[column] > 0:
                level[column] = lowest[column] = max(capacity[column] - load[column], 0) / wanted[column]
        for row in range(weight.size):
            bound[row] = np.inf
            for at in range(starts[row], starts[row + 1] * is_open[row]):
                bound[row] = min(bound[row], level[columns[at]])
            for at in range(starts[row], starts[row + 1] * is_open[row]):
                lowest[columns[at]] = min(lowest[columns[at]], bound[row])
        for row in range(weight.size):
            closes = False
            for at in range(starts[row], starts[row + 1] * is_open[row]):
                closes |= level[columns[at]] <= lowest[columns[at]] * (1 + 1e-13)
            if closes:
                is_open[row], rates[row] = False, bound[row] * weight[row]
                for at in range(starts[row], starts[row + 1]):
                    load[columns[at]] += use[at] * rates[row]
            any_open |= is_open[row]
    return load
