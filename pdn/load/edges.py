"""A stretch of expanded load, and the ways to reshape it.

    w(t) = before + sum_k (current_k - current_(k-1)) clip((t - t_k) / ramp_k, 0, 1)

Each term is an edge, which lasts until the next one starts. Two edges that repeat are a train, and
are held once. The march needs each ramp to end within its own edge; where ramps overlap,
superposition turns the sum into one edge from each breakpoint to the next.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdn.base.arrays import Array, Floats, Ints, spans
from pdn.load.program import CHUNK, Activity

UNLIKE = -1  # the kind of an edge that there is no point in comparing with others
_BURST_PIECES = 5  # the ramp, then high and low of the first cycle, then those of the train
_TRAIN_PIECE = 3
_PIECE_HASH = (
    61  # a prime above the usual number of pieces of an edge, so that kinds seldom collide
)


@dataclass(frozen=True, eq=False)
class Edges:
    """Edges in the order they play. Times are offsets, so late edges keep their precision."""

    start: float  # s
    before: Floats  # A, (waveforms,): the current that the first edge leaves
    length: Floats  # s, (edges,)
    ramp: Floats  # s
    current: Floats  # A, (edges, waveforms)
    kind: Ints  # edges of one kind are likely to respond alike; only a hint
    phase: Ints
    cycles: Ints  # above 1: this edge and the next play that many times, and end where they began

    @cached_property
    def offset(self) -> Floats:
        """When each edge first starts, from `start`, and then when the last one ends."""
        plays = np.maximum(self.cycles, np.append(1, self.cycles[:-1]))
        elapsed = np.append(0, np.cumsum(self.length * plays))
        trains = np.flatnonzero(self.cycles > 1)
        elapsed[trains + 1] = elapsed[trains] + self.length[trains]
        return elapsed

    @property
    def stop(self) -> float:
        return self.start + float(self.offset[-1])

    def take(self, rows: Array, start: float, before: Floats) -> "Edges":
        floats = self.length[rows], self.ramp[rows], self.current[rows]
        return Edges(start, before, *floats, self.kind[rows], self.phase[rows], self.cycles[rows])

    def within(self, start: float, stop: float) -> "Edges":
        """Keep the edges, and whole trains, that overlap a stretch of time."""
        if start <= self.start and self.stop <= stop:
            return self
        low, high = np.searchsorted(self.offset[1:-1], np.array([start, stop]) - self.start)
        if low > 0 and self.cycles[low - 1] > 1:  # the second edge of a train
            low -= 1
        if self.cycles[high] > 1:  # the first
            high += 1
        before = self.current[low - 1] if low else self.before
        return self.take(np.arange(low, high + 1), self.start + self.offset[low], before)

    def unrolled(self, start: float = -np.inf, stop: float = np.inf) -> Iterator["Edges"]:
        """Spell out every cycle of every train near a stretch of time, a chunk at a time."""
        if (self.cycles == 1).all():
            yield self
            return
        heads = np.flatnonzero(np.append(1, self.cycles[:-1]) == 1)
        width = 1 + (self.cycles[heads] > 1)
        position = np.append(0, np.cumsum(self.cycles[heads] * width))
        period = np.diff(self.offset[np.append(heads, -1)]) / self.cycles[heads]
        for first in range(0, position[-1], CHUNK):
            ends = np.array([first, min(first + CHUNK, position[-1]) - 1])
            item = np.searchsorted(position, ends, side="right") - 1
            cycle, half = np.divmod(ends - position[item], width[item])
            begins = self.start + self.offset[heads[item] + half] + cycle * period[item]
            if begins[0] > stop or begins[1] + period[item[1]] < start:
                continue
            played = np.arange(max(first - 1, 0), ends[1] + 1)
            item = np.searchsorted(position, played, side="right") - 1
            rows = heads[item] + (played - position[item]) % width[item]
            before, rows = (self.current[rows[0]], rows[1:]) if first else (self.before, rows)
            yield replace(self.take(rows, begins[0], before), cycles=np.ones_like(rows))

    def pieces(self, cuts: Floats) -> tuple[Ints, Ints]:
        """Return the edge that each piece between increasing offsets lies in, and a kind for it."""
        row = np.searchsorted(self.offset[:-1], cuts[:-1] + np.diff(cuts) / 2) - 1
        place_in_edge = np.arange(row.size) - np.searchsorted(row, row)
        kind = self.kind[row]
        return row, np.where(kind == UNLIKE, UNLIKE, kind * _PIECE_HASH + place_in_edge)

    def current_at(self, offset: Floats) -> Floats:
        """Return the currents at increasing offsets from `start`. Needs unrolled edges."""
        begins = self.offset[:-1]
        levels = np.vstack([self.before, self.current])
        first = np.searchsorted(offset, begins)
        # Every ramp that has started counts in full, less whatever it has still to do.
        current = levels[np.searchsorted(begins, offset, side="right")]
        counts = np.searchsorted(offset, begins + self.ramp) - first
        step = np.repeat(np.arange(counts.size), counts)
        point = spans(first, counts)
        to_do = 1 - (offset[point] - begins[step]) / self.ramp[step]
        for column, change in zip(current.T, np.diff(levels, axis=0).T, strict=True):
            column -= np.bincount(point, to_do * change[step], minlength=offset.size)
        return current


def with_bursts(edges: Edges, activities: tuple[Activity, ...], settle: float) -> Edges:
    """Split each bursting edge into its ramp, a first cycle, and a train of the other cycles.

    `edges.kind` must still be the activity. Bursts begin `settle` or more after the ramp ends.
    """
    bursts, never = [activity.burst for activity in activities], (np.inf, 0, 0, 0)
    table = [(b.period, b.duty, b.depth, b.ramp) if b else never for b in bursts]
    period, duty, depth, ramp = np.array(table)[edges.kind].T
    cycles = np.maximum((edges.length - edges.ramp - settle) / period - 1e-9, 0).astype(np.int64)
    period = np.where(cycles > 0, period, 0)
    pieces = 1 + 2 * np.minimum(cycles, 2)
    rows = np.repeat(np.arange(pieces.size), pieces)
    piece = spans(np.zeros_like(pieces), pieces)
    lead, high = piece == 0, piece % 2 == 1
    share = np.where(high, duty[rows], 1 - duty[rows])
    gain = np.where(lead, 1, 1 + np.where(high, 1, -1) * depth[rows] * (1 - share))
    return Edges(
        edges.start,
        edges.before,
        np.where(lead, (edges.length - cycles * period)[rows], period[rows] * share),
        np.where(lead, edges.ramp[rows], ramp[rows]),
        edges.current[rows] * gain[:, None],
        edges.kind[rows] * _BURST_PIECES + piece,
        edges.phase[rows],
        np.where(piece == _TRAIN_PIECE, cycles[rows] - 1, 1),
    )


def superposed(stream: Iterable[Edges], source: Ints, delay: Floats) -> Iterator[Edges]:
    """Add up ramps that overlap, with output `k` following waveform `source[k]` after `delay[k]`.

    In what comes out, every ramp ends within its own edge. With no delays, `source` must keep the
    waveforms as they are.
    """
    delays = np.unique(delay)
    carried: Edges | None = None  # the earlier edges whose ramps are not over
    for chunk in stream:
        if carried is None and not delays[-1] and (chunk.ramp <= chunk.length).all():
            yield chunk
            continue
        for unrolled in chunk.unrolled():
            count = unrolled.length.size
            for rows in np.array_split(np.arange(count), min(count, delays.size)):
                before = unrolled.current[rows[0] - 1] if rows[0] else unrolled.before
                own = unrolled.take(rows, unrolled.start + unrolled.offset[rows[0]], before)
                edges = _joined(carried, own) if carried else own
                yield _between_breakpoints(edges, own, source, delay)
                over = edges.offset[:-1] + edges.ramp + delays[-1] <= edges.offset[-1]
                first = int(np.argmin(over))
                before = edges.current[first - 1] if first else edges.before
                live = np.arange(first, over.size)
                carried = None if over.all() else edges.take(live, 0.0, before)


def _joined(early: Edges, late: Edges) -> Edges:
    names = "length", "ramp", "current", "kind", "phase", "cycles"
    columns = (np.concatenate([getattr(early, n), getattr(late, n)]) for n in names)
    return Edges(late.start - early.offset[-1], early.before, *columns)


def _between_breakpoints(edges: Edges, own: Edges, source: Ints, delay: Floats) -> Edges:
    """Cut the time of `own`, the last edges of `edges`, at every breakpoint of every output."""
    delays = np.unique(delay)
    begins, end = edges.offset[:-1], edges.offset[-1]
    origin = begins[-own.length.size]
    breakpoints = np.add.outer(np.append(begins, begins + edges.ramp), delays).ravel()
    inside = breakpoints[(breakpoints > origin) & (breakpoints < end)]
    breakpoints = np.unique(np.concatenate([begins[-own.length.size :], inside, [end]]))
    # Breakpoints that differ only by rounding would make a sliver with a meaningless slope.
    breakpoints = breakpoints[np.diff(breakpoints, prepend=-np.inf) > 8 * np.spacing(end)]
    current = np.empty((breakpoints.size, source.size))
    for late in delays:
        own_source = source[delay == late]
        followed = replace(
            edges, before=edges.before[own_source], current=edges.current[:, own_source]
        )
        current[:, delay == late] = followed.current_at(breakpoints - late)
    length = np.diff(breakpoints)
    row, kind = edges.pieces(breakpoints)
    ones = np.ones_like(row)
    return Edges(own.start, current[0], length, length, current[1:], kind, edges.phase[row], ones)
