"""Up and down in any fabric: a node's level is its distance from the nearest endpoint, as built."""

import numpy as np

from flowmodel import arrays
from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.fabric.graph import Fabric


def components(fabric: Fabric, links: BoolArray) -> IntArray:
    """A number for each node, which it shares with those that these links join it to."""
    return arrays.components(fabric.n_nodes, fabric.tail[links], fabric.head[links])


def is_layered(fabric: Fabric) -> bool:
    """Whether every cable runs between two levels, as in a Clos fabric."""
    level = fabric.level
    return not ((level[fabric.tail] == level[fabric.head]) & (level[fabric.tail] >= 0)).any()


def upward(fabric: Fabric, level: IntArray) -> tuple[IntArray, IntArray]:
    """Each node and each of its neighbours on the level above, without repeats for parallel cables."""
    up = level[fabric.head] > level[fabric.tail]
    return np.divmod(np.unique(fabric.tail[up] * fabric.n_nodes + fabric.head[up]), fabric.n_nodes)


def endpoints_below(fabric: Fabric, level: IntArray) -> FloatArray:
    """For each node, the ways down from it to an endpoint: in a Clos fabric, the endpoints that it serves."""
    below = (level == 0).astype(float)
    lower, upper = upward(fabric, level)
    for height in range(level.max()):
        step = level[lower] == height
        below += np.bincount(upper[step], below[lower[step]], fabric.n_nodes)
        np.minimum(below, fabric.n_endpoints, out=below)
    return below
