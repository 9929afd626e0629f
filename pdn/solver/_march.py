"""Kernels that carry mode states across edges, exactly.

A vector over the modes is one row of floats, real parts and then imaginary parts, which lets the
compiler use SIMD. The kernels allocate nothing, so they run without reference counting.
"""

import math
from typing import NamedTuple

from numba import njit

from pdn.arrays import Array, Complexes, Floats, Ints

kernel = njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "nsz"}, _nrt=False,
              error_model="numpy")  # fmt: skip
SLOTS = 127  # kinds of edge whose exponentials and references are remembered
_DEAD = -40.0  # a mode that has decayed by this exponent is gone


class Modal(NamedTuple):
    """A model and its ports, grouped by delay."""

    pole: Complexes  # (modes,)
    fastest_ring: float  # rad/s
    delay: Floats  # s, (groups,), increasing from zero
    gain: Floats  # (groups, waveforms, 2 modes)
    folded: Floats  # (waveforms, 2 modes): every group's gain, as it stands when the last begins
    timing: Floats  # (SLOTS + 1, 2): the length and ramp for which `carry` holds
    carry: Floats  # (SLOTS + 1, 2, 2 modes): what a step leaves of the state, and of its own kick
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


@kernel
def expm1(z: complex) -> complex:
    if z.real < _DEAD:
        return -1.0 + 0j
    if z.imag == 0:
        return complex(math.expm1(z.real), 0.0)
    grown, sine, cosine = math.expm1(z.real), math.sin(z.imag / 2), math.cos(z.imag / 2)
    return complex(grown - 2 * sine * sine * (grown + 1), 2 * sine * cosine * (grown + 1))


@kernel
def decay_over(pole: Complexes, time: float, out: Floats) -> None:
    for m in range(pole.size):
        left = expm1(pole[m] * time) + 1
        out[m], out[pole.size + m] = left.real, left.imag


@kernel
def multiply(a: Floats, b: Floats, out: Floats) -> None:
    modes = a.size // 2
    for m in range(modes):
        real = a[m] * b[m] - a[modes + m] * b[modes + m]
        out[modes + m] = a[m] * b[modes + m] + a[modes + m] * b[m]
        out[m] = real


@kernel
def copy(source: Array, out: Array) -> None:
    for k in range(out.size):
        out[k] = source[k]


@kernel
def add_change(out: Floats, gain: Floats, steps: Steps, row: int, scale: float) -> None:
    """Add each waveform's `gain` times its change at a step."""
    for w in range(len(gain)):
        change = scale * (steps.level[row + 1, w] - steps.level[row, w])
        if change != 0:
            for k in range(out.size):
                out[k] += change * gain[w, k]


@kernel
def advance(model: Modal, steps: Steps, row: int, state: Floats) -> None:
    """Carry `state` over one playing of a step."""
    modes, slot = model.pole.size, steps.kind[row] % SLOTS
    length, ramp = steps.length[row], steps.ramp[row]
    blur = 1e-8 * min(ramp, 1 / model.fastest_ring)
    if abs(model.timing[slot, 0] - length) > blur or abs(model.timing[slot, 1] - ramp) > blur:
        model.timing[slot, 0], model.timing[slot, 1] = length, ramp
        edge, rest = model.carry[SLOTS], model.scratch[0]
        if model.timing[SLOTS, 1] != ramp:  # the last slot holds what depends on the ramp alone
            model.timing[SLOTS, 1] = ramp
            decay_over(model.pole, ramp + model.delay[-1], edge[0])
            for m in range(modes):
                mean = expm1(model.pole[m] * ramp) / (model.pole[m] * ramp)
                edge[1, m], edge[1, modes + m] = mean.real, mean.imag
        decay_over(model.pole, max(length - ramp - model.delay[-1], 0.0), rest)
        multiply(edge[0], rest, model.carry[slot, 0])
        multiply(edge[1], rest, model.carry[slot, 1])
    kick, old, new = model.scratch[0], model.carry[slot, 0], model.carry[slot, 1]
    kick[:] = 0.0
    add_change(kick, model.folded, steps, row, 1.0)
    for m in range(modes):
        n = modes + m
        real = old[m] * state[m] - old[n] * state[n] + new[m] * kick[m] - new[n] * kick[n]
        state[n] = old[m] * state[n] + old[n] * state[m] + new[m] * kick[n] + new[n] * kick[m]
        state[m] = real


@kernel
def advance_cycles(model: Modal, steps: Steps, row: int, cycles: int, state: Floats) -> None:
    """Carry `state` over whole cycles of the train that starts at `row`, by geometric series."""
    modes, once = model.pole.size, model.scratch[1]
    copy(state, once)
    advance(model, steps, row, once)
    advance(model, steps, row + 1, once)
    period = steps.length[row] + steps.length[row + 1]
    for m in range(modes):
        turn = model.pole[m] * period
        change = complex(once[m] - state[m], once[modes + m] - state[modes + m])
        change *= expm1(turn * cycles) / expm1(turn)
        state[m] += change.real
        state[modes + m] += change.imag


@kernel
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


@kernel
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
