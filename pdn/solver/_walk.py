"""Kernels that follow one edge through time, finely only where it nears the envelope."""

import math
from typing import NamedTuple

from pdn.arrays import Bools, Floats, Ints
from pdn.solver._compile import inlined, routine
from pdn.solver._extremes import RANK_STEP, Extremes, slack_at
from pdn.solver._march import (
    Modal,
    Steps,
    add_change,
    advance,
    advance_cycles,
    copy,
    decay_over,
    expm1,
    multiply,
)

FINEST = -80  # steps are powers of two seconds, from this exponent
LEVELS = 112


class Walk(NamedTuple):
    tolerance: float  # V
    ramping: Floats  # (delay groups, waveforms, 2 rank): V/s, then the modes' V, for one A/s
    static: Floats  # (waveforms, rank)
    shape: Floats  # (2 modes, rank)
    inverse_pole: Floats  # (2 modes,)
    reach: Floats  # (modes,): each mode's largest voltage at any node, for a state of one
    rank: Ints  # (1,): the most patterns that any instant has used
    pattern_reach: Floats  # (rank,): each pattern's largest value
    left_out: float  # V, how much the patterns not in use may add
    decay: Floats  # (LEVELS, 2 modes), over each step
    bow: Floats  # (LEVELS, modes): how far a mode of size one bends from a chord, at its middle
    stray: Floats  # (LEVELS, modes): the same anywhere along it, for modes too fast for a parabola
    rings_on: Bools  # (LEVELS,): whether some mode outlasts the step, and turns too often to follow
    free: Floats  # (LEVELS + 2, 2 modes): a stack of instants, as the decaying part of the state
    mark: Floats  # (LEVELS + 2, 2): their times and slacks
    span: Floats  # (pieces of an edge,): the length for which `span_decay` holds
    span_decay: Floats  # (pieces of an edge, 2 modes)
    modal: Floats  # (9, 2 modes), scratch
    spatial: Floats  # (3, rank), scratch
    slope: Floats  # (2 rank,): the sum of `ramping` over the ramps under way


@routine
def _slack(
    walk: Walk, seen: Extremes, phase: int, free: Floats, t: float, time: float, enough: float
) -> float:
    """Return the slack at `t` seconds into a piece of an edge, with modes `free`."""
    base, point = walk.spatial[0], walk.spatial[2]
    for r in range(point.size):
        point[r] = base[r] + walk.slope[r] * t + walk.slope[point.size + r]
    modes = free.size // 2
    for m in range(modes):
        real, imaginary = free[m], free[modes + m]
        if (abs(real) + abs(imaginary)) * walk.reach[m] * modes > 0.1 * walk.left_out:
            for r in range(point.size):
                point[r] += real * walk.shape[m, r] + imaginary * walk.shape[modes + m, r]
    # The basis must cover any load within the limits, but the one in hand needs little of it.
    used, tail = point.size, 0.0
    while used > RANK_STEP:
        for r in range(used - RANK_STEP, used):
            tail += walk.pattern_reach[r] * abs(point[r])
        if tail > 0.9 * walk.left_out:
            break
        used -= RANK_STEP
    point[used:] = 0.0
    walk.rank[0] = max(walk.rank[0], used)
    return slack_at(seen, phase, point[: walk.rank[0]], time, walk.tolerance / 8, enough)


@inlined
def _level(gap: float) -> int:
    return min(max(math.frexp(gap * (1 - 1e-9))[1] - FINEST, 0), LEVELS - 1)


@inlined
def _moves(walk: Walk, free: Floats, ending: Floats, span: float) -> tuple[float, float]:
    """Bound how far a piece ends from the instant last looked at, and how far it bends."""
    modes, level, moved, bend = walk.reach.size, _level(span), 0.0, 0.0
    state, static, base = walk.modal[8], walk.spatial[1], walk.spatial[0]
    for m in range(modes):
        real, imaginary = ending[m] - state[m], ending[modes + m] - state[modes + m]
        moved += walk.reach[m] * math.sqrt(real * real + imaginary * imaginary)
        size = walk.reach[m] * math.sqrt(free[m] ** 2 + free[modes + m] ** 2)
        bend += size * (walk.bow[level, m] + walk.stray[level, m])
    for r in range(base.size):
        moved += walk.pattern_reach[r] * abs(base[r] + walk.slope[r] * span - static[r])
    return moved, bend


