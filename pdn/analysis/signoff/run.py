"""The main job: a whole workload on a board, at every die node."""

from collections.abc import Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pdn.analysis.common.inputs import Design, open_design
from pdn.analysis.common.options import TOLERANCE, checked_tolerance
from pdn.analysis.signoff.counting import Thresholds, read_thresholds, with_counts
from pdn.analysis.signoff.events import event_times
from pdn.analysis.signoff.heat import Currents
from pdn.analysis.signoff.heating import find_currents, lockstep_currents, with_limits
from pdn.analysis.signoff.memory import require_signoff_memory
from pdn.analysis.signoff.pause import EVENTS as PAUSE_EVENTS
from pdn.analysis.signoff.pause import Pause, pause_event
from pdn.analysis.signoff.record import DieMaps, Phase
from pdn.analysis.signoff.result import Signoff
from pdn.analysis.signoff.surface import Surface, by_die
from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.budget import supply_items_by_rail
from pdn.analysis.solving.mesh_error import error_from_finer_mesh
from pdn.analysis.solving.model_cache import ModelCache, side_jobs
from pdn.analysis.solving.pause import Paused
from pdn.analysis.solving.problem import Problem, has_many_clusters
from pdn.analysis.solving.refinement import finer, foreseen, refinement_notes, worth_foreseeing
from pdn.analysis.solving.regulation import Margins, loop_margins
from pdn.analysis.solving.solution import Solution
from pdn.analysis.solving.static import static_drop
from pdn.base.arrays import Array
from pdn.base.errors import InputError, UnstableError
from pdn.base.files import HDF5
from pdn.base.progress import progress, stage
from pdn.hardware.board import Board
from pdn.hardware.network import Network, naming_rail
from pdn.load.program import Load
from pdn.reduction.basis import storage_type
from pdn.transient.envelope import DROOP, OVERSHOOT

MAX_BIN_VALUES = 2**27


@stage("Signing off")
def signoff(
    board: Board | str | Path,
    workload: Any,
    *,
    settings: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
    plot: str | Path | None = None,
    tolerance: float | str = TOLERANCE,
    bins: int = 32,
    refine: bool = False,
    engine: str = "auto",
    above: Thresholds = (),
) -> Signoff:
    """Solve a whole workload on a board, and judge its droop and overshoot.

    Parameters
    ----------
    board
        A preset, a TOML file or a `Board`.
    workload
        A preset, a TOML or waveform file, a `Workload`, or arrays of seconds and amperes.
    settings
        Keys to change, as in `{"board.die.mesh": 32, "workload.edge_time": "20 ns"}`.
    output, plot
        Where to write the HDF5 result and the overview picture.
    tolerance
        The solver error to stay within, in volts.
    bins
        How many time bins the whole-run surface has.
    refine
        Also solve on a mesh twice as fine, and report how far the answer moves.
    engine
        "reduced" or "stepper", to overrule the choice between them.
    above
        Thresholds of droop, in volts or as in "40 mV", past which to count events and time.

    Returns
    -------
    Signoff
        The verdict, with droop, overshoot, margins and errors in volts, and the maps of each die.

    Raises
    ------
    UnstableError
        If the regulator oscillates or cannot start the load, so that there is no droop to report.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> run = pdn.signoff("zhang-2014", step)
    >>> run.verdict, round(run.static_drop, 6)  # 0.5 A through 20 mOhm
    ('pass', 0.01)
    """
    tolerance = checked_tolerance(tolerance)
    design = open_design(board, workload, settings, several_rails=True)
    design.check_outputs((output, HDF5), plot=plot)
    thresholds = read_thresholds(above, design.network.voltage)
    load = design.waveform.load
    most = MAX_BIN_VALUES // sum(rail.die_nodes.size for rail in design.network.every_rail())
    if not 1 <= bins <= most:
        raise InputError(f"bins: is {bins}; on this mesh, give from 1 to {most:,}")

    built, network = design.built, design.network
    require_signoff_memory(network, load, engine, bins, refine)

    def cache_of(meshed: Board, own: Network, supply: bool = False) -> ModelCache:
        return ModelCache.of(meshed, tolerance, own, any_skew=False, supply=supply)

    room, foresees = MAX_BIN_VALUES // bins, engine != "stepper" and worth_foreseeing(network, load)
    cache = cache_of(built, network, supply=foresees)
    better = foreseen(built, cache, load, room) if foresees else None
    while True:
        if better:
            built, cache = better, cache_of(better, better.network())
        rails, currents = _solve_rails(cache, built, load, engine, bins, refine)
        whole = replace(rails[0].assessment, further=tuple(own.assessment for own in rails[1:]))
        if not (better := finer(design.built, built, whole, room)):
            break
        del cache, rails, whole  # a finer mesh needs their memory

    notes = *design.notes, *whole.notes, *refinement_notes(design.built, built)
    first, *further = (
        with_counts(_result(own, design, notes, tolerance, bins), thresholds) for own in rails
    )
    currents = with_limits(currents, whole.current_limits)
    run = replace(first, verdict=whole.verdict, further=tuple(further), currents=currents)
    if output:
        run.save(output)
    if plot:
        from pdn.analysis.signoff.pictures import save_overview

        save_overview(run, plot)
    return run


