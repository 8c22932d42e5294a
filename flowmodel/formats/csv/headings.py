"""What the headings of a table mean, and the units that they give."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from flowmodel.errors import ScenarioError
from flowmodel.units import Quantity

_NOUN = "(?:node|device|host|switch|server|system|sys|rank|gpu|endpoint|end|side|name|id)*"
_PORT = "(?:port|interface|intf|intrfce|iface|if|int|termination)(?:id|name|number|no)?"
_NEAR, _FAR = "(?:a|src|source|from|local)", "(?:b|z|dst|dest|destination|target|to|remote|peer|neighbou?r)"
NEAR_NODE, FAR_NODE = f"{_NOUN}{_NEAR}{_NOUN}|senders?", f"{_NOUN}{_FAR}{_NOUN}|receivers?"
NEAR_PORT, FAR_PORT = (f"{_NOUN}(?:{end}{_NOUN}{_PORT}|{_PORT}{end})" for end in (_NEAR, _FAR))
ANY_PORT = f"{_NOUN}{_PORT}[12]?"
BLANK = "index"
"""What a first column with no heading is called, such as the one that pandas writes."""
_NEVER_IGNORED = re.compile("units?|count|qty|quantity|repeats?|multiplicity")
_QUALIFIER = re.compile("^(?:link|cable|port|flow|message|msg|total|num|n)$")
"""Words that add nothing to a unit, as in ``link_gbps``."""
_WORD = re.compile(r"[^\W_]+(?:/(?i:s|sec)\b)?")


@dataclass(frozen=True)
class Column:
    """A column that a reader wants. ``name`` is its usual heading."""

    name: str
    patterns: tuple[str, ...]
    """Its headings, the surest first: in lower case, without the unit and with their words run together.
    One that matches nothing at all lets the unit stand alone."""
    required: bool = False
    quantity: type[Quantity] | None = None
    signs: str = ""
    """While the column is missing, a heading with this in it is refused, since it may be meant for it."""
    takes_first: bool = False
    """Whether it takes the first of several headings that fit, which are otherwise refused."""


class Heading(NamedTuple):
    text: str
    position: int
    unit: str | None = None


def _stem(text: str, quantity: type[Quantity] | None = None) -> tuple[str, str | None]:
    """The heading's words run together, and the unit that it ends in.

    >>> from flowmodel.units import Rate
    >>> [_stem(text, Rate) for text in ("Link speed (Gb/s)", "speedGbps", "rate in Mbps", "Speed")]
    [('linkspeed', 'Gb/s'), ('speed', 'Gbps'), ('rate', 'Mbps'), ('speed', None)]
    """
    words = _WORD.findall(re.sub(r"(?i)(?:_|\s)(?:per[_\s])?s(?<=b.s)$", "/s", text))
    if quantity and words:
        for parts in ([words[-1]], re.split(r"(?<=[a-z]{3})(?=[A-Z])", words[-1])):
            if unit := quantity.unit_named(parts[-1]):
                rest = [word.lower() for word in words[:-1] + parts[:-1]]
                return "".join(rest[:-1] if rest[-1:] == ["in"] else rest), unit
    return "".join(words).lower(), None


@lru_cache(1024)
def _stem_in(column: Column, text: str) -> tuple[str, str | None]:
    return _stem(text, column.quantity)


def _named(header: Sequence[str]) -> dict[int, str]:
    texts = ["" if re.fullmatch(r"#|Unnamed: \d+", text) else text for text in header]
    return {at: text or BLANK for at, text in enumerate(texts) if text or (at == 0 and any(texts))}


def fitting(header: Sequence[str], columns: Sequence[Column]) -> dict[str, list[Heading]]:
    """The headings that fit each column best. No heading goes to two columns."""
    left, found = _named(header), dict[str, list[Heading]]()
    for level in range(max(len(column.patterns) for column in columns)):
        for column in columns:
            if column.name in found or level >= len(column.patterns):
                continue
            fits = []
            for at, text in left.items():
                stem, unit = _stem_in(column, text[:100])
                bare = _QUALIFIER.sub("", stem) if unit else stem
                if (stem or unit) and any(re.fullmatch(column.patterns[level], one) for one in (stem, bare)):
                    fits.append(Heading(text, at, unit))
            if fits:
                found[column.name] = fits[:1] if column.takes_first else fits
                for heading in found[column.name]:
                    del left[heading.position]
    return found


def chosen(header: Sequence[str], columns: Sequence[Column]) -> tuple[dict[str, Heading], list[Heading]]:
    """Each column's heading, and the other headings."""
    found = fitting(header, columns)
    for first, *others in found.values():
        if others:
            raise ScenarioError(
                f"the columns {first.text[:100]!r} and {others[0].text[:100]!r} give the same thing. Keep one."
            )
    taken = {fits[0].position for fits in found.values()}
    if _named(header).get(0) == BLANK:
        taken.add(0)
    rest = [Heading(text, at) for at, text in enumerate(header) if at not in taken]
    return {name: fits[0] for name, fits in found.items()}, rest


def refuse_if_it_matters(text: str, missing: Sequence[Column]) -> None:
    """Refuse a heading that is not read, if the answer may depend on its column."""
    stem = _stem(text[:100])[0]
    if _NEVER_IGNORED.fullmatch(stem):
        raise ScenarioError(
            f"the column {text[:100]!r} would change what the rows mean, and is not read. Give units in the headings "
            "or the cells, and each entry a row of its own."
        )
    for column in missing:
        words, unit = _stem_in(column, text[:100])
        is_outcome = re.search("finish|end|stop|fct|completion|duration", words)
        alike = unit or (column.signs and re.search(column.signs, stem))
        usual = [column.name, *([column.quantity.example_unit.lower()] if column.quantity else [])]
        if (alike and not is_outcome) or get_close_matches(stem, usual, cutoff=0.75):
            with_unit = ", with its own unit" if column.quantity else ""
            raise ScenarioError(
                f"unknown column {text[:100]!r}. It may be meant as the {column.name!r} of each row. "
                f"If so, head it that way{with_unit}; if not, remove it."
            )
