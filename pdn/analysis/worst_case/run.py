"""`pdn.worst_case`: the most that any load within limits can move the supply."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pdn.analysis.common import options
from pdn.analysis.common.inputs import Design, open_either
from pdn.analysis.common.options import checked_tolerance
from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.budget import BudgetItem, supply_items
from pdn.analysis.solving.damping import clock_note, damped, sensor_model, trips
from pdn.analysis.solving.linear import Linear
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.rails import others_taken_as_linear
from pdn.analysis.solving.regulation import always_linear, within_limits
from pdn.analysis.solving.solution import Solution
from pdn.analysis.worst_case.current_limits import CurrentLimits
from pdn.analysis.worst_case.result import Figures, WorstCase
from pdn.base.arrays import Floats
from pdn.base.background import second_core
from pdn.base.files import HDF5, TABLE
from pdn.base.progress import progress, stage
from pdn.frequency.periodic import Periodic
from pdn.frequency.worst_case import PortLimits, WorstLoad, worst_load
from pdn.hardware.board import Board
from pdn.load.program import Load
from pdn.reduction.model import ReducedModel
from pdn.transient.march import March

TOLERANCE = 5e-4  # V; a model for every load on every block costs far more than one for a workload


@stage("Finding the worst case")
def worst_case(
    board: Board | str | Path,
    workload: Any = None,
    *,
    low: options.Quantity | None = None,
    high: options.Quantity | None = None,
    edge: options.Quantity | None = None,
    limits: Mapping[str, options.Range] | None = None,
    cap: options.Quantity | None = None,
    together: bool = False,
    rail: str | None = None,
    tolerance: float | str = TOLERANCE,
    settings: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
    waveform: str | Path | None = None,
    plot: str | Path | None = None,
) -> WorstCase:
    """Find the largest droop and overshoot that any load within limits can cause.

    Parameters
    ----------
    board, workload, settings, tolerance
        As for `signoff`. Each block's limits come from the workload, unless given.
    low, high
        The least and the most current of all blocks, in amperes. With no workload and no
        `limits`, the whole die moves as one.
    edge
        The shortest time in which a block can cross its range, in seconds. It is a slew limit.
    limits
        The range of a block, a kind or a cluster, as in `{"tensor": "20A:400A"}`.
    cap
        The most current that the blocks may draw at once, in amperes.
    together
        Keep the blocks of each kind in step, rather than let each do its own worst.
    rail
        The one to judge, on a board that has several. A workload still loads them all.
    output, waveform, plot
        Where to write the result (.h5, .csv or .xlsx), the load as a workload, and a picture.

    Returns
    -------
    WorstCase
        The bound on each side in volts, its margins, and the waveform that reaches it.

    Examples
    --------
    >>> bound = pdn.worst_case("zhang-2014", low="0 A", high="0.1 A", edge="10 ns")
    >>> [each.load for each in bound.figures]
    ['static drop', 'single step', 'worst case']
    """
    tolerance = checked_tolerance(tolerance)
    opened = open_either(board, workload, settings, rail)
    opened.check_outputs((output, HDF5 + TABLE), (waveform, TABLE), plot=plot)
    network, design = opened.network, opened if isinstance(opened, Design) else None
    load = design.waveform.load if design else None
    names, allowed = CurrentLimits(low, high, edge, limits or {}, cap, together).on(network, load)
    problem = Problem.of(network, Load.from_points([0, 1], allowed[:2], names))
    # A bound takes the load's damping where it is least.
    negative = network.response is not None and network.response.exponent < 0
    problem = damped(problem, (allowed.high if negative else allowed.low)[problem.drive.channel])
    supply = supply_items(opened.built, network.rail)
    played = Problem.of(network, load) if load else None
    linear, waves, figures = _solve(problem, allowed, played, tolerance, supply)
    time, current, ends = _joined([wave for pair in waves for wave in pair], allowed)
    model, rogue = linear.models[0], Load.from_points(time, current, names)
    states = March(model, replace(problem.drive, load=rogue)).at(time)
    seen = replace(model, basis=model.basis[[wave.node for wave in waves[0]]])
    reached = linear.figures([np.array([wave.reached for wave in pair]) for pair in waves])
    tripping = _trips(linear, allowed)
    edge_time = float(allowed.edges.min())
    result = WorstCase(
        board=opened.board.name,
        workload=design.workload.name if design else None,
        figures=figures,
        budget=supply,
        reached=Figures("waveform", *reached),
        linear=not tripping and _stays_linear(linear, allowed),
        error=linear.error_at(max(figures[-1].droop, figures[-1].overshoot), edge_time),
        edge_time=edge_time,
        cap=allowed.cap if allowed.capped else None,
        max_droop=network.max_droop,
        max_overshoot=network.max_overshoot,
        limit_load_line=network.limit_load_line,
        droop_time=ends[0],
        overshoot_time=ends[1],
        notes=(
            *opened.notes,
            *problem.notes,
            *others_taken_as_linear(network),
            *(clock_note(network) if tripping else ()),
        ),
        inputs=opened.record(),
        channel=np.array(names),
        low=allowed.low,
        high=allowed.high,
        time=time,
        current=current,
        node_droop=seen.volts(*states) - problem.network.offset,
    )
    result.write(output, plot)
    if waveform:
        result.save_waveform(waveform)
    return result


def _solve(
    problem: Problem,
    limits: PortLimits,
    workload: Problem | None,
    tolerance: float,
    supply: tuple[BudgetItem, ...],
) -> tuple[Linear, list[tuple[WorstLoad, WorstLoad]], tuple[Figures, ...]]:
    """Return the model, the droop and overshoot waves of each of its forms, and the figures."""
    with second_core() as background, progress("Searching", 2) as advance:
        check = background.check
        own = workload and background.start(Solution.of, workload, tolerance, "auto", 1, check)
        linear = Linear.of(problem, limits[:3], 0.0, tolerance, supply)
        advance(1)
        models = linear.models
        pending = [background.start(worst_load, model, limits, -1, check) for model in models]
        waves = [
            (worst_load(m, limits, 1), p.result()) for m, p in zip(models, pending, strict=True)
        ]
        rows = {
            "static drop": linear.figures([_static(model, limits) for model in models]),
            "single step": linear.figures(
                [_single_step(linear, model, limits) for model in models]
            ),
        }
        if own:
            played = Assessment(own.result(), None, supply)
            rows["this workload"] = np.r_[played.solution.extremes, played.margins].tolist()
    rows["worst case"] = linear.figures([np.array([w.bound for w in pair]) for pair in waves])
    return linear, waves, tuple(Figures(name, *row) for name, row in rows.items())


def _static(model: ReducedModel, limits: PortLimits) -> Floats:
    """Return the extremes of held currents. Under a cap, the blocks that matter most fill first."""
    resistance, extremes = model.basis @ model.static, []
    for ohms in (resistance, -resistance):
        order = np.argsort(-ohms, axis=1)
        ranked = np.take_along_axis(ohms, order, axis=1)
        filled = np.cumsum((limits.high - limits.low)[order], axis=1)
        amperes = np.diff(np.minimum(filled, limits.cap - limits.low.sum()), prepend=0)
        extremes.append((ohms @ limits.low + (ranked.clip(0) * amperes).sum(axis=1)).max())
    return np.array(extremes)


def _single_step(linear: Linear, model: ReducedModel, limits: PortLimits) -> Floats:
    """Return the extremes when every block rises at once, settles, and falls at once."""
    span, drive = limits.high - limits.low, linear.problem.drive
    share = min((limits.cap - limits.low.sum()) / span.sum(), 1)
    breakpoints = share * np.unique(limits.edges.astype(np.float32)).astype(
        float
    )  # merges rounding
    rise = np.minimum(np.outer(breakpoints, limits.slew), share * span)
    levels = limits.low + np.vstack([0 * span, rise, rise[-1] - rise])
    step = Load.from_points(np.arange(len(levels)), levels, drive.load.channels)
    ramp = np.diff(breakpoints, prepend=0)
    length = np.append(ramp[:-1], ramp[-1] + March(model, drive).memory)  # the last one settles
    step = replace(step, ramp=np.tile(ramp, 2), length=np.tile(length, 2))
    return Periodic(model, linear.tolerance).once(replace(drive, load=step))


def _trips(linear: Linear, limits: PortLimits) -> bool:
    """Say whether some load within the limits trips an adaptive clock."""
    network = linear.problem.network
    if not (sensors := sensor_model(network, linear.models[0])):
        return False
    return trips(network, worst_load(sensors, limits, 1).bound + linear.error)


def _stays_linear(linear: Linear, limits: PortLimits) -> bool:
    problem, sensed = linear.problem, linear.sensed
    loop = problem.network.regulator
    if not loop or always_linear(problem, limits.low, limits.high, sensed):
        return True
    signals = [replace(sensed, basis=row[None]) for row in sensed.basis]
    extremes = [[worst_load(signal, limits, sign).bound for signal in signals] for sign in (1, -1)]
    return within_limits(loop, np.array(extremes))


def _joined(waves: list[WorstLoad], limits: PortLimits) -> tuple[Floats, Floats, list[float]]:
    """Play the waves in turn, each held for an edge; return the points and each worst instant."""
    pause, times, currents, ends = 2 * limits.edges.max(), [], [], list[float]()
    for wave in waves:
        start = ends[-1] + 2 * pause if ends else 0.0
        times.append(start + np.append(wave.time, wave.time[-1] + pause))
        currents.append(np.vstack([wave.current, wave.current[-1]]))
        ends.append(float(times[-1][-2]))
    time, current = np.concatenate(times), np.vstack(currents)
    return time, current, ends
