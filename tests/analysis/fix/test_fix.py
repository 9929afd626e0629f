import json
from itertools import product

import numpy as np
import pytest
from pulsed_tanks import PERIOD, SMALL, pulse, step, tank

import pdn
from pdn.analysis.fix.firmware import FirmwareSetting
from pdn.analysis.fix.search import CountSearch
from pdn.analysis.solving.model_cache import ModelCache


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_slopes(margins):
    def slopes(added, margin):
        nudged = [margins(added + step)[margin] for step in 1e-5 * np.eye(len(added))]
        return (np.array(nudged) - margins(added)[margin]) / 1e-5

    return margins, slopes


@pytest.mark.parametrize("limit", [0.97, 0.8, 0.7, 0.5])
def test_slopes_find_the_optimum_or_the_nearest_miss_in_a_few_trials(limit):
    present, room, price = np.array([30, 40, 0]), np.array([30, 40, 20]), np.array([0.6, 0.2, 0.1])
    farads = np.array([[9, 2, 0.1], [0.1, 1, 1.5]])  # that each part brings to a sag and to a ring

    def margins(added):
        return 1 - ((present + added) @ farads.T / (present @ farads.T)) ** -0.5 / limit

    every = np.array(list(product(*(range(most + 1) for most in room))))
    passing = every[margins(every).min(axis=1) > 0]
    search = CountSearch(present, room, price, few=0)
    found = np.array(search.cheapest(*with_slopes(margins)))
    assert len(search.tried) <= 9
    if passing.size:
        assert margins(found).min() > 0
        assert found @ price == pytest.approx((passing @ price).min(), rel=3e-3)
    else:
        assert (found == room).all() and len(search.tried) == 2


def test_a_correction_that_the_slopes_lack_moves_the_optimum_in_a_few_more_trials():
    rough, slopes = with_slopes(lambda added: np.array([0.9 - (1 + added[0] / 240) ** -0.5]))
    search = CountSearch(np.array([240]), np.array([100]), np.ones(1), few=0)
    assert search.cheapest(rough, slopes) == (57,)  # 240 / 0.81 is 296.3
    (added,) = search.cheapest(lambda added: rough(added) + 5e-4 * min(added[0], 57), slopes)
    least = next(n for n in range(57) if rough([n]) + 5e-4 * n > 0)
    assert least <= added <= least + 1 and len(search.tried) < 10


@pytest.mark.parametrize("seed", range(12))
def test_the_search_finds_the_optimum_among_anti_resonances(seed):
    random, s = np.random.default_rng(seed), 2j * np.pi * np.geomspace(1e4, 1e8, 60)
    esr, esl, capacitance = 10 ** random.uniform([-2.7, -10, -6.5], [-2, -8.7, -3.5], (3, 3)).T
    parts = 1 / (esr + s[:, None] * esl + 1 / (s[:, None] * capacitance))
    supply = 1 / (5e-4 + s * 2e-9) + 1 / (2e-3 + 1 / (s * 1e-6))
    present, room, price = random.integers(0, 3, 3), np.full(3, 14), random.uniform(0.1, 1, 3)

    def peak(added):
        return abs(1 / (supply + (present + added) @ parts.T)).max(axis=-1)

    limit = 1.01 * peak(random.integers(2, 10, 3))
    every = np.array(list(product(range(15), repeat=3)))
    search = CountSearch(present, room, price, few=80)
    margins, slopes = with_slopes(lambda added: np.array([1 - peak(added) / limit, 1]))
    found = np.array(search.cheapest(margins, slopes if seed % 2 else None))
    assert (
        peak(found) < limit and found @ price <= 1.05 * (every @ price)[peak(every) < limit].min()
    )
    assert len(search.tried) < len(every) / 20


def test_fix_stores_its_result(cli, tmp_path):
    (tmp_path / "board.toml").write_text(tank(0.015).to_toml())
    (tmp_path / "load.toml").write_text(pulse(1e-9).to_toml())
    code, out, _ = cli("fix", "board.toml", "load.toml", "--json", "--save=f.h5", "--plot=f.png")
    assert code == 0 and pdn.open("f.h5").settings == json.loads(out)["settings"]


