"""One board solved under one load: the step that sign-off repeats on other meshes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pdn.analysis.solving.overload import check_overload
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.rails import limited_on_every_rail
from pdn.analysis.solving.regulation import limited_note, regulator_feedback, stays_linear
from pdn.analysis.solving.response import (
    NO_CLOCK,
    ClockFigures,
    PlantMaker,
    as_responding,
    plant_for,
    responding_engine,
    steps_its_limits,
)
from pdn.analysis.solving.worst import Worst
from pdn.base.arrays import Floats
from pdn.base.progress import stage
from pdn.load.drive import Drive
from pdn.load.integrals import phase_durations, phase_means
from pdn.reduction.model import ReducedModel
from pdn.reduction.reduce import Reducer, reduce_for
from pdn.transient.engines import start_engine
from pdn.transient.envelope import DROOP, OVERSHOOT, Envelope
from pdn.transient.feedback import Feedback
from pdn.transient.protocol import Engine, Progress
from pdn.transient.reduced_engine import MODEL_SHARE
from pdn.transient.responding_engine import RespondingEngine

_LIMITS_SHARE = 0.3  # of the tolerance, for a regulator that meets its limits


@dataclass(frozen=True, eq=False)
class Solution:
    problem: Problem
    engine: Engine
    envelope: Envelope  # from the set point
    from_limits: Envelope  # from wherever the limits count

    @classmethod
    def of(
        cls,
        problem: Problem,
        tolerance: float,
        engine: str = "auto",
        bins: int = 1,
        advance: Callable[[float], object] = lambda seconds: None,
        reducer: Reducer = reduce_for,
        make_plant: PlantMaker = plant_for,
    ) -> "Solution":
        solver: Engine | None = None
        boundaries = np.linspace(0, problem.drive.duration, bins + 1)
        if not problem.network.response:
            problem, solver = _linear_engine(problem, tolerance, engine, advance, reducer)
        if solver:
            envelope = solver.envelope(boundaries, advance=advance)
        else:
            solver, envelope = responding_engine(
                problem, tolerance, boundaries, engine, advance, make_plant
            )
        from_limits = envelope
        if problem.network.limit_load_line:
            from_limits = solver.envelope(boundaries[[0, -1]], _load_line(problem), advance)
        if isinstance(solver, RespondingEngine) and (edges := solver.totals.limited_edges):
            problem = replace(problem, notes=(*problem.notes, limited_note(edges)))
        return cls(problem, solver, envelope, from_limits)

    @property
    def error(self) -> float:
        """Volts, with all that a threshold within the solver's own error would change."""
        return self._smooth_error + self._own_doubt[0]

    @property
    def clock(self) -> ClockFigures:
        """What an adaptive clock did; zeros if there is none."""
        return self._own_doubt[1]

    @property
    def mean_power(self) -> float | None:
        """Watts that a chip which responds takes at its own voltage; None for an ideal load."""
        if not isinstance(self.engine, RespondingEngine):
            return None
        return self.engine.totals.energy / self.problem.drive.load.duration

    @property
    def mean_current(self) -> float | None:
        """Amperes that a chip which responds draws; None for an ideal load."""
        if not isinstance(self.engine, RespondingEngine):
            return None
        durations = phase_durations(self.problem.drive)
        return float(np.average(self.port_means() @ self.problem.drawn, weights=durations))

    def port_means(self) -> Floats:
        """Return the mean that each port truly draws, (phases, ports)."""
        if isinstance(self.engine, RespondingEngine):
            return self.engine.port_means()
        return phase_means(self.problem.drive)

    @property
    def acting_limits(self) -> Feedback | None:
        """The regulator's limits, if a chip that responds was solved with them in force."""
        acting = isinstance(self.engine, RespondingEngine) and self.engine.plant.limited
        return regulator_feedback(self.problem.network) if acting else None

    def threshold_doubt(self, other_error: float) -> tuple[float, ClockFigures]:
        """Move a clock's threshold either way, by the solver's error plus `other_error` volts.

        Returns
        -------
        float
            The most that this moves the droop, the overshoot or a margin, beyond what `error` has.
        ClockFigures
        """
        if not other_error:
            return 0.0, self.clock
        volts, wide = self._doubt(self._smooth_error + other_error)
        return max(volts - self._own_doubt[0], 0.0), wide.spanning(self.clock)

    def with_threshold(self, shift: float) -> Floats:
        """Return what `reached` gains, in volts, if a clock's threshold is `shift` volts higher."""
        if not isinstance(self.engine, RespondingEngine):
            return np.zeros(2)
        line = None if self.from_limits is self.envelope else _load_line(self.problem)
        return self.engine.shifted(self.from_limits, shift, line, falls=False)[0]

    @property
    def _smooth_error(self) -> float:
        return max(self.envelope.error, self.from_limits.error) + self.problem.error

    @cached_property
    def _own_doubt(self) -> tuple[float, ClockFigures]:
        return self._doubt(self._smooth_error)

    def _doubt(self, width: float) -> tuple[float, ClockFigures]:
        engine = self.engine
        if not isinstance(engine, RespondingEngine):
            return 0.0, NO_CLOCK
        doubt, totals = engine.doubt(self.envelope, width), engine.totals
        volts = doubt.volts
        if self.from_limits is not self.envelope:
            volts = max(
                volts, engine.doubt(self.from_limits, width, _load_line(self.problem)).volts
            )
        events, lost = (
            (totals.clock_events, *doubt.clock_events),
            (totals.time_lost, *doubt.time_lost),
        )
        return volts, ClockFigures(*events, *lost)

    @property
    def extremes(self) -> Floats:
        """Droop and overshoot from the rail voltage."""
        return np.asarray(self.from_rail(self.envelope.by_phase).max(axis=(0, 2)))

    @property
    def reached(self) -> Floats:
        """Droop and overshoot from wherever the limits count."""
        return np.asarray(self.from_rail(self.from_limits.by_phase).max(axis=(0, 2)))

    def differs_from(self, other: "Solution") -> float:
        """Return the largest difference in droop or overshoot, from either reference."""
        return float(abs(np.r_[self.extremes - other.extremes, self.reached - other.reached]).max())

    def from_rail(self, sides: Floats) -> Floats:
        """Count (..., 2, nodes) of an envelope from the rail voltage."""
        return self.problem.system.groups[0].excursions(sides)

    def worst(self, side: int) -> Worst:
        _, node, time = self.envelope.peak(side)
        for die in self.problem.network.dies:
            if node < die.nodes.size:
                break
            node -= die.nodes.size
        x, y = float(die.x[node % die.x.size]), float(die.y[node // die.x.size])
        moment = self.problem.drive.load.moment(time)
        return Worst(float(self.extremes[side]), die.name, x, y, die.block_at(x, y), time, *moment)

    @stage("Replaying the worst moments on the mesh")
    def replayed(self) -> float:
        """Return how far the full mesh is from the engine around the worst droop and overshoot."""
        times = (self.envelope.peak(side).time for side in (DROOP, OVERSHOOT))
        return float(np.max([self.engine.replay(time) for time in times]))


def _sensed(
    engine: Engine, reducer: Reducer, drive: Drive, problem: Problem
) -> ReducedModel | None:
    """Return the model of a rail's sensed rows, where it comes at no further cost."""
    if not engine.reduction:
        return None
    if np.array_equal(problem.system.nodes, engine.system.nodes):
        return engine.reduction.sensed
    if reducer is reduce_for:
        return None
    return reducer(problem.system, drive, MODEL_SHARE * engine.tolerance).sensed


def _load_line(problem: Problem) -> Floats:
    """Return the feedthrough that counts the die's voltages from the limits' load line."""
    return -problem.network.limit_load_line * problem.drawn


def _linear_engine(
    problem: Problem, tolerance: float, engine: str, advance: Progress, reducer: Reducer
) -> tuple[Problem, Engine | None]:
    """Start an engine for an ideal load, with a correction if the regulator meets a limit.

    There is none if that is better left to the responding engine.
    """
    solver = start_engine(problem.system, problem.drive, tolerance, engine, reducer)
    sensed = partial(_sensed, solver, reducer, problem.drive)
    ringing_out = replace(problem, drive=solver.drive)
    if engine == "auto" and steps_its_limits(problem):
        check_overload(ringing_out)
        is_linear = stays_linear(ringing_out, sensed(problem))
        return (problem, solver) if is_linear else (as_responding(problem), None)
    corrected = limited_on_every_rail(ringing_out, _LIMITS_SHARE * tolerance, sensed, advance)
    if corrected is ringing_out:
        return problem, solver
    problem = replace(corrected, drive=replace(corrected.drive, hold=0.0))
    del solver, sensed
    remaining = (1 - _LIMITS_SHARE) * tolerance
    return problem, start_engine(problem.system, problem.drive, remaining, engine)
