"""One-off solves on the full mesh: at DC, at a frequency, and over one implicit step."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdn.arrays import Complexes, Floats, Ints
from pdn.circuit.branches import Circuit
from pdn.solver._lanes import LANES, aligned, interleaved
from pdn.solver._step import Companion, exchange
from pdn.solver._triangular import solve
from pdn.solver.factor import Factor, pivoted, storing

_DENSE = 600  # unknowns


class Solution(NamedTuple):
    """A circuit at one instant. Further axes, if any, run over separate cases."""

    voltage: Floats  # (unknowns, ...)
    state: Floats  # (states, ...): inductor currents, then capacitor voltages


def operating_point(circuit: Circuit, injected: Floats) -> Solution:
    """Solve at DC for the currents `injected`, (unknowns,) or (unknowns, cases)."""
    conducts = circuit.elastance == 0
    ideal = np.flatnonzero(conducts & (circuit.resistance == 0))
    conductance = np.zeros_like(circuit.resistance)
    np.divide(1, circuit.resistance, out=conductance, where=conducts & (circuit.resistance != 0))
    extended = circuit
    if ideal.size:  # an ideal inductor is a short at DC, so its current is an unknown
        shorts, none = circuit.incidence[:, ideal], sparse.csc_array((ideal.size, conducts.size))
        extended = replace(
            circuit,
            incidence=sparse.vstack([circuit.incidence, none], "csc"),
            controlled=sparse.block_array([[circuit.controlled, shorts], [shorts.T, None]]).tocsr(),
        )
    rhs = injected.reshape(len(injected), -1)
    rhs = np.vstack([rhs, np.zeros((ideal.size, rhs.shape[1]))])
    voltage, through = np.split(Factor.of(extended, conductance).solve(rhs), [circuit.unknowns])
    across = circuit.incidence.T @ voltage
    current = conductance[:, None] * across
    current[ideal] = through
    state = np.vstack([current[circuit.inductors], across[circuit.capacitors]])
    return Solution(voltage.reshape(injected.shape), state.reshape(-1, *injected.shape[1:]))


def phasors(
    circuit: Circuit, frequency: float, injected: Floats | Complexes, once: bool = False
) -> Complexes:
    """Solve for the complex node voltages at a frequency above zero, in Hz.

    Say `once` if no sweep follows: a small dense solve is then quicker than importing SuperLU.
    """
    matrix = circuit.nodal_matrix(circuit.admittance(2j * np.pi * frequency))
    if once and circuit.unknowns <= _DENSE:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.solve(matrix.toarray(), injected).astype(complex)
    return np.asarray(pivoted(matrix).solve(injected.astype(complex)))


class Implicit:
    """A backward Euler step of `1 / rate` seconds, the one primitive behind both engines.

    Over the step, each branch obeys `i = y (v + rate L i0 - vc0)` and `vc = vc0 + i / (rate C)`.
    """

    def __init__(self, circuit: Circuit, rate: float) -> None:
        self.circuit, self.rate = circuit, rate
        self.admittance = circuit.admittance(rate)
        self.factor, stores = Factor.of(circuit, self.admittance), storing(circuit)
        values = self.admittance, rate * circuit.inductance, circuit.elastance / rate
        ends = self.factor.rows.ends, self.factor.columns.ends
        self.companion = Companion(*ends, interleaved(*(value[stores] for value in values)))

    def relax(self, state: Floats) -> Solution:
        """Step each column of `state`, (states, cases), with no current injected."""
        every = np.arange(self.circuit.unknowns)
        voltage, rows = self.relax_rows(state.T, np.ones(len(state)), every)
        return Solution(voltage, rows.T)

    def relax_rows(self, rows: Floats, scale: Floats, probes: Ints) -> tuple[Floats, Floats]:
        """The same for `rows`, (cases, states), which hold each state times its `scale`.

        Return the voltages of the unknowns `probes`, (probes, cases), and the new rows.
        """
        factor, rows = self.factor, np.ascontiguousarray(rows, dtype=float)
        voltage, stepped = np.empty((probes.size, len(rows))), np.empty(rows.shape)
        x, slots = aligned(factor.slots), factor.columns.unknown[probes]
        for first in range(0, len(rows), LANES):
            cases = slice(first, first + LANES)
            given = self.companion, scale, self.circuit.inductors.size, rows[cases], x
            x[:] = 0
            exchange(*given, stepped[:0])
            solve(factor.lower, factor.border, factor.upper, x)
            exchange(*given, stepped[cases])
            voltage[:, cases] = x.take(slots, axis=0)[:, : len(rows) - first]
        return voltage, stepped
