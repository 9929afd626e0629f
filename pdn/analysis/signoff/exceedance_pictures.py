"""The exceedance curve, and the map of where a threshold is passed."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import EngFormatter, MaxNLocator

from pdn.base.arrays import Array, Floats
from pdn.base.units import millivolts
from pdn.plots import style
from pdn.plots.die import DieLayout, draw_die


def plot_curve(
    threshold: Floats,
    amount: Array,
    point: tuple[float, float, float, float],
    label: str,
    unit: str,
    ax: Axes | None,
) -> Axes:
    """Draw events, or seconds, against volts. `point` is a threshold, its amount and its range."""
    ax, (volts, found, least, most) = style.axes(ax), point
    # The far side of the rail would only squeeze the part of the curve that matters.
    shown = (amount > 0) & (threshold >= min(0, 2 * volts))
    ax.plot(threshold, np.where(shown, amount, np.nan), ".-", color=style.DROOP, ms=3)
    ax.axvline(volts, color=style.LIMIT, linestyle="--", linewidth=1)
    above = {"xytext": (0, 2), "textcoords": "offset points", "ha": "center", "va": "bottom"}
    top = ax.get_xaxis_transform()
    ax.annotate(millivolts(volts, 1), (volts, 1), xycoords=top, color=style.LIMIT, **above)  # type: ignore[arg-type]
    if found:
        ax.errorbar(volts, found, [[found - least], [most - found]], fmt="o", color=style.LIMIT)
    if found or amount.any():
        ax.set_yscale("log")
        style.log_ticks(ax.yaxis, unit)
    style.engineering(ax.xaxis, label, "V")
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(EngFormatter(unit))
    ax.set_ylabel("Time over, in the run" if unit else "Events in the run")
    return ax


def plot_time_map(
    die: DieLayout, seconds: Floats, label: str, named: bool, ax: Axes | None
) -> Axes:
    """Draw each node's seconds, (ny, nx), in reds. A node with none stays blank."""
    ax, reds = style.axes(ax), LinearSegmentedColormap.from_list("", style.OVER)
    shown = np.ma.masked_equal(seconds, 0)
    draw_die(ax, die, shown, "", "s", cmap=reds, vmin=0, vmax=seconds.max() or 1)
    ax.set_title(f"{style.literal(die.name)}: {label}" if named else label, size="medium")
    return ax
