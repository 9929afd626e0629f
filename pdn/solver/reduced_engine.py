"""The engine for long loads: a reduced model, searched edge by edge and checked on the mesh."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pdn.arrays import Floats
from pdn.background import second_core
from pdn.load.drive import Drive, interpolate
from pdn.solver._march import FORGOTTEN
from pdn.solver.march import March
from pdn.solver.reduce import Reducer, reduce_for
from pdn.solver.search import Search
from pdn.solver.solves import Solution
from pdn.solver.stepper import Stepper, time_grid
from pdn.solver.system import Envelope, System

BIN_TOLERANCE = 0.99e-3  # V, how far on the safe side a bin may be
MODEL_SHARE = 0.75  # of the tolerance; the search has the rest
_LONG = 50_000  # steps
_TURNS = 6000  # radians for which an undamped mode is followed after the load ends
_REPLAY_STEPS = 32


class ReducedEngine:
    name = "reduced"

    def __init__(
        self, system: System, drive: Drive, tolerance: float, reducer: Reducer = reduce_for
    ) -> None:
        self.system, self.tolerance = system, tolerance
        self.reduction = reducer(system, drive, MODEL_SHARE * tolerance)
        poles = self.reduction.model.poles
        ring_out = np.minimum(FORGOTTEN / -poles.real, _TURNS / abs(poles)).max(initial=0)
        self.drive = drive.held(ring_out)
        self.resistance = self.reduction.krylov.dc.voltage[system.probes]  # (nodes, ports) at DC

    def envelope(
        self,
        bins: Floats,
        direct: Floats | None = None,
        advance: Callable[[float], object] = lambda seconds: None,
    ) -> Envelope:
        """Return the extremes between bin boundaries, with `direct @ u` added to every node."""
        model = self.reduction.model
        march = March(model if direct is None else model.with_direct(direct), self.drive)
        bins = self.drive.with_ring_out(bins)
        fine = Search(march, (1 - MODEL_SHARE) * self.tolerance)
        # Bins need less accuracy than phases, and searching each one afresh would cost far more.
        scale = abs(self.resistance @ self.drive.limits[1]).max()
        loose = min(BIN_TOLERANCE - 2 * self.tolerance, 0.05 * scale)
        # That is not so for a long recording, whose every step is walked either way.
        recorded = self.drive.recorded and self.drive.load.steps > _LONG
        if bins.size == 2 or loose <= fine.tolerance or recorded:
            return fine.envelope(bins, advance=advance)
        with second_core() as background:
            rough = fine.loosened(loose)
            binned = background.start(rough.envelope, bins, None, background.check)
            found = fine.envelope(bins[[0, -1]], advance=advance)
            by_bin = binned.result().by_bin + (loose - fine.tolerance)
        return replace(found, by_bin=np.minimum(by_bin, found.by_bin))

    def volts(self, time: Floats) -> Floats:
        """Return the probes, (times, nodes), at increasing times."""
        model = self.reduction.model
        return model.volts(*March(model, self.drive).at(time))

    def frames(self, start: float, stop: float, count: int) -> Floats:
        """Return about `count` times over a window, closest where the voltages bend most."""
        model, time = self.reduction.model, np.linspace(start, stop, 12 * count)
        state, amperes = March(model, self.drive).at(time)
        patterns = amperes @ model.static.T + (state @ model.shape.T).real
        bend = np.sqrt(abs(np.diff(patterns, 2, axis=0)) @ abs(model.basis).max(axis=0))
        bend = np.convolve(bend + 0.1 * bend.mean() + 1e-30, [0.5, 0.5])
        effort = np.append(0, np.cumsum(bend))
        return np.asarray(np.interp(np.linspace(0, effort[-1], count), effort, time))

    def solution(self, time: float) -> Solution:
        """Return the whole circuit at one time, from which the stepper can go on."""
        fine = self.reduction.fine
        state, amperes = March(fine, self.drive).at(np.array([time]))
        outputs, states = np.split((fine.shape @ state[0]).real, 2)
        return self.reduction.krylov.lift(states, outputs, amperes[0])

    def replay(self, time: float) -> float:
        """Step the full mesh up to `time`; return its largest difference from the model there.

        The window opens where the latest edge began. The stepper has an error of its own, so while
        the difference is large, the step and the window shrink together.
        """
        began, ramp = self.drive.edge_before(time)
        step, best = max(time - began, ramp) / _REPLAY_STEPS, np.inf
        finest = 0.01 / self.reduction.model.poles.imag.max(initial=1 / ramp)
        while step > finest:
            # A step that divides the ramp serves the whole window with one factorisation.
            step = ramp / np.ceil(ramp / step) if step < ramp else step
            last = max(np.floor((time - began) / step + 1e-3), 4)
            start, stop = began + step * max(last - 2 * _REPLAY_STEPS, 0), began + step * last
            best = np.minimum(best, self._difference(start, min(stop, self.drive.duration), step))
            if best <= self.tolerance / 2:
                break
            step /= 5
        return float(best)

    def _difference(self, start: float, stop: float, step: float) -> float:
        system, (corners, amperes) = self.system, self.drive.points(start, stop)
        stepper = Stepper(system.circuit, system.inputs, system.probes, self.solution(start), True)
        time = time_grid(corners, step)
        *_, (_, volts) = stepper.run(time, partial(interpolate, time=corners, current=amperes))
        # Just short of the end, as the voltage across an inductive path jumps at a corner.
        early = start + time[-1:] - max(1e-6 * step, 8 * np.spacing(stop))
        return float(abs(volts[-1] - self.volts(early)[0]).max())
