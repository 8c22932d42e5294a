"""What a benchmark asks of each cable, NIC and switch, and so how long it takes when one of them is slow."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import FloatArray, IntArray, share
from flowmodel.fabric.graph import Fabric
from flowmodel.results.run import Run
from flowmodel.routing.policies.d_mod_k import DModK
from flowmodel.routing.policies.spray import Spray
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import intact_of, policy_of, problem_on, solve, transport_of
from flowmodel.studies.diagnose.luck import LUCK, HashedLinks
from flowmodel.studies.diagnose.runs import Benchmark
from flowmodel.studies.variants import Part, cable_ends
from flowmodel.units import Size
from flowmodel.workload.item import Item


class Suspect(TypedDict):
    kind: str
    """``cable``, ``nic`` or ``switch``."""
    name: str
    capacity: float
    """The share of its rate that it has left, if it is the faulty one."""
    failures: list[Part]
    """What to slow to that ``capacity`` in a scenario, to reproduce the fault."""


@dataclass(frozen=True, eq=False)
class Components:
    """What can be faulty: each cable, then each node, and then each NIC. A node is a switch or a GPU."""

    fabric: Fabric

    @cached_property
    def cables(self) -> csr_array:
        """The cables that slow down with each component. An endpoint that is no NIC has none."""
        fabric, network = self.fabric, self.fabric.network
        n_cables, links = fabric.n_links // 2, np.arange(fabric.n_links)
        at_switch, at_nic = fabric.tail >= fabric.n_endpoints, network.tail < network.n_endpoints
        component = [
            links[::2] // 2,
            n_cables + fabric.tail[at_switch],
            self.first_nic + network.tail[at_nic],
        ]
        cable = np.concatenate([links[::2], links[at_switch], np.flatnonzero(at_nic)]) // 2
        shape = self.first_nic + network.n_endpoints, n_cables
        return csr_array((np.ones(cable.size), (np.concatenate(component), cable)), shape)

    @property
    def first_nic(self) -> int:
        return self.fabric.n_links // 2 + self.fabric.n_nodes

    def cables_of(self, component: int) -> IntArray:
        return self.cables[[component]].indices

    def over_links(self, values: FloatArray, combine: np.ufunc) -> FloatArray:
        """For each component, the sum or the largest of its links' values."""
        starts, found = self.cables.indptr[:-1], np.zeros(self.cables.shape[0])
        some = np.diff(self.cables.indptr) > 0
        found[some] = combine.reduceat(combine(values[::2], values[1::2])[self.cables.indices], starts[some])
        return found

    def described(self, component: int, capacity: float) -> Suspect:
        fabric, node = self.fabric, component - self.fabric.n_links // 2
        failures = [cable_ends(fabric, cable) for cable in self.cables_of(component)]
        if node < 0:
            kind, name = "cable", fabric.cable_name(component)
        elif component < self.first_nic:
            kind, name = "switch", fabric.nodes.name(node)
            failures = [Part(switch=fabric.nodes.name(node))]
        else:
            link = int(np.argmax(fabric.network.tail == component - self.first_nic))
            kind, name = "nic", fabric.tail_name(link)
        return Suspect(kind=kind, name=name, capacity=capacity, failures=failures)


class Footprint(NamedTuple):
    """With ``component[i]`` at a share ``left`` of its rate, a run takes the longer of its healthy time and
    ``fixed[i] + busy[i] / left``.

    ``seconds`` and each row of ``busy`` have one entry or, where hashes choose the paths, one for each band of luck.
    """

    seconds: FloatArray
    component: IntArray
    fixed: FloatArray
    busy: FloatArray

    def faulty(self, components: IntArray, left: FloatArray) -> FloatArray:
        """The times with each of these components slowed in turn."""
        at = np.minimum(np.searchsorted(self.component, components), self.component.size - 1)
        times = self.fixed[at, None] + self.busy[at] / left[:, None]
        return np.maximum(times * (self.component[at] == components)[:, None], self.seconds)


