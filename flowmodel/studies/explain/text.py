"""An explanation as data, and as text."""

from typing import Final, NotRequired, TypedDict

from flowmodel.notes import Noted
from flowmodel.results.queues import QueueFigures, ports_table
from flowmodel.results.ranges.time_range import MAKESPAN
from flowmodel.results.text import Row, aligned, dollars, paragraphs
from flowmodel.studies.explain.measure import WORDS
from flowmodel.studies.variants import Part, part_name
from flowmodel.units import format_time
from flowmodel.wording import count, listed

MOST_STEPS = 12
MOST_CABLES_NAMED, MOST_PARTS_NAMED = 2, 4
CAUSES: Final = ("queues", "hash_collisions", "latency", "other_jobs")
CONTROLS: Final = {"factory": "factory settings (connectx, sonic)", "pfc_alone": "PFC alone"}


class Step(TypedDict):
    """The consecutive tasks of one operation on the critical path."""

    operation: str
    start_s: float
    finish_s: float
    tasks: int
    limit: str
    longest_flow: str | None


class Losses(TypedDict):
    """The seconds that would be gained without each cause."""

    tiers: dict[str, float]
    queues: float
    hash_collisions: float
    latency: float
    other_jobs: float


class Slowdown(TypedDict):
    time_s: float
    alone_s: float
    slowdown: float
    slowed_by: dict[str, float]


class PartSet(TypedDict):
    count: int
    tiers: dict[str, int]
    resources: list[str]
    cables: list[Part]


class NextLimit(PartSet):
    same: bool


class Purchase(TypedDict):
    part: str
    quantity: int
    usd: float | None


class Upgrade(PartSet):
    makespan_s: float
    saved_s: float
    price_s: NotRequired[float]
    next_limit: NotRequired[NextLimit | None]
    times_s: NotRequired[dict[str, float]]
    """For a service, in place of the two before it."""
    usd: NotRequired[float]
    parts: NotRequired[list[Purchase]]
    replaces: NotRequired[bool]
    """Whether its cables are faulty, and are replaced by ones of the same rate."""
    includes: NotRequired[int | None]
    """The place, from 0, of a cheaper upgrade whose cables are among its own."""


class OtherControl(TypedDict):
    """The run under other congestion settings: its times, or why it has none."""

    times_s: dict[str, float] | None
    fault: str | None


class Explanation(Noted):
    name: str
    seed: int
    routing: str
    makespan_s: float
    limit: str
    critical_path_s: dict[str, float]
    engine: str
    max_min_makespan_s: float
    queues: QueueFigures
    queue_findings: list[str]
    ports: list[Row]
    critical_path: list[Step]
    metric: str
    times_s: dict[str, float]
    findings: list[str]
    lost_s: Losses
    lost_per_token_s: NotRequired[Losses]
    controls: dict[str, OtherControl]
    jobs: dict[str, Slowdown]
    factor: float
    upgrades: list[Upgrade]


def explanation_text(found: Explanation) -> str:
    head = [found["name"]] if found["name"] else []
    if found["metric"] != MAKESPAN:
        return paragraphs(
            "",
            [*head, *found["findings"]],
            _ports(found),
            _lost(found),
            _controls(found),
            _jobs(found),
            _upgrades(found),
        )
    head += [
        f"Makespan {format_time(found['makespan_s'])}, with {found['routing']} routing.",
        found["limit"],
    ]
    queues = found["queue_findings"] + _ports(found)
    return paragraphs(
        "", head, _path(found), queues, _lost(found), _controls(found), _jobs(found), _upgrades(found)
    )


def _ports(found: Explanation) -> list[str]:
    is_sample = "sampled_streams" in found["queues"]
    return aligned(*ports_table(found["ports"], is_sample)) if found["ports"] else []


def _gain(found: Explanation, seconds: float, key: str) -> tuple[str, str]:
    return format_time(seconds), f"{seconds / found['times_s'][key]:.0%}"


def _path(found: Explanation) -> list[str]:
    steps = found["critical_path"]
    longest = sorted(steps, key=lambda step: step["start_s"] - step["finish_s"])[:MOST_STEPS]
    rows = [
        (
            *(step["operation"], step["limit"], step["longest_flow"] or ""),
            *(format_time(step["start_s"]), format_time(step["finish_s"] - step["start_s"])),
        )
        for step in sorted(longest, key=lambda step: step["start_s"])
    ]
    more = [f"... and {len(steps) - len(rows):,} shorter steps; --json has them all."] * (
        len(steps) > len(rows)
    )
    return aligned(("Critical path", "held by", "flow", "from", "for"), rows, left=3) + more if rows else []


