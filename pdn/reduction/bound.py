"""A bound on a modal model's response to every load within limits: an L1 norm, by Cauchy-Schwarz.

Let `h_j` be one output's impulse response from the filter's input `q_j` (see `excitation.py`, which
also defines the amplitudes `a_j` and the impulse weight `kappa`). For every load in the family,

    |output| <= sum_j a_j (integral |h_j| dt  +  kappa sum_n max of |h_j| over spacing n)       (1)

Neither term has a closed form, but integrals of squares do. Cut time into windows `k` that double
in length, each `T_k` long and holding `n_k` spacings, and let

    A = sum_j a_j        E_k = sum_j a_j integral_k h_j^2        S_k = sum_j a_j integral_k h_j'^2

Cauchy-Schwarz, over the currents and over time within each window, turns (1) into

    |output| <= sqrt(A) (sum_k sqrt(area_k) + sum_k sqrt(peak_k))                               (2)

    area_k = T_k E_k                                                      `_area_term`
    peak_k = kappa^2 n_k ((n_k / T_k + alpha_k) E_k + S_k / alpha_k)      `_peak_term`

for any rates `alpha_k > 0`. Each `area_k` and `peak_k` is a quadratic form `x_i` in the output's
row `c`. Once more by Cauchy-Schwarz, for any weights `lambda_i > 0`,

    |output|^2 <= A (sum_i lambda_i) (sum_i x_i / lambda_i) = c' F c                            (3)

so one small matrix `F` bounds every output at once. (3) equals (2) if `lambda_i = sqrt(x_i)`, and
the weights are chosen so for the mean output. docs/methods.md has each step.
"""

from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Complexes, Floats, batches
from pdn.reduction.excitation import Excitation
from pdn.reduction.modes import Modes

_TIME_CONSTANTS = 40  # of the slowest mode, after which the response is below rounding (4e-18)
_LEAST_DAMPING = 1e-7  # of a pole's size; less cannot be told from none in sums over pairs of modes
_LEAST_WEIGHT = 1e-3  # of the largest, as a window that is empty on average may not be for one row
_ROUNDING = 1e-16
_TINY = 1e-200  # keeps an integral positive, so that it can be divided by
_FILTER_SPEEDS = np.linspace(1, 1.3, 16)  # the filters to choose from, in units of 1 / tau


class Windows(NamedTuple):
    """Window 0 lasts until every delay is over. The others count from then."""

    ends: Floats  # s, (windows,): 0, and then `unit * 2**power`
    width: Floats  # T_k, in s
    power: Floats  # (windows - 1,)
    unit: float  # s: the spacing of edges, if the load has one


class _Term(NamedTuple):
    """One sum in (2), as it enters (3): `sum x_i / lambda_i = sum_k on_E E_k + on_S S_k`."""

    total_weight: float  # the sum of its lambda_i
    on_energy: Floats  # (windows,)
    on_slope_energy: Floats | None = None


def response_bound(modes: Modes, outputs: Floats, load: Excitation) -> float:
    """Bound the response at every row of `outputs`, for any load within the limits.

    Returns
    -------
    float
        In volts; infinite for an unstable model.
    """
    if not modes.stable:
        return np.inf
    form = bounding_form(modes, outputs.T @ outputs, load)
    squares = np.concatenate(
        [np.vecdot(outputs[own] @ form, outputs[own]) for own in batches(*outputs.shape)]
    )
    return float(np.sqrt(abs(squares).max()))


def bounding_rows(modes: Modes, outputs: Floats, load: Excitation) -> Floats:
    """Return `outputs @ R`, where `R R' = F`.

    A row's length bounds that output, and the distance between two rows bounds their difference.
    """
    return outputs @ bounding_root(modes, outputs.T @ outputs, load)


def bounding_root(modes: Modes, gram: Floats, load: Excitation) -> Floats:
    """Return that `R`, for rows whose Gram matrix is `gram`."""
    squares, directions = np.linalg.eigh(bounding_form(modes, gram, load))
    return np.asarray(directions * np.sqrt(abs(squares)))


