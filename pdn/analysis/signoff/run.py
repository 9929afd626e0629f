"""The main job: a whole workload on a board, at every die node."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pdn.analysis.common.inputs import open_design
from pdn.analysis.common.options import TOLERANCE, checked_tolerance
from pdn.analysis.signoff.events import event_times
from pdn.analysis.signoff.result import DieMaps, Phase, Signoff
from pdn.analysis.signoff.surface import Surface, by_die
from pdn.analysis.solving.judged import Judged
from pdn.analysis.solving.mesh_error import mesh_error, other_mesh, solve_other
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.regulation import loop_margins
from pdn.analysis.solving.solved import Solved
from pdn.analysis.solving.static import static_drop
from pdn.background import second_core
from pdn.errors import InputError
from pdn.hardware.spec import Board
from pdn.progress import progress
from pdn.solver.system import DROOP, OVERSHOOT

MAX_BIN_VALUES = 2**27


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

    Raises
    ------
    UnstableError
        If the regulator oscillates or cannot start the load, so that there is no droop to report.
    """
    tolerance = checked_tolerance(tolerance)
    design = open_design(board, workload, settings)
    design.check_outputs(output, plot=plot)
    built, network, load = design.built, design.network, design.waveform.load
    problem, finer = Problem.of(network, load), built.remeshed(2) if refine else None
    most = MAX_BIN_VALUES // problem.system.probes.size
    if not 1 <= bins <= most:
        raise InputError(f"bins: is {bins}; on this mesh, give from 1 to {most:,}")

    with second_core() as background, progress("Solving", load.duration) as advance:
        coarse = background.start(
            lambda: solve_other(other_mesh(built), load, tolerance, background.check)
        )
        loop = background.start(loop_margins, built)
        solved = Solved.of(problem, tolerance, engine, bins, advance)
        replay = background.start(solved.replayed)
        phases, dies = _maps(solved)
        refined = 0.0 if refine else None
        if finer:
            fine = Solved.of(Problem.of(finer.network(), load), tolerance, engine)
            refined = solved.differs_from(fine)
        discretisation = mesh_error(solved, load, coarse.result(), refined or 0.0)
        judged = Judged(solved, replay.result(), discretisation)
        crossover, phase_margin = loop.result() or (None, None)

    droop_margin, overshoot_margin = solved.margins.tolist()
    run = Signoff(
        verdict=judged.verdict,
        board=design.board.name,
        workload=design.workload.name,
        voltage=network.voltage,
        offset=network.offset,
        max_droop=network.max_droop,
        max_overshoot=network.max_overshoot,
        limit_load_line=network.limit_load_line,
        droop_margin=droop_margin,
        overshoot_margin=overshoot_margin,
        error=judged.error,
        mesh_error=judged.mesh_error,
        replay_error=judged.replay_error,
        refined_change=refined,
        crossover=crossover,
        phase_margin=phase_margin,
        tolerance=tolerance,
        engine=solved.engine.name,
        edge_time=design.workload.edge_time or float(load.ramp.min()),
        worst_droop=solved.worst(DROOP),
        worst_overshoot=solved.worst(OVERSHOOT),
        phases=phases,
        notes=(*design.notes, *solved.problem.notes),
        bins=np.linspace(0, load.duration, bins + 1),
        dies=dies,
        inputs=design.record() | {"edges": load.edges},
        system=solved.problem.system,
        drive=solved.problem.drive,
        solved=solved.engine,
    )
    if output:
        run.save(output)
    if plot:
        from pdn.plots.signoff import save_overview

        save_overview(run, plot)
    return run


def _maps(solved: Solved) -> tuple[tuple[Phase, ...], dict[str, DieMaps]]:
    problem, engine = solved.problem, solved.engine
    load, network = problem.drive.load, problem.network
    by_phase = solved.from_rail(solved.envelope.by_phase)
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
    by_bin = solved.from_rail(solved.envelope.by_bin) + solved.error
    worst_static = max((held.drop for held in static), key=np.max) - network.offset
    maps = *by_phase[played].swapaxes(0, 1), *by_bin.swapaxes(0, 1), worst_static

    events = event_times(engine, solved.envelope)
    time = np.unique(np.concatenate(list(events.values())))
    frames = by_die(engine.volts(time) - network.offset, network.dies)
    dies = {}
    for grid, droop, *own in zip(
        network.dies, frames, *(by_die(values, network.dies) for values in maps), strict=True
    ):
        surfaces = {e: Surface(grid, t, droop[np.searchsorted(time, t)]) for e, t in events.items()}
        dies[grid.name] = DieMaps(grid, own[0], own[1], own[2], own[3], own[4], surfaces)
    return phases, dies
