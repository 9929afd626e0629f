from dataclasses import replace

import numpy as np
import pytest
from circuits import exact_response, random_mesh
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import splu

from pdn.base.errors import InputError
from pdn.circuit.branches import GROUND, CircuitBuilder, Taps
from pdn.circuit.system import System
from pdn.linalg.backward_euler import BackwardEuler
from pdn.linalg.factor import Factor
from pdn.linalg.ordering import elimination_order
from pdn.linalg.solves import CircuitState, operating_point, phasors
from pdn.load.drive import interpolate
from pdn.transient.stepper import STEP_SIZES, Stepper, time_grid

seeds = st.integers(0, 10_000)


def stepped(circuit, inputs, probes, corners, amperes, step, damped):
    start = operating_point(circuit, inputs @ amperes[0])
    time = time_grid(corners, step)
    chunks = Stepper(System.at_nodes(circuit, inputs, probes), start, damped).run(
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


def tangle(rng, controlled):
    """Return any mix of R, L and C between nodes, ground and weighted taps, in no order."""
    builder, size = CircuitBuilder(), rng.integers(1, 80)
    builder.add_branches("leak", builder.add_nodes(size), GROUND, 1.0)
    for taps in (1, 1, 4):
        count = rng.integers(2 * size)
        start, end = (rng.integers(GROUND, size, (count, n)) for n in (1, taps))
        end = Taps(end, rng.choice([1, 1, 0.3], end.shape))
        coil, cap = rng.choice([0, 2], count), rng.choice([np.inf, 3], count)
        builder.add_branches("any", start, end, rng.uniform(0.1, 1, count), coil, cap)
    builder.add_controlled(*rng.integers(size, size=(2, controlled)), 0.1)
    return builder.build()


@given(seeds, st.sampled_from([0, 4, 100]), st.integers(1, 19))
def test_implicit_steps_of_any_circuit_obey_its_equations(seed, controlled, cases):
    rng = np.random.default_rng(seed)
    circuit, rate = tangle(rng, controlled), 1.6
    coils, caps, split = circuit.inductors, circuit.capacitors, circuit.inductors.size
    before, scale = rng.normal(size=(circuit.states, cases)), rng.uniform(1, 9, circuit.states)
    implicit = BackwardEuler(circuit, rate)
    voltage, after = implicit.step(before)
    drive = circuit.incidence.T @ voltage
    drive[coils] += rate * circuit.inductance[coils, None] * before[:split]
    drive[caps] -= before[split:]
    current = circuit.admittance(rate)[:, None] * drive
    charged = before[split:] + circuit.elastance[caps, None] / rate * current[caps]
    assert abs(circuit.incidence @ current + circuit.controlled @ voltage).max() < 1e-11
    assert np.allclose(after, np.vstack([current[coils], charged]), rtol=0, atol=1e-11)

    probe, rows = implicit.step_rows(before.T * scale, scale, np.array([0]))
    assert np.allclose(probe, voltage[0]) and np.allclose(rows, after.T * scale)

    energy = np.sqrt(np.append(circuit.inductance[coils], 1 / circuit.elastance[caps]))
    _, matrix = implicit.step_rows(np.eye(energy.size), energy, np.array([0]))
    assert np.allclose(implicit.step_rows_transposed(np.eye(energy.size), energy), matrix.T)

    # A trapezoidal step goes twice as far as a backward Euler step of half the length.
    start = CircuitState(np.zeros(circuit.unknowns), before[:, 0])
    stepper = Stepper(
        System.at_nodes(circuit, sparse.csc_array((circuit.unknowns, 1)), np.array([0])),
        start,
        False,
    )
    next(stepper.run(np.array([0, 2 / rate]), lambda time: np.zeros((2, 1))))
    assert np.allclose(stepper.state, (2 * after - before)[:, 0], rtol=0, atol=1e-11)


def test_a_mesh_with_a_control_loop_keeps_its_cholesky_form():
    circuit, _, _ = random_mesh(0)
    loop = sparse.csr_array(([50.0], ([0], [9])), shape=circuit.controlled.shape)
    factor = Factor.of(replace(circuit, controlled=loop), circuit.admittance(1e8))
    assert factor.upper is factor.lower and factor.border.shape == (2, 2)


def test_the_ordering_fills_about_as_little_as_minimum_degree():
    circuit, _, _ = random_mesh(0, side=100)
    matrix = circuit.nodal_matrix(circuit.admittance(1e8))
    order = elimination_order(circuit.incidence.tocsr())
    ours = splu(matrix[order][:, order], "NATURAL", diag_pivot_thresh=0)
    assert ours.L.nnz < 1.1 * splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0).L.nnz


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
