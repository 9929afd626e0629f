"""Branch and bound over edges: the kernel that visits every edge, and scans those it cannot prune.

An edge's response is linear in three things: the level `u` that it starts from, its change `du`
and the mode states `z` that it enters with. So take a reference, an edge that has been scanned and
whose least slack is known. Another edge with the same phase and timing, and longer by `extra` at
most, differs from it at every output and instant by at most

    distance = sum_w static_weight_w |u_w - u_ref,w|          `_level_term`
             + sum_w change_weight_w |du_w - du_ref,w|        `_change_term`
             + sum_m mode_weight_m |z_m - z_ref,m|            `_state_term`
             + extra sum_m mode_weight_m |p_m z_end,m|        `note_drift`

The last term is how far the reference could have moved, had it decayed freely for that much longer.

The edge is pruned if `distance <= slack_ref + tolerance`. docs/methods.md derives the weights.
"""

import math
from typing import NamedTuple

from pdn.base.arrays import Floats, Ints
from pdn.linalg.jit import inlined, kernel, routine
from pdn.transient._bisection import TIME_ROUNDING, scan_edge, scan_train
from pdn.transient._march import SLOTS, EdgeArrays, MarchArrays, advance_edge_or_train, copy, expm1
from pdn.transient._pieces import Scan
from pdn.transient._slack import EnvelopeTree

FACTS = 7
PHASE, RAMP, LENGTH, FIRST_HALF, PERIOD, SLACK, DRIFT = range(FACTS)  # the last axis of `facts`
NEWEST = 1  # the place of a new reference: behind the one that was last useful
_LEVEL, _CHANGE, _CHANGE_WEIGHT = range(3)  # the third axis of `References.by_waveform`
_SAME_TIME = 1e-7  # of the ramp: times that differ by less differ only by rounding


class References(NamedTuple):
    """A few scanned edges of each kind, and the weights of the pruning rule."""

    order: Ints  # (SLOTS, kept), most recently useful first
    facts: Floats  # (SLOTS, kept, FACTS)
    state: Floats  # (SLOTS, kept, 2 modes)
    by_waveform: Floats  # (SLOTS, kept, 3, waveforms)
    static_weight: Floats  # V/A, (waveforms,): the largest DC gain to any output
    step_weight: Floats  # V/A, (waveforms, modes): the most that a mode adds after a sudden step
    usual_ramp: float  # s
    usual_weight: Floats  # V/A, (waveforms,): the true peak for the usual ramp, which is far lower
    scanned: Ints  # (1,), a count


@kernel
def search(
    model: MarchArrays,
    scan: Scan,
    tree: EnvelopeTree,
    references: References,
    edges: EdgeArrays,
    row: int,
    state: Floats,
    origin: float,
    window: tuple[float, float],
    budget: int,
) -> tuple[int, bool]:
    """Widen the envelope over `window`, in seconds from `origin`, carrying `state` from `row`.

    Returns the row that `state` has reached, and whether the window ended there. Returns early
    after `budget` scans.
    """
    while row < edges.length.size and budget:
        train = edges.cycles[row] > 1
        start, stop = edges.offset[row], edges.offset[row + 2 if train else row + 1]
        # An edge that opens the window is cut just after its start, so it is like no other.
        whole = window[0] <= start - TIME_ROUNDING * (origin + stop) or origin + start == 0
        whole = whole and window[0] <= start and stop <= window[1]
        comparable = whole and edges.kind[row] >= 0
        pruned = comparable and prunable(model, scan, references, edges, row, state)
        if stop >= window[0] and not pruned:
            part = (-math.inf, math.inf) if comparable else (window[0] - start, window[1] - start)
            if train:
                slack = scan_train(model, scan, tree, edges, row, state, origin + start, part)
            else:
                slack = scan_edge(model, scan, tree, edges, row, state, origin + start, part)
            if comparable:
                add_reference(model, references, edges, row, state, slack)
            references.scanned[0] += 1
            budget -= 1
        if stop > window[1]:
            return row, True
        slot = edges.kind[row] % SLOTS
        row = advance_edge_or_train(model, edges, row, state)
        if comparable and not (pruned or train):
            note_drift(model, scan.mode_weight, references, slot, state)
    return row, False


@inlined
def _timing(edges: EdgeArrays, row: int) -> tuple[float, float, float]:
    """Return the whole length and, for a train, the length of its first edge and its period."""
    if edges.cycles[row] == 1:
        return edges.length[row], 0.0, 0.0
    period = edges.length[row] + edges.length[row + 1]
    return period * edges.cycles[row], edges.length[row], period


