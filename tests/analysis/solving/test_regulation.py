import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import pdn
from pdn.analysis.solving import response
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.regulation import always_linear, limited, loop_margins, stays_linear
from pdn.base.errors import UnstableError
from pdn.linalg.solves import operating_point, phasors
from pdn.load.program import CHUNK, RUN, Activity, Burst, Load

SMALL = {"die.mesh": 4, "package.mesh": 4, "pcb.mesh": 3}
SLOW = {"regulator.inductance": "200 nH"}
L, R, C, ESR, GAIN, ZERO, POLE, FEEDBACK = 1e-8, 5e-5, 0.02, 2e-5, 600, 3e4, 8e5, 0.04
BUCK = {
    "phases": 1,
    "inductance": L,
    "resistance": R,
    "input_voltage": 12,
    "max_duty": 0.3,
    "switching_frequency": 1.5e6,
    "delay": 0,
    "compensator": {"gain": GAIN, "zeros": [ZERO], "poles": [POLE], "current_feedback": FEEDBACK},
}
LADDER = {
    "rail": {"voltage": 0.8, "max_droop": 0.05, "max_overshoot": 0.05},
    "regulator": BUCK,
    "stage": [{"shunt": {"capacitance": C, "esr": ESR}}],
}
RELEASE = [0, 1e-6, 1.2e-6, 3e-5], [600, 600, 50, 50]


def integrated(time, amperes, at, inductance=L):
    """The same buck by a general nonlinear integrator; returns the droop."""

    def slopes(t, state):
        current, charge, error, integral = state
        droop = 0.8 - charge - ESR * (current - np.interp(t, time, amperes))
        wanted = 0.8 + error + integral - FEEDBACK * current
        switch = np.clip(wanted, 0, 3.6)
        return (
            (switch - 0.8 + droop - R * current) / inductance,
            (current - np.interp(t, time, amperes)) / C,
            2 * np.pi * POLE * (GAIN * droop - error),
            2 * np.pi * ZERO * (error + switch - wanted),
        )

    start = amperes[0], 0.8, 0, (R + FEEDBACK) * amperes[0]
    run = solve_ivp(slopes, at[[0, -1]], start, "LSODA", at, rtol=1e-9, atol=1e-9, max_step=5e-8)
    return 0.8 - run.y[1] - ESR * (run.y[0] - np.interp(at, time, amperes))


def program(repeat, **options):
    """Layers of a kernel and a gap, too quick for the slow buck to settle between them."""
    runs = np.array([(0, 2, repeat, 0, 0, 0), (2, 1, 1, 0, -1, -1)], dtype=RUN)
    length, current = np.array([9e-6, 4e-6, 3e-5]), np.array([[600.0], [50], [50]])
    activities = Activity("kernel", True, options.pop("burst", None)), Activity("gap")
    table = length, np.full(3, 2e-7), current, np.array([0, 1, 1])
    return Load(("tensor",), np.array([50.0]), *table, runs, activities, ("decode",), **options)


@pytest.mark.parametrize(
    "load",
    [
        Load.from_points(*RELEASE),
        program(5),
        program(4, jitter=0.1),
        program(2, burst=Burst(1e-6, 0.5, 0.5, 1e-7)),
    ],
    ids=["release", "layers", "jitter", "bursts"],
)
def test_limits_match_a_nonlinear_integrator_within_the_stated_error(load):
    run = pdn.signoff(LADDER, load)
    time, amperes = Problem.of(pdn.Board.open(LADDER).network(), load).drive.points()
    at = np.union1d(np.linspace(0, time[-1], 3000), time)
    exact = integrated(time, amperes[:, 0], at)
    assert "at a duty or current limit" in run.notes[0]
    assert run.error <= 1e-4
    assert abs(run.solver.volts(at)[:, 0] - exact).max() <= run.error
    assert (run.droop, run.overshoot) == pytest.approx((exact.max(), -exact.min()), abs=run.error)


@pytest.mark.parametrize("inductance", [L, 3 * L])
def test_a_long_jittered_load_is_stepped_at_its_limits_with_no_stored_correction(
    inductance, monkeypatch, tmp_path
):
    """Steps lengthen once a block has shown how long a limit lasts, which jitter then passes."""
    monkeypatch.setattr(response, "_MANY_EDGES", 5)
    load, settings = program(8, jitter=0.3), {"board.regulator.inductance": inductance}
    run = pdn.signoff(LADDER, load, settings=settings, bins=5, output=tmp_path / "run.h5")
    time, amperes = Problem.of(pdn.Board.open(LADDER).network(), load).drive.points()
    at = np.union1d(np.linspace(0, time[-1], 3000), time)
    exact = integrated(time, amperes[:, 0], at, inductance)
    assert run.engine == "responding"
    assert "at a duty or current limit" in " ".join(run.notes)
    assert run.error <= 1e-4
    for engine in run.solver, pdn.open(tmp_path / "run.h5").solver:
        assert abs(engine.volts(at)[:, 0] - exact).max() <= run.error
    assert (run.droop, run.overshoot) == pytest.approx((exact.max(), -exact.min()), abs=run.error)


