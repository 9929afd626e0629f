"""Tries changes to a design: many on a rough stand-in, and the promising ones for real."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from pdn.analysis.common.inputs import open_specs
from pdn.analysis.common.options import TOLERANCE
from pdn.analysis.remedies.excerpt import Excerpt
from pdn.analysis.remedies.threshold import OCTAVE, stepped
from pdn.analysis.solving.judged import Judged
from pdn.analysis.solving.rig import Rig
from pdn.arrays import Floats
from pdn.errors import UnstableError
from pdn.hardware.spec import Board
from pdn.inference.spec import Workload
from pdn.load.program import Load

Change: TypeAlias = tuple[tuple[str, Any], ...]  # keys and their new values
Margins: TypeAlias = Callable[[Change], Floats]  # V, of droop and overshoot, less both errors

_ROUGH_MESH = 10
_ROUGH_EXCERPT = 0.03  # of the limits; the real solves correct for a steady difference
_ROUNDS = 8
_GOOD_ENOUGH = 0.01  # a saving too small to be worth another real solve
_NO_ANSWER = np.full(2, -np.inf)


class Remedy(Protocol):
    """A family of changes, with a way to search it."""

    @property
    def name(self) -> str: ...

    def cost(self, change: Change) -> float: ...

    def cheapest(self, margins: Margins) -> Change:
        """Return the cheapest change whose margins are above zero, or else the nearest miss."""


@dataclass(frozen=True)
class Trial:
    """One change that was tried."""

    remedy: str
    cost: float
    margin: float  # V, the smaller of the two, less the solver and mesh errors
    exact: bool  # solved on the real mesh and workload, rather than estimated
    settings: dict[str, Any]


def rough(board: Board) -> Board:
    return board.with_meshes(lambda mesh: min(mesh, _ROUGH_MESH))


class Trials:
    """The stand-in is a small mesh under the worst tokens. Real solves correct its margins."""

    def __init__(self, board: Board, workload: Workload, advance: Callable[[float], object]):
        self.board, self.workload, self._advance = board, workload, advance
        self.limit = max(board.rail.max_droop, board.rail.max_overshoot, TOLERANCE)
        self.real: dict[Change, Floats] = {}
        self.slower: set[int] = set()  # steps to slower edges that have proved worse
        self.excerpt = Excerpt()
        self._rough: dict[tuple[Change, int], Floats] = {}
        self._asked: dict[Change, str] = {}
        self._rigs: dict[bool, tuple[Board, Rig]] = {}
        self.check(())

    def check(self, change: Change) -> Floats:
        """Return a change's real margins: if it passes, the least over every slower edge."""
        if change not in self.real:
            try:
                self.real[change] = self._solve_real(change)
            except UnstableError:
                self.real[change] = _NO_ANSWER
            self._advance(1)
        return self.real[change]

    def judge(self, change: Change) -> Judged:
        """Solve a change on the real mesh under the whole workload."""
        rig, workload = self._rig(change, real=True)
        return rig.judge(workload.load(rig.network.voltage), replay=True)

    def passes(self, change: Change) -> bool:
        return bool(self.check(change).min() > 0)

    def best(self, remedy: Remedy) -> Change:
        """Search and check by turns; return the cheapest real pass, or else the nearest miss."""
        passed: list[Change] = []
        for _ in range(_ROUNDS):
            change = remedy.cheapest(self.estimate(remedy))
            enough = (1 - _GOOD_ENOUGH) * min(map(remedy.cost, passed), default=np.inf)
            if change in self.real or remedy.cost(change) >= enough:
                break
            passed += [change] * self.passes(change)
        checked = self._checked(remedy)
        return min(passed, key=remedy.cost, default=max(checked, key=lambda c: self.real[c].min()))

    def estimate(self, remedy: Remedy) -> Margins:
        """Return rough margins, moved to agree with the real ones of about the same cost."""
        checked = sorted(self._checked(remedy), key=remedy.cost)
        known = [c for c in checked if np.isfinite([self.real[c], self._solve_rough(c)]).all()]
        costs = [remedy.cost(change) for change in known] or [0.0]
        gaps = np.array([self.real[c] - self._solve_rough(c) for c in known] or [np.zeros(2)])
        # Aim just clear of the limit, and higher after each miss, so as not to creep up on it.
        aim = TOLERANCE / 8 * 2 ** sum(self.real[c].min() <= 0 for c in checked)

        def margins(change: Change) -> Floats:
            self._asked[change] = remedy.name
            if change in self.real:
                return self.real[change]
            gap = [np.interp(remedy.cost(change), costs, side) for side in gaps.T]
            return np.asarray(self._solve_rough(change) + gap - aim)

        return margins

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

    def _solve_real(self, change: Change) -> Floats:
        rig, workload = self._rig(change, real=True)
        judged = self.judge(change)
        if not change:
            load = self._load(workload, 0)
            self.excerpt = Excerpt.of(rig, load, judged.solved, _ROUGH_EXCERPT * self.limit)
        if judged.verdict != "pass" or not workload.edge_time:
            return judged.slack
        octave = np.array([rig.solve(self._load(workload, s)).margins for s in range(OCTAVE)])
        lost = octave[0] - octave
        lost[lost < TOLERANCE] = 0
        self.slower.update(lost.argmax(axis=0).tolist())
        return np.asarray(judged.slack - lost.max(axis=0))

    def _solve_rough(self, change: Change) -> Floats:
        for step in (steps := {0, *self.slower}):
            if (change, step) not in self._rough:
                rig, workload = self._rig(change, real=False)
                try:
                    self._rough[change, step] = rig.solve(self._load(workload, step)).margins
                except UnstableError:
                    self._rough[change, step] = _NO_ANSWER
                self._advance(0.05)
        return np.asarray(np.min([self._rough[change, step] for step in steps], axis=0))

    def _rig(self, change: Change, real: bool) -> tuple[Rig, Workload]:
        """Firmware leaves the board as it is, so those trials share its models."""
        board, workload = open_specs(self.board, self.workload, dict(change))
        if real not in self._rigs or self._rigs[real][0] != board:
            self._rigs[real] = board, Rig.of(board) if real else Rig(rough(board).network())
        return self._rigs[real][1], workload

    def _load(self, workload: Workload, steps: int) -> Load:
        if steps and workload.edge_time:
            workload = workload.changed({"edge_time": stepped(workload.edge_time, steps)})
        return self.excerpt.cut(workload.load(self.board.rail.voltage))
