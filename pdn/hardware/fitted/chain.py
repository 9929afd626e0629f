"""A capacitor as a series R-L-C lead and a chain of parallel tanks, and its fit to an impedance.

    Z = R + sL + 1/sC + sum_k 1 / (G_k + s C_k + 1 / (r + s L_k))

Tanks without a coil give the dielectric's loss, those without a capacitor give the skin and
proximity effects, and those with both give resonances within the body.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from pdn.arrays import Complexes, Floats, Ints
from pdn.circuit.branches import GROUND, CircuitBuilder, Taps

MAX_TANKS = 14
_GOAL = 0.004  # tanks are added until the error is this small
_COIL_LOSS = 1e-3  # r over the ESR: an ideal coil would cost the solver its symmetric form
_MOST_SAMPLES = 300


@dataclass(frozen=True, eq=False)
class Chain:
    """One capacitor's equivalent circuit."""

    resistance: float  # Ohm
    inductance: float  # H
    capacitance: float  # F
    tanks: Floats = field(default_factory=lambda: np.empty((0, 3)))  # G, C and 1/L; 0 if absent
    coil_loss: float = 0.0  # Ohm, r

    def impedance(self, frequency: ArrayLike) -> Complexes:
        s = 2j * np.pi * np.asarray(frequency, dtype=float)
        conductance, capacitance, inverse = self.tanks.T
        each = s[..., None]
        tanks = conductance + each * capacitance + inverse / (self.coil_loss * inverse + each)
        lead = self.resistance + s * self.inductance + 1 / (s * self.capacitance)
        return np.asarray(lead + (1 / tanks).sum(axis=-1))

    def at_resonance(self) -> tuple[float, float]:
        """Return the ESR and the ESL of the plain R-L-C that has the same dip."""
        omega = np.geomspace(1e-2, 2, 1000) / np.sqrt(self.inductance * self.capacitance)
        impedance = self.impedance(omega / (2 * np.pi))
        dip = (impedance.imag >= 0).argmax()
        return float(impedance[dip].real), float(1 / (self.capacitance * omega[dip] ** 2))

    def derated(self, kept: float, resistance: float, inductance: float) -> "Chain":
        """Keep a share of the capacitance, at the same loss tangent, and add to the lead."""
        conductance, capacitance, inverse = self.tanks.T
        slow = conductance * np.sqrt(self.inductance * self.capacitance) < capacitance
        return replace(
            self,
            resistance=max(self.resistance + resistance, self.coil_loss),
            inductance=self.inductance + inductance,
            capacitance=self.capacitance * kept,
            tanks=self.tanks * np.where(slow & (inverse == 0), kept, 1)[:, None],
        )

    def add(
        self,
        builder: CircuitBuilder,
        part: str,
        at: Ints | Taps,
        counts: Floats,
        tiles: ArrayLike = (0,),
    ) -> None:
        """Add `counts` capacitors at each place. Places on one tile share a chain of tanks.

        Neighbouring places see almost one voltage, so sharing costs only a mesh error.
        """
        tile = np.unique(tiles, return_inverse=True)[1]
        totals, sections = np.bincount(tile, counts), len(self.tanks)
        joints = np.full((sections + 1, totals.size), GROUND)
        joints[:-1] = builder.add_nodes(joints[:-1].size).reshape(sections, totals.size)
        lead = self.resistance / counts, self.inductance / counts, self.capacitance * counts
        builder.add_branches(part, at, joints[0, tile], *lead)
        for tank, (start, end) in zip(self.tanks, pairwise(joints), strict=True):
            conductance, capacitance, inverse = tank
            builder.add_branches(part, start, end, 1 / (conductance * totals))
            if capacitance:
                builder.add_branches(part, start, end, capacitance=capacitance * totals)
            if inverse:
                builder.add_branches(
                    part, start, end, self.coil_loss / totals, 1 / (inverse * totals)
                )


