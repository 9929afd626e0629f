"""HotSpot and VoltSpot `.flp` floorplans."""

import re
from pathlib import Path
from typing import NamedTuple

from pdn.errors import InputError
from pdn.text import read_text
from pdn.units import parse_quantity

_LAYOUT = "write name, width, height, left x and bottom y, in metres"
_ROUNDING = 1e-9  # m; floorplanners leave coordinates such as -8.9e-19


class Unit(NamedTuple):
    """One block, in metres."""

    name: str
    width: float
    height: float
    x: float
    y: float


def read_floorplan(path: Path) -> list[Unit]:
    """Read every block. The two optional thermal columns have no electrical meaning."""
    units = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if fields := re.findall(r"\S+", line.partition("#")[0]):
            try:
                units.append(_unit(fields))
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
    if not units:
        raise InputError(f"{path}: has no blocks; {_LAYOUT}")
    return units


def _unit(fields: list[str]) -> Unit:
    if len(fields) not in (5, 7):
        raise InputError(f"has {len(fields)} fields; {_LAYOUT}, with spaces or tabs between")
    width, height, x, y = (parse_quantity(field, "m") for field in fields[1:5])
    if min(width, height) <= 0 or min(x, y) < -_ROUNDING or max(x + width, y + height) > 1:
        raise InputError(
            f"{fields[0]} has no area, a negative corner or a size over 1 m; {_LAYOUT}"
        )
    return Unit(fields[0], width, height, max(x, 0), max(y, 0))
