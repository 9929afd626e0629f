"""What `pdn.worst_case` found."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pdn.analysis.common.tabulated import Stored, Tabulated
from pdn.analysis.solving.budget import BudgetItem, supply_sentence, total
from pdn.base.display import Section, noted
from pdn.base.units import format_quantity
from pdn.formats.waveforms import write_waveform
from pdn.load.program import Load

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STRAIGHT = 1e-9  # of the largest swing: a point that bends the waveform less is rounding


@dataclass(frozen=True)
class Figures:
    """The worst over every die under one kind of load, in volts."""

    load: str
    droop: float
    overshoot: float
    droop_margin: float
    overshoot_margin: float


@dataclass(frozen=True, repr=False, kw_only=True)
class WorstCase(Tabulated):
    """A bound on droop and overshoot, and the load that reaches it. Values are in SI units.

    Attributes
    ----------
    droop, overshoot, droop_margin, overshoot_margin, error
        Volts.
    linear
        False if such a load can take the regulator to a limit, or trip an adaptive clock. There is
        then no bound.
    time, current, load
        The waveform: seconds, amperes as (times, channels), and both as a workload.

    Examples
    --------
    >>> bound = pdn.worst_case("zhang-2014", low="0 A", high="0.1 A", edge="10 ns")
    >>> replay = pdn.signoff("zhang-2014", bound.load)
    >>> round(replay.droop / bound.droop, 1)
    1.0
    """

    kind = "worst-case"
    axis = "load"
    units: ClassVar = {"load": "text"} | dict.fromkeys(
        ("droop", "overshoot", "droop_margin", "overshoot_margin"), "V"
    )
    arrays: ClassVar = {
        "channel": ("channel", ""),
        "low": ("channel", "A"),
        "high": ("channel", "A"),
        "time": ("time", "s"),
        "current": ("time channel", "A"),
        "node_droop": ("time side", "V"),
    }

    board: str
    workload: str | None
    figures: tuple[Figures, ...]  # static drop, single step, this workload if any, worst case
    budget: tuple[BudgetItem, ...] = ()  # what every margin allows for, besides the load
    reached: Figures  # by the waveform
    linear: (
        bool  # if not, such a load meets a regulator's limit or trips a clock: there is no bound
    )
    error: float  # V, of the model and of any fitted network
    edge_time: float
    cap: float | None
    max_droop: float
    max_overshoot: float
    limit_load_line: float
    droop_time: float  # when the waveform reaches its worst droop
    overshoot_time: float
    notes: tuple[str, ...]
    inputs: dict[str, Any]
    channel: Stored = field(compare=False)
    low: Stored = field(compare=False)
    high: Stored = field(compare=False)
    time: Stored = field(compare=False)
    current: Stored = field(compare=False)  # (times, channels)
    node_droop: Stored = field(compare=False)  # (times, 2), at the worst node of each side

    @property
    def droop(self) -> float:
        return self.figures[-1].droop

    @property
    def overshoot(self) -> float:
        return self.figures[-1].overshoot

    @property
    def droop_margin(self) -> float:
        return self.figures[-1].droop_margin

    @property
    def overshoot_margin(self) -> float:
        return self.figures[-1].overshoot_margin

    @property
    def load(self) -> Load:
        """The waveform, as a workload for `pdn.signoff`."""
        slope = np.diff(self.current, axis=0) / np.diff(self.time)[:, None]
        bend = abs(np.diff(slope, axis=0)) * np.diff(self.time)[1:, None]
        bent = (bend > _STRAIGHT * abs(self.high - self.low).max()).any(axis=1)
        kept = np.concatenate([[True], bent, [True]])
        return Load.from_points(self.time[kept], self.current[kept], tuple(self.channel.tolist()))

    def save_waveform(self, path: str | Path) -> None:
        """Write the waveform as a CSV that `pdn signoff` replays."""
        load = self.load
        current = np.vstack([load.initial, load.current])
        write_waveform(path, np.append(0, np.cumsum(load.length)), current, load.channels)

    def rows(self) -> Sequence[Figures]:
        return self.figures

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints.

        Returns
        -------
        dict
            Figures in SI units, by name.
        """
        names = "linear error edge_time cap droop_time overshoot_time board workload notes"
        found = asdict(self.figures[-1]) | {name: getattr(self, name) for name in names.split()}
        del found["load"]
        return found | {
            "reached": asdict(self.reached),
            "figures": [*map(asdict, self.figures)],
            "budget": [*map(asdict, self.budget)],
        }

    def sections(self) -> list[Section]:
        low, high = (format_quantity(total.sum(), "A") for total in (self.low, self.high))
        cap = f", capped at {format_quantity(self.cap, 'A')}" if self.cap else ""
        parts = f", in {self.channel.size} independent parts" if self.channel.size > 1 else ""
        rows = [
            (f.load, *map(_volts, (f.droop, f.overshoot, f.droop_margin, f.overshoot_margin)))
            for f in self.figures
        ]
        least = min(self.droop_margin, self.overshoot_margin)
        if not self.linear:
            outcome = (
                "NO BOUND: such a load can drive the regulator into its duty or current limit, or"
                " trip an adaptive clock, and may then do worse than this. Replay the waveform with"
                " pdn signoff."
            )
        elif least > self.error:
            outcome = "On this mesh, no load within these limits can break the rail's limits."
        else:
            outcome = "A load within these limits can break the rail's limits."
        return [
            f"Worst case on {self.board}: {low} to {high}{cap}{parts}, with edges of"
            f" {format_quantity(self.edge_time, 's')} or slower.",
            [("load", "droop", "overshoot", "droop margin", "overshoot margin"), *rows],
            supply_sentence(self.budget),
            outcome,
            f"The waveform reaches a droop of {_volts(self.reached.droop)} and an overshoot of"
            f" {_volts(self.reached.overshoot)}."
            f" Error {format_quantity(self.error, 'V', 2)}.",
            noted(self.notes),
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw static drop, a single step, the workload and the bound side by side.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pdn.analysis.worst_case.pictures import plot_bounds

        volts = {each.load: (each.droop, each.overshoot) for each in self.figures}
        limits = () if self.limit_load_line else (self.max_droop, self.max_overshoot)
        title = f"Worst case on {self.board}"
        if not self.linear:
            title += "; no bound, as a regulator's limit or a clock acts"
        return plot_bounds(volts, limits, total(self.budget).tolist(), title, ax)

    def draw(self, figure: "Figure") -> None:
        panel = figure.subplot_mosaic("BB;DO")
        self.plot(panel["B"])
        self.plot_waveform(panel["D"])
        self.plot_waveform(panel["O"], overshoot=True)

    def plot_waveform(self, ax: "Axes | None" = None, overshoot: bool = False) -> "Axes":
        """Draw the load and the supply on the way to the worst droop, or the worst overshoot.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pdn.analysis.worst_case.pictures import plot_approach

        if overshoot:  # its load follows that of the droop, after one point of rest
            side, start, end = 1, self.droop_time, self.overshoot_time
            shown = np.flatnonzero((self.time > start) & (self.time <= end))[1:]
        else:
            side, end = 0, self.droop_time
            shown = np.flatnonzero((self.time > 0) & (self.time <= end))
        supply, current = -self.node_droop[shown, side], self.current[shown].sum(axis=1)
        return plot_approach(end - self.time[shown], supply, current, side, self.edge_time, ax)

    def __repr__(self) -> str:
        figures = f"droop {_volts(self.droop)}, overshoot {_volts(self.overshoot)}"
        return f"WorstCase({figures})" if self.linear else f"WorstCase({figures}, no bound)"


def _volts(volts: float) -> str:
    return format_quantity(round(volts, 12), "V", 4)