def fit_chain(frequency: Floats, impedance: Complexes, weight: Floats) -> Chain:
    """Fit an impedance that is capacitive at its lowest frequency, in weighted relative error.

    Each round adds the tank that would remove most of the error, then adjusts every value.
    """
    steps = np.geomspace(frequency[0], frequency[-1], _MOST_SAMPLES)
    kept = np.unique(np.searchsorted(frequency, steps).clip(max=frequency.size - 1))
    fit = _Fit(2j * np.pi * frequency[kept], impedance[kept], weight[kept])
    rounds = [fit.adjusted(fit.first_guess(), 40)]
    while fit.error(rounds[-1]) > _GOAL and len(rounds) <= min(MAX_TANKS, kept.size // 3):
        rounds.append(fit.extended(rounds[-1]))
    # Tanks that only follow noise are left out.
    enough = max(_GOAL, 1.15 * min(map(fit.error, rounds)))
    values = next(values for values in rounds if fit.error(values) <= enough)
    resistance, inductance, elastance = values[0].tolist()
    return Chain(resistance, inductance, 1 / elastance, values[1:], fit.coil_loss)


class _Fit:
    """Least squares on rows of values: the lead's R, L and 1/C, then each tank's G, C and 1/L."""

    def __init__(self, s: Complexes, impedance: Complexes, weight: Floats) -> None:
        self.s, self.impedance, self.weight = s, impedance, weight / abs(impedance)
        self.terms = np.column_stack([np.ones_like(s), s, 1 / s])
        self.dip = int(abs(impedance).argmin())
        least = abs(impedance[self.dip])
        self.esr = float(max(impedance[self.dip].real, 1e-3 * least))
        self.coil_loss = _COIL_LOSS * self.esr
        low, high = abs(s[[0, -1]])
        corner = np.geomspace(low / 2, 2 * high, round(6 * np.log10(4 * high / low)))
        kinds = (1, 0), (0, 1), (2, 2)  # no coil, no capacitor, and a resonance with a Q of 2
        self.shapes = [np.column_stack([corner**0, a / corner, b * corner]) for a, b in kinds]

    def first_guess(self) -> Floats:
        elastance = -abs(self.s[0]) * self.impedance[0].imag
        return np.array([[self.esr, elastance / abs(self.s[self.dip]) ** 2, elastance]])

    def error(self, values: Floats) -> float:
        return float(np.hypot(*self._residual(values).reshape(2, -1)).max())

    def adjusted(self, values: Floats, steps: int) -> Floats:
        """Take Levenberg-Marquardt steps in the logarithms, so that values stay positive."""
        damping, residual = 1e-2, self._residual(values)
        for step in range(steps):
            slopes = self._slopes(values)
            curvature, gradient = slopes.T @ slopes, slopes.T @ residual
            while True:
                move = np.linalg.solve(curvature + damping * np.eye(values.size), gradient)
                trial = values * np.exp(-move.clip(-1, 1)).reshape(-1, 3)
                left = self._residual(trial)
                if (ratio := left @ left / (residual @ residual + 1e-300)) < 1:
                    break
                if (damping := 5 * damping) > 1e6:
                    return values
            values, residual, damping = trial, left, max(damping / 5, 1e-7)
            if ratio > 0.99 and step > 4:
                break
        return values

    def extended(self, values: Floats) -> Floats:
        """Try the most promising tank of each kind, and keep the best."""
        residual, known = self._residual(values), np.linalg.qr(self._slopes(values))[0]
        trials = []
        for shapes in self.shapes:
            columns = self._weighted(1 / (self.terms @ shapes.T))
            size = np.linalg.norm(columns, axis=0)
            novel = np.linalg.norm(columns - known @ (known.T @ columns), axis=0) + 0.05 * size
            gain = -(residual @ columns) / novel
            best = gain.argmax()
            ohms = max(gain[best] / size[best], self.coil_loss)
            trials.append(self.adjusted(np.vstack([values, shapes[best] / ohms]), 8))
        return self.adjusted(min(trials, key=lambda v: np.linalg.norm(self._residual(v))), 40)

    def _residual(self, values: Floats) -> Floats:
        resistance, inductance, elastance = values[0]
        chain = Chain(resistance, inductance, 1 / elastance, values[1:], self.coil_loss)
        fitted = chain.impedance(self.s.imag / (2 * np.pi))
        return self._weighted((fitted - self.impedance)[:, None])[:, 0]

    def _slopes(self, values: Floats) -> Floats:
        slopes = self.terms[:, None, :] * values  # near enough: the coils' loss is left out
        slopes[:, 1:] /= -(slopes[:, 1:].sum(axis=2, keepdims=True) ** 2)
        return self._weighted(slopes.reshape(self.s.size, -1))

    def _weighted(self, columns: Complexes) -> Floats:
        columns = self.weight[:, None] * columns
        return np.vstack([columns.real, columns.imag])
