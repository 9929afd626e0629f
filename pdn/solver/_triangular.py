"""Kernels that solve with sparse triangular factors, in place."""

from typing import NamedTuple

import numpy as np
from numba import njit

from pdn.arrays import Array, Floats


class Triangles(NamedTuple):
    """`M = L D U` in pivot order, with a dense border of unknowns that are eliminated last."""

    lower_start: Array  # L without its unit diagonal, by column
    lower_row: Array
    lower: Floats
    upper_start: Array  # U without its unit diagonal, by row; the same arrays when symmetric
    upper_column: Array
    upper: Floats
    inverse_pivot: Floats
    border_rows: Floats  # (border, inner), the border's rows of M
    border_inverse: Floats  # (border, border), the inverse of its Schur complement
    border_response: Floats  # (border, inner), the inner solution for each border column


@njit(cache=True, nogil=True, fastmath=True)
def solve_one(factors: Triangles, x: Floats) -> None:
    inner = factors.inverse_pivot.size
    for column in range(inner):
        value = x[column]
        for entry in range(factors.lower_start[column], factors.lower_start[column + 1]):
            x[factors.lower_row[entry]] -= factors.lower[entry] * value
    for row in range(inner - 1, -1, -1):
        value = x[row] * factors.inverse_pivot[row]
        for entry in range(factors.upper_start[row], factors.upper_start[row + 1]):
            value -= factors.upper[entry] * x[factors.upper_column[entry]]
        x[row] = value
    border = len(factors.border_inverse)
    if border:
        residual = np.empty(border)
        for row in range(border):
            value = x[inner + row]
            for column in range(inner):
                value -= factors.border_rows[row, column] * x[column]
            residual[row] = value
        for row in range(border):
            value = 0.0
            for column in range(border):
                value += factors.border_inverse[row, column] * residual[column]
            x[inner + row] = value
            for column in range(inner):
                x[column] -= factors.border_response[row, column] * value


@njit(cache=True, nogil=True, fastmath=True)
def solve_inner(factors: Triangles, x: Floats) -> None:
    """Solve for every column of `x` in one pass over the factors, leaving out the border."""
    inner, width = factors.inverse_pivot.size, x.shape[1]
    value = np.empty(width)
    for column in range(inner):
        for k in range(width):
            value[k] = x[column, k]
        for entry in range(factors.lower_start[column], factors.lower_start[column + 1]):
            row, weight = factors.lower_row[entry], factors.lower[entry]
            for k in range(width):
                x[row, k] -= weight * value[k]
    for row in range(inner - 1, -1, -1):
        for k in range(width):
            value[k] = x[row, k] * factors.inverse_pivot[row]
        for entry in range(factors.upper_start[row], factors.upper_start[row + 1]):
            column, weight = factors.upper_column[entry], factors.upper[entry]
            for k in range(width):
                value[k] -= weight * x[column, k]
        for k in range(width):
            x[row, k] = value[k]
