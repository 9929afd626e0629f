"""The kernel that holds one instant against the envelope, touching as few nodes as it can.

Nodes that move alike form patches, and patches form groups. Each remembers an anchor, the last
instant at which it was looked into, and its margin to the envelope then. Its nodes' rows of the
basis lie within `centre +- radius`, which bounds how much of that margin another instant can use.
"""

import math
from typing import NamedTuple

from pdn.arrays import Floats, Ints
from pdn.solver._compile import inlined, routine
from pdn.solver._march import copy

RANK_STEP = 4  # patterns come into use this many at a time
_TRUST = 2.0  # a bound is used if it is at least this many times its own uncertainty


class Extremes(NamedTuple):
    basis: Floats  # (patches, rank, nodes in a patch)
    centre: Floats  # (groups, rank, patches in a group)
    radius: Floats
    group_centre: Floats  # (groups, rank)
    group_radius: Floats
    # The rest start with the axes (phases, sides).
    envelope: Floats  # (..., patches, nodes in a patch)
    anchor: Floats  # (..., groups, rank, patches in a group)
    margin: Floats  # (..., groups, patches in a group)
    group_anchor: Floats  # (..., groups, rank)
    group_margin: Floats  # (..., groups)
    peak: Floats  # (..., 2): volts and time
    peak_node: Ints
    scratch: Floats  # (3, 64)


@routine
def slack_at(
    seen: Extremes, phase: int, point: Floats, time: float, blur: float, enough: float
) -> float:
    """Return a lower bound on how far inside the envelope `point` is, at every node.

    The envelope is widened to leave the point at most `blur` outside it, unless `time` is negative,
    which marks a point that never happens. No effort goes into proving more than `enough`.
    """
    slack, enough = math.inf, max(enough, -blur)
    for side in range(2):
        sign = 1.0 - 2.0 * side
        for group in range(len(seen.group_centre)):
            anchor = seen.group_anchor[phase, side, group]
            used = doubt = 0.0
            for r in range(point.size):
                moved = point[r] - anchor[r]
                used += seen.group_centre[group, r] * moved
                doubt += seen.group_radius[group, r] * abs(moved)
            left = seen.group_margin[phase, side, group] - sign * used - doubt
            if left < enough and left + blur < _TRUST * doubt:
                left = _in_group(seen, phase, side, group, point, time, blur, enough)
                copy(point, anchor[: point.size])
                seen.group_margin[phase, side, group] = left
            slack = min(slack, left)
    return slack


@inlined
def _in_group(
    seen: Extremes,
    phase: int,
    side: int,
    group: int,
    point: Floats,
    time: float,
    blur: float,
    enough: float,
) -> float:
    anchor, margin = seen.anchor[phase, side, group], seen.margin[phase, side, group]
    centre, radius = seen.centre[group], seen.radius[group]
    used, doubt = seen.scratch[0], seen.scratch[1]
    used[:] = 0.0
    doubt[:] = 0.0
    for r in range(point.size):
        for p in range(margin.size):
            moved = point[r] - anchor[r, p]
            used[p] += centre[r, p] * moved
            doubt[p] += radius[r, p] * abs(moved)
    slack = math.inf
    for p in range(margin.size):
        left = margin[p] - (1.0 - 2.0 * side) * used[p] - doubt[p]
        if left < enough and left + blur < _TRUST * doubt[p]:
            left = margin[p] = _in_patch(seen, phase, side, group * margin.size + p, point, time)
            for r in range(point.size):
                anchor[r, p] = point[r]
        slack = min(slack, left)
    return slack


@inlined
def _in_patch(
    seen: Extremes, phase: int, side: int, patch: int, point: Floats, time: float
) -> float:
    basis, envelope, volts = seen.basis[patch], seen.envelope[phase, side, patch], seen.scratch[2]
    volts[:] = 0.0
    sign = 1.0 - 2.0 * side
    for r in range(0, point.size, RANK_STEP):
        a, b, c, d = sign * point[r], sign * point[r + 1], sign * point[r + 2], sign * point[r + 3]
        if a == b == c == d == 0:
            continue
        for n in range(envelope.size):
            first_two = a * basis[r, n] + b * basis[r + 1, n]
            volts[n] += first_two + c * basis[r + 2, n] + d * basis[r + 3, n]
    slack = math.inf
    for n in range(envelope.size):
        slack = min(slack, envelope[n] - volts[n])
    if slack >= 0 or time < 0:
        return slack
    peak = seen.peak[phase, side]
    for n in range(envelope.size):
        envelope[n] = max(envelope[n], volts[n])
        if volts[n] > peak[0]:
            peak[0], peak[1] = volts[n], time
            seen.peak_node[phase, side] = patch * envelope.size + n
    return 0.0
