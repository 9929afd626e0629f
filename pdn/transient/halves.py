"""Gives each core half of a long load. A circuit forgets, so the later half can start alone."""

from collections.abc import Callable
from typing import TypeVar

from pdn.base.background import second_core
from pdn.load.program import Load
from pdn.transient.protocol import Progress

T = TypeVar("T")

_WORTH_HALVING = 100_000  # edges


def in_halves(
    job: Callable[[float, float, Progress], T],
    load: Load,
    start: float,
    stop: float,
    advance: Progress,
) -> list[T]:
    """Call `job(start, stop, advance)` on each half of a stretch, or on the whole of a short one.

    Returns
    -------
    list
        What each call gave, in the order of time.
    """
    middle = float(load.chunk_start[load.chunk_start.size // 2])
    if load.steps < _WORTH_HALVING or not start < middle < stop:
        return [job(start, stop, advance)]
    both = (stop - start) / (middle - start)  # the earlier half's progress stands for both
    with second_core() as background:
        later = background.start(job, middle, stop, background.check)
        return [job(start, middle, lambda done: advance(both * done)), later.result()]
