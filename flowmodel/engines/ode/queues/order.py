"""First in, first out: which flows are at the head of a long queue.

A long queue keeps a few snapshots of how much each of its hops had brought by then. The bytes between what
has left and the next snapshot are its head, and leave in the proportions in which they came.
"""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.ode.records import LATE, SNAPSHOTS
from flowmodel.engines.ode.state import Fluid


@kernel
def begin_step(s: Fluid, duration: float) -> bool:
    """Fill in the state, and each long queue's head, for a step of this length.

    Returns whether the step is smooth: no queue is short, and none can reach a pause or drop threshold.
    """
    state, slots, accounts, queues, gates = s.state, s.slots, s.accounts, s.queues, s.gates
    step, places, snapshots = s.step, s.places, s.snapshots
    for index in range(slots.size):
        state[index] = accounts[index].backlog
        if slots[index].kind == LATE:
            slots[index].given = accounts[index].inflow
    for index in range(slots.size, state.size):
        state[index] = 0.0
    n_queued = n_long = 0
    for number in s.busy:
        queue, gate = queues[number], gates[number]
        gate.ordered = queue.backlog > gate.room * max(duration, step) and not queue.at_sender
        if gate.ordered:
            _remember(queue, number, accounts, places, snapshots)
            front = queue.departed + gate.room * duration
            gate.ordered = _weigh_head(queue, number, front, slots, accounts, places, snapshots)
        n_queued, n_long = n_queued + (queue.backlog != 0.0), n_long + gate.ordered
    return n_queued == (0 if s.has_thresholds else n_long)


@kernel
def _remember(
    queue: Record, number: int, accounts: AnyArray, places: FloatArray, snapshots: FloatArray
) -> None:
    """Take a snapshot if enough has come since the last, in place of the one that tells least."""
    end, newest, chosen = queue.departed + queue.backlog, queue.departed, -1
    for one in range(SNAPSHOTS):
        newest = max(newest, places[number, one])
        if places[number, one] <= queue.departed:
            chosen = one
    if end - newest < queue.backlog / SNAPSHOTS:
        return
    narrowest = np.inf
    for one in range(SNAPSHOTS if chosen < 0 else 0):
        place, before, after = places[number, one], queue.departed, end
        for other in range(SNAPSHOTS):
            if places[number, other] < place:
                before = max(before, places[number, other])
            elif places[number, other] > place:
                after = min(after, places[number, other])
        if after - before < narrowest:
            chosen, narrowest = one, after - before
    places[number, chosen] = end
    for index in range(queue.first, queue.stop):
        snapshots[accounts[index].hop, chosen] = accounts[index].departed + accounts[index].backlog


@kernel
def _weigh_head(
    queue: Record,
    number: int,
    front: float,
    slots: AnyArray,
    accounts: AnyArray,
    places: FloatArray,
    snapshots: FloatArray,
) -> bool:
    """Set each slot's part of the bytes up to the place ``front``. Returns whether there are any."""
    lower, upper, low, high = -1, -1, queue.departed, queue.departed + queue.backlog
    for one in range(SNAPSHOTS):
        if low < places[number, one] <= front:
            lower, low = one, places[number, one]
        elif front < places[number, one] < high:
            upper, high = one, places[number, one]
    part, total = (front - low) / max(high - low, 1e-9), 0.0
    for index in range(queue.first, queue.stop):
        slot, account = slots[index], accounts[index]
        near = max(snapshots[account.hop, lower] - account.departed, 0.0) if lower >= 0 else 0.0
        far = snapshots[account.hop, upper] - account.departed if upper >= 0 else account.backlog
        slot.weight = max(min(near + part * (far - near), account.backlog), 0.0)
        total += slot.weight
    for index in range(queue.first, queue.stop):
        slots[index].weight /= max(total, 1e-300)
    return total > 0.0
