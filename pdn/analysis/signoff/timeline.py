"""The lowest and highest supply on any die, over any stretch of a run."""

from itertools import pairwise

import numpy as np

from pdn.analysis.signoff import windows
from pdn.analysis.signoff.record import SignoffRecord
from pdn.base.arrays import Floats
from pdn.load.divisions import Subdivision, divisions

_BINS, _FEW_EDGES, _FRAMES = 160, 16, 500
_LEAST_BINS, _VALUES = 32, 2**22  # a very fine mesh gets fewer bins, as each costs more
_LONGEST_BIN = 1.5  # times the even share of a stretch; a longer part is split
_ROUNDING = 1e-12  # of a time: more than two ways of adding up the load's steps can differ


def end_of(run: SignoffRecord) -> float:
    """Return where the timeline ends. The last edge may do its worst after the load has ended."""
    late = (side for side in windows.SIDES if getattr(run, f"worst_{side}").time > run.duration)
    return max(
        (float(run.stored_event(f"worst_{side}").time[-1]) for side in late), default=run.duration
    )


def binned(
    run: SignoffRecord, start: float, stop: float, wanted: int = _BINS
) -> tuple[Floats, Floats]:
    """Find each node's worst in about `wanted` bins, which end where the load's own parts do.

    No bin mixes two phases, unless they are too short to draw. So the bins of a phase agree with
    its row in the table of phases.

    Returns
    -------
    bounds
        Seconds, (bins + 1,).
    worst
        Volts of droop and of overshoot from the rail voltage, (bins, 2, nodes).
    """
    count = min(wanted, most_bins(run))
    levels = list(divisions(run.drive.load, start, stop, count).values())
    bounds = _bounds([*levels[0], *levels[-1]], start, stop, count)
    return bounds, worst_between(run, bounds)


def most_bins(run: SignoffRecord) -> int:
    """Return how many bins to solve at once."""
    return max(_VALUES // run.die_nodes, _LEAST_BINS)


def worst_between(run: SignoffRecord, bounds: Floats) -> Floats:
    """Return each node's droop and overshoot, (bins, 2, nodes), between times in seconds."""
    # Just early, so that rounding cannot put the start of an edge into the bin before it.
    return windows.extremes(run, np.where(bounds < run.duration, bounds * (1 - _ROUNDING), bounds))


def supply_range(run: SignoffRecord, start: float, stop: float) -> tuple[Floats, Floats, Floats]:
    """Return seconds, and the lowest and highest supply less the rail voltage.

    A stretch of a few edges gives the waveform itself. A longer one gives the extremes in each
    time bin, so no peak is lost.
    """
    drive, edges = run.solver.drive, 0
    for chunk in drive.edges(start, stop):
        edges += chunk.cycles.sum()
        if edges > _FEW_EDGES:
            bounds, worst = binned(run, start, stop)
            droop, overshoot = np.repeat(worst.max(axis=2), 2, axis=0).T
            return np.repeat(bounds, 2)[1:-1], -droop, overshoot
    # Each edge gets its own search, and so its own peaks, however far apart the edges are.
    breakpoints = start + drive.points(start, stop)[0]
    peaks = np.ravel([windows.peak_times(run, *ends) for ends in pairwise(breakpoints)])
    time = np.union1d(run.solver.frames(start, stop, _FRAMES), peaks)
    supply = -windows.frames(run, time)
    return time, supply.min(axis=1), supply.max(axis=1)


def _bounds(parts: list[Subdivision], start: float, stop: float, count: int) -> Floats:
    """Cut a stretch at the ends of some parts, and split evenly whatever is still too long."""
    apart = 100 * _ROUNDING * stop
    cuts = np.unique([time for part in parts for time in (part.start, part.stop)])
    cuts = cuts[(cuts > start + apart) & (cuts < stop - apart)]
    cuts = np.concatenate([[start], cuts[np.diff(cuts, prepend=start) > apart], [stop]])
    shares = np.diff(cuts) / (stop - start) * count
    pieces = np.where(shares > _LONGEST_BIN, np.rint(shares), 1).astype(int)
    return np.asarray(np.interp(np.arange(pieces.sum() + 1), np.append(0, pieces.cumsum()), cuts))
