"""Cases that show what a key does. Each ``keys_*.py`` beside this file lists some as ``CASES``.

    BASE = "{fabric: {kind: fat-tree, k: 4}, workload: {kind: shift, size: 1MB}}"
    CASES = [
        *changes(BASE, {"fabric.k": 6, "workload.0.size": "2MB"}),
        *changes(BASE, {"cost.years": 3}, by="cost"),
        *refused(BASE, {"format": 2}),
        *no_effect(BASE, {"switches.buffer": "1MB"}),
    ]

The base is a scenario as YAML text or a mapping, and each dotted key is set over it alone, as by ``--set``.
A case counts for every key on its dotted path. The options are:

``given``: dotted keys to set over the base first.
``by``: the function of ``fm`` that gives the answer, ``run`` by default; or any function of the scenario.
``files``: the text of the files that the scenario names, by name.
"""

import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import flowmodel as fm
from flowmodel.scenario.document import Source, parse_yaml
from flowmodel.scenario.overrides import with_overrides
from flowmodel.spec import Spec

DATA = Path(__file__).parents[1] / "data"
NOTES = ("assumptions", "warnings")
_answers = {}


@dataclass(frozen=True, eq=False)
class Case:
    expected: str
    base: Any
    key: str
    value: Any
    by: str | Callable = "run"
    given: Mapping = field(default_factory=dict)
    files: Mapping = field(default_factory=dict)

    @cached_property
    def before(self):
        data = parse_yaml(self.base, "base")[0] if isinstance(self.base, str) else self.base
        source = Source(folder=Path(_folder(tuple(self.files.items())).name))
        return fm.Scenario.from_data(data, source, self.given)

    @cached_property
    def after(self):
        return self.before.with_values({self.key: self.value})

    @cached_property
    def steps(self):
        """Each spec on the dotted path, as its own dotted key, the spec, and the key that is taken from it."""
        try:
            return self._steps(self.after)
        except fm.ScenarioError:
            return self.steps_before

    @cached_property
    def steps_before(self):
        return self._steps(self.before)

    @cached_property
    def parts(self):
        """The dotted key, with a place for each name in a list."""
        return next(
            iter(with_overrides(self.before.to_data(), {self.key: self.value}, Source())[1].overrides)
        )

    def _steps(self, node):
        found, parts = [], self.parts
        for depth, part in enumerate(parts):
            if isinstance(node, Spec):
                found.append((".".join(map(str, parts[:depth])), node, part))
                node = getattr(node, keys_of(type(node)).get(part, part), None)
            elif node is not None:
                node = (node if isinstance(node, Mapping) else dict(enumerate(node))).get(part)
        return found

    def outcome(self):
        """``changes``, ``refused`` or ``no effect``; or else a sentence on what went wrong."""
        old = _answer(self.before, self.by)
        try:
            new = _answer(self.after, self.by)
        except fm.ScenarioError as error:
            named = self.steps[-1][2] in (*error.key, *_words(error.message))
            return "refused" if named else f"refused without naming the key: {error}"
        differ = _differ(*(self._figures(answer) for answer in (old, new)))
        said = any(
            "no effect" in note and {key for _, _, key in self.steps} & set(_words(note))
            for note in set(_notes(new)) - set(_notes(old))
        )
        if said:
            return "said to have no effect, but the figures change" if differ else "no effect"
        return "changes" if differ else "ignored in silence"

    def _figures(self, answer):
        """The numbers of an answer, less any that is named after the key and only repeats its value."""
        key = self.steps[-1][2]
        specs = (self.steps_before[-1][1], self.steps[-1][1])
        values = [value for spec in specs if isinstance(value := getattr(spec, key, None), Real)]
        return [
            figure
            for label, figure in _leaves(answer)
            if callable(self.by) or (isinstance(figure, Real) and not (key in label and figure in values))
        ]


def _cases(expected):
    return lambda base, values, **options: [Case(expected, base, *each, **options) for each in values.items()]


changes, refused, no_effect = _cases("changes"), _cases("refused"), _cases("no effect")


def keys_of(spec):
    """A class's keys as a scenario file has them, and the attribute of each."""
    return {about.alias or name: name for name, about in spec.model_fields.items()}


@cache
def _folder(files):
    folder = tempfile.TemporaryDirectory()
    for name, text in files:
        Path(folder.name, name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def _answer(scenario, by):
    key = (repr(scenario.to_data()), by)
    if key not in _answers:
        found = by(scenario) if callable(by) else getattr(fm, by)(scenario)
        if isinstance(found, fm.Result):
            found = {**found.summary, "on each link": found.links["bytes"]}
        _answers[key] = getattr(found, "summary", found)
    return _answers[key]


def _notes(answer):
    return [note for name in NOTES for note in answer.get(name, ())] if isinstance(answer, Mapping) else []


def _words(text):
    return "".join(letter if letter.isalnum() or letter == "_" else " " for letter in text).split()


def _leaves(node, label=""):
    if hasattr(node, "to_numpy") or hasattr(node, "tolist"):
        node = node.to_dict("list") if hasattr(node, "columns") else node.tolist()
    if isinstance(node, Mapping):
        kept = {key: value for key, value in node.items() if key not in (*NOTES, "notes")}
        return [leaf for key, value in kept.items() for leaf in _leaves(value, str(key))]
    if isinstance(node, list | tuple):
        return [leaf for value in node for leaf in _leaves(value, label)]
    return [(label, node)]


def _differ(old, new):
    return len(old) != len(new) or not all(map(_same, old, new))


def _same(a, b):
    if isinstance(a, Real) and isinstance(b, Real):
        return math.isclose(a, b, rel_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    return a == b
