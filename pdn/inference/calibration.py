"""An accelerator's few free parameters, fitted to measured speed and power."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pdn.base.arrays import Floats
from pdn.base.display import Displayed, Section
from pdn.base.errors import InputError
from pdn.base.files import TOML, replacing
from pdn.base.progress import stage
from pdn.base.spec import locate, split_settings
from pdn.base.units import format_quantity
from pdn.formats.timings import FIGURES, Measurement, read_timings
from pdn.inference.accelerator import Accelerator
from pdn.inference.measured import MeasuredCase
from pdn.inference.model import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each fitted key, its unit, and the figure that has to be measured to fit it. Idle power is not
# among them: mean power barely depends on it, yet it sets the size of every step.
FITTED = {
    "bandwidth_efficiency": ("", "token_period"),
    "kernel_latency": ("s", "token_period"),
    "host_gap_per_sequence": ("s", "token_period"),
    "host_time_per_sequence": ("s", "token_period"),
    "compute_efficiency": ("", "time_to_first_token"),
    "active_power": ("W", "decode_power"),
    "energy_per_byte": ("J", "decode_power"),
    "attention_energy": ("", "decode_power"),
}
_LARGEST = {"bandwidth_efficiency": 1.0, "compute_efficiency": 1.0, "attention_energy": 10.0}
_SCATTER = 0.05  # of measurements about the model; larger misses count for less
_PRIOR = 0.7  # the natural log of how far a parameter may plausibly be from its first value
_PRESET_ROUNDING = 1e-3  # presets state energy_per_flop to four digits


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Displayed):
    """An accelerator beside measurements.

    Attributes
    ----------
    accelerator
        With the fitted values.
    fitted
        The keys that were fitted.
    measured, predicted
        Of shape (measurements, 3): the token period in seconds, the device's power in watts, and
        the time to first token in seconds. A figure that was not measured is NaN.

    Examples
    --------
    >>> from pdn.formats.timings import Measurement
    >>> run = Measurement("llama-3.1-8b", 1, 8, 512, 256, token_period=9e-3)
    >>> pdn.calibrate("h100-sxm", [run], fit=False).predicted.shape
    (1, 3)
    """

    accelerator: Accelerator
    fitted: tuple[str, ...]
    measured: Floats
    predicted: Floats

    @property
    def errors(self) -> dict[str, float]:
        """The median relative error in each figure that was measured."""
        misses = np.abs(self.predicted / self.measured - 1).T
        known = ((name, miss[~np.isnan(miss)]) for name, miss in zip(FIGURES, misses, strict=True))
        return {name: float(np.median(miss)) for name, miss in known if miss.size}

    def summary(self) -> dict[str, Any]:
        """Gather the figures that `pdn calibrate --json` prints.

        Returns
        -------
        dict
            The number of `measurements`, the `fitted` values in SI units, and each `median_error`.
        """
        values = {key: getattr(self.accelerator, key) for key in self.fitted}
        return {"measurements": len(self.measured), "fitted": values, "median_error": self.errors}

    def save(self, path: str | Path) -> None:
        """Write the accelerator as a file for `workload.accelerator`."""
        with replacing(path, TOML) as scratch:
            scratch.write_text(self.accelerator.to_toml(), encoding="utf-8")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each figure's error against the measurement's place in the input.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pdn.plots.calibration import plot_errors

        return plot_errors(self.predicted / self.measured - 1, tuple(FIGURES), ax)

    def __repr__(self) -> str:
        errors = ", ".join(f"{name} {error:.1%}" for name, error in self.errors.items())
        return f"Calibration({self.accelerator.name!r}, median errors: {errors})"

    def sections(self) -> list[Section]:
        fitted = self.summary()["fitted"].items()
        return [
            f"{self.accelerator.name} against {len(self.measured)} measurements",
            (
                [("fitted", ""), *((k, format_quantity(v, FITTED[k][0])) for k, v in fitted)]
                if fitted
                else []
            ),
            [f"median error in {name}: {error:.1%}" for name, error in self.errors.items()],
        ]


@stage("Calibrating")
def calibrate(
    accelerator: Accelerator | str | Path,
    measurements: str | Path | Iterable[str | Path | Measurement],
    *,
    device: str | None = None,
    max_batch: float = np.inf,
    fit: bool = True,
    settings: Mapping[str, Any] | None = None,
) -> Calibration:
    """Fit an accelerator to measurements, or with `fit=False` only score it against them.

    Parameters
    ----------
    accelerator
        A preset, file or spec. What the measurements do not pin down stays near its values,
        and a parameter that is zero stays zero.
    measurements
        Tables (see docs/calibration.md), ML.ENERGY leaderboard files, or `Measurement`s.
    device
        The `gpu_model` to take from leaderboard files, such as "H100".
    max_batch
        Leave out measurements at larger batches.
    settings
        Keys to change first, as in `{"accelerator.idle_power": "90 W"}`.

    Returns
    -------
    Calibration
        The accelerator, with its predictions beside the measurements.

    Examples
    --------
    >>> from pdn.formats.timings import Measurement
    >>> run = Measurement("llama-3.1-8b", 1, 8, 512, 256, token_period=9e-3)
    >>> pdn.calibrate("h100-sxm", [run]).errors["token_period"] < 0.01
    True
    """
    chip = Accelerator.open(accelerator, *split_settings(settings, "accelerator"))
    cases = []
    for source in [measurements] if isinstance(measurements, str | Path) else measurements:
        if isinstance(source, Measurement):
            rows, folder = [source], Path()
        else:
            rows, folder = read_timings(Path(source), device), Path(source).parent
        cases += [
            MeasuredCase(m, _model(m.model, folder), chip) for m in rows if m.batch <= max_batch
        ]
    if not cases:
        raise InputError("no measurement is left to compare with; raise the largest batch")
    measured = np.array([[getattr(case.measured, name) for name in FIGURES] for case in cases])
    present = dict(zip(FIGURES, np.isfinite(measured).any(axis=0), strict=True))
    keys = tuple(k for k, (_, of) in FITTED.items() if fit and present[of] and getattr(chip, k))
    chip = _fitted(chip, keys, cases, measured) if keys else chip
    return Calibration(chip, keys, measured, np.array([case.predict(chip) for case in cases]))


def _model(name: str, folder: Path) -> Model:
    """Open a file beside the table, or else the preset that a name such as a model ID contains."""
    if name and (path := locate(folder / name)).exists():
        return Model.open(path)
    return Model.open(next((preset for preset in Model.presets() if preset in name.lower()), name))


def _fitted(
    chip: Accelerator, keys: tuple[str, ...], cases: Sequence[MeasuredCase], measured: Floats
) -> Accelerator:
    """Robust least squares on logarithms, with a weak pull towards the first values."""
    from scipy.optimize import least_squares

    room = min(chip.sustained_power, chip.rated_power) - chip.idle_power
    first = np.array([getattr(chip, key) for key in keys])
    limits = _LARGEST | {"active_power": 0.9 * room}
    most = np.array([limits.get(key, np.inf) for key in keys])
    known = np.isfinite(measured)

    def changes(values: Iterable[float]) -> dict[str, float]:
        fitted = dict(zip(keys, values, strict=True))
        if _flop_energy_follows_rating(chip):
            fitted["energy_per_flop"] = chip.model_copy(update=fitted).rated_flop_energy
        return fitted

    def misses(change: Floats) -> Floats:
        trial = chip.model_copy(update=changes(first * np.exp(change)))
        ratio = np.array([case.predict(trial) for case in cases])[known] / measured[known]
        return np.append(np.log(ratio) / _SCATTER, change / _PRIOR)

    upper = np.minimum(np.log(most / first), 10)
    change = least_squares(misses, np.minimum(upper, 0), bounds=(-10, upper), loss="soft_l1").x
    values = (float(f"{value:.3g}") for value in first * np.exp(change))
    return chip.changed(changes(values))


def _flop_energy_follows_rating(chip: Accelerator) -> bool:
    """Say whether the energy of a FLOP is the estimate from the rating, and not a figure apart.

    Held still, that estimate would let the power limit cancel any efficiency that a fit finds.
    """
    return math.isclose(chip.energy_per_flop, chip.rated_flop_energy, rel_tol=_PRESET_ROUNDING)
