"""Specs of the meshed levels: planes, silicon, and the bumps between them."""

import math
import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from pdn.base.errors import InputError
from pdn.base.keys import plain
from pdn.base.spec import Amperes, Fraction, Henries, Metres, Ohms, Spec, needs_unit, reads, writes
from pdn.hardware.geometry import Box

COPPER_RESISTIVITY = 1.724e-8  # Ohm m at 20 degC, the annealed copper standard
COPPER_TEMPERATURE_COEFFICIENT = 3.93e-3  # per kelvin
MU_0, EPSILON_0 = 1.25663706e-6, 8.8541878e-12
MAX_REGIONS = 500
# Estimates, in degC, of metal under full load: a junction at its limit, and cooler levels beneath.
HOT_DIE, HOT_INTERPOSER, HOT_PACKAGE, HOT_PCB = 105.0, 100.0, 95.0, 85.0
GRID_INDUCTANCE = 2e-12  # H a square; an estimate for supply and return some 1.5 um apart

Size = Annotated[Metres, Field(ge=1e-9, le=1)]
Position = Annotated[Metres, Field(le=1)]
Count = Annotated[int, Field(ge=1)]
MeshSize = Annotated[int, Field(ge=2)]
Density = Annotated[
    float, Field(ge=0), reads("F/m2"), writes("F/m2"), needs_unit(1, "F/m2", "nF/mm2")
]
Area = Annotated[float, Field(ge=0), reads("m2"), writes("m2"), needs_unit(1e-2, "m2", "mm2")]
Celsius = Annotated[float, Field(ge=-200, le=250), reads("degC"), writes("degC")]


def at_most(limit: int, entries: str) -> BeforeValidator:
    """Annotate a list so that one with too many `entries` is refused before any is read."""

    def check(value: object) -> object:
        if isinstance(value, list | tuple) and len(value) > limit:
            raise InputError(
                f"{len(value):,} {entries} are over the limit of {limit:,}; merge some"
            )
        return value

    return BeforeValidator(check)


def _rail_name(given: str) -> str:
    """Spell a name as a key is spelled, since it stands as both."""
    if not re.fullmatch(r"[a-z0-9_]{1,32}", name := plain(given)) or name == "return":
        raise InputError(
            f"{given!r:.60} cannot name a rail; use up to 32 letters, digits and _, but not return"
        )
    return name


RailName = Annotated[str, AfterValidator(_rail_name)]


class Region(Spec):
    """A rectangle, from the lower left corner of its level."""

    x: Position
    y: Position
    width: Size
    height: Size

    def on(self, level: Box) -> Box:
        return Box(level.x + self.x, level.y + self.y, self.width, self.height)


Regions = Annotated[tuple[Region, ...], at_most(MAX_REGIONS, "regions")]
# Under what the level carries, around it, over the whole level, or in given regions.
Place = Annotated[
    Annotated[Literal["under", "around", "everywhere"], Tag("[word]")]
    | Annotated[Regions, Field(min_length=1), Tag("[regions]")],
    Discriminator(lambda value: "[word]" if isinstance(value, str) else "[regions]"),
]


class Bumps(Spec):
    """The balls or bumps beneath a level. Values are for one; half of them are the return."""

    pitch: Size | None = None
    node_pitch: Count | None = None  # single pads, supply and return by turns, on every nth node
    resistance: Ohms
    inductance: Henries
    diameter: Size | None = None  # of its contact with the metal; estimated unless given
    share: Annotated[Fraction, Field(gt=0)] | None = None  # of the sites, for it and its return
    keep_outs: Regions = ()
    max_current: Annotated[Amperes, Field(gt=0)] | None = None  # of one, as a phase's mean

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.pitch is None) == (self.node_pitch is None):
            raise InputError('give either pitch, as in pitch = "150 um", or node_pitch')
        if self.diameter and not self.pitch:
            raise InputError(
                "diameter needs a pitch; with node_pitch a pad is one node, so drop it"
            )
        if self.diameter and self.pitch and self.diameter > self.pitch:
            raise InputError("diameter is more than pitch, so the bumps would touch; lower it")
        if not self.resistance:
            raise InputError("resistance is zero; give the resistance of one bump")
        return self

    @property
    def site_share(self) -> float:
        """The `share` that the circuit has: every site, unless stated."""
        return self.share or 1.0


class Vias(Spec):
    """Vias in series with a level's bumps, such as TSVs. They are shared out as the bumps are."""

    pitch: Size | None = None  # that of the bumps unless given
    resistance: Annotated[Ohms, Field(gt=0)]  # of one
    inductance: Henries
    diameter: Size | None = None  # estimated unless given
    max_current: Annotated[Amperes, Field(gt=0)] | None = None  # of one, as a phase's mean


class RailBumps(Spec):
    """One rail's part of a level's bumps."""

    share: Annotated[Fraction, Field(gt=0)] | None = None  # of the sites, for it and its return
    keep_outs: Regions = ()  # besides the level's own


class GroundBumps(Spec):
    """The return's part of a level's bumps. What it leaves out mirrors the supplies."""

    share: Annotated[Fraction, Field(gt=0)] | None = None  # of the sites, for the return alone
    resistance: Annotated[Ohms, Field(gt=0)] | None = None
    inductance: Henries | None = None
    keep_outs: Regions = ()  # besides the level's own


