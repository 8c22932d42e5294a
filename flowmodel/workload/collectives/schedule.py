"""A script's own collective, from rounds of sends to the phases that the built-in algorithms are made of."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.workload.collectives.algorithms import RING, Phase, sends
from flowmodel.workload.collectives.layout import MOST_CHANNELS, MOST_NCCL_CHANNELS, Layout

SEND = "(src, dst, bytes) or (src, dst, bytes, channel)"


def checked_rounds(rounds: Any, n: int, name: str) -> Iterator[FloatArray]:
    """Each round as sorted rows of ``src, dst, bytes, channel``, without the sends that move nothing."""
    if not isinstance(rounds, Iterable):
        raise ScenarioError(f"{name} returned {rounds!r:.60}. Yield a list of {SEND} for each round.")
    for number, given in enumerate(rounds):
        listed = list(given) if isinstance(given, Iterator) else given
        try:
            table = np.array(listed, float)
        except (TypeError, ValueError):
            table = np.array(np.nan)
        if not table.size:
            continue
        if table.ndim != 2 or table.shape[1] not in (3, 4):
            raise ScenarioError(
                f"round {number} of {name} is {listed!r:.60}. Give a list of {SEND}, all alike."
            )
        table = np.pad(table, ((0, 0), (0, 4 - table.shape[1])))
        src, dst, size, channel = table.T
        for is_good, remedy in (
            (np.isin(table[:, :2], np.arange(n)).all(axis=1), f"The ranks are 0 to {n - 1}"),
            (np.isfinite(size) & (size >= 0), "Give a finite size of 0 or more"),
            (np.isin(channel, np.arange(MOST_CHANNELS)), f"The channels are 0 to {MOST_CHANNELS - 1}"),
        ):
            if not is_good.all():
                a, b, amount, _ = table[is_good.argmin()]
                raise ScenarioError(
                    f"round {number} of {name} sends {amount:g} bytes from rank {a:g} to rank {b:g}. {remedy}."
                )
        table = table[(src != dst) & (size > 0)]
        if table.size:
            yield table[np.lexsort(table.T[::-1])]


def phases_of_rounds(
    layout: Layout,
    kind: str,
    member: IntArray,
    rounds: Iterable[FloatArray],
    size: float,
    channels_per_nic: int,
) -> list[Phase]:
    """A phase for each run of equal rounds. ``member`` is each rank's place in the layout."""
    phases = []
    for _, equal in groupby(rounds, np.ndarray.tobytes):
        count, table = deque(enumerate(equal, 1), maxlen=1).pop()
        src, dst, share, channel = (table / [1, 1, size, 1]).T
        src, dst, channel = member[src.astype(int)], member[dst.astype(int)], channel.astype(int)
        remote, rings = layout.server[src] != layout.server[dst], _count_rings(src, dst, channel, layout.n)
        steps, copies, posted = count * int(remote.any()), 1, int(np.bincount(src).max())
        if rings:
            # As in the built-in ring, a chunk passes n - 1 ranks in n - 1 rounds and so leaves all servers but one,
            # and the library copies each channel.
            leaving = int(np.bincount(channel, remote).max())
            steps = -(-count * max(leaving - 1, 0) // (layout.n - 1))
            copies = int(np.clip(MOST_NCCL_CHANNELS // rings, 1, channels_per_nic))
        channel = (channel + (channel.max() + 1) * np.arange(copies)[:, None]) * remote
        # Sends over one connection are one stream, as are all that two GPUs of a server exchange.
        ends = np.reshape(np.broadcast_arrays(channel, src, dst), (3, -1))
        (channel, src, dst), which = np.unique(ends, axis=1, return_inverse=True)
        streams = sends(
            src, dst, np.bincount(which.ravel(), np.tile(share, copies)) * count / copies, channel
        )
        messages = count * posted * (posted > 1 and not rings)
        costs_of = RING if rings else None
        phases.append(
            Phase(
                streams, steps, count - steps, share.max(), messages=messages, kind=kind, algorithm=costs_of
            )
        )
    return phases


def _count_rings(src: IntArray, dst: IntArray, channel: IntArray, n: int) -> int:
    """The number of channels, if each is one ring through all the ranks; otherwise 0."""
    names, channel = np.unique(channel, return_inverse=True)
    if src.size != names.size * n:
        return 0
    graph = csr_array((np.ones(src.size), (channel * n + src, channel * n + dst)), (src.size, src.size))
    return names.size * int(sparse.csgraph.connected_components(graph, connection="strong")[0] == names.size)
