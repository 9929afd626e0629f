"""Kernels that march a regulator's small model under saturation, by an exponential integrator.

The model is linear, with the correction `c` as its last input. Over a time step `h`, take `c` as a
straight line. With `phi(x) = (exp(x) - 1) / x`, each mode ends at

    z1 = exp(p h) z0 + phi(p h) (g u' h + g_c (c1 - c0))

so the sensed rows there are linear in `c1`, and the law gives `c1` in closed form. A step is halved
until the law holds within it to `Loop.residual`. The solved correction is thinned to few
breakpoints as it goes (the swinging door method), and an edge that starts as an earlier one did
reuses that one's answer.
"""

import math
from typing import NamedTuple

from pdn.base.arrays import Complexes, Floats, Ints
from pdn.linalg.jit import inlined, kernel, routine
from pdn.transient._limit import within_limit
from pdn.transient._march import EdgeArrays, copy, expm1

DEMAND, PREDICTED = 0, 1  # the model's outputs
SIZES = 64  # step sizes, each twice the one before
HASHES, WAYS = 1021, 8  # edges are cached by a hash of their shape, a few to each hash
VOLTS, LENGTH, RAMP, SOLVED, EXIT_VOLTS = range(5)  # columns of `EdgeCache.facts`
LAST_TIME, LAST_VOLTS, LOWEST, HIGHEST = range(4)  # entries of `Trace.line`
_SAME = 1e-7  # of the ramp, and in amperes: edges that differ by less differ only by rounding


class Loop(NamedTuple):
    """The small model, its limits, and its exponentials at each step size."""

    pole: Complexes  # (modes,)
    gain: Complexes  # (waveforms + 1, modes)
    static: Floats  # (waveforms + 1, 2)
    shape: Complexes  # (2, modes)
    mode_weight: Floats  # (modes,), the larger of a mode's two outputs
    low: Floats  # V, (2,): the limits on the outputs
    high: Floats
    residual: float  # V, how far from its limit the switch node may stray within a step
    tolerance: float  # V, how far the stored correction may stray from the solved one
    size: Floats  # s, (SIZES + 1,); the last is for a step that ends a segment
    decay: Complexes  # (SIZES + 1, modes)
    phi: Complexes  # (SIZES + 1, modes)
    scratch: Complexes  # (2, modes)


class EdgeCache(NamedTuple):
    """How earlier edges began and ended, so that their like need not be solved again."""

    facts: Floats  # (slots, 5)
    level: Floats  # (slots, 2, waveforms)
    state: Complexes  # (slots, 2, modes)
    breakpoints: Ints  # (slots, 2): the first and the count
    oldest: Ints  # (HASHES,), the way to overwrite next


class Trace(NamedTuple):
    """The present state, and the correction so far."""

    state: Complexes  # (modes,)
    correction: Floats  # V, (1,), now
    line: Floats  # the last stored breakpoint, and the range of slopes from it that fit since
    breakpoints: Floats  # (room, 2): offsets and volts
    stored: Ints  # (1,), how many breakpoints there are; past the room, they are only counted


@kernel
def solve_edges(
    loop: Loop,
    cache: EdgeCache,
    trace: Trace,
    edges: EdgeArrays,
    row: int,
    budget: int,
    events: Ints,
) -> int:
    """Solve from `row` until about `budget` time steps are spent, and return the next row.

    `events` gets each row's first breakpoint and count. A row that finds no room is left undone.
    """
    while row < edges.length.size and budget > 0:
        kind, way = _hash(edges, row), 0
        while way < WAYS and not _alike(loop, cache, trace, edges, row, kind * WAYS + way):
            way += 1
        slot = kind * WAYS + (way if way < WAYS else cache.oldest[kind])
        if way == WAYS:
            cache.oldest[kind] = (cache.oldest[kind] + 1) % WAYS
            budget -= _solve_into(loop, cache, trace, edges, row, slot)
        solved = int(cache.facts[slot, SOLVED])
        trace.correction[0] = cache.facts[slot, EXIT_VOLTS if solved else VOLTS]
        copy(cache.state[slot, solved], trace.state)
        if not solved:
            trace.stored[0] = cache.breakpoints[slot, 0]
            break
        copy(cache.breakpoints[slot], events[row])
        row += 1
    return row


@inlined
def _hash(edges: EdgeArrays, row: int) -> int:
    """Mix an edge's length and levels with unrelated weights. Rounding seldom changes the mix."""
    mix = 1e4 * math.log(edges.length[row])
    for w in range(edges.level.shape[1]):
        mix += (w + 3) * (math.e * edges.level[row, w] + math.pi * edges.level[row + 1, w])
    return int(mix) % HASHES


