"""The kernel that plays a load on a chip that responds, edge by edge.

Each edge is stepped as in `_law.py`, with the step halved or doubled to hold its error. Three
things spare most of the work:

- An edge that starts as an earlier one did, to within `Cache.same` volts, ends as that one did.
- A clock that hunts under a steady load comes back to a state that it has been in, which Brent's
  method finds. Whole periods are then skipped, and count as the one that was played.
- Only edges that the rule of `_search.py` cannot prune are scanned for the outputs' extremes.
  That rule needs a response that is smooth in the load, so an edge in which a clock or a
  regulator's limit acts is always scanned, and is no reference. A pruned edge matters only for the
  state that it leaves, so its steps may be as long as that allows.

A difference `d` in a mode that decays at the rate `a` adds up to `d (1 + 1 / (a T))` if it is made
every `T` seconds, so states are compared with that weight.
"""

import math
from typing import NamedTuple

from pdn.base.arrays import Floats, Ints
from pdn.linalg.jit import inlined, kernel, routine
from pdn.load.response import LEAST_VOLTAGE
from pdn.transient._clock import (
    Clocks,
    at_rest,
    horizon,
    pass_time,
    rates_after,
    resolves,
    slowest_rate,
    turn,
)
from pdn.transient._crossings import clearance, count, deepest
from pdn.transient._law import (
    BOTH_MOVE,
    LATER,
    OVER_STEP,
    SIZES,
    SWITCHING,
    WAS_SWITCHING,
    CellLaw,
    LoopState,
    Steps,
    bend_within,
    finish_modes,
    fit_step,
    modes_part_way,
    try_step,
)
from pdn.transient._march import EdgeArrays, copy
from pdn.transient._search import prunable
from pdn.transient._watch import (
    ABSENT,
    COUNTS,
    LEAST,
    NOW,
    TakenStep,
    Watch,
    cover_step,
    make_reference,
)

HASHES, WAYS = 509, 8  # edges are cached by their kind, a few to each hash
MOST_STEPS = 30_000_000  # in one edge
# Entries of `Log.totals`. Then come each cell's charge, and each level's events and seconds.
TIME_LOST, CLOCK_EVENTS, ENERGY, LIMITED_EDGES, TOTALS = range(5)
# Entries of `Log.marks`: the highest that a sensor may have been, the longest stay at a regulator's
# limit, three counts and a fault.
HIGHEST, LONGEST_STAY, SAMPLED, RECORDED, STEPS, FAULT, MARKS = range(7)
COLLAPSED, CROWDED, ENDLESS = 1, 2, 3  # faults
LENGTH, RAMP, PEAK, CALM, SEEN = range(5)  # columns of `Cache.facts`; each watch has a `SEEN`
FACTS = SEEN + 2
RESERVE = 3e-3  # V, that a pruned edge's sensors keep from the threshold, for the doubt in it
_SAME_TIME = 1e-7  # of the ramp: times that differ by less differ only by rounding


class Cache(NamedTuple):
    """How earlier edges began and ended, so that their like need not be stepped again."""

    same: float  # V
    weight: Floats  # (2, state): volts for a unit of each entry, and that over its rate of decay
    level_weight: Floats  # V/A, (waveforms,)
    facts: Floats  # (slots, FACTS)
    level: Floats  # (slots, 2, waveforms)
    state: Floats  # (slots, 2, state)
    totals: Floats  # (slots, totals): what the edge added
    oldest: Ints  # (HASHES,), the way to overwrite next
    earlier: Floats  # (state + totals,): Brent's snapshot
    looking: Ints  # (2,): whether each watch scans the present edge
    slack: Floats  # V, (2, SLACKS): what each has found in it
    work: Floats  # (4, the most of ports, sensed rows and clocks)


class Log(NamedTuple):
    """What a playback has found. Times are offsets, as those of the edges are."""

    totals: Floats
    marks: Floats  # (MARKS,)
    at: Floats  # s, (samples,), increasing
    modes: Floats  # (samples, 2 modes)
    ports: Floats  # (samples, ports)
    record: Floats  # (room, 1 + ports + clocks): the time, ports and rates after each step


