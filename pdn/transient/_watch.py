"""Kernels that give the time steps of a chip that responds to the peak search.

A step is scanned as an edge that is all ramp. Most need not be. With `c` the mean row of the model,
and `w` how far any output's row is from it, no output moves over a step by more than

    |c dx| + sum_k w_k |dx_k|

where `x` holds the modes and the ports. The slack of the last scan covers further steps until their
movements have used up half of it.
"""

import math
from typing import NamedTuple

from pdn.base.arrays import Floats, Ints
from pdn.linalg.jit import inlined
from pdn.transient._bisection import scan_edge
from pdn.transient._law import LoopState, dot
from pdn.transient._march import SLOTS, EdgeArrays, MarchArrays, copy
from pdn.transient._pieces import Scan
from pdn.transient._search import References, add_reference, note_drift
from pdn.transient._slack import EnvelopeTree

ABSENT, SENSORS, EXTREMES, COUNTS = range(4)  # what a `Watch` looks for; the first one may count
LEAST, NOW, SCANNED, SLACKS = range(4)  # slacks: of the edge so far, at present, at the last scan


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


@inlined
def cover_step(
    watch: Watch,
    slack: Floats,
    state: LoopState,
    ending: Floats,
    change: Floats,
    bend: float,
    phase: int,
    time: float,
    step: float,
) -> None:
    """Widen the envelope over one time step, and bring the `SLACKS` up to date.

    The modes go to `ending` and the ports move by `change`. No output leaves its chord by more
    than `bend` volts.
    """
    slack[NOW] -= _movement(watch, state.modes, ending, change)
    found = slack[NOW] - bend
    if found <= max(min(slack[LEAST], slack[SCANNED] / 2), 0.0):
        edge, whole = watch.step, (-math.inf, math.inf)
        copy(state.ports, edge.level[0])
        for port in range(change.size):
            edge.level[1, port] = state.ports[port] + change[port]
        edge.length[0], edge.ramp[0], edge.phase[0] = step, step, phase
        found = scan_edge(watch.march, watch.scan, watch.tree, edge, 0, state.modes, time, whole)
        slack[NOW] = slack[SCANNED] = found
    slack[LEAST] = min(slack[LEAST], found)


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
