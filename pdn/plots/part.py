"""A part's impedance, and the model that stands for it."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from pdn.plots.style import COLOURS, axes, engineering, literal

if TYPE_CHECKING:
    from pdn.hardware.fitted.vendor import Part


def plot_part(part: "Part", ax: Axes | None) -> Axes:
    ax = axes(ax)
    frequency, read = part.frequency, part.impedance
    ax.loglog(frequency, abs(read), color=COLOURS[0], linewidth=2.5, label="|Z|")
    ax.loglog(frequency, read.real, color=COLOURS[1], linewidth=2.5, label="Resistance")
    if part.kind == "capacitor":
        ax.set_ylim(ax.get_ylim())
        fitted = part.model.impedance(frequency)
        for values, label in (abs(fitted), "Passive model"), (fitted.real, None):
            ax.loglog(frequency, values, "k--", linewidth=0.9, label=label)
    engineering(ax.xaxis, "Frequency", "Hz")
    engineering(ax.yaxis, "Impedance", "\N{GREEK CAPITAL LETTER OMEGA}")
    ax.set_title(literal(part.name))
    ax.legend()
    return ax
