"""A design's worst figures, to first order in the values of its circuit.

Each figure is the largest of a few moments. A peak is stationary in time, and so is the worst pause
in its length, so a moment `m` need not move with the circuit:

    figure(circuit) = max over m of  volts_m + gradient_m . (values - base values)

`transient/adjoint.py` gives each gradient. A key then costs one assembly, and no solve.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from pdn.analysis.sensitivity.moments import NEARLY_TIED, LocalPeak, swing, worst_moments
from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.solution import Solution
from pdn.base.arrays import Floats, Ints
from pdn.hardware.network import Network
from pdn.reduction.excitation import LEAST_HORIZON
from pdn.reduction.transposed import reduce_adjoint
from pdn.transient.adjoint import changed_values, gradient, same_weights
from pdn.transient.envelope import DROOP, OVERSHOOT

# The share by which a key is moved, to see what it does to the circuit. The slopes are off by about
# as much; with less, the rounding of a retuned compensator shows.
NUDGE = 2e-3
_ADJOINT_ERROR = 5e-3  # of the swing; the whole Krylov model is far within this bound


class Nudge(NamedTuple):
    """What a small change to a key does to a rail's network. Most values stay, and are left out."""

    places: Ints  # among the `changed_values`
    amounts: Floats
    load_line: float  # Ohm, added to that of the limits

    @classmethod
    def between(cls, base: Network, nudged: Network) -> "Nudge | None":
        """Return None for a circuit that is rewired, or loaded otherwise."""
        nudged = nudged.for_rail(base.rail)
        change = changed_values(base.circuit, nudged.circuit)
        if change is None or not _loaded_alike(base, nudged):
            return None
        places = np.flatnonzero(change)
        return cls(places, change[places], nudged.limit_load_line - base.limit_load_line)


class _Tangent(NamedTuple):
    moment: LocalPeak
    gradient: Floats
    side: int
    from_limits: bool

    def rise(self, nudge: Nudge) -> float:
        volts = float(self.gradient[nudge.places] @ nudge.amounts)
        if self.from_limits:
            volts -= nudge.load_line * self.moment.amperes
        return volts if self.side == DROOP else -volts


@dataclass(frozen=True, eq=False)
class Tangents:
    """Of one rail: droop and overshoot as played, if asked for, and then those of the budget."""

    figures: list[list[_Tangent]]

    @classmethod
    def of(cls, base: Assessment, as_played: bool) -> "Tangents | None":
        """Return None unless `has_tangents`."""
        if not has_tangents(base):
            return None

        problem = base.solution.problem
        sides, search = (DROOP, OVERSHOOT), cache(worst_moments)
        wanted = [([base.solution], side, False) for side in sides if as_played]
        wanted += [(deciding(base, side), side, True) for side in sides]
        found = []
        for solutions, side, from_limits in wanted:
            moved = from_limits and bool(problem.network.limit_load_line)
            peaks = [(own, moment) for own in solutions for moment in search(own, moved)[side]]
            least = max(moment.volts for _, moment in peaks) - NEARLY_TIED * swing(base.solution)
            found.append([(own, moment) for own, moment in peaks if moment.volts >= least])

        gradients = _gradients(base, {peak for peaks in found for peak in peaks})
        figures = [
            [_Tangent(peak[1], gradients[peak], side, from_limits) for peak in peaks]
            for peaks, (_, side, from_limits) in zip(found, wanted, strict=True)
        ]
        return cls(figures)

    def difference(self, nudge: Nudge, times: float) -> Floats:
        """Return each figure's central difference, a pair to a row.

        The step either way is so many `times` the nudge.
        """
        found = []
        for tangents in self.figures:
            volts = np.array([own.moment.volts for own in tangents])
            rise = np.array([own.rise(nudge) for own in tangents]) * times
            found.append((volts + rise).max() - (volts - rise).max())
        return np.reshape(found, (-1, 2))


def has_tangents(base: Assessment) -> bool:
    """Say whether the circuit is linear under every load, and has a reduced model."""
    limited = any(own.problem.drive.corrections for own in base.solutions)
    responds = base.solution.problem.network.response
    return bool(base.solution.engine.reduction and not (limited or responds))


def deciding(base: Assessment, side: int) -> list[Solution]:
    """Return which of the load as played and its pauses come near to deciding one margin."""
    least = max(own.reached[side] for own in base.solutions) - NEARLY_TIED * swing(base.solution)
    return [own for own in base.solutions if own.reached[side] >= least]


def _gradients(
    base: Assessment, peaks: set[tuple[Solution, LocalPeak]]
) -> dict[tuple[Solution, LocalPeak], Floats]:
    """Differentiate each moment, with one adjoint model for all their nodes."""
    rows, drive = sorted({moment.row for _, moment in peaks}), base.solution.problem.drive
    low, high, slew = drive.limits
    spacing = min(own.problem.drive.spacing for own in base.solutions)
    system = base.solution.problem.system.with_rows(np.array(rows))
    tolerance = _ADJOINT_ERROR * swing(base.solution)
    duration = max(drive.duration, LEAST_HORIZON)
    adjoint = reduce_adjoint(system, high - low, slew, duration, spacing, tolerance).lifting

    def at(solution: Solution, moment: LocalPeak) -> Floats:
        engine, output = solution.engine, rows.index(moment.row)
        assert engine.reduction
        return gradient(engine.reduction.lifting, adjoint, output, engine.drive, moment.time)

    return {peak: at(*peak) for peak in peaks}


def _loaded_alike(one: Network, other: Network) -> bool:
    return all(
        same_weights(a.block_maps, b.block_maps)
        and np.allclose(a.uniform_map, b.uniform_map, 0, 1e-12)
        for a, b in zip(one.every_rail(), other.every_rail(), strict=True)
    )
