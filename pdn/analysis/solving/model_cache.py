"""A board built once and judged under many loads, which share its reduced models.

This is the one place that assembles a sign-off: the load as played, its worst pauses, the supply's
own items, the replay and the mesh error.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from pdn.analysis.common.options import TOLERANCE
from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.bad_ends import (
    Rise,
    board_omissions,
    omitted_rises,
    with_omissions,
    with_response,
)
from pdn.analysis.solving.budget import BudgetItem, supply_items_by_rail
from pdn.analysis.solving.bump_currents import CurrentLimit
from pdn.analysis.solving.crowding import CrowdingMeshes, crowding_meshes, judge_bumps
from pdn.analysis.solving.mesh_error import (
    OtherMeshes,
    OtherSolutions,
    mesh_error,
    other_meshes,
    solve_other,
    solve_roughly,
)
from pdn.analysis.solving.pause import SHORTEST_PAUSE, Paused, heaviest_kernels, worst_pauses
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.rails import reduce_together
from pdn.analysis.solving.response import plant_for
from pdn.analysis.solving.solution import Solution
from pdn.analysis.solving.unproven import Unproven
from pdn.base.background import Background, SameCore, second_core
from pdn.base.progress import stage
from pdn.circuit.system import System
from pdn.hardware.board import Board
from pdn.hardware.network import Network
from pdn.hardware.omissions import Omissions
from pdn.load.drive import Drive
from pdn.load.program import Load
from pdn.reduction.excitation import Excitation, LoadLimits, excitation
from pdn.reduction.reduce import Reduction, reduce, reduce_for
from pdn.transient.plant import Plant
from pdn.transient.reduced_engine import MODEL_SHARE

_FEW_PORTS = 32
_MOST_SIDE_BY_SIDE = 2**17  # unknowns


def side_jobs(network: Network) -> AbstractContextManager[Background]:
    """Return the second core, unless a board is so large that jobs must take memory in turn."""
    return second_core(network.circuit.unknowns <= _MOST_SIDE_BY_SIDE)


def _limits_of(load: Load) -> LoadLimits:
    """Cover a load's channels and, if it may pause, its pauses too."""
    limits = LoadLimits.of(Drive.direct(load))
    if load.may_pause:
        return limits._replace(spacing=min(limits.spacing, SHORTEST_PAUSE))
    return limits


class _Kept(NamedTuple):
    """A model, and the loads that it holds for."""

    bounds: LoadLimits
    reduction: Reduction


@dataclass(frozen=True, eq=False)
class Pending:
    """A load and its pauses, solved, while their errors are still being worked out."""

    solution: Solution
    paused: Paused | None
    _unproven: Unproven
    _replay_error: Future[float]
    _mesh_errors: list[Future[float]]
    _rises: list[Future[list[Rise]]]
    _bumps: Future[tuple[CurrentLimit, ...]]

    @stage("Checking the solver and mesh errors")
    def assessment(self, supply: tuple[BudgetItem, ...]) -> Assessment:
        """Wait for the errors. `supply` has the items of the budget that hold under any load."""
        replay, bumps = self._replay_error.result(), self._bumps.result()
        found = Assessment(self.solution, self.paused, supply, replay, bumps=bumps)
        found = found.with_mesh_error(max(error.result() for error in self._mesh_errors))
        found = with_omissions(with_response(found), [own.result() for own in self._rises])
        return replace(found, unproven=self._unproven.reasons(found))


