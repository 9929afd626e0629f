"""Maps of the current in an array's bumps, and bars of the losses."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection

from pdn.base.arrays import Floats, Ints
from pdn.base.units import format_quantity
from pdn.hardware.geometry import on_a_grid
from pdn.plots import style
from pdn.plots.die import judged_colours
from pdn.plots.load import PHASE_COLOURS

_LEAST_SPAN = 0.02  # of the largest current, so that rounding in an even map shows no pattern
_WIDEST = 1.5  # of its own size: how far a place is drawn towards a neighbour across a gap


def plot_array(
    size: tuple[float, float],
    places: tuple[Floats, Floats],
    amperes: Floats,
    title: str,
    label: str,
    limit: float | None,
    ax: Axes | None,
) -> Axes:
    """Draw each place's current on a level of `size` metres; `places` is x and y.

    With a `limit`, what is within it is blue, and what is over it red.
    """
    ax = style.axes(ax, (6, 4.5))
    high = float(amperes.max()) or 1.0
    low = min(float(amperes.min()), (1 - _LEAST_SPAN) * high)
    colours: Any = judged_colours(low, high, limit) if limit else style.MAP
    scale = {"cmap": colours, "vmin": low, "vmax": high}
    mesh: Collection
    if on_a_grid(*places):
        (x_lines, column), (y_lines, row) = map(_cells, places, size)
        values = np.full((y_lines.size - 1, x_lines.size - 1), np.nan)
        np.fmax.at(values, (row, column), amperes)  # several ports' pads can share a place
        mesh = ax.pcolormesh(x_lines, y_lines, values, **scale)
    else:
        order = amperes.argsort()  # so that the worst lie on top
        mesh = ax.scatter(
            places[0][order] * 1e3, places[1][order] * 1e3, 9, amperes[order], **scale
        )
        ax.set(xlim=(0, size[0] * 1e3), ylim=(0, size[1] * 1e3))
    mesh.set_rasterized(True)
    ax.set(xlabel="x (mm)", ylabel="y (mm)", aspect="equal")
    style.colour_bar(ax, mesh, "A")
    if limit:
        standing = "within" if high <= limit else "all over" if low > limit else "red is over"
        label += f": {standing} {format_quantity(limit, 'A')}"
    ax.set_title(f"{style.literal(title)}\n{style.literal(label)}", fontsize="medium")
    ax.grid(False)
    return ax


def _cells(centres: Floats, side: float) -> tuple[Floats, Ints]:
    """Return lines, in millimetres, between the places along one axis, and the cell of each.

    Where a keep-out leaves a gap, a cell with no place stands in it.
    """
    distinct, cell = np.unique(centres, return_inverse=True)
    gaps = np.diff(np.r_[-distinct[0], distinct, 2 * side - distinct[-1]])
    reach = _WIDEST * np.minimum(gaps[1:], gaps[:-1])
    starts = distinct - np.minimum(gaps[:-1] / 2, reach)
    stops = distinct + np.minimum(gaps[1:] / 2, reach)
    lines = np.r_[0, np.column_stack([starts, stops]).ravel(), side]
    return np.maximum.accumulate(lines.clip(0, side)) * 1e3, 2 * cell + 1


def plot_losses(losses: dict[str, dict[str, float]], ax: Axes | None) -> Axes:
    """Draw the watts of each part, by phase."""
    ax, rows = style.axes(ax), np.arange(len(losses))
    phases = list(next(iter(losses.values()), {}))
    for number, phase in enumerate(phases):
        watts, height = [own[phase] for own in losses.values()], 0.8 / len(phases)
        colour, label = PHASE_COLOURS.get(phase, style.DROOP), style.literal(phase)
        ax.barh(rows - 0.4 + (number + 0.5) * height, watts, height, color=colour, label=label)
    ax.set_yticks(rows, map(style.literal, losses))
    ax.invert_yaxis()
    ax.locator_params("x", nbins=4)
    style.engineering(ax.xaxis, "Mean loss", "W")
    if len(phases) > 1:
        style.legend_above(ax)
    return ax
