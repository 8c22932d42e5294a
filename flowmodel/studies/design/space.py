"""The candidates of a search: every fabric with every technology and placement, and its trial in each case."""

import json
import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from flowmodel.errors import ScenarioError, TooLargeError
from flowmodel.items.jobs import Jobs
from flowmodel.notes import Note
from flowmodel.results.ranges.time_range import MAKESPAN
from flowmodel.routing.policies.balanced import Balanced
from flowmodel.scenario.cache import caching
from flowmodel.scenario.design import Design
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import problem_of, run_of, workload_of
from flowmodel.studies.design.bounds import Relaxation
from flowmodel.studies.design.cases import AS_GIVEN, Case, cases_of, in_case, stress_cases
from flowmodel.studies.design.families import CLOS
from flowmodel.studies.design.hardware import Market, Technology, inherited, with_keys
from flowmodel.studies.design.layouts import Layout, finalists, searched_job
from flowmodel.studies.design.placements import placements
from flowmodel.studies.design.trials import Candidate, Preview, Trial, Variant
from flowmodel.studies.sweeps.values import label
from flowmodel.studies.variants import screening, whole_cost
from flowmodel.wording import count

MOST_COMBINATIONS = 20_000
RUN_WORK, STREAM_WORK = 0.02, 4e-6
"""Seconds of a typical core for a run under max-min rates: Llama 3 on 16,384 GPUs takes about 1.3 s."""
TANGLED = 15
"""Where they share links, flows between random servers end one by one, and each changes the others' rates. That adds
so many times the square of the work: the same job takes 2 s scattered over 4,096 GPUs, and 5 to 45 s over 16,384.
Balancing it round failed cables, which keep links from being lumped, takes 1 to 22 s."""
WIDE, WIDE_BUNDLE = 9, 400
"""The same for balancing on a dragonfly with so many cables between two groups, all of which each connection uses.
That job takes 14 to 17 s packed, with bundles of 469 and 1,408."""
BEYOND, LEAST_BEYOND = 3, 60.0
"""A run that would take so many times the whole effort, and more than these seconds, is not made."""
DEAR, LEAST_DEAR = 0.25, 5.0
"""A run is dear past this share of the effort, and this many seconds."""
REAL_HOPS = 2
"""A path on a real fabric is about so many times as long as on one switch."""
LARGE_RUN = 0.25
"""Seconds of that work, past which hashed rates take many times as long to solve exactly as roughly."""


