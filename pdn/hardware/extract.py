"""Saves a board's meshed planes as a Touchstone file, with a board file that reads it back."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tomli_w

from pdn.base.arrays import Complexes, Floats
from pdn.base.display import Displayed, Section
from pdn.base.errors import InputError
from pdn.base.files import check_output, replacing
from pdn.base.progress import stage
from pdn.base.spec import split_settings
from pdn.base.text import files_read
from pdn.circuit.branches import GROUND, Circuit, CircuitBuilder, Taps
from pdn.formats.touchstone import write_touchstone
from pdn.hardware.assembly import assemble
from pdn.hardware.board import Board
from pdn.hardware.extracted import MAX_TIES, SUPPLY, Port
from pdn.hardware.fitted.extraction import SWEEP
from pdn.hardware.fitted.sampling import port_impedances
from pdn.hardware.geometry import centres
from pdn.hardware.graph import OUTPUT, Graph
from pdn.hardware.levels import Region
from pdn.hardware.network import Network
from pdn.hardware.parts.bumps import Landing, stamp_bumps
from pdn.hardware.parts.feed import stamp_feed
from pdn.hardware.parts.levels import stamp_levels
from pdn.hardware.stack import Stack
from pdn.linalg.solves import phasors

REFERENCE = 0.01  # Ohm; near a rail's own impedance, so that other tools keep their precision
_COMPARED = np.append(1.0, np.geomspace(1e4, 1e9, 26))  # Hz
_DIE_MESH = 24  # for that comparison: what the ports lose varies slowly across a die
_SENSE = "sense"
# Odd, since a rail's sag is nearly symmetric: the cubic through four samples is then only a
# parabola, which overstates the sag in the middle of a die.
_SAMPLES = 5


@dataclass(frozen=True)
class Saved(Displayed):
    """The files that `extract` wrote.

    Attributes
    ----------
    board, touchstone
        The board file, and the S-parameters that it reads.
    ports
        Their names, in the order of the Touchstone file.

    Examples
    --------
    >>> coarse = {"board.die.mesh": 4, "board.package.mesh": 6, "board.pcb.mesh": 6}
    >>> saved = pdn.extract("gpu-700w", "saved.toml", samples=1, settings=coarse)
    >>> list(pdn.Board.open(saved.board).extracted)
    ['pcb']
    """

    board: Path
    touchstone: Path
    ports: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints.

        Returns
        -------
        dict
            Figures in SI units, by name.
        """
        return {"board": str(self.board), "touchstone": str(self.touchstone), "ports": self.ports}

    def sections(self) -> list[Section]:
        return [f"Wrote {self.touchstone}, and {self.board}, a board that uses it."]


