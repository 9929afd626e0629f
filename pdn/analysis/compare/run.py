"""`pdn.compare`."""

from pathlib import Path
from typing import Any

import h5py

from pdn.analysis.compare.bench import Overlay, overlay
from pdn.analysis.compare.change import Change
from pdn.analysis.signoff.result import Signoff
from pdn.base.errors import InputError
from pdn.base.files import PICTURE, check_outputs
from pdn.base.progress import stage


@stage("Comparing")
def compare(
    run: Signoff | str | Path,
    other: Signoff | str | Path,
    *,
    rail: str | None = None,
    plot: str | Path | None = None,
    **capture: Any,
) -> Change | Overlay:
    """Show what a change did to a sign-off, or lay a bench capture over one.

    Parameters
    ----------
    run
        A sign-off, or its HDF5 file.
    other
        The sign-off after the change, or an oscilloscope's file of time and volts.
    rail
        Which, of a run that has several.
    plot
        Where to write the picture.
    bandwidth
        The oscilloscope's, in hertz. A capture needs it.
    probe
        A block, or a point such as "12mm,8mm". By default, the node of the worst droop.
    column
        The capture's channel, if it has several.
    trigger
        The time in the run of the capture's time zero, in seconds. By default, the capture is
        slid across the worst droop to where it fits best.

    Returns
    -------
    Change or Overlay
        The differences between two sign-offs, or a capture beside the simulation, in volts.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> run = pdn.signoff("zhang-2014", step)
    >>> more = {"board.stage.chip.series.resistance": "20 mOhm"}
    >>> change = pdn.compare(run, pdn.signoff("zhang-2014", step, settings=more))
    >>> round(change.differences["static_drop"], 6)
    0.005
    """
    check_outputs([(plot, PICTURE)], (run, other))
    run = _signoff(run).on_rail(rail)
    result: Change | Overlay
    if isinstance(other, str | Path) and _is_capture(Path(other)):
        if "bandwidth" not in capture:
            raise InputError(f"{other}: a capture needs its scope's bandwidth; give it, as in 1GHz")
        result = overlay(run, Path(other), **capture)
    elif capture:
        raise InputError(f"{', '.join(capture)}: applies only to a bench capture; remove it")
    else:
        result = Change(run, _signoff(other).on_rail(rail))
    if plot:
        result.save_plot(plot)
    return result


def _signoff(source: Any) -> Signoff:
    if not isinstance(source, Signoff | str | Path):
        raise InputError(f"cannot compare {type(source).__name__} results; give a sign-off")
    return source if isinstance(source, Signoff) else Signoff.read(source)


def _is_capture(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() != ".h5" and not h5py.is_hdf5(path)
