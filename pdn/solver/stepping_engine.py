"""The engine for short loads on many channels: the full mesh, stepped from start to end."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pdn.arrays import Floats
from pdn.background import Background, second_core
from pdn.errors import InputError
from pdn.load.drive import Drive
from pdn.solver._compile import kernel
from pdn.solver.reduce import LEAST_HORIZON
from pdn.solver.solves import Implicit, Solution, operating_point
from pdn.solver.stepper import Stepper, time_grid
from pdn.solver.system import Envelope, System

MAX_TIME_STEPS = 20_000_000
MAX_RING_OUT = 200_000  # time steps after the load
_LONGEST = 0.25e-9  # s, after a corner: both runs would damp a ring far faster than their steps
_STRETCH = 32  # steps between checks
_RETRIES = 3
_SLIVER = 1 / 1024  # of a step
_MARKS = 32  # states kept over a load, from which any window can be solved again


class _Mark(NamedTuple):
    """Both runs at one time."""

    time: float  # s
    rough: Stepper
    fine: Stepper  # takes two steps for each of the other's
    step: float  # s, the next
    after_corner: float  # s; between corners, steps may grow far longer than this


class _Stretch(NamedTuple):
    """The probes as a parabola over each step: `middle + slope x + bow x^2`, x from -1 to 1."""

    time: Floats  # s, (steps + 1,)
    middle: Floats  # V, (steps, nodes)
    slope: Floats
    bow: Floats
    error: float  # V

    def at(self, time: Floats) -> Floats:
        step = np.searchsorted(self.time[1:-1], time)
        x = (2 * (time - self.time[step]) / np.diff(self.time)[step] - 1)[:, None]
        return np.asarray(self.middle[step] + x * (self.slope[step] + x * self.bow[step]))

    def extremes(self, start: float, stop: float) -> tuple[Floats, Floats]:
        """Return the largest v and -v between two times, and when; each is (2, nodes)."""
        worst, when = np.full((2, 2, self.middle.shape[1]), -np.inf)
        _crests(self.time, self.middle, self.slope, self.bow, start, stop, worst, when)
        return worst, when


@kernel
def _crests(
    time: Floats,
    middle: Floats,
    slope: Floats,
    bow: Floats,
    start: float,
    stop: float,
    worst: Floats,
    when: Floats,
) -> None:
    for k in range(len(middle)):
        centre, half = (time[k + 1] + time[k]) / 2, (time[k + 1] - time[k]) / 2
        low, high = max((start - centre) / half, -1.0), min((stop - centre) / half, 1.0)
        for side in range(2 * (low < high)):
            sign = 1.0 - 2.0 * side
            for n in range(worst.shape[1]):
                b, c = sign * slope[k, n], sign * bow[k, n]
                end = high if b + c * (low + high) > 0 else low
                x = min(max(-b / min(2 * c, -1e-30), low), high) if c < 0 else end
                volts = sign * middle[k, n] + x * (b + x * c)
                when[side, n] = centre + half * x if volts > worst[side, n] else when[side, n]
                worst[side, n] = max(worst[side, n], volts)


class SteppingEngine:
    """Runs at two step sizes side by side, and shrinks both until they agree to the tolerance."""

    name = "stepper"

    def __init__(self, system: System, drive: Drive, tolerance: float) -> None:
        # Steps grow as the circuit settles, so nearly all of the hold is free.
        self.system, self.drive, self.tolerance = system, drive.held(LEAST_HORIZON), tolerance
        _refuse_past(2 * drive.corners)
        self._end = drive.held(0.0).duration
        (busy, during), (idle, after) = (
            self.drive.points(0, self._end),
            self.drive.points(self._end),
        )
        self._corners = np.append(busy[:-1], self._end + idle)
        self._amperes = np.vstack([during[:-1], after])
        self._first = min(float(np.median(drive.load.ramp)) / 2, _LONGEST)
        self._gap = float(np.median(np.diff(busy)))
        self._aim = 0.3 * tolerance
        self._start = operating_point(system.circuit, system.inputs @ self._amperes[0])
        stepper = Stepper(system.circuit, system.inputs, system.probes, self._start, damped=True)
        self._marks = [_Mark(0.0, stepper, stepper, self._first, self._first)]
        # Where the load drives an inductor, the voltage jumps at each corner.
        rate, slew = 1 / (_SLIVER * self._first), system.inputs @ drive.limits[2]
        moved = Implicit(system.circuit, rate).factor.solve(slew[:, None] / rate)[system.probes]
        self._jumps = abs(moved).max() > tolerance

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
        load, bins = self.drive.load, self.drive.with_ring_out(bins)
        found = Envelope.empty(len(load.phases), bins.size - 1, self.system.probes.size, 0.0)
        cuts = np.union1d(bins, np.clip([span.start for span in load.spans], bins[0], bins[-1]))
        reached, error = 0.0, self.tolerance / 100  # for rounding
        for _, stretch in self._follow(bins[[0]], bins[-1]):
            if direct is not None:
                added = (self._current(stretch.time) @ direct)[:, None] / 2
                middle, slope = added[1:] + added[:-1], added[1:] - added[:-1]
                stretch = stretch._replace(
                    middle=stretch.middle + middle, slope=stretch.slope + slope
                )
            for start, stop in pairwise(np.unique(cuts.clip(*stretch.time[[0, -1]]))):
                phase = int(load.runs["phase"][load.run_at((start + stop) / 2)])
                number = int(np.searchsorted(bins, start, side="right")) - 1
                _widen(found, phase, number, *stretch.extremes(start, stop))
            error, done = max(error, stretch.error), min(stretch.time[-1], load.duration)
            advance(max(done - reached, 0))
            reached = max(done, reached)
        return replace(found, error=error)

    def volts(self, time: Floats) -> Floats:
        """Return the probes, (times, nodes), at increasing times."""
        time = time.clip(0, self.drive.duration)
        out = np.empty((time.size, self.system.probes.size))
        for _, stretch in self._follow(time, time[-1]):
            due = (time >= stretch.time[0]) & (time <= stretch.time[-1])
            out[due] = stretch.at(time[due])
        return out

    def frames(self, start: float, stop: float, count: int) -> Floats:
        return np.linspace(start, stop, count)

    def solution(self, time: float) -> Solution:
        """Return the whole circuit at one time."""
        if time <= 0:
            return self._start
        system, everywhere = self.system, np.arange(self.system.circuit.unknowns)
        mark, last = deque(self._follow(np.array([time]), time), maxlen=1)[0]
        start = self._start._replace(state=mark.fine.state)
        stepper = Stepper(system.circuit, system.inputs, everywhere, start, damped=True)
        steps = _halved(np.append(last.time[last.time < time], time))
        return Solution(_run(stepper, steps, self._current)[-1], stepper.state)

    def replay(self, time: float) -> float:
        """This engine is the full mesh, so it has nothing to differ from."""
        return 0.0

    def _follow(self, wanted: Floats, stop: float) -> Iterator[tuple[_Mark, _Stretch]]:
        """Yield stretches within the tolerance, to cover `wanted` and then up to `stop`."""
        mark, failures, ringing = self._marks[0], 0, 0
        with second_core() as background:
            while mark.time < stop or not mark.time:
                due = wanted[min(int(np.searchsorted(wanted, mark.time)), wanted.size - 1)]
                mark = max(mark, self._marks[self._saved(due * (1 - 1e-9))], key=_when)
                stretch, after = self._advance(mark, background)
                ringing = ringing + 2 * _STRETCH if mark.time >= self._end else 0
                if ringing > MAX_RING_OUT:
                    raise InputError(
                        f"the circuit still rings {MAX_RING_OUT:,} time steps after the load, which"
                        " is the stepper's limit; use the reduced engine"
                    )
                if stretch.error <= self.tolerance:
                    yield mark, stretch
                    mark, failures = after, 0
                    self._keep(mark)
                elif (failures := failures + 1) <= _RETRIES:
                    step = mark.step * self._factor(stretch.error)
                    mark = mark._replace(step=step, after_corner=min(step, mark.after_corner))
                else:  # the error was carried in from earlier steps
                    mark, failures = self._start_again(2 * mark.after_corner), 0
                per_corner = min(self._gap / mark.after_corner, 8 * _STRETCH)
                _refuse_past(max(2 * per_corner * self._corners.size, self.tolerance / self._aim))

    def _advance(self, mark: _Mark, background: Background) -> tuple[_Stretch, _Mark]:
        time, cornered = self._grid(mark)
        rough, fine = mark.rough.fork(), mark.fine.fork()
        finer = background.start(_run, fine, _halved(time), self._current)
        change = _run(rough, time, self._current)
        volts = finer.result()
        # If halving the step at least halves its error, the truth lies between the finer run and
        # as far again beyond it. A parabola misses by a quarter of what one step adds to that.
        change = (volts[::2] - change) / 2
        error = float(abs(change).max() + 0.6 * abs(np.diff(change, axis=0)).max())
        ends, middle = volts[::2] + change, volts[1::2] + (change[1:] + change[:-1]) / 2
        slope, bow = np.diff(ends, axis=0) / 2, (ends[1:] + ends[:-1]) / 2 - middle
        if self._jumps:
            slivers = np.diff(time) < 2 * _SLIVER * mark.after_corner
            middle[slivers], slope[slivers], bow[slivers] = ends[1:][slivers], 0, 0
            steepest = (abs(slope) + 2 * abs(bow)).max(axis=1) * 2 / np.diff(time)
            error += float(steepest.max() * np.diff(time)[slivers].max(initial=0))
        error = error if np.isfinite(error) else np.inf
        step = after_corner = mark.after_corner
        if not cornered:
            step = mark.step * max(self._factor(error), 1)
        elif mark.step <= after_corner:
            step = after_corner = min(
                mark.step * np.clip(self._factor(error), 1, 2**0.25), self._first
            )
        after = _Mark(time[-1], rough, fine, step, after_corner)
        return _Stretch(time, middle, slope, bow, error), after

    def _grid(self, mark: _Mark) -> tuple[Floats, bool]:
        """Return the next stretch's times, and whether it ends at a corner."""
        step, sliver = mark.step, _SLIVER * mark.after_corner
        reach = mark.time + np.array([sliver / 2, (_STRETCH + 0.5) * step])
        first, last = np.searchsorted(self._corners, reach, side="right")
        ahead = self._corners[first:last][: 1 if step > mark.after_corner else _STRETCH]
        ends = np.append(mark.time, ahead if ahead.size else mark.time + _STRETCH * step)
        if self._jumps and step <= mark.after_corner:
            ends = np.union1d(ends, ends[:-1][np.diff(ends) > 2 * sliver] + sliver)
        return time_grid(ends, step), bool(ahead.size)

    def _factor(self, error: float) -> float:
        """Return how to scale the step, in quarter octaves, as each size costs a factorisation."""
        return float(
            2 ** (np.round(2 * np.log2(np.clip(self._aim / (error + 1e-30), 1 / 64, 64))) / 4)
        )

    def _start_again(self, longest: float) -> _Mark:
        self._first, self._aim = min(self._first, longest), self._aim / 4
        self._marks = [self._marks[0]._replace(step=self._first, after_corner=self._first)]
        return self._marks[0]

    def _saved(self, time: float) -> int:
        return bisect_right(self._marks, time, key=_when) - 1

    def _keep(self, mark: _Mark) -> None:
        before = self._saved(mark.time)
        if self._marks[before].time + self._end / _MARKS < mark.time <= self._end:
            self._marks.insert(before + 1, mark)

    def _current(self, time: Floats) -> Floats:
        corners, amperes = self._corners, self._amperes
        after = np.searchsorted(corners, time).clip(1, corners.size - 1)
        share = ((time - corners[after - 1]) / (corners[after] - corners[after - 1]))[:, None]
        return np.asarray(amperes[after - 1] + share * (amperes[after] - amperes[after - 1]))


def _when(mark: _Mark) -> float:
    return mark.time


def _halved(time: Floats) -> Floats:
    return np.asarray(np.interp(np.arange(2 * time.size - 1) / 2, np.arange(time.size), time))


def _run(stepper: Stepper, time: Floats, amperes: Callable[[Floats], Floats]) -> Floats:
    chunks = [volts for _, volts in stepper.run(time, amperes)]
    return np.vstack([chunks[0], *(chunk[1:] for chunk in chunks[1:])])


def _widen(found: Envelope, phase: int, number: int, worst: Floats, when: Floats) -> None:
    for side in np.flatnonzero(worst.max(axis=1) > found.by_phase[phase].max(axis=1)):
        node = found.peak_node[phase, side] = worst[side].argmax()
        found.peak_time[phase, side] = when[side, node]
    for held in (found.by_phase[phase], found.by_bin[number]):
        np.maximum(held, worst, out=held)


def _refuse_past(steps: float) -> None:
    if steps > MAX_TIME_STEPS:
        raise InputError(
            f"the stepper would need more than its limit of {MAX_TIME_STEPS:,} time steps;"
            " use the reduced engine, or shorten the workload"
        )
