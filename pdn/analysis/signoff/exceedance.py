"""How often, for how long and where the supply passes a threshold, as a result keeps it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pdn.analysis.common.tabulated import Pictured
from pdn.base.arrays import Floats, Ints
from pdn.base.display import Section
from pdn.base.errors import InputError, suggest
from pdn.base.units import format_quantity, millivolts
from pdn.hardware.network import DieGrid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DAY = 86_400  # s
_WHOLE = 100  # a rate from here on is written without decimals
_LARGE = 1e6  # and from here on in millions, and so on
_POWERS_OF_1000 = "million", "billion", "trillion", "quadrillion"


@dataclass(frozen=True)
class PhaseCount:
    """The events that begin in one phase of the load, and the seconds of it that are over."""

    name: str
    duration: float  # s, of the phase in all
    events: int
    time: float  # s


class Curve(NamedTuple):
    """Events and time against the threshold. Each is right to half the thresholds' spacing."""

    threshold: Floats  # V, increasing
    events: Ints
    time: Floats  # s


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Exceedance(Pictured):
    """The stretches of time in which the worst node of the rail is past one threshold.

    Attributes
    ----------
    side : str
        "droop" or "overshoot".
    threshold : float
        Volts from the rail voltage, or from a load line of `load_line` ohms.
    is_limit : bool
        Whether it is the rail's limit less tolerance, ripple and reserve, so that each event fails.
    events, time : int, float
        How many stretches there are, and their total seconds.
    fewest_events, most_events, least_time, most_time
        The range of each, given the solver's `error` in volts.
    token_events, token_time : ndarray
        The same for each token, by its number. Empty for a load that has no tokens.
    maps : tuple of ndarray
        For each of `dies`, (ny, nx): the seconds that each node is past, from a sample of instants.
    """

    side: str
    threshold: float
    load_line: float
    is_limit: bool
    error: float
    duration: float  # s, of the load
    events: int
    fewest_events: int
    most_events: int
    time: float
    least_time: float
    most_time: float
    phases: tuple[PhaseCount, ...]
    token_events: Ints
    token_time: Floats
    curve: Curve
    dies: tuple[DieGrid, ...]
    maps: tuple[Floats, ...]

    @property
    def droop(self) -> float | None:
        """The threshold in volts, unless it is one of overshoot."""
        return self.threshold if self.side == "droop" else None

    @property
    def condition(self) -> str:
        """What is counted, as in "droop over 40.00 mV"."""
        reference = " from the load line" if self.load_line else ""
        return f"{self.side} over {millivolts(self.threshold)}{reference}"

    def rates(self) -> dict[str, float | None]:
        """Return the events, and the seconds over, for each token, second and day.

        A day is the same load played back to back. With no tokens, those two rates are None.
        """
        spans = {"token": self.token_events.size, "second": self.duration}
        spans["day"] = self.duration / _DAY
        return {
            f"{name}_per_{unit}": total / span if span else None
            for name, total in (("events", self.events), ("time", self.time))
            for unit, span in spans.items()
        }

    def summary(self) -> dict[str, Any]:
        """Return its entry in what `--json` prints."""
        curve = zip((self.side, "events", "time"), self.curve, strict=True)
        return {
            self.side: self.threshold,
            "events": self.events,
            "time": self.time,
            "events_range": [self.fewest_events, self.most_events],
            "time_range": [self.least_time, self.most_time],
            "error": self.error,
            "load_line": self.load_line,
            **self.rates(),
            "phases": [asdict(phase) for phase in self.phases],
            "tokens": {"events": self.token_events.tolist(), "time": self.token_time.tolist()},
            "curve": {name: values.tolist() for name, values in curve},
        }

    def sentence(self) -> str:
        """Say how often and for how long, with the range if the count is uncertain."""
        subject = self.condition[0].upper() + self.condition[1:]
        if self.is_limit:
            subject = f"It fails with {self.condition}"
        if not self.most_events:
            return f"{subject}: never."
        events = f"{self.events:,} time{'s' * (self.events != 1)}"
        if self.fewest_events < self.most_events:
            events += f" ({self.fewest_events:,} to {self.most_events:,})"
        time, least, most = map(_seconds, (self.time, self.least_time, self.most_time))
        spread = f" ({least} to {most})" if least != most else ""
        return f"{subject}: {events}, for {time}{spread} in all."

    def table(self) -> list[tuple[str, ...]]:
        """Lay the count out by phase, token, second and day. With no events, there is nothing."""
        if not self.events:
            return []
        rows = [(f"in {p.name}", f"{p.events:,}", _seconds(p.time)) for p in self.phases]
        rows = rows if len(rows) > 1 else []
        if self.token_events.any():
            worst = int(np.lexsort((-self.token_time, -self.token_events))[0])
            own = f"{self.token_events[worst]:,}", _seconds(self.token_time[worst])
            rows.append((f"worst token ({worst})", *own))
        rates = self.rates()
        for unit in "token", "second", "day":
            events, time = rates[f"events_per_{unit}"], rates[f"time_per_{unit}"]
            if events is not None and time is not None:
                rows.append((f"per {unit}", _rate(events), _seconds(time)))
        return [(f"over {millivolts(self.threshold)}", "events", "time"), *rows]

    def sections(self) -> list[Section]:
        return [self.sentence(), self.table()]

    def plot(self, ax: "Axes | None" = None, time: bool = False) -> "Axes":
        """Draw the exceedance curve: events, or with `time` seconds, against the threshold."""
        from pdn.analysis.signoff.exceedance_pictures import plot_curve

        label = self.side.capitalize() + (" from the load line" if self.load_line else "")
        if time:
            point = self.threshold, self.time, self.least_time, self.most_time
            return plot_curve(self.curve.threshold, self.curve.time, point, label, "s", ax)
        point = self.threshold, self.events, self.fewest_events, self.most_events
        return plot_curve(self.curve.threshold, self.curve.events, point, label, "", ax)

    def plot_map(self, ax: "Axes | None" = None, die: str | None = None) -> "Axes":
        """Draw how long each node of a die is over; by default, on the die where it is longest."""
        from pdn.analysis.signoff.exceedance_pictures import plot_time_map

        maps = {grid.name: (grid, own) for grid, own in zip(self.dies, self.maps, strict=True)}
        name = max(maps, key=lambda name: maps[name][1].max()) if die is None else die
        if name not in maps:
            raise InputError(f"no die {name!r}; {suggest(name, maps)}")
        return plot_time_map(*maps[name], f"Time with {self.condition}", len(maps) > 1, ax)

    @property
    def has_map(self) -> bool:
        """Whether a meshed die passes the threshold anywhere."""
        return bool(self.dies[0].width and self.time)

    def draw(self, figure: "Figure") -> None:
        """Draw both curves, and the map if there is anything on it."""
        has_map = self.has_map
        panels = figure.subplots(1, 2 + has_map, width_ratios=(1, 1, 1.25)[: 2 + has_map])
        self.plot(panels[0])
        self.plot(panels[1], time=True)
        if has_map:
            self.plot_map(panels[2])

    def __repr__(self) -> str:
        return f"Exceedance({self.condition}: {self.events:,} events, {_seconds(self.time)})"

    @property
    def figure_size(self) -> tuple[float, float]:
        return 12, 3.4


