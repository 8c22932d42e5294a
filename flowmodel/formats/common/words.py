"""Text as a stream of words, for the formats in which white space is the only separator."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from flowmodel.errors import ScenarioError
from flowmodel.formats.common.text import place, read_text
from flowmodel.notes import Note

_WHOLE = re.compile(r"[0-9]{1,18}")
_NUMBER = re.compile(r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,3})?")


def whole(word: str, what: str, least: int = 0) -> int:
    if not _WHOLE.fullmatch(word) or int(word) < least:
        raise ScenarioError(f"{what} is {word[:40]!r}. Write a whole number of {least} or more, in digits.")
    return int(word)


def number(word: str, what: str) -> float:
    if not _NUMBER.fullmatch(word) or float(word) > 1e18:
        raise ScenarioError(f"{what} is {word[:40]!r}. Write a number from 0 to 1e18, such as 2.5.")
    return float(word)


def with_unit(word: str, what: str, units: dict[str, float], example: str) -> float:
    """A number joined to one of ``units``, in base units."""
    match = _NUMBER.match(word)
    factor = units.get(word[match.end() :]) if match else None
    if not match or factor is None or not float(match[0]) * factor < 1e30:
        raise ScenarioError(f"{what} is {word[:40]!r}. Write a number joined to a unit, such as {example}.")
    return float(match[0]) * factor


class Cursor:
    """Inside ``with``, gives every ``ScenarioError`` the file and the line that was last reached."""

    def __init__(self, path: Path, line: int | None = None) -> None:
        self.path, self.line = path, line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ScenarioError) and not error.place:
            error.place = self.place

    @property
    def place(self) -> str:
        return place(self.path, self.line)

    def lines(self) -> Iterator[str]:
        """The lines that hold anything once a comment after ``#`` is cut off."""
        for number, line in enumerate(io.StringIO(read_text(self.path)), 1):
            if content := line.partition("#")[0].strip():
                self.line = number
                yield content
        self.line = None


class WordCursor(Cursor):
    """For a file whose words may be split over its lines in any way."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._words = (word for content in self.lines() for word in content.split())

    def take(self, what: str) -> str:
        if (word := next(self._words, None)) is None:
            raise ScenarioError(
                f"the file ends before {what}. Add what is missing, or lower the count at its top."
            )
        return word

    def take_whole(self, what: str, least: int = 0) -> int:
        return whole(self.take(what), what, least)

    def surplus(self, declared: str) -> list[Note]:
        """A warning if more records follow those that the file declares. Prose may follow them freely."""
        if not next(self._words, "").isdecimal():
            return []
        return [
            Note(
                "surplus-rows",
                f"{self.path.name} declares {declared} and lists more. As in the simulator, the rest are not read."
                " Raise the count at its top to have them read.",
            )
        ]
