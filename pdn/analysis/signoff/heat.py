"""What a board's bumps carry, and where its power goes. docs/currents.md has the method.

    efficiency = die power / (die power + sum of the losses)

Values are in SI units. A first axis runs over the phases that the run plays.
"""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pdn.analysis.common.tabulated import Pictured
from pdn.analysis.solving.bump_currents import CurrentLimit, objections
from pdn.base.arrays import Floats
from pdn.base.display import Section
from pdn.base.errors import InputError, suggest
from pdn.base.units import format_quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAPS = {"mean": "Mean current", "rms": "RMS current", "peak": "Peak current"}
_LOSSES_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class BumpArray:
    """The current in one bump, ball or via at each place of an array, in amperes.

    Attributes
    ----------
    part, level : str
        The array's name, and the level above it.
    width, height : float
        That level's, in metres; zero for vias that are lumped, and so have no map.
    x, y : ndarray
        (places,), in metres from the level's lower left corner.
    counts : ndarray
        (places,): how many supply bumps each place stands for.
    mean, rms : ndarray
        (phases, places).
    peak : ndarray
        (places,): the most at any instant, either way.
    limit : CurrentLimit or None
        The electromigration limit, with the errors and the verdict.
    """

    part: str
    level: str
    width: float
    height: float
    x: Floats
    y: Floats
    counts: Floats
    mean: Floats
    rms: Floats
    peak: Floats
    limit: CurrentLimit | None = None

    @property
    def count(self) -> int:
        """How many supply bumps the array has."""
        return round(float(self.counts.sum()))

    @property
    def mean_current(self) -> float:
        """The worst bump's mean, over the worst phase."""
        return float(self.mean.max())

    @property
    def rms_current(self) -> float:
        """The worst bump's RMS current, over the worst phase."""
        return float(self.rms.max())

    @property
    def peak_current(self) -> float:
        """The worst bump's largest current."""
        return float(self.peak.max())

    @property
    def risk(self) -> float:
        """The worst mean over its limit; zero with no limit."""
        return self.mean_current / self.limit.max_current if self.limit else 0.0

    def __repr__(self) -> str:
        return f"BumpArray({self.part}: {format_quantity(self.mean_current, 'A')} mean at most)"


