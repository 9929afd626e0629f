"""The lowest and highest supply on any die, over any stretch of a run."""

import numpy as np

from pdn.analysis.signoff.result import Signoff
from pdn.arrays import Floats
from pdn.solver.system import DROOP, OVERSHOOT

_BINS, _FEW_EDGES, _FRAMES = 48, 16, 500


def supply_range(run: Signoff, start: float, stop: float) -> tuple[Floats, Floats, Floats]:
    """Return seconds, and the lowest and highest supply less the rail voltage.

    A stretch of a few edges gives the waveform itself. A longer one gives the extremes in each
    time bin, from the safe side, so no peak is lost.
    """
    if 2 * (stop - start) > run.duration and run.edges > _FEW_EDGES:
        bins = np.append(run.bins[:-1], max(stop, run.duration))
        stored = [(maps.bin_droop, maps.bin_overshoot) for maps in run.dies.values()]
        droop, overshoot = np.max([[side.max(axis=(1, 2)) for side in own] for own in stored], 0)
    elif sum(chunk.cycles.sum() for chunk in run.solver.drive.edges(start, stop)) > _FEW_EDGES:
        bins = np.linspace(start, stop, _BINS + 1)
        found = run.solver.envelope(bins).by_bin.max(axis=2)
        droop, overshoot = found[:, DROOP] - run.offset, found[:, OVERSHOOT] + run.offset
    else:
        engine, (corners, _) = run.solver, run.solver.drive.points(start, stop)
        # Each edge gets its own bin, and so its own peaks, however far apart the edges are.
        found = [engine.envelope(start + corners[n : n + 2]) for n in range(corners.size - 1)]
        peaks = [own.peak(side).time for own in found for side in (DROOP, OVERSHOOT)]
        time = np.union1d(engine.frames(start, stop, _FRAMES), np.clip(peaks, start, stop))
        supply = run.offset - engine.volts(time)
        return time, supply.min(axis=1), supply.max(axis=1)
    return np.repeat(bins, 2)[1:-1], np.repeat(-droop, 2), np.repeat(overshoot, 2)
