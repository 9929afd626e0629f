"""Judges each limited array of bumps, with the error in its worst current counted at the bad end.

Means need only DC, so the board is solved again on a graded mesh twice as fine, and

    error = |own - fine| + what is still to gain beyond the fine mesh

Current crowds into the bumps at an array's rim and under a busy block, over the distance

    reach = pitch sqrt(R_bump / R_sheets)

which a mesh's cells may far exceed. A cell of side `h` then shows a line of current `Q` as

    f(h) = Q (1 - rho) / h          rho + 1 / rho = 2 + (h / reach)^2

while the first row of real bumps has `Q (1 - exp(-pitch / reach)) / pitch`. So what a place gains
from a mesh half as fine is `f(h) - f(2 h)`, and what it has still to gain follows in proportion.
That is never taken as less than the gain itself, which holds at first order. Blocks narrower than
two cells add the closed form of `hot_spots.py`.
"""

from dataclasses import dataclass
from functools import partial
from operator import mul

import numpy as np
from scipy import sparse

from pdn.analysis.solving.bump_currents import (
    BumpGains,
    CurrentLimit,
    bump_gains,
    bump_records,
    solved_gains,
)
from pdn.analysis.solving.division import block_amperes
from pdn.analysis.solving.fit_error import fit_error
from pdn.analysis.solving.hot_spots import drawing_boxes, hidden_static_drop
from pdn.analysis.solving.mesh_error import halved, resolving
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.solution import Solution
from pdn.base.arrays import Floats, Ints
from pdn.circuit.labels import Role
from pdn.hardware.assembly import assemble
from pdn.hardware.board import Board
from pdn.hardware.die_sheet import DieSheet, die_sheets
from pdn.hardware.geometry import cell_of, on_a_grid
from pdn.hardware.meshing import cell_count
from pdn.hardware.network import Network, PartRecord
from pdn.load.drive import Drive
from pdn.load.integrals import phase_means
from pdn.load.program import Load

_SAFETY = 1.5  # at first order the change only equals the error, and in a corner two rims add up
_LEAST_CHANGE = 0.06  # of the worst current's excess over the mean, lest two meshes agree by luck
_MOST_CELLS = 150_000  # in the finer mesh, over all rails: about a second to build and solve
_ROUNDING = 1e-6  # of a current, in a direct solve
_LINKS = 4  # that meet at a node of a sheet
_RIVAL = 0.5  # of the worst phase's current: a lighter phase is not examined for hot spots


@dataclass(frozen=True, eq=False)
class CrowdingMeshes:
    """One rail on two graded meshes, which are solved at DC alone."""

    fine: Network
    half: Network  # half as fine as that
    sheets: tuple[DieSheet | None, ...]  # the dies of `fine`


def crowding_meshes(board: Board, network: Network) -> dict[str, CrowdingMeshes]:
    """Build a board's meshes for each rail; none if no array has a limit, or nothing is meshed."""
    if not any(record.max_current for record in bump_records(network)):
        return {}
    half, _ = resolving(board)
    fine = half.with_meshes(partial(mul, 2))
    if cell_count(fine.stack) == cell_count(half.stack):
        return {}
    if cell_count(fine.stack) * len(network.rail_names) > _MOST_CELLS:
        fine, half = half, half.with_meshes(halved)
    rails = zip(assemble(fine, True).every_rail(), assemble(half, True).every_rail(), strict=True)
    return {a.rail: CrowdingMeshes(a, b, die_sheets(fine, True, a.rail)) for a, b in rails}


def judge_bumps(
    solution: Solution, load: Load, meshes: CrowdingMeshes | None
) -> tuple[CurrentLimit, ...]:
    """Judge each of a rail's arrays that has a limit. The first rail takes the return's as well.

    Parameters
    ----------
    solution
        The board under `load`.
    meshes
        The same rail's, or None for no mesh error.

    Returns
    -------
    tuple of CurrentLimit
    """
    network = solution.problem.network
    if not any(_is_judged(record, network) for record in bump_records(network)):
        return ()
    port_means, fitted = solution.port_means(), fit_error(solution)
    arrays, limits = solved_gains(solution), []
    errors = np.zeros((len(arrays), 2))
    if meshes:
        errors = _mesh_errors(arrays, solution.problem.drive.channel, load, meshes)
    for array, (mesh_error, placement) in zip(arrays, errors.tolist(), strict=True):
        record = array.record
        if record.max_current and _is_judged(record, network):
            by_phase = array.means(port_means).max(axis=1)
            worst, phase = float(by_phase.max()), load.phases[by_phase.argmax()]
            error = _ROUNDING * worst + placement + fitted / _resistance(network, array)
            names = record.label.name, record.label.key, record.terminals[0], record.terminals[1]
            limits.append(CurrentLimit(*names, phase, worst, record.max_current, error, mesh_error))
    return tuple(limits)


def _is_judged(record: PartRecord, network: Network) -> bool:
    rails = network.rail_names
    owner = record.label.rail if record.label.rail in rails else rails[0]
    return bool(record.max_current) and owner == network.rail


