"""Bump currents, losses and the electromigration limit, against closed forms and the stepper."""

import json
from dataclasses import replace

import numpy as np
import pytest

import pdn
from pdn.analysis.signoff.heating import find_currents
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.solution import Solution
from pdn.load.integrals import phase_means
from pdn.load.program import RUN, Activity, Burst
from validation.stepped_currents import stepped_currents

WIDE = {"voltage": 1.0, "max_droop": 0.5, "max_overshoot": 0.5}
PITCH, SIDE, BUMP_OHMS = 200e-6, 8e-3, 0.02
SUPPLY_BUMPS = (SIDE / PITCH) ** 2 / 2
SMALL = {"die.mesh": 8, "package.mesh": 6, "pcb.mesh": 4}
SMALL |= {"rail.max_droop": 0.5, "rail.max_overshoot": 0.5}


def bare_die(max_current=None, **die):
    """A die on one ideal node, so that an even load gives every bump the same current."""
    bumps = {"pitch": PITCH, "resistance": BUMP_OHMS, "inductance": 5e-11, "share": 1.0}
    level = {"width": SIDE, "height": SIDE, "mesh": 16, "sheet_resistance": 0.02, "decap": 0.02}
    level |= {"temperature": 20, "bumps": bumps | {"max_current": max_current}} | die
    stage = {"name": "feed", "series": {"resistance": 1e-4}}
    return pdn.Board.model_validate({"rail": WIDE, "stage": [stage], "die": level})


def phased(idle_seconds=1.0):
    """A long idle, then 80 A for half of a prefill, then a steady 20 A of decode."""
    runs = [(0, 1, 1, 0, -1, -1), (1, 2, 50, 1, -1, -1), (3, 1, 1, 2, -1, -1)]
    return pdn.Load(
        channels=("total",),
        initial=np.zeros(1),
        length=np.array([idle_seconds, 1e-4, 1e-4, 0.05]),
        ramp=np.full(4, 1e-8),
        current=np.array([[0.0], [80], [0], [20]]),
        activity=np.zeros(4, dtype=np.int64),
        runs=np.array(runs, dtype=RUN),
        activities=(Activity("step"),),
        phases=("idle", "prefill", "decode"),
    )


@pytest.fixture(scope="module")
def even():
    return pdn.signoff(bare_die(max_current=0.06), phased())


def test_an_even_load_gives_every_bump_its_share_in_each_phase(even):
    (array,) = even.currents.bumps
    assert (array.level, array.count) == ("die", SUPPLY_BUMPS)
    every = np.ones(array.x.size) / SUPPLY_BUMPS
    assert array.mean == pytest.approx(np.outer([0, 40, 20], every), rel=1e-5)
    assert array.rms == pytest.approx(np.outer([0, 80 / 2**0.5, 20], every), rel=1e-3)
    # A ramp of T rings a tank by 2 / (omega T) at most.
    omega = (2 * 5e-11 / SUPPLY_BUMPS * 0.02 * SIDE**2) ** -0.5
    assert (array.peak >= 80 * every).all()
    assert (array.peak <= 80 * every * (1 + 2 / (omega * 1e-8))).all()


def test_losses_are_the_mean_square_current_through_each_resistance(even):
    losses = {loss.part: loss for loss in even.currents.losses}
    assert losses["feed series"].by_phase == pytest.approx(
        {"idle": 0, "prefill": 1e-4 * 80**2 / 2, "decode": 1e-4 * 20**2}, rel=1e-3
    )
    assert losses["feed series"].power == pytest.approx((0.32 * 0.01 + 0.04 * 0.05) / 1.06, 1e-3)
    # A pair has twice a bump's resistance, and its spreading in the sheet adds under a tenth.
    assert 1 < losses["die bumps"].by_phase["decode"] / (2 * BUMP_OHMS * 20**2 / SUPPLY_BUMPS) < 1.1
    supplied = 1.0 * (40 * 0.01 + 20 * 0.05) / 1.06
    assert even.currents.die_power + even.currents.loss == pytest.approx(supplied, rel=1e-5)
    assert even.summary()["efficiency"] == pytest.approx(even.currents.die_power / supplied)


