"""A workload's current, in time and in frequency."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from pdn.base.arrays import Floats
from pdn.load.outline import outline, running_mean, total
from pdn.load.program import Load, Span
from pdn.load.spectrum import Spectrum
from pdn.plots.peaks import zooming_line
from pdn.plots.style import COLOURS, INK, axes, engineering, literal, time_span

PHASE_COLOURS = {
    "idle": "#bfbfbf",
    "prefill": COLOURS[1],
    "decode": COLOURS[2],
    "mixed": COLOURS[3],
}
_NAMED_SHARE = 0.08  # of the axis, which a phase needs for its name


def plot_load(load: Load, ax: Axes | None = None) -> Axes:
    """Draw the total current over its phases. Zooming in redraws it, down to one edge."""
    load = total(load)
    line, mean = partial(outline, load), partial(running_mean, load)
    ax = axes(ax, figsize=(9, 3.2))
    zooming_line(ax, line, 0.0, load.duration, color=COLOURS[4], linewidth=1)
    running = zooming_line(ax, mean, 0.0, load.duration, color="k", linewidth=1, label="mean")
    low, high = min(ax.dataLim.ymin, 0), ax.dataLim.ymax
    room = (high - low) or 1
    ax.set(xlim=time_span(0, load.duration), ylim=(low - 0.02 * room, high + 0.3 * room))
    engineering(ax.xaxis, "Time", "s")
    engineering(ax.yaxis, "Current", "A")
    keys: list[Artist] = [running] if np.size(running.get_xdata()) else []
    keys += _phase_bars(ax, load.spans) if len(load.phases) > 1 else []
    if keys:
        place: dict[str, Any] = {"loc": "upper right", "bbox_to_anchor": (1, 0.97)}
        ax.legend(handles=keys, ncols=len(keys), frameon=False, fontsize="small", **place)
    return ax


def draw_current(
    ax: Axes, time: Floats, line: Floats, band: tuple[Floats, Floats, Floats] | None = None
) -> None:
    """Draw a current, or its mean over a `band` of times, lowest values and highest values."""
    if band:
        ax.fill_between(*band, color=COLOURS[4], alpha=0.3, linewidth=0.5, label="range")
    ax.plot(time, line, color=INK, linewidth=1.2, label="mean" if band else None)
    ax.margins(y=0.22)  # room for the phases' names
    engineering(ax.yaxis, "Load", "A")


def phase_strip(ax: Axes, spans: tuple[Span, ...], shown: tuple[float, float]) -> None:
    """Mark the phases along the top of a time axis, and name each one's longest span in view."""
    for bars in _phase_bars(ax, spans):
        bars.set_label("")
    clipped = [(max(s.start, shown[0]), min(s.stop, shown[1]), s.phase) for s in spans]
    by_length = sorted(clipped, key=lambda span: span[1] - span[0])
    longest = {phase: (start, stop) for start, stop, phase in by_length}
    for phase, (start, stop) in longest.items():
        if stop - start > _NAMED_SHARE * (shown[1] - shown[0]):
            place = {"ha": "left", "va": "top", "transform": ax.get_xaxis_transform()}
            ax.text(start, 0.945, f" {literal(phase)}", place, fontsize="small")


def _phase_bars(ax: Axes, spans: tuple[Span, ...]) -> list[Artist]:
    """Mark the phases along the top of a time axis."""
    phases = dict.fromkeys(span.phase for span in spans)
    return [
        ax.broken_barh(
            [(span.start, span.stop - span.start) for span in spans if span.phase == phase],
            (0.96, 0.04),
            transform=ax.get_xaxis_transform(),
            facecolor=PHASE_COLOURS.get(phase, COLOURS[0]),
            label=literal(phase),
        )
        for phase in phases
    ]


def plot_spectrum(spectrum: Spectrum, impedance: Any, ax: Axes | None) -> Axes:
    """`impedance` is None, or has arrays `frequency` (Hz) and `magnitude` (Ohm)."""
    ax = axes(ax, figsize=(9, 3.2))
    ax.loglog(*spectrum, color=COLOURS[0], drawstyle="steps-mid")
    if highest := spectrum.current.max():
        ax.set_ylim(max(spectrum.current.min() / 2, highest * 1e-4), highest * 2)
    engineering(ax.xaxis, "Frequency", "Hz")
    engineering(ax.yaxis, "Current, rms per 1/6 octave", "A")
    ax.yaxis.set_minor_formatter(NullFormatter())
    if impedance is not None:
        right = ax.twinx()
        right.loglog(impedance.frequency, impedance.magnitude, color=COLOURS[5])
        decades = np.log10([np.min(impedance.magnitude), np.max(impedance.magnitude)])
        right.set_ylim(10 ** np.floor(decades[0] - 0.01), 10 ** np.ceil(decades[1] + 0.01))
        engineering(right.yaxis, "Impedance", "\N{GREEK CAPITAL LETTER OMEGA}")
        right.yaxis.set_minor_formatter(NullFormatter())
        engineering(ax.xaxis, "Frequency", "Hz")
        ax.locator_params("x", numticks=6)
        ax.yaxis.label.set_color(COLOURS[0])
        right.yaxis.label.set_color(COLOURS[5])
    return ax
