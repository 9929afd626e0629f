"""Kernels for one time step of a reduced model whose port currents follow its voltages.

Over a step `h`, take each port's value as a straight line that changes by `di`. With
`phi(x) = (exp(x) - 1) / x`, the modes and the sensed rows end exactly at

    z1 = exp(p h) z0 + phi(p h) g di            v1 = free + Z(h) di                         (1)

Each cell's law `i = F(v)` is linearised about the extrapolated voltage `w`, with `G = -dF/dv`.
That leaves a small linear system, and makes the step implicit:

    (I + G Z) di = F(w) - G (free - w) - i0                                                 (2)

A regulator at its limits adds one port, a correction `c` at the switch node, and two sensed rows.
(2) is solved for a unit change of `c` too, and `c` is the least for which `low <= row + c <= high`.

The only error is that the true currents bend within the step. A bend `b` at a port moves an output
by at most `b (travel + 4 inductance / h)`, where `travel` is the total variation of its step
response, and `inductance` what it sees at once. `b` is estimated from divided differences.
"""

import math
from typing import NamedTuple

from pdn.base.arrays import Complexes, Floats, Ints
from pdn.linalg.jit import inlined, routine
from pdn.load.response import LEAST_VOLTAGE
from pdn.transient._limit import within_limit
from pdn.transient._march import expm1

SIZES = 64  # step sizes, each twice the one before; one more is fitted to end at a breakpoint

# Rows of `CellLaw.by_cell`: the switching current at each end of the step, and the law's slopes.
SWITCHING, WAS_SWITCHING, BOTH_MOVE, _CONDUCTANCE, _PER_VOLT = range(5)
BY_CELL_ROWS = 5
LATER, OVER_STEP = range(2)  # rows of `CellLaw.felt`


class Steps(NamedTuple):
    """A model, and (1) at each step size. Vectors over the modes are split.

    The ports are the cells, and then any regulator's correction. The sensed rows are the cells,
    the regulator's two, and then the detectors' sensors.
    """

    pole: Complexes  # (modes,)
    inverse_pole: Floats  # (2 modes,)
    gain: Floats  # (ports, 2 modes)
    sensing: Floats  # (sensed, 2 modes): a real product with the state gives each row's part
    static: Floats  # (sensed, ports)
    mode_weight: Floats  # (modes,): each mode's largest value at any output, for a state of one
    size: Floats  # s, (SIZES + 1,); zero until the tables below are filled for it
    decay: Floats  # (SIZES + 1, 2 modes)
    phi: Floats  # (SIZES + 1, 2 modes)
    bend: Floats  # (SIZES + 1, modes): how far a free decay of size one leaves its chord
    impedance: Floats  # Z(h), (SIZES + 1, sensed, ports)
    by_mode: Floats  # (3, 2 modes): the state at the end, the kick `g di`, and working space


class CellLaw(NamedTuple):
    """The law of `pdn.load.response` at each cell, and the regulator's limits."""

    waveform: Ints  # (cells,): the column of the load that each follows
    share: Floats  # (cells,), of that waveform
    leakage: Floats  # A, (cells,)
    clock: Ints  # (cells,); -1 for none
    exponent: float
    leakage_exponent: float
    voltage: float  # V, of the rail
    set_point: float  # V
    low: Floats  # V, (2,) or (0,): limits on the demanded voltage, then the predicted current
    high: Floats
    travel: Floats  # (ports,), in volts at an output for each unit
    inductance: Floats  # (ports,)
    felt: Floats  # (2, SIZES): the share of `travel` left so long after, and over so long a step
    allowed: float  # V, the error of one step
    by_cell: Floats  # (BY_CELL_ROWS, cells)
    matrix: Floats  # (cells, cells + 2): (2), with a column for the load and one for `c`


class LoopState(NamedTuple):
    """Views of one flat array, which also holds the clocks' state, so that it copies at once."""

    whole: Floats
    modes: Floats  # (2 modes,)
    ports: Floats
    sensed: Floats
    slope: Floats  # (sensed + 1,): over the last step, of each row and then of the correction
    limited_for: Floats  # s, (1,): how long the regulator has been at a limit


