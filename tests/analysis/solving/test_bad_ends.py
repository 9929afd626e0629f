"""What a board leaves unsaid cannot pass it wrongly, and the twin that says it still passes."""

from pathlib import Path

import numpy as np
import pytest

import pdn
from pdn.hardware.omissions import squares_between_pads

HOT = 3.93e-3 * 85  # the rise of copper's resistance from 20 to 105 degC
BUMPS = {"pitch": 2e-4, "resistance": 0.02, "inductance": 0.0, "diameter": 2e-4}
DIE = {"width": 4e-3, "height": 4e-3, "mesh": 16, "sheet_resistance": 1e-6, "decap": 0.02}
DIE |= {"temperature": 20, "decap_esr": 1e-3, "bumps": BUMPS | {"share": 1.0}}
SLOW_STEP = [0, 9e-6], [10, 50]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def board(limit=0.5, **tables):
    rail = {"voltage": 1, "max_droop": limit, "max_overshoot": limit}
    return pdn.Board.open({"rail": rail, "stage": [{"series": {"resistance": 1e-4}}]} | tables)


def item(run, name="omissions"):
    return next(((own.droop, own.overshoot) for own in run.budget_items if own.item == name), None)


def test_bumps_with_no_share_count_at_half():
    # 200 pairs of 40 mOhm drop 10 mV at 50 A, after 5 mV in the stage.
    stated = board(0.02, die=DIE)
    omitted = board(0.02, die=DIE | {"bumps": BUMPS})
    run, twin = (pdn.signoff(own, SLOW_STEP) for own in (omitted.changed({}), stated))
    assert run.droop == twin.droop == pytest.approx(0.015, rel=1e-2)
    assert item(run)[0] == pytest.approx(0.01, rel=1e-2) and item(twin) is None
    assert (run.verdict, twin.verdict) == ("fail", "pass")
    assert "die.bumps.share of 0.5" in run.notes[-1]
    # Each bump carries 0.15 A on average, or twice that in half of them.
    roomy = omitted.changed({"rail.max_droop": 0.03})
    for limit, verdict in (0.1, "fail"), (0.2, "inconclusive"), (0.35, "pass"):
        own = roomy.changed({"die.bumps.max_current": limit})
        assert pdn.signoff(own, SLOW_STEP).verdict == verdict


def test_the_inductance_inside_copper_counts_as_a_wider_gap():
    planes = {"width": 0.03, "height": 0.03, "mesh": 12, "copper": 6e-5, "dielectric": 4e-5}
    load = [0, 3e-8, 1e-7], [0, 20, 20]
    run, wider = (
        pdn.signoff(board(die=DIE, package=planes | {"dielectric": gap}), load)
        for gap in (4e-5, 8e-5)
    )
    assert wider.droop > 1.1 * run.droop
    assert 1 < item(run)[0] / (wider.droop - run.droop) < 1.25
    assert run.verdict == "pass"


def test_decap_with_no_esr_counts_with_one_under_a_spike():
    die = DIE | {"bumps": DIE["bumps"] | {"inductance": 1e-7}}
    spike = [0, 1e-10, 2e-10], [0, 20, 0]
    run, ideal, typical = (
        pdn.signoff(board(die=die | {"decap_esr": esr}), spike)
        for esr in (None, 0, 400e-12 / 0.32e-6)
    )
    assert typical.droop > 3 * ideal.droop and item(ideal) is None
    assert run.droop + item(run)[0] == pytest.approx(typical.droop, abs=2e-4)


def chip(cards, pads="v,1000,1000,VDD\ng,1000,1000,VSS", **keys):
    Path("m.sp").write_text(f".subckt chip v g\n{cards}\n.ends\n")
    Path("pads.csv").write_text(f"pin,x (um),y (um),net\n{pads}\n")
    bumps = {"pitch": 1e-4, "resistance": 1e-5, "inductance": 0.0}
    model = {"file": "m.sp", "pads": "pads.csv"} | keys
    return {"width": 4e-3, "height": 2e-3, "bumps": bumps, "model": model}


@pytest.mark.parametrize("metal", ["R1 v a 1m", "R1 v a 2m\nG1 v a v a 500"], ids=["plain", "fit"])
def test_a_chip_models_metal_is_hot_unless_it_says(metal):
    cards = f"{metal}\nC1 a g 1n\nI1 a g 5"
    run, twin = (
        pdn.signoff(board(0.06, die=chip(cards, **keys)), SLOW_STEP)
        for keys in ({}, {"resistance_rise": 0})
    )
    assert item(run)[0] == pytest.approx(50 * 1e-3 * HOT, rel=1e-2) and item(twin) is None
    assert (run.verdict, twin.verdict) == ("fail", "pass")


