"""Pictures of a design's slopes, and of its margins against edge time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from pdn.analysis.sensitivity.slopes import SHARE, Slope
from pdn.base.units import format_quantity
from pdn.plots import style
from pdn.plots.margins import BAR_WIDTH, MAX_ROWS, SIDES, name_rows, short_label


def plot_slopes(slopes: Sequence[Slope], board: str, ax: Axes | None) -> Axes:
    """Draw a pair of bars for each of the first slopes."""
    ax, slopes = style.axes(ax), slopes[:MAX_ROWS]
    rows = np.arange(len(slopes))
    for side in SIDES:
        volts = [getattr(slope, side.name) for slope in slopes]
        ax.barh(rows + side.shift, volts, BAR_WIDTH, color=side.colour, label=side.name)
    name_rows(ax, [_label(slope) for slope in slopes])
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_title(f"Sensitivity of {short_label(board)}", loc="left")
    style.engineering(ax.xaxis, f"Change in the worst value for {SHARE:.0%} more", "V")
    style.legend_beside(ax)
    return ax


def plot_edges(
    times: list[float], margins: Sequence[list[float]], fastest: float | None, ax: Axes | None
) -> Axes:
    """Draw the droop's and the overshoot's `margins`, in volts, against rising edge times."""
    ax = style.axes(ax)
    for side, volts in zip(SIDES, margins, strict=True):
        ax.semilogx(times, volts, ".-", color=side.colour, label=side.name)
    ax.axhline(0, color=style.LIMIT, linestyle="--", label="limit")
    if fastest:
        label = f"safe from {format_quantity(fastest, 's')}"
        ax.axvspan(fastest, times[-1], color=style.COLOURS[2], alpha=0.15, label=label)
    style.engineering(ax.xaxis, "Edge time", "s")
    style.log_ticks(ax.xaxis, "s")
    style.engineering(ax.yaxis, "Margin", "V")
    style.legend_beside(ax)
    return ax


def _label(slope: Slope) -> str:
    key = short_label(slope.key.partition(".")[2])
    return key if slope.value else f"{key} (+1 part)"
