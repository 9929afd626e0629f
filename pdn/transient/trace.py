"""The deepest of some outputs over a whole load, as a polyline, from either engine.

    m(t) = max over rows of  sign (y_row(t) + feedthrough u(t))

It comes a stretch at a time, so a load of any length takes little memory. `_trace.py` has the
method for a reduced model. The stepper's parabolas are cut into chords until the same bound holds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats, Ints
from pdn.load.drive import Drive
from pdn.load.edges import Edges
from pdn.reduction.model import ReducedModel
from pdn.transient._pieces import LEVELS
from pdn.transient._search import PHASE, References
from pdn.transient._tally import Laps
from pdn.transient._trace import POINTS, WORK, Accuracy, Polylines, trace
from pdn.transient.march import March, edge_arrays
from pdn.transient.parabolas import Parabolas
from pdn.transient.search import Search

_HELD_VALUES = 2**24  # points times patterns, kept so that like edges can share them
_INSTANTS_PER_CALL = 2**14  # between returns to Python
_MOST_CHORDS = 512  # in one step of the stepper


class TooLongToTraceError(Exception):
    """One edge needs more points than there is room for."""


class Stretch(NamedTuple):
    """Some edges of the polyline, in the order they play."""

    laps: Laps
    middle: Floats  # s, (edges,): a time within each, in the load as it was given
    weight: Ints  # (edges,): how many repeats of a layer each stands for
    instants: int  # how many were evaluated for it
    # Every row, (instants, rows), a share of the way along the segments that end at some points.
    outputs: Callable[[Ints, Floats], Floats]


@dataclass(eq=False)
class ModelTracer:
    """Traces a reduced model. `accuracy.floor` may be raised between stretches.

    Only edges between `start` and `stop` have any weight. A load with neither jitter nor variation
    is condensed, and must be traced whole.
    """

    model: ReducedModel
    drive: Drive
    resolution: float  # V, within the bands, and between edges that count as alike
    accuracy: Accuracy
    start: float = 0.0  # s
    stop: float = np.inf

    def __iter__(self) -> Iterator[Stretch]:
        march = March(self.model, self.drive)
        search = Search(march, self.resolution)
        scan = search.scan._replace(tolerance=self.resolution)
        search.references.facts[..., PHASE] = -1
        lines = _no_polylines(scan.static.shape[1], search.references)
        outputs = partial(_model_outputs, search, lines)
        played = self.drive.condensed(march.memory, np.empty(0))
        arrays, state = march.starting(None)
        for chunk in played.edges(max(self.start - march.memory, 0), self.stop):
            fixed = arrays, scan, search.tree, search.references, edge_arrays(chunk)
            row, source = 0, np.zeros(chunk.length.size, dtype=np.int64)
            while row < source.size:
                was_empty, work, first = not lines.used[POINTS], lines.used[WORK], row
                row, full = trace(
                    *fixed, row, state, self.accuracy, lines, source, _INSTANTS_PER_CALL
                )
                if row > first:
                    laps, middle = _laps(lines, chunk, source, np.arange(first, row))
                    middle, weight = in_whole_load(middle, played, self.drive)
                    weight *= (self.start <= middle) & (middle < self.stop)
                    yield Stretch(laps, middle, weight, int(lines.used[WORK] - work), outputs)
                elif was_empty:
                    raise TooLongToTraceError
                if full:
                    lines.used[:WORK] = 0
                    search.references.facts[..., PHASE] = -1


@dataclass(eq=False)
class ParabolaTracer:
    """Traces the stepper's dense output. `accuracy.floor` may be raised between stretches."""

    parabolas: Iterator[Parabolas]
    resolution: float  # V, within the bands
    accuracy: Accuracy

    def __iter__(self) -> Iterator[Stretch]:
        for curves in self.parabolas:
            reach = abs(curves.slope) + abs(curves.bow)
            least = (curves.middle - reach).max(axis=1, keepdims=True)
            may_lead = curves.middle + reach >= least
            steps = zip(curves.middle, curves.slope, curves.bow, may_lead, strict=True)
            values = [self._chords(*(row[rows] for row in own)) for *own, rows in steps]
            lengths, sizes = np.diff(curves.time), [line.size for line in values]
            time = np.concatenate(list(map(partial(np.linspace, 0), lengths, sizes)))
            ones = np.ones(lengths.size, dtype=np.int64)
            points = time, np.concatenate(values), np.append(0, np.cumsum(sizes))
            laps = Laps(*points, ones, np.arange(ones.size), lengths, ones)
            outputs = partial(_stepped_outputs, curves, np.repeat(curves.time[:-1], sizes) + time)
            yield Stretch(laps, curves.time[:-1] + lengths / 2, ones, 0, outputs)

    def _chords(self, middle: Floats, slope: Floats, bow: Floats) -> Floats:
        """Return the deepest row at evenly spaced instants of one step, ends included."""
        chords, (lows, highs) = 1, self.accuracy.bands.T
        while True:
            x = np.linspace(-1, 1, chords + 1)[:, None]
            rows = middle + x * (slope + x * bow)
            value, deepest, k = rows.max(axis=1), rows.argmax(axis=1), np.arange(chords)
            short = np.minimum(
                value[1:] - rows[k + 1, deepest[:-1]], value[:-1] - rows[k, deepest[1:]]
            )
            doubt = abs(bow).max() / chords**2 + short.max()
            in_band = ((value.min() - doubt <= highs) & (value.max() + doubt >= lows)).any()
            allowed = self.resolution if in_band else self.accuracy.coarse
            if doubt <= allowed or chords == _MOST_CHORDS:
                return np.asarray(value)
            chords = min(max(2 * chords, int(chords * np.sqrt(doubt / allowed))), _MOST_CHORDS)


