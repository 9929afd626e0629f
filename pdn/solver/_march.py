"""Kernels that carry mode states across edges, exactly.

A vector over the modes is one row of floats, real parts and then imaginary parts, which lets the
compiler use SIMD.
"""

import math
from typing import NamedTuple

from pdn.arrays import Array, Complexes, Floats, Ints
from pdn.solver._compile import inlined, kernel, routine

SLOTS = 127  # kinds of edge whose exponentials and references are remembered
FORGOTTEN = 25.0  # time constants after which a mode has left no trace (1e-11)


class Modal(NamedTuple):
    """A model and its ports, grouped by delay."""

    pole: Complexes  # (modes,), slowest to decay first
    lasting: int  # how many modes, the first, can outlast a step; the others enter each at zero
    fastest_ring: float  # rad/s
    delay: Floats  # s, (groups,), increasing from zero
    gain: Floats  # (groups, waveforms, 2 modes)
    folded: Floats  # the groups' gains summed, as they stand when the last begins; as complex pairs
    timing: Floats  # (SLOTS + 1, 3): a step's length and ramp, and the modes that outlast it
    carry: (
        Complexes  # (SLOTS + 1, 2, modes): what that step leaves of the state, and of its own kick
    )
    scratch: Floats  # (4, 2 modes)


class Steps(NamedTuple):
    """The arrays of an `Edges`; `level` has the current before the first step in front."""

    offset: Floats
    length: Floats
    ramp: Floats
    level: Floats
    kind: Ints
    phase: Ints
    cycles: Ints


@routine
def expm1(z: complex) -> complex:
    if z.real < -FORGOTTEN:
        return -1.0 + 0j
    if z.imag == 0:
        return complex(math.expm1(z.real), 0.0)
    grown, sine, cosine = math.expm1(z.real), math.sin(z.imag / 2), math.cos(z.imag / 2)
    return complex(grown - 2 * sine * sine * (grown + 1), 2 * sine * cosine * (grown + 1))


@routine
def decay_over(pole: Complexes, time: float, out: Floats) -> None:
    for m in range(pole.size):
        left = expm1(pole[m] * time) + 1
        out[m], out[pole.size + m] = left.real, left.imag


@routine
def multiply(a: Floats, b: Floats, out: Floats) -> None:
    modes = a.size // 2
    for m in range(modes):
        real = a[m] * b[m] - a[modes + m] * b[modes + m]
        out[modes + m] = a[m] * b[modes + m] + a[modes + m] * b[m]
        out[m] = real


@routine
def copy(source: Array, out: Array) -> None:
    for k in range(out.size):
        out[k] = source[k]


@inlined
def add_change(out: Floats, gain: Floats, steps: Steps, row: int, scale: float) -> None:
    """Add each waveform's `gain` times its change at a step."""
    for w in range(len(gain)):
        change = scale * (steps.level[row + 1, w] - steps.level[row, w])
        if change != 0:
            for k in range(out.size):
                out[k] += change * gain[w, k]


