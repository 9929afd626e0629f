"""A level's own metal and capacitance, by finite volumes.

Neighbouring cells are joined by `squares` of each sheet, which is the distance between their nodes
over the side that they share. Each cell has the capacitance of its area across it.
"""

from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats, Ints
from pdn.circuit.branches import GROUND
from pdn.circuit.labels import Label, Role
from pdn.hardware.dies import Die
from pdn.hardware.geometry import Mesh, centres, within
from pdn.hardware.graph import RETURN, Graph
from pdn.hardware.levels import Plane, Silicon
from pdn.hardware.network import PartRecord
from pdn.hardware.parts.chip import stamp_model
from pdn.hardware.placement import Placed


class Links(NamedTuple):
    """One sheet of one net, as branches between neighbouring nodes."""

    start: Ints
    end: Ints
    resistance: Floats  # Ohm, hot
    inductance: Floats  # H


def stamp_metal(graph: Graph, placed: Placed) -> list[PartRecord]:
    """Add a level's sheets in loop form, and the capacitance that is built into it."""
    if placed.layout:
        return stamp_model(graph, placed, placed.layout)
    start, end, squares = graph.stack.meshes[placed.name].links()
    sheets = [
        Links(start, end, resistance * placed.level.heating * squares, inductance * squares)
        for resistance, inductance in placed.level.sheets
    ]
    return [stamp_sheets(graph, placed, sheets), *stamp_capacitance(graph, placed)]


def stamp_sheets(graph: Graph, placed: Placed, sheets: list[Links]) -> PartRecord:
    """Add one net's metal on a level."""
    label, mesh = _label(graph, placed), graph.stack.meshes[placed.name]
    branches = [graph.add_conductor(label, *links) for links in sheets]
    middles = [(mesh.positions(links.start) + mesh.positions(links.end)) / 2 for links in sheets]
    return PartRecord(label, (placed.name,), np.concatenate(branches), np.concatenate(middles))


def stamp_capacitance(graph: Graph, placed: Placed) -> list[PartRecord]:
    """Add what a level has across one rail. That of planes counts as part of their metal."""
    level, mesh = placed.level, graph.stack.meshes[placed.name]
    if isinstance(level, Silicon):
        return [_stamp_decap(graph, placed, level, mesh)] if level.decap else []
    capacitance = level.capacitance_density * mesh.area[mesh.solid]
    loss, nodes = level.loss_time / capacitance, mesh.nodes[mesh.solid]
    graph.builder.add_branches(_label(graph, placed), nodes, GROUND, loss, 0.0, capacitance)
    return []


def _label(graph: Graph, placed: Placed) -> Label:
    word = "planes" if isinstance(placed.level, Plane) else "grid"
    return graph.own_label(f"{placed.name} {word}", Role.METAL, placed.name, placed.key)


def _stamp_decap(graph: Graph, placed: Placed, level: Silicon, mesh: Mesh) -> PartRecord:
    label = graph.own_label(f"{placed.name} decap", Role.CAPACITORS, placed.name, placed.key)
    decap = _die_decap(level, mesh) if isinstance(level, Die) else level.decap * mesh.area
    nodes, decap = mesh.nodes[decap > 0], decap[decap > 0]
    esr = (level.decap_esr or 0.0) * decap.sum() / decap
    branches = graph.builder.add_branches(label, nodes, GROUND, esr, capacitance=decap)
    return PartRecord(label, (placed.name, RETURN), branches, mesh.positions(nodes))


def _die_decap(die: Die, mesh: Mesh) -> Floats:
    """Return each cell's capacitance. Where blocks with densities overlap, the last one wins."""
    own = [(b.on(mesh.outline), b.decap) for b in die.blocks if b.decap is not None]
    if not own:
        return die.decap * mesh.area
    pieces = mesh.cut([box for box, _ in own])
    x, y = map(centres, pieces)
    density = np.full((y.size, x.size), die.decap)
    for box, decap in own:
        density[within(x, y, box)] = decap
    return mesh.integrate(pieces, density)
