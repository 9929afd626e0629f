"""The march for many ports whose edges are well apart, a chunk of edges at a time.

Port `p` draws its channel's current `I`, times `1 + d` for its cluster's departure `d`. Equation
(1) of `_march.py` needs each edge's `sum_p g_p du_p`, which for a chunk is one matrix product over
the channels and one over the clusters. No array has a value for every edge and port.
"""

import cmath
import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Array, Complexes, Floats, Ints
from pdn.linalg.jit import kernel
from pdn.load.drive import Departures, Drive
from pdn.load.edges import Edges
from pdn.reduction.model import ReducedModel
from pdn.reduction.ramps import ramp_shares, ramp_states, real_rows
from pdn.transient._march import FORGOTTEN

# Up to these, the search that takes one edge at a time is the faster.
MANY_CLUSTERS, _MANY_VARIED_EDGES = 16, 20_000


def needs_spaced_march(drive: Drive) -> bool:
    """Say whether a drive has so many delays or draws that edges go faster by the chunk."""
    load = drive.load
    if not (load.skew or load.variation) or not drive.spaced:
        return False
    many_draws = drive.cluster.max() >= MANY_CLUSTERS or load.steps > _MANY_VARIED_EDGES
    varied = bool(load.variation and drive.cluster.max() >= 0 and many_draws)
    return varied or np.unique(drive.delay).size > MANY_CLUSTERS


class MarchedChunk(NamedTuple):
    """Edge `k` goes from level `k` to level `k + 1`."""

    edges: Edges
    level: Floats  # A, (edges + 1, channels), before variation
    departures: Departures | None
    state: Complexes  # (edges, lasting modes), as each edge starts


