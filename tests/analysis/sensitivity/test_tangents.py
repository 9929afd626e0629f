import numpy as np
import pytest
from pulsed_tanks import PERIOD, pulse, tank

import pdn
from pdn.analysis.common.keys import with_number
from pdn.analysis.sensitivity import slopes as ranking
from pdn.analysis.solving.excerpt import Excerpt
from pdn.analysis.solving.model_cache import ModelCache

SHORT = {"prompt_tokens": 128, "output_tokens": 1}
COARSE = {"die.mesh": 4, "package.mesh": 4, "pcb.mesh": 4}


def budget(board, workload, tolerance=1e-4):
    cache = ModelCache.of(board, tolerance, any_skew=False, mesh_error=False, supply=False)
    return cache.budgeted(workload.load(board.rail.voltage))


def slopes(board, workload):
    found = ranking.slopes(board, workload, Excerpt(), budget(board, workload))
    return {slope.key.removeprefix("board."): slope for slope in found}


def assert_matches_whole_solves(board, workload, slope, **tolerance):
    low, high = (
        budget(
            with_number({"board": board}, slope.key, share * slope.value)["board"], workload, 1e-5
        )
        for share in (0.98, 1.02)
    )
    change = np.r_[high.solution.extremes - low.solution.extremes, high.margins - low.margins]
    found = slope.droop, slope.overshoot, slope.droop_margin, slope.overshoot_margin
    assert found == pytest.approx(2.5 * change, **tolerance), slope.key


@pytest.fixture
def solved_again(monkeypatch):
    """The changed designs that were solved, as the tangents did not hold for them."""
    calls = []
    for name in "_at_rows", "_everywhere":
        solve = getattr(ranking, name)
        monkeypatch.setattr(ranking, name, lambda *a, solve=solve: calls.append(a) or solve(*a))
    return calls


@pytest.mark.parametrize("damping", [1e-4, 0.3, 0.9])
def test_a_damped_tank_matches_its_closed_form(damping, solved_again):
    def peak(resistance, inductance, capacitance):
        """Of `R + sL` across `C`, after a step of one ampere."""
        z0 = np.sqrt(inductance / capacitance)
        zeta = resistance / (2 * z0)
        return resistance + z0 * np.exp(-zeta * (np.pi - np.arccos(zeta)) / np.sqrt(1 - zeta**2))

    values = np.array([2 * damping * np.sqrt(1e-3), 1e-9, 1e-6])
    step = pdn.Workload.open((np.array([0, 1e-12, 0.75 * PERIOD]), np.array([0, 1, 1.0])))
    found = slopes(tank(1, resistance=values[0]), step)
    keys = "series.resistance", "series.inductance", "shunt.capacitance_scale"
    for key, nudge in zip(keys, 1e-6 * np.diag(values), strict=True):
        expected = (peak(*(values + nudge)) - peak(*(values - nudge))) / 2e-5
        assert found[f"stage.0.{key}"].droop == pytest.approx(expected, rel=5e-3)
    assert not solved_again


def test_the_ringing_after_a_load_has_ended_counts_for_an_empty_bank_too():
    empty = {"shunt": {"capacitance": "3 uF", "count": 0}}
    board = tank(1).changed({"stage": [*tank(1).model_dump(exclude_none=True)["stage"], empty]})
    found = slopes(board, pdn.Workload.open((np.array([0, 1e-10]), np.array([0, 1.0]))))
    z0 = np.sqrt(1e-3)  # which four times the capacitance halves
    assert found["stage.1.shunt.count"].droop == pytest.approx(-z0 / 2, rel=0.01)
    assert found["stage.0.series.inductance"].droop == pytest.approx(0.1 * z0 / 2, rel=0.01)


def test_a_load_that_meets_only_an_inductor_has_the_slope_of_l_di_dt():
    stage = {"series": {"resistance": 1e-3, "inductance": 1e-10}}
    board = pdn.Board.open({"rail": tank(1).rail.model_dump(), "stage": [stage]})
    found = slopes(board, pulse(1e-8))
    assert found["stage.0.series.inductance"].droop == pytest.approx(0.1 * 1e-10 / 1e-8, rel=5e-3)
    assert found["stage.0.series.resistance"].droop == pytest.approx(0.1 * 1e-3, rel=5e-3)


def test_two_tied_events_each_count_for_the_side_on_which_they_win():
    """A sharp ampere rings to 37 mV, and a slow 3.7 A sags as far through 10 mOhm."""
    board, time = tank(1, resistance=1e-2), np.array([0, 1e-6, 1e-3, 2e-3, 3e-3, 4e-3, 5e-3])
    time[1] = 1e-12
    ring = budget(board, pdn.Workload.open((time[:3], np.array([0, 1, 1.0])))).solution.extremes[0]
    sag = 0.999 * ring / 1e-2
    workload = pdn.Workload.open((time, np.array([0, 1, 1, sag, sag, 0, 0])))
    found = slopes(board, workload)
    assert 0.45 < found["stage.0.series.resistance"].droop / (0.1 * ring) < 0.6
    for key in "stage.0.series.resistance", "stage.0.series.inductance":
        assert_matches_whole_solves(board, workload, found[key], rel=0.03, abs=1e-5)


def test_a_buck_that_is_retuned_a_pause_and_a_load_line_need_no_further_solve(solved_again):
    board = pdn.Board.open("gpu-700w", COARSE | {"rail.limits_from": "load_line"})
    workload = pdn.Workload.open("llama3-70b-chat", SHORT | {"skew": "30 ns"})
    found = slopes(board, workload)
    assert len(found) > 30 and len(solved_again) == 4  # for the empty bank and the edge time
    for key in "regulator.load_line", "bank.board_mlcc.count":
        assert_matches_whole_solves(board, workload, found[key], rel=0.02, abs=3e-5)


def test_a_chip_that_responds_is_solved_again(solved_again):
    board, load = tank(1, resistance=1e-2).changed({"load.voltage_exponent": 2}), pulse(1e-9)
    found = slopes(board, load)
    assert len(solved_again) == 2 * len(found)
    assert_matches_whole_solves(board, load, found["stage.0.series.inductance"], rel=0.05)
