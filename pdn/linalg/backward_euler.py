"""One backward Euler step on the full mesh, by companion models: the primitive of both engines.

Over a step of `1 / rate` seconds, a branch that starts with current `i0` and capacitor voltage
`vc0` is an admittance beside a source:

    i  = Y (v + rate L i0 - vc0)        Y = 1 / (R + rate L + 1 / (rate C))
    vc = vc0 + i / (rate C)

where `v` is the voltage across it. So a step is three stages: inject `-Y (rate L i0 - vc0)` at each
branch's ends, solve with the nodal matrix, and update `i` and `vc`.

With each state scaled by `sqrt(L)` or `sqrt(C)`, reciprocity makes the step's transpose `S N S`,
where `N` steps with the nodal matrix transposed, and `S` negates the capacitors' states.
"""

import copy
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Array, Floats, Ints
from pdn.base.background import shared_out
from pdn.circuit.branches import Circuit
from pdn.linalg.factor import LARGE, Factor, storing
from pdn.linalg.jit import kernel
from pdn.linalg.simd import (
    LANES,
    aligned,
    get,
    get_strided,
    interleaved,
    prefetch,
    put,
    put_strided,
    zero_block,
)
from pdn.linalg.solves import CircuitState
from pdn.linalg.triangular import solve

ADMITTANCE, RATE_L, INVERSE_RATE_C = range(3)  # rows of `Companion.values`


class Companion(NamedTuple):
    """The branches that store energy, in groups of eight, at one step size."""

    rows: Array  # (groups, 2, 8), the slots of each end's equation
    columns: Array  # and of its voltage
    values: Floats  # (groups, 3, 8): Y, rate L and 1 / (rate C)


class BackwardEuler:
    """A circuit factored for steps of `1 / rate` seconds."""

    def __init__(self, circuit: Circuit, rate: float) -> None:
        self.circuit, self.rate = circuit, rate
        admittance = circuit.admittance(rate)
        self.factor = Factor.of(circuit, admittance)
        stores = storing(circuit)
        values = interleaved(
            admittance[stores],
            rate * circuit.inductance[stores],
            circuit.elastance[stores] / rate,
        )
        self.companion = Companion(self.factor.rows.ends, self.factor.columns.ends, values)

    def step(self, state: Floats) -> CircuitState:
        """Step each column of `state`, (states, cases), with no current injected."""
        every_unknown = np.arange(self.circuit.unknowns)
        voltage, rows = self.step_rows(state.T, np.ones(len(state)), every_unknown)
        return CircuitState(voltage, rows.T)

    def step_rows(self, rows: Floats, scale: Floats, unknowns: Ints) -> tuple[Floats, Floats]:
        """The same for `rows`, (cases, states), which hold each state times its `scale`.

        Returns
        -------
        voltage : ndarray
            (unknowns, cases), of the `unknowns` asked for.
        rows : ndarray
            The new rows.
        """
        factor, rows = self.factor, np.ascontiguousarray(rows, dtype=float)
        voltage, stepped = np.empty((unknowns.size, len(rows))), np.empty(rows.shape)
        slots, inductors = factor.columns.unknown[unknowns], self.circuit.inductors.size

        def step(firsts: Ints) -> None:
            x = aligned(factor.slots)
            for first in firsts.tolist():
                cases = slice(first, first + LANES)
                x[:] = 0
                _visit_branches(self.companion, scale, inductors, rows[cases], x, stepped[:0])
                solve(factor.lower, factor.border, factor.upper, x)
                _visit_branches(self.companion, scale, inductors, rows[cases], x, stepped[cases])
                voltage[:, cases] = x.take(slots, axis=0)[:, : len(rows) - first]

        is_large = factor.slots > LARGE and len(rows) > LANES
        shared_out(step, np.array_split(np.arange(0, len(rows), LANES), 1 + is_large), is_large)
        return voltage, stepped

    def step_rows_transposed(self, rows: Floats, scale: Floats) -> Floats:
        """Apply the transpose of the step to `rows`, whose `scale` is `sqrt(L)` and `sqrt(C)`."""
        other, mesh = copy.copy(self), self.companion
        other.factor = self.factor.transposed()
        other.companion = mesh._replace(rows=mesh.columns, columns=mesh.rows)
        signed = scale.copy()
        signed[self.circuit.inductors.size :] *= -1
        return other.step_rows(rows, signed, np.empty(0, dtype=np.int64))[1]


@kernel
def _visit_branches(
    mesh: Companion, scale: Floats, inductors: int, before: Floats, x: Floats, after: Floats
) -> None:
    """Do the first stage if `after` is empty, and otherwise the third, for up to eight cases.

    The first adds the injected currents to `x`. The third reads the voltages there. `before` and
    `after` are (cases, states), and hold each state times its `scale`. The two stages share one
    kernel because each kernel adds to the first run's compile time.
    """
    rows, columns, values = mesh
    cases, states = before.shape
    inductor, capacitor = 0, inductors  # the next state of each kind
    for group in range(len(values)):
        soon = min(group + 2, len(values) - 1)
        for k in range(LANES):
            prefetch(x, rows[soon, 0, k])
            prefetch(x, rows[soon, 1, k])
            admittance = values[group, ADMITTANCE, k]
            rate_l = values[group, RATE_L, k]
            inverse_rate_c = values[group, INVERSE_RATE_C, k]
            source = vc0 = zero_block(x)[0]  # source = rate L i0 - vc0
            if rate_l:
                source = rate_l / scale[inductor] * get_strided(before, inductor, states, cases)
            if inverse_rate_c:
                vc0 = get_strided(before, capacitor, states, cases)
                source = source - 1 / scale[capacitor] * vc0
            if after.size:
                across = get(x, columns[group, 0, k]) - get(x, columns[group, 1, k])
                current = admittance * (across + source)
                if rate_l:
                    put_strided(after, inductor, states, cases, scale[inductor] * current)
                if inverse_rate_c:
                    vc = vc0 + scale[capacitor] * inverse_rate_c * current
                    put_strided(after, capacitor, states, cases, vc)
            else:
                start, end = rows[group, 0, k], rows[group, 1, k]
                put(x, start, get(x, start) - admittance * source)
                put(x, end, get(x, end) + admittance * source)
            inductor += rate_l != 0
            capacitor += inverse_rate_c != 0
