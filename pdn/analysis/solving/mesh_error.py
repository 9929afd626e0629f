"""Estimates the discretisation error, from the same load on other meshes.

If the error falls at least as fast as the cell size, the change from a mesh half as fine is at
least the error; at second order it is three times the error. That argument needs a mesh that
already shows every feature. A board whose mesh may not is also solved on one that does, and then

    error = |own - resolved| + SAFETY |resolved - half of resolved|

Where the last term is large, it is mostly that of the planes, whose meshes are cheap to double. The
same argument then starts from their doubled mesh, and at second order overstates by half as much:

    SAFETY (|change from halving the dies| + 2 |change from doubling the planes|)

Blocks too small for the mesh or for the bumps, and extracted networks, add terms of their own.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pdn.analysis.solving.fit_error import fit_error
from pdn.analysis.solving.hot_spots import between_bumps, hidden_volts
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.response import PlantMaker, plant_for, reusing
from pdn.analysis.solving.solution import Solution
from pdn.base.progress import stage
from pdn.hardware.assembly import assemble
from pdn.hardware.board import Board
from pdn.hardware.die_sheet import DieSheet, die_sheets
from pdn.hardware.dies import Die
from pdn.hardware.meshing import USUAL_DIE_MESH, has_narrow_blocks, has_narrow_supply, is_sheet
from pdn.hardware.network import Network
from pdn.load.program import Load
from pdn.reduction.reduce import Reducer, reduce_for
from pdn.transient.responding_engine import RespondingEngine
from pdn.transient.spaced import MANY_CLUSTERS

_LOOSER = 3  # the other meshes only give an estimate, so their tolerance can be this much wider
_SAFETY = 1.25  # at first order, as for a peak at a die's edge, the change only equals the error
# Below these, half the mesh has too few cells for its error to fall in step with their size.
_LEAST_MESH, _LEAST_DIE_MESH = 12, 16
_WORTH_SHARPENING = 0.02  # of the larger of droop and overshoot, from the set point
_MOST_DOUBLED_MESH = 64  # planes finer than half of this are not doubled
_MANY_CHIPLETS = 4  # with fewer, dies that are solved again may as well have the usual mesh


class OtherMeshes(NamedTuple):
    """The circuits that a board's own is compared with."""

    resolved: Network | None  # None if the board's own mesh shows every feature
    half: Network  # half as fine as that one
    sheets: tuple[DieSheet | None, ...]  # the dies of the resolved mesh
    # With the dies of `half`: the resolved planes, and those doubled. Empty if that is too costly.
    planes: tuple[Network, ...] = ()


class OtherSolutions(NamedTuple):
    """One load on `OtherMeshes`."""

    resolved: Solution | None
    half: Solution
    sheets: tuple[DieSheet | None, ...]
    planes: Callable[[], list[Solution]]  # solves those, if they are wanted


def resolving(board: Board) -> tuple[Board, bool]:
    """Return a board on meshes that show its features, and whether to grade its dies as well.

    If its dies need no grading, its own meshes serve.
    """
    resolved = board.with_meshes(partial(max, _LEAST_MESH))
    resolved = resolved.with_meshes(partial(max, _LEAST_DIE_MESH), only=["die"])
    if _meshes(resolved) == _meshes(board) and not _needs_graded_dies(board):
        return board, False
    if len(board.chiplet) < _MANY_CHIPLETS:
        resolved = resolved.with_meshes(partial(max, USUAL_DIE_MESH), only=["die"])
    return resolved, True


def halved(mesh: int) -> int:
    return round(mesh / 2)


@stage("Building meshes for the mesh error")
def other_meshes(board: Board) -> dict[str, OtherMeshes]:
    """Build the board on other meshes, for each rail; none if no mesh stands for a sheet."""
    resolved, graded = resolving(board.compensated())
    half = resolved.with_meshes(halved)
    if _meshes(half) == _meshes(resolved):
        return {}
    whole = assemble(resolved, graded) if graded else None
    return {
        rail.rail: OtherMeshes(
            whole.for_rail(rail.rail) if whole else None,
            rail,
            die_sheets(resolved, graded, rail.rail),
        )
        for rail in assemble(half, graded).every_rail()
    }


