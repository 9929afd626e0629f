"""What moves a design's worst droop and overshoot, and the fastest edge that it can take."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pdn.analysis.common.inputs import open_design
from pdn.analysis.common.options import TOLERANCE
from pdn.analysis.sensitivity.edges import LOCKSTEP, fast_edge_cache, in_lockstep, scan_edges
from pdn.analysis.sensitivity.result import EdgeMargins, Sensitivity
from pdn.analysis.sensitivity.slopes import design_keys, slopes
from pdn.analysis.solving.excerpt import Excerpt
from pdn.analysis.solving.model_cache import ModelCache
from pdn.analysis.solving.problem import has_many_clusters
from pdn.analysis.solving.refinement import judge_refining, refinement_notes
from pdn.base.background import second_core
from pdn.base.files import HDF5, TABLE
from pdn.base.progress import progress, stage
from pdn.hardware.board import Board

_OTHER_SOLVES = 4  # for the progress bar: about what the verdict and the scan of edges take


@stage("Ranking the keys")
def sensitivity(
    board: Board | str | Path,
    workload: Any,
    *,
    rail: str | None = None,
    settings: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
    plot: str | Path | None = None,
) -> Sensitivity:
    """Rank a design's keys by what they do to droop and overshoot, and scan the edge time.

    Parameters
    ----------
    board, workload, settings
        As for `signoff`.
    rail
        Whose droop and overshoot, on a board that has several. The verdicts are for them all.
    output, plot
        Where to write the result (.h5), or its table (.csv or .xlsx), and its picture.

    Returns
    -------
    Sensitivity
        Each key's slopes in volts, and the fastest edge that passes the whole budget.

    Examples
    --------
    >>> step = [0, 1e-9, 2e-9], [0, 0, 0.5]  # seconds and amperes
    >>> largest = pdn.sensitivity("zhang-2014", step).slopes[0]
    >>> largest.key, f"{largest.droop * 1e3:.1f} mV"
    ('board.stage.chip.series.inductance', '1.4 mV')
    """
    design = open_design(board, workload, settings, several_rails=True).on_rail(rail)
    design.check_outputs((output, HDF5 + TABLE), plot=plot)
    board, workload, load = design.board, design.workload, design.waveform.load
    work = len(design_keys(board, workload)) + _OTHER_SOLVES
    with second_core() as background, progress("Solving changes", work) as advance:
        cache = ModelCache.of(design.built, TOLERANCE, design.network, rail=design.network.rail)
        stand_in = in_lockstep(workload, load) if has_many_clusters(design.network, load) else None
        ahead = background.start(fast_edge_cache, cache.without_models(), stand_in or workload)
        meshed, cache, assessment = judge_refining(board, cache, load, two_cores=False)
        excerpt = Excerpt.of(cache, load, assessment.solution, cache.tolerance / 2)
        advance(1)

        def scan() -> tuple[float | None, tuple[EdgeMargins, ...]]:
            goes_faster = meshed is board and assessment.verdict == "pass"
            models = (goes_faster and ahead.result()) or cache
            if not stand_in:
                return scan_edges(models, workload, excerpt, assessment, background.check)
            base = models.judge(excerpt.cut(stand_in.load(board.rail.voltage)))
            base = base.with_limits(assessment.current_limits)
            return scan_edges(models, stand_in, excerpt, base, background.check)

        scanned = background.start(scan)
        ranked = slopes(meshed, workload, excerpt, assessment, advance)
        fastest, edges = scanned.result()
    droop, overshoot = assessment.solution.extremes.tolist()
    notes = *design.notes, *assessment.notes, *refinement_notes(board, meshed)
    result = Sensitivity(
        *(board.name, workload.name, assessment.verdict, droop, overshoot, tuple(ranked)),
        fastest_edge=fastest,
        edges=edges,
        notes=(*notes, LOCKSTEP) if stand_in and edges else notes,
        budget=assessment.budget,
        bumps=tuple(assessment.current_limits),
        inputs=design.record(),
    )
    result.write(output, plot)
    return result
