"""The engine for short loads on many channels: the full mesh, stepped from start to end."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from pdn.arrays import Floats
from pdn.errors import InputError
from pdn.load.drive import Drive, interpolate
from pdn.solver.solves import Solution, operating_point
from pdn.solver.stepper import Stepper, time_grid
from pdn.solver.system import Envelope, System

MAX_TIME_STEPS = 20_000_000


class SteppingEngine:
    """Runs at two step sizes side by side, and shrinks both until they agree to the tolerance."""

    name = "stepper"

    def __init__(self, system: System, drive: Drive, tolerance: float) -> None:
        drive = drive.held(drive.duration / 4)
        self.system, self.drive, self.tolerance = system, drive, tolerance
        self._refuse_past(drive.duration / np.median(drive.load.ramp))
        self._corners, self._amperes = drive.points()
        self._step = float(min(np.median(np.diff(self._corners)), np.median(drive.load.ramp))) / 2
        self._start = operating_point(system.circuit, system.inputs @ self._amperes[0])

    @cached_property
    def resistance(self) -> Floats:
        """The response at DC, (nodes, ports)."""
        system = self.system
        return operating_point(system.circuit, system.inputs.toarray()).voltage[system.probes]

    def envelope(
        self,
        bins: Floats,
        direct: Floats | None = None,
        advance: Callable[[float], object] = lambda seconds: None,
    ) -> Envelope:
        """Return the extremes between bin boundaries, with `direct @ u` added to every node."""
        reached, bins = 0.0, self.drive.with_ring_out(bins)
        while True:
            shape = len(self.drive.load.phases), bins.size - 1, self.system.probes.size
            found, error = Envelope.empty(*shape, 0.0), 0.0
            for time, volts, doubt in self._checked(bins[-1]):
                if not (error := max(doubt, error)) <= self.tolerance:
                    break
                if direct is not None:
                    volts = volts + (self._current(time) @ direct)[:, None]
                self._widen(found, bins, time, volts)
                advance(max(time[-1] - reached, 0))
                reached = max(time[-1], reached)
            else:
                return replace(found, error=error)
            self._step /= np.ceil(
                np.clip(np.sqrt(1.5 * np.nan_to_num(error) / self.tolerance), 2, 8)
            )

    def volts(self, time: Floats) -> Floats:
        """Return the probes, (times, nodes), at increasing times."""
        out, done = np.empty((time.size, self.system.probes.size)), 0
        for steps, volts in self._stepper().run(self._grid(time[-1])[1], self._current):
            due = slice(done, done := int(np.searchsorted(time, steps[-1], side="right")))
            out[due] = _between(time[due], steps, volts)
        out[done:] = volts[-1]
        return out

    def frames(self, start: float, stop: float, count: int) -> Floats:
        return np.linspace(start, stop, count)

    def solution(self, time: float) -> Solution:
        """Return the whole circuit at one time."""
        if time <= 0:
            return self._start
        system, corners = self.system, np.append(self._corners[self._corners < time], time)
        everywhere = np.arange(system.circuit.unknowns)
        stepper = Stepper(system.circuit, system.inputs, everywhere, self._start, True)
        for _, volts in stepper.run(time_grid(corners, self._step / 2), self._current):
            latest = volts[-1]
        return Solution(latest, stepper.state)

    def replay(self, time: float) -> float:
        """This engine is the full mesh, so it has nothing to differ from."""
        return 0.0

    def _checked(self, stop: float) -> Iterator[tuple[Floats, Floats, float]]:
        """Yield the finer run in chunks, each with its difference from the coarser."""
        coarse, fine = self._grid(stop)
        rough, smooth = self._stepper(), self._stepper()
        for time, volts in rough.run(coarse, self._current):
            first = 2 * int(np.searchsorted(coarse, time[0]))
            halves = fine[first : first + 2 * time.size - 1]
            chunks = [chunk for _, chunk in smooth.run(halves, self._current)]
            finer = np.vstack([chunks[0], *(chunk[1:] for chunk in chunks[1:])])
            # What lies between samples shows as a bow in each pair of steps. Just after a corner
            # the voltage may have jumped, so there the next pair speaks for it.
            bow = abs(finer[1::2] - (finer[:-1:2] + finer[2::2]) / 2).max(axis=1)
            corner = self._corners[
                np.searchsorted(self._corners[:-1], time[:-1] - self._step / 999)
            ]
            bow[abs(corner - time[:-1]) < self._step / 999] = 0
            yield halves, finer, float(abs(finer[::2] - volts).max() + bow.max() / 2)

    def _grid(self, stop: float) -> tuple[Floats, Floats]:
        corners = self._corners[: max(np.searchsorted(self._corners, stop), 1) + 1]
        self._refuse_past(corners[-1] / self._step)
        coarse = time_grid(corners, self._step)
        return coarse, np.interp(np.arange(2 * coarse.size - 1) / 2, np.arange(coarse.size), coarse)

    def _refuse_past(self, steps: float) -> None:
        if max(2 * steps, self.drive.load.steps) > MAX_TIME_STEPS:
            raise InputError(
                f"the stepper would need more than its limit of {MAX_TIME_STEPS:,} time steps;"
                " use the reduced engine, or shorten the workload"
            )

    def _stepper(self) -> Stepper:
        system = self.system
        return Stepper(system.circuit, system.inputs, system.probes, self._start, damped=True)

    def _current(self, time: Floats) -> Floats:
        low, high = np.searchsorted(self._corners, time[[0, -1]])
        near = slice(max(low - 1, 0), high + 1)
        return interpolate(time, self._corners[near], self._amperes[near])

    def _widen(self, found: Envelope, bins: Floats, time: Floats, volts: Floats) -> None:
        load = self.drive.load
        cuts = np.concatenate([bins, [span.start for span in load.spans], time[[0, -1]]])
        cuts = np.unique(cuts[(cuts >= max(time[0], bins[0])) & (cuts <= min(time[-1], bins[-1]))])
        for start, stop in pairwise(cuts):
            inside = (time > start) & (time < stop)
            at = np.append(time[inside], [start, stop])
            part = np.vstack([volts[inside], _between(at[-2:], time, volts)])
            middle = (start + stop) / 2
            phase = load.runs["phase"][load.run_at(middle)]
            for side, signed in enumerate((part, -part)):
                worst = signed.max(axis=0)
                if worst.max() > found.by_phase[phase, side].max():
                    node = found.peak_node[phase, side] = worst.argmax()
                    found.peak_time[phase, side] = at[signed[:, node].argmax()]
                for held in (
                    found.by_phase[phase],
                    found.by_bin[np.searchsorted(bins, middle) - 1],
                ):
                    np.maximum(held[side], worst, out=held[side])


def _between(at: Floats, time: Floats, volts: Floats) -> Floats:
    after = np.searchsorted(time, at).clip(1, time.size - 1)
    share = ((at - time[after - 1]) / (time[after] - time[after - 1]))[:, None]
    return np.asarray((1 - share) * volts[after - 1] + share * volts[after])
