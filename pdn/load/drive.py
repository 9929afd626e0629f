"""A load as a circuit sees it: a piecewise-linear waveform and a delay at each port.

    u_p(t) = w(t - delay_p)         w(t) = w_0 + sum_k dw_k clip((t - t_k) / ramp_k, 0, 1)

Edge `k` is one term of that sum: a ramp at `t_k`, and the hold after it until the next edge. The
times at which some port's slope changes are breakpoints. Edges are expanded a chunk at a time, so
a load of any length takes little memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Array, Bools, Floats, Ints
from pdn.load.correction import Correction
from pdn.load.edges import UNLIKE, Edges, superposed, with_bursts
from pdn.load.program import CHUNK, Load

_KIND_HASH = 131  # a prime above the usual number of kinds, so that pairs of them seldom collide
_DRAWS_AT_ONCE = 2**15  # which stay in the cache
_FIRST_CLUSTER_STREAM = 2  # of random numbers; the two before it are the jitter's


class Departures(NamedTuple):
    """The shares by which clusters depart from their channels, at each level of some edges."""

    row: Ints  # (edges + 1,), into `share`; the gaps between kernels all have its first row
    share: Array  # (rows, clusters + 1); the last column, which the cluster -1 selects, is zero


@dataclass(frozen=True, eq=False)
class Drive:
    """Port `p` draws channel `channel[p]` of the load, as cluster `cluster[p]` runs it.

    Ports that follow one waveform at fixed delays are folded: `edges` gives the waveform once,
    and the solver applies `delay`. That holds while every cluster finishes an edge before the
    first starts the next. Otherwise each port has a waveform of its own, already delayed.
    """

    load: Load
    channel: Ints  # (ports,)
    cluster: Ints  # (ports,), from 0; -1 for a port outside every cluster
    fold: bool = True
    hold: float = 0.0  # s for which the last current goes on, so that its edge can ring out
    # What feedback adds at the last ports. Only a `CorrectedDrive` has any.
    corrections: tuple[Correction, ...] = field(default=(), kw_only=True)

    @classmethod
    def direct(cls, load: Load) -> "Drive":
        """One port for each channel, with no clusters."""
        count = len(load.channels)
        return cls(load, np.arange(count), np.full(count, -1))

    @property
    def duration(self) -> float:
        return self.load.duration + self.hold

    @property
    def is_load(self) -> Bools:
        """Which ports draw the load's current, and carry no correction, (ports,)."""
        return np.arange(self.channel.size) < self.channel.size - len(self.corrections)

    @property
    def waveforms(self) -> int:
        """How many columns `Edges.current` has."""
        return len(self.load.channels) if self._shared else self.channel.size

    @property
    def waveform(self) -> Ints:
        """The column of `Edges.current` that each port follows."""
        return self.channel if self._shared else np.arange(self.channel.size)

    @cached_property
    def delay(self) -> Floats:
        """Seconds by which each port lags its waveform."""
        return self.skew if self._folded else np.zeros_like(self.skew)

    @cached_property
    def limits(self) -> tuple[Floats, Floats, Floats]:
        """Bounds on each port's lowest current, highest current (A) and slew (A/s)."""
        load = self.load
        spread = load.most_scatter - 1
        ends, bursting = [load.initial, load.current.min(axis=0), load.current.max(axis=0)], 0.0
        for number, burst in enumerate(activity.burst for activity in load.activities):
            if burst and (rows := load.current[load.activity == number]).size:
                for gain in 1 + burst.depth * (np.arange(2) - burst.duty):
                    ends += gain * rows.min(axis=0), gain * rows.max(axis=0)
                swing = (1 + spread) * burst.depth * abs(rows).max(axis=0)
                bursting = np.maximum(bursting, swing / burst.ramp)
        low, high = np.min(ends, axis=0), np.max(ends, axis=0)
        low, high = low - spread * abs(low), high + spread * abs(high)
        slew = (high - low) / load.ramp.min()
        # Bursts wait for their own edge's ramp, so only a longer one can still be under way.
        slew = slew + bursting if np.ptp(load.ramp) else np.maximum(slew, bursting)
        in_table_order = (
            load.runs.size == 1 and load.runs["count"][0] == load.steps == load.ramp.size
        )
        if in_table_order and not (spread or np.any(bursting)) and (load.ramp <= load.length).all():
            change = np.diff(load.current, axis=0, prepend=load.initial[None])
            slew = (np.abs(change) / load.ramp[:, None]).max(axis=0)
        elif not (spread or np.any(bursting)) and np.array_equal(load.ramp, load.length):
            slew = _looped_slew(load)
        return low[self.channel], high[self.channel], slew[self.channel]

    @cached_property
    def spacing(self) -> float:
        """A time in which at most one ramp starts and one ends, bursts included."""
        load = self.load
        bursts = [a.burst.ramp for a in load.activities if a.burst]
        if bursts or self._rest <= 0:
            return float(self._rest + min([load.ramp.min(), *bursts]))
        rows, before = load.transitions()
        before[before < 0] = load.runs["first"][-1] + load.runs["count"][-1] - 1  # as if it looped
        ends_sooner = np.maximum(load.ramp[before] - load.ramp[rows], 0)
        return float((self._shortest[before] - ends_sooner).min())

    @property
    def recorded(self) -> bool:
        """Whether the load is samples, of which no two are expected to respond alike."""
        return len(self.load.activities) == 1 and self.load.steps == self.load.length.size

    @property
    def breakpoints(self) -> float:
        """About how many times some port's slope changes."""
        bursts = [self.duration / a.burst.period for a in self.load.activities if a.burst]
        edges = self.load.steps + 2 * max(bursts, default=0)
        per_edge = 2 if (self.load.ramp != self.load.length).any() else 1
        return float(edges * per_edge * np.unique(self.skew).size)

    @property
    def rest(self) -> float:
        """The least time that every port holds still at the end of an edge."""
        return max(self._rest - self.skew.max(), 0.0) if self._folded else 0.0

    @property
    def spaced(self) -> bool:
        """Whether every port ends each ramp before any starts the next, and nothing bursts."""
        bursts = any(activity.burst for activity in self.load.activities)
        return self._folded and self._rest >= 0 and not (bursts or self.corrections)

    def held(self, seconds: float) -> "Drive":
        """Go on with the last current for at least so long, and until every ramp is over."""
        overhang = max(self.load.ramp.max() - self._shortest.min(), 0) if self._rest < 0 else 0
        return replace(self, hold=seconds + 2 * self.skew.max() + overhang + self.load.ramp[-1])

    def with_ring_out(self, bins: Floats) -> Floats:
        """Stretch a last bin that reaches the end of the load over the hold."""
        return np.append(bins[:-1], self.duration if bins[-1] >= self.load.duration else bins[-1])

    def condensed(self, memory: float, keep: Floats) -> "Drive":
        """The same ports, on `Load.condensed`."""
        short = self.load.condensed(memory, keep)
        return self if short is self.load else replace(self, load=short)

    def edges(self, start: float = 0.0, stop: float = np.inf) -> Iterator[Edges]:
        """Yield chunks that cover a stretch of time, in which each ramp ends within its edge."""
        source = np.arange(self.waveforms) if self._folded or self.load.variation else self.channel
        late = np.zeros(source.size) if self._folded else self.skew
        overhang = max((self.load.ramp - self._shortest).max(), 0) + late.max()
        lead = start - 2 * overhang
        played = (chunk.within(lead, stop) for chunk in self._chunks(lead, stop))
        for chunk in superposed(played, source, late):
            if chunk.stop >= min(start, self.duration * (1 - 1e-12)) and chunk.start <= stop:
                yield chunk.within(start, stop)

    def by_channel(
        self, start: float, stop: float, precision: type
    ) -> Iterator[tuple[Edges, Departures | None]]:
        """Yield chunks of a `spaced` drive with a column for each channel, and its variation apart.

        `precision` is the floating-point type of the departures.
        """
        load = self.load
        chunks = self._chunks(start, stop, varied=False)
        for number, whole in enumerate(chunks, load.chunk_at(start)):
            chunk = whole.within(start, stop)
            if chunk.stop < min(start, self.duration * (1 - 1e-12)) or chunk.start > stop:
                continue
            skipped = np.searchsorted(whole.offset[1:-1], start - whole.start)
            first = min(number * CHUNK, load.steps) + skipped
            levels = np.arange(first - 1, first + chunk.length.size)
            yield chunk, self._departures(levels, precision) if load.variation else None

    def edge_before(self, time: float) -> tuple[float, float]:
        """Return when the latest edge to start before `time` started, and its ramp."""
        time = max(time - 4 * float(np.spacing(time)), 0.0)
        began, ramp = 0.0, float(self.load.ramp[self.load.runs["first"][0]])
        for chunk in self.edges(time, time):
            for part in chunk.unrolled(time, time):
                if row := int(np.searchsorted(part.offset[:-1], time - part.start)):
                    began, ramp = part.start + part.offset[row - 1], part.ramp[row - 1]
        return float(began), float(ramp)

    def points(self, start: float = 0.0, stop: float = np.inf) -> tuple[Floats, Floats]:
        """Return the breakpoints of a stretch: seconds from `start`, and amperes at each port."""
        flat = replace(self, fold=False)
        span = min(stop, self.duration) - start
        times, currents = [], []
        for chunk in flat.edges(start, stop):
            for part in chunk.unrolled(start, stop):
                begins = part.offset[:-1] + (part.start - start)
                held = part.ramp < part.length * (1 - 1e-12)
                keep = np.column_stack([np.ones_like(held), held]).ravel()
                levels = np.repeat(np.vstack([part.before, part.current]), 2, axis=0)[1:-1]
                times.append(np.column_stack([begins, begins + part.ramp]).ravel()[keep])
                currents.append(levels[keep])
        time = np.append(np.concatenate(times), part.offset[-1] + (part.start - start))
        current = np.vstack([*currents, part.current[-1]])[:, flat.waveform]
        inside = (time > 1e-12 * span) & (time < span * (1 - 1e-12))
        ends = interpolate(np.array([0, span]), time, current)
        return np.r_[0, time[inside], span], np.vstack([ends[0], current[inside], ends[1]])

    @property
    def _shared(self) -> bool:
        return self._folded and not self.load.variation

    @cached_property
    def skew(self) -> Floats:
        """Seconds by which each port lags its channel."""
        return self.load.skew * np.maximum(self.cluster, 0) / max(self.cluster.max(), 1)

    @cached_property
    def _shortest(self) -> Floats:
        return self.load.length * (1 - self.load.jitter)

    @cached_property
    def _rest(self) -> float:
        rest = float((self._shortest - self.load.ramp).min())
        return min(rest, 0.0) if any(a.burst for a in self.load.activities) else rest

    @cached_property
    def _folded(self) -> bool:
        load, lag = self.load, self.skew.max()
        bursts = [a.burst for a in load.activities if a.burst]
        rests = [b.shortest - b.ramp for b in bursts]
        least_hold = min([(self._shortest - load.ramp).min(), *rests])
        return not lag or (self.fold and least_hold >= lag)

    def _departures(self, steps: Ints, precision: type) -> Departures:
        """The step -1 is the operating point, and one past the last is the hold."""
        load, clusters = self.load, self.cluster.max() + 1
        index = steps.clip(0, load.steps - 1)
        run = np.searchsorted(load.run_offset, index, side="right") - 1
        rows = load.runs["first"][run] + (index - load.run_offset[run]) % load.runs["count"][run]
        is_kernel = np.array([activity.kernel for activity in load.activities])
        varies = is_kernel[load.activity[rows]] & (steps >= 0)
        index = index[varies]
        streams = range(_FIRST_CLUSTER_STREAM, _FIRST_CLUSTER_STREAM + clusters)
        share = np.zeros((clusters + 1, index.size + 1), dtype=precision)
        at_once = _DRAWS_AT_ONCE // (index.size + 1) + 1
        for own in (slice(first, first + at_once) for first in range(0, clusters, at_once)):
            share[:-1][own, 1:] = load.variation * load.draws(index, streams[own])
        return Departures(np.cumsum(varies) * varies, share.T)

    def _chunks(self, start: float, stop: float, varied: bool = True) -> Iterator[Edges]:
        load, varied = self.load, varied and bool(self.load.variation)
        first = load.chunk_at(start)
        before = load.initial[self.channel] if varied else load.initial
        if first:
            end = float(load.chunk_start[first])
            before = self._chunk(first - 1, before, (end, end) if varied else None).current[-1]
        for number in range(first, load.chunk_at(stop) + 1):
            chunk = self._chunk(number, before, (start, stop) if varied else None)
            before = chunk.current[-1]
            yield chunk
        if self.hold and stop >= load.duration:
            yield Edges(
                start=load.duration,
                before=before,
                length=np.array([self.hold]),
                ramp=load.ramp[-1:],
                current=before[None],
                kind=np.array([UNLIKE]),
                phase=chunk.phase[-1:].astype(np.int64),
                cycles=np.array([1]),
            )

    def _chunk(self, number: int, before: Floats, varied: tuple[float, float] | None) -> Edges:
        """Expand a chunk by channel or, only around the times `varied`, by port."""
        load = self.load
        index, rows, runs = load.played(number)
        start, length = float(load.chunk_start[number]), load.lengths(index, rows)
        current = load.currents(index, rows)
        if varied:
            ends = np.cumsum(length)
            low, high = np.searchsorted(ends, np.array(varied) - start)
            # Spare edges on both sides, since the first is left with the chunk's own `before`.
            near = slice(max(low - 2, 0), high + 2)
            start += float(ends[near.start - 1]) if near.start else 0.0
            index, rows, runs, length = index[near], rows[near], runs[near], length[near]
            row, share = self._departures(index, np.float64)
            current = current[near][:, self.channel] * (1 + share[row][:, self.cluster])
        edges = Edges(
            start,
            before,
            length,
            load.ramp[rows],
            np.ascontiguousarray(current),
            load.activity[rows],
            load.runs["phase"][runs],
            np.ones_like(rows),
        )
        if any(activity.burst for activity in load.activities):
            edges = with_bursts(edges, load.activities, self.skew.max())
        if self.recorded:
            return replace(edges, kind=np.full_like(edges.kind, UNLIKE))
        if len(load.activities) == 1 and not load.activities[0].burst:
            return replace(edges, kind=rows)  # samples that loop: each is like its own repeats
        # A gap responds to the kernel that it follows, so the kind takes in both.
        return replace(edges, kind=edges.kind * _KIND_HASH + np.roll(edges.kind, 1))


def _looped_slew(load: Load) -> Floats:
    """Return each channel's fastest change, in A/s, for points joined by lines that may loop."""
    rows, before = load.transitions()
    change = load.current[rows] - np.vstack([load.current, load.initial])[before]
    return np.asarray((np.abs(change) / load.ramp[rows, None]).max(axis=0))


def interpolate(at: Floats, time: Floats, current: Floats) -> Floats:
    """Return each column of `current` at the times `at`, holding the first and last values."""
    return np.column_stack([np.interp(at, time, column) for column in current.T])
