"""The engine for long loads: a reduced model, searched edge by edge and checked on the mesh."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pdn.arrays import Floats
from pdn.load.drive import Drive, interpolate
from pdn.solver.march import March
from pdn.solver.modes import Excitation
from pdn.solver.reduce import reduce
from pdn.solver.search import Search
from pdn.solver.solves import Solution
from pdn.solver.stepper import Stepper, time_grid
from pdn.solver.system import Envelope, System

MODEL_SHARE = 0.7  # of the tolerance; the search has the rest
_REPLAY_STEPS = 96


class ReducedEngine:
    name = "reduced"

    def __init__(self, system: System, drive: Drive, tolerance: float) -> None:
        self.system, self.drive, self.tolerance = system, drive, tolerance
        load = Excitation.of(*drive.limits, drive.duration)
        self.reduction = reduce(system, load, MODEL_SHARE * tolerance)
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
        return Search(march, (1 - MODEL_SHARE) * self.tolerance).envelope(bins, advance=advance)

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
        """Step the full mesh up to and past `time`; return its largest difference from the model.

        The window opens where the latest edge began. The stepper has an error of its own, so while
        the difference is large the step shrinks, at first alone and then with the window.
        """
        began, ramp = self.drive.edge_before(time)
        lead, steps, best = max(time - began, ramp), _REPLAY_STEPS, np.inf
        start = began
        for attempt in range(6):
            # A step that divides the ramp serves the whole window with one factorisation.
            step = 1.25 * lead / steps
            step = ramp / np.ceil(ramp / step) if step < ramp else step
            stop = min(start + step * np.ceil(1.25 * lead / step), self.drive.duration)
            best = min(best, self._difference(start, stop, step))
            if best <= 0.7 * self.tolerance:
                break
            if attempt < 2:
                steps *= 2
            else:
                lead /= 6
                start = max(time - lead, 0.0)
        return float(best)

    def _difference(self, start: float, stop: float, step: float) -> float:
        system, (corners, amperes) = self.system, self.drive.points(start, stop)
        stepper = Stepper(system.circuit, system.inputs, system.probes, self.solution(start), True)
        time, model = time_grid(corners, step), self.reduction.model
        # Just short of each sample, as the voltage across an inductive path jumps at a corner.
        early = time[1:] - np.maximum(1e-6 * np.diff(time), 8 * np.spacing(stop))
        state, current = March(model, self.drive).at(start + early)
        worst, done = 0.0, 0
        for _, volts in stepper.run(time, partial(interpolate, time=corners, current=amperes)):
            rows = slice(done, done := done + len(volts) - 1)
            worst = np.maximum(
                worst, abs(volts[1:] - model.volts(state[rows], current[rows])).max()
            )
        return float(worst)
