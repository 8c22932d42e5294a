"""A parts list and its totals."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from flowmodel.fabric.parts.catalogue import Fibre, Part
from flowmodel.notes import Note

KINDS = ("switch", "nic", "cable", "transceiver", "breakout", "gpu")


class Line(NamedTuple):
    """All the parts of one type. ``usd`` and ``watts`` are for all of them, and None if unknown."""

    part: str
    kind: str
    medium: str
    quantity: int
    usd: float | None
    watts: float | None
    estimate: bool = False
    source: str = ""
    date: str = ""


class Use(NamedTuple):
    """Where some parts go. Only a cable has a length, in metres, and the rate at which it runs."""

    tier: str = ""
    length: float | None = None
    speed: float | None = None


@dataclass
class Bill:
    """Parts as they are counted. One that the catalogue lacks has a line with no price."""

    by_use: dict[tuple[str, Use], Line] = field(default_factory=dict)
    """A line for each part and use."""
    assumptions: list[Note] = field(default_factory=list)
    advice: list[Note] = field(default_factory=list)
    """Warnings other than those of missing figures."""

    def add(
        self, name: str, part: Part | None, kind: str, quantity: int, use: Use, cards: int | None = None
    ) -> None:
        """Add some of a part, or of what ``name`` describes. A chassis costs and draws as much as its ``cards``."""
        if not (quantity := int(quantity)):
            return
        line = Line(name, kind, "", quantity, None, None, source="Not in the catalogue.")
        if part is not None:
            n, is_fibre = int(cards or quantity), isinstance(part, Fibre)
            medium = "optical" if is_fibre else getattr(part, "medium", getattr(part, "packaging", ""))
            usd = (
                None
                if part.usd is None
                else n * (part.usd + getattr(part, "usd_per_m", 0) * (use.length or 0))
            )
            watts = None if part.watts is None else n * part.watts
            line = Line(name, kind, medium, quantity, usd, watts, part.estimate, part.source, part.date)
        old = self.by_use.get((name, use))
        self.by_use[name, use] = _sum([old, line]) if old else line

    def beyond(self, other: "Bill") -> "Bill":
        """What must be bought for this bill by somebody who has the parts of the other."""
        more = {}
        for key, line in self.by_use.items():
            old = other.by_use.get(key)
            if not old:
                more[key] = line
            elif line.quantity > old.quantity or (line.usd or 0) > (old.usd or 0):
                usd, watts = (
                    None if now is None else now - (then or 0)
                    for now, then in zip(line[4:6], old[4:6], strict=True)
                )
                more[key] = line._replace(quantity=max(line.quantity - old.quantity, 0), usd=usd, watts=watts)
        return Bill(more, list(self.assumptions), list(self.advice))

    @property
    def lines(self) -> list[Line]:
        """A line for each part."""
        by_part = defaultdict(list)
        for line in self.by_use.values():
            by_part[KINDS.index(line.kind), line.part].append(line)
        return [_sum(by_part[key]) for key in sorted(by_part)]

    @property
    def usd(self) -> float | None:
        return total(line.usd for line in self.lines)

    @property
    def watts(self) -> float | None:
        return total(line.watts for line in self.lines)

    @property
    def counts(self) -> Counter[str]:
        """The parts of each kind."""
        counts = Counter[str]()
        for line in self.lines:
            counts[line.kind] += line.quantity
        return counts

    @property
    def missing(self) -> list[str]:
        """The parts that have no price or no power."""
        return [line.part for line in self.lines if line.usd is None or line.watts is None]

    @property
    def warnings(self) -> list[Note]:
        found = []
        for key, figure, whole in (("usd", "price", "cost"), ("watts", "watts", "power")):
            unknown = [line for line in self.lines if getattr(line, key) is None]
            if parts := "; ".join(f"{line.part} ({line.quantity:,})" for line in unknown):
                found.append(
                    Note(
                        "unknown-total",
                        f"The catalogue has no {figure} for: {parts}. The total {whole} is therefore unknown."
                        " Add what is missing under 'cost.parts'.",
                    )
                )
        return found + self.advice


def _sum(lines: list[Line]) -> Line:
    usd, watts = total(line.usd for line in lines), total(line.watts for line in lines)
    return lines[0]._replace(quantity=sum(line.quantity for line in lines), usd=usd, watts=watts)


def total(figures: Iterable[float | None]) -> float | None:
    """The sum, unless any of the figures is unknown."""
    known = 0.0
    for figure in figures:
        if figure is None:
            return None
        known += figure
    return known
