"""A fabric reduced to a few marks on a plane."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from flowmodel.arrays import AnyArray, IntArray

MOST_ENDPOINTS = 128
"""The most endpoints or servers that are drawn one by one."""


@dataclass(frozen=True)
class Sketch:
    """Each node of the network belongs to one mark. Points are complex numbers."""

    mark: IntArray
    """Each node's mark."""
    at: AnyArray
    """Each mark's point."""
    width: AnyArray
    """Each mark's width, in the units of ``at``."""
    bend: Callable[[IntArray, IntArray], AnyArray]
    """The control point of the curve between each two marks."""
    note: str
    """What the marks stand for."""
    labels: list[tuple[complex, str]] = field(default_factory=list)
    rows: list[tuple[float, str]] = field(default_factory=list)
    """In a layered sketch, each row's height and name. Any other sketch is drawn to scale."""


def renumbered(keys: IntArray) -> IntArray:
    """The keys as 0, 1, 2, ..., in the same order."""
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]


def in_runs(rank: IntArray, most: int) -> IntArray:
    """Ranks from 0 up, joined into at most ``most`` runs of the same length, but for the last."""
    return rank // -(-(int(rank.max()) + 1) // most)


def per_mark(mark: IntArray, what: str) -> str:
    """How many of ``what`` a mark holds, such as ``up to 16 routers``."""
    counts = np.bincount(renumbered(mark))
    return f"{'up to ' * bool(counts.min() < counts.max())}{counts.max():,} {what}"
