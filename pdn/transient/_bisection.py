"""Branch and bound over time: scans one edge, finely only where it nears the envelope.

In each piece of an edge (`_pieces.py`), an output is a straight line plus free decays `f exp(p t)`.
Over an interval `h` long, a mode of size `a = weight |f(0)|` leaves its chord by no more than

    4 x (1 - x) a |p h|^2 / 8       at the share x of the interval: its `bow`,
    2 a, or a if p is real          anywhere: its `swing`, which is less for a fast mode.

Slack (see `_slack.py`) is a minimum of linear functions, so along a chord it is at least the line
between its ends. With `rise` the difference of the ends' slacks, the least over `x` is

    slack >= min(ends) - sum swing - max(4 sum bow - rise, 0)^2 / (16 sum bow)              (1)

An interval is halved until (1) shows that it cannot pass the envelope by more than is allowed.
"""

import math

from pdn.base.arrays import Floats
from pdn.linalg.jit import inlined, routine
from pdn.transient._march import (
    EdgeArrays,
    MarchArrays,
    advance,
    advance_cycles,
    copy,
    decay_over,
    multiply,
)
from pdn.transient._pieces import (
    CYCLE_END,
    CYCLE_START,
    END_STATE,
    FINEST,
    INSTANT,
    LEVELS,
    NO_PIECE,
    SEEN_STATE,
    SEEN_STATIC,
    SIZE,
    STATE,
    STATIC,
    Scan,
    enter_piece,
    leave_piece,
    level_of,
    like_cycles,
    next_piece,
    patterns_at,
    start_edge,
    weigh_modes,
)
from pdn.transient._slack import HYPOTHETICAL, RANK_STEP, EnvelopeTree, slack_at

TIME_ROUNDING = 16 * 2.0**-52  # of a time: how far two ways of adding it up may differ
_JUMP = 1e-15  # s: far longer than the mode that stands for a jump, and far shorter than real ones

# How far outside the envelope each may be, as shares of the tolerance. Each bound starts from the
# slack that the one before proved, negative or not, so the shares do not add up.
_INSTANT_EXCESS, _INTERVAL_EXCESS, _CYCLE_EXCESS = 0.125, 0.6, 0.8
_FAINT_MODES, _FAINT_PATTERNS = 0.1, 0.9  # shares of `Scan.negligible`
_TIME, _SLACK = range(2)  # columns of `Scan.stack`


@routine
def instant_slack(
    scan: Scan, tree: EnvelopeTree, phase: int, free: Floats, t: float, time: float, enough: float
) -> float:
    """Return the slack at `t` seconds into a piece, where the decaying part is `free`."""
    x = scan.by_pattern[INSTANT]
    patterns_at(scan, free, t, _FAINT_MODES * scan.negligible, x)

    # The basis must cover any load within the limits, but the one in hand needs little of it.
    used, left_out = x.size, 0.0
    while used > RANK_STEP:
        for r in range(used - RANK_STEP, used):
            left_out += scan.pattern_weight[r] * abs(x[r])
        if left_out > _FAINT_PATTERNS * scan.negligible:
            break
        used -= RANK_STEP
    x[used:] = 0.0
    scan.rank_used[0] = max(scan.rank_used[0], used)
    excess = _INSTANT_EXCESS * scan.tolerance
    return slack_at(tree, phase, x[: scan.rank_used[0]], time, excess, enough)


@inlined
def _piece_bounds(scan: Scan, free: Floats, length: float) -> tuple[float, float]:
    """Bound how far a piece ends from the last instant evaluated, and how far it bends."""
    modes, level = scan.mode_weight.size, level_of(length)
    end_state, seen_state = scan.by_mode[END_STATE], scan.by_mode[SEEN_STATE]
    static, seen_static = scan.by_pattern[STATIC], scan.by_pattern[SEEN_STATIC]
    moved = bend = 0.0
    for m in range(modes):
        real = end_state[m] - seen_state[m]
        imaginary = end_state[modes + m] - seen_state[modes + m]
        moved += scan.mode_weight[m] * math.sqrt(real * real + imaginary * imaginary)
        size = scan.mode_weight[m] * math.sqrt(free[m] ** 2 + free[modes + m] ** 2)
        bend += size * (scan.bow[level, m] + scan.swing[level, m])
    for r in range(static.size):
        moved += scan.pattern_weight[r] * abs(static[r] + scan.line[r] * length - seen_static[r])
    return moved, bend


