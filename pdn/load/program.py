"""A load as a program: a table of steps, played in repeated runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pdn.base.arrays import Array, Floats, Ints
from pdn.base.display import Displayed, Section
from pdn.base.errors import InputError
from pdn.base.units import format_quantity

KINDS = ("tensor", "vector", "sram", "interconnect", "memory")
TOTAL = "total"
Basis = Literal["current", "power", "mixed"]
CHUNK = 2**14  # steps expanded at a time
MAX_STEPS = 500_000_000
MAX_CHANNELS = 4096
_ROUNDING = 1e-12  # of a load's largest current; a smaller change is arithmetic, and no edge

# A run plays steps `first` to `first + count` of the table `repeat` times. Its repeats are layers
# `layer`, `layer + 1`... of token `token`; -1 in either means that there is none.
RUN = np.dtype([(name, "i8") for name in ("first", "count", "repeat", "phase", "token", "layer")])


@dataclass(frozen=True)
class Burst:
    """A square modulation inside a step that keeps the step's mean current."""

    period: float  # s
    duty: float  # the share of each period spent high
    depth: float  # the swing, as a fraction of the step's current
    ramp: float  # s, no longer than the high time or the low time

    @property
    def shortest(self) -> float:
        """The lesser of the high time and the low time."""
        return min(self.duty, 1 - self.duty) * self.period


@dataclass(frozen=True)
class Activity:
    """What the chip does during a step."""

    name: str
    kernel: bool = False  # jitter and variation apply to kernels, and not to the gaps between them
    burst: Burst | None = None


class Moment(NamedTuple):
    """Where a time falls in the workload."""

    phase: str
    token: int | None
    layer: int | None
    kernel: str


class Span(NamedTuple):
    """A stretch of time in one phase."""

    phase: str
    start: float
    stop: float


