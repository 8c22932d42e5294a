"""Follow single packets through the fluid: each row's last byte and its ACK, and marked packets.

A probe that joins a queue leaves when the queue has been offered service for all that was ahead of it. The
links' delays are not spent on the way, but added at the end.
"""

import math

import numpy as np

from flowmodel.arrays import AnyArray, KeyArray, Record
from flowmodel.engines.common.heap import pop, push
from flowmodel.engines.common.kernels import inlined, kernel
from flowmodel.engines.ode.records import (
    ARRIVED,
    EMPTY_BYTES,
    FINISHED,
    GOLDEN,
    GONE,
    LAST_BYTE,
    NOBODY,
    NOTIFICATION,
    SENDING,
    STRANDED,
    SWITCH_ITSELF,
    UNUSED,
)
from flowmodel.engines.ode.state import Fluid

DRAWS_PER_STEP = 8
"""A hop's packets are marked in at most this many batches a step, each sending at most one notification."""


@inlined
def room_needed(n_probes: int, n_slots: int) -> int:
    """The most probes that there can be during the next step."""
    return n_probes + (DRAWS_PER_STEP + 1) * n_slots


@kernel
def follow(s: Fluid, now: float, duration: float) -> float:
    """Move the probes through a step, and list the rows that finish. Returns when a probe can next matter."""
    clock, probes, rows, hops, queues, random = s.clock[0], s.probes, s.rows, s.hops, s.queues, s.random
    live, tallies, arrivals = s.live, s.tallies, s.arrivals
    count = _mark(now, duration, probes, clock.n_probes, s.accounts, s.busy, rows, hops, queues, random)
    for number in live:
        row = rows[number]
        if row.began >= 0.0:
            _open(row, hops, queues, tallies)
        for index in range(row.first, row.first_stop if row.emptied >= 0.0 else 0):
            count = _launch(probes, count, LAST_BYTE, number, index, row.emptied, 0.0)

    kept, n_finished, soonest, place = 0, 0, np.inf, 0
    while place < count:
        probe = probes[place]
        while probe.hop >= 0:
            if probe.target <= 0.0:
                probe.queue = hops[probe.hop].queue
            queue = queues[probe.queue]
            if probe.kind == LAST_BYTE:
                _keep_place(probe, hops[probe.hop], queue)
            if not _leaves(probe, queue, now, duration):
                soonest = min(soonest, now + duration + (probe.target - queue.served) / queue.capacity)
                break
            row = rows[probe.row]
            if probe.kind == LAST_BYTE and probe.hop < row.stop:
                count = _spread(probes, count, probe, row, hops, random)
            else:
                _forward(probe, row, hops, random)
            if probe.hop == ARRIVED and probe.kind == NOTIFICATION:
                probe.time += row.round_trip
            elif probe.hop == ARRIVED and row.owed > EMPTY_BYTES:
                probe.hop, row.state, soonest = GONE, STRANDED, now
            elif probe.hop == ARRIVED:
                probe.hop, row.state = GONE, FINISHED
                push(arrivals, n_finished, probe.time + row.shift, probe.row)
                n_finished += 1
        if probe.hop != GONE:
            if probe.hop == ARRIVED:
                soonest = min(soonest, probe.time)
            if kept < place:
                probes[kept] = probe
            kept += 1
        place += 1
    for place in range(n_finished):
        time = arrivals[0].key
        s.finished[place] = number = pop(arrivals, n_finished - place)
        s.finish[number] = max(time, _close(rows[number], hops, queues, tallies)) + rows[number].latency
    clock.n_probes, clock.n_finished = kept, n_finished
    return soonest


@kernel
def _keep_place(probe: Record, hop: Record, queue: Record) -> None:
    """A last byte skips a path that its row has left, and in a virtual output queue waits only for its turns."""
    if hop.firm == 0.0 and hop.share < 2 * UNUSED and probe.target < 0.0:
        probe.target = 0.0
    elif hop.voq >= 0 and probe.target > 0.0:
        is_short = hop.ahead == queue.old_backlog
        probe.target = min(queue.old_served + max(hop.ahead, 1e-3), probe.target if is_short else np.inf)


@kernel
def _open(row: Record, hops: AnyArray, queues: AnyArray, tallies: AnyArray) -> None:
    for index in range(row.first, row.stop):
        own = np.int64(hops[index].queue)
        for tally in (tallies[own], tallies[queues.size + queues[own].link]):
            if tally.n_open == 0 and row.began >= tally.opened + tally.needed:
                tally.opened, tally.needed = row.began, 0.0
            tally.n_open, tally.opened = tally.n_open + 1, min(tally.opened, row.began)
    row.began = -1.0


@kernel
def _close(row: Record, hops: AnyArray, queues: AnyArray, tallies: AnyArray) -> float:
    """When the links of a message that has arrived can have carried it, and all that arrived before it.

    A probe reads the queue ahead of it off a straight line through the step, which misses a peak within the
    step. Where senders stop together, that peak is just what the last byte waits behind.
    """
    carried = 0.0
    for index in range(row.first, row.stop):
        own = np.int64(hops[index].queue)
        on_its_way = min(hops[index].behind, row.hold)  # while the link carried others; it is in the latency
        for tally in (tallies[own], tallies[queues.size + queues[own].link]):
            tally.n_open -= 1
            tally.needed += row.message * hops[index].firm / queues[own].capacity
            carried = max(carried, tally.opened + tally.needed - on_its_way)
    return carried


