"""Work on the second core, which stops when its caller does."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")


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
