"""`pdn.sweep`: droop against the rate at which a load repeats."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from pdn.analysis.common import options
from pdn.analysis.common.inputs import Design, open_either
from pdn.analysis.common.options import TOLERANCE, checked_tolerance
from pdn.analysis.solving.budget import BudgetItem, supply_items
from pdn.analysis.solving.damping import clock_note, damped
from pdn.analysis.solving.linear import Linear
from pdn.analysis.solving.problem import Problem, clusters_apart, has_many_clusters
from pdn.analysis.solving.rails import others_taken_as_linear
from pdn.analysis.sweep.cadence import (
    Cadence,
    sharpest_edge,
    square_wave,
    tile_bursts,
    token_stream,
)
from pdn.analysis.sweep.points import AGAINST, RESONANT, Band, Cause, Point
from pdn.analysis.sweep.result import Sweep
from pdn.analysis.sweep.scan import MAX_CROSSINGS, Scanner
from pdn.base.arrays import Floats
from pdn.base.background import Background, second_core
from pdn.base.errors import InputError
from pdn.base.files import HDF5, TABLE
from pdn.base.progress import progress, stage
from pdn.base.units import format_quantity
from pdn.hardware.board import Board
from pdn.inference.spec import Workload
from pdn.load.integrals import phase_durations, phase_means
from pdn.reduction.modes import quality

POINTS = 200  # rates to start from
MAP_POINTS, MAP_ROWS = 60, 7  # so that a map costs about as much as two sweeps
DEPTH = 0.5  # an estimate, for a workload that has no bursts of its own
MAX_SKEWED_BURSTS = 32  # clusters
_LOCKSTEP = "so many clusters are swept in lockstep, with no skew; sign-off includes it"


@stage("Running the sweep")
def sweep(
    board: Board | str | Path,
    workload: Any = None,
    *,
    token_rate: options.Range | None = None,
    burst_rate: options.Range | None = None,
    low: options.Quantity | None = None,
    high: options.Quantity | None = None,
    edge: options.Range | None = None,
    duty: options.Range | None = None,
    batch: options.Range | None = None,
    vary: str = "stretch",
    current: options.Quantity | None = None,
    points: int | None = None,
    rail: str | None = None,
    tolerance: float | str = TOLERANCE,
    settings: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
    plot: str | Path | None = None,
) -> Sweep:
    """Solve the periodic steady state at each rate, and find the rates that build up.

    Parameters
    ----------
    board, workload, settings, tolerance
        As for `signoff`. With no workload, the load is a square wave.
    token_rate, burst_rate
        One of them: a range such as "20Hz:5kHz", or the rates in hertz. With a workload,
        `burst_rate` is that of the bursts inside its matrix kernels.
    low, high
        The square wave's levels, in amperes.
    edge, duty, batch
        The edge time in seconds, the share of a period spent busy, and the batch size. A range,
        such as "0.1:0.9" or "10ns:1us:5", or a list makes a map against it.
    vary
        How the token rate changes: "stretch" the whole token, or only its idle "gap".
    current
        The steady amperes at which a load that follows its voltage damps the board. By default,
        the load's mean; or its highest, if the exponent is negative.
    points
        How many rates to start from. More are added around resonances.
    rail
        The one to judge, on a board that has several. A workload still loads them all.
    output, plot
        Where to write the result (.h5, .csv or .xlsx) and its picture.

    Returns
    -------
    Sweep
        Droop, overshoot and margins in volts at each rate, and the bands of rates to avoid.

    Examples
    --------
    >>> square = {"high": "0.1 A", "edge": "100 ps"}
    >>> found = pdn.sweep("zhang-2014", burst_rate="10MHz:1GHz", points=10, **square)
    >>> round(found.worst.rate, -7)  # 100 pH rings with 30 nF
    90000000.0
    """
    tolerance, rows = checked_tolerance(tolerance), _rows(duty=duty, edge=edge, batch=batch)
    against = next((key for key in rows[0] if rows[0][key] != rows[-1][key]), None)
    given = burst_rate if token_rate is None else token_rate
    if given is None or (token_rate is not None and burst_rate is not None):
        raise InputError("give one rate: --token-rate 20Hz:5kHz, or --burst-rate 1kHz:1GHz")
    tokens, count = token_rate is not None, MAP_POINTS if against else POINTS
    key = "token_rate" if tokens else "burst_rate"
    rates = options.values(key, given, "Hz", count if points is None else points)
    if rates.size * len(rows) > options.MAX_POINTS:
        raise InputError(f"the map is over the limit of {options.MAX_POINTS:,} points; use fewer")
    opened = open_either(board, workload, settings, rail)
    opened.check_outputs((output, HDF5 + TABLE), plot=plot)
    network, spec = opened.network, opened.workload if isinstance(opened, Design) else None
    _check_choices(spec, tokens, vary, rows[0], low is not None, high is not None)
    assumed = _assumed(spec, tokens)
    if isinstance(opened, Design) and _sweeps_in_lockstep(opened, tokens):
        spec = opened.workload.changed({"skew": 0})
        assumed.append(_LOCKSTEP)
    if spec:
        name = spec.name
        cadences = [_cadence(spec, opened.board.rail.voltage, tokens, vary, row) for row in rows]
    else:
        name, cadences = _squares(low, high, rows)
    problem = _about(Problem.of(network, cadences[0].at(rates[0])), current)

    lines, notes = list[list[Point]](), [*opened.notes, *problem.notes, *assumed]
    notes += others_taken_as_linear(network)
    with second_core() as background, progress("Sweeping", len(rows)) as advance:
        scanner = _scanner(
            problem,
            cadences,
            rates,
            tolerance,
            supply_items(opened.built, network.rail),
            background,
        )
        for row, cadence in zip(rows, cadences, strict=True):
            line, whole = scanner.scan(cadence, rates, advance)
            labels: dict[str, Any] = {against: row[against]} if against else {}
            lines.append([replace(point, **labels) for point in line])
            if not whole:
                notes.append(f"only the {MAX_CROSSINGS:,} strongest crossings were solved")
    if not all(point.linear for line in lines for point in line):
        notes += clock_note(network)
    found, rooflines = list(chain(*lines)), {cadence.roofline for cadence in cadences}
    error = scanner.linear.error_at(
        max(max(point.droop, point.overshoot) for point in found),
        min(sharpest_edge(cadence.at(rates[-1])) for cadence in cadences),
    )
    bands = [b for pair in zip(cadences, lines, strict=True) for b in _bands(scanner, *pair, error)]
    result = Sweep(
        board=opened.board.name,
        load=name,
        swept="token" if tokens else "burst",
        against=against,
        points=tuple(found),
        avoid=tuple(bands),
        finding=_finding(scanner, cadences[0], found, bands),
        roofline=rooflines.pop() if len(rooflines) == 1 else None,
        max_droop=network.max_droop,
        max_overshoot=network.max_overshoot,
        limit_load_line=network.limit_load_line,
        budget=scanner.linear.supply,
        error=error,
        notes=tuple(dict.fromkeys(notes)),
        inputs=opened.record(),
    )
    result.write(output, plot)
    return result


def _about(problem: Problem, current: options.Quantity | None) -> Problem:
    """Return the problem with its load's damping, at a steady current."""
    response, drive = problem.network.response, problem.drive
    if not (response and response.follows_voltage):
        if current is not None:
            raise InputError("current: this board's load is ideal; drop it, or add a [load] table")
        return problem
    amperes = np.average(phase_means(drive), axis=0, weights=phase_durations(drive))
    if response.exponent < 0:
        levels = drive.load.current[:, drive.channel]
        amperes = levels[(levels @ problem.drawn).argmax()]
    if current is not None:
        amperes = amperes * options.quantity("current", current, "A") / (amperes @ problem.drawn)
    return damped(problem, amperes)