@kernel
def _launch(probes: AnyArray, count: int, kind: int, row: int, hop: int, time: float, target: float) -> int:
    probe = probes[count]
    probe.kind, probe.row, probe.hop, probe.time, probe.target = kind, row, hop, time, target
    return count + 1


@kernel
def _uniform(random: KeyArray) -> float:
    """SplitMix64."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    key = (random[0] ^ (random[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((key ^ (key >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@kernel
def _mark(
    now: float,
    duration: float,
    probes: AnyArray,
    count: int,
    accounts: AnyArray,
    busy: AnyArray,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    random: KeyArray,
) -> int:
    """Draw the marks on the whole packets that left each queue, or joined it if the switch itself notifies."""
    for number in busy:
        queue = queues[number]
        if queue.marking == 0.0 or queue.notifier == NOBODY:
            continue
        at_once, per_byte = queue.notifier == SWITCH_ITSELF, queue.pmax / max(queue.kmax - queue.kmin, 1.0)
        for index in range(queue.first, queue.stop):
            account = accounts[index]
            # Flows take turns packet by packet, so theirs do not all end at the same instant.
            after = (account.departed + account.backlog * at_once) / queue.packet + account.hop * GOLDEN
            before = after - (account.came if at_once else account.moved) / queue.packet
            packets = math.floor(after) - math.floor(before)
            if packets <= 0 or not (rows[account.row].state == SENDING or rows[account.row].reused):
                continue
            draws = min(packets, DRAWS_PER_STEP)
            batch, per_packet = packets / draws, 1 / (after - before)
            for draw in range(draws):
                middle = (math.floor(before) + (draw + 0.5) * batch + 0.5 - before) * per_packet
                backlog = queue.old_backlog + middle * (queue.backlog - queue.old_backlog)
                chance = 1.0 if backlog > queue.kmax else max(backlog - queue.kmin, 0.0) * per_byte
                luck = _uniform(random)
                if luck < chance * batch and 1 - luck > (1 - chance) ** batch:
                    # The batch's first marked packet, by inverting the geometric distribution.
                    skipped = math.log1p(-luck) // math.log1p(-chance) if chance < 1.0 else 0.0
                    time = now + duration * (middle + (skipped + (1 - batch) / 2) * per_packet)
                    hop = np.int64(account.hop)
                    if at_once:
                        time, hop = time + hops[hop].echo, np.int64(ARRIVED)
                    count = _launch(probes, count, NOTIFICATION, np.int64(account.row), hop, time, 0.0)
    return count


@kernel
def _leaves(probe: Record, queue: Record, now: float, duration: float) -> bool:
    """Whether the probe leaves its queue in this step. If so, its time becomes the time of that."""
    served = queue.served - queue.old_served
    if queue.stop == queue.first or probe.target == 0.0:
        return True
    if probe.target < 0.0:
        part = min(max((probe.time - now) / duration, 0.0), 1.0)
        ahead = queue.old_backlog + part * (queue.backlog - queue.old_backlog)
        if ahead <= 0.0:
            return True
        probe.target = queue.old_served + part * served + ahead
    if probe.target > queue.served:
        return False
    probe.time = max(probe.time, now + duration * (probe.target - queue.old_served) / served)
    return True


@kernel
def _spread(
    probes: AnyArray, count: int, probe: Record, row: Record, hops: AnyArray, random: KeyArray
) -> int:
    """A last byte takes every path, and goes on from a junction when it has come by all of them."""
    hop, probe.hop, probe.target = hops[probe.hop], GONE, -1.0
    if hop.next_stop > hop.next_start:
        junction = hops[hop.next_start]
        junction.joined, junction.latest = junction.joined + 1, max(junction.latest, probe.time)
        if junction.joined == junction.feeders:
            junction.joined, probe.hop, probe.time = 0, hop.next_start, junction.latest
            for index in range(hop.next_start + 1, hop.next_stop):
                count = _launch(probes, count, LAST_BYTE, probe.row, index, probe.time, -1.0)
    else:
        row.ended, row.last_arrival = row.ended + 1, max(row.last_arrival, probe.time)
        if row.ended == row.ends:
            row.ended, probe.time = 0, row.last_arrival
            probe.hop = _pick(hops, row.ack_first, row.ack_first_stop, random) if row.ack_waits else ARRIVED
    return count


@kernel
def _forward(probe: Record, row: Record, hops: AnyArray, random: KeyArray) -> None:
    """A single packet takes one path, and turns back at the receiver."""
    hop, probe.target = hops[probe.hop], -1.0
    if hop.next_stop == hop.next_start and probe.hop < row.stop and row.notice_waits:
        probe.hop = _pick(hops, row.ack_first, row.ack_first_stop, random)
    else:
        probe.hop = _pick(hops, hop.next_start, hop.next_stop, random)


@kernel
def _pick(hops: AnyArray, start: int, stop: int, random: KeyArray) -> int:
    if stop <= start:
        return ARRIVED
    left = _uniform(random) if stop > start + 1 else 0.0
    for index in range(start, stop - 1):
        left -= hops[index].split
        if left < 0.0:
            return index
    return stop - 1