@inlined
def _overlap(start: float, stop: float, span: float, begins: float) -> tuple[float, float]:
    """Return the part of a piece, from 0 to `span`, in a window; `first > last` if there is none.

    The piece `begins` at that time of the load. The voltage across an inductive path jumps there.
    So a window that only touches the piece, give or take rounding, has no part of it, and a window
    that opens with the piece has nothing from before the jump.
    """
    rounding = min(TIME_ROUNDING * (begins + span), 1e-3 * span)
    if stop - start <= 2 * (rounding + _JUMP):  # the window is one instant
        return max(start, 0.0), min(stop, span)
    if stop <= rounding or start >= span - rounding:
        return span, 0.0
    first = max(start, 0.0)
    if abs(start) <= rounding and begins > 0:
        first = min(_JUMP, 1e-3 * span)
    return first, span if stop >= span - rounding else stop


@routine
def _bisect(scan: Scan, tree: EnvelopeTree, phase: int, origin: float, least: float) -> float:
    """Cover the time between stack entries 0 and 1, and lower `least` to the slack found."""
    modes, free, stack = scan.mode_weight.size, scan.free, scan.stack
    size, allowed = scan.by_mode[SIZE], _INTERVAL_EXCESS * scan.tolerance
    start_is_known = stack[0, _SLACK] > -math.inf  # from the piece before
    for end in range(int(start_is_known), 2):
        t = stack[end, _TIME]
        stack[end, _SLACK] = instant_slack(scan, tree, phase, free[end], t, origin + t, least)

    top, accepted = 1, True
    while top:
        if accepted:
            weigh_modes(scan)
        level = level_of(stack[top, _TIME] - stack[0, _TIME])
        bow = swing = 0.0
        for m in range(modes):
            bow += size[m] * scan.bow[level, m]
            swing += size[m] * scan.swing[level, m]
        nearer = min(stack[0, _SLACK], stack[top, _SLACK])
        rise = abs(stack[0, _SLACK] - stack[top, _SLACK])
        slack = nearer - swing  # inequality (1)
        if rise < 4 * bow:
            slack -= (4 * bow - rise) ** 2 / (16 * bow)

        # Proving half of the slack that there is makes this edge a useful reference for others.
        needed = max(min(least, nearer / 2 - allowed), -allowed)
        if slack < needed and scan.rings_on[level]:
            by_amplitude = _slack_by_amplitude(scan, tree, phase, size[:modes], top)
            if by_amplitude >= max(needed - allowed, -allowed):
                slack = needed = by_amplitude
        half = math.ldexp(1.0, level - 1 + FINEST)
        indivisible = level == 0 or top > LEVELS or stack[0, _TIME] + half == stack[0, _TIME]
        accepted = slack >= needed or indivisible
        if accepted:
            least = min(least, slack)
            copy(free[top], free[0])
            copy(stack[top], stack[0])
            top -= 1
        else:
            top += 1
            multiply(free[0], scan.decay[level - 1], free[top])
            t = stack[top, _TIME] = stack[0, _TIME] + half
            stack[top, _SLACK] = instant_slack(scan, tree, phase, free[top], t, origin + t, least)
    return least


@routine
def _slack_by_amplitude(
    scan: Scan, tree: EnvelopeTree, phase: int, size: Floats, top: int
) -> float:
    """Bound the slack with every mode at its peak, which is all that ends a lossless ring."""
    slack, no_modes = math.inf, size[:0]
    for end in (0, top):
        t = scan.stack[end, _TIME]
        slack = min(slack, instant_slack(scan, tree, phase, no_modes, t, HYPOTHETICAL, math.inf))
    for m in range(size.size):
        slack -= size[m]
    return slack


