"""A stream's choices where it keeps to shortest paths: the next hops at every switch on its way."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from flowmodel.arrays import FloatArray, IntArray, offsets
from flowmodel.notes import Note
from flowmodel.routing.adaptive.balance import NextHops
from flowmodel.routing.adaptive.following import Choices, with_fixed
from flowmodel.routing.policy import Demand, Paths
from flowmodel.routing.shortest.spreading import Spreader

MOST_LISTED_ENTRIES = 2_000_000
"""Groups are balanced pair of homes by pair while that takes no more entries than this."""
UNLISTED = Note(
    "all-to-all-by-capacity",
    "A large all-to-all was spread by capacity, and did not move with the load.",
    about="routing",
)


def branch_choices(spreader: Spreader, demand: Demand, first: Paths) -> Choices:
    """Every entry of a stream's row is an edge. A group is listed by pairs of homes, or stays as it is."""
    fabric, lumped = spreader.fabric, spreader.lumped
    n, n_rows = demand.src.size, first.delay.size
    pairs, pair_owner, pair_count = _listed_pairs(spreader, demand)
    moving = vstack([first.matrix[:n], pairs], format="csr") if pair_owner.size else first.matrix[:n]
    link = np.zeros(spreader.n_columns, np.int64)
    link[lumped.column] = np.arange(fabric.n_links)
    crossed, lengths = link[moving.indices], np.diff(moving.indptr)
    stream = np.arange(lengths.size).repeat(lengths)
    counted = fabric.between_switches[crossed] | (stream < n)
    # What does not move of a group's row: its endpoints' links if it is listed, or else all of it.
    rest = csr_array(
        first.matrix[n:] * ~fabric.between_switches[link] if pair_owner.size else first.matrix[n:]
    )
    rest.eliminate_zeros()
    sender, receiver, n_rest = spreader.n_colours, spreader.n_colours + 1, n_rows - n
    tail, head = lumped.colour[fabric.tail[crossed]], lumped.colour[fabric.head[crossed]]
    ends = np.where(tail < 0, sender, tail), np.where(head < 0, receiver, head)
    entries = offsets(counted), moving.indices[counted].astype(np.int64), np.ones(np.count_nonzero(counted))
    branches = NextHops(offsets(lengths), *ends, *entries, avoidable=moving.data < 1 - 1e-9)
    next_hops, start = with_fixed(branches, moving.data, rest)
    owner = np.concatenate([np.arange(n), pair_owner, np.arange(n, n_rows)])
    count = np.concatenate([np.ones(n), pair_count, np.ones(n_rest)])
    notes = (UNLISTED,) if n_rest and not pair_owner.size else ()

    def paths(flow: FloatArray) -> Paths:
        per_edge = np.diff(next_hops.entries)
        of_entry = np.arange(owner.size).repeat(np.diff(next_hops.starts)).repeat(per_edge)
        data = flow.repeat(per_edge) * next_hops.share * count[of_entry]
        used = data > 0
        matrix = csr_array((data[used], (owner[of_entry[used]], next_hops.column[used])), first.matrix.shape)
        return replace(first, matrix=matrix, assumptions=notes)

    return Choices(next_hops, start, owner, count, paths)


def _listed_pairs(spreader: Spreader, demand: Demand) -> tuple[csr_array | None, IntArray, FloatArray]:
    """A row for each two homes of each group, the group's row, and the pairs of endpoints that it stands for."""
    none, places = (None, np.empty(0, int), np.empty(0)), demand.places(spreader.home)
    n_pairs = int(places @ (places - 1))
    if not 0 < n_pairs <= MOST_LISTED_ENTRIES // 4 or np.diff(spreader.access.starts).max() > 1:
        return none
    owner, src, dst, count = demand.pairs(spreader.home).take(slice(demand.src.size, None))

    def rows(step: int) -> csr_array:
        return spreader.paths(Demand.between(src[::step], dst[::step])).matrix

    step = 1 + n_pairs // 100
    return (rows(1), owner, count) if rows(step).nnz * step <= MOST_LISTED_ENTRIES else none
