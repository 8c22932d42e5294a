"""Constant load that takes its share of the links, and of the hosts' limits, before anything else."""

from dataclasses import replace
from itertools import product

import numpy as np

from flowmodel.arrays import share
from flowmodel.errors import ScenarioError
from flowmodel.routing.routes import Routes
from flowmodel.workload.graph import Workload

FULL = 1 - 1e-9


def under_background(routes: Routes, workload: Workload) -> Routes:
    """The routes without the background's rows, and with its load taken off each column's capacity."""
    if not workload.background.any():
        return routes
    constant = workload.background[routes.task]
    load = routes.size[constant] @ routes.matrix[constant]
    rest = routes.take(np.flatnonzero(~constant))
    use = share(load, routes.capacity)
    needed = np.bincount(rest.matrix.indices, minlength=load.size) > 0
    starved = (use > 1 / FULL) | (needed & (use > FULL))
    if starved.any() and not workload.is_only_demands:  # demands alone are an answer even if they do not fit
        column = np.where(starved, use, 0).argmax()
        name = "the " * (not routes.links_per_column[column]) + routes.column_names(np.array([column]))[0]
        raise ScenarioError(
            f"the background load asks for {use[column]:.0%} of {name}, which leaves nothing. "
            f"Scale it to less than {1 / use[column]:.3g} times what it is.",
            "workload",
        )
    return replace(rest, capacity=routes.capacity - load, background=load)


def less_background(limits: Routes, loaded: Routes | None) -> Routes:
    """``limits`` with the background of ``loaded``, which has other rows, taken off the resources that both have."""
    if loaded is None or loaded.background is None:
        return limits
    capacity = limits.capacity.copy()
    for (name, own), (other, theirs) in product(limits.resources, loaded.resources):
        if (name, len(own)) == (other, len(theirs)):
            capacity[own] -= loaded.background[theirs]
    return replace(limits, capacity=capacity)
