"""Capacitors as a board file gives them: typed in, from the library, or from a vendor's file."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from pdn.base.errors import InputError
from pdn.base.progress import stage
from pdn.base.spec import Farads, FilePath, Fraction, Henries, Ohms, Spec, reads
from pdn.base.units import format_quantity
from pdn.hardware.fitted.chain import Chain
from pdn.hardware.fitted.conditions import Conditions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pdn.hardware.fitted.vendor import Part

Loss = Annotated[Fraction, Field(lt=1)]
Scale = Annotated[float, Field(ge=1e-3, le=1e3), reads("")]

# Estimates, at the bad end for an X5R or X7R ceramic on a rail near 1 V. Such a part can lose half
# its rated value, of which a small-signal model already lacks about a fifth.
BIAS_LOSS = 0.4
TEMPERATURE_LOSS = 0.15  # the most that those two classes allow
# A model made at or above these stands for a working board, and is not derated. On a rail over
# `USUAL_RAIL`, the bias must be higher by as much as the rail is.
WORKING_BIAS = 0.7  # V
WORKING_TEMPERATURE = 85.0  # degC
USUAL_RAIL = 1.0  # V


class Derating(Spec):
    """Shares of the capacitance that are lost. What each leaves is multiplied."""

    # None, and not zero, so that a saved or changed board still tells omitted from stated.
    bias: Loss | None = None
    temperature: Loss | None = None
    age: Loss = 0.0
    tolerance: Loss = 0.0

    @property
    def kept(self) -> float:
        """The share of the capacitance that is left."""
        return math.prod(1 - float(loss or 0) for _, loss in self)

    def estimates(self, conditions: Conditions, voltage: float = USUAL_RAIL) -> dict[str, float]:
        """Return the losses to assume for the omitted keys, given what a model was made for.

        On a rail of `voltage` over `USUAL_RAIL`, the capacitance falls as `1 / (1 + k voltage)`,
        with `k` such that the usual rail loses `BIAS_LOSS`.
        """
        losses, voltage = {}, max(voltage, USUAL_RAIL)
        if self.bias is None and (conditions.bias or 0) < WORKING_BIAS + (voltage - USUAL_RAIL):
            k = BIAS_LOSS / (1 - BIAS_LOSS) / USUAL_RAIL
            losses["bias"] = k * voltage / (1 + k * voltage)
        if self.temperature is None and (conditions.temperature or 0) < WORKING_TEMPERATURE:
            losses["temperature"] = TEMPERATURE_LOSS
        return losses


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

    def model(self, notes: list[str] | None = None, voltage: float = USUAL_RAIL) -> Chain:
        """Build the circuit of one capacitor, derated and mounted.

        Parameters
        ----------
        notes
            Gains what was estimated for a vendor's file, and the error of its fit.
        voltage
            The rail's, in volts, from which a vendor's model is derated.

        Returns
        -------
        Chain
            In ohms, henries and farads.
        """
        kept = self.derating.kept * self.capacitance_scale
        if self.file:
            read = self._fitted_part(self.file)
            chain, esr = read.model, read.esr or read.model.resistance
            estimates = self.derating.estimates(read.conditions, voltage)
            kept *= Derating(**estimates).kept
            if notes is not None:
                if estimates:
                    notes.append(_estimate_note(self.file, read.conditions, estimates))
                instead = ", in place of the typed values" if self.capacitance else ""
                notes.append(f"{self.file.name} is fitted within {_fit_error(read)}{instead}")
        else:
            assert self.capacitance
            chain, esr = Chain(self.esr, self.esl, self.capacitance), self.esr
        return chain.derated(kept, (self.esr_scale - 1) * esr, self.mounting)

    def _fitted_part(self, file: Path) -> "Part":
        from pdn.hardware.fitted.vendor import JUDGED_TO, read_part

        read = read_part(file, self.subcircuit, self.fixture)
        if read.kind == "capacitor" and not read.resonance and read.judged_to < JUDGED_TO:
            raise InputError(
                f"{file}: its data stop at {format_quantity(read.judged_to, 'Hz')}, below the "
                "part's resonance, so they do not show its ESL; use a sweep that passes the "
                "resonance, or type capacitance, esr and esl"
            )
        if not (read.fit_error or 0) <= self.max_error:
            raise InputError(
                f"{file}: the nearest passive model is out by {_fit_error(read)}; look at it with "
                "pdn part --plot, then use a better file or raise max_error"
            )
        return read

    def as_part(self, name: str) -> "Part":
        """Return one capacitor, derated and mounted, as a swept impedance."""
        from pdn.hardware.fitted.vendor import Part, sweep

        return Part(name, "its keys, derated and mounted", *sweep(self.model().impedance))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the impedance of one capacitor."""
        return self.as_part("One capacitor, derated and mounted").plot(ax)


def _fit_error(read: "Part") -> str:
    return f"{read.fit_error:.2%} in Z up to {format_quantity(read.judged_to, 'Hz')}"


def _estimate_note(file: Path, conditions: Conditions, estimates: dict[str, float]) -> str:
    losses = " and ".join(f"{loss:.0%} for {cause}" for cause, loss in estimates.items())
    keys = " and ".join(f"derating.{cause}" for cause in estimates)
    return (
        f"{file.name} is a model for {conditions}, so its capacitance is derated by an estimated "
        f"{losses}; state {keys} to overrule that"
    )


@stage("Fitting the part")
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

    Returns
    -------
    Part
        A vendor's file gives its own values, with no derating. A TOML part is derated and mounted.

    Examples
    --------
    >>> pdn.part("mlcc-0402-10uf").kind
    'capacitor'
    """
    from pdn.hardware.fitted.vendor import read_part

    if (path := Capacitors.find(source)).suffix.lower() != ".toml":
        return read_part(path, name, fixture)
    return Capacitors.open(path).as_part(path.stem)
