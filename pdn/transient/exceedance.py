"""Level crossings: how often, and for how long, the deepest output is over each of some levels.

    events(h) = the number of separate stretches of time in which m(t) > h
    time(h)   = their total length              m(t) = max over rows of y_row(t)

`trace.py` turns `m` into a polyline, and `_tally.py` counts on it. docs/statistics.md derives the
error: the polyline is within `_ERROR_TERMS` resolutions of the engine's own outputs.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats, Ints
from pdn.base.errors import InputError
from pdn.reduction.model import ReducedModel
from pdn.transient._tally import BELOW, Sums, Tally, tally
from pdn.transient._trace import Accuracy
from pdn.transient.envelope import DROOP
from pdn.transient.halves import in_halves
from pdn.transient.protocol import Engine, Progress, silent
from pdn.transient.reduced_engine import MODEL_SHARE, ReducedEngine
from pdn.transient.screened_trace import ScreenedTracer, is_traced_on_tables, tables_for
from pdn.transient.stepping_engine import SteppingEngine
from pdn.transient.trace import ModelTracer, ParabolaTracer, Stretch, TooLongToTraceError, signed

# Resolutions in the error. An edge like another and a cycle like another are each one away, a tilt
# can treble those two, and the chords and the faint modes have one each.
_ERROR_TERMS = 8
_CHORD_SHARE = 1 / 32  # of the stepper's error, which its chords add
_OUTWARD = np.array([-1, 1])  # from a threshold to the two ends of its band
_TILT = 6  # resolutions: the most that two laps can differ where they meet within a band
_MAP_INSTANTS = 512  # at which every row is evaluated, if all the time were in one stretch

# Work is counted in instants evaluated, so that the result does not depend on the machine.
_POINTS_PER_INSTANT = 32  # that the tally walks in the same time
_WHOLE_CURVE_WORK = 60_000  # after which the curve loses its lowest levels
_CURVE_WORK = 100_000  # more, by which it has lost all that are under the thresholds
_MOST_WORK = 30_000_000  # past which, and the next, the count starts again with less resolution
_WORK_PER_BREAKPOINT = 20
_TRIAL_WORK = 1_000_000  # from which the whole is foreseen
_COARSER = 4
_MOST_UNASKED_WORK = 1_200_000  # on tables: about as long as the sign-off of a varied request
_TOO_MANY_FAILURES = (
    "they are so many that this would take minutes; shorten the workload, or give --above to wait"
)


class Signal(NamedTuple):
    """Which outputs to watch."""

    group: str  # of the system's rows
    side: int = DROOP
    feedthrough: Floats | None = None  # as for `Engine.envelope`


@dataclass(frozen=True, eq=False)
class Crossings:
    """Counts at some thresholds, and along a curve. Volts are those of the engine's outputs.

    Attributes
    ----------
    events, time : ndarray
        (parts, thresholds): the events that begin in each part of the load, and the seconds in it.
    event_range, time_range : ndarray
        (thresholds, 2): the least and the most for any signal within `error` of the one found.
    time_by_row : ndarray
        (thresholds, rows): seconds that each row is over, estimated from a sample of instants.
    curve_levels, curve_events, curve_time : ndarray
        The levels of the curve that the work allowed, and the totals there.
    error : float
        In volts.
    """

    events: Ints
    time: Floats
    event_range: Ints
    time_range: Floats
    time_by_row: Floats
    curve_levels: Floats
    curve_events: Ints
    curve_time: Floats
    error: float


def count_crossings(
    engine: Engine,
    signal: Signal,
    thresholds: Floats,
    error: float,
    curve: Floats,
    parts: Floats,
    advance: Progress = silent,
    asked_for: bool = True,
) -> Crossings:
    """Count the events over each threshold in every edge of a load, and in its ring-out.

    If the load ends over a threshold, the time over that one stops with the load.

    Parameters
    ----------
    thresholds
        In volts, one or more.
    error
        In volts: that of the engine's envelope. For a reduced model the count's own takes the
        place of the peak search's within it, unless the load is so busy that it must be coarser.
    curve
        Two or more evenly spaced levels, in volts, which are resolved to half their spacing.
    parts
        Increasing seconds at which each part of the load starts, from zero. Each starts a run.
    advance
        Told of progress.
    asked_for
        If not, a count that would take many clusters far longer than their search is refused.

    Returns
    -------
    Crossings
    """
    if engine.reduction:
        own, terms = (1 - MODEL_SHARE) * engine.tolerance, _ERROR_TERMS
        inherited = max(error - own, engine.reduction.model.error)
    else:
        inherited, own, terms = error, _CHORD_SHARE * error, 1
    while True:
        count = _Count(engine, signal, thresholds, inherited + own, curve, own / terms)
        if found := count.over(parts, advance, asked_for):
            return found
        own *= _COARSER
        if own > np.ptp(curve):
            raise InputError(
                "the supply is near the threshold too often to count its events; raise the"
                " threshold, shorten the workload, or give parts that ring their resistance"
            )


class _Count:
    """One attempt, at one resolution."""

    def __init__(
        self,
        engine: Engine,
        signal: Signal,
        thresholds: Floats,
        error: float,
        curve: Floats,
        resolution: float,
    ) -> None:
        self.engine, self.signal, self.thresholds = engine, signal, thresholds
        self.error, self.curve, self.resolution = error, curve, resolution
        self.rows, self.sign = engine.system.rows(signal.group), 1 - 2 * signal.side
        self.bands = thresholds[:, None] + error * _OUTWARD
        self.levels = np.unique(np.r_[curve, thresholds, self.bands.ravel()])
        self.guard = _ERROR_TERMS * resolution  # so that an error of the polyline stays inside
        self._model = self._signed_model() if engine.reduction else None
        self._tables = None
        if self._model and is_traced_on_tables(engine.drive):
            self._tables = tables_for(self._model, engine.drive, resolution)

    def over(self, parts: Floats, advance: Progress, asked_for: bool) -> Crossings | None:
        """Return None if it would take too much work."""
        engine, drive = self.engine, self.engine.drive
        lacks_tables = is_traced_on_tables(drive) and not self._tables
        if lacks_tables and isinstance(engine, ReducedEngine) and engine.screened:
            return None  # the search's own fit, so coarser ones will, and are far quicker than none
        over = partial(self._over_stretch, parts, asked_for)
        # Only a load with scatter has so many edges to trace.
        if engine.reduction and drive.load.most_scatter > 1:
            halves = in_halves(over, drive.load, np.array([0, drive.duration]), advance)
        else:
            halves = [over(0.0, drive.duration, advance)]
        finished = [totals for totals in halves if totals]
        return reduce(_Totals.join, finished).crossings() if finished == halves else None

    def _over_stretch(
        self, parts: Floats, asked_for: bool, start: float, stop: float, advance: Progress
    ) -> "_Totals | None":
        load, tracer = self.engine.drive.load, self._tracer(start, stop)
        allowed = _MOST_WORK + _WORK_PER_BREAKPOINT * min(self.engine.drive.breakpoints, load.steps)
        share = (stop - start) / self.engine.drive.duration  # of the load, and of the curve's work
        totals, work, reached = _Totals(self, parts), 0, start
        try:
            for stretch in tracer:
                if isinstance(tracer, ParabolaTracer) and stretch.middle[-1] < reached:
                    totals = _Totals(self, parts)  # the stepper has started again
                work += stretch.instants + totals.add(stretch) // _POINTS_PER_INSTANT
                advance(max(min(stretch.middle[-1], load.duration) - reached, 0.0))
                reached = float(stretch.middle[-1])
                if isinstance(tracer, ParabolaTracer):  # whose cost is in the stepping
                    continue
                if self._tables and not asked_for:
                    if work > _MOST_UNASKED_WORK:
                        raise InputError(_TOO_MANY_FAILURES)
                elif work > max(allowed * (reached - start) / load.duration, _TRIAL_WORK):
                    return None
                spent = max(work / share - _WHOLE_CURVE_WORK, 0) / _CURVE_WORK
                optional = np.searchsorted(self.curve[1:-1], self.bands.min())
                totals.lowest = min(int(spent * self.curve.size), int(optional))
                tracer.accuracy = self._accuracy(totals.lowest)
        except TooLongToTraceError:
            return None
        return totals

    def settled(self) -> float:
        """Return the value at which the signal comes to rest after the load."""
        drive, feedthrough = self.engine.drive, self.signal.feedthrough
        *_, chunk = drive.edges(drive.duration, drive.duration)
        gain = self.engine.resistance[self.rows] + (0 if feedthrough is None else feedthrough)
        return float((self.sign * gain @ chunk.current[-1, drive.waveform]).max())

    def _accuracy(self, lowest: int) -> Accuracy:
        floor = min(self.curve[lowest], self.bands.min()) - self.guard
        coarse = max((self.curve[1] - self.curve[0]) / 2, self.resolution)
        return Accuracy(float(floor), float(coarse), self.bands + self.guard * _OUTWARD)

    def _signed_model(self) -> ReducedModel:
        engine, feedthrough = self.engine, self.signal.feedthrough
        assert engine.reduction
        scale = engine.system.normalised()[1][self.rows]
        model = signed(engine.reduction.model, self.rows, self.sign * scale)
        return model if feedthrough is None else model.plus_feedthrough(self.sign * feedthrough)

    def _tracer(self, start: float, stop: float) -> ModelTracer | ScreenedTracer | ParabolaTracer:
        engine, accuracy = self.engine, self._accuracy(0)
        if self._tables:
            return ScreenedTracer(self._tables, self.resolution, accuracy, start, stop)
        if self._model:
            return ModelTracer(self._model, engine.drive, self.resolution, accuracy, start, stop)
        assert isinstance(engine, SteppingEngine)
        parabolas = engine.parabolas(self.rows, self.sign, self.signal.feedthrough)
        return ParabolaTracer(parabolas, self.resolution, accuracy)


class _Totals:
    """The sums over the stretches so far."""

    def __init__(self, count: _Count, parts: Floats) -> None:
        self.count, asked, levels = count, count.thresholds.size, count.levels
        # The ring-out is a part of its own, in which a level that the load ends over has no time.
        self.starts = np.append(parts, count.engine.drive.load.duration)
        self.is_held = levels <= count.settled() + count.error
        self.asked = np.searchsorted(levels, count.thresholds)
        bounds, pending = np.zeros((asked, 2), dtype=np.int64), np.ones((asked, 2), dtype=bool)
        self.tally = Tally(
            levels, count.bands, bounds, pending, np.array([BELOW]), _TILT * count.resolution
        )
        self.events, self.time = np.zeros(levels.size, dtype=np.int64), np.zeros(levels.size)
        self.part_events = np.zeros((self.starts.size, asked), dtype=np.int64)
        self.part_time = np.zeros((self.starts.size, asked))
        self.time_by_row = np.zeros((asked, count.rows.stop - count.rows.start))
        self.lowest = 0  # of the curve's levels, from which up they are still counted
        self.random = np.random.default_rng(0)

    def join(self, later: "_Totals") -> "_Totals":
        """Add those of the next stretch of the load."""
        self.events += later.events
        self.time += later.time
        self.part_events += later.part_events
        self.part_time += later.part_time
        self.time_by_row += later.time_by_row
        self.tally.bounds[:] += later.tally.bounds
        self.lowest = max(self.lowest, later.lowest)
        return self

    def add(self, stretch: Stretch) -> int:
        """Count a stretch, and return how many points that walked."""
        part = np.searchsorted(self.starts, stretch.middle, side="right") - 1
        present, group = np.unique(part, return_inverse=True)
        shape = present.size, self.events.size
        sums = Sums(
            events=np.zeros(shape, dtype=np.int64),
            crossing=np.zeros(shape),
            clear=np.zeros((shape[0], shape[1] + 1)),
            plays=np.zeros(stretch.laps.time.size),
        )
        walked = tally(stretch.laps, stretch.weight, group, self.tally, sums)
        time = sums.crossing + np.cumsum(sums.clear[:, :0:-1], axis=1)[:, ::-1]
        time[present == self.starts.size - 1] *= ~self.is_held
        self.events += sums.events.sum(axis=0)
        self.time += time.sum(axis=0)
        self.part_events[present] += sums.events[:, self.asked]
        self.part_time[present] += time[:, self.asked]
        for number, seconds in enumerate(time[:, self.asked].sum(axis=0)):
            if seconds > 0:
                self._sample_rows(stretch, sums.plays, number, seconds)
        return walked

    def crossings(self) -> Crossings:
        levels, count, curve = self.count.levels, self.count, self.count.curve[self.lowest :]
        on_curve = np.searchsorted(levels, curve)
        counted = np.searchsorted(levels, np.column_stack([count.bands, count.thresholds]))
        events = np.column_stack([self.events[counted], self.tally.bounds])
        for by_part in self.part_events, self.part_time:
            by_part[-2] += by_part[-1]
        return Crossings(
            events=self.part_events[:-1],
            time=self.part_time[:-1],
            event_range=np.column_stack([events.min(axis=1), events.max(axis=1)]),
            time_range=np.sort(self.time[counted], axis=1)[:, ::2],
            time_by_row=self.time_by_row,
            curve_levels=curve,
            curve_events=self.events[on_curve],
            curve_time=self.time[on_curve],
            error=count.error,
        )

    def _sample_rows(self, stretch: Stretch, plays: Floats, number: int, seconds: float) -> None:
        """Share a stretch's `seconds` over a threshold among the rows: a stratified sample."""
        laps, threshold = stretch.laps, self.count.thresholds[number]
        points = np.flatnonzero(plays[1:] * (np.diff(laps.time) > 0)) + 1
        start, end = laps.value[points - 1] - threshold, laps.value[points] - threshold
        over = np.maximum(start, 0) + np.maximum(end, 0)
        over /= np.maximum(abs(start) + abs(end), np.finfo(float).tiny)  # a share of the segment
        elapsed = np.cumsum(plays[points] * over * (laps.time[points] - laps.time[points - 1]))
        if not (elapsed.size and elapsed[-1]):
            return
        instants = int(np.ceil(_MAP_INSTANTS * seconds / self.time[self.asked[number]]))
        # One instant in each equal share of the time, and then a place in its segment.
        in_share, in_segment = self.random.random((2, instants))
        due = (np.arange(instants) + in_share) / instants * elapsed[-1]
        chosen = np.searchsorted(elapsed[:-1], due, side="right")
        share = over[chosen] * in_segment
        share = np.where(start[chosen] > 0, share, 1 - share)
        outputs = stretch.outputs(points[chosen], share)
        is_over = outputs >= np.minimum(threshold, outputs.max(axis=1, keepdims=True))
        self.time_by_row[number] += seconds * is_over.mean(axis=0)
