"""The few tokens that decide a verdict, to stand in for a request while searching."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdn.analysis.rig import Rig
from pdn.analysis.solved import Solved
from pdn.load.program import Load


class Excerpt(NamedTuple):
    """Tokens go by number, so one excerpt serves a workload at any edge time or cadence."""

    tokens: tuple[int, ...] = ()  # none for the whole load

    @classmethod
    def of(cls, rig: Rig, whole: Solved, within: float) -> "Excerpt":
        """Keep each phase's worst tokens, if they give its margins to `within` volts."""
        load, found = whole.problem.drive.load, whole.envelope
        times = found.peak_time[np.isfinite(found.by_phase.max(axis=2))]
        worst = {token for time in times if (token := load.moment(time).token) is not None}
        excerpt = cls(tuple(sorted(worst | {token - 1 for token in worst})))
        part = excerpt.cut(load)
        if part.steps < load.steps / 2 and rig.solve(part).differs_from(whole) <= within:
            return excerpt
        return cls()

    def cut(self, load: Load) -> Load:
        if not self.tokens:
            return load
        return replace(load, runs=load.runs[np.isin(load.runs["token"], (-1, *self.tokens))])
