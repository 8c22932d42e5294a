"""Fit a library's overheads to measured times."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, IntArray
from flowmodel.fabric.graph import Fabric
from flowmodel.items.collectives import Collective, SendRecv
from flowmodel.transport.classes import resolve_classes
from flowmodel.transport.software import Software
from flowmodel.transport.transport import Transport
from flowmodel.workload.collectives.algorithms import ALL_TO_ALL, SEND_RECV
from flowmodel.workload.collectives.choice import Alone, lay_out
from flowmodel.workload.collectives.costs import Costs
from flowmodel.workload.collectives.layout import Layout
from flowmodel.workload.plan import Draft, Plan

NOISE = 0.1
"""A relative error beyond this counts only in proportion, so that a few outliers do not steer the fit."""
PULL = 0.1
"""The error that one point must lose to move a value from the preset's by a factor of e."""
STARTS: tuple[dict[str, float], ...] = (
    {},
    {"step": 4},
    {"step": 0.25},
    {"bulk_factor": 4},
    {"bulk_size": 0.1},
)
"""Under ``ramp`` the choice among algorithms makes the error bumpy, so the fit also starts from these multiples of
the preset."""
NOTICEABLE = 0.01


class Curve:
    """The time of one benchmark at each size as a function of the software, on an otherwise idle network."""

    def __init__(
        self,
        fabric: Fabric,
        transport: Transport,
        item: Collective | SendRecv,
        software: Software,
        size: FloatArray,
    ) -> None:
        draft = Draft(fabric, resolve_classes({}, transport), 0, {}, software)
        ranks: IntArray = np.array(item.ranks)
        plan = Plan(draft, ranks, "", "", "", 0)
        self.is_of_sends = item.kind in (SEND_RECV, ALL_TO_ALL)
        self._sends: Costs | None = None
        if isinstance(item, SendRecv):
            layout = Layout(fabric, ranks[None, :])
            with plan.communicators(ranks[None, :]):
                self._sends = Costs(plan, layout, item.phase(layout, ranks), size)
        else:
            self.alone = Alone(plan, lay_out(plan, ranks[None, :]), item.kind, size, item.algorithm)

    def __call__(self, software: Software) -> FloatArray:
        return software.launch + self._sends.time(software) if self._sends else self.alone(software)


def fit(
    curves: Sequence[Curve], seconds: FloatArray, preset: Software, trees_forced: bool
) -> dict[str, float]:
    """The values that the measurements say something about, by least squares on the logarithm of time.

    While a curve has a larger median error than under the preset, the value that moves it most is held at the
    preset's, and the others are fitted again.
    """
    from scipy.optimize import least_squares

    # Where a ramp's algorithm is free, the fit could use the tree's own values to switch trees off, which suits
    # the logs no worse and is wrong on a larger cluster.
    bounds, is_ramp = preset.fittable(), preset.model == "ramp"
    names = [name for name in bounds if trees_forced or not (is_ramp and name.startswith("tree"))]
    # Sends have an efficiency of their own only beside logs of other collectives.
    if is_tied := not is_ramp and len({curve.is_of_sends for curve in curves}) == 1:
        names.remove("send_efficiency")
    low, high = np.log([bounds[name] for name in names]).T
    prior = np.log([max(getattr(preset, name), bounds[name][0]) for name in names]).clip(low, high)
    measured = np.log(seconds)

    def errors(logs: FloatArray) -> FloatArray:
        values = dict(zip(names, np.exp(logs), strict=True))
        software = preset.model_copy(
            update=values | ({"send_efficiency": values["efficiency"]} if is_tied else {})
        )
        return np.log(np.concatenate([curve(software) for curve in curves])) - measured

    def solve(first: FloatArray, free: BoolArray) -> Any:
        def residuals(some: FloatArray) -> FloatArray:
            logs = prior.copy()
            logs[free] = some
            return np.append(errors(logs), PULL * (logs - prior))

        start = first.clip(low + 1e-3, high - 1e-3)[free]
        return least_squares(
            residuals, start, "2-point", (low[free], high[free]), loss="soft_l1", f_scale=NOISE
        )

    def needed(best: FloatArray, free: BoolArray) -> BoolArray:
        """The values for which the preset's would not do as well."""
        kept = free.copy()
        for is_it in one_by_one[free]:
            # A value that the fit has driven to nothing is deaf to a nudge, but the preset's would not do for it.
            nudged, dropped = best + is_it * np.log(0.7), np.where(kept & ~is_it, best, prior)
            kept[is_it] = np.abs([errors(nudged), errors(dropped)] - errors(best)).max() > NOTICEABLE
        return kept

    def medians(logs: FloatArray) -> FloatArray:
        return np.array(list(map(np.median, np.split(abs(np.expm1(errors(logs))), ends))))

    def culprit(best: FloatArray, kept: BoolArray, harmed: BoolArray) -> BoolArray:
        """The value without which the harmed curves are nearest to the preset's."""
        rows, usual = harmed.repeat(np.diff([0, *ends, seconds.size])), errors(prior)
        left = [abs(errors(np.where(is_it, prior, best)) - usual)[rows].sum() for is_it in one_by_one[kept]]
        return one_by_one[kept][np.argmin(left)]

    ends, one_by_one = (
        np.cumsum([curve(preset).size for curve in curves])[:-1],
        np.eye(prior.size, dtype=bool),
    )
    starts = [
        prior + np.log([start.get(name, 1) for name in names]) for start in (STARTS if is_ramp else [{}])
    ]
    free, limits = np.ones(prior.size, bool), medians(prior) + 1e-9
    while free.any():
        best = prior.copy()
        best[free] = min((solve(first, free) for first in starts), key=lambda result: result.cost).x
        best = np.where(kept := needed(best, free), best, prior)
        best = np.where(
            abs(best - prior) < 2e-3, prior, best
        )  # a preset at its bound, which the fit only nears
        if not (harmed := medians(best) > limits).any():
            if "send_efficiency" in names:  # which would otherwise follow the efficiency
                kept[names.index("send_efficiency")] |= kept[names.index("efficiency")]
            return {names[at]: float(np.exp(best[at])) for at in np.flatnonzero(kept)}
        free &= ~culprit(best, kept, harmed)
    return {}
