"""`pdn.impedance`: Z(f) at blocks and points, with its resonances and what makes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from pdn.analysis.common import options
from pdn.analysis.common.inputs import open_supply
from pdn.analysis.impedance.participation import energy_participation
from pdn.analysis.impedance.ports import every_die, port, port_names
from pdn.analysis.impedance.resonances import Outline, Resonance
from pdn.analysis.impedance.result import Impedance
from pdn.analysis.solving.damping import clock_note, damped
from pdn.analysis.solving.problem import Problem
from pdn.base.arrays import Floats
from pdn.base.errors import InputError
from pdn.base.files import HDF5, TABLE
from pdn.base.progress import stage
from pdn.circuit.system import System
from pdn.frequency.impedance import TOLERANCE, ImpedanceModel, mismatch
from pdn.hardware.board import Board
from pdn.hardware.network import DieGrid, Network
from pdn.linalg.solves import phasors
from pdn.load.program import TOTAL, Load

MAX_PORTS = 32
MAX_VALUES = 2**24  # frequencies by pairs of ports: 270 MB of impedances


@stage("Finding the impedance")
def impedance(
    board: Board | str | Path,
    *,
    at: str | Sequence[str] = TOTAL,
    frequency: options.Range = "100Hz:2GHz",
    points: int = 1000,
    target: options.Quantity | Mapping[options.Quantity, options.Quantity] | None = None,
    current: options.Quantity | None = None,
    settings: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
    plot: str | Path | None = None,
) -> Impedance:
    """Compute self and transfer impedance, and find the resonances.

    Parameters
    ----------
    board
        A preset, a TOML file or a `Board`.
    at
        The ports: "total", a block, a kind of block, a cluster, a die, or a point such as
        "12mm,8mm" or "die1:12mm,8mm". Beneath the dies: a level, for its centre, a point such as
        "pcb:40mm,10mm", or a stage or site. A port spreads its current, and averages its voltage.
        With several rails, "total" is a port for each, and "RAIL/" before a port chooses its rail.
    frequency, points
        A range such as "1kHz:1GHz" and how many points it has, or the frequencies in hertz.
    target
        Ohms, or breakpoints such as `{"1MHz": "0.1mOhm", "100MHz": "1mOhm"}` or
        "1MHz=0.1mOhm,100MHz=1mOhm". They are joined on log axes, and held beyond the ends.
    current
        The steady amperes at which a load that follows its voltage damps the board. By default,
        the board's `load.typical_current`, or else none.
    settings
        Keys to change, as in `{"board.die.mesh": 32}`.
    output, plot
        Where to write the result (.csv, Touchstone .sNp, or else HDF5) and its picture.

    Returns
    -------
    Impedance
        Complex ohms between the ports at each frequency, and each resonance.

    Examples
    --------
    >>> z = pdn.impedance("zhang-2014")
    >>> round(z.dc_resistance, 6), len(z.peaks)
    (0.02, 3)
    """
    hertz, breakpoints = options.values("frequency", frequency, "Hz", points), _breakpoints(target)
    supply = open_supply(board, settings, several_rails=True)
    network = supply.network
    names = port_names(network, [at] if isinstance(at, str) else at)
    if not 1 <= len(names) <= MAX_PORTS or hertz.size * len(names) ** 2 > MAX_VALUES:
        raise InputError(f"at: give 1 to {MAX_PORTS} ports, and {MAX_VALUES:,} impedances at most")
    supply.check_outputs((output, (*HDF5, *TABLE, f".s{len(names)}p", ".ts")), plot=plot)
    ports = np.column_stack([port(network, name) for name in names])
    loaded = _loaded(network, supply.board, current)
    notes = *supply.notes, *loaded.notes, *clock_note(network)
    dies = every_die(network)
    nodes = np.concatenate([die.nodes.ravel() for die in dies])
    system = System.at_nodes(loaded.network.circuit, sparse.csc_array(ports), nodes)
    about = {"board": supply.board.name, "notes": notes, "inputs": supply.record()}
    result = measure(system, names, dies, hertz, target=breakpoints, **about)
    result.write(output, plot)
    return result


def _loaded(network: Network, board: Board, current: options.Quantity | None) -> Problem:
    """Return the board with its load's damping at a steady current."""
    follows = network.response is not None and network.response.follows_voltage
    if current is not None and not follows:
        raise InputError(
            "current: this board's load is ideal, so its impedance is the same at any current; drop"
            " it, or add load.voltage_exponent"
        )
    amperes = board.load.typical_current if board.load else None
    amperes = amperes if current is None else options.quantity("current", current, "A")
    if amperes is None and board.load and board.load.voltage_exponent < 0:
        raise InputError(
            "current: a negative load.voltage_exponent raises the impedance with the load; give"
            " --current, or load.typical_current"
        )
    problem = Problem.of(network, Load.from_points([0, 1], [0, 0]))
    if follows and amperes is None:
        return replace(problem, notes=("this is at 0 A; give --current for the load's damping",))
    return damped(replace(problem, notes=()), np.full(problem.drawn.size, amperes or 0.0))


def measure(
    system: System, names: tuple[str, ...], dies: Iterable[DieGrid], hertz: Floats, **about: Any
) -> Impedance:
    """Solve between the ports of a system. `about` fills the result's other fields."""
    circuit, ports, band = system.circuit, system.B.toarray(), hertz[[0, -1]]
    response = ImpedanceModel.of(system, *band)
    peaks, shapes, error = [], [np.empty((0, system.nodes.size))], TOLERANCE
    for number, name in enumerate(names):
        for centre, q in response.find_peaks(number, *band):
            voltage = phasors(circuit, centre, ports)
            exact, own = ports.T @ voltage, voltage[:, number]
            error = max(error, *mismatch(exact[None], response.at(np.array([centre]))))
            parts = energy_participation(circuit, centre, ports[:, number], own)
            peaks.append(Resonance(name, centre, float(abs(exact[number, number])), q, *parts))
            shapes.append(np.abs(own[None, system.nodes]))
    matrix = response.at(hertz)
    return Impedance(
        ports=names,
        dc_resistance=float(response.resistance[0, 0]),
        peaks=tuple(peaks),
        error=float(error),
        dies=tuple(map(Outline.of, dies)),
        frequency=hertz,
        resistance=matrix.real,
        reactance=matrix.imag,
        shape=np.vstack(shapes),
        **about,
    )


def _breakpoints(target: Any) -> tuple[tuple[float, float], ...]:
    """Return the target's breakpoints, as hertz and ohms."""
    if target is None:
        return ()
    pairs: list[tuple[Any, Any]]
    if isinstance(target, str) and "=" in target:
        pairs = [pair.partition("=")[::2] for pair in target.split(",")]
    else:
        pairs = list(target.items()) if isinstance(target, Mapping) else [(1.0, target)]
    breakpoints = (
        (options.quantity("target", hertz, "Hz"), options.quantity("target", ohms, "Ohm"))
        for hertz, ohms in pairs
    )
    return tuple(sorted(breakpoints, key=lambda pair: pair[0]))
