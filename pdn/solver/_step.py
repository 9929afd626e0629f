"""The full-mesh time-step kernel."""

from typing import NamedTuple

import numpy as np
from numba import njit

from pdn.arrays import Array, Floats
from pdn.solver._triangular import Triangles, solve_one

GAMMA = 1 - 0.5**0.5  # where the first stage of the damped method ends, as a share of the step


class Companion(NamedTuple):
    """A circuit at one step size, with nodes in pivot order."""

    start: Array  # the incidence matrix by branch
    row: Array
    column: Array
    weight: Floats
    admittance: Floats
    reactance: Floats  # rate L
    charging: Floats  # 1 / (rate C)
    port_row: Array  # the entries of the input matrix
    port: Array
    port_weight: Floats
    probe: Array


@njit(cache=True, nogil=True, fastmath=True)
def _stage(
    factors: Triangles,
    mesh: Companion,
    current: Floats,
    charge: Floats,
    amperes: Floats,
    reach: float,
    x: Floats,
) -> None:
    """Take a backward Euler step, and move the state `reach` times as far as it went."""
    x[:] = 0.0
    for entry in range(mesh.port.size):
        x[mesh.port_row[entry]] += mesh.port_weight[entry] * amperes[mesh.port[entry]]
    for b in range(current.size):
        history = mesh.admittance[b] * (mesh.reactance[b] * current[b] - charge[b])
        for entry in range(mesh.start[b], mesh.start[b + 1]):
            x[mesh.row[entry]] -= mesh.weight[entry] * history
    solve_one(factors, x)
    for b in range(current.size):
        across = mesh.reactance[b] * current[b] - charge[b]
        for entry in range(mesh.start[b], mesh.start[b + 1]):
            across += mesh.weight[entry] * x[mesh.column[entry]]
        through = mesh.admittance[b] * across
        current[b] += reach * (through - current[b])
        charge[b] += reach * mesh.charging[b] * through


@njit(cache=True, nogil=True, fastmath=True)
def run_steps(
    factors: Triangles,
    mesh: Companion,
    damped: bool,
    current: Floats,
    charge: Floats,
    amperes: Floats,
    out: Floats,
) -> None:
    """Fill `out[1:]` with the probes after each step; `amperes` has a row for each row of `out`."""
    x = np.empty(factors.inverse_pivot.size + len(factors.border_inverse))
    partway = np.empty(amperes.shape[1])
    share = GAMMA if damped else 0.5
    reach = (1 - GAMMA) / GAMMA if damped else 2.0
    for n in range(1, len(out)):
        for port in range(partway.size):
            partway[port] = (1 - share) * amperes[n - 1, port] + share * amperes[n, port]
        for stage in range(2 if damped else 1):
            load = amperes[n] if stage else partway
            _stage(factors, mesh, current, charge, load, 1.0 if stage else reach, x)
        for k in range(mesh.probe.size):
            solved = x[mesh.probe[k]]
            out[n, k] = solved if damped else 2 * solved - out[n - 1, k]
