"""The polyline of `trace.py` for many ports, from tabulated responses.

`sieve.py` finds the instants that may pass the lowest level. They and their neighbours are
evaluated at every output, each of which is then within the tables' `bend` of its chord. The largest
of the chords is convex. If the rows that lead at an interval's two ends each fall short at the
other, by `a` and `b`, then lines over `k` equal parts of it lie above that largest by at most

    (a + b) / (4 k)                                                                         (1)

With a resolution `r`, the bend is `1.5 r`, and (1) is `0.5 r` near a threshold, so a polyline is
within `2 r` of its own edge. Another edge within `r` of that one plays it too. The step from one
polyline to the next, which `_tally.py` tilts away, is then at most `2 r + 2 r`. In all,

    2 r + r + 4 r = 7 r

which leaves one of the count's eight resolutions for forgotten modes and rounding.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Array, Floats, Ints, spans
from pdn.load.drive import Drive
from pdn.reduction.model import ReducedModel
from pdn.transient._tally import Laps
from pdn.transient._trace import Accuracy
from pdn.transient.march import March
from pdn.transient.screening import BETWEEN_SAMPLES, ScreenedSearch
from pdn.transient.sieve import LikeEdges, Sieve
from pdn.transient.spaced import MANY_CLUSTERS, needs_spaced_march
from pdn.transient.tabulated import EdgeTable
from pdn.transient.trace import Stretch, in_whole_load

_BEND, _KINK = 1.5, 0.5  # resolutions
_FAR_ABOVE = 1e3  # V: the target of the side that is not traced
_OUTPUTS_AT_ONCE = 2**22  # instants times rows
_FIRST_EDGES, _INSTANTS_A_STRETCH, _SUSPECTS_A_STRETCH = 16, 8000, 2**20
_INSTANT_WORK = 6  # instants of `_trace.py`, on few ports, that take as long as one of these


class _Points(NamedTuple):
    """Points of the polylines, by edge and then by time."""

    row: Ints  # of the edge, in its chunk
    place: Floats  # a sample of its table, plus a share of the way to the next
    time: Floats  # s into the edge
    value: Floats  # V


def is_traced_on_tables(drive: Drive) -> bool:
    """Say whether a drive has so many clusters that `ModelTracer` would be the slower."""
    return needs_spaced_march(drive) and bool(drive.cluster.max() >= MANY_CLUSTERS)


def tables_for(model: ReducedModel, drive: Drive, resolution: float) -> ScreenedSearch | None:
    """Return what a `ScreenedTracer` needs, or None if the tables would be too large."""
    return ScreenedSearch.of(model, drive, _BEND * resolution / BETWEEN_SAMPLES)


@dataclass(eq=False)
class ScreenedTracer:
    """Does as `ModelTracer` does."""

    search: ScreenedSearch
    resolution: float  # V
    accuracy: Accuracy
    start: float  # s
    stop: float

    def __iter__(self) -> Iterator[Stretch]:
        whole = self.search.march.drive
        memory = March(self.search.march.model, whole).memory
        played = whole.condensed(memory, np.empty(0))
        march = self.search.march.on(played)
        self._sieve, size = Sieve(march, self.search.tables), _FIRST_EDGES
        for chunk in march.chunks(max(self.start - memory, 0), self.stop):
            self._sieve.take_up(chunk)
            edges, first = chunk.edges, 0
            while first < edges.length.size:
                rows = np.arange(first, min(first + size, edges.length.size))
                first += rows.size
                points, source, suspects = self._trace(rows)
                middle = edges.start + edges.offset[rows] + edges.length[rows] / 2
                middle, weight = in_whole_load(middle, played, whole)
                weight *= (self.start <= middle) & (middle < self.stop)
                ones, ends = np.ones_like(rows), np.searchsorted(points.row, np.append(rows, first))
                laps = Laps(points.time, points.value, ends, ones, source, edges.length[rows], ones)
                instants = int(np.count_nonzero(points.place % 1 == 0))
                work, outputs = _INSTANT_WORK * instants, partial(self._outputs, points)
                yield Stretch(laps, middle, weight, work, outputs)
                # Short stretches let the floor rise before much work is spent beneath it.
                is_busy = instants > _INSTANTS_A_STRETCH or suspects > _SUSPECTS_A_STRETCH
                size = max(rows.size // 2, 1) if is_busy else max(2 * rows.size, size)

    def _trace(self, rows: Ints) -> tuple[_Points, Ints, int]:
        """Return the points of some edges, the lap that each plays, and the suspects' number."""
        edges, source, suspects = self._sieve.chunk.edges, rows.copy(), 0
        by_table: dict[EdgeTable, list[tuple[Ints, Ints]]] = {}
        for table, phase, alike in self._sieve.groups(rows, edges.phase[rows]):
            own, samples = self._suspects(table, phase, rows[alike])
            suspects += own.size
            distinct = np.unique(own)
            source[distinct - rows[0]] = self._stand_ins(table, distinct)
            traced = source[own - rows[0]] == own
            by_table.setdefault(table, []).append((own[traced], samples[traced]))

        found = [_Points(rows[:0], *np.empty((3, 0)))]
        for table, parts in by_table.items():
            found += self._lines(table, *map(np.concatenate, zip(*parts, strict=True)))
        points = _Points(*map(np.concatenate, zip(*found, strict=True)))
        order = np.lexsort([points.place, points.row])
        return _Points._make(column[order] for column in points), source - rows[0], suspects

    def _suspects(self, table: EdgeTable, phase: int, rows: Ints) -> tuple[Ints, Ints]:
        """Return the rows and samples that may pass the floor, up to the first past each end."""
        last = _last_samples(table, self._sieve.chunk.edges.length[rows])
        target = np.empty((2, self.search.basis.shape[1]), self.search.basis.dtype)
        target[0], target[1] = self.accuracy.floor, _FAR_ABOVE
        found = [(rows[:0], rows[:0])]
        batch = LikeEdges(table, phase, rows, 0 * last, last + 1)
        self._sieve.sift(batch, lambda: target, lambda *instants: found.append(instants))
        own, samples = map(np.concatenate, zip(*found, strict=True))
        return own, samples

    def _stand_ins(self, table: EdgeTable, rows: Ints) -> Ints:
        """Return for each edge one that is no shorter and within the resolution; or itself."""
        features, length = self._sieve.features[rows], self._sieve.chunk.edges.length[rows]
        lengths, weights = self._sieve.departure_terms(table, rows)
        allowed = self.resolution - 2 * (lengths @ weights.max(axis=1)).max(initial=0)
        source, left = rows.copy(), np.argsort(-length, kind="stable")
        while allowed > 0 and left.size:
            near = abs(features[left] - features[left[0]]) @ table.largest <= allowed
            source[left[near]], left = rows[left[0]], left[~near]
        return source

    def _lines(self, table: EdgeTable, rows: Ints, samples: Ints) -> Iterator[_Points]:
        """Evaluate some suspects, their neighbours, and the start of each of their edges."""
        count, last = table.time.size, _last_samples(table, self._sieve.chunk.edges.length[rows])
        around = [0 * samples, np.maximum(samples - 1, 0), samples, np.minimum(samples + 1, last)]
        rows, samples = np.divmod(np.unique(rows * count + np.array(around)), count)
        # Whole edges go together.
        at_once = max(_OUTPUTS_AT_ONCE // self.search.basis.shape[1], 1)
        cuts = np.append(np.unique(np.searchsorted(rows, rows[::at_once])), rows.size)
        for own in map(slice, cuts[:-1], cuts[1:]):
            yield self._chords(table, rows[own], samples[own])

    def _chords(self, table: EdgeTable, rows: Ints, samples: Ints) -> _Points:
        """Return the largest output at some instants, and between them as often as (1) asks."""
        outputs = self._sieve.outputs(table, rows, samples)
        leader, k = outputs.argmax(axis=1), np.arange(rows.size - 1)
        value = outputs[np.arange(rows.size), leader].astype(float)
        short = value[1:] - outputs[k + 1, leader[:-1]] + value[:-1] - outputs[k, leader[1:]]
        short *= (np.diff(rows) == 0) & (np.diff(samples) == 1)  # any other gap is under the floor

        low = np.minimum(value[:-1], value[1:]) - short / 4
        high, (lows, highs) = np.maximum(value[:-1], value[1:]), self.accuracy.bands.T
        in_band = ((low[:, None] <= highs) & (high[:, None] >= lows)).any(axis=1)
        allowed = _KINK * np.where(in_band, self.resolution, self.accuracy.coarse)
        parts = np.ceil(short / 4 / allowed).astype(np.int64).clip(1)

        interval = np.repeat(k, parts - 1)
        share = spans(np.ones_like(parts), parts - 1) / parts[interval]
        between = [
            _interpolated(outputs[at], outputs[at + 1], own).max()
            for at, own in zip(interval.tolist(), share.tolist(), strict=True)
        ]
        place = np.append(samples, samples[interval] + share)
        time = np.interp(place, np.arange(table.time.size), table.time)
        return _Points(np.append(rows, rows[interval]), place, time, np.append(value, between))

    def _outputs(self, points: _Points, ends: Ints, share: Floats) -> Floats:
        """Return every row, a share of the way along the segments that end at some points."""
        rows = points.row[ends]
        place = _interpolated(points.place[ends - 1], points.place[ends], share)
        found = np.empty((ends.size, self.search.basis.shape[1]))
        for ramp, table in self.search.tables.items():
            if (own := self._sieve.chunk.edges.ramp[rows] == ramp).any():
                sample = np.minimum(place[own].astype(np.int64), table.time.size - 2)
                before, after = (self._sieve.outputs(table, rows[own], sample + k) for k in (0, 1))
                found[own] = _interpolated(before, after, (place[own] - sample)[:, None])
        return found


def _last_samples(table: EdgeTable, length: Floats) -> Ints:
    """Return the first sample that is no sooner than each edge's end."""
    return np.minimum(np.searchsorted(table.time, length), table.time.size - 1)


def _interpolated(start: Array, end: Array, share: Array | float) -> Array:
    return np.asarray(start + share * (end - start))
