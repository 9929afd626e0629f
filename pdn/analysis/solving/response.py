"""A chip that responds, on its board: its engine, and what its clock costs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.regulation import check_supply, regulator_feedback
from pdn.base.arrays import Floats
from pdn.base.errors import InputError
from pdn.circuit.system import System
from pdn.load.response import ChipResponse
from pdn.reduction.excitation import Excitation, LoadLimits
from pdn.reduction.reduce import Reduction, reduce
from pdn.transient.envelope import Envelope
from pdn.transient.plant import Plant
from pdn.transient.protocol import Progress, silent
from pdn.transient.responding_engine import RespondingEngine
from pdn.transient.responding_search import LimitMet

PlantMaker: TypeAlias = Callable[[Problem, float, bool], Plant]

_MANY_EDGES, _FEW_CURRENTS = 5_000, 16  # for `steps_its_limits`


class ClockFigures(NamedTuple):
    """What an adaptive clock did over a load. The ranges are over the doubt in its threshold."""

    clock_events: int = 0
    least_clock_events: int = 0
    most_clock_events: int = 0
    time_lost: float = 0.0  # s
    least_time_lost: float = 0.0
    most_time_lost: float = 0.0

    def spanning(self, other: "ClockFigures") -> "ClockFigures":
        """Widen the ranges to take in another's."""
        return self._replace(
            least_clock_events=min(self.least_clock_events, other.least_clock_events),
            most_clock_events=max(self.most_clock_events, other.most_clock_events),
            least_time_lost=min(self.least_time_lost, other.least_time_lost),
            most_time_lost=max(self.most_time_lost, other.most_time_lost),
        )


NO_CLOCK = ClockFigures()


def plant_for(
    problem: Problem,
    tolerance: float,
    limited: bool,
    loads: LoadLimits | None = None,
    reducer: Callable[[System, Excitation, float], Reduction] = reduce,
) -> Plant:
    """Reduce a board whose chip responds, for the problem's load or for all `loads`."""
    network = problem.network
    assert network.response
    limits = regulator_feedback(network)
    return Plant.of(
        problem.system, problem.drive, network.response, limits, tolerance, loads, limited, reducer
    )


def reusing(plant: Plant) -> PlantMaker:
    """Return a maker that gives this plant, unless limits that it only watches must act."""

    def make(problem: Problem, tolerance: float, limited: bool) -> Plant:
        return plant if plant.limited or not limited else plant_for(problem, tolerance, limited)

    return make


def steps_its_limits(problem: Problem) -> bool:
    """Say whether an ideal load that meets a regulator's limits is for the responding engine.

    Under jitter no two edges share a correction, so storing one costs far more than stepping.
    """
    load, network = problem.drive.load, problem.network
    together = not (load.skew or load.variation) and len(load.channels) <= _FEW_CURRENTS
    scattered = load.jitter > 0 and load.steps > _MANY_EDGES
    return scattered and together and not (network.rails or problem.drive.corrections)


def as_responding(problem: Problem) -> Problem:
    """Give an ideal load the law that changes nothing."""
    law = ChipResponse(problem.network.voltage, problem.network.offset)
    return replace(problem, network=replace(problem.network, response=law))


def responding_engine(
    problem: Problem,
    tolerance: float,
    boundaries: Floats,
    engine: str = "auto",
    advance: Progress = silent,
    make_plant: PlantMaker = plant_for,
) -> tuple[RespondingEngine, Envelope]:
    """Solve a board that has `[load]` or `[clock]`, in the time bins between `boundaries`.

    The regulator's limits are first only watched, and are put in force if the load meets them.
    Raises `UnstableError` if the load oscillates, or is more than the regulator can supply.
    """
    if engine not in ("auto", "reduced", RespondingEngine.name):
        raise InputError(
            f"engine: {engine!r} cannot solve a chip with [load] or [clock], whose law is stepped"
            " on a reduced model; use auto"
        )
    check_supply(problem)

    def solve(limited: bool) -> tuple[RespondingEngine, Envelope]:
        plant = make_plant(problem, tolerance, limited)
        solver = RespondingEngine(problem.system, problem.drive, tolerance, plant)
        return solver, solver.envelope(boundaries, advance=advance)

    response = problem.network.response
    if response and not response.is_ideal:  # an ideal load is here because it meets them
        with suppress(LimitMet):
            return solve(limited=False)
    return solve(limited=True)