def test_a_ladder_has_losses_but_no_bumps():
    stage = {"series": {"resistance": 0.01}, "shunt": {"capacitance": 1e-6, "esr": 0.03}}
    board = pdn.Board.model_validate({"rail": WIDE, "stage": [stage]})
    run = pdn.signoff(board, ([0, 1e-12, 1e-5], [0, 2, 2]))
    # A step of I sends I R / (R + ESR) through the ESR, which dies away in (R + ESR) C.
    in_esr = 0.03 * (2 * 0.01 / 0.04) ** 2 * 0.04e-6 / 2 / 1e-5
    assert run.summary()["bumps"] == []
    assert run.currents.losses[1].power == pytest.approx(in_esr, rel=1e-3)
    with pytest.raises(pdn.InputError, match="no bumps"):
        run.currents.array()


@pytest.mark.parametrize(
    ("regulator", "watts"),
    [
        ({}, None),
        ({"phases": 4, "inductance": 5e-8, "resistance": 2e-3, "input_voltage": 12}, 0.05),
    ],
)
def test_a_load_line_burns_nothing_but_a_bucks_phases_do(regulator, watts):
    regulator = {"load_line": 1e-3, "bandwidth": 1e5} | regulator
    stage = {"series": {"resistance": 1e-3}, "shunt": {"capacitance": 1e-3, "esr": 1e-3}}
    board = pdn.Board.model_validate({"rail": WIDE, "regulator": regulator, "stage": [stage]})
    currents = pdn.signoff(board, ([0, 1e-3], [10, 10])).currents
    losses = {loss.part: loss.power for loss in currents.losses}
    assert losses.get("regulator") == (watts and pytest.approx(watts))
    assert currents.die_power == pytest.approx(10 * (1 - 0.02))


def scattered():
    burst = Activity("kernel", True, Burst(2e-8, 0.5, 0.4, 2e-9))
    load = pdn.Load.from_points(
        [0, 2e-7, 3e-7], [[30, 10], [400, 80], [30, 10]], ("tensor", "sram")
    )
    load = replace(load, ramp=np.full(2, 1e-8), activity=np.array([1, 0]))
    return replace(load, activities=(Activity("gap"), burst), jitter=0.1, skew=5e-9)


def pulse(amperes, edge, length):
    time = [0, 2e-8, 2e-8 + edge, length / 2, length / 2 + edge, length]
    return pdn.Load.from_points(time, amperes * np.array([0.1, 0.1, 1, 1, 0.1, 0.1]), ("tensor",))


@pytest.mark.parametrize(
    ("load", "engine", "settings"),
    [
        (scattered(), "reduced", {}),
        (scattered(), "stepper", {}),
        (pulse(2, 5e-9, 4e-7), "reduced", {}),  # so light that the tolerance says little
        (pulse(900, 2e-8, 1.5e-6), "stepper", {"regulator.max_duty": 0.08}),
        (pulse(900, 2e-8, 6e-6), "reduced", {"regulator.max_duty": 0.08}),
    ],
    ids=["scattered", "scattered, stepped", "light", "at the duty limit, stepped", "at the limit"],
)
def test_rms_peak_and_losses_agree_with_plain_stepping(load, engine, settings):
    board = pdn.Board.open("gpu-700w", SMALL | settings)
    problem = Problem.of(board.network(), load)
    solution = Solution.of(problem, 1e-4, engine)
    problem, currents = solution.problem, find_currents(solution, board.stack)
    assert bool(problem.drive.corrections) == bool(settings)
    stepped = stepped_currents(problem.network, problem.system, problem.drive, 2e-10, 3e-7)
    for array in currents.bumps:
        assert array.rms[0] == pytest.approx(stepped.rms[array.part], rel=0.01)
        assert array.peak == pytest.approx(stepped.peak[array.part], rel=0.01)
        drawn = phase_means(problem.drive)[0] @ problem.drawn
        assert array.mean[0] @ array.counts == pytest.approx(drawn, rel=1e-6)
    losses = {loss.part: loss.power for loss in currents.losses if loss.part != "regulator"}
    assert losses == pytest.approx(stepped.losses, rel=0.02)
    assert currents.die_power == pytest.approx(stepped.die_power, rel=1e-3)


