"""PCIe links and the hosts' other limits. They hold senders back without a queue, in equal turns."""

import numpy as np
from scipy.sparse import csr_array, hstack

from flowmodel.arrays import AnyArray, FloatArray, IntArray, record, table
from flowmodel.compiler import compiled
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import SENDING

LIMIT = record(
    level="f8",  # the rate of the rows that it holds back; infinite while it has room
    fixed="f8",  # its load from the rows that are held back elsewhere
    open="f8",  # and from the others, per unit of level
    total="f8",
    seen="i8",
)
MOST_PASSES = 32
SAME = 1e-9


class HostLimits:
    """Max-min shares of the limits. The NICs' ports take part, since they too decide what a row can use."""

    def __init__(self, network: Network, seconds: csr_array) -> None:
        """``seconds`` is the time that a byte of each row takes of each limit."""
        hops, queues = network.hops[: network.n_data_hops], network.queues
        hops = hops[queues["at_sender"][hops["queue"]] & (np.diff(seconds.indptr) > 0)[hops["row"]]]
        on_port = hops["share"] / queues["capacity"][hops["queue"]]
        ports = csr_array((on_port, (hops["row"], hops["queue"])), (network.rows.size, queues.size))
        self._use, self._rows, self._n_limits = (
            hstack([seconds, ports], format="csr"),
            network.rows,
            seconds.shape[1],
        )
        self._limits = table(LIMIT, self._use.shape[1], level=np.inf)
        self._busy = np.empty(self._use.shape[1], np.int64)

    def share(self, live: IntArray) -> None:
        """Set each live row's ``cap``."""
        use = self._use
        _share(live, self._rows, use.indptr, use.indices, use.data, self._limits, self._n_limits, self._busy)


@compiled(error_model="numpy")
def _share(
    live: IntArray,
    rows: AnyArray,
    starts: IntArray,
    columns: IntArray,
    seconds: FloatArray,
    limits: AnyArray,
    n_limits: int,
    busy: IntArray,
) -> None:
    """Each limit fills itself against what the others allow, until none moves. The last step's levels are the start."""
    for _ in range(MOST_PASSES):
        n_busy, moved = 0, False
        for number in live:
            row, least, second = rows[number], rows[number].limit, rows[number].limit
            for at in range(starts[number], starts[number + 1] if row.state == SENDING else 0):
                level = limits[columns[at]].level
                least, second = min(least, level), min(second, max(least, level))
            for at in range(starts[number], starts[number + 1] if row.state == SENDING else 0):
                limit = limits[columns[at]]
                if not limit.seen:
                    limit.seen, limit.fixed, limit.open, limit.total, busy[n_busy] = (
                        1,
                        0.0,
                        0.0,
                        0.0,
                        columns[at],
                    )
                    n_busy += 1
                elsewhere = second if limit.level == least else least
                limit.total += seconds[at]
                if elsewhere < limit.level * (1 - SAME):
                    limit.fixed += seconds[at] * elsewhere
                else:
                    limit.open += seconds[at]
        for place in range(n_busy):
            limit = limits[busy[place]]
            level = 1 / limit.total if limit.fixed > 1 + SAME else np.inf
            if limit.open > 0.0:
                level = max((1 - limit.fixed) / limit.open, 1 / limit.total)
            moved |= level != limit.level and abs(level - limit.level) > SAME * min(level, limit.level)
            limit.level, limit.seen = level, 0
        if not moved:
            break
    for number in live:
        rows[number].cap = np.inf
        for at in range(starts[number], starts[number + 1]):
            if columns[at] < n_limits:
                rows[number].cap = min(rows[number].cap, limits[columns[at]].level)
