"""A quantity over a die, under its floorplan."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter

from pdn.arrays import Array
from pdn.plots import style

if TYPE_CHECKING:
    from pdn.analysis.resonance.impedance_result import Outline
    from pdn.hardware.network import DieGrid

_MOST_NAMES = 40
_LETTER = 0.054, 0.11  # inches that a letter needs, along its line and across it


def draw_die(
    ax: Axes, die: "DieGrid | Outline", values: Array, label: str, unit: str = "V", **scale: Any
) -> AxesImage:
    """Draw `values`, (ny, nx), with a colour bar. `scale` goes to `imshow`."""
    extent = 0, die.width * 1e3 or 1, 0, die.height * 1e3 or 1
    look: dict[str, Any] = {"cmap": style.MAP} | scale
    image = ax.imshow(values, origin="lower", extent=extent, interpolation="none", **look)
    boxes = [Rectangle((b.x * 1e3, b.y * 1e3), b.width * 1e3, b.height * 1e3) for b in die.blocks]
    lines = "#00000066" if "cmap" in scale else "white"
    ax.add_collection(PatchCollection(boxes, facecolor="none", edgecolor=lines, linewidth=0.5))
    bar = ax.inset_axes((1.03, 0, 0.04, 1))
    ax.figure.colorbar(image, cax=bar, format=EngFormatter(unit), label=label)
    ax.set(xlabel="x (mm)", ylabel="y (mm)", xlim=extent[:2], ylim=extent[2:])
    ax.grid(False)
    return image


def name_blocks(ax: Axes, die: "DieGrid", image: AxesImage) -> None:
    """Write each block's name in its corner, across or upward, where it has room."""
    box, shade = ax.get_window_extent(), np.asarray(image.norm(np.asarray(image.get_array())))
    scale = ax.figure.dpi * max(die.width / box.width, die.height / box.height)  # m to an inch
    along, across = (inches * scale for inches in _LETTER)
    for block in die.blocks if len(die.blocks) <= _MOST_NAMES else ():
        name = block.name.removeprefix(f"{die.name}.")
        room, length = (block.width, block.height), along * len(name)
        upward = bool(room[0] < length)
        if room[upward] < length or room[not upward] < across:
            continue
        corner = block.x + across / 4, block.y + across / 5
        middle = corner[0] + length / 2 * (not upward), corner[1] + length / 2 * upward
        light = shade[die.cell(*middle)] > 0.55
        look = {"color": "black" if light else "white", "size": 6.5, "rotation": 90 * upward}
        ax.text(corner[0] * 1e3, corner[1] * 1e3, style.literal(name), look, va="bottom")
