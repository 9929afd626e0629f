"""What a sheet adds to each bump, as its current crowds into the bump's small contact.

A mesh takes bumps as a film, spread evenly, so no mesh shows this. On a square lattice of pitch P,
a sheet of impedance Z per square that is loaded evenly lies on average

    Z I (ln(P / a) - 1.3105 + pi a^2 / P^2) / (2 pi)

from a round contact of radius a that carries I: the lattice's Green's function, with the first
correction for the size of the contact. The point farthest from any bump lies a further
Z I (ln 2 / 2 - pi a^2 / (2 P^2)) / (2 pi) away. Both are impedances in series with the bump.
"""

import math
from collections.abc import Sequence

import numpy as np

from pdn.base.arrays import Floats
from pdn.hardware.levels import Bumps, Plane, Sheet, Silicon

_LATTICE = 1.3105  # ln(Gamma(1/4)^2 / (2 sqrt(pi)))
# Estimates of a contact's diameter, at the small end. A ball meets its plane through a via, and a
# bump meets silicon through an opening that stops growing with the pitch.
_VIA_OF_PITCH, _OPENING_OF_PITCH, _WIDEST_OPENING = 0.25, 0.4, 70e-6
_NARROW_TSV = 5e-6  # m


def pair_impedance(level: Plane | Silicon, beneath: Plane | Silicon | None) -> tuple[float, float]:
    """Return the ohms and henries of one supply bump and its return, with spreading and vias."""
    assert level.bumps
    sheets = hot_sheet(level), hot_sheet(beneath) if beneath else None
    pair = bump_impedance(level, *sheets, np.array([level.bumps.site_share / 2]), sides=2)[:, 0]
    if level.vias:
        pair += 2 * via_impedance(level) / vias_per_bump(level)
    resistance, inductance = pair.tolist()
    return resistance, inductance


def bump_impedance(
    level: Plane | Silicon, own: Sheet, beneath: Sheet | None, share: Floats, sides: int
) -> Floats:
    """Return the ohms and henries of one bump with its spreading, (2, pieces).

    The level's own sheet counts to its worst point, where a load may sit, and the sheet beneath
    to its mean. Where vias crowd the current more than the bumps do, theirs counts in both.

    Parameters
    ----------
    own, beneath
        The net's hot sheets: loop values for a pair, and else those of its one side.
    share
        (pieces,): the fraction of the sites that are on this net.
    sides
        Two for a supply bump and its return together, or else one.
    """
    bumps = level.bumps
    assert bumps
    one = np.array([[bumps.resistance * level.heating], [bumps.inductance]])
    impedance = sides * one * np.ones_like(share)
    if bumps.pitch is None:  # single pads, between which the mesh is the circuit
        return np.asarray(impedance)
    squares = _squares(contact_diameter(level, bumps) / 2 / bumps.pitch * np.sqrt(share))
    if vias := level.vias:
        pitch = vias.pitch or bumps.pitch
        radius = (vias.diameter or _via_diameter(level, pitch)) / 2 / pitch * np.sqrt(share)
        squares = np.maximum(squares, _squares(radius) / vias_per_bump(level))
    for sheet, crowding in zip((own, beneath), squares, strict=True):
        if sheet:
            impedance += np.outer(sheet, crowding)
    return np.asarray(impedance)


def via_impedance(level: Plane | Silicon) -> Floats:
    """Return the ohms and henries of one of a level's vias, at its temperature."""
    assert level.vias
    return np.array([level.vias.resistance * level.heating, level.vias.inductance])


def vias_per_bump(level: Plane | Silicon) -> float:
    """Return how many vias carry the current of one bump."""
    assert level.vias and level.bumps and level.bumps.pitch
    return (level.bumps.pitch / (level.vias.pitch or level.bumps.pitch)) ** 2


def supply_pitch(bumps: Bumps) -> float:
    """Return the side, in metres, of the square that one supply bump serves."""
    assert bumps.pitch
    return bumps.pitch * math.sqrt(2 / bumps.site_share)


def hot_sheet(level: Plane | Silicon) -> Sheet:
    """Return a level's layers as one sheet at its temperature."""
    resistance, inductance = parallel_sheets(level.sheets)
    return Sheet(resistance * level.heating, inductance)


def parallel_sheets(sheets: Sequence[Sheet]) -> Sheet:
    """Return several sheets as one.

    The inductance is that with the current shared as at DC, the most that it has at any frequency.
    """
    if not sheets:  # as for a chip model, which holds its own
        return Sheet(0.0, 0.0)
    resistance = 1 / sum(1 / sheet.resistance for sheet in sheets)
    return Sheet(resistance, sum(s.inductance * (resistance / s.resistance) ** 2 for s in sheets))


def _squares(radius: Floats) -> Floats:
    """Return the squares to the worst point and to the mean, (2, pieces), for each `a / P`."""
    mean = (-np.log(radius) - _LATTICE + np.pi * radius**2) / (2 * np.pi)
    return np.array([mean + (np.log(2) - np.pi * radius**2) / (4 * np.pi), mean])


def _via_diameter(level: Plane | Silicon, pitch: float) -> float:
    widest = _VIA_OF_PITCH * pitch
    return widest if isinstance(level, Plane) else min(widest, _NARROW_TSV)


def contact_diameter(level: Plane | Silicon, bumps: Bumps) -> float:
    """Return the metres across which one bump meets the metal: as stated, or an estimate."""
    assert bumps.pitch
    if bumps.diameter:
        return bumps.diameter
    if isinstance(level, Plane):
        return _VIA_OF_PITCH * bumps.pitch
    return min(_OPENING_OF_PITCH * bumps.pitch, _WIDEST_OPENING)