@dataclass(eq=False)
class ModelCache:
    """Holds circuits rather than specs, so it can go to a machine that has none of the files."""

    network: Network
    supply: tuple[BudgetItem, ...]  # the items of the budget that hold under any load
    others: OtherMeshes | None = None  # for the mesh error
    tolerance: float = TOLERANCE
    any_skew: bool = True  # make models that hold for every skew, where the ports are few
    bounds: dict[tuple[str, ...], LoadLimits] = field(default_factory=dict)  # by a load's channels
    models: dict[Any, _Kept] = field(default_factory=dict)  # by mesh and ports
    plants: dict[Any, tuple[LoadLimits, Plant]] = field(default_factory=dict)  # likewise
    further: tuple["ModelCache", ...] = ()  # of the board's other rails, which share these models
    crowding: CrowdingMeshes | None = None  # for the mesh error of bumps that have a limit
    omitted: Omissions | None = None  # for the budget's item
    reducer: Callable[[System, Excitation, float], Reduction] = reduce

    @classmethod
    def of(
        cls,
        board: Board,
        tolerance: float = TOLERANCE,
        network: Network | None = None,
        any_skew: bool = True,
        mesh_error: bool = True,
        rail: str = "",
        supply: bool = True,
    ) -> "ModelCache":
        """Return the cache of a `rail`, by default the first, with the others' as `further`.

        `network` is the board's, if it has been built. Without `supply`, the caller adds the
        supply's items to each assessment.
        """
        board = board.compensated()
        supplies = supply_items_by_rail(board) if supply else {}
        others = other_meshes(board) if mesh_error else {}
        bounds, models = dict[tuple[str, ...], LoadLimits](), dict[Any, _Kept]()
        rails = (network or board.network()).every_rail()
        shared = tolerance, any_skew, bounds, models
        first, *further = (
            cls(own, supplies.get(own.rail, ()), others.get(own.rail), *shared)
            for own in sorted(rails, key=lambda own: own.rail != rail)
        )
        first.further = tuple(further)
        crowding = crowding_meshes(board, first.network) if mesh_error else {}
        half = next((own.half for own in others.values()), None)
        omitted = board_omissions(board, first.network, half) if mesh_error else {}
        for cache in first, *further:
            cache.omitted = omitted.get(cache.network.rail)
            cache.crowding = crowding.get(cache.network.rail)
        return first

    def without_models(self) -> "ModelCache":
        """Return a copy that builds models of its own."""
        bounds, models = dict(self.bounds), dict[Any, _Kept]()
        further = tuple(replace(own, bounds=bounds, models=models) for own in self.further)
        return replace(self, bounds=bounds, models=models, further=further)

    def expect(self, loads: Iterable[Load]) -> "ModelCache":
        """Make the next model good for all of these, so that it is built only once."""
        for load in loads:
            own = _limits_of(load)
            self.bounds[load.channels] = self.bounds.get(load.channels, own).widened(own)
        return self

    def solve(
        self,
        load: Load,
        engine: str = "auto",
        bins: int = 1,
        advance: Callable[[float], object] = lambda seconds: None,
    ) -> Solution:
        """Solve a load as it is played."""
        problem = Problem.of(self.network, load)
        return Solution.of(
            problem, self.tolerance, engine, bins, advance, self._reduction, self._plant
        )

    def budgeted(self, load: Load) -> Assessment:
        """Find the budget without its bad ends, and neither the replay's error nor the mesh's."""
        solution = self.solve(load)
        further = tuple(cache.budgeted(load) for cache in self.further)
        paused = self._paused(load, solution)
        return Assessment(solution, paused, self.supply, further=further, clock=solution.clock)

    def judge(self, load: Load, replay: bool = False, two_cores: bool = False) -> Assessment:
        """Solve on both meshes. With `replay`, the verdict is the one that sign-off gives."""
        with side_jobs(self.network) if two_cores else nullcontext(SameCore()) as background:
            own, *further = (
                cache.start(load, background, replay).assessment(cache.supply)
                for cache in (self, *self.further)
            )
        return replace(own, further=tuple(further))

    def start(
        self,
        load: Load,
        background: Background,
        replay: bool,
        engine: str = "auto",
        bins: int = 1,
        advance: Callable[[float], object] = lambda seconds: None,
        on_solved: Callable[[Solution], object] = lambda solution: None,
    ) -> Pending:
        """Solve a load and its pauses on this rail, and leave their errors to `background`.

        `on_solved` is given the load as played, before the pauses are solved.
        """
        roughly = self.tolerance, background.check, self._reduction, self._plant

        def on_other_mesh(load: Load) -> OtherSolutions | None:
            return solve_other(self.others, load, *roughly)

        def at_bad_end(load: Load, other: Future[OtherSolutions | None]) -> list[Rise]:
            if not self.omitted:
                return []
            given = solved.half if (solved := other.result()) else None
            return omitted_rises(
                self.omitted, load, given, lambda end, own: solve_roughly(end, own, *roughly)
            )

        self.expect([load])
        other = background.start(on_other_mesh, load)
        # The mesh error or the pauses will want this model.
        apart = load.skew or load.variation
        if self.others and apart and load.may_pause and not self.network.response:
            background.start(self.linear, Problem.of(self.network, load.nominal()))
        rises = [background.start(at_bad_end, load, other)]
        solution = self.solve(load, engine, bins, advance)
        on_solved(solution)
        bumps = background.start(judge_bumps, solution, load, self.crowding)
        replayed = background.start(solution.replayed if replay else float)
        estimate = partial(mesh_error, reducer=self._reduction)
        errors = [background.start(lambda: estimate(solution, load, other.result()))]
        if paused := self._paused(load, solution):
            events = paused.solution, paused.load
            in_pauses = background.start(on_other_mesh, paused.load)
            errors.append(background.start(lambda: estimate(*events, in_pauses.result())))
            rises.append(background.start(at_bad_end, paused.load, in_pauses))
        unproven = Unproven.of(solution, load, self.solve)
        return Pending(solution, paused, unproven, replayed, errors, rises, bumps)

    def linear(self, problem: Problem) -> Reduction:
        """Return the model of a problem on this board, with an ideal load and no limits."""
        if problem.network.response:
            return self._plant(problem, self.tolerance, limited=False).ideal()
        return self._reduction(problem.system, problem.drive, MODEL_SHARE * self.tolerance)

    @stage("Searching pauses")
    def _paused(self, load: Load, played: Solution) -> Paused | None:
        if not (load.may_pause and heaviest_kernels(load)):
            return None
        return worst_pauses(load, played, self.linear, lambda events: self.solve(events, "reduced"))

    def _reduction(self, system: System, drive: Drive, tolerance: float) -> Reduction:
        """Return the model of one rail, on any of these meshes."""
        if not self.network.rails:
            return self._reduce(system, drive, tolerance)
        networks = [self.network, *(self.others[:2] if self.others else ())]
        if omitted := self.omitted:
            networks += omitted.given, omitted.network, omitted.with_esr
        network = next(own for own in networks if own and own.circuit is system.circuit)
        shared = reduce_together(network, system, drive, tolerance, self._reduce)
        return shared or reduce_for(system, drive, tolerance)

    def _plant(self, problem: Problem, tolerance: float, limited: bool) -> Plant:
        drive = problem.drive
        key = drive.load.channels, drive.cluster.tobytes(), id(problem.network.circuit), limited
        kept, own = self.plants.get(key), _limits_of(drive.load)
        if not (kept and kept[0].covers(own)):
            bounds = self.expect([drive.load]).bounds[drive.load.channels].widened(own)
            loads = bounds.at_ports(drive.channel)
            plant = plant_for(problem, tolerance, limited, loads, self.reducer)
            kept = self.plants[key] = bounds, plant
        return kept[1]

    def _reduce(self, system: System, drive: Drive, tolerance: float) -> Reduction:
        load, ports = drive.load, system.B
        # A model in which ports move on their own holds for any skew, but grows with the ports.
        together = drive.channel.size > _FEW_PORTS or not self.any_skew
        wiring = id(system.circuit), load.channels, ports.indptr.tobytes(), ports.indices.tobytes()
        key, own = (wiring, load.skew if together else None), _limits_of(load)
        kept = self.models.get(key)  # read once, as another thread may replace it
        if together and load.variation:
            # Wider bounds would lose what makes this model small: that clusters barely differ.
            limits = excitation(drive)
            limits = limits._replace(spacing=min(limits.spacing, max(own.spacing, 0)))
            kept = self.models[key] = _Kept(own, self.reducer(system, limits, tolerance))
        elif not (kept and kept.bounds.covers(own)):
            bounds = self.expect([load]).bounds[load.channels].widened(own)
            at_ports = bounds.at_ports(drive.channel)
            limits = excitation(drive, at_ports) if together else Excitation.of(*at_ports)
            reduction = self.reducer(system, limits, tolerance)
            judged = self.network, self.others and self.others.resolved
            if not any(own and own.circuit is system.circuit for own in judged):
                reduction = reduction.without_basis()  # nothing is replayed on the other meshes
            kept = self.models[key] = _Kept(bounds, reduction)
        return kept.reduction
