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

    A current `u` is a low-pass filter's response to `u + tau u' + tau^2 u'' / 2`, for any `tau`.
    Its range and slew bound the first two terms. The last is an impulse at each corner, and is
    small if corners are few; if they are not, a first-order filter does without it.
    """

    amplitude: Floats  # A, (ports,): half the range, plus `smoothing` times the slew
    smoothing: float  # s, tau
    duration: float  # s
    largest: Floats  # A, (ports,): the largest current, either way
    corners: float = 0.0  # s: the impulses within one `spacing`, over `amplitude`; 0 if not used
    spacing: float = 0.0  # s

    @classmethod
    def of(
        cls, low: Floats, high: Floats, slew: Floats, duration: float, spacing: float = 0.0
    ) -> "Excitation":
        """Cover every load within port limits (A, A/s) whose edges are `spacing` or more apart."""
        half, largest = (high - low) / 2, np.maximum(high, -low)
        tau = min(half.sum() / slew.sum(), duration) if slew.any() else duration
        if spacing < tau / 4 or not slew.any():
            return cls(half + tau * slew, tau, duration, largest)
        amplitude = half + tau * slew
        corners = (tau**2 * slew[slew > 0] / amplitude[slew > 0]).max()
        return cls(amplitude, tau, duration, largest, corners, min(spacing, duration))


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

    With `h` the filtered impulse response, that worst case is the amplitude times the area under
    `|h|`, plus the corners' impulses times the peak of `|h|` in each spacing, summed over ports.
    Cauchy-Schwarz over time windows that double in length turns areas and peaks into integrals of
    `h^2` and `h'^2`, which have closed forms however long a mode rings. The windows are weighted to
    be tight for outputs whose Gram matrix is `gram`.
    """
    poles, gain, shape = _filtered(modes, load)
    coupling = -(gain @ gain.conj().T) / (poles[:, None] + poles.conj())
    unit, first = load.spacing or load.smoothing, min(0.01 * load.smoothing, 0.1 / abs(poles).max())
    last = min(load.duration, 40 / -poles.real.max())
    powers = np.arange(np.floor(np.log2(first / unit)), max(np.log2(last / unit), 0) + 1)
    time = np.append(0, unit * 2**powers)
    decay, width = np.exp(np.outer(time, poles)), np.diff(time)
    seen = coupling * (shape.T @ gram @ shape.conj())

    square = _integrals(seen, decay)
    areas = _floored(np.sqrt(square * width))
    weight, total = _telescoped(decay, width / areas), areas.sum()
    if load.corners:
        # In a stretch d long, h^2 <= the integral of (1/d + a) h^2 + h'^2 / a, for any rate a.
        window = np.maximum(powers, 0).astype(
            int
        )  # every window short of one spacing counts as one
        square, slope = (np.bincount(window, v) for v in (square, _integrals(seen, decay * poles)))
        rate = np.sqrt(slope / square).clip(1 / unit, abs(poles).max())
        count = load.corners**2 * np.bincount(window, width) / unit
        peaks = _floored(np.sqrt(count * ((1 / unit + rate) * square + slope / rate)))
        weight += _telescoped(decay, (count / peaks * (1 / unit + rate))[window])
        weight += _telescoped(decay * poles, (count / peaks / rate)[window])
        total += peaks.sum()
    form = shape @ (coupling * weight) @ shape.conj().T
    return np.asarray(load.amplitude.sum() * total * form.real)


def _filtered(modes: Modes, load: Excitation) -> Modes:
    """Return the impulse response from the filter's input, with ports weighted by amplitude."""
    live = load.amplitude > 0
    gain, shape = modes.gain[:, live] * np.sqrt(load.amplitude[live]), modes.shape
    # Less damping than this cannot be told from none in sums over pairs of modes.
    poles = np.minimum(modes.poles.real, -1e-7 * abs(modes.poles)) + 1j * modes.poles.imag
    # A quicker filter still bounds the load, so take the one whose poles are clear of the model's.
    roots = np.array([-1 + 1j, -1 - 1j] if load.corners else [-1 + 0j])
    choices = np.outer(np.linspace(1, 1.3, 16) / load.smoothing, roots)
    own = choices[abs(1 - poles[:, None] / choices[:, 0]).min(axis=0, initial=1).argmax()]
    residues = -own / (1 - own / own[::-1]) if load.corners else -own
    parts = [Modes(poles, gain, shape * poles / (1 - poles[:, None] / own).prod(axis=1))]
    for pole, residue in zip(own, residues, strict=True):
        at_pole = shape * (residue * pole / (pole - poles)) @ gain
        parts.append(Modes(np.full(live.sum(), pole), np.eye(live.sum(), dtype=complex), at_pole))
    poles, gains, shapes = zip(*parts, strict=True)
    return Modes(np.concatenate(poles), np.vstack(gains), np.hstack(shapes))


def _integrals(seen: Complexes, decay: Complexes) -> Floats:
    """Integrate the square of a response over each window, allowing for rounding."""
    still_to_come = ((decay @ seen) * decay.conj()).sum(axis=1).real
    noise = 1e-16 * (abs(decay[:-1]) @ np.sqrt(abs(seen.diagonal()))) ** 2
    return np.asarray(np.maximum(-np.diff(still_to_come), 0) + noise + 1e-200)


def _telescoped(decay: Complexes, weight: Floats) -> Complexes:
    return np.asarray((decay.T * np.diff(weight, prepend=0, append=0)) @ decay.conj())


def _floored(shares: Floats) -> Floats:
    return np.asarray(shares + 1e-3 * shares.max())


def worst_response(modes: Modes, outputs: Floats, load: Excitation) -> float:
    """Bound the response, in volts, at every row of `outputs` for any load within the limits."""
    if not modes.stable:
        return np.inf
    form = response_form(modes, outputs.T @ outputs, load)
    return float(np.sqrt(abs(np.einsum("ij,ij->i", outputs @ form, outputs)).max()))
