"""A netlist's transient from a reduced model, with a port for each shape that its sources follow.

The load is known, so models are compared under that load and not under a family of loads. With
`d_k` the largest change that round `k` makes to any output, as a share of that output's tolerance,

    error of model k = d_k max(1, 3 r / (1 - r))        r = max(d_k / d_(k-1), d_(k-1) / d_(k-2))

If the changes go on falling by `r`, they add up to `d_k r / (1 - r)`. So this is an estimate.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pdn.analysis.spice.grids import nearest, print_times
from pdn.analysis.spice.problem import Attempt, Response, TransientProblem, printed
from pdn.base.arrays import Floats, batches
from pdn.base.errors import InputError
from pdn.base.progress import progress
from pdn.circuit.waveforms import Sine
from pdn.load.drive import Drive
from pdn.load.program import MAX_CHANNELS, Activity, Load
from pdn.reduction.arnoldi import Arnoldi
from pdn.reduction.convergence import check_order, with_distinct_poles
from pdn.reduction.excitation import Excitation
from pdn.reduction.krylov import SMALL
from pdn.reduction.memory import require_room
from pdn.reduction.model import TOO_WIDE, ReducedModel
from pdn.reduction.modes import Projection, diagonalise
from pdn.transient.march import March
from pdn.transient.sampling import length_kinds, sampled
from pdn.transient.search import Search

_ROUNDING = 32  # units in the last place, by which two ways to reach one time may differ
_PRECISION = 1e-15  # a few units in the last place
# A model takes a jump through a mode 1e10 times faster than its shift (`modes.py`), which is over
# within this share of the geometric mean of the shortest edge and the run.
_JUMP = 1e-7
_MOST_OUTPUTS = 5000  # as each can add two rows, for its peaks
_MOST_LEVELS = 50_000_000  # ports times breakpoints, of which a few copies are held
_SEARCH_SHARE = 0.1  # of the tolerance
_LIVELINESS = 1, 30, 1000  # swings, in tolerances, that part the outputs into groups
_SLOWEST_FALL = 0.9  # the most that `r` counts as, since changes that are rounding do not fall
_TRIAL_BREAKPOINTS = 500  # the start of the run, on which every round is tried first
_TRIAL_DELAYS = 24  # times after each of a few breakpoints, which see what rings between the rows
_SOONEST = 3e-3  # of the shortest edge: the first of those, which sees a spike across an inductor
_USUAL_BLOCKS = 9  # that a grid takes to converge
_SLOW_POWER = 4  # a mesh of inductors has about three
_LOADING_SECONDS = 0.05  # for the kernels that the stepper does without
_OTHER_BAND = 10  # a complete model is checked against one for time scales this much longer


def obstacle(problem: TransientProblem, floats: bool) -> str:
    """Name what keeps a deck from being reduced, if anything does."""
    elements, system = problem.elements, problem.system
    circuit, ports = system.circuit, system.B.shape[1]
    values = circuit.resistance, circuit.inductance, circuit.elastance
    obstacles = {
        "uic": problem.card.uic,
        "a SIN source": any(isinstance(shape, Sine) for shape in elements.shapes),
        "a node with no DC path to ground": floats,
        "a negative R, L or C": any((value < 0).any() for value in values),
        f"controlled sources in a circuit of over {SMALL} inductors and capacitors": (
            circuit.states > SMALL and elements.of_kind("efgh").any()
        ),
        "a circuit in which nothing moves": not system.B.count_nonzero(),
        f"over {_MOST_OUTPUTS:,} outputs": system.outputs > _MOST_OUTPUTS,
        "so many different waveforms": (
            ports > MAX_CHANNELS or ports * problem.breakpoints.size > _MOST_LEVELS
        ),
    }
    return next((name for name, found in obstacles.items() if found), "")


def reduced(problem: TransientProblem) -> Attempt:
    """Grow a model until it meets the tolerance. Give up where the stepper must decide."""
    states, ports = problem.system.circuit.states, problem.system.B.shape[1]
    usual_order = max(_USUAL_BLOCKS * ports, SMALL)
    yield _seconds(problem, usual_order)
    # Too large a model is refused, and so is a singular or unstable one.
    with suppress(InputError, np.linalg.LinAlgError):
        check_order(2 * ports, states)
        require_room(problem.system, usual_order)
        run = _ReducedRun(problem)
        for earlier, model in pairwise(run.models()):
            error = run.trial_error(earlier, model)
            if error < 1 and (response := run.response(earlier, model)):
                yield response
                return
            check_order(run.order, states)
            require_room(problem.system, run.order + 2 * ports, held=run.order)
            # A model that takes more than usual converges only as a power of its order.
            needed = run.order * max(error, 1) ** (1 / _SLOW_POWER)
            yield _seconds(problem, needed if run.order > usual_order else usual_order)


def _seconds(problem: TransientProblem, order: float) -> float:
    """Estimate the time that a run takes with a model of this order, as fitted to a few grids."""
    circuit, card, outputs = problem.system.circuit, problem.card, problem.system.outputs
    order, rows = min(order, circuit.states), (card.stop - card.start) / card.step
    solving = 3 * circuit.unknowns * (order + 100)
    projecting = order**2 * (0.15 * circuit.states + 10 * order)
    each_mode = rows * (10 + 0.2 * outputs) + problem.breakpoints.size * (100 + outputs)
    return _LOADING_SECONDS + 1e-9 * (solving + projecting + (order + 10) * each_mode)


def _tail_factor(changes: list[float]) -> float:
    """Return the error over the last of some changes: `max(1, 3 r / (1 - r))`."""
    falls = [later / earlier for earlier, later in pairwise(changes[-3:]) if earlier]
    fall = min(max(falls), _SLOWEST_FALL) if len(falls) == 2 else _SLOWEST_FALL
    return max(1.0, 3 * fall / (1 - fall))


class _ReducedRun:
    """The models of one problem, and what they give under its load."""

    def __init__(self, problem: TransientProblem) -> None:
        self._problem, self.order = problem, 0
        stop, bends = problem.card.stop, problem.breakpoints
        self._edge = min(problem.edge, stop)
        # Times closer than this differ only by rounding. No edge is as short.
        self._blur = max(1e-7 * self._edge, _ROUNDING * float(np.spacing(stop)))
        apart = np.diff(bends, append=stop) > self._blur
        self._breakpoints = np.concatenate([[0], bends[1:][apart[1:]], [stop]])
        parts = batches(self._breakpoints.size, problem.system.B.shape[1])
        self._levels = np.vstack([problem.port_values(self._breakpoints[own]) for own in parts])
        self._drive = Drive.direct(_load(self._breakpoints, self._levels))
        self._trial = self._snapped(_trial_times(self._breakpoints, self._edge))
        self._trial_changes: list[float] = []
        self._whole_changes: list[float] = []

    def models(self) -> Iterator[ReducedModel]:
        """Yield ever better models. The last two are complete, and differ only by rounding."""
        system, stop = self._problem.system, self._problem.card.stop
        krylov = Arnoldi(system, self._edge, stop)
        for projection in krylov.rounds():
            yield self._model(krylov, projection)

        krylov = Arnoldi(system, _OTHER_BAND * self._edge, _OTHER_BAND * stop)
        for projection in krylov.rounds():
            check_order(len(projection.step), system.circuit.states)
        yield self._model(krylov, projection)

    def trial_error(self, earlier: ReducedModel, model: ReducedModel) -> float:
        """Estimate the error over the start of the run, as a share of the tolerance."""
        values, change = self._compared(earlier, model, self._trial)
        self._trial_changes.append(float((change / self._problem.allowed_error(values)).max()))
        return self._trial_changes[-1] * _tail_factor(self._trial_changes)

    def response(self, earlier: ReducedModel, model: ReducedModel) -> Response | None:
        """Play the whole run, and return None if the error is over the tolerance."""
        card = self._problem.card
        time = print_times(card)
        values, change = self._compared(earlier, model, np.append(self._snapped(time), self._trial))
        allowed = self._problem.allowed_error(values)
        self._whole_changes.append(share := float((change / allowed).max()))
        # The trial shows how fast changes fall only if it holds those that matter.
        typical = share <= 2 * self._trial_changes[-1]
        factor = _tail_factor(self._trial_changes if typical else self._whole_changes)
        if not factor * share < 1:
            return None

        rounding = self._search_rounding(model)
        if not (rounding < allowed / 4).all():
            raise InputError(TOO_WIDE)
        extremes, when = self._peaks(model, allowed, np.ptp(values, axis=0))
        at_peaks, peak_change = self._compared(earlier, model, when)
        rows = np.arange(time.size)
        time, values = np.append(time, when), np.vstack([values[rows], at_peaks])
        # One output's change can be small by chance, so each is given the worst share of any.
        error = allowed * factor * max(share, (peak_change / allowed).max())
        allowed = np.maximum(allowed, self._problem.allowed_error(values))
        error += (extremes - [values.max(axis=0), -values.min(axis=0)]).max(axis=0).clip(0)
        error += model.error + rounding + np.ptp(values, axis=0) * self._blur / self._edge
        if not (error <= allowed).all():
            return None
        return printed(time, values, rows, np.arange(time.size), error, allowed)

    def _model(self, krylov: Arnoldi, projection: Projection) -> ReducedModel:
        (modes, vectors), error = diagonalise(projection), 0.0
        if krylov.complete:
            load = Excitation.of(*self._drive.limits, self._problem.card.stop)
            _, modes, _, error = with_distinct_poles(
                projection, modes, vectors, krylov.outputs, load
            )
        if not modes.stable:
            raise InputError("the model is unstable")
        self.order, static = krylov.order, self._problem.system.dc_gain(*krylov.dc)
        basis, ports = np.hstack([krylov.outputs, static]), static.shape[1]
        shape = np.pad(modes.shape, ((0, ports), (0, 0)))
        static = np.eye(len(shape), ports, -len(modes.shape))
        if len(basis) <= len(shape):  # each output is then a pattern of its own
            basis, shape, static = np.eye(len(basis)), basis @ shape, basis @ static
        return ReducedModel.of(modes._replace(shape=shape), static, basis, error)

    def _compared(
        self, earlier: ReducedModel, model: ReducedModel, time: Floats
    ) -> tuple[Floats, Floats]:
        """Return a model's outputs at some times, and each one's largest change from `earlier`."""
        change, values = (
            sampled(March(each, self._drive), self._breakpoints, self._levels, time)
            for each in (earlier, model)
        )
        change -= values
        return values, np.abs(change, out=change).max(axis=0)

    def _search_rounding(self, model: ReducedModel) -> Floats:
        """In a ramp, the search adds and takes away `gain slew / pole`, which can be vast."""
        state = abs(model.gain) @ self._drive.limits[2] / abs(model.poles)
        return np.asarray(_PRECISION * abs(model.basis @ model.shape) @ state)

    def _peaks(self, model: ReducedModel, allowed: Floats, swing: Floats) -> tuple[Floats, Floats]:
        """Return bounds on each output and its negative, (2, outputs), and times to find them.

        An output that hardly moves is always near its extremes, and would keep the search from
        skipping any of a lively one. So each is searched with its like.
        """
        card, (extremes, found) = self._problem.card, np.empty((2, 2, allowed.size))
        window = np.array([card.start, card.stop])
        group = np.searchsorted(_LIVELINESS, swing / allowed)
        with progress("Searching for peaks", card.stop * np.unique(group).size) as advance:
            for rows in (group == own for own in np.unique(group)):
                scaled = replace(model, basis=model.basis[rows] / allowed[rows, None])
                search = Search(March(scaled, self._drive), _SEARCH_SHARE)
                envelope = search.envelope(window, advance=advance)
                extremes[:, rows], found[:, rows] = envelope.by_phase[0], envelope.time[0]
        # An output may jump at a breakpoint, so a peak there is tried on both sides.
        when = self._snapped(found.ravel())
        jump = max(self._blur, _JUMP * np.sqrt(self._edge * card.stop))
        when = np.union1d(when, np.intersect1d(when, self._breakpoints) + jump).clip(*window)
        return (extremes + _SEARCH_SHARE) * allowed, when

    def _snapped(self, time: Floats) -> Floats:
        """Move each time that is at a breakpoint, but for rounding, onto it."""
        closest = self._breakpoints[nearest(self._breakpoints, time)]
        return np.where(np.abs(closest - time) <= self._blur, closest, time)


def _load(breakpoints: Floats, levels: Floats) -> Load:
    """Join the points. Edges of one length are marked alike, so that they share exponentials."""
    load = Load.from_points(breakpoints, levels, ("",) * levels.shape[1])
    kind = length_kinds(load.length)
    if kind.max() > kind.size / 2:
        return load
    return replace(load, activity=kind, activities=(Activity(""),) * (kind.max() + 1))


def _trial_times(breakpoints: Floats, edge: float) -> Floats:
    """Return the first breakpoints, the times halfway between, and graded ones after a few."""
    first = breakpoints[:_TRIAL_BREAKPOINTS]
    starts, gaps = first[:-1], np.diff(first)
    few = slice(None, None, starts.size // _TRIAL_DELAYS + 1)
    delays = np.geomspace(np.minimum(gaps[few], edge) * _SOONEST, gaps[few], _TRIAL_DELAYS + 1)[:-1]
    return np.concatenate([first, starts + gaps / 2, (starts[few] + delays).ravel()])
