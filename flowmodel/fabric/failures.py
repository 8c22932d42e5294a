"""Cables and switches that are gone or slowed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from flowmodel.arrays import IntArray, spans
from flowmodel.errors import ScenarioError, under
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.seeds import generator
from flowmodel.spec import Fraction, Spec, Whole
from flowmodel.units import Time
from flowmodel.wording import count


class Failure(Spec):
    """Something that is gone, or slowed to ``capacity``. Give one of the first four keys."""

    open_keys = ("capacity",)

    cable: tuple[str, str] | None = None
    """The two ends of one cable. Where the fabric's file has ports, an end may be such as ``leaf-01 port 17``."""
    switch: str | None = None
    """A switch, with all of its cables."""
    random_cables: Fraction | None = None
    """This fraction of the switch-to-switch cables, rounded to the nearest whole number."""
    random_switches: Fraction | None = None
    """This fraction of the switches that have no endpoints, rounded likewise."""
    index: Whole | None = None
    """Which of several parallel cables. By default, the first that no earlier failure has touched, if there is one."""
    capacity: Fraction = 0.0
    """The fraction of the rate that is left, both ways; 0 by default, or 1 if ``loss`` is given."""
    loss: Annotated[Fraction, Field(lt=1)] | None = None
    """The chance that a packet is lost on the cable, each way."""
    at: Time = Time("0")
    """When it strikes. Routes are chosen anew at that moment."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        self.one_of("cable", "switch", "random_cables", "random_switches")
        if self.index is not None and self.cable is None:
            raise ScenarioError("'index' picks among parallel cables. Use it with 'cable'.", "index")
        return self

    @property
    def remaining(self) -> float:
        return 1.0 if self.loss is not None and not self.changed("capacity") else self.capacity


def apply_failures(fabric: Fabric, failures: Sequence[Failure], seed: int, until: float = 0.0) -> Fabric:
    """The fabric with the failures that have struck by the time ``until``. Link numbers stay as they were."""
    return Damage(fabric, failures, seed).at(until) if failures else fabric


class Damage:
    """The cables that some failures strike, found once for all the times at which the fabric is wanted."""

    def __init__(self, fabric: Fabric, failures: Sequence[Failure], seed: int) -> None:
        left = np.ones(fabric.n_links // 2)
        loss = np.zeros(left.size) if fabric.loss is None else fabric.loss[::2].copy()
        touched = left.copy()  # as `left`, but below 1 for a lossy cable too
        assumptions, warnings, strikes = list[Note](), list[Note](), []
        for number, failure in sorted(enumerate(failures), key=lambda entry: entry[1].at):
            with under("failures", number):
                cables = _cables(failure, fabric, touched, generator(seed, "failures", number))
            touched[cables] *= failure.remaining / 2
            left[cables] *= failure.remaining
            loss[cables] += (1 - loss[cables]) * (failure.loss or 0)
            strikes.append((np.full(cables.size, float(failure.at)), cables, left[cables], loss[cables]))
            if failure.random_cables or failure.random_switches:
                (assumptions if cables.size else warnings).append(_drawn(failure, cables.size))
        self._fabric = fabric.with_notes(assumptions, warnings)
        # For each cable of each failure in turn: when it is struck, and how that leaves it.
        self._time, self._cable, self._left, self._loss = map(np.concatenate, zip(*strikes, strict=True))

    def at(self, time: float) -> Fabric:
        """The fabric with the failures that have struck by then."""
        fabric, struck = self._fabric, slice(np.searchsorted(self._time, time, "right"))
        links, capacity, loss = 2 * self._cable[struck, None] + [0, 1], fabric.capacity.copy(), fabric.loss
        np.minimum.at(capacity, links, fabric.capacity[links] * self._left[struck, None])
        if self._loss[struck].any():
            loss = np.zeros(fabric.n_links) if loss is None else loss.copy()
            np.maximum.at(loss, links, self._loss[struck, None])
        return replace(fabric, capacity=capacity, loss=loss if loss is not None and loss.any() else None)


def _drawn(failure: Failure, n_cables: int) -> Note:
    """What a random failure came to."""
    noun = "cables" if failure.random_cables else "switches"
    share = f"{failure.random_cables or failure.random_switches:g} of the {noun}"
    if n_cables:
        return Note(
            "random-failures",
            f"Failing {share} at random hit {count(n_cables, 'cable')}.",
            "failures",
            about="method",
        )
    return Note(
        "none-failed",
        f"{share} rounds to none, so none failed at random. Give a larger share, or name what fails.",
        "failures",
    )


def _cables(failure: Failure, fabric: Fabric, left: np.ndarray, rng: np.random.Generator) -> IntArray:
    if failure.cable is not None:
        with under("cable"):
            return _named_cable(failure.cable, failure.index, fabric, left)
    if failure.random_cables is not None:
        return _sample(np.flatnonzero(fabric.between_switches[::2] & (left > 0)), failure.random_cables, rng)
    if failure.switch is not None:
        with under("switch"):
            switches = np.array([fabric.nodes.find(failure.switch)])
            if switches[0] < fabric.n_endpoints:
                raise ScenarioError(f"{failure.switch!r} is an endpoint. Name a switch, or fail its cable.")
    else:
        leaves = fabric.head[fabric.tail < fabric.n_endpoints]
        inner = np.setdiff1d(np.arange(fabric.n_endpoints, fabric.n_nodes), leaves)
        switches = _sample(inner, failure.random_switches or 0, rng)
    starts, links = fabric.wiring.by_tail
    return np.unique(links[spans(starts[switches], starts[switches + 1] - starts[switches])] // 2)


def _sample(candidates: IntArray, fraction: float, rng: np.random.Generator) -> IntArray:
    # A prefix of one shuffle, so that a larger fraction fails the same things and more.
    return rng.permutation(candidates)[: int(fraction * candidates.size + 0.5)]


def _named_cable(ends: tuple[str, str], index: int | None, fabric: Fabric, left: np.ndarray) -> IntArray:
    cables = fabric.cables_between(*ends)
    if not cables.size:
        back = fabric.links_named(ends[0]) ^ 1
        name = fabric.port_name if back.size == 1 else fabric.tail_name
        neighbours = list(dict.fromkeys(map(name, back[np.argsort(fabric.tail[back], kind="stable")])))[:12]
        neighbours[11:] = ["..."] * (len(neighbours) > 11)
        raise ScenarioError(
            f"no cable joins {ends[0]} and {ends[1]}. {ends[0]} is cabled to {', '.join(neighbours)}."
        )
    working = cables[left[cables] > 0]
    free = working[np.argsort(left[working] < 1, kind="stable")] if index is None else cables[index:]
    if not free.size:
        problem = "earlier failures have taken all" if index is None else f"there is no index {index} among"
        raise ScenarioError(
            f"{problem} the {count(cables.size, 'cable')} between {ends[0]} and {ends[1]}. "
            f"Give an 'index' from 0 to {cables.size - 1}, or remove this failure."
        )
    return free[:1]
