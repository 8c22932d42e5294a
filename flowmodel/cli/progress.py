"""Tell the user, on standard error, that a long command is at work."""

import gc
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

QUIET_S = 2.0
"""A command that ends sooner shows no progress."""
LOG_EVERY_S = 5.0
"""The time between lines when standard error is not a terminal."""


def collect_garbage() -> None:
    """End the pause in which the program starts. What has been imported is no garbage."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


@contextmanager
def working(what: str = "Running") -> Iterator[Callable[[float], None]]:
    """Give a function to call with the part that is done. Also say when kernels are being compiled."""
    collect_garbage()
    display = _Display(what)
    thread = threading.Thread(target=display.keep_up, daemon=True)
    with _compile_notice():
        thread.start()
        try:
            yield display.update
        finally:
            display.ended.set()
            thread.join()


class _Display:
    def __init__(self, what: str) -> None:
        self.what, self.done, self.ended = what, 0.0, threading.Event()

    def update(self, done: float) -> None:
        self.done = float(done)

    def keep_up(self) -> None:
        began = time.monotonic()
        if self.ended.wait(QUIET_S):
            return
        if not sys.stderr.isatty():
            while not self.ended.is_set():
                print(f"{self.what}: {self.done:.0%} after {time.monotonic() - began:.0f} s", file=sys.stderr)
                self.ended.wait(LOG_EVERY_S)
            return
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(self.what, total=1.0)
            while not self.ended.wait(0.1):
                bar.update(task, completed=self.done)


@contextmanager
def _compile_notice() -> Iterator[None]:
    from flowmodel.compiler import watchers

    watchers.append(notice := _Notice())
    try:
        yield
    finally:
        watchers.remove(notice)


class _Notice:
    told, depth = False, 0
    handler: Any = None

    def __call__(self, begins: bool) -> None:
        if not self.told:
            print("Compiling the kernels that this run is the first to need. They are kept.", file=sys.stderr)
        self.told, self.depth = True, self.depth + (1 if begins else -1)
        if threading.current_thread() is not threading.main_thread():
            return
        if begins and self.depth == 1:
            # LLVM's callbacks swallow KeyboardInterrupt, so while it works Ctrl-C ends the process.
            self.handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
        elif self.depth == 0 and self.handler is not None:
            signal.signal(signal.SIGINT, self.handler)