@routine
def _solve_into(
    loop: Loop, cache: EdgeCache, trace: Trace, edges: EdgeArrays, row: int, slot: int
) -> int:
    """Solve an edge into a slot; return the number of time steps tried."""
    facts, first = cache.facts[slot], trace.stored[0]
    facts[VOLTS], facts[LENGTH], facts[RAMP] = (
        trace.correction[0],
        edges.length[row],
        edges.ramp[row],
    )
    for end in range(2):
        copy(edges.level[row + end], cache.level[slot, end])
    copy(trace.state, cache.state[slot, 0])
    tried = _solve_edge(loop, trace, edges, row)
    copy(trace.state, cache.state[slot, 1])
    cache.breakpoints[slot, 0], cache.breakpoints[slot, 1] = first, trace.stored[0] - first
    facts[SOLVED], facts[EXIT_VOLTS] = (
        trace.stored[0] <= len(trace.breakpoints),
        trace.correction[0],
    )
    return tried


@routine
def _alike(
    loop: Loop, cache: EdgeCache, trace: Trace, edges: EdgeArrays, row: int, slot: int
) -> bool:
    facts, same = cache.facts[slot], _SAME * edges.ramp[row]
    if abs(facts[LENGTH] - edges.length[row]) > same or abs(facts[RAMP] - edges.ramp[row]) > same:
        return False
    for w in range(edges.level.shape[1]):
        for end in range(2):
            if abs(cache.level[slot, end, w] - edges.level[row + end, w]) > _SAME:
                return False
    apart = abs(facts[VOLTS] - trace.correction[0])
    for m in range(loop.pole.size):
        apart += loop.mode_weight[m] * _magnitude(trace.state[m] - cache.state[slot, 0, m])
    both_limited_or_neither = (facts[VOLTS] == 0) == (trace.correction[0] == 0)
    return bool(facts[SOLVED] and both_limited_or_neither and apart <= loop.residual)


@routine
def _solve_edge(loop: Loop, trace: Trace, edges: EdgeArrays, row: int) -> int:
    """Solve an edge's ramp and then its hold; return the number of time steps tried."""
    first, length = trace.stored[0], edges.length[row]
    ramp = min(edges.ramp[row], length)
    _store(trace, 0.0, trace.correction[0])
    tried = _solve_segment(loop, trace, edges, row, 0.0, ramp, 1 / ramp)
    if length > ramp:
        tried += _solve_segment(loop, trace, edges, row, ramp, length, 0.0)
    if trace.correction[0]:
        _store(trace, length, trace.correction[0])
    elif trace.stored[0] == first + 1:
        trace.stored[0] = first  # zero throughout
    return tried


@routine
def _solve_segment(
    loop: Loop, trace: Trace, edges: EdgeArrays, row: int, time: float, stop: float, rate: float
) -> int:
    """Solve from `time` to `stop`, while the load does `rate` of its change each second."""
    state, forcing, free = trace.state, loop.scratch[0], loop.scratch[1]
    modes, own_gain = state.size, loop.gain[-1]
    demand = predicted = demand_rate = predicted_rate = 0.0  # the load's static parts at `time`
    forcing[:] = 0.0
    for w in range(edges.level.shape[1]):
        slope = rate * (edges.level[row + 1, w] - edges.level[row, w])
        level = edges.level[row, w] if rate else edges.level[row + 1, w]
        demand += loop.static[w, DEMAND] * level
        demand_rate += loop.static[w, DEMAND] * slope
        predicted += loop.static[w, PREDICTED] * level
        predicted_rate += loop.static[w, PREDICTED] * slope
        for m in range(modes):
            forcing[m] += loop.gain[w, m] * slope
    volts, size, tried = trace.correction[0], SIZES - 1, 0
    was = _outputs(loop, state, demand, predicted, volts)
    while time < stop:
        while size > 0 and loop.size[size - 1] >= stop - time:
            size -= 1
        at = size if loop.size[size] < stop - time else _fit_step(loop, stop - time)
        step, decay, phi = loop.size[at], loop.decay[at], loop.phi[at]
        # The outputs at the end are `ends` plus `per_volt` times the correction there.
        for m in range(modes):
            free[m] = decay[m] * state[m] + phi[m] * (forcing[m] * step - own_gain[m] * volts)
        later = demand + demand_rate * step, predicted + predicted_rate * step
        ends = _outputs(loop, free, later[0], later[1], 0.0)
        per_volt = _per_volt(loop, phi)
        solved = _correction(loop, ends, per_volt)
        now = ends[0] + per_volt[0] * solved, ends[1] + per_volt[1] * solved
        bow = _bow(loop, state, forcing, (solved - volts) / step, step)
        middle = _correction(loop, ((was[0] + now[0]) / 2, (was[1] + now[1]) / 2), (0.0, 0.0))
        clear = not solved and not volts and bow <= min(_margin(loop, was), _margin(loop, now))
        off_law = 0.0 if clear else bow + 2 * abs(middle - (volts + solved) / 2)
        tried += 1
        if not off_law <= loop.residual and size > 0:
            size -= 1
            continue
        for m in range(modes):
            state[m] = free[m] + phi[m] * own_gain[m] * solved
        reached = stop if at == SIZES else time + step
        _thin(trace, time, volts, reached, solved, loop.tolerance)
        demand, predicted = later
        was, volts, time = now, solved, reached
        # The error goes as the square of the step.
        if 4 * off_law <= loop.residual and size < SIZES - 1:
            size += 1
    trace.correction[0] = volts
    return tried


