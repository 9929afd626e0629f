"""A board built once and judged under many loads, which share its reduced models."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pdn.analysis.common.options import TOLERANCE
from pdn.analysis.solving.judged import Judged
from pdn.analysis.solving.mesh_error import mesh_error, other_mesh, solve_other
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.solved import Solved
from pdn.arrays import Floats, Ints
from pdn.hardware.network import Network
from pdn.hardware.spec import Board
from pdn.load.drive import Drive
from pdn.load.program import Load
from pdn.solver.modes import Excitation
from pdn.solver.reduce import LEAST_HORIZON, Reduction, excitation, reduce, reduce_for
from pdn.solver.system import System

_FEW_PORTS = 32


class Bounds(NamedTuple):
    """The loads that a model is good for. Arrays run over channels."""

    low: Floats  # A
    high: Floats  # A
    slew: Floats  # A/s
    duration: float  # s
    spacing: float  # s, the least between edges

    @classmethod
    def of(cls, load: Load) -> "Bounds":
        drive = Drive.direct(load)
        return cls(*drive.limits, max(drive.duration, LEAST_HORIZON), drive.spacing)

    def widened(self, other: "Bounds") -> "Bounds":
        return Bounds(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            np.maximum(self.slew, other.slew),
            max(self.duration, other.duration),
            min(self.spacing, other.spacing),
        )

    def at_ports(self, channel: Ints) -> "Bounds":
        return self._replace(
            low=self.low[channel], high=self.high[channel], slew=self.slew[channel]
        )

    def covers(self, other: "Bounds") -> bool:
        return bool(np.allclose(np.r_[*self], np.r_[*self.widened(other)], rtol=1e-9, atol=0))


@dataclass(eq=False)
class Rig:
    """Holds circuits rather than specs, so it can go to a machine that has none of the files."""

    network: Network
    coarse: Network | None = None  # for the mesh error
    tolerance: float = TOLERANCE
    bounds: dict[tuple[str, ...], Bounds] = field(default_factory=dict)  # by a load's channels
    models: dict[Any, tuple[Bounds, Reduction]] = field(default_factory=dict)  # by mesh and ports

    @classmethod
    def of(cls, board: Board, tolerance: float = TOLERANCE) -> "Rig":
        board = board.compensated()
        return cls(board.network(), other_mesh(board), tolerance)

    def expect(self, loads: Iterable[Load]) -> "Rig":
        """Make the next model good for all of these, so that it is built only once."""
        for load in loads:
            own = Bounds.of(load)
            self.bounds[load.channels] = self.bounds.get(load.channels, own).widened(own)
        return self

    def solve(self, load: Load) -> Solved:
        return Solved.of(Problem.of(self.network, load), self.tolerance, reducer=self._reduce)

    def judge(self, load: Load, replay: bool = False) -> Judged:
        """Solve on both meshes. With `replay`, the verdict is the one that sign-off gives."""
        solved = self.solve(load)
        other = solve_other(self.coarse, load, self.tolerance, reducer=self._reduce)
        return Judged(solved, solved.replayed() if replay else 0.0, mesh_error(solved, load, other))

    def _reduce(self, system: System, drive: Drive, tolerance: float) -> Reduction:
        load, ports = drive.load, system.inputs
        # A model in which ports move on their own holds for any skew, but grows with the ports.
        many = drive.channel.size > _FEW_PORTS
        if many and load.variation:
            return reduce_for(system, drive, tolerance)
        wiring = id(system.circuit), load.channels, ports.indptr.tobytes(), ports.indices.tobytes()
        key = wiring, load.skew if many else None
        if key not in self.models or not self.models[key][0].covers(Bounds.of(load)):
            bounds = self.expect([load]).bounds[load.channels]
            own = bounds.at_ports(drive.channel)
            limits = excitation(drive, own) if many else Excitation.of(*own)
            self.models[key] = bounds, reduce(system, limits, tolerance)
        return self.models[key][1]
