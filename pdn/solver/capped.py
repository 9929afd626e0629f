"""The worst-case linear programme when a cap on the total current ties the ports together."""

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from pdn.arrays import Floats

_GAP = 2e-4  # of the largest value that the weights allow
_ITERATIONS = 80


def solve_capped(weight: Floats, stride: Floats, share: Floats) -> tuple[Floats, Floats]:
    """Maximise `(weight * level).sum()` with levels in 0..1, steps within `stride`, and
    `share @ level <= 1` at each time. Returns the levels, (ports, times), and the cap's prices.

    This is Mehrotra's interior-point method. Only neighbouring times are coupled, so each step is
    one banded Cholesky, where a general solver takes minutes. Every iterate is within the limits.
    """
    ports, times = weight.shape
    size, stride = abs(weight).sum() + 1e-300, np.minimum(stride, 1)
    weight, cuts = weight / size, np.cumsum([weight.size, weight.size, stride.size, stride.size])

    def used(level: Floats) -> Floats:
        steps = np.diff(level)
        return np.concatenate([level, -level, steps, -steps, share @ level], axis=None)

    def parts(rows: Floats) -> list[Floats]:
        *each, total = np.split(rows, cuts)
        return [*(part.reshape(ports, -1) for part in each), total]

    def pull(rows: Floats) -> Floats:
        above, below, rise, fall, total = parts(rows)
        return above - below - np.diff(rise - fall, prepend=0, append=0) + np.outer(share, total)

    def normal_factor(stiffness: Floats) -> Floats:
        above, below, rise, fall, total = parts(stiffness)
        band, link = np.zeros((times, ports, ports + 1)), np.pad(rise + fall, ((0, 0), (1, 1))).T
        band[:, :, :ports] = total[:, None, None] * pairs
        band[:, :, 0] += (above + below).T + link[1:] + link[:-1]
        band[:, :, 0] *= 1 + 1e-13
        band[:, :, ports] = -link[1:]
        return np.asarray(cholesky_banded(band.reshape(-1, ports + 1).T, True, True, False))

    def direction(factor: Floats, target: Floats) -> tuple[Floats, Floats, Floats]:
        push = (weight - pull(target / slack)).T.ravel()
        move = cho_solve_banded((factor, True), push, check_finite=False).reshape(times, ports).T
        freed = -used(move)
        return move, freed, (target - price * freed) / slack - price

    pairs = share[:, None] * np.lib.stride_tricks.sliding_window_view(
        np.append(share, 0 * share[1:]), ports
    )
    level = np.full(weight.shape, 0.5 / max(share.sum(), 1))
    limit = np.concatenate([np.ones(weight.size), 0 * weight, stride, stride, np.ones(times)], None)
    slack = limit - used(level)
    price = 1 / (slack * slack.size)
    for _ in range(_ITERATIONS):
        gap = slack @ price
        if gap + abs(weight - pull(price)).sum() <= _GAP * max(abs((weight * level).sum()), 1e-3):
            break
        factor = normal_factor(price / slack)
        _, freed, raised = direction(factor, 0 * slack)
        hoped = (slack + _room(slack, freed) * freed) @ (price + _room(price, raised) * raised)
        move, freed, raised = direction(
            factor, (hoped / gap) ** 3 * gap / slack.size - freed * raised
        )
        length = 0.99 * _room(slack, freed)
        level, slack = level + length * move, slack + length * freed
        price = price + 0.99 * _room(price, raised) * raised
    return level, price[-times:] * size


def _room(values: Floats, change: Floats) -> float:
    """Return how much of `change`, up to all of it, leaves the values positive."""
    return float(1 / max((-change / values).max(), 1))
