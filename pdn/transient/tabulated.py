"""The response to an edge of one ramp time, tabulated so that an instant is a matrix product.

At sample `j` of an edge, the outputs are linear in the edge's *features* `f`, which are each
channel's mean level and change and the entering state, and in what the ports depart from those
means before and after the edge, `d0` and `d1`:

    y_j = A_j f + (R - S_j) d0 + S_j d1

`S_j` is the response to a unit ramp at each port, with its delay, and `R` is the DC gain. With
`c_j` the mean row of `A_j`, two edges differ at every output by at most

    y_j - y'_j <= c_j (f - f') + spread_j |f - f'| + the departures' terms                    (1)

where `spread_j` is the largest `|A_j - c_j|` over the outputs. By Cauchy-Schwarz, a channel's
departures add at most their length times the longest row of their matrix.

Departures are independent uniform draws, whose sums have lighter tails than a Gaussian's. Among
many clusters, their length is replaced by a few standard deviations of one (`sieve.py`).
"""

from functools import cached_property

import numpy as np

from pdn.base.arrays import Array, Complexes, Floats, Ints
from pdn.reduction.edge_sum import spread_rows
from pdn.reduction.ramps import ramp_shares, ramp_states, real_rows
from pdn.transient.spaced import SpacedMarch

_PROBES = np.array([0.27, 0.5, 0.81])  # of an interval; uneven, so that no ring hides from all
_MOST_PARTS = 8  # into which an interval is cut at once
_PROBED_OUTPUTS = 192
_PROBE_SAFETY = 1.2  # for the other outputs, and the times between the probes
_MOST_SAMPLES = 6000
_FIRST_STEP = 1 / 64  # of the ramp, after each of its corners
_WEIGHED_OUTPUTS = 96
_WEIGHT_SAFETY = 1.2  # for the other outputs
_MOST_IN_SINGLE = 1.0  # V of entering modes, of which single precision loses 0.1 uV
_MOST_VALUES = 2**27  # samples times channels times outputs


def sample_times(march: SpacedMarch, ramp: float, longest: float, allowed: float) -> Floats | None:
    """Return times into an edge between which no output leaves its chord by `allowed` volts.

    The edge's own part is measured, with each channel at its full swing and its worst sign. The
    part of the entering state is bounded. Returns None if that takes too many samples.
    """
    model, drive = march.model, march.drive
    low, high, _ = drive.limits
    swings, skew = march.follows * (high - low), drive.delay.max()
    probed = model.basis[spread_rows(len(model.basis), _PROBED_OUTPUTS)]
    shape = probed @ model.shape
    of_state, static = real_rows(shape), (probed @ model.static).T
    poles = model.poles[: march.lasting]
    entering = march.entering_volts()

    def responses(time: Floats) -> Floats:
        states = ramp_states(model.poles, model.gain, swings, drive.delay, ramp, time).view(float)
        dynamic = (states.reshape(-1, len(of_state)) @ of_state).reshape(time.size, len(swings), -1)
        shares = ramp_shares(drive.delay, ramp, time)
        return np.asarray(dynamic + _static_ramp(swings, shares, static))

    doubling = ramp * _FIRST_STEP * 2.0 ** np.arange(np.log2(longest / ramp / _FIRST_STEP) + 1)
    corners = np.array([0, skew, ramp, ramp + skew])
    cuts = [corners, skew + doubling[doubling < ramp - skew], ramp + skew + doubling]
    time = np.unique(np.concatenate(cuts).clip(max=longest))
    starts, widths = time[:-1], np.diff(time)
    while starts.size:
        at = starts[:, None] + widths[:, None] * np.r_[0, _PROBES, 1]
        distinct, place = np.unique(at, return_inverse=True)
        y = responses(distinct)[place.reshape(at.shape)]
        chord = y[:, :1] + (y[:, -1:] - y[:, :1]) * _PROBES[:, None, None]
        own = abs(y[:, 1:-1] - chord).sum(axis=2).max(axis=(1, 2))
        bow = np.minimum(abs(np.outer(widths, poles)) ** 2 / 8, 2)
        carried = bow * np.exp(np.outer(starts, poles.real)) @ entering
        excess = _PROBE_SAFETY * (own + carried) / allowed
        parts = np.ceil(np.sqrt(excess[excess > 1])).clip(max=_MOST_PARTS).astype(np.int64)
        widths = np.repeat(widths[excess > 1] / parts, parts)
        number = np.arange(widths.size) - np.repeat(np.cumsum(parts) - parts, parts)
        starts = np.repeat(starts[excess > 1], parts) + number * widths
        time = np.union1d(time, starts)
        if time.size > min(_MOST_SAMPLES, _MOST_VALUES / len(swings) / len(model.basis)):
            return None
    return time


