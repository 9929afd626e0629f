"""Capacitors as a board file gives them: typed in, from the library, or from a vendor's file."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from pdn.errors import InputError
from pdn.hardware.fitted.chain import Chain
from pdn.spec import Farads, FilePath, Fraction, Henries, Ohms, Spec, reads
from pdn.units import format_quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pdn.hardware.fitted.vendor import Part

Loss = Annotated[Fraction, Field(lt=1)]
Scale = Annotated[float, Field(ge=1e-3, le=1e3), reads("")]


class Derating(Spec):
    """Shares of the capacitance that are lost. What each leaves is multiplied."""

    bias: Loss = 0.0
    temperature: Loss = 0.0
    age: Loss = 0.0
    tolerance: Loss = 0.0

    @property
    def kept(self) -> float:
        return math.prod(1 - float(loss) for _, loss in self)


class Capacitors(Spec):
    """Like capacitors in parallel. Values are for one, and `file` overrules typed ones."""

    preset_folder: ClassVar[str] = "boards/parts"

    description: str = ""
    count: Annotated[int, Field(ge=0, le=10**9)] = 1
    capacitance: Annotated[Farads, Field(gt=0)] | None = None
    esr: Ohms = 0.0
    esl: Henries = 0.0
    file: FilePath | None = None  # a vendor's SPICE or Touchstone model
    subcircuit: str | None = None
    fixture: Literal["series", "shunt"] | None = None  # found from the data unless given
    max_error: Fraction = 0.05  # of the file's fitted model, in Z
    mounting: Henries = 0.0  # pads and vias
    derating: Derating = Derating()
    capacitance_scale: Scale = 1.0
    esr_scale: Scale = 1.0
    cost: Annotated[float, Field(ge=0), reads("")] | None = None  # of one, in any currency
    sites: Annotated[int, Field(ge=0)] | None = None  # how many there is room for

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.capacitance or self.file):
            raise InputError("capacitance is missing; add it, a vendor's file, or extends = a part")
        if (self.subcircuit or self.fixture) and not self.file:
            raise InputError("subcircuit and fixture describe a vendor's model; add its file")
        if self.sites is not None and self.count > self.sites:
            raise InputError(f"count is {self.count}, but sites is {self.sites}; raise sites")
        return self

    def model(self, notes: list[str] | None = None) -> Chain:
        """Return one capacitor, derated and mounted. `notes` gains the error of a file's fit."""
        if self.file:
            from pdn.hardware.fitted.vendor import read_part

            read = read_part(self.file, self.subcircuit, self.fixture)
            chain, esr, error = read.model, read.esr or read.model.resistance, read.fit_error or 0
            fit = f"{error:.2%} in Z up to {format_quantity(read.judged_to, 'Hz')}"
            if not error <= self.max_error:
                raise InputError(
                    f"{self.file}: the nearest passive model is out by {fit}; look at it with "
                    "pdn part --plot, then use a better file or raise max_error"
                )
            if notes is not None:
                instead = ", in place of the typed values" if self.capacitance else ""
                notes.append(f"{self.file.name} is fitted within {fit}{instead}")
        else:
            assert self.capacitance
            chain, esr = Chain(self.esr, self.esl, self.capacitance), self.esr
        kept = self.derating.kept * self.capacitance_scale
        return chain.derated(kept, (self.esr_scale - 1) * esr, self.mounting)

    def as_part(self, name: str) -> "Part":
        from pdn.hardware.fitted.vendor import SWEEP, Part

        return Part(name, "its keys, derated and mounted", SWEEP, self.model().impedance(SWEEP))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the impedance of one capacitor."""
        return self.as_part("One capacitor, derated and mounted").plot(ax)


def part(
    source: str | Path, name: str | None = None, fixture: Literal["series", "shunt"] | None = None
) -> "Part":
    """Read a capacitor's model, and fit it as a board would.

    Parameters
    ----------
    source
        A vendor's SPICE or Touchstone file, or a part from the library or a TOML file.
    name
        The subcircuit, in a SPICE file that holds several.
    fixture
        How a two-port file was measured, if its data do not show it.
    """
    from pdn.hardware.fitted.vendor import read_part

    if (path := Capacitors.find(source)).suffix.lower() != ".toml":
        return read_part(path, name, fixture)
    return Capacitors.open(path).as_part(path.stem)
