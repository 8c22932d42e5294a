"""Assumptions and warnings: sentences for people, with codes for programs."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, NoReturn, Protocol, Self, TypedDict

Kind = Literal["assumption", "warning"]
Subject = Literal[
    "answer", "compute", "software", "latency", "bandwidth", "routing", "queues", "buffers", "price", "method"
]
"""What an assumption is about. One about the ``answer`` could always change it, and one about the ``method`` only
records how it was found. The others could change it if their part of the model decides enough of it."""
CUSTOM = "custom"
"""The code of a sentence that a script's own class gave without one."""
LEAST_STAKE = 0.05
"""The least share of an answer that a part of the model must decide, for its assumptions to be printed."""


class Note(str):
    """A sentence with a stable ``code``, and the dotted key that it is about as its ``place``, if there is one.

    The wording may change from one release to the next, so programs should look at the code.

    >>> note = Note("no-effect", "'ode' has no effect here.", "ode")
    >>> note.code, note.place, note.text
    ('no-effect', 'ode', "'ode' has no effect here.")
    """

    code: str
    place: str | None
    kind: Kind
    """A result sets it, by the list in which it finds the note."""
    about: Subject
    matters: bool
    """Whether it could change the answer, and so is printed. ``judged`` decides that for a given answer."""

    def __new__(
        cls,
        code: str,
        text: str,
        place: str | None = None,
        kind: Kind = "assumption",
        about: Subject = "answer",
        matters: bool = True,
    ) -> Self:
        note = super().__new__(cls, text)
        vars(note).update(
            code=code, place=place, kind=kind, about=about, matters=bool(matters) and about != "method"
        )
        return note

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.code, self.text, self.place, self.kind, self.about, self.matters

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a note is frozen, so its {name} cannot be set")

    def __repr__(self) -> str:
        return f"Note({self.code!r}, {self.text!r}, {self.place!r}, {self.kind!r})"

    @property
    def text(self) -> str:
        return str(self)

    def but(self, **changes: Any) -> "Note":
        """The same note with some of its fields changed."""
        fields: dict[str, Any] = vars(self) | {"text": self.text} | changes
        return Note(**fields)

    def of_class(self, name: str) -> "Note":
        """The same note, said of one traffic class."""
        return self.but(text=f"Class {name}: {self}", place=f"classes.{name}")


def as_note(text: str, code: str = CUSTOM, about: Subject = "answer") -> Note:
    return text if isinstance(text, Note) else Note(code, text, about=about)


def idle_key(key: str, because: str) -> Note:
    return Note("no-effect", f"'{key}' has no effect here, because {because}.", key)


class NoteRow(TypedDict):
    kind: Kind
    code: str
    place: str | None
    text: str
    about: Subject
    matters: bool


class Noted(TypedDict):
    """The keys with which every summary ends. The first two are views of the third."""

    warnings: list[str]
    assumptions: list[str]
    notes: list[NoteRow]


class HasNotes(Protocol):
    @property
    def assumptions(self) -> Iterable[Note]: ...
    @property
    def warnings(self) -> Iterable[Note]: ...


class Notes(NamedTuple):
    assumptions: Iterable[Note] = ()
    warnings: Iterable[Note] = ()


def judged(*parts: HasNotes, **stakes: float) -> Notes:
    """The notes of some parts, given the share of an answer that each subject decides; none if it is left out.

    >>> delay = Note("default-delay", "Cables take 502 ns.", about="latency")
    >>> [judged(Notes([delay]), latency=share).assumptions[0].matters for share in (0.01, 0.5)]
    [False, True]
    """
    stakes["answer"] = 1.0
    assumed = (as_note(text) for part in parts for text in part.assumptions)
    return Notes(
        [note.but(matters=stakes.get(note.about, 0.0) >= LEAST_STAKE) for note in assumed],
        [note for part in parts for note in part.warnings],
    )


def noted(*parts: HasNotes) -> Noted:
    """The notes of some parts, such as a fabric and a workload, in order and each once."""
    warnings = _rows("warning", (note for part in parts for note in part.warnings))
    assumptions = _rows("assumption", (note for part in parts for note in part.assumptions))
    return Noted(
        warnings=list(warnings),
        assumptions=list(assumptions),
        notes=[*warnings.values(), *assumptions.values()],
    )


def notes_in(summary: Mapping[Any, Any]) -> Notes:
    """The reverse of ``noted``."""
    notes = [Note(**row) for row in summary.get("notes", ())]
    return Notes(*([note for note in notes if note.kind == kind] for kind in ("assumption", "warning")))


def _rows(kind: Kind, texts: Iterable[str]) -> dict[str, NoteRow]:
    """By their texts. A note that comes twice matters if it did either time."""
    rows: dict[str, NoteRow] = {}
    for note in map(as_note, texts):
        row = NoteRow(
            kind=kind, code=note.code, place=note.place, text=note.text, about=note.about, matters=False
        )
        rows.setdefault(note.text, row)["matters"] |= note.matters
    return rows
