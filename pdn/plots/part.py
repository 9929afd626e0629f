"""A part's impedance, and the model that stands for it."""

from matplotlib.axes import Axes

from pdn.base.arrays import Complexes, Floats
from pdn.plots.style import COLOURS, axes, engineering, literal


def plot_part(
    name: str, frequency: Floats, read: Complexes, fitted: Complexes | None, ax: Axes | None
) -> Axes:
    """Draw the impedance that was `read`, in ohms, under that of any `fitted` model."""
    ax = axes(ax)
    ax.loglog(frequency, abs(read), color=COLOURS[0], linewidth=2.5, label="|Z|")
    ax.loglog(frequency, read.real, color=COLOURS[1], linewidth=2.5, label="Resistance")
    if fitted is not None:
        ax.set_ylim(ax.get_ylim())
        for values, label in (abs(fitted), "Passive model"), (fitted.real, None):
            ax.loglog(frequency, values, "k--", linewidth=0.9, label=label)
    engineering(ax.xaxis, "Frequency", "Hz")
    engineering(ax.yaxis, "Impedance", "\N{GREEK CAPITAL LETTER OMEGA}")
    ax.set_title(literal(name))
    ax.legend(loc="upper center", frameon=False)
    return ax