class SpacedMarch:
    """A model tied to the ports of a `spaced` drive.

    Attributes
    ----------
    lasting : int
        How many modes, the first, can outlast an edge. The others enter each at zero.
    follows : ndarray
        (channels, ports): one where a port draws a channel.
    """

    def __init__(
        self,
        model: ReducedModel,
        drive: Drive,
        precision: type = np.float64,
        negligible: float = 0.0,
    ) -> None:
        """`precision` is that of the departures, which are small enough for single.

        Modes that together bring under `negligible` volts into an edge do not count as lasting.
        """
        self.model, self.drive, self._precision = model, drive, precision
        self.lasting = int((model.poles.real * drive.rest >= -FORGOTTEN).sum())
        if negligible:
            self.lasting = int((np.cumsum(self.entering_volts()[::-1]) > negligible).sum())
        self.follows = (np.arange(len(drive.load.channels))[:, None] == drive.channel) * 1.0
        self._poles = np.array(model.poles[: self.lasting], dtype=complex)
        until_last_delay = np.exp(np.outer(drive.delay.max() - drive.delay, self._poles))
        folded = np.ascontiguousarray(model.gain[: self.lasting].T * until_last_delay).view(float)
        self._by_channel = self.follows @ folded
        self._by_cluster = {}  # for each channel that has clusters, (clusters + 1, 2 lasting)
        for channel in np.unique(drive.channel[drive.cluster >= 0]):
            ports = drive.channel == channel
            gain = np.zeros((drive.cluster.max() + 2, folded.shape[1]), dtype=precision)
            np.add.at(gain, drive.cluster[ports], folded[ports])
            self._by_cluster[channel] = gain

    def entering_volts(self) -> Floats:
        """Bound what each lasting mode adds to an output as an edge starts.

        Its state is within a geometric series of full edges, and within the load's range by parts.
        """
        model, drive, lasting = self.model, self.drive, slice(self.lasting)
        poles, (low, high, _) = model.poles[lasting], drive.limits
        parts = model.basis @ real_rows(model.shape[:, lasting]).T
        weight = np.sqrt((parts[:, ::2] ** 2 + parts[:, 1::2] ** 2).max(axis=0))
        kick = abs(model.gain[lasting]) @ (high - low) * np.exp(poles.real * drive.rest)
        over_ramp = np.minimum(2 / abs(poles * drive.load.ramp.min()), 1)
        series = over_ramp / -np.expm1(poles.real * drive.spacing)
        by_parts = (1 + abs(poles) / -poles.real) / 2
        return np.asarray(weight * kick * np.minimum(series, by_parts))

    def on(self, drive: Drive) -> "SpacedMarch":
        """Return the same march for a condensed drive, which has the same ports and table."""
        other = copy.copy(self)
        other.drive = drive
        return other

    def chunks(self, start: float, stop: float) -> Iterator[MarchedChunk]:
        """March from rest at `start`, in seconds, until `stop`."""
        state, last_delay = np.zeros_like(self._poles), self.drive.delay.max()
        for edges, departures in self.drive.by_channel(start, stop, self._precision):
            level = np.vstack([edges.before, edges.current])
            weighted = level @ self._by_channel
            if departures:
                varied, share = np.flatnonzero(departures.row), departures.share[1:]
                amperes: Array = level[varied].astype(self._precision)
                by_channel = self._by_cluster.items()
                weighted[varied] += sum(share @ gain * amperes[:, [c]] for c, gain in by_channel)
            ramps, ramp_number = np.unique(edges.ramp, return_inverse=True)
            exponent = np.outer(ramps, self._poles)
            states = np.empty((edges.length.size, self.lasting), dtype=complex)
            _entering_states(
                self._poles,
                np.exp(exponent + last_delay * self._poles),
                np.expm1(exponent) / exponent,
                ramp_number,
                np.maximum(edges.length - edges.ramp - last_delay, 0),
                weighted.view(complex),
                state,
                states,
            )
            yield MarchedChunk(edges, level, departures, states)

    def amperes(self, chunk: MarchedChunk, levels: Ints) -> Floats:
        """Return the port currents, (levels, ports), at some of a chunk's levels."""
        amperes = chunk.level[levels][:, self.drive.channel]
        if departures := chunk.departures:
            amperes += amperes * departures.share[departures.row[levels]][:, self.drive.cluster]
        return amperes

    def in_edge(self, chunk: MarchedChunk, row: int, time: Floats) -> tuple[Complexes, Floats]:
        """Return the states and the port currents at increasing seconds into one edge."""
        model, delay, ramp = self.model, self.drive.delay, chunk.edges.ramp[row]
        before, after = self.amperes(chunk, np.array([row, row + 1]))
        change = (after - before)[None]
        state = ramp_states(model.poles, model.gain, change, delay, ramp, time)[:, 0]
        if chunk.state[row].any():
            state[:, : self.lasting] += chunk.state[row] * np.exp(np.outer(time, self._poles))
        return state, before + change * ramp_shares(delay, ramp, time)

    def at(self, time: Floats, memory: float) -> tuple[Complexes, Floats]:
        """Do as `March.at` does, for a model that forgets within `memory` seconds."""
        found, done = [], 0
        for chunk in self.chunks(max(time[0] - memory, 0), time[-1]):
            due = max(done, int(np.searchsorted(time, chunk.edges.stop, side="right")))
            found += self._in_chunk(chunk, time[done:due])
            done = due
        found += self._in_chunk(chunk, time[done:])  # the end of the load, give or take rounding
        states, amperes = zip(*found, strict=True)
        return np.vstack(states), np.vstack(amperes)

    def _in_chunk(self, chunk: MarchedChunk, time: Floats) -> list[tuple[Complexes, Floats]]:
        offset, since = chunk.edges.offset, time - chunk.edges.start
        rows = np.searchsorted(offset[1:-1], since)
        into = np.maximum(since - offset[rows], 0)
        return [self.in_edge(chunk, row, into[rows == row]) for row in np.unique(rows)]


@kernel
def _entering_states(
    poles: Complexes,
    of_state: Complexes,
    of_change: Complexes,
    ramp_number: Array,
    hold: Floats,
    weighted: Complexes,
    state: Complexes,
    states: Complexes,
) -> None:
    """Note `state` and carry it over each edge. The two factors end where the holds begin."""
    for row in range(hold.size):
        ramp = ramp_number[row]
        for m in range(poles.size):
            states[row, m] = state[m]
            exponent = poles[m] * hold[row]
            if exponent.real < -FORGOTTEN:
                state[m] = 0j
                continue
            change = weighted[row + 1, m] - weighted[row, m]
            ramped = of_state[ramp, m] * state[m] + of_change[ramp, m] * change
            state[m] = ramped * cmath.exp(exponent)
