"""Cases that the cores share out give what one core does."""

import numpy as np
from circuits import random_mesh

from pdn.base import arrays
from pdn.linalg import backward_euler, solves


def test_shared_steps_and_operating_points_are_those_of_one_core(monkeypatch):
    circuit, ports, _ = random_mesh(0, ports=27)
    step = backward_euler.BackwardEuler(circuit, 1e9)

    def solved():
        dc = solves.operating_point(circuit, ports)
        return *dc, *step.step(dc.state)

    alone = solved()
    monkeypatch.setattr(arrays, "_VALUES_AT_ONCE", 1)
    for module in backward_euler, solves:
        monkeypatch.setattr(module, "LARGE", 0)
    for found, expected in zip(solved(), alone, strict=True):
        np.testing.assert_array_equal(found, expected)
