"""The extremes of every output over a load: what an engine answers.

    envelope[DROOP, row] = max over t of  y_row(t)
    envelope[OVERSHOOT, row] = max over t of -y_row(t)

A load injects its current, so a die's row is positive when its supply sags.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats, Ints

DROOP, OVERSHOOT = 0, 1  # the two sides of an envelope


class Peak(NamedTuple):
    """The worst point on one side."""

    volts: float  # or whatever unit the row has
    node: int  # the row, counted within the rows that were asked about
    time: float  # s


@dataclass(frozen=True, eq=False)
class Envelope:
    """Each output's extremes, by phase of the load and by time bin.

    Attributes
    ----------
    by_phase : ndarray
        (phases, 2, outputs), in each row's unit; -inf for a phase that never runs.
    by_bin : ndarray
        (bins, 2, outputs). These may be further out than `error`, on the safe side.
    time : ndarray
        (phases, 2, outputs): when each entry of `by_phase` was reached, in seconds.
    error : float
        The solver's estimated error in the first group of outputs. In another group it is larger by
        the ratio of their tolerances.
    """

    by_phase: Floats
    by_bin: Floats
    time: Floats
    error: float

    @classmethod
    def empty(cls, phases: int, bins: int, outputs: int, error: float) -> "Envelope":
        """Return the envelope of no time at all, which any value widens."""
        by_phase = np.full((phases, 2, outputs), -np.inf)
        by_bin = np.full((bins, 2, outputs), -np.inf)
        return cls(by_phase, by_bin, np.zeros(by_phase.shape), error)

    @property
    def peak_node(self) -> Ints:
        """The worst row, (phases, 2). Use `group` first if the rows differ in unit."""
        return np.asarray(self.by_phase.argmax(axis=2))

    @property
    def peak_time(self) -> Floats:
        """When that row is at its worst, in seconds, (phases, 2)."""
        return np.take_along_axis(self.time, self.peak_node[..., None], axis=2)[..., 0]

    def group(self, rows: slice) -> "Envelope":
        """Return the envelope of some rows, such as `System.rows(name)`. `error` is not scaled."""
        by_phase, by_bin, time = (a[..., rows] for a in (self.by_phase, self.by_bin, self.time))
        return replace(self, by_phase=by_phase, by_bin=by_bin, time=time)

    def joined(self, later: "Envelope") -> "Envelope":
        """Return the envelope over this stretch of a load and a later one."""
        return Envelope(
            np.maximum(self.by_phase, later.by_phase),
            np.maximum(self.by_bin, later.by_bin),
            np.where(later.by_phase > self.by_phase, later.time, self.time),
            max(self.error, later.error),
        )

    def scaled(self, factors: Floats) -> "Envelope":
        """Multiply each output by a positive factor."""
        if (
            factors == 1
        ).all():  # as for a die, whose bins are large enough to be worth not copying
            return self
        return replace(self, by_phase=self.by_phase * factors, by_bin=self.by_bin * factors)

    def peak(self, side: int, phase: int | None = None) -> Peak:
        """Return the worst point on one side, in one phase or in any."""
        if phase is None:
            phase = int(self.by_phase[:, side].max(axis=1).argmax())
        row = int(self.by_phase[phase, side].argmax())
        value, time = self.by_phase[phase, side, row], self.time[phase, side, row]
        return Peak(float(value), row, float(time))
