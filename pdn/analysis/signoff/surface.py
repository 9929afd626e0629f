"""Droop over a die and a window of time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pdn.base.arrays import Array, Floats
from pdn.base.display import Displayed, Section
from pdn.base.errors import InputError
from pdn.base.units import format_quantity, millivolts, to_si
from pdn.hardware.network import DieGrid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pdn.plots.animation import Animation


@dataclass(frozen=True, eq=False, repr=False)
class Surface(Displayed):
    """The rail voltage less the die voltage, so an overshoot is negative.

    Attributes
    ----------
    time
        Seconds, (frames,), not evenly spaced.
    x, y
        Metres from the die's lower left corner, (nx,) and (ny,).
    droop
        Volts, (frames, ny, nx).

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> run = pdn.signoff("zhang-2014", step)
    >>> surface = run.surface("0 ns", "2 ns")
    >>> surface.droop.shape[1:]  # a ladder's die is one node
    (1, 1)
    """

    die: DieGrid
    time: Floats  # s, (frames,), not evenly spaced
    droop: Array  # V, (frames, ny, nx)
    limits: tuple[float, ...] = ()  # V, the lowest and highest supply allowed, less the rail
    allowed: tuple[float, ...] = ()  # V, the droop and overshoot that they leave for the load

    @property
    def x(self) -> Floats:
        return self.die.x

    @property
    def y(self) -> Floats:
        return self.die.y

    def at(self, x: float | str, y: float | str) -> Array:
        """Return the droop over time at the node nearest a point, in metres or as in "12 mm".

        Returns
        -------
        numpy.ndarray
            Volts, (frames,).
        """
        return self.droop[:, *self.die.cell(to_si(x, "m"), to_si(y, "m"))]

    def sections(self) -> list[Section]:
        rows = [("", "worst", "x", "y", "block", "after")]
        for side, volts in ("droop", self.droop), ("overshoot", -self.droop):
            frame, row, column = np.unravel_index(volts.argmax(), volts.shape)
            x, y, after = self.x[column], self.y[row], self.time[frame] - self.time[0]
            where = f"{x * 1e3:.2f} mm", f"{y * 1e3:.2f} mm", self.die.block_at(x, y)
            rows.append((side, millivolts(volts.max()), *where, format_quantity(after, "s")))
        return [repr(self), rows]

    def animate(self, frames: int = 60) -> "Animation":
        """Play the map beside the waveform, through both peaks. `.save(path)` writes the GIF.

        Returns
        -------
        Animation
        """
        from pdn.plots.animation import animate

        if frames < 2:
            raise InputError(f"frames: is {frames}; give 2 or more")
        return animate(self.die, self.time, self.droop, self.plot, min(frames, self.time.size))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the deepest and the shallowest droop on the die against time.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pdn.plots.signoff import plot_surface

        return plot_surface(self.time, self.droop, self.limits, self.allowed, ax)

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
