"""The worst pause before a load's heaviest kernel.

Any gap between kernels can stretch, as when the host stalls or a peer is late. Let `r(t)` be a
node's droop when the current ramps from idle to a kernel's level at `t = 0`. If that kernel has
been running, stops, and starts again `T` later, superposition gives, `t` after the restart,

    v(t) = r(inf) - r(t + T) + r(t)

So the worst droop over every pause of `T_min` or more is

    max over t of  r(inf) + r(t) - min over tau >= t + T_min of r(tau)

which one running minimum of the sampled `r` finds. The worst overshoot is the same for `-r`.

That chooses the pause, the edge time and the kernel, on a sample of the nodes. The figures then
come from solving the chosen events like any other load, at every node. If a pause can take the
regulator to a limit, or the chip responds, superposition fails, and a scan of such solves chooses
the pause instead.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.regulation import within_limits
from pdn.analysis.solving.solution import Solution
from pdn.analysis.solving.static import played_rows
from pdn.base.arrays import Array, Floats, Ints, batches
from pdn.load.program import RUN, Load
from pdn.reduction.model import ReducedModel
from pdn.reduction.ramps import ramp_shares, ramp_states, real_rows
from pdn.reduction.reduce import Reduction
from pdn.transient.envelope import DROOP, OVERSHOOT
from pdn.transient.march import March

# s. A launch gap is an estimate, so pauses go down to this even if the load's own gaps are longer.
# It is below the 0.65 us measured between the kernels of a CUDA graph.
SHORTEST_PAUSE = 0.5e-6
_LONGEST_HOLD = 1.0  # s; as long as a reduced model is made to hold for
# Edge times, over the stated one. Ringing has lobes in the edge time that shrink as it grows, so
# these crowd towards the first.
_EDGE_RATIOS = 1 + np.linspace(0, 1, 9) ** 2
_SAMPLED_NODES = 48  # besides those where the played load or a held kernel is worst
_SAMPLING_ERROR = 2e-5  # V, by which the samples of a response may miss its peak
_MOST_SAMPLES = 20_000  # of one response; past this, a ring is sampled over many cycles instead
# Pauses that are scanned for each side, and then finer ones, when superposition fails. A chip that
# responds stays near its linear self, whose own worst pauses are tried too.
_LIMITED_SCAN, _RESPONDING_SCAN = (20, 8), (6, 4)


class Stall(NamedTuple):
    """A kernel that stops, and starts again after a pause."""

    kernel: int  # its row in the load's table
    pause: float  # s, from the start of the release to the start of the return
    edge_time: float  # s


@dataclass(frozen=True, eq=False)
class Paused:
    """Some events, played one after another with time to settle in between, and solved."""

    events: tuple[Stall, ...]
    load: Load  # each event is a run of three steps: the kernel, the pause and the kernel again
    solution: Solution

    def worst(self, side: int) -> tuple[Stall, float]:
        """Return the event that holds the peak of one side, and the time of its release."""
        number = int(self.load.run_at(np.array(self.solution.from_limits.peak(side).time)))
        release = self.load.run_start[number] + self.load.length[3 * number]
        return self.events[number], float(release)


def worst_pauses(
    load: Load,
    played: Solution,
    reduce: Callable[[Problem], Reduction],
    solve: Callable[[Load], Solution],
) -> Paused:
    """Find and solve the pauses that give the deepest droop and the highest overshoot.

    Parameters
    ----------
    load, played
        A modelled or profiled load, and its solution.
    reduce, solve
        Give the linear model for a problem, and the solution for a load, on the same board.
    """
    levels = _CurrentLevels.of(load, played.problem.drawn_by_channel)
    network = played.problem.network
    problem = Problem.of(network, levels.steps())
    reduction = reduce(problem)
    model = reduction.model
    if network.limit_load_line:
        model = model.plus_feedthrough(-network.limit_load_line * problem.drawn)
    nodes = _sampled_nodes(model, problem, played)
    search = _Search(levels, problem, replace(model, basis=model.basis[nodes]))
    events = [search.worst(side) for side in (DROOP, OVERSHOOT)]
    hold = min(max(March(model, problem.drive).memory, 4 * levels.transition), _LONGEST_HOLD)

    def solution(events: Sequence[Stall]) -> Paused:
        distinct = tuple(dict.fromkeys(events))
        paused = levels.paused(distinct, hold)
        return Paused(distinct, paused, solve(paused))

    loop = network.regulator
    meets_limit = loop is not None and not within_limits(
        loop, _Search(levels, problem, reduction.sensed).extremes()
    )
    if not (meets_limit or network.response):
        return solution(events)
    scanned_pauses, finer_pauses = _LIMITED_SCAN if meets_limit else _RESPONDING_SCAN
    pauses = np.geomspace(levels.shortest_pause, hold, scanned_pauses)
    scanned = [event._replace(pause=pause) for event in events for pause in pauses.tolist()]
    coarse = solution([*events, *scanned])
    finer = []
    for side in (DROOP, OVERSHOOT):
        event, _ = coarse.worst(side)
        factors = (pauses[1] / pauses[0]) ** np.linspace(-1, 1, finer_pauses + 1)
        near = np.maximum(event.pause * factors, levels.shortest_pause)
        finer += [event._replace(pause=pause) for pause in near.tolist()]
        finer += [event._replace(edge_time=r * levels.edge_time) for r in _EDGE_RATIOS[::2]]
    return solution(finer)


def heaviest_kernels(load: Load, on_rail: Floats | None = None) -> list[int]:
    """Return the rows of the kernel that draws the most in all, and the most on each channel.

    With `on_rail`, one rail's amperes for each of a channel's, also the most on that rail.
    """
    if not load.edges:
        return []
    played = played_rows(load, load.runs)
    # A sum of loads no longer knows its kernels, so there any level may be the one that returns.
    rows = np.flatnonzero(played & _is_kernel(load) if _is_kernel(load)[played].any() else played)
    current = load.current[rows]
    heaviest = rows[np.append(current.sum(axis=1).argmax(), current.argmax(axis=0))]
    if on_rail is not None:
        heaviest = np.append(heaviest, rows[(current @ on_rail[: current.shape[1]]).argmax()])
    return list(dict.fromkeys(heaviest.tolist()))


def _is_kernel(load: Load) -> Array:
    return np.array([activity.kernel for activity in load.activities])[load.activity]


@dataclass(frozen=True, eq=False)
class _CurrentLevels:
    """The currents between which a load can step: idle, and each of its heaviest kernels."""

    load: Load
    kernels: list[int]  # rows of the load's table
    idle: Floats  # A, (channels,)
    edge_time: float  # s, as stated
    shortest_pause: float  # s

    @classmethod
    def of(cls, load: Load, on_rail: Floats) -> "_CurrentLevels":
        gaps = ~_is_kernel(load) & played_rows(load, load.runs)
        resting = np.vstack([load.initial, load.current[gaps]])
        idle, kernels = resting[resting.sum(axis=1).argmin()], heaviest_kernels(load, on_rail)
        edges = kernels
        if not _is_kernel(load)[kernels].all():  # its heaviest row may be flat, or part of a ramp
            rows, change = load.changes()
            edges = [rows[change.argmax()]]
        return cls(load, kernels, idle, float(load.ramp[edges].min()), SHORTEST_PAUSE)

    @property
    def transition(self) -> float:
        """The seconds that the slowest edge takes, from the first cluster to the last."""
        return 2 * self.edge_time + self.load.skew

    def current(self, kernel: int) -> Floats:
        """Return a kernel's current, with jitter and variation at their bad end."""
        return np.asarray(self.load.most_scatter * self.load.current[kernel])

    def steps(self) -> Load:
        """Return a load that goes from idle to each kernel and back."""
        # No longer in all than any model holds for, so that the played load's model serves.
        hold = _LONGEST_HOLD / (2 * len(self.kernels))
        rows = [
            (current, hold, self.edge_time, 0)
            for kernel in self.kernels
            for current in (self.current(kernel), self.idle)
        ]
        steady = tuple(replace(activity, burst=None) for activity in self.load.activities)
        return replace(self._program(self.idle, rows, 2), activities=steady)

    def paused(self, events: Sequence[Stall], hold: float) -> Load:
        """Return a load that plays each event, with its kernel held for `hold` on either side."""
        gap = next(n for n, activity in enumerate(self.load.activities) if not activity.kernel)
        rows = []
        for number, (kernel, pause, edge_time) in enumerate(events):
            current, activity = self.current(kernel), int(self.load.activity[kernel])
            # The event before leaves its kernel settled.
            is_settled = number and events[number - 1].kernel == kernel
            lead = 2 * self.transition + self.shortest_pause if is_settled else hold
            rows.append((current, lead, edge_time, activity))
            rows += [(self.idle, pause, edge_time, gap), (current, hold, edge_time, activity)]
        return self._program(self.current(events[0].kernel), rows, 3)

    def _program(
        self, initial: Floats, rows: Sequence[tuple[Floats, float, float, int]], per_run: int
    ) -> Load:
        current, length, ramp, activity = (np.array(column) for column in zip(*rows, strict=True))
        firsts = range(0, len(rows), per_run)
        runs = np.array([(first, per_run, 1, 0, -1, -1) for first in firsts], dtype=RUN)
        channels, activities = self.load.channels, self.load.activities
        table = length, ramp, current, activity
        load = Load(channels, initial, *table, runs, activities, ("pause",))
        return replace(load, skew=self.load.skew, basis=self.load.basis)