def signed(model: ReducedModel, rows: slice, factors: Floats) -> ReducedModel:
    """Return the model of some rows, each times a factor."""
    return replace(model, basis=model.basis[rows] * factors[:, None])


def _no_polylines(rank: int, references: References) -> Polylines:
    points = _HELD_VALUES // max(rank, 8)  # memory that is never touched costs nothing
    return Polylines(
        time=np.empty(points),
        value=np.empty(points),
        patterns=np.empty((points, rank), dtype=np.float32),
        lap_first=np.zeros(points + 1, dtype=np.int64),
        lap_plays=np.empty(points, dtype=np.int64),
        used=np.zeros(3, dtype=np.int64),
        of_reference=np.zeros_like(references.order),
        stack_patterns=np.zeros((LEVELS + 2, rank)),
        stack_row=np.zeros((LEVELS + 2, 2), dtype=np.int64),
    )


def _laps(lines: Polylines, chunk: Edges, source: Ints, rows: Ints) -> tuple[Laps, Floats]:
    """Return some rows of a chunk, with a train as one, and a time within each."""
    rows = rows[(rows == 0) | (chunk.cycles[rows - 1] == 1)]
    length, cycles = chunk.length[rows], chunk.cycles[rows].astype(np.int64)
    middle = chunk.start + chunk.offset[rows] + length / 2
    length[cycles > 1] += chunk.length[rows[cycles > 1] + 1]
    points = lines.time[: lines.used[POINTS]], lines.value[: lines.used[POINTS]]
    return Laps(*points, lines.lap_first, lines.lap_plays, source[rows], length, cycles), middle


def in_whole_load(time: Floats, played: Drive, whole: Drive) -> tuple[Floats, Ints]:
    """Move times of a condensed load into the whole one, and weigh the edges there.

    The last repeat that is played stands also for those that were dropped.
    """
    if played is whole:
        return time, np.ones(time.size, dtype=np.int64)
    short, load = played.load, whole.load
    run, ringing_out = short.run_at(time), time >= short.duration
    repeats = short.runs["repeat"][run]
    start, stop = short.run_start[run], short.run_start[run + 1]
    is_last = ((stop - time) * repeats < stop - start) & ~ringing_out
    moved = np.where(ringing_out, load.duration - short.duration, load.run_start[run] - start)
    return time + moved, 1 + is_last * (load.runs["repeat"][run] - repeats)


def _model_outputs(search: Search, lines: Polylines, points: Ints, share: Floats) -> Floats:
    start, end = lines.patterns[points - 1], lines.patterns[points]
    return search.outputs(start + share[:, None] * (end - start))


def _stepped_outputs(curves: Parabolas, time: Floats, points: Ints, share: Floats) -> Floats:
    return curves.at(time[points - 1] + share * (time[points] - time[points - 1]))
