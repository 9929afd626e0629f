"""What a board's circuit leaves out, as a second circuit with all of it at its bad end.

Copper. A plane of thickness `t` adds `mu0 t / 3` a square to the inductance of its pair's gap at
low frequency. Skin effect only ever turns part of that reactance into a smaller resistance.

Heat. Every resistance of a file's circuit is multiplied by `h`, and its controlled sources are
divided by `h`, so that a fitted model stays one of the same network.

Pads. A chip model's supply and return pads are joined as if they lay at the same places. Where they
do not, the difference `q` of their densities flows sideways beneath the die. In the cosine modes of
a sheet as large as the die, whose wavenumbers are `k`, that takes

    squares = sum over modes of  e_m e_n q_mn^2 / (width height k^2)      e_0 = 1, and else 2

Interleaved pads have almost none, and a die with the supply on one half has a third of a square.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdn.base.arrays import Bools, Floats
from pdn.base.keys import quoted
from pdn.base.units import format_quantity
from pdn.circuit.branches import Circuit
from pdn.circuit.labels import Role
from pdn.hardware.chip_model import ChipLayout
from pdn.hardware.dies import Die
from pdn.hardware.levels import COPPER_TEMPERATURE_COEFFICIENT, HOT_PACKAGE, MU_0, Plane
from pdn.hardware.network import Network
from pdn.hardware.pins import pad_spacing
from pdn.hardware.spec import BoardSpec
from pdn.hardware.spreading import hot_sheet
from pdn.linalg.solves import operating_point

# Estimates. Signals and other rails take up to half of an array's sites. Decap has the time
# constant of the presets', which is above the 250 ps of Smith and Bogatin's example.
LEAST_SHARE = 0.5
DECAP_TIME = 400e-12  # s
_COARSE = 1.25  # a mesh of 6 can show only four fifths of what a plane's inductance does
_MOST_MODES = 64  # a side; the squares of finer ones fall with the square of their number


class Omissions(NamedTuple):
    """A rail's circuit with what it leaves out put in, and a phrase for each such thing."""

    given: Network
    network: Network | None  # None if nothing is left out
    causes: tuple[str, ...]
    # Also with the ESR of decap that states none. That damps, so only some loads find it worse.
    with_esr: Network | None


def omissions(board: BoardSpec, given: Network) -> dict[str, Omissions]:
    """Return each rail's bad end of `given`, which is the board's circuit on any mesh."""
    causes: list[str] = []
    circuit = _with_copper(board, given.circuit, causes)
    circuit = _with_fewer_bumps(given, circuit, causes)
    circuit = _with_hot_files(board, circuit, causes)
    circuit = _with_pads_apart(board, given, circuit, causes)
    sag = 0.0
    if leakage := sum(part.leakage for part in given.parts):
        sag = leakage * operating_point(circuit, given.uniform_map).voltage[given.die_nodes].max()
        causes.append(f"the {format_quantity(leakage, 'A')} that an extracted network leaks")

    def rebuilt(circuit: Circuit) -> Network:
        rails = tuple(replace(own, circuit=circuit) for own in given.rails)
        return replace(given, circuit=circuit, rails=rails, offset=given.offset - float(sag))

    ideal = _ideal_decap(board, circuit)
    esr = replace(circuit, resistance=circuit.resistance + ideal * DECAP_TIME * circuit.elastance)
    worst, with_esr = rebuilt(circuit) if causes else None, rebuilt(esr) if ideal.any() else None
    return {
        rail: Omissions(
            given.for_rail(rail),
            worst and worst.for_rail(rail),
            tuple(causes),
            with_esr and with_esr.for_rail(rail),
        )
        for rail in given.rail_names
    }


def squares_between_pads(layout: ChipLayout, size: tuple[float, float]) -> float:
    """Return the squares of one plane that lie between a model's supply pads and its returns."""
    is_supply = np.zeros(len(layout.positions), dtype=bool)
    is_supply[np.concatenate([port.pads for port in layout.ports])] = True
    if is_supply.all():  # a model of loop values
        return 0.0
    density = np.where(is_supply, 1 / is_supply.sum(), -1 / (~is_supply).sum())
    # Shorter waves are the crowding at each bump, which the bumps already have.
    spacing = pad_spacing(layout.positions[is_supply], size)
    waves, modes = [], []
    for length, places in zip(size, layout.positions.T, strict=True):
        order = np.arange(min(np.ceil(length / spacing), _MOST_MODES) + 1)
        waves.append(np.pi * order / length)
        modes.append(np.cos(np.outer(waves[-1], places)) * np.sqrt(1 + (order > 0))[:, None])
    amounts = (modes[0] * density) @ modes[1].T
    squared = np.add.outer(waves[0] ** 2, waves[1] ** 2)
    return float((amounts.ravel()[1:] ** 2 / squared.ravel()[1:]).sum() / np.prod(size))


