"""What every picture shares: colours, engineering axes, and saving."""

import math
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from pdn.base.files import picture_format, replacing
from pdn.base.text import printable
from pdn.base.units import format_quantity

# Okabe and Ito's palette, which stays distinct under the common colour blindnesses.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
DROOP, OVERSHOOT, LIMIT = COLOURS[0], COLOURS[1], COLOURS[5]
MAP = "viridis"
# On a map that is judged, what is within the limit runs through blues, and what is over it through
# reds. Darker is worse in both, and the two differ in lightness where they meet.
WITHIN = ("#e8f2f8", "#a5cde3", "#559fcd", "#1c67a8")
OVER = ("#fdd49e", "#fc8d59", "#d7301f", "#7f0000")
UNJUDGED = ("#efedf5", "#bcbddc", "#807dba", "#54278f")  # where no one limit applies
INK, SOFT, RULE = "#1b2430", "#56606d", "#8a93a0"
LOOK: dict[str, Any] = {
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": RULE,
    "xtick.color": SOFT,
    "ytick.color": SOFT,
}


class _Clock(EngFormatter):
    """Counts from a round time nearby, when a zoom is so deep that the ticks would read alike."""

    origin = 0.0

    def set_locs(self, locs: Any) -> None:
        super().set_locs(locs)
        low, high = sorted(self.axis.get_view_interval()) if self.axis else (0, 0)
        deep = 0 < 300 * (high - low) < low
        grain = 10.0 ** math.ceil(math.log10(high - low)) if deep else 0.0
        self.origin = grain and low // grain * grain

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(round(x - self.origin, 13) if self.origin else x, pos)

    def get_offset(self) -> str:
        return f"after {format_quantity(self.origin, 's', 13)}" if self.origin else ""


def axes(ax: Axes | None, figsize: tuple[float, float] = (8.5, 4)) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    import matplotlib.pyplot as plt

    return ax or plt.subplots(layout="constrained", figsize=figsize)[1]


def engineering(axis: Axis, label: str, unit: str) -> None:
    """Label an axis of SI values with ticks such as '20 mV'."""
    axis.set_major_formatter((_Clock if unit == "s" else EngFormatter)(unit))
    axis.set_label_text(label)


def time_span(start: float, stop: float) -> tuple[float, float]:
    """Widen a time axis a little, so that its frame hides no peak at either end of a run."""
    room = 0.012 * (stop - start)
    return start - room, stop + room


def log_ticks(axis: Axis, unit: str) -> None:
    """Label a logarithmic axis densely enough that a short one still has two labels."""
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_minor_formatter(EngFormatter(unit) if high < 5 * low else NullFormatter())


def colour_bar(ax: Axes, shown: ScalarMappable, unit: str, label: str = "") -> None:
    """Put a bar beside a map, as high as the map is, and no thinner beside a narrow one."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    thick = max((top - bottom) / (right - left), 1)
    bar = ax.inset_axes((1 + 0.03 * thick, 0, 0.04 * thick, 1))
    # Ticks that changed with the bar's height would outgrow the room that the layout gave them.
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10])
    ax.figure.colorbar(shown, cax=bar, ticks=ticks, format=EngFormatter(unit), label=label)


def legend_above(ax: Axes) -> None:
    """Put the legend in one row over the right corner, where it hides nothing."""
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    ax.legend(frameon=False, ncols=4, fontsize="small", columnspacing=1, **place)


def legend_beside(ax: Axes) -> None:
    """Name each kind of thing once, beside the axes."""
    entries = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    ax.legend(entries.values(), entries, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def literal(text: str) -> str:
    """Keep a user's name from being read as matplotlib's maths markup."""
    return printable(text).replace("$", r"\$")


def save(figure: Figure, path: str | Path) -> None:
    """Write a picture, whole or not at all, in the format that its suffix names."""
    with replacing(path) as scratch:
        figure.savefig(scratch, format=picture_format(path), dpi=120)
