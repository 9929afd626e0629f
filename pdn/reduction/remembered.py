"""Reductions that are kept, for a study that builds the same circuit again and again."""

from hashlib import sha256

import numpy as np

from pdn.circuit.system import System
from pdn.reduction.excitation import Excitation
from pdn.reduction.reduce import Reduction, reduce


class RememberedReductions:
    """Stands in for `reduce`, and gives just what it would: inputs are compared by value."""

    def __init__(self) -> None:
        self._made: dict[bytes, Reduction] = {}

    def __call__(self, system: System, load: Excitation, tolerance: float) -> Reduction:
        circuit, digest = system.circuit, sha256()
        values = [tolerance, system.outputs, *load, () if system.D is None else system.D]
        values += circuit.resistance, circuit.inductance, circuit.elastance
        for matrix in circuit.incidence, circuit.controlled, system.B, system.C:
            values += matrix.data, matrix.indices, matrix.indptr
        for value in values:
            digest.update(np.asarray(value).tobytes())
        if (key := digest.digest()) not in self._made:
            self._made[key] = reduce(system, load, tolerance)
        return self._made[key]
