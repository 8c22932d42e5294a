"""Kernels, which numba compiles when they are first needed.

Importing numba and loading its cache takes longer than the whole of a small run, and compiling takes ten times
as long. So numba is imported by the first call that needs it, and a kernel that says how many steps a call
takes is run as plain Python until the process has used up an allowance of them.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial, update_wrapper
from hashlib import sha256
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

State = TypeVar("State")

INTERPRETED_STEPS = 20_000
"""The steps that a process may take in plain Python. They cost about as long as it takes to load numba."""

watchers: list[Callable[[bool], None]] = []
"""Each is called with True when numba begins to compile a function, and with False when it has ended."""


class Kernel:
    """A function that numba compiles with ``options``. Other kernels can call it."""

    steps_left: float = INTERPRETED_STEPS

    def __init__(
        self, function: Callable[..., Any], steps: Callable[..., float] | None = None, **options: Any
    ) -> None:
        self.py_func, self.steps, self.targetoptions = function, steps, options
        update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> Any:
        if Kernel.steps_left > 0 and self.steps is not None:
            Kernel.steps_left -= self.steps(*arguments)
            if Kernel.steps_left > 0:
                with np.errstate(all="ignore"):  # as in compiled code, where hashes wrap round
                    return self.interpreted(*map(_with_attributes, arguments))
        return self.dispatcher(*arguments)

    @cached_property
    def dispatcher(self) -> Any:
        Kernel.steps_left = 0
        return _linking().entry(self.py_func, self.targetoptions, self.stamp())

    def stamp(self) -> str:
        """A digest of all that its machine code depends on: the kernels that it calls, and their constants.

        numba's own stamp covers only the kernel's file, and so misses a change to a callee in another.
        """
        kernels, constants = [self], []
        for kernel in kernels:  # it grows as it is read
            for value in _named(kernel.py_func):
                if isinstance(value, Kernel) and value not in kernels:
                    kernels.append(value)
                elif isinstance(value, (int, float, tuple, np.generic, np.ndarray)):
                    constants.append(value.tolist() if isinstance(value, np.ndarray) else value)
        files = dict.fromkeys(kernel.py_func.__code__.co_filename for kernel in kernels)
        return sha256(
            b"".join(Path(file).read_bytes() for file in files) + repr(constants).encode()
        ).hexdigest()

    @cached_property
    def callee(self) -> Any:
        return _linking().callee(self.py_func, self.targetoptions)

    @cached_property
    def interpreted(self) -> Callable[..., Any]:
        """The plain function, which calls the plain forms of other kernels."""
        code, names = self.py_func.__code__, self.py_func.__globals__
        callees = {
            name: names[name].interpreted for name in code.co_names if isinstance(names.get(name), Kernel)
        }
        return FunctionType(code, names | callees, argdefs=self.py_func.__defaults__)

    @property
    def _numba_type_(self) -> Any:
        """What numba takes this for when it compiles a caller."""
        return self.callee._numba_type_


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a kernel whose machine code is kept on disk. The options are numba's, and ``steps``.

    ``steps`` takes a call's arguments and estimates the passes of its inner loops. A kernel that has it must
    give the same result, to the last bit, as plain Python.
    """
    return partial(compiled, **options) if function is None else Kernel(function, **options)


class _Intrinsic:
    """A plain function, for which a kernel has the machine code of its namesake in ``intrinsics.py``."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    @property
    def _numba_type_(self) -> Any:
        from flowmodel import intrinsics

        return intrinsics.type_of(self.function.__name__)


@_Intrinsic
def by_reference(state: Any) -> Any:
    """In a kernel without reference counts, gives a named tuple that its callees take as one address.

    numba otherwise passes seven values for each of its arrays, which is slow to compile.
    """
    return state


@_Intrinsic
def prefetch(array: Any, index: int) -> None:
    """Begin to bring an element into the processor's cache, and do not wait for it."""


@_Intrinsic
def subtract(record: Any, values: tuple[float, ...]) -> None:
    """Subtract from the first fields of a record of floats, in one instruction."""
    for at, value in enumerate(values):
        record[at] -= value


def elements(*arguments: Any) -> int:
    """The elements of all arrays among the arguments: the steps of a kernel that goes through each about once."""
    return sum(elements(*each) if isinstance(each, tuple) else getattr(each, "size", 0) for each in arguments)


def _named(function: Callable[..., Any]) -> list[Any]:
    """The global values that a function names, whether by themselves or as members of this package's modules."""
    names, scope = function.__code__.co_names, function.__globals__
    modules = [scope[name] for name in names if isinstance(scope.get(name), ModuleType)]
    scopes = [scope, *(vars(module) for module in modules if module.__name__.startswith(__package__))]
    return [each[name] for each in scopes for name in names if name in each]


def _with_attributes(value: Any) -> Any:
    """An argument whose records have their fields as attributes, as they do in compiled code."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_with_attributes, value))
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.view((np.record, value.dtype))
    return value


@cache
def _linking() -> Any:
    from numba.core import event

    from flowmodel import linking

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            for watcher in watchers:
                watcher(True)

        def on_end(self, _: Any) -> None:
            for watcher in watchers:
                watcher(False)

    event.register("numba:compile", Listener())
    return linking
