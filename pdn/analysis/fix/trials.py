"""Tries changes to a design: many on a coarse surrogate, and the promising ones for real.

A change must hold under every condition: at each corner, and at each edge time in the octave above
the stated one. Few conditions ever decide, so the surrogate is solved only under those that have.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from joblib import Parallel, delayed

from pdn.analysis.common.keys import matching, numbers, with_number
from pdn.analysis.common.options import TOLERANCE
from pdn.analysis.corners.plan import CaseIndex, Plan
from pdn.analysis.fix.planes import binding
from pdn.analysis.sensitivity.tangents import NUDGE, Nudge, Tangents
from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.budget import supply_items, total
from pdn.analysis.solving.bump_currents import shares_of_limits
from pdn.analysis.solving.excerpt import Excerpt
from pdn.analysis.solving.model_cache import ModelCache
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.refinement import finer
from pdn.analysis.solving.threshold import OCTAVE, stepped
from pdn.base.arrays import Floats
from pdn.base.errors import UnstableError
from pdn.hardware.assembly import assemble
from pdn.hardware.board import Board
from pdn.inference.spec import Workload
from pdn.load.program import Load

Change: TypeAlias = tuple[tuple[str, Any], ...]  # keys and their new values
Margins: TypeAlias = Callable[[Change], Floats]  # V, of droop and overshoot, less both errors
# V of one of those margins for one more of each of some counts; NaN where there is no slope
Slopes: TypeAlias = Callable[[Change, int, Sequence[str]], Floats]

_ROUGH_MESH = 10  # cells a side: quick enough for hundreds of trials
_TRACE = 0.01  # of a part: what the surrogate has in an empty bank, so that it has a slope
_FOR_RIPPLE = 0.05  # of a count: the step for the ripple's slope, which is a difference
_ROUGH_EXCERPT = 0.03  # of the limits; the real solves correct for a steady difference
_BUMP_AIM = 0.995  # of a current limit: just clear of it, so that the real solve agrees
_REMOVABLE = 0.75  # of a mesh error, by one refinement; a change that needs more is given up
_ROUNDS = 8  # of searching and checking, at most
_ROUGH_WORK = 0.05  # of a real solve, for the progress bar
_GOOD_ENOUGH = 0.01  # a saving too small to be worth another real solve


class Remedy(Protocol):
    """A family of changes, with a way to search it."""

    @property
    def name(self) -> str: ...

    def cost(self, change: Change) -> float: ...

    def cheapest(self, margins: Margins, slopes: Slopes) -> Change:
        """Return the cheapest change whose margins are above zero, or else the nearest miss."""


@dataclass(frozen=True)
class Trial:
    """One change that was tried."""

    remedy: str
    cost: float
    margin: float  # V, the least over both sides and the corners, less the solver and mesh errors
    exact: bool  # solved on the real mesh and workload, rather than estimated
    settings: dict[str, Any]


class _Condition(NamedTuple):
    corner: str
    edge_step: int  # how many twelfths of an octave slower than stated the edges are


class _Check(NamedTuple):
    """A change at one corner, on the real mesh."""

    slack: Floats  # V, each side of each rail: its margin less both errors, at its worst edge time
    edge_steps: tuple[int, ...] = ()  # where each is worst; none if at the stated edge time
    needs_finer_mesh: bool = False


def widest_limit(board: Board) -> float:
    """Return the largest limit of any rail, in volts, by which a search scales its margins."""
    return max(max(own.limits.max_droop, own.limits.max_overshoot) for own in board.supplies)


def coarsened(board: Board) -> Board:
    return board.with_meshes(lambda mesh: min(mesh, _ROUGH_MESH))


def bank_counts(board: Board) -> dict[str, float]:
    """Return the count of each bank and each shunt, by its key."""
    values = numbers(board, "board.")
    keys = matching("board.bank.*.count", values) + matching("board.*.shunt.count", values)
    return {key: values[key] for key in keys}


def _with_count(board: Board, key: str, count: float) -> Board:
    return with_number({"board": board}, key, count)["board"]


def _surrogate(board: Board) -> Board:
    board = coarsened(board)
    for key, count in bank_counts(board).items():
        if board.stack and not count:
            board = _with_count(board, key, _TRACE)
    return board


class Trials:
    """The surrogate is a small mesh under the worst tokens. Real solves correct its margins."""

    def __init__(self, plan: Plan, advance: Callable[[float], object]):
        self.plan, self._advance = plan, advance
        self.limit = max(widest_limit(plan.board), TOLERANCE)
        self._no_answer = np.full(2 * len(plan.board.supplies), -np.inf)
        self.real: dict[Change, Floats] = {}
        self.excerpt = Excerpt()
        self._checks: dict[Change, dict[str, _Check]] = {}
        self._deciding: set[_Condition] = set()
        self._rough: dict[tuple[Change, _Condition], Floats] = {}
        self._slopes: dict[tuple[Change, _Condition, int], Floats] = {}  # by rail
        self._latest: dict[_Condition, tuple[Change, Assessment]] = {}
        self._retuning = False
        self._asked: dict[Change, str] = {}
        self._caches: dict[tuple[str, bool], tuple[Board, ModelCache]] = {}
        # By corner: each array's real mean with its errors, over the surrogate's.
        self._crowding: dict[str, dict[str, float]] = {}
        self.check(())

    @property
    def slower_is_worse(self) -> bool:
        """Whether an edge slower than the stated one has decided any change."""
        return any(condition.edge_step for condition in self._deciding)

    def retuning(self, board: Board) -> "Trials":
        """Return trials in which `board`'s regulators are designed afresh for each change.

        With no change that gives the same board, so what is known of that one still holds.
        """
        regulators = {own.name: own.regulator for own in board.supplies if own.regulator}
        other = copy.copy(self)
        other.plan = replace(self.plan, board=self.plan.board.with_regulators(regulators))
        other.real, other._checks = {(): self.check(())}, {(): self._checks[()]}
        other._rough = {key: margins for key, margins in self._rough.items() if not key[0]}
        other._deciding, other._crowding = set(self._deciding), dict(self._crowding)
        other._asked, other._latest, other._retuning = {}, {}, True
        return other

    def refine(self, given: Board, change: Change) -> bool:
        """Move to finer meshes than `given` while their error alone keeps a change from passing.

        The design as it is gets them if it would pass with no mesh error at all. Returns whether it
        moved. The surrogate stays as it is.
        """
        first = self.plan
        while assessment := self._kept_open_by_mesh(change):
            rail = assessment.tightest
            hopeless = -rail.slack.min() > (_REMOVABLE if change else 1) * rail.mesh_error
            if hopeless or not (board := finer(given, self.plan.board, assessment)):
                break
            self.plan = replace(self.plan, board=board)
            self.real = {(): self.real[()]} if change else {}
            # Bumps that were ruled out by their mesh error get another trial.
            self._rough = {key: m for key, m in self._rough.items() if np.isfinite(m).all()}
        return self.plan is not first

    def specs(self, change: Change, corner: str) -> tuple[Board, Workload]:
        cell = CaseIndex(0, dict(change), corner, None)
        return self.plan.board_of(cell)[0], self.plan.workload_of(cell)[0]

    def check(self, change: Change) -> Floats:
        """Return a change's real margins: if it passes, the least under every condition."""
        if change not in self.real:
            checks = self._checks[change] = self._check_corners(change)
            self.real[change] = np.min([check.slack for check in checks.values()], axis=0)
            for side in binding(self.real[change]):
                corner = min(checks, key=lambda corner: checks[corner].slack[side])
                steps = checks[corner].edge_steps
                self._deciding.add(_Condition(corner, steps[side] if steps else 0))
            self._advance(1)
        return self.real[change]

    def passes(self, change: Change) -> bool:
        return bool(self.check(change).min() > 0)

    def by_corner(self, change: Change) -> dict[str, Floats]:
        """Return the real margins at each corner that had to be solved, in the corners' order."""
        self.check(change)
        checks = self._checks[change]
        return {corner: checks[corner].slack for corner in self.plan.corners if corner in checks}

    def _kept_open_by_mesh(self, change: Change) -> Assessment | None:
        """Judge a change at its worst corner, if the mesh error alone keeps it from passing."""
        self.check(change)
        checks = self._checks[change]
        missed = [check for check in checks.values() if check.slack.min() <= 0]
        if not (missed and all(check.needs_finer_mesh for check in missed)):
            return None
        return self.judge(change, min(checks, key=lambda corner: checks[corner].slack.min()))

    def judge(self, change: Change, corner: str) -> Assessment:
        """Solve a change on the real mesh under the whole workload."""
        cache, workload = self._cache(change, corner, real=True)
        return cache.judge(workload.load(cache.network.voltage), replay=True)

    def best(self, remedy: Remedy) -> Change:
        """Search and check by turns; return the cheapest real pass, or else the nearest miss."""
        passed: list[Change] = []
        for _ in range(_ROUNDS):
            change = remedy.cheapest(self.estimate(remedy), self.slopes)
            enough = (1 - _GOOD_ENOUGH) * min(map(remedy.cost, passed), default=np.inf)
            if change in self.real or remedy.cost(change) >= enough:
                break
            if self.passes(change):
                passed.append(change)
        checked = self._checked(remedy)
        return min(passed, key=remedy.cost, default=max(checked, key=lambda c: self.real[c].min()))

    def estimate(self, remedy: Remedy) -> Margins:
        """Return rough margins, moved to agree with the real ones of about the same cost."""
        checked = sorted(self._checked(remedy), key=remedy.cost)
        known = [c for c in checked if np.isfinite([self.real[c], self._solve_rough(c)]).all()]
        costs = [remedy.cost(change) for change in known] or [0.0]
        level = np.zeros(self._no_answer.size)
        gaps = np.array([self.real[c] - self._solve_rough(c) for c in known] or [level])
        # Aim just clear of the limit, and higher after each miss, so as not to creep up on it.
        misses = sum(self.real[change].min() <= 0 for change in checked)
        aim = TOLERANCE / 8 * 2**misses

        def margins(change: Change) -> Floats:
            self._asked[change] = remedy.name
            if change in self.real:
                return self.real[change]
            gap = [np.interp(remedy.cost(change), costs, side) for side in gaps.T]
            return np.asarray(self._solve_rough(change) + gap - aim)

        return margins

    def slopes(self, change: Change, margin: int, keys: Sequence[str]) -> Floats:
        """Return `Slopes` of a rough margin, under the condition that decides it."""
        if self._retuning or not np.isfinite(self._solve_rough(change)).all():
            return np.full(len(keys), np.nan)
        condition = min(self._deciding, key=lambda own: (self._rough[change, own][margin], own))
        rail, side = divmod(margin, 2)
        if (key := (change, condition, rail)) not in self._slopes:
            self._slopes[key] = self._rail_slopes(*key, keys)
        return np.asarray(self._slopes[key][side])

    def record(self, remedy: Remedy) -> list[Trial]:
        margins = self.estimate(remedy)
        changes = dict.fromkeys(
            [(), *(c for c, name in self._asked.items() if name == remedy.name)]
        )
        return [
            Trial(remedy.name, remedy.cost(change), margin, change in self.real, dict(change))
            for change in sorted(changes, key=remedy.cost)
            if np.isfinite(margin := float(margins(change).min()))
        ]

    def _checked(self, remedy: Remedy) -> list[Change]:
        return [change for change in self.real if not change or self._asked[change] == remedy.name]

    def _check_corners(self, change: Change) -> dict[str, _Check]:
        """Solve the corners that have decided before, and the others only if those pass."""
        deciding = {condition.corner for condition in self._deciding}
        checks: dict[str, _Check] = {}
        for first in (True, False):
            corners = [corner for corner in self.plan.corners if (corner in deciding) == first]
            jobs = (delayed(self._solve_real)(change, corner) for corner in corners)
            checks |= zip(corners, Parallel(-1, require="sharedmem")(jobs), strict=True)
            if any(check.slack.min() <= 0 for check in checks.values()):
                break
        return checks

    def _solve_real(self, change: Change, corner: str) -> _Check:
        try:
            cache, workload = self._cache(change, corner, real=True)
            assessment = self.judge(change, corner)
            excerpt, load = self.excerpt, workload.load(cache.network.voltage)
            if not change:
                excerpt = Excerpt.of(cache, load, assessment.solution, _ROUGH_EXCERPT * self.limit)
                if corner == next(iter(self.plan.corners)):
                    self.excerpt = excerpt
            self._note_crowding(change, corner, assessment)
            if any(limit.verdict != "pass" for limit in assessment.current_limits):
                return _Check(self._no_answer, needs_finer_mesh=assessment.needs_finer_mesh)
            slack = np.concatenate([own.slack for own in assessment.rails])
            if assessment.verdict != "pass" or not workload.edge_time:
                return _Check(slack, needs_finer_mesh=assessment.needs_finer_mesh)
            loads = (excerpt.cut(_slowed(workload, step, cache)) for step in range(OCTAVE))
            caches = cache, *cache.further
            reached = np.array([np.r_[*(c.solve(load).reached for c in caches)] for load in loads])
        except UnstableError:
            return _Check(self._no_answer)
        # The pause item holds for the whole octave, so a slower edge costs only what it adds to it.
        covered = [total(r.budget) - total(r.supply) - r.solution.reached for r in assessment.rails]
        lost = reached - reached[0] - np.concatenate(covered)
        lost[lost < TOLERANCE] = 0
        return _Check(slack - lost.max(axis=0), tuple(lost.argmax(axis=0).tolist()))

    def _rough_shares(self, change: Change, corner: str) -> dict[str, float]:
        """Return `shares_of_limits` on the surrogate. An excerpt would have other means."""
        board, workload = self.specs(change, corner)
        network = coarsened(board).network()
        return shares_of_limits(Problem.of(network, workload.load(network.voltage)))

    def _note_crowding(self, change: Change, corner: str, assessment: Assessment) -> None:
        if limits := assessment.current_limits:
            rough = self._rough_shares(change, corner)
            self._crowding[corner] = {
                own.part: own.bad_end / own.max_current / (rough[own.part] or 1) for own in limits
            }

    def _overloads_bumps(self, change: Change, corner: str) -> bool:
        if corner not in self._crowding:
            return False
        shares, crowding = self._rough_shares(change, corner), self._crowding[corner]
        return any(share * crowding[part] >= _BUMP_AIM for part, share in shares.items())

    def _solve_rough(self, change: Change) -> Floats:
        for condition in self._deciding:
            if (change, condition) not in self._rough:
                try:
                    if self._overloads_bumps(change, condition.corner):
                        self._rough[change, condition] = self._no_answer
                        continue
                    rails = self._budgeted(change, condition).rails
                    self._rough[change, condition] = np.concatenate([own.margins for own in rails])
                except UnstableError:
                    self._rough[change, condition] = self._no_answer
                self._advance(_ROUGH_WORK)
        return np.asarray(np.min([self._rough[change, c] for c in self._deciding], axis=0))

    def _budgeted(self, change: Change, condition: _Condition) -> Assessment:
        """Solve the surrogate, and keep the answer until its slopes have been asked for."""
        if condition not in self._latest or self._latest[condition][0] != change:
            cache, workload = self._cache(change, condition.corner, real=False)
            load = self.excerpt.cut(_slowed(workload, condition.edge_step, cache))
            self._latest[condition] = change, cache.budgeted(load)
        return self._latest[condition][1]

    def _rail_slopes(
        self, change: Change, condition: _Condition, rail: int, keys: Sequence[str]
    ) -> Floats:
        """Return the slopes of both of a rail's margins, (2, keys)."""
        base, found = self._budgeted(change, condition).rails[rail], np.full((2, len(keys)), np.nan)
        if not (tangents := Tangents.of(base, as_played=False)):
            return found
        board = _surrogate(self.specs(change, condition.corner)[0])
        counts = bank_counts(board)
        for column, key in enumerate(keys):
            nudge, more = NUDGE * counts[key], max(_FOR_RIPPLE * counts[key], 1)
            nudged = assemble(_with_count(board, key, counts[key] + nudge).compensated())
            if step := Nudge.between(base.solution.problem.network, nudged):
                difference = tangents.difference(step, 1.0)
                supply = supply_items(_with_count(board, key, counts[key] + more), base.rail)
                ripple = (total(supply) - total(base.supply)) / more
                found[:, column] = -difference[0] / (2 * nudge) - ripple
        return found

    def _cache(self, change: Change, corner: str, real: bool) -> tuple[ModelCache, Workload]:
        """Firmware leaves the board as it is, so those trials share its models."""
        board, workload = self.specs(change, corner)
        if (key := (corner, real)) not in self._caches or self._caches[key][0] != board:
            cache = ModelCache.of(board if real else _surrogate(board), mesh_error=real)
            self._caches[key] = board, cache
        return self._caches[key][1], workload


def _slowed(workload: Workload, steps: int, cache: ModelCache) -> Load:
    if steps and workload.edge_time:
        workload = workload.changed({"edge_time": stepped(workload.edge_time, steps)})
    return workload.load(cache.network.voltage)
