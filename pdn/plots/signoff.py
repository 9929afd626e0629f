"""Pictures of a sign-off."""

from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter

from pdn.plots import style
from pdn.units import format_quantity, millivolts

if TYPE_CHECKING:
    from pdn.analysis.result import Signoff
    from pdn.analysis.surface import Surface
    from pdn.inference.waveform import Waveform


def save_overview(run: "Signoff", waveform: "Waveform", path: str | Path) -> None:
    figure = Figure(figsize=(12, 6.6), layout="constrained")
    panel = figure.subplot_mosaic("LLLMM;TTTMM;DDDOO", height_ratios=(1, 1, 1.1))
    figure.suptitle(
        style.literal(
            f"{run.verdict.upper()}: {run.workload} on {run.board}."
            f" Droop {millivolts(run.droop, 1)}, overshoot {millivolts(run.overshoot, 1)},"
            f" edge time {format_quantity(run.edge_time, 's')}"
        )
    )
    waveform.plot(panel["L"])
    plot_timeline(run, panel["T"])
    plot_die_map(run, panel["M"])
    for key, event, worst in (
        ("D", "worst_droop", run.worst_droop),
        ("O", "worst_overshoot", run.worst_overshoot),
    ):
        plot_surface(run.die(worst.die).events[event], panel[key])
        panel[key].set_title(event.replace("_", " ").capitalize(), loc="left")
    style.save(figure, path)


def plot_timeline(run: "Signoff", ax: Axes | None = None) -> Axes:
    """Draw the range of the supply over every die in each time bin, between its limits."""
    ax = style.axes(ax)
    droop, overshoot = (
        [
            max(getattr(d, name)[n].max() for d in run.dies.values())
            for n in range(run.bins.size - 1)
        ]
        for name in ("bin_droop", "bin_overshoot")
    )
    low = [-volts for volts in droop]
    ax.stairs(overshoot, run.bins, baseline=low, fill=True, color=style.DROOP, alpha=0.6)
    if not run.limit_load_line:
        ax.axhline(run.max_overshoot, color=style.LIMIT, linestyle="--")
        ax.axhline(-run.max_droop, color=style.LIMIT, linestyle="--")
    ax.set_xlim(0, run.duration)
    ax.use_sticky_edges = False
    ax.set_title("Range over the die in each time bin; limits dashed", loc="left")
    style.engineering(ax.xaxis, "Time", "s")
    style.engineering(ax.yaxis, "Supply less rail", "V")
    return ax


def plot_die_map(run: "Signoff", ax: Axes | None = None) -> Axes:
    """Draw each node's worst droop over the floorplan, with a cross on the worst of all."""
    ax, maps, worst = style.axes(ax), run.die(), run.worst_droop
    if not maps.grid.width:
        ax.bar([style.literal(p.name) for p in run.phases], [p.droop for p in run.phases])
        ax.axhline(run.max_droop, color=style.LIMIT, linestyle="--")
        style.engineering(ax.yaxis, "Worst droop", "V")
        return ax
    extent = 0, maps.grid.width * 1e3, 0, maps.grid.height * 1e3
    image = ax.imshow(maps.droop.max(axis=0), style.MAP, origin="lower", extent=extent)
    for block in maps.grid.blocks:
        corner, size = (block.x * 1e3, block.y * 1e3), (block.width * 1e3, block.height * 1e3)
        ax.add_patch(Rectangle(corner, *size, fill=False, edgecolor="white", linewidth=0.5))
    ax.plot(worst.x * 1e3, worst.y * 1e3, "x", color=style.LIMIT, markersize=10, mew=2)
    ax.figure.colorbar(image, ax=ax, format=EngFormatter("V"), label="Worst droop")
    ax.set(xlabel="x (mm)", ylabel="y (mm)")
    return ax


def plot_surface(surface: "Surface", ax: Axes | None = None) -> Axes:
    ax, since = style.axes(ax), surface.time - surface.time[0]
    low, high = -surface.droop.max(axis=(1, 2)), -surface.droop.min(axis=(1, 2))
    ax.fill_between(since, low, high, color=style.DROOP, alpha=0.25, linewidth=0)
    ax.plot(since, low, color=style.DROOP, label="lowest node")
    if surface.die.nodes.size > 1:
        ax.plot(since, high, color=style.OVERSHOOT, label="highest node")
        ax.legend(frameon=False)
    ax.set_xlim(0, since[-1])
    ax.locator_params("x", nbins=5)
    style.engineering(ax.xaxis, f"Time from {format_quantity(surface.time[0], 's', 10)}", "s")
    style.engineering(ax.yaxis, "Supply less rail", "V")
    return ax
