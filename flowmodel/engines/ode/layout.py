"""Only live rows hold state. This lays their hops out in the order of the sweep."""

import numpy as np

from flowmodel.arrays import AnyArray, IntArray
from flowmodel.compiler import compiled
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import ACCOUNT, EMPTY_BYTES, FED, FINISHED, LATE, SLOT, SOURCE


class Layout:
    """The live rows, their slots, and the queues that those keep busy."""

    def __init__(self, network: Network) -> None:
        n_hops, n_queues = network.n_data_hops, network.queues.size
        self._network, self._lossy = network, bool(network.gates["lossy"].any())
        self.cyclic = bool((network.hops["kind"] == LATE).any())
        """Whether some links feed each other in a cycle."""
        self.archive = np.zeros(n_hops, ACCOUNT)
        """Every data hop's accounts, as of the last rebuild."""
        self.roster = np.zeros(network.rows.size, np.int64)
        """The live rows come first, and new ones are put after them."""
        self._slots, self._accounts = np.zeros(n_hops, SLOT), np.zeros(n_hops, ACCOUNT)
        self._in_order, self._by_row, self._sources = np.arange(n_hops), np.arange(n_hops), np.arange(n_hops)
        self._busy, self._counts = np.zeros(n_queues, np.uint32), np.zeros(n_queues, np.int32)
        self._bounds = np.zeros(n_queues + 1, np.uint32)
        self.accounts, self.busy = self._accounts[:0], self._busy[:0]
        self.rebuild(0)

    def rebuild(self, n_listed: int) -> None:
        """Take in the first ``n_listed`` rows of the roster, less those that have finished and drained."""
        rows, hops, queues, gates = (getattr(self._network, n) for n in ("rows", "hops", "queues", "gates"))
        n_live = _call_roll(self.roster[:n_listed], rows, hops, self.accounts, self.archive, self._counts)
        n_slots, n_busy = _list_queues(self._counts, queues, gates, self._busy, self.busy.size, self._bounds)
        self.live, self.busy = self.roster[:n_live], self._busy[:n_busy]
        self.slots, self.accounts = self._slots[:n_slots], self._accounts[:n_slots]
        self.bounds = self._bounds[: n_busy + 1]
        """Where the slots of each busy queue begin."""
        n_sources = _fill_slots(
            self.live, rows, hops, queues, gates, self.archive, self.slots, self.accounts, self._by_row,
            self._sources,
        )  # fmt: skip
        self.sources = self._sources[:n_sources]
        """The slots that leave a sender."""
        self.downstream = (self._by_row if self.cyclic else self._in_order)[:n_slots]
        """All slots, each after those that feed it."""
        self.junctions = np.empty(n_slots + n_live)
        self.state = np.zeros((1 + self._lossy) * n_slots + 2 * n_busy)
        self.scratch = np.zeros((4, self.state.size))
        """Room for the integrator's stages. Nothing ever writes the drops of a lossless queue."""


@compiled
def _call_roll(
    roster: IntArray, rows: AnyArray, hops: AnyArray, accounts: AnyArray, archive: AnyArray, counts: AnyArray
) -> int:
    """Put the accounts away, drop the spent rows, and count the others' hops in each queue."""
    for index in range(accounts.size):
        archive[accounts[index].hop] = accounts[index]
    n_live = 0
    for listed in range(roster.size):
        row = rows[roster[listed]]
        row.listed = row.state != FINISHED or row.resting or row.queued > EMPTY_BYTES
        if row.listed:
            roster[n_live] = roster[listed]
            n_live += 1
            for index in range(row.first, row.stop):
                counts[hops[index].queue] += 1
    return n_live


@compiled
def _list_queues(
    counts: AnyArray, queues: AnyArray, gates: AnyArray, busy: AnyArray, n_were_busy: int, bounds: AnyArray
) -> tuple[int, int]:
    for place in range(n_were_busy):
        if counts[busy[place]] == 0:
            queue, gate = queues[busy[place]], gates[busy[place]]
            queue.first = queue.stop = 0
            queue.backlog = queue.old_backlog = queue.chance = queue.marking = gate.held = gate.idle = 0.0
            gate.open, gate.passed, gate.pooled = 1.0, 1.0, np.inf
    n_slots = n_busy = 0
    for number in range(counts.size):
        if counts[number] == 0:
            continue
        queue, before = queues[number], busy[max(n_busy - 1, 0)]
        gates[number].shared = n_busy > 0 and queues[before].link == queue.link
        if gates[number].shared:
            gates[before].shared = True
        bounds[n_busy], gates[number].plain = n_slots, True
        busy[n_busy], queue.first, queue.stop = number, n_slots, n_slots
        n_busy, n_slots, counts[number] = n_busy + 1, n_slots + counts[number], 0
    bounds[n_busy] = n_slots
    return n_slots, n_busy


@compiled
def _fill_slots(
    live: IntArray,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    gates: AnyArray,
    archive: AnyArray,
    slots: AnyArray,
    accounts: AnyArray,
    by_row: IntArray,
    sources: IntArray,
) -> int:
    n_junctions = n_placed = n_sources = 0
    for number in live:
        row = rows[number]
        row.inlet, row.outlet = n_junctions, n_junctions + row.stop - row.first
        n_junctions, base = row.outlet + 1, row.inlet - row.first
        for index in range(row.first, row.stop):
            hop = hops[index]
            place = queues[hop.queue].stop
            queues[hop.queue].stop, by_row[n_placed] = place + 1, place
            n_placed += 1
            accounts[place] = archive[index]
            accounts[place].hop, accounts[place].row = index, number
            slot = slots[place]
            slot.queue, slot.kind, slot.split, slot.charge = hop.queue, hop.kind, hop.split, hop.charge
            slot.source, slot.home = base + hop.group, base + hop.home
            slot.sink = base + hop.next_start if hop.next_stop > hop.next_start else row.outlet
            slot.given, slot.most, slot.turns = 0.0, np.inf, row.weight
            gates[hop.queue].plain &= hop.kind == FED
    for place in range(slots.size):
        if slots[place].kind == SOURCE:
            sources[n_sources] = place
            n_sources += 1
    return n_sources
