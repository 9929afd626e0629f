"""Why no allowed change passes."""

from collections.abc import Iterator, Mapping
from typing import Any

from pdn.analysis.remedies.capacitors import MoreCapacitors
from pdn.analysis.remedies.slopes import SHARE, slopes
from pdn.analysis.remedies.trials import Trials, rough
from pdn.analysis.result import Signoff
from pdn.analysis.rig import Rig
from pdn.analysis.signoff import open_specs, signoff
from pdn.errors import UnstableError
from pdn.units import millivolts


def what_limits(
    trials: Trials, nearest: Mapping[str, Any], hardware: MoreCapacitors | None
) -> list[str]:
    """Say what keeps the nearest miss from passing, and which keys would move it most."""
    board, workload = open_specs(trials.board, trials.workload, nearest)
    try:
        run, small = signoff(board, workload), rough(board)
        base = Rig(small.network()).solve(trials.excerpt.cut(workload.load(board.rail.voltage)))
        found = slopes(small, workload, trials.excerpt, base)
    except UnstableError as error:
        return [f"Limited by the regulator: {error}."]
    side = "overshoot" if run.overshoot_margin < run.droop_margin else "droop"
    worst, margin = (millivolts(getattr(run, name)) for name in (side, f"{side}_margin"))
    levers = sorted(found, key=lambda slope: -abs(getattr(slope, side)))[:3]
    effects = ", ".join(f"{slope.key} ({millivolts(getattr(slope, side))})" for slope in levers)
    return [
        f"At best, the {side} is {worst}, a margin of {margin}.",
        *_cause(run, nearest, hardware),
        f"The {side} moves most, for {SHARE:+.0%}, with {effects}.",
    ]


def _cause(
    run: Signoff, nearest: Mapping[str, Any], hardware: MoreCapacitors | None
) -> Iterator[str]:
    if run.verdict == "pass":
        yield "Limited by a slower edge: the stated one passes only in a null of the ringing."
    elif run.verdict == "inconclusive":
        yield "Limited by the errors, which are larger than the margin: refine the mesh."
    elif run.static_drop > run.max_droop and not run.limit_load_line:
        yield f"Limited by resistance: the static IR drop alone is {millivolts(run.static_drop)}."
    elif hardware:
        grown = hardware.grown(tuple(nearest.items()))
        full = ", ".join(offer.key for offer, count in grown if count == offer.sites)
        if full or not hardware.offers:
            yield f"Limited by sites: there is no more room in {full or 'any bank'}."
        else:
            yield "Limited by the parts on offer: more of them does not help."
