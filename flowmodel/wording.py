"""Numbers and names as messages give them."""

import re
from collections.abc import Sequence

import numpy as np


def count(number: int | np.integer, noun: str) -> str:
    """A number with its noun.

    >>> count(1, "cable"), count(1200, "switch"), count(2, "priority")
    ('1 cable', '1,200 switches', '2 priorities')
    """
    plural = noun + "es" if noun.endswith("ch") else re.sub("(?<=[^aeo])y$", "ie", noun) + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def listed(names: Sequence[str], most: int) -> str:
    """The first few names, and how many more there are."""
    rest = len(names) - most
    return ", ".join(names[:most]) + f" and {rest:,} more" * (rest > 0)


def nearest(given: float, choices: Sequence[int]) -> str:
    """The choices on either side of ``given``, from a rising list."""
    below, above = [n for n in choices if n <= given], [n for n in choices if n > given]
    return " or ".join(f"{n:,}" for n in below[-1:] + above[:1])


def nearest_multiples(given: int, unit: int) -> str:
    """The positive multiples of ``unit`` on either side of ``given``."""
    return " or ".join(f"{n * unit:,}" for n in (given // unit, given // unit + 1) if n)


def natural(name: str) -> list[str]:
    """A sort key that puts ``leaf2`` before ``leaf10``."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]
