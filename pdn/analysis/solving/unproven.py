"""Inputs that leave a run unable to pass, whatever its margins. They can still fail it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.overload import unstated_limit
from pdn.analysis.solving.solution import Solution
from pdn.base.arrays import Floats
from pdn.base.errors import UnstableError
from pdn.hardware.omissions import LEAST_SHARE
from pdn.load.compose import scaled
from pdn.load.program import Load

_REVERSED = (
    "the load is never positive, so its sign may be reversed, and the board does not hold it the"
    " other way; make the current into the die positive"
)


class Unproven(NamedTuple):
    """What may be wrong with one load on one rail."""

    limit: str  # why its regulator may not carry it, if it may not
    reversed_rise: Floats  # V that its droop and overshoot gain if its sign may be, and is, wrong

    @classmethod
    def of(cls, solution: Solution, load: Load, solve: Callable[[Load], Solution]) -> Self:
        rise, tables = np.zeros(2), (load.initial, load.current)
        if max(own.max() for own in tables) <= 0 > min(own.min() for own in tables):
            try:
                rise = solve(scaled(load, -1.0)).reached - solution.reached
            except UnstableError:
                rise += np.inf
        return cls(unstated_limit(solution.problem.network, load), rise)

    def reasons(self, found: Assessment) -> tuple[str, ...]:
        """Return a sentence for each that could undo what was `found`."""
        reasons = [self.limit] if self.limit else []
        if found.slack.min() > 0 and (self.reversed_rise >= found.slack).any():
            reasons.append(_REVERSED)
        parts = found.solution.problem.network.parts
        unstated = {part.label.name for part in parts if part.takes_every_site}
        reasons += (
            f"the {own.part} are within max_current only if over {LEAST_SHARE:.0%} of the sites"
            " carry power, so they cannot pass until their bumps state a share"
            for own in found.bumps
            if own.part in unstated and own.bad_end < own.max_current < own.bad_end / LEAST_SHARE
        )
        return tuple(reasons)
