"""The command line. Nothing heavy is imported until a command runs."""

import gc
import importlib
import os
import pkgutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import Annotated, Any, NoReturn, TextIO, cast

import typer

from flowmodel import __version__
from flowmodel.cli import commands
from flowmodel.errors import ScenarioError

BAD_INPUT = 2


def _show_version(asked: bool) -> None:
    if asked:
        print(f"flowmodel {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """What-if answers about the network of an AI or HPC cluster.

    To begin: flowmodel example quickstart > q.yaml && flowmodel run q.yaml
    """


def application() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name.replace("_", "-"))(
            importlib.import_module(f"{commands.__name__}.{module.name}").command
        )
    return app


class _Stream:
    """Standard output or error, whose failure waits until the command has written its files."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream, self.fault = stream, "" if stream else "it is closed"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream or StringIO(), name)

    def write(self, text: str) -> int:
        if self._stream and not self.fault:
            try:
                encoding = self._stream.encoding or "utf-8"
                self._stream.write(str.encode(text, encoding, "backslashreplace").decode(encoding))
                self._stream.flush()
            except OSError as error:
                self.fault = str(error.strerror)
                # Python flushes again as it exits, and would report the fault itself.
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


def main(arguments: list[str] | None = None) -> None:
    out: Any = _Stream(sys.stdout)
    with redirect_stdout(out), redirect_stderr(cast(TextIO, _Stream(sys.stderr))):
        try:
            application()(arguments, prog_name="flowmodel")
        except ScenarioError as error:
            _fail(str(error))
        except MemoryError:
            _fail("the run ran out of memory. Make the fabric or the workload smaller.")
        except SystemExit as stop:
            if out.fault and not stop.code:
                _fail(
                    f"cannot write to standard output: {out.fault}. Any files that were asked for are written."
                )
            raise


def program() -> None:
    """``main`` as a process of its own. Looking for garbage would add a sixth to its imports, and more to its exit."""
    gc.disable()  # until ``collect_garbage``
    try:
        main()
    finally:
        gc.freeze()


def _fail(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(BAD_INPUT)