class Space:
    """Lists the candidates, and keeps notes on what had to be left out."""

    def __init__(self, scenario: Scenario, design: Design, prunes: bool) -> None:
        self.design, self._prunes = design, prunes
        self.given = with_keys(scenario, design=None, sweep=None)
        self.market = Market(self.given, design)
        self.need = self.market.need
        self.cases = cases_of(self.given, design, self._perfect)
        self.checks = [] if design.stress == "skip" else list(stress_cases(self.cases, self.need))
        """The cases in which only the winner is tried."""
        if design.stress == "require":
            self.cases, self.checks = self.cases + self.checks, []
        self.placements = placements([case.scenario for case in self.cases], design)
        if (size := self.market.combinations * len(self.placements)) > MOST_COMBINATIONS:
            message = (
                f"the lists make {size:,} combinations, and the limit is {MOST_COMBINATIONS:,}. Shorten some."
            )
            raise TooLargeError(message, "design")
        if design.layout and not any(searched_job(case.scenario, design.layout) for case in self.cases):
            named = f" named {design.layout.item!r}" * bool(design.layout.item)
            raise ScenarioError(
                f"there is no training item{named} to lay out. Remove this key.", "design", "layout"
            )
        self.assumptions = list[Note]()
        self._previews: dict[str, Preview] = {}
        self._layouts: dict[str, list[Layout]] = {}
        self._variants: dict[tuple[Case, str, str | None], list[Variant]] = {}

    def candidates(self) -> list[Candidate]:
        """Cheapest first."""
        found = []
        for hardware, served in self.market.offers():
            for technology, placement in product(served, self.placements):
                about = hardware.about | {"transport": technology.name, "placement": placement}
                about["routing"] = label(technology.policy.to_data())
                name = _name(about, self.design.transport is not None, len(self.placements) > 1)
                found.append(candidate := Candidate(hardware, technology, {"design": name, **about}))
                for case in self.cases:
                    candidate.trials.append(self.trial(candidate, case))
        return sorted(found, key=lambda one: (one.usd, one.watts, one.technology.policy.hashes))

    def trial(self, candidate: Candidate, case: Case) -> Trial:
        technology, job = candidate.technology, self._job(case.scenario)
        key = case, technology.name, candidate.about["placement"]
        if key not in self._variants:
            try:
                self._variants[key] = self._variants_of(case, technology, key[2])
            except ScenarioError as error:
                raise (in_case(error, case.name) if self.design.cases else error) from None
        variants = self._variants[key]
        scenario, _, preview = variants[0]
        loses_cables = bool(case.fails_cables and candidate.hardware.inner_cables) or any(
            failure.random_cables or failure.random_switches for failure in scenario.failures
        )
        by_chance = technology.policy.hashes or preview.is_random or loses_cables
        hashed_rates = technology.policy.hashes and scenario.engine in ("auto", "flow")
        work = _work(preview, candidate, hashed_rates, loses_cables)
        is_dear = self._prunes and work > max(DEAR * self.design.effort, LEAST_DEAR)
        screens = not is_dear and (
            (hashed_rates and preview.work > LARGE_RUN) or screening(scenario) is not scenario
        )
        seeds = self._seeds(case.scenario)[: None if by_chance and not is_dear else 1]
        trial = Trial(case, candidate.hardware, technology, variants, seeds, screens, work, is_dear)
        if is_dear and work > max(BEYOND * self.design.effort, LEAST_BEYOND):
            trial.is_skipped = True
            enough = math.ceil(work / BEYOND)
            trial.error = (
                f"one run would take about {work:,.0f} s. Raise 'design.effort' to {enough}s or more."
            )
        if len(variants) == 1:
            trial.chosen = 0
        else:
            trial.leader = next(
                (one for one in candidate.trials if self._job(one.case.scenario) == job), None
            )
        return trial

    def scenario(self, candidate: Candidate) -> Scenario:
        """The scenario as it was given, on this design, with the layout that the design's cases found for its job."""
        placement = self.placements[candidate.about["placement"]]
        scenario, job = (
            Case(AS_GIVEN, self.given).placed(self.design, placement, self.need),
            self._job(self.given),
        )
        same = (trial for trial in candidate.trials if self._job(trial.case.scenario) == job)
        if job and (layout := next((trial.variant.layout for trial in same), None)):
            scenario = layout.applied(scenario, job[0])
        technology = candidate.technology
        return with_keys(scenario, **technology.keys, **candidate.hardware.keys, routing=technology.policy)

    def _job(self, scenario: Scenario) -> tuple[str, Any] | None:
        """The job whose layout is searched, with its key, and without what says where it runs."""
        if not (found := self.design.layout and searched_job(scenario, self.design.layout)):
            return None
        return found[0], found[1].model_copy(update={"placement": "packed", "order": ()})

    def _variants_of(self, case: Case, technology: Technology, placement: str | None) -> list[Variant]:
        scenario = case.placed(self.design, self.placements[placement], self.need)
        scenario = with_keys(scenario, **technology.keys)
        bounded = case in self.cases and case.metric == MAKESPAN
        if not (job := self._job(case.scenario)):
            return [Variant(scenario, None, self._preview(scenario, bounded))]
        laid_out = ((layout.applied(scenario, job[0]), layout) for layout in self._finalists(scenario, job))
        return [Variant(each, layout, self._preview(each, bounded)) for each, layout in laid_out]

    def _finalists(self, scenario: Scenario, job: tuple[str, Any]) -> list[Layout]:
        assert self.design.layout
        if (key := repr(job)) not in self._layouts:
            spec = self.design.layout
            kept, fitting = finalists(self._perfect(scenario), job[0], spec, self.need)
            self._layouts[key] = kept
            text = f"Memory allows {count(fitting, 'layout')} of {job[1].name or job[1].kind}"
            text += (
                f", and the {len(kept)} fastest on a network that never blocks were tried on each fabric"
                * (len(kept) < fitting)
            )
            self.assumptions.append(Note("layouts", text + ".", "design.layout", about="method"))
        return self._layouts[key]

    def _seeds(self, scenario: Scenario) -> list[int]:
        return list(range(scenario.seed, scenario.seed + self.design.seeds))

    def _perfect(self, scenario: Scenario) -> Scenario:
        """The scenario on one switch that never blocks."""
        switch = {
            "kind": "full-mesh",
            "routers": 1,
            "hosts_per_router": self.need.total,
            "speed": self.need.speed(),
        }
        fabric = switch | inherited(self.given)
        return with_keys(scenario, fabric=fabric, routing="spray", failures=[], growth=None, engine="flow")

    def _preview(self, scenario: Scenario, bounded: bool) -> Preview:
        """Cases that differ only in their failures share one."""
        if isinstance(
            queue := next(iter(scenario.workload), None), Jobs
        ):  # it is many runs, and has no one graph of tasks
            return Preview(queue.is_random, [], scenario.budget, np.inf)
        perfect = self._perfect(scenario)
        key = json.dumps([perfect.to_data(), scenario.engine], default=id, sort_keys=True)
        if key not in self._previews or (bounded and not self._previews[key].relaxations):
            self._previews[key] = self._previewed(scenario, perfect, bounded)
        return self._previews[key] if bounded else self._previews[key]._replace(relaxations=[])

    @caching()
    def _previewed(self, scenario: Scenario, perfect: Scenario, bounded: bool) -> Preview:
        seeded = [perfect.model_copy(update={"seed": seed}) for seed in self._seeds(scenario)]
        second, first = map(workload_of, (seeded[:2][-1], seeded[0]))
        arrays = [(w.size, w.duration, w.start, w.streams.src, w.streams.dst) for w in (first, second)]
        is_random = not all(np.array_equal(*pair) for pair in zip(*arrays, strict=True))
        work = RUN_WORK + STREAM_WORK * first.streams.src.size
        if scenario.engine not in ("auto", "flow"):
            return Preview(is_random, [], work + scenario.budget, 0.0)
        queues = 0.0
        if screening(scenario) is not scenario:
            queues = REAL_HOPS * whole_cost(scenario, problem_of(seeded[0]), run_of(seeded[0]))
        relaxations = [Relaxation(run_of(each)) for each in seeded[: None if is_random else 1] if bounded]
        return Preview(is_random, relaxations, work, queues)


