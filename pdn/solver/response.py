"""Impedance against frequency, from a model that grows until the curve stops moving."""

from typing import NamedTuple

import numpy as np

from pdn.arrays import Array, Complexes, Floats, Ints
from pdn.errors import InputError
from pdn.solver.krylov import Krylov
from pdn.solver.modes import Modes, diagonalise
from pdn.solver.reduce import MAX_ORDER, Model, check_growth
from pdn.solver.system import System

TOLERANCE = 3e-4  # of each impedance
_WEAKEST = 1e-3  # a transfer impedance counts as at least this share of its ports' own
_PROMINENCE = 1.01  # a peak stands this far above the valleys on both sides
_PER_DECADE = 100


class Crest(NamedTuple):
    frequency: float  # Hz
    q: float  # of the pole behind it; 0.5 if nothing rings there


class Response(NamedTuple):
    """A model whose outputs are its ports: each sees the mean voltage where it draws current."""

    modes: Modes
    resistance: Floats  # Ohm, (ports, ports), at DC

    @classmethod
    def of(cls, system: System, lowest: float, highest: float) -> "Response":
        """Match the circuit between two frequencies. Every port must lie on the probes."""
        krylov = Krylov(system, 1 / (2 * np.pi * highest), 1 / lowest)
        mean, previous = system.inputs[system.probes].T, None
        resistance = mean @ krylov.dc.voltage[system.probes]
        for projection in krylov.rounds():
            modes, _ = diagonalise(projection._replace(output=mean @ krylov.outputs))
            check_growth(modes, previous and previous.modes, krylov.complete)
            response = cls(modes, resistance)
            if krylov.complete:
                return response
            if previous:
                frequency = response.telling(lowest, highest)
                change = mismatch(response.at(frequency), previous.at(frequency))
                if change.max() <= TOLERANCE and modes.stable:
                    return response
                share = np.cumsum(np.sqrt(change) * (change > change.max() / 100))
                worst = np.searchsorted(share, np.linspace(0.9, 0.1, 5) * share[-1])
                krylov.rates = 2 * np.pi * frequency[worst]
            if krylov.order > MAX_ORDER:
                break
            previous = response
        raise InputError(
            f"the reduced model is over the limit of {MAX_ORDER} states; take fewer ports, or stop"
            " at a lower frequency"
        )

    def at(self, frequency: Floats) -> Complexes:
        """Return the impedance in ohms, (frequencies, ports, ports)."""
        (poles, gain, shape), s = self.modes, 2j * np.pi * frequency[:, None]
        residues = (shape.T[:, :, None] * gain[:, None]).reshape(poles.size, self.resistance.size)
        parts = np.array_split(s, 1 + s.size * poles.size // 2**20)
        moving = np.vstack([part / (part - poles) @ residues for part in parts])
        return np.asarray(self.resistance + moving.reshape(-1, *self.resistance.shape))

    def telling(self, lowest: float, highest: float) -> Floats:
        """Return frequencies that step over no peak, however narrow."""
        count = 2 + int(_PER_DECADE * np.log10(highest / lowest))
        poles = self.modes.poles[self.modes.poles.imag > -10 * self.modes.poles.real]
        width = np.maximum(-poles.real, 1e-9 * poles.imag)
        near = (poles.imag + np.outer([-2, -0.7, 0, 0.7, 2], width)) / (2 * np.pi)
        inside = near[(near > lowest) & (near < highest)]
        return np.union1d(np.geomspace(lowest, highest, count), inside)

    def crests(self, port: int, lowest: float, highest: float) -> list[Crest]:
        """Return the peaks of one port's own impedance, from the lowest frequency up."""
        poles, gain, shape = self.modes
        own = Response(
            Modes(poles, gain[:, [port]], shape[[port]]),
            self.resistance[port, None, [port]].reshape(1, 1),
        )
        frequency = self.telling(lowest, highest)
        top = _prominent(abs(own.at(frequency)).ravel())
        low, high, rows = frequency[top - 1], frequency[top + 1], np.arange(top.size)
        for _ in range(8):
            trial = np.linspace(low, high, 17, axis=1)
            best = abs(own.at(trial.ravel())).reshape(trial.shape)[:, 1:-1].argmax(axis=1)
            low, high = trial[rows, best], trial[rows, best + 2]
        crests = []
        for hertz in ((low + high) / 2).tolist():
            off = abs(2j * np.pi * hertz - poles)
            near = (poles.imag > 0) & (off < -3 * poles.real + 1e-6 * poles.imag)
            pole = poles[(near * abs(shape[port] * gain[:, port] * poles) / off).argmax()]
            crests.append(Crest(hertz, float(quality(pole)) if near.any() else 0.5))
        return crests


def paired(model: Model) -> Modes:
    """Return a model's modes with their conjugates spelled out. The outputs are its patterns."""
    halves = model.poles, model.gain / 2, model.shape.T
    poles, gain, shape = (np.concatenate([half, half.conj()]) for half in halves)
    return Modes(poles, gain, shape.T)


def quality(poles: Array) -> Floats:
    return np.asarray(abs(poles) / (-2 * poles.real))


def mismatch(impedance: Complexes, other: Complexes) -> Floats:
    """Return the largest relative difference at each frequency."""
    own = np.sqrt(abs(impedance.diagonal(axis1=1, axis2=2)))
    size = np.maximum(abs(impedance), _WEAKEST * own[:, :, None] * own[:, None] + 1e-15)
    return np.asarray((abs(impedance - other) / size).max(axis=(1, 2)))


def _prominent(curve: Array) -> Ints:
    tops = []
    for top in np.flatnonzero((curve[1:-1] > curve[:-2]) & (curve[1:-1] >= curve[2:])) + 1:
        sides = curve[top::-1], curve[top:]
        valleys = (side[np.maximum.accumulate(side) <= curve[top]].min() for side in sides)
        if curve[top] > _PROMINENCE * max(valleys):
            tops.append(top)
    return np.array(tops, dtype=np.int64)
