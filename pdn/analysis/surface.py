"""Droop over a die and a window of time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pdn.arrays import Array, Floats
from pdn.hardware.network import DieGrid
from pdn.units import format_quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
    """The rail voltage less the die voltage, so an overshoot is negative."""

    die: DieGrid
    time: Floats  # s, (frames,), not evenly spaced
    droop: Array  # V, (frames, ny, nx)

    @property
    def x(self) -> Floats:
        return self.die.x

    @property
    def y(self) -> Floats:
        return self.die.y

    def at(self, x: float, y: float) -> Array:
        """Return the droop over time at the node nearest a point, given in metres."""
        return self.droop[:, abs(self.y - y).argmin(), abs(self.x - x).argmin()]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the deepest and the shallowest droop on the die against time."""
        from pdn.plots.signoff import plot_surface

        return plot_surface(self, ax)

    def __repr__(self) -> str:
        start, stop = self.time[[0, -1]]
        return (
            f"Surface({self.die.name!r}, {' x '.join(map(str, self.droop.shape))},"
            f" {format_quantity(stop - start, 's')} from {format_quantity(start, 's', 9)},"
            f" worst {format_quantity(self.droop.max(), 'V')})"
        )


def by_die(values: Array, dies: tuple[DieGrid, ...]) -> list[Array]:
    """Split a last axis over every die node into one (..., ny, nx) array for each die."""
    parts = np.split(values, np.cumsum([die.nodes.size for die in dies])[:-1], axis=-1)
    return [p.reshape(*p.shape[:-1], *die.nodes.shape) for p, die in zip(parts, dies, strict=True)]
