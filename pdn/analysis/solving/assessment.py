"""A solution with its budget and its two errors, and so its verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from pdn.analysis.solving.budget import PAUSE, WORKLOAD, BudgetItem, total
from pdn.analysis.solving.bump_currents import CurrentLimit
from pdn.analysis.solving.pause import Paused
from pdn.analysis.solving.response import NO_CLOCK, ClockFigures
from pdn.analysis.solving.solution import Solution
from pdn.analysis.solving.verdict import Verdict, judge, worst_of
from pdn.base.arrays import Floats

AVERAGED = (
    "averaged telemetry hides the peaks between its readings, so it can fail a board but not pass"
    " it; use a model, a profile or a fast capture"
)


@dataclass(frozen=True, eq=False)
class Assessment:
    """A load as played, its worst pauses if it can pause, and what the supply adds to both.

    The figures are one rail's. Only `verdict` takes in the `further` rails as well.
    """

    solution: Solution
    paused: Paused | None
    supply: tuple[BudgetItem, ...]  # every item after the pause
    replay_error: float = 0.0  # V, from the full mesh around the worst moments
    mesh_error: float = 0.0  # V
    further: tuple["Assessment", ...] = ()  # the board's other rails
    clock: ClockFigures = NO_CLOCK  # of the load as played
    bumps: tuple[CurrentLimit, ...] = ()  # this rail's arrays that have a limit
    remarks: tuple[str, ...] = ()  # on the budget's items
    unproven: tuple[str, ...] = ()  # why this rail cannot pass, whatever its margins

    @property
    def current_limits(self) -> list[CurrentLimit]:
        """Every limited array of bumps, on any rail."""
        return [limit for own in (self, *self.further) for limit in own.bumps]

    def with_limits(self, limits: Iterable[CurrentLimit]) -> "Assessment":
        """Return the same rails, with these arrays of bumps in place of their own."""
        further = tuple(replace(own, bumps=()) for own in self.further)
        return replace(self, further=further, bumps=tuple(limits))

    @property
    def rails(self) -> list["Assessment"]:
        """Each rail on its own, starting with this one."""
        return [replace(self, further=()), *self.further]

    @property
    def tightest(self) -> "Assessment":
        """The rail, on its own, whose margins clear their errors by least."""
        return min(self.rails, key=lambda own: own.slack.min())

    @property
    def rail(self) -> str:
        return self.solution.problem.network.rail

    def with_mesh_error(self, volts: float) -> "Assessment":
        """Count a mesh error, and what a clock's threshold that is off by as much would change."""
        doubts = [solution.threshold_doubt(volts) for solution in self.solutions]
        further = max(moved for moved, _ in doubts)
        return replace(self, mesh_error=volts + further, clock=doubts[0][1])

    @property
    def solutions(self) -> list[Solution]:
        return [self.solution, self.paused.solution] if self.paused else [self.solution]

    @property
    def budget(self) -> tuple[BudgetItem, ...]:
        played = self.solution.reached
        items = [BudgetItem(WORKLOAD, *played.tolist())]
        if self.paused:
            added = np.maximum(self.paused.solution.reached - played, 0)
            items.append(BudgetItem(PAUSE, *added.tolist()))
        return *items, *self.supply

    @property
    def margins(self) -> Floats:
        """The droop limit and the overshoot limit, each less its column of the budget."""
        network = self.solution.problem.network
        limits: Floats = np.array([network.max_droop, network.max_overshoot])
        return limits - total(self.budget)

    @property
    def voltages(self) -> tuple[float, float]:
        """The lowest and the highest that a die can see, with every item of the budget."""
        extremes = np.max([solution.extremes for solution in self.solutions], axis=0)
        droop, overshoot = (extremes + total(self.supply)).tolist()
        voltage = self.solution.problem.network.voltage
        return voltage - droop, voltage + overshoot

    @property
    def error(self) -> float:
        """The solver's, in volts: its own figure, unless the replay shows more."""
        return float(np.max([*(solution.error for solution in self.solutions), self.replay_error]))

    @property
    def slack(self) -> Floats:
        """Volts by which the droop and overshoot margins clear both errors."""
        return self.margins - self.error - self.mesh_error

    @property
    def rail_verdict(self) -> Verdict:
        """That of this rail's voltage alone."""
        return self._verdict(self.error + self.mesh_error)

    @property
    def verdict(self) -> Verdict:
        """The worst of every rail's voltage and every array's current."""
        rails = (own.rail_verdict for own in (self, *self.further))
        return worst_of([*rails, *(limit.verdict for limit in self.current_limits)])

    @property
    def needs_finer_mesh(self) -> bool:
        """Whether the mesh error alone keeps the verdict open, on any rail or array."""
        rails = (
            own.rail_verdict == "inconclusive" and own._verdict(own.error) != "inconclusive"
            for own in self.rails
        )
        arrays = (limit.needs_finer_mesh for limit in self.current_limits)
        return self.verdict == "inconclusive" and any([*rails, *arrays])

    @property
    def notes(self) -> tuple[str, ...]:
        averaged = (AVERAGED,) if self.solution.problem.drive.load.averaged else ()
        each = (own.solution.problem.notes + own.remarks + own.unproven for own in self.rails)
        return *dict.fromkeys(chain(*each)), *averaged

    def _verdict(self, error: float) -> Verdict:
        verdict = judge(self.margins[0], self.margins[1], error)
        if verdict == "pass" and (self.unproven or self.solution.problem.drive.load.averaged):
            return "inconclusive"
        return verdict