def test_an_extracted_network_under_a_die_is_hot_and_its_leak_counts():
    def signed_off(cards, **keys):
        Path("net.sp").write_text(f".subckt net a b\n{cards}\n.ends\n")
        network = {"file": "net.sp", "ports": ["regulator", "die"], "port_error": [[0, 0]]}
        return pdn.signoff(board(0.07, die=DIE, extracted={"package": network | keys}), SLOW_STEP)

    run, twin = signed_off("R1 a b 1m"), signed_off("R1 a b 1m", resistance_rise=0)
    assert item(run)[0] == pytest.approx(50 * 1e-3 * 3.93e-3 * 75, rel=1e-2)
    assert (run.verdict, twin.verdict) == ("fail", "pass")
    leaky = signed_off("R1 a b 1m\nR2 b 0 0.1", resistance_rise=0)
    assert item(leaky)[0] == pytest.approx(10 * 1.3e-3, rel=0.03) and leaky.verdict == "fail"


@pytest.mark.parametrize("interleaved", [False, True])
def test_pads_that_are_not_interleaved_add_their_loop(interleaved):
    pads = [
        f"{'vg'[side]},{100 + 200 * x},{100 + 200 * y},{('VDD', 'VSS')[side]}"
        for x, y in np.ndindex(20, 10)
        for side in [(x + y) % 2 if interleaved else x // 10]
    ]
    own = board(0.03, die=chip("C1 v g 1p\nR1 v g 1k", "\n".join(pads), resistance_rise=0))
    # Each half is a square, along which the current rises evenly: a third of it counts.
    squares = 0 if interleaved else 2 / 3
    assert squares_between_pads(own.stack[0].layout, (4e-3, 2e-3)) == pytest.approx(
        squares, abs=5e-3
    )
    assert pdn.signoff(own, ([0, 1e-8], [0, 10])).verdict == ("pass" if interleaved else "fail")


def test_a_models_loops_go_on_until_a_slow_board_has_settled():
    die = chip("C1 v g 10u\nI1 v g pwl(0 0 1u 20 2u 0 R=0)", resistance_rise=0)
    slow = [{"series": {"resistance": 5e-3}, "shunt": {"capacitance": 1e-2}}]
    run = pdn.signoff(board(0.04, die=die, stage=slow), "m.sp")
    assert run.droop < 0.011 and run.verdict == "fail"
    assert run.droop + item(run)[0] == pytest.approx(10 * 5e-3, abs=3e-3)
    assert pdn.signoff(board(0.06, die=die, stage=slow), "m.sp").verdict == "pass"


def test_a_detector_sees_a_low_set_point():
    # At the nominal set point the droop stops 2 mV short of the threshold. A clock that trips
    # takes current away at once, which the inductance turns into overshoot.
    clock = {"threshold": 0.022, "latency": 1e-9, "hold": 1e-7, "stretch": 0.5, "edge_time": 1e-9}
    stage = [{"series": {"inductance": 2e-10}, "shunt": {"capacitance": 1e-6, "esr": 2e-3}}]
    regulator = {"load_line": 1e-3, "bandwidth": 1e9}
    own = board(die=None, stage=stage, regulator=regulator, clock=clock)
    load = [0, 5e-6, 5.2e-6, 9e-6], [5, 19, 19, 5]
    run, low = (pdn.signoff(own.changed({"regulator.offset": s}), load) for s in (0, -5e-3))
    assert (run.clock_events, low.clock_events > 0) == (0, True)
    assert low.droop > run.droop + 0.02
    assert 1 - run.lowest_voltage == pytest.approx(low.droop, rel=0.05)
    assert run.highest_voltage - 1 > 0.95 * low.overshoot
    assert item(pdn.signoff(own.changed({"clock.threshold": 0.04}), load), "response") is None


def test_a_high_set_point_draws_more_from_a_chip_that_follows_its_voltage():
    stage = [{"series": {"inductance": 2e-10}, "shunt": {"capacitance": 1e-6, "esr": 2e-3}}]
    regulator = {"load_line": 1e-4, "bandwidth": 1e9, "tolerance": 0.05}
    own = board(stage=stage, regulator=regulator, load={"voltage_exponent": 1.3})
    release = [0, 1e-9], [5, 0]
    run, high = (pdn.signoff(own.changed({"regulator.offset": s}), release) for s in (0, 0.05))
    assert item(run, "response")[1] > 3e-3
    assert run.highest_voltage - 1 == pytest.approx(high.overshoot, abs=3e-4)


def test_a_load_that_is_never_positive_must_hold_either_way():
    ladder = board(0.004, stage=[{"series": {"resistance": 1e-3}, "shunt": {"capacitance": 1e-6}}])
    lopsided, backwards = ladder.changed({"rail.max_overshoot": 0.02}), ([0, 1e-6], [0, -10])
    run = pdn.signoff(lopsided, backwards)
    assert run.verdict == "inconclusive" and "sign may be reversed" in run.notes[-1]
    assert pdn.signoff(lopsided.changed({"rail.max_droop": 0.02}), backwards).verdict == "pass"


def test_a_capture_with_no_header_needs_its_scale():
    time = np.linspace(-1e-6, 1e-6, 200)
    np.savetxt("scope.csv", np.column_stack([time, 0.07 + 0.58 * (time > 0)]), delimiter=",")
    with pytest.raises(pdn.InputError, match="oscilloscope's volts"):
        pdn.workload("scope.csv")
    scaled = pdn.workload("scope.csv", settings={"workload.recording.scale": 1000})
    assert scaled.summary()["peak_current"] == pytest.approx(650)
