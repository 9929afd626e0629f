"""Why no allowed change passes."""

from collections.abc import Iterator

import numpy as np

from pdn.analysis.fix.capacitors import MoreCapacitors
from pdn.analysis.fix.trials import Change, Trials, coarsened
from pdn.analysis.sensitivity.slopes import SHARE, slopes
from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.budget import supply_sentence, total
from pdn.analysis.solving.bump_currents import objections
from pdn.analysis.solving.model_cache import ModelCache
from pdn.analysis.solving.static import static_drop
from pdn.base.errors import UnstableError
from pdn.base.units import millivolts

_MORE_BUMPS = (
    "Limited by electromigration: capacitors carry no mean current. Give that array more bumps, by"
    " its share or pitch, or lower the workload's power, as --using firmware may."
)


def what_limits(trials: Trials, nearest: Change, hardware: MoreCapacitors | None) -> list[str]:
    """Say what keeps the nearest miss from passing, and which keys would move it most."""
    slack = trials.by_corner(nearest)
    corner = min(slack, key=lambda corner: slack[corner].min())
    try:
        board, workload = trials.specs(nearest, corner)
        assessment = trials.judge(nearest, corner)
        if over := objections(assessment.current_limits):
            return [*over, _MORE_BUMPS]
        assessment = assessment.tightest
        rough = ModelCache.of(coarsened(board), mesh_error=False, rail=assessment.rail)
        base = rough.budgeted(trials.excerpt.cut(workload.load(board.rail.voltage)))
        found = slopes(coarsened(board), workload, trials.excerpt, base)
    except UnstableError as error:
        return [f"Limited by the regulator: {error}."]
    side, worst, margin = min(
        zip(("droop", "overshoot"), total(assessment.budget), assessment.margins, strict=True),
        key=lambda figures: figures[2],
    )
    where = f" at the {corner} corner" if len(trials.plan.corners) > 1 else ""
    where += f" on rail {assessment.rail}" if board.rails else ""
    added = {slope.key: -getattr(slope, f"{side}_margin") for slope in found}
    levers = sorted(added, key=lambda key: -abs(added[key]))[:3]
    effects = ", ".join(f"{key} ({millivolts(added[key])})" for key in levers)
    return [
        f"The nearest miss has {millivolts(worst)} of {side} in its budget{where},"
        f" a margin of {millivolts(margin)}.",
        *_cause(assessment, nearest, hardware),
        f"The {side} moves most, for {SHARE:+.0%}, with {effects}.",
    ]


def _cause(
    assessment: Assessment, nearest: Change, hardware: MoreCapacitors | None
) -> Iterator[str]:
    problem, resistance = assessment.solution.problem, assessment.solution.engine.resistance
    network, phases = problem.network, np.unique(problem.drive.load.runs["phase"])
    static = max(static_drop(problem, resistance, p).drop.max() for p in phases) - network.offset
    if assessment.verdict == "pass":
        yield "Limited by a slower edge: the stated one passes only in a null of the ringing."
    elif static > network.max_droop and not network.limit_load_line:
        yield f"Limited by resistance: the static IR drop alone is {millivolts(static)}."
    elif (total(assessment.supply) >= [network.max_droop, network.max_overshoot]).any():
        yield f"Limited by the supply itself. {supply_sentence(assessment.supply)}"
    elif assessment.margins.min() > 0:
        errors = millivolts(assessment.error + assessment.mesh_error)
        yield f"Limited by the errors, which come to {errors}."
    elif not hardware:
        yield "Limited by the board: that is the end of this setting's range."
    elif full := [bank.key for bank, count in hardware.grown(nearest) if count == bank.sites]:
        yield f"Limited by sites: there is no more room in {', '.join(full)}."
    elif hardware.banks_with_room:
        yield "Limited by the parts on offer: more of them does not help."
    else:
        yield "Limited by sites: no bank has room."