@kernel
def play(
    steps: Steps,
    law: CellLaw,
    clocks: Clocks,
    state: LoopState,
    cache: Cache,
    watches: tuple[Watch, Watch],
    log: Log,
    edges: EdgeArrays,
    row: int,
    origin: float,
    budget: int,
) -> int:
    """Play from `row` until about `budget` time steps are spent, and return the next row.

    The edges' offsets count from the time `origin`. A fault stops the play at its row.
    """
    last_step = log.marks[STEPS] + budget
    while row < edges.length.size and log.marks[STEPS] < last_step:
        kind, way = edges.kind[row] % HASHES, 0
        comparable = edges.kind[row] >= 0
        while comparable and way < WAYS and not _alike(cache, state, edges, row, kind * WAYS + way):
            way += 1
        known = comparable and way < WAYS
        slot = kind * WAYS + (way if known else cache.oldest[kind])
        facts = cache.facts[slot]
        if not known:
            cache.oldest[kind] = (cache.oldest[kind] + 1) % WAYS

        may_prune = comparable and at_rest(clocks) and (facts[CALM] > 0 or not known)
        sample = int(log.marks[SAMPLED])
        fine = len(log.record) > 0 or (
            sample < log.at.size and log.at[sample] <= edges.offset[row + 1]
        )
        pruned = False
        for k in range(2):
            watch = watches[k]
            stamp = (watch.epoch[0] << 20) + edges.phase[row] + 1
            looking = watch.wanted != ABSENT and not (known and facts[SEEN + k] == stamp)
            if looking and may_prune:
                looking = not prunable(
                    watch.march, watch.scan, watch.references, edges, row, state.modes
                )
                pruned = pruned or not looking
            facts[SEEN + k], cache.looking[k] = stamp, looking
            fine = fine or looking
        if known and not fine:
            copy(cache.state[slot, 1], state.whole)
        else:
            _remember(cache, state, edges, row, slot)
            for _ in range(2):
                _step_edge(
                    steps, law, clocks, state, cache, watches, log, edges, row, slot, origin, fine
                )
                if facts[CALM] or not pruned:
                    break
                copy(cache.state[slot, 0], state.whole)
                fine, pruned = True, False
                for k in range(2):
                    cache.looking[k] = watches[k].wanted != ABSENT
            if log.marks[FAULT]:
                return row
            copy(state.whole, cache.state[slot, 1])
            entering, peak = cache.state[slot, 0, : state.modes.size], facts[PEAK]
            for k in range(2 if comparable and facts[CALM] else 0):
                if cache.looking[k]:
                    slack = min(cache.slack[k, LEAST], clocks.threshold - RESERVE - peak)
                    make_reference(watches[k], edges, row, entering, state.modes, slack, peak)
        for k in range(log.totals.size):
            log.totals[k] += cache.totals[slot, k]
        log.marks[HIGHEST] = max(log.marks[HIGHEST], facts[PEAK])
        row += 1
    return row


@inlined
def _alike(cache: Cache, state: LoopState, edges: EdgeArrays, row: int, slot: int) -> bool:
    length, same = edges.length[row], _SAME_TIME * edges.ramp[row]
    if abs(cache.facts[slot, LENGTH] - length) > same:
        return False
    if abs(cache.facts[slot, RAMP] - edges.ramp[row]) > same:
        return False
    for w in range(cache.level_weight.size):
        for end in range(2):
            apart = abs(cache.level[slot, end, w] - edges.level[row + end, w])
            if apart * cache.level_weight[w] > cache.same:
                return False
    return _distance(cache.weight, state.whole, cache.state[slot, 0], length) <= cache.same


@inlined
def _distance(weight: Floats, state: Floats, other: Floats, period: float) -> float:
    distance, plain, slow, rate = 0.0, weight[0], weight[1], 1 / period
    for k in range(state.size):
        distance += (plain[k] + slow[k] * rate) * abs(state[k] - other[k])
    return distance


@inlined
def _remember(cache: Cache, state: LoopState, edges: EdgeArrays, row: int, slot: int) -> None:
    cache.facts[slot, LENGTH], cache.facts[slot, RAMP] = edges.length[row], edges.ramp[row]
    for end in range(2):
        copy(edges.level[row + end], cache.level[slot, end])
    copy(state.whole, cache.state[slot, 0])


