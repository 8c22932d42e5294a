"""The objectives that are linear programs."""

from typing import ClassVar, Literal

import numpy as np
from scipy.sparse import csr_array

from flowmodel.allocation.objective import Allocation, Contest
from flowmodel.allocation.packing import NOISE, Packing, most_worth, solve_packing, together
from flowmodel.allocation.symmetry import colours, scaled
from flowmodel.arrays import FloatArray, row_max
from flowmodel.notes import Note


class MaxThroughput(Allocation):
    """The greatest total rate. A flow that crosses several full links may get nothing until others end."""

    kind: Literal["max-throughput"] = "max-throughput"

    def rates(self, contest: Contest) -> FloatArray:
        matrix = scaled(contest.matrix, np.ones(contest.rows.size), 1 / contest.capacity)
        return together(solve_packing(Packing(matrix, contest.copies), most_worth), contest.left)


class MinMakespan(Allocation):
    """The earliest end for the last of the transfers that are under way.

    No schedule ends before the busiest link has carried its bytes, and rates in proportion to the bytes left
    reach that bound. The capacity that this leaves goes to the greatest total rate.
    """

    assumptions: ClassVar = (
        Note(
            "no-foresight",
            "min-makespan plans for the transfers under way, and does not foresee those that start later.",
        ),
    )
    kind: Literal["min-makespan"] = "min-makespan"

    def rates(self, contest: Contest) -> FloatArray:
        left = np.maximum(contest.left, NOISE**2 * contest.left.max(initial=1.0))  # a row may be just ending
        seconds = scaled(contest.matrix, left, 1 / contest.capacity)
        busy = seconds.sum(axis=0)
        longest = row_max(seconds, busy[seconds.indices])
        pace = np.full(left.size, 1 / busy.max())
        free = np.flatnonzero(longest < busy.max() * (1 - NOISE))
        if free.size:
            # Rows whose busiest columns are equally busy speed up as one, so they end in one event.
            _, team = np.unique(colours(longest[free]), return_inverse=True)
            teams = csr_array((np.ones(free.size), (team, free)), (team.max() + 1, left.size))
            spare = np.maximum(1 - busy / busy.max(), NOISE)
            matrix = scaled(teams @ seconds, np.ones(teams.shape[0]), 1 / spare)
            pace[free] += solve_packing(Packing(matrix, teams @ (left * contest.copies)), most_worth)[team]
        return together(pace * left, left)