def _rows(**given: options.Range | None) -> list[dict[str, float]]:
    """Return the duty, edge and batch of each row of a map, leaving out those not given."""
    axes = {
        k: options.values(k, v, AGAINST[k], MAP_ROWS) for k, v in given.items() if v is not None
    }
    if "batch" in axes:
        axes["batch"] = np.unique(axes["batch"].round())
    if "duty" in axes and not 0 < axes["duty"][0] <= axes["duty"][-1] < 1:
        raise InputError("duty: give a share above 0 and below 1, as in 0.5 or 10%:90%")
    if sum(axis.size > 1 for axis in axes.values()) > 1:
        raise InputError("a map has two axes; give a range for only one of duty, edge and batch")
    count = max((axis.size for axis in axes.values()), default=1)
    return [{key: float(axis[n % axis.size]) for key, axis in axes.items()} for n in range(count)]


def _check_choices(
    spec: Workload | None, tokens: bool, vary: str, row: dict[str, float], low: bool, high: bool
) -> None:
    if vary not in ("stretch", "gap"):
        raise InputError(f"vary: is {vary!r}; use stretch or gap")
    if vary == "gap" and (not tokens or "duty" in row):
        raise InputError(
            "vary: gap sets the duty of a token; use it with --token-rate and no --duty"
        )
    if spec and not (spec.model or spec.plain) and (vary == "gap" or "duty" in row):
        raise InputError(f"{spec.name}: a recording has no idle gap to set; drop --duty and --vary")
    if spec and not (spec.model or spec.plain or tokens):
        raise InputError(f"{spec.name}: a recording has no kernels to burst; use --token-rate")
    if spec and not spec.model and "batch" in row:
        raise InputError(f"{spec.name}: only a model has a batch; drop --batch")
    if spec and (low or high):
        raise InputError("low, high: these make a square load; drop them, or drop the workload")
    if not spec and (tokens or "batch" in row):
        raise InputError("--token-rate and --batch need a workload; name one after the board")
    if not spec and not (high and "edge" in row):
        raise InputError("name a workload, or give a square load: --low 0A --high 1A --edge 10ps")


