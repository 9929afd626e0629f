"""The peak search for many ports: like edges are screened in batches, on tabulated responses.

An *instant* is one sample of one edge. It must be evaluated unless, at every output and on both
sides, it stays within the

    target = min(its phase's envelope + tolerance, its bin's envelope + the bins' tolerance)

An *anchor* is a set of features whose excess over the target is known at each sample. Inequality
(1) of `tabulated.py` carries that to any other edge. So a batch of edges of one kind is thinned in
three steps, each dearer than the last: by whole edges, by instants, and by making the most
suspect edge a new anchor. The instants that are left are evaluated at every output.
"""

from collections import deque
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Array, Floats, Ints
from pdn.load.drive import Drive
from pdn.reduction.model import ReducedModel
from pdn.transient.envelope import Envelope
from pdn.transient.halves import in_halves
from pdn.transient.march import March
from pdn.transient.protocol import Progress, silent
from pdn.transient.search import moved
from pdn.transient.spaced import MarchedChunk, SpacedMarch, needs_spaced_march
from pdn.transient.tabulated import EdgeTable, sample_times

# Shares of the tolerance. The rest is for rounding.
_BETWEEN_SAMPLES, _SCREENED, _FORGOTTEN_MODES = 0.65, 0.3, 0.03
_SINGLE_PRECISION = 1e-4  # of the largest static drop: the least tolerance that it serves
_MOST_RAMPS = 12  # each has a table
_WORTH_DIRECTIONS = 1000  # edges; a shorter load saves less than they cost
_ANCHORS = 3  # for each kind of edge
_INSTANTS_AT_ONCE = 128
_PRIMING_STRIDE, _PRIMING_EDGES = 8, 2048  # samples and edges from which a first peak is guessed
# Standard deviations that a sum of departures is taken not to pass. With the margin in its weights,
# the chance that it does, at one output and instant, is below 1e-11.
_DEVIATIONS = 6
_FAR_BELOW = -1e3  # V; stands for an empty envelope, as infinities would not subtract
_SIGNS = np.array([1, -1], dtype=np.int8)  # of the two sides


class _Anchor(NamedTuple):
    features: Array  # (features,)
    excess: Array  # V, (sides, samples): at least the most by which an output passes `target`
    target: Array  # V, (sides, outputs), as it then was


