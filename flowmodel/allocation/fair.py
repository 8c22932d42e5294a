"""Alpha-fair sharing (Mo and Walrand), of which proportional fairness (Kelly) is the case alpha = 1.

The rates maximise the sum of ``worth * x**(1 - alpha) / (1 - alpha)``, or of ``worth * log(x)``.
"""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from flowmodel.allocation.objective import Allocation, Contest
from flowmodel.allocation.packing import together
from flowmodel.allocation.prices import MOST_COUPLED, fair_rates
from flowmodel.allocation.symmetry import colours, quotient, scaled
from flowmodel.arrays import FloatArray, row_max
from flowmodel.spec import Positive

EXACT_SOLVES = 5_000
"""A few seconds' worth, for the small problems whose time does not show in the engine's count of work."""


class Proportional(Allocation):
    """Proportional fairness: the greatest sum of the logarithms of the flows' rates."""

    exact_solves: ClassVar = EXACT_SOLVES
    kind: Literal["proportional"] = "proportional"

    def rates(self, contest: Contest) -> FloatArray:
        return _fair_rates(contest, 1.0)


class AlphaFair(Allocation):
    """The family that runs from ``max-throughput`` (alpha near 0) over ``proportional`` (1) to ``max-min``."""

    exact_solves: ClassVar = EXACT_SOLVES
    kind: Literal["alpha-fair"] = "alpha-fair"
    alpha: Positive = Field(ge=0.05, le=50)
    """How much fairness counts against total rate; 2 is the usual model of TCP."""

    def rates(self, contest: Contest) -> FloatArray:
        return _fair_rates(contest, self.alpha)


def _fair_rates(contest: Contest, alpha: float) -> FloatArray:
    # The variable is the rate of one of a row's streams, and each stream has a term of its own.
    matrix = scaled(contest.matrix, contest.weight, 1 / contest.capacity)
    # Prices go as x**-alpha, so the unit of rate lies amid the rows' equal parts of their most crowded columns.
    crowding = row_max(matrix, np.bincount(matrix.indices, matrix.data)[matrix.indices])
    unit = (crowding.min() * crowding.max()) ** -0.5
    matrix.data *= unit
    known = np.full(matrix.shape[1], -np.inf) if contest.log_prices is None else contest.log_prices
    shift = (1 - alpha) * np.log(unit)
    prices = np.exp(known - shift)
    # The search for rows that are alike takes longer than most solves, so it is kept for what may be too large.
    solve = fair_rates if matrix.shape[0] <= MOST_COUPLED else _rates_of_classes
    x = solve(matrix, contest.weight * contest.copies, alpha, prices)
    with np.errstate(divide="ignore"):
        known[:] = np.log(prices) + shift
    return together(x * (unit / max((x @ matrix).max(), 1.0)) * contest.weight, contest.left)


def _rates_of_classes(matrix: csr_array, worth: FloatArray, alpha: float, prices: FloatArray) -> FloatArray:
    """``fair_rates`` with one rate for the rows that are alike, and one price for such columns together."""
    classes = quotient(matrix, colours(worth), colours(np.zeros(prices.size)))
    shared = np.bincount(classes.column_class, prices)
    x = fair_rates(classes.matrix, worth[classes.rows] * classes.n_alike, alpha, shared)
    prices[:] = (shared / np.bincount(classes.column_class))[classes.column_class]
    return x[classes.row_class]