def _branches(circuit: Circuit, key: str) -> Bools:
    return np.array([label.key == key for label in circuit.parts], dtype=bool)[circuit.part]


def _with_copper(board: BoardSpec, circuit: Circuit, causes: list[str]) -> Circuit:
    """Raise each level's inductance by as much as that of its thickest planes rises."""
    gain = np.zeros(circuit.part.size)
    for placed in (placed for stack in board.rail_stacks().values() for placed in stack):
        if isinstance(plane := placed.level, Plane):
            copper = plane.copper + ((plane.ground and plane.ground.copper) or plane.copper)
            gain = np.maximum(gain, _branches(circuit, placed.key) * copper / 3 / plane.dielectric)
    if gain.any():
        causes.append("the inductance inside the planes' copper")
    return replace(circuit, inductance=circuit.inductance * (1 + _COARSE * gain))


def _with_fewer_bumps(given: Network, circuit: Circuit, causes: list[str]) -> Circuit:
    """Thin out each array of bumps, with its vias, that states no `share`."""
    factor, keys = np.ones(circuit.part.size), {}
    for part in (part for part in given.parts if part.takes_every_site):
        factor[part.branches] = 1 / LEAST_SHARE
        if part.label.kind == Role.BUMPS:
            keys[part.label.key] = f"{part.label.key}.share of {LEAST_SHARE:g}"
    causes += keys.values()
    return replace(
        circuit, resistance=circuit.resistance * factor, inductance=circuit.inductance * factor
    )


def _with_hot_files(board: BoardSpec, circuit: Circuit, causes: list[str]) -> Circuit:
    """Heat chip models and extracted networks. With no die, a board is a ladder, as written."""
    usual = COPPER_TEMPERATURE_COEFFICIENT * (HOT_PACKAGE - 20) if board.die else 0.0
    files = [
        (f"extracted.{quoted(name)}", spec.resistance_rise, usual)
        for name, spec in board.extracted.items()
    ] + [
        (f"{placed.key}.model", die.model.resistance_rise, die.heating - 1)
        for placed in board.stack
        if isinstance(die := placed.level, Die) and die.model
    ]
    factor = np.ones(circuit.part.size)
    for key, stated, estimate in files:
        if (rise := estimate if stated is None else stated) > 0:
            factor[_branches(circuit, key)] = 1 + rise
            causes.append(f"{key}.resistance_rise of {rise:.0%}")
    if (factor == 1).all():
        return circuit
    controlled = sparse.diags_array(1 / _at_sources(circuit, factor)) @ circuit.controlled
    return replace(circuit, resistance=circuit.resistance * factor, controlled=controlled.tocsr())


def _at_sources(circuit: Circuit, factor: Floats) -> Floats:
    """Give each set of unknowns that controlled sources join the largest factor of its branches."""
    from scipy.sparse.csgraph import connected_components

    count, joined = connected_components(circuit.controlled, directed=False)
    ends, largest = circuit.incidence.tocoo(), np.ones(count)
    np.maximum.at(largest, joined[ends.row], factor[ends.col])
    return np.asarray(largest[joined])


def _with_pads_apart(
    board: BoardSpec, given: Network, circuit: Circuit, causes: list[str]
) -> Circuit:
    """Put the sideways loop in series with a model's bumps. It is one pitch high, an estimate."""
    impedance = np.array([circuit.resistance, circuit.inductance])
    levels = {placed.name: placed for placed in board.stack}
    for part in (part for part in given.parts if part.label.kind == Role.BUMPS):
        placed = levels[part.label.level]
        if placed.layout and (squares := squares_between_pads(placed.layout, placed.outline[2:])):
            assert placed.level.bumps and placed.level.bumps.pitch and part.count is not None
            ohms = hot_sheet(levels[placed.on].level).resistance / 2 if placed.on else 0.0
            whole = squares * np.array([ohms, MU_0 * placed.level.bumps.pitch])
            impedance[:, part.branches] += np.outer(whole, part.count.sum() / part.count)
            causes.append(f"{format_quantity(whole[1], 'H')} between the pads of {placed.key}")
    return replace(circuit, resistance=impedance[0], inductance=impedance[1])


def _ideal_decap(board: BoardSpec, circuit: Circuit) -> Bools:
    """Say which branches are the decap of a die that states no `decap_esr`."""
    omitted = {
        (placed.key, rail if board.rails else "")
        for rail, stack in board.rail_stacks().items()
        for placed in stack
        if isinstance(placed.level, Die) and placed.level.decap_esr is None
    }
    parts = np.array([(label.key, label.rail) in omitted for label in circuit.parts], dtype=bool)
    return np.asarray(parts[circuit.part] & (circuit.elastance > 0))
