"""The prices of the columns at an alpha-fair optimum.

A row pays ``paid = matrix @ prices`` and runs at ``x = (worth / paid) ** (1 / alpha)``. Those rates are optimal
if no column is overfull and every column with a price is full. Such prices minimise the dual function, which
is convex and whose gradient is the columns' slack. Two moves take turns, and each lowers that function:

- Coordinate descent gives one column at a time its best price. It works from any start, and finds out which
  columns need a price, but it is slow to agree on prices that share rows.
- Newton's method moves at once all the prices that rows connect, in the components that are not yet settled.

The duality gap is ``prices @ slack``. It would hide the cheap columns, since prices differ by many orders of
magnitude when alpha is large. Each column's slack is therefore checked, which bounds the gap too.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from flowmodel.allocation.packing import REMEDY
from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.compiler import compiled
from flowmodel.errors import SolverError, TooLargeError

PRECISION = 1e-12
"""How far a priced column may be from full, or any column over it."""
SETTLED = PRECISION / 4
"""A smaller slack counts as none, so that the rounding errors of dear columns do not drown the cheap ones."""
MOST_ROUNDS = 1000
MOST_COUPLED = 10_000
"""The limit on the priced columns of one component, since the time to factorise may grow as their cube."""
MOST_RESOLVES = 100
"""How often Newton's step is solved again without the prices that it would take below zero."""
MOST_TRIES = 20
"""The most steps of a search along a line. One that stops short only leaves more to the next round."""
DAMPING = 0.1
"""The part of a component's error that is added to the Hessian's diagonal, since full columns may be dependent."""


class Lines(NamedTuple):
    """A sparse matrix by rows or by columns, as a kernel takes it."""

    starts: IntArray
    indices: IntArray
    use: FloatArray

    @classmethod
    def of(cls, matrix: csr_array | csc_array) -> "Lines":
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)


def fair_rates(matrix: csr_array, worth: FloatArray, alpha: float, prices: FloatArray) -> FloatArray:
    """The optimal ``x`` with ``x @ matrix <= 1``. ``prices`` holds any first guess, and is left at the optimum."""
    rows, columns = Lines.of(matrix), Lines.of(matrix.tocsc())
    paid, x, slack = np.empty(worth.size), np.empty(worth.size), np.empty(prices.size)

    def error() -> FloatArray:
        _respond(rows, columns, worth, alpha, prices, paid, x, slack)
        return np.where(prices > 0, np.abs(slack), -slack)

    is_bold = True  # until such a step overshoots
    for _ in range(MOST_ROUNDS):
        if (errors := error()).max() <= PRECISION:
            return x
        _descend(rows, columns, worth, alpha, prices, paid, np.flatnonzero(errors > SETTLED))
        if not np.isfinite(worst := (errors := error()).max()):
            break
        if worst <= PRECISION:
            return x
        slack[np.abs(slack) <= SETTLED] = 0
        chosen, bounds = _components(rows, columns, (prices > 0) | (slack < 0), errors > SETTLED)
        _require(np.diff(bounds).max())
        worst_of_each = np.maximum.reduceat(errors[chosen], bounds[:-1])
        damping = DAMPING * np.minimum(worst_of_each, 1).repeat(np.diff(bounds))
        starts, index, values, unit = _hessian(rows, columns, x / (alpha * paid), chosen, damping)
        hessian = csc_array((values, index, starts), (chosen.size, chosen.size))
        step, is_freed = _newton_step(hessian, slack[chosen] * unit, prices[chosen] / unit, bounds, is_bold)
        step = np.where(is_freed, -prices[chosen], np.maximum(step * unit, -prices[chosen]))
        is_whole = _advance(columns, alpha, prices, paid, x, slack, chosen, bounds, step)
        is_bold = is_bold and (is_whole or not is_freed.any())
    raise SolverError(f"the solver found no exact rates for alpha = {alpha:g}. {REMEDY}.", "allocation")


def _require(n_coupled: int) -> None:
    if n_coupled > MOST_COUPLED:
        raise TooLargeError(
            f"the flows tie the shares of {n_coupled:,} distinct full links to each other, and the limit is "
            f"{MOST_COUPLED:,}. {REMEDY}, or a smaller fabric.",
            "allocation",
        )


