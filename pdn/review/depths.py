"""The marked events of a run, and for each the stretches that lead down to it.

A page cannot solve, so it holds a few stretches in detail: from the whole run through an event's
token, layer and kernel to its edge. Where one would be a mere sliver of the one above it, another
goes between. The token of each phase's worst is also held whole, kernel by kernel.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pdn.analysis.signoff import windows
from pdn.analysis.signoff.events import around_peak, landmarks
from pdn.analysis.signoff.result import Signoff
from pdn.base.arrays import Array, Floats
from pdn.base.units import format_quantity
from pdn.load.divisions import divisions
from pdn.load.program import Load

_MOST_ZOOM, _LEAST_ZOOM = 100, 1.5  # from one depth to the next
_SURROUND = 0.06  # of a token, layer or kernel, shown on either side of it
_ROUNDING = 1e-10  # of a time: more than two ways of adding up the load's steps can differ
_MOST_PARTS = 1000
MOST_STEPS = 5000  # kernels and gaps in a token that is held whole; 80 dense layers have 1,800


class Depth(NamedTuple):
    """A stretch of time, in seconds."""

    name: str
    start: float
    stop: float

    @property
    def length(self) -> float:
        return self.stop - self.start


class Event(NamedTuple):
    """A moment, with every node's droop around it."""

    key: str  # as `Signoff.event` knows it
    name: str
    side: str  # "droop" or "overshoot"
    moment: float  # s
    time: Floats  # s, (frames,); a pause counts from its own start
    droop: Array  # V, (frames, nodes)

    @property
    def volts(self) -> float:
        """The worst on its side, at its moment or else in its frames."""
        signed = self.droop if self.side == "droop" else -self.droop
        return float(signed[abs(self.time - self.moment).argmin()].max())


def marked_events(run: Signoff) -> list[Event]:
    """Return each phase's worst droop and overshoot, the changes of phase, and the pauses."""
    events = []
    for peak in windows.phase_peaks(run):
        key, worst = f"{peak.phase}_{peak.side}", getattr(run, f"worst_{peak.side}")
        name = f"{peak.phase.capitalize() if len(run.phases) > 1 else 'Worst'} {peak.side}"
        own = [getattr(phase, peak.side) for phase in run.phases]
        if peak.phase == run.phases[int(np.argmax(own))].name:
            moment, (time, droop) = worst.time, _stored(run, f"worst_{peak.side}")
        else:
            moment, time = peak.time, around_peak(run.solver, peak.time)
            droop = windows.frames(run, time)
        # The voltage can jump at a breakpoint of the load, so the frames on both sides are kept.
        near = np.argsort(abs(time - moment))[:3]
        sign = 1 if peak.side == "droop" else -1
        moment = time[near[(sign * droop[near]).max(axis=1).argmax()]]
        events.append(Event(key, name, peak.side, float(moment), time, droop))

    names = {key: key.replace("_", " ").capitalize() for key in landmarks(run.drive.load)}
    names |= {"pause": "Pause droop", "pause_overshoot": "Pause overshoot"}
    for key in (key for key in names if key in run.die().events):
        side = "overshoot" if key.endswith("overshoot") else "droop"
        time, droop = _stored(run, key)
        frame = (droop if side == "droop" else -droop).max(axis=1).argmax()
        events.append(Event(key, names[key], side, float(time[frame]), time, droop))
    return events


def depths(load: Load, whole: Depth, event: Event) -> list[Depth]:
    """Return stretches from the `whole` run down to an event's frames, each inside the last."""
    edge = Depth("edge", float(event.time[0]), float(event.time[-1]))
    found = [edge]
    for part in reversed(_holding(load, event.moment, edge)):
        room = _SURROUND * part.length
        start = max(min(part.start - room, found[0].start), whole.start)
        stop = max(min(part.stop + room, whole.stop), found[0].stop)
        if _LEAST_ZOOM * found[0].length < stop - start < whole.length / _LEAST_ZOOM:
            found.insert(0, Depth(part.name, start, stop))
    path = [whole]
    for outer, inner in pairwise([whole, *found]):
        path += [*_between(outer, inner), inner]
    return path


def kernel_bounds(load: Load, moment: float) -> Floats | None:
    """Cut the token of a moment at each kernel, in seconds. A gap counts with the kernel before it.

    None if the moment is in no token, or that has a single kernel or too many.
    """
    tokens = divisions(load, moment, np.nextafter(moment, np.inf), 1).get("token")
    if not tokens:
        return None
    ((start, stop, _),) = tokens
    is_kernel = {activity.name for activity in load.activities if activity.kernel}
    steps = divisions(load, start, stop, MOST_STEPS).get("kernel", [])
    first, last = start + _ROUNDING * stop, stop - _ROUNDING * stop
    cuts = [step.start for step in steps if step.label in is_kernel and first < step.start < last]
    return np.array([start, *cuts, stop]) if cuts else None


def _stored(run: Signoff, key: str) -> tuple[Floats, Array]:
    surfaces = [maps.events[key] for maps in run.dies.values()]
    time = surfaces[0].time
    return time, np.hstack([surface.droop.reshape(time.size, -1) for surface in surfaces])


def _holding(load: Load, moment: float, edge: Depth) -> list[Depth]:
    """Return the token, the layer and the kernel of a moment. A gap counts with its kernel."""
    is_gap = {activity.name for activity in load.activities if not activity.kernel}
    found = []
    for level, parts in divisions(load, edge.start, edge.stop, _MOST_PARTS).items():
        begun = [
            p for p in parts if p.start < moment and (level != "kernel" or p.label not in is_gap)
        ]
        if level != "phase" and begun and (level == "kernel" or moment <= begun[-1].stop):
            start, stop, label = begun[-1]
            found.append(Depth(label if level == "kernel" else f"{level} {label}", start, stop))
    return found


def _between(outer: Depth, inner: Depth) -> list[Depth]:
    """Return as many stretches as keep each zoom within `_MOST_ZOOM`, evenly spaced in scale."""
    zooms = max(math.ceil(math.log(outer.length / inner.length, _MOST_ZOOM)), 1)
    found = []
    for length in np.geomspace(outer.length, inner.length, zooms + 1)[1:-1].tolist():
        centred = (inner.start + inner.stop - length) / 2
        start = max(min(centred, outer.stop - length), outer.start)
        found.append(Depth(format_quantity(length, "s", 2), start, start + length))
    return found
