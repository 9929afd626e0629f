"""Counts a sign-off's events: past the thresholds asked for, and past each limit that it breaks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from pdn.analysis.common.options import Quantity
from pdn.analysis.signoff.exceedance import Curve, Exceedance, PhaseCount
from pdn.analysis.signoff.record import SignoffRecord
from pdn.analysis.signoff.surface import by_die
from pdn.analysis.signoff.windows import SIDES
from pdn.base.arrays import Floats
from pdn.base.errors import InputError
from pdn.base.progress import progress
from pdn.base.units import format_quantity, to_si

Record = TypeVar("Record", bound=SignoffRecord)
Thresholds: TypeAlias = Quantity | Iterable[Quantity]

MAX_THRESHOLDS = 64
_CURVE_LEVELS = 150  # at most, over the whole swing of the supply
_ROUND_STEPS = np.array([1, 2, 5, 10])


class _Threshold(NamedTuple):
    side: str
    load_line: float  # Ohm, from which it counts
    volts: float
    is_limit: bool


def read_thresholds(above: Thresholds, voltage: float) -> list[float]:
    """Return the volts of each threshold, and refuse one that a rail of `voltage` cannot reach."""
    given = [above] if isinstance(above, str | int | float) else list(above)
    if len(given) > MAX_THRESHOLDS:
        raise InputError(f"above: has {len(given):,} thresholds; give up to {MAX_THRESHOLDS}")
    thresholds = []
    for one in given:
        try:
            thresholds.append(to_si(one, "V"))
        except InputError as error:
            raise InputError(f"above: {error}") from None
        if not abs(thresholds[-1]) < voltage:
            rail = format_quantity(voltage, "V")
            raise InputError(f"above: {one} is not within the rail's {rail}; write it like 40mV")
    return thresholds


def with_counts(run: Record, above: Sequence[float]) -> Record:
    """Add the counts that were asked for, and those of the limits that a failing run breaks."""
    asked = [_Threshold("droop", 0.0, volts, False) for volts in above]
    if not (wanted := asked + _broken_limits(run)):
        return run
    try:
        return replace(run, counts=_count(run, wanted, bool(asked)))
    except InputError as error:
        if asked:
            raise
        # Nobody asked, so the verdict must still be given.
        return replace(run, notes=(*run.notes, f"the failures are not counted: {error}"))


def count_above(run: SignoffRecord, above: Thresholds) -> tuple[Exceedance, ...]:
    """Count droop past further thresholds, from the rail voltage."""
    if not (thresholds := read_thresholds(above, run.voltage)):
        raise InputError("above: missing; give a threshold, as in 40mV")
    return _count(run, [_Threshold("droop", 0.0, volts, False) for volts in thresholds], True)


def _broken_limits(run: SignoffRecord) -> list[_Threshold]:
    """Return each limit that fails the run and that the load, as it is played, may reach."""
    return [
        _Threshold(side, run.limit_load_line, limit, True)
        for side, limit in zip(SIDES, run.load_limits, strict=True)
        if side in run.failing_sides and getattr(run.budget_items[0], side) > limit - run.error
    ]


def _count(run: SignoffRecord, wanted: list[_Threshold], asked_for: bool) -> tuple[Exceedance, ...]:
    """Go over the load once for each side and reference."""
    signals = dict.fromkeys((one.side, one.load_line) for one in wanted)
    found: dict[_Threshold, Exceedance] = {}
    with progress("Counting", len(signals) * run.duration) as advance:
        for signal in signals:
            together = [one for one in wanted if (one.side, one.load_line) == signal]
            counts = _count_together(run, together, advance, asked_for)
            found |= zip(together, counts, strict=True)
    return tuple(found[one] for one in wanted)


def _count_together(
    run: SignoffRecord, wanted: list[_Threshold], advance: Any, asked_for: bool
) -> list[Exceedance]:
    from pdn.transient.exceedance import Signal, count_crossings
    from pdn.transient.responding_engine import RespondingEngine
    from pdn.transient.responding_exceedance import count_responding

    side, load_line, *_ = wanted[0]
    load, grids = run.drive.load, tuple(maps.grid for maps in run.dies.values())
    # Consecutive runs of one phase and one token are one part of the load.
    phase, token = load.runs["phase"], load.runs["token"]
    firsts = np.flatnonzero(np.append(True, (np.diff(phase) != 0) | (np.diff(token) != 0)))
    phase, token = phase[firsts], token[firsts]

    feedthrough = -load_line * run.system.drawn if load_line else None
    signal = Signal(run.system.groups[0].name, SIDES[side], feedthrough)
    shift = run.offset if side == "droop" else -run.offset  # an engine counts from the set point
    thresholds = np.array([one.volts for one in wanted]) + shift
    curve = _curve_levels(run, side, bool(load_line))
    question = signal, thresholds, run.error, curve + shift, load.run_start[firsts], advance
    if isinstance(run.solver, RespondingEngine):
        found = count_responding(run.solver, *question)
    else:
        found = count_crossings(run.solver, *question, asked_for)

    kept = Curve(found.curve_levels - shift, found.curve_events, found.curve_time)
    counts = []
    for k, one in enumerate(wanted):
        events, time = found.events[:, k], found.time[:, k]
        in_phase = (phase == load.phases.index(own.name) for own in run.phases)
        counts.append(
            Exceedance(
                side=side,
                threshold=one.volts,
                load_line=load_line,
                is_limit=one.is_limit,
                error=found.error,
                duration=run.duration,
                events=int(events.sum()),
                fewest_events=int(found.event_range[k, 0]),
                most_events=int(found.event_range[k, 1]),
                time=float(time.sum()),
                least_time=float(min(found.time_range[k, 0], time.sum())),
                most_time=float(max(found.time_range[k, 1], time.sum())),
                phases=tuple(
                    PhaseCount(own.name, own.duration, int(events @ parts), float(time @ parts))
                    for own, parts in zip(run.phases, in_phase, strict=True)
                ),
                # Time between tokens has the number -1.
                token_events=np.bincount(token + 1, events)[1:].astype(np.int64),
                token_time=np.bincount(token + 1, time)[1:].astype(float),
                curve=kept,
                dies=grids,
                maps=tuple(by_die(found.time_by_row[k], grids)),
            )
        )
    return counts


def _curve_levels(run: SignoffRecord, side: str, from_load_line: bool) -> Floats:
    """Return round thresholds in volts, from the supply's one extreme to just past the other."""
    reached = run.budget_items[0] if from_load_line else run
    other = "overshoot" if side == "droop" else "droop"
    highest, lowest = getattr(reached, side), -getattr(reached, other)
    least_step = max((highest - lowest) / _CURVE_LEVELS, 2 * run.error)
    steps = _ROUND_STEPS * 10 ** np.floor(np.log10(least_step))
    step = steps[np.searchsorted(steps[:-1], least_step)]
    return np.asarray(step * np.arange(np.ceil(lowest / step) - 1, np.floor(highest / step) + 2))
