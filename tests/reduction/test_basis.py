import numpy as np
import pytest
from circuits import exact_response, random_mesh, random_program

from pdn.circuit.system import System
from pdn.load.drive import Drive
from pdn.reduction import basis as bases
from pdn.reduction.basis import Basis
from pdn.transient.engines import start_engine


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(bases, "_MOST_IN_DOUBLE", 0)
    monkeypatch.setattr(bases, "_SLAB_VALUES", 0)


def test_rows_held_in_single_precision_are_orthonormal_in_double(as_if_large):
    rng, basis = np.random.default_rng(0), Basis(700)
    blocks = rng.standard_normal((5, 30, 700)) * np.geomspace(1, 1e-3, 700)
    for block in blocks:  # the last row of each is no new direction
        assert len(basis.extend(np.vstack([block, block[0] - block[1]]))) == 30
    rows = basis.combine(np.eye(150))
    assert abs(rows @ rows.T - np.eye(150)).max() < 1e-13
    assert abs(basis.combine(basis.coordinates(blocks[2])) - blocks[2]).max() < 1e-6
    assert basis.columns(np.array([5, 0])) == pytest.approx(rows[:, [5, 0]], abs=1e-14)


def test_a_model_from_single_precision_matches_matrix_exponentials(as_if_large):
    system = System.at_nodes(*random_mesh(0, 8))
    drive = Drive.direct(random_program(0, tokens=1, layers=1))
    engine = start_engine(system, drive, 1e-5, "reduced")
    time = np.linspace(0, drive.duration, 9)
    exact = exact_response(system.circuit, system.B, system.nodes, *drive.points(), time)
    assert abs(engine.volts(time) - exact).max() <= engine.reduction.model.error <= 1e-5
    assert abs(engine.solution(time[4]).voltage[system.nodes] - exact[4]).max() <= 1e-5