@routine
def _fit_step(loop: Loop, step: float) -> int:
    """Fill the spare size with a step that just ends a segment, and return its place."""
    loop.size[SIZES] = step
    for m in range(loop.pole.size):
        change = expm1(loop.pole[m] * step)
        loop.decay[SIZES, m], loop.phi[SIZES, m] = change + 1, change / (loop.pole[m] * step)
    return SIZES


@routine
def _outputs(
    loop: Loop, state: Complexes, demand: float, predicted: float, volts: float
) -> tuple[float, float]:
    for m in range(state.size):
        demand += (loop.shape[DEMAND, m] * state[m]).real
        predicted += (loop.shape[PREDICTED, m] * state[m]).real
    return demand + loop.static[-1, DEMAND] * volts, predicted + loop.static[-1, PREDICTED] * volts


@routine
def _per_volt(loop: Loop, phi: Complexes) -> tuple[float, float]:
    """Return how the sensed rows at the end of a time step move with the correction there."""
    demand, predicted = loop.static[-1, DEMAND], loop.static[-1, PREDICTED]
    for m in range(phi.size):
        moved = phi[m] * loop.gain[-1, m]
        demand += (loop.shape[DEMAND, m] * moved).real
        predicted += (loop.shape[PREDICTED, m] * moved).real
    return demand, predicted


@routine
def _correction(loop: Loop, outputs: tuple[float, float], per_volt: tuple[float, float]) -> float:
    """Return the least correction that keeps the current, and above all the duty, within limits."""
    volts = 0.0
    for k in (PREDICTED, DEMAND):
        volts = within_limit(volts, outputs[k], per_volt[k], loop.low[k], loop.high[k])
    return volts


@routine
def _margin(loop: Loop, outputs: tuple[float, float]) -> float:
    room = math.inf
    for k in (PREDICTED, DEMAND):
        room = min(room, outputs[k] - loop.low[k], loop.high[k] - outputs[k])
    return room


@routine
def _bow(loop: Loop, state: Complexes, forcing: Complexes, slope: float, step: float) -> float:
    """Bound how far the outputs leave the straight line between their ends."""
    bow = 0.0
    for m in range(state.size):
        pole = loop.pole[m]
        speed = math.sqrt(pole.real**2 + pole.imag**2)
        moving = _magnitude(pole * state[m] + forcing[m] + loop.gain[-1, m] * slope)
        bow += loop.mode_weight[m] * moving * min(speed * step**2 / 8, 2 / speed)
    return bow


@routine
def _thin(
    trace: Trace, before: float, was: float, time: float, volts: float, tolerance: float
) -> None:
    """Take in one solved step, storing a breakpoint only when a straight line no longer fits.

    Stretches of zero are kept exactly, so that the rest of the load is left as it is.
    """
    line = trace.line
    slope = (volts - line[LAST_VOLTS]) / (time - line[LAST_TIME])
    leaves_zero = not was and volts != 0
    if before > line[LAST_TIME] and (leaves_zero or not line[LOWEST] <= slope <= line[HIGHEST]):
        _store(trace, before, was)
    span = time - line[LAST_TIME]
    line[LOWEST] = max(line[LOWEST], (volts - tolerance - line[LAST_VOLTS]) / span)
    line[HIGHEST] = min(line[HIGHEST], (volts + tolerance - line[LAST_VOLTS]) / span)
    if was and not volts:
        _store(trace, time, volts)


@routine
def _store(trace: Trace, time: float, volts: float) -> None:
    line, count = trace.line, trace.stored[0]
    line[LAST_TIME], line[LAST_VOLTS] = time, volts
    line[LOWEST], line[HIGHEST] = -math.inf, math.inf
    if count < len(trace.breakpoints):
        trace.breakpoints[count, 0], trace.breakpoints[count, 1] = time, volts
    trace.stored[0] = count + 1


@routine
def _magnitude(value: complex) -> float:
    """Bound `abs(value)`, without a square root."""
    return abs(value.real) + abs(value.imag)
