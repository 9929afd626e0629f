import json

import numpy as np
import pytest

import pdn

HERTZ = 20e6


@pytest.fixture(scope="module")
def sine(tmp_path_factory):
    """10 mV of sine across a bare resistor, on 20 mV of static drop."""
    rail = {"voltage": 1.0, "max_droop": 0.05, "max_overshoot": 0.05}
    board = pdn.Board.open({"rail": rail, "stage": [{"series": {"resistance": 0.01}}]})
    time, path = np.linspace(0, 1e-6, 2001), tmp_path_factory.mktemp("sine") / "run.h5"
    pdn.signoff(board, (time, 2 + np.sin(2 * np.pi * HERTZ * time)), output=path)
    return path


def capture(folder, time, volts, heading="time,CH1"):
    path = folder / "scope.csv"
    np.savetxt(path, np.column_stack([time, volts]), delimiter=",", header=heading, comments="")
    return path


def test_more_resistance_shows_as_ohms_law_with_its_key(cli, ladder, tmp_path):
    for name, ohms in ("a.h5", "2 mOhm"), ("b.h5", "6 mOhm"):
        settings = {"board.stage.0.series.resistance": ohms}
        pdn.signoff(ladder, ([0, 1e-6], [7.0, 7.0]), settings=settings, output=tmp_path / name)
    pictures = "--plot", tmp_path / "change.png", "--report", tmp_path / "change.html"
    code, output, _ = cli("compare", tmp_path / "a.h5", tmp_path / "b.h5", "--json", *pictures)
    found = json.loads(output)
    assert code == 0 and found["change"]["droop_margin"] == pytest.approx(-7 * 4e-3)
    assert found["settings"] == {"board.stage.0.series.resistance": ["2 mOhm", "6 mOhm"]}
    assert "PASS to FAIL" in pictures[3].read_text() and pictures[1].stat().st_size


def test_the_map_of_a_change_spans_two_meshes(small):
    regulator = {"load_line": "45 uOhm", "bandwidth": "200 kHz"}
    before = small | {"board.regulator": regulator}
    after = before | {"board.die.mesh": 16, "board.regulator.load_line": "145 uOhm"}
    steady = [0, 1e-6], [100.0, 100.0]
    del before["workload.output_tokens"], after["workload.output_tokens"]
    change = pdn.compare(*(pdn.signoff("gpu-700w", steady, settings=s) for s in (before, after)))
    assert change.droop_map() == pytest.approx(np.full((16, 16), 100 * 100e-6), abs=1e-4)


@pytest.mark.parametrize(
    ("level", "unit"), [(0.98, 1), (0.0, 1), (0.98, 1e3)], ids=["DC", "AC", "mV"]
)
def test_the_oscilloscope_is_3_db_down_at_its_bandwidth(sine, tmp_path, level, unit):
    time = np.linspace(-100e-9, 100e-9, 401)
    seen = level - 0.01 / np.sqrt(2) * np.sin(2 * np.pi * HERTZ * time)
    path = capture(tmp_path, time, seen * unit, "time,CH1" + " (mV)" * (unit > 1))
    overlay = pdn.compare(sine, path, bandwidth=HERTZ, trigger="500 ns")
    assert overlay.rms_difference < 1e-5 and overlay.ac_coupled == (level == 0)
    assert overlay.summary()["unfiltered"]["droop"] == pytest.approx(0.03, abs=1e-5)


def test_a_noisy_capture_finds_its_place_in_the_run(cli, stored, tmp_path):
    run, trigger = pdn.open(stored), pdn.open(stored).worst_droop.time - 1.234e-6
    surface, time = run.surface(trigger - 2e-6, trigger + 6e-6), np.linspace(-2e-6, 6e-6, 4000)
    volts = 0.8 - np.interp(trigger + time, surface.time, surface.at("9 mm", "20 mm"))
    path = capture(tmp_path, time, volts + np.random.default_rng(0).normal(0, 1e-3, time.size))
    options = "--bandwidth", "1GHz", "--probe", "9mm,20mm", "--report", tmp_path / "bench.html"
    found = json.loads(cli("compare", stored, path, *options, "--json")[1])
    assert found["trigger"] == pytest.approx(trigger, abs=2e-9)
    assert found["rms_difference"] == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize(
    ("volts", "span", "options", "cause"),
    [
        (1.0, 1e-7, "", "bandwidth"),
        (10.0, 1e-7, "--bandwidth 1GHz", "attenuation"),
        (1.0, 1.0, "--bandwidth 1GHz", "over the limit"),
        (1.0, 1e-7, "--bandwidth 1GHz --trigger 1s", "misses the run"),
        (1.0, 1e-7, "--bandwidth 1GHz --probe 1mm,1mm", "off the die"),
    ],
)
def test_a_capture_that_cannot_be_placed_is_refused(
    cli, sine, tmp_path, volts, span, options, cause
):
    path = capture(tmp_path, [0, span], [volts, volts])
    code, _, errors = cli("compare", sine, path, *options.split())
    assert code == 2 and cause in errors


@pytest.mark.parametrize(
    ("name", "column"), [("keysight_scope_0", "1"), ("rigol_DS1054Z-A", "CH3")]
)
def test_real_exports_are_read_by_channel(cli, data, sine, name, column):
    command = "compare", sine, data / f"waveforms/{name}.csv", "--bandwidth", "100MHz"
    assert "--column" in cli(*command)[2]
    assert cli(*command, "--column", column)[0] == 0
