"""What ``pfc`` found, as data and as text."""

from collections.abc import Iterable, Sequence
from typing import Literal, NotRequired, TypedDict

from flowmodel.notes import Noted
from flowmodel.results.text import Row, aligned, paragraphs, shortened
from flowmodel.units import GBPS, format_rate, format_size, format_time
from flowmodel.wording import count

SHOWN = 3
"""The most cycles, trees, turns and detours that the text shows."""
MOST_ROWS = 12
PREVENTIONS = {
    "lanes": "a packet takes the next virtual lane wherever its route could close a cycle",
    "scheduling": "a scheduled fabric holds packets at the ingress, and pauses only hosts",
}


class Fix(TypedDict):
    """Two ways to break a cycle: more priorities at some turns, or other paths for some flows."""

    turns: list[list[str]]
    turns_in_all: int
    priorities: int | None
    reroute: list[Row] | None


_InClass = TypedDict("_InClass", {"class": str}, total=False)


class Cycle(_InClass):
    switches: list[str]
    links: list[str]
    links_involved: int
    flows: list[Row]
    fix: Fix
    from_s: NotRequired[float]


class PauseTree(TypedDict):
    root: str
    depth: int
    hosts_paused: int
    links: list[Row]
    victims_in_all: int
    victims: list[Row]


class Deadlock(TypedDict):
    routes: str
    deadlock_cycles: list[Cycle]
    deadlock_cycles_in_all: int
    caused_by_failures: bool
    prevented_by: Literal["lanes", "scheduling"] | None
    """What rules out a deadlock on any routes."""


class PfcSummary(Deadlock, Noted):
    name: str
    priorities: int
    headroom: list[Row]
    buffers: list[Row]
    ecn: list[Row]
    credits: list[Row]
    pause_trees: list[PauseTree] | None