def _sweeps_in_lockstep(design: Design, tokens: bool) -> bool:
    """Say whether to leave out the skew of many clusters, as it only smooths a token's edges."""
    network, spec, load = design.network, design.workload, design.waveform.load
    if not spec.skew:
        return False
    if tokens and not spec.burst:
        return has_many_clusters(network, load)
    # Bursts out of step can be worse than in step.
    if (clusters := clusters_apart(network, load)) > MAX_SKEWED_BURSTS:
        raise InputError(
            f"{spec.name}: {clusters:,} skewed clusters are over the limit of {MAX_SKEWED_BURSTS}"
            " for a sweep with bursts; set workload.skew to 0, or group the clusters"
        )
    return False


def _squares(
    low: options.Quantity | None, high: options.Quantity | None, rows: list[dict[str, float]]
) -> tuple[str, list[Cadence]]:
    """Return a square load in words, and its cadence for each row."""
    levels = options.quantity("low", low or 0.0, "A"), options.quantity("high", high or 0.0, "A")
    if levels[0] >= levels[1]:
        raise InputError("high: is not above low; raise it")
    name = "a square load from {} to {}".format(*(format_quantity(i, "A") for i in levels))
    return name, [square_wave(*levels, row["edge"], row.get("duty", 0.5)) for row in rows]


def _cadence(
    spec: Workload, voltage: float, tokens: bool, vary: str, row: dict[str, float]
) -> Cadence:
    if "batch" in row:
        if spec.requests or spec.arrival_rate:
            raise InputError(
                "batch: this workload's requests set its batch; use one with a fixed batch"
            )
        spec = spec.changed({"batch": int(row["batch"])})
    if tokens:
        spec = spec.changed({"edge_time": row["edge"]}) if "edge" in row else spec
        return token_stream(spec, voltage, vary, row.get("duty"))
    own = spec.burst
    edge, duty, depth = (
        (own.edge_time, own.duty, own.depth) if own else (spec.edge_time, 0.5, DEPTH)
    )
    return tile_bursts(spec, voltage, row.get("edge", edge or 0.0), row.get("duty", duty), depth)


