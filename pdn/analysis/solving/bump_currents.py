"""The mean current in each bump, ball and via, and its electromigration limit.

    mean in one = (its branch's DC current for one ampere at each port) (the ports' means) / count

Capacitors carry no mean current, so this is exact for a phase that outlasts the board's ringing,
and for any load that repeats. Each phase has its own mean, and the limit is judged on the worst.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.solution import Solution
from pdn.analysis.solving.verdict import Verdict, judge
from pdn.base.arrays import Floats
from pdn.base.units import format_quantity
from pdn.circuit.labels import Role
from pdn.hardware.network import Network, PartRecord
from pdn.linalg.solves import CircuitState, branch_currents, operating_point
from pdn.load.integrals import phase_means


@dataclass(frozen=True)
class CurrentLimit:
    """An array's worst bump against its limit. Currents are in amperes, for one bump."""

    part: str
    key: str  # the board's table that states the array
    level: str  # above the array
    beneath: str  # the level or the net that it stands on
    phase: str
    mean_current: float
    max_current: float
    error: float  # that no mesh removes: rounding, fitted networks, and where real bumps lie
    mesh_error: float

    @property
    def margin(self) -> float:
        return self.max_current - self.mean_current

    @property
    def bad_end(self) -> float:
        """The mean with both errors added."""
        return self.mean_current + self.error + self.mesh_error

    @property
    def verdict(self) -> Verdict:
        return judge(self.margin, self.margin, self.error + self.mesh_error)

    @property
    def needs_finer_mesh(self) -> bool:
        """Whether the mesh error alone keeps the verdict open."""
        return self.verdict == "inconclusive" and abs(self.margin) > self.error

    def sentence(self) -> str:
        """Say how the array stands against its limit."""
        mean, limit, errors = (
            format_quantity(amperes, "A")
            for amperes in (self.mean_current, self.max_current, self.error + self.mesh_error)
        )
        standing = {
            "pass": f"within the limit of {limit}",
            "fail": f"over the electromigration limit of {limit}",
            "inconclusive": f"which is within the errors ({errors}) of the limit of {limit}",
        }
        when = "" if self.phase == "waveform" else f" in {self.phase}"
        carries = f"The worst of the {self.part} carries a mean of {mean}{when}"
        return f"{carries}, {standing[self.verdict]}."


def objections(limits: Iterable[CurrentLimit]) -> list[str]:
    """Return a sentence for each array that keeps a board from passing."""
    return [limit.sentence() for limit in limits if limit.verdict != "pass"]


class BumpGains(NamedTuple):
    """An array of bumps, balls or vias, at DC."""

    record: PartRecord
    counts: Floats  # (branches,): how many each branch stands for
    positions: Floats  # m, (branches, 2); zero for vias that are lumped into one branch
    gain: Floats  # (branches, ports): amperes in one of them for each unit at a port

    def means(self, port_means: Floats) -> Floats:
        """Return the size of the mean current in one, (phases, branches), from (phases, ports)."""
        return np.abs(port_means @ self.gain.T)


def bump_records(network: Network) -> list[PartRecord]:
    """Return the board's arrays of bumps, balls and vias."""
    return [record for record in network.parts if record.label.kind in (Role.BUMPS, Role.VIAS)]


def bump_gains(problem: Problem, dc: CircuitState | None = None) -> list[BumpGains]:
    """Return every array of a board. `dc` is the circuit for one unit at each port, if known."""
    system, arrays = problem.system, []
    if not (records := bump_records(problem.network)):
        return []
    dc = dc or operating_point(system.circuit, system.B)
    currents = branch_currents(system.circuit, dc)
    for record in records:
        assert record.count is not None
        lumped = np.zeros((record.count.size, 2))
        positions = lumped if record.positions is None else record.positions
        gain = currents[record.branches] / record.count[:, None]
        arrays.append(BumpGains(record, record.count, positions, gain))
    return arrays


def solved_gains(solution: Solution) -> list[BumpGains]:
    """Return the same from what a solution's engine already has."""
    reduction = solution.engine.reduction
    return bump_gains(solution.problem, reduction.lifting.dc if reduction else None)


def shares_of_limits(problem: Problem) -> dict[str, float]:
    """Return each limited array's worst mean over its limit, by name, with no errors counted."""
    means = phase_means(problem.drive)
    return {
        array.record.label.name: float(array.means(means).max()) / array.record.max_current
        for array in bump_gains(problem)
        if array.record.max_current
    }