@dataclass(frozen=True, eq=False)
class Load(Displayed):
    """Piecewise-linear current on named channels.

    Each step starts a linear ramp to its `current` that takes `ramp`, and the next step starts
    `length` later. Ramps that outlast their step add up, so charge does not depend on edge time.
    A channel is named for a kind of block (`KINDS`), for one block, or `TOTAL`.

    Attributes
    ----------
    initial, current
        Amperes before time zero, (channels,), and after each step, (steps, channels).
    length, ramp
        Seconds, (steps,). `runs` says which steps are played, and how often.
    duration
        Seconds.

    Examples
    --------
    >>> load = pdn.Load.from_points([0, 1e-6, 3e-6], [0, 10, 10])
    >>> load.channels, round(load.duration, 9)
    (('total',), 3e-06)
    """

    channels: tuple[str, ...]
    initial: Floats  # A, (channels,): the DC operating point before time zero
    length: Floats  # s, (steps,), above zero
    ramp: Floats  # s, (steps,), above zero
    current: Floats  # A, (steps, channels)
    activity: Ints  # (steps,), index into `activities`
    runs: Array  # of RUN, in time order
    activities: tuple[Activity, ...]
    phases: tuple[str, ...]
    jitter: float = 0.0  # each kernel's length and current vary uniformly within this fraction
    variation: float = 0.0  # as jitter, but of current alone and drawn for each cluster
    skew: float = 0.0  # s from the first cluster to the last, evenly spaced
    seed: int = 0
    may_pause: bool = False  # modelled or profiled, so any gap between its kernels can stretch
    averaged: bool = False  # telemetry, whose readings hide the peaks between them
    loops_on: bool = False  # the start of waveforms that repeat for ever
    # What stays the same on a rail of another voltage: these currents, or the power that they draw.
    basis: Basis = "current"

    def __post_init__(self) -> None:
        if not all(np.isfinite(a).all() for a in (self.initial, self.current, self.length)):
            raise InputError("the load has a time or current that is not finite; remove it")
        if not self.runs.size or not (self.length > 0).all() or not (self.ramp > 0).all():
            raise InputError("the load needs two or more points, with times that increase")
        if (self.runs["count"] * self.runs["repeat"].astype(float)).sum() > MAX_STEPS:
            raise InputError(f"the load is over the limit of {MAX_STEPS:,} edges; shorten it")
        if len(self.channels) > MAX_CHANNELS:
            raise InputError(f"the load is over the limit of {MAX_CHANNELS} channels; group them")

    @classmethod
    def from_points(
        cls, time: ArrayLike, current: ArrayLike, channels: tuple[str, ...] = (TOTAL,)
    ) -> "Load":
        """Join points by straight lines. The first point becomes time zero.

        Parameters
        ----------
        time
            Seconds, rising, (points,).
        current
            Amperes, (points,) or (points, channels).
        channels
            Their names.

        Returns
        -------
        Load
        """
        length = np.diff(np.asarray(time, dtype=float))
        levels = np.asarray(current, dtype=float).reshape(length.size + 1, len(channels))
        runs = np.array([(0, length.size, 1, 0, -1, -1)], dtype=RUN)
        activity = np.zeros(length.size, dtype=np.int64)
        names = (Activity(""),), ("waveform",)
        return cls(channels, levels[0], length, length, levels[1:], activity, runs, *names)

    @property
    def steps(self) -> int:
        """How many steps the program plays."""
        return int(self.run_offset[-1])

    @property
    def duration(self) -> float:
        """Seconds from time zero to the end of the last step."""
        return float(self.chunk_start[-1])

    @cached_property
    def edges(self) -> int:
        """How many times the current starts to change. Bursts are not counted."""
        first, repeat = self.runs["first"], self.runs["repeat"]
        last = first + self.runs["count"] - 1
        inside = np.append(0, np.cumsum((self.current[1:] != self.current[:-1]).any(axis=1)))
        before = np.vstack([self.initial, self.current[last[:-1]]])
        entering = (self.current[first] != before).any(axis=1)
        wrapping = (self.current[first] != self.current[last]).any(axis=1)
        return int(
            (repeat * (inside[last] - inside[first]) + (repeat - 1) * wrapping + entering).sum()
        )

    @cached_property
    def fastest_edge(self) -> float | None:
        """Seconds that the shortest change of current takes, or None if it never changes."""
        rows, change = self.changes()
        ramps = self.ramp[rows[change > 0]]
        bursts = [activity.burst for activity in self.activities]
        for number, burst in enumerate(bursts):
            if burst and burst.depth and self.current[rows[self.activity[rows] == number]].any():
                ramps = np.append(ramps, burst.ramp)
        return float(ramps.min()) if ramps.size else None

    def transitions(self) -> tuple[Ints, Ints]:
        """Return each row that is played, and a row that can come before it; -1 for the start."""
        first, repeat = self.runs["first"], self.runs["repeat"]
        last = first + self.runs["count"] - 1
        size = self.length.size + 1
        open_runs = np.bincount(first + 1, minlength=size) - np.bincount(last + 1, minlength=size)
        inside = np.flatnonzero(np.cumsum(open_runs))
        rows = np.concatenate([inside, first, first[repeat > 1]])
        before = np.concatenate([inside - 1, [-1], last[:-1], last[repeat > 1]])
        return rows, before

    def changes(self) -> tuple[Ints, Floats]:
        """Return the rows that are played, and how far each moves the current.

        Returns
        -------
        rows
            Positions in the table. A row appears once for each row that can come before it.
        change
            Amperes: the sum over the channels of the size of the change. Zero for a flat row.
        """
        rows, before = self.transitions()
        levels = np.vstack([self.current, self.initial])
        change = np.abs(levels[rows] - levels[before]).sum(axis=1)
        change[change <= _ROUNDING * np.abs(levels).max()] = 0
        return rows, change

    @property
    def chunk_start(self) -> Floats:
        """When each chunk starts, and then when the last one ends."""
        return self._timeline[0]

    @property
    def run_start(self) -> Floats:
        """When each run starts, and then when the last one ends."""
        return self._timeline[1]

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """The phases in time order."""
        phase = self.runs["phase"]
        starts = np.flatnonzero(np.diff(phase, prepend=-1))
        times = self.run_start[np.append(starts, phase.size)].tolist()
        return tuple(map(Span, (self.phases[p] for p in phase[starts]), times, times[1:]))

    def moment(self, time: float) -> Moment:
        """Say which phase, token, layer and kernel a time falls in."""
        chunk = self.chunk_at(time)
        index, rows, runs = self.played(chunk)
        ends = self.chunk_start[chunk] + np.cumsum(self.lengths(index, rows))
        at = min(int(np.searchsorted(ends, time)), ends.size - 1)
        run = self.runs[runs[at]]
        repeat = (index[at] - self.run_offset[runs[at]]) // run["count"]
        return Moment(
            self.phases[run["phase"]],
            int(run["token"]) if run["token"] >= 0 else None,
            int(run["layer"] + repeat) if run["layer"] >= 0 else None,
            self.activities[self.activity[rows[at]]].name,
        )

    def sections(self) -> list[Section]:
        levels = np.vstack([self.initial, self.current])
        ranges = zip(self.channels, levels.min(axis=0), levels.max(axis=0), strict=True)
        rows = [(name, *(format_quantity(end, "A") for end in ends)) for name, *ends in ranges]
        size = f"{self.edges:,} edges in {format_quantity(self.duration, 's')}"
        return [size, [("channel", "lowest", "highest"), *rows]]

    @property
    def most_scatter(self) -> float:
        """The largest factor by which jitter and variation raise a current."""
        return (1 + self.jitter) * (1 + self.variation)

    def nominal(self) -> "Load":
        """Return the load with no jitter, variation or skew."""
        scattered = self.jitter or self.variation or self.skew
        return replace(self, jitter=0.0, variation=0.0, skew=0.0) if scattered else self

    def condensed(self, memory: float | Floats, keep: Floats) -> "Load":
        """Drop the repeats that a circuit which forgets within `memory` seconds cannot tell apart.

        Once a run has repeated for that long, each further repeat gives the same response as the
        one before. Runs that hold one of the times `keep` stay whole.
        """
        if self.jitter or self.variation:
            return self
        repeat = self.runs["repeat"]
        needed = np.ceil((memory + self.skew + self.ramp.max()) * repeat / np.diff(self.run_start))
        runs = self.runs.copy()
        runs["repeat"] = np.minimum(repeat, needed + 1)
        held = self.run_at(keep[(keep > 0) & (keep < self.duration)])
        runs["repeat"][held] = repeat[held]
        return self if np.array_equal(runs, self.runs) else replace(self, runs=runs)

    def run_at(self, time: Floats) -> Ints:
        return np.searchsorted(self.run_start[1:-1], time, side="right")

    def chunk_at(self, time: float) -> int:
        return int(np.searchsorted(self.chunk_start[1:-1], time, side="right"))

    def played(self, chunk: int) -> tuple[Ints, Ints, Ints]:
        """Return the position in the program, the table row and the run of a chunk's steps."""
        start, stop = chunk * CHUNK, min((chunk + 1) * CHUNK, self.steps)
        low, high = np.searchsorted(self.run_offset, [start, stop - 1], side="right") - 1
        bounds = np.clip(self.run_offset[low : high + 2], start, stop)
        runs = np.repeat(np.arange(low, high + 1), np.diff(bounds))
        index = np.arange(start, stop)
        within = (index - self.run_offset[runs]) % self.runs["count"][runs]
        return index, self.runs["first"][runs] + within, runs

    def lengths(self, index: Ints, rows: Ints) -> Floats:
        """Return the lengths of played steps, with their jitter."""
        length = self.length[rows]
        return length * self.scatter(index, rows, self.jitter, 0) if self.jitter else length

    def currents(self, index: Ints, rows: Ints) -> Floats:
        """Return the currents of played steps, with their jitter."""
        current = self.current.take(rows, axis=0)
        if self.jitter:
            current *= self.scatter(index, rows, self.jitter, 1)[:, None]
        return current

    def scatter(self, index: Ints, rows: Ints, fraction: float, stream: int) -> Floats:
        """Return a factor within `1 +- fraction` for each played kernel, and 1 for other steps."""
        return np.asarray(1 + fraction * self.draws(index, [stream])[0] * self._is_kernel[rows])

    def draws(self, index: Ints, streams: Iterable[int]) -> Floats:
        """Return uniform draws from -1 to 1, (streams, steps).

        Each is SplitMix64 of the seed, the stream and the step's position, so any window can be
        rebuilt on its own, and a stored load does not depend on a library's generator.
        """
        keys = np.array([(self.seed << 20 | stream) % 2**64 for stream in streams], np.uint64)
        steps = index.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return np.asarray(_split_mix(_split_mix(keys)[:, None] + steps).view(np.int64) * 2.0**-63)

    @cached_property
    def _is_kernel(self) -> Array:
        return np.array([activity.kernel for activity in self.activities])[self.activity]

    @cached_property
    def run_offset(self) -> Ints:
        """How many steps play before each run, and then in all."""
        return np.append(0, np.cumsum(self.runs["count"] * self.runs["repeat"]))

    @cached_property
    def _timeline(self) -> tuple[Floats, Floats]:
        if not self.jitter and self.steps > 4 * self.length.size:
            return self._repeated_timeline()
        chunk_start, run_start = [0.0], []
        for index, rows, runs in self._all_played():
            times = np.append(0, np.cumsum(self.lengths(index, rows))) + chunk_start[-1]
            offsets = self.run_offset[runs[0] : runs[-1] + 1] - index[0]
            run_start.append(times[offsets[offsets >= 0]])
            chunk_start.append(times[-1])
        return np.array(chunk_start), np.concatenate([*run_start, chunk_start[-1:]])

    def _repeated_timeline(self) -> tuple[Floats, Floats]:
        """The same without playing the steps, for runs whose repeats are all alike."""
        first, count = self.runs["first"], self.runs["count"]
        # Wider floats, so that a nanosecond step survives beside the seconds before it.
        elapsed = np.append(0, np.cumsum(self.length, dtype=np.longdouble))
        period = elapsed[first + count] - elapsed[first]
        run_start = np.append(0, np.cumsum(period * self.runs["repeat"]))
        index = np.arange(0, self.steps, CHUNK)
        run = np.searchsorted(self.run_offset, index, side="right") - 1
        repeats, within = np.divmod(index - self.run_offset[run], count[run])
        partial = elapsed[first[run] + within] - elapsed[first[run]]
        chunk_start = np.append(run_start[run] + repeats * period[run] + partial, run_start[-1])
        return chunk_start.astype(float), run_start.astype(float)

    def _all_played(self) -> Iterator[tuple[Ints, Ints, Ints]]:
        return map(self.played, range(-(-self.steps // CHUNK)))


def _split_mix(bits: Array) -> Array:
    """Works in place, as a varied request takes tens of millions of draws."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
