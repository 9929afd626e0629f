"""The batched search for many ports, against the search that takes one edge at a time."""

from dataclasses import replace

import numpy as np
import pytest

from pdn.reduction.edge_sum import edge_sum
from pdn.reduction.excitation import Excitation, excitation
from pdn.reduction.modes import Modes
from pdn.reduction.ramps import ramp_states
from pdn.reduction.reduce import reduce_for
from pdn.transient.march import March
from pdn.transient.screening import ScreenedSearch
from pdn.transient.search import Search
from validation.clustered_boards import problem

TOLERANCE = 25e-6


@pytest.fixture(scope="module", params=[0, 1], ids=["skew", "skew, variation and jitter"])
def solved(request):
    case = problem(request.param, 5, 12, kernels=3, edge_times=(60e-9, 80e-9), repeats=270)
    return reduce_for(case.system, case.drive, 3e-4).model, case.drive.held(1e-4)


def test_screening_finds_what_bisection_does_at_every_node(solved):
    assert_as_bisection(*solved)


def test_a_long_varied_load_on_few_clusters_is_screened_in_two_halves(monkeypatch):
    monkeypatch.setattr("pdn.transient.halves._WORTH_HALVING", 0)
    case = problem(1, 4, 4, kernels=3, edge_times=(1e-6, 2e-6), repeats=5100)
    assert case.drive.load.chunk_start.size == 3
    assert_as_bisection(reduce_for(case.system, case.drive, 3e-4).model, case.drive.held(1e-4))


def test_many_bins_of_a_short_load_are_shared_between_the_cores():
    case = problem(1, 5, 12, kernels=3, edge_times=(60e-9, 80e-9), repeats=9)
    assert_as_bisection(reduce_for(case.system, case.drive, 3e-4).model, case.drive.held(1e-4), 70)


def assert_as_bisection(model, drive, count=3):
    bins = drive.with_ring_out(np.linspace(0, drive.load.duration, count + 1))
    exact = Search(March(model, drive), TOLERANCE).envelope(bins)
    found = ScreenedSearch.of(model, drive, TOLERANCE).envelope(bins, extra=5e-4)
    assert abs(found.by_phase - exact.by_phase).max() <= TOLERANCE
    assert (found.by_bin - exact.by_bin).min() >= -TOLERANCE
    assert (found.by_bin - exact.by_bin).max() <= 5e-4 + TOLERANCE
    peak = found.peak(0)
    reached = model.volts(*March(model, drive).at(np.array([peak.time])))[0, peak.node]
    assert reached == pytest.approx(peak.volts, abs=2e-6)


def test_the_march_by_chunks_agrees_with_the_march_by_edges(solved):
    model, drive = solved
    time = drive.load.duration * np.array([0, 1e-4, 0.4, 0.4001, 0.9, 1, 1.001])
    by_chunks = model.volts(*March(model, drive).at(time))
    by_edges = model.volts(*March(model, drive).at(time, np.zeros_like(model.poles)))
    np.testing.assert_allclose(by_chunks, by_edges, atol=1e-9)


def test_a_window_of_a_varied_load_is_part_of_the_whole():
    drive = problem(1, 5, 12, kernels=3, repeats=5000).drive
    drive = replace(drive, load=replace(drive.load, skew=0.0))
    time, whole = drive.points()
    for start in drive.load.chunk_start[1] + np.array([-3e-6, -1e-9, 1e-9, 5e-6]):
        since, part = drive.points(start, start + 2e-6)
        expected = np.interp(start + since, time, whole[:, 3])
        np.testing.assert_allclose(part[:, 3], expected, rtol=1e-6)


def test_delayed_ramps_follow_their_closed_form():
    poles, gain = np.array([-2e7 + 3e8j, -1e5 + 0j]), np.array([[1, 2j], [3, -1]])
    delay, time, ramp = np.array([0, 7e-9]), np.linspace(0, 9e-8, 31), 2e-8

    def slope_from(start):
        return np.expm1(np.outer((time - start).clip(0), poles)) / (poles * ramp)

    expected = sum(gain[:, k] * (slope_from(d) - slope_from(d + ramp)) for k, d in enumerate(delay))
    states = ramp_states(poles, gain, np.ones((1, 2)), delay, ramp, time)
    np.testing.assert_allclose(states[:, 0], expected, atol=1e-10)


def test_the_edge_sum_counts_a_ring_that_builds_up():
    """A square wave at resonance drives `Re z` to `2 g du |phi| / (pi / Q)`, for a high Q."""
    omega, quality, spacing, ramp = 1e8, 40, np.pi / 1e8, 4e-9
    pole = omega * (-1 / (2 * quality) + 1j)
    ring = Modes(
        np.array([pole, pole.conjugate()]), np.full((2, 1), 0.5 + 0j), np.ones((1, 2)) + 0j
    )
    load = Excitation.of(np.zeros(1), np.ones(1), np.array([1 / ramp]), 1.0, spacing)
    load = load._replace(amplitude=np.zeros(1), shared=np.ones((1, 1)), delay=np.zeros(1))
    reached = np.sinc(omega * ramp / 2 / np.pi) * 2 * quality / np.pi
    assert 0.8 * reached < edge_sum(ring, np.ones((1, 1)), load) < 1.5 * reached


def test_departures_count_in_full_where_kernels_meet():
    drive = problem(1, 5, 12, kernels=2).drive
    no_gaps = replace(drive.load, activity=np.ones_like(drive.load.activity))
    assert excitation(drive).own_step == 0.5
    assert excitation(replace(drive, load=no_gaps)).own_step == 1