class _Solved(NamedTuple):
    """One rail on one set of meshes."""

    assessment: Assessment
    phases: tuple[Phase, ...]
    pauses: dict[str, Pause]
    dies: dict[str, DieMaps]
    loop: Margins | None
    refined_change: float | None


def _solve_rails(
    first: ModelCache, board: Board, load: Load, engine: str, bins: int, refine: bool
) -> tuple[list[_Solved], Currents]:
    """Solve each rail in turn, while the second core works out the errors of those before it."""
    caches, started, rails = (first, *first.further), [], []
    with (
        side_jobs(first.network) as background,
        progress("Solving", len(caches) * load.duration) as advance,
    ):
        supplies = background.start(supply_items_by_rail, board)
        currents: list[Future[Currents]] = []
        if has_many_clusters(first.network, load):
            inputs = (
                first.expect([load, load.nominal()]),
                load,
                engine,
                board.stack,
                background.check,
            )
            currents.append(background.start(lockstep_currents, *inputs))

        def start_currents(solution: Solution) -> None:
            if not currents:  # every rail's solution holds the whole circuit
                job = partial(find_currents, solution, board.stack, background.check)
                currents.append(background.start(job))

        for cache in caches:
            loop = background.start(_loop_margins, board, cache.network)
            try:
                pending = cache.start(load, background, True, engine, bins, advance, start_currents)
            except UnstableError:
                supplies.result()  # if the loop is too fast for its switching, that names the cause
                raise
            started.append((pending, _maps(pending.solution, pending.paused), loop))
        with stage("Finding bump currents and losses"):
            wait(currents)
        for cache, (pending, maps, loop) in zip(caches, started, strict=True):
            supply = supplies.result()[cache.network.rail]
            assessment, refined = pending.assessment(supply), None
            if refine:
                assessment, refined = _checked_on_finer_mesh(assessment, board, cache, load, engine)
            rails.append(_Solved(assessment, *maps, loop.result(), refined))
        return rails, currents[0].result()


def _loop_margins(board: Board, rail: Network) -> Margins | None:
    with naming_rail(rail.rail_label):
        return loop_margins(board, rail.rail)


