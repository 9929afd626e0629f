"""The balls, bumps or bonds that tie a level to what lies beneath it.

An array is a film. A piece of it with area A holds `n = A share / (2 pitch^2)` supply bumps and as
many returns, and is one branch of `Z / n`, where Z is the impedance of one pair (`spreading.py`).
The branch starts at its own cell's node, and meets the level beneath by linear interpolation.
Where the return is a net, each side has branches of its own. Vias are a second film, in series.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats, Ints
from pdn.base.errors import InputError
from pdn.circuit.branches import GROUND, Taps
from pdn.circuit.labels import Role
from pdn.hardware.dies import Die
from pdn.hardware.geometry import Box, Mesh, cell_of, centres, covered, cut_at
from pdn.hardware.graph import Graph
from pdn.hardware.levels import Bumps, Package, Plane
from pdn.hardware.network import PartRecord
from pdn.hardware.parts.chip import pad_film, pad_impedances
from pdn.hardware.placement import Placed, site_shares
from pdn.hardware.spreading import bump_impedance, via_impedance, vias_per_bump
from pdn.hardware.stack import Stack

_PAD_PIECES = 8  # a side, into which a chip model's bumps are cut where no mesh lies beneath


class Landing(NamedTuple):
    """The ports of an extracted network beneath a level, each under a region."""

    boxes: list[Box]
    nodes: Ints
    smooth: bool  # whether they are samples of one smooth surface, at the regions' centres

    def taps(self, x: Floats, y: Floats) -> Taps:
        """Interpolate the ports at a grid of points, row by row, or else take the nearest."""
        if self.smooth:
            across, up = (self._lagrange(points, axis) for axis, points in enumerate((x, y)))
            weights = (up[:, None] * across).reshape(-1, self.nodes.size)
            return Taps(np.broadcast_to(self.nodes, weights.shape), weights)
        gaps = [
            np.hypot(x - x.clip(*box.span(0)), (y - y.clip(*box.span(1)))[:, None]).ravel()
            for box in self.boxes
        ]
        nodes = self.nodes[np.argmin(gaps, axis=0), None]
        return Taps(nodes, np.ones(nodes.shape))

    def _lagrange(self, points: Floats, axis: int) -> Floats:
        knots, own = np.unique([np.mean(box.span(axis)) for box in self.boxes], return_inverse=True)
        middle, width = knots.mean(), self.boxes[0][axis + 2]
        at_points, at_knots = (
            np.vander((at - middle) / width, knots.size) for at in (points, knots)
        )
        return np.asarray(at_points @ np.linalg.inv(at_knots))[:, own]


def stamp_bumps(
    graph: Graph, placed: Placed, net: str, beneath: Mesh | Landing | Taps
) -> list[PartRecord]:
    """Tie a level to the `net` beneath it: a mesh, an extracted network's ports or one node."""
    stack, level, key = graph.stack, placed.level, placed.key
    mesh, bumps = stack.meshes[placed.name], level.bumps
    assert bumps
    if placed.layout:
        return _stamp_pads(graph, placed, net, beneath)
    sheets = graph.sheets[placed.name], graph.sheets[net] if isinstance(beneath, Mesh) else None
    keep_outs = [box for sites in placed.bump_sites for box in sites.keep_outs]
    if bumps.pitch is None:
        x, y, sites = _pads(mesh, bumps)
    else:
        ports = beneath.boxes if isinstance(beneath, Landing) and not beneath.smooth else []
        x, y, area = _pieces(stack, placed, keep_outs + ports)
        sites = area / bumps.pitch**2
    share = site_shares(x, y, placed.bump_sites).ravel()
    nodes = mesh.nodes[np.ix_(cell_of(mesh.y_lines, y), cell_of(mesh.x_lines, x))].ravel()
    used = (sites.ravel() * share > 0) & (nodes != GROUND)
    if not isinstance(beneath, Taps):
        on_a_die = isinstance(beneath, Mesh) and isinstance(stack.levels[net].level, Die)
        at = _among_nodes_beneath(stack.meshes[net], placed.outline, x, y) if on_a_die else (x, y)
        taps = beneath.taps(*at)
        used &= taps.weights.any(axis=1)
        beneath = Taps(taps.nodes[used], taps.weights[used])
    if not used.any():
        whose = f" for {graph.rail}" if graph.rail else ""
        raise InputError(f"{key}.bumps: no supply path{whose}; shrink keep_outs or cutouts")

    count, top = (sites.ravel() * share)[used], nodes[used]
    grid = np.meshgrid(x - placed.outline.x, y - placed.outline.y)
    positions, records = np.column_stack([axis.ravel()[used] for axis in grid]), []
    terminals, unstated = (placed.name, net), bool(bumps.pitch and not bumps.share)
    if level.vias:
        name = f"{placed.name} {'vias' if isinstance(level, Plane) else 'TSVs'}"
        label = graph.own_label(name, Role.VIAS, placed.name, f"{key}.vias")
        vias, joints = count * vias_per_bump(level), graph.builder.add_nodes(count.size)
        impedance = graph.sides * via_impedance(level)[:, None] / vias
        branches, top = graph.add_conductor(label, top, joints, *impedance), joints
        limit = level.vias.max_current
        records.append(PartRecord(label, terminals, branches, positions, vias, max_current=limit))
    name = f"{placed.name} {'balls' if isinstance(level, Package) else 'bumps'}"
    label = graph.own_label(name, Role.BUMPS, placed.name, f"{key}.bumps")
    impedance = bump_impedance(level, *sheets, share[used], graph.sides) / count
    branches = graph.add_conductor(label, top, beneath, *impedance)
    own = PartRecord(label, terminals, branches, positions, count, max_current=bumps.max_current)
    return [replace(record, takes_every_site=unstated) for record in (*records, own)]


