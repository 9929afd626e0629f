"""The engine for a chip whose current follows its voltage, or whose clock stretches.

    error = magnification (reduction + cells) + time steps + peak search

The circuit stays linear, and is reduced once (`plant.py`). The law is then solved at each time step
of each distinct edge (`_playback.py`), and those steps are scanned as any other edges are.

A threshold makes the answer discontinuous, so no small error in a sensor bounds the error in the
outputs. `doubt` plays the load again with the threshold moved either way, wherever a sensor came
near it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Bools, Complexes, Floats, spans, true_runs
from pdn.base.background import second_core
from pdn.base.errors import InputError
from pdn.circuit.system import System
from pdn.linalg.backward_euler import BackwardEuler
from pdn.linalg.solves import CircuitState
from pdn.load.drive import Drive
from pdn.load.integrals import per_second, phase_durations, phase_means
from pdn.load.program import Load
from pdn.transient import _playback as kernel
from pdn.transient._watch import COUNTS, EXTREMES
from pdn.transient.cells import HELD, solve_at_nodes
from pdn.transient.envelope import DROOP, OVERSHOOT, Envelope
from pdn.transient.loaded_plant import LoadedPlant
from pdn.transient.march import March
from pdn.transient.plant import CELLS_SHARE, Plant, leakage_at_ports
from pdn.transient.playback import Checkpoint, Playback, Played
from pdn.transient.protocol import Progress, silent
from pdn.transient.reduced_engine import ReducedEngine, bending_frames, bin_tolerance, ring_out
from pdn.transient.responding_search import RespondingSearch
from pdn.transient.watcher import Watchers

STEPS_SHARE, SEARCH_SHARE = 0.2, 0.1  # of the tolerance; the plant has the rest
_MOST_RECORDED = 2**22  # values, in a stretch that is turned into a linear problem
_USUAL_FALL = 2e-3  # V, below a peak, above which a moved threshold's peak is first looked for
_REPLAYED_RAMPS = 2  # before the edge that a replay looks at


class Totals(NamedTuple):
    """What a chip did over its load, without the ring-out."""

    clock_events: int
    time_lost: float  # s
    energy: float  # J, taken at the dies' own voltages
    limited_edges: int  # in which the regulator was at a limit


class Doubt(NamedTuple):
    """What another threshold changes."""

    volts: float  # the most that the droop or the overshoot moves
    clock_events: tuple[int, int]
    time_lost: tuple[float, float]  # s


class RespondingEngine:
    """An `Engine`; the protocol documents its methods. Its `drive` is the load as it was asked."""

    name = "responding"
    reduction = None

    def __init__(self, system: System, drive: Drive, tolerance: float, plant: Plant) -> None:
        self.system, self.tolerance, self.plant = system, tolerance, plant
        self._scale, ideal = system.normalised()[1], plant.ideal().model
        self.leakage = leakage_at_ports(system, drive, plant.response)
        unfolded = replace(drive, fold=False)
        share = STEPS_SHARE + CELLS_SHARE * plant.response.is_ideal  # whose cells are exact
        self._loop = LoadedPlant(plant, unfolded, self.leakage, share * tolerance)
        clock, settling = plant.response.clock, ring_out(plant.model) * self._loop.magnification
        settling += clock.latency + clock.hold + 2 * clock.edge_time if clock else 0.0
        self._loop.drive = unfolded.held(settling)
        self.drive = replace(drive, hold=self._loop.drive.hold)
        self.resistance = ideal.basis @ ideal.static * self._scale[:, None]
        self._blocks: list[Played] = []
        self._bins, self._reached = np.array([0, np.inf]), np.full((1, 2), np.inf)
        self._watchers = Watchers(self._loop, system.groups[0].rows, SEARCH_SHARE * tolerance)

    @property
    def error(self) -> float:
        """The error in volts, estimated, if the clock trips just as it truly would."""
        plant = self._loop.magnification * (self.plant.model.error + self.plant.cells.error)
        return plant + self._loop.tolerance + self._watchers.tolerance

    @property
    def totals(self) -> Totals:
        return _totals(self._during_load(self._played))

    def port_means(self) -> Floats:
        """Return each port's true mean, (phases, ports); zero in a phase that never runs."""
        load, ports = self.drive.load, self.drive.channel.size
        charge = np.zeros((len(load.phases), self.plant.cells.port.size))
        for block in self._during_load(self._played):
            charge[block.phase] += block.totals[kernel.TOTALS :]
        at_ports = charge @ self.plant.mix[:ports, : charge.shape[1]].T
        return per_second(at_ports, phase_durations(self.drive))

    def with_true_means(self) -> ReducedEngine:
        """Return an engine for the ideal load, scaled in each phase to the means truly drawn."""
        drive, load = replace(self.drive, hold=0.0), self.drive.load
        to_channel = np.eye(len(load.channels))[drive.channel] * self.system.drawn[:, None]
        true, asked = self.port_means() @ to_channel, phase_means(drive) @ to_channel
        ratio = np.divide(true, asked, out=np.ones_like(true), where=asked > 0)
        phase = np.zeros(load.length.size, dtype=np.int64)  # of each row of the load's table
        phase[spans(load.runs["first"], load.runs["count"])] = np.repeat(
            load.runs["phase"], load.runs["count"]
        )
        initial = load.initial * ratio[load.runs["phase"][0]]
        drive = replace(
            drive, load=replace(load, initial=initial, current=load.current * ratio[phase])
        )
        return ReducedEngine(self.system, drive, self.tolerance, lambda *_: self.plant.ideal())

    def envelope(
        self,
        bins: Floats,
        feedthrough: Floats | None = None,
        advance: Progress = silent,
        exact_bins: bool = False,
    ) -> Envelope:
        bins = self.drive.with_ring_out(bins)
        # Bins need less accuracy than phases, so they have a looser search of their own.
        loose = bin_tolerance(self.resistance / self._scale[:, None], self.drive, self.tolerance)
        exact = exact_bins or bins.size == 2 or loose <= self._watchers.tolerance
        start, watching = self._checkpoint(bins[0]), not (self.plant.limited or self._blocks)
        search = RespondingSearch(
            self._loop, self._watchers, bins, feedthrough, None if exact else loose, watching
        )
        blocks, found, _ = search.run(start, advance)
        if search.is_whole and not self._blocks:
            self._blocks = blocks
        within = np.minimum(found.by_bin, found.by_phase.max(axis=0))
        if search.is_whole and feedthrough is None and bins.size >= self._bins.size:
            self._bins, self._reached = bins, within[..., : self.system.groups[0].rows].max(axis=2)
        return replace(found, by_bin=within, error=self.error).scaled(self._scale)

    def reached(self, boundaries: Floats, side: int) -> Floats:
        """Bound what the first group's rows reach between boundaries, from the envelope's bins."""
        first = np.searchsorted(self._bins[1:-1], boundaries[:-1], side="right")
        last = np.searchsorted(self._bins[1:-1], boundaries[1:])
        found = [
            self._reached[a : max(a, b) + 1, side].max() for a, b in zip(first, last, strict=True)
        ]
        return np.asarray(np.add(found, self._watchers.tolerance))

    def doubt(self, found: Envelope, width: float, feedthrough: Floats | None = None) -> Doubt:
        """Return what a threshold `width` volts lower or higher changes; see `shifted`."""
        with second_core() as background:
            lower = background.start(self.shifted, found, -width, feedthrough)
            outcomes = [self.shifted(found, width, feedthrough), lower.result()]
        volts = max(float(abs(moved).max()) for moved, _ in outcomes)
        totals = [self.totals, *(own for _, own in outcomes)]
        events, lost = [own.clock_events for own in totals], [own.time_lost for own in totals]
        return Doubt(volts, (min(events), max(events)), (min(lost), max(lost)))

    def shifted(
        self, found: Envelope, shift: float, feedthrough: Floats | None = None, falls: bool = True
    ) -> tuple[Floats, Totals]:
        """Play again with the threshold `shift` volts higher, wherever that could matter.

        `found` is the whole load's envelope, with the same `feedthrough`. Without `falls`, a peak
        that falls counts as unchanged, which is quicker.

        Returns
        -------
        ndarray
            The volts by which the droop and the overshoot grow.
        Totals
        """
        blocks, rows = self._played, self.system.rows(self.system.groups[0].name)
        if not (near := self._near_blocks(shift)).any():
            return np.zeros(2), self.totals
        stretches = [
            (blocks[first].start, blocks[last - 1].stop) for first, last in true_runs(near)
        ]
        peaks = [found.group(rows).peak(side) for side in (DROOP, OVERSHOOT)]
        nominal = np.array([peak.volts for peak in peaks])
        # A peak that is not played again still stands.
        again = [falls and any(a.time <= peak.time <= b for a, b in stretches) for peak in peaks]
        for fall in (_USUAL_FALL, np.inf):
            floor = nominal - np.where(again, fall, 0)
            watcher = self._watchers.of(feedthrough, rows, floor=floor)
            playback = Playback(self._loop, watcher.arrays(EXTREMES), shift=shift)
            played = [block for block, redone in zip(blocks, near, strict=True) if not redone]
            for start, stop in stretches:
                playback.resume(start)
                stops = np.union1d(np.clip(self.drive.load.duration, start.time, stop), stop)
                played += playback.play(stops[stops > start.time])
            reached = watcher.records()[0].max(axis=(0, 2))
            if (reached > floor)[again].all():
                break
        return reached - nominal, _totals(self._during_load(played))

    def near_threshold(self, width: float) -> Floats:
        """Return the first and last time at which moving the threshold by `width` could matter.

        The array is empty if there is none.
        """
        near = [self._played[k] for k in np.flatnonzero(self._near_blocks(-width))]
        return np.array([near[0].start.time, near[-1].stop] if near else [])

    def _near_blocks(self, shift: float) -> Bools:
        """Say which blocks could go otherwise with the threshold `shift` volts higher."""
        response = self.plant.response
        level = response.clock.threshold + response.offset if response.clock else np.inf
        near = np.array([block.highest > level + min(shift, 0) for block in self._played])
        near[1:] |= near[:-1].copy()  # the block after a trip may still feel it
        return near

    def exceedance(
        self,
        levels: Floats,
        boundaries: Floats,
        tolerance: float | None = None,
        side: int = DROOP,
        feedthrough: Floats | None = None,
        shift: float = 0.0,
    ) -> tuple[Floats, Floats]:
        """Count how the deepest row of the first group passes some levels.

        Parameters
        ----------
        levels
            Increasing, in volts from the set point.
        boundaries
            Increasing times, in seconds.
        tolerance
            Volts by which a peak may be missed. By default, the peak search's.
        side, feedthrough
            Count the rows' negatives for `OVERSHOOT`, and from a load line as in `envelope`.
        shift
            Volts to add to a clock's threshold.

        Returns
        -------
        events, seconds : ndarray
            (stretches between boundaries, levels): how often it rises past each, and how long it
            stays. A load that starts past a level counts one event.
        """
        rows = self.system.rows(self.system.groups[0].name)
        sign = 1.0 if side == DROOP else -1.0
        watcher = self._watchers.of(feedthrough, rows, tolerance, sign=sign)
        watch = watcher.arrays(COUNTS, levels)
        playback = Playback(self._loop, watch, self._checkpoint(boundaries[0]), shift)
        found = np.zeros((boundaries.size - 1, 2, levels.size))
        if not boundaries[0]:
            found[0, 0] = watcher.march.model.volts(*playback.now()).max() > levels
        for block in playback.play(np.unique(boundaries[boundaries > boundaries[0]])):
            stretch = np.searchsorted(boundaries, block.stop) - 1
            found[stretch] += block.totals[-2 * levels.size :].reshape(2, -1)
        return found[:, 0], found[:, 1]

    def volts(self, time: Floats) -> Floats:
        return self.plant.model.volts(*self._at(time)) * self._scale

    def frames(self, start: float, stop: float, count: int) -> Floats:
        return bending_frames(self.plant.model, self._at, start, stop, count)

    def solution(self, time: float) -> CircuitState:
        start = max(time - March(self.plant.model, self._loop.drive).memory, 0.0)
        return self.linear(start, time).solution(time - start)

    def replay(self, time: float) -> float:
        """Check the model against the full mesh, and the cells against the law at every node."""
        began, ramp = self.drive.edge_before(time)
        start = max(time - _REPLAYED_RAMPS * min(ramp, max(time - began, 1e-9)), 0.0)
        error = self.linear(start, time).replay(time - start) if time > start else 0.0
        if not self.plant.cells.error:
            return error
        asked = self.drive.points(time, time + ramp)[1][0] if time < self.drive.duration else 0.0
        droop = self.volts(np.array([time]))[0, : self.system.nodes.size]
        cells, law = self.plant.cells, self.plant.response
        missed = cells.missed(law, asked - self.leakage, self.leakage, droop).sum(axis=1)
        moved = solve_at_nodes(
            self.system, BackwardEuler(self.system.circuit, HELD), missed[:, None]
        )
        return error + float(abs(moved).max())

    def linear(self, start: float, stop: float) -> ReducedEngine:
        """Return an engine for the currents that were truly drawn from `start` to `stop`.

        Its time counts from `start`, and it begins at the DC point of the currents there. Its
        ports are those of `Plant.system`, of which the load's own come first.
        """
        plant, (time, ports, _) = self.plant, self._recorded(start, stop)
        if time.size < 2:
            time, ports = np.array([0, 1e-12]), ports[[0, 0]]
        names = tuple(map(str, range(len(plant.mix))))
        drive = Drive.direct(Load.from_points(time, ports @ plant.mix.T, names))
        return ReducedEngine(plant.system, drive, self.tolerance, lambda *_: plant.reduction)

    def drawn(self, time: float) -> Floats:
        """Return what each port truly draws at a time, in amperes."""
        return np.asarray(
            self.plant.mix[: self.drive.channel.size] @ self._at(np.array([time]))[1][0]
        )

    def rates(self, start: float, stop: float) -> tuple[Floats, Floats]:
        """Return where the clocks' rates bend: seconds from `start`, and (times, clocks)."""
        time, _, rates = self._recorded(start, stop)
        slope = np.diff(rates, axis=0) / np.diff(time)[:, None]
        bends = abs(np.diff(slope, axis=0)) > 1e-3 * abs(slope).max(initial=0)
        kept = np.r_[True, bends.any(axis=1), True]
        return time[kept], rates[kept]

    def _recorded(self, start: float, stop: float) -> tuple[Floats, Floats, Floats]:
        playback = Playback(self._loop, self._watchers.blind(), self._checkpoint(start))
        recorded = playback.record(stop, _MOST_RECORDED // len(self.plant.mix))
        if recorded is None:
            raise InputError("the currents bend too often in this window to list; shorten it")
        return recorded

    def _at(self, time: Floats) -> tuple[Complexes, Floats]:
        """Return the modes and the model's ports at increasing times."""
        modes, count = self.plant.model.gain.shape
        state, ports = np.empty((time.size, 2 * modes)), np.empty((time.size, count))
        playback, blocks = Playback(self._loop, self._watchers.blind()), self._played
        block = np.searchsorted([block.stop for block in blocks[:-1]], time)
        for number in np.unique(block):
            due = slice(*np.searchsorted(block, [number, number + 1]))
            playback.resume(blocks[number].start)
            playback.sample(time[due], state[due], ports[due])
        return state[:, :modes] + 1j * state[:, modes:], ports

    @property
    def _played(self) -> list[Played]:
        """The whole load in blocks, from the first pass over it."""
        if not self._blocks:
            stops = np.array([self.drive.load.duration, self.drive.duration])
            self._blocks = list(Playback(self._loop, self._watchers.blind()).play(stops))
        return self._blocks

    def _during_load(self, blocks: list[Played]) -> list[Played]:
        return [block for block in blocks if block.stop <= self.drive.load.duration]

    def _checkpoint(self, time: float) -> Checkpoint | None:
        """Return the state at a time; None for the DC point."""
        if time <= 0:
            return None
        stops = [block.stop for block in self._played[:-1]]
        start = self._played[int(np.searchsorted(stops, time, side="right"))].start
        leading = Playback(self._loop, self._watchers.blind(), start)
        if time > start.time:
            list(leading.play(np.array([time])))
        return leading.checkpoint()


def _totals(blocks: list[Played]) -> Totals:
    total = np.sum([block.totals for block in blocks], axis=0).tolist()
    return Totals(
        round(total[kernel.CLOCK_EVENTS]),
        total[kernel.TIME_LOST],
        total[kernel.ENERGY],
        round(total[kernel.LIMITED_EDGES]),
    )