def bounding_form(modes: Modes, gram: Floats, load: Excitation) -> Floats:
    """Return `F` of inequality (3), weighted to be tight for rows whose Gram matrix is `gram`."""
    response = _filtered(modes, load)
    windows = doubling_windows(response.poles, load)
    integrals = _Integrals(response, load, windows)
    mean_output = integrals.products(gram)

    energy = integrals.by_window(mean_output)
    area = _area_term(energy, windows)
    if load.impulse_weight:
        slope_energy = integrals.by_window(mean_output * integrals.derivative)
        peak = _peak_term(energy, slope_energy, windows, load, abs(response.poles).max())
        assert peak.on_slope_energy is not None
        total_weight = area.total_weight + peak.total_weight
        pairs = integrals.weighted_sum(area.on_energy + peak.on_energy)
        pairs += integrals.derivative * integrals.weighted_sum(peak.on_slope_energy)
    else:
        total_weight = area.total_weight
        pairs = integrals.weighted_sum(area.on_energy)
    return np.asarray(load.total * total_weight * integrals.as_form(pairs))


def _area_term(energy: Floats, windows: Windows) -> _Term:
    """`area_k = T_k E_k`, because `integral |h| <= sqrt(T integral h^2)`."""
    weight = _floored(np.sqrt(energy * windows.width))
    return _Term(weight.sum(), windows.width / weight)


def _peak_term(
    energy: Floats, slope_energy: Floats, windows: Windows, load: Excitation, fastest: float
) -> _Term:
    """`peak_k = kappa^2 n_k ((n_k / T_k + alpha_k) E_k + S_k / alpha_k)`.

    Over a stretch `d` long, `max h^2 <= integral ((1 / d + alpha) h^2 + h'^2 / alpha)`.
    """
    # The windows that lie within the first spacing count as one.
    merged = np.append(0, 1 + windows.power.clip(0)).astype(int)
    energy, slope_energy, width = (
        np.bincount(merged, values).astype(float)
        for values in (energy, slope_energy, windows.width)
    )

    spacings = np.ceil(width / windows.unit - 1e-9)  # n_k
    per_second = np.divide(spacings, width, out=np.ones_like(width), where=width > 0)
    alpha = np.sqrt(slope_energy / energy).clip(1 / windows.unit, fastest)  # the minimiser
    peak_squares = spacings * ((per_second + alpha) * energy + slope_energy / alpha)
    weight = _floored(load.impulse_weight * np.sqrt(peak_squares))
    common = load.impulse_weight**2 * spacings / weight
    return _Term(weight.sum(), (common * (per_second + alpha))[merged], (common / alpha)[merged])


def _floored(weight: Floats) -> Floats:
    return np.asarray(weight + _LEAST_WEIGHT * weight.max())


def doubling_windows(poles: Complexes, load: Excitation) -> Windows:
    """Cover time from well within the fastest pole until the slowest, or the load, is over."""
    unit = load.spacing or load.smoothing
    first = min(0.01 * load.smoothing, 0.1 / abs(poles).max())
    last = min(load.duration, _TIME_CONSTANTS / -poles.real.max())
    power = np.arange(np.floor(np.log2(first / unit)), max(np.log2(last / unit), 0) + 1)
    ends = np.append(0, unit * 2**power)
    delays = np.ptp(load.delay) if load.delay.size else 0.0
    return Windows(ends, np.append(delays, np.diff(ends)), power, unit)


