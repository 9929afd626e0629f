"""A workload as users describe it: a model being served, the plain form, or a recording."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pdn.base.progress import stage
from pdn.base.spec import split_settings
from pdn.formats.waveforms import Reading, array_samples
from pdn.inference.build import build, steady_token
from pdn.inference.samples import sampled_load
from pdn.inference.settings import WorkloadSettings
from pdn.inference.waveform import Waveform
from pdn.load.program import Load

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Workload(WorkloadSettings):
    """What the chip runs: a model being served, the plain form, or a recording.

    docs/workloads.md describes each key.

    Examples
    --------
    >>> spec = pdn.Workload.open("llama3-70b-chat", {"batch": 32})
    >>> spec.batch, spec.model.layers
    (32, 80)
    """

    preset_folder = "workloads"

    @classmethod
    def read(cls, path: Path) -> dict[str, Any]:
        is_spec = path.suffix.lower() == ".toml"
        settings = super().read(path) if is_spec else {"recording": {"file": path}}
        return {"name": path.stem if is_spec else path.name} | settings

    @classmethod
    def open(cls, source: Any, changes: Mapping[str, Any] = {}) -> Self:
        """As `Spec.open`. Also takes a `Waveform`, a `Load`, or arrays of seconds and amperes.

        Returns
        -------
        Workload
            With the dotted keys in `changes` applied.
        """
        if isinstance(source, tuple | np.ndarray):
            source = sampled_load(array_samples(source, Reading()), None)
        if isinstance(source, Load):
            source = Waveform("waveform", source)
        if isinstance(source, Waveform):
            source = {"name": source.name, "edge_time": source.edge_time, "given": source}
        if isinstance(source, Workload) and source.given and changes:
            changes = {"given": source.given, **changes}
        return super().open(source, changes)

    def waveform(self, voltage: float | None = None) -> Waveform:
        """Build the load, with its timing and power. `voltage` is the rail's, in volts.

        Returns
        -------
        Waveform
        """
        return build(self, voltage)

    def load(self, voltage: float | None = None) -> Load:
        """Build the load at a rail voltage; by default, the accelerator's core voltage.

        Returns
        -------
        Load
            In seconds and amperes.
        """
        return self.waveform(voltage).load

    def token(self, voltage: float | None = None) -> Load:
        """Build one steady decode token, to be repeated without end.

        The last step of a model's token is its idle host gap. With no `token_delay`,
        `1 / duration` is the fastest token rate that the roofline allows.

        Returns
        -------
        Load
            In seconds and amperes, at the rail's `voltage`. It starts at the level where it ends.
        """
        return steady_token(self, voltage)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the current, as `Waveform.plot` does.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self.waveform().plot(ax)


@stage("Building the workload")
def workload(
    workload: Any, *, settings: Mapping[str, Any] | None = None, voltage: float | None = None
) -> Waveform:
    """Build a workload's current, to summarise, plot, reshape or save.

    Parameters
    ----------
    workload
        A preset, a TOML or recording file, a `Workload`, or arrays of seconds and amperes.
    settings
        Keys to change, as in `{"workload.batch": 32}`.
    voltage
        The rail, in volts; by default the accelerator's core voltage, or 0.8 V without one.

    Returns
    -------
    Waveform
        The current in amperes against seconds, with the workload's timing and power.

    Examples
    --------
    >>> waveform = pdn.workload("llama3-70b-chat", settings={"workload.output_tokens": 4})
    >>> round(waveform.summary()["peak_current"])
    984
    """
    (changes,) = split_settings(settings, "workload")
    return Workload.open(workload, changes).waveform(voltage)