@routine
def _step_edge(
    steps: Steps,
    law: CellLaw,
    clocks: Clocks,
    state: LoopState,
    cache: Cache,
    watches: tuple[Watch, Watch],
    log: Log,
    edges: EdgeArrays,
    row: int,
    slot: int,
    origin: float,
    fine: bool,
) -> None:
    """Step through an edge's ramp and hold, and fill in its slot and its slacks.

    Unless `fine`, only the state at its end is held to the tolerance, and it stops as soon as a
    clock or a limit acts.
    """
    facts, totals, watch = cache.facts[slot], cache.totals[slot], watches[0]
    cells, sensors = law.share.size, state.sensed.size - len(clocks.detectors)
    change, now = cache.work[0, : state.ports.size], cache.work[1, : state.sensed.size]
    rates, reaching = cache.work[2, : clocks.rate.size], cache.work[3, : state.ports.size]
    ending = steps.by_mode[0]
    length, begins, phase = edges.length[row], edges.offset[row], edges.phase[row]
    ramp = min(edges.ramp[row], length)
    steady_from = 0.0  # a waveform's level rows are all ramp
    for w in range(edges.level.shape[1]):
        if edges.level[row, w] != edges.level[row + 1, w]:
            steady_from = ramp
    usually_limited = totals[LIMITED_EDGES] > 0  # in the like edge that had this slot
    totals[:] = 0.0
    facts[PEAK], facts[CALM] = -law.voltage if fine else watch.highest[phase], 1.0
    counting = cache.looking[0] > 0 and watch.wanted == COUNTS
    cache.slack[:, LEAST], cache.slack[:, NOW] = math.inf, -math.inf
    depth = next_depth = math.inf
    patch = 0
    if counting:
        depth, patch = deepest(watch.scan, watch.tree, state.modes, state.ports, patch)

    time = before = snapshot_time = 0.0
    size = _size_within(steps, ramp)
    tried = starts_since = starts_allowed = 0
    while time < length and (fine or facts[CALM]):
        starts = turn(clocks)
        if starts:
            totals[CLOCK_EVENTS] += starts
            starts_since += 1
            if starts_allowed and not len(log.record):
                period, earlier = time - snapshot_time, cache.earlier
                if period and _distance(cache.weight, state.whole, earlier, period) <= cache.same:
                    sample = int(log.marks[SAMPLED])
                    until = min(length, log.at[sample] - begins) if sample < log.at.size else length
                    periods = max(math.floor((until - time) / period) - 1, 0)
                    for k in range(totals.size):
                        totals[k] += periods * (totals[k] - earlier[state.whole.size + k])
                    time += periods * period
                    starts_since, starts_allowed = 1, 0
            if time >= steady_from and starts_since > starts_allowed:
                copy(state.whole, cache.earlier[: state.whole.size])
                copy(totals, cache.earlier[state.whole.size :])
                # Settling takes longer than a period, so snapshots come more often than Brent's.
                snapshot_time, starts_since = time, 0
                starts_allowed += starts_allowed // 4 + 1

        stop, soonest = ramp if time < ramp else length, horizon(clocks)
        left = min(stop - time, soonest)
        while size > 0 and steps.size[size - 1] >= left * (1 - 1e-9):
            size -= 1
        at, ends = size, steps.size[size] >= left * (1 - 1e-9)
        if steps.size[size] > left * (1 + 1e-9):
            at = SIZES
            if abs(steps.size[at] - left) > 1e-9 * left:
                fit_step(steps, at, left)
        step = steps.size[at]
        reached = stop if ends and stop - time <= soonest else time + step
        rates_after(clocks, step, rates)
        _switching(law, clocks.rate, rates, edges, row, time / ramp, reached / ramp)

        felt = 1.0
        if not fine:
            felt = min(
                law.felt[LATER, _size_within(steps, length - reached)],
                law.felt[OVER_STEP, _size_within(steps, step)],
            )
        excess = try_step(steps, law, state, at, before, felt, change, now) / law.allowed
        tried += 1
        if tried > MOST_STEPS:
            log.marks[FAULT] = ENDLESS
            break
        if not excess <= 1 and size > 0:
            size = max(size - 1 - int(min(math.log(excess), 16.0) / 2), 0)
            continue
        finish_modes(steps, at, change)
        bend = bend_within(steps, state, at) if fine else 0.0
        sharp = not fine or resolves(clocks, state.sensed[sensors:], now[sensors:], bend, step)
        for port in range(change.size):
            reaching[port] = state.ports[port] + change[port]
        if counting and (sharp or not size):
            next_depth, patch = deepest(watch.scan, watch.tree, ending, reaching, patch)
            sharp = bend <= max(watch.tolerance, clearance(watch.levels, depth, next_depth) / 2)
        if not sharp and size > 0:
            size -= 1
            continue

        if counting:
            count(watch.levels, depth, next_depth, step, totals[TOTALS + cells :])
            below = watch.levels[0] - max(depth, next_depth) - bend
            cache.slack[0, LEAST] = min(cache.slack[0, LEAST], below)
            depth = next_depth
        if fine:
            taken = TakenStep(state, ending, change, bend, phase, origin + begins + time, step)
            is_reference = facts[CALM] > 0 and not usually_limited
            cover_step(watches, cache.looking, cache.slack, taken, is_reference)
        if log.marks[SAMPLED] < log.at.size or len(log.record):
            _sample(steps, state, log, change, rates, begins + time, begins + reached, step)

        for c in range(cells):
            charge = (state.ports[c] + change[c] / 2) * step
            totals[TOTALS + c] += charge
            totals[ENERGY] += charge * (law.set_point - (state.sensed[c] + now[c]) / 2)
            if not abs(law.set_point - now[c] - law.voltage) < (1 - LEAST_VOLTAGE) * law.voltage:
                log.marks[FAULT] = COLLAPSED if law.exponent < 0 else log.marks[FAULT]
        for d in range(sensors, now.size if fine else 0):
            facts[PEAK] = max(facts[PEAK], max(state.sensed[d], now[d]) + bend)
        totals[TIME_LOST] += (1 - (slowest_rate(clocks.rate) + slowest_rate(rates)) / 2) * step
        copy(rates, clocks.rate)
        if not pass_time(clocks, state.sensed[sensors:], now[sensors:], step):
            log.marks[FAULT] = CROWDED
        if log.marks[FAULT]:
            break
        for k in range(now.size):
            state.slope[k] = (now[k] - state.sensed[k]) / step
        state.slope[-1] = change[-1] / step
        copy(ending, state.modes)
        copy(now, state.sensed)
        copy(reaching, state.ports)
        if law.low.size and state.ports[cells]:
            totals[LIMITED_EDGES], facts[CALM] = 1.0, 0.0
            state.limited_for[0] += step
            log.marks[LONGEST_STAY] = max(log.marks[LONGEST_STAY], state.limited_for[0])
        else:
            state.limited_for[0] = 0.0
        if not at_rest(clocks):
            facts[CALM] = 0.0
        time, before = reached, 0.0 if ends else step
        # The error goes as the square of the step.
        if not ends and 4 * excess <= 1:
            size = min(size + 1 + (32 * excess <= 1), SIZES - 1)
    log.marks[STEPS] += tried


