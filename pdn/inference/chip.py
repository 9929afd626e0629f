"""A chip power model's own waveforms, as a load."""

import math
from dataclasses import replace

import numpy as np

from pdn.base.errors import InputError
from pdn.base.units import format_quantity
from pdn.formats.spice.chip import LEAKAGE, Chip
from pdn.formats.spice.chip_mixes import SAME_TIME, breakpoints, find_mixes, timing
from pdn.load.program import RUN, Load

LOOPED_TIME = 10e-6  # s: past the peak of its start, on a board that rings at 25 kHz or more
_SMALL_JUMP = 0.05  # of a waveform's swing


def chip_load(chip: Chip, voltage: float, duration: float | None) -> tuple[Load, tuple[str, ...]]:
    """Return the load of a model's sources and its leakage, and notes on how it is played.

    Parameters
    ----------
    voltage
        The rail's, in volts, at which the model's resistors leak.
    duration
        Seconds for which looping waveforms are played; `LOOPED_TIME` by default.
    """
    if not chip.names:
        raise InputError(f"{chip.path}: has no current source to be the load; name a workload")
    written, loops, period = timing(chip)
    stop = (duration or max(LOOPED_TIME, written)) if loops else written or LOOPED_TIME
    repeats = math.floor((stop - written) / period * (1 + SAME_TIME)) if period else 0
    # Once every waveform has been played as written, one turn of the loops stands for all.
    marks = [written, stop - repeats * period, written + period] if repeats > 1 else [stop]
    time = breakpoints(chip, marks)
    current, channels = chip.currents(time), chip.names
    if mixes := find_mixes(chip):
        current, channels = current @ mixes.amounts, mixes.names
    if chip.conductance:
        current = np.column_stack([current, np.full(time.size, voltage * chip.conductance)])
        channels = *channels, LEAKAGE
    load = Load.from_points(time, current, channels)
    if repeats > 1:
        first, last = (int(abs(time - mark).argmin()) for mark in marks[:2])
        rows = (0, first, 1), (first, load.steps - first, repeats), (first, last - first, 1)
        runs = [(*run, 0, -1, -1) for run in rows if run[1]]
        load = replace(load, runs=np.array(runs, dtype=RUN))
    notes = _jump_notes(chip, stop)
    if loops and not duration:
        load = replace(load, loops_on=True)
        notes += (
            f"the model's waveforms loop for {format_quantity(load.duration, 's')}, and then hold;"
            " workload.duration changes that",
        )
    return load, notes


def _jump_notes(chip: Chip, stop: float) -> tuple[str, ...]:
    """Refuse a loop that starts again far from where it ended, and tell of one that is near."""
    jumping = [number for number, shape in enumerate(chip.shapes) if shape.jumps(stop)]
    for number in jumping:
        time, value, period = chip.shapes[number]
        if abs(np.interp(time[-1] - period, time, value) - value[-1]) > _SMALL_JUMP * np.ptp(value):
            name = chip.names[chip.swing[:, [number]].nonzero()[0][0]]
            raise InputError(
                f"{chip.path}: {name} jumps each time that it loops; end it at the value that it"
                " has at its R= time"
            )
    note = "some of the model's loops end a little off their start, and ramp to their next point"
    return (note,) if jumping else ()
