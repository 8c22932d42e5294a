"""Array types, and the few array idioms that every layer needs."""

import math
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

# The names say what an array holds: float64, int64, bool, uint64 hashes. The dtype is not declared to mypy,
# because numpy's stubs lose track of it (a weighted bincount is typed as integers, for one).
FloatArray = NDArray[Any]
IntArray = NDArray[Any]
BoolArray = NDArray[Any]
KeyArray = NDArray[Any]
AnyArray = NDArray[Any]
Record: TypeAlias = Any
"""One element of an array of records. Assigning to its fields in a kernel changes the array."""
_Table = TypeVar("_Table", bound=tuple[Any, ...])


def offsets(counts: AnyArray) -> IntArray:
    """Where each run begins when runs of these lengths lie end to end, and where the last one ends.

    >>> offsets(np.array([2, 0, 3])).tolist()
    [0, 2, 2, 5]
    """
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def spans(starts: AnyArray, counts: AnyArray) -> IntArray:
    """The ranges ``start, ..., start + count - 1``, one after another.

    >>> spans(np.array([10, 3]), np.array([2, 3])).tolist()
    [10, 11, 3, 4, 5]
    """
    ends = offsets(counts)
    return np.arange(ends[-1]) + np.repeat(starts - ends[:-1], counts)


def group(keys: AnyArray, n_keys: int) -> tuple[IntArray, IntArray]:
    """``(starts, order)`` such that ``order[starts[k]:starts[k + 1]]`` lists the places that hold ``k``."""
    counts = np.bincount(keys, minlength=n_keys)
    narrow = keys.astype(np.uint16) if counts.size <= 1 << 16 else keys  # which numpy sorts by radix
    return offsets(counts), np.argsort(narrow, kind="stable")


def runs(*columns: AnyArray) -> tuple[IntArray, IntArray]:
    """Where each run of equal rows of some columns begins, and how long it is.

    >>> [each.tolist() for each in runs(np.array([4, 4, 4, 1]), np.array([0, 0, 2, 2]))]
    [[0, 2, 3], [2, 1, 1]]
    """
    changes = np.zeros(columns[0].size + 1, bool)
    changes[0] = changes[-1] = True
    for column in columns:
        changes[1:-1] |= column[1:] != column[:-1]
    bounds = np.flatnonzero(changes)
    return bounds[:-1], bounds[1:] - bounds[:-1]


def occurrence(keys: AnyArray) -> IntArray:
    """How many times each value has appeared before.

    >>> occurrence(np.array([7, 3, 7, 7, 3])).tolist()
    [0, 0, 1, 2, 1]
    """
    order = np.argsort(keys, kind="stable")
    ordered, place = keys[order], np.arange(keys.size)
    first = np.ones(keys.size, bool)
    first[1:] = ordered[1:] != ordered[:-1]
    count = np.empty(keys.size, np.int64)
    count[order] = place - np.maximum.accumulate(np.where(first, place, 0))
    return count


def share(amount: FloatArray, whole: FloatArray) -> FloatArray:
    """``amount / whole``, and 0 where there is no amount, as on a link that has failed.

    >>> share(np.array([1.0, 0.0]), np.array([4.0, 0.0])).tolist()
    [0.25, 0.0]
    """
    return np.divide(amount, whole, out=np.zeros(amount.size), where=amount > 0)


def divisors(number: int) -> list[int]:
    """All of them, in rising order."""
    small = np.arange(1, math.isqrt(number) + 1)
    small = small[number % small == 0]
    return np.union1d(small, number // small).tolist()


def joined(*tables: _Table) -> _Table:
    """Named tuples of columns, one below another."""
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


def row_max(matrix: Any, values: FloatArray) -> FloatArray:
    """The largest of each row's ``values``, which has one for each entry of a sparse matrix. No row is empty."""
    return np.maximum.reduceat(values, matrix.indptr[:-1])


def record(**fields: Any) -> np.dtype:
    """The type of an array of records. Such an array is one argument to a kernel, however many fields it has."""
    return np.dtype(list(fields.items()), align=True)


def table(dtype: np.dtype, size: int, /, **fields: Any) -> AnyArray:
    """An array of records with these fields, and zeros in the others."""
    records = np.zeros(size, dtype)
    for name, values in fields.items():
        records[name] = values
    return records


def largest_of_each(values: FloatArray, starts: IntArray) -> IntArray:
    """The place of the first largest value in each run. No run is empty."""
    if starts.size < 2:
        return np.empty(0, int)
    largest = np.maximum.reduceat(values, starts[:-1]).repeat(np.diff(starts))
    places = np.flatnonzero(values == largest)
    return places[np.searchsorted(places, starts[:-1])]


def distinct(*columns: AnyArray) -> list[tuple[tuple[Any, ...], IntArray]]:
    """Each distinct row of some columns, in rising order, and where it is. There should be few.

    >>> [(row, at.tolist()) for row, at in distinct(np.array([2, 1, 2]), np.array([0.5, 0.5, 0.5]))]
    [((1, 0.5), [1]), ((2, 0.5), [0, 2])]
    """
    if not columns[0].size:
        return []
    starts, lengths = runs(*columns)  # like rows mostly come in runs, so only each run's first is sorted
    code = np.zeros(starts.size, int)
    for column in columns:
        values = np.unique(column[starts])
        code = code * values.size + np.searchsorted(values, column[starts])
        code = (np.cumsum(np.bincount(code) > 0) - 1)[code]
    code = code.astype(np.min_scalar_type(code.max())).repeat(lengths)
    bounds, order = group(code, 0)
    return [(tuple(column[at[0]].item() for column in columns), at) for at in np.split(order, bounds[1:-1])]


def components(n_nodes: int, a: IntArray, b: IntArray) -> IntArray:
    """The connected component of each node, when ``a`` is joined to ``b``, numbered by their lowest nodes."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(a.size), (a, b)), (n_nodes, n_nodes)), directed=False)[1]
