from dataclasses import replace

import numpy as np
import pytest
from circuits import exact_response, random_mesh
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pdn.circuit.branches import GROUND, CircuitBuilder
from pdn.errors import InputError
from pdn.load.drive import interpolate
from pdn.solver.factor import Factor
from pdn.solver.solves import operating_point, phasors
from pdn.solver.stepper import STEP_SIZES, Stepper, time_grid

seeds = st.integers(0, 10_000)


def stepped(circuit, inputs, probes, corners, amperes, step, damped):
    start = operating_point(circuit, inputs @ amperes[0])
    time = time_grid(corners, step)
    chunks = Stepper(circuit, inputs, probes, start, damped).run(
        time, lambda at: interpolate(at, corners, amperes)
    )
    return time, np.vstack([start.voltage[probes], *(volts[1:] for _, volts in chunks)])


@pytest.mark.parametrize("damped", [False, True])
def test_steps_converge_on_the_matrix_exponential_at_second_order(damped):
    circuit, inputs, die = random_mesh(1, side=3)
    corners = np.array([0, 2, 4, 10, 12, 20]) * 1e-9
    amperes = np.random.default_rng(0).uniform(0, 5, (6, 3))
    errors = []
    for step in (1e-11, 5e-12):
        time, volts = stepped(circuit, inputs, die, corners, amperes, step, damped)
        errors.append(abs(volts - exact_response(circuit, inputs, die, corners, amperes, time)))
    assert np.log2(errors[0].max() / errors[1].max()) == pytest.approx(2, abs=0.15)


def test_a_ramp_into_an_inductor_does_not_ring_when_damped():
    builder = CircuitBuilder()
    builder.add_branches("path", builder.add_nodes(1), GROUND, 1e-3, 1e-9)
    corners, amperes = np.array([0, 1e-6, 2e-6]), np.array([[0.0], [1], [1]])
    inputs = sparse.csc_array([[1.0]])
    time, volts = stepped(builder.build(), inputs, np.array([0]), corners, amperes, 1e-7, True)
    ramping = (time > 0) & (time < 1.01e-6)
    assert volts[:, 0] == pytest.approx(1e-3 * np.minimum(time / 1e-6, 1) + 1e-3 * ramping)


@given(seeds, st.sampled_from([0, 3, 20, 200]))
def test_factors_solve_with_any_number_of_controlled_sources(seed, count):
    circuit, _, _ = random_mesh(seed, side=7)
    rng, size = np.random.default_rng(seed), circuit.unknowns
    gains = rng.normal(size=count), tuple(rng.integers(size, size=(2, count)))
    circuit = replace(circuit, controlled=sparse.csr_array(gains, shape=(size, size)))
    matrix, rhs = circuit.nodal_matrix(circuit.admittance(1e8)), rng.normal(size=(size, 3))
    factor = Factor.of(circuit, circuit.admittance(1e8))
    assert matrix @ factor.solve(rhs) == pytest.approx(rhs, abs=1e-9)
    assert matrix @ factor.solve(rhs[:, 0]) == pytest.approx(rhs[:, 0], abs=1e-9)


@given(seeds, st.floats(2, 10))
def test_passive_meshes_are_reciprocal_and_absorb_power(seed, decade):
    circuit, inputs, _ = random_mesh(seed)
    impedance = inputs.T @ phasors(circuit, 10**decade, inputs.toarray())
    assert impedance == pytest.approx(impedance.T, rel=1e-7)
    assert np.linalg.eigvalsh(impedance.real).min() > 0


def test_an_ideal_inductor_is_a_short_at_dc():
    builder = CircuitBuilder()
    near, far = builder.add_nodes(2)
    builder.add_branches("coil", near, GROUND, inductance=1e-9)
    builder.add_branches("wire", far, near, 2.0)
    voltage, state = operating_point(builder.build(), np.array([0, 3.0]))
    assert (*voltage, *state) == pytest.approx((0, 6, 3))


def test_a_node_with_no_dc_path_is_refused():
    builder = CircuitBuilder()
    builder.add_branches("cap", builder.add_nodes(1), GROUND, capacitance=1e-9)
    with pytest.raises(InputError, match="no DC path"):
        operating_point(builder.build(), np.ones(1))


@given(seeds)
def test_irregular_corners_are_met_with_few_step_sizes(seed):
    corners = np.cumsum(np.random.default_rng(seed).uniform(0.01, 5, 40))
    time = time_grid(corners, 1.0)
    assert len(set(np.diff(time).round(9))) <= STEP_SIZES
    assert abs(time[:, None] - corners).min(axis=0).max() <= 1 / 4096