@stage("Extracting")
def extract(
    board: Board | str | Path,
    output: str | Path,
    *,
    up_to: Literal["pcb", "package"] | None = None,
    samples: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Saved:
    """Save the lower levels of a board, with their banks, as S-parameters up to 1 GHz.

    Parameters
    ----------
    board, settings
        As for `signoff`.
    output
        The board file to write. The Touchstone file goes beside it, as `.sNp`.
    up_to
        The highest level to save: by default the lowest that there is.
    samples
        How many ports lie along each side of what that level carries: 5, if there is room.

    Returns
    -------
    Saved
        The two files, and the names of the ports.

    Examples
    --------
    >>> coarse = {"board.die.mesh": 4, "board.package.mesh": 6, "board.pcb.mesh": 6}
    >>> saved = pdn.extract("gpu-700w", "saved.toml", samples=1, settings=coarse)
    >>> saved.touchstone.name
    'saved.s2p'
    """
    with files_read() as inputs:
        whole = Board.open(board, *split_settings(settings, "board"))
    top, names = up_to or ("pcb" if whole.pcb else "package"), [p.name for p in whole.stack]
    if top not in names or whole.extracted:
        raise InputError(f"{whole.name}: give a board with a meshed [{top}] and nothing extracted")
    if whole.has_return_net:
        raise InputError(
            f"{whole.name}: the ports of a saved network hold one rail with a mirrored return;"
            " give a board with no further rails and no ground tables"
        )
    if (path := Path(output)).suffix.lower() != ".toml":
        raise InputError(f"{path}: name the board file to write, ending in .toml")
    check_output(path, inputs := [*inputs, *whole.files()])

    levels = _Levels(whole.compensated(), names[: names.index(top) + 1])
    most = levels.most_samples()
    if samples is not None and not 1 <= samples <= most:
        raise InputError(f"samples: is {samples}; on this mesh, give from 1 to {most}")
    table, ports = levels.replaced(samples or min(_SAMPLES, most))
    outlines = {placed.name: placed.outline for placed in whole.stack}
    labels = tuple(
        f"{to} at {1e3 * np.mean(box.span(0)):g} mm, {1e3 * np.mean(box.span(1)):g} mm"
        if box
        else to
        for port in ports
        for to, box in port.ties(outlines)
    )
    touchstone = check_output(path.with_suffix(f".s{len(labels)}p"), inputs)
    listed = [port.model_dump(exclude_defaults=True) for port in ports]
    table["extracted"] = {top: {"file": touchstone.name, "ports": listed, "resistance_rise": 0}}
    write_touchstone(touchstone, SWEEP, levels.scattering(ports), "S", REFERENCE, labels)
    found = table["extracted"][top] | {"file": touchstone.resolve()}
    saved = Board.open(table | {"extracted": {top: found}})
    table["extracted"][top]["port_error"] = _port_error(whole.compensated(), saved)
    with replacing(path) as scratch:
        scratch.write_text(tomli_w.dumps(table), "utf-8")
    return Saved(path, touchstone, labels)


def _port_error(whole: Board, saved: Board) -> list[list[float]]:
    """Return pairs of Hz and ohms: the most that saving moves the worst node, for each ampere.

    The current is spread evenly over the dies, or half of it is in one kind of block. Another node
    counts by as much as its error could take it past the worst. At DC the node that sags least
    counts too, since it has the overshoot.
    """
    coarse = (board.with_meshes(partial(min, _DIE_MESH), only=["die"]) for board in (whole, saved))
    meshed, sampled = (_die_voltages(assemble(board)) for board in coarse)
    sag, doubt = abs(sampled), abs(meshed - sampled)
    moved = ((sag + doubt).max(axis=1) - sag.max(axis=1)).max(axis=1)
    moved[0] = max(moved[0], *(sag[0].min(axis=0) - (sag - doubt)[0].min(axis=0)))
    return [[float(f"{x:.3g}") for x in row] for row in zip(_COMPARED, moved, strict=True)]


def _die_voltages(network: Network) -> Complexes:
    """Return volts for one ampere in all, (frequencies, die nodes, loads)."""
    weights = np.array([block.weight for block in network.blocks])
    kinds = np.array([block.kind for block in network.blocks])
    loads = [network.uniform_map]
    for kind in np.unique(kinds[weights > 0]):
        own = weights * (kinds == kind)
        loads.append((network.uniform_map + network.block_maps @ own / own.sum()) / 2)
    injected = np.column_stack(loads)
    return np.array([phasors(network.circuit, f, injected)[network.die_nodes] for f in _COMPARED])


class _Levels:
    """The levels to save. The others only say where these are meshed finely, and where ports go."""

    def __init__(self, board: Board, saved: list[str]) -> None:
        self.board, self.saved, self.builder = board, saved, CircuitBuilder()
        self.others = [placed.name for placed in board.stack if placed.name not in saved]
        self.stack = Stack(self.builder, board.stack)
        self.graph = Graph(self.builder, self.stack, board.rail.voltage)
        stamp_levels(self.graph, apart=self.others)
        self.carried = [placed for placed in board.stack if placed.on == saved[-1]]
        self.top = self.stack.meshes[saved[-1]]

    def most_samples(self) -> int:
        beneath = [self.top.area_in([placed.outline]) > 0 for placed in self.carried]
        cells = min(solid.any(axis=axis).sum() for solid in beneath for axis in (0, 1))
        return int(min(cells, max((MAX_TIES - 2) // len(beneath), 1) ** 0.5))

    def replaced(self, samples: int) -> tuple[dict[str, Any], list[Port]]:
        """Return the board's table without these levels and their banks, and the ports it needs."""
        table = self.board.model_dump(mode="json", exclude_none=True, exclude=set(self.saved))
        table["bank"] = {k: v for k, v in table["bank"].items() if v["level"] not in self.saved}
        ports = [Port(to=SUPPLY)]
        if regulator := table.get("regulator"):
            for key in "place", "vias", "footprint":  # which the saved network holds
                regulator.pop(key, None)
            if regulator.get("sense", {}).get("at") in self.saved:
                regulator["sense"] = {"at": _SENSE}
                ports.append(Port(to=_SENSE))
        ports += [Port(to=p.name, columns=samples, rows=samples, smooth=True) for p in self.carried]
        return table, ports

    def scattering(self, ports: list[Port]) -> Complexes:
        for name, key, part in self.board.parts():
            if all(attachment.net in self.saved for attachment in part.attachments()):
                part.stamp(self.graph, name, key)
        taps = [row for port in ports for row in zip(*self._taps(port), strict=True)]
        circuit = self.builder.build()
        injected = np.zeros((circuit.unknowns + 1, len(taps)))
        for column, (nodes, weights) in zip(injected.T, taps, strict=True):
            np.add.at(column, nodes, weights)
        circuit, injected = self._alone(circuit, injected[:GROUND])
        impedance = port_impedances(circuit, injected, SWEEP, 1 / REFERENCE)
        return 2 * impedance / REFERENCE - np.eye(len(taps))

    def _alone(self, circuit: Circuit, injected: Floats) -> tuple[Circuit, Floats]:
        kept = np.ones(circuit.unknowns, dtype=bool)
        for name in self.others:
            kept[self.stack.meshes[name].nodes[self.stack.meshes[name].solid]] = False
        own = abs(circuit.incidence).T @ kept > 0
        incidence, controlled = circuit.incidence[kept][:, own], circuit.controlled[kept][:, kept]
        values = circuit.resistance[own], circuit.inductance[own], circuit.elastance[own]
        return Circuit(incidence, *values, controlled, circuit.part[own], circuit.parts), injected[
            kept
        ]

    def _taps(self, port: Port) -> Taps:
        """Return where the current of each of a port's ties enters."""
        regulator, lowest, stack = self.board.regulator, self.board.stack[0], self.stack
        if port.smooth:
            return self._samples(port)
        if port.to == _SENSE:
            assert regulator and regulator.sense
            sense = regulator.sense
            return stack.point(sense.at, sense.x, sense.y, "regulator.sense")
        if not lowest.level.bumps:
            return stamp_feed(self.graph, lowest, regulator)[0]
        taps = Taps(self.builder.add_nodes(1)[None], np.ones((1, 1)))
        stamp_bumps(self.graph, lowest, OUTPUT, taps)
        return taps

    def _samples(self, port: Port) -> Taps:
        """Weigh the nodes so that the ports give the smooth surface nearest to their voltages."""
        outline, mesh = self.stack.levels[port.to].outline, self.top
        ties = port.ties({port.to: outline})
        boxes = [Region(**tie.box._asdict()).on(outline) for tie in ties if tie.box]
        landing = Landing(boxes, np.arange(len(boxes)), smooth=True)
        area = mesh.area_in([outline]).ravel()
        shapes = landing.taps(centres(mesh.x_lines), centres(mesh.y_lines)).weights[area > 0]
        weighted = shapes.T * area[area > 0]
        weights = np.asarray(np.linalg.lstsq(weighted @ shapes, weighted)[0], dtype=float)
        return Taps(np.broadcast_to(mesh.nodes.ravel()[area > 0], weights.shape), weights)