class _Integrals:
    """Integrals of `h^2` over the windows, in closed form.

    With `h = sum_m r_m exp(p_m t)`, the integral from `t` on is a sum over pairs of modes:

        sum_mn r_m conj(r_n) exp((p_m + conj p_n) t) * -1 / (p_m + conj p_n)

    A matrix over pairs has a row for each mode `m` of the upper half plane only, counted twice if
    it has a conjugate. The real part of its sum is then the whole.
    """

    def __init__(self, response: Modes, load: Excitation, windows: Windows) -> None:
        poles = response.poles
        self._shape = np.ascontiguousarray(response.shape)
        self._upper = upper = np.flatnonzero(poles.imag >= 0)
        self._count = np.where(poles[upper].imag > 0, 2.0, 1.0)
        self._decay = np.exp(np.outer(windows.ends, poles))
        self._delayed = bool(windows.width[0])
        self.derivative = poles[upper, None] * poles.conj()  # turns h^2 into h'^2

        cauchy = -self._count[:, None] / (poles[upper, None] + poles.conj())
        starts, ends, final = load.impulse_states(poles, response.gain)
        started_less_ended = np.hstack([starts, -ends])[upper] @ np.hstack([starts, ends]).conj().T
        # Controllability Gramians: over window 0, and over all the time after it.
        self._during_delays = cauchy * started_less_ended
        self._after_delays = cauchy * (final[upper] @ final.conj().T)

    def products(self, gram: Floats) -> Complexes:
        """Return `shape_m conj(shape_n)`, summed over the rows whose Gram matrix is `gram`."""
        # A real matrix times a complex one takes half the work through a view as real pairs.
        weighted = (gram @ self._shape.conj().view(float)).view(complex)
        return np.asarray(self._shape[:, self._upper].T @ weighted)

    def by_window(self, products: Complexes) -> Floats:
        """Return each window's integral, with an allowance for what rounding may have cancelled."""
        upper, decay = self._upper, self._decay
        pairs = products * self._after_delays
        tail = (decay[:, upper] @ pairs * decay.conj()).sum(axis=1).real
        each_mode = np.sqrt(self._count * abs(pairs[np.arange(upper.size), upper]))
        rounding = _ROUNDING * (abs(decay[:-1, upper]) @ each_mode) ** 2
        first = abs((products * self._during_delays).sum().real) + rounding[0] * self._delayed
        later = np.maximum(-np.diff(tail), 0) + rounding
        return np.asarray(np.append(first, later) + _TINY)

    def weighted_sum(self, weight: Floats) -> Complexes:
        """Return the sum over windows of `weight` times the window's Gramian."""
        # A window is the tail from its start less the tail from its end, so the sum telescopes.
        jumps = np.diff(weight[1:], prepend=0, append=0)
        tails = self._decay[:, self._upper].T * jumps @ self._decay.conj()
        return np.asarray(weight[0] * self._during_delays + tails * self._after_delays)

    def as_form(self, pairs: Complexes) -> Floats:
        """Return `Re(shape @ pairs @ shape^H)`, the quadratic form over the outputs."""
        left = self._shape[:, self._upper] @ pairs
        return np.asarray(left.view(float) @ self._shape.view(float).T)


def filter_poles(poles: Complexes, load: Excitation) -> Complexes:
    """Return the poles of the load's filter, kept clear of a model's `poles`.

    Partial fractions need distinct poles. A smaller tau only shrinks the filter's input, so any
    quicker filter serves too.
    """
    roots = np.array([-1 + 1j, -1 - 1j] if load.impulse_weight else [-1 + 0j])
    choices = np.outer(_FILTER_SPEEDS / load.smoothing, roots)
    distance = abs(1 - poles[:, None] / choices[:, 0]).min(axis=0, initial=1)
    return np.asarray(choices[distance.argmax()])


def _filtered(modes: Modes, load: Excitation) -> Modes:
    """Return `h(t) = shape @ exp(poles t) @ gain`, by partial fractions of

    `sum_m shape_m gain_m s / (s - p_m)` times the filter, `prod_f 1 / (1 - s / f)`.
    """
    _, gain, shape = modes
    ports = gain.shape[1]
    poles = np.minimum(modes.poles.real, -_LEAST_DAMPING * abs(modes.poles)) + 1j * modes.poles.imag
    f = filter_poles(poles, load)
    residues = -f / (1 - f / f[::-1]) if load.impulse_weight else -f

    parts = [Modes(poles, gain, shape * poles / (1 - poles[:, None] / f).prod(axis=1))]
    for pole, residue in zip(f, residues, strict=True):
        at_pole = shape * (residue * pole / (pole - poles)) @ gain
        parts.append(Modes(np.full(ports, pole), np.eye(ports, dtype=complex), at_pole))
    return Modes(
        np.concatenate([part.poles for part in parts]),
        np.vstack([part.gain for part in parts]),
        np.hstack([part.shape for part in parts]),
    )