def _stamp_pads(
    graph: Graph, placed: Placed, net: str, beneath: Mesh | Landing | Taps
) -> list[PartRecord]:
    """Tie a chip model's ports to the `net` beneath, through a bump on each of their pads."""
    layout, bumps, outline = placed.layout, placed.level.bumps, placed.outline
    assert layout and bumps
    keep_outs, lines = list(placed.boxes(bumps.keep_outs)), []
    regions = beneath.boxes if isinstance(beneath, Landing) and not beneath.smooth else []
    for axis in 0, 1:
        low, high = outline.span(axis)
        own = np.linspace(low, high, _PAD_PIECES + 1)
        if isinstance(beneath, Mesh):
            own = np.unique((beneath.x_lines, beneath.y_lines)[axis].clip(low, high))
        lines.append(cut_at(own, keep_outs + regions, axis))
    film = pad_film(placed, layout, *lines)
    x, y = map(centres, lines)
    used = ~covered(x, y, keep_outs).ravel()[film.piece]
    sheet_beneath = None
    if isinstance(beneath, Mesh):
        sheet_beneath, taps = graph.stack.levels[net].level, beneath.taps_at(film.x, film.y)
        used &= taps.weights.any(axis=1)
        beneath = Taps(taps.nodes[used], taps.weights[used])
    elif isinstance(beneath, Landing):
        taps = beneath.taps(x, y)
        beneath = Taps(taps.nodes[film.piece[used]], taps.weights[film.piece[used]])
    if not used.any():
        raise InputError(f"{placed.key}.bumps: no supply path; shrink keep_outs or cutouts")

    label = graph.label(f"{placed.name} bumps", Role.BUMPS, placed.name, f"{placed.key}.bumps")
    port, count = film.port[used], film.bumps[used]
    nodes = graph.stack.meshes[placed.name].nodes.min() + layout.port_nodes[port]
    resistance, inductance = pad_impedances(placed, layout, sheet_beneath)[:, port] / count
    branches = graph.builder.add_branches(label, nodes, beneath, resistance, inductance)
    positions = np.column_stack([film.x, film.y])[used] - outline[:2]
    terminals = placed.name, net
    return [PartRecord(label, terminals, branches, positions, count, max_current=bumps.max_current)]


def _pieces(stack: Stack, placed: Placed, sides: list[Box]) -> tuple[Floats, Floats, Floats]:
    """Cut a level's cells until each piece meets the level beneath at about one point."""
    mesh = stack.meshes[placed.name]
    x, y = mesh.x_lines, mesh.y_lines
    if placed.on:
        beneath, lower = stack.meshes[placed.on], stack.levels[placed.on]
        x, y = _no_coarser(x, beneath.x_lines), _no_coarser(y, beneath.y_lines)
        sides = [*sides, *lower.boxes(lower.level.holes)]
    x, y = cut_at(x, sides, 0), cut_at(y, sides, 1)
    return centres(x), centres(y), np.outer(np.diff(y), np.diff(x))


def _among_nodes_beneath(mesh: Mesh, outline: Box, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Move points in from a stacked die's edges, so that they tap no node beyond those.

    A die's current spreads far less than a cell before it finds the next bumps down, so a tap
    beyond the edge would lend it bumps that it cannot reach.
    """
    moved = []
    for axis, (lines, points) in enumerate([(mesh.x_lines, x), (mesh.y_lines, y)]):
        inside = centres(lines)[slice(*np.searchsorted(centres(lines), outline.span(axis)))]
        moved.append(points.clip(inside[0], inside[-1]) if inside.size else points)
    return moved[0], moved[1]


def _no_coarser(lines: Floats, beneath: Floats) -> Floats:
    """Split evenly each cell that spans two or more cells of the mesh beneath."""
    spanned = np.diff(np.interp(lines, beneath, np.arange(beneath.size)))
    pieces = np.append(0, np.cumsum(np.maximum(np.floor(spanned + 1e-6), 1)))
    return np.asarray(np.interp(np.arange(pieces[-1] + 1), pieces, lines))


def _pads(mesh: Mesh, bumps: Bumps) -> tuple[Floats, Floats, Floats]:
    x, y = (centres(lines)[:: bumps.node_pitch] for lines in (mesh.x_lines, mesh.y_lines))
    supply = np.add.outer(np.arange(y.size), np.arange(x.size)) % 2 == 0
    return x, y, 2.0 * supply  # each stands for two sites: its own, and its return's
