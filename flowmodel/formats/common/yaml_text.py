"""YAML in and out, with the line that each key came from."""

from functools import partial
from io import StringIO
from typing import Any

from ruamel.yaml import YAML, YAMLError, events, nodes
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.parser import Parser
from ruamel.yaml.representer import SafeRepresenter

from flowmodel.errors import Key, ScenarioError, TooLargeError

MOST_CHARACTERS = 2_000_000
MOST_NESTING = 40
MOST_VALUES = 500_000
"""With every alias counted as the values that it stands for."""


class _Constructor(SafeConstructor):
    """Reads a date as the text that it is."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    """Writes any subclass of ``str`` as its text."""


_Representer.add_multi_representer(str, lambda self, text: self.represent_str(str(text)))


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    return yaml


def parse_yaml(text: str, place: str) -> tuple[Any, dict[Key, int]]:
    """The data in a YAML 1.2 document, and the line of every key and list entry."""
    if len(text) > MOST_CHARACTERS:
        message = f"it has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. Put long lists in CSV files."
        raise TooLargeError(message, place=place)
    try:
        yaml, lines = _yaml(), dict[Key, int]()
        yaml.Parser = partial(_Parser, place=place)
        root = yaml.compose(text)
        if root is None:
            return None, lines
        _note_lines(root, (), lines, place)
        return yaml.constructor.construct_document(root), lines
    except ScenarioError:
        raise
    except (YAMLError, ValueError, TypeError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = (
            " ".join(filter(None, [getattr(error, "context", ""), getattr(error, "problem", "")])) or error
        )
        pasted = " The file has no-break spaces, which must be plain ones." * ("\xa0" in text)
        raise ScenarioError(
            f"this is not valid YAML: {problem}. Check the indentation (spaces, not tabs), brackets and quotes."
            + pasted,
            place=f"{place}, line {mark.line + 1}" if mark else place,
        ) from None


class _Parser(Parser):
    """Refuses deep nesting and aliases that multiply, before anything is built of them."""

    def __init__(self, loader: YAML, place: str) -> None:
        super().__init__(loader)
        self._place, self._count = place, 0
        self._anchored: dict[str, tuple[int, int]] = {}  # values and depth
        self._open: list[list[Any]] = []  # anchor, values before it, deepest level inside

    def get_event(self) -> Any:
        event, anchored, open_, depth = super().get_event(), self._anchored, self._open, 0
        if isinstance(event, events.CollectionStartEvent):
            open_.append([event.anchor, self._count, len(open_)])
            anchored.pop(event.anchor, None)
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before, deepest = open_.pop()
            depth = deepest - len(open_)
            anchored[anchor] = (self._count - before, depth)
        elif isinstance(event, events.AliasEvent):
            recursive = any(anchor == event.anchor for anchor, _, _ in open_)
            values, depth = (0, MOST_NESTING + 1) if recursive else anchored.get(event.anchor, (1, 0))
            self._count += values
        self._count += isinstance(event, events.ScalarEvent | events.CollectionStartEvent)
        if open_:
            open_[-1][2] = max(open_[-1][2], len(open_) + depth)
        if self._count > MOST_VALUES or len(open_) + depth > MOST_NESTING:
            raise TooLargeError(
                f"with aliases expanded, the limits are {MOST_VALUES:,} values and {MOST_NESTING} levels of nesting, "
                "and this is past them. Flatten it, or put long lists in CSV files.",
                place=f"{self._place}, line {event.start_mark.line + 1}",
            )
        return event


def _note_lines(node: nodes.Node, key: Key, lines: dict[Key, int], place: str) -> None:
    if isinstance(node, nodes.SequenceNode):
        for index, child in enumerate(node.value):
            lines[*key, index] = child.start_mark.line + 1
            _note_lines(child, (*key, index), lines, place)
    elif isinstance(node, nodes.MappingNode):
        for name, child in node.value:
            inner, line = (*key, str(name.value)), name.start_mark.line + 1
            if inner in lines:
                message = f"this key is repeated; it is also on line {lines[inner]}. Keep one."
                raise ScenarioError(message, *inner, place=f"{place}, line {line}")
            lines[inner] = line
            _note_lines(child, inner, lines, place)


def dump_yaml(data: Any) -> str:
    yaml, text = _yaml(), StringIO()
    yaml.sort_base_mapping_type_on_output, yaml.width = False, 110  # type: ignore[assignment]
    try:
        yaml.dump(data, text)
    except YAMLError:
        raise ScenarioError(
            "a graph or table given from Python cannot be written as YAML. Use a file."
        ) from None
    return text.getvalue()