def _newton_step(
    hessian: csc_array, slack: FloatArray, prices: FloatArray, bounds: IntArray, is_bold: bool
) -> tuple[FloatArray, BoolArray]:
    """The change in the prices that would just fill their columns, and the columns that it frees of a price.

    Where prices would fall below zero, they are held at zero and the rest are solved again. A bold step holds all
    of them at once, which is quick but may lead uphill. The other holds only the first of each component to get
    there, as Lawson and Hanson do, and always leads downhill.
    """
    from scipy.sparse.linalg import splu

    step, is_freed, reduced, wanted = np.zeros(prices.size), np.zeros(prices.size, bool), hessian, -slack
    for _ in range(MOST_RESOLVES):
        factors = splu(reduced, "MMD_AT_PLUS_A", 0.0, relax=1, panel_size=1, options={"SymmetricMode": True})
        aim = -prices
        aim[~is_freed] = factors.solve(wanted)
        if not (below := aim < -prices).any():
            return aim, is_freed
        if is_bold:
            step, is_freed = np.maximum(aim, -prices), is_freed | below
        else:
            reach = np.divide(prices + step, step - aim, out=np.ones(step.size), where=below)
            length = np.minimum.reduceat(reach, bounds[:-1]).repeat(np.diff(bounds))
            step = np.maximum(step + length * (aim - step), -prices)
            is_freed |= below & (reach == length)
        if not (kept := np.flatnonzero(~is_freed)).size:
            break
        reduced, wanted = hessian[:, kept][kept], (hessian @ (is_freed * prices) - slack)[kept]
    return step, is_freed


@compiled(error_model="numpy")
def _rate(worth: float, paid: float, alpha: float) -> float:
    return worth / paid if alpha == 1 else (worth / paid) ** (1 / alpha)


@compiled(error_model="numpy")
def _paid(rows: Lines, prices: FloatArray, row: int) -> float:
    total = 0.0
    for at in range(rows.starts[row], rows.starts[row + 1]):
        total += rows.use[at] * prices[rows.indices[at]]
    return total


@compiled(error_model="numpy")
def _respond(
    rows: Lines,
    columns: Lines,
    worth: FloatArray,
    alpha: float,
    prices: FloatArray,
    paid: FloatArray,
    x: FloatArray,
    slack: FloatArray,
) -> None:
    """Work out ``paid``, ``x`` and ``slack`` from the prices."""
    for row in range(worth.size):
        paid[row] = _paid(rows, prices, row)
        x[row] = _rate(worth[row], paid[row], alpha)
    for column in range(prices.size):
        load, lost = 0.0, 0.0  # Kahan's sum, since a column may have very many rows
        for at in range(columns.starts[column], columns.starts[column + 1]):
            term = (
                min(columns.use[at] * x[columns.indices[at]], 1e100) - lost
            )  # an unpriced row's is infinite
            load, lost = load + term, (load + term - load) - term
        slack[column] = 1 - load


@compiled(error_model="numpy")
def _descend(
    rows: Lines,
    columns: Lines,
    worth: FloatArray,
    alpha: float,
    prices: FloatArray,
    paid: FloatArray,
    chosen: IntArray,
) -> None:
    """Give each chosen column in turn the price that just fills it, or none if it has room even so.

    ``load ** -alpha`` is concave in the price and nearly linear, so Newton's method on it needs few steps.
    """
    for column in chosen:
        first, last, price, least = columns.starts[column], columns.starts[column + 1], prices[column], 0.0
        prices[column] = 0
        for at in range(first, last):
            row, use = columns.indices[at], columns.use[at]
            if 2 * use * price <= paid[row]:
                paid[row] -= use * price
            else:  # a subtraction would lose what the row pays elsewhere
                paid[row] = _paid(rows, prices, row)
            least = max(
                least, (worth[row] * use**alpha - paid[row]) / use
            )  # at which this row alone fills it
        price = max(price, least)
        for _ in range(MOST_TRIES):
            load, stiffness = 0.0, 0.0
            for at in range(first, last):
                row, use = columns.indices[at], columns.use[at]
                part = use * _rate(worth[row], paid[row] + use * price, alpha)
                load, stiffness = load + part, stiffness + part * use / (paid[row] + use * price)
            if abs(load - 1) <= SETTLED / 2 or (load < 1 and price == least):
                break
            price = max(least, price + (min(load**alpha, 1e30) - 1) * load / stiffness)
        prices[column] = price
        for at in range(first, last):
            paid[columns.indices[at]] += columns.use[at] * price


