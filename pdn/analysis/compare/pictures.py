"""Pictures of a change, and of a bench capture over the simulation."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdn.analysis.signoff.result import Signoff
from pdn.base.arrays import Array, Floats
from pdn.base.units import format_quantity, millivolts
from pdn.plots import style
from pdn.plots.die import draw_die
from pdn.plots.peaks import peak_line
from pdn.plots.signoff import supply_axes


def draw_change(
    before: Signoff, after: Signoff, difference: Array, error: float, figure: Figure
) -> None:
    """Draw the two waveforms over the map of `after` and that of the `difference`, in volts."""
    panel = figure.subplot_mosaic("WW;AD", height_ratios=(1, 1.1))
    plot_change(before, after, panel["W"])
    judged = after.plot(panel["A"])
    judged.set_title(f"After: {judged.get_title()}", fontsize="medium")
    reach = max(abs(difference).max(), error)
    one_way = difference.min() * difference.max() > 0
    scale = {} if one_way else {"cmap": "PuOr_r", "vmin": -reach, "vmax": reach}
    draw_die(panel["D"], after.die().grid, difference, "", "V", **scale)
    panel["D"].set_title("Change in the worst droop", fontsize="medium")


def plot_change(before: Signoff, after: Signoff, ax: Axes | None) -> Axes:
    """Draw the lowest node of each run around its worst droop."""
    ax = style.axes(ax)
    for name, run, colour in ("before", before, "0.5"), ("after", after, style.DROOP):
        event = run.event()
        since, droop = event.time - run.worst_droop.time, event.droop.max(axis=(1, 2))
        label = f"{name}: {run.verdict}, droop margin {millivolts(run.droop_margin, 1)}"
        ax.plot(since, -droop, color=colour, label=label)
    ax.margins(x=0)
    style.legend_above(ax)
    supply_axes(ax, "Time from each run's worst droop", after.limits[:1], after.load_limits)
    return ax


def plot_overlay(
    measured: tuple[Floats, Floats],
    unfiltered: tuple[Floats, Floats],
    simulated: tuple[Floats, Floats],
    bandwidth: float,
    limits: tuple[float, ...],
    ax: Axes | None,
) -> Axes:
    """Draw three waveforms, each as seconds and volts from the rail voltage."""
    ax, through = style.axes(ax), f"through {format_quantity(bandwidth, 'Hz')}"
    peak_line(ax, *measured, color=style.COLOURS[1], lw=1, label="measured")
    peak_line(ax, *unfiltered, color="0.55", lw=0.7, label="simulated")
    peak_line(ax, *simulated, color=style.DROOP, label=f"simulated, {through}")
    ax.margins(x=0)
    style.legend_above(ax)
    supply_axes(ax, "Time in the capture", limits)
    return ax
