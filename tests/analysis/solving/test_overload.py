"""What no buck can do fails, and its sound twin passes."""

import json

import pytest

import pdn
from pdn.base.errors import UnstableError

SMALL = {"board.die.mesh": 8, "board.package.mesh": 8, "board.pcb.mesh": 8}
BUCK = {"phases": 12, "inductance": "60 nH", "resistance": "1 mOhm", "input_voltage": "12 V"}
LADDER = {
    "rail": {"voltage": 0.8, "max_droop": 0.05, "max_overshoot": 0.05},
    "regulator": BUCK | {"current_limit": "50 A", "bandwidth": "100 kHz"},
    "stage": [{"shunt": {"capacitance": "30 mF", "esr": "20 uOhm"}}],
}


def step(before, after):
    return [0, 2e-7], [before, after]


def pulse(amperes, length):
    return [0, 2e-7, length, length + 2e-7], [400, amperes, amperes, 400]


def test_a_current_held_just_over_the_limit_fails_on_the_preset(cli, tmp_path):
    (tmp_path / "edge.csv").write_text("time (ns),current (A)\n0,300\n200,605\n")
    keys = SMALL | {"board.regulator.phases": 12, "board.regulator.current_limit": 50}
    options = [f"--set={key}={value}" for key, value in keys.items()]
    code, out, _ = cli("signoff", "gpu-700w", tmp_path / "edge.csv", "--json", *options)
    assert (code, json.loads(out)["verdict"]) == (1, "fail")
    assert "605 A that the load ends at: its limit is 600 A" in json.loads(out)["unstable"]


@pytest.mark.parametrize(
    ("load", "cause", "twin"),
    [
        (step(400, 601), "supply the 601 A that the load ends at", step(400, 590)),
        (step(601, 400), "supply the 601 A that the load starts at", step(590, 400)),
        (step(-400, -601), "sink the 601 A", step(-400, -590)),
        (pulse(605, 1e-2), "longer than the capacitors can carry", pulse(605, 2e-5)),
    ],
    ids=["end", "start", "sinking", "middle"],
)
def test_an_overload_fails_wherever_it_is(load, cause, twin):
    with pytest.raises(UnstableError, match=cause):
        pdn.signoff(LADDER, load)
    assert pdn.signoff(LADDER, twin).verdict == "pass"


def test_an_overload_that_the_capacitors_carry_droops_by_their_lost_charge():
    short, long = (pdn.signoff(LADDER, pulse(610, length)) for length in (1e-4, 2e-4))
    assert long.droop - short.droop == pytest.approx(10 * 1e-4 / 30e-3, rel=0.01)
    assert long.verdict == "fail"


def test_a_current_that_needs_more_than_the_largest_duty_fails():
    board = pdn.Board.open(LADDER, {"regulator.max_duty": 0.07})  # 0.84 V, enough for 480 A
    with pytest.raises(UnstableError, match="500 A that the load ends at: that takes a duty"):
        pdn.signoff(board, step(400, 500))
    assert pdn.signoff(board, step(400, 410)).verdict == "pass"


def test_only_the_overloaded_case_of_a_matrix_fails():
    vary = {"board.regulator.phases": [12, 13]}
    cases = pdn.corners(LADDER, step(400, 605), vary=vary, jobs=1).summary()["cases"]
    assert sorted(case["verdict"] for case in cases) == ["fail", "pass"]


@pytest.mark.parametrize(
    "command", [["sweep", "--burst-rate", "1kHz:1MHz:4"], ["worst-case"]], ids=lambda c: c[0]
)
def test_no_linear_analysis_passes_an_overload(command, cli, tmp_path):
    (tmp_path / "board.toml").write_text(pdn.Board.open(LADDER).to_toml())
    words = command[0], tmp_path / "board.toml", *command[1:], "--low=550A", "--edge=200ns"
    assert cli(*words, "--high=605A")[0] in (1, 3)
    assert cli(*words, "--high=560A")[0] == 0


def test_a_bandwidth_of_5_mhz_fails_on_the_lean_preset(cli):
    fast = "--set=board.regulator.bandwidth=5MHz"
    code, out, _ = cli("signoff", "gpu-700w-lean", "llama3-70b-chat", fast)
    assert code == 1
    assert "crosses over at 5 MHz" in out


def test_a_loop_is_held_to_its_switching_frequency_however_it_is_given():
    fast = {"regulator.bandwidth": "1 MHz", "regulator.switching_frequency": "10 MHz"}
    board = pdn.Board.open(LADDER, fast).compensated()
    assert pdn.signoff(board, step(400, 420)).verdict == "pass"
    slow = {"regulator.switching_frequency": "1 MHz"}
    for changes in (slow, slow | {"regulator.delay": 0}):
        with pytest.raises(UnstableError, match="switching_frequency"):
            pdn.signoff(board.changed(changes), step(400, 420))
    stand_in = {"load_line": "50 uOhm", "bandwidth": "1 MHz", "switching_frequency": "1 MHz"}
    with pytest.raises(UnstableError, match="no buck can hold"):
        pdn.signoff(LADDER | {"regulator": stand_in}, step(400, 420))


def test_a_buck_with_no_limit_cannot_pass_what_the_weakest_phases_would_feel():
    unlimited = LADDER | {"regulator": BUCK | {"bandwidth": "100 kHz"}}  # 12 x 30 A
    for load in step(300, 361), ([0, 2e-7, 1e-5, 1.02e-5], [300, 400, 400, 300]):
        run = pdn.signoff(unlimited, load)
        assert run.verdict == "inconclusive" and "states no current_limit" in run.notes[-1]
        assert pdn.signoff(LADDER, load).verdict == "pass"
    for load in step(300, 360), ([0, 1e-9, 2e-9], [300, 500, 300]):
        assert pdn.signoff(unlimited, load).verdict == "pass"
