"""What a board's extracted networks leave in doubt: their fit, and what their ports leave out."""

from functools import lru_cache

import numpy as np

from pdn.analysis.solving.hot_spots import drawn_load
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.solution import Solution
from pdn.base.errors import UnstableError
from pdn.hardware.coarse_ports import COMPARED, BadEnd
from pdn.hardware.misfit import Misfit
from pdn.hardware.network import Network
from pdn.load.drive import Drive
from pdn.load.program import Load

_TOLERANCE = 1e-4  # V, of the solutions that are compared


def fit_error(solution: Solution) -> float:
    """Return the volts that extracted networks may add to the droop or the overshoot."""
    if not (misfit := solution.problem.network.misfit):
        return 0.0
    load = solution.problem.drive.load
    low, high, slew = Drive.direct(load).limits
    swing, highest = float((high - low).sum()), float(np.maximum(abs(low), abs(high)).sum())
    left_out = 0.0
    if isinstance(misfit, BadEnd):
        left_out = highest * misfit.resistance + _change(misfit, drawn_load(solution))
    if not swing:
        return left_out + highest * (misfit.static + (misfit.ports.static if misfit.ports else 0.0))
    edge = float(swing / slew.sum())  # the steepest slope, kept up over the whole swing
    edges = np.inf if any(activity.burst for activity in load.activities) else load.edges
    sag = float(solution.envelope.by_phase.max())
    return left_out + misfit.volts(edge, edges, swing, highest, sag)


def share_in_doubt(network: Network, edge: float) -> float:
    """Return the share of a droop that they may add, whatever frequency the load dwells on."""
    if not (misfit := network.misfit):
        return 0.0
    left_out = _in_impedance(misfit).share(edge) if isinstance(misfit, BadEnd) else 0.0
    return left_out + misfit.share(edge)


def _change(bad_end: BadEnd, load: Load) -> float:
    """Return how far the bad end moves the droop or the overshoot."""
    try:
        given, worst = (
            Solution.of(Problem.of(network, load.nominal()), _TOLERANCE)
            for network in (bad_end.given, bad_end.worst)
        )
    except UnstableError:
        return bad_end.given.voltage  # at the bad end, the regulator loses the rail
    return load.most_scatter * worst.differs_from(given)


@lru_cache(maxsize=1)
def _in_impedance(bad_end: BadEnd) -> Misfit:
    """Return how far the bad end moves the impedance under an even load."""
    from pdn.hardware.fitted.sampling import port_impedances

    given, worst = (
        port_impedances(network.circuit, network.uniform_map[:, None], COMPARED).ravel()
        for network in (bad_end.given, bad_end.worst)
    )
    moved = abs(worst - given) + bad_end.resistance
    return Misfit(np.column_stack([COMPARED, moved, abs(given)]))
