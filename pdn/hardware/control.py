"""A buck as built: where its signals are in the circuit, how it switches, and its limits."""

from dataclasses import dataclass

import numpy as np

from pdn.base.arrays import Complexes, Floats
from pdn.base.errors import UnstableError
from pdn.base.units import format_quantity

# Each phase acts once a period, so an average over it holds to half the switching frequency. A lone
# phase has no others to cancel its sidebands, and stops sooner.
_CROSSOVER_SHARE, _LONE_CROSSOVER_SHARE = 1 / 2, 1 / 3
_CROSSOVER_SLACK = 1.05  # a loop designed for the limit crosses a little off it on another mesh


def delay_response(delay: float, frequency: float | Floats) -> Complexes:
    """Return the second-order Pade approximant of a `delay` (s) at a `frequency` (Hz).

    Its gain is one, and its phase is within 0.1 degrees of the delay's up to a lag of one radian.
    """
    x = 2j * np.pi * frequency * delay
    return np.asarray((12 - 6 * x + x**2) / (12 + 6 * x + x**2))


@dataclass(frozen=True)
class Switching:
    """What the averaged circuit leaves out of the power stage."""

    phases: int
    frequency: float  # Hz, of one phase
    frequency_range: tuple[float, float]  # Hz, where it may really be
    delay: float  # s, the modulator's
    coupling: float  # the inductance in a transient over that in the steady state

    @property
    def fastest_crossover(self) -> float:
        """The highest frequency, in Hz, at which the voltage loop may still have a gain of one."""
        return _CROSSOVER_SLACK * self._averaged_up_to

    def check_crossover(self, crossover: float) -> None:
        """Raise `UnstableError` if a loop that has gain up to `crossover` (Hz) cannot be built."""
        if crossover > self.fastest_crossover:
            found, most, switching = (
                format_quantity(hertz, "Hz")
                for hertz in (crossover, self._averaged_up_to, self.frequency)
            )
            raise UnstableError(
                f"the regulator's loop crosses over at {found}, and a buck that switches at"
                f" {switching} can hold {most} at most; lower regulator.bandwidth or the"
                " compensator's gain, or state a higher regulator.switching_frequency"
            )

    @property
    def _averaged_up_to(self) -> float:
        return self.frequency * (_CROSSOVER_SHARE if self.phases > 1 else _LONE_CROSSOVER_SHARE)


@dataclass(frozen=True, eq=False)
class Control:
    """A regulator's loop. Its signals are unknowns of the circuit, one volt to their unit.

    The circuit is linear. A limit acts through one more input, the correction: volts added to the
    switch node so that the duty and the current stay within their limits.
    """

    correction: dict[int, float]  # A injected at these unknowns for each volt of correction
    command: int  # V, the compensator's output
    demand: int  # V, the switch node above the set point: delayed, but before the correction
    current: int  # A, out of all phases
    heading: int  # V, where the demand is taking the current, scaled to move one for one with it
    set_point: float  # V
    input_voltage: float  # V
    max_duty: float
    heading_limit: float  # V, either way: the current limit on that scale, or infinite
    current_limit: float  # A, of all phases, either way; or infinite if none is stated
    switching: Switching

    def correction_port(self, unknowns: int) -> Floats:
        """Return the amperes injected at each of a circuit's unknowns for a volt of correction."""
        port = np.zeros(unknowns)
        port[list(self.correction)] = list(self.correction.values())
        return port

    @property
    def demand_range(self) -> tuple[float, float]:
        """The demand at no duty and at the most."""
        return -self.set_point, self.max_duty * self.input_voltage - self.set_point
