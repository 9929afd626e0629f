"""From a solved board to its `Currents`.

Each branch turns `R i^2` to heat, with two exceptions. A load line is the regulator's control at
work, and burns nothing. A buck's own loss is its phases' resistance, on the current in its coils.

The loads take `set point x current`, less what their own droops cost them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from pdn.analysis.signoff.heat import BumpArray, Currents, Loss
from pdn.analysis.solving.bump_currents import CurrentLimit, solved_gains
from pdn.analysis.solving.model_cache import ModelCache
from pdn.analysis.solving.solution import Solution
from pdn.base.arrays import Floats
from pdn.base.progress import stage
from pdn.circuit.labels import Role
from pdn.hardware.network import Network
from pdn.hardware.placement import Placed
from pdn.load.integrals import phase_durations
from pdn.load.program import Load
from pdn.transient.branch_currents import Wanted, carried
from pdn.transient.engines import start_engine
from pdn.transient.protocol import Engine, Progress, silent
from pdn.transient.responding_engine import RespondingEngine

# Of the swing in the dies' voltage. An engine's tolerance is in volts, so under a light load it
# says little of the currents, and they get an engine of their own.
_MOST_ERROR = 0.005
_STILL = 1e-7  # V: a swing this small is rounding
_NO_HEAT = 1e-12  # of the largest loss; less is rounding too


@stage("Finding bump currents and losses")
def find_currents(
    solution: Solution, stack: Sequence[Placed], advance: Progress = silent
) -> Currents:
    """Work out the maps and the losses. `with_limits` adds the verdicts.

    Parameters
    ----------
    solution
        The board under the workload as played.
    stack
        The board's levels.
    advance
        Called now and then, and may raise to stop the work.

    Returns
    -------
    Currents
    """
    problem, arrays = solution.problem, solved_gains(solution)
    network, drive = problem.network, problem.drive
    is_load = np.arange(drive.channel.size) < drive.channel.size - len(drive.corrections)
    loads = sparse.csc_array(problem.system.B @ sparse.diags_array(1.0 * is_load))
    branches = np.concatenate([np.empty(0, np.int64), *(a.record.branches for a in arrays)])
    heating = _heating(network)
    found = carried(_accurate_engine(solution), Wanted(branches, heating, loads), advance)

    durations, means = phase_durations(drive), solution.port_means()
    sizes = {placed.name: (placed.outline.width, placed.outline.height) for placed in stack}
    played, bumps, first = np.flatnonzero(durations), [], 0
    for array in arrays:
        own, record = slice(first, first := first + array.counts.size), array.record
        rms = np.sqrt(found.mean_square[played, own]) / array.counts
        maps = array.counts, array.means(means[played]), rms, found.peak[own] / array.counts
        places = array.positions[:, 0], array.positions[:, 1]
        level = record.terminals[0]
        size = (0.0, 0.0) if record.positions is None else sizes[level]
        bumps.append(BumpArray(record.label.name, level, *size, *places, *maps))

    phases = {drive.load.phases[phase]: float(durations[phase]) for phase in played}
    heat = found.heat[played].clip(0)
    heat[heat < _NO_HEAT * heat.max()] = 0
    whole_run = np.average(heat, axis=0, weights=durations[played])
    resistive = np.unique(network.circuit.part[heating != 0])
    losses = [
        Loss(
            network.circuit.parts[part].name,
            float(whole_run[part]),
            dict(zip(phases, heat[:, part].tolist(), strict=True)),
        )
        for part in sorted(resistive, key=lambda part: -whole_run[part])
    ]
    die_powers = means @ (_set_points(network) @ loads) - found.droop_power
    return Currents(phases, tuple(bumps), tuple(losses), die_powers[played])


def lockstep_currents(
    cache: ModelCache, load: Load, engine: str, stack: Sequence[Placed], advance: Progress = silent
) -> Currents:
    """Do as `find_currents`, under the nominal load, with the peaks raised by its scatter.

    Mean squares cost the square of the ports at every edge, and neither skew nor variation moves
    them much. No verdict rests on them: limits are judged on the means of the load as played.
    """
    found = find_currents(cache.solve(load.nominal(), engine), stack, advance)
    bumps = (replace(array, peak=load.most_scatter * array.peak) for array in found.bumps)
    return replace(found, bumps=tuple(bumps))


def with_limits(currents: Currents, limits: Sequence[CurrentLimit]) -> Currents:
    """Give each array its limit's verdict."""
    by_part = {limit.part: limit for limit in limits}
    bumps = tuple(replace(array, limit=by_part.get(array.part)) for array in currents.bumps)
    return replace(currents, bumps=bumps)


def _set_points(network: Network) -> Floats:
    """Return the volts at no load of each unknown that is a die's node, and zero for the others."""
    volts = np.zeros(network.circuit.unknowns)
    for rail in network.every_rail():
        volts[rail.die_nodes] = rail.voltage + rail.offset
    return volts


def _heating(network: Network) -> Floats:
    """Return the ohms in each branch that make heat."""
    circuit = network.circuit
    ohms = circuit.resistance * ~circuit.of_kind(Role.REGULATOR, Role.CONTROLLER)
    for record in network.parts:
        if record.label.kind == Role.REGULATOR and record.lumped and record.count is not None:
            ohms[record.branches] = record.lumped.resistance  # a buck, as it has phases
    return np.asarray(ohms)


def _accurate_engine(solution: Solution) -> Engine:
    engine, problem = solution.engine, solution.problem
    if isinstance(engine, RespondingEngine):
        engine = engine.with_true_means()
    swing = float(solution.envelope.by_phase.max(axis=0).sum(axis=0).max())
    error = engine.reduction.lifting.model.error if engine.reduction else solution.envelope.error
    if error <= _MOST_ERROR * swing or swing < _STILL:
        return engine
    return start_engine(
        problem.system, replace(engine.drive, hold=0.0), _MOST_ERROR * swing, engine.name
    )
