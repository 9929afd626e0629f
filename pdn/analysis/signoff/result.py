"""A sign-off's result, with what can be solved, drawn and saved from it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pdn.analysis.signoff import windows
from pdn.analysis.signoff.counting import Thresholds, count_above
from pdn.analysis.signoff.events import around_peak
from pdn.analysis.signoff.exceedance import Statistics
from pdn.analysis.signoff.record import SignoffRecord
from pdn.analysis.signoff.surface import Surface, by_die
from pdn.base.arrays import Array
from pdn.base.display import Displayed, Section
from pdn.base.errors import InputError, suggest
from pdn.base.units import format_quantity, to_si

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pdn.analysis.signoff.margins import Budget
    from pdn.analysis.signoff.split import Split

MAX_SURFACE_VALUES = 2**29


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Signoff(SignoffRecord, Displayed):
    """The verdict on a board under a workload, with its evidence. Values are in SI units.

    `droop` and `overshoot` count from the rail voltage. docs/results.md describes every field.

    Attributes
    ----------
    verdict
        "pass", "fail" or "inconclusive".
    droop, overshoot, static_drop
        Volts, the worst at any die node under the workload as played.
    droop_margin, overshoot_margin
        Volts: each limit, less every one of the `budget_items`.
    error, mesh_error
        Volts. A pass needs both margins above their sum.
    worst_droop, worst_overshoot
        Where (m) and when (s) each peak was, with its block, phase and kernel.
    phases
        Each phase's duration (s), peak current (A), droop and overshoot (V).
    currents
        The current in every array of bumps (A), the loss in each part (W) and the efficiency.
    notes
        What was assumed on the way.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> run = pdn.signoff("zhang-2014", step)
    >>> round(run.droop + run.droop_margin, 6)  # the limit, as a ladder has no other item
    0.05
    >>> list(run.split().parts)
    ['static drop', 'regulator', 'board', 'chip']
    """

    def event(self, name: str = "worst_droop", die: str | None = None) -> Surface:
        """Return the surface around a moment; by default, on the die where that event is worst.

        The stored events are `worst_droop` and `worst_overshoot`, and where the workload has them,
        `prefill_onset`, `transition`, `pause` and `pause_overshoot`. Each phase's own worst, such
        as `decode_droop` or `decode_overshoot`, is solved on request.

        Returns
        -------
        Surface
        """
        stored = self.die(die).events
        own = [f"{phase.name}_{side}" for phase in self.phases for side in ("droop", "overshoot")]
        if name in stored:
            return self.stored_event(name, die)
        if name not in own:
            raise InputError(f"this run has no event {name!r}; {suggest(name, [*stored, *own])}")
        peak = windows.phase_peaks(self)[own.index(name)]
        return self._on_die(name, self._surfaces(around_peak(self.solver, peak.time)), die)

    def surface(
        self, start: float | str, stop: float | str, die: str | None = None, frames: int = 400
    ) -> Surface:
        """Compute the droop at every node of a die from `start` to `stop`, in seconds.

        Frames crowd where the voltage moves fastest, and include the instants of the window's
        worst droop and overshoot, so a long window still shows its peaks.

        Returns
        -------
        Surface
            Volts of droop, (frames, ny, nx).
        """
        start, stop, chosen = to_si(start, "s"), to_si(stop, "s"), self.die(die)
        if not 0 <= start < min(stop, self.duration) or stop > self.duration * (1 + 1e-9):
            run = format_quantity(self.duration, "s", 9)
            raise InputError(f"surface: give start before stop, both within the run's 0 to {run}")
        if not 2 <= frames <= MAX_SURFACE_VALUES // self.die_nodes:
            most = MAX_SURFACE_VALUES // self.die_nodes
            raise InputError(f"surface: on this mesh, give from 2 to {most:,} frames")
        stop = min(stop, self.duration)
        time = np.union1d(
            self.solver.frames(start, stop, frames), windows.peak_times(self, start, stop)
        )
        return self._surfaces(time)[chosen.grid.name]

    def _surfaces(self, time: Array) -> dict[str, Surface]:
        grids = tuple(maps.grid for maps in self.dies.values())
        droops = zip(grids, by_die(windows.frames(self, time), grids), strict=True)
        limits = self.limits, self.load_limits
        return {grid.name: Surface(grid, time, droop, *limits) for grid, droop in droops}

    def above(self, thresholds: Thresholds = ()) -> Statistics:
        """Count the events past thresholds of droop, in volts or as in "40 mV", over every edge.

        With no threshold, return the counts that the run holds.

        Returns
        -------
        Statistics
        """
        held = isinstance(thresholds, tuple | list) and not thresholds and self.counts
        return Statistics(held or count_above(self, thresholds))

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints.

        Returns
        -------
        dict
            Figures in SI units, by name.
        """
        shared = "board", "workload", "rail", "rail_verdict"
        rails = {
            name: {key: value for key, value in own._rail_summary().items() if key not in shared}
            for name, own in self.rails.items()
        }
        currents = self.currents.summary() if self.currents else {"bumps": [], "losses": []}
        return self._rail_summary() | currents | {"rails": rails, "notes": list(self.notes)}

    def _rail_summary(self) -> dict[str, Any]:
        return self.figures() | {
            "budget": [asdict(item) for item in self.budget_items],
            "pauses": {name: asdict(pause) for name, pause in self.pauses.items()},
            "worst_droop": asdict(self.worst_droop),
            "worst_overshoot": asdict(self.worst_overshoot),
            "phases": [asdict(phase) for phase in self.phases],
            "exceedance": [count.summary() for count in self.exceedance],
            "failures": [count.summary() for count in self.failures],
        }

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read what `save` wrote. It needs no other file.

        Returns
        -------
        Signoff
        """
        from pdn.analysis.signoff.store import read_signoff

        return read_signoff(path, cls)

    def save(self, path: str | Path) -> None:
        """Write the result as HDF5, whole or not at all."""
        from pdn.analysis.signoff.store import write_signoff

        write_signoff(self, path)

    def split(self) -> "Split":
        """Split the worst droop into its static drop and each level's transient.

        Returns
        -------
        Split
            Its `parts` are volts, by name, and add up to the droop.
        """
        from pdn.analysis.signoff.split import split_droop

        return split_droop(self)

    def budget(self) -> "Budget":
        """Give the budget's items, each node's margins, and the share of the die over budget.

        Returns
        -------
        Budget
            Its `items` and each die's `margins` are in volts.
        """
        from pdn.analysis.signoff.margins import Budget

        return Budget.of(self)

    def plot(
        self, ax: "Axes | None" = None, die: str | None = None, overshoot: bool = False
    ) -> "Axes":
        """Draw each node's worst droop, or overshoot, over the floorplan. A ladder gets bars.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pdn.analysis.signoff.pictures import plot_die_map

        return plot_die_map(self, "overshoot" if overshoot else "droop", die, ax)

    def plot_timeline(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the supply's range over the dies. Zooming in solves it again, down to one edge.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pdn.analysis.signoff.pictures import plot_timeline

        return plot_timeline(self, ax)

    def sections(self) -> list[Section]:
        from pdn.analysis.signoff.describe import describe

        return describe(self)

    def __repr__(self) -> str:
        droop, overshoot = (format_quantity(v, "V") for v in (self.droop, self.overshoot))
        return f"Signoff({self.verdict}: droop {droop}, overshoot {overshoot})"
