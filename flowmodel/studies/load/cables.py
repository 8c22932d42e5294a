"""The cheapest cables to add, so that the demands can grow by a stated factor.

An even split makes the load depend on the cabling, so every plan is routed again. Cables go beside the overloaded
ones until all fits, and then each is taken out again if the rest will do. Switches are added above the fullest
link only where cables alone will not do.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, TypedDict

import numpy as np

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.growth.plan import Grown
from flowmodel.fabric.growth.recabling import NoRoomError
from flowmodel.fabric.growth.spec import Addition, Growth
from flowmodel.mechanisms.link.background import FULL
from flowmodel.scenario.hardware.growing import grower
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import intact_of, problem_of, problem_on
from flowmodel.studies.saturation import saturate
from flowmodel.units import GBPS
from flowmodel.workload.graph import Workload

MOST_ROUNDS = 40
"""Of adding cables, in one plan."""
MOST_TRIALS = 200
"""Of taking them out again."""
MOST_NEW_SWITCHES = 64

Bundles = Counter[tuple[int, int]]
"""How many cables to add between each two switches."""


class DemandPlan(TypedDict):
    factor: float
    met: bool
    growth_before: float
    growth_after: float
    """By how much the demands could grow, found by routing them on the grown fabric."""
    limit: str
    """The fullest link afterwards."""
    why_not: str | None
    add: list[dict[str, object]]
    """The steps that were found, as ``growth.add`` takes them."""


class _Trial(NamedTuple):
    steps: tuple[Addition, ...]
    grown: Grown
    use: FloatArray
    """Of each link of the network, under the grown demands."""
    growth: float
    limit: str

    @property
    def fits(self) -> bool:
        return bool(self.use.max() * FULL <= 1)

    @property
    def free(self) -> IntArray:
        network = self.grown.fabric.network
        return self.grown.ports - np.bincount(network.tail, minlength=network.n_nodes)


def with_demand_met(scenario: Scenario) -> tuple[Scenario, DemandPlan | None]:
    """The scenario with the steps added that its ``growth.demand`` needs. It has none if no plan was found."""
    if not scenario.growth or scenario.growth.demand is None:
        return scenario, None
    if not scenario.workload or not problem_of(scenario).workload.background.any():
        with scenario.locating():
            raise ScenarioError(
                "there are no demands to grow. Add a matrix in Gb/s to the workload.", "growth", "demand"
            )
    workload = problem_of(scenario).workload
    ungrown = intact_of(scenario.model_copy(update={"growth": None}))
    search = _Search(scenario, scenario.growth, scenario.growth.demand, ungrown, workload)
    with scenario.locating():
        now = search.trial(())
        in_hosts = saturate(problem_of(scenario), workload.background).resources
        host = max(in_hosts, key=in_hosts.__getitem__, default=None)
        ceiling = 1 / in_hosts[host] if host and in_hosts[host] else np.inf
        if ceiling < search.factor * FULL:
            most, why_not = min(now.growth, ceiling), f"the {host} would be full, which no cable relieves."
            return search.with_steps(()), DemandPlan(
                factor=search.factor,
                met=False,
                growth_before=most,
                growth_after=most,
                limit=f"the {host}",
                why_not=why_not,
                add=[],
            )
        plans = [now] if now.fits else list(search.plans(now))
    met = plans[-1].fits
    best = plans[-1] if met else max(plans, key=lambda plan: plan.growth)
    return search.with_steps(best.steps if met else ()), DemandPlan(
        factor=search.factor,
        met=met,
        growth_before=min(now.growth, ceiling),
        growth_after=min(best.growth, ceiling),
        limit=best.limit if best.growth <= ceiling else f"the {host}",
        why_not=None if met else _why_not(best),
        add=[step.to_data() for step in best.steps if met],
    )


def demand_lines(plan: DemandPlan) -> list[str]:
    wanted, after = f"{plan['factor']:.3g} times the demands", f"{plan['growth_after']:.3g} times"
    if not plan["met"]:
        return [
            f"No cables were found that carry {wanted}. The nearest plan carries {after}: {plan['why_not']}"
        ]
    if not plan["add"]:
        return [f"{wanted} fit already. They can grow to {after}, until they fill {plan['limit']}."]
    return [
        f"With these, {wanted} fit. Routed again, they can grow to {after}, against {plan['growth_before']:.3g} now.",
        f"The limit is then {plan['limit']}.",
    ]


@dataclass(frozen=True, eq=False)
class _Search:
    scenario: Scenario
    growth: Growth
    factor: float
    ungrown: Fabric
    workload: Workload

    def with_steps(self, steps: tuple[Addition, ...]) -> Scenario:
        growth = self.growth.model_copy(update={"add": (*self.growth.add, *steps)})
        return self.scenario.model_copy(update={"growth": growth})

    def trial(self, steps: tuple[Addition, ...]) -> _Trial:
        grown = grower(self.ungrown, self.with_steps(steps)).finish()
        problem = problem_on(self.scenario, grown.fabric, self.workload)
        busy = saturate(problem, problem.workload.background).busy[: grown.fabric.network.n_links]
        return _Trial(
            steps,
            grown,
            busy * self.factor,
            float(1 / busy.max()),
            problem.fabric.link_name(int(busy.argmax())),
        )

    def plans(self, now: _Trial) -> Iterator[_Trial]:
        """The best with no new switch, with one, and so on, until one fits: a switch costs more than its cables."""
        base = now
        for switches in count():
            yield (plan := self._cabled(base))
            network, link = plan.grown.fabric.network, int(plan.use.argmax())
            if plan.fits or switches == MOST_NEW_SWITCHES or not network.between_switches[link]:
                return
            upper = max(network.tail[link], network.head[link], key=network.nodes.tier.__getitem__)
            try:
                base = self.trial((*base.steps, Addition(switches=1, like=network.nodes.id(upper))))
            except NoRoomError:
                return

    def _with_cables(self, base: _Trial, bundles: Bundles) -> _Trial:
        network = base.grown.fabric.network
        steps = (_cables(network, a, b, n) for (a, b), n in sorted(bundles.items()))
        return self.trial((*base.steps, *steps))

    def _cabled(self, base: _Trial) -> _Trial:
        bundles, plan, nearest = Bundles(), base, base
        for _ in range(MOST_ROUNDS):
            if plan.fits or not (more := _beside_overloaded(plan)):
                break
            bundles += more
            plan = self._with_cables(base, bundles)
            nearest = max(nearest, plan, key=lambda each: each.growth)
        return self._thinned(base, bundles, plan) if plan.fits else nearest

    def _thinned(self, base: _Trial, bundles: Bundles, plan: _Trial) -> _Trial:
        """Take cables out, many at a time and then fewer, while the rest will do."""
        cables, trials = sorted(bundles.elements()), count()
        stride = (len(cables) + 1) // 2
        while stride:
            before = len(cables)
            for first in reversed(range(0, len(cables), stride)):
                if next(trials) >= MOST_TRIALS:
                    return plan
                rest = cables[:first] + cables[first + stride :]
                if (thinner := self._with_cables(base, Bundles(rest))).fits:
                    cables, plan = rest, thinner
            stride = stride // 2 if stride > 1 or len(cables) == before else 1
        return plan


def _cables(network: Fabric, a: int, b: int, number: int) -> Addition:
    """Like the fastest that joins the two switches, since a slower one may be faulty."""
    rates = network.capacity[(network.tail == a) & (network.head == b)]
    speed = {"speed": f"{rates.max() / GBPS:g}Gbps"} if rates.size and rates.max() > rates.min() else {}
    return Addition.model_validate(
        {"cable": (network.nodes.id(a), network.nodes.id(b)), "count": number, **speed}
    )


def _beside_overloaded(plan: _Trial) -> Bundles:
    """One more cable beside each overloaded one, the fullest first, while both its switches have a port free. Where
    one has none, the other gets a cable to another of its neighbours in that tier."""
    network, free, more = plan.grown.fabric.network, plan.free, Bundles()
    over = np.flatnonzero((plan.use * FULL > 1) & network.between_switches)
    ends = np.sort(
        np.column_stack([network.tail, network.head])[over[np.argsort(-plan.use[over], kind="stable")]]
    )
    for pair in dict.fromkeys(map(tuple, ends.tolist())):
        a, b = sorted(pair, key=lambda end: -free[end])
        if not free[b]:
            others = np.unique(network.head[network.tail == a])
            others = others[network.nodes.tier[others] == network.nodes.tier[b]]
            b = int(others[free[others].argmax()])
        if free[a] and free[b]:
            free[[a, b]] -= 1
            more[min(a, b), max(a, b)] += 1
    return more


def _why_not(plan: _Trial) -> str:
    network, link = plan.grown.fabric.network, int(plan.use.argmax())
    if not network.between_switches[link]:
        return f"{plan.limit} is an endpoint's own link, which needs a faster NIC."
    full = [network.nodes.name(end) for end in (network.tail[link], network.head[link]) if not plan.free[end]]
    if full:
        return (
            f"{plan.limit} is full, and no port is free on {' or '.join(full)}. 'growth.ports' may give more."
        )
    return f"{plan.limit} is full, and more cables beside it do not relieve it under this routing."