def _static_ramp(amperes: Floats, shares: Floats, static: Floats) -> Floats:
    """Return (times, currents, rows) from (currents, ports), (times, ports) and (ports, rows)."""
    ports_of = map(np.flatnonzero, amperes)
    parts = [shares[:, p] * own[p] @ static[p] for own, p in zip(amperes, ports_of, strict=True)]
    return np.stack(parts, axis=1)


class EdgeTable:
    """The matrices of this module for one ramp time.

    Features are the levels, the changes, and each lasting mode's real and imaginary part.

    Attributes
    ----------
    time : ndarray
        The samples, in seconds into the edge.
    centre, spread : ndarray
        Those of (1), (features, samples).
    reach, largest : ndarray
        The most that one unit of each feature adds to any output: at each sample, and at any.
    """

    def __init__(self, march: SpacedMarch, ramp: float, time: Floats, basis: Array) -> None:
        """`basis` is the model's, (rank, outputs), in the precision to work in."""
        model, delay, follows = march.model, march.drive.delay, march.follows
        self.time, self._march, self._ramp, self._basis = time, march, ramp, basis
        self._shape, self._shares = real_rows(model.shape), ramp_shares(delay, ramp, time)
        self._decay = np.exp(np.outer(time, model.poles[: march.lasting]))

        # `A_j` in its three parts, each with a column for every output.
        states = ramp_states(model.poles, model.gain, follows, delay, ramp, time).view(float)
        static = _static_ramp(follows, self._shares, model.static.T)
        of_change = (static + np.tensordot(states, self._shape, 1)).astype(basis.dtype)
        self._of_level = (follows @ model.static.T).astype(basis.dtype) @ basis
        self._of_change = np.tensordot(of_change, basis, 1)
        self._of_state = self._shape[: 2 * march.lasting] @ model.basis.T

        level, change, state = (
            part.mean(axis=-1, keepdims=True)
            for part in (self._of_level, self._of_change, self._of_state)
        )
        of_state = (state[:, 0].view(complex) * self._decay.conj()).view(float)
        self.centre = self._by_sample(level[:, 0], change[..., 0], of_state)
        of_mode = np.hypot(*(self._of_state - state).reshape(-1, 2, basis.shape[1]).swapaxes(0, 1))
        self.spread = self._by_sample(
            abs(self._of_level - level).max(axis=1),
            abs(self._of_change - change).max(axis=2),
            np.repeat(of_mode.max(axis=1) * abs(self._decay), 2, axis=1),
        )
        self.reach = abs(self.centre) + self.spread
        self.largest = self.reach.max(axis=1)
        if march.entering_volts().sum() < _MOST_IN_SINGLE:  # modes can far exceed their sum
            self._of_state = self._of_state.astype(basis.dtype)

    def _by_sample(self, of_level: Array, of_change: Array, of_state: Array) -> Array:
        weights = np.hstack([np.tile(of_level, (self.time.size, 1)), of_change, of_state])
        return _without_subnormals(weights.T.astype(self._basis.dtype))

    def outputs(self, features: Floats, samples: Ints) -> Array:
        """Return `A_j f`, (instants, outputs), for each row of `features` and its sample."""
        channels, precision = len(self._of_level), self._basis.dtype
        level, change, state = np.split(features, [channels, 2 * channels], axis=1)
        alive = slice(min(self._alive(self.time[samples].min()), self._march.lasting))
        decayed = np.ascontiguousarray(state).view(complex)[:, alive] * self._decay[samples, alive]
        decayed = _without_subnormals(decayed.view(float).astype(self._of_state.dtype))
        outputs = (decayed @ self._of_state[: 2 * alive.stop]).astype(precision, copy=False)
        outputs += level.astype(precision) @ self._of_level
        for own, amperes, sample in zip(outputs, change.astype(precision), samples, strict=True):
            own += amperes @ self._of_change[sample]
        return np.asarray(outputs)

    def by_ports(
        self, before: Floats, after: Floats, entering: Complexes, edges: Ints, samples: Ints
    ) -> Array:
        """Return the outputs, (instants, outputs), from each port's own current.

        `before` and `after` are (edges, ports), in amperes, and `entering` is (edges, lasting).
        Each instant is a sample of one edge. Once every ramp is over, the instants of an edge
        share its DC part, and the states that its ramp left.
        """
        by_port, decay, shape, static = self._by_port
        before, change = before.astype(shape.dtype), (after - before).astype(shape.dtype)
        ramp_over = len(by_port) - 1
        pairs, pair = np.unique(
            np.minimum(samples, ramp_over) * len(change) + edges, return_inverse=True
        )
        sample, edge = np.divmod(pairs, len(change))
        alive = self._alive(self.time[samples].min() - self.time[ramp_over])
        ramped = np.empty((pairs.size, 2 * alive), dtype=shape.dtype)
        for own in np.unique(sample):
            ramped[sample == own] = change[edge[sample == own]] @ by_port[own, :, : 2 * alive]
        states = ramped.view(decay.dtype)[pair] * decay[samples, :alive]
        lasting = min(alive, self._march.lasting)
        states[:, :lasting] += entering[edges, :lasting] * self._decay[samples, :lasting]
        outputs = _without_subnormals(states.view(shape.dtype)) @ shape[: 2 * alive]
        amperes = before[edge] + self._shares[sample].astype(shape.dtype) * change[edge]
        outputs += (amperes @ static)[pair]
        return np.asarray(outputs, dtype=self._basis.dtype)

    def _alive(self, seconds: float) -> int:
        """Return how many modes, the first, have not decayed to rounding in so long."""
        gone = np.log(np.finfo(self._basis.dtype).eps)
        return int((self._march.model.poles.real * seconds > gone).sum())

    def range_along(self, level: Array, change: Array) -> Array:
        """Return how far outputs lie above and below the centre, (2, samples), for such amperes."""
        outputs = change @ self._of_change
        outputs += level @ self._of_level
        centre = np.append(level, change) @ self.centre[: 2 * level.size]
        return np.array([outputs.max(axis=1) - centre, centre - outputs.min(axis=1)])

    @cached_property
    def departure_weights(self) -> Array:
        """Volts for each ampere of a channel's `|d0|`, and then `|d1|`: (2 channels, samples).

        They are measured at outputs all over, and at those that departures move most at DC.
        """
        follows, clustered = self._march.follows, self._march.drive.cluster >= 0
        by_port, decay, shape, static = self._by_port
        weights = np.zeros((2, len(follows), self.time.size), dtype=self._basis.dtype)
        for channel in np.flatnonzero(follows @ clustered):
            ports = np.flatnonzero(follows[channel])
            held = static[ports]
            hottest = np.argsort(held.var(axis=0))[-_WEIGHED_OUTPUTS:]
            rows = np.union1d(hottest[::4], spread_rows(held.shape[1], _WEIGHED_OUTPUTS))
            rows = np.union1d(rows, hottest[-1])
            held, of_state = held[:, rows], shape[:, rows]
            for j, share in enumerate(self._shares[:, ports, None].astype(static.dtype)):
                states = by_port[min(j, len(by_port) - 1), ports].view(decay.dtype) * decay[j]
                ramped = states.view(static.dtype) @ of_state + share * held
                # Departures sum to zero, so a response that is the same for every port is none.
                for part, response in enumerate((held - ramped, ramped)):
                    weights[part, channel, j] = np.sqrt(ports.size * response.var(axis=0).max())
        return _WEIGHT_SAFETY * weights.reshape(-1, self.time.size)

    @cached_property
    def _by_port(self) -> tuple[Array, Array, Array, Array]:
        """Each port's states until every ramp is over, the decay since, `shape` and `static`.

        The last two have a column for every output.
        """
        model, delay, precision = self._march.model, self._march.drive.delay, self._of_state.dtype
        time = self.time[: np.searchsorted(self.time, self._ramp + delay.max()) + 1]
        by_port = np.empty((time.size, delay.size, len(self._shape)), dtype=precision)
        for late in np.unique(delay):
            ports = np.flatnonzero(delay == late)
            gain, units = model.gain[:, ports], np.eye(ports.size)
            states = ramp_states(model.poles, gain, units, delay[ports], self._ramp, time)
            by_port[:, ports] = states.view(float)
        decay = np.exp(np.outer(np.maximum(self.time - time[-1], 0), model.poles))
        decay = _without_subnormals(decay.view(float).astype(precision))
        paired = np.result_type(precision, np.complex64)
        basis = model.basis.T.astype(precision)
        shape, static = (rows.astype(precision) @ basis for rows in (self._shape, model.static.T))
        return _without_subnormals(by_port), decay.view(paired), shape, static


def _without_subnormals(values: Array) -> Array:
    """Zero what is far below rounding, in place, as products that underflow are very slow."""
    values[abs(values) < 1e-15] = 0
    return values
