"""An orthonormal basis of long rows, grown by block Gram-Schmidt and held as `V = T R`.

`R` holds each block as one pass of Gram-Schmidt leaves it, which is nearly orthonormal. The second
pass is not applied to the rows but recorded in the small triangular `T`. For a new block `X`,

    C = X V'        L L' = X X' - C C'        new rows of V = inv(L) (X - C V)

So `V` is orthonormal to double precision however `R` was rounded, and a large mesh holds `R` in
single precision. That moves the subspace by a part in 1e7, and the projection on it is still exact.
"""

from collections.abc import Iterator

import numpy as np

from pdn.base.arrays import Array, Floats, Ints
from pdn.base.memory import require_memory
from pdn.linalg.products import inner_products, subtract_products

MEMORY_REMEDY = "use a coarser mesh, fewer ports or channels, or a larger tolerance"
_DEFLATION = 1e-7  # a vector is dropped if less than this share of it lies outside the basis
_MOST_IN_DOUBLE = 2**18  # states; a smaller basis is not worth compiling the kernels twice
_SLAB_VALUES, _LEAST_SLAB_ROWS = 2**22, 64  # `R` grows by a slab at a time, and is never copied


def storage_type(states: int) -> np.dtype[np.floating]:
    """Return the precision in which to hold many vectors of a circuit with so many states."""
    return np.dtype(np.float32 if states > _MOST_IN_DOUBLE else np.float64)


class Basis:
    """Orthonormal rows `V`, (order, states). Its length is the order."""

    def __init__(self, states: int) -> None:
        self.states = states
        self._slab_rows = max(min(_SLAB_VALUES // max(states, 1), states), _LEAST_SLAB_ROWS)
        self._slabs: list[Array] = []  # R
        self.triangle = np.empty((0, 0))  # T

    def __len__(self) -> int:
        return len(self.triangle)

    def coordinates(self, rows: Floats) -> Floats:
        """Return `rows V'`."""
        stored = np.empty((len(rows), len(self)))
        for own, slab in self._stored():
            stored[:, own] = inner_products(rows, slab)
        return stored @ self.triangle.T

    def combine(self, weights: Floats) -> Floats:
        """Return `weights V`. Rows of `V` past the last column of `weights` count as zero."""
        rows = np.zeros((len(weights), self.states))
        self._subtract(rows, -weights)
        return rows

    def columns(self, states: Ints) -> Floats:
        """Return `V[:, states]`."""
        stored = np.vstack([slab[:, states] for _, slab in self._stored()])
        return np.asarray(self.triangle @ stored)

    def extend(self, rows: Floats, coordinates: Floats | None = None) -> Floats:
        """Add what is new in `rows`, whose `coordinates` may be known, and return it as in `R`."""
        length = np.sqrt(np.vecdot(rows, rows))[:, None] + 1e-300
        rows = np.divide(rows, length, order="C")
        inside = self.coordinates(rows) if coordinates is None else coordinates / length
        self._subtract(rows, inside)
        for least in (_DEFLATION, 0.5):  # the second drops what only rounding let through the first
            squares, directions = np.linalg.eigh(inner_products(rows, rows))
            new = squares > least**2
            rows = (directions[:, new] / np.sqrt(squares[new])).T @ rows
        rows[:] = rows.astype(storage_type(self.states), copy=False)

        overlap, old = self.coordinates(rows), len(self)
        inverse = np.linalg.inv(
            np.linalg.cholesky(inner_products(rows, rows) - overlap @ overlap.T)
        )
        above = [self.triangle, np.zeros((old, len(rows)))]
        self.triangle = np.block([above, [-inverse @ overlap @ self.triangle, inverse]])
        for number, row in enumerate(rows, old):
            if number % self._slab_rows == 0:
                self._add_slab()
            self._slabs[-1][number % self._slab_rows] = row
        return np.asarray(rows)

    def _add_slab(self) -> None:
        kind = storage_type(self.states)
        size = kind.itemsize * self._slab_rows * self.states
        require_memory(size, "reducing this circuit", MEMORY_REMEDY)
        self._slabs.append(np.empty((self._slab_rows, self.states), kind))

    def _subtract(self, rows: Floats, weights: Floats) -> None:
        """Take `weights V` from `rows`, in place."""
        on_stored = weights @ self.triangle[: weights.shape[1]]
        for own, slab in self._stored():
            subtract_products(rows, on_stored[:, own], slab)

    def _stored(self) -> Iterator[tuple[slice, Array]]:
        """Yield each slab's place in `R`, and the rows of it that are filled."""
        for first, slab in zip(range(0, len(self), self._slab_rows), self._slabs, strict=True):
            yield slice(first, first + self._slab_rows), slab[: len(self) - first]
