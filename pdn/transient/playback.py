"""Plays a load on a chip that responds, from its DC point or from a checkpoint.

This prepares the arrays of `_playback.py`, and feeds it the edges between chosen times.
"""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Bools, Complexes, Floats
from pdn.base.errors import InputError
from pdn.base.units import format_quantity
from pdn.load.blocks import blocks_between
from pdn.load.edges import Edges
from pdn.transient import _playback as kernel
from pdn.transient._clock import ON, OVER, QUEUE, QUEUED, Clocks
from pdn.transient._law import LoopState
from pdn.transient._watch import ABSENT, SLACKS, Watch
from pdn.transient.loaded_plant import SAME_STATE, LoadedPlant
from pdn.transient.march import edge_arrays
from pdn.transient.plant import collapse
from pdn.transient.protocol import Progress, silent

_RESOLUTION = 1e-3  # of the clock's edge time
_MOST_TURNS = 256  # that a detector's queue holds
_LONGER = 1.15  # times the longest stay at a limit, so that jitter seldom passes it
_NEVER = 1e6  # V, the threshold of a chip that has no clock
_BUDGET = 2**17  # time steps between returns to Python


class Checkpoint(NamedTuple):
    """A place from which a playback can go on."""

    time: float  # s
    state: Floats


class Played(NamedTuple):
    """A stretch that has been played."""

    start: Checkpoint
    stop: float  # s
    phase: int
    totals: Floats  # what it added; see `_playback.py`
    highest: float  # V from the set point, that a sensor may have reached


