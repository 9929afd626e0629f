"""One-off solves on the full mesh: at DC, at a frequency, and over one implicit step."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdn.arrays import Complexes, Floats
from pdn.circuit.branches import Circuit
from pdn.solver.factor import Factor, pivoted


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
    matrix, unsymmetric = circuit.nodal_matrix(conductance), circuit.controlled
    if ideal.size:  # an ideal inductor is a short at DC, so its current is an unknown
        shorts = circuit.incidence[:, ideal]
        matrix = sparse.block_array([[matrix, shorts], [shorts.T, None]])
        unsymmetric = sparse.block_array([[unsymmetric, shorts], [shorts.T, None]])
    rhs = injected.reshape(len(injected), -1)
    rhs = np.vstack([rhs, np.zeros((ideal.size, rhs.shape[1]))])
    voltage, through = np.split(Factor.of(matrix, unsymmetric).solve(rhs), [circuit.unknowns])
    across = circuit.incidence.T @ voltage
    current = conductance[:, None] * across
    current[ideal] = through
    state = np.vstack([current[circuit.inductors], across[circuit.capacitors]])
    return Solution(voltage.reshape(injected.shape), state.reshape(-1, *injected.shape[1:]))


def phasors(circuit: Circuit, frequency: float, injected: Floats | Complexes) -> Complexes:
    """Solve for the complex node voltages at a frequency above zero, in Hz."""
    matrix = circuit.nodal_matrix(circuit.admittance(2j * np.pi * frequency))
    return np.asarray(pivoted(matrix).solve(injected.astype(complex)))


class Implicit:
    """A backward Euler step of `1 / rate` seconds, the one primitive behind both engines.

    Over the step, each branch obeys `i = y (v + rate L i0 - vc0)` and `vc = vc0 + i / (rate C)`.
    """

    def __init__(self, circuit: Circuit, rate: float) -> None:
        self.circuit, self.rate = circuit, rate
        self.admittance = circuit.admittance(rate)
        self.factor = Factor.of(circuit.nodal_matrix(self.admittance), circuit.controlled)

    def relax(self, state: Floats) -> Solution:
        """Step each column of `state`, (states, cases), with no current injected."""
        circuit, split = self.circuit, self.circuit.inductors.size
        coils, caps = circuit.inductors, circuit.capacitors
        push = np.zeros((self.admittance.size, state.shape[1]))
        push[coils] = (self.rate * circuit.inductance[coils])[:, None] * state[:split]
        push[caps] -= state[split:]
        push *= self.admittance[:, None]
        voltage = self.factor.solve(-(circuit.incidence @ push))
        current = self.admittance[:, None] * (circuit.incidence.T @ voltage) + push
        charged = state[split:] + (circuit.elastance[caps] / self.rate)[:, None] * current[caps]
        return Solution(voltage, np.vstack([current[coils], charged]))
