"""The lowest set point that passes the whole budget, and what that is worth.

    power = set point x the rail's mean current
    throughput = tokens / (duration + time lost to the clock)
    tokens per joule = throughput / (devices x (power + each device's other rails))

An ideal load's current is fixed, so its power goes with the set point. A load that follows its
voltage with the exponent `n` draws a power that goes about as the set point to the `n + 1`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pdn.analysis.common.inputs import Design, open_design
from pdn.analysis.common.options import Quantity
from pdn.analysis.guardband.result import (
    ESTIMATE,
    STATED,
    WITH_CLOCK,
    WITHOUT_CLOCK,
    Guardband,
    RailSetting,
)
from pdn.analysis.guardband.search import SetPointTrial, on_grid, search_set_point
from pdn.analysis.solving.assessment import AVERAGED, Assessment
from pdn.analysis.solving.budget import supply_items, total
from pdn.analysis.solving.mesh_error import resolving
from pdn.analysis.solving.model_cache import ModelCache
from pdn.base.background import Background, second_core
from pdn.base.errors import InputError, UnstableError
from pdn.base.files import HDF5, TABLE
from pdn.base.progress import progress, stage
from pdn.base.units import millivolts, to_si
from pdn.hardware.board import Board
from pdn.reduction.remembered import RememberedReductions

_RESOLUTION, _CLOCK_RESOLUTION, _TRADE_RESOLUTION = 1e-4, 2.5e-4, 7e-4  # V
_TRADE_MESH, _TRADE_TOLERANCE = 8, 5e-4  # nodes a side, and volts
_TRADE_SHARES = np.linspace(0.5, 1, 6)  # of the droop that the supply's own items leave
_COSTLY_ERROR = 0.02  # of the droop limit
_USUAL_WORK = 8  # real solves, for the progress bar
_ESTIMATE_WORK = 0.1  # of a real solve


@stage("Finding the guard band")
def guardband(
    board: Board | str | Path,
    workload: Any,
    *,
    settings: Mapping[str, Any] | None = None,
    max_slowdown: Quantity = 0.01,
    output: str | Path | None = None,
    plot: str | Path | None = None,
) -> Guardband:
    """Find the lowest `regulator.set_point` that passes, with and without the adaptive clock.

    The rail voltage, its limits and the detector's threshold stay as they are.

    Parameters
    ----------
    board, workload, settings
        As for `signoff`. The board needs a `[regulator]`, and may have no `[clock]`.
    max_slowdown
        The share of the throughput that the clock may cost, as in 0.01 or "1%".
    output, plot
        Where to write the result as HDF5 or a table, and the picture of the trade.

    Returns
    -------
    Guardband
        The set point in volts, the watts saved, and the tokens per second and per joule.

    Examples
    --------
    A steady 10 A on a 1 mOhm load line, with 50 mV of droop allowed:

    >>> rail = {"voltage": 1, "max_droop": 0.05, "max_overshoot": 0.05}
    >>> supply = {"load_line": 1e-3, "bandwidth": 1e6, "tolerance": 0}
    >>> stage = {"shunt": {"capacitance": 1e-3, "esr": 1e-3}}
    >>> board = pdn.Board.open({"rail": rail, "regulator": supply, "stage": [stage]})
    >>> found = pdn.guardband(board, ([0, 1e-3], [10, 10]))
    >>> round(found.set_point, 3), round(found.power_saved, 2)
    (0.96, 0.4)
    """
    allowed = _checked_slowdown(max_slowdown)
    design = open_design(board, workload, settings)
    design.check_outputs((output, HDF5 + TABLE), plot=plot)
    if not design.board.regulator:
        raise InputError(
            f"{design.board.name}: has no set point to move; add a [regulator] with a load_line"
            " and a bandwidth"
        )
    if design.waveform.load.averaged:
        raise InputError(f"{design.workload.name}: no set point can pass, because {AVERAGED}")

    own, _ = resolving(design.built)  # the mesh error of coarser meshes takes this solve anyway
    with second_core() as background, progress("Trying set points", _USUAL_WORK) as advance:
        models = RememberedReductions()  # a set point or a threshold changes no circuit
        stated = _trial(design, own, own.set_point, models)
        study = _Study(design, allowed, advance, stated, background, models)
        if own.clock:
            unclocked = background.start(study.search, _unclocked(own))
            trials, estimates = study.search_with_clock(own)
            lowest = study.answer(WITH_CLOCK, own, trials)
            without_clock = study.answer(WITHOUT_CLOCK, _unclocked(own), unclocked.result())
            trade = study.aligned(estimates, lowest)
        else:
            trials, trade = study.search(own, [study.stated]), ()
            lowest = without_clock = study.answer(WITHOUT_CLOCK, own, trials)

    chosen = next(trial for trial in trials if trial.set_point == lowest.set_point)
    notes = [*design.notes, *chosen.notes]
    if lowest.passes and chosen.mesh_error > _COSTLY_ERROR * own.rail.max_droop:
        notes.append(
            f"the set point also covers a mesh error of {millivolts(chosen.mesh_error)}; finer"
            " meshes may allow a lower one"
        )
    result = Guardband(
        verdict=chosen.verdict if lowest.passes else "fail",
        board=design.board.name,
        workload=design.workload.name,
        max_slowdown=allowed,
        follows_voltage=bool(_unclocked(own).network().response),
        stated=study.setting(STATED, own, study.stated, ""),
        with_clock=lowest if own.clock else None,
        without_clock=without_clock,
        trade=trade,
        trials=tuple(trials),
        notes=tuple(notes),
        inputs=design.record(),
    )
    result.write(output, plot)
    return result


@dataclass(frozen=True, eq=False)
class _Study:
    """One design's searches, and their figures against its stated set point."""

    design: Design
    max_slowdown: float
    advance: Callable[[float], object]
    stated: SetPointTrial
    background: Background
    models: RememberedReductions

    def search(
        self, board: Board, known: list[SetPointTrial] | None = None, estimate: bool = False
    ) -> list[SetPointTrial]:
        """Go on from some trials, or else start where the stated set point's margin points."""
        solve = partial(self._solve, board, estimate=estimate)
        known = known or [solve(on_grid(self.stated.set_point - (self.stated.droop_slack or 0)))]
        resolution = _CLOCK_RESOLUTION if board.clock else _RESOLUTION
        resolution = _TRADE_RESOLUTION if estimate else resolution
        return search_set_point(solve, known, self.max_slowdown, resolution, not board.clock)

    def search_with_clock(self, board: Board) -> tuple[list[SetPointTrial], list[RailSetting]]:
        """Return the real trials, and an estimate on small meshes for each of some thresholds."""
        assert board.clock
        small = board.with_meshes(lambda mesh: min(mesh, _TRADE_MESH))
        as_stated = self._solve(small, board.set_point, estimate=True)
        own = self.answer(ESTIMATE, small, self.search(small, [as_stated], estimate=True))
        # The small meshes miss the real margin by about as much at any set point.
        start = on_grid(
            own.set_point + (as_stated.droop_slack or 0) - (self.stated.droop_slack or 0)
        )
        lower = self.background.start(self._other_thresholds, small, own, -1)
        first = [] if start == on_grid(board.set_point) else [self._solve(board, start)]
        trials = self.search(board, [self.stated, *first])
        higher = self._other_thresholds(small, own, 1)
        return trials, [*reversed(lower.result()), own, *higher]

    def _other_thresholds(self, small: Board, own: RailSetting, way: int) -> list[RailSetting]:
        """Work up (1) or down (-1) from the board's own threshold, each from the last answer."""
        room = small.rail.max_droop - total(supply_items(small))[0]
        thresholds = {float(f"{volts:.2g}") for volts in room * _TRADE_SHARES if volts > 0}
        found = [own]
        for threshold in sorted(thresholds)[::way]:
            if way * (threshold - (own.threshold or 0.0)) > 0:
                moved = small.changed({"clock.threshold": threshold})
                first = self._solve(moved, found[-1].set_point, estimate=True)
                trials = self.search(moved, [first], estimate=True)
                found.append(self.answer(ESTIMATE, moved, trials))
        return found[1:]

    def aligned(self, estimates: list[RailSetting], real: RailSetting) -> tuple[RailSetting, ...]:
        """Move the estimates so that the one at the board's own threshold is the real answer."""
        own = next((s for s in estimates if s.threshold == real.threshold), real)
        volts = real.set_point - own.set_point if real.passes and own.passes else 0.0
        exponent = 1 + (law.voltage_exponent if (law := self.design.board.load) else 0.0)

        def moved(setting: RailSetting) -> RailSetting:
            power = setting.power * (1 + volts / setting.set_point) ** exponent
            return replace(
                setting,
                set_point=setting.set_point + volts,
                power=power,
                power_saved=setting.power_saved + setting.power - power,
                tokens_per_joule=self._tokens_per_joule(power, setting.throughput),
            )

        return tuple(real if setting is own else moved(setting) for setting in estimates)

    def answer(self, case: str, board: Board, trials: list[SetPointTrial]) -> RailSetting:
        """Return the lowest trial that passes, or else the nearest miss, and what limits it."""
        allowed = self.max_slowdown
        high_enough = [trial for trial in trials if trial.is_high_enough(allowed)]
        passing = [trial for trial in high_enough if trial.passes(allowed)]
        chosen = (passing or high_enough or trials[-1:])[0]
        too_low = trials[max(trials.index(chosen) - 1, 0)] if high_enough else chosen
        cause = "slowdown" if too_low.most_slowdown > allowed and too_low.holds_droop else "droop"
        if high_enough and not passing:
            cause = "overshoot"
        return self.setting(case, board, chosen, cause)

    def setting(self, case: str, board: Board, trial: SetPointTrial, cause: str) -> RailSetting:
        power, speed = trial.set_point * trial.current, self.design.waveform.throughput
        throughput = speed * (1 - trial.slowdown) if speed else None
        return RailSetting(
            case=case,
            threshold=board.clock.threshold if board.clock else None,
            set_point=trial.set_point,
            passes=trial.passes(self.max_slowdown),
            limited_by=cause,
            droop_slack=trial.droop_slack,
            overshoot_slack=trial.overshoot_slack,
            power=power,
            power_saved=self.stated.set_point * self.stated.current - power,
            throughput=throughput,
            tokens_per_joule=self._tokens_per_joule(power, throughput),
            slowdown=trial.slowdown,
            clock_events=trial.clock_events,
        )

    def _solve(self, board: Board, set_point: float, estimate: bool = False) -> SetPointTrial:
        self.background.check()
        self.advance(_ESTIMATE_WORK if estimate else 1)
        assert board.regulator
        regulator = board.regulator
        if set_point < (regulator.input_voltage or np.inf) * (regulator.max_duty or 1):
            try:
                return _trial(self.design, board, set_point, self.models, estimate)
            except UnstableError:
                pass
        return SetPointTrial(set_point, None, None)

    def _tokens_per_joule(self, power: float, throughput: float | None) -> float | None:
        waveform = self.design.waveform
        device = power + waveform.mean_power * (1 - waveform.core_share)
        watts = self.design.workload.tensor_parallel * device
        return throughput / watts if throughput and watts > 0 else None


