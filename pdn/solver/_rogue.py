"""The kernel that solves one port's linear programme, by dynamic programming."""

import numpy as np

from pdn.arrays import Floats, Ints
from pdn.solver._compile import kernel

_LENGTH, _SLOPE = 0, 1


def best_levels(weight: Floats, stride: Floats) -> Floats:
    """For each row, maximise `weight @ level` with levels in 0..1 and steps within `stride`."""
    level, pieces = np.empty_like(weight), np.empty((2, 2 * weight.shape[1] + 2, 2))
    _fill(weight, stride, level, pieces, np.empty(2, np.int64), np.empty(2, np.int64))
    return level


@kernel
def _fill(
    weight: Floats, stride: Floats, level: Floats, piece: Floats, bottom: Ints, top: Ints
) -> None:
    """The best total so far is a concave, piecewise-linear function of the latest level.

    Its pieces lie in two stacks, whose tops meet at its peak. A weight tilts it, which moves the
    peak. A step widens the peak into a plateau, and pushes as much off each end.
    """
    times = weight.shape[1]
    for row in range(len(weight)):
        piece[1, 0, _LENGTH], piece[1, 0, _SLOPE] = 1.0, 0.0
        bottom[0], bottom[1], top[0], top[1] = 0, 0, 0, 1
        peak = tilt = 0.0
        for t in range(times):
            tilt += weight[row, t]
            side, sign = (1, 1.0) if weight[row, t] > 0 else (0, -1.0)
            source, target = top[side] - 1, top[1 - side]
            while source >= bottom[side] and sign * (piece[side, source, _SLOPE] + tilt) > 0:
                peak += sign * piece[side, source, _LENGTH]
                piece[1 - side, target, _LENGTH] = piece[side, source, _LENGTH]
                piece[1 - side, target, _SLOPE] = piece[side, source, _SLOPE]
                source, target = source - 1, target + 1
            top[side], top[1 - side] = source + 1, target
            level[row, t] = min(max(peak, 0.0), 1.0)
            for side in range(2 if t < times - 1 else 0):
                if bottom[side] == top[side]:
                    continue
                excess = min(stride[row, t], 1.0)
                piece[side, top[side], _LENGTH], piece[side, top[side], _SLOPE] = excess, -tilt
                while bottom[side] < top[side] and piece[side, bottom[side], _LENGTH] <= excess:
                    excess -= piece[side, bottom[side], _LENGTH]
                    bottom[side] += 1
                piece[side, bottom[side], _LENGTH] -= excess
                top[side] += 1
        for t in range(times - 2, -1, -1):
            later, reach = level[row, t + 1], stride[row, t]
            level[row, t] = min(max(level[row, t], later - reach), later + reach)
