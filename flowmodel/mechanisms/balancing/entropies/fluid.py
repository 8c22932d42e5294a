"""Hashed entropies load parallel links unevenly, so some stand idle while others queue.

Fluid has only their mean queue. The longer that is, the fewer are idle.
"""

import math

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray
from flowmodel.compiler import compiled
from flowmodel.engines.ode.control import Control
from flowmodel.engines.ode.network import Network
from flowmodel.transport.transport import Transport

IDLE = 2.0
"""The idle part of links with no queue, in standard deviations of their load. It falls with the square of the way
that the queue has left to ``kmax``. It is fitted to validation/reference/htsim-fit."""
MOST_IDLE = 0.5


class UnevenSpray(Control):
    def __init__(self, transport: Transport, network: Network, tc: int, adapts: bool) -> None:
        self._network, self._tc, self._variance = network, tc, np.zeros(network.queues.size)
        # An entropy that is used again when its ACK returns takes the place of a packet that has left its path.
        uneven = 1 - adapts / transport.packets_per_ack
        self._scale = IDLE * math.sqrt(uneven / transport.congestion.n_entropies)

    def update(self, now: float, until: float, live: IntArray, probes: AnyArray) -> float:
        network = self._network
        _update(
            live,
            self._tc,
            self._scale,
            network.rows,
            network.hops,
            network.queues,
            network.gates,
            self._variance,
        )
        return np.inf


@compiled(error_model="numpy")
def _update(
    live: IntArray,
    tc: int,
    scale: float,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    gates: AnyArray,
    variance: FloatArray,
) -> None:
    """Each of a flow's entropies falls on a link by chance, so the variances of their loads add up."""
    for number in live:
        row = rows[number]
        for index in range(row.first_stop, row.stop if row.tc == tc else 0):
            hop = hops[index]
            chance = hop.share / queues[hop.queue].width
            variance[hop.queue] += row.goodput**2 * hop.share * max(1 - chance, 0.0) + 1e-9
    for number in live:
        row = rows[number]
        for index in range(row.first_stop, row.stop if row.tc == tc else 0):
            own = hops[index].queue
            queue = queues[own]
            if variance[own] > 0.0 and queue.kmax < math.inf:
                deviation = math.sqrt(variance[own] / (queue.speed * queue.capacity))
                gates[own].idle = min(
                    scale * deviation * max(1 - queue.backlog / queue.kmax, 0.0) ** 2, MOST_IDLE
                )
            variance[own] = 0.0
