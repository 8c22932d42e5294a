"""Which rows begin a message when."""

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, Record
from flowmodel.compiler import compiled
from flowmodel.engines.common.lockstep import Lockstep, arrive, start, task_of
from flowmodel.engines.common.schedule import next_due, peek, take_next
from flowmodel.engines.ode.layout import Layout
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import SENDING

JITTER = 0.06
"""Fluid streams that are alike would stay in step for ever, where the order of packets in a queue lets them drift.
So once a task has met a queue, the gaps between its rounds vary by this part. It was fitted to rings."""


class Starts:
    """The rows of a network, as the streams of a lockstep."""

    def __init__(self, lockstep: Lockstep, network: Network, layout: Layout) -> None:
        self.lockstep, self._network, self._layout = lockstep, network, layout
        self._row_of = np.full(lockstep.streams.size, -1)
        self._row_of[network.rows["stream"]] = np.arange(network.rows.size)
        self._resumed = np.zeros((2, network.rows.size), np.int64)

    def advance(
        self, now: float, finished: IntArray, finish: FloatArray, clock: Record
    ) -> tuple[int, int, IntArray]:
        """End the messages of the ``finished`` rows, begin those that are due, and tell the clock of the next.

        Returns the roster's length, how many rows began, and two lists: the rows whose connection has carried a
        message before, and the rows that sent those.
        """
        layout, network = self._layout, self._network
        n_listed, n_begun, n_resumed, clock["starts_due"], clock["next_start"] = _advance(
            now, finished, finish, layout.roster, layout.live.size, network.rows, network.hops, network.queues,
            self._row_of, network.latest, self._resumed, self.lockstep,
        )  # fmt: skip
        return n_listed, n_begun, self._resumed[:, :n_resumed]


@compiled
def _has_queued(row: Record, hops: AnyArray, queues: AnyArray) -> bool:
    """Whether a queue has ever formed on the row's way through the network."""
    for index in range(row.first_stop, row.stop if row.tc >= 0 else 0):
        if queues[hops[index].queue].peak > row.packet:
            return True
    return False


@compiled
def _advance(
    now: float,
    finished: IntArray,
    finish: FloatArray,
    roster: IntArray,
    n_listed: int,
    rows: AnyArray,
    hops: AnyArray,
    queues: AnyArray,
    row_of: IntArray,
    latest: IntArray,
    resumed: IntArray,
    lockstep: Lockstep,
) -> tuple[int, int, int, float, float]:
    schedule, n_begun, n_resumed = lockstep.schedule, 0, 0
    for number in finished:
        row, pace = rows[number], lockstep.paces[rows[number].task]
        if pace.rounds > 1 and pace.jitter == 0.0 and _has_queued(row, hops, queues):
            pace.jitter = JITTER * pace.gap
        row.resting = not arrive(lockstep, np.int64(row.stream), finish[number])
    while next_due(schedule) <= now:
        first, stop, time = start(lockstep, take_next(schedule))
        for place in range(first, stop):
            number = row_of[lockstep.order[place]]
            row = rows[number]
            row.state, row.resting, row.left = SENDING, False, row.message * row.stretch
            row.began, row.shift = time, time - now
            if row.hold > 0.0:
                row.opens, row.shift = time + row.hold, -row.hold
            if not row.listed:
                row.listed, roster[n_listed] = True, number
                n_listed += 1
            if latest[row.connection] >= 0:
                resumed[0, n_resumed], resumed[1, n_resumed] = number, latest[row.connection]
                n_resumed += 1
            latest[row.connection] = number
        n_begun += stop - first
    due = next_due(schedule)
    if due == np.inf:
        return n_listed, n_begun, n_resumed, due, due
    lead = schedule.tasks[task_of(lockstep, peek(schedule))].lead
    return n_listed, n_begun, n_resumed, due, max(due + lead, now + 2 * lead)
