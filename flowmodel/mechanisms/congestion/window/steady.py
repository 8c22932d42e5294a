"""A window as a column of the route matrix."""

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import FloatArray
from flowmodel.fabric.graph import Fabric
from flowmodel.routing.routes import Routes
from flowmodel.transport.transport import Transport
from flowmodel.workload.graph import Workload


def with_windows(routes: Routes, workload: Workload, fabric: Fabric, steady: bool) -> Routes:
    """Give a column of its own to each row that its window would slow on an idle fabric.

    An endless flow sends a window per round trip. A message of n windows waits n - 1 round trips and sends
    the rest at line rate, so one that fits in a window is not slowed. Each step of a collective is a message.
    """
    if all(tc.transport.window is None for tc in workload.classes):
        return routes
    window = workload.by_transport(routes.task, _usable) * routes.weight
    per_byte = _time_on_links(routes, fabric)
    round_trip = 2 * routes.delay + per_byte * workload.by_transport(routes.task, _packet_and_ack)
    line_rate, size = routes.lone_rate, routes.size / np.maximum(workload.steps[routes.task], 1)
    waits = np.ceil(size / window) - 1
    is_connection = (per_byte > 0) & ~workload.background[routes.task]  # a demand stands for many
    rows = np.flatnonzero(is_connection & (window < line_rate * round_trip) & (steady | (waits > 0)))
    rate = window[rows] / round_trip[rows]
    if not steady:
        size, waits = size[rows], waits[rows]
        rate = size / (waits * round_trip[rows] + (size - waits * window[rows]) / line_rate[rows])
    own = csr_array((np.ones(rows.size), (rows, np.arange(rows.size))), (routes.n_rows, rows.size))
    return routes.with_resource("window", own, rate)


def _usable(transport: Transport) -> float:
    """The part of the window that whole packets fill."""
    if transport.window is None:
        return np.inf
    return transport.window - transport.has_packets * (transport.window % transport.payload)


def _packet_and_ack(transport: Transport) -> float:
    ack = transport.ack.size if transport.ack else 0.0
    return transport.has_packets * (transport.payload + transport.header + ack)


def _time_on_links(routes: Routes, fabric: Fabric) -> FloatArray:
    """The seconds that a byte takes to be sent over one link after another, on average over a row's paths.

    It is 0 for a row that stays inside its servers, where the network's transport plays no part.
    """
    network = fabric.network
    column, alive = routes.column[: network.n_links][network.alive], network.alive
    seconds, first = np.zeros((2, routes.capacity.size))
    seconds[column], first[column] = 1 / network.capacity[alive], network.tail[alive] < network.n_endpoints
    sent = routes.matrix @ first
    return np.divide(routes.matrix @ seconds, sent, out=np.zeros(sent.size), where=sent > 0)
