"""Says on standard error what a job is doing, once it has proved long.

Stages nest. A thread of its own reports them, so a long call into a kernel or a library
is never silent. A terminal gets one line that is rewritten, and a log a new one every few seconds.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event, Thread, current_thread, main_thread
from time import monotonic

QUIET, TERMINAL_PACE, LOG_PACE = 3.0, 0.25, 5.0  # s: before the first report, and between reports
_LEAST_SHARE, _LEAST_LEFT = 0.2, 5.0  # done, and seconds to go, for an estimate to mean anything
_BAR = 20  # characters


@dataclass(eq=False)
class _Stage:
    name: str
    total: float
    even: bool
    done: float = 0.0
    began: float = field(default_factory=monotonic)

    def advance(self, amount: float) -> None:
        self.done += amount

    def __str__(self) -> str:
        if not 0 < self.done < self.total:  # work that runs past its total has no known end
            return self.name
        share = self.done / self.total
        left = (monotonic() - self.began) * (1 - share) / share
        if self.even and share >= _LEAST_SHARE and left >= _LEAST_LEFT:
            return f"{self.name} {_bar(share)} about {_clock(left)} to go"
        return f"{self.name} {_bar(share)}"


class _Reporter(Thread):
    """Lasts as long as the outermost stage."""

    def __init__(self, stages: tuple[_Stage, ...]) -> None:
        super().__init__(daemon=True)
        self.stages, self._ended, self._succeeded = stages, Event(), False
        self._began, self._stream = monotonic(), sys.stderr

    def end(self, succeeded: bool) -> None:
        self._succeeded = succeeded
        self._ended.set()
        self.join()

    def run(self) -> None:
        if self._ended.wait(QUIET):
            return
        from multiprocessing import parent_process

        from tqdm import tqdm

        if parent_process():  # which reports for all its workers
            return
        with suppress(OSError, ValueError):  # a full or closed log must not stop the job
            if self._stream.isatty():
                line = tqdm(file=self._stream, bar_format="{desc}", leave=False, dynamic_ncols=True)
                with line:
                    self._report(line.set_description_str, TERMINAL_PACE)
            else:
                self._report(lambda text: print(text, file=self._stream, flush=True), LOG_PACE)

    def _report(self, show: Callable[[str], object], pace: float) -> None:
        while True:
            stages = self.stages
            first = next((own for own in stages if own.total), stages[-2:][0])
            text = ": ".join([str(first), *(own.name for own in stages[stages.index(first) + 1 :])])
            show(f"{_clock(monotonic() - self._began)} {text}")
            if self._ended.wait(pace):
                break
        if self._succeeded:
            show(f"{_clock(monotonic() - self._began)} Done {_bar(1)}")


_RUNNING: list[_Reporter] = []  # one at most


@contextmanager
def progress(what: str, total: float, even: bool = False) -> Iterator[Callable[[float], object]]:
    """Open a stage, and yield a function to call with each further amount done, out of `total`.

    Say `even` only if equal amounts take equal times, and little follows: the time left is then
    shown. Only the main thread's stages are reported, as the user is waiting for no other.
    """
    own = _Stage(what, total, even)
    if current_thread() is not main_thread() or not sys.stderr:
        yield own.advance
    elif _RUNNING:
        reporter = _RUNNING[0]
        reporter.stages += (own,)
        try:
            yield own.advance
        finally:
            reporter.stages = tuple(other for other in reporter.stages if other is not own)
    else:
        reporter = _Reporter((own,))
        reporter.start()
        _RUNNING.append(reporter)
        try:
            yield own.advance
            end_progress()
        finally:
            end_progress(succeeded=False)


@contextmanager
def stage(what: str) -> Iterator[None]:
    """Open a stage whose length is not known. It may also decorate a function."""
    with progress(what, 0):
        yield


def end_progress(succeeded: bool = True) -> None:
    """Stop reporting, and clear the terminal's line, as before printing a result."""
    if _RUNNING:
        _RUNNING.pop().end(succeeded)


def note(text: str) -> None:
    """Print a line on standard error, clear of the report."""
    from tqdm import tqdm

    tqdm.write(text, sys.stderr)


def _bar(share: float) -> str:
    return f"{int(100 * share)}% |{'#' * int(_BAR * share):{_BAR}}|"


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes:02}:{seconds:02}"