def pfc_text(summary: PfcSummary) -> str:
    parts = [_headroom(summary), _buffers(summary), _ecn(summary["ecn"])] if summary["priorities"] else []
    return paragraphs(
        summary["name"], *parts, _credits(summary["credits"]), _cycles(summary), _trees(summary)
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> list[str]:
    return shortened(aligned(header, rows, left), 1 + MOST_ROWS)


def _headroom(summary: PfcSummary) -> list[str]:
    rows = [
        (
            *(row["tier"], row["cables"], f"{row['ports']:,}", format_rate(row["gbps"] * GBPS)),
            *(
                f"{row['cable_m']:,.0f} m",
                format_size(row["in_flight_bytes"]),
                f"{row['headroom_bytes']:,} B",
            ),
        )
        for row in summary["headroom"]
    ]
    header = ["Switch", "cable", "ports", "speed", "length", "in flight", "headroom"]
    return ["Headroom per port and lossless priority", *_table(header, rows, 2)]


def _buffers(summary: PfcSummary) -> list[str]:
    rows = [
        (
            *(row["tier"], f"{row['switches']:,}"),
            *(format_size(row[f"{key}_bytes"]) for key in ("buffer", "set_aside", "left")),
            *(f"{row['longest_cable_m']:,.0f} m", row["most_priorities"]),
        )
        for row in sorted(summary["buffers"], key=lambda row: row["left_bytes"])
    ]
    header = ["Switch", "count", "buffer", "set aside", "left", "longest cable", "most priorities"]
    return [
        f"Buffers with {count(summary['priorities'], 'lossless priority')}",
        *_table(header, rows),
    ]


def _credits(rows: list[Row]) -> list[str]:
    cells = [
        (
            *(row["tier"], row["cables"], f"{row['ports']:,}", format_rate(row["gbps"] * GBPS)),
            *(f"{row['cable_m']:,.0f} m", format_size(row["credit_bytes"]), format_size(row["needed_bytes"])),
            *(f"{row['longest_cable_m']:,.0f} m", format_rate(row["lane_gbps"] * GBPS)),
        )
        for row in rows
    ]
    header = [
        "Switch",
        "cable",
        "ports",
        "speed",
        "length",
        "credits",
        "needed",
        "longest cable",
        "lane's rate",
    ]
    title = "Credits per port and lane. They take the place of PFC, and need no headroom."
    return [title, *_table(header, cells, 2)] if rows else []


def _ecn(rows: list[Row]) -> list[str]:
    if not rows:
        return ["Nothing marks, so PFC alone holds senders back."]

    def verdict(row: Row) -> str:
        if not row["ecn_first"]:
            return "no"
        return "yes" if row["ecn_first_all_busy"] else "unless many ports fill"

    cells = [
        (
            *(row["tier"], format_rate(row["gbps"] * GBPS)),
            *(
                format_size(row[key])
                for key in ("kmin_bytes", "kmax_bytes", "pause_bytes", "pause_bytes_all_busy")
            ),
            verdict(row),
        )
        for row in rows
    ]
    header = ["Switch", "speed", "kmin", "kmax", "lone port pauses", "all ports pause", "ECN first"]
    return ["Marking against pausing", *_table(header, cells)]


def _flow(flow: Row) -> str:
    name = f"flow {flow['id']} " if "id" in flow else "ACKs " if flow.get("acks") else ""
    return f"{name}{flow['src']} to {flow['dst']}"


def _cycles(summary: PfcSummary) -> list[str]:
    if summary["prevented_by"]:
        return [f"No deadlock: {PREVENTIONS[summary['prevented_by']]}."]
    routes = "the workload's routes" if summary["routes"] == "workload" else "the routes between all pairs"
    if not (cycles := summary["deadlock_cycles_in_all"]):
        return [f"No deadlock: {routes} have no cycle of buffer dependencies."]
    lines = [f"Deadlock is possible: {routes} have {count(cycles, 'cycle')} of buffer dependencies."]
    lines += ["Without the failures there is none."] * summary["caused_by_failures"]
    for cycle in summary["deadlock_cycles"][:SHOWN]:
        tangle = cycle["links_involved"] > len(cycle["links"])
        others = f" (one of several, over {cycle['links_involved']:,} links)" * tangle
        others += f" in class {cycle['class']}" if "class" in cycle else ""
        others += f", from {format_time(cycle['from_s'])} on" * (cycle["from_s"] > 0)
        lines += ["", f"Cycle {' -> '.join([*cycle['switches'], cycle['switches'][0]])}{others}"]
        by_turn = {" -> ".join(flow["turn"]): _flow(flow) for flow in reversed(cycle["flows"])}
        lines += [f"  {line}" for line in _table(["Turn", "taken by"], reversed(by_turn.items()), 2)]
        lines += _priority_fix(cycle["fix"])
    if detours := summary["deadlock_cycles"][0]["fix"]["reroute"]:
        lines += ["", "Or forbid those turns by giving these flows a path. The new routes have no cycle."]
        rows = [(f"flow {flow['id']}", f"path: {' '.join(flow['path'])}") for flow in detours]
        lines += [f"  {line}" for line in _table(["Flow", "path"], rows, 2)[1:]]
    return lines


def _priority_fix(fix: Fix) -> list[str]:
    turns = ", ".join(" -> ".join(turn) for turn in fix["turns"][:SHOWN])
    turns += f" and {fix['turns_in_all'] - SHOWN:,} more" * (fix["turns_in_all"] > SHOWN)
    if fix["priorities"] is None:
        return [
            f"  Eight priorities were not shown to be enough for the turns {turns}. Use another routing policy."
        ]
    return [
        f"  To break it, move traffic to the next lossless priority at {turns}.",
        f"  That takes {fix['priorities']} priorities, and none of them has a cycle.",
    ]


def _trees(summary: PfcSummary) -> list[str]:
    if (trees := summary["pause_trees"]) is None:
        wanted = summary["routes"] == "workload" and not summary["deadlock_cycles"]
        return ["--pauses runs the ode engine to find pause trees and their victims."] * wanted
    lines = ["No link was paused."] * (not trees)
    for tree in trees[:SHOWN]:
        lines.append(
            f"Pause tree from {tree['root']}: {count(len(tree['links']), 'link')}, {tree['depth']} deep, "
            f"{count(tree['hosts_paused'], 'host')} paused, {count(tree['victims_in_all'], 'victim')}"
        )
        rows = [(_flow(flow), f"{flow['slowdown']:.2f}x") for flow in tree["victims"]]
        lines += [f"  {line}" for line in _table(["Victim", "time over max-min's"], rows) if rows]
    return lines + [f"--json has {len(trees) - SHOWN} more."] * (len(trees) > SHOWN)