@dataclass(frozen=True, eq=False, repr=False)
class Statistics(Pictured):
    """An `Exceedance` for each of some thresholds, in the order in which they were asked for.

    Attributes
    ----------
    counts
        For each threshold, in volts, the events past it and the seconds that they last.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> run = pdn.signoff("zhang-2014", step)
    >>> len(pdn.exceedance(run, ["5 mV", "20 mV"]))
    2
    """

    counts: tuple[Exceedance, ...]

    def __getitem__(self, number: int) -> Exceedance:
        return self.counts[number]

    def __iter__(self) -> Iterator[Exceedance]:
        return iter(self.counts)

    def __len__(self) -> int:
        return len(self.counts)

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {"exceedance": [count.summary() for count in self]}

    def sections(self) -> list[Section]:
        return [section for count in self for section in count.sections()]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the events against the threshold, and mark each one that was asked for."""
        for count in self:
            ax = count.plot(ax)
        assert ax
        return ax

    def draw(self, figure: "Figure") -> None:
        rows = figure.add_gridspec(len(self))
        for number, count in enumerate(self):
            count.draw(figure.add_subfigure(rows[number]))  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"Statistics({', '.join(count.condition for count in self)})"

    @property
    def figure_size(self) -> tuple[float, float]:
        width, height = self[0].figure_size
        return width, height * len(self)


def _seconds(time: float) -> str:
    return format_quantity(float(time), "s")


def _rate(events: float) -> str:
    if events < _LARGE:
        return f"{events:,.0f}" if events >= _WHOLE else f"{events:.3g}"
    power = min(int(np.log10(events / _LARGE) // 3), len(_POWERS_OF_1000) - 1)
    return f"{events / _LARGE / 1000**power:,.1f} {_POWERS_OF_1000[power]}"
