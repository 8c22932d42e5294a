"""Each topology's routing policies against the best that any routing can do."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import flowmodel as fm
from flowmodel.engines.flow.simulate import Change, simulate_routes
from flowmodel.routing.policy import Policy
from flowmodel.scenario.cache import caching
from flowmodel.scenario.pipeline import (
    fabric_of,
    problem_of,
    result_of,
    solve,
    workload_of,
)
from validation.common import table

TITLE = "Routing policies against the optimum"
POLICIES = ("ecmp", "minimal", "weighted", "dimension-order", "k-shortest", "valiant", "adaptive", "optimal")
LINE_TIME = 0.02
"""Seconds for 1 GB at 400 Gb/s."""
DRAGONFLY = {"kind": "dragonfly", "hosts_per_router": 3, "routers_per_group": 6, "global_links_per_router": 3}
PLUS = {"hosts_per_leaf": 4, "leaves_per_group": 4, "spines_per_group": 4, "global_links_per_spine": 2}
SPREADS, STEP_S = (2, 20), 0.002
SLOW = [{"random_cables": 0.1, "capacity": 0.25}]
CASES: dict[str, tuple[dict[str, Any], str, list[dict[str, Any]]]] = {
    "Fat tree, k = 8, a tenth of the cables at quarter rate": (
        {"kind": "fat-tree", "k": 8},
        "permutation",
        SLOW,
    ),
    "Dragonfly, 19 groups, each to the next": (DRAGONFLY, "adversarial", []),
    "Dragonfly, 19 groups, permutation": (DRAGONFLY, "permutation", []),
    "Dragonfly+, 9 groups, each to the next": ({"kind": "dragonfly-plus", **PLUS}, "adversarial", []),
    "8×8 torus, tornado": ({"kind": "torus", "dims": [8, 8]}, "adversarial", []),
    "8×8 torus, permutation": ({"kind": "torus", "dims": [8, 8]}, "permutation", []),
    "6×6 HyperX, permutation": ({"kind": "hyperx", "dims": [6, 6], "hosts_per_router": 6}, "permutation", []),
    "Slim Fly, q = 5, permutation": ({"kind": "slim-fly", "q": 5}, "permutation", []),
}


@caching()
def share_of_line_rate(case: str, routing: str) -> float | None:
    """That of the slowest flow, or None if the policy does not fit."""
    fabric, pattern, failures = CASES[case]
    workload = [{"kind": pattern, "size": "1GB"}]
    scenario = fm.Scenario(
        engine="flow", fabric=fabric, failures=failures, routing=routing, workload=workload
    )
    return (
        None
        if Policy.model_validate(routing).misfit(fabric_of(scenario))
        else LINE_TIME / result_of(scenario).makespan_s
    )


@caching()
def lateness(case: str, spread: float) -> np.ndarray:
    """How late the makespan and the mean finish are, against a run that balances what is left at every step."""
    fabric, pattern, failures = CASES[case]
    workload = [{"kind": pattern, "size": "1GB"}]
    equal = fm.Scenario(
        engine="flow", fabric=fabric, failures=failures, routing="adaptive", workload=workload
    )
    flows = workload_of(equal).is_flow
    size = workload_of(equal).size / spread ** np.random.default_rng(1).random(flows.size)
    uneven = solve(equal, replace(problem_of(equal), workload=replace(workload_of(equal), size=size)))
    steps = np.arange(1e-9, 2 * uneven.makespan, STEP_S)
    changes = [Change(time, lambda left: problem_of(equal).route(left)) for time in steps]
    moving = simulate_routes(
        uneven.workload, uneven.routes, problem_of(equal).objective, 0.0, changes=changes
    ).finish[flows]
    kept = uneven.finish[flows]
    return np.array([kept.max() / moving.max(), kept.mean() / moving.mean()]) - 1


def _lateness_table() -> str:
    rows = [
        [case, *("{:+.0%}, {:+.0%}".format(*lateness(case, spread)) for spread in SPREADS)] for case in CASES
    ]
    intro = (
        "Under `adaptive` a flow keeps its split over the paths until it ends. The next table gives what that costs "
        "when the sizes are spread evenly in their logarithm below 1 GB. Each cell has the errors in the makespan and "
        f"in the mean finish time, against a run that balances the flows again every {STEP_S * 1e3:g} ms."
    )
    return f"{intro}\n\n{table(['Case', *(f'Sizes over a factor of {spread}' for spread in SPREADS)], rows)}"


def section(docs: Path) -> str:
    rows = []
    for case in CASES:
        shares = {routing: share_of_line_rate(case, routing) for routing in POLICIES}
        cells = ["–" if share is None else f"{share:.3f}" for share in shares.values()]
        rows.append([case, *cells, f"{shares['adaptive'] / shares['optimal']:.1%}"])
    intro = (
        "Every host sends 1 GB in the `flow` engine. Each figure is the slowest flow's mean rate as a share of line "
        "rate, and a dash means that the policy does not apply to the fabric. The figures involve no fit. They check "
        "the solver behind `adaptive`, and not any real switch."
    )
    header = ["Case", *(f"`{routing}`" for routing in POLICIES), "Adaptive over optimal"]
    return f"{intro}\n\n{table(header, rows)}\n\n{_lateness_table()}"
