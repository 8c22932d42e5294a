"""The fewest spines and cores that join a number of leaves."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.fabric.cabling import Cabling
from flowmodel.notes import Note

MOST_WASTE = 2
"""Cables are spread evenly, unless that takes more than this many times the switches that have the ports for them."""


class Uplinks(NamedTuple):
    """Each switch below has ``up`` cables, dealt over ``switches`` above."""

    switches: int
    up: int

    def down(self, below: int) -> int:
        """The most cables that one switch above takes from this many."""
        return -(-below * self.up // self.switches)

    def of(self, below: IntArray) -> IntArray:
        """A row for each of these places below: the places above of its cables' other ends."""
        return np.sort((below[:, None] * self.up + np.arange(self.up)) % self.switches)


def uplinks(down: int, ratio: float) -> int:
    return max(1, round(down / ratio))


def most_down(radix: int, ratio: float) -> int:
    return min(radix - 1, math.floor(radix * ratio / (1 + ratio) + 1e-9))


def uplink_options(below: int, least: int, most: int, ports: int) -> Iterator[Uplinks]:
    """The ways to take ``least`` to ``most`` cables from each switch below into switches of ``ports``."""
    small = range(1, math.isqrt(most) + 2)
    for parallel in sorted({*small, *(-(-least // n) for n in small)}):
        switches = -(-least // parallel)
        if below * parallel <= ports and switches * parallel <= most:
            yield Uplinks(switches, switches * parallel)
    fewest = -(-below * most // ports)
    even = (n for n in range(fewest, MOST_WASTE * fewest + 1) if most % n == 0)
    if below <= ports and least <= most and not any(even):
        yield Uplinks(fewest, most)


class Tiers(NamedTuple):
    """Leaves in pods, each pod with its spines. With several pods, the j-th spines of all share their cores."""

    leaves: int
    pod: int
    """The leaves in a full pod."""
    spines: Uplinks
    cores: Uplinks = Uplinks(0, 0)
    sharing: int = 1
    """The spines of one pod that have the same cores."""
    last: Uplinks = Uplinks(0, 0)
    """The cores of the spines that are left over from that."""

    @property
    def pods(self) -> int:
        return -(-self.leaves // self.pod)

    @property
    def size(self) -> tuple[int, int]:
        """The switches and the cables above the leaves."""
        runs, rest = divmod(self.spines.switches, self.sharing)
        switches = self.pods * self.spines.switches + runs * self.cores.switches + self.last.switches
        to_cores = runs * self.sharing * self.cores.up + rest * self.last.up
        return switches, self.leaves * self.spines.up + self.pods * to_cores

    @property
    def is_even(self) -> bool:
        return not any(one.up % one.switches for one in (self.spines, self.cores, self.last) if one.up)

    @property
    def is_regular(self) -> bool:
        """Whether all the switches of a tier are cabled alike."""
        return self.is_even and self.sharing == 1 and not self.leaves % self.pod

    def wire(self, plan: Cabling, leaves: IntArray) -> None:
        spines = plan.switches("spine", self.pods * self.spines.switches).reshape(self.pods, -1)
        pod, place = np.divmod(np.arange(self.leaves), self.pod)
        plan.connect(leaves[:, None], spines[pod[:, None], self.spines.of(place)])
        for first in range(0, self.spines.switches * (self.pods > 1), self.sharing):
            run = spines[:, first : first + self.sharing]
            up = self.cores if run.shape[1] == self.sharing else self.last
            cores = plan.switches("core", up.switches)
            plan.connect(run.reshape(-1, 1), cores[up.of(np.arange(run.size))])

    def notes(self, down: int, asked: tuple[float, float]) -> list[Note]:
        """The ratios that were built, where they are not those asked for. A full leaf has ``down`` NICs."""
        built = [("leaf", down, self.spines.up), ("spine", self.spines.down(self.pod), self.cores.up)]
        notes = [
            Note(
                "rounded-oversubscription",
                f"A full {tier} has {below} cables down and {up} up: {below / up:.3g} to 1, "
                f"for the {ratio:g} to 1 that was asked.",
            )
            for (tier, below, up), ratio in zip(built, asked, strict=True)
            if up and not math.isclose(below / up, ratio, rel_tol=1e-3)
        ]
        if not self.is_even:
            notes.append(
                Note(
                    "uneven-uplinks",
                    "A switch's uplinks do not divide evenly, so some switches above take one more.",
                    about="method",
                )
            )
        return notes


def fewest(leaves: int, pods: Iterable[int], least: int, most: int, radix: int, ratio: float = 1) -> Tiers:
    """The smallest tiers over these sizes of pod, with ``least`` to ``most`` uplinks on each leaf.

    ``radix`` is that of the spines and cores, and ``ratio`` the spines' oversubscription. Whatever serves one ratio
    also serves a higher one, so a thinner fabric is never the larger.
    """

    def options(pod: int) -> Iterator[Tiers]:
        count = -(-leaves // pod)
        if count == 1:
            yield from (Tiers(leaves, pod, spines) for spines in uplink_options(pod, least, most, radix))
            return
        for spines in uplink_options(pod, least, most, most_down(radix, ratio)):
            down = spines.down(pod)
            room = uplinks(down, ratio), radix - down, radix
            for cores in uplink_options(count, *room):
                sharing = min(radix // cores.down(count), spines.switches)
                rest = count * (spines.switches % sharing)
                last = min(uplink_options(rest, *room)) if rest else Uplinks(0, 0)
                yield Tiers(leaves, pod, spines, cores, sharing, last)

    everything = (tiers for pod in pods for tiers in options(pod))
    return min(everything, key=lambda tiers: (*tiers.size, -tiers.pod, tiers.sharing))
