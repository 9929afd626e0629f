"""A die as a sheet that leaks into its bumps and its decap, and its response to a rectangle.

With a sheet impedance z per square and an admittance y per area, a current density J drops v:

    -div grad v + z y v = z J

For one ampere spread over a rectangle, v is an integral over diffusion from that rectangle,

    v(x, y) = z int_0^inf exp(-z y t) X(x, t) Y(y, t) dt

where X and Y are differences of error functions. No current leaves through the die's edges, so
each edge mirrors the rectangle (the method of images).
"""

from dataclasses import dataclass

import numpy as np

from pdn.base.arrays import Floats
from pdn.hardware.die_loads import MapPieces, map_pieces
from pdn.hardware.dies import Die
from pdn.hardware.geometry import SLACK, Box
from pdn.hardware.levels import Silicon
from pdn.hardware.meshing import is_sheet, keep_outs, stack_lines
from pdn.hardware.placement import Placed
from pdn.hardware.spec import BoardSpec
from pdn.hardware.spreading import hot_sheet, pair_impedance, supply_pitch

# What a block can lose by lying midway between bumps, in squares of the sheet: at most, and for
# each part of an even load's drop that the block falls short of. Against round contacts, the most
# found were 0.039 and 0.063, for blocks of 0.2 to 3 pitches and bumps of 0.15 to 3 squares.
_MOST_SQUARES, _FADING_SQUARES = 0.05, 0.08


@dataclass(frozen=True, eq=False)
class DieSheet:
    """One die's metal, bumps and decap. Positions count from its lower left corner."""

    lines: tuple[Floats, Floats]  # m, of its mesh, in x and in y
    sheet: Floats  # Ohm and H, per square
    leak: Floats | None  # Ohm m2 and H m2, of the bumps down to a stiff plane; None if it has none
    decap: float  # F/m2, the least anywhere on the die
    decap_esr: float  # Ohm m2
    keep_outs: tuple[Box, ...]
    pitch: float  # m, between supply bumps; zero if it has none
    pieces: MapPieces | None = None  # if it has power maps

    def impedance(self, rates: Floats) -> Floats:
        """Return z, in ohms per square, at real frequencies s of `rates` per second."""
        return np.asarray(self.sheet[0] + rates * self.sheet[1])

    def admittance(self, rates: Floats, bumped: bool) -> Floats:
        """Return y, in S/m2, with or without the bumps."""
        through_decap = rates * self.decap / (1 + rates * self.decap * self.decap_esr)
        if self.leak is None or not bumped:
            return np.asarray(through_decap)
        return np.asarray(through_decap + 1 / (self.leak[0] + rates * self.leak[1]))

    def squares_in_doubt(self, boxes: Floats) -> Floats:
        """Return the squares of sheet that a block may see beyond those of an even film of bumps.

        That depends on where it lies among the real bumps. The doubt is that of the current which
        it draws within one pitch, and fades as the block outgrows the reach of the leak.
        `boxes` has rows of x, y, width and height.
        """
        if self.leak is None:
            return np.zeros(len(boxes))
        origins, sizes = boxes[:, :2], boxes[:, 2:]
        sides = np.array([lines[-1] for lines in self.lines])
        gaps = np.array([origins, sides - origins - sizes])
        mirrored = sizes * np.where((gaps < self.pitch).any(axis=0), 2, 1)
        within_a_pitch = (mirrored.clip(max=self.pitch) / sizes).prod(axis=1)
        # An edge of the die mirrors a block that touches it, and two make it endless.
        extent = sizes * np.array([1, 2, np.inf])[(gaps < SLACK * sides).sum(axis=0)]
        reach = np.sqrt(self.leak[0] / self.sheet[0])
        like_an_even_load = (1 - np.exp(-extent / (2 * reach))).prod(axis=1)
        squares = np.minimum(_MOST_SQUARES, _FADING_SQUARES * (1 - like_an_even_load))
        return np.asarray(squares * within_a_pitch)

    def diffused(self, axis: int, low: Floats, high: Floats, at: Floats, time: Floats) -> Floats:
        """Return X or Y, in 1/m, as (times, points, spans) for spans from `low` to `high`."""
        from scipy.special import erf

        images = np.array([at, -at, 2 * self.lines[axis][-1] - at])[:, None, :, None]
        reach = 2 * np.sqrt(time)[:, None, None]
        arrived = erf((images - low) / reach) - erf((images - high) / reach)
        return np.asarray(arrived.sum(axis=0) / (2 * (high - low)))


def die_sheets(board: BoardSpec, graded: bool, rail: str = "") -> tuple[DieSheet | None, ...]:
    """Describe each die that a rail is judged on; None for one whose mesh is the circuit itself."""
    lines, stack = stack_lines(board.stack, graded), board.rail_stacks()[board.supply(rail).name]
    levels = {placed.name: placed for placed in stack}
    dies = [placed for placed in stack if isinstance(placed.level, Die) and placed.judged]
    return tuple(_die_sheet(d, levels, *lines[d.name]) if is_sheet(d) else None for d in dies)


def _die_sheet(placed: Placed, levels: dict[str, Placed], x: Floats, y: Floats) -> DieSheet:
    die, outline = placed.level, placed.outline
    assert isinstance(die, Die)
    leak, lower = _leak(placed, levels), placed
    # An interposer, or a die beneath, is no stiffer than the die.
    while leak is not None and lower.on and isinstance(levels[lower.on].level, Silicon):
        lower = levels[lower.on]
        further = _leak(lower, levels)
        leak = None if further is None else leak + further
    densities = [die.decap, *(block.decap for block in die.blocks if block.decap is not None)]
    return DieSheet(
        (x - x[0], y - y[0]),
        np.array(hot_sheet(die)),
        leak,
        min(densities),
        (die.decap_esr or 0.0) * die.width * die.height,
        tuple(box._replace(x=box.x - outline.x, y=box.y - outline.y) for box in keep_outs(placed)),
        supply_pitch(die.bumps) if die.bumps else 0.0,
        map_pieces(die),
    )


def _leak(placed: Placed, levels: dict[str, Placed]) -> Floats | None:
    bumps = placed.level.bumps
    if not (bumps and bumps.pitch):
        return None
    beneath = levels[placed.on].level if placed.on else None
    return np.asarray(np.multiply(pair_impedance(placed.level, beneath), supply_pitch(bumps) ** 2))
