"""Where each meshed level sits, and the checks that it fits there."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats
from pdn.base.errors import InputError
from pdn.hardware.chip_model import ChipLayout, lay_out
from pdn.hardware.dies import Die
from pdn.hardware.geometry import Box, covered
from pdn.hardware.levels import Place, Plane, Region, Silicon, require_on

MAX_NODES = 1_500_000


class BumpSites(NamedTuple):
    """Some of a level's bump sites: an even share of them, but for some regions."""

    share: float
    keep_outs: tuple[Box, ...]


def site_shares(x: Floats, y: Floats, sites: Iterable[BumpSites]) -> Floats:
    """Return the share of the sites that are taken at each of a grid of points, (y, x)."""
    return np.asarray(sum(own.share * ~covered(x, y, own.keep_outs) for own in sites))


@dataclass(frozen=True)
class Placed:
    """A meshed level where it sits. Boxes count from the corner of the lowest level."""

    name: str  # "pcb", "package", "interposer", or a die's name
    key: str  # its table in the board file
    level: Plane | Silicon
    outline: Box
    on: str | None  # the name of the level beneath
    carried: tuple[Box, ...] = ()  # what sits on it
    patches: tuple[tuple[Box, ...], ...] = ()  # the regions of each bank, supply or port on it
    nets: int = 1  # its meshes: one for each rail, and one for a return that is not implied
    sites: tuple[BumpSites, ...] = ()  # of one net's bumps, which add up; see `bump_sites`
    judged: bool = True  # false for a die that a rail only passes through

    @property
    def bump_sites(self) -> tuple[BumpSites, ...]:
        """Where one net's bumps are: by default, half of the share that the level states."""
        if self.sites or not (bumps := self.level.bumps):
            return self.sites
        return (BumpSites(bumps.site_share / 2, self.boxes(bumps.keep_outs)),)

    @property
    def cutouts(self) -> dict[str, tuple[Region, ...]]:
        """The cut-outs of the level and of each of its rails, by their keys."""
        if not isinstance(self.level, Plane):
            return {}
        own = {f"rails.{name}.cutouts": rail.cutouts for name, rail in self.level.rails.items()}
        return {"cutouts": self.level.cutouts} | own

    @property
    def keep_outs(self) -> dict[str, tuple[Region, ...]]:
        """The keep-outs of the level's bumps, of each rail's and of the return's, by their keys."""
        level = self.level
        regions = {"bumps": level.bumps.keep_outs if level.bumps else ()}
        if level.ground:
            regions["ground.bumps"] = level.ground.bumps.keep_outs
        for name, rail in level.rails.items():
            regions[f"rails.{name}.bumps"] = rail.bumps.keep_outs
        return {f"{key}.keep_outs": own for key, own in regions.items()}

    @property
    def is_model(self) -> bool:
        """Whether it is a die that a chip power model stands for."""
        return isinstance(self.level, Die) and self.level.model is not None

    @cached_property
    def layout(self) -> ChipLayout | None:
        """That model, read and placed."""
        if not (isinstance(die := self.level, Die) and die.model):
            return None
        return lay_out(die.model, (die.width, die.height), f"{self.key}.model")

    def boxes(self, regions: Iterable[Region]) -> tuple[Box, ...]:
        return tuple(region.on(self.outline) for region in regions)


def place_level(name: str, key: str, level: Plane | Silicon, beneath: Placed | None) -> Placed:
    """Put a level on another, in the middle unless it says where."""
    base = beneath.outline if beneath else Box(0, 0, level.width, level.height)
    x = (base.width - level.width) / 2 if level.x is None else level.x
    y = (base.height - level.height) / 2 if level.y is None else level.y
    outline = Box(base.x + x, base.y + y, level.width, level.height)
    return Placed(name, key, level, outline, beneath.name if beneath else None)


def check_size(stack: tuple[Placed, ...]) -> None:
    """Refuse meshes that would take too much memory."""
    nodes = {p.key: p.nets * max(p.level.mesh, 2 * len(p.level.holes)) ** 2 for p in stack}
    if (total := sum(nodes.values())) > MAX_NODES:
        raise InputError(
            f"{max(nodes, key=nodes.__getitem__)}.mesh: the board would have {total:,} nodes, "
            f"over the limit of {MAX_NODES:,}; use a coarser mesh"
        )


def check_outlines(stack: tuple[Placed, ...]) -> None:
    """Refuse levels that overhang or overlap, and details that are off their level."""
    seen: dict[str, Placed] = {}
    for placed in stack:
        name, level, outline, on = placed.name, placed.level, placed.outline, placed.on
        if name in seen:
            raise InputError(f"two levels are named {name}; rename a die")
        if on and seen[on].is_model:
            raise InputError(f"{placed.key}.on: {on} is a chip model, with no grid to stand on")
        if placed.is_model and (level.vias or placed.nets > 1):
            raise InputError(
                f"{placed.key}.model: a chip model holds one rail with its own return and vias;"
                " drop the further rails, ground tables and its vias, or mesh the die"
            )
        if on:
            require_on(seen[on].outline, outline, placed.key, on)
        for other in seen.values():
            if other.on == on and other.outline.overlaps(outline):
                raise InputError(f"chiplet {name} overlaps {other.name}; change its x or y")
        for key, regions in (placed.cutouts | placed.keep_outs).items():
            check_regions(f"{placed.key}.{key}", regions, outline, name)
        try:
            level.check_vias()  # a chiplet's are checked only once it has inherited its keys
        except InputError as error:
            raise InputError(f"{placed.key}: {error}") from None
        if isinstance(level, Die):
            level.check_floorplan()
        seen[name] = placed


def check_regions(key: str, place: Place, outline: Box, level: str) -> None:
    """Refuse any region of a place that is not wholly on its level."""
    for number, region in enumerate(() if isinstance(place, str) else place):
        require_on(outline, region.on(outline), f"{key}.{number}", level)
