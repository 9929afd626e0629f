import numpy as np
import pytest
from circuits import exact_response, random_mesh, random_program

from pdn.analysis.solving.problem import Problem
from pdn.base.errors import InputError
from pdn.circuit.system import System
from pdn.hardware.board import Board
from pdn.load.drive import Drive
from pdn.load.program import Load
from pdn.reduction.reduce import reduce_for
from pdn.transient.engines import start_engine

TOLERANCE = 1e-4


def ladder(*stages):
    rail = {"voltage": 1.0, "max_droop": 0.05, "max_overshoot": 0.05}
    keys = "resistance", "inductance", "capacitance", "esr", "esl"
    parts = [list(zip(keys, stage, strict=True)) for stage in stages]
    tables = [{"series": dict(part[:2]), "shunt": dict(part[2:])} for part in parts]
    return Board.model_validate({"rail": rail, "stage": tables}).network()


CASES = {
    "a slow dip long after a short load": (
        [(1e-4, 1e-8, 1e-4, 1e-4, 0.0), (1e-4, 1e-11, 1e-6, 1e-3, 0.0)],
        ([0, 1e-9, 2e-9], [0, 0, 5]),
    ),
    "a ring far faster than the ramp": (
        [(2e-3, 1e-10, 1e-9, 1e-3, 0.0)],
        ([0, 1e-6, 2e-6], [0, 20, 20]),
    ),
    "a ring of high Q, pumped": (
        [(2e-4, 1e-11, 1e-7, 0.0, 0.0)],
        (np.arange(60) * np.pi * 1e-9, np.arange(60) % 2 * 0.2),
    ),
    "a load that drives an inductor": (
        [(1e-2, 1e-10, 1e-7, 2e-3, 2e-11)],
        ([0, 1e-9, 1.7e-9, 4e-9, 4.3e-9], [1, 3, 0, 2, 1]),
    ),
}


@pytest.mark.parametrize(("stages", "points"), CASES.values(), ids=CASES)
def test_the_engines_agree_within_their_errors(stages, points):
    problem = Problem.of(ladder(*stages), Load.from_points(*points))
    bins = np.linspace(0, problem.drive.duration, 2)
    stepped, exact = (
        start_engine(problem.system, problem.drive, tolerance, name).envelope(bins)
        for name, tolerance in (("stepper", TOLERANCE), ("reduced", 1e-6))
    )
    assert abs(stepped.by_phase - exact.by_phase).max() <= stepped.error + exact.error
    assert stepped.error <= TOLERANCE


@pytest.mark.parametrize("seed", range(3))
def test_the_stepper_matches_matrix_exponentials_in_any_window(seed):
    system = System.at_nodes(*random_mesh(seed, 5))
    load = random_program(seed, channels=2, tokens=1, layers=1, skew=3e-9)
    drive = Drive(load, np.array([0, 0, 1]), np.array([0, 1, -1]))
    engine = start_engine(system, drive, TOLERANCE, "stepper")
    time = np.linspace(0, drive.duration, 23)
    exact = exact_response(system.circuit, system.B, system.nodes, *drive.points(), time)
    assert abs(engine.volts(time) - exact).max() <= TOLERANCE
    assert abs(engine.volts(time[17:19]) - exact[17:19]).max() <= TOLERANCE
    whole = engine.solution(time[11]).voltage
    assert abs(whole[system.nodes] - exact[11]).max() <= 2 * TOLERANCE


@pytest.mark.parametrize(("seed", "amperes"), [(0, 0.3), (1, 3), (2, 30), (3, 300)])
def test_the_steppers_error_covers_rows_between_which_its_steps_grow(seed, amperes):
    system, rng = System.at_nodes(*random_mesh(seed, 4)), np.random.default_rng(seed)
    rows = np.cumsum(np.append(0, rng.uniform(30e-9, 300e-9, 5)))
    load = Load.from_points(rows, rng.uniform(0, amperes, (6, 3)), ("a", "b", "c"))
    engine = start_engine(system, drive := Drive.direct(load), TOLERANCE, "stepper")
    error, time = engine.envelope(rows[[0, -1]]).error, np.sort(rng.uniform(0, rows[-1], 100))
    exact = exact_response(system.circuit, system.B, system.nodes, *drive.points(), time)
    assert abs(engine.volts(time) - exact).max() <= error <= TOLERANCE


def test_a_stiff_passive_ladder_is_never_called_unstable():
    rng = np.random.default_rng(0)
    for _ in range(150):
        low, high = np.array([[-9, -15, -9, -9, -15], [0, -6, -3, 0, -9]])
        stages = 10 ** rng.uniform(low, high, (rng.integers(2, 5), 5))
        stages[:, [1, 4]] *= rng.random((len(stages), 2)) < 0.7
        problem = Problem.of(ladder(*stages.tolist()), Load.from_points([0, 1e-8], [0, 1]))
        model = reduce_for(problem.system, problem.drive, TOLERANCE).model
        assert (model.poles.real < 0).all()
        # A continued fraction of positive terms keeps its precision however stiff the ladder.
        s, exact = np.geomspace(1e3, 1e9, 13), 0.0
        for resistance, inductance, capacitance, esr, esl in stages:
            shunt = 1 / (s * capacitance) + esr + s * esl
            exact = 1 / (1 / (exact + resistance + s * inductance) + 1 / shunt)
        moving = (model.shape * s[:, None] / (s[:, None] - model.poles) @ model.gain).real
        reduced = (model.static + moving).ravel() * model.basis.item()
        assert (abs(reduced - exact) / (1 + 1e-8 * s) <= model.error + 1e-5 * exact).all()


def test_values_too_far_apart_for_rounding_are_refused():
    network = ladder((5e6, 1.7e-8, 3e-5, 5e-4, 3e-10), (1e-2, 1e-10, 3e-8, 5e-3, 0.0))
    problem = Problem.of(network, Load.from_points([0, 1e-9, 5e-6], [0, 1, 1]))
    with pytest.raises(InputError, match="too wide a range"):
        start_engine(problem.system, problem.drive, TOLERANCE)


@pytest.mark.parametrize("name", ["reduced", "stepper"])
@pytest.mark.parametrize("esl", [0.0, 2e-11], ids=["smooth", "jumping"])
@pytest.mark.parametrize("ramp", [1e-9, 4e-10])
def test_an_edge_that_starts_on_a_boundary_belongs_to_the_later_bin(name, esl, ramp):
    time = np.unique(np.add.outer(np.arange(10) * 1e-9, [0, ramp, 1e-9]).round(18))
    edges = np.interp(time % 2e-9, [0, ramp, 1e-9, 1e-9 + ramp, 2e-9], [0, 2, 2, 0, 0])
    problem = Problem.of(ladder((1e-2, 1e-10, 1e-7, 2e-3, esl)), Load.from_points(time, edges))
    engine = start_engine(problem.system, problem.drive, TOLERANCE, name)
    bins = np.linspace(0, 1e-8, 11)
    found = engine.envelope(bins).by_bin[:-1, :, 0]

    exact = start_engine(problem.system, problem.drive, 1e-6, "reduced")
    inside = np.union1d(np.linspace(0, 1e-9, 2001)[1:-1] + 1e-14, [1e-14, 1e-9 - 1e-14])
    volts = exact.volts(np.add.outer(bins[:-2], inside).ravel()).reshape(9, -1)
    too_large = found - np.column_stack([volts.max(axis=1), -volts.min(axis=1)])
    too_large[0, 1] = 0  # the operating point, before the first jump, counts too
    assert too_large.min() >= -TOLERANCE and too_large.max() <= 1e-3
