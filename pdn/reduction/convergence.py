"""Grows a Krylov model until another round hardly changes it.

With `G_k` the model after round `k`, the iteration stops when

    response_bound(G_k - G_(k-1)) <= allowed

and keeps `G_k`. The left side is a bound on the difference between two models. As the error of
`G_k` against the mesh it is an estimate, which holds if the round at least halved the error.

A basis that grows from combinations of many ports is judged by `edge_sum` instead. Its error falls
only as a power of the order, so its rounds are larger, and their change counts for more.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Complexes, Floats
from pdn.base.errors import InputError
from pdn.reduction.bound import response_bound
from pdn.reduction.combinations import admit_strongest, at_worst_signs
from pdn.reduction.edge_sum import edge_sum
from pdn.reduction.excitation import Excitation
from pdn.reduction.krylov import Krylov
from pdn.reduction.memory import require_room
from pdn.reduction.modes import Modes, Projection, check_stable, diagonalise

MAX_ORDER = 4000
MAX_BASIS_VALUES = 1_200_000_000  # the order times the states of the circuit
_COMBINED_GROWTH, _COMBINED_SAFETY = 1.35, 1.25
_HALF_BAND = 1.8  # a quarter of a decade: shifts lie on a grid of half decades
_SHIFT_QUANTILES = np.linspace(0.1, 0.9, 5)  # of the error over frequency, where shifts are put
_DEFECTIVE = 1e4  # modal gains this far above the DC state mean that eigenvectors nearly coincide
_PERTURBATION = 1e-6  # of each L and C, to split such poles
_GOLDEN_ANGLE = 2.4  # radians; its multiples give each state a different perturbation


class Converged(NamedTuple):
    rate: float  # 1/s, of the step that was projected
    modes: Modes  # their outputs are those of the Krylov projection
    vectors: Complexes  # (order, modes): each mode's state in the Krylov basis
    error: float  # V, an estimate


def converge(
    krylov: Krylov, load: Excitation, allowed: float, check: Callable[[], None]
) -> Converged:
    """Grow `krylov` until a round changes no output by more than `allowed` volts.

    `check` is called after each round, and may raise to stop the work.
    """
    previous: Modes | None = None
    best, best_order = np.inf, 0
    aimed_at = at_worst_signs(load) if krylov.combined else load
    if krylov.combined:
        krylov.growth = _COMBINED_GROWTH
    for projection in krylov.rounds():
        check()
        modes, vectors = diagonalise(projection)
        exact = krylov.complete and not krylov.combined
        check_stable(modes, previous, exact)
        if exact:
            return with_distinct_poles(projection, modes, vectors, krylov.outputs, load)
        if previous is not None:
            change = modes.minus(previous)
            if krylov.combined:
                error = _COMBINED_SAFETY * edge_sum(change, krylov.outputs, load)
            else:
                error = response_bound(change, krylov.outputs, load)
            if error < best / 2:
                best, best_order = error, krylov.order
            # Rounding sets a floor. If the basis has tripled to no avail, report what was reached.
            stagnant = error < 2 * best and krylov.order > 3 * best_order + 200
            if error <= allowed or stagnant:
                return Converged(projection.rate, modes, vectors, error)
            krylov.shifts = _next_shifts(change, krylov.outputs, load)
        krylov.aim(partial(_excited_states, modes, vectors, aimed_at))
        if krylov.combined:
            admit_strongest(krylov, load)
        check_order(krylov.order, krylov.circuit.states)
        require_room(krylov.system, int(krylov.growth * krylov.order), held=krylov.order)
        previous = modes
    raise AssertionError("the last round is complete")


def check_order(order: int, states: int) -> None:
    """Refuse a model of this `order` for a circuit of so many `states`, if it is too large."""
    most = min(MAX_ORDER, MAX_BASIS_VALUES // max(states, 1))
    if min(order, states) > most:
        raise InputError(
            f"the reduced model needs more than its limit of {most:,} states on this mesh; raise"
            " the tolerance, or use fewer independent channels, slower edges or a coarser mesh"
        )


def sample_rows(outputs: Floats, count: int = 16) -> Floats:
    """Return at most `count` evenly spaced rows, for choosing shifts and estimating rounding."""
    return outputs[:: len(outputs) // count + 1]


def _excited_states(modes: Modes, vectors: Complexes, load: Excitation, shift: float) -> Floats:
    """Return, as columns, the states that the load excites within half a decade around a shift."""
    # Delays turn the ports' phases as frequency rises: take a sample for every two radians.
    for_delays = min(int(shift * load.delay.max(initial=0) / 2), load.delay.size)
    band = np.linspace(shift / _HALF_BAND, shift * _HALF_BAND, 2 + for_delays)
    # A port's own current needs no such care, so the band's ends stand for all of it.
    own = modes.gain @ load.own.T * np.sqrt(band.size / 2)
    states = [own / (s - modes.poles)[:, None] for s in 1j * band[[0, -1]]]
    if load.shared.size:
        for s in 1j * band:
            shared = modes.gain @ (load.shared * np.exp(-s * load.delay)).T
            states.append(shared / (s - modes.poles)[:, None])
    columns = (vectors @ np.hstack(states)).view(float)
    if columns.shape[1] <= len(columns):
        return np.asarray(columns)
    squares, directions = np.linalg.eigh(columns @ columns.T)  # fewer, with the same Gram matrix
    return np.asarray(directions * np.sqrt(abs(squares)))


def _next_shifts(change: Modes, outputs: Floats, load: Excitation) -> Floats:
    """Return shifts for the next round, spread over frequency as the latest `change` is."""
    lowest, highest = np.log10(np.percentile(abs(change.poles), [0, 95]))
    omega = 10 ** np.arange(highest, lowest - 0.1, -0.1)  # ten to a decade, falling
    s = 1j * omega[:, None]
    transfer = sample_rows(outputs) @ change.shape * (s / (s - change.poles))[:, None] @ change.gain
    worst = [
        abs(matrix @ load.at(1j * w)).sum(axis=1).max()
        for matrix, w in zip(transfer, omega, strict=True)
    ]
    # Weight each frequency roughly as the bound does: by the filter, and by the impulses.
    filter_order = 2.0 if load.impulse_weight else 1.0
    filtered = np.array(worst) * np.maximum(omega * load.smoothing, 1) ** -filter_order
    cumulative = np.cumsum(filtered * (1 + omega * load.impulse_weight / 3))
    return np.asarray(omega[np.searchsorted(cumulative, _SHIFT_QUANTILES * cumulative[-1])])


def with_distinct_poles(
    projection: Projection, modes: Modes, vectors: Complexes, outputs: Floats, load: Excitation
) -> Converged:
    """Split poles that coincide, as at critical damping, by moving each L and C up to 1 ppm."""
    rate, step, output, static, passive = projection
    gains = np.linalg.norm(modes.gain, axis=1)
    if not gains.size or gains.max() <= _DEFECTIVE * np.linalg.norm(static):
        return Converged(rate, modes, vectors, 0.0)

    # With J = rate (I - inv(M)), scaling the rows of J gives the step M inv(M + factor (I - M)).
    identity = np.eye(len(step))
    factor = 1 + _PERTURBATION * np.cos(_GOLDEN_ANGLE * np.arange(len(step)))
    inverse = np.linalg.inv(step + factor[:, None] * (identity - step))
    perturbed = Projection(rate, step @ inverse, output @ inverse, static, passive)
    modes, vectors = diagonalise(perturbed)

    peak_gain = np.zeros((len(outputs), static.shape[1]))  # of the change, sampled at each pole
    for s in 1j * abs(modes.poles) + 1 / load.duration:
        exact = -output @ np.linalg.solve(rate * identity + (s - rate) * step, static)
        change = outputs @ (exact - modes.shape / (s - modes.poles) @ modes.gain)
        peak_gain = np.maximum(peak_gain, abs(change * s / (1 + s * load.smoothing)))
    # The area under an impulse response is at most about twice the peak gain for each pole.
    amperes = abs(load.at(0)).sum(axis=1)
    error = 2 * modes.poles.size * (peak_gain @ amperes).max()
    return Converged(rate, modes, vectors, float(error))
