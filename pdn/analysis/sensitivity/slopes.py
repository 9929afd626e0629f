"""How droop, overshoot and their margins move with each number in a design.

For a key of value `x`, and a figure `v`,

    slope = (v(x (1 + h)) - v(x (1 - h))) / (2 h x) * SHARE x,

which is the change for `SHARE` more. `Tangents` gives both values of `v` with no further solve.
Where those do not hold, the changed designs are solved: for a circuit that is not linear, a key
that rewires it, and the edge time. An empty bank has no value to scale, so its slope is
`v(1) - v(0)`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pdn.analysis.common.keys import matching, numbers, with_number
from pdn.analysis.sensitivity.moments import swing, worst_places
from pdn.analysis.sensitivity.tangents import NUDGE, Nudge, Tangents, deciding, has_tangents
from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.excerpt import Excerpt
from pdn.analysis.solving.model_cache import ModelCache
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.ripple import rail_ripples
from pdn.base.arrays import Floats
from pdn.base.errors import InputError
from pdn.hardware.assembly import assemble
from pdn.hardware.board import Board
from pdn.hardware.network import Network
from pdn.inference.spec import Workload
from pdn.load.program import Load
from pdn.reduction.reduce import reduce_for
from pdn.transient.envelope import DROOP, OVERSHOOT
from pdn.transient.reduced_engine import ring_out
from pdn.transient.screening import search_for

_EDGE_TIME = "workload.edge_time"
SHARE = 0.1  # of a key's value: the change that slopes are quoted for
MAX_KEYS = 2000
_STEP = 0.02  # h: large beside the models' errors, and small beside the curvature
_MODEL_ERROR = 2e-2  # of the swing; it cancels in a difference (see `_at_rows`)
_SEARCH_ERROR = 1e-5  # of the swing; it does not cancel
_OF_A_BANK = "count", "capacitance_scale", "esr_scale", "esl", "mounting"
_OF_A_LEVEL = "copper", "dielectric", "decap", "decap_esr", "*resistance", "*inductance"
_OF_THE_REGULATOR = "load_line", "bandwidth", "phases", "compensator.*"
_OF_THE_CHIP = "load.voltage_exponent", "clock.threshold", "clock.latency", "clock.stretch"


@dataclass(frozen=True)
class Slope:
    """What adding `change` to a key does to the worst droop and overshoot, in volts."""

    key: str
    value: float  # SI
    change: float  # a tenth of the value, or one part for an empty bank
    droop: float
    overshoot: float
    # What it does to the margins of the whole budget. Older files have neither.
    droop_margin: float | None = None
    overshoot_margin: float | None = None


def design_keys(board: Board, workload: Workload) -> dict[str, float]:
    """Return the value of each key that shapes the supply."""
    values = numbers(board, "board.")
    patterns = [f"board.{part}.{key}" for part in ("bank.*", "*.shunt") for key in _OF_A_BANK]
    patterns += [f"*.{key}" for key in _OF_A_LEVEL]
    patterns.append("*.model.*_scale")
    patterns += [f"board.*regulator.{key}" for key in _OF_THE_REGULATOR]
    patterns += [f"board.{key}" for key in _OF_THE_CHIP]
    chosen = {key for pattern in patterns for key in matching(pattern, values)}
    for own in board.supplies:
        if own.regulator and own.regulator.compensator:
            chosen.discard(f"board.{own.key}regulator.bandwidth")

    def acts(key: str) -> bool:
        part, _, name = key.rpartition(".")
        return name == "count" or bool(values[key] and values.get(f"{part}.count", 1))

    found = {key: value for key, value in values.items() if key in chosen and acts(key)}
    if len(found) > MAX_KEYS:
        raise InputError(
            f"{board.name}: over the limit of {MAX_KEYS:,} keys to rank; merge some parts"
        )
    return found | ({_EDGE_TIME: workload.edge_time} if workload.edge_time else {})


def slopes(
    board: Board,
    workload: Workload,
    excerpt: Excerpt,
    base: Assessment,
    advance: Callable[[float], object] = lambda keys: None,
) -> list[Slope]:
    """Return a slope for each of the `design_keys`, largest first. `base` has no change."""
    values, own_network = design_keys(board, workload), base.solution.problem.network
    regulator = f"board.{board.supply(base.rail).key}regulator"

    def network(key: str, value: float) -> Network:
        return assemble(with_number({"board": board}, key, value)["board"].compensated())

    def solved(key: str, value: float) -> Floats:
        edited, slower = workload, 1.0
        if key == _EDGE_TIME:
            edited, slower = workload.changed({"edge_time": value}), value / values[key]
        loads = [excerpt.cut(edited.load(board.rail.voltage))]
        if base.paused:  # the worst pause's length is at a maximum, so it need not follow
            loads.append(replace(base.paused.load, ramp=slower * base.paused.load.ramp))
        changed = own_network if key == _EDGE_TIME else network(key, value)
        solve = _at_rows if tangents else _everywhere
        return solve(changed.for_rail(base.rail), loads, base)

    def slope(key: str, value: float) -> Slope:
        low, high = (value * (1 - _STEP), value * (1 + _STEP)) if value else (0, 1)
        change = SHARE * value or 1.0
        if tangents and (nudge := nudges.get(key)):
            difference = tangents.difference(nudge, _STEP / NUDGE)
        else:
            difference = solved(key, high) - solved(key, low)
        played, budget = difference * change / (high - low)
        if key in (f"{regulator}.phases", f"{regulator}.inductance"):
            budget += _ripple_slope(board, base.rail, key, low, high) * change
        advance(0.5 if key in nudges else 1)
        return Slope(key, value, change, *played.tolist(), *(-budget).tolist())

    # Assembly holds the interpreter. It goes first, while the scan of edges is still reducing.
    nudges = {}
    for key, value in values.items():
        if value and key != _EDGE_TIME and has_tangents(base):
            nudges[key] = Nudge.between(own_network, network(key, value * (1 + NUDGE)))
            advance(0.5)
    tangents = Tangents.of(base, as_played=True)
    if tangents:
        found = [slope(*item) for item in values.items()]
    else:  # every key is solved, which repays threads and their import
        from joblib import Parallel, delayed

        found = Parallel(-1, require="sharedmem")(delayed(slope)(*item) for item in values.items())
    return sorted(found, key=lambda slope: -max(abs(slope.droop), abs(slope.overshoot)))


def _ripple_slope(board: Board, rail: str, key: str, low: float, high: float) -> Floats:
    """Return the volts of ripple on each side, for each unit of a key."""
    if key.endswith(".phases"):  # only whole phases interleave
        low, high = max(int(low), 1), int(high) + 1
    boards = (with_number({"board": board}, key, value)["board"] for value in (low, high))
    before, after = (np.array(rail_ripples(own)[rail]) for own in boards)
    return np.asarray((after - before) / (high - low))


def _everywhere(network: Network, loads: list[Load], base: Assessment) -> Floats:
    """Return both sides as played and in the budget, (2, 2), from whole solves."""
    cache = ModelCache(network, (), any_skew=False).expect(loads)
    solutions = [cache.solve(load) for load in loads]
    return np.array([solutions[0].extremes, np.max([own.reached for own in solutions], axis=0)])


def _at_rows(network: Network, loads: list[Load], base: Assessment) -> Floats:
    """Return the same for a linear circuit, at the nodes where `base` is at or near its worst.

    A truncated model's error jumps as modes come and go. The whole Krylov model's is far below its
    bound and nearly the same on both sides of a difference, so a rough one is enough. A circuit
    that has not changed keeps its model.
    """
    if network.die_nodes.size != base.solution.problem.network.die_nodes.size:
        return _everywhere(network, loads, base)
    sides, size = (DROOP, OVERSHOOT), swing(base.solution)
    worst = [worst_places(base.solution, side, False) for side in sides]
    worst += [worst_places(own, side, True) for side in sides for own in deciding(base, side)]
    rows = np.unique([row for places in worst for _, row in places])
    problem, own_circuit = Problem.of(network, loads[0]), base.solution.problem.network.circuit
    if network.circuit is own_circuit and (reduction := base.solution.engine.reduction):
        model = replace(reduction.model, basis=reduction.model.basis[rows])
    else:
        system = problem.system.with_rows(rows, sensed=rows)
        model = reduce_for(system, problem.drive, _MODEL_ERROR * size).sensed

    def extremes(load: Load, load_line: float) -> Floats:
        own = Problem.of(network, load)
        counted = model.plus_feedthrough(-load_line * own.drawn)
        drive = own.drive.held(ring_out(model))
        search = search_for(counted, drive, _SEARCH_ERROR * size)
        return np.asarray(search.envelope(np.array([0, drive.duration])).by_phase.max(axis=(0, 2)))

    reached = [extremes(load, network.limit_load_line) for load in loads]
    played = extremes(loads[0], 0.0) if network.limit_load_line else reached[0]
    return np.array([played, np.max(reached, axis=0)])
