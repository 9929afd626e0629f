"""The derivative of one output at one instant by every value in the circuit: the adjoint method.

Let `y` and `i` be the unknowns and the branch currents under the load, and `y~` and `i~` those of
the transposed circuit when one ampere enters at the output. To first order, the output moves by

    dv(s) = sum over branches of  i~ (dR + s dL + dS / s) i  -  y~' d(controlled) y

where `S` is the elastance. With `x` the states, scaled by `sqrt(L)` and `sqrt(C)`, the middle terms
are `s x~ x dL / L` and `s x~ x dS / S`. Each product is a convolution in time. Both circuits are
sums of modes `s / (s - p)`, in which the DC response has `p = 0`, and for a pair of modes

    s^k  s / (s - p)  s / (s - q)  u  =  (p^(k+1) w(p) - q^(k+1) w(q)) / (p - q)  +  k s u

where `w(p) = s u / (s - p)` is what the march gives. The last term cancels in the sum over modes,
as no state jumps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from pdn.base.arrays import Complexes, Floats, Sparse
from pdn.circuit.branches import Circuit
from pdn.linalg.simd import LANES
from pdn.linalg.solves import CircuitState, branch_currents
from pdn.load.drive import Drive
from pdn.reduction.model import ReducedModel
from pdn.reduction.reduce import Lifting
from pdn.transient.march import March

# The two circuits share their poles, so the adjoint's are damped a little more to keep `p - q` from
# zero: by a share of their decay rate, or, if they hardly decay, of their size.
_MORE_DAMPING, _LEAST_GAP = 1e-5, 1e-10
_NEGLIGIBLE = 1e-8  # of the largest singular value of a convolution
_PORTS_AT_ONCE = 8  # a march of them has this many times the modes


def changed_values(own: Circuit, other: Circuit) -> Floats | None:
    """Return how another circuit's values differ, or None if it is not wired alike.

    They are each branch's resistance, the relative change in each L and then in each S, and each
    entry of `controlled.data`.
    """
    lists = (
        (c.inductors, c.capacitors, c.controlled.indptr, c.controlled.indices) for c in (own, other)
    )
    if not (same_weights(own.incidence, other.incidence) and all(map(np.array_equal, *lists))):
        return None
    resistance, storage = other.resistance - own.resistance, _storage(other) / _storage(own) - 1
    return np.concatenate([resistance, storage, other.controlled.data - own.controlled.data])


def same_weights(one: Sparse, other: Sparse) -> bool:
    """Say whether two matrices whose entries are about one agree, but for rounding."""
    return bool(one.shape == other.shape and abs((one - other).data).max(initial=0) < 1e-12)


def gradient(forward: Lifting, adjoint: Lifting, output: int, drive: Drive, time: float) -> Floats:
    """Differentiate an output at `time`, in seconds, by each of the `changed_values`.

    Parameters
    ----------
    forward, drive
        The circuit's model, and its load.
    adjoint, output
        The transposed circuit's model, and which of its ports the output is.
    """
    circuit, modes = forward.step.circuit, forward.model.paired()
    state, amperes = March(forward.model, drive).at(np.array([time]))
    ports, poles = amperes.size, adjoint.model.poles
    poles = poles - np.maximum(-_MORE_DAMPING * poles.real, _LEAST_GAP * abs(poles))

    # Rows are the adjoint's modes, and columns the circuit's. Each starts with its DC responses.
    p, q = np.append(np.zeros(ports), modes.poles), np.append(0, poles)[:, None]
    at_p = np.hstack([amperes, state / 2, state.conj() / 2])
    at_q = np.vstack([amperes, _filtered(poles, drive, time)])
    at_q = np.hstack([at_q, at_q @ modes.gain.T])
    gap = np.where(p == q, 1, p - q)
    product, its_slope = ((p**k * at_p - q**k * at_q) / gap for k in (1, 2))
    product[0, :ports] = amperes[0]

    # A lifting's first patterns are the states one step earlier, and the rest are those at `time`.
    adjoint_shapes = np.split(adjoint.model.shape * adjoint.model.gain[:, output], 2)
    earlier, present = (
        (block_diag(1, left) @ pairs @ block_diag(np.eye(ports), right).T).real
        for left, pairs, right in zip(
            adjoint_shapes, (product, its_slope), np.split(modes.shape, 2), strict=True
        )
    )

    rows, columns = circuit.controlled.tocoo().coords
    by_resistance, by_gain = np.zeros(circuit.resistance.size), np.zeros(rows.size)
    sides = _Side.of(adjoint, slice(output, output + 1)), _Side.of(forward, slice(None))
    for left, right in _factors(earlier, *sides):
        dual, own = sides[0].stepped(left), sides[1].stepped(right)
        by_resistance += np.vecdot(branch_currents(circuit, dual), branch_currents(circuit, own))
        by_gain -= np.vecdot(dual.voltage[rows], own.voltage[columns])
    by_storage = np.zeros(circuit.states)
    for left, right in _factors(present, *sides):
        by_storage += np.vecdot(sides[0].states(left).T, sides[1].states(right).T)
    return np.concatenate([by_resistance, by_storage, by_gain])


class _Side(NamedTuple):
    """Turns rows of port currents and Krylov coordinates into one of the two whole circuits."""

    lifting: Lifting
    dc: CircuitState  # for one ampere at each port

    @classmethod
    def of(cls, lifting: Lifting, ports: slice) -> "_Side":
        return cls(lifting, CircuitState(lifting.dc.voltage[:, ports], lifting.dc.state[:, ports]))

    @property
    def sizes(self) -> Floats:
        """How large a scaled state each coordinate stands for."""
        squares = np.einsum("sp,sp,s->p", self.dc.state, self.dc.state, self.lifting.scale**2)
        dc = np.full(squares.size, np.sqrt(squares.max()) or 1)
        return np.append(dc, np.ones(len(self.lifting.model.shape) // 2))

    def states(self, rows: Floats) -> Floats:
        """Return the scaled states, (rows, states)."""
        amperes, in_basis = np.hsplit(rows, [self.dc.state.shape[1]])
        static = amperes @ self.dc.state.T * self.lifting.scale
        return np.asarray(static + self.lifting.basis.combine(in_basis))

    def stepped(self, rows: Floats) -> CircuitState:
        """Return the circuit, with a case for each row, from coordinates one step earlier."""
        amperes, in_basis = np.hsplit(rows, [self.dc.state.shape[1]])
        earlier = self.lifting.basis.combine(in_basis) / self.lifting.scale
        voltage, state = self.lifting.step.step(earlier.T)
        return CircuitState(
            voltage + self.dc.voltage @ amperes.T, state + self.dc.state @ amperes.T
        )


def _factors(matrix: Floats, rows: _Side, columns: _Side) -> Iterator[tuple[Floats, Floats]]:
    """Yield `left` and `right`, a few rows at a time, whose `left' right` add up to `matrix`.

    Its rank is far below the models' order, and each row costs a pass over the whole circuit.
    """
    above, beside = rows.sizes, columns.sizes
    left, values, right = np.linalg.svd(above[:, None] * matrix * beside, full_matrices=False)
    left, right = (left * values).T / above, right / beside
    for first in range(0, (values > _NEGLIGIBLE * values[0]).sum(), LANES):
        yield left[first : first + LANES], right[first : first + LANES]


def _filtered(poles: Complexes, drive: Drive, time: float) -> Complexes:
    """Return `w` at `time`, (poles, ports), for each port's current on its own."""
    ports, found = drive.channel.size, []
    for first in range(0, ports, _PORTS_AT_ONCE):
        some = np.eye(ports, dtype=complex)[first : first + _PORTS_AT_ONCE]
        gain, no_outputs = np.tile(some, (poles.size, 1)), np.empty((0, 0))
        repeated = poles.repeat(len(some))
        shape, static = np.empty((0, repeated.size), dtype=complex), np.empty((0, ports))
        model = ReducedModel(repeated, gain, shape, static, no_outputs, 0.0)
        found.append(March(model, drive).at(np.array([time]))[0].reshape(poles.size, len(some)))
    return np.hstack(found)


def _storage(circuit: Circuit) -> Floats:
    return np.append(circuit.inductance[circuit.inductors], circuit.elastance[circuit.capacitors])