@dataclass(frozen=True)
class Loss:
    """The heat that one part makes, in watts."""

    part: str
    power: float  # the mean over the whole run
    by_phase: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Currents(Pictured):
    """The currents in every array of bumps, and the losses in every part.

    Attributes
    ----------
    phases : dict of float
        The seconds that each phase lasts.
    bumps : tuple of BumpArray
    losses : tuple of Loss
        The largest first.
    die_powers : ndarray
        (phases,): the mean watts that the loads take, at their own voltages.
    """

    phases: dict[str, float]
    bumps: tuple[BumpArray, ...]
    losses: tuple[Loss, ...]
    die_powers: Floats

    @property
    def die_power(self) -> float:
        """The mean watts that the loads take over the whole run."""
        return float(np.average(self.die_powers, weights=list(self.phases.values())))

    @property
    def loss(self) -> float:
        """The mean watts of heat in all the parts."""
        return sum(loss.power for loss in self.losses)

    @property
    def efficiency(self) -> float | None:
        """The share of the power that reaches the dies; None if they take none."""
        return _efficiency(self.die_power, self.loss)

    @property
    def limits(self) -> list[CurrentLimit]:
        return [array.limit for array in self.bumps if array.limit]

    @property
    def mapped(self) -> list[BumpArray]:
        """The arrays that have maps."""
        return [array for array in self.bumps if array.width]

    def array(self, name: str | None = None) -> BumpArray:
        """Return an array by its name or its level. The default is the one most at risk."""
        if not (mapped := self.mapped):
            raise InputError("this board has no bumps, so there are no maps of their currents")
        if name is None:
            return max(mapped, key=lambda array: (array.risk, array.count))
        known = {array.level: array for array in reversed(mapped)}
        known |= {array.part: array for array in mapped}
        if name not in known:
            raise InputError(f"no array {name!r}; {suggest(name, known)}")
        return known[name]

    def summary(self) -> dict[str, Any]:
        """Return these keys of a sign-off's JSON."""
        powers = zip(self.phases, self.die_powers.tolist(), self._phase_losses(), strict=True)
        return {
            "bumps": [self._array_summary(array) for array in self.bumps],
            "losses": [asdict(loss) for loss in self.losses],
            "die_power": self.die_power,
            "efficiency": self.efficiency,
            "power_by_phase": {
                name: {"die_power": die, "loss": loss, "efficiency": _efficiency(die, loss)}
                for name, die, loss in powers
            },
        }

    def brief(self) -> list[Section]:
        """Return what a sign-off prints: the bumps, and the power in one sentence."""
        return [self._bump_table(), self._sentence()]

    def objections(self) -> list[str]:
        """Return a sentence for each array that keeps the board from passing."""
        return objections(self.limits)

    def sections(self) -> list[Section]:
        sentences = [limit.sentence() for limit in self.limits]
        return [self._sentence(), self._bump_table(), sentences, self._loss_table()]

    def plot(
        self, ax: "Axes | None" = None, array: str | None = None, current: str = "mean"
    ) -> "Axes":
        """Draw an array's "mean", "rms" or "peak" current. A board with none gets its losses."""
        from pdn.analysis.signoff.heat_pictures import plot_array

        if current not in MAPS:
            raise InputError(f"current: unknown {current!r}; {suggest(current, MAPS)}")
        if not (self.mapped or array):
            return self.plot_losses(ax)
        chosen = self.array(array)
        values = np.atleast_2d(getattr(chosen, current))
        phase = int(values.max(axis=1).argmax())
        when = f" in {list(self.phases)[phase]}" if len(values) > 1 else ""
        limit = chosen.limit.max_current if chosen.limit and current == "mean" else None
        size, places = (chosen.width, chosen.height), (chosen.x, chosen.y)
        return plot_array(size, places, values[phase], chosen.part, MAPS[current] + when, limit, ax)

    def plot_losses(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the largest losses, phase by phase."""
        from pdn.analysis.signoff.heat_pictures import plot_losses

        return plot_losses({loss.part: loss.by_phase for loss in self.losses[:_LOSSES_SHOWN]}, ax)

    @property
    def figure_size(self) -> tuple[float, float]:
        return 12, 3.0 * (len(self.mapped) + 1)

    def draw(self, figure: "Figure") -> None:
        """Draw the three maps of every array, and the losses beneath them."""
        *rows, last = figure.subfigures(len(self.mapped) + 1, squeeze=False)[:, 0]
        for row, array in zip(rows, self.mapped, strict=True):
            for ax, current in zip(row.subplots(1, len(MAPS)), MAPS, strict=True):
                self.plot(ax, array.part, current)
        self.plot_losses(last.subplots())

    def __repr__(self) -> str:
        return f"Currents({len(self.bumps)} arrays, {format_quantity(self.loss, 'W')} lost)"

    def _phase_losses(self) -> list[float]:
        return [sum(loss.by_phase[name] for loss in self.losses) for name in self.phases]

    def _array_summary(self, array: BumpArray) -> dict[str, Any]:
        phase, place = np.unravel_index(array.mean.argmax(), array.mean.shape)
        names = "level", "part", "count", "mean_current", "rms_current", "peak_current"
        judged = "max_current", "margin", "error", "mesh_error", "verdict"
        return {name: getattr(array, name) for name in names} | {
            "phase": list(self.phases)[phase],
            "x": float(array.x[place]),
            "y": float(array.y[place]),
            "mean_by_phase": dict(zip(self.phases, array.mean.max(axis=1).tolist(), strict=True)),
            **{name: array.limit and getattr(array.limit, name) for name in judged},
        }

    def _sentence(self) -> str:
        die, loss = (format_quantity(watts, "W") for watts in (self.die_power, self.loss))
        efficiency = "" if self.efficiency is None else f": an efficiency of {self.efficiency:.1%}"
        return f"On average the load takes {die}, and its supply path loses {loss}{efficiency}."

    def _bump_table(self) -> Section:
        if not self.bumps:
            return ""
        busy = [n for n, name in enumerate(self.phases) if name != "idle"] or [0]
        means = [f"{list(self.phases)[n]} mean" for n in busy] if len(busy) > 1 else ["mean"]
        limits = ["limit"] if self.limits else []
        rows = [("worst bump", "count", *means, "RMS", "peak", *limits)]
        for array in self.bumps:
            amperes = [*array.mean[busy].max(axis=1), array.rms_current, array.peak_current]
            cells = [format_quantity(value, "A") for value in amperes]
            limit = format_quantity(array.limit.max_current, "A") if array.limit else ""
            rows.append((array.part, f"{array.count:,}", *cells, *[limit] * len(limits)))
        return rows

    def _loss_table(self) -> Section:
        phases = list(self.phases) if len(self.phases) > 1 else []
        lost, die = self._phase_losses()[: len(phases)], self.die_powers[: len(phases)].tolist()
        watts = [(own.part, [own.power, *(own.by_phase[p] for p in phases)]) for own in self.losses]
        if len(rest := watts[_LOSSES_SHOWN:]) > 1:
            together = np.sum([row for _, row in rest], axis=0).tolist()
            watts[_LOSSES_SHOWN:] = [(f"{len(rest)} other parts", together)]
        watts += [("all losses", [self.loss, *lost]), ("the load", [self.die_power, *die])]
        shares = [self.efficiency, *map(_efficiency, die, lost)]
        return [
            ("mean power", "whole run", *phases),
            *((name, *(format_quantity(power, "W") for power in row)) for name, row in watts),
            ("efficiency", *("" if share is None else f"{share:.1%}" for share in shares)),
        ]


def _efficiency(die_power: float, loss: float) -> float | None:
    return die_power / (die_power + loss) if die_power > 0 else None
