"""What a review needs first: what fails and in which phases, and what causes it."""

import math
from typing import NamedTuple

import numpy as np

from pdn.analysis.impedance.resonances import Resonance
from pdn.analysis.impedance.result import Impedance
from pdn.analysis.signoff.describe import clock_sentences
from pdn.analysis.signoff.pictures import deciding_event
from pdn.analysis.signoff.result import Signoff
from pdn.analysis.signoff.split import _BANDS, Split, split_droop
from pdn.analysis.signoff.windows import SIDES, phase_reach
from pdn.analysis.solving.budget import PAUSE
from pdn.base.units import format_quantity, millivolts

_MINOR = 0.1  # of the droop; a smaller transient is not worth tracing to a resonance


class Condition(NamedTuple):
    """A phase, or the worst pause, with the rest of the budget on top."""

    name: str  # as in "it fails in prefill"
    margins: tuple[float, float]  # V, to the droop limit and to the overshoot limit


def conditions(run: Signoff) -> list[Condition]:
    """Return each phase's margins, and those of the pauses. The least of them are the run's."""
    margins = (np.array(run.load_limits) - phase_reach(run)).tolist()
    names = [f"in {p.name}" if len(run.phases) > 1 else "under this load" for p in run.phases]
    found = [Condition(name, tuple(own)) for name, own in zip(names, margins, strict=True)]
    for item in run.budget_items:
        if item.item == PAUSE:  # on a side where it adds nothing, it is no separate finding
            droop = run.droop_margin if item.droop > run.error else math.inf
            overshoot = run.overshoot_margin if item.overshoot > run.error else math.inf
            found.append(Condition("after a pause", (droop, overshoot)))
    return found


def outcome(run: Signoff, found: list[Condition]) -> list[str]:
    """Say which limit is broken, by how much and when; or else how near it comes."""
    others = [_rail_sentence(own) for own in run.further if own.verdict != "pass"]
    return [*_one_rail(run, found), *others]


def details(run: Signoff) -> list[str]:
    """Say how often it fails, which rail the page follows, and how the passing ones stand."""
    lines = [count.sentence() for count in run.failures]
    if run.further:
        lines.append(f"This page follows rail {run.rail}, which is the tightest.")
    return lines + [_rail_sentence(own) for own in run.further if own.verdict == "pass"]


def _rail_sentence(run: Signoff) -> str:
    return (
        f"Rail {run.rail}: {run.verdict}, with margins of {_mv(run.droop_margin)} to droop and"
        f" {_mv(run.overshoot_margin)} to overshoot."
    )


def _one_rail(run: Signoff, found: list[Condition]) -> list[str]:
    doubt, lines = run.error + run.mesh_error, []
    rail = f" on rail {run.rail}" if run.further else ""
    for side, number in SIDES.items():
        over = [
            f"{c.name} by {_mv(-c.margins[number])}" for c in found if c.margins[number] < -doubt
        ]
        if over:
            close = [c.name for c in found if abs(c.margins[number]) <= doubt]
            doubtful = f" It is within the errors of it {_listed(close)}." if close else ""
            lines.append(f"{side.capitalize()}{rail} is over its limit {_listed(over)}.{doubtful}")
    lines += run.currents.objections() if run.currents else []
    if lines:
        return lines
    margin, side, when = min(
        (c.margins[n], side, c.name) for side, n in SIDES.items() for c in found
    )
    if run.is_within_errors:
        return [
            f"This run cannot decide. The {side} margin{rail} {when} is {_mv(margin)}, which is"
            f" within the errors of {_mv(doubt)}. Use a finer mesh or a smaller tolerance."
        ]
    nearest = f"The {side}{rail} comes nearest {when}, with {_mv(margin)} to spare."
    if run.verdict == "pass":
        return [f"Nothing. {nearest}"]
    return [f"No limit is broken, but this run cannot pass the board: see the notes. {nearest}"]


def tighter_side(run: Signoff) -> str:
    """Return "droop" or "overshoot", whichever has less margin."""
    return "overshoot" if run.overshoot_margin < run.droop_margin else "droop"


