"""A solution with its two errors, and so its verdict."""

from typing import NamedTuple

import numpy as np

from pdn.analysis.solving.solved import Solved
from pdn.analysis.solving.verdict import Verdict, judge
from pdn.arrays import Floats


class Judged(NamedTuple):
    solved: Solved
    replay_error: float  # V, from the full mesh around the worst moments
    mesh_error: float  # V

    @property
    def error(self) -> float:
        """The solver's, in volts: its own bound, unless the replay shows more."""
        return float(np.max([self.solved.error, self.replay_error]))

    @property
    def slack(self) -> Floats:
        """Volts by which the droop and overshoot margins clear both errors."""
        return self.solved.margins - self.error - self.mesh_error

    @property
    def verdict(self) -> Verdict:
        droop, overshoot = self.solved.margins
        return judge(droop, overshoot, self.error + self.mesh_error)
