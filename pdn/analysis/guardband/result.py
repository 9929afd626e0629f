"""What `pdn.guardband` found."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pdn.analysis.common.tabulated import Tabulated
from pdn.analysis.guardband.search import SetPointTrial
from pdn.analysis.solving.verdict import Verdict
from pdn.base.display import Section, noted
from pdn.base.units import format_quantity, millivolts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STATED, WITH_CLOCK, WITHOUT_CLOCK = "as stated", "with the clock", "without a clock"
ESTIMATE = "estimate"
_LEAST_SHOWN = 1e-5  # of the throughput
_TOP_LEVEL = "set_point", "power_saved", "throughput", "tokens_per_joule", "slowdown"


@dataclass(frozen=True)
class RailSetting:
    """The rail at one set point. Values are in SI units."""

    case: str  # `STATED`, `WITH_CLOCK`, `WITHOUT_CLOCK`, or `ESTIMATE` for another threshold
    threshold: float | None  # of the clock's detector; None with no clock
    set_point: float
    passes: bool  # the whole budget, within the slowdown allowed
    limited_by: str  # "droop" or "slowdown" sets it; or "overshoot" keeps it from passing
    droop_slack: float | None  # the margin less both errors; None if the supply does not settle
    overshoot_slack: float | None
    power: float  # the rail's mean current times the set point
    power_saved: float  # against the stated set point
    throughput: float | None  # tokens a second; None for a load that has none
    tokens_per_joule: float | None  # of every device that shares the work, on all of its rails
    slowdown: float  # the share of the throughput that the clock costs
    clock_events: int


@dataclass(frozen=True, repr=False, kw_only=True)
class Guardband(Tabulated):
    """The lowest set point that passes, with and without the board's clock. Values are in SI units.

    Attributes
    ----------
    set_point, power_saved, throughput, tokens_per_joule, slowdown
        Volts, watts, tokens a second, tokens a joule and the share of time lost, for the board as
        it is, with its clock if it has one. They are None if no set point passes.
    stated, with_clock, without_clock
        The same figures at the board's own set point, and at the lowest that passes each way.
    trade
        The lowest set point at each threshold of the detector.

    Examples
    --------
    >>> step = [0, 1e-6, 1e-5], [0, 1, 1]
    >>> regulator = {"load_line": "1 mOhm", "bandwidth": "1 MHz"}
    >>> board = pdn.Board.open("zhang-2014", {"regulator": regulator, "rail.max_droop": "0.2 V"})
    >>> band = pdn.guardband(board, step)
    >>> band.set_point < band.stated.set_point
    True
    """

    verdict: Verdict  # as sign-off gives it at the answer; a fail if no set point passes
    board: str
    workload: str
    max_slowdown: float
    follows_voltage: bool  # whether the board has a `[load]` that does
    stated: RailSetting
    with_clock: RailSetting | None  # the lowest that passes, or else the nearest miss
    without_clock: RailSetting
    trade: tuple[RailSetting, ...]  # by the detector's threshold
    trials: tuple[SetPointTrial, ...]  # of the board as it is
    notes: tuple[str, ...]
    inputs: dict[str, Any]

    kind = "guardband"
    axis = "setting"
    units: ClassVar[Mapping[str, str]] = {
        "case": "text",
        "threshold": "V",
        "set_point": "V",
        "passes": "",
        "limited_by": "text",
        "power": "W",
        "power_saved": "W",
        "throughput": "1/s",
        "tokens_per_joule": "1/J",
        "slowdown": "",
    }

    @property
    def lowest(self) -> RailSetting:
        """The answer for the board as it is, or the nearest miss."""
        return self.with_clock or self.without_clock

    @property
    def set_point(self) -> float | None:
        """Volts."""
        return self.lowest.set_point if self.verdict == "pass" else None

    @property
    def power_saved(self) -> float | None:
        """Watts of one device's rail. Negative if the stated set point is too low to pass."""
        return self.lowest.power_saved if self.verdict == "pass" else None

    @property
    def throughput(self) -> float | None:
        """Tokens a second."""
        return self.lowest.throughput if self.verdict == "pass" else None

    @property
    def tokens_per_joule(self) -> float | None:
        return self.lowest.tokens_per_joule if self.verdict == "pass" else None

    @property
    def slowdown(self) -> float | None:
        """The share of the throughput that the clock costs."""
        return self.lowest.slowdown if self.verdict == "pass" else None

    def rows(self) -> tuple[RailSetting, ...]:
        return *self._solved, *(setting for setting in self.trade if setting.case == ESTIMATE)

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        rest = {name: value for name, value in asdict(self).items() if name != "inputs"}
        return {name: getattr(self, name) for name in ("verdict", *_TOP_LEVEL)} | rest

    @property
    def finding(self) -> str:
        """The answer in one sentence."""
        lowest, volts = self.lowest, millivolts(self.lowest.set_point)
        if not lowest.passes:
            return f"no set point passes. {_obstacle(lowest)}"
        if self.verdict != "pass":
            return (
                f"the budget holds from {volts}, but the run cannot pass: see its bumps and notes."
            )
        watts, change = _watts(abs(lowest.power_saved)), lowest.set_point - self.stated.set_point
        worth = "saves" if lowest.power_saved >= 0 else "costs"
        moved = f"{millivolts(abs(change))} {'over' if change > 0 else 'under'} the stated one"
        return f"the lowest set point that passes is {volts}, {moved}, which {worth} {watts}."

    def sections(self) -> list[Section]:
        return [
            f"{self.verdict.upper()}: for {self.workload} on {self.board}, {self.finding}",
            self._table(),
            self._trade_table(),
            [*self._remarks(), *noted(self.notes)],
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the watts saved against the detector's threshold; with no clock, the margins."""
        from pdn.analysis.guardband.pictures import plot_trade

        if not self.trade:
            return self.plot_margins(ax)
        points = [(s.threshold or 0.0, s.power_saved, s.passes, s.limited_by) for s in self.trade]
        own = self.lowest.threshold or 0.0
        unclocked = self.without_clock.power_saved if self.without_clock.passes else None
        return plot_trade(points, own, unclocked, ax)

    def plot_slowdown(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the throughput that is lost against the detector's threshold."""
        from pdn.analysis.guardband.pictures import plot_slowdown

        points = [(s.threshold or 0.0, s.slowdown) for s in self.trade]
        return plot_slowdown(points, self.max_slowdown, ax)

    def plot_margins(self, ax: "Axes | None" = None) -> "Axes":
        """Draw both margins, less the errors, at each set point that was solved."""
        from pdn.analysis.guardband.pictures import plot_margins

        return plot_margins(self.trials, self.stated.set_point, self.set_point, ax)

    def draw(self, figure: "Figure") -> None:
        if not self.trade:
            return super().draw(figure)
        panels = figure.subplot_mosaic("ac;bc", height_ratios=(2, 1), width_ratios=(3, 2))
        panels["a"].sharex(panels["b"])
        self.plot(panels["a"]).label_outer()
        self.plot_slowdown(panels["b"])
        self.plot_margins(panels["c"])

    @property
    def figure_size(self) -> tuple[float, float]:
        return (11, 5) if self.trade else (8, 4)

    def __repr__(self) -> str:
        if self.set_point is None:
            return f"Guardband({self.verdict}: no set point)"
        return f"Guardband({millivolts(self.set_point)}, saving {_watts(self.lowest.power_saved)})"

    @property
    def _solved(self) -> list[RailSetting]:
        return [
            setting for setting in (self.stated, self.without_clock, self.with_clock) if setting
        ]

    def _table(self) -> list[tuple[str, ...]]:
        columns = {
            "set point": lambda s: millivolts(s.set_point),
            "passes": lambda s: "yes" if s.passes else "no",
            "droop margin less errors": lambda s: _slack(s.droop_slack),
            "overshoot margin less errors": lambda s: _slack(s.overshoot_slack),
            "rail power": lambda s: _watts(s.power),
            "saved": lambda s: _watts(s.power_saved),
        }
        if self.stated.throughput:
            columns["tokens per second"] = lambda s: f"{s.throughput:,.6g}"
            columns["tokens per joule"] = lambda s: f"{s.tokens_per_joule or 0:.5g}"
        if self.with_clock:
            columns["clock events"] = lambda s: f"{s.clock_events:,}"
            columns["slowdown"] = lambda s: _percent(s.slowdown)
        rows = [(name, *map(cell, self._solved)) for name, cell in columns.items()]
        return [("", *(setting.case for setting in self._solved)), *rows]

    def _trade_table(self) -> list[tuple[str, ...]]:
        rows = [
            (
                millivolts(s.threshold or 0.0, 1),
                _set_point(s),
                *((_watts(s.power_saved), _percent(s.slowdown)) if s.passes else ("", "")),
                s.limited_by,
            )
            for s in self.trade
        ]
        heading = "detector threshold", "set point", "saved", "slowdown", "limited by"
        return [heading, *rows] if rows else []

    def _remarks(self) -> list[str]:
        law = (
            "The load's current follows its voltage, so power falls faster than the set point."
            if self.follows_voltage
            else "The board has no [load] that follows its voltage, so the current stays as it is"
            " and power goes with the set point. A real chip saves about twice that."
        )
        allowed = f"The clock may cost {_percent(self.max_slowdown)} of the throughput."
        return [law, allowed] if self.with_clock else [law]


def _obstacle(miss: RailSetting) -> str:
    volts = millivolts(miss.set_point)
    if miss.droop_slack is None or miss.overshoot_slack is None:
        return f"At {volts} the supply does not settle."
    if miss.limited_by == "overshoot":
        return (
            f"It takes {volts} to hold the droop and the throughput, and there the overshoot is"
            f" {millivolts(-miss.overshoot_slack)} short of a pass."
        )
    return f"Even at {volts}, the {miss.limited_by} is too large."


def _set_point(setting: RailSetting) -> str:
    if not setting.passes:
        return "none"
    return ("about " if setting.case == ESTIMATE else "") + millivolts(setting.set_point, 1)


def _watts(power: float) -> str:
    return f"{power:,.1f} W" if abs(power) >= 1 else format_quantity(power, "W")


def _percent(share: float) -> str:
    if 0 < share < _LEAST_SHOWN:
        return f"under {_percent(_LEAST_SHOWN)}"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.1%}"


def _slack(volts: float | None) -> str:
    return "unstable" if volts is None else millivolts(volts)