def _mesh_errors(
    arrays: list[BumpGains], channel: Ints, load: Load, meshes: CrowdingMeshes
) -> Floats:
    """Return amperes, (arrays, 2): the mesh's error, and the doubt of where real bumps lie.

    Each mesh carries the load with no scatter. `channel` is that of each port of `arrays`.
    """
    nominal, network, errors = load.nominal(), meshes.fine, []
    means = phase_means(Drive.direct(nominal))  # (phases, channels)
    fine_problem, half_problem = (Problem.of(own, nominal) for own in (meshes.fine, meshes.half))
    corrections = channel.max() + 1 - means.shape[1]
    own_means = np.pad(means, ((0, 0), (0, corrections)))[:, channel]
    for own, array, half in zip(
        arrays, *map(bump_gains, (fine_problem, half_problem)), strict=True
    ):
        if not _is_judged(array.record, network):
            errors.append((0.0, 0.0))
            continue
        by_phase = array.means(means[:, fine_problem.drive.channel])
        fine, coarse = by_phase.max(axis=0), half.means(means[:, half_problem.drive.channel]).max(0)
        beyond_fine = max(
            _SAFETY * abs(fine.max() - coarse.max()),
            _hidden_at_rims(network, array, fine, half, coarse),
            _LEAST_CHANGE * (fine.max() - np.average(fine, weights=array.counts)),
        )
        hidden, placement = _under_blocks(network, meshes.sheets, array, by_phase, load, means)
        to_fine = abs(own.means(own_means).max() - fine.max())
        errors.append((to_fine + beyond_fine + _SAFETY * hidden, placement))
    return np.multiply(errors, load.most_scatter)


def _hidden_at_rims(
    network: Network, array: BumpGains, currents: Floats, half: BumpGains, coarse: Floats
) -> float:
    """Return the amperes by which some place may yet come to exceed the worst of `currents`."""
    if not on_a_grid(*half.positions.T):  # pads, which are the circuit itself
        return 0.0
    gained = (currents - _nearby_largest(half, coarse, array.positions)).clip(0)
    bad_end = currents + _SAFETY * _still_to_gain(network, array) * gained
    return float(bad_end.max() - currents.max())


def _nearby_largest(array: BumpGains, values: Floats, points: Floats) -> Floats:
    """Return the largest of an array's `values` in the nine places nearest each point."""
    lines, cells, nearest = [], [], []
    for axis in 1, 0:
        own, cell = np.unique(array.positions[:, axis], return_inverse=True)
        lines.append(own)
        cells.append(cell + 1)
        nearest.append(np.searchsorted((own[1:] + own[:-1]) / 2, points[:, axis]))
    padded = np.zeros((lines[0].size + 2, lines[1].size + 2))
    np.maximum.at(padded, tuple(cells), values)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
    largest = windows[*nearest].max(axis=(1, 2))
    return np.asarray(np.where(largest > 0, largest, values.max()))


def _still_to_gain(network: Network, array: BumpGains) -> Floats:
    """Return `(real bumps - f(h)) / (f(h) - f(2 h))` for each branch, or one if that is less."""
    sheets = sum(_sheet_resistance(network, array, level) for level in array.record.terminals)
    per_pitch = np.sqrt(sheets / _resistance(network, array))  # pitch / reach
    if not per_pitch:
        return np.ones(array.counts.size)
    # A piece cut off by a keep-out is as coarse as the cell that it lies in.
    cell = np.sqrt(_nearby_largest(array, array.counts, array.positions))  # h / pitch

    def shown(pitches: Floats) -> Floats:
        side = pitches * per_pitch
        return np.asarray(2 / (side + np.sqrt(side**2 + 4)) * per_pitch)  # f(h), for Q = pitch

    real = -np.expm1(-per_pitch)
    return np.asarray(((real - shown(cell)) / (shown(cell) - shown(2 * cell))).clip(1))


def _resistance(network: Network, array: BumpGains) -> float:
    """Return the ohms of one of an array, with its spreading and any vias or bumps in series."""
    place = array.record.terminals, array.record.label.rail
    in_series = [own for own in bump_records(network) if (own.terminals, own.label.rail) == place]
    ohms = np.sum([network.circuit.resistance[own.branches] for own in in_series], axis=0)
    return float((ohms * array.counts).min())


def _sheet_resistance(network: Network, array: BumpGains, level: str) -> float:
    """Return the ohms a square of a level's metal, from the links at its usual node; or zero."""
    circuit, rail = network.circuit, array.record.label.rail
    for record in network.parts:
        if (record.label.kind, record.label.level, record.label.rail) == (Role.METAL, level, rail):
            links: Ints = record.branches
            ends = abs(sparse.csc_array(circuit.incidence[:, links]))
            conductance = ends @ (1 / circuit.resistance[links])
            # A long, thin cell only ever raises the sum, so the least among inner nodes is square.
            inner = conductance[(degree := ends.sum(axis=1)) == degree.max()]
            return float(_LINKS / inner.min())
    return 0.0


def _under_blocks(
    network: Network,
    sheets: tuple[DieSheet | None, ...],
    array: BumpGains,
    currents: Floats,
    load: Load,
    channel_means: Floats,
) -> tuple[float, float]:
    """Return the amperes that a die's narrow blocks hide, and those of where its bumps lie."""
    names = [die.name for die in network.dies]
    if array.record.label.level not in names:
        return 0.0, 0.0
    number = names.index(array.record.label.level)
    die, sheet = network.dies[number], sheets[number]
    if not (sheet and (die.blocks or sheet.pieces)):
        return 0.0, 0.0
    shares = np.column_stack([block_amperes(network, name, load) for name in load.channels])
    boxes, shares = drawing_boxes(network, number, sheet, shares)
    on_blocks = channel_means @ shares.T
    cells = [cell_of(sheet.lines[axis], array.positions[:, axis]) for axis in (1, 0)]
    ohms, hidden, placement = _resistance(network, array), 0.0, 0.0
    for phase in np.flatnonzero(currents.max(axis=1) >= _RIVAL * currents.max()):
        by_cell = np.zeros(die.nodes.shape)
        np.maximum.at(by_cell, tuple(cells), currents[phase])
        beyond = ohms * (by_cell - currents.max())
        volts = hidden_static_drop(sheet, boxes, abs(on_blocks[phase]), beyond)
        hidden, placement = max(hidden, volts[0] / ohms), max(placement, volts[1] / ohms)
    return hidden, placement
