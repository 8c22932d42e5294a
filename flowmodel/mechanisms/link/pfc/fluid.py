"""Single pauses and resumes, for ports whose threshold is too near their bytes in flight for an average.

Such a port runs dry before its resume takes effect, and overshoots by as much as it may hold. Fluid crosses a
link at once, so the whole loop's delay is put on the pause frame.
"""

import numpy as np

from flowmodel.arrays import AnyArray, IntArray, Record, record
from flowmodel.compiler import compiled
from flowmodel.engines.ode.control import Control
from flowmodel.engines.ode.layout import Layout
from flowmodel.engines.ode.network import Network

RELAY = record(
    tick="i8",  # when it was last looked at
    time="f8",
    excess="f8",  # what it then held above the middle of XON and XOFF
    pause="f8",  # the link stands still from this time
    resume="f8",  # until this one, which is infinite until the resume is sent
)


class PauseFrames(Control):
    def __init__(self, network: Network, layout: Layout) -> None:
        self._network, self._layout, self._tick = network, layout, 1
        self._relays = np.zeros(network.gates.size, RELAY)

    def update(self, now: float, until: float, live: IntArray, probes: AnyArray) -> float:
        network, self._tick = self._network, self._tick + 1
        return _update(
            now, until, self._tick, self._layout.busy, network.gates, network.switches, self._relays
        )


@compiled(error_model="numpy")
def _update(
    now: float, until: float, tick: int, busy: AnyArray, gates: AnyArray, switches: AnyArray, relays: AnyArray
) -> float:
    """Set the part of this tick for which each link is open. Returns when that could next change."""
    soonest = np.inf
    for number in busy:
        gate, relay = gates[number], relays[number]
        if gate.loop == 0.0:
            continue
        level = gate.level
        if gate.alpha > 0.0:
            level += gate.alpha * (switches[gate.head].pool - switches[gate.head].used)
        excess = gate.held - max(level, gate.gap + gate.empty)
        if relay.tick != tick - 1:  # the link has been idle
            relay.time, relay.excess, relay.pause, relay.resume = now, excess, 0.0, 0.0
        if relay.resume == np.inf and excess <= -gate.gap:
            relay.resume = _crossing(relay, now, excess, -gate.gap) + gate.loop
            gate.pooled = np.inf
        elif relay.resume <= now and excess >= gate.gap:
            relay.pause, relay.resume = _crossing(relay, now, excess, gate.gap) + gate.loop, np.inf
            gate.pooled = gate.held - (excess - gate.gap) / (1 + gate.alpha)
        gate.open = 1 - max(min(relay.resume, until) - max(relay.pause, now), 0.0) / (until - now)
        if relay.resume > now:
            soonest = until
        elif excess > relay.excess:
            soonest = min(soonest, now + (gate.gap - excess) / (excess - relay.excess) * (now - relay.time))
        relay.tick, relay.time, relay.excess = tick, now, excess
    return soonest


@compiled(error_model="numpy")
def _crossing(relay: Record, now: float, excess: float, threshold: float) -> float:
    """When the excess passed the threshold, on a straight line from the last tick."""
    if (relay.excess - threshold) * (excess - threshold) >= 0.0:
        return now if excess == threshold else relay.time
    return now - (now - relay.time) * (excess - threshold) / (excess - relay.excess)
