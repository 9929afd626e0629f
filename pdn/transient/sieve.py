"""Finds the instants of a many-port load at which some output may pass a target.

An *instant* is one sample of one edge. An *anchor* is a set of features whose excess over the
target is known at each sample. Inequality (1) of `tabulated.py` carries that to any other edge. So
a batch of edges of one kind is thinned in three steps, each dearer than the last: by whole edges,
by instants, and by making the most suspect edge a new anchor.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Array, Ints
from pdn.transient.spaced import MarchedChunk, SpacedMarch
from pdn.transient.tabulated import EdgeTable

SIGNS = np.array([1, -1], dtype=np.int8)  # of the two sides
_WORTH_DIRECTIONS = 1000  # edges; a shorter load saves less than they cost
_ANCHORS = 3  # for each kind of edge
# Standard deviations that a sum of departures is taken not to pass. With the margin in its weights,
# the chance that it does, at one output and instant, is below 1e-11.
_DEVIATIONS = 6


class LikeEdges(NamedTuple):
    """Edges of one kind, phase and ramp. Each counts from sample `first` to before `last`."""

    table: EdgeTable
    phase: int
    rows: Ints
    first: Ints
    last: Ints


class _Anchor(NamedTuple):
    features: Array  # (features,)
    excess: Array  # V, (sides, samples): at least the most by which an output passes `target`
    target: Array  # V, (sides, outputs), as it then was


class _Kind:
    """The anchors of one kind of edge, and the right side of (1) as `weights @ terms`.

    Jitter scales all channels together, and their spreads then largely cancel. So the currents
    before and after such an edge are two directions, with weights of their own for each sign.
    """

    def __init__(self, table: EdgeTable, typical: Array, channels: int, jitters: bool) -> None:
        self.anchors = deque[_Anchor](maxlen=_ANCHORS)
        before, change, _ = np.split(typical, [channels, 2 * channels])
        moves = [(before, -before), (0 * before, before + change)] if jitters else []
        self._directions = np.zeros((len(moves), typical.size), dtype=typical.dtype)
        self._directions[:, : 2 * channels] = np.reshape(moves, (len(moves), 2 * channels))
        scale = table.spread.max(axis=1)
        self._coordinates = scale[:, None] * np.linalg.pinv(self._directions * scale, rcond=1e-4)

        ranges = np.reshape([table.range_along(*move) for move in moves], (-1, 2, table.time.size))
        by_side = [
            np.vstack([sign * table.centre, table.spread, ranges[:, side], ranges[:, 1 - side]])
            for side, sign in enumerate(SIGNS)
        ]
        # (sides, samples, terms)
        self.weights = np.stack([own.T for own in by_side], dtype=typical.dtype)

    def terms(self, change: Array) -> Array:
        """Return (..., terms) for differences of features, (..., features)."""
        along = change @ self._coordinates
        rest = change - along @ self._directions
        return np.concatenate([change, abs(rest), along.clip(0), (-along).clip(0)], axis=-1)


class Sieve:
    """The anchors of one pass over a load, and the chunk in hand.

    Attributes
    ----------
    chunk : MarchedChunk
    features : ndarray
        (edges, features), of that chunk.
    """

    def __init__(self, march: SpacedMarch, tables: dict[float, EdgeTable]) -> None:
        self._march, self._tables = march, tables
        self._kinds: dict[tuple[EdgeTable, int, int], _Kind] = {}

    def take_up(self, chunk: MarchedChunk) -> None:
        """Split a chunk's levels into each channel's mean and the departures from it."""
        self.chunk, means = chunk, chunk.level
        if departures := chunk.departures:
            follows, share = self._march.follows, departures.share
            members = np.zeros((share.shape[1], len(follows)), dtype=share.dtype)
            np.add.at(members, self._march.drive.cluster, follows.T)
            ports = follows.sum(axis=1)
            mean = share @ members / ports
            length = np.sqrt(abs(share**2 @ members - ports * mean**2))
            deviation = self._march.drive.load.variation / np.sqrt(3)
            length = np.minimum(length, _DEVIATIONS * deviation)
            means = chunk.level * (1 + mean[departures.row])
            self._departure_length = abs(chunk.level) * length[departures.row]
        self.features = np.hstack([means[:-1], np.diff(means, axis=0), chunk.state.view(float)])

    def groups(self, rows: Ints, phase: Ints) -> Iterator[tuple[EdgeTable, int, Ints]]:
        """Yield each table and phase with the places, among some rows, of the edges of one kind."""
        edges = self.chunk.edges
        keys = np.array(
            [edges.kind[rows], phase, np.searchsorted([*self._tables], edges.ramp[rows])]
        )
        order = np.lexsort(keys)
        for alike in np.split(order, 1 + np.flatnonzero(np.diff(keys[:, order]).any(axis=0))):
            yield self._tables[edges.ramp[rows[alike[0]]]], phase[alike[0]], alike

    def outputs(self, table: EdgeTable, rows: Ints, samples: Ints) -> Array:
        """Return (instants, outputs), in volts."""
        if not self.chunk.departures:
            return table.outputs(self.features[rows], samples)
        own, edges = np.unique(rows, return_inverse=True)
        before, after = (self._march.amperes(self.chunk, levels) for levels in (own, own + 1))
        return table.by_ports(before, after, self.chunk.state[own], edges, samples)

    def departure_terms(self, table: EdgeTable, rows: Ints) -> tuple[Array, Array]:
        """Return the lengths of some edges' departures, and their weights at each sample."""
        precision = table.centre.dtype
        if not self.chunk.departures:
            return np.empty((rows.size, 0), precision), np.empty((0, table.time.size), precision)
        lengths = self._departure_length[rows], self._departure_length[rows + 1]
        return np.hstack(lengths, dtype=precision), table.departure_weights

    def sift(
        self, batch: LikeEdges, target: Callable[[], Array], visit: Callable[[Ints, Ints], object]
    ) -> None:
        """Call `visit(rows, samples)` with every instant that may pass the target.

        That is (sides, outputs), in volts, and a visit may raise it.
        """
        table, wanted = batch.table, target()
        kind = self._kind(batch, wanted)
        features = self.features[batch.rows].astype(wanted.dtype)
        lengths, by_length = self.departure_terms(table, batch.rows)

        # Whole edges, with each term's largest weight standing for every sample's.
        edges, departure = np.arange(len(features)), lengths @ by_length.max(axis=1)
        worst, excesses = np.inf, []
        for anchor in reversed(kind.anchors):
            excesses.append(excess := anchor.excess + _fall(anchor.target, wanted))
            change = abs(features[edges] - anchor.features)
            distance = change @ table.largest + departure[edges]
            until_end = np.maximum.accumulate(excess.max(axis=0))[batch.last[edges] - 1]
            if not (suspect := until_end + distance > 0).any():
                return
            edges = edges[suspect]
            reach = change[suspect].max(axis=0) @ table.reach + lengths.max(axis=0) @ by_length
            worst = np.minimum(worst, excess + reach)
        rows, features, lengths = batch.rows[edges], features[edges], lengths[edges]
        first, last = batch.first[edges, None], batch.last[edges, None]
        sides, samples = np.nonzero(np.asarray(worst)[:, : last.max()] > 0)

        # Instants: a row for each edge, and a column for each side and sample.
        bound = np.full((rows.size, samples.size), np.inf, features.dtype)
        partly = np.flatnonzero((samples < first.max()) | (samples >= last.min()))
        outside = (samples[partly] < first) | (samples[partly] >= last)
        bound[:, partly] = np.where(outside, -np.inf, np.inf)
        known, suspects = list(zip(reversed(kind.anchors), excesses, strict=True)), bound.size
        while True:
            if is_new := not known:
                edge = int(bound.max(axis=1).argmax())
                own, needed = np.unique(samples[bound[edge] > 0]), np.unique(samples)
                visit(np.full(own.size, rows[edge]), own)
                anchor = self._anchor(table, kind, rows[edge], needed, target())
                bound[edge], excess = -np.inf, anchor.excess
            else:
                anchor, excess = known.pop(0)
            carried = kind.terms(features - anchor.features) @ kind.weights[sides, samples].T
            carried += lengths @ by_length[:, samples]
            carried += excess[sides, samples]
            np.minimum(bound, carried, out=bound)
            earlier, suspects = suspects, int(np.count_nonzero(suspect := bound > 0))
            if not suspects:
                return
            if is_new and earlier - suspects < 2 * needed.size:
                break  # that anchor cost more than it saved
            live, columns = suspect.any(axis=1), suspect.any(axis=0)
            bound, sides, samples = bound[live][:, columns], sides[columns], samples[columns]
            rows, features, lengths = rows[live], features[live], lengths[live]

        edge_of, column = np.nonzero(suspect)
        instants = np.unique(edge_of * table.time.size + samples[column])
        edge_of, samples = np.divmod(instants, table.time.size)
        visit(rows[edge_of], samples)

    def _kind(self, batch: LikeEdges, target: Array) -> _Kind:
        """A new one starts from no load, where every output is zero, and from its nearest kind."""
        table, load = batch.table, self._march.drive.load
        key = table, batch.phase, int(self.chunk.edges.kind[batch.rows[0]])
        if key not in self._kinds:
            typical = self.features[batch.rows[-1]].astype(target.dtype)
            jitters = bool(load.jitter and load.steps > _WORTH_DIRECTIONS)
            kind = _Kind(table, typical, len(load.channels), jitters)
            at_rest = np.zeros((2, table.time.size), target.dtype), np.zeros_like(target)
            others = [own.anchors[-1] for at, own in self._kinds.items() if at[:2] == key[:2]]
            others.sort(key=lambda anchor: abs(anchor.features - typical) @ table.largest)
            kind.anchors += _Anchor(0 * typical, *at_rest), *others[:1]
            self._kinds[key] = kind
        return self._kinds[key]

    def _anchor(
        self, table: EdgeTable, kind: _Kind, row: int, samples: Ints, target: Array
    ) -> _Anchor:
        """Make an edge's features an anchor: exact at `samples`, and elsewhere carried over."""
        outputs = table.outputs(self.features[np.full(samples.size, row)], samples)
        features, earlier = self.features[row].astype(target.dtype), kind.anchors[-1]
        excess = kind.weights @ kind.terms(features - earlier.features)
        excess += earlier.excess + _fall(earlier.target, target)
        excess[0, samples] = (outputs - target[0]).max(axis=1)
        excess[1, samples] = -(outputs + target[1]).min(axis=1)
        kind.anchors.append(_Anchor(features, excess, target))
        return kind.anchors[-1]


def _fall(then: Array, now: Array) -> Array:
    """Return the most by which a target has fallen, (sides, 1); below zero if it all rose."""
    return np.asarray((then - now).max(axis=1, keepdims=True))
