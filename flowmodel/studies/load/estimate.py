"""A traffic matrix that explains the loads of some links.

Counters give far fewer figures than a matrix has entries. So the estimate is the matrix nearest to a gravity model
among those that fit them best. It is made between *sites*, the sets of endpoints that share their switches, and is
then shared out among the endpoints so that each sends and receives what its own ports counted.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from flowmodel.allocation.solver import MOST_ENTRIES, solve
from flowmodel.arrays import BoolArray, FloatArray, IntArray, group, share
from flowmodel.errors import ScenarioError, TooLargeError
from flowmodel.fabric.graph import Fabric
from flowmodel.routing.policy import Demand, Paths, Policy
from flowmodel.routing.servers import route_with_servers
from flowmodel.workload.spread import pairs_between

MOST_SITES = 512
GRAVITY_WEIGHT = 1e-4
"""That of the distance from the gravity model, beside the misfit's. It is small, so that it only breaks ties."""
FLOOR = 1e-3
"""The part of the mean load that is added to each weight's divisor, since a load may be 0."""
SCALINGS = 100
REMEDY = "Give the counters of fewer switches, or a matrix between switches"


class Estimate(NamedTuple):
    """Rates in bytes per second, between endpoints."""

    src: IntArray
    dst: IntArray
    rate: FloatArray
    load: FloatArray
    """What they put on each link."""
    site: IntArray
    """Each endpoint's."""
    switches: list[IntArray]
    """Each site's."""
    constraints: int
    """The distinct loads that the matrix between sites was fitted to."""


def estimate(fabric: Fabric, policy: Policy, measured: FloatArray) -> Estimate:
    """``measured`` has each link's bytes per second, or NaN."""
    site, switches = _sites(fabric)
    n = len(switches)
    if n > MOST_SITES:
        raise TooLargeError(
            f"the endpoints hang off {n:,} switches, and the limit is {MOST_SITES}. {REMEDY}."
        )
    starts, order = group(site[: fabric.n_ranks], n)
    sets = np.split(order, starts[1:-1])
    entry, src, dst = pairs_between(fabric, sets, *np.divmod(np.arange(n * n), n))
    used, first, entry = np.unique(entry, return_index=True, return_inverse=True)
    if not used.size:
        raise ScenarioError(
            "no two endpoints can talk over the network. Give a fabric with two servers or more."
        )
    own = [_endpoint_rates(fabric, measured, site, inward) for inward in (0, 1)]
    totals = [np.bincount(site, rate, n) for rate in own]
    ends = np.divmod(used, n)
    rows, loads = _inner_rows(fabric, _paths(fabric, policy, src[first], dst[first]), measured)
    for end, total in zip(ends, totals, strict=True):
        known = np.isfinite(total)
        rows.append(csr_array((np.ones(end.size), (end, np.arange(end.size))), (n, end.size))[known])
        loads.append(total[known])
    matrix, wanted = vstack(rows, format="csr"), np.concatenate(loads)
    between = _fitted(matrix, wanted, _gravity(matrix, wanted, ends, totals, np.diff(starts)))
    rate = _shared_out(between, entry, (src, dst), own)
    sent = rate > 1e-9 * rate.max()
    src, dst, rate = src[sent], dst[sent], rate[sent]
    paths = _paths(fabric, policy, src, dst)
    column = paths.link_columns
    load = (rate @ paths.matrix)[column] / np.bincount(column)[column]
    return Estimate(src, dst, rate, load, site, switches, wanted.size)


def _paths(fabric: Fabric, policy: Policy, src: IntArray, dst: IntArray) -> Paths:
    return route_with_servers(fabric, policy, Demand.between(src, dst))


def _access(fabric: Fabric) -> IntArray:
    """The working links from endpoints into the network."""
    links = np.flatnonzero(fabric.network.alive)
    return links[fabric.tail[links] < fabric.n_endpoints]


