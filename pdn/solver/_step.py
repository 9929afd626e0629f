"""Kernels that take backward Euler steps on the full mesh."""

from typing import NamedTuple

from pdn.arrays import Array, Floats
from pdn.solver._lanes import get, get_strided, kernel, put, put_strided
from pdn.solver._triangular import Panels, solve

GAMMA = 1 - 0.5**0.5  # where the first stage of the damped method ends, as a share of the step


class Companion(NamedTuple):
    """The branches that store energy, at one step size."""

    rows: Array  # (branches, 2), the slots of each end's equation
    columns: Array  # and of its voltage
    values: Floats  # (branches, 3): the admittance, rate L and 1 / (rate C)


class Ports(NamedTuple):
    """The entries of the input matrix, and the slots to report."""

    row: Array
    port: Array
    weight: Floats
    probe: Array


@kernel
def exchange(
    mesh: Companion, scale: Floats, coils: int, before: Floats, x: Floats, after: Floats
) -> None:
    """Turn up to eight states into the currents `x`; or, given `after`, voltages into new states.

    `before` and `after` are flat, (cases, states), and hold each state times its `scale`.
    """
    states = scale.size
    cases, coil, cap = before.size // states, 0, coils
    for b in range(len(mesh.values)):
        admittance, reactance, charging = mesh.values[b, 0], mesh.values[b, 1], mesh.values[b, 2]
        drive = charge = get(x, 0) - get(x, 0)
        if reactance:
            drive = reactance / scale[coil] * get_strided(before, coil, states, cases)
        if charging:
            charge = get_strided(before, cap, states, cases)
            drive = drive - 1 / scale[cap] * charge
        if after.size:
            through = admittance * (get(x, mesh.columns[b, 0]) - get(x, mesh.columns[b, 1]) + drive)
            if reactance:
                put_strided(after, coil, states, cases, scale[coil] * through)
            if charging:
                put_strided(after, cap, states, cases, charge + scale[cap] * charging * through)
        else:
            start, end = mesh.rows[b, 0], mesh.rows[b, 1]
            put(x, start, get(x, start) - admittance * drive)
            put(x, end, get(x, end) + admittance * drive)
        coil += reactance != 0
        cap += charging != 0


@kernel
def run_steps(
    lower: Panels,
    border: Floats,
    upper: Panels,
    mesh: Companion,
    ports: Ports,
    damped: bool,
    state: Floats,
    x: Floats,
    pushed: Floats,
    amperes: Floats,
    out: Floats,
) -> None:
    """Fill `out[1:]` with the probes after each step; `amperes` has a row for each row of `out`.

    Each stage is a backward Euler step, after which `state`, (branches, 2) currents and capacitor
    voltages, moves `reach` times as far as it went. The same pass sums the next stage's currents.
    """
    stages, reach = 2 if damped else 1, 0.0
    for stage in range(stages, stages * len(out) + 1):
        for slot in range(x.size):
            pushed[slot] = 0.0
        for b in range(len(state)):
            admittance, reactance, charging = (
                mesh.values[b, 0],
                mesh.values[b, 1],
                mesh.values[b, 2],
            )
            current, charge = state[b, 0], state[b, 1]
            across = x[mesh.columns[b, 0]] - x[mesh.columns[b, 1]]
            through = admittance * (across + (reactance * current - charge))
            state[b, 0] = current = current + reach * (through - current)
            state[b, 1] = charge = charge + reach * charging * through
            history = admittance * (reactance * current - charge)
            pushed[mesh.rows[b, 0]] -= history
            pushed[mesh.rows[b, 1]] += history
        n, x, pushed = stage // stages, pushed, x
        if n == len(out):
            return
        share, reach = 0.5, 2.0
        if damped:
            share, reach = (1.0, 1.0) if stage % 2 else (GAMMA, (1 - GAMMA) / GAMMA)
        for e in range(ports.row.size):
            load = (1 - share) * amperes[n - 1, ports.port[e]] + share * amperes[n, ports.port[e]]
            x[ports.row[e]] += ports.weight[e] * load
        solve(lower, border, upper, x)
        if share != GAMMA:
            for k in range(ports.probe.size):
                solved = x[ports.probe[k]]
                out[n, k] = solved if damped else 2 * solved - out[n - 1, k]
