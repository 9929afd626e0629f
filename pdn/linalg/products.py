"""Products of a few long rows with many, `X V'` and `X - W V`, as Gram-Schmidt needs them.

BLAS repacks the many rows for each product, at thrice the cost. These kernels read them in place,
four at a time, with the sums held in registers. Each core takes half the columns of a large one.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from pdn.base.arrays import Array, Floats
from pdn.base.background import shared_out
from pdn.linalg.jit import inlined, kernel

T = TypeVar("T")

_TILE = 512  # columns at a time, so that the few rows stay in the nearest cache
_FEW = 24  # rows, past which BLAS is the faster
_WORTH_A_THREAD = 2**25  # multiplications; a few milliseconds


def inner_products(few: Floats, many: Array) -> Floats:
    """Return `few @ many.T`, in double precision even if `many` is in single."""

    def over(start: int, stop: int) -> Floats:
        if len(few) > _FEW and many.dtype == few.dtype:
            return few[:, start:stop] @ many[:, start:stop].T
        out = np.zeros((len(few) + 1, len(many) + 3))
        _add_inner_products(few, many, start, stop, out)
        return out[: len(few), : len(many)]

    return np.asarray(np.sum(_by_columns(over, few, many), axis=0))


def subtract_products(few: Floats, weights: Floats, many: Array) -> None:
    """Take `weights @ many` from `few`, in place."""
    padded = np.zeros((len(few), len(many) + 3))
    padded[:, : len(many)] = weights

    def over(start: int, stop: int) -> None:
        if len(few) > _FEW and many.dtype == few.dtype:
            few[:, start:stop] -= weights @ many[:, start:stop]
        else:
            _subtract_rows(few, many, start, stop, padded)

    _by_columns(over, few, many)


def _by_columns(job: Callable[[int, int], T], few: Floats, many: Array) -> list[T]:
    columns = few.shape[1]
    if few.size * len(many) < _WORTH_A_THREAD:
        return [job(0, columns)]
    return shared_out(lambda ends: job(*ends), [(0, columns // 2), (columns // 2, columns)], True)


@inlined
def _four(rows: Floats, j: int, first: int, last: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return a tile of four rows from `j`. Past the end, the last row stands in."""
    end = len(rows) - 1
    q, r, s = rows[min(j + 1, end)], rows[min(j + 2, end)], rows[min(j + 3, end)]
    return rows[j][first:last], q[first:last], r[first:last], s[first:last]


@kernel
def _add_inner_products(few: Floats, many: Floats, start: int, stop: int, out: Floats) -> None:
    """Add some columns' part of `few @ many.T` to `out`, which is padded to twos and fours."""
    for first in range(start, stop, _TILE):
        last = min(first + _TILE, stop)
        for j in range(0, len(many), 4):
            p, q, r, s = _four(many, j, first, last)
            for i in range(0, len(few), 2):
                a, b = few[i][first:last], few[min(i + 1, len(few) - 1)][first:last]
                ap = aq = ar = as_ = bp = bq = br = bs = 0.0
                for n in range(a.size):
                    ap += a[n] * p[n]
                    aq += a[n] * q[n]
                    ar += a[n] * r[n]
                    as_ += a[n] * s[n]
                    bp += b[n] * p[n]
                    bq += b[n] * q[n]
                    br += b[n] * r[n]
                    bs += b[n] * s[n]
                for k, total in enumerate((ap, aq, ar, as_, bp, bq, br, bs)):
                    out[i + k // 4, j + k % 4] += total


@kernel
def _subtract_rows(few: Floats, many: Floats, start: int, stop: int, weights: Floats) -> None:
    """Take `weights @ many` from some columns of `few`; `weights` is padded with zeros to fours."""
    for first in range(start, stop, _TILE):
        last = min(first + _TILE, stop)
        for j in range(0, len(many), 4):
            p, q, r, s = _four(many, j, first, last)
            for i in range(len(few)):
                row, w = few[i][first:last], weights[i]
                a, b, c, d = w[j], w[j + 1], w[j + 2], w[j + 3]
                for n in range(row.size):
                    row[n] -= a * p[n] + b * q[n] + c * r[n] + d * s[n]
