"""The itemised budget, and that every command judges by it."""

import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest

import pdn
from pdn.analysis.solving.model_cache import ModelCache

SMALL = {"board.die.mesh": 16, "board.package.mesh": 12, "board.pcb.mesh": 12}
SHORT = SMALL | {"workload.output_tokens": 2}
COARSE = {"die.mesh": 6, "package.mesh": 4, "pcb.mesh": 4}
REQUEST = "gpu-700w", "llama3-70b-chat"
STEP = np.array([0, 1e-9, 1e-5]), np.array([0, 1, 1.0])


def ladder(rail=(), **regulator):
    """A load line of 10 mOhm, too slow to ring with its 1 mF: one ampere droops 10 mV."""
    return {
        "rail": {"voltage": 1, "max_droop": 0.05, "max_overshoot": 0.05, **dict(rail)},
        "regulator": {"load_line": 0.01, "bandwidth": "100 kHz", **regulator},
        "stage": [{"shunt": {"capacitance": "1 mF", "cost": 1, "sites": 4}}],
    }


def columns(budget):
    return {item["item"]: (item["droop"], item["overshoot"]) for item in budget}


@pytest.fixture(scope="module")
def preset():
    return pdn.signoff(*REQUEST, settings=SHORT)


@pytest.mark.parametrize("edge_time", ["200 ns", "20 ns"])
def test_the_pauses_of_a_short_request_share_its_model(edge_time):
    cache = ModelCache.of(pdn.Board.open(REQUEST[0], COARSE), mesh_error=False)
    settings = {"workload.output_tokens": 2, "workload.edge_time": edge_time}
    load = pdn.workload(REQUEST[1], settings=settings).load
    played = cache.expect([load]).solve(load).engine.reduction
    assert cache.budgeted(load).paused.solution.engine.reduction is played


def test_each_margin_is_its_limit_less_its_column(preset):
    found = preset.summary()
    items = columns(found["budget"])
    assert list(items)[:4] == ["workload", "pause", "set point tolerance", "ripple"]
    assert items["workload"] == (found["droop"], found["overshoot"])
    assert items["set point tolerance"] == pytest.approx((0.005 * 0.827,) * 2)
    assert np.min(list(items.values())[1:]) >= 0
    droop, overshoot = np.sum(list(items.values()), axis=0)
    assert (preset.droop_margin, preset.overshoot_margin) == pytest.approx(
        (0.05 - droop, 0.05 - overshoot)
    )
    assert preset.lowest_voltage == pytest.approx(0.8 - droop)
    assert preset.verdict == "pass" and max(phase.peak_current for phase in preset.phases) >= 950


def test_a_plain_ladder_under_a_waveform_has_one_item():
    board = ladder()
    board["stage"][0]["series"] = {"resistance": board.pop("regulator")["load_line"]}
    (item,) = pdn.signoff(board, STEP).budget_items
    assert item.droop == pytest.approx(0.01, abs=1e-4)


@pytest.mark.parametrize(
    ("rail", "regulator", "margin"),
    [
        ({}, {}, 0.035),
        ({}, {"tolerance": 0}, 0.04),
        ({}, {"tolerance": "4.1%"}, -0.001),
        ({"reserve": "36 mV"}, {}, -0.001),
        ({"limits_from": "load_line", "reserve": "1 mV"}, {}, 0.044),
    ],
)
def test_the_supplys_items_count_in_every_command(rail, regulator, margin):
    board, close = ladder(rail, **regulator), pytest.approx(margin, abs=3e-4)
    ramp = np.array([0, 1e-2]), np.array([0, 1.0])
    load = pdn.workload(ramp, settings={"workload.edge_time": "10 ms"})
    run = pdn.signoff(board, load)
    assert run.droop_margin == close and run.verdict == ("pass" if margin > 0 else "fail")
    assert pdn.corners(board, load, corners="nominal", jobs=1).worst.droop_margin == close
    assert pdn.sensitivity(board, load).verdict == run.verdict
    assert pdn.fix(board, load, corners="nominal").verdict == run.verdict
    square = {"low": 0, "high": 1, "edge": "10 ms"}
    assert pdn.sweep(board, burst_rate=[10], **square).worst.droop_margin == close
    assert pdn.worst_case(board, **square).droop_margin == close


def test_the_worst_pause_on_a_tank_adds_its_release_to_its_return():
    # A release rings with amplitude A, and a return half a period later meets it in phase. Each
    # half period takes a factor q off the ring, so the two peaks are A sqrt(q) and A q^(3/2).
    inductance, capacitance, resistance = 1e-9, 1e-4, 1e-4
    series = {"resistance": resistance, "inductance": inductance}
    board = ladder()
    del board["regulator"]
    board["stage"] = [{"series": series, "shunt": {"capacitance": capacitance}}]
    load = pdn.Load.from_points([0, 1e-9, 1e-3], [0, 1, 1.0])
    run = pdn.signoff(board, replace(load, may_pause=True), tolerance=1e-6)
    impedance = np.sqrt(inductance / capacitance)
    q = np.exp(-np.pi * resistance / (2 * impedance))
    played, pause = run.budget_items
    assert played.droop == pytest.approx(resistance + impedance * q**0.5, rel=0.002)
    assert pause.droop == pytest.approx(impedance * q**1.5, rel=0.002)
    half_period = np.pi * np.sqrt(inductance * capacitance)
    assert run.pauses["pause"].length == pytest.approx(half_period, rel=0.02)


