"""Splits that follow the queues. They are set anew for every step."""

import math

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, Record
from flowmodel.compiler import compiled
from flowmodel.engines.ode.layout import Layout
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import GOLDEN, SENDING, UNUSED
from flowmodel.mechanisms.balancing.spec import BY_FEEDBACK, BY_FLOWLET, BY_QUEUE

AVERSION = 2.0
"""A path whose packets are all marked keeps exp(-AVERSION) of its entropies. It is fitted to the runs with slow
cables in validation/reference/htsim-fit."""


class Balancer:
    """For the rows that react, and have a choice."""

    def __init__(self, network: Network, layout: Layout, gap: float, random: np.random.Generator) -> None:
        self._network, self._layout, self._gap, self._random = network, layout, gap, random
        self._prior = network.hops["split"][: network.n_data_hops].copy()
        self._cost, self._load = np.zeros(network.n_data_hops), np.zeros(network.queues.size)
        self._last_sent = np.full(network.rows.size, -np.inf)
        self._has_flowlets = bool((network.rows["choice"] == BY_FLOWLET).any())

    def split(self, now: float) -> None:
        network, layout = self._network, self._layout
        rows, hops, queues = network.rows, network.hops, network.queues
        if self._has_flowlets:
            changed = _move_flowlets(
                now, self._gap, layout.live, rows, hops, queues, self._load, self._last_sent, self._cost,
                self._random.random(),
            )  # fmt: skip
        else:
            changed = _follow_queues(network.step, layout.live, rows, hops, queues, self._prior, self._cost)
        if changed:
            _copy_to_slots(layout.slots, layout.accounts, hops)


@compiled(error_model="numpy")
def _follow_queues(
    step: float,
    live: IntArray,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    prior: FloatArray,
    cost: FloatArray,
) -> bool:
    """A hop's part falls exponentially with its cost, which is a smooth form of taking the shortest queue.

    To a switch, the cost is the wait at its own port, in steps. To a sender, it is the marks from there on.
    The junctions are taken from the last to the first, and each leaves its mean cost at its first hop.
    """
    for number in live:
        row = rows[number]
        if row.choice != BY_QUEUE and row.choice != BY_FEEDBACK:
            continue
        stop = row.stop
        while stop > row.first:
            first, least, total = hops[stop - 1].group, math.inf, 0.0
            for index in range(first, stop):
                hop, queue = hops[index], queues[hops[index].queue]
                if row.choice == BY_QUEUE:
                    cost[index] = queue.backlog / (queue.capacity * step)
                else:
                    cost[index] = cost[hop.next_start] if hop.next_stop > hop.next_start else 0.0
                    if queue.backlog > queue.kmin:
                        cost[index] += (
                            AVERSION * (queue.backlog - queue.kmin) / max(queue.kmax - queue.kmin, 1.0)
                        )
                least = min(least, cost[index])
            for index in range(first, stop):
                hops[index].split = prior[index] * max(math.exp(least - cost[index]), UNUSED)
                total += hops[index].split
            mean = 0.0
            for index in range(first, stop):
                hops[index].split /= total
                mean += hops[index].split * cost[index]
            cost[first], stop = mean, first
        _pass_down(row, hops, cost)
    return True


@compiled(error_model="numpy")
def _move_flowlets(
    now: float,
    gap: float,
    live: IntArray,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    load: FloatArray,
    last_sent: FloatArray,
    scratch: FloatArray,
    luck: float,
) -> bool:
    """A row that sends after a gap takes, switch by switch, the port with least waiting, or else the least busy."""
    n_moving = 0
    for number in live:
        row = rows[number]
        if row.state == SENDING and row.choice == BY_FLOWLET:
            moves = last_sent[number] < 0.0 or (row.began >= 0.0 and now - last_sent[number] > gap)
            last_sent[number], n_moving = -1.0 if moves else now, n_moving + moves
        elif row.emptied >= 0.0:
            last_sent[number] = row.emptied
    if not n_moving:
        return False
    load[:] = 0.0
    for number in live:
        row = rows[number]
        for index in range(row.first, row.stop if row.state == SENDING and last_sent[number] != -1.0 else 0):
            load[hops[index].queue] += hops[index].share * row.rate * row.passed
    for number in live:
        row = rows[number]
        if last_sent[number] != -1.0:
            continue
        last_sent[number], first, stop = now, np.int64(row.first), np.int64(row.first_stop)
        while stop > first:
            best, least = first, math.inf
            for index in range(first, stop):
                queue = queues[hops[index].queue]
                lot = (luck + index * GOLDEN) ** 2 % 1.0  # settles a tie
                busy = min(load[hops[index].queue] / queue.capacity, 2.0) + 1e-6 * lot
                wait = (queue.backlog + busy * queue.packet) / queue.capacity
                if wait < least:
                    best, least = np.int64(index), wait
                hops[index].split = UNUSED**2
            hops[best].split = 1 - (stop - first - 1) * UNUSED**2
            load[hops[best].queue] += row.limit
            first, stop = hops[best].next_start, hops[best].next_stop
        _pass_down(row, hops, scratch)
    return True


@compiled(error_model="numpy")
def _pass_down(row: Record, hops: AnyArray, reached: FloatArray) -> None:
    """Work out the row's shares from its splits."""
    for index in range(row.first, row.stop):
        reached[index] = index == row.first
    for index in range(row.first, row.stop):
        hop = hops[index]
        share = reached[hop.group] * hop.split
        hop.share, hop.load = share, hop.load * share / hop.share
        if hop.next_stop > hop.next_start:
            reached[hop.next_start] += share
    for index in range(row.first, row.stop):
        hop = hops[index]
        if hop.next_stop > hop.next_start:
            hop.charge = hop.share / reached[hop.next_start]


@compiled
def _copy_to_slots(slots: AnyArray, accounts: AnyArray, hops: AnyArray) -> None:
    for index in range(slots.size):
        hop = hops[accounts[index].hop]
        slots[index].split, slots[index].charge = hop.split, hop.charge