class _Search:
    """Applies the formula of this module to the outputs of a linear model."""

    def __init__(self, levels: _CurrentLevels, problem: Problem, model: ReducedModel) -> None:
        self._levels, self._drive, self._model = levels, problem.drive, model
        self._of_state = real_rows(model.basis @ model.shape).T
        self._static = model.basis @ model.static
        self._ringing = _sample_times(model, problem, levels.edge_time)
        stated = self._peaks(levels.kernels, levels.edge_time)
        self._stated = dict(zip(levels.kernels, stated, strict=True))
        self._tried = {(k, levels.edge_time): peaks for k, peaks in self._stated.items()}

    def extremes(self) -> Floats:
        """Return each output's largest value and largest negative, at the stated edge time."""
        return np.asarray(np.max([volts for volts, _ in self._stated.values()], axis=0))

    def worst(self, side: int) -> Stall:
        """Choose the kernel at the stated edge time, and then the edge time."""
        kernel = max(self._stated, key=lambda kernel: self._stated[kernel][0][side].max())

        def peaks(edge_time: float) -> tuple[float, float]:
            if (kernel, edge_time) not in self._tried:
                (self._tried[kernel, edge_time],) = self._peaks([kernel], edge_time)
            volts, pause = self._tried[kernel, edge_time]
            return float(volts[side].max()), float(pause[side])

        edges = self._levels.edge_time * _EDGE_RATIOS
        for _ in range(3):  # the grid, and twice a finer one around its best
            best = int(np.argmax([peaks(edge_time)[0] for edge_time in edges.tolist()]))
            edge_time = float(edges[best])
            below, above = edges[max(best - 1, 0)], edges[min(best + 1, edges.size - 1)]
            edges = np.union1d(np.linspace(below, edge_time, 3), np.linspace(edge_time, above, 3))
        return Stall(kernel, peaks(edge_time)[1], edge_time)

    def _peaks(self, kernels: list[int], edge_time: float) -> list[tuple[Floats, Floats]]:
        """Return `_worst_over_pauses` for each kernel."""
        shortest, rising = self._levels.shortest_pause, edge_time + self._levels.load.skew
        during = np.append(self._ringing[self._ringing < rising], np.linspace(0, rising, 9))
        time = np.append(during, rising + self._ringing)
        # With both `t` and `t + T_min` among the samples, the shortest pause is tried exactly.
        time = np.union1d(time, time + shortest)
        time = time[time < _LONGEST_HOLD]
        # Before the restart `r(t)` is the idle droop, which covers a peak during the pause.
        time = np.append(-shortest, time)
        responses = self._responses(kernels, edge_time, time.clip(0))
        return [_worst_over_pauses(time, response, shortest) for response in responses]

    def _responses(self, kernels: list[int], edge_time: float, time: Floats) -> Iterator[Floats]:
        """Yield each kernel's `r`, (outputs, times)."""
        model, channel, delay = self._model, self._drive.channel, self._drive.skew
        idle, shares = self._levels.idle[channel], ramp_shares(delay, edge_time, time)
        changes = np.array([self._levels.current(kernel)[channel] - idle for kernel in kernels])
        for own in batches(len(kernels), time.size * model.poles.size):
            states = ramp_states(model.poles, model.gain, changes[own], delay, edge_time, time)
            for state, change in zip(states.swapaxes(0, 1), changes[own], strict=True):
                dynamic = self._of_state @ state.view(float).T
                yield dynamic + self._static @ (idle + change * shares).T


