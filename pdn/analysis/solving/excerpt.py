"""The little of a load that decides its verdict, to stand in for it while searching."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdn.analysis.solving.model_cache import ModelCache
from pdn.analysis.solving.pause import heaviest_kernels
from pdn.analysis.solving.solution import Solution
from pdn.load.program import Load

_LEAD = 0.02  # of a recording's rows, at least: what is kept before a worst moment


class Excerpt(NamedTuple):
    """Places go by number, so one excerpt serves a workload at any edge time or cadence."""

    places: frozenset[int] = frozenset()  # tokens, or rows of a recording; none for all of it

    @classmethod
    def of(cls, cache: ModelCache, load: Load, whole: Solution, within: float) -> "Excerpt":
        """Keep what leads up to each phase's worst, if it gives the margins to `within` volts."""
        found = whole.envelope
        times = found.peak_time[np.isfinite(found.by_phase.max(axis=2))]
        if _is_recording(load):
            places = set(np.searchsorted(np.cumsum(load.length), times).tolist())
        else:
            places = {token for time in times if (token := load.moment(time).token) is not None}
            places |= cls.heaviest(load).places if load.may_pause else set()
        excerpt = cls(frozenset(places))
        part = excerpt.cut(load)
        if part.steps < load.steps / 2 and cache.solve(part).differs_from(whole) <= within:
            return excerpt
        return cls()

    @classmethod
    def heaviest(cls, load: Load) -> "Excerpt":
        """Keep the tokens that the worst pauses are made from."""
        return cls(frozenset(_tokens_of(load, heaviest_kernels(load))))

    def cut(self, load: Load) -> Load:
        if not self.places:
            return load
        if _is_recording(load):
            return self._rows(load)
        tokens = [-1, *self.places, *(token - 1 for token in self.places)]
        return replace(load, runs=load.runs[np.isin(load.runs["token"], tokens)])

    def _rows(self, load: Load) -> Load:
        """Splice stretches together where their currents are nearest, to add no edge of note."""
        lead, kept = int(_LEAD * load.steps) + 16, np.zeros(load.steps, dtype=bool)
        levels, done = np.vstack([load.initial, load.current]), 0
        for row in sorted(self.places):
            first, last = max(row - 4 * lead, done), max(row - lead, done)
            first += int(abs(levels[first : last + 1] - levels[done]).sum(axis=1).argmin())
            done = min(row + lead, load.steps)
            kept[first:done] = True
        runs = load.runs.copy()
        runs["count"] = kept.sum()
        table = {
            name: getattr(load, name)[kept] for name in ("length", "ramp", "current", "activity")
        }
        return replace(load, runs=runs, **table)


def _tokens_of(load: Load, rows: list[int]) -> set[int]:
    """Return a token that plays each row, so that an excerpt has the same worst pause."""
    first, count = load.runs["first"], load.runs["count"]
    runs = [np.argmax((first <= row) & (row < first + count)) for row in rows]
    return set(load.runs["token"][runs].tolist()) - {-1}


def _is_recording(load: Load) -> bool:
    return bool(load.runs.size == 1 and load.runs["count"][0] == load.steps == load.length.size)
