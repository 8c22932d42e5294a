"""What runs and studies return: typed JSON data that prints, shows in a notebook and writes its files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

from flowmodel.notes import Note, Noted
from flowmodel.results.output.files import write_files
from flowmodel.results.output.table_files import output_paths
from flowmodel.results.text import assumed_lines, labelled, paragraphs, shortened

MOST_NOTES = 30
_Data = TypeVar("_Data", bound=Noted)


class Shown:
    """A result with a text, which a notebook shows above its warnings and its folded assumptions."""

    summary: Any

    def answer(self) -> str:
        """The text without its assumptions and warnings."""
        return repr(self)

    @property
    def notes(self) -> list[Note]:
        """The warnings and then the assumptions, each with its ``kind``, ``code`` and ``text``."""
        return [Note(**row) for row in self.summary["notes"]]

    @property
    def warnings(self) -> list[str]:
        return self.summary["warnings"]

    @property
    def assumptions(self) -> list[str]:
        return self.summary["assumptions"]

    def _repr_html_(self) -> str:
        return f'<pre style="line-height:1.4">{escape(self.answer())}</pre>{notes_html(self.summary)}'


class Summary(Shown, dict[str, object]):
    """A dictionary of plain data. ``print`` shows it as the command line does."""

    _text: Callable[[Any], str]

    @classmethod
    def of(cls, data: _Data, text: Callable[[_Data], str]) -> _Data:
        """The same data, which now prints as its ``text`` and its notes."""
        summary = cls(data)
        summary._text = text
        return cast(_Data, summary)

    @property
    def summary(self) -> Any:
        return self

    def answer(self) -> str:
        return self._text(self)

    def __str__(self) -> str:
        return paragraphs(self.answer(), [*assumed_lines(self.summary), *labelled(self.warnings, "Warning")])


@dataclass(frozen=True, eq=False, repr=False)
class Answer(Shown, Generic[_Data]):
    """A summary with tables beside it."""

    summary: _Data
    """The data of ``--json``."""
    scenario: Any
    """The scenario that it is about."""
    outputs: ClassVar[dict[str, str]]
    """The files of ``--out``, each with the attribute that it holds."""

    def write(self, folder: str | Path, format: str = "csv") -> None:
        """Write the summary and the tables, as ``--out`` does. Their ``format`` is ``csv`` or ``parquet``."""
        outputs = self._written()
        paths = zip(output_paths(folder, outputs, format), outputs.values(), strict=True)
        write_files({path: getattr(self, held) for path, held in paths}, self._read())

    def _written(self) -> dict[str, str]:
        """Those of ``outputs`` that this answer has."""
        return self.outputs

    def _read(self) -> list[Path]:
        """The files that it was made from, which no output may replace."""
        return self.scenario.files()


def notes_html(summary: Noted) -> str:
    warnings, assumptions = summary["warnings"], summary["assumptions"]
    bar = "border-left:4px solid #e08a1e;padding:2px 10px;margin:6px 0"
    parts = [f'<div style="{bar}"><b>Warnings</b>{_list(warnings)}</div>'] * bool(warnings)
    parts += [
        f"<details><summary>Assumptions ({len(assumptions):,})</summary>{_list(assumptions)}</details>"
    ] * bool(assumptions)
    return as_text("".join(parts))


def as_text(html: str) -> str:
    """Keep MathJax from reading dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _list(notes: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in shortened(notes, MOST_NOTES, ''))}</ul>"
