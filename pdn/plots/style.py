"""What every picture shares: colours, engineering axes, and saving."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pdn.files import replacing
from pdn.text import printable

# Okabe and Ito's palette, which stays distinct under the common colour blindnesses.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
DROOP, OVERSHOOT, LIMIT = COLOURS[0], COLOURS[1], COLOURS[5]
MAP = "viridis"


def axes(ax: Axes | None, **figure: Any) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    import matplotlib.pyplot as plt

    return ax or plt.subplots(layout="constrained", **figure)[1]


def engineering(axis: Axis, label: str, unit: str) -> None:
    """Label an axis of SI values with ticks such as '20 mV'."""
    axis.set_major_formatter(EngFormatter(unit, useOffset=unit == "s"))  # for a zoom far into a run
    axis.set_label_text(label)


def legend_above(ax: Axes) -> None:
    """Put the legend in one row over the right corner, where it hides nothing."""
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    ax.legend(frameon=False, ncols=4, fontsize="small", columnspacing=1, **place)


def literal(text: str) -> str:
    """Keep a user's name from being read as matplotlib's maths markup."""
    return printable(text).replace("$", r"\$")


def save(figure: Figure, path: str | Path) -> None:
    """Write a picture, whole or not at all, in the format that its suffix names."""
    with replacing(path) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower() or "png", dpi=120)
