"""What moves a design's worst droop and overshoot, and the fastest edge that it can take."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pdn.analysis.common.inputs import open_design
from pdn.analysis.common.options import TOLERANCE
from pdn.analysis.sensitivity.result import EdgeMargins, Sensitivity
from pdn.analysis.sensitivity.slopes import design_keys, slopes
from pdn.analysis.solving.bump_currents import CurrentLimit
from pdn.analysis.solving.excerpt import Excerpt
from pdn.analysis.solving.model_cache import ModelCache
from pdn.analysis.solving.refinement import judge_refining, refinement_notes
from pdn.analysis.solving.threshold import least_safe, slowest_edge
from pdn.base.background import second_core
from pdn.base.files import HDF5, TABLE
from pdn.base.progress import progress, stage
from pdn.hardware.board import Board
from pdn.inference.spec import Workload
from pdn.load.program import Load

_FASTEST_ON_A_MESH, _FASTEST_ON_A_LADDER = 1e-9, 1e-12  # s, where the scan of edges stops
_OTHER_SOLVES = 4  # for the progress bar: about what the verdict and that scan take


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
    >>> largest.key.startswith("board.stage.chip.shunt"), largest.droop < 0
    (True, True)
    """
    design = open_design(board, workload, settings, several_rails=True).on_rail(rail)
    design.check_outputs((output, HDF5 + TABLE), plot=plot)
    board, workload, waveform = design.board, design.workload, design.waveform
    work = len(design_keys(board, workload)) + _OTHER_SOLVES
    with second_core() as background, progress("Solving changes", work) as advance:
        rail = design.network.rail
        meshed, cache, assessment = judge_refining(board, waveform.load, TOLERANCE, rail)
        excerpt = Excerpt.of(cache, waveform.load, assessment.solution, cache.tolerance / 2)
        advance(1)
        limits = assessment.current_limits
        scanned = background.start(_scan, cache, workload, excerpt, limits, background.check)
        ranked = slopes(meshed, workload, excerpt, assessment.solution, advance)
        fastest, edges = scanned.result()
    droop, overshoot = assessment.solution.extremes.tolist()
    result = Sensitivity(
        *(board.name, workload.name, assessment.verdict, droop, overshoot, tuple(ranked)),
        fastest_edge=fastest,
        edges=edges,
        notes=(*design.notes, *assessment.notes, *refinement_notes(board, meshed)),
        budget=assessment.budget,
        bumps=tuple(limits),
        inputs=design.record(),
    )
    result.write(output, plot)
    return result


def _scan(
    cache: ModelCache,
    workload: Workload,
    excerpt: Excerpt,
    limits: Sequence[CurrentLimit],
    check: Callable[[], None],
) -> tuple[float | None, tuple[EdgeMargins, ...]]:
    """Find the fastest safe edge on the excerpt, and confirm it on the whole load.

    The bumps' `limits` are the whole load's, as an excerpt has other means.
    """
    stated, voltage, tried = workload.edge_time, cache.network.load_voltage, {}
    if not stated:
        return None, ()

    def load_at(edge_time: float) -> Load:
        return workload.changed({"edge_time": edge_time}).load(voltage)

    def passes(edge_time: float) -> bool:
        check()
        found = cache.judge(excerpt.cut(load_at(edge_time))).with_limits(limits)
        tried[edge_time] = EdgeMargins(edge_time, found.verdict, *found.margins.tolist())
        return found.verdict == "pass"

    least = min(_FASTEST_ON_A_MESH if cache.network.dies[0].width else _FASTEST_ON_A_LADDER, stated)
    fastest = least_safe(passes, stated, least, slowest_edge(load_at(stated), stated))
    if fastest and excerpt.places and (whole := cache.judge(load_at(fastest))).verdict != "pass":
        more = Excerpt.of(cache, load_at(fastest), whole.solution, np.inf).places - excerpt.places
        wider = Excerpt(excerpt.places | more) if more else Excerpt()
        return _scan(cache, workload, wider, limits, check)
    return fastest, tuple(edge for _, edge in sorted(tried.items()))
