"""A chip that responds, against closed forms and against an ODE solver."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import pdn
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.solution import Solution
from pdn.base.errors import InputError, UnstableError
from pdn.load.program import CHUNK, Load
from pdn.transient.envelope import DROOP, OVERSHOOT
from validation.checks import response

R, L, C = 2e-3, 100e-12, 1e-6
CLOCK = {"threshold": 0.03, "latency": 3e-9, "hold": 50e-9, "stretch": 0.25, "edge_time": 1e-9}
STEP = [0, 1e-8, 1.1e-8, 1e-6], [1, 1, 6, 6]


def tank(resistance=R, **tables):
    stage = {"series": {"resistance": resistance, "inductance": L}, "shunt": {"capacitance": C}}
    rail = {"voltage": 1.0, "max_droop": 0.2, "max_overshoot": 0.2}
    return pdn.Board.open({"rail": rail, "stage": [stage], **tables})


def solved(board, load, **options):
    load = load if isinstance(load, Load) else Load.from_points(*load)
    return Solution.of(Problem.of(board.network(), load), 1e-4, **options)


@pytest.mark.parametrize(("exponent", "leakage"), [(1.3, 0), (3.2, 0), (-1, 0), (1.3, 0.8)])
def test_the_waveform_is_that_of_the_differential_equation(exponent, leakage):
    def drawn(t, v):
        return (np.interp(t, *STEP) - leakage) * v**exponent + leakage * v**2.6

    def slopes(t, state):
        return (1 - R * state[0] - state[1]) / L, (state[0] - drawn(t, state[1])) / C

    start = brentq(lambda v: 1 - R * drawn(0, v) - v, 0.5, 1.5)
    time = np.linspace(0, 3e-7, 1500)
    options = {"t_eval": time, "rtol": 1e-9, "atol": 1e-11, "max_step": 5e-10}
    droop = 1 - solve_ivp(slopes, time[[0, -1]], [drawn(0, start), start], **options).y[1]
    found = solved(tank(load={"voltage_exponent": exponent, "leakage": leakage}), STEP)
    assert abs(found.engine.volts(time)[:, 0] - droop).max() <= found.error <= 1e-4
    assert found.extremes[0] == pytest.approx(droop.max(), abs=found.error)


def test_a_negative_exponent_oscillates_once_it_outweighs_the_damping():
    """A tank grows if `-G > R C / L`, which is 20 S here. `G = -I / V^2` at constant power."""
    board = tank(load={"voltage_exponent": -1})
    assert solved(board, ([0, 1e-6], [10, 17])).error < 1e-3
    with pytest.raises(UnstableError, match=r"oscillates at 15\.\d MHz"):
        solved(board, ([0, 1e-6], [10, 19.5]))
    with pytest.raises(UnstableError, match="collapses"):
        solved(tank(0.1, load={"voltage_exponent": -1}), ([0, 1e-6], [1, 3]))


def resistive(**clock):
    rail = {"voltage": 1.0, "max_droop": 0.2, "max_overshoot": 0.2}
    stage = {"series": {"resistance": 0.01}, "shunt": {"capacitance": 1e-12}}
    return pdn.Board.open({"rail": rail, "stage": [stage], "clock": CLOCK | clock})


def test_one_trip_loses_the_time_over_the_threshold_and_the_hold():
    """The droop is `R i`: over 30 mV from 3 A going up, until 4 A, stretched, going down."""
    found = solved(resistive(), ([0, 1e-7, 2e-7, 3e-7, 1e-6], [0, 10, 10, 0, 0]))
    assert found.clock.clock_events == 1
    assert found.clock.time_lost == pytest.approx(0.25 * (260e-9 - 30e-9 + 50e-9), rel=1e-3)
    assert found.extremes[0] == pytest.approx(0.075, abs=found.error)


def test_a_clock_that_hunts_is_counted_over_skipped_periods():
    """At 3.5 A the stretch ends the droop. It is over the threshold at rates above 6/7."""
    found = solved(resistive(), ([0, 1e-9, 0.1], [0, 3.5, 3.5]))
    down = (1 - 6 / 7) / 0.25 * 1e-9
    on = down + 3e-9 + 50e-9
    period = on + (1e-9 - down) + 3e-9
    assert found.clock.clock_events == pytest.approx(0.1 / period, rel=1e-3)
    assert found.clock.time_lost == pytest.approx(0.25 * 0.1 * on / period, rel=1e-3)


def test_a_run_that_starts_over_the_threshold_starts_stretched():
    found = solved(resistive(), ([0, 1e-6], [8, 8]))
    assert found.extremes[0] == pytest.approx(0.06, abs=1e-6)
    assert (found.clock.clock_events, found.clock.time_lost) == (1, pytest.approx(0.25e-6))


def test_a_peak_at_the_threshold_leaves_both_outcomes_in_the_error():
    pulse = [0, 1e-8, 1.1e-8, 1e-6], [1, 1, 6, 6]
    ideal = solved(tank(), pulse)
    found = solved(tank(clock=CLOCK | {"threshold": ideal.extremes[0], "stretch": 0.9}), pulse)
    tripped = solved(
        tank(clock=CLOCK | {"threshold": ideal.extremes[0] - 1e-4, "stretch": 0.9}), pulse
    )
    assert found.clock.least_clock_events == 0 < found.clock.most_clock_events
    assert tripped.differs_from(ideal) > 5e-3
    for outcome in ideal, tripped:
        assert found.differs_from(outcome) <= found.error + 1e-3


@pytest.mark.parametrize("jitter", [0.0, 0.05])
def test_cached_and_pruned_edges_give_what_stepping_each_one_does(jitter):
    settings = {"output_tokens": 60, "jitter": jitter, "plain.token_rate": "1 MHz"}
    load = pdn.Workload.open("current-step", settings).load(1.0)
    board = pdn.Board.open("clocked-ladder", {"clock.threshold": "52 mV"})
    quick = solved(board, load, bins=4)
    time, amperes = quick.problem.drive.points()
    plain = solved(board, (time, amperes[:, 0]), bins=4)
    assert quick.differs_from(plain) <= quick.error + plain.error
    assert quick.clock.clock_events == plain.clock.clock_events > 0
    assert quick.clock.time_lost == pytest.approx(plain.clock.time_lost, rel=1e-3)
    assert (quick.envelope.by_bin >= plain.envelope.by_bin - 1.1e-3).all()
    assert quick.mean_current == pytest.approx(plain.mean_current, rel=2e-3)


@pytest.mark.parametrize("amperes_at_middle", [2.0, 3.5], ids=["at rest", "hunting"])
def test_two_halves_side_by_side_give_what_one_pass_does(amperes_at_middle, monkeypatch):
    """A clock that hunts remembers its phase, which the second half's lead-in cannot know."""
    time = 2e-8 * np.arange(2 * CHUNK - 9)
    amperes = np.random.default_rng(0).uniform(1, 1.01, time.size)
    amperes[CHUNK - 41 : CHUNK + 40], amperes[5], amperes[-20] = amperes_at_middle, 2.7, 2.9
    whole = solved(resistive(), (time, amperes), bins=5)
    monkeypatch.setattr("pdn.transient.halves._WORTH_HALVING", CHUNK)
    halves = solved(resistive(), (time, amperes), bins=5)
    assert halves.clock == pytest.approx(whole.clock, rel=1e-6)
    assert halves.envelope.by_bin == pytest.approx(whole.envelope.by_bin, abs=1e-3)
    assert halves.envelope.peak(DROOP) == pytest.approx(whole.envelope.peak(DROOP), rel=1e-4)
    assert halves.mean_current == pytest.approx(whole.mean_current, rel=1e-6)


