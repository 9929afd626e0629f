"""Impedance against frequency, from a rational Krylov model that grows until it stops moving.

    Z(s) = Z(0) + sum_m shape_m gain_m s / (s - p_m)

The model is kept once a round changes no entry by more than `TOLERANCE` of itself, on a grid that
resolves each pole. As an error, that change is an estimate.
"""

from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Array, Complexes, Floats, Ints
from pdn.base.errors import InputError
from pdn.base.progress import stage
from pdn.circuit.system import OutputGroup, System
from pdn.reduction.convergence import MAX_ORDER
from pdn.reduction.krylov import Krylov
from pdn.reduction.memory import require_room
from pdn.reduction.modes import Modes, check_stable, diagonalise, quality

TOLERANCE = 3e-4  # of each impedance
_WEAKEST = 1e-3  # a transfer impedance counts as at least this share of its ports' own
_PROMINENCE = 1.01  # a peak stands this far above the valleys on both sides
_PER_DECADE = 100
_SHARP = 10  # radians for each time constant, past which that grid could step over a pole's peak
_AROUND_A_POLE = np.array([-2, -0.7, 0, 0.7, 2])  # in half widths of its peak
_ZOOMS, _ZOOM_POINTS = 8, 17  # each narrows a peak's bracket eight times, to 6e-8 of it in all
_NEAR_A_POLE = 3  # half widths, within which it can be what makes a peak
_SHIFT_QUANTILES = np.linspace(0.9, 0.1, 5)  # of the change over frequency, where shifts are put
_ORDER_FOR_A_PORT = 20  # about the least that a mesh needs
_VALUES_AT_ONCE = 2**20  # frequencies times modes, to keep a temporary small


class ImpedancePeak(NamedTuple):
    """A peak of the impedance."""

    frequency: float  # Hz
    q: float  # of the pole behind it; 0.5 if nothing rings there


class ImpedanceModel(NamedTuple):
    """A model whose outputs are its ports: each sees the mean voltage where it draws current."""

    modes: Modes
    resistance: Floats  # Ohm, (ports, ports), at DC

    @classmethod
    @stage("Reducing the circuit")
    def of(cls, system: System, lowest: float, highest: float) -> "ImpedanceModel":
        """Match the circuit between two frequencies, in Hz. The system's outputs are not used."""
        ports = OutputGroup("ports", "V", system.B.shape[1])
        at_ports = System.of_unknowns(system.circuit, system.B, system.B.T, (ports,))
        require_room(at_ports, _ORDER_FOR_A_PORT * ports.rows)
        krylov = Krylov(at_ports, 1 / (2 * np.pi * highest), 1 / lowest)
        resistance, previous = at_ports.dc_gain(*krylov.dc), None
        for projection in krylov.rounds():
            modes, _ = diagonalise(projection._replace(output=krylov.outputs))
            check_stable(modes, previous.modes if previous else None, krylov.complete)
            model = cls(modes, resistance)
            if krylov.complete:
                return model
            if previous:
                frequency = model.frequency_grid(lowest, highest)
                change = mismatch(model.at(frequency), previous.at(frequency))
                if change.max() <= TOLERANCE and modes.stable:
                    return model
                cumulative = np.cumsum(np.sqrt(change) * (change > change.max() / 100))
                worst = np.searchsorted(cumulative, _SHIFT_QUANTILES * cumulative[-1])
                krylov.shifts = 2 * np.pi * frequency[worst]
            if krylov.order > MAX_ORDER:
                break
            previous = model
        raise InputError(
            f"the reduced model is over the limit of {MAX_ORDER} states; take fewer ports, or stop"
            " at a lower frequency"
        )

    def at(self, frequency: Floats) -> Complexes:
        """Return the impedance in ohms, (frequencies, ports, ports)."""
        poles, gain, shape = self.modes
        s = 2j * np.pi * frequency[:, None]
        residues = (shape.T[:, :, None] * gain[:, None]).reshape(poles.size, self.resistance.size)
        parts = np.array_split(s, 1 + s.size * poles.size // _VALUES_AT_ONCE)
        dynamic = np.vstack([part / (part - poles) @ residues for part in parts])
        return np.asarray(self.resistance + dynamic.reshape(-1, *self.resistance.shape))

    def frequency_grid(self, lowest: float, highest: float) -> Floats:
        """Return frequencies, in Hz, that step over no peak, however narrow."""
        count = 2 + int(_PER_DECADE * np.log10(highest / lowest))
        sharp = self.modes.poles[self.modes.poles.imag > -_SHARP * self.modes.poles.real]
        half_width = np.maximum(-sharp.real, 1e-9 * sharp.imag)
        near = (sharp.imag + np.outer(_AROUND_A_POLE, half_width)) / (2 * np.pi)
        inside = near[(near > lowest) & (near < highest)]
        return np.union1d(np.geomspace(lowest, highest, count), inside)

    def find_peaks(self, port: int, lowest: float, highest: float) -> list[ImpedancePeak]:
        """Return the peaks of one port's own impedance, from the lowest frequency up."""
        poles, gain, shape = self.modes
        own_resistance = np.full((1, 1), self.resistance[port, port])
        own = ImpedanceModel(Modes(poles, gain[:, [port]], shape[[port]]), own_resistance)
        frequency = self.frequency_grid(lowest, highest)
        top = prominent_peaks(abs(own.at(frequency)).ravel())
        low, high, rows = frequency[top - 1], frequency[top + 1], np.arange(top.size)
        for _ in range(_ZOOMS):
            trial = np.linspace(low, high, _ZOOM_POINTS, axis=1)
            best = abs(own.at(trial.ravel())).reshape(trial.shape)[:, 1:-1].argmax(axis=1)
            low, high = trial[rows, best], trial[rows, best + 2]

        peaks, residues = [], abs(shape[port] * gain[:, port] * poles)
        for hertz in ((low + high) / 2).tolist():
            distance = abs(2j * np.pi * hertz - poles)
            near = (poles.imag > 0) & (distance < -_NEAR_A_POLE * poles.real + 1e-6 * poles.imag)
            strongest = poles[(near * residues / distance).argmax()]
            peaks.append(ImpedancePeak(hertz, float(quality(strongest)) if near.any() else 0.5))
        return peaks


def mismatch(impedance: Complexes, other: Complexes) -> Floats:
    """Return the largest relative difference at each frequency."""
    own = np.sqrt(abs(impedance.diagonal(axis1=1, axis2=2)))
    size = np.maximum(abs(impedance), _WEAKEST * own[:, :, None] * own[:, None] + 1e-15)
    return np.asarray((abs(impedance - other) / size).max(axis=(1, 2)))


def prominent_peaks(curve: Array) -> Ints:
    """Return the places of the maxima that stand `_PROMINENCE` times above their surroundings.

    This is `scipy.signal.find_peaks` on the logarithm, without that package's import time, which
    the benchmark's topic `libraries` measures.
    """
    peaks = []
    for top in np.flatnonzero((curve[1:-1] > curve[:-2]) & (curve[1:-1] >= curve[2:])) + 1:
        sides = curve[top::-1], curve[top:]
        # On each side, the lowest point before the curve first passes this peak.
        valleys = (side[np.maximum.accumulate(side) <= curve[top]].min() for side in sides)
        if curve[top] > _PROMINENCE * max(valleys):
            peaks.append(top)
    return np.array(peaks, dtype=np.int64)
