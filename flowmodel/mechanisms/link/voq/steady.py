"""The bytes that wait for credit at the first switch of a scheduled fabric."""

import numpy as np

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.compiler import compiled
from flowmodel.fabric.graph import Fabric
from flowmodel.transport.transport import Transport
from flowmodel.workload.graph import Workload


def ingress_peak(
    fabric: Fabric, workload: Workload, transport: Transport, start: FloatArray, finish: FloatArray
) -> tuple[int, float] | None:
    """The switch that holds the most, and how many bytes; None if the workload has no single flows.

    A sender hands over its flows at line rate, and each leaves the switch at its mean rate. With a window,
    no flow has more than that waiting.
    """
    flows = np.flatnonzero(workload.is_flow & (finish > start))
    ends = np.stack([workload.src[flows], workload.dst[flows]])
    flows = flows[np.not_equal(*(fabric.servers.server_of(ends) if fabric.servers else ends))]
    if not flows.size:
        return None
    flows = flows[np.lexsort((start[flows], workload.src[flows]))]
    src, size, start, finish = (
        workload.src[flows],
        transport.wire_bytes(workload.size[flows]),
        start[flows],
        finish[flows],
    )
    line_rate, drain = fabric.line_rate[src], size / (finish - start)
    handed = _handed_over(src, start, size / line_rate)
    window = size if transport.window is None else transport.wire_bytes(np.full(size.size, transport.window))
    switch = _first_switch(fabric)[src]
    times, switches = np.concatenate([handed - size / line_rate, handed, start, finish]), np.tile(switch, 4)
    slopes = np.concatenate([line_rate, -line_rate, -drain, drain])
    limits = np.concatenate([np.zeros(2 * size.size), window, -window])
    order = np.lexsort((times, switches))
    where, most = _peak(switches[order], times[order], slopes[order], limits[order])
    return int(where), float(round(most))


def _first_switch(fabric: Fabric) -> IntArray:
    """The switch at the end of each endpoint's cable. A GPU with no NIC of its own shares the one before it."""
    own = np.flatnonzero(fabric.tail[: fabric.network.n_links] < fabric.n_endpoints)
    own = own[np.argsort(fabric.tail[own], kind="stable")]
    return fabric.head[
        own[np.searchsorted(fabric.tail[own], np.arange(fabric.n_endpoints), side="right") - 1]
    ]


@compiled
def _handed_over(src: IntArray, start: FloatArray, duration: FloatArray) -> FloatArray:
    """When each flow's last byte has left its sender, were the sender's flows sent one after another."""
    end = start + duration
    for flow in range(1, src.size):
        if src[flow] == src[flow - 1]:
            end[flow] = max(start[flow], end[flow - 1]) + duration[flow]
    return end


@compiled
def _peak(
    switch: IntArray, time: FloatArray, slope_step: FloatArray, limit_step: FloatArray
) -> tuple[int, float]:
    where, most, held, slope, limit = switch[0], 0.0, 0.0, 0.0, 0.0
    for event in range(switch.size - 1):
        slope, limit, before = slope + slope_step[event], limit + limit_step[event], held
        held += slope * (time[event + 1] - time[event])
        if switch[event + 1] != switch[event]:
            held = slope = limit = 0.0
        elif time[event + 1] > time[event] and min(max(before, held), limit) > most + 1:
            where, most = switch[event], min(max(before, held), limit)
    return where, most
