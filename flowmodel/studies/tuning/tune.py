"""``flowmodel tune``."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from flowmodel.engines.interface import Progress, no_progress
from flowmodel.errors import ScenarioError
from flowmodel.mechanisms.congestion import PublishedDcqcn
from flowmodel.mechanisms.congestion.published.stability import Bottleneck, fixed_point, phase_margin
from flowmodel.notes import Note, Notes, noted
from flowmodel.results.answer import Shown
from flowmodel.results.output.files import write_files
from flowmodel.results.text import Row
from flowmodel.scenario.model import Scenario
from flowmodel.seeds import generator
from flowmodel.spec import Count, Fraction, InputFile, Spec
from flowmodel.studies.tuning.bench import FAN_INS, Bench
from flowmodel.studies.tuning.names import named
from flowmodel.studies.tuning.search import CONFIRMING_SEEDS, Goal, Search
from flowmodel.studies.tuning.settings import AT_SWITCHES, Knobs
from flowmodel.studies.tuning.sonic import matched, read_ports
from flowmodel.studies.tuning.text import Confirmed, TuningSummary, tuning_text
from flowmodel.studies.tuning.trials import MOST_SEEDS
from flowmodel.units import GBPS, PositiveSize, PositiveTime, Time, format_size

CHECKED_ON = Note(
    "checked-on",
    "The models were checked against the ns-3 RDMA simulator and htsim, not against hardware: at 25 to 400 Gb/s, "
    "with links of about 1 us, fan-ins of 2 to 64, packets of 1 to 4 kB and increase timers of 55 to 300 us. "
    "The search stays among the settings of those checks. Try the pick on a few ports first.",
)
HOLDS = Note(
    "pick-holds",
    "A pick holds on a trial if its mean over three seeds is no worse than the worst of the present settings' three, "
    f"but for the allowance and a tenth of the queue, and if over up to {MOST_SEEDS} seeds it loses no more throughput "
    "than the allowance. One whose throughput doubles may queue and pause more. Throughput is max-min's time "
    "over the trial's.",
    about="method",
)
CHECKED_GBPS, CHECKED_DELAY = (25, 400), 10e-6
MOST_EFFORT = 2000
MOST_NAMED = 4
SUMMARY_FILE = "tuning.json"
SEARCH_SHARE = 0.75
"""Of the work, for the progress bar. The rest is the map."""


class TuneOptions(Spec):
    """What to tune for, and how hard."""

    fan_in: tuple[Count, ...] = ()
    """The incasts to tune for, beside the scenario's workload; 2, 16 and 64 if there is none."""
    allowance: Fraction = 0.02
    """The part of the present throughput that may be given up."""
    queue: PositiveSize | None = None
    """The most that the 99th-percentile queue may be."""
    throughput: Fraction | None = None
    """The least throughput, as a part of what max-min sharing gives."""
    duration: PositiveTime = Time("10ms")
    """How long each incast keeps its link busy."""
    effort: Annotated[Count, Field(le=MOST_EFFORT)] = 60
    """The settings to try."""
    config_db: InputFile | None = None
    """A switch's own ``config_db.json``, whose ports the SONiC configuration is for."""


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Shown):
    """The settings that ``tune`` picked, and the evidence for them."""

    summary: TuningSummary
    scenario: Scenario
    """The scenario with the pick in place."""

    _inputs: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        return tuning_text(self.summary)

    def write(self, folder: str | Path) -> None:
        """Write ``tuning.json``, and ``sonic-TIER.json`` for each tier if there is a pick, as ``--out`` does."""
        configs = {f"sonic-{tier}.json": config for tier, config in self.summary["sonic_by_tier"].items()}
        contents = {
            Path(folder, name): held for name, held in {SUMMARY_FILE: self.summary, **configs}.items()
        }
        write_files(contents, [*self.scenario.files(), *self._inputs])


