"""Level crossings of a chip that responds, which its engine counts as it steps.

The range of a count spans the thresholds within the error and, where a clock may trip, the
detector's threshold moved by as much either way. The engine follows only the deepest row. So the
map comes from one stretch of each phase, whose true currents are played again as a linear problem.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from pdn.base.arrays import Floats, true_runs
from pdn.base.errors import InputError
from pdn.load.program import CHUNK
from pdn.transient.exceedance import Crossings, Signal, count_crossings
from pdn.transient.protocol import Progress, silent
from pdn.transient.responding_engine import RespondingEngine

_WINDOWS = 512  # into which the load is cut, besides its parts, to choose those stretches
_SHORTER = 8  # times, for a stretch that has too many time steps to list
_CURVE_TOP = 0.25  # of the swing, which the curve covers however high the thresholds are
_CURVE_LEVELS = 24  # at most, as time steps are short near every level


def count_responding(
    engine: RespondingEngine,
    signal: Signal,
    thresholds: Floats,
    error: float,
    curve: Floats,
    parts: Floats,
    advance: Progress = silent,
) -> Crossings:
    """As `count_crossings`, for the first group of rows."""
    load = engine.drive.load
    bands = thresholds[:, None] + error * np.array([-1, 0, 1])
    cuts = np.union1d(parts, np.linspace(0, load.duration, _WINDOWS + 1))
    boundaries = np.append(cuts, engine.drive.duration)
    reached = engine.reached(boundaries, signal.side)
    if signal.feedthrough is not None:
        reached[:] = np.inf
    lowest = curve[-1] - _CURVE_TOP * np.ptp(curve)
    if load.jitter and load.steps > CHUNK:  # too costly to play more of it for the curve alone
        lowest = reached[reached < bands.min()].max(initial=lowest)
    curve = curve[np.searchsorted(curve[1:-1], min(bands.min(), lowest)) :]
    curve = curve[:: -(-curve.size // _CURVE_LEVELS)]
    levels = np.union1d(bands, curve)
    count = partial(engine.exceedance, side=signal.side, feedthrough=signal.feedthrough)
    found = np.zeros((2, reached.size, levels.size))
    for first, last in true_runs(reached > levels[0]):
        found[:, first:last] = count(levels, boundaries[first : last + 1])
    events, time = _with_ring_out(found, boundaries)
    advance(load.duration)

    in_band = np.searchsorted(levels, bands)
    totals = [np.array([events.sum(axis=0), time.sum(axis=0)])[:, in_band]]
    if (near := engine.near_threshold(error)).size:
        first = np.searchsorted(boundaries, near[0], side="right") - 1
        last, banded = np.searchsorted(boundaries[:-1], near[1]), np.unique(in_band)
        for shift in -error, error:
            moved, again = found.copy(), boundaries[first : last + 1]
            moved[:, first:last, banded] = count(levels[banded], again, shift=shift)
            totals.append(_with_ring_out(moved, boundaries).sum(axis=1)[:, in_band])
    event_range, time_range = np.sort(np.concatenate(totals, axis=2), axis=2)[..., [0, -1]]

    asked, on_curve, opens = in_band[:, 1], np.searchsorted(levels, curve), cuts.searchsorted(parts)
    by_row = [
        _time_by_row(engine, signal, levels[k], error, curve, cuts, time[:, k]) for k in asked
    ]
    return Crossings(
        events=np.add.reduceat(events[:, asked], opens).round().astype(np.int64),
        time=np.add.reduceat(time[:, asked], opens),
        event_range=event_range.round().astype(np.int64),
        time_range=time_range,
        time_by_row=np.array(by_row),
        curve_levels=curve,
        curve_events=events[:, on_curve].sum(axis=0).round().astype(np.int64),
        curve_time=time[:, on_curve].sum(axis=0),
        error=error,
    )


def _with_ring_out(found: Floats, boundaries: Floats) -> Floats:
    """Add the ring-out to the last window, in events and seconds: (2, windows, levels)."""
    (events, time), folded = found[:, -1], found[:, :-1].copy()
    # A level that the load ends over is over for the later half of the ring-out at least.
    is_held = time > (boundaries[-1] - boundaries[-2]) / 2
    folded[:, -1] += events, time * ~is_held
    return folded


def _time_by_row(
    engine: RespondingEngine,
    signal: Signal,
    threshold: float,
    error: float,
    curve: Floats,
    cuts: Floats,
    seconds: Floats,
) -> Floats:
    """Share each phase's `seconds` among the rows as in the window that holds their middle."""
    load, found = engine.drive.load, np.zeros(engine.system.groups[0].rows)
    phase_of = load.runs["phase"][load.run_at((cuts[1:] + cuts[:-1]) / 2)]
    if signal.feedthrough is not None:  # the load's own ports come first
        further = engine.plant.system.B.shape[1] - signal.feedthrough.size
        signal = signal._replace(feedthrough=np.pad(signal.feedthrough, (0, further)))
    # Just under the threshold, so that a peak which barely passes it is found again.
    levels = threshold - error + curve - curve[0]
    for phase in np.unique(phase_of[seconds > 0]):
        elapsed = np.cumsum(seconds * (phase_of == phase))
        window = np.searchsorted(elapsed, elapsed[-1] / 2)
        start, length, again = cuts[window], cuts[window + 1] - cuts[window], None
        while again is None:
            with suppress(InputError):
                again = engine.linear(start, start + length)
            length /= _SHORTER
        own = count_crossings(again, signal, levels[:1], error, levels, np.zeros(1))
        if own.time.any():
            found += elapsed[-1] * own.time_by_row[0] / own.time.sum()
    return found
