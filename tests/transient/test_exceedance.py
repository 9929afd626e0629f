"""Counts and times against brute force: every output at instants far closer than any ring."""

import numpy as np
import pytest
from circuits import exact_response, random_mesh, random_program
from scipy import sparse

from pdn.base.errors import InputError
from pdn.circuit.system import System
from pdn.load.drive import Drive
from pdn.load.program import Burst
from pdn.transient import exceedance, halves, trace
from pdn.transient.engines import start_engine
from pdn.transient.envelope import DROOP, OVERSHOOT
from pdn.transient.exceedance import Signal, count_crossings

TOLERANCE, STEP = 2e-5, 4e-11
BURST = Burst(period=4e-9, duty=0.4, depth=0.6, ramp=5e-10)
LOADS = {
    "plain": {},
    "jitter": {"jitter": 0.1},
    "overlapping ramps": {"ramp": 9e-8, "jitter": 0.1},
    "folded skew": {"skew": 8e-9, "jitter": 0.05},
    "variation": {"variation": 0.1, "skew": 2e-9},
    "bursts": {"burst": BURST},
    "bursts and jitter": {"burst": BURST, "jitter": 0.05},
}


def solved(seed, name="reduced", tolerance=TOLERANCE, side=3, layers=3, **options):
    load = random_program(seed, channels=2, tokens=2, layers=layers, **options)
    system = System.at_nodes(*random_mesh(seed, side))
    drive = Drive(load, np.array([0, 0, 1]), np.array([0, 1, -1]))
    return start_engine(system, drive, tolerance, name)


def sampled(engine):
    """The load, finely, and then its ring-out."""
    end = engine.drive.load.duration
    time = np.union1d(np.arange(0, end + 2e-7, STEP), engine.drive.points(0, end)[0])
    return np.append(time, np.arange(time[-1], end + 2e-5, 50 * STEP)[1:])


def brute_force(time, deepest, level):
    start, end = deepest[:-1] - level, deepest[1:] - level
    share = (start.clip(0) + end.clip(0)) / (abs(start) + abs(end))
    return (deepest[0] > level) + ((start <= 0) & (end > 0)).sum(), share @ np.diff(time)


def checked(engine, time, volts, signal=Signal("voltage")):  # noqa: B008
    """Count at thresholds through the upper part of the swing, and compare."""
    deepest, error = volts.max(axis=1), engine.envelope(np.array([0, time[-1]])).error
    thresholds = np.interp([0.2, 0.45, 0.7, 0.95, 1.1], [0, 1, 2], [deepest[-1], deepest.max(), 1])
    curve = np.linspace(deepest[-1], deepest.max(), 30)
    found = count_crossings(engine, signal, thresholds, error, curve, np.zeros(1))
    for k, threshold in enumerate(thresholds):
        nearby = threshold + found.error * np.linspace(-1, 1, 9)
        events, seconds = np.transpose([brute_force(time, deepest, level) for level in nearby])
        assert events.min() <= found.events[0, k] <= events.max()
        assert seconds.min() <= found.time[0, k] <= seconds.max()
        assert found.event_range[k, 0] <= events[4] <= found.event_range[k, 1]
        assert found.time_range[k, 0] <= seconds[4] <= found.time_range[k, 1]
    assert found.events[0, 0] > 0 == found.events[0, -1]
    return found, thresholds, error


@pytest.mark.parametrize(("seed", "options"), list(enumerate(LOADS.values())), ids=LOADS)
def test_counts_and_times_match_brute_force(seed, options):
    engine = solved(seed, **options)
    found, _, error = checked(engine, time := sampled(engine), engine.volts(time))
    assert found.error == pytest.approx(error)


@pytest.mark.parametrize("name", ["reduced", "stepper"])
def test_either_engine_matches_matrix_exponentials(name):
    engine = solved(11, name, 1e-4, side=2, layers=1, jitter=0.1)
    system, time = engine.system, sampled(engine)[::2]
    exact = exact_response(system.circuit, system.B, system.nodes, *engine.drive.points(), time)
    checked(engine, time, exact)


def test_overshoot_and_a_load_line_are_counted_as_droop_is():
    engine, line = solved(4, jitter=0.1), np.full(3, -3e-4)
    time, (corners, amperes) = sampled(engine), engine.drive.points()
    volts = engine.volts(time) + np.interp(time, corners, amperes @ line)[:, None]
    for side, sign in (DROOP, 1), (OVERSHOOT, -1):
        checked(engine, time, sign * volts, Signal("voltage", side, line))


def test_the_map_and_the_curve_match_brute_force_on_many_nodes():
    engine = solved(5, side=12, tolerance=1e-4, layers=1, jitter=0.1)
    volts = engine.volts(time := sampled(engine)[::2])
    found, thresholds, _ = checked(engine, time, volts)
    by_node = [brute_force(time, node, thresholds[1])[1] for node in volts.T]
    assert np.ptp(by_node) > 0.25 * found.time[0, 1]
    assert_map_and_curve(found, thresholds, time, volts)