@pytest.mark.parametrize("tables", [{}, {"clock": response.seeded_clock(0, 0.02)}])
def test_steps_that_are_not_scanned_hide_no_peak_at_any_node(tables):
    board = response.mesh() | {"load": {"voltage_exponent": 1.3}} | tables
    found = solved(pdn.Board.open(board), response.bursts(0), bins=3)
    assert bool(found.clock.clock_events) == bool(tables)
    volts = found.engine.volts(np.linspace(0, response.STOP, 20_001))
    for side, sampled in (DROOP, volts.max(axis=0)), (OVERSHOOT, -volts.min(axis=0)):
        assert found.envelope.by_phase[0, side] == pytest.approx(sampled, abs=3e-5)


def test_pruned_edges_far_from_the_threshold_are_not_played_again_for_a_wide_doubt():
    settings = {"output_tokens": 60, "jitter": 0.05, "plain.token_rate": "1 MHz"}
    load = pdn.Workload.open("current-step", settings).load(1.0)
    found = solved(pdn.Board.open("clocked-ladder", {"clock.threshold": "200 mV"}), load)
    room = 0.2 - found.extremes[0]
    assert not found.engine.near_threshold(room / 2).size
    assert found.engine.near_threshold(room + 1e-4).size


def test_counts_are_those_of_the_sampled_waveform():
    engine = solved(tank(load={"voltage_exponent": 1.3}), STEP).engine
    time, levels = np.linspace(0, 1e-6, 50_001), np.array([0.02, 0.04])
    over = engine.volts(time) > levels
    events, seconds = engine.exceedance(levels, np.array([0, 1e-6]))
    assert events[0].tolist() == (np.diff(over.astype(int), axis=0) > 0).sum(axis=0).tolist()
    assert seconds[0] == pytest.approx(over.sum(axis=0) * time[1], rel=5e-3)


def test_leakage_is_a_part_of_the_workload():
    with pytest.raises(InputError, match=r"load\.leakage: 2 A is more than the 1 A"):
        solved(tank(load={"leakage": 2}), STEP)
