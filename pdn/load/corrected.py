"""A load with one more port, which carries a regulator's correction in volts."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pdn.arrays import Array, Floats, Ints, spans
from pdn.load.drive import Drive
from pdn.load.edges import UNLIKE, Edges

CORRECTION = "regulator correction"  # the channel's name


@dataclass(frozen=True, eq=False)
class Correction:
    """A piecewise-linear voltage that is mostly zero. Events that are alike share their corners."""

    start: Floats  # s, (events,), increasing
    first: Ints  # (events,), each one's first corner
    count: Ints  # (events,)
    offset: Floats  # s, (corners,), from the start of the event
    volts: Floats  # (corners,)

    def corners(self, start: float, stop: float) -> tuple[Floats, Floats]:
        """Return seconds from `start`, and volts, for the events near a stretch of time."""
        low, high = np.searchsorted(self.start, [start, stop])
        near = slice(max(low - 1, 0), high + 1)
        count = self.count[near]
        rows = spans(self.first[near], count)
        time = np.repeat(self.start[near] - start, count) + self.offset[rows]
        return np.maximum.accumulate(time), self.volts[rows]

    def take(self, events: Array) -> "Correction":
        return replace(
            self, start=self.start[events], first=self.first[events], count=self.count[events]
        )

    def bending(self, window: float) -> float:
        """Bound the sum of all changes of slope within any `window` of time, in V/s.

        Each event counts as starting and ending level, so this is twice the steepest slope or more.
        """
        gaps, last = np.diff(self.offset), self.first + self.count - 1
        slope = np.divide(np.diff(self.volts), gaps, np.zeros_like(gaps), where=gaps > 0)
        turned = np.append(0, np.cumsum(abs(np.diff(slope))))
        each = turned[last - 1] - turned[self.first] + abs(slope[self.first]) + abs(slope[last - 1])
        total, ends = np.append(0, np.cumsum(each)), self.start + self.offset[last]
        return float(
            (total[np.searchsorted(self.start, ends + window)] - total[:-1]).max(initial=0)
        )

    def strays_from(self, other: "Correction") -> float:
        """Return the most that a corner differs from another correction for the same load."""
        if not (self.start.size and other.start.size):
            return float(abs(self.volts).max(initial=0))
        match = np.searchsorted(other.start[:-1], self.start)
        shared = other.start[match] == self.start
        pairs = self.first * (other.volts.size + 1) + shared * (other.first[match] + 1)
        unlike = np.sort(np.unique(pairs, return_index=True)[1])
        mine, theirs = self.take(unlike), other.take(match[unlike])
        time, volts = mine.corners(0, np.inf)
        ends = theirs.start + theirs.offset[theirs.first + theirs.count - 1]
        time = np.minimum(time, np.repeat(ends, mine.count))
        there = np.interp(time, *theirs.corners(0, np.inf)) * np.repeat(shared[unlike], mine.count)
        return float(abs(volts - there).max())


@dataclass(frozen=True, eq=False)
class CorrectedDrive(Drive):
    """The last port follows `correction`. Its channel of the load is a placeholder of zeros."""

    fold: bool = False
    correction: Correction = field(kw_only=True)

    @classmethod
    def of(cls, drive: Drive, correction: Correction) -> "CorrectedDrive":
        load = drive.load
        wider = replace(
            load,
            channels=(*load.channels, CORRECTION),
            initial=np.append(load.initial, 0),
            current=np.pad(load.current, ((0, 0), (0, 1))),
        )
        ports = np.append(drive.channel, len(load.channels)), np.append(drive.cluster, -1)
        return cls(wider, *ports, correction=correction)

    @cached_property
    def limits(self) -> tuple[Floats, Floats, Floats]:
        low, high, slew = (np.copy(v) for v in Drive(self.load, self.channel, self.cluster).limits)
        volts = self.correction.volts
        low[-1], high[-1] = volts.min(initial=0), volts.max(initial=0)
        # The solver allows each port two corners of its whole slew in one spacing.
        slew[-1] = self.correction.bending(self.spacing) / 2
        return low, high, slew

    @property
    def rest(self) -> float:
        return 0.0

    def condensed(self, memory: float, keep: Floats) -> "CorrectedDrive":
        """Drop repeats of a run only from where their corrections, too, are all the same."""
        load, events = self.load, self.correction
        repeats, late = load.runs["repeat"], events.start + 16 * np.spacing(load.duration)
        run, period = load.run_at(late), np.diff(load.run_start) / repeats
        repeat, phase = np.divmod((late - load.run_start[run]) / period[run], 1)
        ends = np.cumsum(repeats)
        played = ends[run] - repeats[run] + np.minimum(repeat.astype(np.int64), repeats[run] - 1)
        # Repeats that were solved alike use the same corners at the same points of the run.
        mark = np.bincount(played, 1 + events.first + phase, ends[-1])
        changes = np.append(0, np.flatnonzero(abs(np.diff(mark)) > 1e-5) + 1)
        unsettled = (changes[np.searchsorted(changes, ends) - 1] - ends + repeats).clip(0)
        short = load.condensed(memory + unsettled * period, np.append(keep, load.run_start[-2]))
        if short is load:
            return self
        moved = replace(events, start=events.start - load.run_start[run] + short.run_start[run])
        kept = (repeat < short.runs["repeat"][run]) | (late >= load.duration)
        return replace(self, load=short, correction=moved.take(kept))

    def edges(self, start: float = 0.0, stop: float = np.inf) -> Iterator[Edges]:
        for chunk in super().edges(start, stop):
            time, volts = self.correction.corners(chunk.start, chunk.stop)
            low, high = np.searchsorted(time, [0, chunk.offset[-1]])
            if volts[max(low - 1, 0) : high + 1].any():
                for part in chunk.unrolled(start, stop):
                    if part.stop >= min(start, chunk.stop) and part.start <= stop:
                        yield self._spliced(part).within(start, stop)
            else:
                yield chunk

    def _spliced(self, edges: Edges) -> Edges:
        """Cut steps at the correction's corners, and fill in its column."""
        time, volts = self.correction.corners(edges.start, edges.stop)
        begins, sliver = edges.offset[:-1], 16 * np.spacing(edges.stop)
        inner = _clear_of(time, edges.offset, sliver)
        live = np.interp(edges.offset, time, volts) != 0
        cut = live[:-1] | live[1:]
        cut[np.searchsorted(begins, inner) - 1] = True
        own = np.union1d(edges.offset, _clear_of((begins + edges.ramp)[cut], edges.offset, sliver))
        corners = np.union1d(own, _clear_of(inner, own, sliver))
        current = edges.current_at(corners)
        current[:, self.waveform[-1]] = np.interp(corners, time, volts)
        length = np.diff(corners)
        step = np.searchsorted(begins, corners[:-1] + length / 2) - 1
        piece = np.arange(step.size) - np.searchsorted(step, step)
        return Edges(
            edges.start,
            current[0],
            length,
            np.where(cut[step], length, np.minimum(edges.ramp[step], length)),
            current[1:],
            np.where(edges.kind[step] == UNLIKE, UNLIKE, edges.kind[step] * 61 + piece),
            edges.phase[step],
            np.ones_like(step),
        )


def _clear_of(times: Floats, corners: Floats, sliver: float) -> Floats:
    """Keep the times that lie between `corners`, and further than rounding from each."""
    after = np.searchsorted(corners, times).clip(1, corners.size - 1)
    return np.asarray(
        times[np.minimum(corners[after] - times, times - corners[after - 1]) > sliver]
    )
