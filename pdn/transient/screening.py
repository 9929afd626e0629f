"""The peak search for many ports: like edges are screened in batches, on tabulated responses.

An instant must be evaluated unless, at every output and on both sides, it stays within the

    target = min(its phase's envelope + tolerance, its bin's envelope + the bins' tolerance)

`sieve.py` finds those that may not. They are evaluated at every output, which raises the target.
"""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from pdn.base.arrays import Array, Floats, Ints
from pdn.load.drive import Drive
from pdn.reduction.model import ReducedModel
from pdn.transient.envelope import Envelope
from pdn.transient.halves import in_halves
from pdn.transient.march import March
from pdn.transient.protocol import Progress, silent
from pdn.transient.search import Search, moved
from pdn.transient.sieve import SIGNS, LikeEdges, Sieve
from pdn.transient.spaced import SpacedMarch, needs_spaced_march
from pdn.transient.tabulated import EdgeTable, sample_times

# Shares of the tolerance. The rest is for rounding.
BETWEEN_SAMPLES, _SCREENED, _FORGOTTEN_MODES = 0.65, 0.3, 0.03
_SINGLE_PRECISION = 1e-4  # of the largest static drop: the least tolerance that it serves
_MOST_RAMPS = 12  # each has a table
_INSTANTS_AT_ONCE = 128
_PRIMING_STRIDE, _PRIMING_EDGES = 8, 2048  # samples and edges from which a first peak is guessed
_FAR_BELOW = -1e3  # V; stands for an empty envelope, as infinities would not subtract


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
            time = sample_times(march, ramp, longest, BETWEEN_SAMPLES * tolerance)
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

        found = reduce(Envelope.joined, in_halves(search, drive.load, bins, advance))
        by_phase = np.where(found.by_phase > _FAR_BELOW, found.by_phase.astype(float), -np.inf)
        by_bin = np.minimum(found.by_bin + extra, by_phase.max(axis=0)).clip(self.floor[:, None])
        time = moved(found.time, drive.load, whole)
        return Envelope(by_phase, by_bin, time, model.error + self.tolerance)


def search_for(model: ReducedModel, drive: Drive, tolerance: float) -> ScreenedSearch | Search:
    """Return whichever search suits a load."""
    return ScreenedSearch.of(model, drive, tolerance) or Search(March(model, drive), tolerance)


