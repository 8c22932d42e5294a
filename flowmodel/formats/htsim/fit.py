"""Find the htsim fat tree that a fabric is, whatever built it and however its nodes are numbered."""

import numpy as np

from flowmodel.arrays import IntArray, occurrence
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.levels import components
from flowmodel.formats.htsim.topology import Tier, Tree

_OTHERWISE = "htsim builds only regular fat trees of two or three tiers. '--to ns3' takes any fabric."


def fit_tree(fabric: Fabric) -> tuple[Tree, IntArray]:
    """The tree, and the number that each node has in it."""
    level = fabric.level
    low, high = np.sort([level[fabric.tail], level[fabric.head]], axis=0)
    if level.min() < 0 or level.max() not in (2, 3) or (high != low + 1).any():
        raise ScenarioError(f"the fabric is not in two or three tiers. {_OTHERWISE}", "fabric")
    upward = level[fabric.tail] < level[fabric.head]
    tiers = tuple(
        _tier(fabric, upward & (high == top), upward & (low == top), top) for top in range(1, level.max() + 1)
    )
    pod, plane = components(fabric, high <= 2), components(fabric, low == 2)
    tree = Tree(fabric.n_endpoints, fabric.n_endpoints // np.unique(pod[level == 0]).size, tiers)
    number = _numbers(fabric, level, pod, plane)
    try:
        built = tree.build()
    except ValueError:  # The counts do not divide into pods.
        built = None
    if built is None or not np.array_equal(_cables(built, np.arange(built.n_nodes)), _cables(fabric, number)):
        raise ScenarioError(f"the fabric's tiers are not cabled as htsim cables them. {_OTHERWISE}", "fabric")
    return tree, number


def _tier(fabric: Fabric, below: np.ndarray, above: np.ndarray, level: int) -> Tier:
    up = np.unique(fabric.tail[above], return_counts=True)[1]
    values = {
        "number of cables down": np.unique(fabric.head[below], return_counts=True)[1],
        "number of cables up": up if up.size else np.zeros(1, int),
        "speed": fabric.capacity[below],
        "delay": fabric.delay[below],
    }
    for noun, each in values.items():
        if each.min() != each.max():
            raise ScenarioError(
                f"the switches of tier {level - 1} differ in their {noun}. {_OTHERWISE}", "fabric"
            )
    n_down, n_up, speed, delay = (each[0].item() for each in values.values())
    return Tier(n_down, n_up, int(fabric.parallel_index[below].max()) + 1, speed, delay)


def _numbers(fabric: Fabric, level: IntArray, pod: IntArray, plane: IntArray) -> IntArray:
    """Hosts go leaf by leaf, leaves and spines pod by pod, and cores take the planes in turn."""
    leaf = np.arange(fabric.n_nodes)
    from_host = fabric.tail < fabric.n_endpoints
    leaf[fabric.tail[from_host]] = fabric.head[from_host]
    major = np.where(level == 3, occurrence(np.where(level == 3, plane, -1)), pod)
    return np.argsort(np.lexsort((np.where(level < 2, leaf, plane), major, level)))


def _cables(fabric: Fabric, number: IntArray) -> IntArray:
    return np.sort(number[fabric.tail] * fabric.n_nodes + number[fabric.head])