class Playback:
    """One pass over a load. It has its own state and cache, so passes can run side by side."""

    def __init__(
        self,
        loop: LoadedPlant,
        watch: Watch,
        start: Checkpoint | None = None,
        shift: float = 0.0,
        binned: Watch | None = None,
    ) -> None:
        """Start from the DC point or a checkpoint, with the threshold `shift` volts higher.

        `binned` is a second search, with a tolerance of its own.
        """
        self._loop, self._watches = loop, (watch, binned or watch._replace(wanted=ABSENT))
        self._steps = copy.deepcopy(loop.steps)
        self._law = loop.law._replace(
            by_cell=loop.law.by_cell.copy(),
            matrix=loop.law.matrix.copy(),
            travel=loop.law.travel.copy(),
        )
        self._state, self._clocks = _state_and_clocks(loop, shift)
        self._totals = np.zeros(kernel.TOTALS + loop.law.share.size + 2 * watch.levels.size)
        self._marks = np.zeros(kernel.MARKS)
        self._cache = _empty_cache(loop, self._totals.size)
        self._stays: dict[int, tuple[float, float]] = {}  # by phase: the longest, and its gain
        self.time = 0.0
        self.resume(start)

    @property
    def steps_taken(self) -> int:
        return int(self._marks[kernel.STEPS])

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.time, self._state.whole.copy())

    def now(self) -> tuple[Complexes, Floats]:
        """Return the present modes, (1, modes), and ports, (1, ports)."""
        real, imaginary = np.split(self._state.modes[None], 2, axis=1)
        return real + 1j * imaginary, self._state.ports[None]

    def distance(self, other: Checkpoint) -> float:
        """Return the most that another state can differ from the present one, in volts."""
        return float(self._cache.weight[0] @ abs(self._state.whole - other.state))

    def resume(self, start: Checkpoint | None) -> None:
        """Go to a checkpoint, or to the DC point."""
        if start and start.time:
            self.time, self._state.whole[:] = start
            self._totals[:] = 0
        else:
            self._start_at_dc()

    def play(self, stops: Floats, advance: Progress = silent) -> Iterator[Played]:
        """Play on to the last of the increasing times `stops`. A block ends at each of them."""
        for edges, stop in blocks_between(self._loop.drive, self.time, stops):
            start, phase = self.checkpoint(), int(edges.phase[0]) if edges.phase.size else 0
            while not self._play_block(edges, phase, advance):
                self._cache.facts[:] = 0
                self.resume(start)
            yield Played(
                start, stop, phase, self._totals.copy(), float(self._marks[kernel.HIGHEST])
            )
            advance(stop - self.time)
            self.time = stop
            self._totals[:] = 0

    def sample(self, time: Floats, state: Floats, ports: Floats) -> None:
        """Play on past the increasing `time`, and fill in the split modes and the ports there."""
        done, none = 0, np.empty((0, 0))
        for edges, stop in blocks_between(self._loop.drive, self.time, time[-1:], whole_edges=True):
            due = slice(done, None)
            self._run(edges, time[due] - edges.start, state[due], ports[due], none)
            done, self.time = done + int(self._marks[kernel.SAMPLED]), stop
        state[done:], ports[done:] = self._state.modes, self._state.ports  # the load's very end

    def record(self, stop: float, room: int) -> tuple[Floats, Floats, Floats] | None:
        """Play on to `stop`, and return the seconds since now, ports and rates after each step.

        Returns None if there are more than `room` steps.
        """
        start, none = self.time, np.empty((0, 0))
        first = np.r_[0, self._state.ports, self._clocks.rate]
        record, done = np.zeros((room + 2, first.size)), 1
        record[0] = first
        for edges, _ in blocks_between(self._loop.drive, start, np.array([stop])):
            self._run(edges, np.empty(0), none, none, record[done:])
            if (added := int(self._marks[kernel.RECORDED])) + done > room:
                return None
            record[done : done + added, 0] += edges.start - start
            done += added
        self.time = stop
        rows = np.flatnonzero(np.diff(np.maximum.accumulate(record[:done, 0]), prepend=-1) > 0)
        ports, rates = np.split(record[rows, 1:], [self._state.ports.size], axis=1)
        return record[rows, 0], ports, rates

    def _play_block(self, edges: Edges, phase: int, advance: Progress) -> bool:
        """Return False if it must be played again, with shorter steps.

        The longer a regulator stays at a limit, the shorter the steps must be from the start. They
        allow for any stay until a phase has shown one, and then for a little over its longest.
        That is worth the trouble only under jitter, where no edge comes from the cache.
        """
        nothing, (allowed, gain) = np.empty((0, 0)), self._stays.get(phase, (np.inf, 0.0))
        # A stay that goes on into the next block could not be played again.
        rows = int(np.searchsorted(edges.offset[1:], edges.offset[-1] - allowed))
        self._run(edges, np.empty(0), nothing, nothing, nothing, advance, (rows, gain))
        stay = float(self._marks[kernel.LONGEST_STAY])
        is_news = stay > allowed or (stay and phase not in self._stays)
        if is_news and self._loop.plant.limited and self._loop.drive.load.jitter:
            self._stays[phase] = _LONGER * stay, self._loop.gain_at_limit(_LONGER * stay)
        return stay <= allowed

    def _run(
        self,
        edges: Edges,
        at: Floats,
        modes: Floats,
        ports: Floats,
        record: Floats,
        advance: Progress = silent,
        brief_stays: tuple[int, float] = (0, 0.0),
    ) -> None:
        """`brief_stays` gives how many rows have a lower gain from the correction, and that."""
        marks, arrays, row = self._marks, edge_arrays(edges), 0
        marks[kernel.HIGHEST] = -np.inf
        marks[[kernel.LONGEST_STAY, kernel.SAMPLED, kernel.RECORDED]] = 0
        log = kernel.Log(self._totals, marks, at, modes, ports, record)
        fixed = self._steps, self._law, self._clocks, self._state, self._cache, self._watches, log
        for rows, gain in brief_stays, (edges.length.size, self._loop.law.travel[-1]):
            self._law.travel[self._law.share.size :] = gain
            leading = arrays._replace(length=arrays.length[:rows])
            while row < rows:
                row = kernel.play(*fixed, leading, row, float(edges.start), _BUDGET)
                if marks[kernel.FAULT]:
                    raise _fault(int(marks[kernel.FAULT]), edges.start + edges.offset[row])
                advance(0.0)

    def _start_at_dc(self) -> None:
        """A clock starts stretched if its sensor is over the threshold even so."""
        loop, law, state, clocks = self._loop, self._law, self._state, self._clocks
        plant, drive, cells = loop.plant, loop.drive, law.share.size
        switching = drive.load.initial[drive.channel[plant.cells.port]] * law.share - law.leakage
        self.time, state.whole[:], clocks.rate[:] = 0.0, 0, 1

        def over_threshold() -> Bools:
            rates = np.append(clocks.rate, 1)[law.clock]
            state.ports[:cells] = plant.steady(switching * rates, law.leakage)
            state.sensed[:] = self._steps.static @ state.ports
            return state.sensed[state.sensed.size - clocks.clock.size :] > clocks.threshold

        tripped, stretched = over_threshold(), np.ones(clocks.rate.size, dtype=bool)
        while tripped.any():
            stretched &= np.bincount(clocks.clock, tripped, stretched.size) > 0
            clocks.rate[:] = np.where(stretched, clocks.slowest, 1)
            tripped = over_threshold() & stretched[clocks.clock]
            if np.isin(np.flatnonzero(stretched), clocks.clock[tripped]).all():
                break
        if not tripped.any():
            clocks.rate[:] = 1
            over_threshold()
        clocks.target[:] = clocks.rate
        clocks.detectors[:, OVER] = clocks.detectors[:, ON] = tripped
        self._totals[kernel.CLOCK_EVENTS] = (clocks.rate < 1).sum()


