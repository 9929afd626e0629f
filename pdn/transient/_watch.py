"""Kernels that give the time steps of a chip that responds to the peak search.

A step is scanned as an edge that is all ramp. Most need not be. With `c` the mean row of the model,
and `w` how far any output's row is from it, no output moves over a step by more than

    |c dx| + sum_k w_k |dx_k|

where `x` holds the modes and the ports. The slack of one instant covers further steps until their
movements have used up half of it. Then the end of a step is evaluated, and only if that leaves too
little for its bend is the step scanned.
"""

import math
from typing import NamedTuple

from pdn.base.arrays import Floats, Ints
from pdn.linalg.jit import inlined
from pdn.transient._bisection import instant_slack, scan_edge
from pdn.transient._law import LoopState, dot
from pdn.transient._march import SLOTS, EdgeArrays, MarchArrays, copy
from pdn.transient._pieces import Scan, start_edge
from pdn.transient._search import References, add_reference, note_drift
from pdn.transient._slack import EnvelopeTree

ABSENT, SENSORS, EXTREMES, COUNTS = range(4)  # what a `Watch` looks for; the first one may count
LEAST, NOW, FOUND, SLACKS = range(4)  # slacks: of the edge so far, at present, and as last found


class Watch(NamedTuple):
    """What is wanted of the outputs, and the peak search's arrays."""

    wanted: int
    epoch: Ints  # (1,): changes whenever the envelope is emptied
    guard: float  # how much further apart two edges may be than they would with an ideal load
    highest: Floats  # V, (phases,): that a sensor can reach in an edge that is pruned
    levels: Floats  # V, increasing, for `COUNTS`
    tolerance: float  # V, for `COUNTS`
    common: Floats  # c, (2 modes + ports,)
    spread: Floats  # w, (modes + ports,)
    march: MarchArrays  # these four have the model's ports as their waveforms
    scan: Scan
    tree: EnvelopeTree
    step: EdgeArrays  # of one edge, which stands for a time step
    references: References  # these have the load's waveforms


class TakenStep(NamedTuple):
    """A time step that has been solved."""

    start: LoopState
    ending: Floats  # (2 modes,)
    change: Floats  # (ports,)
    bend: float  # V, the most that an output leaves its chord
    phase: int
    time: float  # s, of its start
    length: float  # s


@inlined
def cover_step(
    watches: tuple[Watch, Watch], looking: Ints, slacks: Floats, step: TakenStep, is_reference: bool
) -> None:
    """Widen the envelopes of the bin, and then of the phase, and update their `SLACKS`.

    An edge that will be no reference needs no slack. Then a step that is well inside its bin's
    envelope is inside its phase's too.
    """
    well_inside = watches[0].tolerance + watches[1].tolerance
    for k in range(1, -1, -1):
        if looking[k] and watches[k].wanted == EXTREMES:
            slack = slacks[k]
            needed = slack[LEAST] if is_reference else k * well_inside
            found = _least_slack(watches[k], slack, step, needed)
            slack[LEAST] = min(slack[LEAST], found) if is_reference else -math.inf
            if k and not is_reference and found > well_inside:
                slacks[0, LEAST] = slacks[0, NOW] = -math.inf
                break


@inlined
def _least_slack(watch: Watch, slack: Floats, step: TakenStep, enough: float) -> float:
    """Bound a step's least slack. Half of what there is makes a useful reference."""
    scan, edge, state = watch.scan, watch.step, step.start
    was, moved = slack[NOW], _movement(watch, state.modes, step.ending, step.change)
    slack[NOW] = was - moved
    found: float = slack[NOW] - step.bend
    if found > max(min(enough, slack[FOUND] / 2), 0.0):
        return found

    copy(state.ports, edge.level[0])
    for port in range(state.ports.size):
        edge.level[1, port] = state.ports[port] + step.change[port]
    start_edge(scan, edge, 1, step.ending)
    stop = step.time + step.length
    end = instant_slack(scan, watch.tree, step.phase, step.ending, 0.0, stop, math.inf)
    slack[NOW] = slack[FOUND] = end
    found = min(max(was, end - moved), end) - step.bend
    if found > max(min(enough, end / 2), 0.0):
        return found

    edge.length[0], edge.ramp[0], edge.phase[0] = step.length, step.length, step.phase
    whole = -math.inf, math.inf
    return scan_edge(watch.march, scan, watch.tree, edge, 0, state.modes, step.time, whole)


@inlined
def _movement(watch: Watch, entering: Floats, ending: Floats, change: Floats) -> float:
    modes = entering.size // 2
    common = dot(ending, watch.common) - dot(entering, watch.common)
    common += dot(change, watch.common[2 * modes :])
    apart = 0.0
    for m in range(modes):
        real, imaginary = ending[m] - entering[m], ending[modes + m] - entering[modes + m]
        apart += watch.spread[m] * math.sqrt(real * real + imaginary * imaginary)
    for port in range(change.size):
        apart += watch.spread[modes + port] * abs(change[port])
    return abs(common) + apart


@inlined
def make_reference(
    watch: Watch,
    edges: EdgeArrays,
    row: int,
    entering: Floats,
    leaving: Floats,
    slack: float,
    peak: float,
) -> None:
    """Let an edge, whose sensors reached `peak`, prune those within its slack over the guard."""
    phase, allowed = edges.phase[row], slack + watch.scan.tolerance
    watch.highest[phase] = max(watch.highest[phase], peak + allowed)
    slack = allowed / watch.guard - watch.scan.tolerance
    add_reference(watch.march, watch.references, edges, row, entering, slack)
    slot = edges.kind[row] % SLOTS
    note_drift(watch.march, watch.scan.mode_weight, watch.references, slot, leaving)
