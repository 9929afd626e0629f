"""Expanding a program, against a direct sum of its ramps."""

from dataclasses import replace

import numpy as np
import pytest
from circuits import random_program
from hypothesis import given
from hypothesis import strategies as st

from pdn.load.drive import Drive, interpolate
from pdn.load.program import CHUNK, Burst, Load

CHANNEL, CLUSTER = np.array([0, 0, 0, 1]), np.array([0, 1, 2, -1])


def summed_ramps(load, delay, time):
    rows = np.concatenate(
        [np.tile(r["first"] + np.arange(r["count"]), r["repeat"]) for r in load.runs]
    )
    index = np.arange(rows.size)
    length, current = load.lengths(index, rows), load.currents(index, rows)
    done = ((time[:, None] - delay - np.cumsum(length) + length) / load.ramp[rows]).clip(0, 1)
    return load.initial + done @ np.diff(current, axis=0, prepend=load.initial[None])


@given(st.integers(0, 999), st.sampled_from([1e-9, 3e-7]), st.sampled_from([0, 1e-8, 4e-7]))
def test_any_window_is_the_sum_of_delayed_ramps(seed, ramp, skew):
    load = random_program(seed, channels=2, layers=1000, ramp=ramp, skew=skew, jitter=0.2)
    start = load.chunk_start[1] - 1e-6  # across the seam between two chunks
    corners, amperes = Drive(load, CHANNEL, CLUSTER).points(start, start + 3e-6)
    time = np.linspace(0, 3e-6, 101)
    found = interpolate(time, corners, amperes)
    for port, delay in enumerate([0, skew / 2, skew, 0]):
        expected = summed_ramps(load, delay, start + time)[:, CHANNEL[port]]
        assert found[:, port] == pytest.approx(expected, abs=1e-5)


def test_bursts_keep_the_charge():
    plain, bursting = (
        Drive.direct(random_program(1, ramp=1e-12, burst=burst)).points()
        for burst in (None, Burst(period=3e-9, duty=0.3, depth=0.8, ramp=1e-12))
    )
    assert bursting[0].size > 2 * plain[0].size
    charge = [np.trapezoid(amperes, time, axis=0) for time, amperes in (plain, bursting)]
    assert charge[1] == pytest.approx(charge[0], rel=1e-9)


def test_jitter_is_seeded_uniform_and_only_on_kernels():
    load = random_program(7, layers=2000, jitter=0.1)
    index, rows, _ = load.played(1)
    factor = load.lengths(index, rows) / load.length[rows]
    assert (factor[rows % 2 == 1] == 1).all()
    assert np.percentile(factor[rows % 2 == 0], [0, 25, 50, 100]) == pytest.approx(
        [0.9, 0.95, 1, 1.1], abs=0.005
    )
    assert index[0] == CHUNK
    assert load.duration == random_program(7, layers=2000, jitter=0.1).duration


def test_a_time_is_placed_in_its_token_layer_and_kernel():
    load = random_program(2, layers=4000)
    layer = load.length[12:].sum()
    time = load.run_start[2] + 3210 * layer + load.length[12:14].sum() + 1e-9
    assert load.moment(time) == ("decode", 2, 3210, "step 2")
    assert load.edges == load.steps == 3 * 4000 * 6


def test_the_spacing_is_the_least_time_between_two_starts_or_two_ends():
    """Only a ramp that is followed by a shorter one ends closer to it than they start."""
    load = Load.from_points([0, 1, 3, 5, 9], [0, 1, 0, 1, 0])
    assert Drive.direct(replace(load, ramp=np.array([0.1, 0.6, 0.6, 0.6]))).spacing == 1
    assert Drive.direct(replace(load, ramp=np.array([0.6, 0.1, 0.6, 0.6]))).spacing == 0.5