def _trial(
    design: Design,
    board: Board,
    set_point: float,
    models: RememberedReductions,
    estimate: bool = False,
) -> SetPointTrial:
    """Judge one set point as sign-off does; an `estimate` counts no errors."""
    board, load = board.changed({"regulator.set_point": set_point}), design.waveform.load
    if estimate:
        assessment = replace(
            ModelCache.of(board, _TRADE_TOLERANCE, mesh_error=False), reducer=models
        ).budgeted(load)
    else:
        assessment = replace(ModelCache.of(board, any_skew=False), reducer=models).judge(
            load, replay=True
        )
    droop, overshoot = (assessment.margins if estimate else assessment.slack).tolist()
    clock = assessment.clock
    return SetPointTrial(
        set_point=set_point,
        droop_slack=droop,
        overshoot_slack=overshoot,
        current=_mean_current(design, assessment),
        slowdown=clock.time_lost / (load.duration + clock.time_lost),
        most_slowdown=clock.most_time_lost / (load.duration + clock.most_time_lost),
        clock_events=clock.clock_events,
        mesh_error=assessment.mesh_error,
        verdict=assessment.verdict,
        notes=assessment.notes,
    )


def _mean_current(design: Design, assessment: Assessment) -> float:
    if (amperes := assessment.solution.mean_current) is not None:
        return amperes
    waveform = design.waveform
    return waveform.mean_power * waveform.core_share / waveform.voltage


def _unclocked(board: Board) -> Board:
    return board.model_copy(update={"clock": None})


def _checked_slowdown(given: Quantity) -> float:
    try:
        share = to_si(given, "")
    except InputError as error:
        raise InputError(f"max_slowdown: {error}") from None
    if not 0 <= share < 1:
        raise InputError(f"max_slowdown: is {given}; give a share under 100%, as in 1% or 0.01")
    return share
