"""The engine for short loads on many channels: the full mesh, by adaptive SDIRK steps.

Two runs go side by side, one with half the other's step, and neither is ever reset to the other.
So their difference shows the global error. With `c` half that difference (`Doubling.bracket`),

    answer = fine + c           error = max |c| + 0.6 max |change of c over one step|

where the second term allows for the parabolas between steps. Both are estimates. A stretch of steps
whose error is over the tolerance is taken again with shorter ones.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats
from pdn.base.background import Background, second_core
from pdn.base.errors import InputError
from pdn.base.memory import require_memory
from pdn.circuit.system import System
from pdn.linalg.backward_euler import BackwardEuler
from pdn.linalg.factor import factor_bytes
from pdn.linalg.solves import CircuitState, operating_point
from pdn.load.drive import Drive
from pdn.reduction.excitation import LEAST_HORIZON
from pdn.transient.envelope import Envelope
from pdn.transient.parabolas import Parabolas
from pdn.transient.protocol import Progress, silent
from pdn.transient.step_doubling import Doubling, halved, step_factor
from pdn.transient.stepper import STEP_SIZES, Stepper, solution_after, time_grid

MAX_TIME_STEPS = 20_000_000
MAX_RING_OUT = 200_000  # time steps after the load
_LONGEST = 0.25e-9  # s, after a breakpoint: both runs would damp a ring far faster than their steps
_STRETCH = 32  # time steps between checks
_SHORT_STRETCH = 8  # while steps are still growing after a breakpoint
_AIM = 0.3  # of the tolerance, which leaves room for the error to build up
# Of the outputs' swing. Steps grow no further, so that they also serve for a light load's currents.
_RELATIVE_AIM = 0.003
_PARABOLA_ERROR = 0.6  # a parabola misses by a quarter of what one step adds to the difference
_ROUNDING = 0.01  # of the tolerance: the least error that is stated
_RETRIES = 3  # of one stretch, before its error is put down to earlier ones
_MOST_GROWTH = 2**0.25  # of the step after a breakpoint, from one stretch to the next
_SLIVER = 1 / 1024  # of a step: one this short crosses the jump at a breakpoint
_CHECKPOINTS = 32  # states kept over a load, from which any window can be solved again
_WORKING_ROWS = 12 * _STRETCH  # of outputs: both runs over a stretch, and their parabolas
_BY_TIME = attrgetter("time")


class _Checkpoint(NamedTuple):
    """Both runs at one time."""

    time: float  # s
    coarse: Stepper
    fine: Stepper
    step: float  # s, the coarse run's next
    after_breakpoint: float  # s; between breakpoints, steps may grow far longer than this
    steps: int = _SHORT_STRETCH  # in the next stretch, unless a breakpoint is near
    extremes: Floats | float = -np.inf  # (2, outputs): the largest y and -y so far


class _Stretch(NamedTuple):
    start: _Checkpoint
    outputs: Parabolas  # of the normalised system
    error: float


class SteppingEngine:
    """An `Engine`; the protocol documents its methods."""

    name = "stepper"
    reduction = None

    def __init__(self, system: System, drive: Drive, tolerance: float) -> None:
        # Steps grow as the circuit settles, so nearly all of the hold is free.
        self.system, self.drive, self.tolerance = system, drive.held(LEAST_HORIZON), tolerance
        _check_steps(2 * drive.breakpoints)
        require_memory(
            stepping_bytes(system), "the stepper", "use a coarser mesh or fewer channels"
        )
        normalised, self._scale = system.without_sensed().normalised()

        self._load_ends = drive.held(0.0).duration
        loaded, during = self.drive.points(0, self._load_ends)
        holding, after = self.drive.points(self._load_ends)
        self._breakpoints = np.append(loaded[:-1], self._load_ends + holding)
        self._amperes = np.vstack([during[:-1], after])
        self._usual_gap = float(np.median(np.diff(loaded)))

        self._first_step = step = min(float(np.median(drive.load.ramp)) / 2, _LONGEST)
        self._aim = _AIM * tolerance
        self._start = operating_point(system.circuit, system.B @ self._amperes[0])
        stepper = Stepper(normalised, self._start, damped=True)
        self._checkpoints = [_Checkpoint(0.0, stepper, stepper, step, step)]
        self._grids: list[Floats] = []  # the times of each stretch, once the whole load is solved

        # Where the load drives an inductor, the voltage jumps at each breakpoint.
        sliver, slew = _SLIVER * step, system.B @ drive.limits[2]
        moved = BackwardEuler(system.circuit, 1 / sliver).factor.solve(slew[:, None] * sliver)
        jump = normalised.read(moved, np.zeros((system.circuit.states, 1)))
        self._jumps = abs(jump).max() > tolerance

    @cached_property
    def resistance(self) -> Floats:
        system = self.system
        dc = operating_point(system.circuit, system.B)
        return system.dc_gain(*dc)[: system.outputs]

    def envelope(
        self,
        bins: Floats,
        feedthrough: Floats | None = None,
        advance: Progress = silent,
        exact_bins: bool = False,
    ) -> Envelope:
        load, bins, outputs = self.drive.load, self.drive.with_ring_out(bins), self.system.outputs
        found = Envelope.empty(len(load.phases), bins.size - 1, outputs, 0.0)
        # Between two cuts, time is in one bin and one phase.
        cuts = np.union1d(bins, np.clip([span.start for span in load.spans], bins[0], bins[-1]))
        middles = (cuts[1:] + cuts[:-1]) / 2
        phase_of = load.runs["phase"][load.run_at(middles)]
        bin_of = np.searchsorted(bins[1:-1], middles)
        in_first_group = np.arange(outputs) < self.system.groups[0].rows

        reached, error = 0.0, _ROUNDING * self.tolerance
        grids: list[Floats] = []
        for stretch in self._follow(bins[[0]], bins[-1]):
            curves = stretch.outputs
            grids = grids if curves.time[0] else []  # as after a fresh start
            grids.append(curves.time)
            if feedthrough is not None:
                added = self._current(curves.time) @ feedthrough
                curves = curves.plus_lines(np.outer(added, in_first_group))
            # A jump belongs to the time after its breakpoint, wherever rounding has put the cut.
            near = min(_SLIVER * stretch.start.after_breakpoint / 2, np.diff(bins).min() / 4)
            inside = _snapped(cuts, curves.time, near * self._jumps).clip(*curves.time[[0, -1]])
            for k in np.flatnonzero(np.diff(inside) > 0):
                _widen(found, phase_of[k], bin_of[k], *curves.extremes(inside[k], inside[k + 1]))
            error, done = max(error, stretch.error), min(curves.time[-1], load.duration)
            advance(max(done - reached, 0))
            reached = max(done, reached)
        if bins[0] == 0 and bins[-1] == self.drive.duration:
            self._grids = grids
        return replace(found, error=error).scaled(self._scale)

    def stepped(self, system: System) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Take the coarse run's steps again, for other outputs of the same circuit and ports.

        Yields
        ------
        time, amperes, outputs : ndarray
            (times,), (times, ports) and (times, outputs). Each chunk starts where the last ended.
        """
        if not self._grids:
            self.envelope(np.array([0, self.drive.duration]))
        stepper = Stepper(system, self._start, damped=True)
        for grid in self._grids:
            for time, outputs in stepper.run(grid, self._current):
                yield time, self._current(time), outputs

    def volts(self, time: Floats) -> Floats:
        time = time.clip(0, self.drive.duration)
        out = np.empty((time.size, self.system.outputs))
        for _, curves, _ in self._follow(time, time[-1]):
            due = (time >= curves.time[0]) & (time <= curves.time[-1])
            out[due] = curves.at(time[due]) * self._scale
        return out

    def frames(self, start: float, stop: float, count: int) -> Floats:
        return np.linspace(start, stop, count)

    def solution(self, time: float) -> CircuitState:
        if time <= 0:
            return self._start
        start, curves, _ = deque(self._follow(np.array([time]), time), maxlen=1)[0]
        times = halved(np.append(curves.time[curves.time < time], time))
        return solution_after(self.system, start.fine.state, times, self._current)

    def replay(self, time: float) -> float:
        """This engine is the full mesh, so it has nothing to differ from."""
        return 0.0

    def parabolas(self, rows: slice, sign: int, feedthrough: Floats | None) -> Iterator[Parabolas]:
        """Yield `sign` times some rows over the whole drive. They may start again from zero."""
        for _, curves, _ in self._follow(np.zeros(1), self.drive.duration):
            own = Parabolas(
                curves.time, *(part[:, rows] * self._scale[rows] for part in curves[1:])
            )
            if feedthrough is not None:
                own = own.plus_lines((self._current(own.time) @ feedthrough)[:, None])
            yield Parabolas(own.time, *(sign * part for part in own[1:]))

    def _follow(self, wanted: Floats, stop: float) -> Iterator[_Stretch]:
        """Yield stretches within the tolerance, to cover the times `wanted` and then to `stop`."""
        now, failures, ringing = self._checkpoints[0], 0, 0
        with second_core() as background:
            while now.time < stop or not now.time:
                due = wanted[min(int(np.searchsorted(wanted, now.time)), wanted.size - 1)]
                saved = self._checkpoints[self._checkpoint_before(due * (1 - 1e-9))]
                now = max(now, saved, key=_BY_TIME)
                stretch, after = self._advance(now, background)
                ringing = ringing + 2 * now.steps if now.time >= self._load_ends else 0
                _check_ring_out(ringing)
                if stretch.error <= self.tolerance:
                    yield stretch
                    now, failures = after, 0
                    self._keep(now)
                elif failures < _RETRIES:
                    step, failures = now.step * step_factor(stretch.error, self._aim), failures + 1
                    now = now._replace(step=step, after_breakpoint=min(step, now.after_breakpoint))
                else:  # the error was carried in from earlier steps
                    now, failures = self._start_again(2 * now.after_breakpoint), 0
                per_breakpoint = min(self._usual_gap / now.after_breakpoint, 8 * _STRETCH)
                _check_steps(2 * per_breakpoint * self._breakpoints.size)
                _check_steps(self.tolerance / self._aim)  # which ends endless fresh starts

    def _advance(self, now: _Checkpoint, background: Background) -> tuple[_Stretch, _Checkpoint]:
        """Take one stretch with both runs, and choose the step for the next."""
        time, ends_at_breakpoint = self._grid(now)
        coarse, fine, finer = now.coarse.fork(), now.fine.fork(), halved(time)
        pending = background.start(fine.outputs, finer, self._current)
        runs = Doubling(finer, coarse.outputs(time, self._current), pending.result())
        curves, error = self._interpolated(runs, now.after_breakpoint)

        extremes = np.maximum(now.extremes, [runs.coarse.max(axis=0), -runs.coarse.min(axis=0)])
        swing = float(extremes.sum(axis=0).max())
        aim = min(self._aim, max(_RELATIVE_AIM * swing, _ROUNDING * self.tolerance))
        growth = max(step_factor(error, aim), 1)
        step = after_breakpoint = now.after_breakpoint
        if not ends_at_breakpoint:
            step = now.step * growth
        elif now.step <= after_breakpoint:
            step = after_breakpoint = min(now.step * min(growth, _MOST_GROWTH), self._first_step)
        steps = _SHORT_STRETCH if ends_at_breakpoint or growth > 1 else _STRETCH
        after = _Checkpoint(time[-1], coarse, fine, step, after_breakpoint, steps, extremes)
        return _Stretch(now, curves, error), after

    def _interpolated(self, runs: Doubling, after_breakpoint: float) -> tuple[Parabolas, float]:
        """Return the answer over a stretch, and its error."""
        time, c = runs.time[::2].copy(), runs.bracket
        error = float(abs(c).max() + _PARABOLA_ERROR * abs(np.diff(c, axis=0)).max())
        ends = runs.fine[::2] + c
        curves = Parabolas.through(time, ends, runs.fine[1::2] + (c[1:] + c[:-1]) / 2)
        if self._jumps:  # a sliver takes the value after its jump, and its length adds to the error
            steps = np.diff(time)
            slivers = steps < 2 * _SLIVER * after_breakpoint
            curves.middle[slivers] = ends[1:][slivers]
            curves.slope[slivers] = curves.bow[slivers] = 0
            steepest = (abs(curves.slope) + 2 * abs(curves.bow)).max(axis=1) * 2 / steps
            error += float(steepest.max() * steps[slivers].max(initial=0))
        return curves, error if np.isfinite(error) else np.inf

    def _grid(self, now: _Checkpoint) -> tuple[Floats, bool]:
        """Return the next stretch's times, and whether it ends at a breakpoint."""
        step, sliver = now.step, _SLIVER * now.after_breakpoint
        has_grown = step > now.after_breakpoint  # too long to take past a breakpoint
        window = now.time + np.array([sliver / 2, (_STRETCH + 0.5) * step])
        first, last = np.searchsorted(self._breakpoints, window, side="right")
        ahead = self._breakpoints[first:last][: 1 if has_grown else _STRETCH]
        ends = np.append(now.time, ahead if ahead.size else now.time + now.steps * step)
        if self._jumps and not has_grown:
            ends = np.union1d(ends, ends[:-1][np.diff(ends) > 2 * sliver] + sliver)
        return time_grid(ends, step), bool(ahead.size)

    def _start_again(self, longest: float) -> _Checkpoint:
        """Go back to time zero, and aim for steps half as long."""
        self._first_step = step = min(self._first_step, longest)
        self._aim /= 4
        self._checkpoints = [self._checkpoints[0]._replace(step=step, after_breakpoint=step)]
        return self._checkpoints[0]

    def _checkpoint_before(self, time: float) -> int:
        return bisect_right(self._checkpoints, time, key=_BY_TIME) - 1

    def _keep(self, now: _Checkpoint) -> None:
        before = self._checkpoint_before(now.time)
        spacing = self._load_ends / _CHECKPOINTS
        if self._checkpoints[before].time + spacing < now.time <= self._load_ends:
            self._checkpoints.insert(before + 1, now)

    def _current(self, time: Floats) -> Floats:
        points, amperes = self._breakpoints, self._amperes
        after = np.searchsorted(points, time).clip(1, points.size - 1)
        share = ((time - points[after - 1]) / (points[after] - points[after - 1]))[:, None]
        return np.asarray(amperes[after - 1] + share * (amperes[after] - amperes[after - 1]))