def test_a_plain_ladder_gets_the_count_that_its_impedance_calls_for():
    result = pdn.fix(tank(0.015), pulse(1e-9), corners="nominal")
    assert result.settings == {"board.stage.0.shunt.count": 5}  # 31.6 mV / sqrt(n) < 15 mV
    assert result.cost == 4 and any("costs 1" in note for note in result.notes)
    # With 10% more inductance and 20% less capacitance, that is 37.1 mV / sqrt(n).
    assert pdn.fix(tank(0.015), pulse(1e-9)).settings == {"board.stage.0.shunt.count": 7}


def test_a_retune_is_offered_only_if_the_boards_own_compensator_cannot_pass():
    buck = pdn.Board.open("gpu-700w").regulator.model_dump(exclude_none=True)
    buck |= {"load_line": 1e-5, "offset": 0, "sense": None}
    shunt = {"capacitance": "1 mF", "esr": "0.2 mOhm", "count": 4, "cost": 1, "sites": 12}
    load, key = ([0, 1e-7, 1e-4], [0, 200, 200]), "board.stage.0.shunt.count"

    def board(limit):
        rail = {"voltage": 0.8, "max_droop": limit, "max_overshoot": 1}
        return {"rail": rail, "regulator": buck, "stage": [{"shunt": shunt}]}

    own, retuned, none = (pdn.fix(board(v), load, corners="nominal") for v in (0.035, 0.025, 0.01))
    assert [fix.retuned for fix in (own, retuned, none)] == [False, True, False]
    assert (own.verdict, retuned.verdict) == ("pass", "pass") and "Retuning" in str(none)
    fewer = {key: retuned.settings[key] - 1}
    assert pdn.signoff(board(0.025), load, settings=fewer).verdict == "fail"


def test_a_design_that_passes_is_left_alone(tmp_path):
    result = pdn.fix(tank(0.05), pulse(1e-9), output="same.toml", plot="f.png")
    assert (result.verdict, result.cost, result.settings) == ("pass", 0, {})
    assert pdn.Board.open("same.toml") == tank(0.05)


def test_capacitors_may_not_move_a_null_onto_the_edge():
    # Four capacitors double the period to the edge time; their next lobe still reaches 3.4 mV.
    board, load = tank(0.003, droop=1, count=2, cost=1, sites=200), step(2 * PERIOD)
    assert pdn.signoff(board, load, settings={"board.stage.0.shunt.count": 4}).verdict == "pass"
    result = pdn.fix(board, load, corners="nominal")
    fixed = ModelCache.of(board.changed({"stage.0.shunt.count": 2 + int(result.cost)}))
    assert result.cost > 2
    for edge_time in np.geomspace(2, 20, 40) * PERIOD:
        assert fixed.budgeted(step(edge_time).load()).margins.min() > 0


def test_a_ramp_may_not_rest_on_a_null():
    board, load = tank(0.005, droop=1), step(PERIOD / 10)
    result = pdn.fix(board, load, using="ramp", corners="nominal", output="ramped.toml")
    edge_time = pdn.Workload.open("ramped.toml").edge_time
    assert result.verdict == "pass" and 1.6 < edge_time / PERIOD < 1.75
    (option,) = result.options
    assert option.throughput_cost == pytest.approx((edge_time - PERIOD / 10) / 4 / 5e-3, rel=1e-3)


def test_a_floor_shrinks_the_step_and_costs_energy():
    result = pdn.fix(tank(0.016), pulse(1e-9), using="floor", corners="nominal")
    (option,) = result.options
    floor = option.settings["workload.power_floor"]
    assert floor == pytest.approx(0.5, rel=0.04) and option.throughput_cost == 0
    assert option.energy_cost == pytest.approx(floor * 12 / 10, rel=1e-3)  # 12 ms idle, 10 ms busy


