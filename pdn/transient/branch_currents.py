"""What a circuit's branches carry under a load: mean squares, peaks, heat and the power delivered.

With a reduced model, a current is `c x` for `x = [u; patterns]`, so its mean square is
`c mean(x x^T) c^T` (`moments.py`), and its peak comes from the peak search. The stepper takes its
own time steps once more, with the currents as outputs, and sums them by the trapezoidal rule.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdn.base.arrays import Floats, Ints, Sparse, batches
from pdn.circuit.system import OutputGroup, System
from pdn.load.drive import Drive
from pdn.load.integrals import per_second, phase_durations
from pdn.load.thinning import distinct_tokens
from pdn.reduction.excitation import excitation
from pdn.reduction.model import ReducedModel
from pdn.reduction.reduce import Lifting
from pdn.reduction.whole import for_outputs, whole_circuit
from pdn.transient.march import March
from pdn.transient.moments import mean_products
from pdn.transient.protocol import Engine, Progress, silent
from pdn.transient.search import Search
from pdn.transient.stepping_engine import SteppingEngine

PEAK_TOLERANCE = 0.005  # of a branch's RMS current in its worst phase, which its peak exceeds
_EVEN_STEPS = 2.5  # the largest ratio of two steps that a parabola spans
_SAME_CURRENT, _SAME_LENGTH = 0.004, 0.01  # shares within which one token stands for another
# Of the same RMS current, for the worst load within the limits; real loads show a fiftieth of it.
_TRUNCATION = 0.05
# Of the bound on a part's dynamics. Where those make up much of the RMS current, as under a short
# load, a faint bump needs many patterns. Among kernels, the DC part carries nearly all of it.
_LEFT_OUT, _LEFT_OUT_OF_KERNELS = 1e-3, 0.012
_LONG_LOAD, _MANY_MODES = 1000, 64  # steps and modes, past which a smaller model repays its making
# Steps among which scatter averages out of the means, and comes near its limit in the peaks.
_MANY_DRAWS = 20_000
_FAINT = 1e-3  # of the largest in a part: a current that small is held as if it were this


class Wanted(NamedTuple):
    """The currents and powers to find."""

    branches: Ints  # whose mean squares and peaks are wanted
    heating: Floats  # Ohm, (branches of the circuit,): the resistance in each that makes heat
    loads: Sparse  # csc (unknowns, ports): the part of `B` that is a load's current


class Carried(NamedTuple):
    """Means are over each phase of the load, and are zero for one that never runs."""

    mean_square: Floats  # A2, (phases, wanted branches)
    peak: Floats  # A, (wanted branches,): the largest either way, ring-out included
    heat: Floats  # W, (phases, parts)
    droop_power: Floats  # W, (phases,): the loads' currents times their own droops


def carried(engine: Engine, wanted: Wanted, advance: Progress = silent) -> Carried:
    """Find what the branches carry, on the model or the time steps that an engine already has.

    Returns
    -------
    Carried
    """
    if not engine.reduction:
        assert isinstance(engine, SteppingEngine)
        return _from_steps(engine, wanted, advance)
    lifting, drive, load = engine.reduction.lifting, engine.drive, engine.drive.load
    if load.most_scatter == 1 or load.steps < _MANY_DRAWS or drive.corrections:
        return _from_model(lifting, drive, wanted, advance)
    unscattered = replace(drive, load=replace(load, jitter=0.0, variation=0.0))
    found = _from_model(lifting, unscattered, wanted, advance)
    return found._replace(peak=load.most_scatter * found.peak)


def _from_model(lifting: Lifting, drive: Drive, wanted: Wanted, advance: Progress) -> Carried:
    circuit, ports = lifting.step.circuit, drive.channel.size
    loads = excitation(drive)
    left_out = _LEFT_OUT_OF_KERNELS if _is_plain_kernels(drive) else _LEFT_OUT
    model, current, at_ports = whole_circuit(lifting, loads, wanted.loads, left_out)
    products = mean_products(model, replace(drive, hold=0.0), advance)

    heat = np.zeros((len(products), len(circuit.parts)))
    for part in range(len(circuit.parts)):
        branches = np.flatnonzero((circuit.part == part) & (wanted.heating != 0))
        for batch in batches(branches.size, current.shape[1]):
            own, ohms = current[branches[batch]], wanted.heating[branches[batch]]
            heat[:, part] += np.tensordot(products, own.T * ohms @ own)

    rows = current[wanted.branches]
    del current  # on a fine mesh, the largest array of a sign-off after the basis
    rows = rows.astype(float, copy=False)
    mean_square = np.array([np.vecdot(rows @ phase, rows) for phase in products]).clip(0)
    rms, parts = np.sqrt(mean_square.max(axis=0)), circuit.part[wanted.branches]
    largest = np.zeros(len(circuit.parts))
    np.maximum.at(largest, parts, rms)
    scale = np.maximum(rms, _FAINT * largest[parts])
    rows /= np.where(scale > 0, scale, 1)[:, None]
    if rows.size and drive.load.steps > _LONG_LOAD and model.poles.size > _MANY_MODES:
        model, rows = for_outputs(model, rows, loads, lifting.step.rate, _TRUNCATION)
    peak = scale * _peaks(model, rows, drive, advance)
    return Carried(mean_square, peak, heat, np.tensordot(products[:, :ports], at_ports))


def _is_plain_kernels(drive: Drive) -> bool:
    """Say whether a load is a long run of kernels, with no bursts and no regulator at a limit."""
    load = drive.load
    bursts = any(activity.burst for activity in load.activities)
    return load.steps > _LONG_LOAD and not (drive.recorded or bursts or drive.corrections)


def _peaks(model: ReducedModel, rows: Floats, drive: Drive, advance: Progress) -> Floats:
    """Return the largest size of `rows @ x`, for rows whose RMS in some phase is one."""
    if not rows.any():
        return np.zeros(len(rows))
    load, ports = drive.load, drive.channel.size
    outputs = replace(
        model,
        shape=np.pad(model.shape, ((ports, 0), (0, 0))),
        static=np.eye(rows.shape[1], ports),
        basis=rows,
    )
    if not drive.corrections:  # which are tied to their times
        load = distinct_tokens(load, _SAME_CURRENT, _SAME_LENGTH)
    # As one phase, so that the peaks of a heavy one spare the search of a light one.
    runs = load.runs.copy()
    runs["phase"] = 0
    drive = replace(drive, load=replace(load, runs=runs, phases=load.phases[:1]))
    search = Search(March(outputs, drive), PEAK_TOLERANCE)
    search.floor[:] = 1 - PEAK_TOLERANCE
    found = search.envelope(np.array([0, drive.duration]), advance=lambda _: advance(0.0))
    return np.asarray(found.by_bin[0].max(axis=0))


def _from_steps(engine: SteppingEngine, wanted: Wanted, advance: Progress) -> Carried:
    circuit, load, ports = engine.system.circuit, engine.drive.load, wanted.loads.shape[1]
    branches = np.union1d(wanted.branches, np.flatnonzero(wanted.heating))
    droops = OutputGroup("droop", "V", ports)
    system = System.of_unknowns(circuit, engine.system.B, wanted.loads.T, (droops,))
    currents = OutputGroup("current", "A", branches.size)
    system = system.with_group(currents, system.currents(branches))

    durations, chosen = phase_durations(engine.drive), np.searchsorted(branches, wanted.branches)
    squares, droop_energy = np.zeros((durations.size, branches.size)), np.zeros(durations.size)
    peak = np.zeros(chosen.size)
    before = np.empty(0), np.empty((0, chosen.size))  # the last sample that a chunk does not repeat
    for time, amperes, outputs in engine.stepped(system):
        droop, current = np.split(outputs, [ports], axis=1)
        # Each step counts in the phase of its middle, and half of it goes to each of its ends.
        phase = load.runs["phase"][load.run_at((time[1:] + time[:-1]) / 2)]
        halves = (phase == np.arange(durations.size)[:, None]) * np.diff(
            time.clip(0, load.duration)
        )
        weights = (np.pad(halves, ((0, 0), (1, 0))) + np.pad(halves, ((0, 0), (0, 1)))) / 2
        squares += weights @ current**2
        droop_energy += weights @ np.vecdot(amperes, droop)
        sizes = abs(current[:, chosen])
        peak = np.maximum(peak, _crests(np.append(before[0], time), np.vstack([before[1], sizes])))
        before = time[-2:-1], sizes[-2:-1]
        advance(0.0)

    mean_square = per_second(squares, durations)
    in_part = sparse.csr_array(
        (wanted.heating[branches], (circuit.part[branches], np.arange(branches.size))),
        shape=(len(circuit.parts), branches.size),
    )
    heat = (in_part @ mean_square.T).T
    return Carried(mean_square[:, chosen], peak, heat, per_second(droop_energy, durations))


def _crests(time: Floats, values: Floats) -> Floats:
    """Return each column's largest value, by a parabola through the highest sample's neighbours."""
    top, columns = values.argmax(axis=0), np.arange(values.shape[1])
    inner = columns[(top > 0) & (top < time.size - 1)]
    crests, at = values[top, columns], top[inner] + np.array([[-1], [0], [1]])
    steps = np.diff(time[at], axis=0)
    slopes = np.diff(values[at, inner], axis=0) / steps
    bend = (slopes[0] - slopes[1]) / steps.sum(axis=0)  # above zero, as the first is a rise
    # Across a change of step, as at a breakpoint, the samples need not lie on one smooth curve.
    smooth = steps.max(axis=0) <= _EVEN_STEPS * steps.min(axis=0)
    crests[inner] += smooth * (slopes[0] - bend * steps[0]) ** 2 / (4 * bend)
    return np.asarray(crests)
