"""Pictures of impedance against frequency, and of a resonance's shape over a die."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from matplotlib.axes import Axes

from pdn.analysis.impedance.resonances import Outline, Resonance
from pdn.base.arrays import Floats
from pdn.base.units import format_quantity
from pdn.plots import style
from pdn.plots.die import draw_die

_OHM = "\N{GREEK CAPITAL LETTER OMEGA}"
_LABEL_DECADES = 0.7  # the width of a peak's label
_DEEPEST_TRANSFER = 100  # times below any port's own impedance; a deeper curve leaves the axes


def plot_impedance(
    frequency: Floats,
    magnitude: Floats,
    ports: Sequence[str],
    peaks: Sequence[Resonance],
    target: Floats | None,
    board: str,
    ax: Axes | None,
) -> Axes:
    """Draw each port's own impedance, and those from the first port to the others.

    `magnitude` is in ohms, (frequencies, ports, ports), and `target` is (frequencies,).
    """
    ax = style.axes(ax)
    ax.set_prop_cycle(color=style.COLOURS)
    for one, other in combinations_with_replacement(range(len(ports)), 2):
        if one == other:
            name, line = ports[one], "-"
        elif one == 0:
            name, line = f"{ports[one]} to {ports[other]}", ":"
        else:
            continue
        # The space keeps a name that starts with "_" in the legend.
        ax.loglog(frequency, magnitude[:, one, other], line, label=f" {style.literal(name)}")
    if target is not None:
        ax.loglog(frequency, target, "--", color=style.LIMIT, label=" target", zorder=1)
    _mark_peaks(ax, peaks)
    ax.margins(x=0, y=0.18)
    ax.set_ylim(bottom=max(ax.get_ylim()[0], magnitude.diagonal(0, 1, 2).min() / _DEEPEST_TRANSFER))
    style.legend_beside(ax)
    ax.set_title(style.literal(f"Impedance of {board}"), loc="left")
    style.engineering(ax.xaxis, "Frequency", "Hz")
    style.engineering(ax.yaxis, "Impedance", _OHM)
    style.log_ticks(ax.yaxis, _OHM)
    return ax


def plot_shape(
    peak: Resonance, dies: Sequence[Outline], shapes: dict[str, Floats], ax: Axes | None
) -> Axes:
    """Draw `shapes`, in ohms by the name of the die, on the die where they are largest."""
    ax = style.axes(ax)
    die = max(dies, key=lambda die: shapes[die.name].max())
    draw_die(ax, die, shapes[die.name], "", _OHM)
    title = f"{peak.port} at {format_quantity(peak.frequency, 'Hz')}"
    if len(dies) > 1:
        title = f"{die.name}, {title}"
    ax.set_title(style.literal(title), loc="left", size="medium")
    return ax


def _mark_peaks(ax: Axes, peaks: Sequence[Resonance]) -> None:
    """Mark every peak, and label those that no higher one crowds out."""
    labelled: list[float] = []
    for peak in sorted(peaks, key=lambda peak: -peak.impedance):
        place = peak.frequency, peak.impedance
        ax.plot(*place, "o", color="black", markersize=3)
        if all(abs(np.log10(peak.frequency / other)) > _LABEL_DECADES for other in labelled):
            labelled.append(peak.frequency)
            text = f"{format_quantity(peak.frequency, 'Hz')}\nQ {peak.q:.2g}"
            label = ax.annotate(text, place, (0, 5), textcoords="offset points", ha="center")
            label.set(size="small", zorder=1.5, bbox={"fc": "white", "lw": 0, "pad": 0.5})