def _worst_over_pauses(time: Floats, response: Floats, shortest: float) -> tuple[Floats, Floats]:
    """Return each output's worst over every pause, (sides, outputs), and each side's pause."""
    earliest = np.searchsorted(time, time + shortest * (1 - 1e-9)).clip(max=time.size - 1)
    volts, pause = np.empty((2, len(response))), np.empty(2)
    for side, r in (DROOP, response), (OVERSHOOT, -response):
        lowest_from = np.minimum.accumulate(r[:, ::-1], axis=1)[:, ::-1]
        v = r - lowest_from[:, earliest]
        volts[side] = r[:, -1] + v.max(axis=1)
        output = volts[side].argmax()
        t = v[output].argmax()
        tau = earliest[t] + r[output, earliest[t] :].argmin()
        pause[side] = max(time[tau] - time[t], shortest)
    return volts, pause


def _sampled_nodes(model: ReducedModel, problem: Problem, played: Solution) -> Ints:
    """Return nodes spread over the dies, with those where a step or the played load is worst."""
    amperes = problem.drive.load.current[:, problem.drive.channel]
    held = model.basis @ (model.static @ amperes.T)
    # Golden-ratio steps spread over the nodes without locking on to a mesh's rows.
    spread = (np.arange(_SAMPLED_NODES) * (np.sqrt(5) - 1) / 2 % 1 * len(held)).astype(int)
    worst = held.argmax(axis=0), held.argmin(axis=0), played.from_limits.peak_node.ravel()
    return np.unique(np.concatenate([spread, *worst]))