def test_a_long_jittered_load_peaks_at_the_jitters_limit():
    """Under edges too slow to ring, each bump carries its share of the largest draw."""
    runs = np.array([(1, 2, 12_000, 0, -1, -1)], dtype=RUN)
    kinds = Activity("gap"), Activity("kernel", True)
    load = replace(phased(), runs=runs, activity=np.array([0, 1, 0, 0]), activities=kinds)
    load = replace(load, ramp=np.full(4, 5e-6), jitter=0.05)
    (bumps,) = pdn.signoff(bare_die(), load).currents.bumps
    assert bumps.peak == pytest.approx(1.05 * 80 / SUPPLY_BUMPS, rel=0.01)
    assert bumps.rms[0] == pytest.approx(80 / SUPPLY_BUMPS * np.sqrt(0.5 - 0.05 / 6), rel=0.003)


@pytest.mark.parametrize(("limit", "verdict"), [(0.051, "pass"), (0.049, "fail")])
def test_the_limit_is_judged_on_the_worst_phase_however_long_the_idle(limit, verdict):
    run = pdn.signoff(bare_die(limit), phased(idle_seconds=100))
    (array,) = run.summary()["bumps"]
    assert (run.verdict, array["verdict"], array["phase"]) == (verdict, verdict, "prefill")
    assert array["mean_current"] == pytest.approx(0.05, rel=1e-5)
    assert run.rails[run.rail].verdict == "pass"
    assert ("over the electromigration limit of 49 mA" in str(run)) == (verdict == "fail")


def test_a_block_that_a_cell_averages_away_cannot_pass():
    side = 0.3e-3  # a cell is 0.5 mm
    blocks = [{"name": "hot", "x": 3.85e-3, "y": 3.85e-3, "width": side, "height": side}]
    load = ([0, 1e-6], [1, 1])
    shown = pdn.signoff(bare_die(block=blocks), load).currents.bumps[0].mean_current
    finer = pdn.signoff(bare_die(block=blocks, mesh=53), load).currents.bumps[0].mean_current
    assert finer > 1.3 * shown
    run = pdn.signoff(bare_die(0.9 * finer, block=blocks), load)
    assert run.verdict != "pass" and "refined" in run.notes[-1]


def test_maps_limits_and_losses_survive_the_file(even, tmp_path):
    even.save(tmp_path / "run.h5")
    again = pdn.open(tmp_path / "run.h5")
    assert json.dumps(again.summary()["bumps"]) == json.dumps(even.summary()["bumps"])
    assert again.currents.summary() == even.currents.summary()
    assert (again.currents.bumps[0].rms == even.currents.bumps[0].rms).all()


def test_the_pictures_and_the_page_show_a_broken_limit(tmp_path):
    run = pdn.signoff(bare_die(0.01), ([0, 1e-8, 1e-6], [0, 20, 20]))
    assert run.currents.plot().get_title().endswith("all over 10 mA")
    run.currents.save_plot(tmp_path / "currents.png")
    pdn.report(run, output=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.count("over the electromigration limit of 10 mA") == 2  # first screen, and section
    assert "No capacitor lowers" in page and "<h3>Why</h3>" not in page
    assert "No limit is broken" not in page and 'id="currents"' in page


def test_corners_sensitivity_and_fix_count_the_limit(tmp_path):
    board, load = bare_die(0.03), ([0, 1e-8, 1e-6], [0, 20, 20])  # 25 mA in each
    assert pdn.sensitivity(board, load).verdict == "pass"
    over = board.changed({"die.bumps.max_current": 0.02})
    for result in pdn.corners(over, load), pdn.sensitivity(over, load), pdn.fix(over, load):
        assert result.verdict == "fail"
        assert "over the electromigration limit of 20 mA" in str(result)


def test_fix_caps_matrix_activity_until_the_bumps_pass():
    workload = pdn.Workload.open("llama3-70b-chat", {"output_tokens": 1, "model": "llama-3.1-8b"})
    mean = pdn.signoff(bare_die(), workload).currents.bumps[0].mean_current
    found = pdn.fix(bare_die(0.9 * mean), workload, using="activity")
    assert found.verdict == "pass"
    assert 0.8 * mean < found.signoff["bumps"][0]["mean_current"] < 0.9 * mean
