"""An edge as pieces, in each of which the load's slope `u'` is constant.

There each mode is a constant plus a free decay, so an output is a straight line plus a sum of
exponentials:

    z(t) = f(t) - g u' / p          f(t) = f(0) exp(p t)

A piece starts wherever one of the delayed ramps begins or ends. `_bisection.py` and `_trace.py`
both go through an edge in this way:

    start_edge
    for each piece: next_piece, enter_piece, their own work, leave_piece
"""

import math
from typing import NamedTuple

from pdn.base.arrays import Bools, Floats, Ints
from pdn.linalg.jit import inlined, routine
from pdn.transient._march import (
    EdgeArrays,
    MarchArrays,
    add_change,
    copy,
    decay_over,
    expm1,
    multiply,
)

FINEST = -80  # an interval of level `k` is 2^(FINEST + k) seconds long
LEVELS = 112
NO_PIECE = 1e-12  # of the ramp: a piece this short is rounding

# Rows of `Scan.by_mode`.
SIZE, STATE, END_STATE, SEEN_STATE, CYCLE_START, CYCLE_END = range(6)
_FORCING, _LAG, _DRIFT = range(6, 9)
BY_MODE_ROWS = 9
# Rows of `Scan.by_pattern`.
STATIC, SEEN_STATIC, INSTANT = range(3)
BY_PATTERN_ROWS = 3


class Scan(NamedTuple):
    """A model as a scan needs it, and its working space. Vectors over modes are split."""

    tolerance: float  # V
    negligible: float  # V, how much the modes and patterns that an instant leaves out may add
    ramp_gain: Floats  # (delays, waveforms, 2 rank): for 1 A/s, the line's slope, then its offset
    static: Floats  # (waveforms, rank)
    shape: Floats  # (2 modes, rank)
    inverse_pole: Floats  # (2 modes,)
    mode_weight: Floats  # (modes,): each mode's largest value at any output, for a state of one
    pattern_weight: Floats  # (rank,): each pattern's largest value at any output
    rank_used: Ints  # (1,): the most patterns that any instant has needed
    decay: Floats  # (LEVELS, 2 modes), over an interval of each level
    bow: Floats  # (LEVELS, modes), for a size of one; zero where `swing` is less
    swing: Floats  # (LEVELS, modes); zero where `bow` is less
    rings_on: Bools  # (LEVELS,): whether some mode outlasts the interval, with too many turns
    # The instants that bound the intervals still to do. Entry 0 is the earliest, and the top next.
    stack: Floats  # (LEVELS + 2, 2): time, and what was found there
    free: Floats  # (LEVELS + 2, 2 modes): f at each
    piece_length: Floats  # (pieces of an edge,): the length for which `piece_decay` holds
    piece_decay: Floats  # (pieces of an edge, 2 modes)
    line: Floats  # (2 rank,): the sum of `ramp_gain` over the ramps under way
    by_mode: Floats  # (BY_MODE_ROWS, 2 modes)
    by_pattern: Floats  # (BY_PATTERN_ROWS, rank)


@inlined
def level_of(length: float) -> int:
    """Return the least level whose interval is this long, give or take rounding."""
    if length <= 0:  # to which frexp gives the exponent of one second
        return 0
    exponent = math.frexp(length * (1 - 1e-9))[1]
    return min(max(exponent - FINEST, 0), LEVELS - 1)


@inlined
def start_edge(scan: Scan, edges: EdgeArrays, row: int, entering: Floats) -> None:
    """Set the rows `STATE` and `STATIC` for the start of an edge, with no ramp under way."""
    static = scan.by_pattern[STATIC]
    copy(entering, scan.by_mode[STATE])
    scan.by_mode[_FORCING] = 0.0
    scan.line[:] = 0.0
    static[:] = 0.0
    for w in range(len(scan.static)):
        for r in range(static.size):
            static[r] += scan.static[w, r] * edges.level[row, w]


