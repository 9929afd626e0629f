"""Kernels that march a regulator's small model with its duty and current limits in force.

The model is linear, with the correction as its last input. Each time step solves for the correction
at its end, taking it as a straight line over the step.
"""

import math
from typing import NamedTuple

from pdn.arrays import Complexes, Floats, Ints
from pdn.solver._compile import kernel, routine
from pdn.solver._march import Steps, copy, expm1

DEMAND, HEADING = 0, 1  # the model's outputs
SIZES = 64  # step sizes, each twice the one before
KINDS, WAYS = 1021, 8  # steps are remembered by a hash of their shape, a few to each hash
VOLTS, LENGTH, RAMP, SOLVED, EXIT_VOLTS = range(5)  # columns of `Memory.facts`
CORNER_TIME, CORNER_VOLTS, LOWEST, HIGHEST = range(4)  # entries of `Trace.line`


class Loop(NamedTuple):
    pole: Complexes  # (modes,)
    gain: Complexes  # (waveforms + 1, modes)
    static: Floats  # (waveforms + 1, 2)
    shape: Complexes  # (2, modes)
    reach: Floats  # (modes,), the larger of a mode's two outputs
    low: Floats  # V, (2,): the limits on the outputs
    high: Floats
    residual: float  # V, how far from its limit the switch node may stray within a step
    tolerance: float  # V, how far the stored correction may stray from the solved one
    size: Floats  # s, (SIZES + 1,); the last is for a step that ends a segment
    decay: Complexes  # (SIZES + 1, modes)
    mean: Complexes  # (SIZES + 1, modes), of the decay over a step
    scratch: Complexes  # (2, modes)


class Memory(NamedTuple):
    """How earlier steps began and ended, so that their like need not be solved again."""

    facts: Floats  # (slots, 5)
    level: Floats  # (slots, 2, waveforms)
    state: Complexes  # (slots, 2, modes)
    corners: Ints  # (slots, 2): the first and the count
    oldest: Ints  # (KINDS,), the way to overwrite next


class Trace(NamedTuple):
    """The present state, and the correction so far."""

    state: Complexes  # (modes,)
    volts: Floats  # (1,), the correction now
    line: Floats  # the last stored corner, and the range of slopes from it that fit since
    corners: Floats  # (room, 2): offsets and volts
    stored: Ints  # (1,), how many corners there are; past the room, they are only counted


@kernel
def limit_steps(
    loop: Loop, memory: Memory, trace: Trace, steps: Steps, row: int, budget: int, events: Ints
) -> int:
    """Solve from `row` until about `budget` time steps are spent, and return the next row.

    `events` gets each row's first corner and count. A row that finds no room is left undone.
    """
    while row < steps.length.size and budget > 0:
        shape = 1e4 * math.log(steps.length[row])
        for w in range(steps.level.shape[1]):
            shape += (w + 3) * (math.e * steps.level[row, w] + math.pi * steps.level[row + 1, w])
        kind, way = int(shape) % KINDS, 0
        while way < WAYS and not _alike(loop, memory, trace, steps, row, kind * WAYS + way):
            way += 1
        slot = kind * WAYS + (way if way < WAYS else memory.oldest[kind])
        if way == WAYS:
            memory.oldest[kind] = (memory.oldest[kind] + 1) % WAYS
            budget -= _remember(loop, memory, trace, steps, row, slot)
        solved = int(memory.facts[slot, SOLVED])
        trace.volts[0] = memory.facts[slot, EXIT_VOLTS if solved else VOLTS]
        copy(memory.state[slot, solved], trace.state)
        if not solved:
            trace.stored[0] = memory.corners[slot, 0]
            break
        copy(memory.corners[slot], events[row])
        row += 1
    return row


@routine
def _remember(loop: Loop, memory: Memory, trace: Trace, steps: Steps, row: int, slot: int) -> int:
    """Solve a step into a slot; return the number of time steps tried."""
    facts, first = memory.facts[slot], trace.stored[0]
    facts[VOLTS], facts[LENGTH], facts[RAMP] = trace.volts[0], steps.length[row], steps.ramp[row]
    for end in range(2):
        copy(steps.level[row + end], memory.level[slot, end])
    copy(trace.state, memory.state[slot, 0])
    tried = _solve_step(loop, trace, steps, row)
    copy(trace.state, memory.state[slot, 1])
    memory.corners[slot, 0], memory.corners[slot, 1] = first, trace.stored[0] - first
    facts[SOLVED], facts[EXIT_VOLTS] = trace.stored[0] <= len(trace.corners), trace.volts[0]
    return tried