@routine
def _bisect(
    model: Modal, walk: Walk, seen: Extremes, phase: int, origin: float, least: float
) -> float:
    """Cover the time between stack entries 0 and 1, and lower `least` to the slack found.

    Slack is concave along a chord, so it is at least the line between its ends, less the furthest
    that the modes can bend away from the chord.
    """
    modes, free, mark = model.pole.size, walk.free, walk.mark
    size, allowed = walk.modal[0], walk.tolerance * 0.6
    for end in range(int(mark[0, 1] > -math.inf), 2):  # the piece before may have settled the first
        t = mark[end, 0]
        mark[end, 1] = _slack(walk, seen, phase, free[end], t, origin + t, least)
    top, moved = 1, True
    while top:
        if moved:
            for m in range(modes):
                size[m] = walk.reach[m] * math.sqrt(free[0, m] ** 2 + free[0, modes + m] ** 2)
        gap = mark[top, 0] - mark[0, 0]
        level = _level(gap)
        bow = stray = 0.0
        for m in range(modes):
            bow += size[m] * walk.bow[level, m]
            stray += size[m] * walk.stray[level, m]
        near, rise = min(mark[0, 1], mark[top, 1]), abs(mark[0, 1] - mark[top, 1])
        slack = near - stray - ((4 * bow - rise) ** 2 / (16 * bow) if rise < 4 * bow else 0.0)
        needed = max(min(least, near / 2 - allowed), -allowed)
        if slack < needed and walk.rings_on[level]:
            crest = _by_amplitude(walk, seen, phase, size[:modes], top)
            if crest >= max(needed - allowed, -allowed):
                slack = needed = crest
        half = math.ldexp(1.0, level - 1 + FINEST)
        unresolved = level == 0 or top > LEVELS or mark[0, 0] + half == mark[0, 0]
        moved = slack >= needed or unresolved
        if moved:
            least = min(least, slack)
            copy(free[top], free[0])
            copy(mark[top], mark[0])
            top -= 1
        else:
            top += 1
            multiply(free[0], walk.decay[level - 1], free[top])
            t = mark[top, 0] = mark[0, 0] + half
            mark[top, 1] = _slack(walk, seen, phase, free[top], t, origin + t, least)
    return least


@routine
def _by_amplitude(walk: Walk, seen: Extremes, phase: int, size: Floats, top: int) -> float:
    """Bound the slack with every mode at its crest, which is all that ends a lossless ring."""
    slack = math.inf
    for end in (0, top):
        slack = min(slack, _slack(walk, seen, phase, size[:0], walk.mark[end, 0], -1.0, math.inf))
    for m in range(size.size):
        slack -= size[m]
    return slack