def _assumed(spec: Workload | None, tokens: bool) -> list[str]:
    notes = []
    if spec and (spec.jitter or spec.variation):
        notes.append("jitter and variation do not repeat, and are left out; sign-off includes them")
    if spec and not (spec.model or spec.plain):
        notes.append("the whole recording is taken as one token")
    if spec and not (tokens or spec.burst):
        notes.append(
            f"the workload has no [burst], so bursts swing {DEPTH:.0%} of a kernel's current"
        )
    return notes


def _scanner(
    problem: Problem,
    cadences: list[Cadence],
    rates: Floats,
    tolerance: float,
    supply: tuple[BudgetItem, ...],
    background: Background,
) -> Scanner:
    """Build one model for every load. Their limits are widest at the ends of the sweep."""
    drives = [replace(problem.drive, load=c.at(rate)) for c in cadences for rate in rates[[0, -1]]]
    low, high, slew = np.array([drive.limits for drive in drives]).swapaxes(0, 1)
    limits = low.min(axis=0), high.max(axis=0), slew.max(axis=0)
    linear = Linear.of(problem, limits, min(drive.spacing for drive in drives), tolerance, supply)
    return Scanner(linear, *limits[:2], background)


def _bands(scanner: Scanner, cadence: Cadence, line: list[Point], error: float) -> list[Band]:
    bands = []
    for (avoid, _), group in groupby(line, lambda p: (p.to_avoid(error), p.reachable)):
        if avoid and (inside := list(group)):
            worst, cause = min(inside, key=lambda point: point.margin), None
            top = max(inside, key=lambda point: point.build_up)
            named = worst if worst.build_up > RESONANT else top
            if named.build_up > RESONANT and (crossing := scanner.crossing(cadence, named.rate)):
                hertz, q = crossing.pole.imag / (2 * np.pi), float(quality(np.array(crossing.pole)))
                cause = Cause(*crossing[:2], hertz, q, *scanner.parts(hertz))
            linear = all(point.linear for point in inside)
            bands.append(Band(inside[0].rate, inside[-1].rate, worst, top.build_up, linear, cause))
    return bands


def _finding(scanner: Scanner, cadence: Cadence, points: list[Point], bands: list[Band]) -> str:
    near = [point for point in points if point.reachable] or points
    top = max(near, key=lambda point: point.build_up)
    scope = "" if near == points else " within reach"
    if top.build_up > RESONANT:
        band = max(
            (b for b in bands if b.worst.reachable == top.reachable), key=lambda b: b.build_up
        )
        where = (
            f"Build-up{scope} reaches {top.build_up:.2f} at {format_quantity(top.rate, 'Hz', 4)}"
        )
        return f"{where}: {band.cause or 'pulses follow before the supply has recovered'}."
    load, found = cadence.at(max(point.rate for point in near)), f"Nothing{scope} resonates"
    found += f": build-up is {top.build_up:.2f} at most."
    if not (poles := scanner.ringing(load)).size:
        return f"{found} No resonance is sharp enough to ring at this edge time."
    pole, (name, period) = poles[poles.real.argmax()], next(iter(cadence.periods(load).items()))
    ring, fading = format_quantity(pole.imag / (2 * np.pi), "Hz"), np.log(100) / -pole.real
    found += f" The longest ring, at {ring}, fades to 1% in {format_quantity(fading, 's')}"
    if fading < period:
        return f"{found}, and {name}s are {format_quantity(period, 's')} apart at the least."
    return f"{found}, but no strong harmonic lands on it."
