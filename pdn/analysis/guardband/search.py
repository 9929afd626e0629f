"""The lowest set point that keeps the droop within its budget, and the slowdown within its own.

Without a clock, the droop margin rises with the set point almost volt for volt, so a step by the
margin lands beside the answer. A clock flattens the margin, and can make it jump. The answer is
then bracketed, and the bracket narrowed by false position with a safeguard, or by bisection where
the slowdown decides, unless the slope between two near trials shows the answer to be at hand.
Both take a higher set point never to droop more or run slower.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pdn.analysis.solving.verdict import Verdict

GRID = 5e-5  # V; set points are multiples of this, so that what is reported is what was solved
_MOST_TRIALS = 24
_FIRST_SHARE, _LEAST_SHARE = 0.05, 0.3  # of a bracket, that a first and a later trial take off it
_FLATTEST = 1.25  # times its margin: the longest step down from a trial
_NEAR = 3e-3  # V, within which two trials give a slope that can end the search
_CLOSE = 6e-4  # V, the least room that is foreseen without one
_REACH = 0.5  # of the first set point: how far from it the search goes


@dataclass(frozen=True)
class SetPointTrial:
    """One set point that was solved. Values are in SI units."""

    set_point: float
    droop_slack: float | None  # the margin less both errors; None if the supply does not settle
    overshoot_slack: float | None
    current: float = 0.0  # the rail's mean
    slowdown: float = 0.0  # the share of the throughput that the clock costs
    most_slowdown: float = 0.0  # the same at the bad end of its range
    clock_events: int = 0
    mesh_error: float = 0.0
    verdict: Verdict = "fail"  # as sign-off gives it, so with the bumps' currents
    notes: tuple[str, ...] = ()

    @property
    def holds_droop(self) -> bool:
        return (self.droop_slack or 0) > 0

    def is_high_enough(self, max_slowdown: float) -> bool:
        return self.holds_droop and self.most_slowdown <= max_slowdown

    def passes(self, max_slowdown: float) -> bool:
        return self.is_high_enough(max_slowdown) and (self.overshoot_slack or 0) > 0


def search_set_point(
    solve: Callable[[float], SetPointTrial],
    known: list[SetPointTrial],
    max_slowdown: float,
    resolution: float,
    is_smooth: bool,
) -> list[SetPointTrial]:
    """Return every trial of a search that goes on from some `known` ones, by set point.

    Parameters
    ----------
    resolution
        Volts from the lowest trial that is high enough to a set point that is not.
    is_smooth
        Whether the margin follows the set point volt for volt. If not, its slope is measured.
    """
    trials, step, least = list(known), resolution, _FIRST_SHARE
    while len(trials) < _MOST_TRIALS:
        trials.sort(key=lambda trial: trial.set_point)
        high = next((trial for trial in trials if trial.is_high_enough(max_slowdown)), None)
        below = [trial for trial in trials if not high or trial.set_point < high.set_point]
        room = _room_below(high, trials, is_smooth) if high else math.inf
        if room < resolution:
            break
        if high and below:
            if high.set_point - below[-1].set_point < resolution + GRID / 2:
                break
            volts = _between(below[-1], high, resolution, 0.0 if is_smooth else least)
            least = _LEAST_SHARE
        elif high:
            slack = high.droop_slack or 0
            volts = high.set_point - max(min(room, _FLATTEST * slack) - resolution / 2, step)
        else:
            volts = below[-1].set_point + max(resolution / 2 - (below[-1].droop_slack or 0), step)
        if abs(volts / known[0].set_point - 1) > _REACH:
            break
        trials.append(solve(on_grid(volts)))
        step *= 1 if is_smooth and trials[-1].droop_slack else 2
    return sorted(trials, key=lambda trial: trial.set_point)


def _room_below(high: SetPointTrial, trials: list[SetPointTrial], is_smooth: bool) -> float:
    """Foresee the volts from a trial down to where its droop margin is gone."""
    slack = high.droop_slack or 0.0
    others = [trial for trial in trials if trial is not high and trial.droop_slack is not None]
    if is_smooth:
        return slack
    if not others:
        return max(slack, _CLOSE)
    nearest = min(others, key=lambda trial: abs(trial.set_point - high.set_point))
    apart = nearest.set_point - high.set_point
    slope = ((nearest.droop_slack or 0.0) - slack) / apart
    room = slack / slope if slope > 0 else math.inf
    return room if abs(apart) <= _NEAR else max(room, _CLOSE)


def on_grid(volts: float) -> float:
    return round(math.floor(volts / GRID + 0.5) * GRID, 9)


def _between(low: SetPointTrial, high: SetPointTrial, resolution: float, least: float) -> float:
    """Return a set point that is the share `least` of the bracket, or more, from both its ends."""
    width, share = high.set_point - low.set_point, 0.5
    if low.droop_slack is not None and low.droop_slack <= 0 and high.droop_slack:
        share = (resolution / 2 - low.droop_slack) / (high.droop_slack - low.droop_slack)
    clear = min(max(least * width, GRID), width / 2)
    if least:  # a trial just inside the resolution of either end can finish the search
        clear = min(max(clear, resolution), width / 2)
    return low.set_point + min(max(share * width, clear), width - clear)
