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
    passive: bool = False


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

    Each port draws a current of its own, and may add one that it shares with others.
    """

    amplitude: Floats  # A, (ports,): half the range, plus `smoothing` times the slew
    smoothing: float  # s, tau
    duration: float  # s
    largest: Floats  # A, (ports,): the largest current, either way
    corners: float = 0.0  # s: the impulses within one `spacing`, over `amplitude`; 0 if not used
    spacing: float = 0.0  # s
    shared: Floats = np.empty((0, 0))  # A, (currents, ports): amplitude at the ports that draw each
    delay: Floats = np.zeros(0)  # s, (ports,): how late each port draws them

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

    @property
    def total(self) -> float:
        """The sum of every current's amplitude, in amperes."""
        return float(self.amplitude.sum() + self.shared.max(axis=1, initial=0).sum())

    def at(self, s: complex) -> Complexes:
        """Return what the ports draw, (ports, currents), at one frequency of each current."""
        own = np.diag(self.amplitude + 0j)[:, self.amplitude > 0]
        return np.column_stack([own, *(self.shared * np.exp(-s * self.delay))])

    def kicks(self, poles: Complexes, gain: Complexes) -> tuple[Complexes, Complexes, Complexes]:
        """Give each current an impulse, of the root of its amplitude. Return the states as columns:
        as each wait between delays begins, as it ends, and when the last is over.
        """
        state = np.zeros((poles.size, len(self.shared)), dtype=complex)
        begun, ended = [state[:, :0]], [state[:, :0]]
        delays = np.unique(self.delay)
        for delay, wait in zip(delays, np.diff(delays, append=delays[-1:]), strict=True):
            ports = self.delay == delay
            state = state + gain[:, ports] @ np.sqrt(self.shared.T[ports])
            if wait:
                begun.append(state)
                ended.append(state := state * np.exp(poles * wait)[:, None])
        own = (gain * np.sqrt(self.amplitude))[:, self.amplitude > 0]
        return np.hstack(begun), np.hstack(ended), np.hstack([own, state])


def diagonalise(projection: Projection) -> tuple[Modes, Complexes]:
    """Return the modes, and each one's state in the projection's basis, by column."""
    kept, vectors = np.linalg.eig(projection.step)
    kept, vectors = kept.astype(complex), vectors.astype(complex)
    # A load that drives an inductor sees L di/dt at once. That comes out as a very fast mode.
    kept = np.where(abs(kept) < INSTANT, INSTANT * (1 + 1e-3j * np.sign(kept.imag)), kept)
    poles = projection.rate * (1 - 1 / kept)
    # Only rounding can make such a mode grow, or any mode of a passive circuit.
    mirrored = (poles.real > 0) & (projection.passive | (abs(kept) < 1e3 * INSTANT))
    poles.real[mirrored] *= -1
    kept[mirrored] = projection.rate / (projection.rate - poles[mirrored])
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
    # Sums run over pairs of modes. The first of each pair stands for its conjugate too.
    upper = np.flatnonzero(poles.imag >= 0)
    twice = np.where(poles[upper].imag > 0, 2.0, 1.0)
    cauchy = -twice[:, None] / (poles[upper, None] + poles.conj())
    begun, ended, left = load.kicks(poles, gain)
    waiting = cauchy * (np.hstack([begun, -ended])[upper] @ np.hstack([begun, ended]).conj().T)
    coupling, turning = cauchy * (left[upper] @ left.conj().T), poles[upper, None] * poles.conj()
    shape = np.ascontiguousarray(shape)
    seen = shape[:, upper].T @ (gram @ shape.conj().view(float)).view(complex)

    # The first window lasts until every delay is over. The others count from then.
    unit, first = load.spacing or load.smoothing, min(0.01 * load.smoothing, 0.1 / abs(poles).max())
    last = min(load.duration, 40 / -poles.real.max())
    powers = np.arange(np.floor(np.log2(first / unit)), max(np.log2(last / unit), 0) + 1)
    time, lag = np.append(0, unit * 2**powers), np.ptp(load.delay) if load.delay.size else 0.0
    decay, width = np.exp(np.outer(time, poles)), np.append(lag, np.diff(time))

    def integrals(pairs: Complexes) -> Floats:
        later = pairs * coupling
        still_to_come = (decay[:, upper] @ later * decay.conj()).sum(axis=1).real
        sizes = np.sqrt(twice * abs(later[np.arange(upper.size), upper]))
        rounding = 1e-16 * (abs(decay[:-1, upper]) @ sizes) ** 2
        early = abs((pairs * waiting).sum().real) + rounding[0] * bool(lag)
        return np.append(early + 1e-200, np.maximum(-np.diff(still_to_come), 0) + rounding + 1e-200)

    def weighted(weight: Floats) -> Complexes:
        telescoped = decay[:, upper].T * np.diff(weight[1:], prepend=0, append=0) @ decay.conj()
        return np.asarray(weight[0] * waiting + telescoped * coupling)

    square = integrals(seen)
    areas = _floored(np.sqrt(square * width))
    if load.corners:
        # In a stretch d long, h^2 <= the integral of (1/d + a) h^2 + h'^2 / a, for any rate a.
        window = np.append(0, 1 + powers.clip(0)).astype(int)  # those within one spacing are one
        merged = np.eye(window[-1] + 1)[window]
        square, slope, span = np.array([square, integrals(seen * turning), width]) @ merged
        count = np.ceil(span / unit - 1e-9)
        brief = np.divide(count, span, out=np.ones_like(span), where=span > 0)
        rate = np.sqrt(slope / square).clip(1 / unit, abs(poles).max())
        peaks = _floored(load.corners * np.sqrt(count * ((brief + rate) * square + slope / rate)))
        share = load.corners**2 * count / peaks
        pairs = weighted(width / areas + (share * (brief + rate))[window])
        pairs += turning * weighted((share / rate)[window])
    else:
        pairs, peaks = weighted(width / areas), np.zeros(0)
    form = (shape[:, upper] @ pairs).view(float) @ shape.view(float).T
    return np.asarray(load.total * (areas.sum() + peaks.sum()) * form)


def _filtered(modes: Modes, load: Excitation) -> Modes:
    """Return the impulse response from the filter's input."""
    _, gain, shape = modes
    ports = gain.shape[1]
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
        parts.append(Modes(np.full(ports, pole), np.eye(ports, dtype=complex), at_pole))
    poles, gains, shapes = zip(*parts, strict=True)
    return Modes(np.concatenate(poles), np.vstack(gains), np.hstack(shapes))


def _floored(shares: Floats) -> Floats:
    return np.asarray(shares + 1e-3 * shares.max())


def worst_response(modes: Modes, outputs: Floats, load: Excitation) -> float:
    """Bound the response, in volts, at every row of `outputs` for any load within the limits."""
    if not modes.stable:
        return np.inf
    form = response_form(modes, outputs.T @ outputs, load)
    return float(np.sqrt(abs(np.einsum("ij,ij->i", outputs @ form, outputs)).max()))