@routine
def fit_step(steps: Steps, at: int, step: float) -> None:
    """Fill the tables at one place for a step of so many seconds."""
    modes, moved = steps.pole.size, steps.by_mode[2]
    steps.size[at] = step
    decay, phi = steps.decay[at], steps.phi[at]
    for m in range(modes):
        exponent = steps.pole[m] * step
        change = expm1(exponent)
        ratio = change * complex(steps.inverse_pole[m], steps.inverse_pole[modes + m])
        decay[m], decay[modes + m] = change.real + 1, change.imag
        phi[m], phi[modes + m] = ratio.real / step, ratio.imag / step
        bow = (exponent.real**2 + exponent.imag**2) / 8
        steps.bend[at, m] = steps.mode_weight[m] * min(bow, 2.0 if exponent.imag else 1.0)
    for port in range(len(steps.gain)):
        _multiply(phi, steps.gain[port], moved)
        for row in range(len(steps.sensing)):
            steps.impedance[at, row, port] = steps.static[row, port] + dot(
                steps.sensing[row], moved
            )


@inlined
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(a.size):
        total += a[k] * b[k]
    return total


@inlined
def _multiply(a: Floats, b: Floats, out: Floats) -> None:
    modes = a.size // 2
    a_real, a_imaginary, b_real, b_imaginary = a[:modes], a[modes:], b[:modes], b[modes:]
    real, imaginary = out[:modes], out[modes:]
    for m in range(modes):
        real[m] = a_real[m] * b_real[m] - a_imaginary[m] * b_imaginary[m]
    for m in range(modes):
        imaginary[m] = a_real[m] * b_imaginary[m] + a_imaginary[m] * b_real[m]


@inlined
def try_step(
    steps: Steps,
    law: CellLaw,
    state: LoopState,
    at: int,
    before: float,
    felt: float,
    change: Floats,
    now: Floats,
) -> float:
    """Solve (2) for the ports' `change` and the sensed rows `now`; return the error in volts.

    `before` is the length of the last step, or zero if a breakpoint lies between. `felt` is the
    share of the cells' error that counts.
    """
    step, Z, decayed = steps.size[at], steps.impedance[at], steps.by_mode[0]
    cells, matrix, by_cell = law.share.size, law.matrix, law.by_cell
    limited = law.low.size > 0
    _multiply(steps.decay[at], state.modes, decayed)
    for row in range(now.size):
        now[row] = dot(steps.sensing[row], decayed) + dot(steps.static[row], state.ports)

    conducts = False
    for c in range(cells):
        guess = state.sensed[c] + state.slope[c] * step
        x = max((law.set_point - guess) / law.voltage, LEAST_VOLTAGE)
        factor, leakage = 1.0, law.leakage[c]
        if law.exponent or leakage:
            conducts, logarithm = True, math.log(x)
            factor = math.exp(law.exponent * logarithm)
            if leakage:
                leakage *= math.exp(law.leakage_exponent * logarithm)
        by_cell[_PER_VOLT, c] = law.exponent * factor / (x * law.voltage)
        G = by_cell[SWITCHING, c] * by_cell[_PER_VOLT, c]
        G += law.leakage_exponent * leakage / (x * law.voltage)
        by_cell[_CONDUCTANCE, c] = G
        for other in range(cells):
            matrix[c, other] = G * Z[c, other]
        matrix[c, c] += 1
        drawn = by_cell[SWITCHING, c] * factor + leakage
        matrix[c, cells] = drawn - G * (now[c] - guess) - state.ports[c]
        matrix[c, cells + 1] = -G * Z[c, cells] if limited else 0.0
    if conducts:
        _eliminate(matrix)
    corrected = _correction(law, Z, now, state.ports[cells]) if limited else 0.0
    for c in range(cells):
        change[c] = matrix[c, cells] + matrix[c, cells + 1] * corrected
    if limited:
        change[cells] = corrected
    for row in range(now.size):
        now[row] += dot(Z[row], change)

    # A parabola that misses its extrapolation by one leaves its chord by this much.
    error, chord = 0.0, step / (4 * (step + before))
    for c in range(cells):
        moved = now[c] - state.sensed[c]
        bend = abs(by_cell[_CONDUCTANCE, c] * (moved - state.slope[c] * step)) * chord
        switched = by_cell[SWITCHING, c] - by_cell[WAS_SWITCHING, c]
        bend += (abs(switched * by_cell[_PER_VOLT, c] * moved) + by_cell[BOTH_MOVE, c]) / 4
        error += bend * (law.travel[c] + 4 * law.inductance[c] / step)
    error *= felt
    if limited:
        error += law.travel[cells] * _regulator_bend(law, state, now, corrected, step, chord)
    return error


