"""All that the compiled loop reads and writes, as one value."""

from typing import Any, NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, KeyArray, record, table
from flowmodel.engines.common.heap import HEAP
from flowmodel.engines.ode.layout import Layout
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.recorder import Samples
from flowmodel.engines.ode.records import ACK_HOP, PROBE, SNAPSHOTS, TALLY

CLOCK = record(
    phase="i8",  # where in a step the loop goes on
    now="f8",
    until="f8",  # the end of this step
    tick="f8",  # the length of this tick
    tick_end="f8",
    ticked="?",  # whether this step began it
    smooth="?",  # whether no threshold can be crossed in this step
    paused="?",  # whether a link paused in the last step
    calm_until="f8",  # no queue or probe gives the controls anything to do before this
    controls_due="f8",  # nor do their own timers
    deadlock_due="f8",
    starts_due="f8",  # from this time a message may begin
    next_start="f8",  # and by this one it must
    stop="f8",
    n_probes="i8",
    n_finished="i8",  # rows, in the last step
    n_spent="i8",  # live rows that have finished and drained
    n_steps="i8",
    work="i8",
    most_work="f8",
)
LAID_OUT = (
    "live", "busy", "bounds", "slots", "accounts", "sources", "downstream", "junctions", "state", "scratch",
)  # fmt: skip
"""The fields that are a ``Layout``'s, and change when it is rebuilt."""


class Fluid(NamedTuple):
    clock: AnyArray
    """One record."""
    step: float
    lag: float
    rtol: float
    atol: float
    has_thresholds: bool
    """Whether any queue can pause or drop."""
    rows: AnyArray
    hops: AnyArray
    queues: AnyArray
    gates: AnyArray
    switches: AnyArray

    live: IntArray
    busy: AnyArray
    bounds: AnyArray
    slots: AnyArray
    accounts: AnyArray
    sources: IntArray
    downstream: IntArray
    junctions: FloatArray
    state: FloatArray
    scratch: FloatArray

    acks: AnyArray
    link: IntArray
    """That of each queue, as ``acks`` numbers them."""
    capacity: FloatArray
    ack_load: FloatArray

    places: FloatArray
    """Snapshot ``s`` of a queue was taken when ``places[queue, s]`` bytes had come."""
    snapshots: FloatArray
    """Of those, ``snapshots[hop, s]`` had come by that hop."""

    probes: AnyArray
    random: KeyArray
    tallies: AnyArray
    arrivals: AnyArray
    """Room for a heap of the rows that finish in a step."""
    finished: IntArray
    """The rows that the last step finished come first."""
    finish: FloatArray
    """Each row's end."""

    samples: Samples


def laid_out(layout: Layout) -> dict[str, Any]:
    return {name: getattr(layout, name) for name in LAID_OUT}


def new_fluid(
    network: Network, layout: Layout, samples: Samples, tolerance: float, seed: int, now: float
) -> Fluid:
    rows, hops, queues, gates = network.rows, network.hops, network.queues, network.gates
    used, link = np.unique(queues["link"], return_inverse=True)
    times = dict.fromkeys(("now", "tick_end", "calm_until", "controls_due"), now)
    return Fluid(
        clock=table(CLOCK, 1, tick=network.step, deadlock_due=now if layout.cyclic else np.inf, **times),
        step=float(network.step),
        lag=network.lag,
        rtol=float(tolerance),
        atol=tolerance * network.slowest * network.step,
        has_thresholds=bool(gates["lossy"].any() or np.isfinite(gates["level"]).any()),
        rows=rows,
        hops=hops,
        queues=queues,
        gates=gates,
        switches=network.switches,
        **laid_out(layout),
        acks=table(ACK_HOP, hops.size, link=link[hops["queue"]], share=hops["load"]),
        link=link,
        capacity=queues["capacity"].copy(),
        ack_load=np.zeros(used.size),
        places=np.zeros((queues.size, SNAPSHOTS)),
        snapshots=np.zeros((network.n_data_hops, SNAPSHOTS)),
        probes=np.zeros(0, PROBE),
        random=np.array([seed], np.uint64),
        tallies=np.zeros(queues.size + queues["link"].max(initial=0) + 1, TALLY),
        arrivals=np.zeros(rows.size, HEAP),
        finished=np.zeros(rows.size, np.int64),
        finish=np.zeros(rows.size),
        samples=samples,
    )
