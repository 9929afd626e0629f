import numpy as np

import pdn
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.response import plant_for
from pdn.load.program import Load
from pdn.reduction.remembered import RememberedReductions
from validation.checks import response


def test_a_model_is_shared_by_near_set_points_and_by_no_other_circuit_or_load():
    models, supply = RememberedReductions(), {"load_line": 1e-3, "bandwidth": 1e7}
    tables = response.mesh() | {"regulator": supply, "load": {"voltage_exponent": 1.3}}
    time, amperes = response.bursts(0)

    def reduction(set_point, settings=None, scale=1.0, reducer=(models,)):
        board = pdn.Board.open(tables, {"regulator.set_point": set_point} | (settings or {}))
        problem = Problem.of(board.network(), Load.from_points(time, scale * amperes))
        return plant_for(problem, 1e-3, False, None, *reducer).reduction

    first = reduction(1.01)
    assert reduction(1.02) is first
    assert np.array_equal(reduction(1.02, reducer=()).model.poles, first.model.poles)
    assert reduction(1.01, {"die.sheet_resistance": 0.031}) is not first
    assert reduction(1.01, scale=1.01) is not first
