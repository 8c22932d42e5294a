"""The streams of a dispatch and a combine, for many groups at once. Shares are of one GPU's tokens."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, group, joined, offsets, spans
from flowmodel.seeds import generator
from flowmodel.workload.collectives.algorithms import Phase, Sends, sends
from flowmodel.workload.collectives.layout import Layout
from flowmodel.workload.moe.gate import Gate, Reach, reach
from flowmodel.workload.plan import Plan

ROUNDING = 1e-9


class Legs(NamedTuple):
    """Within one group, ``share`` of the tokens of member ``origin`` go from ``src`` to ``dst``."""

    origin: IntArray
    src: IntArray
    dst: IntArray
    share: FloatArray
    tree: IntArray


def _legs(origin: AnyArray, src: AnyArray, dst: AnyArray, share: AnyArray, tree: AnyArray | int = -1) -> Legs:
    columns = np.broadcast_arrays(origin, src, dst, share, tree)
    real = (columns[1] != columns[2]) & (columns[3] > 0)
    return Legs(*(column[real] for column in columns))


class Pattern:
    """The traffic of any group that has ``widths`` GPUs in its servers."""

    def __init__(self, gate: Gate, widths: tuple[int, ...], seed: int) -> None:
        self.seed, self.widths = seed, np.array(widths)
        self.reach: Reach = reach(gate, widths, seed)
        self.member = np.arange(sum(widths))
        self.server = np.arange(len(widths)).repeat(widths)

    def legs(self, copying: str) -> Legs:
        origin, receiver = self.member[:, None], self.member[None, :]
        if copying in ("none", "gpu"):
            return _legs(origin, origin, receiver, self.reach.picks if copying == "none" else self.reach.gpu)
        inside = _legs(origin, self._relay[:, self.server], receiver, self.reach.gpu)
        if copying == "server":
            return joined(_legs(origin, origin, self._relay, self.reach.server), inside)
        return joined(*map(self._trees, self.member.tolist()), inside)

    @cached_property
    def _relay(self) -> IntArray:
        """Members by servers: the GPU at the sender's own place, which passes its tokens on."""
        first = offsets(self.widths)[:-1]
        return first + (self.member - first[self.server])[:, None] % self.widths

    def _trees(self, origin: int) -> Legs:
        """One sender's tokens in classes, each of which is multicast to one set of servers.

        The servers' chances are laid end to end in a random order. A token at ``u`` in [0, 1) visits those
        that lie at ``u``, ``u + 1``, ..., so that every server gets exactly its share.
        """
        order = generator(self.seed, "multicast", origin).permutation(self.widths.size)
        ends = np.cumsum(self.reach.server[order])
        cuts = np.unique(np.concatenate([[0, 1], ends % 1]))
        width = np.diff(cuts)
        middle, width = (cuts[:-1] + width / 2)[width > ROUNDING], width[width > ROUNDING]
        place = np.searchsorted(ends, middle[:, None] + np.arange(np.ceil(ends[-1])))
        tree, turn = np.nonzero(place < order.size)
        relay, sender = self._relay[origin, order[place[tree, turn]]], np.array(origin)
        return _legs(sender, sender, relay, width[tree], origin * (order.size + 1) + tree)


class Exchange:
    """The dispatch and the combine of each row of ``groups``.

    ``load`` gives each GPU's tokens as a share of the size, in the shape of ``groups``; all have 1 by default.
    """

    def __init__(self, plan: Plan, groups: IntArray, gate: Gate, load: FloatArray | None = None) -> None:
        plan.require(0, float(groups.size if load is None else np.count_nonzero(load)) * groups.shape[1])
        self.plan, self.gate, self.layout = plan, gate, Layout(plan.fabric, groups)
        self.load = None if load is None else self._by_member(groups, load)
        alike: dict[tuple[int, ...], list[int]] = {}
        for number, widths in enumerate(np.split(self.layout.block_size, self.layout.first_block[1:])):
            alike.setdefault(tuple(widths.tolist()), []).append(number)
        self._kinds = [(Pattern(gate, key, plan.draft.seed), np.array(rows)) for key, rows in alike.items()]
        self._note()

    def _by_member(self, groups: IntArray, values: FloatArray) -> FloatArray:
        ranked = np.take_along_axis(values, np.argsort(groups), axis=1)
        return np.take_along_axis(ranked, np.argsort(np.argsort(self.layout.host.reshape(groups.shape))), 1)

    def _note(self) -> None:
        plan, gate = self.plan, self.gate
        if sampled := max(pattern.reach.sampled for pattern, _ in self._kinds):
            plan.assume(
                f"The experts' shares of the tokens are estimated from a sample of {sampled:,}.",
                code="sampled-experts",
                about="method",
            )
        if gate.copying == "switch":
            plan.assume(
                "The network's switches are taken to multicast at line rate, and not to reduce.",
                code="multicast",
                about="bandwidth",
            )
        if gate.max_servers and gate.copying == "none":
            plan.assume(
                "With a copy of a token for each expert, the limit on its servers saves no bytes.",
                code="server-limit-unused",
                about="method",
            )

    @cached_property
    def picks(self) -> FloatArray:
        """Groups by members: how many of each GPU's experts a token chooses."""
        picks = np.empty((self.layout.n_groups, self.layout.n))
        for pattern, rows in self._kinds:
            picks[rows] = pattern.reach.picks
        return picks

    @property
    def imbalance(self) -> FloatArray:
        """For each group, the work of the busiest GPU's experts over the mean."""
        return self.picks.max(axis=1) / self.picks.mean(axis=1)

    @property
    def is_symmetric(self) -> bool:
        """Whether a combine has the same streams as a dispatch."""
        patterns = [pattern for pattern, _ in self._kinds]
        uneven = any(np.ptp(one.reach.picks) > ROUNDING or np.ptp(one.widths) for one in patterns)
        return not uneven and self.load is None and self.gate.copying != "switch"

    @cached_property
    def dispatch(self) -> Phase:
        return self._phase(self._sends(self.gate.copying))

    @cached_property
    def combine(self) -> Phase:
        """The way back. Where a token was copied, its results are summed, except in a switch."""
        out = self._sends("server") if self.gate.copying == "switch" else self.dispatch.streams
        return self._phase(out._replace(src=out.dst, dst=out.src))

    def _phase(self, streams: Sends) -> Phase:
        layout = self.layout
        leaves = (layout.n_blocks > 1) * 1
        relayed = (layout.widest > 1) * (self.gate.copying in ("server", "switch"))
        return Phase(streams, leaves, np.maximum(1 - leaves, relayed), 0.0)

    def _sends(self, copying: str) -> Sends:
        n, parts = self.layout.n, []
        for pattern, rows in self._kinds:
            legs = pattern.legs(copying)
            if self.load is None:
                legs, base = _merged(legs, n), rows[:, None] * n
                parts.append(sends(base + legs.src, base + legs.dst, legs.share, 0, legs.tree))
                continue
            starts, order = group(legs.origin, n)
            row, origin = np.nonzero(self.load[rows])
            counts = np.diff(starts)[origin]
            chosen, row = order[spans(starts[origin], counts)], rows[row].repeat(counts)
            origin, src, dst, share, tree = (column[chosen] for column in legs)
            parts.append(sends(row * n + src, row * n + dst, share * self.load[row, origin], 0, tree))
        return joined(*parts)


def _merged(legs: Legs, n: int) -> Legs:
    """With one leg for all that a relay passes to one GPU."""
    keys = ((legs.tree + 1) * n + legs.src) * n + legs.dst
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return Legs(*(column[first] for column in legs))._replace(share=np.bincount(which, legs.share))
