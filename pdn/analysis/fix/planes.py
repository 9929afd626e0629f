"""The cheapest whole numbers that pass, from trials that also give slopes: Kelley's cutting planes.

Each further part helps less than the one before, as a rule, so a margin is concave in the counts
`n`, and lies below its tangent plane at any trial `t`. The next trial is the integer programme

    minimise  price . n    subject to    margin(t) + slope(t) . (n - t) >= 0  for every t so far

A trial that fails cuts itself off with its own plane, and one that passes is the cheapest there is.
While the planes allow no pass, the next trial is where they are highest, which finds the nearest
miss. An anti-resonance breaks the rule, which shows as a trial that lies above the planes.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from pdn.base.arrays import Floats, Ints

Point: TypeAlias = tuple[int, ...]  # parts added, of each kind

_CLEAR = 1e-5  # of the limit: the margin that is aimed for
_WORTH_A_TRIAL = 2e-3  # a saving, as a share of the cost; or a gain, as a share of the limit
_CONTRADICTED = 5e-3  # of the limit: above the solver's error
_BASE_TRIALS, _TRIALS_A_BANK = 12, 3  # at most; the search usually stops itself sooner


def cut_down(
    tried: list[Point],
    room: Ints,
    price: Floats,
    margins: Callable[[Point], Floats],
    slopes: Callable[[Point], Floats],
) -> Point | None:
    """Return the cheapest addition whose margins are all above zero, or the nearest miss.

    Returns None if the trials contradict the rule, or too few of them have slopes.

    Parameters
    ----------
    tried
        Where to start. The search adds its own trials.
    margins
        In units of their limit, and minus infinity where there is no answer.
    slopes
        Theirs, for one more part of each kind, (margins, kinds); NaN where there are none.
    """
    for _ in range(_BASE_TRIALS + _TRIALS_A_BANK * room.size):
        pairs = [(margins(point), slopes(point)) for point in tried]
        points, found, rise = np.array(tried), *map(np.array, zip(*pairs, strict=True))
        offset = found - np.vecdot(rise, points[:, None])
        offset, rise = offset[np.isfinite(offset)], rise[np.isfinite(offset)]
        ceiling = (offset + points @ rise.T).min(axis=1, initial=np.inf)
        if not offset.size or (found.min(axis=1) > ceiling + _CONTRADICTED).any():
            return None

        best = best_of(points, found, price)
        least, point = found[best].min(), _cheapest_above(offset, rise, room, price)
        if least > 0:
            if point is None or price @ point >= (1 - _WORTH_A_TRIAL) * (price @ points[best]):
                return tried[best]
        elif point is None:
            point = _highest(offset, rise, room)
            if (offset + rise @ point).min() < least + _WORTH_A_TRIAL:
                return tried[best]
        if tuple(point.tolist()) in tried:  # it failed, and had no slopes to say why
            return None
        tried.append(tuple(point.tolist()))
    return None


def best_of(points: Ints, margins: Floats, price: Floats) -> int:
    """Return which point is the cheapest that passes, or else the nearest miss."""
    least = margins.min(axis=1)
    cost = np.where(least > 0, points @ price, np.inf)
    return int(cost.argmin() if least.max() > 0 else least.argmax())


def _cheapest_above(offset: Floats, rise: Floats, room: Ints, price: Floats) -> Ints | None:
    from scipy.optimize import milp

    # Margins are scaled up, clear of the solver's own tolerance.
    above = rise / _CLEAR, 1 - offset / _CLEAR, np.inf
    found = milp(price, integrality=1, bounds=(0, room), constraints=above)
    return None if found.x is None else np.rint(found.x).astype(np.int64)


def _highest(offset: Floats, rise: Floats, room: Ints) -> Ints:
    """Return the point at which the lowest plane is highest."""
    from scipy.optimize import linprog

    below = np.column_stack([-rise, np.ones(offset.size)])
    bounds = [*((0, most) for most in room), (None, None)]
    found = linprog(np.append(0 * room, -1), below, offset, bounds=bounds)
    return np.asarray(np.rint(found.x[:-1]).astype(np.int64))
