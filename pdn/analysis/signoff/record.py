"""What a sign-off found, as plain data. `Signoff` adds what can be done with it."""

import tomllib
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pdn.analysis.common.options import chosen_rail
from pdn.analysis.signoff.exceedance import Exceedance
from pdn.analysis.signoff.heat import Currents
from pdn.analysis.signoff.pause import Pause
from pdn.analysis.signoff.surface import Surface
from pdn.analysis.solving.budget import PAUSE, WORKLOAD, BudgetItem, total
from pdn.analysis.solving.verdict import Verdict
from pdn.analysis.solving.worst import Worst
from pdn.base.arrays import Array
from pdn.base.errors import InputError, suggest
from pdn.circuit.system import System
from pdn.hardware.network import DieGrid
from pdn.load.compose import scaled
from pdn.load.drive import Drive
from pdn.load.program import Load
from pdn.load.response import ChipResponse
from pdn.transient.feedback import Feedback

if TYPE_CHECKING:
    from pdn.transient.protocol import Engine


@dataclass(frozen=True)
class Phase:
    name: str
    duration: float  # s, in all
    peak_current: float  # A, before jitter and bursts
    static_drop: float  # V, if the phase's worst current were held
    droop: float  # V
    overshoot: float  # V


@dataclass(frozen=True, eq=False, repr=False)
class DieMaps:
    """One die's results, in volts."""

    grid: DieGrid
    droop: Array = field(metadata={"axes": "phase y x"})
    overshoot: Array = field(metadata={"axes": "phase y x"})
    bin_droop: Array = field(metadata={"axes": "bin y x"})  # never below the true worst
    bin_overshoot: Array = field(metadata={"axes": "bin y x"})
    static_drop: Array = field(metadata={"axes": "y x"})  # under the current that makes it worst
    events: dict[str, Surface]  # see `Signoff.event`


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SignoffRecord:
    """The fields of a `Signoff`, in SI units. docs/results.md describes each."""

    verdict: Verdict  # of the whole board. The figures below are those of one rail
    rail: str
    rail_verdict: Verdict
    board: str
    workload: str
    voltage: float
    offset: float  # the set point less the rail voltage
    max_droop: float
    max_overshoot: float
    limit_load_line: float  # Ohm, from which the margins count
    droop_margin: float
    overshoot_margin: float
    budget_items: tuple[BudgetItem, ...]  # each margin is its limit less their column
    lowest_voltage: float  # that a die sees, with every item of the budget
    highest_voltage: float
    pauses: dict[str, Pause]  # by the name of its event; none for a waveform that cannot pause
    error: float
    mesh_error: float
    replay_error: float
    refined_change: float | None = None
    crossover: float | None = None  # Hz, of the regulator's voltage loop
    phase_margin: float | None = None  # degrees
    clock_events: int = 0  # starts of an adaptive clock's stretching
    least_clock_events: int = 0  # with the threshold moved by the errors
    most_clock_events: int = 0
    time_lost: float = 0.0  # s, to that stretching
    least_time_lost: float = 0.0
    most_time_lost: float = 0.0
    tokens_per_second: float | None = None  # with the time lost; None for a load with no tokens
    tolerance: float
    engine: str
    edge_time: float
    worst_droop: Worst
    worst_overshoot: Worst
    phases: tuple[Phase, ...]
    counts: tuple[Exceedance, ...] = ()  # those asked for, and then those of broken limits
    notes: tuple[str, ...]
    bins: Array  # s, the boundaries
    dies: dict[str, DieMaps]
    inputs: dict[str, Any]  # the resolved specs, hashes of the files they name, and versions
    probes: tuple[DieGrid, ...] = ()  # the levels beneath the dies, for a bench comparison
    system: System
    drive: Drive
    currents: Currents | None = None  # of the whole board; a file of format 1 has none
    further: tuple[Self, ...] = ()  # the other rails, each judged on its own; see `rails`
    response: ChipResponse | None = None  # None for an ideal load
    regulator_limits: Feedback | None = None  # that a chip which responds is solved with
    solved: "Engine | None" = field(default=None)  # kept so that other windows come quickly

    @cached_property
    def rails(self) -> dict[str, Self]:
        """Each rail's own result, with its own `verdict`, by name. The first has these figures."""
        first = replace(self, verdict=self.rail_verdict, further=(), currents=None)
        return {own.rail: own for own in (first, *self.further)}

    @cached_property
    def rail_load(self) -> Load:
        """The load in the amperes that this rail carries of it."""
        if not any(part.rail == self.rail for part in self.system.circuit.parts):
            return self.drive.load  # parts name their rail only on a board that has several
        drawn = np.bincount(self.drive.channel, self.system.drawn).astype(float)
        return scaled(self.drive.load, drawn)

    def on_rail(self, name: str | None) -> Self:
        """Choose the rail for a job that takes one at a time. A run of several needs a name."""
        return (
            self.rails[chosen_rail(self.board, list(self.rails), name)]
            if name or self.further
            else self
        )

    def tightest_first(self) -> Self:
        """Return the same run with the figures of the rail that comes nearest to failing."""
        rail = min(self.rails.values(), key=lambda own: own._slack)
        if rail.rail == self.rail:
            return self
        others = (replace(own, currents=None) for own in self.rails.values() if own is not rail)
        return replace(rail, verdict=self.verdict, further=tuple(others), currents=self.currents)

    @property
    def _slack(self) -> float:
        return min(self.droop_margin, self.overshoot_margin) - self.error - self.mesh_error

    @property
    def droop(self) -> float:
        return self.worst_droop.volts

    @property
    def overshoot(self) -> float:
        return self.worst_overshoot.volts

    @property
    def static_drop(self) -> float:
        return max(phase.static_drop for phase in self.phases)

    @property
    def duration(self) -> float:
        return self.drive.duration

    @property
    def slowdown(self) -> float:
        """The share of the workload's speed that an adaptive clock takes."""
        return self.time_lost / (self.duration + self.time_lost)

    @property
    def edges(self) -> int:
        return int(self.inputs["edges"])

    @property
    def edge_is_assumed(self) -> bool:
        """Whether the workload states `edge_time`. If not, that is the fastest of its own edges."""
        return "edge_time" in tomllib.loads(self.inputs["workload"])

    @property
    def die_nodes(self) -> int:
        return self.system.nodes.size

    @property
    def limits(self) -> tuple[float, ...]:
        """The lowest and highest supply allowed, less the rail; none if they move with the load."""
        return () if self.limit_load_line else (-self.max_droop, self.max_overshoot)

    @property
    def is_within_errors(self) -> bool:
        """Whether the smaller margin is nearer to zero than the two errors together."""
        return abs(min(self.droop_margin, self.overshoot_margin)) <= self.error + self.mesh_error

    @property
    def allowance(self) -> tuple[float, float]:
        """The droop and overshoot that the rest of the budget leaves for the workload as played."""
        droop, overshoot = total(self.budget_items[1:]).tolist()
        return self.max_droop - droop, self.max_overshoot - overshoot

    def die(self, name: str | None = None) -> DieMaps:
        """Return a die's maps; by default, those of the die with the worst droop.

        Returns
        -------
        DieMaps
            Volts at each node, by phase and by time bin.
        """
        name = self.worst_droop.die if name is None else name
        if name not in self.dies:
            raise InputError(f"no die {name!r}; {suggest(name, self.dies)}")
        return self.dies[name]

    @property
    def load_limits(self) -> tuple[float, ...]:
        """The droop and overshoot that the supply's items leave for any load, paused or not."""
        supply = (item for item in self.budget_items if item.item not in (WORKLOAD, PAUSE))
        return tuple((np.array([self.max_droop, self.max_overshoot]) - total(supply)).tolist())

    @property
    def failing_sides(self) -> list[str]:
        """Which of "droop" and "overshoot" are over their limits, in a run that fails."""
        margins = {"droop": self.droop_margin, "overshoot": self.overshoot_margin}
        fails = self.rail_verdict == "fail"
        return [side for side, margin in margins.items() if fails and margin < 0]

    @property
    def failures(self) -> tuple[Exceedance, ...]:
        """How often a failing run, as it is played, breaks each of `load_limits`."""
        return tuple(count for count in self.counts if count.is_limit)

    @property
    def exceedance(self) -> tuple[Exceedance, ...]:
        """The counts of droop from the rail voltage that were asked for, or else the limit's."""
        plain = [count for count in self.counts if count.side == "droop" and not count.load_line]
        return tuple([count for count in plain if not count.is_limit] or plain)

    def stored_event(self, name: str, die: str | None = None) -> Surface:
        """Return an event that the record holds; by default, on the die where it is worst."""
        return self._on_die(name, {key: maps.events[name] for key, maps in self.dies.items()}, die)

    def _on_die(self, event: str, surfaces: dict[str, Surface], die: str | None) -> Surface:
        sign = -1 if event.endswith("overshoot") else 1
        worst = max(surfaces.values(), key=lambda surface: float((sign * surface.droop).max()))
        return replace(
            surfaces[die] if die else worst, limits=self.limits, allowed=self.load_limits
        )

    @cached_property
    def solver(self) -> "Engine":
        """The engine that gave this result; rebuilt on first use for a result from a file."""
        from pdn.transient.engines import start_engine
        from pdn.transient.plant import Plant
        from pdn.transient.responding_engine import RespondingEngine

        if self.solved:
            return self.solved
        system, drive, tolerance = self.system, self.drive, self.tolerance
        if not self.response:
            return start_engine(system, drive, tolerance, self.engine)
        plant = Plant.of(system, drive, self.response, self.regulator_limits, tolerance)
        return RespondingEngine(system, drive, tolerance, plant)

    def figures(self) -> dict[str, Any]:
        """Return every single number and word, by name. The JSON and the file hold them all."""
        derived = (
            "droop",
            "overshoot",
            "static_drop",
            "duration",
            "edges",
            "die_nodes",
            "slowdown",
        )
        return {name: getattr(self, name) for name in (*SCALARS, *derived)}


# A field of one of these types needs no other line to be printed as JSON, stored and read back.
SCALARS = tuple(
    own.name
    for own in fields(SignoffRecord)
    if own.type in (Verdict, str, int, float, float | None)
)