def _fault(fault: int, time: float) -> Exception:
    when = f"in the edge at {format_quantity(time, 's')}"
    if fault == kernel.COLLAPSED:
        return collapse(when)
    if fault == kernel.CROWDED:
        return InputError(
            f"clock.latency: a detector turns over {_MOST_TURNS} times within it {when}; shorten"
            " it, or lengthen clock.hold"
        )
    return InputError(
        f"the chip does not settle {when}, which is over the limit of {kernel.MOST_STEPS:,} time"
        " steps; lengthen clock.hold, raise the tolerance, or shorten that stretch of the load"
    )


def _layout(loop: LoadedPlant) -> tuple[Floats, list[Floats]]:
    """Return a flat state, and its views: those of `LoopState`, then rate, target and detectors."""
    steps, clock = loop.steps, loop.plant.response.clock
    sensed, ports = steps.static.shape
    clocks = detectors = room = 0
    if clock:
        clocks, detectors = int(max(clock.clock.max(), loop.law.clock.max())) + 1, clock.clock.size
        # A pair of turns is at least `hold` apart.
        pairs = clock.latency / clock.hold if clock.hold else np.inf
        room = int(min(2 * pairs + 6, _MOST_TURNS))
    sizes = [2 * steps.pole.size, ports, sensed, sensed + 1, 1, clocks, clocks]
    whole = np.zeros(sum(sizes) + detectors * (QUEUE + room))
    *views, rows = np.split(whole, np.cumsum(sizes))
    return whole, [*views, rows.reshape(detectors, QUEUE + room)]


def _state_and_clocks(loop: LoadedPlant, shift: float) -> tuple[LoopState, Clocks]:
    whole, (*views, rate, target, detectors) = _layout(loop)
    response, arrays = loop.plant.response, (detectors, rate, target)
    if not (clock := response.clock):
        unused = _NEVER, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, np.empty(0, dtype=np.int64)
        return LoopState(whole, *views), Clocks(*unused, *arrays)
    settings = (
        clock.threshold + response.offset + shift,
        clock.latency,
        clock.hold,
        1 - clock.stretch,
        clock.stretch / clock.edge_time,
        _RESOLUTION * clock.edge_time,
        loop.tolerance,
    )
    return LoopState(whole, *views), Clocks(*settings, clock.clock, *arrays)


def _empty_cache(loop: LoadedPlant, totals: int) -> kernel.Cache:
    steps, law, drive, clock = loop.steps, loop.law, loop.drive, loop.plant.response.clock
    weight, (modes, ports, *_, rate, target, detectors) = _layout(loop)
    modes[:], ports[:] = np.tile(steps.mode_weight, 2), law.travel
    target[:] = detectors[:, [OVER, ON, QUEUED]] = 1.0  # volts, so that these must be equal
    if clock:
        rate[:] = (law.travel[: law.share.size] * law.share) @ drive.limits[1][
            loop.plant.cells.port
        ]
        detectors[:, QUEUE:] = rate[0] * clock.stretch / clock.edge_time
    over_rate = np.zeros_like(weight)
    over_rate[: modes.size] = modes / np.tile(-steps.pole.real, 2)
    slots = kernel.HASHES * kernel.WAYS
    level_weight = np.bincount(
        law.waveform, law.share * law.travel[: law.share.size], drive.waveforms
    )
    return kernel.Cache(
        same=SAME_STATE * loop.tolerance / loop.magnification / 2,
        weight=np.array([weight, over_rate]),
        level_weight=level_weight * 2.0 * drive.waveforms,
        facts=np.zeros((slots, kernel.FACTS)),
        level=np.zeros((slots, 2, drive.waveforms)),
        state=np.zeros((slots, 2, weight.size)),
        totals=np.zeros((slots, totals)),
        oldest=np.zeros(kernel.HASHES, dtype=np.int64),
        earlier=np.zeros(weight.size + totals),
        looking=np.zeros(2, dtype=np.int64),
        slack=np.zeros((2, SLACKS)),
        work=np.zeros((4, max(*steps.static.shape, rate.size))),
    )
