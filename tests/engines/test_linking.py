"""Kernels that call kernels give what the same functions give as plain Python."""

import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import flowmodel as fm
from flowmodel.compiler import Kernel, by_reference, compiled
from flowmodel.scenario.examples import FOLDER
from tests.engines.test_flow_engine import random_scenario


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


@pytest.mark.parametrize("seed", [*range(6), "strides"])
def test_a_run_is_the_same_to_the_last_bit_as_plain_python(seed, monkeypatch):
    results, item = [], {"kind": "all-to-all", "size": "16MB", "spread": 0.9}
    strides = fm.Scenario(fabric={"kind": "fat-tree", "k": 4}, workload=[item], tolerance=0.02)
    for allowance in (0, np.inf):
        monkeypatch.setattr(Kernel, "steps_left", allowance)
        results.append(fm.run(strides if seed == "strides" else random_scenario(seed), engine="flow"))
    machine, plain = results
    assert Kernel.steps_left == np.inf and machine.summary == plain.summary
    assert machine.flows.equals(plain.flows) and machine.links.equals(plain.links)


def test_a_stamp_follows_the_constants_of_callees(monkeypatch):
    from flowmodel.engines.flow import kernel, strides

    before = kernel.advance.stamp()
    assert kernel.advance.stamp() == before
    monkeypatch.setattr(strides, "GROWTH", 2.0)
    assert kernel.advance.stamp() != before


@pytest.mark.parametrize("routing", ["spray", "ecmp"])
def test_a_small_run_loads_no_heavy_library(routing):
    script = (
        f"import sys, flowmodel as fm; print(fm.run(fm.load(sys.argv[1], dict(routing={routing!r}))));"
        "assert not {'numba', 'pandas', 'pyarrow', 'matplotlib', 'cvxpy'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script, FOLDER / "quickstart.yaml"], capture_output=True)
    assert not done.returncode and b"Makespan" in done.stdout, done.stderr
