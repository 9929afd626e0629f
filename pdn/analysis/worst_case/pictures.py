"""Pictures of the worst case: its bounds, and the load that reaches them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from pdn.base.arrays import Floats
from pdn.base.units import format_quantity
from pdn.plots import style
from pdn.plots.margins import BAR_WIDTH, GREY, SIDES, limit_lines


def plot_bounds(
    volts: dict[str, tuple[float, float]],
    limits: Sequence[float],
    kept: Sequence[float],
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw the droop and overshoot under each kind of load, of which the bound comes last."""
    ax, places = style.axes(ax), np.arange(len(volts))
    heights = np.array(list(volts.values()))
    for side, own in zip(SIDES, heights.T, strict=True):
        bars = ax.bar(places + side.shift, own, BAR_WIDTH, color=side.colour, label=side.name)
        labels = [format_quantity(round(height, 12), "V") for height in own.tolist()]
        ax.bar_label(bars, labels, padding=2, size="small", bbox={"fc": "white", "lw": 0, "pad": 0})
    limit_lines(ax, limits, kept, heights.max())
    ax.set_xticks(places, list(volts))
    ax.use_sticky_edges = False
    ax.margins(y=0.15)
    style.legend_beside(ax)
    ax.set_title(style.literal(title), loc="left")
    style.engineering(ax.yaxis, "Worst over the die", "V")
    return ax


def plot_approach(
    before: Floats, supply: Floats, current: Floats, side: int, edge_time: float, ax: Axes | None
) -> Axes:
    """Draw the supply and the total load against the seconds `before` one side's worst.

    The axis is logarithmic, as the load rings the slowest resonance first.
    """
    ax = style.axes(ax)
    load_axes = ax.twinx()
    load_axes.fill_between(before, current, color=GREY, alpha=0.25, linewidth=0)
    ax.plot(before, supply, color=SIDES[side].colour, linewidth=1)
    ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(edge_time)))
    ax.set(xlim=(before[0], 0), zorder=1, facecolor="none")
    ax.locator_params("x", numticks=5)
    style.engineering(ax.xaxis, f"Time before the worst {SIDES[side].name}", "s")
    style.engineering(ax.yaxis, "Supply less rail", "V")
    style.engineering(load_axes.yaxis, "Total load (grey)", "A")
    return ax