class PlaneRail(Spec):
    """One rail's planes on a level: by default, one pair like the level's own."""

    copper: Size | None = None
    dielectric: Size | None = None
    pairs: Count | None = None
    cutouts: Regions = ()  # besides the level's own, as where a split plane is another rail's
    bumps: RailBumps = RailBumps()


class PlaneGround(Spec):
    """The return's planes on a level. What it leaves out mirrors the supplies."""

    copper: Size | None = None
    planes: Count | None = None
    bumps: GroundBumps = GroundBumps()


class Sheet(NamedTuple):
    """Loop values of one square of metal, at 20 degC."""

    resistance: float
    inductance: float


class Level(Spec):
    """What every meshed level has. It is centred on the level beneath unless `x` and `y` say."""

    width: Size
    height: Size
    x: Position | None = None
    y: Position | None = None
    mesh: MeshSize
    temperature: Celsius
    bumps: Bumps | None = None
    vias: Vias | None = None

    def check_vias(self) -> None:
        """Refuse vias that have no bumps to go with, or no room."""
        if not self.vias:
            return
        if not (self.bumps and self.bumps.pitch):
            raise InputError("vias are in series with bumps that have a pitch; add such bumps")
        if (self.vias.diameter or 0) > (self.vias.pitch or self.bumps.pitch):
            raise InputError("vias.diameter is more than their pitch, so they touch; lower it")

    @property
    def heating(self) -> float:
        """How many times its resistance at 20 degC the metal has."""
        return 1 + COPPER_TEMPERATURE_COEFFICIENT * (self.temperature - 20)

    @property
    def holes(self) -> tuple[Region, ...]:
        return ()


class Plane(Level):
    """Pairs of supply and return planes, in parallel."""

    temperature: Celsius = HOT_PCB
    copper: Size  # the thickness of each plane
    dielectric: Size  # the gap within a pair
    pairs: Count = 1
    permittivity: Annotated[float, Field(ge=1), reads("")] = 4.0
    loss_tangent: Fraction = 0.02  # an estimate for epoxy laminates and build-up films
    cutouts: Regions = ()
    rails: dict[RailName, PlaneRail] = Field(default_factory=dict)
    ground: PlaneGround | None = None

    @property
    def sheets(self) -> tuple[Sheet, ...]:
        resistance = 2 * COPPER_RESISTIVITY / self.copper
        return (Sheet(resistance / self.pairs, MU_0 * self.dielectric / self.pairs),)

    @property
    def capacitance_density(self) -> float:
        return self.pairs * EPSILON_0 * self.permittivity / self.dielectric

    @property
    def loss_time(self) -> float:
        """The series RC that gives the loss tangent at the first cavity resonance."""
        crossing = max(self.width, self.height) * math.sqrt(MU_0 * EPSILON_0 * self.permittivity)
        return self.loss_tangent * crossing / math.pi

    @property
    def holes(self) -> tuple[Region, ...]:
        return self.cutouts


class Package(Plane):
    """The planes of a package's substrate."""

    temperature: Celsius = HOT_PACKAGE


class Layer(Spec):
    """Metal in parallel with the main grid, with a time constant of its own."""

    sheet_resistance: Annotated[Ohms, Field(gt=0)]
    sheet_inductance: Henries = GRID_INDUCTANCE


class GridRail(Spec):
    """One rail's grid on silicon, in loop values. It has no layers or decap but its own."""

    sheet_resistance: Annotated[Ohms, Field(gt=0)] | None = None
    sheet_inductance: Henries | None = None
    layers: tuple[Layer, ...] | None = None
    decap: Density | None = None
    decap_esr: Ohms | None = None
    bumps: RailBumps = RailBumps()


class GridGround(Spec):
    """The part of each rail's sheet that lies in the return."""

    sheet_resistance: Annotated[Ohms, Field(gt=0)] | None = None
    sheet_inductance: Henries | None = None
    bumps: GroundBumps = GroundBumps()


class Silicon(Layer, Level):
    """A metal grid with capacitance built in: an interposer, or a die."""

    layers: tuple[Layer, ...] = ()
    decap: Density = 0.0
    decap_esr: Ohms | None = None  # of all of it in parallel
    rails: dict[RailName, GridRail] = Field(default_factory=dict)
    ground: GridGround | None = None

    @property
    def sheets(self) -> tuple[Sheet, ...]:
        return tuple(Sheet(s.sheet_resistance, s.sheet_inductance) for s in (self, *self.layers))


class Interposer(Silicon):
    """The silicon between a package and its dies."""

    temperature: Celsius = HOT_INTERPOSER


def require_on(outline: Box, box: Box, what: str, level: str) -> None:
    """Refuse a rectangle that is not wholly on its level."""
    if not outline.holds(box):
        x, y = (1e3 * (box.span(axis)[1] - outline[axis]) for axis in (0, 1))
        raise InputError(
            f"{what} reaches x = {x:g} mm, y = {y:g} mm, off the {1e3 * outline.width:g} x "
            f"{1e3 * outline.height:g} mm {level}; move it or shrink it"
        )