@inlined
def _eliminate(matrix: Floats) -> None:
    """Solve for the last two columns in place. `I + G Z` is positive real, so needs no pivots."""
    size = len(matrix)
    for k in range(size):
        inverse = 1 / matrix[k, k]
        for column in range(k + 1, size + 2):
            matrix[k, column] *= inverse
        for row in range(k + 1, size):
            factor = matrix[row, k]
            for column in range(k + 1, size + 2):
                matrix[row, column] -= factor * matrix[k, column]
    for k in range(size - 1, 0, -1):
        for row in range(k):
            matrix[row, size] -= matrix[row, k] * matrix[k, size]
            matrix[row, size + 1] -= matrix[row, k] * matrix[k, size + 1]


@inlined
def _correction(law: CellLaw, Z: Floats, free: Floats, was: float) -> float:
    """Return the change to the least correction that keeps the current, and above all the duty."""
    cells, volts = law.share.size, 0.0
    for k in (1, 0):
        value, per_volt = free[cells + k], Z[cells + k, cells]
        for c in range(cells):
            value += Z[cells + k, c] * law.matrix[c, cells]
            per_volt += Z[cells + k, c] * law.matrix[c, cells + 1]
        volts = within_limit(volts, value - per_volt * was, per_volt, law.low[k], law.high[k])
    return volts - was


@inlined
def _regulator_bend(
    law: CellLaw, state: LoopState, now: Floats, corrected: float, step: float, chord: float
) -> float:
    """Estimate how far the correction leaves its chord, or how far a row passes a limit unseen."""
    cells, bend = law.share.size, 0.0
    was = state.ports[cells]
    if was or corrected:
        bend = abs(corrected - state.slope[-1] * step) * chord
    for k in range(2):
        before, after = state.sensed[cells + k], now[cells + k]
        bow = abs(after - before - state.slope[cells + k] * step) * chord
        room = min(min(before, after) - law.low[k], law.high[k] - max(before, after))
        bend = max(bend, 2 * bow - max(room, 0.0) if was == corrected == 0 else 0.0)
    return bend


@inlined
def finish_modes(steps: Steps, at: int, change: Floats) -> None:
    """Complete (1) for the modes, in the first row of `Steps.by_mode`."""
    ending, kick, work = steps.by_mode[0], steps.by_mode[1], steps.by_mode[2]
    kick[:] = 0.0
    for port in range(change.size):
        gain, amount = steps.gain[port], change[port]
        for k in range(kick.size):
            kick[k] += amount * gain[k]
    _multiply(steps.phi[at], kick, work)
    for k in range(kick.size):
        ending[k] += work[k]


@inlined
def bend_within(steps: Steps, state: LoopState, at: int) -> float:
    """Bound how far any output leaves its chord in the step just finished, in volts."""
    kick, work = steps.by_mode[1], steps.by_mode[2]
    modes, rate = steps.pole.size, 1 / steps.size[at]
    _multiply(steps.inverse_pole, kick, work)
    for k in range(kick.size):
        work[k] = state.modes[k] + rate * work[k]  # the free decay, at the start
    bend, weight, real, imaginary = 0.0, steps.bend[at], work[:modes], work[modes:]
    for m in range(modes):
        bend += weight[m] * math.sqrt(real[m] * real[m] + imaginary[m] * imaginary[m])
    return bend


@routine
def modes_part_way(steps: Steps, entering: Floats, step: float, time: float, out: Floats) -> None:
    """Set `out` to the modes `time` seconds into the step that `finish_modes` completed."""
    modes, kick = steps.pole.size, steps.by_mode[1]
    for m in range(modes):
        change = expm1(steps.pole[m] * time)
        forced = complex(kick[m], kick[modes + m]) * change / (steps.pole[m] * step)
        value = complex(entering[m], entering[modes + m]) * (change + 1) + forced
        out[m], out[modes + m] = value.real, value.imag
