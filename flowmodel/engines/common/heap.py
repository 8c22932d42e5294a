"""A binary heap in an array of records, least key first. The caller keeps its size."""

import numpy as np

from flowmodel.arrays import AnyArray
from flowmodel.engines.common.kernels import inlined

HEAP = np.dtype([("key", "f8"), ("id", "i8")])
TOP = np.int64(0)
"""The root of a heap. A plain 0 would make numba compile its callee a second time, for that literal."""
ONE = np.uint64(1)
"""Keeps an index unsigned, which spares numba's test for a negative one."""


@inlined
def copy_entry(heap: AnyArray, source: int, target: int) -> None:
    """Field by field, as numba would copy a record byte by byte."""
    heap[target].key, heap[target].id = heap[source].key, heap[source].id


@inlined
def push(heap: AnyArray, size: int, key: float, item: int) -> None:
    place = np.uint64(size)
    while place and key < heap[(place - ONE) >> ONE].key:
        copy_entry(heap, (place - ONE) >> ONE, place)
        place = (place - ONE) >> ONE
    heap[place].key, heap[place].id = key, item


@inlined
def sink(heap: AnyArray, size: int, at: int, key: float, item: int) -> None:
    """Put an item at the free place ``at``, or below it."""
    place, stop = np.uint64(at), np.uint64(size)
    while place + place + ONE < stop:
        child = place + place + ONE
        child += np.uint64(heap[min(child + ONE, stop - ONE)].key < heap[child].key)
        if key <= heap[child].key:
            break
        copy_entry(heap, child, place)
        place = child
    heap[place].key, heap[place].id = key, item


@inlined
def heapify(heap: AnyArray, size: int) -> None:
    for at in range(size // 2 - 1, -1, -1):
        sink(heap, size, at, heap[at].key, heap[at].id)


@inlined
def pop(heap: AnyArray, size: int) -> int:
    top, last = heap[0].id, heap[np.uint64(size - 1)]
    sink(heap, size - 1, TOP, last.key, last.id)
    return top
