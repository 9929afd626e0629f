"""`pdn exceedance`: droop statistics of a sign-off that has already been run."""

from pathlib import Path

from pdn.analysis.signoff.counting import Thresholds
from pdn.analysis.signoff.exceedance import Statistics
from pdn.analysis.signoff.result import Signoff
from pdn.base.files import PICTURE, check_outputs
from pdn.base.progress import stage


@stage("Counting")
def exceedance(
    run: Signoff | str | Path,
    above: Thresholds = (),
    *,
    rail: str | None = None,
    plot: str | Path | None = None,
) -> Statistics:
    """Count the events past some thresholds of droop, over every edge of a finished sign-off.

    Parameters
    ----------
    run
        A sign-off, or the file that `pdn signoff -o` wrote. No other file is needed.
    above
        Thresholds in volts from the rail voltage, or as in "40 mV". With none, the result is the
        counts that the run already holds.
    rail
        Which, of a run that has several.
    plot
        Where to draw the curves and the map of each threshold.

    Returns
    -------
    Statistics

    Examples
    --------
    >>> pulse = [0, 1e-9, 1e-6, 1.001e-6, 2e-6], [0, 100, 100, 0, 0]
    >>> run = pdn.signoff("accelerator-ladder", pulse)
    >>> pdn.exceedance(run, 0.999 * run.droop)[0].events
    1
    """
    check_outputs([(plot, PICTURE)], [] if isinstance(run, Signoff) else [Path(run)])
    found = (run if isinstance(run, Signoff) else Signoff.read(run)).on_rail(rail).above(above)
    if plot:
        found.save_plot(plot)
    return found