@compiled
def _components(
    rows: Lines, columns: Lines, is_open: BoolArray, is_seed: BoolArray
) -> tuple[IntArray, IntArray]:
    """The open columns that rows connect to a seed, component by component, and where each component begins."""
    found, bounds = np.empty(is_open.size, np.int64), np.zeros(is_open.size + 1, np.int64)
    is_met, n_found, n_components = np.zeros(rows.starts.size, np.bool_), 0, 0
    for seed in range(is_open.size):
        if not (is_seed[seed] and is_open[seed]):
            continue
        found[n_found], is_open[seed], head = seed, False, n_found
        n_found += 1
        while head < n_found:
            for at in range(columns.starts[found[head]], columns.starts[found[head] + 1]):
                row = columns.indices[at]
                if not is_met[row]:
                    is_met[row] = True
                    for other in range(rows.starts[row], rows.starts[row + 1]):
                        if is_open[rows.indices[other]]:
                            found[n_found], is_open[rows.indices[other]] = rows.indices[other], False
                            n_found += 1
            head += 1
        n_components += 1
        bounds[n_components] = n_found
    return found[:n_found], bounds[: n_components + 1]


@compiled(error_model="numpy")
def _hessian(
    rows: Lines, columns: Lines, slope: FloatArray, chosen: IntArray, damping: FloatArray
) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
    """``matrix.T @ diag(slope) @ matrix`` over the chosen columns, in units of price that make its diagonal 1."""
    place, unit, room = np.zeros(columns.starts.size, np.int64), np.zeros(chosen.size), 0
    for own in range(chosen.size):
        place[chosen[own]], reach = own + 1, 0
        for at in range(columns.starts[chosen[own]], columns.starts[chosen[own] + 1]):
            row = columns.indices[at]
            unit[own] += columns.use[at] ** 2 * slope[row]
            reach += rows.starts[row + 1] - rows.starts[row]
        unit[own], room = unit[own] ** -0.5, room + min(reach, chosen.size)
    starts, index, values = np.zeros(chosen.size + 1, np.int32), np.empty(room, np.int32), np.empty(room)
    entry, n = np.zeros(chosen.size, np.int64), 0
    for own in range(chosen.size):
        for at in range(columns.starts[chosen[own]], columns.starts[chosen[own] + 1]):
            row = columns.indices[at]
            pull = columns.use[at] * unit[own] * slope[row]
            for other in range(rows.starts[row], rows.starts[row + 1]):
                peer = place[rows.indices[other]] - 1
                if peer >= 0:
                    if entry[peer] <= starts[own]:
                        index[n], values[n], entry[peer] = peer, damping[own] * (peer == own), n + 1
                        n += 1
                    values[entry[peer] - 1] += pull * rows.use[other] * unit[peer]
        starts[own + 1] = n
    return starts, index[:n], values[:n], unit


@compiled(error_model="numpy")
def _advance(
    columns: Lines,
    alpha: float,
    prices: FloatArray,
    paid: FloatArray,
    x: FloatArray,
    slack: FloatArray,
    chosen: IntArray,
    bounds: IntArray,
    step: FloatArray,
) -> bool:
    """Take each component's step, halved until it lowers the dual function. Return whether none was."""
    growth, moved = np.zeros(paid.size), np.empty(paid.size, np.int64)
    is_met, n_whole = np.zeros(paid.size, np.bool_), 0
    for component in range(bounds.size - 1):
        descent, n_moved, length = 0.0, 0, 1.0
        for own in range(bounds[component], bounds[component + 1]):
            column = chosen[own]
            descent += slack[column] * step[own]
            for at in range(columns.starts[column], columns.starts[column + 1]):
                row = columns.indices[at]
                growth[row] += columns.use[at] * step[own] / paid[row]
                if not is_met[row]:
                    is_met[row], moved[n_moved] = True, row
                    n_moved += 1
        for _ in range(MOST_TRIES):
            change = length * descent
            for row in moved[:n_moved]:
                change += x[row] * paid[row] * _curvature(length * growth[row], alpha)
            if change < 0:
                for own in range(bounds[component], bounds[component + 1]):
                    prices[chosen[own]] += length * step[own]
                n_whole += length == 1
                break
            length /= 2
    return n_whole == bounds.size - 1


@compiled(error_model="numpy")
def _curvature(growth: float, alpha: float) -> float:
    """How far a row's term of the dual function rises above its tangent, per ``x * paid``, as ``paid`` grows."""
    if abs(growth) < 1e-5:  # the exact form would cancel
        return growth**2 / (2 * alpha)
    log, power = np.log1p(growth), 1 - 1 / alpha
    return growth - (log if alpha == 1 else np.expm1(power * log) / power)
