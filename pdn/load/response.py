"""How a chip's current answers to its voltage, in SI numbers.

With `x` the local voltage over the rail voltage, `a` the workload's current at a node and `r` the
clock's rate,

    i = (a - leakage) r x^exponent + leakage x^leakage_exponent

So a chip at its rail voltage and full rate draws just what its workload says.
"""

from dataclasses import dataclass

import numpy as np

from pdn.base.arrays import Floats, Ints, Sparse

LEAST_VOLTAGE = 0.05  # of the rail voltage; below it the rail has collapsed


@dataclass(frozen=True, eq=False)
class AdaptiveClock:
    """Detectors, and the clocks that they stretch.

    A detector is on while its droop `latency` ago was over `threshold`, and for `hold` after that.
    While any of its detectors is on, a clock's rate slews to `1 - stretch`, over `edge_time`.
    """

    threshold: float  # V, from the rail voltage
    latency: float  # s
    hold: float  # s
    stretch: float
    edge_time: float  # s
    sensors: Sparse  # csr (detectors, die nodes): each row averages a few nodes
    clock: Ints  # (detectors,): the clock that each stretches
    by_cluster: bool  # clock `k` serves cluster `k`; otherwise clock 0 serves every port

    def of_ports(self, cluster: Ints) -> Ints:
        """Return the clock of each port, given its cluster; -1 for a port that none serves."""
        return cluster if self.by_cluster else np.zeros_like(cluster)


@dataclass(frozen=True, eq=False)
class ChipResponse:
    """The law of this module, on one rail."""

    voltage: float  # V, of the rail
    offset: float  # V, the set point less the rail voltage
    exponent: float = 0.0
    leakage: float = 0.0  # A at the rail voltage, of the whole load
    leakage_exponent: float = 0.0
    clock: AdaptiveClock | None = None

    @property
    def follows_voltage(self) -> bool:
        return bool(self.exponent or (self.leakage and self.leakage_exponent))

    @property
    def is_ideal(self) -> bool:
        return not (self.follows_voltage or self.clock)

    def relative(self, droop: Floats) -> Floats:
        """Return `x` for droops from the set point, in volts."""
        return np.maximum(1 + (self.offset - droop) / self.voltage, LEAST_VOLTAGE)

    def current(self, switching: Floats, leakage: Floats, droop: Floats) -> Floats:
        """Return the amperes drawn at a droop, given the two parts at the rail voltage."""
        x = self.relative(droop)
        return np.asarray(switching * x**self.exponent + leakage * x**self.leakage_exponent)

    def conductance(self, switching: Floats, leakage: Floats, droop: Floats) -> Floats:
        """Return the slope of `current` against voltage, in siemens."""
        slopes = self.exponent * switching, self.leakage_exponent * leakage
        return np.asarray(self.current(*slopes, droop) / (self.relative(droop) * self.voltage))
