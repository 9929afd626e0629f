"""A reduced model's outputs at many times, under currents that are given point by point.

The times cut the load's straight stretches into pieces, each of which the march crosses as an edge.
Evenly spaced times leave few different lengths, so their exponentials are cached, and a sample
costs a few multiplications for each mode. `March.at` takes three exponentials.
"""

import numpy as np

from pdn.base.arrays import Floats, Ints, batches
from pdn.load.edges import Edges
from pdn.transient._sampling import march_pieces
from pdn.transient.march import March, edge_arrays, split

_LIKE_LENGTHS = 1e-6  # lengths that differ by less than this share are likely to be one kind


def sampled(march: March, breakpoints: Floats, levels: Floats, time: Floats) -> Floats:
    """Return the outputs at some times. Where one jumps, its value is that just before.

    Parameters
    ----------
    march
        Of a model whose ports have no delays.
    breakpoints, levels
        Increasing seconds from zero, and each port's current at each, (breakpoints, ports).
    time
        Seconds, within the breakpoints, in any order.

    Returns
    -------
    ndarray
        (times, outputs).
    """
    model, (arrays, state) = march.model, march.starting(None)
    cuts = np.union1d(breakpoints[breakpoints < time.max()], np.append(time, 0))
    wanted, row = np.unique(np.searchsorted(cuts, time), return_inverse=True)
    shape = split(model.shape.conj())  # so that a real product gives Re(shape z)

    patterns = np.tile(model.static @ levels[0], (wanted.size, 1))
    for batch in batches(cuts.size - 1, state.size + levels.shape[1]):
        starts, ends = cuts[batch], cuts[1:][batch]
        stretch = np.searchsorted(breakpoints, starts, side="right") - 1
        began, length = breakpoints[stretch], ends - starts
        slope = (levels[stretch + 1] - levels[stretch]) / (breakpoints[stretch + 1] - began)[
            :, None
        ]
        change, ones = slope * length[:, None], np.ones(length.size, dtype=np.int64)
        pieces = Edges(0.0, 0 * change[0], length, length, change, length_kinds(length), ones, ones)
        states = np.empty((length.size, state.size))
        march_pieces(arrays, edge_arrays(pieces), state, states)

        due = slice(*np.searchsorted(wanted, [batch.start + 1, batch.stop + 1]))
        piece = wanted[due] - batch.start - 1
        amperes = levels[stretch[piece]] + slope[piece] * (ends - began)[piece, None]
        patterns[due] = amperes @ model.static.T + states[piece] @ shape.T
    return np.asarray(patterns[row] @ model.basis.T)


def length_kinds(length: Floats) -> Ints:
    """Number some lengths from zero, with one number for those that are equal but for rounding."""
    return np.unique(np.round(np.log(length) / _LIKE_LENGTHS), return_inverse=True)[1]
