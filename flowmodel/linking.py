"""How numba puts a kernel together with those that it calls.

Left to itself, numba optimises every function together with all that it calls, and makes machine code of them. It
does so at each level of calls, and again for each literal argument, though only the outermost copy ever runs. Here
a callee stays as intermediate code, and a kernel that Python calls is optimised once, as a whole program.
"""

import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import codegen, compiler, types
from numba.core.registry import CPUDispatcher


def entry(function: Callable[..., Any], options: dict[str, Any], stamp: str) -> Any:
    """The function for Python to call. Its machine code is kept on disk, for as long as the stamp is the same."""
    found = numba.njit(cache=True, no_cfunc_wrapper=True, pipeline_class=_EntryCompiler, **options)(function)
    found._cache._cache_file._source_stamp = stamp
    return found


def callee(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """The function for other kernels to call."""
    fixed = {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return _CalleeDispatcher(function, {}, options | fixed, _CalleeCompiler)


class _CalleeDispatcher(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(_widened, args)), kws)


def _widened(argument: Any) -> Any:
    """One version serves all signed integers, whose arithmetic numba does in 64 bits anyway."""
    if isinstance(argument, types.Integer) and argument.signed:  # type: ignore[attr-defined]
        return types.int64
    return types.boolean if isinstance(argument, types.Boolean) else argument


class _CalleeCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _Part(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


class _EntryCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _Program(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()

    def compile_extra(self, function: Any) -> Any:
        """Compiling makes millions of objects, and looking among them for garbage would add an eighth to it."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _Part(codegen.JITCodeLibrary):
    """The intermediate code of one function."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.environments: dict[str, Any] = {}
        """The Python objects that its code refers to, which have no address until it is in a program."""

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=self.environments.__setitem__)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized, self._shared_module = True, self._final_module


class _Program(codegen.JITCodeLibrary):
    def finalize(self) -> None:
        self._own = {
            function.name for function in self._final_module.functions if not function.is_declaration
        }
        parts: list[_Part] = []
        for library in self._linking_libraries:  # it grows as it is read
            if isinstance(library, _Part) and library not in parts:
                parts.append(library)
                self._linking_libraries += library._linking_libraries
        self._linking_libraries[:0] = parts  # numba's own functions are taken only if they are already wanted
        super().finalize()
        for part in parts:
            for name, environment in part.environments.items():
                self.codegen.set_env(name, environment)

    def _optimize_final_module(self) -> None:
        """A function that nothing else can call is inlined where it is called once, and leaves no copy."""
        for function in self._final_module.functions:
            if not (
                function.is_declaration or function.name in self._own or function.name.startswith("NRT_")
            ):
                function.linkage = "internal"
        super()._optimize_final_module()
