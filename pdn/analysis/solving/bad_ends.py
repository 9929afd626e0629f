"""The items of the budget that take further solves, each with something at its bad end.

Every such solve gives a rise in one load's droop and overshoot. Over the workload and its pauses,

    item = max (reached + rise) - max reached
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.budget import RIPPLE, TOLERANCE, BudgetItem, total
from pdn.analysis.solving.solution import Solution
from pdn.base.arrays import Floats
from pdn.base.background import second_core
from pdn.hardware.assembly import assemble
from pdn.hardware.board import Board
from pdn.hardware.network import Network
from pdn.hardware.omissions import DECAP_TIME, Omissions, omissions
from pdn.load.drive import Drive
from pdn.load.integrals import phase_means
from pdn.load.program import Load

_FELT_EDGE = 25 * DECAP_TIME  # s; under slower edges, the decap's ESR does nothing but damp
_FINEST_MESH = 32  # half of a usual die's
_NOISE = 5e-6  # V; less would print as zero, and two solves differ by as much
_MEAN_EDGE = 0.1  # of a looped load's length: slow enough to leave the die's ringing out


class Rise(NamedTuple):
    """What one bad end adds to one load's droop and overshoot, and what is in it."""

    volts: Floats  # may be negative
    causes: tuple[str, ...] = ()


def board_omissions(board: Board, own: Network, half: Network | None) -> dict[str, Omissions]:
    """Return each rail's bad ends. A rise is a difference, so a coarse mesh serves, if any does."""
    if half and max(placed.level.mesh for placed in board.stack) > 2 * _FINEST_MESH:
        half = assemble(board.with_meshes(lambda mesh: min(mesh, _FINEST_MESH)))
    # Models are kept by circuit, and the board's own must not be given a rough one.
    return omissions(board, half or replace(own, circuit=replace(own.circuit)))


def omitted_rises(
    omitted: Omissions,
    load: Load,
    known: Solution | None,
    solve: Callable[[Network, Load], Solution],
) -> list[Rise]:
    """Compare a load's `solve` at each bad end with that on the given circuit.

    `known` is the load on some circuit, which saves a solve if it is that one.
    """
    ends = [(omitted.network, omitted.causes)] if omitted.network else []
    if omitted.with_esr and _has_fast_edges(load):
        ends.append((omitted.with_esr, (*omitted.causes, "a typical decap_esr")))
    rises = []
    if ends:
        if not (known and known.problem.network.circuit is omitted.given.circuit):
            known = solve(omitted.given, load)
        reached, scatter = known.reached, load.most_scatter
        rises = [Rise(scatter * (solve(end, load).reached - reached), why) for end, why in ends]
    if load.loops_on:
        held, cut = (solve(omitted.given, own).reached for own in _mean_held_and_cut(load))
        if (later := np.maximum(held - cut, 0)).max() > _NOISE:
            rises = [
                Rise(volts + later, (*causes, "the model's loops going on"))
                for volts, causes in (Rise(np.zeros(2)), *rises)
            ]
    return rises


def _has_fast_edges(load: Load) -> bool:
    low, high, slew = Drive.direct(load).limits
    return bool((high - low < _FELT_EDGE * slew).any())


def _mean_held_and_cut(load: Load) -> tuple[Load, Load]:
    """Return a step to a load's mean that lasts for ever, and one that ends with the load."""
    mean = phase_means(Drive.direct(load))[0]
    time = load.duration * np.array([0, _MEAN_EDGE, 1 - _MEAN_EDGE, 1])
    current = np.array([load.initial, mean, mean, load.initial])
    held, cut = (Load.from_points(time[:rows], current[:rows], load.channels) for rows in (2, 4))
    return held, cut


def with_omissions(found: Assessment, rises: Sequence[list[Rise]]) -> Assessment:
    """Add the item that covers the `rises` of each of its solutions, with a note of its causes."""
    return _with_item(found, "omissions", rises)


def with_response(found: Assessment) -> Assessment:
    """Add what the set point's tolerance and the ripple do through a chip that responds.

    A high set point hides as much droop from the detector, but then holds the die up too.
    The load's current, and so its swing, moves by its exponent times the tolerance.
    """
    network = found.solution.problem.network
    tolerance, ripple = (
        total(item for item in found.supply if item.item == name).max()
        for name in (TOLERANCE, RIPPLE)
    )
    if not (network.response and tolerance + ripple):
        return found
    width = tolerance + ripple + found.error + found.mesh_error
    share = network.response.exponent * tolerance / network.voltage
    rises = []
    for solution in found.solutions:
        with second_core() as background:
            lower = background.start(solution.with_threshold, -width)
            high, low = solution.with_threshold(width), lower.result()
        # The droop is worst at the low set point, and the overshoot at the high one.
        swing = solution.envelope.by_phase.max(axis=(0, 2))
        drawn = np.maximum(share * swing * [-1, 1], 0)
        ends = np.zeros(2), high - [2 * tolerance, 0], low - [0, 2 * tolerance]
        rises.append([Rise(volts + drawn) for volts in ends])
    return _with_item(found, "response", rises)


def _with_item(found: Assessment, name: str, rises: Sequence[list[Rise]]) -> Assessment:
    worst = np.max([solution.reached for solution in found.solutions], axis=0)
    added, causes = np.zeros(2), tuple[str, ...]()
    for solution, own in zip(found.solutions, rises, strict=True):
        for rise in own:
            if ((over := solution.reached + rise.volts - worst) > added + _NOISE).any():
                added, causes = np.maximum(added, over), max(causes, rise.causes, key=len)
    if not added.any():
        return found
    note = (f"the budget's {name} are, at their bad end: {'; '.join(causes)}",) if causes else ()
    item = BudgetItem(name, *added.tolist())
    return replace(found, supply=(*found.supply, item), remarks=found.remarks + note)
