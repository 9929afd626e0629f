"""What `pdn.sensitivity` found."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pdn.analysis.common.tabulated import Tabulated
from pdn.analysis.sensitivity.slopes import SHARE, Slope
from pdn.analysis.solving.budget import BudgetItem, total
from pdn.analysis.solving.bump_currents import CurrentLimit, objections
from pdn.analysis.solving.verdict import Verdict
from pdn.base.display import Section, noted
from pdn.base.units import format_quantity, millivolts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class EdgeMargins:
    """The margins at one edge time, in volts."""

    edge_time: float
    verdict: Verdict
    droop_margin: float
    overshoot_margin: float


@dataclass(frozen=True, repr=False)
class Sensitivity(Tabulated):
    """Slopes of the worst droop and overshoot, largest first. Values are in SI units.

    Attributes
    ----------
    slopes
        For each key, the volts that a tenth more adds to the droop and to the overshoot as played,
        and to each margin of the whole budget.
    fastest_edge
        Seconds: the fastest that passes along with every slower one, or None.
    edges
        The margins, in volts, at each edge time that was tried.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> slopes = {slope.key: slope for slope in pdn.sensitivity("zhang-2014", step).slopes}
    >>> slopes["board.stage.chip.series.inductance"].droop > 0
    True
    """

    board: str
    workload: str
    verdict: Verdict
    droop: float
    overshoot: float
    slopes: tuple[Slope, ...]
    fastest_edge: float | None  # that passes along with every slower one; None if none does
    edges: tuple[EdgeMargins, ...]  # those tried; none if the workload states no edge time
    notes: tuple[str, ...]
    inputs: dict[str, Any]
    budget: tuple[BudgetItem, ...] = ()  # behind the verdict and every edge's margins
    bumps: tuple[CurrentLimit, ...] = ()  # each array that has a limit

    kind = "sensitivity"
    axis = "slope"
    units: ClassVar[Mapping[str, str]] = {
        "key": "text",
        "value": "",
        "change": "",
        "droop": "V",
        "overshoot": "V",
        "droop_margin": "V",
        "overshoot_margin": "V",
    }

    def rows(self) -> tuple[Slope, ...]:
        return self.slopes

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints.

        Returns
        -------
        dict
            Figures in SI units, by name.
        """
        return {name: value for name, value in asdict(self).items() if name != "inputs"}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the largest slopes as bars.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pdn.analysis.sensitivity.pictures import plot_slopes

        return plot_slopes(self.slopes, self.board, ax)

    def plot_edges(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the margins against edge time.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pdn.analysis.sensitivity.pictures import plot_edges

        times = [edge.edge_time for edge in self.edges]
        droop = [edge.droop_margin for edge in self.edges]
        overshoot = [edge.overshoot_margin for edge in self.edges]
        return plot_edges(times, (droop, overshoot), self.fastest_edge, ax)

    def draw(self, figure: "Figure") -> None:
        if not self.edges:
            return super().draw(figure)
        figure.set_figheight(8.5)
        above, below = figure.subplots(2, height_ratios=(2, 1))
        self.plot(above)
        self.plot_edges(below)

    def sections(self) -> list[Section]:
        figures = ["droop", "overshoot"]
        if any(slope.droop_margin not in (None, -slope.droop) for slope in self.slopes):
            figures += "droop_margin", "overshoot_margin"
        rows = [
            (
                slope.key,
                f"{SHARE:+.0%}" if slope.value else "+1 part",
                *(millivolts(getattr(slope, figure), 3) for figure in figures),
            )
            for slope in self.slopes
        ]
        return [
            f"{self.verdict.upper()}: {self.workload} on {self.board}, with a droop of"
            f" {millivolts(self.droop)} and an overshoot of {millivolts(self.overshoot)}",
            self._whole_budget(),
            objections(self.bumps),
            [("key", "change", *(figure.replace("_", " ") for figure in figures)), *rows],
            self._edge_limit(),
            noted(self.notes),
        ]

    def _whole_budget(self) -> str:
        if len(self.budget) < 2:
            return ""
        droop, overshoot = map(millivolts, total(self.budget))
        return f"The whole budget, which gives the verdict, comes to {droop} and {overshoot}."

    def _edge_limit(self) -> str:
        if not self.edges:
            return "The workload gives its own edges; set workload.edge_time to scan them."
        if self.fastest_edge is None:
            slowest = format_quantity(self.edges[-1].edge_time, "s")
            return f"No edge time up to {slowest} passes along with every slower one."
        edge = format_quantity(self.fastest_edge, "s")
        if self.fastest_edge == self.edges[0].edge_time:
            return f"Every edge time passes, down to the fastest that was tried, {edge}."
        text = f"Fastest edge that passes, along with every slower one: {edge}."
        if any(e.verdict == "pass" and e.edge_time < self.fastest_edge for e in self.edges):
            text += " Some faster edges pass too, but only in a null of the ringing."
        return text

    def __repr__(self) -> str:
        return f"Sensitivity({len(self.slopes)} keys, led by {self.slopes[0].key})"