def stepping_bytes(system: System) -> float:
    """Estimate the engine's peak memory, from its largest arrays."""
    circuit, ports = system.circuit, system.B.shape[1]
    checkpoints = _CHECKPOINTS * 2 * 2 * circuit.states  # two runs, each with room for an L and a C
    dc = ports * (circuit.states + circuit.unknowns + 2 * system.outputs)
    values = checkpoints + dc + _WORKING_ROWS * system.outputs
    factors = 2 * (STEP_SIZES + 1)  # as `stepped` has its own
    return float(8 * values + factors * factor_bytes(circuit))


def _snapped(values: Floats, grid: Floats, near: float) -> Floats:
    """Move each value that is within `near` of a point of the grid onto it."""
    nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values)]
    return np.where(abs(values - nearest) <= near, nearest, values)


def _widen(found: Envelope, phase: int, number: int, worst: Floats, when: Floats) -> None:
    np.copyto(found.time[phase], when, where=worst > found.by_phase[phase])
    for held in (found.by_phase[phase], found.by_bin[number]):
        np.maximum(held, worst, out=held)


def _check_steps(steps: float) -> None:
    if steps > MAX_TIME_STEPS:
        raise InputError(
            f"the stepper would need more than its limit of {MAX_TIME_STEPS:,} time steps;"
            " use the reduced engine, or shorten the workload"
        )


def _check_ring_out(steps: int) -> None:
    if steps > MAX_RING_OUT:
        raise InputError(
            f"the circuit still rings {MAX_RING_OUT:,} time steps after the load, which"
            " is the stepper's limit; use the reduced engine"
        )