@routine
def _alike(loop: Loop, memory: Memory, trace: Trace, steps: Steps, row: int, slot: int) -> bool:
    facts, blur = memory.facts[slot], 1e-7 * steps.ramp[row]
    if abs(facts[LENGTH] - steps.length[row]) > blur or abs(facts[RAMP] - steps.ramp[row]) > blur:
        return False
    for w in range(steps.level.shape[1]):
        for end in range(2):
            if abs(memory.level[slot, end, w] - steps.level[row + end, w]) > 1e-7:
                return False
    apart = abs(facts[VOLTS] - trace.volts[0])
    for m in range(loop.pole.size):
        apart += loop.reach[m] * _size(trace.state[m] - memory.state[slot, 0, m])
    both_limited_or_neither = (facts[VOLTS] == 0) == (trace.volts[0] == 0)
    return bool(facts[SOLVED] and both_limited_or_neither and apart <= loop.residual)


@routine
def _solve_step(loop: Loop, trace: Trace, steps: Steps, row: int) -> int:
    """Solve a step's ramp and then its hold; return the number of time steps tried."""
    first, length, ramp = (
        trace.stored[0],
        steps.length[row],
        min(steps.ramp[row], steps.length[row]),
    )
    _store(trace, 0.0, trace.volts[0])
    tried = _solve_segment(loop, trace, steps, row, 0.0, ramp, 1 / ramp)
    if length > ramp:
        tried += _solve_segment(loop, trace, steps, row, ramp, length, 0.0)
    if trace.volts[0]:
        _store(trace, length, trace.volts[0])
    elif trace.stored[0] == first + 1:
        trace.stored[0] = first  # zero throughout
    return tried


@routine
def _solve_segment(
    loop: Loop, trace: Trace, steps: Steps, row: int, time: float, stop: float, rate: float
) -> int:
    """Solve from `time` to `stop`, while the load does `rate` of its change each second."""
    state, push, free = trace.state, loop.scratch[0], loop.scratch[1]
    modes, own = state.size, loop.gain[-1]
    demand = heading = demand_rate = heading_rate = 0.0  # the load's static parts at `time`
    push[:] = 0.0
    for w in range(steps.level.shape[1]):
        slope = rate * (steps.level[row + 1, w] - steps.level[row, w])
        level = steps.level[row + (rate == 0), w]
        demand, demand_rate = (
            demand + loop.static[w, 0] * level,
            demand_rate + loop.static[w, 0] * slope,
        )
        heading, heading_rate = (
            heading + loop.static[w, 1] * level,
            heading_rate + loop.static[w, 1] * slope,
        )
        for m in range(modes):
            push[m] += loop.gain[w, m] * slope
    volts, size, tried = trace.volts[0], SIZES - 1, 0
    was = _outputs(loop, state, demand, heading, volts)
    while time < stop:
        while size > 0 and loop.size[size - 1] >= stop - time:
            size -= 1
        at = size if loop.size[size] < stop - time else _fit_step(loop, stop - time)
        step, decay, mean = loop.size[at], loop.decay[at], loop.mean[at]
        # The outputs at the end are `ends` plus `per_volt` times the correction there.
        for m in range(modes):
            free[m] = decay[m] * state[m] + mean[m] * (push[m] * step - own[m] * volts)
        later = demand + demand_rate * step, heading + heading_rate * step
        ends = _outputs(loop, free, later[0], later[1], 0.0)
        per_volt = _per_volt(loop, mean)
        solved = _correction(loop, ends, per_volt)
        now = ends[0] + per_volt[0] * solved, ends[1] + per_volt[1] * solved
        bow = _bow(loop, state, push, (solved - volts) / step, step)
        middle = _correction(loop, ((was[0] + now[0]) / 2, (was[1] + now[1]) / 2), (0.0, 0.0))
        clear = not solved and not volts and bow <= min(_room(loop, was), _room(loop, now))
        stray = 0.0 if clear else bow + 2 * abs(middle - (volts + solved) / 2)
        tried += 1
        if not stray <= loop.residual and size > 0:
            size -= 1
            continue
        for m in range(modes):
            state[m] = free[m] + mean[m] * own[m] * solved
        reached = stop if at == SIZES else time + step
        _follow(trace, time, volts, reached, solved, loop.tolerance)
        (demand, heading), was, volts, time = later, now, solved, reached
        if 4 * stray <= loop.residual and size < SIZES - 1:
            size += 1
    trace.volts[0] = volts
    return tried