def _lost(found: Explanation) -> list[str]:
    losses = [found["lost_s"], *([found["lost_per_token_s"]] if "lost_per_token_s" in found else [])]
    columns = {
        key: lost["tiers"] | {name.replace("_", " "): lost[name] for name in CAUSES}
        for key, lost in zip(found["times_s"], losses, strict=False)
    }
    first = columns[found["metric"]]
    rows = [
        (name, *(cell for key, lost in columns.items() for cell in _gain(found, lost[name], key)))
        for name in sorted(first, key=lambda name: -first[name])
        if found["makespan_s"] and (name != "queues" or "marks" in found["queues"])
    ]
    return [
        *aligned(("Time lost to", *(cell for key in columns for cell in (WORDS.get(key, ""), ""))), rows),
        "Each is the gain from removing that cause alone, so they need not add up.",
        *["The gains of tiers and of latency are those under max-min rates."] * ("marks" in found["queues"]),
    ]


def _controls(found: Explanation) -> list[str]:
    now, others = found["times_s"], found["controls"]
    times = {"this scenario's settings": now} | {
        CONTROLS[name]: other["times_s"] for name, other in others.items() if other["times_s"]
    }
    rows = [
        (name, *(cell for key in now for cell in (format_time(each[key]), f"{each[key] / now[key]:.2f}x")))
        for name, each in times.items()
        if others and all(now.values())
    ]
    header = ("RoCE under", *(cell for key in now for cell in (WORDS.get(key, "makespan"), "")))
    faults = [f"Under {CONTROLS[name]}: {other['fault']}" for name, other in others.items() if other["fault"]]
    return aligned(header, rows) + faults if rows else []


def _jobs(found: Explanation) -> list[str]:
    rows = [
        (
            name,
            ", ".join(f"{other} ({format_time(lost)})" for other, lost in list(job["slowed_by"].items())[:3])
            or "no single job",
            *(format_time(job["time_s"]), format_time(job["alone_s"]), f"{job['slowdown']:.2f}x"),
        )
        for name, job in found["jobs"].items()
    ]
    return aligned(("Job", "slowed by", "takes", "alone", "slowdown"), rows, left=2) if rows else []


def _upgrades(found: Explanation) -> list[str]:
    if not found["upgrades"]:
        what = "the run" if found["metric"] == MAKESPAN else "these times"
        return [f"No set of links that can be bought {found['factor']:g} times as fast shortened {what}."]
    lines = [f"Worth making {found['factor']:g} times as fast, the cheapest first; each was run again:"]
    for rank, upgrade in enumerate(found["upgrades"], 1):
        bought = [f"{each['quantity']:,} {each['part']}" for each in upgrade["parts"]]
        lines.append(f"{rank}. {_offer(upgrade, found['upgrades'])}")
        lines.append(
            f"   costs {dollars(upgrade['usd'])}, for {listed(bought, MOST_PARTS_NAMED) or 'no new part'};"
        )
        if found["metric"] != MAKESPAN:
            lines += [
                f"   takes {WORDS[key]} from {format_time(found['times_s'][key])} to {format_time(after)}."
                for key, after in upgrade["times_s"].items()
            ]
            continue
        saved, part = _gain(found, upgrade["saved_s"], MAKESPAN)
        behind = upgrade["next_limit"]
        limit = "no link" if behind is None else "the same again" if behind["same"] else _parts(behind)
        lines.append(
            f"   saves {saved} ({part}), to {format_time(upgrade['makespan_s'])}. Next limit: {limit}."
        )
    return lines


def _offer(upgrade: Upgrade, upgrades: list[Upgrade]) -> str:
    """Its cables, without naming again those of a cheaper upgrade."""
    if (inside := upgrade["includes"]) is None:
        return "Replace " * upgrade["replaces"] + _parts(upgrade)
    old = {part_name(cable) for cable in upgrades[inside]["cables"]}
    more = [name for name in map(part_name, upgrade["cables"]) if name not in old]
    return f"Those of {inside + 1}, and {count(len(more), 'more cable')} ({listed(more, MOST_CABLES_NAMED)})"


def _parts(parts: PartSet) -> str:
    words = [f"the {name}" for name in parts["resources"]]
    if n := parts["count"]:
        tiers = " and ".join(f"{number:,} {tier}" for tier, number in parts["tiers"].items())
        named = [part_name(cable) for cable in parts["cables"][:MOST_CABLES_NAMED]]
        words.append(f"{tiers} cable{'s' * (n > 1)} ({', '.join(named + ['...'] * (n > len(named)))})")
    return " and ".join(words)
