"""An egress port shares its grants equally among its virtual output queues, and each of those among its flows."""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, Record
from flowmodel.compiler import compiled
from flowmodel.engines.ode.layout import Layout
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import SENDING


class Grants:
    def __init__(self, network: Network, layout: Layout) -> None:
        self._network, self._layout = network, layout
        self._members = np.zeros(network.hops["voq"].max(initial=-1) + 1)
        self._wanted, self._held = np.zeros(network.n_data_hops), np.zeros(network.switches.size)
        self.peak = np.zeros(network.switches.size)
        """The most that each switch has held."""

    def share(self, duration: float) -> None:
        """Replace the heads of the ports' queues, which were first in first out, for a step of this length."""
        network, layout = self._network, self._layout
        _note_peaks(layout.busy, network.gates, self._held, self.peak)
        _share(
            duration, layout.busy, layout.slots, layout.accounts, network.rows, network.hops, network.queues,
            network.gates, self._members, self._wanted,
        )  # fmt: skip


@compiled
def _note_peaks(busy: AnyArray, gates: AnyArray, held: FloatArray, peak: FloatArray) -> None:
    for number in busy:
        held[gates[number].head] = 0.0
    for number in busy:
        switch = gates[number].head
        held[switch] += gates[number].held
        peak[switch] = max(peak[switch], held[switch])


@compiled(error_model="numpy")
def _share(
    duration: float,
    busy: AnyArray,
    slots: AnyArray,
    accounts: AnyArray,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    gates: AnyArray,
    members: FloatArray,
    wanted: FloatArray,
) -> None:
    for number in busy:
        queue, gate = queues[number], gates[number]
        if not queue.grants:
            continue
        for index in range(queue.first, queue.stop):
            members[hops[accounts[index].hop].voq] = 0.0
        for index in range(queue.first, queue.stop):
            account = accounts[index]
            wanted[index] = account.backlog + account.inflow * duration * (rows[account.row].state == SENDING)
            members[hops[account.hop].voq] += wanted[index] > 0.0
        service = gate.room * duration
        level = _level(queue, service, accounts, hops, members, wanted) if gate.ordered else service
        for index in range(queue.first, queue.stop):
            hop = hops[accounts[index].hop]
            due = level / max(members[hop.voq], 1.0)
            slots[index].weight = min(wanted[index], due) / service
            hop.ahead = accounts[index].backlog * service / due if gate.ordered else queue.backlog


@compiled(error_model="numpy")
def _level(
    queue: Record, service: float, accounts: AnyArray, hops: AnyArray, members: FloatArray, wanted: FloatArray
) -> float:
    """The bytes that a virtual output queue may send in the step, if it has them."""
    level = 0.0
    while True:
        spare, turns = service, 0.0
        for index in range(queue.first, queue.stop):
            turn = 1 / max(members[hops[accounts[index].hop].voq], 1.0)
            if wanted[index] > level * turn:
                turns += turn
            else:
                spare -= wanted[index]
        if turns == 0.0 or spare / turns <= level:
            return level
        level = spare / turns
