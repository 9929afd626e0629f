"""Pictures of a sweep: curves against the rate, or a map with a second axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pdn.analysis.sweep.points import AGAINST, RESONANT, Point
from pdn.base.arrays import Array, Floats, true_runs
from pdn.base.units import format_quantity
from pdn.plots import style
from pdn.plots.margins import GREY, limit_lines

_SECOND_AXES = {"duty": "Duty", "edge": "Edge time", "batch": "Batch"}
_MOST_ROW_LABELS = 12
_END_CELL = 1e-3  # of the first and last rates: how far the map reaches past them


@dataclass(frozen=True)
class SweepPictures:
    """Draws the points of one sweep."""

    points: Sequence[Point]
    swept: str  # "token" or "burst"
    against: str | None  # the second axis of a map
    limits: Sequence[float]  # V, on droop and overshoot; none if they move with the load
    kept: Sequence[float]  # V of each, for the supply's own budget items
    error: float  # V
    title: str

    def plot(self, ax: Axes | None) -> Axes:
        """Draw the droop."""
        ax = style.axes(ax)
        if self.against:
            self._map(ax, self.against, "droop")
        else:
            self._curves(ax)
        return ax

    def draw(self, figure: Figure) -> None:
        """Draw the droop above the build-up."""
        top, bottom = figure.subplots(2, sharex=True, height_ratios=(1 if self.against else 2, 1))
        self.plot(top)
        if self.against:
            self._map(bottom, self.against, "build_up")
        else:
            self._build_up(bottom)
        top.set_xlabel("")

    def _curves(self, ax: Axes) -> None:
        rate, droop, overshoot = map(self._column, ("rate", "droop", "overshoot"))
        ax.plot(rate, droop, color=style.DROOP, label="droop")
        ax.plot(rate, overshoot, color=style.OVERSHOOT, label="overshoot")
        ax.axhline(0, color=GREY, linewidth=0.6)
        limit_lines(ax, self.limits, self.kept, max(droop.max(), overshoot.max()))
        self._shade(ax)
        style.legend_beside(ax)
        ax.set_title(style.literal(self.title), loc="left")
        style.engineering(ax.yaxis, "Worst over the die", "V")
        self._rate_axis(ax)

    def _build_up(self, ax: Axes) -> None:
        rate = self._column("rate")
        ax.plot(rate, self._column("build_up"), color=style.COLOURS[2])
        ax.axhline(1, color=GREY, linewidth=0.6)
        ax.update_datalim([(rate[0], 0.5), (rate[0], 1.5)])  # so that a flat curve looks flat
        ax.autoscale()
        ax.set_ylabel("Build-up")
        self._rate_axis(ax)
        self._shade(ax)

    def _map(self, ax: Axes, against: str, shown: str) -> None:
        """Draw a row for each duty, edge or batch. Red marks the rates that break a limit."""
        rate, second, values = self._column("rate"), self._column(against), self._column(shown)
        over, unreachable = self._column("margin") <= self.error, self._column("reachable") == 0
        scale, rows = Normalize(values.min(), values.max()), np.unique(second)
        for row, value in enumerate(rows):
            own, bottom, top = second == value, row - 0.5, row + 0.5
            ends = _cell_ends(rate[own])
            mesh = ax.pcolormesh(ends, [bottom, top], [values[own]], cmap=style.MAP, norm=scale)
            for stretch in ends[true_runs(over[own])]:
                ax.fill_between(stretch, bottom, bottom + 0.12, color=style.LIMIT, linewidth=0)
            for stretch in ends[true_runs(unreachable[own])]:
                ax.fill_between(stretch, bottom, top, fc="none", ec="white", hatch="//", lw=0)
        labels = [format_quantity(value, AGAINST[against]) for value in rows]
        every = len(rows) // _MOST_ROW_LABELS + 1
        ax.set_yticks(range(len(rows))[::every], labels[::every])
        ax.set_ylabel(_SECOND_AXES[against])
        if shown == "droop":
            ax.figure.colorbar(mesh, ax=ax, format=EngFormatter("V"), label="Droop")
            ax.set_title(self._map_title(over, unreachable), loc="left", size="medium")
        else:
            ax.figure.colorbar(mesh, ax=ax, label="Build-up")
        self._rate_axis(ax)

    def _map_title(self, over: Array, unreachable: Array) -> str:
        title = self.title
        if over.any():
            title += "; red: over a limit"
        if unreachable.any():
            title += "; hatched: unreachable"
        return style.literal(title)

    def _shade(self, ax: Axes) -> None:
        ends = _cell_ends(self._column("rate"))
        # Each rate takes the first of these that holds for it.
        reasons = (
            ("unreachable", GREY, self._column("reachable") == 0),
            ("over a limit", style.OVER[2], self._column("margin") <= self.error),
            ("no bound", style.COLOURS[3], self._column("linear") == 0),
            ("builds up", style.COLOURS[6], self._column("build_up") > RESONANT),
        )
        free = np.ones(len(self.points), bool)
        for label, colour, holds in reasons:
            for low, high in ends[true_runs(free & holds)]:
                ax.axvspan(low, high, color=colour, alpha=0.18, linewidth=0, label=label)
            free &= ~holds

    def _rate_axis(self, ax: Axes) -> None:
        ax.set_xscale("log")
        ax.margins(x=0)
        style.engineering(ax.xaxis, f"{self.swept.capitalize()} rate", "Hz")
        style.log_ticks(ax.xaxis, "Hz")

    def _column(self, name: str) -> Floats:
        return np.array([getattr(point, name) for point in self.points], float)


def _cell_ends(rate: Floats) -> Floats:
    """Return the bounds of a cell around each rate, halfway on a logarithmic axis."""
    between = np.sqrt(rate[1:] * rate[:-1])
    return np.concatenate([rate[:1] * (1 - _END_CELL), between, rate[-1:] * (1 + _END_CELL)])
