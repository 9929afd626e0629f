from itertools import islice

import numpy as np
import pytest
from scipy import sparse

from pdn.circuit.branches import GROUND, CircuitBuilder
from pdn.circuit.system import System
from pdn.reduction.arnoldi import Arnoldi


@pytest.mark.parametrize(("fastest", "shifts"), [(1e-10, 1), (1e-14, 3)])
def test_each_model_is_the_galerkin_projection_of_the_step(fastest, shifts):
    random, builder = np.random.default_rng(0), CircuitBuilder()
    nodes = builder.add_nodes(100)
    builder.add_branches("line", nodes, np.append(GROUND, nodes[:-1]), 0.01, 1e-11)
    builder.add_branches("decap", nodes, GROUND, 0.1, 0, random.uniform(1e-12, 1e-11, 100))
    ports = sparse.eye_array(100, format="csc")[:, [10, 50, 99]]
    krylov = Arnoldi(System.at_nodes(builder.build(), ports, nodes[::20]), fastest, 1e-8)
    *_, projection = islice(krylov.rounds(), 3)

    V = krylov.basis.combine(np.eye(len(projection.step)))
    outputs, stepped = krylov.projected.step_rows(V, krylov.scale, nodes[::20])
    assert krylov.shifts.size == shifts
    assert projection.step == pytest.approx(V @ stepped.T, abs=1e-9)
    assert projection.static == pytest.approx((V * krylov.scale) @ krylov.dc.state, abs=1e-14)
    assert krylov.outputs == pytest.approx(outputs, abs=1e-9 * abs(outputs).max())
