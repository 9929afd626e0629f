"""Nonlinear feedback around a linear system, by the compensation method.

A law reads some sensed rows `s` and drives some further ports with corrections `c`:

    [y; s] = G [u; c]           c = law(s)

The circuit stays linear. So `c(t)` is first solved on a small model of `s` alone, and then played
as part of the load, `[u; c]`, to either engine. If `c` is off by `dc`, an output is off by at most

    sum over ports of  (total variation of its step response) max |dc|

`dc` is estimated as the change from the solve before, each of which is four times finer.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from pdn.base.arrays import Floats, Ints, Sparse
from pdn.circuit.system import System
from pdn.load.corrected import CorrectedDrive
from pdn.load.correction import Correction
from pdn.load.drive import Drive
from pdn.reduction.excitation import Excitation
from pdn.reduction.model import ReducedModel
from pdn.reduction.reduce import reduce
from pdn.reduction.transposed import reduce_transposed, worth_transposing
from pdn.transient.march import March
from pdn.transient.protocol import Progress, silent
from pdn.transient.screening import search_for

GUARD = 1.05  # on a swing, as responses are sampled and a model may be sized for other outputs
_SAMPLED_OUTPUTS = 9  # that stand for each group, as a correction moves them all nearly alike
_REFINEMENTS = 4
_ROUGH = 5  # times `Feedback.residual`, for a model that only says whether the law may act
_NEAR, _FAR = 0.7, 1e3  # of a limit: where a search for it starts, and where no row ever goes
_BARELY_RINGS = 3  # radians for each time constant
_TRAVELS: WeakKeyDictionary[ReducedModel, Floats] = WeakKeyDictionary()


class Law(Protocol):
    """How the driven ports follow the sensed rows."""

    @property
    def low(self) -> Floats:
        """The least of each sensed row at which the law is idle."""

    @property
    def high(self) -> Floats:
        """The most."""

    def idle(self, lowest: Floats, highest: Floats) -> bool:
        """Say whether every correction is zero while each sensed row keeps within a range."""

    def solve(
        self,
        model: ReducedModel,
        drive: Drive,
        residual: float,
        tolerance: float,
        advance: Progress,
    ) -> tuple[Correction, ...]:
        """March a whole load under the law, and return a correction for each driven port.

        The model's first outputs are the sensed rows. Its ports are the drive's, and then the
        driven ones. The law may be off by `residual` within a time step, in the sensed rows' unit,
        and a stored correction by `tolerance` from the solved one.
        """


class Feedback(NamedTuple):
    """A law, and the ports that it drives. It reads all of a system's sensed rows."""

    law: Law
    ports: Sparse  # (unknowns, driven ports): further columns of `B`
    size: Floats  # (driven ports,): a guess at each correction's size, which only weights a model
    rate: float  # 1/s: the same for how fast it moves, and the fastest load that the loop can see
    residual: float  # in the sensed rows' unit, for the first solve


class ClosedLoop(NamedTuple):
    """A linear problem with the same answer as one under feedback."""

    system: System
    drive: Drive
    error: float  # estimated, in the first group of outputs


def sensed_model(
    system: System, drive: Drive, feedback: Feedback, low: Floats, high: Floats
) -> ReducedModel:
    """Return a rough model of the sensed rows alone, for port values from `low` to `high`."""
    # The loop filters whatever is much faster than itself, so the edge time hardly matters.
    slew = np.maximum(drive.limits[2], (high - low) * feedback.rate)
    sensed, tolerance = system.with_rows(system.sensed_rows), _ROUGH * feedback.residual
    if worth_transposing(sensed, high - low):
        return reduce_transposed(sensed, high - low, slew, drive.duration, tolerance)
    return reduce(sensed, Excitation.of(low, high, slew, drive.duration), tolerance).model


def idle_within(law: Law, extremes: Floats) -> bool:
    """Judge the sensed rows by their largest values, and then their largest negatives."""
    above, below = extremes
    middle, swing = (above - below) / 2, GUARD * (above + below) / 2
    return law.idle(middle - swing, middle + swing)


def always_idle(law: Law, sensed: ReducedModel, low: Floats, high: Floats) -> bool:
    """Say whether the law is idle under every load from `low` to `high`."""
    return _idle_by_bound(law, sensed, total_variation(sensed), low, high)


def _idle_by_bound(
    law: Law, sensed: ReducedModel, travel: Floats, low: Floats, high: Floats
) -> bool:
    middle = sensed.basis @ sensed.static @ (low + high) / 2
    swing = travel @ (high - low) / 2 + sensed.error
    return idle_within(law, np.array([middle + swing, swing - middle]))


