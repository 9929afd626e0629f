"""Single solves on the full mesh, at DC and at one frequency, by modified nodal analysis.

With `Y(s) = diag(1 / (R + s L + 1 / (s C)))` the branch admittances,

    (A Y(s) A' + controlled) y = injected current

At DC a capacitor is open and an inductor is a short. A branch that is nothing but an inductor then
has no finite admittance, so its current joins the unknowns.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdn.base.arrays import Complexes, Floats, Ints, Sparse, batches
from pdn.base.background import shared_out
from pdn.circuit.branches import Circuit
from pdn.linalg.factor import LARGE, Factor, pivoted
from pdn.linalg.simd import LANES

_DENSE = 600  # unknowns, up to which one dense solve takes less time than importing SuperLU


class CircuitState(NamedTuple):
    """A circuit at one instant. Further axes, if any, run over separate cases."""

    voltage: Floats  # (unknowns, ...)
    state: Floats  # (states, ...): inductor currents, then capacitor voltages


def operating_point(circuit: Circuit, injected: Floats | Sparse) -> CircuitState:
    """Solve at DC for the currents `injected`, in A, (unknowns,) or (unknowns, cases).

    Returns
    -------
    CircuitState
        With the same cases as `injected`.
    """
    conducts = circuit.elastance == 0
    shorts = np.flatnonzero(conducts & (circuit.resistance == 0))
    conductance = np.zeros_like(circuit.resistance)
    np.divide(1, circuit.resistance, out=conductance, where=conducts & (circuit.resistance != 0))

    factor = Factor.of(_with_currents(circuit, shorts), conductance)
    columns, cases = injected.reshape(circuit.unknowns, -1), injected.shape[1:]
    count = columns.shape[1]
    voltage = np.empty((circuit.unknowns, count), order="F")
    state = np.empty((circuit.states, count), order="F")

    def solve(own: slice) -> None:
        rhs = columns[:, own] if isinstance(columns, np.ndarray) else columns[:, own].toarray()
        solved = factor.solve(np.vstack([rhs, np.zeros((shorts.size, rhs.shape[1]))]))
        voltage[:, own], through_shorts = np.split(solved, [circuit.unknowns])
        across = circuit.incidence.T @ solved[: circuit.unknowns]
        current = conductance[:, None] * across
        current[shorts] = through_shorts
        state[: circuit.inductors.size, own] = current[circuit.inductors]
        state[circuit.inductors.size :, own] = across[circuit.capacitors]

    shared_out(solve, batches(count, conductance.size, LANES), factor.slots > LARGE)
    return CircuitState(voltage.reshape(injected.shape), state.reshape(circuit.states, *cases))


def branch_currents(circuit: Circuit, at: CircuitState) -> Floats:
    """Return the current in each branch, in A, with the same cases as `at`.

    An inductor's is a state, and any other is `(A' y - capacitor voltage) / R`. An ideal capacitor
    has none at DC, and is given none at any other instant.
    """
    inductors, capacitors = np.split(at.state, [circuit.inductors.size])
    current = circuit.incidence.T @ at.voltage
    current[circuit.capacitors] -= capacitors
    np.divide(current.T, np.where(circuit.resistance, circuit.resistance, np.inf), out=current.T)
    current[circuit.inductors] = inductors
    return np.asarray(current)


def _with_currents(circuit: Circuit, shorts: Ints) -> Circuit:
    """Add an unknown current for each of the branches `shorts`, and hold its voltage at zero."""
    if not shorts.size:
        return circuit
    ends = circuit.incidence[:, shorts]
    untouched = sparse.csc_array((shorts.size, circuit.resistance.size))
    return replace(
        circuit,
        incidence=sparse.vstack([circuit.incidence, untouched], "csc"),
        controlled=sparse.block_array([[circuit.controlled, ends], [ends.T, None]]).tocsr(),
    )


def phasors(
    circuit: Circuit, frequency: float, injected: Floats | Complexes, once: bool = False
) -> Complexes:
    """Solve at a `frequency` above zero, in Hz, for the currents `injected`, in A.

    Say `once` if no sweep follows: a small dense solve is then quicker than importing SuperLU.

    Returns
    -------
    ndarray
        The complex node voltages, in the shape of `injected`.
    """
    matrix = circuit.nodal_matrix(circuit.admittance(2j * np.pi * frequency))
    if once and circuit.unknowns <= _DENSE:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.solve(matrix.toarray(), injected).astype(complex)
    return np.asarray(pivoted(matrix).solve(injected.astype(complex)))
