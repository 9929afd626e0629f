"""What a finished sign-off asks of its engine: the extremes over bins, and each phase's peaks.

Arrays are in volts, with the droop and then the overshoot along their axis of length 2.
"""

from typing import NamedTuple

import numpy as np

from pdn.analysis.signoff.record import SignoffRecord
from pdn.base.arrays import Floats
from pdn.base.memory import require_memory
from pdn.transient.envelope import DROOP, OVERSHOOT

SIDES = {"droop": DROOP, "overshoot": OVERSHOOT}
_BIN_BYTES, _FRAME_BYTES = 32, 16  # for each node: its values, and one copy of them


class PhasePeak(NamedTuple):
    """The worst that one phase does on one side."""

    phase: str
    side: str  # "droop" or "overshoot"
    time: float  # s


def extremes(run: SignoffRecord, bins: Floats) -> Floats:
    """Return each node's worst from the rail voltage, (bins, 2, nodes), within the run's error."""
    require_memory(_BIN_BYTES * bins.size * run.solver.system.outputs, "this map", "use fewer bins")
    return _from_rail(run, run.solver.envelope(bins, exact_bins=True).by_bin)


def frames(run: SignoffRecord, time: Floats) -> Floats:
    """Return the droop from the rail voltage, (times, nodes), at increasing times."""
    size = _FRAME_BYTES * time.size * run.solver.system.outputs
    require_memory(size, "this surface", "use fewer frames")
    return np.asarray(run.solver.volts(time) - run.offset)


def peak_times(run: SignoffRecord, start: float, stop: float) -> list[float]:
    """Return when the droop and the overshoot are worst in a stretch, in seconds."""
    found = run.solver.envelope(np.array([start, stop]))
    return [min(max(found.peak(side).time, start), stop) for side in SIDES.values()]


def phase_peaks(run: SignoffRecord) -> list[PhasePeak]:
    """Return when each phase has its worst droop and its worst overshoot."""
    found = run.solver.envelope(np.array([0, run.duration]))
    return [
        PhasePeak(phase.name, name, found.peak(side, run.drive.load.phases.index(phase.name)).time)
        for phase in run.phases
        for name, side in SIDES.items()
    ]


def phase_reach(run: SignoffRecord) -> Floats:
    """Return each phase's worst, (phases, 2), from wherever the limits count."""
    if not run.limit_load_line:
        return np.array([(phase.droop, phase.overshoot) for phase in run.phases])
    line = -run.limit_load_line * run.system.drawn
    found = run.solver.envelope(np.array([0, run.duration]), line)
    played = [run.drive.load.phases.index(phase.name) for phase in run.phases]
    return np.asarray(_from_rail(run, found.by_phase[played]).max(axis=2))


def _from_rail(run: SignoffRecord, sides: Floats) -> Floats:
    """An engine counts from the set point."""
    return run.system.groups[0].excursions(sides)