@inlined
def _size_within(steps: Steps, time: float) -> int:
    """Return the place of the longest tabulated step that fits in a time, or of the shortest."""
    sizes = max(1.001 * time / steps.size[0], 1.0)
    return min(math.frexp(sizes)[1] - 1, SIZES - 1)


@inlined
def _switching(
    law: CellLaw, was: Floats, rates: Floats, edges: EdgeArrays, row: int, start: float, end: float
) -> None:
    """Note each cell's switching current at the rail voltage, at two shares of an edge's ramp."""
    start, end = min(start, 1.0), min(end, 1.0)
    for c in range(law.share.size):
        level = law.share[c] * edges.level[row, law.waveform[c]]
        rise = law.share[c] * edges.level[row + 1, law.waveform[c]] - level
        clock = law.clock[c]
        old, new = (was[clock], rates[clock]) if clock >= 0 else (1.0, 1.0)
        law.by_cell[WAS_SWITCHING, c] = (level + rise * start - law.leakage[c]) * old
        law.by_cell[SWITCHING, c] = (level + rise * end - law.leakage[c]) * new
        law.by_cell[BOTH_MOVE, c] = abs(rise * (end - start) * (new - old))


@routine
def _sample(
    steps: Steps,
    state: LoopState,
    log: Log,
    change: Floats,
    rates: Floats,
    start: float,
    stop: float,
    step: float,
) -> None:
    """Fill in the samples that fall in a step, and record its end."""
    sample = int(log.marks[SAMPLED])
    while sample < log.at.size and log.at[sample] <= stop:
        time = min(max(log.at[sample] - start, 0.0), step)
        modes_part_way(steps, state.modes, step, time, log.modes[sample])
        for port in range(change.size):
            log.ports[sample, port] = state.ports[port] + change[port] * time / step
        sample += 1
    log.marks[SAMPLED] = sample
    if len(log.record):
        entry = log.record[min(int(log.marks[RECORDED]), len(log.record) - 1)]
        entry[0] = stop
        for port in range(change.size):
            entry[1 + port] = state.ports[port] + change[port]
        copy(rates, entry[1 + change.size :])
        log.marks[RECORDED] += 1
