"""A quantity over a die, under its floorplan."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from pdn.base.arrays import Array
from pdn.base.units import millivolts
from pdn.plots import style
from pdn.plots.margins import short_label

_SHADES = 256
_MOST_NAMES = 40
_LUMA = 0.3, 0.59, 0.11  # how light red, green and blue look
_LETTER = 0.06, 0.11  # inches that a letter needs, along its line and across it


class DieLayout(Protocol):
    """A die's size in metres, and its blocks, each with a name, x, y, width and height."""

    @property
    def name(self) -> str: ...
    @property
    def width(self) -> float: ...
    @property
    def height(self) -> float: ...
    @property
    def blocks(self) -> Sequence[Any]: ...


def draw_die(
    ax: Axes, die: DieLayout, values: Array, label: str, unit: str = "V", **scale: Any
) -> AxesImage:
    """Draw `values`, (ny, nx), with a colour bar. `scale` goes to `imshow`."""
    extent = 0, die.width * 1e3 or 1, 0, die.height * 1e3 or 1
    look: dict[str, Any] = {"cmap": style.MAP} | scale
    image = ax.imshow(values, origin="lower", extent=extent, interpolation="none", **look)
    boxes = [Rectangle((b.x * 1e3, b.y * 1e3), b.width * 1e3, b.height * 1e3) for b in die.blocks]
    lines = "#11111166" if "cmap" in scale else "#fefefe"
    ax.add_collection(PatchCollection(boxes, facecolor="none", edgecolor=lines, linewidth=0.5))
    ax.set(xlabel="x (mm)", ylabel="y (mm)", xlim=extent[:2], ylim=extent[2:])
    style.colour_bar(ax, image, unit, label)
    ax.grid(False)
    return image


def draw_judged(
    ax: Axes, die: DieLayout, volts: Array, label: str, reach: tuple[float, float], limit: float
) -> None:
    """Draw `volts`, (ny, nx), in blues up to `limit` and in reds over it.

    The colour bar spans `reach`, and says where the limit is even if no node comes near it.
    """
    low, high = reach[0], max(reach[1], reach[0] + 1e-6)
    colours = judged_colours(low, high, limit)
    image = draw_die(ax, die, volts, label, "V", cmap=colours, vmin=low, vmax=high)
    _name_blocks(ax, die, image)
    standing = "all within" if volts.max() <= limit else "all over" if volts.min() > limit else ""
    words = f"{standing or 'red is over'} the {millivolts(limit, 1)} allowed"
    named = words if die.name == "die" else f"{short_label(die.name)}: {words}"
    ax.set_title(named, fontsize="medium")


def judged_colours(low: float, high: float, limit: float) -> ListedColormap:
    """Return colours from `low` to `high`: blues up to `limit`, and reds over it."""
    within = round(_SHADES * float(np.clip((limit - low) / (high - low), 0, 1)))
    if low < limit < high:  # keep one shade for either side, however few nodes are there
        within = min(max(within, 1), _SHADES - 1)
    shades = [
        LinearSegmentedColormap.from_list("", colours)(np.linspace(0, 1, count))
        for colours, count in ((style.WITHIN, within), (style.OVER, _SHADES - within))
    ]
    return ListedColormap(np.vstack(shades))


def _name_blocks(ax: Axes, die: DieLayout, image: AxesImage) -> None:
    """Write each block's name in its corner, across or upward, where it has room."""
    box = ax.get_window_extent()
    lightness = image.to_rgba(np.asarray(image.get_array()))[..., :3] @ _LUMA
    scale = ax.figure.dpi * max(die.width / box.width, die.height / box.height)  # m to an inch
    along, across = (inches * scale for inches in _LETTER)
    for block in die.blocks if len(die.blocks) <= _MOST_NAMES else ():
        if (block.width, block.height) == (die.width, die.height) and len(die.blocks) > 1:
            continue  # its name would lie on another's
        name = block.name.removeprefix(f"{die.name}.")
        room, length = (block.width, block.height), along * len(name)
        upward = bool(room[0] < length)
        if room[upward] < length or room[not upward] < across:
            continue
        corner = block.x + across / 4, block.y + across / 5
        middle = corner[0] + length / 2 * (not upward), corner[1] + length / 2 * upward
        cell = np.array([middle[1] / die.height, middle[0] / die.width]) * lightness.shape
        light = lightness[*np.minimum(cell.astype(int), np.subtract(lightness.shape, 1))] > 0.5
        look = {"color": "#111111" if light else "#fefefe", "size": 6.5, "rotation": 90 * upward}
        ax.text(corner[0] * 1e3, corner[1] * 1e3, style.literal(name), look, va="bottom")