class _Screen:
    """One search under way: its envelopes so far."""

    def __init__(self, search: ScreenedSearch, march: SpacedMarch, extra: float) -> None:
        self._march, self._sieve, self._basis = march, Sieve(march, search.tables), search.basis
        self._floor = search.floor[:, None].astype(search.basis.dtype)
        self._allowed, self._extra = _SCREENED * search.tolerance, extra
        shape = len(march.drive.load.phases), 2, search.basis.shape[1]
        self.of_phase = np.full(shape, _FAR_BELOW, dtype=search.basis.dtype)
        self.of_bin, self.time = self.of_phase[0].copy(), np.zeros(shape)

    def over(
        self, bins: Floats, start: float, stop: float, memory: float, advance: Progress
    ) -> Envelope:
        """Search from `start` to `stop`, in seconds, on a model that forgets within `memory`."""
        by_bin = np.full((bins.size - 1, *self.of_bin.shape), -np.inf)
        for chunk in self._march.chunks(max(start - memory, 0), stop):
            self._sieve.take_up(chunk)
            first, last = max(chunk.edges.start, start), min(chunk.edges.stop, stop)
            lows, highs = np.maximum(bins[:-1], first), np.minimum(bins[1:], last)
            for number in np.flatnonzero(lows <= highs):
                self.of_bin[:] = np.maximum(by_bin[number], _FAR_BELOW)
                self._cover(lows[number] - chunk.edges.start, highs[number] - chunk.edges.start)
                by_bin[number] = self.of_bin
            advance(max(last - first, 0.0))
        return Envelope(self.of_phase, by_bin, self.time, 0.0)

    def _cover(self, start: float, stop: float) -> None:
        """Widen the envelopes over a stretch of one bin, in seconds from the chunk's start."""
        edges, model = self._sieve.chunk.edges, self._march.model
        first = int(np.searchsorted(edges.offset[1:-1], start, side="right"))
        last = max(int(np.searchsorted(edges.offset[1:-1], stop)), first)
        for row, time in (first, start), (last, stop):
            into = np.array([max(time - edges.offset[row], 0)])
            patterns = model.patterns(*self._march.in_edge(self._sieve.chunk, row, into))
            outputs = patterns.astype(self._basis.dtype) @ self._basis
            self._widen(edges.phase[row], outputs, np.array([edges.start + time]))

        batches = list(self._batches(np.arange(first, last + 1), start, stop))
        self._prime(batches)
        for batch in batches:
            self._sieve.sift(
                batch, partial(self._target, batch.phase), partial(self._evaluate, batch)
            )

    def _batches(self, rows: Ints, start: float, stop: float) -> Iterator[LikeEdges]:
        edges = self._sieve.chunk.edges
        since = start - edges.offset[rows]
        until = np.minimum(stop - edges.offset[rows], edges.length[rows])
        # An edge ends at the first sample of the next, which so counts for both their phases.
        follow_others = rows[1:][np.diff(edges.phase[rows]) != 0]
        phase = np.append(edges.phase[rows], edges.phase[follow_others - 1])
        since, until = (np.pad(ends, (0, follow_others.size)) for ends in (since, until))
        rows = np.append(rows, follow_others)

        for table, own_phase, alike in self._sieve.groups(rows, phase):
            first = np.searchsorted(table.time, since[alike])
            last = np.searchsorted(table.time, until[alike], side="right")
            if (some := first < last).any():
                yield LikeEdges(table, own_phase, rows[alike][some], first[some], last[some])

    def _prime(self, batches: list[LikeEdges]) -> None:
        """Evaluate the likeliest peak of each phase and side, so that the rest have a target."""
        best: dict[tuple[int, int], tuple[float, LikeEdges, int, int]] = {}
        for batch in batches:
            count = _PRIMING_EDGES // len(batches) + 1
            samples = np.arange(0, batch.last.max(), _PRIMING_STRIDE)
            centre = self._sieve.features[batch.rows[:count]] @ batch.table.centre[:, samples]
            counts = (batch.first[:count, None] <= samples) & (samples < batch.last[:count, None])
            for side, sign in enumerate(SIGNS):
                values = np.where(counts, sign * centre, -np.inf)
                edge, sample = divmod(int(values.argmax()), samples.size)
                if values[edge, sample] > best.get((batch.phase, side), (-np.inf,))[0]:
                    best[batch.phase, side] = values[edge, sample], batch, edge, samples[sample]
        for _, batch, edge, sample in best.values():
            near = np.arange(-_PRIMING_STRIDE, _PRIMING_STRIDE, 2) + sample
            near = near[(near >= batch.first[edge]) & (near < batch.last[edge])]
            self._evaluate(batch, np.full(near.size, batch.rows[edge]), near)

    def _target(self, phase: int) -> Array:
        least = np.minimum(self.of_phase[phase], self.of_bin + self._extra)
        return np.asarray(np.maximum(least, self._floor) + self._allowed)

    def _evaluate(self, batch: LikeEdges, rows: Ints, samples: Ints) -> None:
        """Widen the envelopes over some instants."""
        table, edges = batch.table, self._sieve.chunk.edges
        time = edges.start + edges.offset[rows] + table.time[samples]
        # Instants of one octave of time go together, as later ones need fewer modes.
        order = np.argsort(np.frexp(table.time[samples])[1], kind="stable")
        for start in range(0, order.size, _INSTANTS_AT_ONCE):
            some = order[start : start + _INSTANTS_AT_ONCE]
            outputs = self._sieve.outputs(table, rows[some], samples[some])
            self._widen(batch.phase, outputs, time[some])

    def _widen(self, phase: int, outputs: Array, time: Floats) -> None:
        for side, most in enumerate((outputs.max(axis=0), -outputs.min(axis=0))):
            np.maximum(self.of_bin[side], most, out=self.of_bin[side])
            if (wider := np.flatnonzero(most > self.of_phase[phase, side])).size:
                self.of_phase[phase, side, wider] = most[wider]
                when = (SIGNS[side] * outputs.T[wider]).argmax(axis=1)
                self.time[phase, side, wider] = time[when]
