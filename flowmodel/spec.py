"""The base of every part of a scenario: frozen, strict about its keys, and the same in YAML and Python."""

import ast
import inspect
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from flowmodel.errors import ScenarioError, TooLargeError, check_choice, suggestion
from flowmodel.notes import Note, idle_key
from flowmodel.units import Quantity

LARGEST_COUNT = 10**12
_FOLDER: ContextVar[Path] = ContextVar("folder", default=Path())


@contextmanager
def paths_relative_to(folder: Path) -> Iterator[None]:
    """Read the ``InputFile`` fields of specs made inside as relative to ``folder``."""
    token = _FOLDER.set(folder)
    try:
        yield
    finally:
        _FOLDER.reset(token)


def _existing(path: Path) -> Path:
    found = (_FOLDER.get() / path.expanduser()).resolve()
    if not found.is_file():
        raise ScenarioError(
            f"there is no file {str(path)!r} (looked for {found}). Paths are relative to the scenario file."
        )
    return found


def _not_yes_or_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ScenarioError(f"{str(value).lower()} is not a number. Give a number, such as 1.")
    return value


InputFile = Annotated[Path, AfterValidator(_existing)]
"""A file that the scenario reads. ``Spec.files`` finds these, so that no output replaces one."""
Count = Annotated[int, Field(gt=0, le=LARGEST_COUNT), BeforeValidator(_not_yes_or_no)]
Whole = Annotated[int, Field(ge=0, le=LARGEST_COUNT), BeforeValidator(_not_yes_or_no)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_yes_or_no)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_yes_or_no)]


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | int | float | Mapping | BaseModel) else given


class _Lone(BeforeValidator):
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        many = handler(schema)
        return {"anyOf": [many, many["items"]]}


_Entry = TypeVar("_Entry")
OneOrMany = Annotated[tuple[_Entry, ...], _Lone(_listed)]
"""A list, for which one entry may stand."""


@contextmanager
def clear_errors() -> Iterator[None]:
    """Turn pydantic's report into one ``ScenarioError`` for the first fault."""
    try:
        yield
    except ValidationError as report:
        fault = report.errors()[0]
        cause = fault.get("ctx", {}).get("error")
        if isinstance(cause, ScenarioError):
            cause.key = cause.key if cause.place else (*fault["loc"], *cause.key)
            raise cause from None
        wanted = fault["msg"].removeprefix("Value error, ").replace("Input should", "It should")
        wanted = wanted.replace("a valid tuple", "a list").replace("Tuple should", "It should")
        given = repr(fault["input"])
        message = f"{given[:60]}{'...' * (len(given) > 60)} will not do. {wanted}."
        raise ScenarioError(message, *fault["loc"]) from None
    except RecursionError:
        raise TooLargeError(
            "the values are nested too deeply, or contain themselves. Flatten them."
        ) from None


if TYPE_CHECKING:
    _Model = BaseModel
else:

    class _ClearErrors(type(BaseModel)):
        def __call__(cls, *args: Any, **fields: Any) -> Any:
            with clear_errors():
                return super().__call__(*args, **fields)

    class _Model(BaseModel, metaclass=_ClearErrors):
        model_config = ConfigDict(defer_build=True)


