"""Ask an allocation for the rates of the rows that are sending, and check those of a script's own."""

import numpy as np
from scipy.sparse import csr_array

from flowmodel.allocation.objective import Allocation, Contest
from flowmodel.allocation.packing import MOST_OVERLOAD
from flowmodel.allocation.prices import PRECISION
from flowmodel.arrays import FloatArray, IntArray, offsets, share, spans
from flowmodel.errors import ScenarioError
from flowmodel.routing.routes import Routes
from flowmodel.spec import is_from_script
from flowmodel.units import format_rate
from flowmodel.workload.graph import Workload


def solved_rates(
    allocation: Allocation,
    workload: Workload,
    routes: Routes,
    rows: IntArray,
    left: FloatArray,
    log_prices: FloatArray | None = None,
) -> FloatArray:
    """The rates of ``rows``. ``left`` is what each has still to send.

    ``log_prices``, for every column of the routes, carries a solver's start from one solve to the next.
    """
    whole, tasks, is_own = routes.matrix, routes.task[rows], is_from_script(type(allocation))
    counts = whole.indptr[rows + 1] - whole.indptr[rows]
    entries, alone = spans(whole.indptr[rows], counts), routes.lone_rate[rows]
    used, use = whole.indices[entries], whole.data[entries]
    columns, place = np.unique(used, return_inverse=True)
    load = np.bincount(place, use * alone.repeat(counts))
    if not is_own and (load <= routes.capacity[columns] * (1 + PRECISION)).all():
        return alone  # nothing is contested, as is usual among few rows
    matrix = csr_array((use, place, offsets(counts)), (rows.size, columns.size))
    of_rows = routes.weight[rows], left, rows.copy(), workload.copies[tasks], workload.tc[tasks]
    known = None if log_prices is None else log_prices[columns]
    rates = allocation.rates(Contest(matrix, routes.capacity[columns], *of_rows, known))
    if log_prices is not None:
        log_prices[columns] = known
    if not is_own:
        return rates
    try:
        return _checked(rates, workload, routes, rows)
    except ScenarioError as error:
        raise ScenarioError(f"{type(allocation).__name__}.rates {error.message}", "allocation") from None


def _checked(given: FloatArray, workload: Workload, routes: Routes, rows: IntArray) -> FloatArray:
    try:
        rates = np.asarray(given, float)
    except (TypeError, ValueError):
        rates = np.array(np.nan)
    if rates.shape != rows.shape:
        found = f"an array of shape {rates.shape}" if rates.ndim else f"{given!r:.60}"
        raise ScenarioError(f"returned {found}. Return {rows.size:,} rates, one for each row of the contest.")
    # A solver's zero may be a rounding error below it.
    if (bad := np.flatnonzero(~np.isfinite(rates) | (rates < -MOST_OVERLOAD * routes.lone_rate[rows]))).size:
        transfer = _transfer_name(workload, routes, routes.task[rows[bad[0]]])
        raise ScenarioError(f"gave {transfer} a rate of {rates[bad[0]]:g}. Give bytes per second, 0 or more.")
    rates = np.maximum(rates, 0)
    load = rates @ routes.matrix[rows]
    use = share(load, routes.capacity)
    if use[column := use.argmax()] > 1 + MOST_OVERLOAD:
        raise ScenarioError(
            f"fills {routes.column_names(np.array([column]))[0]} to {100 * use[column]:.7g}% of its "
            f"{format_rate(routes.capacity[column] / max(routes.links_per_column[column], 1))}. "
            "Keep rates @ contest.matrix within contest.capacity."
        )
    return rates


def _transfer_name(workload: Workload, routes: Routes, task: int) -> str:
    operation = workload.operations[workload.operation[task]].name
    if not workload.is_flow[task] or routes.fabric is None:
        return f"a transfer of {operation!r}"
    src, dst = (routes.fabric.nodes.name(end[task]) for end in (workload.src, workload.dst))
    return f"the flow of {operation!r} from {src} to {dst}"
