"""How full hashes may make a link, when each stream picks its path at random."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtr

from flowmodel.arrays import FloatArray, share
from flowmodel.fabric.graph import Fabric

LUCK = np.array([0, 0.1, 0.25, 0.45, 0.65, 0.8, 0.9, 0.96, 0.99, 0.998, 1])
"""The edges of the bands of luck, from the best to the worst. Each band stands at its middle."""
_MIDDLES = (LUCK[1:] + LUCK[:-1]) / 2
COUNTS_TRIED = 48


class HashedLinks(NamedTuple):
    """Each link gets ``expected`` of the ``trials`` streams that could take it, and needs ``one`` seconds for each."""

    expected: FloatArray
    trials: FloatArray
    one: FloatArray

    @classmethod
    def of(cls, fabric: Fabric, streams: FloatArray, busy: FloatArray) -> Self:
        through = [np.bincount(end, streams, fabric.n_nodes)[end] for end in (fabric.tail, fabric.head)]
        return cls(
            streams,
            np.ceil(np.minimum(*through) - 1e-6) * (streams > 0),
            share(busy * (streams > 0), streams),
        )

    def _counts(self) -> FloatArray:
        """For each link, rising counts of streams that cover all but the very worst luck."""
        stride = np.ceil(np.sqrt(self.expected) / 5)[:, None]
        least = np.floor(np.maximum(self.expected[:, None] - 10 * stride, 0))
        return np.minimum(least + stride * np.arange(COUNTS_TRIED), self.trials[:, None])

    def _at_most(self, counts: FloatArray) -> FloatArray:
        trials, chance = self.trials[:, None], np.minimum(share(self.expected, self.trials), 1)[:, None]
        return bdtr(np.minimum(counts, trials), trials.astype(int), chance)

    def _distinct(self, other: FloatArray) -> tuple[Self, FloatArray, FloatArray]:
        """The distinct links, each with its value of ``other``, and each link's place among them."""
        rows, which = np.unique(
            np.column_stack([*self, other]).astype(np.float32), axis=0, return_inverse=True
        )
        *own, values = rows.T.astype(float)
        return type(self)(*own), values, which.ravel()

    def fullest(self, copies: FloatArray) -> FloatArray:
        """For each link and each band of luck, the seconds that the fullest of so many like it needs."""
        links, copies, which = self._distinct(copies)
        counts = links._counts()
        chance = links._at_most(counts) ** copies[:, None]
        at = np.minimum((chance[:, None] < _MIDDLES[:, None]).sum(axis=2), COUNTS_TRIED - 1)
        return (np.take_along_axis(counts, at, axis=1) * links.one[:, None])[which]

    def delays(self, lasts: float) -> FloatArray:
        """For each band of luck, how much longer some link needs than the seconds that the stage ``lasts``."""
        used = self.expected > 0
        links, _, which = type(self)(*(each[used] for each in self))._distinct(np.zeros(used.sum()))
        tried = np.unique(np.maximum(links._counts() * links.one[:, None], lasts))
        fit = np.floor(tried / links.one[:, None] + 1e-3)
        chance = (links._at_most(fit) ** np.bincount(which)[:, None]).prod(axis=0)
        return tried[np.minimum(np.searchsorted(chance, _MIDDLES), tried.size - 1)] - lasts