class Spec(_Model):
    """A part of a scenario. The docstrings of a subclass and its fields become the schema's descriptions."""

    model_config = ConfigDict(
        frozen=True,
        populate_by_name=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    open_keys: ClassVar[tuple[str, ...]] = ()
    """The keys whose default gives way to other settings. Left open, such a key has no value of its own."""

    def _values(self) -> dict[str, Any]:
        """All that behaviour may follow, and so what two specs are compared by."""
        return self.__dict__ | {key: None for key in self.open_keys if key not in self.model_fields_set}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (self is other or self._values() == other._values())

    def __hash__(self) -> int:
        return hash(frozenset(self._values().items()))

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, given: Any, validate: Any) -> Any:
        if isinstance(given, cls):
            return given
        chosen, given = cls._interpret(given)
        if chosen is not cls:
            return chosen.model_validate(given)
        cls._check_keys(given)
        words = _word_keys(cls)
        return validate({key: _lower(value) if key in words else value for key, value in given.items()})

    @classmethod
    def _interpret(cls, given: Any) -> tuple[type["Spec"], Any]:
        """The class and the keys that ``given`` stands for. A bare word is short for ``{kind: word}``."""
        if isinstance(given, str) and "kind" in cls.model_fields:
            return cls, {"kind": given}
        return cls, given

    @classmethod
    def _check_keys(cls, given: Any) -> None:
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        if not isinstance(given, Mapping):
            raise ScenarioError(
                f"{given!r:.60} will not do. Give a mapping with keys from: {', '.join(fields)}."
            )
        for key, value in given.items():
            if key not in fields and key not in cls.model_fields:
                raise ScenarioError(
                    f"unknown key {key!r} (given {value!r:.60}).{suggestion(key, fields)} "
                    f"The keys here are {', '.join(fields)}.",
                    str(key),
                )
        for key, field in fields.items():
            if field.is_required() and key not in given:
                text = descriptions(cls).get(key)
                meaning = f": {text.splitlines()[0]}" if text else "."
                raise ScenarioError(f"the key {key!r} is missing. Add it{meaning}")

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        found = handler(schema)
        for key, field in handler.resolve_ref_schema(found).get("properties", {}).items():
            if text := descriptions(cls).get(key):
                field["description"] = text
        return found

    def given(self) -> dict[str, Any]:
        """The fields that were given, with their values as they are. An equal spec can be made from them."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def to_data(self) -> dict[str, Any]:
        """The keys that were given, as plain data from which an equal spec can be made."""
        return {
            field.alias or name: _plain(getattr(self, name))
            for name, field in sorted(type(self).model_fields.items(), key=lambda item: item[0] != "kind")
            if name in self.model_fields_set or name == "kind"
        }

    def files(self) -> list[Path]:
        """Every file that this spec reads."""
        return [path for _, value in self for path in _files(value)]

    def changed(self, *keys: str) -> list[str]:
        """Those of ``keys``, or of all keys but ``kind``, whose value is not the default."""
        fields, values = type(self).model_fields, self._values()
        return [
            fields[key].alias or key
            for key in keys or [key for key in fields if key != "kind"]
            if values[key]
            != (None if key in self.open_keys else fields[key].get_default(call_default_factory=True))
        ]

    def one_of(self, *keys: str) -> str:
        """The one of these keys that has a value. It is an error if none has, or several."""
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            raise ScenarioError(f"give one of {', '.join(keys)}, not {' and '.join(given) or 'none'}.")
        return given[0]

    def no_effect(self, *keys: str, because: str, under: str = "") -> list[Note]:
        """A sentence for a run's assumptions about each of the ``changed`` keys, which lie ``under`` a dotted key.

        >>> class Fan(Spec):
        ...     blades: int = 3
        >>> Fan(blades=5).no_effect("blades", because="the fan is off", under="server.fan")[0].text
        "'server.fan.blades' has no effect here, because the fan is off."
        >>> Fan(blades=3).no_effect("blades", because="the fan is off")
        []
        """
        prefix = f"{under}." if under else ""
        return [idle_key(prefix + key, because) for key in self.changed(*keys)]


@cache
def descriptions(spec: type[Spec]) -> dict[str, str]:
    """Each key's docstring. pydantic would read them as each class is made, a third of a command's start-up."""
    texts: dict[str, str] = {}
    for owner in reversed([each for each in spec.__mro__ if issubclass(each, Spec)]):
        with suppress(OSError, TypeError, SyntaxError):  # a class typed at a prompt has no source
            definition: Any = ast.parse(dedent(inspect.getsource(owner))).body[0]
            for line, below in pairwise([*definition.body, None]):
                match line, below:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        texts[name] = inspect.cleandoc(text)
                    case ast.AnnAssign(ast.Name(name)), _:
                        texts[name] = ""
    return {
        field.alias or name: field.description or texts.get(name, "")
        for name, field in spec.model_fields.items()
    }


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


@cache
def _word_keys(spec: type[Spec]) -> set[str]:
    """The keys whose value is one of some words, which may be written in any case: ``ECMP``, ``RoCE``."""
    fields = spec.model_fields
    literal = [name for name, field in fields.items() if get_origin(field.annotation) is Literal]
    return {"kind", "engine", "algorithm", *literal}


def _plain(value: Any) -> Any:
    if isinstance(value, Spec):
        return value.to_data()
    if isinstance(value, Quantity | Path):
        return str(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _files(value: Any) -> list[Path]:
    if isinstance(value, Spec):
        return value.files()
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [path for item in value for path in _files(item)]
    return [value] if isinstance(value, Path) else []


def merged(preset: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """``given`` over ``preset``, key by key at every depth, unless a part names another ``kind``."""
    whole = {**preset, **given}
    for key in preset.keys() & given.keys():
        base, over = preset[key], given[key]
        if isinstance(base, Mapping) and isinstance(over, Mapping) and base.get("kind") == over.get("kind"):
            whole[key] = merged(base, over)
    return whole


class OverPreset(Spec):
    """A spec whose ``kind`` picks a preset, which its other keys override."""

    @abstractmethod
    def _preset(self) -> Mapping[str, Any]:
        """The preset's keys, as a scenario would give them."""

    def resolved(self) -> Self:
        """This spec with its preset filled in under the keys that were given."""
        return self.model_validate(merged(self._preset(), self.to_data()))

    def _values(self) -> dict[str, Any]:
        return OverPreset.resolved(self).__dict__


