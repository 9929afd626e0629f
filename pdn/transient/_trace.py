"""The kernel that traces the deepest output, `m(t) = max over rows of y_row(t)`, as a polyline.

Over an interval, every output is within `bend` of its chord (`bow + swing` in `_bisection.py`).
The largest of the chords is convex, so it lies under the line between its ends, and over the chords
of the two rows that are deepest at those ends. If each of them falls short of `m` at the other end,
by `a` and by `b`, then

    line - bend - a b / (a + b)  <=  m(t)  <=  line + bend                                  (1)

An interval is halved until (1) is as narrow as the levels that it spans ask for.

An edge that `_search.py` would prune is not traced: it is given its reference's polyline. An edge
that stays under every level has an empty one, and its distance from the lowest is its slack.
"""

import math
from typing import NamedTuple

from pdn.base.arrays import Array, Floats, Ints
from pdn.linalg.jit import inlined, kernel, routine
from pdn.transient._march import (
    SLOTS,
    EdgeArrays,
    MarchArrays,
    advance,
    advance_cycles,
    advance_edge_or_train,
    copy,
    multiply,
)
from pdn.transient._pieces import (
    CYCLE_END,
    CYCLE_START,
    FINEST,
    LEVELS,
    NO_PIECE,
    SIZE,
    STATE,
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
from pdn.transient._search import NEWEST, References, add_reference, prunable
from pdn.transient._slack import RANK_STEP, EnvelopeTree

POINTS, LAPS, WORK = range(3)  # entries of `Polylines.used`
TIME, VALUE = range(2)  # columns of `Scan.stack`
_FULL = math.inf  # in place of a peak, when there is no room for more points
_LEADING_PATTERNS = 16
_FAINT = 0.01  # of the tolerance, for all the modes that an instant leaves out


class Accuracy(NamedTuple):
    """How closely the polyline must follow. Within a band, it is to `Scan.tolerance`."""

    floor: float  # V, under which nothing is wanted
    coarse: float  # V, the error allowed outside the bands
    bands: Floats  # V, (bands, 2): the low and high end of each


class Polylines(NamedTuple):
    """Points, in laps. A lap is one edge, or a cycle that stands for several of a train."""

    time: Floats  # s from the start of the lap, (points,)
    value: Floats  # V
    patterns: Array  # (points, rank), from which every output follows
    lap_first: Ints  # (laps + 1,): each lap's first point
    lap_plays: Ints  # (laps,): how many cycles it stands for
    used: Ints  # (3,): points, laps, and the instants ever evaluated
    of_reference: Ints  # (SLOTS, kept): each reference's first lap
    # Beside `Scan.stack`, for each of its instants:
    stack_patterns: Floats  # (LEVELS + 2, rank)
    stack_row: Ints  # (LEVELS + 2, 2): the deepest row's patch, and its place there


@kernel
def trace(
    model: MarchArrays,
    scan: Scan,
    tree: EnvelopeTree,
    references: References,
    edges: EdgeArrays,
    row: int,
    state: Floats,
    accuracy: Accuracy,
    lines: Polylines,
    source: Ints,
    budget: int,
) -> tuple[int, bool]:
    """Set `source` to each edge's first lap, carrying `state` from `row`.

    Returns the row that `state` has reached, and whether `lines` has no room for that row. Returns
    early once about `budget` instants have been evaluated.
    """
    budget += lines.used[WORK]
    while row < edges.length.size and lines.used[WORK] < budget:
        comparable, slot = edges.kind[row] >= 0, edges.kind[row] % SLOTS
        if comparable and prunable(model, scan, references, edges, row, state):
            source[row] = lines.of_reference[slot, references.order[slot, 0]]
        else:
            source[row] = lines.used[LAPS]
            peak = _trace_laps(model, scan, tree, edges, row, state, accuracy, lines)
            if peak == _FULL:
                return row, True
            if comparable:
                add_reference(model, references, edges, row, state, max(accuracy.floor - peak, 0.0))
                lines.of_reference[slot, references.order[slot, NEWEST]] = source[row]
        row = advance_edge_or_train(model, edges, row, state)
    return row, False


@inlined
def _trace_laps(
    model: MarchArrays,
    scan: Scan,
    tree: EnvelopeTree,
    edges: EdgeArrays,
    row: int,
    entering: Floats,
    accuracy: Accuracy,
    lines: Polylines,
) -> float:
    """Trace an edge, or the cycles of a train that differ, and bound its peak.

    Cycles are skipped as in `scan_train`, while they drift by no more than slack and tolerance.
    """
    begin, state, cycles = scan.by_mode[CYCLE_START], scan.by_mode[CYCLE_END], edges.cycles[row]
    cycle, highest = 0, -math.inf
    while cycle < cycles:
        lap = lines.used[LAPS]
        if lap == lines.lap_plays.size:
            return _FULL
        copy(entering, begin)
        if cycle:
            advance_cycles(model, edges, row, cycle, begin)
        copy(begin, state)
        peak, period = -math.inf, 0.0
        for half in range(row, row + min(cycles, 2)):
            peak = _trace_edge(model, scan, tree, edges, half, state, period, peak, accuracy, lines)
            if peak == _FULL:
                return _FULL
            if cycles > 1:
                advance(model, edges, half, state)
            period += edges.length[half]
        if peak < accuracy.floor:
            lines.used[POINTS] = lines.lap_first[lap]

        skip, drifted = 0, 0.0
        if cycle + 1 < cycles:
            allowed = max((accuracy.floor - peak) / 2, 0.0) + scan.tolerance
            skip, drifted = like_cycles(model, scan, period, cycles - cycle - 1, allowed)
        highest = max(highest, peak + drifted)
        lines.lap_plays[lap], lines.lap_first[lap + 1] = skip + 1, lines.used[POINTS]
        lines.used[LAPS] += 1
        cycle += skip + 1
    return highest


@inlined
def _trace_edge(
    model: MarchArrays,
    scan: Scan,
    tree: EnvelopeTree,
    edges: EdgeArrays,
    row: int,
    entering: Floats,
    origin: float,
    peak: float,
    accuracy: Accuracy,
    lines: Polylines,
) -> float:
    """Trace an edge that starts `origin` seconds into its lap, and raise `peak` to its own."""
    start_edge(scan, edges, row, entering)
    begun, now = 0, 0.0
    for piece in range(2 * model.delay.size):
        begun, until = next_piece(model, scan, edges, row, piece, begun)
        span = until - now
        if span <= NO_PIECE * edges.ramp[row]:
            continue
        enter_piece(model, scan, piece, span)
        copy(scan.by_mode[STATE], scan.free[0])
        scan.stack[0, TIME], scan.stack[1, TIME] = 0.0, span
        peak = _trace_piece(scan, tree, origin + now, peak, accuracy, lines)
        if peak == _FULL:
            break
        leave_piece(scan, span)
        now = until
    return peak


@inlined
def _trace_piece(
    scan: Scan, tree: EnvelopeTree, origin: float, peak: float, accuracy: Accuracy, lines: Polylines
) -> float:
    """Add the points from stack entry 0 to entry 1, and raise `peak` to what lies between."""
    modes, free, stack, size = scan.mode_weight.size, scan.free, scan.stack, scan.by_mode[SIZE]
    top, accepted = 1, True
    if origin == 0:  # otherwise the piece before left its last instant here
        _evaluate(scan, tree, lines, 0)
        if not _add_point(scan, lines, origin):
            return _FULL
    _evaluate(scan, tree, lines, 1)
    while top:
        if accepted:
            weigh_modes(scan)
        level, bend = level_of(stack[top, TIME] - stack[0, TIME]), 0.0
        for m in range(modes):
            bend += size[m] * (scan.bow[level, m] + scan.swing[level, m])
        higher = max(stack[0, VALUE], stack[top, VALUE])
        if higher + bend < accuracy.floor:
            # Proving half of the slack that there is makes this edge a useful reference for others.
            accepted = higher + bend <= peak or 2 * bend <= accuracy.floor - higher + scan.tolerance
        else:
            accepted = bend <= accuracy.coarse and _is_close(scan, tree, lines, top, bend, accuracy)

        half = math.ldexp(1.0, level - 1 + FINEST)
        accepted = accepted or level == 0 or top > LEVELS or stack[0, TIME] + half == stack[0, TIME]
        if accepted:
            peak = max(peak, higher + bend)
            copy(free[top], free[0])
            copy(stack[top], stack[0])
            copy(lines.stack_patterns[top], lines.stack_patterns[0])
            copy(lines.stack_row[top], lines.stack_row[0])
            if not _add_point(scan, lines, origin):
                return _FULL
            top -= 1
        else:
            top += 1
            multiply(free[0], scan.decay[level - 1], free[top])
            stack[top, TIME] = stack[0, TIME] + half
            _evaluate(scan, tree, lines, top)
    return peak


@inlined
def _is_close(
    scan: Scan, tree: EnvelopeTree, lines: Polylines, top: int, bend: float, accuracy: Accuracy
) -> bool:
    """Say whether (1) is narrow enough between stack entries 0 and `top`."""
    start, end = scan.stack[0, VALUE], scan.stack[top, VALUE]
    a = end - _output(tree, lines.stack_row[0], lines.stack_patterns[top])
    b = start - _output(tree, lines.stack_row[top], lines.stack_patterns[0])
    doubt = bend + (a * b / (a + b) if min(a, b) > 0 else 0.0)
    low, high = min(start, end) - doubt, max(start, end) + bend
    for band in range(len(accuracy.bands)):
        if low <= accuracy.bands[band, 1] and high >= accuracy.bands[band, 0]:
            return doubt <= scan.tolerance
    return doubt <= accuracy.coarse


@inlined
def _output(tree: EnvelopeTree, row: Ints, x: Floats) -> float:
    value = 0.0
    for r in range(x.size):
        value += tree.basis[row[0], r, row[1]] * x[r]
    return value


@inlined
def _add_point(scan: Scan, lines: Polylines, origin: float) -> bool:
    """Add stack entry 0, if there is room."""
    point = lines.used[POINTS]
    if point == lines.time.size:
        return False
    lines.time[point], lines.value[point] = origin + scan.stack[0, TIME], scan.stack[0, VALUE]
    copy(lines.stack_patterns[0], lines.patterns[point])
    lines.used[POINTS] += 1
    return True


@routine
def _evaluate(scan: Scan, tree: EnvelopeTree, lines: Polylines, entry: int) -> None:
    """Find a stack entry's patterns and its deepest row, in the boxes that may hold it."""
    x = lines.stack_patterns[entry]
    rank = x.size
    patterns_at(scan, scan.free[entry], scan.stack[entry, TIME], _FAINT * scan.tolerance, x)

    row = lines.stack_row[entry]
    copy(lines.stack_row[0], row)  # the deepest row seldom moves far
    deepest = _output(tree, row, x)
    bound, values = tree.scratch[0], tree.scratch[1]
    patches, rows = tree.patch_centre.shape[2], tree.basis.shape[2]
    # The later patterns are faint, so one bound on them all serves every box.
    leading, rest = min(rank, _LEADING_PATTERNS), 0.0
    for r in range(leading, rank):
        rest += scan.pattern_weight[r] * abs(x[r])
    for block in range(len(tree.block_centre)):
        most = rest
        for r in range(leading):
            most += tree.block_centre[block, r] * x[r] + tree.block_radius[block, r] * abs(x[r])
        if most <= deepest:
            continue
        centre, radius = tree.patch_centre[block], tree.patch_radius[block]
        bound[:] = rest
        for r in range(leading):
            amplitude = x[r]
            for p in range(patches):
                bound[p] += centre[r, p] * amplitude + radius[r, p] * abs(amplitude)
        for p in range(patches):
            if bound[p] <= deepest:
                continue
            basis = tree.basis[block * patches + p]
            values[:] = 0.0
            for r in range(0, rank, RANK_STEP):
                a, b, c, d = x[r], x[r + 1], x[r + 2], x[r + 3]
                for n in range(rows):
                    first_two = a * basis[r, n] + b * basis[r + 1, n]
                    values[n] += first_two + c * basis[r + 2, n] + d * basis[r + 3, n]
            most = deepest
            for n in range(rows):
                most = max(most, values[n])
            if most > deepest:
                deepest, row[0] = most, block * patches + p
                for n in range(rows):
                    if values[n] == most:
                        row[1] = n
    scan.stack[entry, VALUE] = deepest
    lines.used[WORK] += 1
