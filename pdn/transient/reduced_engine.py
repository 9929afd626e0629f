"""The engine for long loads: a reduced model, searched edge by edge and checked on the mesh.

    |mesh - envelope| <= |mesh - model| + |model - envelope|

The reduction has `MODEL_SHARE` of the tolerance, for an error that is partly estimated. The peak
search has the rest, and its part is a bound.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from pdn.base.arrays import Complexes, Floats
from pdn.base.background import second_core
from pdn.circuit.system import System
from pdn.linalg.solves import CircuitState
from pdn.load.drive import Drive, interpolate
from pdn.reduction.model import ReducedModel
from pdn.reduction.reduce import Reducer, reduce_for
from pdn.transient._march import FORGOTTEN
from pdn.transient.envelope import Envelope
from pdn.transient.march import March
from pdn.transient.precompile import compiling_search
from pdn.transient.protocol import Progress, silent
from pdn.transient.screening import ScreenedSearch
from pdn.transient.search import Search
from pdn.transient.stepper import Stepper, time_grid

BIN_TOLERANCE = 0.99e-3  # V, how far on the safe side a bin may be
MODEL_SHARE = 0.75  # of the tolerance; the search has the rest
_BIN_SHARE = 0.05  # of the largest static drop, where that is less than `BIN_TOLERANCE`
_LONG_RECORDING = 50_000  # edges
_RING_OUT_TURNS = 6000  # radians for which an undamped mode is followed after the load ends
_SAMPLES_PER_FRAME = 12  # from which the bending of the outputs is judged
_REPLAY_STEPS = 32
_REPLAY_SHRINK = 5  # of the step, from one attempt to the next: 25 times less error
_FINEST_REPLAY = 0.01  # radians of the fastest ring, for one step


def ring_out(model: ReducedModel) -> float:
    """Return the seconds for which a model is followed after its load has ended."""
    poles = model.poles
    return float(np.minimum(FORGOTTEN / -poles.real, _RING_OUT_TURNS / abs(poles)).max(initial=0))


def bin_tolerance(resistance: Floats, drive: Drive, tolerance: float) -> float:
    """Return the volts to which time bins are searched, given the normalised DC gains."""
    static_drop = abs(resistance @ drive.limits[1]).max()
    return float(min(BIN_TOLERANCE - 2 * tolerance, _BIN_SHARE * static_drop))


def bending_frames(
    model: ReducedModel,
    state_at: Callable[[Floats], tuple[Complexes, Floats]],
    start: float,
    stop: float,
    count: int,
) -> Floats:
    """Space `count` times as `1 / sqrt(|y''|)`, which evens out the error of straight lines."""
    time = np.linspace(start, stop, _SAMPLES_PER_FRAME * count)
    patterns = model.patterns(*state_at(time))
    density = np.sqrt(abs(np.diff(patterns, 2, axis=0)) @ abs(model.basis).max(axis=0))
    density = density + 0.1 * density.mean() + 1e-30  # so that straight stretches get a few
    cumulative = np.append(0, np.cumsum(np.convolve(density, [0.5, 0.5])))
    return np.asarray(np.interp(np.linspace(0, cumulative[-1], count), cumulative, time))


class ReducedEngine:
    """An `Engine`; the protocol documents its methods."""

    name = "reduced"

    def __init__(
        self, system: System, drive: Drive, tolerance: float, reducer: Reducer = reduce_for
    ) -> None:
        self.system, self.tolerance = system, tolerance
        self._normalised, self._scale = system.normalised()
        with compiling_search():
            self.reduction = reducer(self._normalised, drive, MODEL_SHARE * tolerance)
        self.drive = drive.held(ring_out(self.reduction.model))
        self.resistance = system.dc_gain(*self.reduction.lifting.dc)[: system.outputs]

    def envelope(
        self,
        bins: Floats,
        feedthrough: Floats | None = None,
        advance: Progress = silent,
        exact_bins: bool = False,
    ) -> Envelope:
        model, bins = self.reduction.model, self.drive.with_ring_out(bins)
        tolerance = (1 - MODEL_SHARE) * self.tolerance
        if feedthrough is None:
            screened = self.screened
        else:
            model = model.plus_feedthrough(feedthrough, slice(self.system.groups[0].rows))
            screened = ScreenedSearch.of(model, self.drive, tolerance)

        # Bins need less accuracy than phases, and searching each one afresh would cost far more.
        loose = bin_tolerance(self.resistance / self._scale[:, None], self.drive, self.tolerance)
        if screened:
            extra = 0.0 if exact_bins or bins.size == 2 else max(loose - tolerance, 0.0)
            return screened.envelope(bins, extra, advance).scaled(self._scale)

        fine = Search(March(model, self.drive), tolerance)
        # That is not so for a long recording, whose every edge is scanned either way.
        long_recording = self.drive.recorded and self.drive.load.steps > _LONG_RECORDING
        if exact_bins or bins.size == 2 or loose <= fine.tolerance or long_recording:
            return fine.envelope(bins, advance=advance).scaled(self._scale)
        with second_core() as background:
            binned = background.start(fine.loosened(loose).envelope, bins, None, background.check)
            found = fine.envelope(bins[[0, -1]], advance=advance)
            by_bin = binned.result().by_bin + (loose - fine.tolerance)
        return replace(found, by_bin=np.minimum(by_bin, found.by_bin)).scaled(self._scale)

    @cached_property
    def screened(self) -> ScreenedSearch | None:
        """The search for many clusters, if it suits the load. Its tables serve every window."""
        tolerance = (1 - MODEL_SHARE) * self.tolerance
        return ScreenedSearch.of(self.reduction.model, self.drive, tolerance)

    def volts(self, time: Floats) -> Floats:
        model = self.reduction.model
        outputs = model.volts(*March(model, self.drive).at(time))
        outputs *= self._scale
        return outputs

    def frames(self, start: float, stop: float, count: int) -> Floats:
        model = self.reduction.model
        return bending_frames(model, March(model, self.drive).at, start, stop, count)

    def solution(self, time: float) -> CircuitState:
        lifting = self.reduction.lifting
        state, amperes = March(lifting.model, self.drive).at(np.array([time]))
        return lifting.solution(state[0], amperes[0])

    def replay(self, time: float) -> float:
        """Step the full mesh up to `time`; return its largest difference from the model there.

        The window opens where the latest edge began. The stepper has an error of its own, so while
        the difference is large, the step and the window shrink together.
        """
        began, ramp = self.drive.edge_before(time)
        step, best = max(time - began, ramp) / _REPLAY_STEPS, np.inf
        finest = _FINEST_REPLAY / self.reduction.model.poles.imag.max(initial=1 / ramp)
        while step > finest:
            if step < ramp:  # one that divides the ramp serves the window with one factorisation
                step = ramp / np.ceil(ramp / step)
            last = max(np.floor((time - began) / step + 1e-3), 4)
            start = began + step * max(last - 2 * _REPLAY_STEPS, 0)
            stop = min(began + step * last, self.drive.duration)
            best = np.minimum(best, self._difference(start, stop, step))
            if best <= self.tolerance / 2:
                break
            step /= _REPLAY_SHRINK
        return float(best)

    def _difference(self, start: float, stop: float, step: float) -> float:
        breakpoints, amperes = self.drive.points(start, stop)
        stepper = Stepper(self._normalised, self.solution(start), damped=True)
        time = time_grid(breakpoints, step)
        *_, (_, stepped) = stepper.run(
            time, partial(interpolate, time=breakpoints, current=amperes)
        )
        # Just short of the end, as the voltage across an inductive path jumps at a breakpoint.
        early = start + time[-1:] - max(1e-6 * step, 8 * np.spacing(stop))
        return float(abs(stepped[-1] - self.volts(early)[0] / self._scale).max())
