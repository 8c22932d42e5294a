"""A folded workload in more detail: stream by stream for ``ode`` and ``packet``, and step by step for exports."""

from dataclasses import replace

import numpy as np

from flowmodel.arrays import BoolArray, IntArray, group, joined, spans
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.servers.pxn import relays
from flowmodel.limits import require_memory
from flowmodel.notes import Note
from flowmodel.seeds import mix
from flowmodel.workload.graph import AllPairs, Streams, Workload
from flowmodel.workload.plan import BYTES_PER_TASK

STAND_IN = Note(
    "ring-stands-in",
    "Switches with queues only forward, so a ring with the same loads stands in for in-network.",
    about="method",
)


def streams_among(fabric: Fabric, pairs: AllPairs, senders: IntArray, receivers: IntArray) -> Streams:
    """A group's streams between the members at these places."""
    src, dst = pairs.members[senders], pairs.members[receivers]
    task, share, none = (np.full(src.size, value) for value in (pairs.task, float(pairs.share), -1))
    via = relays(fabric.servers, pairs.members[None], src, dst) if pairs.pxn and fabric.servers else none
    return Streams(task, src, dst, share, mix(pairs.salt, src, dst), none, via)


def every_pair(fabric: Fabric, groups: list[AllPairs], most: float = np.inf) -> list[Streams]:
    """The streams of each group. Of more than ``most`` in all, that many are drawn at random."""
    count, found = sum(pairs.members.size**2 for pairs in groups), []
    require_memory(min(count, most) * BYTES_PER_TASK, f"an all-to-all of {count:,} pairs")
    for pairs in groups:
        n = pairs.members.size
        cells = (
            np.arange(n * n)
            if count <= most
            else np.unique(
                mix(pairs.salt, np.arange(int(n * n * most / count) + 2)) % np.uint64(n * n)
            ).astype(int)
        )
        found.append(streams_among(fabric, pairs, *np.divmod(cells[cells % (n + 1) > 0], n)))
    return found


def stream_counts(workload: Workload) -> IntArray:
    """How many streams each task has, without listing any."""
    counts = np.bincount(workload.streams.task, minlength=workload.n_tasks)
    for pairs in workload.all_pairs:
        counts[pairs.task] += pairs.members.size * (pairs.members.size - 1)
    return np.where(workload.paths_from < 0, counts, counts[workload.paths_from]) * ~workload.background


def packets_needed(workload: Workload) -> float:
    """About how many data packets the streams are, without listing any."""
    tasks = np.flatnonzero(workload.copies * workload.size > 0)
    payload = workload.by_transport(tasks, lambda transport: transport.payload)
    message = np.where(workload.paths_from < 0, workload.message, workload.size)[tasks]
    return float((workload.size * workload.copies)[tasks] @ (np.ceil(message / payload) / message))


def copied_by_switches(workload: Workload) -> BoolArray:
    """The tasks that count on switches to multicast, and for which no plain streams can stand in."""
    copied = np.zeros(workload.n_tasks, bool)
    copied[workload.streams.task[workload.streams.tree >= 0]] = True
    copied[workload.stand_ins.task] = False
    return np.where(workload.paths_from < 0, copied, copied[workload.paths_from])


def check_countable(workload: Workload) -> None:
    """Refuse to follow every message of a workload that has only samples of them."""
    if (workload.paths_from >= 0).any():
        raise ScenarioError(
            "a service sends too many messages to follow one by one. Leave out 'engine', or run one of its "
            "exchanges as a 'moe' or an 'all-reduce' item.",
            "workload",
        )