@routine
def _fit_step(loop: Loop, step: float) -> int:
    loop.size[SIZES] = step
    for m in range(loop.pole.size):
        change = expm1(loop.pole[m] * step)
        loop.decay[SIZES, m], loop.mean[SIZES, m] = change + 1, change / (loop.pole[m] * step)
    return SIZES


@routine
def _outputs(
    loop: Loop, state: Complexes, demand: float, heading: float, volts: float
) -> tuple[float, float]:
    for m in range(state.size):
        demand += (loop.shape[DEMAND, m] * state[m]).real
        heading += (loop.shape[HEADING, m] * state[m]).real
    return demand + loop.static[-1, DEMAND] * volts, heading + loop.static[-1, HEADING] * volts


@routine
def _per_volt(loop: Loop, mean: Complexes) -> tuple[float, float]:
    demand, heading = loop.static[-1, DEMAND], loop.static[-1, HEADING]
    for m in range(mean.size):
        moved = mean[m] * loop.gain[-1, m]
        demand += (loop.shape[DEMAND, m] * moved).real
        heading += (loop.shape[HEADING, m] * moved).real
    return demand, heading


@routine
def _correction(loop: Loop, outputs: tuple[float, float], per_volt: tuple[float, float]) -> float:
    """Return the least correction that keeps the current, and above all the duty, within limits."""
    volts = 0.0
    for k in (HEADING, DEMAND):
        # Over a long step the loop undoes the correction; the caller's checks then shorten it.
        moves = max(1 + per_volt[k], 1e-3)
        volts = min(
            max(volts, (loop.low[k] - outputs[k]) / moves), (loop.high[k] - outputs[k]) / moves
        )
    return volts


@routine
def _room(loop: Loop, outputs: tuple[float, float]) -> float:
    room = math.inf
    for k in (HEADING, DEMAND):
        room = min(room, outputs[k] - loop.low[k], loop.high[k] - outputs[k])
    return room


@routine
def _bow(loop: Loop, state: Complexes, push: Complexes, slope: float, step: float) -> float:
    """Bound how far the outputs leave the straight line between their ends."""
    bow = 0.0
    for m in range(state.size):
        pole = loop.pole[m]
        speed = math.sqrt(pole.real**2 + pole.imag**2)
        moving = _size(pole * state[m] + push[m] + loop.gain[-1, m] * slope)
        bow += loop.reach[m] * moving * min(speed * step**2 / 8, 2 / speed)
    return bow


@routine
def _follow(
    trace: Trace, before: float, was: float, time: float, volts: float, tolerance: float
) -> None:
    """Take in one solved step, storing a corner only when a straight line no longer fits.

    Stretches of zero are kept exactly, so that the rest of the load is left as it is.
    """
    line = trace.line
    slope = (volts - line[CORNER_VOLTS]) / (time - line[CORNER_TIME])
    leaves_zero = not was and volts != 0
    if before > line[CORNER_TIME] and (leaves_zero or not line[LOWEST] <= slope <= line[HIGHEST]):
        _store(trace, before, was)
    span = time - line[CORNER_TIME]
    line[LOWEST] = max(line[LOWEST], (volts - tolerance - line[CORNER_VOLTS]) / span)
    line[HIGHEST] = min(line[HIGHEST], (volts + tolerance - line[CORNER_VOLTS]) / span)
    if was and not volts:
        _store(trace, time, volts)


@routine
def _store(trace: Trace, time: float, volts: float) -> None:
    line, count = trace.line, trace.stored[0]
    line[CORNER_TIME], line[CORNER_VOLTS], line[LOWEST], line[HIGHEST] = (
        time,
        volts,
        -math.inf,
        math.inf,
    )
    if count < len(trace.corners):
        trace.corners[count, 0], trace.corners[count, 1] = time, volts
    trace.stored[0] = count + 1


@routine
def _size(value: complex) -> float:
    return abs(value.real) + abs(value.imag)