def _sites(fabric: Fabric) -> tuple[IntArray, list[IntArray]]:
    links = _access(fabric)
    starts, order = group(fabric.tail[links], fabric.n_endpoints)
    homes = [tuple(sorted(set(own.tolist()))) for own in np.split(fabric.head[links][order], starts[1:-1])]
    number = {home: at for at, home in enumerate(dict.fromkeys(homes[: fabric.n_ranks]))}
    return np.array([number[home] for home in homes[: fabric.n_ranks]]), [
        np.array(home, int) for home in number
    ]


def _endpoint_rates(fabric: Fabric, measured: FloatArray, site: IntArray, inward: int) -> FloatArray:
    """What each endpoint sends or receives. One without counters is like the rest of its site, if any has them."""
    links = _access(fabric)
    rate = np.bincount(fabric.tail[links], measured[links ^ inward], fabric.n_endpoints)[: site.size]
    known = np.isfinite(rate)
    counted = np.bincount(site, known)
    usual = np.where(counted > 0, share(np.bincount(site, np.nan_to_num(rate)), counted), np.nan)
    return np.where(known, rate, usual[site])


def _inner_rows(
    fabric: Fabric, paths: Paths, measured: FloatArray
) -> tuple[list[csr_array], list[FloatArray]]:
    """A row for each lump of links between switches that has a counter, and the load of the whole lump."""
    column, width = paths.link_columns, paths.matrix.shape[1]
    seen: BoolArray = np.isfinite(measured) & fabric.between_switches
    counted = np.bincount(column[seen], minlength=width)
    load = share(np.bincount(column[seen], measured[seen], width), counted) * np.bincount(
        column, minlength=width
    )
    rows = np.flatnonzero(counted)
    return [csr_array(paths.matrix.T)[rows]], [load[rows]]


def _gravity(
    matrix: csr_array,
    wanted: FloatArray,
    ends: tuple[IntArray, ...],
    totals: list[FloatArray],
    sizes: IntArray,
) -> FloatArray:
    """Each pair's rate in proportion to what its sites send and receive, or else to their sizes. A pair that no
    counter would see has none."""
    masses = (
        np.where(np.isfinite(total).all(), total, sizes)[end] for total, end in zip(totals, ends, strict=True)
    )
    prior = np.prod(list(masses), axis=0) * (matrix.sum(axis=0) > 0)
    if not wanted.any() or not prior.any():
        raise ScenarioError("the counters show no traffic between endpoints. Give those of a time with some.")
    return prior * wanted.sum() / (matrix @ prior).sum()


def _fitted(matrix: csr_array, wanted: FloatArray, prior: FloatArray) -> FloatArray:
    import cvxpy as cp

    if matrix.nnz > MOST_ENTRIES:
        raise TooLargeError(
            f"the estimate has {matrix.nnz:,} terms, and the limit is {MOST_ENTRIES:,}. {REMEDY}."
        )
    # The unknowns and the misfits are scaled by the roots of their sizes, which keeps the problem well conditioned.
    unit = wanted.mean()
    size, error = np.sqrt((prior + FLOOR * prior.mean()) / unit), np.sqrt(wanted / unit + FLOOR)
    scaled = cp.Variable(prior.size, nonneg=True)
    misfit = csr_array(matrix * size / error[:, None]) @ scaled - wanted / unit / error
    cost = cp.sum_squares(misfit) + GRAVITY_WEIGHT * cp.sum_squares(scaled - prior / unit / size)
    solve(cp.Problem(cp.Minimize(cost)), "CLARABEL", REMEDY)
    return scaled.value * size * unit * (matrix.sum(axis=0) > 0)


def _shared_out(
    between: FloatArray, entry: IntArray, ends: tuple[IntArray, ...], own: list[FloatArray]
) -> FloatArray:
    """Scale the pairs in turn to their senders' totals, their receivers' and their sites'."""
    rate = np.ones(entry.size)
    for _ in range(SCALINGS):
        for end, total in zip(ends, own, strict=True):
            has = np.bincount(end, rate, total.size)
            rate *= np.where(np.isfinite(total) & (has > 0), total / np.where(has > 0, has, 1), 1)[end]
        has = np.bincount(entry, rate)
        rate *= np.divide(between, has, out=np.zeros(has.size), where=has > 0)[entry]
    return rate
