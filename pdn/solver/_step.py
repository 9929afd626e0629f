"""Kernels that take backward Euler steps on the full mesh."""

from typing import NamedTuple

from pdn.arrays import Array, Floats
from pdn.solver._compile import kernel, routine
from pdn.solver._lanes import (
    AHEAD,
    LANES,
    add_at,
    gather,
    get,
    get_strided,
    prefetch,
    put,
    put_strided,
    zero_block,
)
from pdn.solver._triangular import Panels, solve

GAMMA = 1 - 0.5**0.5  # where the first stage of the damped method ends, as a share of the step


class Companion(NamedTuple):
    """The branches that store energy, in groups of eight, at one step size."""

    rows: Array  # (groups, 2, 8), the slots of each end's equation
    columns: Array  # and of its voltage
    values: Floats  # (groups, 3, 8): the admittance, rate L and 1 / (rate C)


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

    `before` and `after` are (cases, states), and hold each state times its `scale`.
    """
    rows, columns, values = mesh
    (cases, states), coil, cap = before.shape, 0, coils
    for group in range(len(values)):
        soon = min(group + 2, len(values) - 1)
        for k in range(LANES):
            prefetch(x, rows[soon, 0, k])
            prefetch(x, rows[soon, 1, k])
            admittance, reactance = values[group, 0, k], values[group, 1, k]
            charging = values[group, 2, k]
            drive = charge = zero_block(x)[0]
            if reactance:
                drive = reactance / scale[coil] * get_strided(before, coil, states, cases)
            if charging:
                charge = get_strided(before, cap, states, cases)
                drive = drive - 1 / scale[cap] * charge
            if after.size:
                across = get(x, columns[group, 0, k]) - get(x, columns[group, 1, k])
                through = admittance * (across + drive)
                if reactance:
                    put_strided(after, coil, states, cases, scale[coil] * through)
                if charging:
                    put_strided(after, cap, states, cases, charge + scale[cap] * charging * through)
            else:
                start, end = rows[group, 0, k], rows[group, 1, k]
                put(x, start, get(x, start) - admittance * drive)
                put(x, end, get(x, end) + admittance * drive)
            coil += reactance != 0
            cap += charging != 0


@routine
def _advance(mesh: Companion, state: Floats, reach: float, x: Floats, pushed: Floats) -> None:
    """Move the state, given the voltages `x`, and sum the currents that it pushes next."""
    rows, columns, values = mesh
    for slot in range(pushed.size):
        pushed[slot] = 0.0
    for group in range(len(values)):
        two, three = 2 * group, 3 * group
        prefetch(rows, group + AHEAD)
        for k in range(3):
            prefetch(values, three + AHEAD + k)
            prefetch(state, two + AHEAD + k)
        admittance, reactance = get(values, three), get(values, three + 1)
        current, charge = get(state, two), get(state, two + 1)
        across = gather(x, columns, two) - gather(x, columns, two + 1)
        through = admittance * (across + reactance * current - charge)
        current = current + reach * (through - current)
        charge = charge + reach * get(values, three + 2) * through
        put(state, two, current)
        put(state, two + 1, charge)
        add_at(pushed, rows, two, admittance * (charge - reactance * current))
        add_at(pushed, rows, two + 1, admittance * (reactance * current - charge))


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

    Each stage is a backward Euler step, after which `state`, (groups, 2, 8) currents and capacitor
    voltages, moves `reach` times as far as it went.
    """
    stages, reach = 2 if damped else 1, 0.0
    for stage in range(stages, stages * len(out) + 1):
        _advance(mesh, state, reach, x, pushed)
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