def tune(
    scenario: Scenario | None = None,
    *,
    speed: str | None = None,
    delay: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Tuning:
    """Search ECN thresholds and NIC settings for a scenario, or for incasts at a ``speed`` and a link ``delay``.

    ``options`` takes the keys of ``TuneOptions``.
    """
    wanted, report = TuneOptions(**options), progress or no_progress
    if scenario is not None and (speed or delay):
        raise ScenarioError(
            "a scenario has its own speed and delay. Leave these out, or change them with --set."
        )
    scenario = scenario or one_switch(speed, delay)
    with scenario.locating():
        bench = Bench(scenario, wanted.fan_in, wanted.duration)
        own = matched(read_ports(wanted.config_db), bench.intact) if wanted.config_db else None
        goal = Goal(wanted.allowance, wanted.queue, wanted.throughput)
        search = Search(
            bench.targets, bench.guards, goal, lambda done: report(SEARCH_SHARE * done), bench.present_knobs()
        )
        pick = search.run(wanted.effort, generator(scenario.seed, "tune"))
        confirmation = _confirmation(search, pick)
    tried = len(search.tried.keys() - {None})
    _check_goal(goal, [row for row in confirmation if row["target"]], tried)
    tuned, settings, notes = named(bench, pick, own)
    summary: TuningSummary = {
        "name": scenario.name,
        "changed": pick is not None,
        "tried": tried,
        **settings,
        "confirmation": confirmation,
        "map": _map(search, pick, bench, report),
        "stability": _stability(bench, pick, wanted.fan_in),
        **noted(
            Notes(
                [CHECKED_ON, HOLDS, *bench.assumptions],
                _warnings(bench, search, pick, confirmation, wanted.fan_in),
            ),
            notes,
        ),
    }
    return Tuning(summary, tuned, (wanted.config_db,) if wanted.config_db else ())


def one_switch(speed: str | None = None, delay: str | None = None) -> Scenario:
    """What is tuned without a scenario: RoCE through one switch."""
    fabric = {"kind": "leaf-spine", "leaves": 1, "spines": 1, "hosts_per_leaf": 2}
    keys: dict[str, Any] = {"fabric": {**fabric, "speed": speed or "400Gbps", "delay": delay or "1us"}}
    return Scenario(**keys, transport="roce")  # type: ignore[arg-type]


def _confirmation(search: Search, pick: Knobs | None) -> list[Confirmed]:
    return [
        {
            "trial": trial.name,
            "variant": trial.variant,
            "target": trial in search.targets,
            "seeds": len(seeds),
            "before": trial.outcome(None, "packet", seeds)._asdict(),
            "after": trial.outcome(pick, "packet", seeds)._asdict(),
        }
        for trial in search.trials
        for seeds in [search.shortfall(trial, pick)[1] if pick else CONFIRMING_SEEDS]
    ]


def _check_goal(goal: Goal, rows: list[Confirmed], tried: int) -> None:
    nothing = f"none of the {tried} settings tried meets this goal and holds on every trial. The best"
    longest = max(rows, key=lambda row: row["after"]["queue_bytes"])
    if goal.queue and (queue := longest["after"]["queue_bytes"]) > goal.queue:
        raise ScenarioError(
            f"{nothing} has a queue of {format_size(queue)} on {longest['trial']}, "
            f"{format_size(queue - goal.queue)} over. Ask for that, or raise the allowance or the effort.",
            "queue",
        )
    slowest = min(rows, key=lambda row: row["after"]["throughput"])
    if goal.throughput and (throughput := slowest["after"]["throughput"]) < goal.throughput:
        raise ScenarioError(
            f"{nothing} reaches {throughput:.1%} on {slowest['trial']}, {100 * (goal.throughput - throughput):.1f} "
            "points short. Ask for that, or raise the effort.",
            "throughput",
        )


def _map(search: Search, pick: Knobs | None, bench: Bench, report: Progress) -> list[Row]:
    """The targets in the ode engine, for every Kmin and Kmax, with the pick's other settings or the present."""
    centre = (pick or bench.present_knobs()._replace(sets_nic=False))._replace(sets_switches=True)
    grid = [
        centre._replace(kmin=low, kmax=high) for low in AT_SWITCHES["kmin"] for high in AT_SWITCHES["kmax"]
    ]
    grid = [knobs for knobs in grid if knobs.is_in_range(bench.nic)]
    cells = []
    for place, knobs in enumerate(grid):
        outcomes = [trial.outcome(knobs, "ode") for trial in search.targets]
        faults = {
            fault
            for trial, outcome in zip(search.targets, outcomes, strict=True)
            for fault in trial.faults(outcome, trial.outcome(None, "ode"), search.goal.allowance)
        }
        throughput, queue, paused, _ = np.array(outcomes).T
        faults |= {"queue"} if queue.max() > (search.goal.queue or np.inf) else set()
        faults |= {"throughput"} if throughput.min() < (search.goal.throughput or 0) else set()
        cells.append(
            {
                "kmin_bytes": knobs.thresholds(bench.nic)[0],
                "kmax_over_kmin": knobs.kmax,
                "pick": knobs == pick,
                "throughput": float(throughput.min()),
                "queue_bytes": float(queue.max()),
                "paused": float(paused.max()),
                "faults": sorted(faults),
            }
        )
        report(SEARCH_SHARE + (1 - SEARCH_SHARE) * place / len(grid))
    return cells


def _stability(bench: Bench, pick: Knobs | None, fan_ins: Sequence[int]) -> list[Row]:
    kmin, kmax, pmax = bench.present_thresholds()
    if pick and pick.sets_switches:
        (kmin, kmax), pmax = pick.thresholds(bench.nic), pick.pmax
    control, transport = bench.published, bench.transport
    if pick and isinstance(tuned := pick.control(bench.control, bench.nic), PublishedDcqcn):
        control = tuned
    packet = transport.payload + transport.header
    delay = control.feedback_delay or 4 * bench.delay + 2 * packet / bench.nic
    rows = []
    for count in sorted({*FAN_INS, *fan_ins}):
        link = Bottleneck(bench.nic, count, packet, kmin, kmax, pmax)
        point = fixed_point(control, link)
        rows.append(
            {
                **{"fan_in": count, "feedback_delay_s": float(delay), "chance": point.chance},
                **{"queue_bytes": point.queue, "phase_margin_deg": phase_margin(control, link, delay)},
            }
        )
    return rows


def _nearest_miss(search: Search) -> str:
    if search.nearest is None:
        return ""
    misses = [
        f"{fault} on {trial.name} ({trial.variant})"
        + f" by {100 * excess:.2g} points more than --allowance lets it" * (fault == "throughput")
        for trial in search.trials
        for lost in [{"throughput": search.shortfall(trial, search.nearest)[0]}]
        for fault, excess in (search.faults(trial, search.nearest, CONFIRMING_SEEDS) | lost).items()
        if excess
    ]
    return f" The nearest worsens {', '.join(misses)}."


def _warnings(
    bench: Bench, search: Search, pick: Knobs | None, confirmation: list[Confirmed], fan_ins: Sequence[int]
) -> list[Note]:
    found = []
    if not any(
        row["before"]["queue_bytes"] > bench.present_thresholds()[0] / 2
        for row in confirmation
        if row["target"]
    ):
        found.append(
            Note(
                "hardly-queues",
                "What was tuned for hardly queues, so it says little about the settings. Add --fan-in 2-64.",
            )
        )
    if pick is None:
        text = "No setting was better and held on every trial, so keep the present ones, or raise the effort."
        found.append(Note("no-better-setting", text + _nearest_miss(search)))
    if pausing := [f"{row['trial']} ({row['variant']})" for row in confirmation if row["after"]["paused"]]:
        where = ", ".join(pausing) if len(pausing) <= MOST_NAMED else f"{len(pausing)} of the trials"
        found.append(
            Note(
                "pauses-remain",
                f"Pauses remain on {where}."
                " Raise the effort or the allowance, or give the switches more buffer.",
            )
        )
    if (
        not CHECKED_GBPS[0] <= bench.nic / GBPS <= CHECKED_GBPS[1]
        or bench.delay > CHECKED_DELAY
        or max(fan_ins, default=0) > FAN_INS[-1]
    ):
        found.append(
            Note(
                "not-validated",
                "This speed, delay or fan-in is outside the range over which the models were checked."
                " Try the pick on a few ports first.",
            )
        )
    return found
