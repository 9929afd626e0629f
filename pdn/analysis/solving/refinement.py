"""Finer meshes, for when the mesh error alone keeps a verdict open.

The error is shared out among the levels by taking them from half their mesh to the whole of it,
one at a time. Only those that carry a good part of it are refined.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import mul

from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.bump_currents import CurrentLimit
from pdn.analysis.solving.excerpt import Excerpt
from pdn.analysis.solving.fit_error import fit_error
from pdn.analysis.solving.hot_spots import between_bumps, drawn_load, hidden_volts
from pdn.analysis.solving.mesh_error import halved, resolving, solve_roughly
from pdn.analysis.solving.model_cache import ModelCache, side_jobs
from pdn.analysis.solving.solution import Solution
from pdn.base.progress import stage
from pdn.hardware.assembly import assemble
from pdn.hardware.board import Board
from pdn.hardware.die_sheet import die_sheets
from pdn.hardware.dies import Die
from pdn.hardware.meshing import cell_count, has_narrow_blocks, has_narrow_supply, is_sheet
from pdn.hardware.network import Network
from pdn.hardware.placement import MAX_NODES
from pdn.hardware.spec import LEVELS
from pdn.inference.settings import MAX_SPREAD
from pdn.load.program import Load

MAX_ADDED_NODES = 120_000  # by all refinements together: about a gigabyte, and some seconds
_LONG_LOAD = 100_000  # edges
_GOOD_PART = 0.25  # of the error of the level that carries most


def judge_refining(
    board: Board, cache: ModelCache, load: Load, two_cores: bool
) -> tuple[Board, ModelCache, Assessment]:
    """Judge a load as sign-off does. Return the last meshes too, and the models built on them."""
    given, better = board, foreseen(board, cache, load)
    while True:
        if better:
            board, cache = better, ModelCache.of(better, cache.tolerance, rail=cache.network.rail)
        assessment = cache.judge(load, replay=True, two_cores=two_cores)
        if not (better := finer(given, board, assessment)):
            return board, cache, assessment


def worth_foreseeing(network: Network, load: Load) -> bool:
    """Say whether solving a load costs several times what its heaviest tokens in lockstep do."""
    is_long = load.steps > _LONG_LOAD and load.may_pause
    has_stand_in = load.most_scatter - 1 <= MAX_SPREAD and not network.response
    return bool(is_long and load.variation and has_stand_in)


def foreseen(
    board: Board, cache: ModelCache, load: Load, most_die_nodes: int = MAX_NODES
) -> Board | None:
    """Do as `finer` before a costly load is solved, so that it is seldom solved twice.

    The stand-in has its clusters in lockstep, and all their scatter as jitter. Its pauses, which
    mostly decide a verdict, are then the load's own but for the skew.
    """
    if not worth_foreseeing(cache.network, load):
        return None
    lockstep = replace(Excerpt.heaviest(load).cut(load).nominal(), jitter=load.most_scatter - 1)
    judged = cache.expect([load]).judge(lockstep, two_cores=True)
    # An excerpt's bumps have other means than the load's.
    return finer(board, board, judged.with_limits(()), most_die_nodes)


@stage("Choosing finer meshes")
def finer(
    given: Board, board: Board, assessment: Assessment, most_die_nodes: int = MAX_NODES
) -> Board | None:
    """Return the next meshes on which to judge a board, or None if no finer ones would help.

    Parameters
    ----------
    given
        The board on the user's meshes.
    board
        The same on the meshes that gave `assessment`: `given`, or what the last call returned.
    most_die_nodes
        How many die nodes the caller has room for.
    """
    if not assessment.needs_finer_mesh:
        return None
    open_arrays = [limit for limit in assessment.current_limits if limit.needs_finer_mesh]
    open_rails = [
        own
        for own in (replace(rail, bumps=()) for rail in assessment.rails)
        if own.needs_finer_mesh and _on_an_exact_mesh(board, own).verdict != "inconclusive"
    ]
    if not (open_rails or open_arrays):
        return None
    most_nodes = min(cell_count(given.stack) + MAX_ADDED_NODES, MAX_NODES)

    def fits(larger: Board) -> bool:
        dies = [placed for placed in larger.stack if isinstance(placed.level, Die)]
        return cell_count(larger.stack) <= most_nodes and cell_count(dies) <= most_die_nodes

    # Meshes too coarse to estimate from are raised first, which may be all that is needed.
    resolved, _ = resolving(board)
    if cell_count(resolved.stack) > cell_count(board.stack) and fits(resolved):
        return resolved

    if not open_rails:
        doubled = _doubled_at(board, open_arrays[0])
        return next((own for own in doubled if own != board and fits(own)), None)

    assessment = open_rails[0]  # any other comes up again on the next meshes
    side = assessment.margins.argmin()
    deciding = max(assessment.solutions, key=lambda solution: solution.reached[side])
    errors = _errors_by_level(board, deciding)
    if sum(errors.values()) < assessment.error:  # any gain would be lost in the solver's own error
        return None
    chosen = board
    for level in sorted(errors, key=errors.__getitem__, reverse=True):
        if errors[level] < _GOOD_PART * max(errors.values()):
            break
        factors = (4, 2) if level == "die" and _has_narrow_details(board) else (2,)
        candidates = (chosen.with_meshes(partial(mul, factor), [level]) for factor in factors)
        chosen = next(filter(fits, candidates), chosen)
    return chosen if cell_count(chosen.stack) > cell_count(board.stack) else None


def refinement_notes(given: Board, solution: Board) -> tuple[str, ...]:
    """Say which meshes were made finer than they were given, if any."""
    changes = [
        f"{after.name} {before.level.mesh} to {after.level.mesh}"
        for before, after in zip(given.stack, solution.stack, strict=True)
        if before.level.mesh != after.level.mesh
    ]
    if not changes:
        return ()
    return (f"the mesh error left the verdict open, so meshes were refined: {', '.join(changes)}",)


def _doubled_at(board: Board, array: CurrentLimit) -> list[Board]:
    """Return the board twice as fine on both sides of an array of bumps, and then above it only."""
    levels = {own.name: "die" if isinstance(own.level, Die) else own.name for own in board.stack}
    sides = [levels[name] for name in (array.level, array.beneath) if name in levels]
    return [board.with_meshes(partial(mul, 2), chosen) for chosen in (sides, sides[:1])]


def _on_an_exact_mesh(board: Board, assessment: Assessment) -> Assessment:
    """Keep only the doubt that no mesh removes: of extracted networks, and of where bumps lie."""
    sheets = die_sheets(board, False, assessment.rail)
    doubts = (
        fit_error(solution) + between_bumps(solution, sheets) for solution in assessment.solutions
    )
    return replace(assessment, mesh_error=max(doubts))


def _errors_by_level(board: Board, own: Solution) -> dict[str, float]:
    """Return the volts by which each level's mesh moves `own`, the board's solution."""
    board = board.compensated()
    resolved, graded = resolving(board)
    solve = partial(solve_roughly, load=drawn_load(own), tolerance=own.engine.tolerance)
    levels = [level for level in LEVELS if getattr(board, level)]
    steps = [resolved.with_meshes(halved, levels[done:]) for done in range(len(levels) + 1)]
    rail = own.problem.network.rail

    def solve_on(meshed: Board) -> Solution:
        return solve(assemble(meshed, graded).for_rail(rail))

    with side_jobs(own.problem.network) as background:
        finest = background.start(solve_on, steps[-1])
        solutions = [*map(solve_on, steps[:-1]), finest.result()]
    changes = (after.differs_from(before) for before, after in pairwise(solutions))
    errors = dict(zip(levels, changes, strict=True))
    errors["die"] += hidden_volts(solutions[-1], die_sheets(resolved, graded, rail))
    if graded:
        errors["die"] += solve(assemble(board).for_rail(rail)).differs_from(solutions[-1])
    return errors


def _has_narrow_details(board: Board) -> bool:
    dies = [placed for placed in board.stack if isinstance(placed.level, Die) and is_sheet(placed)]
    return any(has_narrow_blocks(die) or has_narrow_supply(die) for die in dies)
