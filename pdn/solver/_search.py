"""The kernel that visits every edge, and walks those that no earlier edge vouches for."""

import math
from typing import NamedTuple

from pdn.arrays import Floats, Ints
from pdn.solver._compile import inlined, kernel, routine
from pdn.solver._extremes import Extremes
from pdn.solver._march import SLOTS, Modal, Steps, advance_item, copy, expm1
from pdn.solver._walk import Walk, walk_step, walk_train

KEPT = 8  # references for each kind of edge
FACTS = 6
PHASE, RAMP, LENGTH, HIGH, PERIOD, SLACK = range(FACTS)


class References(NamedTuple):
    """Walked edges. The response is linear in the state, the current and its change, so weighted
    differences in those bound how far another edge of the same timing can stray, at any node."""

    order: Ints  # (SLOTS, KEPT), most recently useful first
    facts: Floats  # (SLOTS, KEPT, FACTS)
    state: Floats  # (SLOTS, KEPT, 2 modes)
    current: Floats  # (SLOTS, KEPT, 3, waveforms): before, the change, and volts per unit change
    static_reach: Floats  # (waveforms,), V/A
    mode_reach: Floats  # (waveforms, modes), V/A, for an instant step
    usual_ramp: float  # s
    usual_reach: Floats  # (waveforms,), V/A: the true peak for the usual ramp, which is far lower
    walked: Ints  # (1,), a count


@kernel
def search(
    model: Modal,
    walk: Walk,
    seen: Extremes,
    known: References,
    steps: Steps,
    row: int,
    state: Floats,
    origin: float,
    window: tuple[float, float],
    budget: int,
) -> tuple[int, bool]:
    """Widen the envelope over `window`, in seconds from `origin`, carrying `state` from `row`.

    Returns the row that `state` has reached, and whether the window ended there. Returns early
    after `budget` walks.
    """
    while row < steps.length.size and budget:
        train = steps.cycles[row] > 1
        start, stop = steps.offset[row], steps.offset[row + 2 if train else row + 1]
        whole = window[0] <= start and stop <= window[1] and steps.kind[row] >= 0
        if stop >= window[0] and not (whole and _vouched(model, walk, known, steps, row, state)):
            part = (-math.inf, math.inf) if whole else (window[0] - start, window[1] - start)
            if train:
                slack = walk_train(model, walk, seen, steps, row, state, origin + start, part)
            else:
                slack = walk_step(model, walk, seen, steps, row, state, origin + start, part)
            if whole:
                _remember(model, known, steps, row, state, slack)
            known.walked[0] += 1
            budget -= 1
        if stop > window[1]:
            return row, True
        row = advance_item(model, steps, row, state)
    return row, False


@inlined
def _timing(steps: Steps, row: int) -> tuple[float, float, float]:
    if steps.cycles[row] == 1:
        return steps.length[row], 0.0, 0.0
    period = steps.length[row] + steps.length[row + 1]
    return period * steps.cycles[row], steps.length[row], period


@inlined
def _vouched(
    model: Modal, walk: Walk, known: References, steps: Steps, row: int, state: Floats
) -> bool:
    slot, modes, ramp = steps.kind[row] % SLOTS, walk.reach.size, steps.ramp[row]
    length, high, period = _timing(steps, row)
    for place in range(KEPT):
        which = known.order[slot, place]
        facts, current = known.facts[slot, which], known.current[slot, which]
        # A reference says nothing of what happens after its own end.
        if facts[PHASE] != steps.phase[row] or facts[LENGTH] < length - 1e-7 * ramp:
            continue
        if abs(facts[RAMP] - ramp) > 1e-7 * ramp or facts[HIGH] != high or facts[PERIOD] != period:
            continue
        left = facts[SLACK] + walk.tolerance
        for w in range(current.shape[1]):
            before = steps.level[row, w]
            left -= known.static_reach[w] * abs(before - current[0, w])
            left -= current[2, w] * abs(steps.level[row + 1, w] - before - current[1, w])
        if left < 0:
            continue
        other = known.state[slot, which]
        for m in range(model.lasting):
            real, imaginary = state[m] - other[m], state[modes + m] - other[modes + m]
            left -= walk.reach[m] * math.sqrt(real * real + imaginary * imaginary)
        if left >= 0:
            _promote(known.order[slot], place, 0)
            return True
    return False


@routine
def _promote(order: Ints, place: int, to: int) -> None:
    for k in range(place, to, -1):
        order[k], order[k - 1] = order[k - 1], order[k]


@routine
def _remember(
    model: Modal, known: References, steps: Steps, row: int, state: Floats, slack: float
) -> None:
    slot = steps.kind[row] % SLOTS
    which = known.order[slot, KEPT - 1]
    _promote(known.order[slot], KEPT - 1, 1)
    facts, current = known.facts[slot, which], known.current[slot, which]
    facts[PHASE], facts[RAMP], facts[SLACK] = steps.phase[row], steps.ramp[row], slack
    facts[LENGTH], facts[HIGH], facts[PERIOD] = _timing(steps, row)
    copy(state, known.state[slot, which])
    usual = facts[RAMP] == known.usual_ramp and not facts[PERIOD]
    for w in range(current.shape[1]):
        current[0, w] = steps.level[row, w]
        current[1, w] = steps.level[row + 1, w] - steps.level[row, w]
        current[2, w] = known.usual_reach[w] if usual else known.static_reach[w]
    if not usual:
        for m in range(model.pole.size):
            edges = 2 + 4 / abs(expm1(model.pole[m] * facts[PERIOD])) if facts[PERIOD] else 1.0
            for w in range(current.shape[1]):
                current[2, w] += edges * known.mode_reach[w, m]
