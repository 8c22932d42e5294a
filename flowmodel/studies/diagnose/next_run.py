"""The run that best tells tied suspects apart."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

import numpy as np

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.errors import UnreachableError
from flowmodel.fabric.graph import Fabric
from flowmodel.studies.diagnose.footprint import Bench, Components
from flowmodel.studies.diagnose.runs import Benchmark

CLEARLY_SLOW, UNHARMED = 1.1, 1.02
"""A run tells two suspects apart if one would make it so many times as long, and the other no more than this."""
LIKELY = 0.75
"""The least chance of each, where hashes choose the paths."""
PARTNERS = 4


class NextRun(TypedDict):
    hosts: list[str]
    kind: str
    bytes: float
    drained: list[str]
    """Cables or switches to take out of service for the run."""
    healthy_s: float
    slow_if: list[str]
    """The suspects that would make it slow. The others would not."""


def next_run(
    bench: Bench, tied: IntArray, left: FloatArray, slowest: Benchmark, names: list[str]
) -> NextRun | None:
    """Of some runs on hosts near the suspects, and of the slowest run with half of them drained, that which splits
    them most evenly. None if none does."""
    components, best, most = bench.components, None, 0
    fabric = components.fabric
    inner = tied[components.cables[tied] @ ~fabric.between_switches[::2] == 0]
    cables = inner[inner < fabric.n_links // 2]
    plain = [
        (Benchmark(slowest.kind, slowest.size, (ranks,)), tied[:0])
        for ranks in _choices_of_hosts(components, tied)
    ]
    drains = [
        (slowest._replace(drained=tuple(components.cables[half].indices.tolist())), half)
        for half in (inner[::2], cables[::2], inner[:1])
        if half.size
    ]
    for benchmark, drained in plain + drains:
        with suppress(UnreachableError):
            found = bench.footprint(benchmark)
            ratio = found.faulty(tied, left) / found.seconds
            slow = (ratio > CLEARLY_SLOW) @ bench.chances > LIKELY
            if (split := min(slow.sum(), ((ratio < UNHARMED) @ bench.chances > LIKELY).sum())) > most:
                most, best = (
                    split,
                    NextRun(
                        hosts=host_names(fabric, np.concatenate(benchmark.groups)),
                        kind=benchmark.kind,
                        bytes=benchmark.size,
                        drained=[components.described(each, 0)["name"] for each in drained],
                        healthy_s=float(found.seconds @ bench.chances),
                        slow_if=[name for name, is_slow in zip(names, slow, strict=True) if is_slow],
                    ),
                )
    return best


def host_names(fabric: Fabric, ranks: IntArray) -> list[str]:
    """Whole servers by their names, and other endpoints by their own."""
    if not (servers := fabric.servers):
        return [_one_word(fabric, rank) for rank in ranks]
    server = servers.server_of(ranks)
    whole = np.bincount(server)[server] == np.append(servers.sizes, np.zeros(servers.spare.size))[server]
    names = (
        servers.name(own) if is_whole else _one_word(fabric, rank)
        for rank, own, is_whole in zip(ranks, server, whole, strict=True)
    )
    return list(dict.fromkeys(names))


def _one_word(fabric: Fabric, endpoint: int) -> str:
    """A list of hosts is split at spaces, so a name that has any gives way to the id."""
    return fabric.nodes.id(endpoint) if " " in (name := fabric.nodes.name(endpoint)) else name


def _choices_of_hosts(components: Components, tied: IntArray) -> Iterator[IntArray]:
    """Half of the suspects' nearest endpoints, or the first, or their neighbours: alone, and with partners."""
    fabric = components.fabric
    cables = tied[tied < fabric.n_links // 2]
    near = _endpoints_below(fabric, cables if cables.size else components.cables[tied].indices)
    others = np.setdiff1d(np.arange(fabric.n_ranks), near)
    leaves = fabric.head[np.isin(fabric.tail, near) & fabric.scale_out]
    beside = np.intersect1d(fabric.tail[np.isin(fabric.head, leaves)], others)
    far = np.setdiff1d(others, beside)
    partners = [beside, far, *np.array_split(far, PARTNERS)]
    seen = set()
    for part in (near[: (near.size + 1) // 2], near[:1], near, beside[:1], beside[:2]):
        for ranks in (part, *(np.union1d(part, _like(fabric, part, each)) for each in partners if each.size)):
            if ranks.size > 1 and ranks.tobytes() not in seen:
                seen.add(ranks.tobytes())
                yield ranks


def _endpoints_below(fabric: Fabric, cables: IntArray) -> IntArray:
    """Those that are nearest to these cables."""
    among = np.arange(fabric.n_ranks)
    nodes = np.union1d(fabric.tail[2 * cables], fabric.head[2 * cables])
    while not (found := np.intersect1d(nodes, among)).size:
        nodes, before = np.union1d(nodes, fabric.head[np.isin(fabric.tail, nodes)]), nodes
        if nodes.size == before.size:
            return among
    return found


def _like(fabric: Fabric, ranks: IntArray, among: IntArray) -> IntArray:
    """As many endpoints again, on the same rails, in servers that are spread over those of ``among``."""
    servers = fabric.servers
    own, others = (np.unique(servers.server_of(each)) if servers else each for each in (ranks, among))
    chosen = others[np.linspace(0, others.size - 1, own.size, dtype=int)]
    if servers is None:
        return chosen
    places = np.unique(servers.place_of(ranks))
    return (servers.first[chosen, None] + places)[places < servers.sizes[chosen, None]]