def _sample_times(model: ReducedModel, problem: Problem, edge_time: float) -> Floats:
    """Return times after a change of slope, close enough to show every peak that follows it.

    A mode of amplitude `A` and pole `p` bends by at most `A |p|^2 exp(Re(p) t)`, and samples `h`
    apart miss a peak by at most `h^2 / 8` times the sum of those.
    """
    if not model.poles.size:
        return np.zeros(1)
    low, high, _ = problem.drive.limits
    rate, decay = abs(model.poles), -model.poles.real
    reach = abs(model.basis @ model.shape).max(axis=0)
    amplitude = reach * (abs(model.gain) @ (high - low)) / np.maximum(rate * edge_time, 1)
    lifetime = np.log(np.maximum(10 * amplitude / _SAMPLING_ERROR, 1)).clip(min=1) / decay
    time = np.geomspace(0.01 / rate.max(), min(lifetime.max(), _LONGEST_HOLD), 400)
    bend = np.exp(-np.outer(time, decay)) @ (amplitude * rate**2)
    # The second term keeps a few samples in each decade where nothing bends.
    density = np.sqrt(bend / (8 * _SAMPLING_ERROR)) + 1 / time
    count = np.append(0, np.cumsum(np.diff(time) * (density[1:] + density[:-1]) / 2))
    wanted = np.linspace(0, count[-1], min(int(count[-1]) + 2, _MOST_SAMPLES))
    return np.append(0, np.interp(wanted, count, time))
