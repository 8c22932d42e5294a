"""Integrate the pieces of a run side by side, a thread for each core. The ode engine's loop lets go of the GIL."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import replace

from loky import cpu_count

from flowmodel.engines.auto.piece import Piece
from flowmodel.engines.auto.sample import Draw, Integrated
from flowmodel.engines.interface import Progress
from flowmodel.engines.ode import simulate as ode
from flowmodel.engines.ode.settings import OdeSettings
from flowmodel.engines.ode.stepping import OutOfWork, Stepper
from flowmodel.errors import TooLargeError
from flowmodel.spec import is_from_script

RUNAWAY = 30.0
"""A piece has nothing cheaper to fall back on, so it is given up only at this many times the work allowed."""
REPORT_EVERY_S = 0.1

Started = tuple[Piece, Stepper, Future[bool]]


class Cores:
    """A thread touches only its own stepper. All else, ``progress`` included, stays with the caller's thread."""

    def __init__(self, settings: OdeSettings, work: float, most_work: float, progress: Progress) -> None:
        self._settings, self._work, self._most_work, self._progress = settings, work, most_work, progress
        self._pending, self._spent, self._ended = deque[tuple[Draw, list[Started]]](), 0, False

    def integrate(self, draws: Iterable[Draw]) -> Iterator[tuple[Draw, list[Integrated]]]:
        """Each draw, in order, with the runs of its pieces. At most one for each core waits behind it."""
        width = cpu_count()
        with ThreadPoolExecutor(width) as pool:
            try:
                for draw in draws:
                    self._pending.append((draw, [self._start(pool, piece) for piece in draw.pieces()]))
                    if len(self._pending) > width:
                        yield self._oldest()
                while self._pending:
                    yield self._oldest()
            finally:
                self._ended = True

    def _start(self, pool: ThreadPoolExecutor, piece: Piece) -> Started:
        stepper = ode.first_stepper(piece.problem, self._settings)
        stepper.load()
        future = pool.submit(stepper.run, self._go_on, most_work=RUNAWAY * self._most_work)
        if any(is_from_script(type(tc.transport.congestion)) for tc in piece.problem.classes):
            wait([future])  # a script's own control may keep state that its runs share
        return piece, stepper, future

    def _go_on(self, _: float) -> None:
        if self._ended:
            raise CancelledError

    def _oldest(self) -> tuple[Draw, list[Integrated]]:
        draw, started = self._pending[0]
        while True:
            under_way = sum(stepper.work for _, each in self._pending for _, stepper, _ in each)
            self._progress(min((self._spent + under_way) / max(self._work, 1), 1))
            if not wait([future for *_, future in started], REPORT_EVERY_S).not_done:
                break
        self._pending.popleft()
        self._spent += sum(stepper.work for _, stepper, _ in started)
        return draw, [_integrated(*each) for each in started]


def _integrated(piece: Piece, stepper: Stepper, future: Future[bool]) -> Integrated:
    try:
        future.result()
    except OutOfWork:
        raise TooLargeError(
            f"queues make a sample of this run last over {RUNAWAY:g} times as long as was allowed for, so its "
            "flows are barely moving. Check the transport's window, recovery and PFC, or raise this key.",
            "budget",
        ) from None
    found = ode.timeline([stepper])
    warnings = tuple(note for note in found.warnings if note.code != "short-flows" or piece.scale == 1)
    return Integrated(piece, replace(found, warnings=warnings), stepper.starts.lockstep.streams["time"])
