"""What the summary says of queues, pauses and drops."""

from typing import TypedDict

import numpy as np

from flowmodel.engines.interface import LinkTotals, QueueCost
from flowmodel.mechanisms.link.voq.steady import ingress_peak
from flowmodel.results.run import Run
from flowmodel.results.text import Row, TextTable
from flowmodel.transport.transport import Transport
from flowmodel.units import format_size, format_time
from flowmodel.wording import count
from flowmodel.workload.graph import Findings

MOST_PORTS = 8
WORTH_LEADING = 0.01
"""The least share of the makespan for which the cost of queues is given as a reason for it."""


class QueueFigures(TypedDict, total=False):
    """The summary's ``queues``. The first six keys come from ``auto``, and the rest from any run with queues."""

    method: str
    added_s: float
    """To the makespan under max-min."""
    noise: float
    """The part of the makespan that may be chance."""
    engine: str
    where: str
    """The link that held back the transfers that lost most."""
    sampled_streams: int
    peak_queue_bytes: float
    paused_links: int
    longest_paused_s: float
    marks: int
    drops: int


def queue_findings(run: Run) -> list[Findings]:
    """What queues cost and how that was found, and then the queues themselves."""
    cost, totals = run.timeline.queue_cost, run.timeline.totals
    parts = [_cost(run, cost)] if cost else []
    parts += [_totals(run, totals, run.is_sampled)] if totals and run.fabric.n_links else []
    figures = {key: value for part, _ in parts for key, value in part.items()}
    lines = [line for _, line in parts]
    added = parts[0][0].get("added_s", np.inf) if cost else 0.0  # unknown where queues were not modelled
    is_reason = abs(added) >= WORTH_LEADING * run.makespan > 0
    return [Findings({"queues": figures}, lines, reasons=lines[:1] if is_reason else ())] if parts else []


def ingress_findings(run: Run, transport: Transport) -> Findings | None:
    """The buffer that a scheduled fabric took, or an estimate of it unless the run was integrated whole."""
    if (held := run.timeline.buffer_peak) is not None:
        held = held * np.isin(np.arange(held.size), run.fabric.head[run.fabric.tail < run.fabric.n_endpoints])
        held[: run.fabric.n_endpoints] = held[run.fabric.network.n_nodes :] = 0
        peak, ending = (int(held.argmax()), float(round(held.max()))), "held up to {} that waited for credit"
    elif estimate := ingress_peak(run.fabric, run.workload, transport, run.start, run.finish):
        peak, ending = estimate, "holds up to {} that waits for credit, if no sender is paused"
    else:
        return None
    name, size = run.fabric.nodes.name(peak[0]), peak[1]
    line = f"Ingress buffer: {name} {ending.format(format_size(size))}."
    return Findings({"ingress_buffer_bytes": size, "ingress_buffer_switch": name}, [line] if size else [])


def queued_ports(run: Run) -> list[Row]:
    """The links with the longest queues, and those that were paused for longest. A sample has only its own."""
    if (totals := run.timeline.totals) is None:
        return []
    longest, paused = (
        np.argsort(-each, kind="stable")[: min(np.count_nonzero(each > 0), most)]
        for each, most in zip(_at_ports(run, totals), (MOST_PORTS, MOST_PORTS // 2), strict=False)
    )
    return [
        {
            "link": run.fabric.link_name(link),
            **{key: float(each[link]) for key, each in totals._asdict().items()},
        }
        for link in dict.fromkeys([*longest[: MOST_PORTS - paused.size], *paused])
    ]


def ports_table(ports: list[Row], is_sample: bool) -> TextTable:
    rows = [
        (
            *(port["link"], format_size(port["peak_queue_bytes"])),
            *(f"{port['marks']:,.0f}", f"{port['drops']:,.0f}", format_time(port["paused_s"])),
        )
        for port in ports
    ]
    return TextTable(
        ("Port" + " in the sample" * is_sample, "peak queue", "marks", "drops", "paused for"), rows
    )


def _cost(run: Run, cost: QueueCost) -> tuple[QueueFigures, str]:
    figures = QueueFigures(method=cost.method)
    if cost.method == "not modelled":
        return figures, f"Queues were not modelled, because {cost.detail}."
    if cost.makespan is None:
        return figures | {"added_s": 0.0}, f"Queues add nothing: they were not needed, because {cost.detail}."
    added = run.makespan - cost.makespan
    figures |= {"added_s": added, "noise": run.noise, "engine": cost.detail}
    change = f"add {format_time(added)} to" if added >= 0 else f"take {format_time(-added)} off"
    line = f"{_causes(run)} {change} the {format_time(cost.makespan)} of max-min rates"
    on_path = run.critical_path[run.queueing[run.critical_path] > 0]
    if added > 0 and on_path.size:
        column = np.bincount(run.limiters(on_path), run.queueing[on_path]).argmax()
        if (links := np.flatnonzero(run.routes.column == column)).size:
            figures["where"] = run.fabric.link_name(links[0])
            line += f", most of it to traffic over {figures['where']}"
    if not cost.streams:
        return figures, f"{line} (integrated whole, by the {cost.detail} engine)."
    return figures | {"sampled_streams": cost.streams}, f"{line} (sampled, from {cost.streams:,} streams)."


def _causes(run: Run) -> str:
    assert run.timeline.totals
    controls = (run.workload.classes[tc].transport.congestion for tc in run.workload.classes_in_use)
    names = [*dict.fromkeys(control.title for control in controls if control.kind != "none")]
    waits = "waits for credit" if _has_credits(run) else "pauses"
    others = waits if (run.timeline.totals.paused_s > 0).any() else "queues"
    return f"{', '.join(names)} and {others}" if names else others.capitalize()


def _has_credits(run: Run) -> bool:
    return any(note.code == "lane-credits" for note in run.timeline.assumptions)


def _at_ports(run: Run, totals: LinkTotals) -> LinkTotals:
    """With 0 for the links that a sample left out. A backlog for a NIC or a scale-up link really waits in a GPU."""
    fabric, known = run.fabric, LinkTotals(*(np.where(np.isnan(each), 0, each) for each in totals))
    is_port = fabric.scale_out & (fabric.tail >= fabric.n_endpoints)
    return known._replace(peak_queue_bytes=known.peak_queue_bytes * is_port)


def _totals(run: Run, totals: LinkTotals, is_sample: bool) -> tuple[QueueFigures, str]:
    longest, paused, marks, drops = _at_ports(run, totals)
    name = run.fabric.link_name
    figures = QueueFigures(
        peak_queue_bytes=float(longest.max()),
        paused_links=int((paused > 0).sum()),
        longest_paused_s=float(paused.max()),
        marks=round(marks.sum()),
        drops=round(drops.sum()),
    )
    within = " in the sample" * is_sample
    queue = (
        f"The longest queue{within} was {format_size(longest.max())}, for {name(int(longest.argmax()))}."
        if longest.any()
        else f"No queue formed{within}."
    )
    cause = "A lack of credit" if _has_credits(run) else "PFC"
    pauses = (
        f"{cause} paused {count(figures['paused_links'], 'link')}, {name(int(paused.argmax()))} for longest "
        f"({format_time(paused.max())})."
        if paused.any()
        else "Nothing was paused."
    )
    return figures, f"{queue} {pauses}"
