"""Small models in modal form, and a bound on their response to any load within limits."""

from typing import NamedTuple

import numpy as np

from pdn.arrays import Complexes, Floats

INSTANT = 1e-10  # a mode that keeps less of itself over the projection step has no dynamics


class Projection(NamedTuple):
    """A circuit seen through a small basis, by what one backward Euler step does to it."""

    rate: float  # 1/s, the inverse of the step
    step: Floats  # (order, order), the state after the step
    output: Floats  # (outputs, order), the outputs after the step
    static: Floats  # (order, ports), the DC state for one ampere at each port


class Modes(NamedTuple):
    """`state' = poles * state + gain @ du/dt`, and `shape @ state` adds to the static output.

    Each complex pole is followed by its conjugate.
    """

    poles: Complexes  # 1/s, (modes,)
    gain: Complexes  # (modes, ports)
    shape: Complexes  # (outputs, modes)

    def minus(self, other: "Modes") -> "Modes":
        """Return the difference from a model whose outputs are the first of these."""
        padded = np.pad(other.shape, ((0, len(self.shape) - len(other.shape)), (0, 0)))
        poles, gain = np.append(self.poles, other.poles), np.vstack([self.gain, other.gain])
        return Modes(poles, gain, np.hstack([self.shape, -padded]))

    @property
    def stable(self) -> bool:
        return bool((self.poles.real < 0).all())


class Excitation(NamedTuple):
    """All that the error bound needs to know of a load.

    A current with half-range `r` and slew `S` is a first-order low-pass, of any time constant
    `smoothing`, applied to something that stays within `r + smoothing * S`.
    """

    amplitude: Floats  # A, (ports,): r + smoothing * S
    smoothing: float  # s
    duration: float  # s
    largest: Floats  # A, (ports,): the largest current, either way

    @classmethod
    def of(cls, low: Floats, high: Floats, slew: Floats, duration: float) -> "Excitation":
        half = (high - low) / 2
        smoothing = min(half.sum() / slew.sum(), duration) if slew.any() else duration
        return cls(half + smoothing * slew, smoothing, duration, np.maximum(high, -low))


def diagonalise(projection: Projection) -> tuple[Modes, Complexes]:
    """Return the modes, and each one's state in the projection's basis, by column."""
    kept, vectors = np.linalg.eig(projection.step)
    kept, vectors = kept.astype(complex), vectors.astype(complex)
    # A load that drives an inductor sees L di/dt at once. That comes out as a very fast mode.
    kept = np.where(abs(kept) < INSTANT, INSTANT * (1 + 1e-3j * np.sign(kept.imag)), kept)
    poles = projection.rate * (1 - 1 / kept)
    rounding = 1e-13 * abs(projection.rate - poles) ** 2 / projection.rate
    lossless = (poles.real > -1e-16 * abs(poles)) & (poles.real < rounding)
    poles.real[lossless] = -1e-16 * (abs(poles[lossless]) + projection.rate)
    gain = -np.linalg.solve(vectors, projection.static)
    return Modes(poles, gain, projection.output @ vectors / kept), vectors


def response_form(modes: Modes, gram: Floats, load: Excitation) -> Floats:
    """Return `F` such that no load within the limits moves the output `c` past `sqrt(c' F c)`.

    That worst case is the load's amplitude times the area under the absolute impulse response,
    summed over ports. Cauchy-Schwarz over time windows that double in length turns each area into
    an integral of a square, which has a closed form however long a mode rings. The windows are
    weighted to be tight for outputs whose Gram matrix is `gram`.
    """
    live = load.amplitude > 0
    gain, ports, tau = modes.gain[:, live] * load.amplitude[live], live.sum(), load.smoothing
    # Less damping than this cannot be told from none in the sums below.
    poles = np.minimum(modes.poles.real, -1e-7 * abs(modes.poles)) + 1j * modes.poles.imag
    while (abs(1 + poles * tau) < 1e-2).any():
        tau *= 0.97  # a smaller constant still bounds the load, and avoids a double pole
    passed = gain / (1 + poles * tau)[:, None]
    shape = np.hstack([modes.shape * poles, modes.shape @ passed / tau])
    gain = np.vstack([passed, np.eye(ports)])
    poles = np.append(poles, np.full(ports, -1 / tau))
    coupling = -(gain @ gain.conj().T) / (poles[:, None] + poles.conj())

    first = min(0.01 * tau, 0.1 / abs(poles).max())
    time = np.geomspace(first, load.duration, int(np.log2(load.duration / first)) + 2)
    time = np.append(0, time)
    decay = np.exp(np.outer(time, poles))
    seen = coupling * (shape.T @ gram @ shape.conj())
    still_to_come = ((decay @ seen) * decay.conj()).sum(axis=1).real
    noise = 1e-15 * ((abs(decay) @ abs(seen)) * abs(decay)).sum(axis=1)[:-1] + 1e-200
    energy = np.maximum(-np.diff(still_to_come), 0) + noise
    area = np.sqrt(energy * np.diff(time))
    area += 1e-4 * area.max()
    weight = np.diff(np.diff(time) / area, prepend=0, append=0)
    form = shape @ (coupling * ((decay.T * weight) @ decay.conj())) @ shape.conj().T
    return np.asarray(ports * area.sum() * form.real)


def worst_response(modes: Modes, outputs: Floats, load: Excitation) -> float:
    """Bound the response, in volts, at every row of `outputs` for any load within the limits."""
    if not modes.stable:
        return np.inf
    form = response_form(modes, outputs.T @ outputs, load)
    return float(np.sqrt(abs(np.einsum("ij,ij->i", outputs @ form, outputs)).max()))
