"""What each sender offers in a step: its control's rate, its window, and its turn at the NIC."""

from flowmodel.arrays import AnyArray, FloatArray, IntArray
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.ode.records import SENDING
from flowmodel.engines.ode.state import Fluid

LEAST_ROOM = 0.05
"""ACKs leave data at least this part of a link."""
LEAST_PASSED = 1e-3
ROUNDING = 1e-13
"""Seconds. So little of a tick is not worth a step of its own."""


@kernel
def plan(s: Fluid, now: float, until: float, tick_end: float) -> float:
    """Set the senders' slots. Returns the end of the step: ``until``, or when a sender opens or runs out."""
    _carry_acks(s.live, s.rows, s.acks, s.gates, s.busy, s.link, s.capacity, s.ack_load)
    return _plan(now, until, tick_end, s.live, s.rows, s.slots, s.accounts, s.sources, s.gates)


@kernel
def _carry_acks(
    live: IntArray,
    rows: AnyArray,
    acks: AnyArray,
    gates: AnyArray,
    busy: AnyArray,
    link: IntArray,
    capacity: FloatArray,
    load: FloatArray,
) -> None:
    """Take the ACKs for the last step's deliveries out of their links' capacity."""
    for number in busy:
        load[link[number]] = 0.0
    for number in live:
        row = rows[number]
        for index in range(row.ack_first, row.ack_stop):
            load[acks[index].link] += row.goodput * row.ack_ratio * acks[index].share
    for number in busy:
        room = max(capacity[number] - load[link[number]], LEAST_ROOM * capacity[number])
        gates[number].room = room * (1 - gates[number].idle)


@kernel
def _plan(
    now: float,
    until: float,
    tick_end: float,
    live: IntArray,
    rows: AnyArray,
    slots: AnyArray,
    accounts: AnyArray,
    sources: IntArray,
    gates: AnyArray,
) -> float:
    for number in live:
        row = rows[number]
        row.last_rate, row.passed = row.rate, 0.0
        if row.opens > now + row.leeway:
            until = min(until, max(row.opens, now + 2 * row.leeway))
        elif row.opens > 0.0:
            row.shift, row.opens = row.shift + row.opens - now, 0.0
        may_send = row.state == SENDING and row.allowance > 0.0 and row.opens == 0.0
        row.rate = min(row.limit, row.cap) if may_send else 0.0
    for index in sources:
        slot, row = slots[index], rows[accounts[index].row]
        slot.given = row.rate * slot.split
        row.passed += slot.split * max(gates[slot.queue].open * gates[slot.queue].passed, LEAST_PASSED)
    _take_turns(slots, sources, gates)
    for index in sources:  # a row that leaves by several ports keeps to its split
        row = rows[accounts[index].row]
        row.rate = min(row.rate, slots[index].given / slots[index].split)
    for number in live:
        row = rows[number]
        if row.rate > 0.0 and row.left <= row.allowance:
            until = min(until, now + max(row.left / (row.rate * row.passed), row.slack))
    if tick_end - until < ROUNDING:
        until = tick_end

    # A sender that runs out of bytes or window within the step leaves the rest of its turns to the others.
    for index in sources:
        slot, row = slots[index], rows[accounts[index].row]
        most = row.left / (until - now) if row.left <= row.allowance else row.allowance / (tick_end - now)
        wanted = min(row.limit, row.cap) if row.first_stop == row.first + 1 and row.rate > 0.0 else row.rate
        wanted = min(wanted, max(most, 0.0) / row.passed)
        slot.given, slot.most = wanted * slot.split, max(most, 0.0) * slot.split
    _take_turns(slots, sources, gates)
    return until


@kernel
def _take_turns(slots: AnyArray, sources: IntArray, gates: AnyArray) -> None:
    """Round robin at each NIC: cut the senders' rates to the level at which they fill it."""
    first = 0
    while first < sources.size:
        queue, stop, turns = slots[sources[first]].queue, first, 0.0
        while stop < sources.size and slots[sources[stop]].queue == queue:
            stop, turns = stop + 1, turns + slots[sources[stop]].turns
        level, above = gates[queue].room / turns, stop - first
        while above > 1:
            spare, were_above, above, turns = gates[queue].room, above, 0, 0.0
            for place in range(first, stop):
                slot = slots[sources[place]]
                if slot.given > level * slot.turns:
                    above, turns = above + 1, turns + slot.turns
                else:
                    spare -= slot.given
            if above == 0 or above == were_above:
                break
            level = max(spare / turns, level)
        for place in range(first, stop):
            slot = slots[sources[place]]
            slot.given = min(slot.given, level * slot.turns)
        first = stop