def cause(run: Signoff, split: Split, impedance: Impedance | None) -> list[str]:
    """Trace the side with less margin to the level that drops it and to the resonance that rings.

    `split` is that of the worst droop.
    """
    overshoot = tighter_side(run) == "overshoot"
    split, sign = (split_droop(run, overshoot=True), -1) if overshoot else (split, 1)
    static = {share.level: share.static for share in split.shares}
    if "regulator" in static:  # its share counts from the rail voltage, and not from its set point
        static["regulator"] += run.offset
    transients = {share.level: sign * share.transient for share in split.shares}
    held, transient = sum(static.values()), sum(transients.values())
    lines = [
        _overshoot_sentence(run, transient, held)
        if overshoot
        else _droop_sentence(run, transient, static)
    ]
    if run.further and not any(phase.peak_current for phase in run.phases):
        lines.append(
            "This rail has no load: the others move it through the return that they share."
        )
    if transient > _MINOR * (transient + abs(held)) and impedance:
        bands = {name: sign * volts for name, volts in split.bands.items()}
        if peak := _ringing(run, bands, impedance):
            lines.append(f"The transient is that of the resonance at {resonance_words(peak)}.")
        else:
            level = max(transients, key=transients.__getitem__)
            lines.append(f"No resonance rings; the transient is largest across {_named(level)}.")
    for side in SIDES:
        pause = run.pauses.get(deciding_event(run, side))
        if pause and (added := pause.volts - getattr(run, side)) > run.error + run.mesh_error:
            length = format_quantity(pause.length, "s")
            lines.append(f"A pause of {length} before {pause.kernel} adds {_mv(added)} of {side}.")
    return lines + [f"{line}." for line in clock_sentences(run)]


def resonance_words(peak: Resonance) -> str:
    """Name a resonance by its frequency and by the parts that hold most of its energy."""
    words = f"{format_quantity(peak.frequency, 'Hz')} (Q {peak.q:.2g})"
    if not (peak.capacitive and peak.inductive):
        return words
    capacitance, inductance = (_named(next(iter(own))) for own in (peak.capacitive, peak.inductive))
    return f"{words}, where the capacitance of {capacitance} meets the inductance of {inductance}"


def _droop_sentence(run: Signoff, transient: float, static: dict[str, float]) -> str:
    held = sum(static.values())
    sentence = f"The worst droop is {_mv(transient)} of transient and {_mv(held)} of IR drop"
    if held:
        sentence += f", with its largest share across {_named(max(static, key=static.__getitem__))}"
    if run.offset > 0:
        sentence += f"; a raised set point moves {_mv(run.offset)} of that to the overshoot"
    elif run.offset < 0:
        sentence += f"; a lowered set point adds {_mv(-run.offset)}"
    return f"{sentence}."


def _overshoot_sentence(run: Signoff, transient: float, held: float) -> str:
    sentence = f"The worst overshoot is {_mv(transient)} of transient, less {_mv(held)} of IR drop"
    if run.offset > 0:
        sentence += f"; a raised set point adds {_mv(run.offset)}"
    elif run.offset < 0:
        sentence += f"; a lowered set point moves {_mv(-run.offset)} of that to the droop"
    return f"{sentence}."


def _ringing(run: Signoff, bands: dict[str, float], impedance: Impedance) -> Resonance | None:
    """Return the peak that an edge excites most, within the band that holds most of the transient.

    A step of current rings at `Z / Q` volts for each ampere, and a ramp of `T` scales that by at
    most `1 / (pi f T)`.
    """
    peaks = list(impedance.peaks)
    if bands:
        band = list(bands).index(max(bands, key=bands.__getitem__))
        low, high = [*_BANDS.values(), math.inf][band : band + 2]
        # A broad peak reaches into the next band.
        reach = [1 + 1 / max(peak.q, 0.5) for peak in peaks]
        peaks = [p for p, r in zip(peaks, reach, strict=True) if low / r <= p.frequency <= high * r]

    def excited(peak: Resonance) -> float:
        ramp = max(math.pi * peak.frequency * run.edge_time, 1)
        return peak.impedance / max(peak.q, 1) / ramp

    return max(peaks, key=excited, default=None)


def _named(level: str) -> str:
    return f"the {level}" if level in ("regulator", "board", "package", "die") else level


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _mv(volts: float) -> str:
    return millivolts(volts, 1 if abs(volts) >= 1e-3 else 2)
