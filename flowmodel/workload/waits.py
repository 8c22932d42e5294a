"""Items, flows or jobs that wait for one another in a circle."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

MOST_NAMED = 12


def circle_among(waits: Mapping[str, Iterable[str]]) -> list[str]:
    """Names of which each waits for the next and the last for the first, if there are such."""
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as error:
        return list(error.args[1][:0:-1])
    return []


def none_can_start(circle: Sequence[str]) -> str:
    """The message that refuses such a circle.

    >>> none_can_start(circle_among({"a": ["b"], "b": ["c"], "c": ["a"]}))
    "'a' waits for 'b' waits for 'c' waits for 'a', so none can start. Remove one 'after'."
    """
    names = [*map(repr, circle[:MOST_NAMED]), *["..."] * (len(circle) > MOST_NAMED), repr(circle[0])]
    return f"{' waits for '.join(names)}, so none can start. Remove one 'after'."
