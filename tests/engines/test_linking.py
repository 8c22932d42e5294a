"""Kernels that call kernels give what the same functions give as plain Python."""

from typing import NamedTuple

import numpy as np
import pytest

from flowmodel.compiler import by_reference, compiled


class Inner(NamedTuple):
    totals: np.ndarray
    scale: float


class Outer(NamedTuple):
    places: np.ndarray
    inner: Inner


@compiled(_nrt=False)
def add(inner, place, amount):
    if place >= inner.totals.size:
        raise IndexError("past the end")
    inner.totals[place] += amount * inner.scale


@compiled(_nrt=False)
def add_all(outer):
    outer = by_reference(outer)
    for index in range(outer.places.size):
        add(outer.inner, outer.places[index], index)
        add(outer.inner, 0, 1)


def test_callees_change_the_callers_state_and_raise_through_it():
    ours, plain = (Outer(np.array([2, 1, 2], np.int32), Inner(np.zeros(3), 0.5)) for _ in range(2))
    add_all(ours)
    add_all.interpreted(plain)
    assert ours.inner.totals.tolist() == plain.inner.totals.tolist() == [1.5, 0.5, 1.0]
    assert len(add.callee.signatures) <= 1  # none if the caller came from the cache
    with pytest.raises(IndexError, match="past the end"):
        add_all(ours._replace(places=np.array([3], np.int32)))