@inlined
def advance(model: Modal, steps: Steps, row: int, state: Floats) -> None:
    """Carry `state` over one playing of a step."""
    modes, slot = model.pole.size, steps.kind[row] % SLOTS
    length, ramp = steps.length[row], steps.ramp[row]
    old, new = model.carry[slot, 0], model.carry[slot, 1]
    blur = 1e-8 * min(ramp, 1 / model.fastest_ring)
    if abs(model.timing[slot, 0] - length) > blur or abs(model.timing[slot, 1] - ramp) > blur:
        edge = model.carry[SLOTS]
        if model.timing[SLOTS, 1] != ramp:  # the last slot holds what depends on the ramp alone
            model.timing[SLOTS, 1] = ramp
            for m in range(model.lasting):
                edge[0, m] = expm1(model.pole[m] * (ramp + model.delay[-1])) + 1
                edge[1, m] = expm1(model.pole[m] * ramp) / (model.pole[m] * ramp)
        rest, alive = max(length - ramp - model.delay[-1], 0.0), 0
        while alive < model.lasting and model.pole[alive].real * rest >= -FORGOTTEN:
            left = expm1(model.pole[alive] * rest) + 1
            old[alive], new[alive] = edge[0, alive] * left, edge[1, alive] * left
            alive += 1
        model.timing[slot, 0], model.timing[slot, 1], model.timing[slot, 2] = length, ramp, alive
    alive, kick = int(model.timing[slot, 2]), model.scratch[0]
    kick[: 2 * alive] = 0.0
    add_change(kick[: 2 * alive], model.folded, steps, row, 1.0)
    for m in range(alive):
        value = old[m] * complex(state[m], state[modes + m])
        value += new[m] * complex(kick[2 * m], kick[2 * m + 1])
        state[m], state[modes + m] = value.real, value.imag
    for m in range(alive, model.lasting):
        state[m] = state[modes + m] = 0.0


@routine
def advance_cycles(model: Modal, steps: Steps, row: int, cycles: int, state: Floats) -> None:
    """Carry `state` over whole cycles of the train that starts at `row`, by geometric series."""
    modes, once = model.pole.size, model.scratch[1]
    copy(state, once)
    advance(model, steps, row, once)
    advance(model, steps, row + 1, once)
    period = steps.length[row] + steps.length[row + 1]
    for m in range(model.lasting):
        turn = model.pole[m] * period
        change = complex(once[m] - state[m], once[modes + m] - state[modes + m])
        change *= expm1(turn * cycles) / expm1(turn)
        state[m] += change.real
        state[modes + m] += change.imag


@inlined
def advance_item(model: Modal, steps: Steps, row: int, state: Floats) -> int:
    """Carry `state` over a step or a whole train, and return the next row."""
    if steps.cycles[row] > 1:
        advance_cycles(model, steps, row, steps.cycles[row], state)
        return row + 2
    advance(model, steps, row, state)
    return row + 1


@kernel
def march(
    model: Modal, steps: Steps, state: Floats, at: Floats, states: Floats, currents: Floats
) -> None:
    """Carry `state` over every step, noting the state and each group's currents at offsets `at`."""
    row = sample = 0
    rows = steps.length.size
    while row < rows:
        following = row + (2 if steps.cycles[row] > 1 else 1)
        while sample < at.size and (at[sample] <= steps.offset[following] or following == rows):
            copy(state, states[sample])
            time = at[sample] - steps.offset[row]
            _part_way(model, steps, row, time, states[sample], currents[sample])
            sample += 1
        row = advance_item(model, steps, row, state)


@routine
def _part_way(
    model: Modal, steps: Steps, row: int, time: float, state: Floats, currents: Floats
) -> None:
    if steps.cycles[row] > 1:
        period = steps.length[row] + steps.length[row + 1]
        cycles = min(int(time / period), steps.cycles[row] - 1)
        advance_cycles(model, steps, row, cycles, state)
        time -= cycles * period
        if time > steps.length[row]:
            advance(model, steps, row, state)
            time -= steps.length[row]
            row += 1
    modes, kick, ramp = model.pole.size, model.scratch[0], steps.ramp[row]
    decay_over(model.pole, max(time, 0.0), kick)
    multiply(state, kick, state)
    for group in range(model.delay.size):
        since = max(time - model.delay[group], 0.0)
        ramped = min(since, ramp)
        for w in range(currents.shape[1]):
            before = steps.level[row, w]
            currents[group, w] = before + (steps.level[row + 1, w] - before) * ramped / ramp
        kick[:] = 0.0
        add_change(kick, model.gain[group], steps, row, 1 / ramp)
        for m in range(modes):
            pole = model.pole[m]
            added = complex(kick[m], kick[modes + m]) * expm1(pole * ramped) / pole
            added *= expm1(pole * (since - ramped)) + 1
            state[m] += added.real
            state[modes + m] += added.imag