class Family(Spec):
    """A union of specs told apart by ``kind``.

    A direct subclass, such as ``Topology``, is the union. Each class below it that declares
    ``kind: Literal[...]`` joins the union by being defined, and a field typed as the union accepts it.
    """

    kinds: ClassVar[dict[str, type["Family"]]]
    kind: str

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if Family in cls.__bases__:
            cls.kinds = {}
        declared = cls.model_fields["kind"].annotation
        if all(
            base.model_fields["kind"].annotation != declared
            for base in cls.__bases__
            if issubclass(base, Family)
        ):
            for kind in get_args(declared):
                if kind not in cls.kinds or is_from_script(
                    cls.kinds[kind]
                ):  # a notebook's cell may run again
                    cls.kinds[kind] = cls

    def to_data(self) -> dict[str, Any]:
        data = super().to_data()
        return data | {"kind": ScriptKind(type(self), self.kind)} if is_from_script(type(self)) else data

    @classmethod
    def _interpret(cls, given: Any) -> tuple[type[Spec], Any]:
        _, given = super()._interpret(given)
        kind = given.get("kind") if isinstance(given, Mapping) else None
        if isinstance(kind, ScriptKind) and issubclass(kind.spec, cls):
            return kind.spec, {**given, "kind": kind.declared}
        if Family not in cls.__bases__:
            return cls, given
        if kind is None:
            raise ScenarioError(f"{given!r:.60} has no 'kind'. Give one of {', '.join(sorted(cls.kinds))}.")
        check_choice(kind := _lower(kind), cls.kinds, "kind")
        return cls.kinds[kind], given


def is_from_script(part: Any) -> bool:
    """Whether a spec's class, or a method, is not one of the package's."""
    is_other_class = isinstance(part, type) and not issubclass(part, Spec)
    return not is_other_class and part.__module__.partition(".")[0] != __package__


class ScriptKind(str):
    """The ``kind`` of a script's own class in plain data. It carries the class, wherever the data is taken.

    A class that has no kind of its own goes by its name, so that no file passes it off as its parent.
    """

    spec: type[Family]
    declared: str

    def __new__(cls, spec: type[Family], declared: str) -> Self:
        owner = spec.kinds.get(declared, spec)
        kind = super().__new__(cls, declared if owner.__name__ == spec.__name__ else spec.__name__)
        kind.spec, kind.declared = spec, declared
        return kind

    def __reduce__(self) -> tuple[Any, ...]:
        return ScriptKind, (self.spec, self.declared)

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.spec is getattr(other, "spec", self.spec)

    __hash__ = str.__hash__