def _work(preview: Preview, candidate: Candidate, hashed_rates: bool, loses_cables: bool) -> float:
    """The seconds of a typical core that one run under max-min rates takes on this design."""
    about, work = candidate.hardware.about, preview.work
    balances = isinstance(candidate.technology.policy, Balanced)
    is_crowded = hashed_rates or about["family"] not in CLOS or about["oversubscription"] > 1
    wide, cuts = 1.0, candidate.hardware.cuts
    if balances and cuts and about["family"].startswith("dragonfly"):
        groups = np.unique(cuts[-1].of_server).size
        wide += WIDE * work * min(cuts[-1].links / max(groups * (groups - 1), 1) / WIDE_BUNDLE, 1)
    scattered = 1 + TANGLED * work * (is_crowded and preview.is_random)
    return work * max(wide * scattered, 1 + TANGLED * work * (balances and loses_cables))


def _name(about: Mapping[str, Any], with_transport: bool, with_placement: bool) -> str:
    """Such as ``rail, 3 tiers, radix 64, 7:1 at the spines, ecmp``."""
    parts = [*[about["transport"]] * with_transport, about["family"]]
    parts += [count(about["tiers"], "tier")] if about.get("tiers") else []
    parts += [f"radix {about['radix']}"] if "radix" in about else []
    parts += [f"{about['planes']} planes"] if about.get("planes", 1) > 1 else []
    parts += [f"pods of {about['pod']:,}"] if about.get("pod") else []
    parts += [f"{about['oversubscription']:g}:1 at the {about['thin_at']}"] if about.get("thin_at") else []
    parts += ["with speed-up"] if about.get("speedup") else []
    parts += [about["routing"]] if about["routing"] != parts[0] else []
    return ", ".join([*parts, *[about["placement"]] * with_placement])