def solve_roughly(
    network: Network,
    load: Load,
    tolerance: float,
    advance: Callable[[float], object] = lambda seconds: None,
    reducer: Reducer = reduce_for,
    make_plant: PlantMaker = plant_for,
) -> Solution:
    """Solve the nominal load: scatter costs far more to solve, and hardly changes an estimate."""
    problem = Problem.of(network, load.nominal())
    return Solution.of(
        problem, _LOOSER * tolerance, advance=advance, reducer=reducer, make_plant=make_plant
    )


@stage("Estimating the mesh error")
def solve_other(
    meshes: OtherMeshes | None,
    load: Load,
    tolerance: float,
    advance: Callable[[float], object] = lambda seconds: None,
    reducer: Reducer = reduce_for,
    make_plant: PlantMaker = plant_for,
) -> OtherSolutions | None:
    """Solve a load on each of the other meshes."""
    if meshes is None:
        return None
    solve = partial(
        solve_roughly,
        load=load,
        tolerance=tolerance,
        advance=advance,
        reducer=reducer,
        make_plant=make_plant,
    )
    resolved = solve(meshes.resolved) if meshes.resolved else None
    return OtherSolutions(
        resolved, solve(meshes.half), meshes.sheets, lambda: [*map(solve, meshes.planes)]
    )


def mesh_error(
    solution: Solution, load: Load, other: OtherSolutions | None, reducer: Reducer = reduce_for
) -> float:
    """Estimate how far the droop, the overshoot or a margin is from that of a converged mesh.

    Parameters
    ----------
    solved
        The board under `load`.
    other
        What `solve_other` gave for them.
    reducer
        Makes the model for the nominal load, if that needs one of its own.

    Returns
    -------
    float
        Volts, with the doubt that extracted networks leave.
    """
    if other is None:
        return fit_error(solution)
    own = _under_nominal_load(solution, load, reducer)
    resolved = other.resolved or own
    change = own.differs_from(resolved) + _error_of_resolved(resolved, other)
    hidden = hidden_volts(resolved, other.sheets) + between_bumps(resolved, other.sheets)
    return load.most_scatter * (change + hidden) + fit_error(solution)


def _error_of_resolved(resolved: Solution, other: OtherSolutions) -> float:
    error = _SAFETY * resolved.differs_from(other.half)
    if error > _WORTH_SHARPENING * resolved.envelope.by_phase.max() and (planes := other.planes()):
        own, doubled = planes
        sharper = _SAFETY * (resolved.differs_from(own) + 2 * doubled.differs_from(own))
        return max(sharper, error / 2)  # a gain beyond second order is two meshes agreeing by luck
    return error


def error_from_finer_mesh(solution: Solution, change: float) -> float:
    """Return the error, in volts, shown by a `change` on a mesh twice as fine.

    At first order that change is half of the error.
    """
    return 2 * change + fit_error(solution)


def _needs_graded_dies(board: Board) -> bool:
    """Say whether a die has details for which there is no closed form."""
    regulators = (own.regulator for own in board.supplies if own.regulator)
    sensed = [regulator.sense.at for regulator in regulators if regulator.sense]
    return any(
        has_narrow_supply(placed) or (placed.name in sensed and has_narrow_blocks(placed))
        for placed in board.stack
        if isinstance(placed.level, Die) and is_sheet(placed)
    )


def _meshes(board: Board) -> list[int]:
    return [placed.level.mesh for placed in board.stack]


def _under_nominal_load(solution: Solution, load: Load, reducer: Reducer) -> Solution:
    if (nominal := load.nominal()) is load:
        return solution
    engine, problem = solution.engine, solution.problem
    # A model made for skewed clusters need not hold when they move together.
    covered = not load.skew and not problem.drive.corrections
    if covered and isinstance(engine, RespondingEngine):
        problem = replace(problem, drive=replace(problem.drive, load=nominal))
        return Solution.of(problem, engine.tolerance, make_plant=reusing(engine.plant))
    # Among many clusters, a model of them all in lockstep costs less than searching theirs.
    if covered and problem.drive.cluster.max() < MANY_CLUSTERS and (reduction := engine.reduction):
        problem = replace(problem, drive=replace(problem.drive, load=nominal))
        return Solution.of(problem, engine.tolerance, "reduced", reducer=lambda *_: reduction)
    return Solution.of(Problem.of(problem.network, nominal), engine.tolerance, reducer=reducer)
