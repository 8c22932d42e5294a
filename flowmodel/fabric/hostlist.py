"""Slurm's lists of names, such as ``login,rack[1-2]n[01-04,09]``."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from flowmodel.errors import ScenarioError, TooLargeError, suggestion, under
from flowmodel.wording import listed, natural

MOST_NAMES = 1_000_000
"""The most names to which the lists of one file may expand."""
LONGEST_NAME = 255
_PIECE = re.compile(r"\[([^\[\]]*)\]|(,)|([^\[\],]+)|(.)")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_DASHED = re.compile(r"(.{1,99}?)([0-9]{1,18})\s*(?:-|\.\.)\s*\1?([0-9]{1,18})")
Run = tuple[range, int]
"""Numbers, and the width to which they are padded with zeros."""


def expand(text: str, room: int = MOST_NAMES) -> list[str]:
    """The names in a list. They are counted first, and more than ``room`` are refused.

    >>> expand("login,r[1-2]n[08-09,12]")
    ['login', 'r1n08', 'r1n09', 'r1n12', 'r2n08', 'r2n09', 'r2n12']
    """
    patterns = [pattern for pattern in _patterns(text) if pattern]
    if any(sum(map(_length, pattern)) > LONGEST_NAME for pattern in patterns):
        raise ScenarioError(f"{text[:60]!r} has a name of more than {LONGEST_NAME} characters. Shorten it.")
    total = sum(math.prod(map(_choices, pattern)) for pattern in patterns)
    if total > room:
        raise TooLargeError(
            f"{text[:60]!r} stands for {total:,} names, and the limit for a file is {MOST_NAMES:,}. "
            "Narrow the range."
        )
    return ["".join(parts) for pattern in patterns for parts in itertools.product(*map(_spelled, pattern))]


def bracketed(text: str) -> str:
    """A range as people write it, in the form that ``expand`` reads. Any other text stays as it is.

    >>> [bracketed(text) for text in ("h0-h7", "gpu08..11", "h3")]
    ['h[0-7]', 'gpu[08-11]', 'h3']
    """
    return "{}[{}-{}]".format(*match.groups()) if (match := _DASHED.fullmatch(text)) else text


def matching(patterns: Sequence[str], devices: Iterable[str], key: str) -> set[str]:
    """The devices that these choose: names, ranges such as ``gpu[01-16]`` or ``h0-h7``, and patterns with ``*``."""
    known, chosen = {device.lower(): device for device in devices}, set()
    with under(key):
        for pattern in (
            name
            for text in patterns
            for name in ([text] if text.lower() in known else expand(bracketed(text)))
        ):
            names = [name for name in known if fnmatchcase(name, pattern.lower())] if "*" in pattern else []
            if not (found := [known[name] for name in (*names, pattern.lower()) if name in known]):
                raise ScenarioError(
                    f"the fabric has no {pattern!r}.{suggestion(pattern, list(known.values()))} It has "
                    f"{listed(sorted(known.values(), key=natural), 8)}."
                )
            chosen.update(found)
    return chosen


def _patterns(text: str) -> list[list[str | list[Run]]]:
    patterns: list[list[str | list[Run]]] = [[]]
    for match in _PIECE.finditer(text):
        ranges, comma, literal, stray = match.groups()
        if stray:
            raise ScenarioError(f"the brackets of {text[:60]!r} do not pair up. Write a range as n[01-16].")
        if comma:
            patterns.append([])
        else:
            patterns[-1].append(literal or [_run(part) for part in ranges.split(",")])
    return patterns


def _run(text: str) -> Run:
    match = _RANGE.fullmatch(text)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise ScenarioError(f"[{text[:60]}] is not a rising range of numbers. Write one as n[01-16].")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])


def _length(piece: str | list[Run]) -> int:
    return (
        len(piece) if isinstance(piece, str) else max(max(width, len(str(run[-1]))) for run, width in piece)
    )


def _choices(piece: str | list[Run]) -> int:
    return 1 if isinstance(piece, str) else sum(len(run) for run, _ in piece)


def _spelled(piece: str | list[Run]) -> list[str]:
    return [piece] if isinstance(piece, str) else [f"{n:0{width}}" for run, width in piece for n in run]
