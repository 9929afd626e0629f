"""What an engine is asked, and what it answers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdn.arrays import Floats, Ints, Sparse
from pdn.circuit.branches import Circuit

DROOP, OVERSHOOT = 0, 1  # the two sides of an envelope


@dataclass(frozen=True, eq=False)
class System:
    """A circuit with its ports, and the nodes whose voltage matters."""

    circuit: Circuit
    inputs: Sparse  # (unknowns, ports), the current injected for each ampere at a port
    probes: Ints  # (nodes,), indices of unknowns
    watched: tuple[int, ...] = ()  # further unknowns that a reduced model reports, with no bound

    @property
    def drawn(self) -> Floats:
        """Amperes drawn from the probes for each unit at each port."""
        return np.asarray(self.inputs[self.probes].sum(axis=0))


class Peak(NamedTuple):
    volts: float
    node: int  # index into the probes
    time: float  # s


@dataclass(frozen=True, eq=False)
class Envelope:
    """The extremes of the probes. Side `DROOP` holds maxima of v, and `OVERSHOOT` maxima of -v."""

    by_phase: Floats  # V, (phases, 2, nodes); -inf for a phase that never runs
    by_bin: Floats  # V, (bins, 2, nodes); may be further out than `error`, on the safe side
    peak_node: Ints  # (phases, 2)
    peak_time: Floats  # s, (phases, 2)
    error: float  # V, a bound on the solver's error in every value

    @classmethod
    def empty(cls, phases: int, bins: int, nodes: int, error: float) -> "Envelope":
        by_phase, by_bin = (np.full((count, 2, nodes), -np.inf) for count in (phases, bins))
        return cls(by_phase, by_bin, np.zeros((phases, 2), np.int64), np.zeros((phases, 2)), error)

    def peak(self, side: int, phase: int | None = None) -> Peak:
        """Return the worst point on one side, in one phase or in any."""
        if phase is None:
            phase = int(self.by_phase[:, side].max(axis=1).argmax())
        node, time = int(self.peak_node[phase, side]), float(self.peak_time[phase, side])
        return Peak(float(self.by_phase[phase, side].max()), node, time)