def _result(
    solved: _Solved, design: Design, notes: tuple[str, ...], tolerance: float, bins: int
) -> Signoff:
    assessment, phases, pauses, dies, loop, refined = solved
    solution, (droop_margin, overshoot_margin) = assessment.solution, assessment.margins.tolist()
    network, load = solution.problem.network, design.waveform.load
    (lowest, highest), tokens = assessment.voltages, design.waveform.tokens
    crossover, phase_margin = loop or (None, None)
    return Signoff(
        verdict=assessment.rail_verdict,
        rail=network.rail,
        rail_verdict=assessment.rail_verdict,
        board=design.board.name,
        workload=design.workload.name,
        voltage=network.voltage,
        offset=network.offset,
        max_droop=network.max_droop,
        max_overshoot=network.max_overshoot,
        limit_load_line=network.limit_load_line,
        droop_margin=droop_margin,
        overshoot_margin=overshoot_margin,
        budget_items=assessment.budget,
        lowest_voltage=lowest,
        highest_voltage=highest,
        pauses=pauses,
        error=assessment.error,
        mesh_error=assessment.mesh_error,
        replay_error=assessment.replay_error,
        refined_change=refined,
        crossover=crossover,
        phase_margin=phase_margin,
        **assessment.clock._asdict(),
        tokens_per_second=tokens and tokens / (load.duration + assessment.clock.time_lost),
        tolerance=tolerance,
        engine=solution.engine.name,
        edge_time=design.workload.edge_time or load.fastest_edge or float(load.ramp.min()),
        worst_droop=solution.worst(DROOP),
        worst_overshoot=solution.worst(OVERSHOOT),
        phases=phases,
        notes=notes,
        bins=np.linspace(0, load.duration, bins + 1),
        dies=dies,
        inputs=design.record() | {"edges": load.edges},
        probes=network.probes,
        system=solution.problem.system,
        drive=solution.problem.drive,
        response=network.response,
        regulator_limits=solution.acting_limits,
        solved=solution.engine,
    )


@stage("Solving a mesh twice as fine")
def _checked_on_finer_mesh(
    assessment: Assessment, board: Board, cache: ModelCache, load: Load, engine: str
) -> tuple[Assessment, float]:
    """Return how far a mesh twice as fine moves the answer, and count that in the mesh error."""
    if not (doubled := board.remeshed(2)):
        return assessment, 0.0
    fine = Solution.of(
        Problem.of(doubled.network().for_rail(assessment.rail), load), cache.tolerance, engine
    )
    change = assessment.solution.differs_from(fine)
    discretisation = max(assessment.mesh_error, error_from_finer_mesh(assessment.solution, change))
    return replace(assessment, mesh_error=discretisation), change


@stage("Mapping the worst moments")
def _maps(
    solution: Solution, paused: Paused | None
) -> tuple[tuple[Phase, ...], dict[str, Pause], dict[str, DieMaps]]:
    problem, engine = solution.problem, solution.engine
    load, network = problem.drive.load, problem.network
    by_phase = solution.from_rail(solution.envelope.by_phase)
    played = np.unique(load.runs["phase"])
    static = [static_drop(problem, engine.resistance, phase) for phase in played]
    durations = np.bincount(load.runs["phase"], np.diff(load.run_start))
    phases = tuple(
        Phase(
            load.phases[phase],
            float(durations[phase]),
            held.peak_current,
            float(held.drop.max() - network.offset),
            *by_phase[phase].max(axis=1).tolist(),
        )
        for phase, held in zip(played, static, strict=True)
    )
    by_bin = solution.from_rail(solution.envelope.by_bin) + solution.error
    worst_static = max((held.drop for held in static), key=np.max) - network.offset
    maps = *by_phase[played].swapaxes(0, 1), *by_bin.swapaxes(0, 1), worst_static

    times = event_times(engine, solution.envelope)
    every = np.unique(np.concatenate(list(times.values())))
    frames: Array = engine.volts(every)
    frames -= network.offset
    frames = frames.astype(storage_type(network.circuit.states), copy=False)
    events = {name: (time, frames[np.searchsorted(every, time)]) for name, time in times.items()}
    del frames
    pauses = {}
    for name, side in PAUSE_EVENTS.items():
        if paused:
            pauses[name], time, droop = pause_event(paused, side)
            events[name] = time, droop

    dies, on_dies = {}, [by_die(values, network.dies) for values in maps]
    for number, grid in enumerate(network.dies):
        surfaces = {
            name: Surface(grid, time, by_die(droop, network.dies)[number])
            for name, (time, droop) in events.items()
        }
        droop, overshoot, bin_droop, bin_overshoot, held = (own[number] for own in on_dies)
        dies[grid.name] = DieMaps(grid, droop, overshoot, bin_droop, bin_overshoot, held, surfaces)
    return phases, pauses, dies