def listed(
    workload: Workload, fabric: Fabric, selected: BoolArray | None = None, most_pairs: float = np.inf
) -> Workload:
    """The workload in which each wanted task lists plain streams of its own, and no other task has any."""
    selected = ~workload.background if selected is None else selected & ~workload.background
    if (copied_by_switches(workload) & selected).any():
        message = "switches with queues only forward. Use the flow engine, or 'multicast: server'."
        raise ScenarioError(message, "engine")
    source = np.where(workload.paths_from < 0, np.arange(workload.n_tasks), workload.paths_from)
    needed, in_switches = np.zeros((2, workload.n_tasks), bool)
    needed[source[selected]] = True
    in_switches[workload.streams.task[workload.streams.tree >= 0]] = True
    streams = joined(
        workload.streams.take((needed & ~in_switches)[workload.streams.task]),
        workload.stand_ins.take((needed & in_switches)[workload.stand_ins.task]),
        *every_pair(fabric, [pairs for pairs in workload.all_pairs if needed[pairs.task]], most_pairs),
    )
    starts, order = group(streams.task, workload.n_tasks)
    counts = np.diff(starts)[source] * selected
    require_memory(int(counts.sum()) * BYTES_PER_TASK, f"a list of {counts.sum():,} streams")
    own = streams.take(order[spans(starts[source], counts)])
    times = np.divide(
        workload.size, workload.size[source], out=np.ones(source.size), where=workload.paths_from >= 0
    )
    return replace(
        workload,
        streams=own._replace(task=np.arange(workload.n_tasks).repeat(counts)),
        all_pairs=(),
        paths_from=np.full(workload.n_tasks, -1),
        weight=workload.weight[source],
        message=workload.message[source],
        steps=workload.steps[source] * times,
        assumptions=(*workload.assumptions, *[STAND_IN] * bool((needed & in_switches).any())),
    )


def unfolded(workload: Workload, fabric: Fabric) -> Workload:
    """The workload with a flow for every message, which waits as in ``ode`` and ``packet``.

    A folded task keeps its number as the gate at which its steps begin. Its flows and other gates follow the
    workload's own tasks. A stream that carries several channels' worth becomes as many.
    """
    folded = (workload.copies > 0) & ~workload.is_flow
    if not folded.any():
        return workload
    check_countable(workload)
    tasks, rounds, width = np.flatnonzero(folded), workload.rounds, fabric.n_endpoints
    total = float(stream_counts(workload)[tasks] @ rounds[tasks])
    require_memory(2 * total * BYTES_PER_TASK, f"a workload of {total:,.0f} flows and steps")
    plain = listed(workload, fabric, folded)
    streams = plain.streams
    copies = np.maximum(np.rint(streams.share * plain.weight[streams.task]), 1).astype(int)
    streams = streams._replace(share=streams.share / copies).take(np.arange(copies.size).repeat(copies))
    counts = rounds[streams.task]
    step, sent = spans(0 * counts, counts), streams.take(np.arange(counts.size).repeat(counts))
    first, last = step == 0, step + 1 == rounds[sent.task]

    # A gate for each rank and round that has something to wait for, and one at the end of each task.
    turn = (np.cumsum(rounds) - rounds)[sent.task] + step
    done = np.concatenate([(turn * width + end)[~last] for end in (sent.src, sent.dst)])
    keys, example, which = np.unique(done, return_index=True, return_inverse=True)
    owners = [sent.task, np.tile(sent.task[~last], 2)[example], tasks]
    bounds = workload.n_tasks + np.cumsum([0, *(owner.size for owner in owners)])
    flows, gates, ends = map(np.arange, bounds[:-1], bounds[1:])
    end_of = np.arange(workload.n_tasks)
    end_of[tasks] = ends
    edges = [
        (end_of[workload.before], workload.after),
        (sent.task[first], flows[first]),
        (np.tile(flows[~last], 2), gates[which]),
        (gates[np.searchsorted(keys, ((turn - 1) * width + sent.src)[~first])], flows[~first]),
        (flows[last], end_of[sent.task[last]]),
        (gates, end_of[owners[1]]),
    ]

    origin = np.concatenate([np.arange(workload.n_tasks), *owners])
    columns = workload.task_columns(origin)
    changed = folded[origin]
    for name, value in {
        "size": 0,
        "message": 0,
        "duration": 0,
        "steps": 1,
        "weight": 1,
        "paths_from": -1,
    }.items():
        columns[name][changed] = value
    columns["size"][flows] = columns["message"][flows] = (workload.size / rounds)[sent.task] * sent.share
    columns["duration"][flows] = (workload.duration / rounds)[sent.task]
    columns["src"][flows], columns["dst"][flows] = sent.src, sent.dst
    columns["before"], columns["after"] = map(np.concatenate, zip(*edges, strict=True))
    kept = workload.streams.take(~folded[workload.streams.task])
    return replace(
        plain,
        **columns,
        streams=joined(kept, sent._replace(task=flows, share=np.ones(flows.size))),
        operations=tuple(replace(op, report=None, goodput=None) for op in workload.operations),
    )
