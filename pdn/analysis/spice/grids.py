"""Time grids for a netlist's transient: where it prints, and where it must step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Bools, Floats, Ints
from pdn.circuit.elements import Elements
from pdn.circuit.waveforms import Polyline, Sine
from pdn.formats.spice.deck import MAX_POINTS, Transient
from pdn.transient.step_doubling import halved

_STEPS_PER_CYCLE = 128
_GRADES = 4  # after a breakpoint, steps start this many powers of four below the nearest time scale
_LARGE = 2000  # unknowns
_FACTORING = 50  # about how many steps a factorisation is worth


class Grid(NamedTuple):
    """The times of a first attempt, which later attempts subdivide."""

    time: Floats
    damped: bool  # for the L-stable method, and not the trapezoidal rule
    settled: Bools  # false just after a breakpoint, where that method is still shedding stiff modes

    def halved(self) -> "Grid":
        settled = np.repeat(self.settled, 2)[:-1]
        settled[1::2] &= self.settled[1:]
        return Grid(halved(self.time), self.damped, settled)

    def effort(self, unknowns: int) -> float:
        """Roughly, the work of a run in solves."""
        return self.time.size * (1 + self.damped) + self._overhead(unknowns)

    def worthwhile(self, unknowns: int) -> "Grid":
        """Halve the steps for as long as that adds little to the cost of changing their size."""
        grid, spare = self, min(self._overhead(unknowns) / 16, 2**20)
        while grid.time.size < spare:
            grid = grid.halved()
        return grid

    def _overhead(self, unknowns: int) -> float:
        steps = np.diff(self.time)
        changed = steps[1:][np.abs(np.diff(steps)) > 1e-3 * steps[1:]]
        sizes = np.unique(np.round(np.log(changed), 4)).size
        # On a small circuit, the calls from Python cost far more than the arithmetic.
        return float(_FACTORING * sizes + (1e5 * sizes + 5e3 * changed.size) / (unknowns + 20))


def print_times(card: Transient) -> Floats:
    first, last = np.ceil(card.start / card.step + 1e-6), np.ceil(card.stop / card.step - 1e-6)
    return np.concatenate([[card.start], card.step * np.arange(first, last), [card.stop]])


def first_grids(
    elements: Elements, card: Transient, breakpoints: Floats, edge: float, unknowns: int
) -> tuple[Grid, Callable[[], Grid]]:
    """Return a plain grid, which is cheap when it serves, and what makes a graded one.

    A graded grid always serves. Both land on every printed time. Both land on every breakpoint of
    every source too, unless the circuit is large and equal steps that resolve each edge are less
    work.
    """
    sines = [shape.frequency for shape in elements.shapes if isinstance(shape, Sine)]
    longest = min(card.step, card.longest, card.stop / 50)
    longest = min([longest, *(1 / (_STEPS_PER_CYCLE * frequency) for frequency in sines)])
    if card.stop / longest > MAX_POINTS:
        problem = f"a SIN source needs over the limit of {MAX_POINTS:,} steps; shorten the run"
        raise elements.lines.error(card.line, f".tran: {problem}")
    blur = max(1e-5 * min(edge, longest), 8 * np.spacing(card.stop))
    breakpoints = breakpoints[np.diff(breakpoints, prepend=-np.inf) > blur]
    prints = np.union1d(0.0, print_times(card))
    regular = _subdivided(prints, longest)
    landed = _merged(regular, breakpoints, blur)
    plain = [landed]
    if unknowns > _LARGE and card.stop / edge < landed.size * _FACTORING:
        plain.append(_subdivided(regular, edge / 2))
    cheapest = min(map(_plain, plain), key=lambda grid: grid.effort(unknowns))
    return cheapest, partial(_graded, landed, breakpoints, longest)


def nearest(time: Floats, wanted: Floats) -> Ints:
    """Return the index of the time closest to each wanted one."""
    return np.searchsorted((time[1:] + time[:-1]) / 2, wanted)


def _plain(time: Floats) -> Grid:
    return Grid(time, damped=False, settled=np.ones(time.size, dtype=bool))


def source_breakpoints(elements: Elements, card: Transient) -> tuple[Floats, float]:
    """Return zero and every later time at which a source bends, and the shortest edge."""
    found: list[Floats | Sequence[float]] = [[0.0]]
    edge, count = np.inf, 0.0
    for index, shape in enumerate(elements.shapes):
        if not isinstance(shape, Polyline):
            found.append([shape.delay])
            continue
        count += shape.time.size * shape.repeats(card.stop)
        edge = min(edge, np.diff(shape.time)[np.diff(shape.value) != 0].min(initial=np.inf))
        problem = ""
        if count > MAX_POINTS:
            problem = (
                f"the sources repeat past the limit of {MAX_POINTS:,} breakpoints; stop sooner"
            )
        elif shape.jumps(card.stop):
            problem = "jumps when it repeats; lengthen its period, or end it on its first value"
        elif edge < 1e-13 * card.stop:
            problem = "has an edge under 1e-13 of the run, which time cannot resolve; lengthen it"
        if problem:
            raise elements.error(int(np.argmax(elements.rows["shape"] == index)), problem)
        found.append(shape.breakpoints(card.stop))
    breakpoints = np.unique(np.concatenate(found))
    return breakpoints[(breakpoints >= 0) & (breakpoints < card.stop)], float(edge)


def _subdivided(time: Floats, longest: float) -> Floats:
    counts = np.maximum(np.ceil(np.diff(time) / longest - 1e-6), 1)
    return np.interp(np.arange(counts.sum() + 1), np.append(0, np.cumsum(counts)), time)


def _merged(time: Floats, extra: Floats, blur: float | Floats) -> Floats:
    """Add those `extra` times that are not within `blur` of one already there."""
    return np.union1d(time, extra[np.abs(time[nearest(time, extra)] - extra) > blur])


def _graded(landed: Floats, breakpoints: Floats, longest: float) -> Grid:
    """Let steps grow from tiny ones after each breakpoint, to see every mode that it excites."""
    at = nearest(landed, breakpoints)
    breakpoints, gaps = landed[at], np.diff(landed)
    scale = np.minimum(np.append(np.inf, np.diff(breakpoints)), np.diff(breakpoints, append=np.inf))
    scale = np.maximum(np.minimum(scale, longest) / 4**_GRADES, 4096 * np.spacing(landed[-1]))
    first = longest / 4 ** np.round(np.log(longest / scale) / np.log(4))
    levels = 4.0 ** np.arange(round(np.log(gaps.max() / first.min()) / np.log(4)))
    step = first[:, None] * np.repeat(levels, 3)
    extra = breakpoints[:, None] + step * np.tile([1, 2, 3], levels.size)
    wanted = (extra < np.append(breakpoints[1:], landed[-1])[:, None]) & (step < longest / 2)
    time = _merged(landed, extra[wanted], step[wanted] / 2)
    latest = np.maximum(np.searchsorted(breakpoints, time) - 1, 0)
    settled = time - breakpoints[latest] > 3.5 * first[latest]
    settled[nearest(time, landed)] = True
    return Grid(time, True, settled)
