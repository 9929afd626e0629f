"""Balanced truncation: shrinks a converged model to the few modes that a load can show."""

import numpy as np

from pdn.arrays import Array, Floats
from pdn.solver.modes import Excitation, Modes, Projection, diagonalise, worst_response


def truncated(
    modes: Modes, outputs: Floats, load: Excitation, rate: float, allowed: float
) -> tuple[Modes, float]:
    """Return the smallest model found within `allowed` volts of `modes`, and its error bound.

    The Gramians are weighted by the load's spectrum, and have closed forms in modal coordinates.
    """
    poles, gram = modes.poles, outputs.T @ outputs / len(outputs)
    begun, ended, left = load.kicks(
        poles, modes.gain * (poles / (1 - poles * load.smoothing))[:, None]
    )
    cauchy = -1 / (poles[:, None] + poles.conj())
    excited = cauchy * (np.hstack([begun, -ended, left]) @ np.hstack([begun, ended, left]).conj().T)
    excited *= load.amplitude.max() + load.shared.max(initial=0)
    observed = cauchy.conj() * (modes.shape.conj().T @ gram @ modes.shape)
    # Balancing each mode on its own first keeps the factors well scaled.
    scale = ((abs(excited.diagonal()) + 1e-200) / (abs(observed.diagonal()) + 1e-200)) ** 0.25
    pairs = np.flatnonzero(poles.imag > 0)
    right = _real_factor(excited / np.outer(scale, scale), pairs)
    left = _real_factor(observed * np.outer(scale, scale), pairs)
    u, hankel, vt = np.linalg.svd((left.conj().T @ right).real)
    into = (left @ u / np.sqrt(hankel)).conj().T / scale
    out_of = scale[:, None] * (right @ vt.T / np.sqrt(hankel))
    kept = rate / (rate - poles)
    step = ((into * kept) @ out_of).real
    output, static = ((modes.shape * kept) @ out_of).real, -(into @ modes.gain).real

    order = max(int((hankel > allowed / 100).sum()), 1)
    while order < 0.8 * poles.size:
        small, _ = diagonalise(
            Projection(rate, step[:order, :order], output[:, :order], static[:order])
        )
        if (error := worst_response(modes.minus(small), outputs, load)) <= allowed:
            return small, error
        # The error falls about as the first value that is left out.
        aimed = int((hankel > hankel[order] * max(0.5 * allowed / error, 0.03)).sum())
        order = max(aimed if np.isfinite(error) else 0, order + 2 + order // 8)
    return modes, 0.0


def _real_factor(gramian: Array, pairs: Array) -> Array:
    """Return `F`, with `F F^H = gramian`, whose columns each describe a real state."""
    real = _paired(_paired(gramian, pairs).conj().T, pairs).real
    factor = np.linalg.cholesky(real + 1e-13 * real.trace() * np.eye(len(real))).astype(complex)
    cosine, sine = factor[pairs], factor[pairs + 1]
    factor[pairs], factor[pairs + 1] = (cosine + 1j * sine) / 2**0.5, (cosine - 1j * sine) / 2**0.5
    return factor


def _paired(matrix: Array, pairs: Array) -> Array:
    """Turn the rows of each conjugate pair into their real and imaginary parts, unitarily."""
    matrix, first, second = matrix.copy(), matrix[pairs], matrix[pairs + 1]
    matrix[pairs], matrix[pairs + 1] = (first + second) / 2**0.5, (first - second) / (2**0.5 * 1j)
    return matrix