def test_repeats_are_skipped_only_once_their_corrections_settle():
    load = program(400)
    spelt_out = replace(load, runs=np.repeat(program(1).runs, [400, 1]))
    short, whole = (pdn.signoff(LADDER, each) for each in (load, spelt_out))
    assert short.drive.condensed(1e-4, np.zeros(1)).load.steps < 200
    assert (short.droop, short.overshoot) == pytest.approx((whole.droop, whole.overshoot), abs=1e-5)
    assert short.die().bin_droop == pytest.approx(whole.die().bin_droop, abs=1e-3)


def test_a_stored_run_keeps_its_correction(tmp_path):
    wide = {"rail.max_droop": "0.5 V", "rail.max_overshoot": "0.5 V"}  # so that no mesh is refined
    board = pdn.Board.open("gpu-700w", SMALL | SLOW | wide)
    run = pdn.signoff(board, program(2, skew=5e-8), output=tmp_path / "run.h5")
    stored = pdn.open(tmp_path / "run.h5")
    assert run.replay_error < 1e-4
    assert (stored.crossover, stored.phase_margin) == (run.crossover, run.phase_margin)
    assert -stored.surface(0, run.duration).droop.min() == pytest.approx(run.overshoot, abs=1e-4)


def test_the_set_point_follows_the_rail_by_its_offset_unless_it_is_stated():
    buck = pdn.Board.open(LADDER, {"regulator.offset": "-10 mV"}).regulator
    assert buck.no_load_voltage(0.7) == pytest.approx(0.69)
    assert buck.changed({"set_point": "0.82 V"}).no_load_voltage(0.7) == 0.82
    with pytest.raises(pdn.InputError, match="give it a unit"):
        buck.changed({"offset": 10}).no_load_voltage(0.7)


def test_the_preset_provably_stays_linear_and_a_slow_buck_only_for_gentle_loads():
    request = pdn.Workload.open("llama3-70b-chat", {"jitter": 0.03}).load(0.8)
    preset = Problem.of(pdn.Board.open("gpu-700w", SMALL).network(), request)
    assert always_linear(preset, *preset.drive.limits[:2])
    network = pdn.Board.open(LADDER).network()
    gentle = Problem.of(network, Load.from_points([0, 1e-4, 2e-4], [600, 50, 50]))
    assert not always_linear(gentle, *gentle.drive.limits[:2])
    assert stays_linear(gentle)
    assert limited(gentle, 1e-4) is gentle
    assert not stays_linear(Problem.of(network, Load.from_points(*RELEASE)))


@pytest.mark.parametrize("before", [CHUNK - 1, CHUNK, 2 * CHUNK + 7])
def test_one_release_among_many_gentle_edges_is_seen_to_meet_a_limit(before):
    """Most chunks are cleared by their range alone, which must take in the chunk before."""
    network = pdn.Board.open(LADDER).network()
    time = 2e-6 * np.arange(3 * CHUNK)
    amperes = np.where(np.arange(time.size) <= before, 600.0, 50.0) + np.arange(time.size) % 2
    assert not stays_linear(Problem.of(network, Load.from_points(time, amperes)))
    slowly = time + 1e-3 * (np.arange(time.size) > before)
    assert stays_linear(Problem.of(network, Load.from_points(slowly, amperes)))


def test_remote_sense_holds_the_load_line_at_its_point():
    sense = {"at": "die", "x": "4 mm", "y": "3.125 mm"}
    board = pdn.Board.open("gpu-700w", SMALL | {"regulator.sense": sense})
    network = board.network()
    droop = operating_point(network.circuit, 500 * network.uniform_map).voltage
    assert droop[network.dies[0].nodes[0, 0]] == pytest.approx(500 * board.regulator.load_line)
    assert droop[network.regulator.current] == pytest.approx(500)


@pytest.mark.parametrize("name", ["gpu-700w", "sram-300w"])
def test_a_derived_loop_crosses_over_at_its_bandwidth_on_the_full_mesh(name):
    board = pdn.Board.open(name)
    margins, network = loop_margins(board), board.network()
    volt = np.eye(1, network.circuit.unknowns, network.regulator.demand)[0]
    returned = phasors(network.circuit, margins.crossover, volt)[network.regulator.command]
    returned *= np.exp(-2j * np.pi * margins.crossover * board.regulator.modulator_delay)
    assert margins.crossover == pytest.approx(board.regulator.bandwidth, rel=0.02)
    assert abs(returned / (1 + returned)) == pytest.approx(1, rel=0.01)
    assert np.angle(returned / (1 + returned), True) == pytest.approx(margins.phase_margin, abs=0.5)


def test_an_unstable_loop_fails(cli, tmp_path):
    # Integral control alone cannot cross over above the output filter's resonance.
    compensator = {"gain": 50, "zeros": [1e5], "poles": [1e5]}
    board = pdn.Board.open(LADDER, {"regulator.compensator": compensator})
    (tmp_path / "board.toml").write_text(board.to_toml())
    code, out, _ = cli("signoff", tmp_path / "board.toml", "plain", "--json")
    assert (code, json.loads(out)["verdict"]) == (1, "fail")
    assert "oscillates" in json.loads(out)["unstable"]
    with pytest.raises(UnstableError):
        loop_margins(pdn.Board.open("gpu-700w", SMALL | {"regulator.compensator": compensator}))