@inlined
def prunable(
    model: MarchArrays,
    scan: Scan,
    references: References,
    edges: EdgeArrays,
    row: int,
    state: Floats,
) -> bool:
    """Say whether some reference proves that an edge stays within the tolerance of the envelope."""
    slot, ramp = edges.kind[row] % SLOTS, edges.ramp[row]
    length, first_half, period = _timing(edges, row)
    for place in range(references.order.shape[1]):
        which = references.order[slot, place]
        facts, other = references.facts[slot, which], references.by_waveform[slot, which]
        if facts[PHASE] != edges.phase[row]:  # each phase has an envelope of its own
            continue
        if abs(facts[RAMP] - ramp) > _SAME_TIME * ramp:
            continue
        if facts[FIRST_HALF] != first_half or facts[PERIOD] != period:
            continue
        allowed = facts[SLACK] + scan.tolerance
        distance = _level_term(references.static_weight, other, edges, row)
        distance += _change_term(other, edges, row)
        if length - facts[LENGTH] > _SAME_TIME * ramp:
            distance += (length - facts[LENGTH]) * facts[DRIFT]
        if distance > allowed:  # the last term costs the most
            continue
        distance += _state_term(
            scan.mode_weight, references.state[slot, which], state, model.lasting
        )
        if distance <= allowed:
            _promote(references.order[slot], place, 0)
            return True
    return False


@inlined
def _level_term(static_weight: Floats, other: Floats, edges: EdgeArrays, row: int) -> float:
    term = 0.0
    for w in range(static_weight.size):
        term += static_weight[w] * abs(edges.level[row, w] - other[_LEVEL, w])
    return term


@inlined
def _change_term(other: Floats, edges: EdgeArrays, row: int) -> float:
    term = 0.0
    for w in range(other.shape[1]):
        change = edges.level[row + 1, w] - edges.level[row, w]
        term += other[_CHANGE_WEIGHT, w] * abs(change - other[_CHANGE, w])
    return term


@inlined
def _state_term(mode_weight: Floats, other: Floats, state: Floats, lasting: int) -> float:
    term, modes = 0.0, mode_weight.size
    for m in range(lasting):
        real, imaginary = state[m] - other[m], state[modes + m] - other[modes + m]
        term += mode_weight[m] * math.sqrt(real * real + imaginary * imaginary)
    return term


@routine
def note_drift(
    model: MarchArrays, mode_weight: Floats, references: References, slot: int, end_state: Floats
) -> None:
    """Give the newest reference of a kind the fastest that any output moves after its end."""
    drift, modes = 0.0, mode_weight.size
    for m in range(model.lasting):
        drift += mode_weight[m] * abs(model.pole[m] * complex(end_state[m], end_state[modes + m]))
    references.facts[slot, references.order[slot, NEWEST], DRIFT] = drift


@routine
def _promote(order: Ints, place: int, to: int) -> None:
    for k in range(place, to, -1):
        order[k], order[k - 1] = order[k - 1], order[k]


@routine
def add_reference(
    model: MarchArrays,
    references: References,
    edges: EdgeArrays,
    row: int,
    state: Floats,
    slack: float,
) -> None:
    """Put a scanned edge in place of the least useful reference of its kind."""
    slot = edges.kind[row] % SLOTS
    order = references.order[slot]
    which = order[-1]
    _promote(order, order.size - 1, NEWEST)
    facts, own = references.facts[slot, which], references.by_waveform[slot, which]
    facts[PHASE], facts[RAMP], facts[SLACK] = edges.phase[row], edges.ramp[row], slack
    facts[LENGTH], facts[FIRST_HALF], facts[PERIOD] = _timing(edges, row)
    facts[DRIFT] = math.inf  # until `note_drift`, it says nothing of time after its end
    copy(state, references.state[slot, which])
    waveforms = own.shape[1]
    for w in range(waveforms):
        own[_LEVEL, w] = edges.level[row, w]
        own[_CHANGE, w] = edges.level[row + 1, w] - edges.level[row, w]

    if facts[RAMP] == references.usual_ramp and not facts[PERIOD]:
        copy(references.usual_weight, own[_CHANGE_WEIGHT])
        return
    copy(references.static_weight, own[_CHANGE_WEIGHT])
    for m in range(model.pole.size):
        # A train adds the two edges of the present cycle to two geometric series of earlier ones.
        build_up = 2 + 4 / abs(expm1(model.pole[m] * facts[PERIOD])) if facts[PERIOD] else 1.0
        for w in range(waveforms):
            own[_CHANGE_WEIGHT, w] += build_up * references.step_weight[w, m]
