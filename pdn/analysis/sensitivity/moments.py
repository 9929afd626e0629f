"""The nodes and instants that give the worst droop and overshoot, or would after a small change.

A load repeats its worst event many times, and every repeat has the same slopes. What matters is an
event of another kind that is nearly as bad, such as a slow sag beside a fast ring. A small change
to a part acts on some band of frequencies. So the search is repeated with the modes above each of a
few frequencies made a little stronger, and a little weaker, and any event that then wins is kept.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pdn.analysis.solving.solution import Solution
from pdn.base.arrays import Floats, Ints
from pdn.reduction.model import ReducedModel
from pdn.transient.envelope import DROOP, OVERSHOOT
from pdn.transient.march import March
from pdn.transient.screening import search_for

NEARLY_TIED = 0.03  # of the swing from droop to overshoot: more than 2% of any key can close
_SEARCH_ERROR = 5e-4  # of the swing
_DISTINCT = 3 * _SEARCH_ERROR  # an event that wins by less is a repeat, or the same peak
_MOST_PLACES = 4  # for each side
_BANDS = 5
_ZOOMS, _SAMPLES = 3, 33  # which place a peak to 1/4,000 of its width


class LocalPeak(NamedTuple):
    """A local peak of one side."""

    row: int  # of the solution's outputs
    time: float  # s
    volts: float  # from the set point or the load line, positive on its own side
    amperes: float  # drawn from the rail


def swing(solution: Solution) -> float:
    """Return the volts from the worst droop to the worst overshoot, or the tolerance if more."""
    return max(float(solution.extremes.sum()), solution.engine.tolerance)


def worst_places(solution: Solution, side: int, from_limits: bool) -> list[tuple[int, int]]:
    """Return the phase and the row of each die's worst in each phase, if it is nearly tied."""
    volts = (solution.from_limits if from_limits else solution.envelope).by_phase[:, side]
    ends = np.cumsum([0, *(die.nodes.size for die in solution.problem.network.dies)]).tolist()
    places = [
        (phase, first + int(volts[phase, first:last].argmax()))
        for phase in range(len(volts))
        for first, last in pairwise(ends)
    ]
    least = volts.max() - NEARLY_TIED * swing(solution)
    near = sorted(
        (place for place in places if volts[place] >= least), key=volts.item, reverse=True
    )
    return near[:_MOST_PLACES]


def worst_moments(solution: Solution, from_limits: bool) -> list[list[LocalPeak]]:
    """Return the droop's moments and the overshoot's, for a solution that has a reduced model."""
    problem, engine, size = solution.problem, solution.engine, swing(solution)
    assert engine.reduction
    model, drive = engine.reduction.model, engine.drive
    if from_limits:
        model = model.plus_feedthrough(-problem.network.limit_load_line * problem.drawn)
    wanted = [
        (side, phase, row)
        for side in (DROOP, OVERSHOOT)
        for phase, row in worst_places(solution, side, from_limits)
    ]
    ramp = float(drive.load.ramp.min())
    model = _reweighted(model, model.basis[[row for *_, row in wanted]], ramp)
    march, tolerance = March(model, drive), _SEARCH_ERROR * size
    search = search_for(model, drive, tolerance)
    envelope = search.envelope(np.array([0, drive.duration]))
    reach = np.geomspace(1e-4 * ramp, np.clip(march.memory / 10, ramp, drive.duration), 40)

    def volts(side: int, outputs: Ints, time: Floats) -> Floats:
        found = model.volts(*march.at(time))[:, outputs]
        return found if side == DROOP else -found

    found: list[list[LocalPeak]] = [[], []]
    by_place = np.arange(len(model.basis)).reshape(len(wanted), -1)
    for (side, phase, row), outputs in zip(wanted, by_place, strict=True):
        at, covered = partial(volts, side, outputs), np.full(outputs.size, -np.inf)
        for weighting, output in enumerate(outputs):
            peak = envelope.group(slice(output, output + 1)).peak(side, phase)
            if peak.volts > covered[weighting] + _DISTINCT * size:
                around = (peak.time + np.r_[-reach[::-1], 0, reach]).clip(0, drive.duration)
                time = _summit(at, around, tolerance)
                reached, amperes = at(time)[0], march.at(time)[1][0] @ problem.drawn
                found[side].append(LocalPeak(row, time.item(), float(reached[0]), float(amperes)))
                covered = np.maximum(covered, reached)
    return found


def _reweighted(model: ReducedModel, rows: Floats, ramp: float) -> ReducedModel:
    """Return each of `rows` as it is, and then with each band of modes stronger and weaker."""
    slowest = abs(model.poles).min(initial=1 / ramp)
    corners = np.geomspace(slowest / 3, 1 / ramp, _BANDS)[:, None]
    high_pass = model.poles / (model.poles - corners)
    weights = 1 + NEARLY_TIED * np.vstack([0 * model.poles, high_pass, -high_pass])
    shape = np.vstack([row * weights for row in rows @ model.shape])
    static = (rows @ model.static).repeat(len(weights), axis=0)
    return replace(model, shape=shape, static=static, basis=np.eye(len(shape)))


def _summit(volts: Callable[[Floats], Floats], time: Floats, drop: float) -> Floats:
    """Return when the first output is at the peak that lies near the middle of some times.

    A search finds a peak's height to within `drop`, but a slope needs its very instant.
    """
    middle, found = time.size // 2, volts(time)[:, 0]
    lower = np.flatnonzero(found < found[middle - 1 : middle + 2].max() - drop)
    first, last = (
        lower[lower < middle].max(initial=0),
        lower[lower > middle].min(initial=2 * middle),
    )
    for _ in range(_ZOOMS):
        time = np.linspace(time[first], time[last], _SAMPLES)
        best = volts(time)[:, 0].argmax()
        first, last = max(best - 1, 0), min(best + 1, _SAMPLES - 1)
    return time[[best]]
