"""Krylov projection at fixed shifts, for a load that is played once and so repays no tuning.

The shifts are spread over the band from the circuit's own rate to the load's. A narrow band takes
one shift, which makes this the block Arnoldi method:

    M(s0) X_k = sum over j <= k + 1 of V_j H_jk

The solve that grows the basis from block `X_k` is then the one that is projected, and `H` holds the
coordinates that Gram-Schmidt has found. That takes a third of the general method's solves, and
half of its products.
"""

from collections.abc import Iterator

import numpy as np

from pdn.base.arrays import Floats
from pdn.linalg.products import inner_products
from pdn.reduction.krylov import Krylov
from pdn.reduction.modes import Projection

_DECADES_PER_SHIFT = 2.5
_GROWTH, _LEAST_ROWS = 1.1, 16  # of the basis between models, at one shift


class Arnoldi(Krylov):
    """A `Krylov` whose every block takes in all the ports."""

    def rounds(self) -> Iterator[Projection]:
        """Yield ever larger models, until the basis is complete. See `outputs`."""
        self._many_ports = False
        return super().rounds() if self.shifts.size > 1 or self.complete else self._at_one_shift()

    def _first_shifts(self, fastest: float, slowest: float, own: float) -> tuple[Floats, float]:
        """Cut the band into equal parts, in decades, and put a shift in the middle of each."""
        low, high = np.log10([min(max(own, 1 / slowest), 1 / fastest), 1 / fastest])
        parts = max(int(np.ceil((high - low) / _DECADES_PER_SHIFT)), 1)
        return np.logspace(high, low, 2 * parts + 1)[1::2], 10 ** ((low + high) / 2)

    def _at_one_shift(self) -> Iterator[Projection]:
        """Blocks are the rows `R` as the basis stores them, so `V M V' = (V M R') T'`."""
        basis, (block,) = self.basis, self._latest_blocks.values()
        static = basis.coordinates(self._dc_states * self.scale).T
        hessenberg, outputs, modelled = np.empty((self.order, 0)), self._outputs, 0
        while len(block):
            read, stepped = self._step_and_read(block)
            known, triangle, order = basis.coordinates(stepped), basis.triangle, self.order
            hessenberg, outputs = np.hstack([hessenberg, known.T]), np.hstack([outputs, read])
            due = order >= max(_GROWTH * modelled, modelled + _LEAST_ROWS)
            self._outputs = outputs @ triangle.T
            gains = np.pad(static, ((0, order - len(static)), (0, 0)))
            step, passive = hessenberg @ triangle.T, self.circuit.passive
            projection = Projection(self.projected.rate, step, np.eye(order), gains, passive)
            if due:
                modelled = order
                yield projection

            block = basis.extend(stepped, known)
            on_stored = [np.linalg.solve(triangle, known.T), inner_products(block, stepped)]
            hessenberg = np.pad(hessenberg, ((0, len(block)), (0, 0)))
            hessenberg[order:, order - len(stepped) :] = basis.triangle[order:] @ np.vstack(
                on_stored
            )
        if not due:
            yield projection