@inlined
def next_piece(
    model: MarchArrays, scan: Scan, edges: EdgeArrays, row: int, piece: int, begun: int
) -> tuple[int, float]:
    """Begin or end the next ramp. Return how many have now begun, and when the piece ends."""
    delay, ramp, ended = model.delay, edges.ramp[row], piece - begun
    if begun < delay.size and delay[begun] < delay[ended] + ramp:
        k, rate = begun, 1 / ramp
        begun += 1
    else:
        k, rate = ended, -1 / ramp
        ended += 1
    forcing = scan.by_mode[_FORCING]  # g u'
    add_change(forcing, model.gain[k], edges, row, rate)
    add_change(scan.line, scan.ramp_gain[k], edges, row, rate)
    if begun == ended:  # exactly zero, whatever rounding left
        forcing[:] = 0.0
        scan.line[:] = 0.0
    until = edges.length[row]
    if ended < delay.size:
        until = min(until, delay[ended] + ramp)
    if begun < delay.size:
        until = min(until, delay[begun])
    return begun, until


@inlined
def enter_piece(model: MarchArrays, scan: Scan, piece: int, span: float) -> None:
    """Turn the row `STATE` into f(0), and set `free[1]` to f(span) and `END_STATE` to z(span)."""
    state, end_state, lag = scan.by_mode[STATE], scan.by_mode[END_STATE], scan.by_mode[_LAG]
    if scan.piece_length[piece] != span:
        scan.piece_length[piece] = span
        decay_over(model.pole, span, scan.piece_decay[piece])
    multiply(scan.by_mode[_FORCING], scan.inverse_pole, lag)  # g u' / p
    for i in range(state.size):
        state[i] += lag[i]
    multiply(state, scan.piece_decay[piece], scan.free[1])
    for i in range(state.size):
        end_state[i] = scan.free[1, i] - lag[i]


@inlined
def leave_piece(scan: Scan, span: float) -> None:
    """Move the rows `STATE` and `STATIC` to the end of the piece."""
    static = scan.by_pattern[STATIC]
    for r in range(static.size):
        static[r] += scan.line[r] * span
    copy(scan.by_mode[END_STATE], scan.by_mode[STATE])


@inlined
def patterns_at(scan: Scan, free: Floats, t: float, faint: float, x: Floats) -> None:
    """Set `x` to the patterns `t` seconds into the piece, less modes of `faint` volts in all."""
    static, rank, modes = scan.by_pattern[STATIC], x.size, free.size // 2
    for r in range(rank):
        x[r] = static[r] + scan.line[r] * t + scan.line[rank + r]
    for m in range(modes):
        real, imaginary = free[m], free[modes + m]
        if (abs(real) + abs(imaginary)) * scan.mode_weight[m] * modes > faint:
            for r in range(rank):
                x[r] += real * scan.shape[m, r] + imaginary * scan.shape[modes + m, r]


@inlined
def weigh_modes(scan: Scan) -> None:
    """Set the row `SIZE` to the most that each mode adds to any output, from stack entry 0 on."""
    free, size, modes = scan.free[0], scan.by_mode[SIZE], scan.mode_weight.size
    for m in range(modes):
        size[m] = scan.mode_weight[m] * math.sqrt(free[m] ** 2 + free[modes + m] ** 2)


@routine
def like_cycles(
    model: MarchArrays, scan: Scan, period: float, remaining: int, allowed: float
) -> tuple[int, float]:
    """Return how many more cycles of a train stay within `allowed` volts of one, and how near.

    That one took the state from the row `CYCLE_START` to `CYCLE_END`. A mode that changed by `d`
    is within `|d| min(n, 2 / |exp(p P) - 1|)` of where it started after each of the next `n`.
    """
    modes, begin, end = model.pole.size, scan.by_mode[CYCLE_START], scan.by_mode[CYCLE_END]
    drift, most_cycles = scan.by_mode[_DRIFT, :modes], scan.by_mode[_DRIFT, modes:]
    for m in range(modes):
        moved = complex(end[m] - begin[m], end[modes + m] - begin[modes + m])
        drift[m] = scan.mode_weight[m] * abs(moved)
        most_cycles[m] = 2 / abs(expm1(model.pole[m] * period))
    count, distance = 0, 0.0
    while count < remaining:
        further, needed = 2 * count + 1, 0.0
        for m in range(modes):
            needed += drift[m] * min(further, most_cycles[m])
        if needed > allowed:
            break
        count, distance = further, needed
    return min(count, remaining), distance