def test_a_shifted_cadence_leaves_a_resonance():
    pumping = pulse(1e-9, plateau=0, pulse=1, token_rate=1 / PERIOD, prefill_time=1e-6)
    pumping = pumping.changed({"output_tokens": 200})
    result = pdn.fix(tank(0.25, resistance=1e-3), pumping, using="cadence", corners="nominal")
    delay = result.settings["workload.token_delay"]
    assert result.before < -0.3 and result.verdict == "pass" and 0.02 < delay / PERIOD < 0.1


def test_a_delay_that_only_fills_idle_time_still_costs_its_latency():
    sparse = {"arrival_rate": 0.5, "duration": "20 s", "prompt_tokens": 64, "output_tokens": 4}
    workload = pdn.Workload.open("llama3-70b-chat", sparse)
    waveform = workload.waveform(0.8)
    period = waveform.token_period
    knob = FirmwareSetting("cadence", workload, waveform, 0, period)
    penalty = knob.penalty((("workload.token_delay", period / 2),))
    assert penalty.throughput < 0.01 and penalty.latency == pytest.approx(0.5, rel=0.05)
    assert penalty.cost >= penalty.latency


def test_firmware_takes_the_cheapest_knob():
    settings = SMALL | {"board.rail.max_overshoot": "0.1 V", "workload.edge_time": "10 ns"}
    result = pdn.fix("gpu-700w", "plain", settings=settings, using="firmware", corners="nominal")
    options = {option.remedy: option for option in result.options}
    assert options.keys() == {"ramp", "stagger", "floor", "cadence"}
    assert options["stagger"].margin > result.before + 5e-3 and not options["cadence"].passes
    assert result.cost == min(option.cost for option in result.options if option.passes)
    assert pdn.signoff("gpu-700w", "plain", settings=settings | result.settings).verdict == "pass"


def test_with_no_fix_it_names_the_limit_and_writes_nothing(cli, tmp_path):
    code, out, _ = cli("fix", "accelerator-ladder", "plain", "--corners=nominal", "-o=fixed.toml")
    assert code == 1 and not (tmp_path / "fixed.toml").exists()
    assert "static IR drop alone is 120.25 mV" in out and "regulator.series.resistance" in out
    full = pdn.fix(tank(0.015, cost=1, sites=3), pulse(1e-9))
    assert (full.verdict, full.cost) == ("fail", None)
    assert "no more room in board.stage.0.shunt" in str(full) and "--using ramp" in str(full)


def test_fix_refuses_to_overwrite_its_input_or_use_a_knob_that_is_not_there(cli, tmp_path):
    (tmp_path / "board.toml").write_text(tank(0.015).to_toml())
    for options, message in (
        ("-o board.toml", "also an input"),
        ("--using stagger", "does not apply"),
        ("--using ramps", "did you mean ramp"),
    ):
        code, _, error = cli("fix", "board.toml", "plain", *options.split())
        assert code == 2 and message in error


@pytest.mark.parametrize("command", ["corners", "sensitivity", "fix"])
def test_each_command_honours_set(cli, command, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    out = cli(command, "accelerator-ladder", "plain", "--set=board.rail.max_droop=1V", "--json")[1]
    assert json.loads(out)["verdict"] == "pass"


def test_a_cap_on_matrix_activity_passes_just_and_costs_its_throughput():
    settings = {"workload.output_tokens": 2, "workload.prompt_tokens": 512}
    settings |= {"board.rail.max_droop": "0.15 V", "board.rail.max_overshoot": "0.2 V"}
    design = "accelerator-ladder", "llama3-70b-chat"
    result = pdn.fix(*design, settings=settings, using="activity", corners="nominal")
    (option,), cap = result.options, result.settings["workload.matrix_activity"]
    assert (result.verdict, result.remedy) == ("pass", "activity") and result.before < 0
    looser = settings | {"workload.matrix_activity": 1.03 * cap}
    assert pdn.signoff(*design, settings=looser).verdict == "fail"
    own = {key: value for key, value in settings.items() if key.startswith("workload")}
    before, after = (pdn.workload(design[1], settings=own | s) for s in ({}, result.settings))
    assert option.throughput_cost == pytest.approx(1 - after.throughput / before.throughput)
    assert option.throughput_cost > 0.05
