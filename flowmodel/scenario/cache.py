"""Stages: functions of a scenario that declare what they read, and are worked out again only when that changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from flowmodel.results.output.files import digest_of
from flowmodel.scenario.model import Scenario
from flowmodel.spec import Spec

Input = str | Callable[[Scenario], object]
"""A key of the scenario, or a function of the scenario, such as an earlier stage."""
_Options = ParamSpec("_Options")
_Value = TypeVar("_Value")


class _Entry(NamedTuple):
    scenario: Scenario | None
    inputs: dict[Input, object]
    value: Any


Cache = dict[Input, _Entry]
"""The last value of each stage."""
_CACHE: ContextVar[Cache | None] = ContextVar("stages", default=None)
_KEPT: dict[Input, tuple[dict[Path, str | None], _Entry]] = {}
"""What outlives a run: a stage's last value, after the digests of the files that it was made from."""


@contextmanager
def caching(cache: Cache | None = None) -> Iterator[None]:
    """Keep the last value of each stage, in ``cache`` or a new one. This also serves as a decorator.

    A cache lasts for one run, study or sweep and no longer, because a scenario's files and graphs can change
    while its keys stay equal.
    """
    token = _CACHE.set({} if cache is None else cache)
    try:
        yield
    finally:
        _CACHE.reset(token)


@contextmanager
def keeping(kept: Input, scenario: Scenario, may_stay: Callable[[Any], bool]) -> Iterator[None]:
    """A new cache, which takes over one stage's value from the last such block if its files are as they were.

    The stage must read no earlier one. Its value is left for the next block if it ``may_stay``.
    """
    specs = (getattr(scenario, key) for key in vars(kept)["inputs"] if isinstance(key, str))
    files = {path: _digest(path) for spec in specs if isinstance(spec, Spec) for path in spec.files()}
    before, entry = _KEPT.pop(kept, (None, None))
    cache = {kept: entry} if entry and before == files else {}
    del entry  # so that two fabrics are never held at once
    try:
        with caching(cache):
            yield
    finally:
        if kept in cache and None not in files.values() and may_stay(cache[kept].value):
            _KEPT[kept] = files, cache[kept]._replace(scenario=None)


def clear_cache() -> None:
    """Free the fabric and the paths that the last run left for the next one. No result depends on them."""
    _KEPT.clear()


def _digest(path: Path) -> str | None:
    try:
        return digest_of(path)
    except OSError:  # which the file's reader will report
        return None


def stage(
    *declared: Input,
) -> Callable[
    [Callable[Concatenate[Scenario, _Options], _Value]], Callable[Concatenate[Scenario, _Options], _Value]
]:
    """Cache a function of a scenario by its ``declared`` inputs, and give its errors their file and line.

    Any further argument, such as a progress callback, must have no effect on the value.
    """

    def decorate(work: Callable[Concatenate[Scenario, _Options], _Value]) -> Any:
        @wraps(work)
        def cached(scenario: Scenario, *args: _Options.args, **options: _Options.kwargs) -> _Value:
            if (cache := _CACHE.get()) is None:
                with caching():
                    return cached(scenario, *args, **options)
            if cached in cache and cache[cached].scenario is scenario:
                return cache[cached].value
            with scenario.locating():
                inputs = {
                    each: getattr(scenario, each) if isinstance(each, str) else each(scenario)
                    for each in declared
                }
                if cached in cache and _equal(cache[cached].inputs, inputs):
                    value = cache[cached].value
                else:
                    _drop(cache, cached)
                    value = work(scenario, *args, **options)
            cache[cached] = _Entry(scenario, inputs, value)
            return value

        vars(cached)["inputs"] = declared
        return cached

    return decorate


def _equal(before: dict[Input, object], now: dict[Input, object]) -> bool:
    try:
        return before == now
    except ValueError:  # they hold different tables or arrays from Python
        return False


def _drop(cache: Cache, stale: Input) -> None:
    """Let go of a stage and all that was made from it, so that two fabrics are never held at once."""
    cache.pop(stale, None)
    for later in [each for each, entry in cache.items() if stale in entry.inputs]:
        _drop(cache, later)
