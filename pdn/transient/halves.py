"""Gives each core half of a long load. A circuit forgets, so the later half can start alone."""

from collections.abc import Callable
from typing import TypeVar

from pdn.base.arrays import Floats
from pdn.base.background import second_core
from pdn.load.program import Load
from pdn.transient.protocol import Progress

T = TypeVar("T")

_WORTH_HALVING, _MANY_BINS = 100_000, 64  # edges, and bins


def in_halves(
    job: Callable[[float, float, Progress], T], load: Load, bins: Floats, advance: Progress
) -> list[T]:
    """Call `job(start, stop, advance)` on each half of some bins, or on the whole of a short job.

    Returns
    -------
    list
        What each call gave, in the order of time.
    """
    start, stop = bins[[0, -1]].tolist()
    middle = float(load.chunk_start[load.chunk_start.size // 2])
    is_long = load.steps >= _WORTH_HALVING
    if bins.size > _MANY_BINS:  # each is a search of its own
        middle, is_long = float(bins[bins.size // 2]), True
    if not (is_long and start < middle < stop):
        return [job(start, stop, advance)]
    both = (stop - start) / (middle - start)  # the earlier half's progress stands for both
    with second_core() as background:
        later = background.start(job, middle, stop, background.check)
        return [job(start, middle, lambda done: advance(both * done)), later.result()]