@routine
def scan_edge(
    model: MarchArrays,
    scan: Scan,
    tree: EnvelopeTree,
    edges: EdgeArrays,
    row: int,
    entering: Floats,
    origin: float,
    window: tuple[float, float],
) -> float:
    """Widen the envelope over an edge that starts at time `origin`, and bound its least slack.

    Only the part inside `window`, in seconds from `origin`, counts.
    """
    start_edge(scan, edges, row, entering)
    state = scan.by_mode[STATE]
    begun, now, least = 0, 0.0, math.inf
    seen_slack = slack_now = -math.inf  # at the last instant evaluated, and a bound on it `now`
    for piece in range(2 * model.delay.size):
        begun, until = next_piece(model, scan, edges, row, piece, begun)
        span = until - now
        if span <= NO_PIECE * edges.ramp[row]:
            continue
        enter_piece(model, scan, piece, span)

        first, last = _overlap(window[0] - now, window[1] - now, span, origin + now)
        moved, bend = _piece_bounds(scan, state, span) if slack_now > 0 else (math.inf, 0.0)
        slack = min(slack_now, seen_slack - moved) - bend
        if slack > max(min(least, seen_slack / 2), 0.0):  # many short pieces need no evaluation
            least, slack_now = min(least, slack), seen_slack - moved
        elif first <= last:
            copy(state, scan.free[0])
            scan.stack[0, _TIME], scan.stack[0, _SLACK] = first, slack_now
            scan.stack[1, _TIME] = last
            for end in range(2):
                if 0 < scan.stack[end, _TIME] < span or first == last:
                    decay_over(model.pole, scan.stack[end, _TIME], scan.free[end])
                    multiply(state, scan.free[end], scan.free[end])
            least = _bisect(scan, tree, edges.phase[row], origin + now, least)
            seen_slack = slack_now = scan.stack[0, _SLACK] if last == span else -math.inf
        else:
            seen_slack = slack_now = -math.inf

        leave_piece(scan, span)
        if slack_now == seen_slack:
            copy(state, scan.by_mode[SEEN_STATE])
            copy(scan.by_pattern[STATIC], scan.by_pattern[SEEN_STATIC])
        now = until
    return least


@routine
def scan_train(
    model: MarchArrays,
    scan: Scan,
    tree: EnvelopeTree,
    edges: EdgeArrays,
    row: int,
    entering: Floats,
    origin: float,
    window: tuple[float, float],
) -> float:
    """As `scan_edge`, for a train. Cycles too like a scanned one to use its slack are skipped."""
    period = edges.length[row] + edges.length[row + 1]
    begin, state = scan.by_mode[CYCLE_START], scan.by_mode[CYCLE_END]
    first = int(max(window[0] / period, 0.0))
    last = int(min(window[1] / period, edges.cycles[row] - 1.0))
    least = math.inf
    # A first pass at doubling strides lifts the envelope, so that a slow rise is not crept up.
    for thorough in (False, True):
        cycle = first
        while cycle <= last:
            copy(entering, begin)
            advance_cycles(model, edges, row, cycle, begin)
            copy(begin, state)
            slack, start = math.inf, cycle * period
            for half in range(row, row + 2):
                part = window[0] - start, window[1] - start
                of_half = scan_edge(model, scan, tree, edges, half, state, origin + start, part)
                slack = min(slack, of_half)
                advance(model, edges, half, state)
                start += edges.length[half]
            if not thorough:
                cycle = min(2 * cycle - first + 1, last) if cycle < last else last + 1
                continue

            remaining = last - cycle if cycle * period >= window[0] else 0
            allowed = slack + _CYCLE_EXCESS * scan.tolerance
            skip, slack_used = like_cycles(model, scan, period, remaining, allowed)
            least = min(least, slack - slack_used)
            cycle += skip + 1
    return least