def assert_map_and_curve(found, thresholds, time, volts):
    by_node = [brute_force(time, node, thresholds[1])[1] for node in volts.T]
    assert found.time_by_row[1] == pytest.approx(by_node, abs=0.06 * found.time[0, 1])
    half = np.diff(found.curve_levels)[0] / 2 + found.error
    for level, seconds in zip(found.curve_levels[2:], found.curve_time[2:], strict=True):
        most, least = (brute_force(time, volts.max(axis=1), level + s * half)[1] for s in (-1, 1))
        assert least <= seconds <= most


def on_many_clusters(**options):
    circuit, _, nodes = random_mesh(7, 5)
    ports = sparse.eye_array(circuit.unknowns, format="csc")[:, nodes[:20]] / 7
    load = random_program(7, channels=2, tokens=2, layers=3, **options)
    drive = Drive(load, np.arange(20) % 2, np.arange(20))
    return start_engine(System.at_nodes(circuit, ports, nodes), drive, TOLERANCE, "reduced")


def test_tables_too_large_for_the_resolution_are_made_coarser(monkeypatch):
    engine = on_many_clusters(skew=8e-9)
    samples = max(table.time.size for table in engine.screened.tables.values())
    monkeypatch.setattr("pdn.transient.tabulated._MOST_SAMPLES", samples)
    monkeypatch.setattr(exceedance, "ModelTracer", None)
    found, _, error = checked(engine, time := sampled(engine), engine.volts(time))
    assert found.error == pytest.approx(error + 3 * TOLERANCE / 4)  # the search's share, times four


def test_a_long_count_on_tables_is_made_only_if_it_was_asked_for(monkeypatch):
    monkeypatch.setattr(exceedance, "_MOST_UNASKED_WORK", 100)
    curve = np.array([0, 1e-3])
    question = on_many_clusters(skew=8e-9), Signal("voltage"), curve[1:], 1e-5, curve, np.zeros(1)
    assert count_crossings(*question).events.sum() > 0
    with pytest.raises(InputError, match="would take minutes"):
        count_crossings(*question, asked_for=False)


@pytest.mark.parametrize(
    "options",
    [{"skew": 8e-9}, {"skew": 8e-9, "jitter": 0.05}, {"variation": 0.1, "skew": 2e-9}],
    ids=["skew", "jitter", "variation"],
)
def test_many_clusters_are_counted_on_tables_as_brute_force_counts_them(options, monkeypatch):
    monkeypatch.setattr(exceedance, "ModelTracer", None)
    engine = on_many_clusters(**options)
    volts = engine.volts(time := sampled(engine))
    found, thresholds, error = checked(engine, time, volts)
    assert found.error == pytest.approx(error)
    assert_map_and_curve(found, thresholds, time, volts)
    checked(engine, time, -volts, Signal("voltage", OVERSHOOT))


def test_a_full_buffer_changes_nothing_but_the_speed(monkeypatch):
    monkeypatch.setattr(trace, "_HELD_VALUES", 2**15)
    engine = solved(0)
    checked(engine, time := sampled(engine), engine.volts(time))


def test_a_load_too_busy_for_the_resolution_gets_a_wider_range_that_still_holds(monkeypatch):
    for name, instants in ("_MOST_WORK", 0), ("_WORK_PER_BREAKPOINT", 0), ("_TRIAL_WORK", 6000):
        monkeypatch.setattr(exceedance, name, instants)
    engine = solved(5, burst=BURST, tolerance=2e-6)
    found, _, error = checked(engine, time := sampled(engine), engine.volts(time))
    assert found.error > 2 * error


def test_two_halves_count_what_the_whole_does(monkeypatch):
    """The lowest threshold is passed as the halves meet, which must make no second event."""
    load = random_program(3, channels=2, tokens=2, layers=2500, jitter=0.1)
    drive = Drive(load, np.array([0, 0, 1]), np.array([0, 1, -1]))
    engine = start_engine(System.at_nodes(*random_mesh(3, 2)), drive, 1e-3, "reduced")
    envelope = engine.envelope(np.array([0, load.duration]))
    (meeting,) = engine.volts(load.chunk_start[1:-1]).max(axis=1)
    curve = np.linspace(meeting - 2e-3, envelope.peak(DROOP).volts, 8)
    question = engine, Signal("voltage"), curve[[0, 5]], envelope.error, curve, np.zeros(1)
    whole = count_crossings(*question)
    monkeypatch.setattr(halves, "_WORTH_HALVING", 0)
    joined = count_crossings(*question)
    assert whole.events.min() > 0
    np.testing.assert_array_equal(joined.events, whole.events)
    np.testing.assert_allclose(joined.time, whole.time, rtol=1e-4)