def stays_idle(
    system: System,
    drive: Drive,
    feedback: Feedback,
    sensed: ReducedModel | None = None,
    advance: Progress = silent,
) -> bool:
    """Say whether the law is idle under this load. `sensed` saves building a `sensed_model`."""
    low, high, _ = drive.limits
    sensed = sensed or sensed_model(system, drive, feedback, low, high)
    if always_idle(feedback.law, sensed, low, high):
        return True
    # One row for each limit, scaled so that they are all alike. Only values near them are sought.
    limits = np.array([feedback.law.high, -feedback.law.low])
    if (limits <= 0).any():
        return False
    side, row = np.nonzero(np.isfinite(limits))
    largest = limits[side, row].max()
    scale = largest / limits[side, row]
    rows = replace(sensed, basis=sensed.basis[row] * ((1 - 2 * side) * scale)[:, None])
    rough, variation = _ROUGH * feedback.residual, drive.load.variation

    def idle_under(drive: Drive, allowance: Floats | float = 0.0) -> bool:
        drive = drive.condensed(March(rows, drive).memory, np.array([0, drive.duration]))
        if not (stretches := list(_stretches_in_doubt(feedback.law, sensed, drive, variation))):
            return True
        search = search_for(rows, drive, rough)
        search.floor[:] = _NEAR * largest, _FAR * largest
        for stretch in stretches:
            found = search.envelope(stretch, advance=lambda _: advance(0.0))
            extremes = np.zeros_like(limits)
            extremes[side, row] = (found.by_bin[0, 0] + allowance) / scale + found.error
            if not idle_within(feedback.law, extremes):
                return False
        return True

    if variation:  # a bound on it costs far less than playing it
        departures = variation * np.maximum(high, -low) * (drive.cluster >= 0)
        alike = replace(drive, load=replace(drive.load, variation=0.0))
        if idle_under(alike, total_variation(rows) @ departures):
            return True
    return idle_under(drive)


def _stretches_in_doubt(
    law: Law, sensed: ReducedModel, drive: Drive, variation: float
) -> Iterator[Floats]:
    """Yield the start and stop of each stretch that the bound of `always_idle` does not clear.

    Each chunk of edges is judged by the range of the load since the model's memory began.
    """
    travel, memory = total_variation(sensed), March(sensed, drive).memory + drive.load.skew
    alike = replace(drive, load=replace(drive.load, variation=0.0, skew=0.0))
    remembered, opened = list[tuple[float, Floats]](), None
    for chunk in alike.edges():
        levels = np.vstack([chunk.before, chunk.current]).T.copy()  # rows reduce far faster
        remembered = [own for own in remembered if own[0] >= chunk.start - memory]
        remembered.append((chunk.stop, np.array([levels.min(axis=1), levels.max(axis=1)])))
        ends = np.vstack([own for _, own in remembered])[:, alike.waveform]
        departures = variation * abs(ends)
        low, high = (ends - departures).min(axis=0), (ends + departures).max(axis=0)
        if not _idle_by_bound(law, sensed, travel, low, high):
            opened = chunk.start if opened is None else opened
        elif opened is not None:
            yield np.array([opened, chunk.start])
            opened = None
    if opened is not None:
        yield np.array([opened, drive.duration])


def close_loop(
    system: System, drive: Drive, feedback: Feedback, tolerance: float, advance: Progress = silent
) -> ClosedLoop:
    """Solve the corrections ever more finely, until they are good to `tolerance` at the outputs.

    Returns
    -------
    ClosedLoop
        With the given system and drive, if the law never acts. Its error is above `tolerance` if
        the refinements ran out.
    """
    driven, sensed = system.with_ports(feedback.ports), system.sensed_rows
    samples = [_sampled(system.rows(g.name)) for g in system.without_sensed().groups]
    small = driven.normalised()[0].with_rows(np.concatenate([sensed, *samples]))
    low, high, slew = drive.limits
    load = Excitation.of(
        np.append(low, -feedback.size),
        np.append(high, feedback.size),
        np.append(slew, feedback.size * feedback.rate),
        drive.duration,
    )
    residual, error = feedback.residual, np.inf
    previous: tuple[Correction, ...] = ()
    for _ in range(_REFINEMENTS + 1):
        model = reduce(small, load, residual).model
        gain = GUARD * total_variation(model)[sensed.size :, low.size :].max(axis=0)
        # Thinning a correction for storage has a quarter of the tolerance; the first time, half.
        thinning = tolerance / gain.sum() / (4 if previous else 2)
        corrections = feedback.law.solve(model, drive, residual, thinning, advance)
        if previous:
            apart = [new.distance(old) for new, old in zip(corrections, previous, strict=True)]
            error = float(gain @ (np.array(apart) + thinning))
            if error <= tolerance:
                break
        previous, residual = corrections, residual / 4
    if not any(correction.start.size for correction in corrections):
        return ClosedLoop(system, drive, error)
    return ClosedLoop(driven, CorrectedDrive.of(drive, corrections), error)


def _sampled(rows: slice) -> Ints:
    return np.linspace(rows.start, rows.stop - 1, _SAMPLED_OUTPUTS).astype(np.int64)


def total_variation(model: ReducedModel) -> Floats:
    """Return how far each output travels, in all, after a unit step at each port.

    That is the L1 norm of its impulse response. Modes that barely ring are summed and sampled. Each
    of the others adds its own travel, `|residue| |p| / -Re p`.

    Returns
    -------
    ndarray
        (outputs, ports).
    """
    if model not in _TRAVELS:  # every load that is played on a model asks for it
        _TRAVELS[model] = _travel(model)
    return _TRAVELS[model]


def _travel(model: ReducedModel) -> Floats:
    poles, shape, static = model.poles, model.basis @ model.shape, model.basis @ model.static
    rings, rates = poles.imag > -_BARELY_RINGS * poles.real, abs(poles)
    log_time = np.arange(np.log(0.02 / rates.max()), np.log(50 / rates.min()), 0.04)
    decay = np.exp(np.outer(np.append(0, np.exp(log_time)), poles[~rings]))
    response = static[:, None] + ((shape[:, None, ~rings] * decay) @ model.gain[~rings]).real
    jump = static + (shape @ model.gain).real
    ringing = (abs(shape) * rings * rates / -poles.real) @ abs(model.gain)
    return np.asarray(abs(jump) + abs(np.diff(response, axis=1)).sum(axis=1) + ringing)