@routine
def walk_step(
    model: Modal,
    walk: Walk,
    seen: Extremes,
    steps: Steps,
    row: int,
    entering: Floats,
    origin: float,
    window: tuple[float, float],
) -> float:
    """Widen the envelope over a step that starts at time `origin`, and return its least slack.

    Only the part inside `window`, in seconds from `origin`, counts.
    """
    state, push, steady, ending = walk.modal[1], walk.modal[2], walk.modal[3], walk.modal[7]
    static = walk.spatial[0]
    copy(entering, state)
    push[:] = 0.0
    walk.slope[:] = 0.0
    static[:] = 0.0
    for w in range(len(walk.static)):
        for r in range(static.size):
            static[r] += walk.static[w, r] * steps.level[row, w]
    groups, ramp, length = model.delay.size, steps.ramp[row], steps.length[row]
    begun = ended = 0
    now, least = 0.0, math.inf
    looked = known = -math.inf  # the slack at the instant last looked at, and at least that now
    for piece in range(2 * groups):  # each piece starts where some group starts or ends its ramp
        starts = begun < groups and model.delay[begun] < model.delay[ended] + ramp
        group, scale = (begun, 1 / ramp) if starts else (ended, -1 / ramp)
        add_change(push, model.gain[group], steps, row, scale)
        add_change(walk.slope, walk.ramping[group], steps, row, scale)
        begun, ended = (begun + 1, ended) if starts else (begun, ended + 1)
        if begun == ended:
            push[:] = 0.0
            walk.slope[:] = 0.0
        until = length if ended == groups else min(length, model.delay[ended] + ramp)
        until = min(until, model.delay[begun]) if begun < groups else until
        span = until - now
        if span <= 1e-12 * ramp:
            continue
        if walk.span[piece] != span:
            walk.span[piece] = span
            decay_over(model.pole, span, walk.span_decay[piece])
        multiply(push, walk.inverse_pole, steady)  # less the state that this slope would hold
        for k in range(state.size):
            state[k] += steady[k]
        multiply(state, walk.span_decay[piece], walk.free[1])
        for k in range(state.size):
            ending[k] = walk.free[1, k] - steady[k]
        first, last = max(window[0] - now, 0.0), min(window[1] - now, span)
        moved, bend = _moves(walk, state, ending, span) if known > 0 else (math.inf, 0.0)
        slack = min(known, looked - moved) - bend
        if slack > max(min(least, looked / 2), 0.0):  # many short pieces need no look of their own
            least, known = min(least, slack), looked - moved
        elif first <= last:
            copy(state, walk.free[0])
            walk.mark[0, 0], walk.mark[0, 1], walk.mark[1, 0] = first, known, last
            for end in range(2):
                if 0 < walk.mark[end, 0] < span or first == last:
                    decay_over(model.pole, walk.mark[end, 0], walk.free[end])
                    multiply(state, walk.free[end], walk.free[end])
            least = _bisect(model, walk, seen, steps.phase[row], origin + now, least)
            looked = known = walk.mark[0, 1] if last == span else -math.inf
        else:
            looked = known = -math.inf
        for r in range(static.size):
            static[r] += walk.slope[r] * span
        copy(ending, state)
        if known == looked:
            copy(state, walk.modal[8])
            copy(static, walk.spatial[1])
        now = until
    return least


@routine
def walk_train(
    model: Modal,
    walk: Walk,
    seen: Extremes,
    steps: Steps,
    row: int,
    entering: Floats,
    origin: float,
    window: tuple[float, float],
) -> float:
    """As `walk_step`, for a train. Cycles too like a walked one to use its slack are skipped."""
    modes, period = model.pole.size, steps.length[row] + steps.length[row + 1]
    begin, state, drift = walk.modal[4], walk.modal[5], walk.modal[6]
    first = int(max(window[0] / period, 0.0))
    last = int(min(window[1] / period, steps.cycles[row] - 1.0))
    least = math.inf
    # A first pass at doubling strides lifts the envelope, so that a slow rise is not crept up.
    for thorough in (False, True):
        cycle = first
        while cycle <= last:
            copy(entering, begin)
            advance_cycles(model, steps, row, cycle, begin)
            copy(begin, state)
            slack, start = math.inf, cycle * period
            for half in range(row, row + 2):
                part = window[0] - start, window[1] - start
                slack = min(
                    slack, walk_step(model, walk, seen, steps, half, state, origin + start, part)
                )
                advance(model, steps, half, state)
                start += steps.length[half]
            if not thorough:
                cycle = min(2 * cycle - first + 1, last) if cycle < last else last + 1
                continue
            for m in range(modes):
                moved = complex(state[m] - begin[m], state[modes + m] - begin[modes + m])
                drift[m] = walk.reach[m] * abs(moved)
                drift[modes + m] = 2 / abs(expm1(model.pole[m] * period))
            skip, spent = 0, 0.0
            while cycle * period >= window[0] and cycle + skip < last:
                need = 0.0
                for m in range(modes):
                    need += drift[m] * min(2 * skip + 1, drift[modes + m])
                if need > (slack + walk.tolerance * 0.8):
                    break
                skip, spent = 2 * skip + 1, need
            least = min(least, slack - spent)
            cycle += skip + 1
    return least
