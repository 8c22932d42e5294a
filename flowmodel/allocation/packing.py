"""What the solved objectives share: a small, well-scaled problem going in, and clean rates coming out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from flowmodel.allocation.solver import MOST_ENTRIES, solve
from flowmodel.allocation.symmetry import colours, quotient, scaled
from flowmodel.arrays import FloatArray, row_max
from flowmodel.errors import SolverError, TooLargeError

REMEDY = "Use allocation: max-min"
NOISE = 1e-9
"""Finishes that are closer than this part of the time left are made simultaneous."""
MOST_DISTINCT = 5_000
"""The limit on the smaller side of a problem, since a solver's time grows as its cube."""
MOST_OVERLOAD = 1e-6
"""A solver that overfills a column by more than this fraction is not trusted."""


class Packing(NamedTuple):
    """Choose ``x >= 0`` with ``x @ matrix <= 1``. Each row has an entry."""

    matrix: csr_array
    worth: FloatArray
    """The factor on each row's term of the objective."""


def solve_packing(packing: Packing, method: Callable[[Packing], FloatArray]) -> FloatArray:
    """The optimum of an objective that rises with every row. ``method`` gets only what is contested.

    A column that could not be overfilled even if each row ran as fast as it can alone is left out.
    """
    matrix = packing.matrix
    x = 1 / row_max(matrix, matrix.data)
    tight = matrix[:, np.flatnonzero(x @ matrix > 1 + 1e-12)]
    rows = np.flatnonzero(np.diff(tight.indptr))
    if rows.size:
        tight, worth, alone = tight[rows], packing.worth[rows], x[rows]
        classes = quotient(tight, colours(worth, alone), colours(np.zeros(tight.shape[1])))
        _require(classes.matrix, rows.size)
        reduced = _with_ceilings(classes.matrix, alone[classes.rows])
        x[rows] = method(Packing(reduced, worth[classes.rows] * classes.n_alike))[classes.row_class]
    load = x @ matrix
    if not (np.isfinite(x).all() and load.max() <= 1 + MOST_OVERLOAD and x.min() >= 0):
        raise SolverError(
            f"the solver's rates fill a link to {load.max():.7g} of its capacity. {REMEDY}.", "allocation"
        )
    return x / max(load.max(), 1.0)


def _require(matrix: csr_array, n_flows: int) -> None:
    if min(matrix.shape) > MOST_DISTINCT or matrix.nnz > MOST_ENTRIES:
        raise TooLargeError(
            f"sharing among {n_flows:,} flows is a problem of {matrix.shape[0]:,} distinct flows by "
            f"{matrix.shape[1]:,} distinct links, with {matrix.nnz:,} entries. The limits are {MOST_DISTINCT:,} for "
            f"the smaller side and {MOST_ENTRIES:,} entries. {REMEDY}, or a smaller fabric.",
            "allocation",
        )


def _with_ceilings(matrix: csr_array, ceiling: FloatArray) -> csr_array:
    """Add a column for each row that the other columns do not already hold to its ceiling."""
    rows = np.flatnonzero(row_max(matrix, matrix.data) * ceiling < 1 - 1e-12)
    own = csr_array((1 / ceiling[rows], (np.arange(rows.size), rows)), (rows.size, ceiling.size))
    return csr_array(vstack([matrix.T, own]).T)


def most_worth(packing: Packing) -> FloatArray:
    """The linear program: the greatest ``worth @ x``."""
    import cvxpy as cp

    unit = 1 / row_max(packing.matrix, packing.matrix.data)
    matrix, worth = scaled(packing.matrix, unit, np.ones(packing.matrix.shape[1])), packing.worth * unit
    x = cp.Variable(unit.size, nonneg=True)
    # The mean in logarithms keeps both the least and the greatest worth clear of the solver's tolerances.
    problem = cp.Problem(cp.Maximize(worth / np.sqrt(worth.min() * worth.max()) @ x), [matrix.T @ x <= 1])
    solve(problem, "HIGHS", REMEDY, "allocation")
    return np.where(x.value > NOISE, x.value, 0.0) * unit


def together(rates: FloatArray, left: FloatArray) -> FloatArray:
    """Slow rows by at most ``NOISE`` or so, such that those which would end almost at once end at once."""
    moving = np.flatnonzero((rates > 0) & (left > 0))
    ends = left[moving] / rates[moving]
    order = np.argsort(ends)
    ordered = ends[order]
    last = np.flatnonzero(np.diff(ordered, append=np.inf) > NOISE * ordered)
    rates, rows = rates.copy(), moving[order]
    rates[rows] = left[rows] / ordered[last].repeat(np.diff(last, prepend=-1))
    return rates