@pytest.mark.parametrize("changes", [{"launch_gap": "10 us"}, {"launch_gap": "3 us"}])
def test_a_longer_launch_gap_is_already_in_the_budget(preset, changes):
    settings = {f"workload.accelerator.{key}": value for key, value in changes.items()}
    run = pdn.signoff(*REQUEST, settings=SHORT | settings)
    played, pause = preset.budget_items[:2]
    assert run.droop <= played.droop + pause.droop + 2e-4
    assert run.overshoot <= played.overshoot + pause.overshoot + 2e-4


def test_a_sum_of_modelled_loads_still_pauses(preset):
    waveform = pdn.workload("llama3-70b-chat", settings={"workload.output_tokens": 1})
    half = waveform.slice(0, "30 ms").scale(0.5)
    run = pdn.signoff("gpu-700w", half + half, settings=SMALL)
    assert run.droop_margin == pytest.approx(preset.droop_margin, abs=3e-4)


def test_a_low_set_point_fails():
    run = pdn.signoff(*REQUEST, settings=SHORT | {"board.regulator.set_point": "0.792 V"})
    assert run.verdict == "fail"


def test_corners_move_the_load_line_but_not_the_limits_that_count_from_it():
    load = pdn.workload(
        (np.array([0, 1e-2]), np.array([0, 1.0])), settings={"workload.edge_time": "10 ms"}
    )
    result = pdn.corners(ladder({"limits_from": "load_line"}, tolerance=0), load, jobs=1)
    cases = {case.corner: case for case in result.cases}
    assert cases["weak"].droop == pytest.approx(0.0105, abs=1e-4)
    assert cases["weak"].droop_margin == pytest.approx(0.05 - 0.0005, abs=1e-4)


def test_a_fix_holds_at_the_corners_with_the_boards_own_compensator(cli, tmp_path):
    # Wider limits leave room for the error of these small meshes.
    limits = {"board.rail.max_droop": "58 mV", "board.rail.max_overshoot": "58 mV"}
    options = [f"--set={key}={value}" for key, value in (SHORT | limits).items()]
    fixed = tmp_path / "fixed.toml"
    code, out, _ = cli("fix", "gpu-700w-lean", REQUEST[1], *options, "-o", fixed, "--json")
    found = json.loads(out)
    lean = pdn.Board.open("gpu-700w-lean", {key[6:]: mesh for key, mesh in SMALL.items()})
    board = pdn.Board.open(fixed)
    added = {name: bank.count - lean.bank[name].count for name, bank in board.bank.items()}
    assert (code, found["remedy"], found["retuned"]) == (0, "capacitors", False)
    assert min(added.values()) >= 0 and len(found["trials"]) < 12
    assert found["cost"] == pytest.approx(sum(n * lean.bank[k].cost for k, n in added.items()))
    assert board.regulator.compensator == lean.compensated().regulator.compensator
    cases = pdn.corners(fixed, REQUEST[1], settings={"workload.output_tokens": 2}, jobs=1)
    assert cases.verdict == "pass" and cases.worst.margin < 1e-3 + cases.worst.mesh_error
    assert found["corners"].keys() == {case.corner for case in cases.cases}


def test_averaged_telemetry_can_fail_but_cannot_pass_or_be_fixed():
    averaged = replace(pdn.Load.from_points(*STEP), averaged=True)
    assert pdn.signoff(ladder(), averaged).verdict == "inconclusive"
    assert pdn.corners(ladder(), averaged, jobs=1).verdict == "inconclusive"
    assert pdn.signoff(ladder({"max_droop": 0.012}), averaged).verdict == "fail"
    with pytest.raises(pdn.InputError, match="averaged telemetry"):
        pdn.fix(ladder(), averaged)


@pytest.mark.parametrize("name", ["gpu-700w", "gpu-1000w-dual", "llama3-8b-sram-tiled"])
def test_init_writes_a_file_that_stands_alone(name, tmp_path):
    path = pdn.init(name, tmp_path / f"{name}.toml")
    table = tomllib.loads(path.read_text())
    kind = pdn.Board if "rail" in table else pdn.Workload
    assert kind.open(path) == kind.open(name) and "extends" not in path.read_text()
    assert not any(isinstance(table.get(key), str) for key in ("model", "accelerator"))


@pytest.mark.parametrize(
    "line",
    ["corners -o c.png", "fix -o fix.h5", "fix --save f.toml", "sensitivity -o s.toml"],
)
def test_an_output_with_the_wrong_suffix_is_refused(cli, line, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    command, *options = line.split()
    code, _, error = cli(command, "accelerator-ladder", "plain", *options)
    assert code == 2 and "end the name in" in error and not any(tmp_path.iterdir())
