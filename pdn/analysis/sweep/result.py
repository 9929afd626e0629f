"""What `pdn.sweep` found."""

import tomllib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pdn.analysis.common.tabulated import Tabulated
from pdn.analysis.solving.budget import BudgetItem, supply_sentence, total
from pdn.analysis.sweep.points import AGAINST, RESONANT, Band, Point
from pdn.base.display import Section, noted
from pdn.base.units import format_quantity, millivolts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pdn.analysis.sweep.pictures import SweepPictures

_BANDS_SHOWN = 20  # about half a screen


@dataclass(frozen=True, repr=False, kw_only=True)
class Sweep(Tabulated):
    """Droop and overshoot against a rate, in periodic steady state and in SI units.

    Attributes
    ----------
    points, worst
        Each rate (Hz), with its droop, overshoot and margins (V), and its build-up.
    avoid
        The bands of rates, in hertz, that break a limit or build up, each with its cause.
    error
        Volts.

    Examples
    --------
    >>> square = {"high": "0.1 A", "edge": "100 ps"}
    >>> found = pdn.sweep("zhang-2014", burst_rate="10MHz:1GHz", points=10, **square)
    >>> found.resonant
    True
    """

    kind = "sweep"
    axis = "point"
    units: ClassVar = {
        "rate": "Hz",
        **AGAINST,
        **dict.fromkeys(("droop", "overshoot", "droop_margin", "overshoot_margin"), "V"),
        **dict.fromkeys(("build_up", "reachable", "linear"), ""),
    }

    board: str
    load: str  # the workload's name, or the square wave in words
    swept: Literal["token", "burst"]
    against: str | None  # a key of `AGAINST`, for a map
    points: tuple[Point, ...]  # by rate, within each row of a map
    avoid: tuple[Band, ...]
    finding: str  # whether anything resonates, and if not, why
    roofline: float | None  # Hz; None if every rate is reachable, or if it differs across a map
    max_droop: float
    max_overshoot: float
    limit_load_line: float
    budget: tuple[BudgetItem, ...] = ()  # what every margin allows for, besides the load
    error: float  # V
    notes: tuple[str, ...]
    inputs: dict[str, Any]

    @property
    def worst(self) -> Point:
        """The point with the least margin, among the reachable ones if there are any."""
        return min(self.points, key=lambda point: (not point.reachable, point.margin))

    @property
    def resonant(self) -> bool:
        """Whether any reachable rate builds up."""
        return any(point.reachable and point.build_up > RESONANT for point in self.points)

    @property
    def linear(self) -> bool:
        """Whether no regulator meets a limit, and no clock trips, at any reachable rate."""
        return all(point.linear for point in self.points if point.reachable)

    @property
    def _clocked(self) -> bool:
        return "clock" in tomllib.loads(self.inputs["board"])

    def rows(self) -> Sequence[Point]:
        return self.points

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints.

        Returns
        -------
        dict
            Figures in SI units, by name.
        """
        names = "board load swept against resonant linear finding roofline error notes"
        return {name: getattr(self, name) for name in names.split()} | {
            "budget": [*map(asdict, self.budget)],
            "worst": asdict(self.worst),
            "avoid": [*map(asdict, self.avoid)],
            "points": [*map(asdict, self.points)],
        }

    def sections(self) -> list[Section]:
        rates, worst = [point.rate for point in self.points], self.worst
        scope = " within reach" if worst.reachable and not self.points[-1].reachable else ""
        found: list[Section] = [
            f"{self.swept.capitalize()} rate of {self.load} on {self.board}, {_hertz(min(rates))}"
            f" to {_hertz(max(rates))}: {len(rates):,} points, within {_volts(self.error)}.",
            self.finding,
            f"Least margin{scope}:"
            f" {_volts(worst.margin)} at {self._where(worst)}, with droop {_volts(worst.droop)}"
            f" and overshoot {_volts(worst.overshoot)}.",
            supply_sentence(self.budget),
        ]
        if self.roofline and self.roofline < max(rates):
            found.append(f"Rates above {_hertz(self.roofline)} are unreachable.")
        if self.avoid:
            heading = "rates to avoid", "worst at", "droop", "overshoot", "build-up", "why"
            shown = sorted(self.avoid, key=lambda b: (not b.worst.reachable, b.worst.margin))
            shown = shown[:_BANDS_SHOWN]
            found.append([heading, *(self._row(band) for band in self.avoid if band in shown)])
            if more := len(self.avoid) - len(shown):
                found.append(f"{more} milder bands are listed in the JSON and HDF5 output.")
        if not all(point.linear for point in self.points):
            found.append(
                "No bound is claimed where the regulator meets its duty or current limit, or an"
                " adaptive clock trips: run pdn signoff at such a rate."
            )
        return [*found, noted(self.notes)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw droop and overshoot against the rate, or for a map, the droop.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self._pictures().plot(ax)

    def draw(self, figure: "Figure") -> None:
        self._pictures().draw(figure)

    def _pictures(self) -> "SweepPictures":
        from pdn.analysis.sweep.pictures import SweepPictures

        limits = () if self.limit_load_line else (self.max_droop, self.max_overshoot)
        title = f"{self.board} under {self.load}"
        kept = total(self.budget).tolist()
        return SweepPictures(self.points, self.swept, self.against, limits, kept, self.error, title)

    def __repr__(self) -> str:
        worst = self.worst
        return (
            f"Sweep({len(self.points)} points, droop {_volts(worst.droop)} at {self._where(worst)})"
        )

    def _where(self, point: Point) -> str:
        if not (key := self.against):
            return _hertz(point.rate)
        return f"{_hertz(point.rate)}, {key} {format_quantity(getattr(point, key), AGAINST[key])}"

    def _row(self, band: Band) -> tuple[str, ...]:
        worst = band.worst
        reasons = []
        if not worst.reachable:
            reasons.append("unreachable")
        if not band.linear:
            reasons.append(
                "regulator at a limit, or clock tripped"
                if self._clocked
                else "regulator at a limit"
            )
        if worst.margin <= self.error:
            reasons.append("over the limit")
        if band.cause:
            reasons.append(str(band.cause))
        elif band.build_up > RESONANT:
            reasons.append("builds up")
        return (
            f"{_hertz(band.low)} to {_hertz(band.high)}",
            self._where(worst),
            *map(_volts, (worst.droop, worst.overshoot)),
            f"{band.build_up:.2f}",
            "; ".join(reasons),
        )


def _hertz(rate: float) -> str:
    return format_quantity(rate, "Hz", 4)


def _volts(volts: float) -> str:
    return millivolts(volts) if abs(volts) >= 1e-3 else format_quantity(volts, "V")
