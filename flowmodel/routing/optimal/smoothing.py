"""A quick stand-in for the linear program, which finds most of the paths that it will need.

The fullest edge's load is replaced by a smooth maximum: the sum of ``room * exp(sharpness * load)``. Each pair
in turn moves traffic from its dearer ways to its cheapest, at the prices that this sum's gradient sets.
"""

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.compiler import compiled

LARGEST_EXPONENT = 300.0


def smooth(
    loads: csr_array,
    fixed: FloatArray,
    first: IntArray,
    part: FloatArray,
    room: FloatArray,
    sharpness: float,
    sweeps: int,
) -> tuple[FloatArray, FloatArray]:
    """Better parts for the ways, and the edges' prices. Pair ``p`` has the ways from ``first[p]`` on."""
    part, load = part.copy(), part @ loads + fixed
    exponent = sharpness * (load / load.max() - 1)
    starts, edges = loads.indptr.astype(np.int64), loads.indices.astype(np.int64)
    _sweep(starts, edges, loads.data * (sharpness / load.max()), first, part, room, exponent, sweeps)
    return part, room * np.exp(exponent - exponent.max())


@compiled(error_model="numpy")
def _sweep(
    starts: IntArray,
    edges: IntArray,
    push: FloatArray,
    first: IntArray,
    part: FloatArray,
    room: FloatArray,
    exponent: FloatArray,
    sweeps: int,
) -> None:
    price, change = np.empty(room.size), np.zeros(room.size)
    for edge in range(room.size):
        price[edge] = room[edge] * np.exp(max(exponent[edge], -LARGEST_EXPONENT))
    for _ in range(sweeps):
        for pair in range(first.size - 1):
            best, least = -1, np.inf
            for way in range(first[pair], first[pair + 1]):
                cost = 0.0
                for at in range(starts[way], starts[way + 1]):
                    cost += push[at] * price[edges[at]]
                if cost < least:
                    best, least = way, cost
            for way in range(first[pair], first[pair + 1]):
                if way == best or part[way] == 0:
                    continue
                for at in range(starts[best], starts[best + 1]):
                    change[edges[at]] += push[at]
                for at in range(starts[way], starts[way + 1]):
                    change[edges[at]] -= push[at]
                # Newton's step on the logarithm of (what the move saves) / (what it costs).
                saved, paid, saved_slope, paid_slope, steepest = 0.0, 0.0, 0.0, 0.0, 0.0
                for at in range(starts[way], starts[way + 1]):
                    fall = max(-change[edges[at]], 0.0)
                    saved += fall * price[edges[at]]
                    saved_slope += fall * fall * price[edges[at]]
                for at in range(starts[best], starts[best + 1]):
                    rise = max(change[edges[at]], 0.0)
                    paid += rise * price[edges[at]]
                    paid_slope += rise * rise * price[edges[at]]
                    steepest = max(steepest, rise)
                moved = 0.0
                if saved > paid > 0:
                    gain = np.log(saved / paid)
                    moved = min(
                        part[way], gain / (saved_slope / saved + paid_slope / paid), (1 + gain) / steepest
                    )
                part[way] -= moved
                part[best] += moved
                for row in (way, best):
                    for at in range(starts[row], starts[row + 1]):
                        edge = edges[at]
                        if moved * change[edge] != 0:
                            exponent[edge] += moved * change[edge]
                            price[edge] = room[edge] * np.exp(max(exponent[edge], -LARGEST_EXPONENT))
                        change[edge] = 0.0
