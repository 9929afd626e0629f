"""The cheapest whole numbers that pass, from trials that also give slopes: Kelley's cutting planes.

Each further part helps less than the one before, as a rule, so a margin is concave in the counts
`n`, and lies below its tangent plane at any trial `t`. The next trial is the integer programme

    minimise  price . n    subject to    margin(t) + slope(t) . (n - t) >= 0  for every t so far

A trial that fails cuts itself off with its own plane, and one that passes is the cheapest there is.
While the planes allow no pass, the next trial is where they are highest, which finds the nearest
miss. An anti-resonance breaks the rule, which shows as a trial that lies well above a plane. A
plane that is only a little low is tilted up to that trial.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from pdn.base.arrays import Floats, Ints

Point: TypeAlias = tuple[int, ...]  # parts added, of each kind

_CLEAR = 1e-5  # of the limit: the margin that is aimed for
_WORTH_A_TRIAL = 2e-3  # a saving, as a share of the cost; or a gain, as a share of the limit
_NOISE, _CONTRADICTED = 1e-3, 5e-3  # of the limit: about a trial's error, and well beyond it
_BASE_TRIALS, _TRIALS_A_BANK = 12, 3  # at most; the search usually stops itself sooner


def cut_down(
    tried: list[Point],
    room: Ints,
    price: Floats,
    margins: Callable[[Point], Floats],
    slopes: Callable[[Point, int], Floats],
    corrected: bool,
) -> Point | None:
    """Return the cheapest addition whose margins are all above zero, or the nearest miss.

    Returns None if the trials break the rule, or too few of them have slopes.

    Parameters
    ----------
    tried
        Where to start. The search adds its own trials.
    margins
        In units of their limit, and minus infinity where there is no answer.
    slopes
        Those of one margin, for one more part of each kind; NaN where there are none.
    corrected
        Whether the margins have gained a function of the cost, which their slopes lack. A trial
        above a plane then breaks no rule.
    """
    for _ in range(_BASE_TRIALS + _TRIALS_A_BANK * room.size):
        planes = [
            (np.array(point), margins(point)[margin], slopes(point, margin))
            for point in tried
            for margin in binding(margins(point))
        ]
        points, found = np.array(tried), np.array([margins(point) for point in tried])
        offsets, rises = [], []
        for at, height, rise in planes:
            if not np.isfinite([height, *rise]).all():
                continue
            above = found.min(axis=1) - height - (points - at) @ rise
            if not corrected and above.max() > _CONTRADICTED:
                return None
            if above.max() > _NOISE and (dearer := price @ (points[above.argmax()] - at)):
                rise = rise + price * above.max() / dearer
            offsets.append(height - rise @ at)
            rises.append(rise)
        if not offsets:
            return None

        best = best_of(points, found, price)
        point = _next(np.array(offsets), np.array(rises), room, price, points[best], found[best])
        if point is None:
            return tried[best]
        if point in tried:  # it failed, and had no slopes to say why
            return None
        tried.append(point)
    return None


def binding(margins: Floats) -> list[int]:
    """Return which margins fail, or else which is the least."""
    return [place for place, margin in enumerate(margins) if margin <= max(margins.min(), 0)]


def best_of(points: Ints, margins: Floats, price: Floats) -> int:
    """Return which point is the cheapest that passes, or else the nearest miss."""
    least = margins.min(axis=1)
    cost = np.where(least > 0, points @ price, np.inf)
    return int(cost.argmin() if least.max() > 0 else least.argmax())


def _next(
    offset: Floats, rise: Floats, room: Ints, price: Floats, best: Ints, margins: Floats
) -> Point | None:
    """Return a point that the planes `offset + rise n` say is better than `best`, if any is."""
    from scipy.optimize import linprog, milp

    # The margins are scaled up, clear of the solver's own tolerance.
    passing = rise / _CLEAR, 1 - offset / _CLEAR, np.inf
    point = milp(price, integrality=1, bounds=(0, room), constraints=passing).x
    if margins.min() > 0:
        if point is None or price @ point >= (1 - _WORTH_A_TRIAL) * (price @ best):
            return None
    elif point is None:
        # The last unknown is the height of the lowest plane.
        beneath = np.column_stack([-rise, np.ones(offset.size)])
        bounds = [*((0, most) for most in room), (None, None)]
        point = np.rint(linprog(np.append(0 * room, -1), beneath, offset, bounds=bounds).x[:-1])
        if (offset + rise @ point).min() < margins.min() + _WORTH_A_TRIAL:
            return None
    return tuple(map(round, point))
