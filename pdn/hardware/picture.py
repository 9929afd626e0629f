"""A board from the side, and a plan of each of its levels."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from pdn.base.arrays import Floats, Ints
from pdn.base.units import format_quantity
from pdn.circuit.branches import CircuitBuilder
from pdn.hardware.geometry import Mesh
from pdn.hardware.levels import Place
from pdn.hardware.placement import Placed
from pdn.hardware.regulator import Regulator
from pdn.hardware.spec import BoardSpec
from pdn.hardware.stack import Stack
from pdn.plots import style

_WIDTH, _SIDE_HEIGHT, _PLAN_HEIGHT = 11, 3, 4.5  # inches
_COLUMNS = 3  # of plans
_PLANS, _STAGES = 6, 8  # the most that one picture has room for
_METAL, _SILICON, _MESH = "#EFE7D8", "#DDE3EA", "#00000018"
_DOTS = 1000  # the most for one bank


def save_stack(board: BoardSpec, path: str | Path) -> None:
    figure = Figure(figsize=_size(board) if board.die else (8, 4), layout="constrained")
    plot_stack(board, figure.subplots())
    style.save(figure, path)


def plot_stack(board: BoardSpec, ax: Axes | None) -> Axes:
    """Divide `ax` into the side view, which is returned, and the plans beneath it."""
    stack = Stack(CircuitBuilder(), board.stack)
    ax, levels = style.axes(ax, figsize=_size(board)), list(stack.levels.values())[:_PLANS]
    if levels and (whole := ax.get_subplotspec()):
        heights, columns = _heights(board), min(len(levels), _COLUMNS)
        grid = whole.subgridspec(len(heights), columns, height_ratios=heights)
        ax.set_subplotspec(grid[0, :])
        for cell, placed in enumerate(levels, columns):
            _plan(ax.figure.add_subplot(grid[cell]), board, stack, placed)
    _side(ax, board, stack)
    return ax


def _heights(board: BoardSpec) -> list[float]:
    """Return the inches of the side view, and of each row of plans."""
    rows = math.ceil(min(len(board.stack), _PLANS) / _COLUMNS)
    return [_SIDE_HEIGHT, *[_PLAN_HEIGHT] * rows]


def _size(board: BoardSpec) -> tuple[float, float]:
    return _WIDTH, sum(_heights(board))


def _side(ax: Axes, board: BoardSpec, stack: Stack) -> None:
    """Draw a bar for each link of the chain, from the regulator up. Heights are not to scale."""
    links, packages = _lumped(board), _extracted(board, board.extracted_packages)
    width = max((placed.outline.span(0)[1] for placed in stack.levels.values()), default=1.0)

    def bars(first_row: int, labels: list[tuple[str, str]]) -> None:
        for row, (name, text) in enumerate(labels, first_row):
            ax.add_patch(Rectangle((0, row), width, 0.7, facecolor="white", edgecolor="grey"))
            label = style.literal(f"{name}: {text}")
            ax.text(width / 2, row + 0.35, label, ha="center", va="center")

    bars(0, links)
    rows: dict[str | None, int] = {None: len(links) - 1}
    for name, placed in stack.levels.items():
        level, outline, on = placed.level, placed.outline, placed.on
        row = rows[name] = rows[on] + 1
        if level is board.pcb:
            bars(row + 1, packages)
            rows[name] += len(packages)
        # Dies may stand behind one another, so each gets an even share of what carries them.
        beside = (other for other in stack.levels.values() if other.on == on)
        peers = [other.name for other in sorted(beside, key=lambda other: other.outline.x)]
        base = stack.levels[on].outline if on and len(peers) > 1 else outline
        span = base.width / len(peers)
        gap = 0.02 * span * (len(peers) > 1)
        x, span = base.x + span * peers.index(name) + gap, span - 2 * gap
        colour = _METAL if name in ("pcb", "package") else _SILICON
        ax.add_patch(Rectangle((x, row), span, 0.7, facecolor=colour, edgecolor="grey"))
        ax.text(
            x + span / 2, row + 0.35, style.literal(name), ha="center", va="center", clip_on=True
        )
        if level.bumps:
            dots = x + span * np.linspace(0.03, 0.97, max(int(60 * span / width), 2))
            ax.plot(dots, np.full_like(dots, row - 0.15), "o", color="grey", markersize=3)
    ax.set(xlim=(-0.01 * width, 1.01 * width), ylim=(-0.1, max(rows.values()) + 0.8))
    ax.set_title(style.literal(board.name))
    ax.set_axis_off()


def _regulators(board: BoardSpec) -> dict[str, Regulator]:
    return {
        f"{own.name} regulator" if board.rails else "regulator": own.regulator
        for own in board.supplies
        if own.regulator
    }


def _lumped(board: BoardSpec) -> list[tuple[str, str]]:
    links = []
    for label, regulator in _regulators(board).items():
        phases = f"{regulator.phases} phases, " if regulator.phases else ""
        links.append((label, f"{phases}{format_quantity(regulator.load_line, 'Ohm')} load line"))
    for name, stage in zip(board.stage_names, board.stage[:_STAGES], strict=False):
        words = []
        if series := stage.series:
            ohms, henries = series.resistance, series.inductance
            words.append(f"{format_quantity(ohms, 'Ohm')} + {format_quantity(henries, 'H')}")
        if shunt := stage.shunt:
            farads = shunt.count * shunt.model(voltage=board.rail.voltage).capacitance
            words.append(f"{format_quantity(farads, 'F')} across")
        links.append((f"{board.rail.name} {name}" if board.rails else name, ", then ".join(words)))
    if (more := len(board.stage) - _STAGES) > 0:
        links.append(("further stages", str(more)))
    beneath = [name for name in board.extracted if name not in board.extracted_packages]
    return links + _extracted(board, beneath)


def _extracted(board: BoardSpec, names: list[str]) -> list[tuple[str, str]]:
    return [(name, f"from {board.extracted[name].file.name}") for name in names]


def _plan(ax: Axes, board: BoardSpec, stack: Stack, placed: Placed) -> None:
    name, level, outline, on = placed.name, placed.level, placed.outline, placed.on
    mesh = stack.meshes[name]

    def boxes(rectangles: Iterable[Any], label: str, **look: Any) -> None:
        for number, r in enumerate(rectangles):
            corner, size = (1e3 * r.x, 1e3 * r.y), (1e3 * r.width, 1e3 * r.height)
            ax.add_patch(Rectangle(corner, *size, label="" if number else label, **look))

    ax.set_facecolor(_METAL if name in ("pcb", "package") else _SILICON)
    x, y = 1e3 * (mesh.x_lines - outline.x), 1e3 * (mesh.y_lines - outline.y)
    if level.mesh <= 100:
        ax.vlines(x, 0, y[-1], _MESH, linewidth=0.5, zorder=1.5)
        ax.hlines(y, 0, x[-1], _MESH, linewidth=0.5, zorder=1.5)
    blocks = {own.name: getattr(own.level, "blocks", ()) for own in stack.levels.values()}
    kinds = {block.kind or "" for own in blocks.values() for block in own}  # alike on every die
    for kind, colour in zip(sorted(kinds), style.COLOURS, strict=False):
        own = [block for block in blocks[name] if (block.kind or "") == kind]
        boxes(own, kind or "other block", facecolor=colour, edgecolor="white", linewidth=0.5)
    moved = [box._replace(x=box.x - outline.x, y=box.y - outline.y) for box in placed.carried]
    boxes(moved, "level above", fill=False, edgecolor="black", linestyle="--", zorder=3)
    boxes(level.holes, "cut-out", facecolor="white", edgecolor="black", zorder=2)
    boxes(level.bumps.keep_outs if level.bumps else (), "no bumps", fill=False, hatch="////")

    marks: list[tuple[str, Place, int, str]] = [
        (f"{bank.count} {key}", bank.place, bank.count, ".")
        for key, bank in board.bank.items()
        if bank.level == name and bank.count
    ]
    regulators = _regulators(board)
    if not on and not level.bumps:
        marks += [(label, own.place, own.phases or 24, "s") for label, own in regulators.items()]
    for number, (label, place, count, marker) in enumerate(marks):
        at = _scattered(mesh, stack.spread(name, place, label)[0], min(count, _DOTS), number)
        colour = style.COLOURS[number % len(style.COLOURS)]
        ax.plot(*1e3 * at, marker, color=colour, markersize=3, label=style.literal(label))
    senses = (own.sense for own in regulators.values() if own.sense and own.sense.at == name)
    for sense in dict.fromkeys(senses):
        point = (
            x[-1] / 2 if sense.x is None else 1e3 * sense.x,
            y[-1] / 2 if sense.y is None else 1e3 * sense.y,
        )
        ax.plot(*point, "X", color=style.LIMIT, mec="white", markersize=10, label="sense point")
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]], xlabel="x (mm)", ylabel="y (mm)", aspect="equal")
    ax.set_title(style.literal(name))
    ax.set_anchor("N")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=4.5,
            frameon=False,
            fontsize="small",
        )


def _scattered(mesh: Mesh, nodes: Ints, count: int, seed: int) -> Floats:
    """Return about `count` points, (2, points), in rows over the cells of `nodes`."""
    outline, chosen = mesh.outline, np.isin(mesh.nodes, nodes)
    pitch = np.sqrt(mesh.area[chosen].sum() / count)
    # Each bank's rows are shifted a little, so that two in one place both show.
    shift = (0.5 + 0.38 * seed) % 1
    lines = mesh.x_lines - outline.x, mesh.y_lines - outline.y
    x, y = (np.arange(shift * min(pitch, own[-1]), own[-1], min(pitch, own[-1])) for own in lines)
    inside = chosen[np.ix_(np.searchsorted(lines[1], y) - 1, np.searchsorted(lines[0], x) - 1)]
    return np.array([grid[inside] for grid in np.meshgrid(x, y)])
