"""What the pictures of margins share: the two sides, named rows, and the lines of the limits."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from pdn.plots import style

GREY = "#666666"
MAX_ROWS = 16  # that can be read in one picture
_LONGEST_NAME = 48  # characters
_FAR_LIMIT = 4  # times a curve's reach: a limit this far off would flatten the curve


class Side(NamedTuple):
    """How droop or overshoot is drawn."""

    name: str
    colour: str
    shift: float  # from the middle of a row or column that holds both


SIDES = Side("droop", style.DROOP, -0.2), Side("overshoot", style.OVERSHOOT, 0.2)
BAR_WIDTH = 0.4  # so that the two sides' bars touch


def short_label(name: str) -> str:
    """Return a user's name as a label, with the middle of a long one left out."""
    return style.literal(name if len(name) <= _LONGEST_NAME else f"{name[:20]}...{name[-25:]}")


def name_rows(ax: Axes, labels: list[str]) -> None:
    """Label the rows 0, 1, ... from the top down."""
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.locator_params("x", nbins=6)


def draw_limit(ax: Axes, limit: float, allowed: float, reach: float, colour: str) -> list[Artist]:
    """Dash a limit, and shade the strip inside it that the supply's own budget items take.

    A load that enters the strip fails. Nothing is drawn far beyond the curve's `reach`.
    """
    if abs(allowed) >= _FAR_LIMIT * reach:
        return []
    line = ax.axhline(limit, color=colour, linestyle="--", linewidth=1.2, zorder=0.9)
    if allowed == limit:
        return [line]
    return [line, ax.axhspan(allowed, limit, color=colour, alpha=0.14, linewidth=0, zorder=0.8)]


def limit_lines(ax: Axes, limits: Sequence[float], kept: Sequence[float], reach: float) -> None:
    """Draw any `limits` on droop and overshoot, of which the supply has `kept` some volts."""
    for limit, volts, side in zip(limits, kept, SIDES, strict=False):
        colour = style.LIMIT if limits[0] == limits[1] else side.colour
        drawn = draw_limit(ax, limit, limit - volts, reach, colour)
        for artist, label in zip(drawn, ("limit", "rest of budget"), strict=False):
            artist.set_label(label)