class _Kind:
    """The anchors of one kind of edge, and the right side of (1) as `terms @ weights`.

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
            for side, sign in enumerate(_SIGNS)
        ]
        self.weights = np.stack(by_side, axis=1, dtype=typical.dtype)  # (terms, sides, samples)

    def terms(self, change: Array) -> Array:
        """Return (..., terms) for differences of features, (..., features)."""
        along = change @ self._coordinates
        rest = change - along @ self._directions
        return np.concatenate([change, abs(rest), along.clip(0), (-along).clip(0)], axis=-1)


class _Batch(NamedTuple):
    """Edges of one kind, phase and ramp. Each counts from sample `first` to before `last`."""

    table: EdgeTable
    phase: int
    rows: Ints
    first: Ints
    last: Ints


class ScreenedSearch:
    """Finds each output's extremes to within `tolerance` volts. Build one with `of`.

    Attributes
    ----------
    floor : ndarray
        As in `Search`: only values past it are looked for on each side.
    """

    def __init__(
        self, march: SpacedMarch, tables: dict[float, EdgeTable], basis: Array, tolerance: float
    ) -> None:
        self.march, self.tables, self.basis, self.tolerance = march, tables, basis, tolerance
        self.floor = np.full(2, -np.inf)

    @classmethod
    def of(cls, model: ReducedModel, drive: Drive, tolerance: float) -> "ScreenedSearch | None":
        """Return None if `Search` suits the load better, or the tables would be too large."""
        if (
            not needs_spaced_march(drive)
            or (ramps := np.unique(drive.load.ramp)).size > _MOST_RAMPS
        ):
            return None
        low, high, _ = drive.limits
        static_drop = abs(model.basis @ (model.static @ np.maximum(high, -low))).max()
        precision = np.float32 if tolerance > _SINGLE_PRECISION * static_drop else np.float64
        march = SpacedMarch(model, drive, precision, _FORGOTTEN_MODES * tolerance)
        basis = np.ascontiguousarray(model.basis.T, dtype=precision)
        longest = max(drive.load.length.max() * (1 + drive.load.jitter), drive.hold)
        tables = {}
        for ramp in ramps.tolist():
            time = sample_times(march, ramp, longest, _BETWEEN_SAMPLES * tolerance)
            if time is None:
                return None
            tables[ramp] = EdgeTable(march, ramp, time, basis)
        return cls(march, tables, basis, tolerance)

    def envelope(self, bins: Floats, extra: float = 0.0, advance: Progress = silent) -> Envelope:
        """Search between the bin boundaries `bins`, in seconds.

        Bins are searched `extra` volts more loosely, and that much is added to them.
        """
        model, whole = self.march.model, self.march.drive.load
        memory = March(model, self.march.drive).memory
        drive = self.march.drive.condensed(memory, bins)
        bins = moved(bins, whole, drive.load)
        march = self.march.on(drive)
        share = whole.duration / drive.load.duration

        def search(start: float, stop: float, told: Progress) -> Envelope:
            screen = _Screen(self, march, extra)
            return screen.over(bins, start, stop, memory, lambda done: told(share * done))

        found = reduce(Envelope.joined, in_halves(search, drive.load, bins[0], bins[-1], advance))
        by_phase = np.where(found.by_phase > _FAR_BELOW, found.by_phase.astype(float), -np.inf)
        by_bin = np.minimum(found.by_bin + extra, by_phase.max(axis=0)).clip(self.floor[:, None])
        time = moved(found.time, drive.load, whole)
        return Envelope(by_phase, by_bin, time, model.error + self.tolerance)


class _Screen:
    """One search under way: its envelopes, its anchors and the chunk in hand."""

    def __init__(self, search: ScreenedSearch, march: SpacedMarch, extra: float) -> None:
        self._march, self._tables, self._basis = march, search.tables, search.basis
        self._floor = search.floor[:, None].astype(search.basis.dtype)
        self._allowed, self._extra = _SCREENED * search.tolerance, extra
        shape = len(march.drive.load.phases), 2, search.basis.shape[1]
        self.of_phase = np.full(shape, _FAR_BELOW, dtype=search.basis.dtype)
        self.of_bin, self.time = self.of_phase[0].copy(), np.zeros(shape)
        self._kinds: dict[tuple[EdgeTable, int, int], _Kind] = {}

    def over(
        self, bins: Floats, start: float, stop: float, memory: float, advance: Progress
    ) -> Envelope:
        """Search from `start` to `stop`, in seconds, on a model that forgets within `memory`."""
        by_bin = np.full((bins.size - 1, *self.of_bin.shape), -np.inf)
        for chunk in self._march.chunks(max(start - memory, 0), stop):
            self._load(chunk)
            first, last = max(chunk.edges.start, start), min(chunk.edges.stop, stop)
            lows, highs = np.maximum(bins[:-1], first), np.minimum(bins[1:], last)
            for number in np.flatnonzero(lows <= highs):
                self.of_bin[:] = np.maximum(by_bin[number], _FAR_BELOW)
                self._cover(lows[number] - chunk.edges.start, highs[number] - chunk.edges.start)
                by_bin[number] = self.of_bin
            advance(max(last - first, 0.0))
        return Envelope(self.of_phase, by_bin, self.time, 0.0)

    def _load(self, chunk: MarchedChunk) -> None:
        """Take up a chunk: split its levels into each channel's mean and the departures from it."""
        self._chunk, self._means = chunk, chunk.level
        if departures := chunk.departures:
            follows, share = self._march.follows, departures.share
            members = np.zeros((share.shape[1], len(follows)), dtype=share.dtype)
            np.add.at(members, self._march.drive.cluster, follows.T)
            ports = follows.sum(axis=1)
            mean = share @ members / ports
            length = np.sqrt(abs(share**2 @ members - ports * mean**2))
            deviation = self._march.drive.load.variation / np.sqrt(3)
            length = np.minimum(length, _DEVIATIONS * deviation)
            self._means = chunk.level * (1 + mean[departures.row])
            self._departure_length = abs(chunk.level) * length[departures.row]
        parts = self._means[:-1], np.diff(self._means, axis=0), chunk.state.view(float)
        self._features = np.hstack(parts)

    def _cover(self, start: float, stop: float) -> None:
        """Widen the envelopes over a stretch of one bin, in seconds from the chunk's start."""
        edges, model = self._chunk.edges, self._march.model
        first = int(np.searchsorted(edges.offset[1:-1], start, side="right"))
        last = max(int(np.searchsorted(edges.offset[1:-1], stop)), first)
        for row, time in (first, start), (last, stop):
            into = np.array([max(time - edges.offset[row], 0)])
            patterns = model.patterns(*self._march.in_edge(self._chunk, row, into))
            outputs = patterns.astype(self._basis.dtype) @ self._basis
            self._widen(edges.phase[row], outputs, np.array([edges.start + time]))

        batches = list(self._batches(np.arange(first, last + 1), start, stop))
        self._prime(batches)
        for batch in batches:
            self._screen(batch)

    def _batches(self, rows: Ints, start: float, stop: float) -> Iterator[_Batch]:
        edges = self._chunk.edges
        since = start - edges.offset[rows]
        until = np.minimum(stop - edges.offset[rows], edges.length[rows])
        # An edge ends at the first sample of the next, which so counts for both their phases.
        follow_others = rows[1:][np.diff(edges.phase[rows]) != 0]
        phase = np.append(edges.phase[rows], edges.phase[follow_others - 1])
        since, until = (np.pad(ends, (0, follow_others.size)) for ends in (since, until))
        rows = np.append(rows, follow_others)

        keys = np.array(
            [edges.kind[rows], phase, np.searchsorted([*self._tables], edges.ramp[rows])]
        )
        order = np.lexsort(keys)
        for alike in np.split(order, 1 + np.flatnonzero(np.diff(keys[:, order]).any(axis=0))):
            table = self._tables[edges.ramp[rows[alike[0]]]]
            first = np.searchsorted(table.time, since[alike])
            last = np.searchsorted(table.time, until[alike], side="right")
            if (some := first < last).any():
                yield _Batch(table, phase[alike[0]], rows[alike][some], first[some], last[some])

    def _prime(self, batches: list[_Batch]) -> None:
        """Evaluate the likeliest peak of each phase and side, so that the rest have a target."""
        best: dict[tuple[int, int], tuple[float, _Batch, int, int]] = {}
        for batch in batches:
            count = _PRIMING_EDGES // len(batches) + 1
            samples = np.arange(0, batch.last.max(), _PRIMING_STRIDE)
            centre = self._features[batch.rows[:count]] @ batch.table.centre[:, samples]
            counts = (batch.first[:count, None] <= samples) & (samples < batch.last[:count, None])
            for side, sign in enumerate(_SIGNS):
                values = np.where(counts, sign * centre, -np.inf)
                edge, sample = divmod(int(values.argmax()), samples.size)
                if values[edge, sample] > best.get((batch.phase, side), (-np.inf,))[0]:
                    best[batch.phase, side] = values[edge, sample], batch, edge, samples[sample]
        for _, batch, edge, sample in best.values():
            near = np.arange(-_PRIMING_STRIDE, _PRIMING_STRIDE, 2) + sample
            near = near[(near >= batch.first[edge]) & (near < batch.last[edge])]
            self._evaluate(batch, np.full(near.size, batch.rows[edge]), near)

    def _screen(self, batch: _Batch) -> None:
        table, kind = batch.table, self._kind(batch)
        features = self._features[batch.rows].astype(self._basis.dtype)
        lengths, by_length = self._departure_terms(batch)

        # Whole edges, with each term's largest weight standing for every sample's.
        edges, target = np.arange(len(features)), self._target(batch.phase)
        departure, worst, excesses = lengths @ by_length.max(axis=1), np.inf, []
        for anchor in reversed(kind.anchors):
            excesses.append(excess := anchor.excess + _fall(anchor.target, target))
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
        bound = np.where((samples < first) | (samples >= last), -np.inf, np.inf)
        bound = bound.astype(features.dtype)
        known, suspects = list(zip(reversed(kind.anchors), excesses, strict=True)), bound.size
        while True:
            if is_new := not known:
                edge = int(bound.max(axis=1).argmax())
                own, needed = np.unique(samples[bound[edge] > 0]), np.unique(samples)
                anchor = self._anchor(batch, kind, rows[edge], own, needed)
                bound[edge], excess = -np.inf, anchor.excess
            else:
                anchor, excess = known.pop(0)
            carried = kind.terms(features - anchor.features) @ kind.weights[:, sides, samples]
            carried += lengths @ by_length[:, samples] + excess[sides, samples]
            np.minimum(bound, carried, out=bound)
            earlier, suspects = suspects, int(np.count_nonzero(suspect := bound > 0))
            if not suspects or (is_new and earlier - suspects < 2 * needed.size):
                break  # the second: that anchor cost more than it saved
            live, columns = suspect.any(axis=1), suspect.any(axis=0)
            bound, sides, samples = bound[live][:, columns], sides[columns], samples[columns]
            rows, features, lengths = rows[live], features[live], lengths[live]

        edge_of, column = np.nonzero(suspect)
        instants = np.unique(edge_of * table.time.size + samples[column])
        edge_of, samples = np.divmod(instants, table.time.size)
        # Instants of one octave of time go together, as later ones need fewer modes.
        order = np.argsort(np.frexp(table.time[samples])[1], kind="stable")
        for start in range(0, order.size, _INSTANTS_AT_ONCE):
            some = order[start : start + _INSTANTS_AT_ONCE]
            self._evaluate(batch, rows[edge_of[some]], samples[some])

    def _target(self, phase: int) -> Array:
        least = np.minimum(self.of_phase[phase], self.of_bin + self._extra)
        return np.asarray(np.maximum(least, self._floor) + self._allowed)

    def _kind(self, batch: _Batch) -> _Kind:
        """A new one starts from no load, where every output is zero, and from its nearest kind."""
        table, load, precision = batch.table, self._march.drive.load, self._basis.dtype
        key = table, batch.phase, int(self._chunk.edges.kind[batch.rows[0]])
        if key not in self._kinds:
            typical = self._features[batch.rows[-1]].astype(precision)
            jitters = bool(load.jitter and load.steps > _WORTH_DIRECTIONS)
            kind = _Kind(table, typical, len(load.channels), jitters)
            at_rest = np.zeros((2, table.time.size), precision), np.zeros_like(self.of_bin)
            others = [own.anchors[-1] for at, own in self._kinds.items() if at[:2] == key[:2]]
            others.sort(key=lambda anchor: abs(anchor.features - typical) @ table.largest)
            kind.anchors += _Anchor(0 * typical, *at_rest), *others[:1]
            self._kinds[key] = kind
        return self._kinds[key]

    def _anchor(self, batch: _Batch, kind: _Kind, row: int, own: Ints, samples: Ints) -> _Anchor:
        """Evaluate an edge at its `own` samples, and make its features an anchor.

        The anchor is exact at `samples`, and elsewhere is carried from the one before.
        """
        outputs = self._evaluate(batch, np.full(own.size, row), own)
        if own.size < samples.size or self._chunk.departures:
            lead = self._features[np.full(samples.size, row)]
            outputs = batch.table.outputs(lead, samples)
        target, earlier = self._target(batch.phase), kind.anchors[-1]
        features = self._features[row].astype(target.dtype)
        excess = np.tensordot(kind.terms(features - earlier.features), kind.weights, 1)
        excess += earlier.excess + _fall(earlier.target, target)
        excess[0, samples] = (outputs - target[0]).max(axis=1)
        excess[1, samples] = -(outputs + target[1]).min(axis=1)
        kind.anchors.append(_Anchor(features, excess, target))
        return kind.anchors[-1]

    def _departure_terms(self, batch: _Batch) -> tuple[Array, Array]:
        """Return the lengths of the edges' departures, and their weights at each sample."""
        if not self._chunk.departures:
            empty = np.empty((0, batch.table.time.size), self._basis.dtype)
            return np.empty((batch.rows.size, 0), empty.dtype), empty
        lengths = self._departure_length[batch.rows], self._departure_length[batch.rows + 1]
        return np.hstack(lengths, dtype=self._basis.dtype), batch.table.departure_weights

    def _evaluate(self, batch: _Batch, rows: Ints, samples: Ints) -> Array:
        """Widen the envelopes over some instants, and return their outputs."""
        table, chunk = batch.table, self._chunk
        if chunk.departures:
            own, edges = np.unique(rows, return_inverse=True)
            before, after = (self._march.amperes(chunk, levels) for levels in (own, own + 1))
            outputs = table.by_ports(before, after, chunk.state[own], edges, samples)
        else:
            outputs = table.outputs(self._features[rows], samples)
        time = chunk.edges.start + chunk.edges.offset[rows] + table.time[samples]
        self._widen(batch.phase, outputs, time)
        return outputs

    def _widen(self, phase: int, outputs: Array, time: Floats) -> None:
        for side, most in enumerate((outputs.max(axis=0), -outputs.min(axis=0))):
            np.maximum(self.of_bin[side], most, out=self.of_bin[side])
            if (wider := np.flatnonzero(most > self.of_phase[phase, side])).size:
                self.of_phase[phase, side, wider] = most[wider]
                when = (_SIGNS[side] * outputs.T[wider]).argmax(axis=1)
                self.time[phase, side, wider] = time[when]


def _fall(then: Array, now: Array) -> Array:
    """Return the most by which a target has fallen, (sides, 1); below zero if it all rose."""
    return np.asarray((then - now).max(axis=1, keepdims=True))