@dataclass(frozen=True, eq=False)
class Bench:
    """Runs benchmarks on a scenario's cluster under max-min rates.

    The hashes of a real cluster are not known, so hashed flows are spread evenly, and their luck is reckoned apart.
    """

    scenario: Scenario

    @cached_property
    def components(self) -> Components:
        return Components(intact_of(self.scenario))

    @cached_property
    def is_hashed(self) -> bool:
        policy = policy_of(self.scenario)
        return policy.hashes and not isinstance(policy, DModK)

    def run(self, benchmark: Benchmark, slowed: Collection[int] = (), left: float = 1.0) -> Run:
        """One run, in which the ``slowed`` cables have a share ``left`` of their rate."""
        kind, size, intact = Item.kinds[benchmark.kind], Size.of(benchmark.size), self.components.fabric
        items = tuple(
            kind.model_construct(size=size, ranks=tuple(ranks.tolist())) for ranks in benchmark.groups
        )
        routing = Spray() if self.is_hashed else self.scenario.routing
        alone = self.scenario.model_copy(update={"workload": items, "engine": "flow", "routing": routing})
        problem = problem_on(alone, intact)
        if len(slowed) or benchmark.drained:
            capacity = problem.fabric.capacity.copy()
            capacity.reshape(-1, 2)[list(slowed)] *= left
            capacity.reshape(-1, 2)[list(benchmark.drained)] = 0
            problem = replace(problem, fabric=replace(problem.fabric, capacity=capacity))
        return solve(alone, problem)

    @property
    def chances(self) -> FloatArray:
        """That of each entry of a footprint."""
        return np.diff(LUCK) if self.is_hashed else np.ones(1)

    def footprint(self, benchmark: Benchmark) -> Footprint:
        """Transfers that start together are a stage, which lasts as long as its busiest link needs."""
        run, over = self.run(benchmark), self.components.over_links
        fabric, routes, tasks = run.fabric, run.routes, run.transfers
        used = np.flatnonzero(over(run.timeline.link_bytes, np.maximum))
        seconds = np.full(self.chances.size, run.makespan)
        busy, fixed = np.zeros((used.size, seconds.size)), np.full(used.size, run.makespan)
        for start in np.unique(run.start[tasks]):
            stage = tasks[run.start[tasks] == start]
            rows = run.rows(stage)
            load = routes.on_links(routes.size[rows] @ routes.matrix[rows])
            needs, is_hashed = (
                share(load, fabric.capacity),
                fabric.between_switches & self.is_hashed & (load > 0),
            )
            lasts = max((run.finish[stage] - run.latency(stage)).max() - start, needs.max())
            fixed -= lasts * (over(needs, np.maximum)[used] > 0)
            needed = over(needs * ~is_hashed, np.maximum)[used, None]
            if is_hashed.any():
                links = HashedLinks.of(fabric, load * is_hashed / self._largest_stream(run, stage), needs)
                seconds += links.delays(lasts)
                busiest = HashedLinks(*(over(column, np.maximum)[used] for column in links))
                copies = share(over(links.expected, np.add)[used], busiest.expected)
                needed = np.maximum(needed, busiest.fullest(copies))
            busy += needed
        return Footprint(seconds, used, np.maximum(fixed, 0), busy)

    def _largest_stream(self, run: Run, stage: IntArray) -> float:
        """Its bytes on the wire."""
        workload, largest = run.workload, np.zeros(run.workload.n_tasks)
        np.maximum.at(largest, workload.streams.task, workload.streams.share)
        for pairs in workload.all_pairs:
            largest[pairs.task] = max(largest[pairs.task], pairs.share)
        size = float((largest * workload.size)[stage].max()) / policy_of(self.scenario).queue_pairs
        return float(transport_of(self.scenario).wire_bytes(np.array([size]))[0])
