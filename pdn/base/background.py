"""Work on the second core, which stops when its caller does."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from threading import Event
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
U = TypeVar("U")


class Background:
    def __init__(self) -> None:
        self.pool, self.stopped = ThreadPoolExecutor(1), Event()

    def start(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        return self.pool.submit(job, *arguments)

    def check(self, _: object = None) -> None:
        """For a long job to call now and then: ends it if nobody is waiting any more."""
        if self.stopped.is_set():
            raise CancelledError


class SameCore(Background):
    """Runs each job at once, for a caller that has no core or no memory to spare."""

    def start(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        done: Future[T] = Future()
        done.set_result(job(*arguments))
        return done


@contextmanager
def second_core(wanted: bool = True) -> Iterator[Background]:
    """Our matrices are small, so two jobs side by side beat BLAS threads within one."""
    background = Background() if wanted else SameCore()
    try:
        with threadpool_limits(1, "blas"):
            yield background
    finally:
        background.stopped.set()
        background.pool.shutdown(wait=False, cancel_futures=True)


def side_by_side(first: Callable[[], T], second: Callable[[], U], worthwhile: bool) -> tuple[T, U]:
    """Run two short jobs on a core each, or else in turn. The first one's fault comes first."""
    if not worthwhile:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        later = pool.submit(copy_context().run, second)
        return first(), later.result()


def shared_out(job: Callable[[T], U], items: Sequence[T], worthwhile: bool) -> list[U]:
    """Return `job` of each item, with half of them on the second core if that is `worthwhile`."""
    half = len(items) // 2
    earlier, later = side_by_side(
        lambda: [*map(job, items[:half])],
        lambda: [*map(job, items[half:])],
        worthwhile and half > 0,
    )
    return earlier + later
